/* Class names that lie in a file of their own. */
#include "base/json.h"
#include "data/lines.h"
#include "data/split_name.h"
#include "data/yolo_config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

mt_status mt_yolo_read_names(const char *path, mt_names *classes, mt_error *err)
{
    mt_lines lines;
    mt_status status = mt_lines_open(&lines, path, MT_YOLO_MAX_CONFIG_BYTES, err);
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));) {
        if (mt_starts_with(line, "# ")) continue;
        if ((status = mt_yolo_name_class(classes, classes->count, line, err)) == MT_ERR_INPUT)
            mt_error_prefix(err, "%s:%zu", path, lines.number);
    }
    mt_lines_free(&lines);
    return status;
}

typedef struct {
    mt_names *classes;
    enum { OTHER, ID, NAME } field;
    int64_t id;
    char name[MT_PATH_MAX];
} notes_reader;

/* Label Studio's {"categories": [{"id": 0, "name": "cat"}]}. */
static mt_status on_notes_event(void *context, mt_json_event *event, mt_error *err)
{
    notes_reader *r = context;
    if (event->kind == MT_JSON_KEY) {
        r->field = mt_json_equals(event, "id") ? ID : mt_json_equals(event, "name") ? NAME : OTHER;
        event->skip = event->depth == 1 ? !mt_json_equals(event, "categories") : r->field == OTHER;
    } else if (event->depth == 2 && event->kind == MT_JSON_OBJECT_BEGIN) {
        r->id = -1;
        r->name[0] = '\0';
    } else if (event->depth == 2 && event->kind == MT_JSON_OBJECT_END) {
        if (r->id < 0) return mt_fail(err, MT_ERR_INPUT, "a category needs an id from 0");
        return mt_yolo_name_class(r->classes, (size_t)r->id, r->name, err);
    } else if (event->depth == 3 && r->field == ID) {
        if (!mt_json_integer(event, &r->id)) r->id = -1;
    } else if (event->depth == 3 && r->field == NAME && event->length) {
        snprintf(r->name, sizeof r->name, "%.*s", (int)event->length, event->text);
    }
    return MT_OK;
}

/* Label Studio can number its classes with gaps, which only notes.json shows. Otherwise the file
 * of names counts, since that is the one that people edit. */
static mt_status read_notes(const char *path, mt_stop stop, mt_names *classes, mt_error *err)
{
    mt_names noted = {0};
    notes_reader reader = {.classes = &noted};
    mt_status status = mt_json_parse_file(path, stop, on_notes_event, &reader, err);
    bool take = !classes->count;
    for (size_t i = 0; i < noted.count; i++)
        take |= !noted.items[i][0];
    if (status == MT_OK && take) {
        mt_names_free(classes);
        *classes = noted;
        return MT_OK;
    }
    mt_names_free(&noted);
    return status == MT_ERR_INPUT && classes->count ? MT_OK : status;
}

/* Lower is better; 0 for a file of another kind. */
static int rank_of(const char *name)
{
    if (strcasecmp(name, "classes.txt") == 0) return 1;
    if (strcasecmp(name, "obj.names") == 0) return 2;
    if (mt_ends_with(name, ".names") || mt_ends_with(name, ".labels")) return 3;
    return strcasecmp(name, "class_names.txt") == 0 ? 4 : 0;
}

bool mt_is_yolo_names_file(const char *path)
{
    return rank_of(mt_path_name(path)) != 0;
}

/* A data.yaml whose splits lead elsewhere, or that has none, still has the names. */
static mt_status read_config_names(const char *path, mt_yolo_config *config, mt_error *err)
{
    mt_yolo_config other = {0};
    const mt_status status = mt_yolo_read_config(path, &other, err);
    if (status == MT_OK) {
        config->classes = other.classes;
        config->key_point_values = other.key_point_values;
        other.classes = (mt_names){0};
    }
    mt_yolo_config_free(&other);
    return status == MT_ERR_INPUT ? MT_OK : status;
}

static mt_status read_names_among(const char *folder, const mt_names *files, mt_stop stop,
                                  mt_yolo_config *config, mt_error *err)
{
    char path[MT_PATH_MAX];
    const char *best = NULL, *rival = NULL, *notes = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->items[i];
        const int rank = rank_of(name);
        if (strcasecmp(name, "notes.json") == 0) notes = name;
        if (!rank || (best && rank > rank_of(best))) continue;
        rival = best && rank == rank_of(best) ? best : NULL;
        best = name;
    }
    if (rival)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the class names could be %s or %s; call the right one classes.txt",
                       folder, rival, best);
    if (best) MT_TRY(mt_path(path, err, "%s/%s", folder, best));
    if (best) MT_TRY(mt_yolo_read_names(path, &config->classes, err));
    if (notes) MT_TRY(mt_path(path, err, "%s/%s", folder, notes));
    if (notes) MT_TRY(read_notes(path, stop, &config->classes, err));
    for (size_t i = 0; i < files->count && !config->classes.count; i++) {
        if (!mt_is_yolo_config(files->items[i])) continue;
        MT_TRY(mt_path(path, err, "%s/%s", folder, files->items[i]));
        MT_TRY(read_config_names(path, config, err));
    }
    return MT_OK;
}

static bool is_named_as_split(const char *folder)
{
    char real[MT_PATH_MAX];
    return realpath(folder, real) && mt_split_meaning_of(mt_path_name(real)).kind != MT_NAMED_OTHER;
}

mt_status mt_yolo_find_names(const char *folder, mt_stop stop, mt_yolo_config *config,
                             mt_error *err)
{
    char place[MT_PATH_MAX];
    MT_TRY(mt_path(place, err, "%s", folder));
    /* One level up from labels/, and two from labels/train/ or train/labels/. */
    for (int level = 0, top = 1; level <= top && !config->classes.count; level++) {
        if (is_named_as_split(place)) top = 2;
        mt_names files = {0};
        mt_status status = mt_list_if_allowed(place, stop, &files, err);
        if (status == MT_OK) status = read_names_among(place, &files, stop, config, err);
        mt_names_free(&files);
        MT_TRY(status);
        MT_TRY(mt_go_up(place, err));
    }
    return MT_OK;
}
