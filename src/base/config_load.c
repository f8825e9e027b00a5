/* Finds config files and applies them, each after the one it extends. */
#include "base/config_keys.h"

#include "base/encoding.h"
#include "base/ini.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FILE_BYTES = 1000000, MAX_DEPTH = 16 };

typedef struct source {
    mt_config *config;
    const char *name;
    const char *folder;         /* NULL unless it is a file */
    const struct source *child; /* the one that extends it */
    int depth;                  /* 1 for the config asked for; 0 for text, which cannot extend */
    bool shipped;
    int layer; /* from its first section on */
    int version_line, extends_line, key_lines[MT_CONFIG_MAX_KEYS];
} source;

static mt_status load(mt_config *config, const char *name, const source *child, mt_error *err);

static mt_status first_mention(int *line, const mt_ini_entry *entry, const char *name,
                               mt_error *err)
{
    if (*line) return mt_fail(err, MT_ERR_INPUT, "%s is already set on line %d", name, *line);
    *line = entry->line;
    return MT_OK;
}

static mt_status check_version(const char *value, mt_error *err)
{
    char *end;
    const long version = strtol(value, &end, 10);
    if (*end || version < 1)
        return mt_fail(err, MT_ERR_INPUT, "version = %.80s: expected %d", value, MT_CONFIG_VERSION);
    if (version > MT_CONFIG_VERSION)
        return mt_fail(
            err, MT_ERR_INPUT,
            "version = %.80s: this config needs a newer mtrain; this one reads version %d", value,
            MT_CONFIG_VERSION);
    return MT_OK;
}

static mt_status extend(source *s, const char *name, mt_error *err)
{
    if (s->depth == 0) return mt_fail(err, MT_ERR_INPUT, "extends is allowed only in a file");
    if (!*name) return mt_fail(err, MT_ERR_INPUT, "extends needs a file or a shipped config");
    if (s->depth == MAX_DEPTH)
        return mt_fail(err, MT_ERR_INPUT, "extends goes past the limit of %d files", MAX_DEPTH);
    return load(s->config, name, s, err);
}

static mt_status apply_key(source *s, const mt_ini_entry *entry, mt_error *err)
{
    char name[2 * MT_NAME_MAX], origin[MT_PATH_MAX + 16];
    const mt_config_key *key, *rival;
    snprintf(name, sizeof name, "%s.%s", entry->section, entry->key);
    if (mt_is_stage_key(name))
        return mt_stage_set(
            s->config, name, entry->value,
            &(mt_stage_origin){s->name, s->folder, s->layer, entry->line, !s->shipped}, err);
    MT_TRY(mt_key_find(name, &key, err));
    MT_TRY(first_mention(&s->key_lines[key - mt_config_keys], entry, key->name, err));
    if (key->replaces) {
        MT_TRY(mt_key_find(key->replaces, &rival, err));
        if (s->key_lines[rival - mt_config_keys])
            return mt_fail(err, MT_ERR_INPUT, "%s conflicts with %s on line %d: set only one",
                           key->name, rival->name, s->key_lines[rival - mt_config_keys]);
    }
    if (s->depth > 0) mt_stages_yield(s->config, key, s->layer);
    snprintf(origin, sizeof origin, "%s:%d", s->name, entry->line);
    return mt_key_set(key, entry->value, s->folder, origin, !s->shipped, s->config, err);
}

static mt_status open_section(source *s, const char *section, mt_error *err)
{
    if (!s->layer) s->layer = ++s->config->stages.layers;
    if (mt_is_stage_key(section)) return mt_stage_open(s->config, section, err);
    if (strncasecmp(section, "stage", strlen("stage")) == 0)
        return mt_fail(err, MT_ERR_INPUT, "unknown section [%.100s]; did you mean [stage.NAME]?",
                       section);
    return mt_key_check_section(section, err);
}

