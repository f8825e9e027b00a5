/* Which JSON files of a folder are COCO splits, and where their images are. */
#include "base/file.h"
#include "base/memory.h"
#include "data/coco_reader.h"
#include "data/format.h"
#include "data/split_name.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* "instances_val2017.json" is "val2017". */
static mt_status add_split(const char *path, mt_layout *layout, mt_error *err)
{
    static const char *const nameless[] = {"_annotations", "annotations", "instances", "labels",
                                           "result"};
    const char *file_name = mt_path_name(path);
    if (mt_starts_with(file_name, "instances_")) file_name += strlen("instances_");
    char name[MT_PATH_MAX];
    snprintf(name, sizeof name, "%s", file_name);
    if (mt_ends_with(name, ".json")) *strrchr(name, '.') = '\0';
    if (mt_ends_with(name, ".coco")) *strrchr(name, '.') = '\0';
    /* With two of them in one folder, only the first gives up its name. */
    for (size_t i = 0; i < MT_COUNT(nameless) && !layout->count; i++)
        if (strcasecmp(name, nameless[i]) == 0) snprintf(name, sizeof name, MT_UNNAMED_SPLIT);
    return mt_layout_add(layout, &mt_coco_format, name, path, NULL, err);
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
        if (mt_ends_with(name, ".json")) layout->passed_over = *err;
        /* A damaged file that is named like annotations gets its error when it is read. */
        v.is_coco = strcasestr(name, "annotation") || strcasestr(name, "instances") ||
                    strcasestr(name, "coco") || mt_split_meaning_of(name).kind != MT_NAMED_OTHER;
    }
    return v.is_coco ? add_split(path, layout, err) : MT_OK;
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
        return mt_ends_with(path, ".json") ? add_split(path, layout, err)
                                           : add_split_if_boxes(path, stop, layout, err);
    for (size_t i = 0; i < MT_COUNT(places) && !layout->count; i++) {
        char folder[MT_PATH_MAX];
        MT_TRY(mt_path(folder, err, "%s%s", path, places[i]));
        MT_TRY(find_in_folder(folder, stop, layout, err));
    }
    return MT_OK;
}

/* The folder that has the most of a sample of the images, or NULL. */
static const char *best_folder(const mt_store *store, const mt_names *folders, bool last_name_only)
{
    enum { SAMPLE = 16 };
    const char *best = NULL;
    size_t most = 0;
    for (size_t f = 0; f < folders->count; f++) {
        size_t found = 0;
        for (size_t i = 0; i < store->image_count; i += store->image_count / SAMPLE + 1) {
            const char *name = mt_store_file_name(store, i);
            found += mt_folder_has(folders->items[f], last_name_only ? mt_path_name(name) : name);
        }
        if (found > most) {
            most = found;
            best = folders->items[f];
        }
    }
    return best;
}

/* Labelling tools often write the paths of their own machine; then the last name is what counts. */
static const char *choose_folder(mt_store *store, const mt_names *folders)
{
    const char *folder = best_folder(store, folders, false);
    if (folder || !store->image_count) return folder;
    const char *first = mt_store_file_name(store, 0);
    if (first[0] == '/' && mt_is_file(first)) return "/";
    folder = best_folder(store, folders, true);
    for (size_t i = 0; folder && i < store->image_count; i++)
        store->images[i].file_name =
            (uint32_t)(mt_path_name(mt_store_file_name(store, i)) - store->strings);
    return folder;
}

static mt_status locate_images(const mt_split *split, mt_store *store, mt_error *err)
{
    char label_folder[MT_PATH_MAX];
    mt_path_parent(label_folder, split->labels);
    mt_names folders = {0};
    mt_status status = mt_image_folders(label_folder, split->name, &folders, err);
    if (status == MT_OK) {
        const char *folder = choose_folder(store, &folders);
        if (!folder) folder = folders.count ? folders.items[0] : label_folder;
        if (!(store->image_folder = mt_strdup(folder, err))) status = MT_ERR_MEMORY;
    }
    mt_names_free(&folders);
    return status;
}

static mt_status read_split(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_store **out, mt_error *err)
{
    mt_builder builder = {.stop = stop, .problems = problems, .source = split->labels};
    mt_status status = mt_coco_parse(split->labels, &builder, problems->log, err);
    if (status == MT_OK) {
        status = mt_builder_finish(&builder, split->name, NULL, out, err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s", split->labels);
    }
    mt_builder_free(&builder);
    return status == MT_OK ? locate_images(split, *out, err) : status;
}

const mt_format mt_coco_format = {
    "COCO JSON (a .json file, annotations/*.json or train/_annotations.coco.json)", find_splits,
    read_split};
