/* From text to a key's value. */
#include "base/config_keys.h"
#include "base/ini.h"
#include "base/memory.h"
#include "base/number.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

/* The longest span, in steps or epochs. */
static const double longest_span = 1e9;

/* Each take_* moves the cursor past what it accepts, and past the space after it. */
static bool take_word(const char **cursor, const char *word)
{
    const size_t length = strlen(word);
    if (strncasecmp(*cursor, word, length) != 0) return false;
    *cursor += length + strspn(*cursor + length, " \t");
    return true;
}

/* Decimal only: strtod alone would take nan, inf and hexadecimal too. */
static bool take_number(const char **cursor, bool whole, double *value)
{
    const char *start = *cursor;
    char *end;
    *value = mt_strtod(start, &end) + 0.0; /* no negative zero */
    const size_t length = (size_t)(end - start);
    if (length == 0 || strspn(start, DIGITS "+-.eE") < length || !isfinite(*value)) return false;
    if (*end && strchr("+-.", *end)) return false;
    *cursor = end + strspn(end, " \t");
    /* In much of the world 90.000 is ninety thousand. */
    const bool grouped = length > 4 && strncmp(end - 4, ".000", 4) == 0;
    return !whole || (*value == floor(*value) && !grouped);
}

static bool in_range(const mt_config_key *key, double value)
{
    return (key->above ? value > key->min : value >= key->min) &&
           (key->below ? value < key->max : value <= key->max) &&
           (!key->multiple || fmod(value, key->multiple) == 0);
}

static bool is_whole(const mt_config_key *key)
{
    return key->type == MT_KEY_INT || key->multiple;
}

static bool take_value(const mt_config_key *key, const char **cursor, double *value)
{
    return take_number(cursor, is_whole(key), value) && in_range(key, *value);
}

/* `*bare` tells that the unit was left out. */
static bool take_span(const mt_config_key *key, const char **cursor, mt_span *span, bool *bare)
{
    const char *start = *cursor;
    if (!take_value(key, cursor, &span->amount) || span->amount > longest_span) return false;
    *bare = false;
    if (take_word(cursor, "%")) {
        span->unit = MT_SPAN_PERCENT;
        return span->amount <= 100;
    }
    if (take_word(cursor, "epochs") || take_word(cursor, "epoch")) {
        span->unit = MT_SPAN_EPOCHS;
        return true;
    }
    span->unit = MT_SPAN_STEPS;
    *bare = !take_word(cursor, "steps") && !take_word(cursor, "step");
    return take_number(&start, true, &span->amount);
}

typedef union {
    int whole;
    double real;
    uint64_t seed;
    bool flag;
    mt_number_list numbers;
    mt_span span;
    mt_span_list spans;
} any_value;

/* Items are separated by commas or spaces, and may stand in brackets. */
static bool take_list(const mt_config_key *key, const char **cursor, any_value *value)
{
    const char *close = take_word(cursor, "[") ? "]" : take_word(cursor, "(") ? ")" : "";
    int count = 0, bare_count = 0;
    for (; **cursor && **cursor != *close; count++) {
        bool bare = true;
        if (count == key->max_count) return false;
        if (key->type == MT_KEY_SPANS ? !take_span(key, cursor, &value->spans.values[count], &bare)
                                      : !take_value(key, cursor, &value->numbers.values[count]))
            return false;
        bare_count += bare;
        take_word(cursor, ",");
    }
    *(key->type == MT_KEY_SPANS ? &value->spans.count : &value->numbers.count) = count;
    /* "8, 11 epochs" does not mean what it seems to. */
    const bool ambiguous = bare_count > 0 && bare_count < count;
    return take_word(cursor, close) && count >= key->min_count && !ambiguous;
}

static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(text, words[i]) == 0) return i;
    return -1;
}

/* Written as other lists are. */
static bool take_choices(const mt_config_key *key, const char **cursor, int *bits)
{
    const char *close = take_word(cursor, "[") ? "]" : take_word(cursor, "(") ? ")" : "";
    while (**cursor && **cursor != *close) {
        char word[MT_NAME_MAX];
        snprintf(word, sizeof word, "%.*s", (int)strcspn(*cursor, ", \t])"), *cursor);
        const int choice = find_word(key->choices, word);
        if (choice < 0) return false;
        *bits |= 1 << choice;
        take_word(cursor, word);
        take_word(cursor, ",");
    }
    return take_word(cursor, close);
}

