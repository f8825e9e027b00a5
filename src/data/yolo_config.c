#include "data/yolo_config.h"

#include "base/encoding.h"
#include "data/lines.h"
#include "data/number.h"
#include "data/split_name.h"
#include "data/store_builder.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

mt_yolo_split *mt_yolo_start_split(mt_yolo_config *config, const char *key)
{
    static const mt_split_kind kinds[MT_YOLO_SPLITS] = {MT_NAMED_TRAIN, MT_NAMED_VAL,
                                                        MT_NAMED_TEST};
    for (size_t i = 0; i < MT_YOLO_SPLITS; i++) {
        if (mt_split_kind_of_word(key, strlen(key)) != kinds[i]) continue;
        mt_yolo_split *split = &config->splits[i];
        snprintf(split->name, sizeof split->name, "%s", key);
        mt_names_free(&split->sources);
        return split;
    }
    return NULL;
}

mt_status mt_yolo_name_class(mt_names *classes, size_t number, const char *name, mt_error *err)
{
    if (number >= MT_MAX_CLASSES)
        return mt_fail(err, MT_ERR_INPUT, "more than the limit of %d classes", MT_MAX_CLASSES);
    if (!*name) return mt_fail(err, MT_ERR_INPUT, "class %zu has an empty name", number);
    if (!mt_is_utf8(name))
        return mt_fail(err, MT_ERR_INPUT, "the name is not UTF-8; save the file as UTF-8");
    while (classes->count <= number)
        MT_TRY(mt_names_add(classes, "", 0, err));
    if (classes->items[number][0])
        return mt_fail(err, MT_ERR_INPUT, "class %zu is named twice", number);
    return mt_names_set(classes, number, name, err);
}

mt_status mt_yolo_parse_count(const char *key, const char *text, size_t *count, mt_error *err)
{
    int64_t number;
    if (!mt_parse_whole(text, MT_MAX_CLASSES, &number))
        return mt_fail(err, MT_ERR_INPUT, "%s must be a whole number up to %d, not \"%.60s\"", key,
                       MT_MAX_CLASSES, text);
    *count = (size_t)number;
    return MT_OK;
}

static mt_status take_setting(mt_yolo_config *config, char *line, mt_error *err)
{
    if (*line == '#' || *line == ';') return MT_OK;
    char *equals = strchr(line, '=');
    if (!equals) return mt_fail(err, MT_ERR_INPUT, "expected key = value, not \"%.60s\"", line);
    *equals = '\0';
    for (char *hash = equals + 1; (hash = strchr(hash, '#')); hash++)
        if (hash[-1] == ' ' || hash[-1] == '\t') {
            *hash = '\0';
            break;
        }
    const char *key = mt_trim(line), *value = mt_unquote(mt_trim(equals + 1));
    if (!*value) return MT_OK;
    if (strcasecmp(key, "classes") == 0)
        return mt_yolo_parse_count("classes", value, &config->class_count, err);
    if (strcasecmp(key, "names") == 0) return mt_path(config->names_file, err, "%s", value);
    mt_yolo_split *split = mt_yolo_start_split(config, key);
    return split ? mt_names_add(&split->sources, value, strlen(value), err) : MT_OK;
}

static mt_status read_darknet_data(const char *path, mt_yolo_config *config, mt_error *err)
{
    mt_lines lines;
    mt_status status = mt_lines_open(&lines, path, MT_YOLO_MAX_CONFIG_BYTES, err);
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));)
        if ((status = take_setting(config, line, err)) == MT_ERR_INPUT)
            mt_error_prefix(err, "%s:%zu", path, lines.number);
    mt_lines_free(&lines);
    return status;
}

bool mt_is_yolo_config(const char *path)
{
    return mt_ends_with(path, ".yaml") || mt_ends_with(path, ".yml") || mt_ends_with(path, ".data");
}

mt_status mt_yolo_read_config(const char *path, mt_yolo_config *config, mt_error *err)
{
    return mt_ends_with(path, ".data") ? read_darknet_data(path, config, err)
                                       : mt_yolo_read_yaml(path, config, err);
}

void mt_yolo_config_free(mt_yolo_config *config)
{
    for (size_t i = 0; i < MT_YOLO_SPLITS; i++)
        mt_names_free(&config->splits[i].sources);
    mt_names_free(&config->classes);
    *config = (mt_yolo_config){0};
}
