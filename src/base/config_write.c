/* From values to INI text. */
#include "base/config_keys.h"
#include "base/ini.h"

#include <string.h>
#include <unistd.h>

static void format_span(const mt_span *span, mt_text *out)
{
    if (span->unit == MT_SPAN_NEVER) {
        mt_text_printf(out, "never");
        return;
    }
    mt_text_json_number(out, span->amount);
    if (span->unit == MT_SPAN_PERCENT)
        mt_text_printf(out, "%%");
    else
        mt_text_printf(out, " %s%s", span->unit == MT_SPAN_STEPS ? "step" : "epoch",
                       span->amount == 1 ? "" : "s");
}

static void format_list(const mt_config_key *key, const void *field, mt_text *out)
{
    const mt_number_list *numbers = field;
    const mt_span_list *spans = field;
    const int count = key->type == MT_KEY_SPANS ? spans->count : numbers->count;
    if (count == 0 && key->word) mt_text_printf(out, "%s", key->word);
    for (int i = 0; i < count; i++) {
        if (i) mt_text_printf(out, ", ");
        if (key->type == MT_KEY_SPANS)
            format_span(&spans->values[i], out);
        else
            mt_text_json_number(out, numbers->values[i]);
    }
}

static void format_choices(const mt_config_key *key, int bits, mt_text *out)
{
    if (!bits) mt_text_printf(out, "%s", key->word);
    for (int i = 0; key->choices[i]; i++)
        if (bits >> i & 1)
            mt_text_printf(out, "%s%s", key->choices[i], bits >> (i + 1) ? ", " : "");
}

/* Paths become absolute, so that the text means the same in any folder. */
static void append_absolute(const char *path, mt_text *out)
{
    char folder[MT_PATH_MAX];
    if (*path && *path != '/' && getcwd(folder, sizeof folder)) mt_text_printf(out, "%s/", folder);
    mt_text_printf(out, "%s", path);
}

static void append_paths(const mt_path_list *list, mt_text *out)
{
    for (int i = 0; i < list->count; i++) {
        mt_text path = {0};
        append_absolute(list->values[i], &path);
        if (i) mt_text_printf(out, " | ");
        for (const char *at = mt_text_string(&path); *at; at++)
            mt_text_printf(out, "%s%c", *at == '|' ? "|" : "", *at);
        out->failed |= path.failed;
        mt_text_free(&path);
    }
}

static void format_string(const mt_config_key *key, const void *field, mt_text *out)
{
    const char *value = field;
    mt_text full = {0};
    if (key->type == MT_KEY_PATHS)
        append_paths(field, &full);
    else if (key->type == MT_KEY_PATH ||
             (key->type == MT_KEY_WEIGHTS && strcmp(value, "none") != 0 &&
              strncmp(value, "hf:", 3) != 0))
        append_absolute(value, &full);
    else
        mt_text_printf(&full, "%s", value);
    mt_ini_write_value(out, mt_text_string(&full));
    out->failed |= full.failed;
    mt_text_free(&full);
}

/* Of two keys that replace each other, the one not in force is zero. */
static bool is_unset(const mt_config_key *key, const mt_config *config)
{
    static const char zeros[sizeof(double)] = {0};
    return key->replaces && memcmp((const char *)config + key->offset, zeros, key->size) == 0;
}