/* `value` starts zeroed, which is also the empty list. */
static bool parse_value(const mt_config_key *key, const char *text, any_value *value)
{
    static const char *const flags[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    if (key->word && strcasecmp(text, key->word) == 0) {
        if (key->type == MT_KEY_INT) value->whole = MT_AUTO;
        if (key->type == MT_KEY_REAL) value->real = MT_AUTO;
        if (key->type == MT_KEY_SPAN) value->span.unit = MT_SPAN_NEVER;
        return true;
    }
    bool bare;
    double number;
    switch (key->type) {
    case MT_KEY_INT:
        if (!take_value(key, &text, &number)) return false;
        value->whole = (int)number;
        return !*text;
    case MT_KEY_REAL: return take_value(key, &text, &value->real) && !*text;
    case MT_KEY_SEED:
        errno = 0;
        value->seed = strtoull(text, NULL, 10);
        return *text && !text[strspn(text, DIGITS)] && errno == 0;
    case MT_KEY_BOOL:
        value->flag = find_word(flags, text) % 2 == 1;
        return find_word(flags, text) >= 0;
    case MT_KEY_CHOICE: value->whole = find_word(key->choices, text); return value->whole >= 0;
    case MT_KEY_CHOICES: return take_choices(key, &text, &value->whole) && !*text;
    case MT_KEY_SPAN: return take_span(key, &text, &value->span, &bare) && !*text;
    default: return take_list(key, &text, value) && !*text;
    }
}

static void describe_range(const mt_config_key *key, mt_text *out)
{
    if (key->multiple > 1) mt_text_printf(out, " divisible by %d", key->multiple);
    if (isinf(key->max))
        mt_text_printf(out, key->above ? " above %.15g" : " of %.15g or more", key->min);
    else if (key->above || key->below)
        mt_text_printf(out, " %s %.15g and %s %.15g", key->above ? "above" : "of at least",
                       key->min, key->below ? "below" : "at most", key->max);
    else
        mt_text_printf(out, " from %.15g to %.15g", key->min, key->max);
}

static void describe(const mt_config_key *key, mt_text *out)
{
    const bool spans = key->type == MT_KEY_SPAN || key->type == MT_KEY_SPANS;
    if (key->word) mt_text_printf(out, "%s or ", key->word);
    if (key->type == MT_KEY_SEED) {
        mt_text_printf(out, "a whole number from 0 to %ju", (uintmax_t)UINT64_MAX);
    } else if (key->type == MT_KEY_BOOL) {
        mt_text_printf(out, "true or false");
    } else if (key->type == MT_KEY_CHOICE || key->type == MT_KEY_CHOICES) {
        if (key->type == MT_KEY_CHOICES) mt_text_printf(out, "a list of ");
        for (int i = 0; key->choices[i]; i++)
            mt_text_printf(out, "%s%s",
                           i == 0                ? ""
                           : key->choices[i + 1] ? ", "
                                                 : " or ",
                           key->choices[i]);
    } else {
        const char *noun = spans ? "length" : is_whole(key) ? "whole number" : "number";
        if (!key->max_count)
            mt_text_printf(out, "a %s", noun);
        else if (key->min_count == key->max_count)
            mt_text_printf(out, "exactly %d %ss", key->max_count, noun);
        else
            mt_text_printf(out, "1 to %d %ss", key->max_count, noun);
        describe_range(key, out);
    }
    if (spans) mt_text_printf(out, ", such as 500 (steps), 2 epochs or 10%%");
    if (key->type == MT_KEY_SPANS) mt_text_printf(out, ", with a unit on all or on none");
}

/* True for 0,01 and 90,000; in a list only where the comma cannot be a separator. */
static bool has_comma_in_number(const mt_config_key *key, const char *text)
{
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) {
        if (comma == text || !strspn(comma - 1, DIGITS) || !strspn(comma + 1, DIGITS)) continue;
        const bool after_zero = comma[-1] == '0' && (comma - 1 == text || comma[-2] == ' ');
        if (!key->max_count || after_zero || strncmp(comma + 1, "00", 2) == 0) return true;
    }
    return false;
}

static mt_status refuse(const mt_config_key *key, const char *text, mt_error *err)
{
    mt_text allowed = {0};
    describe(key, &allowed);
    if (has_comma_in_number(key, text))
        mt_text_printf(&allowed, "; a number cannot hold a comma: write 0.01 or 1000");
    mt_error_set(err, MT_ERR_INPUT, "%s = %.200s: expected %s", key->name,
                 *text ? text : "(nothing)", mt_text_string(&allowed));
    mt_text_free(&allowed);
    return MT_ERR_INPUT;
}

