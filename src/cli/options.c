#include "cli/options.h"

#include "base/memory.h"
#include "base/number.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void cli_guess_offer(cli_guess *guess, const char *name)
{
    const char *typed = guess->typed + strspn(guess->typed, "-");
    const char *bare = name + strspn(name, "-");
    const size_t distance = mt_edit_distance(typed, bare);
    const size_t longer = strlen(typed) > strlen(bare) ? strlen(typed) : strlen(bare);
    const bool shortened = *typed && strncmp(typed, bare, strlen(typed)) == 0;
    if (2 * distance > longer && !shortened) return;
    if (guess->nearest && distance >= guess->distance) return;
    guess->nearest = name;
    guess->distance = distance;
}

mt_status cli_guess_fail(const cli_guess *guess, const char *kind, mt_error *err)
{
    if (!guess->nearest) return mt_fail(err, MT_ERR_INPUT, "unknown %s '%s'", kind, guess->typed);
    return mt_fail(err, MT_ERR_INPUT, "unknown %s '%s'; did you mean '%s'?", kind, guess->typed,
                   guess->nearest);
}

/* `word` is "--flag" or "--flag=value". */
static const cli_option *find_option(const cli_option *const *tables, const char *word,
                                     mt_error *err)
{
    char flag[64];
    snprintf(flag, sizeof flag, "%.*s", (int)strcspn(word, "="), word);
    cli_guess guess = {.typed = flag};
    cli_guess_offer(&guess, "--help");
    for (; *tables; tables++)
        for (const cli_option *option = *tables; option->flag; option++) {
            if (option->kind == CLI_OPERANDS) continue;
            if (strcmp(option->flag, flag) == 0) return option;
            cli_guess_offer(&guess, option->flag);
        }
    if (word[0] == '-')
        cli_guess_fail(&guess, "option", err);
    else
        mt_error_set(err, MT_ERR_INPUT, "unexpected argument '%s': each value follows its option",
                     word);
    return NULL;
}

static mt_status set_count(const cli_option *option, const char *value, int *count, mt_error *err)
{
    char *end;
    const long number = strtol(value, &end, 10);
    if (*end || number < 1 || number > option->most)
        return mt_fail(err, MT_ERR_INPUT, "%s must be a whole number from 1 to %d, not '%s'",
                       option->flag, option->most, value);
    *count = (int)number;
    return MT_OK;
}

static mt_status set_fraction(const cli_option *option, const char *value, cli_fraction *fraction,
                              mt_error *err)
{
    char *end;
    const double number = mt_strtod(value, &end);
    if (*end || !(number >= 0 && number <= 1))
        return mt_fail(err, MT_ERR_INPUT, "%s must be a number from 0 to 1, such as 0.5, not '%s'",
                       option->flag, value);
    *fraction = (cli_fraction){true, number + 0.0};
    return MT_OK;
}

static mt_status append(cli_list *list, const char *value, mt_error *err)
{
    MT_TRY(mt_reserve(&list->items, &list->capacity, list->count + 2, sizeof *list->items, err));
    list->items[list->count++] = value;
    list->items[list->count] = NULL;
    return MT_OK;
}

static void *field_of(cli_arguments *arguments, const cli_option *option)
{
    return (char *)arguments + option->field;
}

static mt_status apply(const cli_option *option, const char *value, void *field, mt_error *err)
{
    if (option->kind == CLI_SWITCH) {
        if (value) return mt_fail(err, MT_ERR_INPUT, "%s takes no value", option->flag);
        *(bool *)field = true;
        return MT_OK;
    }
    if (!value || !*value)
        return mt_fail(err, MT_ERR_INPUT, "%s needs a value: %s %s", option->flag, option->flag,
                       option->value_name);
    if (option->kind == CLI_COUNT) return set_count(option, value, field, err);
    if (option->kind == CLI_FRACTION) return set_fraction(option, value, field, err);
    if (option->kind == CLI_TEXT_LIST || option->kind == CLI_REQUIRED_LIST)
        return append(field, value, err);
    *(const char **)field = value;
    return MT_OK;
}

static bool takes_operands(const cli_option *const *tables)
{
    for (; *tables; tables++)
        for (const cli_option *option = *tables; option->flag; option++)
            if (option->kind == CLI_OPERANDS) return true;
    return false;
}

static bool is_missing(const cli_option *option, const void *field)
{
    if (option->kind == CLI_REQUIRED_LIST) return ((const cli_list *)field)->count == 0;
    return option->kind == CLI_REQUIRED_TEXT && !*(const char *const *)field;
}

mt_status cli_parse(const cli_option *const *tables, char *const *words, cli_arguments *arguments,
                    mt_error *err)
{
    const bool operands = takes_operands(tables);
    for (bool only_operands = false; *words; words++) {
        if (operands && !only_operands && strcmp(*words, "--") == 0) {
            only_operands = true;
            continue;
        }
        if (operands && (only_operands || **words != '-')) {
            MT_TRY(append(&arguments->operands, *words, err));
            continue;
        }
        const cli_option *option = find_option(tables, *words, err);
        if (!option) return MT_ERR_INPUT;
        const char *value = strchr(*words, '=');
        if (value)
            value++;
        else if (option->kind != CLI_SWITCH && words[1] && strncmp(words[1], "--", 2) != 0)
            value = *++words;
        MT_TRY(apply(option, value, field_of(arguments, option), err));
    }
    for (; *tables; tables++)
        for (const cli_option *option = *tables; option->flag; option++)
            if (is_missing(option, field_of(arguments, option)))
                return mt_fail(err, MT_ERR_INPUT, "%s %s is required", option->flag,
                               option->value_name);
    return MT_OK;
}

void cli_arguments_free(cli_arguments *arguments)
{
    free(arguments->data.items);
    free(arguments->features.items);
    free(arguments->questions.items);
    free(arguments->overrides.items);
    free(arguments->operands.items);
}

static void describe(const char *flag, const char *value_name, const char *help, mt_text *out)
{
    enum { LABEL_COLUMNS = 20 };
    mt_text_printf(out, "  %s %-*s%s\n", flag, LABEL_COLUMNS - (int)strlen(flag),
                   value_name ? value_name : "", help);
}

void cli_describe_options(const cli_option *const *tables, mt_text *out)
{
    for (; *tables; tables++)
        for (const cli_option *option = *tables; option->flag; option++)
            describe(option->flag, option->value_name, option->help, out);
    describe("-h, --help", NULL, "show this help", out);
}
