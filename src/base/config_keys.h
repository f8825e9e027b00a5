/* config_keys.h: the table of keys and the syntax of their values. Private to config*.c.
 * Threads: the tables are constant. */
#ifndef MT_BASE_CONFIG_KEYS_H
#define MT_BASE_CONFIG_KEYS_H

#include "base/config.h"

typedef enum {
    MT_KEY_INT,
    MT_KEY_REAL,
    MT_KEY_SEED,
    MT_KEY_BOOL,
    MT_KEY_CHOICE,
    MT_KEY_CHOICES, /* any of them, as bits */
    MT_KEY_NAME,
    MT_KEY_PATH,
    MT_KEY_PATHS,   /* with | between them; || is a bar in a name */
    MT_KEY_WEIGHTS, /* a path, "hf:OWNER/NAME" or "none" */
    MT_KEY_NUMBERS,
    MT_KEY_SPAN,
    MT_KEY_SPANS
} mt_key_type;

typedef struct {
    const char *name; /* "section.key" */
    mt_key_type type;
    size_t offset, size; /* in mt_config */
    const char *initial; /* NULL: unset */

    double min, max;
    bool above, below;          /* the bound itself is excluded */
    int multiple;               /* if set, numbers are whole multiples of it */
    int min_count, max_count;   /* of a list */
    const char *word;           /* allowed in place of a value: "auto", "never" or "none" */
    const char *const *choices; /* in the enum's order, ended by NULL */

    const char *replaces; /* a key that this one unsets */
    bool incidental;      /* outside MT_CONFIG_RESULT */
    bool inherited;       /* within MT_CONFIG_MODEL */
    bool convention;      /* its default is torchvision's */
    bool quiet;           /* MT_CONFIG_RESULT leaves it out while it has its default */
    bool local;           /* may differ from host to host */
} mt_config_key;

/* The keys of a section are adjacent. */
extern const mt_config_key mt_config_keys[];
extern const size_t mt_config_key_count;

/* data/NAME.ini, compiled in; ended by a NULL name. */
typedef struct {
    const char *name, *text;
} mt_shipped_config;
extern const mt_shipped_config mt_shipped_configs[];

/* Ignores letter case. The error suggests the nearest name. */
mt_status mt_key_find(const char *name, const mt_config_key **key, mt_error *err);
mt_status mt_key_check_section(const char *section, mt_error *err);

/* Expands "~/", and takes a relative path from `folder` unless that is NULL. */
mt_status mt_config_path(char path[MT_PATH_MAX], const char *folder, const char *text,
                         mt_error *err);

mt_status mt_path_list_add(mt_path_list *list, const char *folder, const char *text, mt_error *err);

/* Stores `text` as the key's value, or changes nothing and says what is allowed. */
mt_status mt_key_parse(const mt_config_key *key, const char *text, const char *folder,
                       mt_config *config, mt_error *err);

/* mt_key_parse, which also notes the origin and unsets the key that this one replaces.
 * `chosen` tells that the value is the user's. */
mt_status mt_key_set(const mt_config_key *key, const char *text, const char *folder,
                     const char *origin, bool chosen, mt_config *config, mt_error *err);

bool mt_key_same(const mt_config_key *key, const mt_config *a, const mt_config *b);

/* Appends the key's value as a file would hold it, or "unset". */
void mt_key_format(const mt_config_key *key, const mt_config *config, mt_text *out);

/* config_stages.c. Each file is a layer, numbered upwards after those that it extends. */
enum { MT_LAYER_LAST = INT32_MAX /* the command line's */ };

typedef struct {
    const char *file, *folder; /* the folder may be NULL */
    int layer, line;           /* the line may be 0 */
    bool chosen;
} mt_stage_origin;

/* Whether a section or a key starts with the word "stage". */
bool mt_is_stage_key(const char *name);
/* Adds the stage of a section "stage.NAME" or "stage.NAME.section", unless it is there. */
mt_status mt_stage_open(mt_config *config, const char *section, mt_error *err);
/* Checks and keeps "stage.NAME.KEY". */
mt_status mt_stage_set(mt_config *config, const char *full_name, const char *value,
                       const mt_stage_origin *origin, mt_error *err);
/* Drops what stages said of a key in the layers below the one that has now set it for all. A stage
 * keeps its type and its frozen parts, which make it what it is. */
void mt_stages_yield(mt_config *config, const mt_config_key *key, int layer);

#endif
