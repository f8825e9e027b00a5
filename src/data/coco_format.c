/* Which JSON files of a folder are COCO splits, and where their images are. */
#include "base/file.h"
#include "data/coco_reader.h"
#include "data/format.h"
#include "data/locate.h"
#include "data/question_files.h"

#include <stdio.h>
#include <string.h>

static mt_status add_split(const char *path, mt_layout *layout, mt_error *err)
{
    char name[MT_PATH_MAX];
    mt_split_name_of_file(path, name);
    /* With two nameless files in one folder, only the first gives up its name. */
    if (layout->count && strcmp(name, MT_UNNAMED_SPLIT) == 0)
        snprintf(name, sizeof name, "%.*s", (int)strcspn(mt_path_name(path), "."),
                 mt_path_name(path));
    return mt_layout_add(layout, &mt_coco_format, name, path, NULL, err);
}

static mt_status add_unless_questions(const char *path, mt_stop stop, mt_layout *layout,
                                      mt_error *err)
{
    bool questions;
    MT_TRY(mt_is_question_file(path, stop, &questions, err));
    return questions ? MT_OK : add_split(path, layout, err);
}

typedef struct {
    bool decided, is_coco;
} verdict;

/* Ends the parse at the first event that tells a COCO file from other JSON. */
static mt_status sniff(void *context, mt_json_event *event, mt_error *err)
{
    verdict *v = context;
    if (event->kind == MT_JSON_OBJECT_BEGIN) return MT_OK;
    if (event->kind == MT_JSON_KEY) {
        v->is_coco = mt_json_equals(event, "images") || mt_json_equals(event, "annotations");
        event->skip = !v->is_coco;
        if (event->skip) return MT_OK;
    }
    v->decided = true;
    return mt_fail(err, MT_STOPPED, "seen enough");
}

static mt_status add_split_if_boxes(const char *path, mt_stop stop, mt_layout *layout,
                                    mt_error *err)
{
    static const char *const other_tasks[] = {"captions_", "person_keypoints_", "image_info_",
                                              "panoptic_", "stuff_"};
    const char *name = mt_path_name(path);
    for (size_t i = 0; i < MT_COUNT(other_tasks); i++)
        if (mt_starts_with(name, other_tasks[i])) return MT_OK;
    verdict v = {0};
    const mt_status status = mt_json_parse_file(path, stop, sniff, &v, err);
    if (!v.decided) {
        if (status != MT_ERR_INPUT) return status;
        if (!mt_ends_with(name, ".json")) return MT_OK;
        layout->passed_over = *err;
        /* A damaged file that is named like annotations gets its error when it is read. */
        v.is_coco = strcasestr(name, "annotation") || strcasestr(name, "instances") ||
                    strcasestr(name, "coco") || mt_split_meaning_of(name).kind != MT_NAMED_OTHER;
    }
    return v.is_coco ? add_unless_questions(path, stop, layout, err) : MT_OK;
}

static mt_status find_in_folder(const char *folder, mt_stop stop, mt_layout *layout, mt_error *err)
{
    mt_names files = {0};
    mt_status status = mt_list_folder(folder, ".json", stop, &files, err);
    for (size_t i = 0; i < files.count && status == MT_OK; i++) {
        char path[MT_PATH_MAX];
        status = mt_path(path, err, "%s/%s", folder, files.items[i]);
        if (status == MT_OK) status = add_split_if_boxes(path, stop, layout, err);
    }
    mt_names_free(&files);
    return status;
}

static mt_status find_splits(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    static const char *const places[] = {"/annotations", "/Annotations", ""};
    if (!mt_is_folder(path))
        return mt_ends_with(path, ".json") ? add_unless_questions(path, stop, layout, err)
                                           : add_split_if_boxes(path, stop, layout, err);
    for (size_t i = 0; i < MT_COUNT(places) && !layout->count; i++) {
        char folder[MT_PATH_MAX];
        MT_TRY(mt_path(folder, err, "%s%s", path, places[i]));
        MT_TRY(find_in_folder(folder, stop, layout, err));
    }
    return MT_OK;
}

/* A folder that the file names comes before the usual ones. */
static mt_status locate_images(const char *labels, char *named, mt_stop stop, mt_store *store,
                               mt_error *err)
{
    if (!*named) return mt_locate_images(store, labels, stop, err);
    char parent[MT_PATH_MAX], first[MT_PATH_MAX];
    mt_path_parent(parent, labels);
    MT_TRY(*mt_forward_slashes(named) == '/' ? mt_path(first, err, "%s", named)
                                             : mt_path(first, err, "%s/%s", parent, named));
    mt_finder finder = {.stop = stop};
    mt_names folders = {0};
    mt_status status = mt_names_add(&folders, first, strlen(first), err);
    if (status == MT_OK) status = mt_image_folders(&finder, parent, store->split, &folders, err);
    mt_finder_free(&finder);
    if (status == MT_OK) status = mt_locate_images_in(store, &folders, stop, err);
    mt_names_free(&folders);
    return status;
}

static mt_status read_split(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_store **out, mt_error *err)
{
    mt_builder builder = {
        .stop = stop, .problems = problems, .source = split->labels, .masks = split->masks};
    char image_folder[MT_PATH_MAX];
    mt_status status = mt_coco_parse(split->labels, &builder, image_folder, err);
    if (status == MT_OK) {
        status = mt_builder_finish(&builder, split->name, NULL, out, err);
        if (status == MT_OK) status = locate_images(split->labels, image_folder, stop, *out, err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s", split->labels);
    }
    mt_builder_free(&builder);
    return status;
}

const mt_format mt_coco_format = {
    "COCO JSON (a .json file, annotations/*.json or train/_annotations.coco.json)", find_splits,
    read_split, "COCO"};