static mt_status apply_entry(void *context, const mt_ini_entry *entry, mt_error *err)
{
    source *s = context;
    if (!entry->key) return open_section(s, entry->section, err);

    const bool version = strcasecmp(entry->key, "version") == 0;
    const bool top_level = version || strcasecmp(entry->key, "extends") == 0;
    if (entry->section && top_level)
        return mt_fail(err, MT_ERR_INPUT, "%s must come before the first section", entry->key);
    if (entry->section) return apply_key(s, entry, err);
    if (!top_level)
        return mt_fail(err, MT_ERR_INPUT,
                       "'%.100s' needs a [section] above it; only version and extends do not",
                       entry->key);
    MT_TRY(first_mention(version ? &s->version_line : &s->extends_line, entry, entry->key, err));
    return version ? check_version(entry->value, err) : extend(s, entry->value, err);
}

mt_status mt_config_parse(mt_config *config, const char *name, const char *text, mt_error *err)
{
    return mt_ini_parse(name, text, apply_entry, &(source){.config = config, .name = name}, err);
}

static bool is_file_of(const source *s, const char *path)
{
    struct stat a, b;
    return s && s->folder && stat(s->name, &a) == 0 && stat(path, &b) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static mt_status load_file(source *s, const char *path, mt_error *err)
{
    for (const source *child = s->child; child; child = child->child)
        if (is_file_of(child, path))
            return mt_fail(err, MT_ERR_INPUT, "extends %s, which makes a cycle", path);

    char folder[MT_PATH_MAX], *text;
    size_t length;
    MT_TRY(mt_read_text(path, MAX_FILE_BYTES, &text, &length, err));
    mt_path_parent(folder, path);
    source file = *s;
    file.name = path;
    file.folder = folder;
    const mt_status status = text[strspn(text, " \t\r\n")]
                                 ? mt_ini_parse(path, text, apply_entry, &file, err)
                                 : mt_fail(err, MT_ERR_INPUT, "%s: the config is empty", path);
    free(text);
    return status;
}

static const mt_shipped_config *find_shipped(const char *name)
{
    const size_t length = strlen(name);
    for (const mt_shipped_config *shipped = mt_shipped_configs; shipped->name; shipped++)
        if (strncmp(shipped->name, name, length) == 0 &&
            (!shipped->name[length] || strcmp(shipped->name + length, ".ini") == 0))
            return shipped;
    return NULL;
}

static mt_status not_found(const char *path, mt_error *err)
{
    mt_text names = {0};
    for (const mt_shipped_config *shipped = mt_shipped_configs; shipped->name; shipped++)
        mt_text_printf(&names, "%s%s", names.length ? ", " : "", shipped->name);
    mt_error_set(err, MT_ERR_INPUT, "%s: no such config file; the shipped configs are: %s", path,
                 mt_text_string(&names));
    mt_text_free(&names);
    return MT_ERR_INPUT;
}

static mt_status load(mt_config *config, const char *name, const source *child, mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(mt_config_path(path, child ? child->folder : NULL, name, err));
    source s = {.config = config, .child = child, .depth = child ? child->depth + 1 : 1};

    /* A shipped config means the same in any folder, and a file may extend its namesake. */
    const mt_shipped_config *shipped = find_shipped(name);
    const bool from_shipped = child && !child->folder;
    if (shipped && (from_shipped || !mt_is_file(path) || is_file_of(child, path))) {
        MT_TRY(mt_path(path, err, "shipped %s", shipped->name));
        s.name = path;
        s.shipped = true;
        return mt_ini_parse(path, shipped->text, apply_entry, &s, err);
    }
    if (from_shipped || (access(path, F_OK) != 0 && errno == ENOENT)) return not_found(path, err);
    return load_file(&s, path, err);
}

mt_status mt_config_load(mt_config *config, const char *path_or_name, mt_error *err)
{
    return load(config, path_or_name, NULL, err);
}
