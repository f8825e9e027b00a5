/* data.yaml. Keys that we do not use, `download` among them, are skipped unread. */
#include "base/activity.h"
#include "base/encoding.h"
#include "data/yolo_config.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

enum { MAX_DEPTH = 128 };

typedef struct {
    yaml_parser_t yaml;
    yaml_event_t event; /* the one at hand */
    size_t line;
    mt_yolo_config *config;
} yaml_reader;

static mt_status next(yaml_reader *r, mt_error *err)
{
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->yaml, &r->event)) {
        r->line = r->event.start_mark.line + 1;
        return MT_OK;
    }
    if (r->yaml.error == YAML_MEMORY_ERROR || !r->yaml.problem)
        return mt_fail(err, MT_ERR_MEMORY, "out of host memory for a YAML parser");
    r->line = r->yaml.problem_mark.line + 1;
    if (r->yaml.error == YAML_READER_ERROR)
        return mt_fail(err, MT_ERR_INPUT, "not UTF-8 text (%s at byte %zu)", r->yaml.problem,
                       r->yaml.problem_offset);
    return mt_fail(err, MT_ERR_INPUT, "not valid YAML (%s)", r->yaml.problem);
}

static bool at(const yaml_reader *r, yaml_event_type_t type)
{
    return r->event.type == type;
}

/* The scalar at hand, trimmed; NULL for anything else. */
static const char *scalar(const yaml_reader *r)
{
    return at(r, YAML_SCALAR_EVENT) ? mt_trim((char *)r->event.data.scalar.value) : NULL;
}

static bool at_null(const yaml_reader *r)
{
    const char *text = scalar(r);
    return text && (!*text || (r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                               (strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0)));
}

static mt_status must_be(const yaml_reader *r, const char *key, const char *expected, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "%s must be %s%s", key, expected,
                   at(r, YAML_ALIAS_EVENT) ? ", written out and not as an alias" : "");
}

/* Like the functions below, it starts at a value's first event and ends at its last. */
static mt_status skip_value(yaml_reader *r, mt_error *err)
{
    for (int depth = 0;;) {
        depth += at(r, YAML_SEQUENCE_START_EVENT) || at(r, YAML_MAPPING_START_EVENT);
        depth -= at(r, YAML_SEQUENCE_END_EVENT) || at(r, YAML_MAPPING_END_EVENT);
        if (depth <= 0) return MT_OK;
        if (depth > MAX_DEPTH)
            return mt_fail(err, MT_ERR_INPUT, "nested deeper than the limit of %d levels",
                           MAX_DEPTH);
        MT_TRY(next(r, err));
    }
}

static mt_status read_sources(yaml_reader *r, mt_yolo_split *split, mt_error *err)
{
    const bool list = at(r, YAML_SEQUENCE_START_EVENT);
    do {
        if (list) MT_TRY(next(r, err));
        if (at(r, YAML_SEQUENCE_END_EVENT)) break;
        const char *text = scalar(r);
        if (!text) return must_be(r, split->name, "a path or a list of paths", err);
        if (!at_null(r)) MT_TRY(mt_names_add(&split->sources, text, strlen(text), err));
    } while (list);
    return MT_OK;
}

static mt_status read_names(yaml_reader *r, mt_error *err)
{
    static const char expected[] = "a list of names, or a map from numbers to names";
    mt_names *classes = &r->config->classes;
    mt_names_free(classes);
    if (scalar(r)) return mt_path(r->config->names_file, err, "%s", at_null(r) ? "" : scalar(r));
    const bool map = at(r, YAML_MAPPING_START_EVENT);
    if (!map && !at(r, YAML_SEQUENCE_START_EVENT)) return must_be(r, "names", expected, err);
    for (size_t number = 0;; number++) {
        MT_TRY(next(r, err));
        if (at(r, YAML_SEQUENCE_END_EVENT) || at(r, YAML_MAPPING_END_EVENT)) return MT_OK;
        if (map && scalar(r)) {
            MT_TRY(mt_yolo_parse_count("a key of names", scalar(r), &number, err));
            MT_TRY(next(r, err));
        }
        if (!scalar(r)) return must_be(r, "names", expected, err);
        MT_TRY(mt_yolo_name_class(classes, number, scalar(r), err));
    }
}

