/* options.h: command-line flags, described by tables that drive both parsing and --help.
 * Ownership: parsed text points into argv; cli_arguments_free releases the rest.
 * Threads: the main thread. */
#ifndef MT_CLI_OPTIONS_H
#define MT_CLI_OPTIONS_H

#include "base/text.h"
#include "mtrain/mtrain.h"

typedef struct {
    const char **items; /* ended by NULL; NULL while empty */
    size_t count, capacity;
} cli_list;

typedef struct {
    bool given;
    double value;
} cli_fraction;

/* The flags of every command; those not given are zero. */
typedef struct {
    const char *config, *weights, *gpus, *out, *split, *results, *submission, *metric, *proposals;
    cli_list data, features, questions, overrides, operands;
    const char *type;
    bool pooled, compress;
    cli_fraction iou, threshold;
    int cpus, ranks, max_detections;
    bool boxes_only, resume, overwrite, profile, json, quick, no_pictures;
} cli_arguments;

typedef enum {
    CLI_SWITCH,        /* bool */
    CLI_TEXT,          /* const char * */
    CLI_REQUIRED_TEXT, /* const char * */
    CLI_TEXT_LIST,     /* cli_list */
    CLI_REQUIRED_LIST, /* cli_list */
    CLI_OPERANDS,      /* cli_list of the words that belong to no flag; its `flag` is for --help */
    CLI_FRACTION,      /* cli_fraction, from 0 to 1 */
    CLI_COUNT          /* int, from 1 to `most` */
} cli_option_kind;

#define CLI_FIELD(name) offsetof(cli_arguments, name)

/* A table of these ends with a NULL flag; a command has a NULL-ended list of tables. */
typedef struct {
    const char *flag, *value_name;
    cli_option_kind kind;
    size_t field;
    const char *help;
    int most;
} cli_option;

/* `words` ends with NULL. Of a flag that takes one value, the last use counts. All that follows
 * "--" is an operand. */
mt_status cli_parse(const cli_option *const *tables, char *const *words, cli_arguments *arguments,
                    mt_error *err);
void cli_arguments_free(cli_arguments *arguments);

void cli_describe_options(const cli_option *const *tables, mt_text *out);

/* Finds what a mistyped word was meant to be: set `typed`, then offer each valid name. */
typedef struct {
    const char *typed;
    const char *nearest; /* NULL while none is close */
    size_t distance;
} cli_guess;

void cli_guess_offer(cli_guess *guess, const char *name);
/* Fails with "unknown <kind> '<typed>'" and the suggestion, if any. */
mt_status cli_guess_fail(const cli_guess *guess, const char *kind, mt_error *err);

#endif