mt_status mt_config_path(char path[MT_PATH_MAX], const char *folder, const char *text,
                         mt_error *err)
{
    if (strncmp(text, "~/", 2) == 0) {
        folder = getenv("HOME");
        if (!folder || !*folder) return mt_fail(err, MT_ERR_INPUT, "%s: HOME is not set", text);
        return mt_path(path, err, "%s%s", folder, text + 1);
    }
    if (!folder || strcmp(folder, ".") == 0 || !*text || *text == '/')
        return mt_path(path, err, "%s", text);
    return mt_path(path, err, "%s/%s", folder, text);
}

static mt_status parse_string(const mt_config_key *key, const char *text, const char *folder,
                              char value[MT_PATH_MAX], mt_error *err)
{
    if (strlen(text) >= key->size)
        return mt_fail(err, MT_ERR_INPUT, "%.80s...: longer than the limit of %zu bytes", text,
                       key->size - 1);
    if (key->type == MT_KEY_NAME) return mt_path(value, err, "%s", text);
    if (key->type == MT_KEY_WEIGHTS) {
        if (!*text) return mt_fail(err, MT_ERR_INPUT, "expected a file, hf:OWNER/NAME or none");
        if (strcasecmp(text, "none") == 0) return mt_path(value, err, "none");
        if (take_word(&text, "hf:")) return mt_path(value, err, "hf:%s", text);
    }
    return mt_config_path(value, folder, text, err);
}

/* Cuts the list at its first lone bar, and returns the rest or NULL. */
static char *cut_path(char *text)
{
    char *out = text;
    for (; *text && (*text != '|' || text[1] == '|'); text += 1 + (*text == '|'))
        *out++ = *text;
    char *rest = *text ? text + 1 : NULL;
    *out = '\0';
    return rest;
}

static mt_status split_paths(char *text, const char *folder, mt_path_list *list, mt_error *err)
{
    for (char *rest; text; text = rest) {
        rest = cut_path(text);
        text = mt_ini_trim(text);
        if (*text) MT_TRY(mt_path_list_add(list, folder, text, err));
    }
    return MT_OK;
}

mt_status mt_path_list_add(mt_path_list *list, const char *folder, const char *text, mt_error *err)
{
    if (list->count == MT_COUNT(list->values))
        return mt_fail(err, MT_ERR_INPUT, "at most %d data sets can be joined", list->count + 1);
    return mt_config_path(list->values[list->count++], folder, text, err);
}

static mt_status parse_paths(const char *text, const char *folder, mt_path_list *field,
                             mt_error *err)
{
    mt_path_list list = {0};
    char *copy = *text ? mt_strdup(text, err) : NULL;
    const mt_status status = *text && !copy ? MT_ERR_MEMORY : split_paths(copy, folder, &list, err);
    if (status == MT_OK) *field = list;
    free(copy);
    return status;
}

/* Pasted text may have no-break spaces between a list's items or before a unit. */
static char *plain_spaces(char *text)
{
    for (char *at = text; (at = strstr(at, "\xc2\xa0"));)
        memset(at, ' ', 2);
    return mt_ini_trim(text);
}

mt_status mt_key_parse(const mt_config_key *key, const char *text, const char *folder,
                       mt_config *config, mt_error *err)
{
    char *field = (char *)config + key->offset, copy[MT_PATH_MAX] = "";
    if (key->type == MT_KEY_PATHS) {
        const mt_status status = parse_paths(text, folder, (mt_path_list *)field, err);
        if (status != MT_OK) mt_error_prefix(err, "%s", key->name);
        return status;
    }
    if (key->type == MT_KEY_NAME || key->type == MT_KEY_PATH || key->type == MT_KEY_WEIGHTS) {
        const mt_status status = parse_string(key, text, folder, copy, err);
        if (status == MT_OK)
            memcpy(field, copy, key->size);
        else
            mt_error_prefix(err, "%s", key->name);
        return status;
    }
    any_value value;
    memset(&value, 0, sizeof value);
    if ((size_t)snprintf(copy, sizeof copy, "%s", text) >= sizeof copy ||
        !parse_value(key, plain_spaces(copy), &value))
        return refuse(key, text, err);
    memcpy(field, &value, key->size);
    return MT_OK;
}