static mt_status read_key_point_shape(yaml_reader *r, mt_error *err)
{
    static const char expected[] = "[points, values per point]";
    size_t sizes[2];
    if (!at(r, YAML_SEQUENCE_START_EVENT)) return must_be(r, "kpt_shape", expected, err);
    for (size_t i = 0; i < MT_COUNT(sizes); i++) {
        MT_TRY(next(r, err));
        if (!scalar(r)) return must_be(r, "kpt_shape", expected, err);
        MT_TRY(mt_yolo_parse_count("a size in kpt_shape", scalar(r), &sizes[i], err));
    }
    r->config->key_point_values = sizes[0] * sizes[1];
    MT_TRY(next(r, err));
    return at(r, YAML_SEQUENCE_END_EVENT) ? MT_OK : must_be(r, "kpt_shape", expected, err);
}

static mt_status read_setting(yaml_reader *r, mt_error *err)
{
    char key[32];
    snprintf(key, sizeof key, "%s", scalar(r) ? scalar(r) : "");
    mt_yolo_config *config = r->config;
    mt_yolo_split *split = mt_yolo_start_split(config, key);
    MT_TRY(skip_value(r, err));
    MT_TRY(next(r, err));
    if (split) return read_sources(r, split, err);
    if (strcasecmp(key, "names") == 0) return read_names(r, err);
    if (at_null(r)) return MT_OK;
    if (strcasecmp(key, "kpt_shape") == 0) return read_key_point_shape(r, err);
    if (strcasecmp(key, "nc") == 0)
        return scalar(r) ? mt_yolo_parse_count(key, scalar(r), &config->class_count, err)
                         : must_be(r, key, "a number", err);
    if (strcasecmp(key, "path") == 0)
        return scalar(r) ? mt_path(config->root, err, "%s", scalar(r))
                         : must_be(r, key, "a folder", err);
    return skip_value(r, err);
}

static mt_status read_document(yaml_reader *r, mt_error *err)
{
    do
        MT_TRY(next(r, err));
    while (at(r, YAML_STREAM_START_EVENT) || at(r, YAML_DOCUMENT_START_EVENT));
    if (!at(r, YAML_MAPPING_START_EVENT))
        return must_be(r, "the file", "a map with keys such as train, val and names", err);
    for (;;) {
        MT_TRY(next(r, err));
        if (at(r, YAML_MAPPING_END_EVENT)) break;
        MT_TRY(read_setting(r, err));
    }
    /* What follows shows whether a stray indentation ended the map early. */
    MT_TRY(next(r, err));
    return next(r, err);
}

mt_status mt_yolo_read_yaml(const char *path, mt_yolo_config *config, mt_error *err)
{
    char *text;
    size_t length;
    mt_activity_item(path);
    MT_TRY(mt_read_text(path, MT_YOLO_MAX_CONFIG_BYTES, &text, &length, err));
    yaml_reader reader = {.config = config};
    mt_status status;
    if (yaml_parser_initialize(&reader.yaml)) {
        yaml_parser_set_encoding(&reader.yaml, YAML_UTF8_ENCODING);
        yaml_parser_set_input_string(&reader.yaml, (const unsigned char *)text, length);
        status = read_document(&reader, err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s:%zu", path, reader.line);
        yaml_event_delete(&reader.event);
        yaml_parser_delete(&reader.yaml);
    } else {
        status = mt_fail(err, MT_ERR_MEMORY, "out of host memory for a YAML parser");
    }
    free(text);
    return status;
}