void mt_key_format(const mt_config_key *key, const mt_config *config, mt_text *out)
{
    if (is_unset(key, config)) {
        mt_text_printf(out, "unset");
        return;
    }
    const void *field = (const char *)config + key->offset;
    const int *whole = field;
    switch (key->type) {
    case MT_KEY_INT:
        if (key->word && *whole == MT_AUTO)
            mt_text_printf(out, "%s", key->word);
        else
            mt_text_printf(out, "%d", *whole);
        break;
    case MT_KEY_REAL:
        if (key->word && *(const double *)field == MT_AUTO)
            mt_text_printf(out, "%s", key->word);
        else
            mt_text_json_number(out, *(const double *)field);
        break;
    case MT_KEY_SEED: mt_text_printf(out, "%ju", (uintmax_t)((const uint64_t *)field)[0]); break;
    case MT_KEY_BOOL: mt_text_printf(out, *(const bool *)field ? "true" : "false"); break;
    case MT_KEY_CHOICE: mt_text_printf(out, "%s", key->choices[*whole]); break;
    case MT_KEY_CHOICES: format_choices(key, *whole, out); break;
    case MT_KEY_NAME:
    case MT_KEY_PATH:
    case MT_KEY_PATHS:
    case MT_KEY_WEIGHTS: format_string(key, field, out); break;
    case MT_KEY_SPAN: format_span(field, out); break;
    case MT_KEY_NUMBERS:
    case MT_KEY_SPANS: format_list(key, field, out); break;
    }
}

static void write_key(const mt_config_key *key, const char *previous, const mt_config *config,
                      mt_text *out)
{
    const size_t dot = strcspn(key->name, ".");
    if (strncmp(key->name, previous, dot + 1) != 0)
        mt_text_printf(out, "\n[%.*s]\n", (int)dot, key->name);
    mt_text_printf(out, "%s = ", key->name + dot + 1);
    mt_key_format(key, config, out);
    mt_text_printf(out, "\n");
}

void mt_config_write(const mt_config *config, mt_config_scope scope, mt_text *out)
{
    mt_text_printf(out, "version = %d\n", MT_CONFIG_VERSION);
    mt_config defaults;
    mt_config_defaults(&defaults);
    const char *previous = "";
    for (size_t i = 0; i < mt_config_key_count; i++) {
        const mt_config_key *key = &mt_config_keys[i];
        if ((scope == MT_CONFIG_RESULT && key->incidental) ||
            (scope == MT_CONFIG_MODEL && !key->inherited) || is_unset(key, config))
            continue;
        if (scope == MT_CONFIG_RESULT && key->quiet && mt_key_same(key, config, &defaults))
            continue;
        write_key(key, previous, config, out);
        previous = key->name;
    }
}

void mt_config_write_keys(const mt_config *config, const char *const *names, mt_text *out)
{
    mt_text_printf(out, "version = %d\n", MT_CONFIG_VERSION);
    for (const char *previous = ""; *names; previous = *names++) {
        const mt_config_key *key;
        mt_error unknown;
        if (mt_key_find(*names, &key, &unknown) == MT_OK) write_key(key, previous, config, out);
    }
}

void mt_config_list_shared(const mt_config *config, mt_text *out)
{
    for (size_t i = 0; i < mt_config_key_count; i++) {
        const mt_config_key *key = &mt_config_keys[i];
        if (key->local || is_unset(key, config)) continue;
        mt_text_printf(out, "%s = ", key->name);
        mt_key_format(key, config, out);
        mt_text_printf(out, "\n");
    }
}

static mt_status show(const mt_config_key *key, const mt_config *config, mt_text *out,
                      mt_error *err)
{
    mt_key_format(key, config, out);
    return mt_text_check(out, err);
}

mt_status mt_config_compare(const mt_config *before, const mt_config *after,
                            mt_config_change_fn changed, void *context, mt_error *err)
{
    mt_status status = MT_OK;
    for (size_t i = 0; status == MT_OK && i < mt_config_key_count; i++) {
        const mt_config_key *key = &mt_config_keys[i];
        if (key->incidental) continue;
        mt_text was = {0}, is = {0};
        status = show(key, before, &was, err);
        if (status == MT_OK) status = show(key, after, &is, err);
        if (status == MT_OK && strcmp(mt_text_string(&was), mt_text_string(&is)) != 0)
            status = changed(context, key->name, mt_text_string(&was), mt_text_string(&is), err);
        mt_text_free(&was);
        mt_text_free(&is);
    }
    return status;
}
