/* Which splits a YOLO data set has: by its config, else by its lists, else by its folders. */
#include "base/poll.h"
#include "data/yolo_paths.h"
#include "data/yolo_reader.h"
#include "data/yolo_rows.h"

#include <string.h>
#include <strings.h>

enum { SAMPLE = 64 }; /* files that are tried before a folder or list is given up */

/* Tools name validation and test splits that they did not export, so those may be absent. */
static mt_status add_config_splits(mt_finder *finder, const char *path,
                                   const mt_yolo_config *config, mt_layout *layout, mt_error *err)
{
    char train[MT_PATH_MAX] = "", found[MT_PATH_MAX];
    for (size_t i = 0; i < MT_YOLO_SPLITS; i++) {
        const mt_yolo_split *split = &config->splits[i];
        if (!split->sources.count) continue;
        const char *written = split->sources.items[0];
        const bool single = split->sources.count == 1;
        MT_TRY(mt_yolo_resolve(finder, path, config, written, found, err));
        if (layout->count && single && !found[0]) {
            mt_layout_note(layout, "%s: split %s is left out, as there is no \"%s\"", path,
                           split->name, written);
            continue;
        }
        if (i == 0) memcpy(train, found, strlen(found) + 1);
        if (i == 1 && found[0] && strcmp(found, train) == 0)
            mt_layout_note(layout, "%s: %s is also trained on, so its metrics will be too high",
                           path, split->name);
        MT_TRY(mt_layout_add(layout, &mt_yolo_format, split->name, path, NULL, err));
    }
    return MT_OK;
}

static bool has_splits(const mt_yolo_config *config)
{
    size_t sources = 0;
    for (size_t i = 0; i < MT_YOLO_SPLITS; i++)
        sources += config->splits[i].sources.count;
    return sources > 0;
}

static mt_status add_config(mt_finder *finder, const char *path, mt_layout *layout, mt_error *err)
{
    mt_yolo_config config = {0};
    mt_status status = mt_yolo_read_config(path, &config, err);
    if (status == MT_OK && !has_splits(&config))
        status = mt_fail(err, MT_ERR_INPUT, "%s: has no train, val or test", path);
    if (status == MT_OK) status = add_config_splits(finder, path, &config, layout, err);
    mt_yolo_config_free(&config);
    return status;
}

/* Higher is better, and 0 for a file that describes no data set, such as a model's or a run's. */
static mt_status rank_config(const char *path, mt_layout *layout, int *rank, mt_error *err)
{
    const char *name = mt_path_name(path);
    const bool usual = mt_starts_with(name, "data.") || mt_starts_with(name, "dataset.") ||
                       strcasecmp(name, "obj.data") == 0;
    mt_yolo_config config = {0};
    const mt_status status = mt_yolo_read_config(path, &config, err);
    const bool has_classes = config.classes.count || config.class_count || config.names_file[0];
    /* One that is damaged gets its error, if what there is of it looks like a data set's. */
    const bool counts = status == MT_OK ? has_splits(&config) && (usual || has_classes)
                                        : usual || config.classes.count || config.splits[0].name[0];
    *rank = counts ? 1 + 2 * usual + !mt_ends_with(name, ".data") : 0;
    mt_yolo_config_free(&config);
    if (status == MT_ERR_INPUT) layout->passed_over = *err;
    return status == MT_ERR_INPUT ? MT_OK : status;
}

static mt_status find_config(mt_finder *finder, const char *folder, const mt_names *files,
                             mt_layout *layout, mt_error *err)
{
    char path[MT_PATH_MAX];
    const char *best = NULL, *other = NULL;
    int best_rank = 0, other_rank = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (!mt_is_yolo_config(files->items[i])) continue;
        int rank;
        MT_TRY(mt_poll(finder->stop, err));
        MT_TRY(mt_path(path, err, "%s/%s", folder, files->items[i]));
        MT_TRY(rank_config(path, layout, &rank, err));
        if (rank > best_rank) {
            other = best, other_rank = best_rank;
            best = files->items[i], best_rank = rank;
        } else if (rank > other_rank) {
            other = files->items[i], other_rank = rank;
        }
    }
    if (!best) return MT_OK;
    if (other_rank == best_rank)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: holds several data sets, such as %s and %s; give the path of one",
                       folder, best, other);
    if (other) mt_layout_note(layout, "%s: reading %s, and not %s", folder, best, other);
    MT_TRY(mt_path(path, err, "%s/%s", folder, best));
    return add_config(finder, path, layout, err);
}

/* Other formats have lists of images too. */
static mt_status has_labelled_image(mt_finder *finder, const char *list, bool *labelled,
                                    mt_error *err)
{
    mt_names images = {0};
    char folder[MT_PATH_MAX], path[MT_PATH_MAX] = "";
    mt_status status = mt_yolo_read_list(finder, list, NULL, &images, err);
    for (size_t i = 0; i < images.count && status == MT_OK && !path[0];
         i += images.count / SAMPLE + 1) {
        mt_names folders = {0};
        mt_path_parent(folder, images.items[i]);
        status = mt_yolo_label_folders(finder, folder, &folders, err);
        if (status == MT_OK)
            status = mt_yolo_label_file(finder, &folders, mt_path_name(images.items[i]), path, err);
        mt_names_free(&folders);
    }
    *labelled = status == MT_OK && path[0];
    mt_names_free(&images);
    return status;
}

static mt_status add_list(const char *path, mt_layout *layout, mt_error *err)
{
    char name[MT_PATH_MAX];
    mt_text_content content;
    MT_TRY(mt_yolo_sniff(path, &content, err));
    if (content != MT_TEXT_IMAGE_LIST) return MT_OK;
    mt_split_name_of_file(path, name);
    return mt_layout_add(layout, &mt_yolo_format, name, path, path, err);
}

static mt_status find_lists(mt_finder *finder, const char *folder, const mt_names *files,
                            mt_layout *layout, mt_error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->items[i];
        if (!mt_ends_with(name, ".txt") || mt_split_meaning_of(name).kind == MT_NAMED_OTHER)
            continue;
        char path[MT_PATH_MAX];
        MT_TRY(mt_poll(finder->stop, err));
        MT_TRY(mt_path(path, err, "%s/%s", folder, name));
        MT_TRY(add_list(path, layout, err));
    }
    bool labelled = !layout->count;
    for (size_t i = 0; i < layout->count && !labelled; i++)
        MT_TRY(has_labelled_image(finder, layout->splits[i].list, &labelled, err));
    if (!labelled) mt_layout_free(layout);
    return MT_OK;
}

static bool is_text_name(const char *name)
{
    return mt_ends_with(name, ".txt");
}

/* Where they have a folder to themselves, label files may be nested, and all damaged or empty. */
static mt_status has_label_files(const char *folder, bool own_folder, mt_stop stop, bool *has,
                                 mt_error *err)
{
    mt_names files = {0};
    mt_status status = own_folder ? mt_list_tree(folder, is_text_name, stop, &files, err)
                                  : mt_list_folder(folder, ".txt", stop, &files, err);
    *has = own_folder && files.count;
    for (size_t i = 0, others = 0; i < files.count && others < SAMPLE && !*has; i++) {
        char path[MT_PATH_MAX];
        mt_text_content content;
        if (status == MT_OK) status = mt_poll(stop, err);
        if (status == MT_OK) status = mt_path(path, err, "%s/%s", folder, files.items[i]);
        if (status == MT_OK) status = mt_yolo_sniff(path, &content, err);
        if (status != MT_OK) break;
        *has = content == MT_TEXT_YOLO_ROWS;
        others += content != MT_TEXT_EMPTY;
    }
    mt_names_free(&files);
    return status;
}

/* labels/train and its like, or else the folder as a whole. */
static mt_status add_label_folder(const char *folder, bool beside_images, mt_stop stop,
                                  mt_layout *layout, mt_error *err)
{
    const bool own = !beside_images && !strcasestr(mt_path_name(folder), "annotations");
    mt_names children = {0};
    bool has = false, usual_name = false;
    mt_status status = beside_images ? MT_OK : mt_list_folder(folder, NULL, stop, &children, err);
    for (size_t i = 0; i < children.count; i++)
        usual_name |= mt_split_meaning_of(children.items[i]).plain;
    for (size_t i = 0; usual_name && i < children.count && status == MT_OK; i++) {
        char path[MT_PATH_MAX];
        status = mt_path(path, err, "%s/%s", folder, children.items[i]);
        if (status == MT_OK) status = has_label_files(path, own, stop, &has, err);
        if (status == MT_OK && has)
            status = mt_layout_add(layout, &mt_yolo_format, children.items[i], path, NULL, err);
    }
    mt_names_free(&children);
    if (status != MT_OK || layout->count) return status;
    MT_TRY(has_label_files(folder, own, stop, &has, err));
    return has ? mt_layout_add(layout, &mt_yolo_format, MT_UNNAMED_SPLIT, folder, NULL, err)
               : MT_OK;
}

static mt_status find_in_folder(mt_finder *finder, const char *folder, mt_layout *layout,
                                mt_error *err)
{
    mt_names files = {0}, folders = {0};
    mt_status status = mt_list_folder(folder, "", finder->stop, &files, err);
    if (status == MT_OK) status = find_config(finder, folder, &files, layout, err);
    if (status == MT_OK && !layout->count) status = find_lists(finder, folder, &files, layout, err);
    if (status == MT_OK && !layout->count)
        status = mt_yolo_label_folders(finder, folder, &folders, err);
    for (size_t i = 0; i < folders.count && status == MT_OK && !layout->count; i++)
        status = add_label_folder(folders.items[i], strcmp(folders.items[i], folder) == 0,
                                  finder->stop, layout, err);
    mt_names_free(&folders);
    mt_names_free(&files);
    return status;
}

static mt_status find_splits(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    char parent[MT_PATH_MAX];
    mt_path_parent(parent, path);
    mt_finder finder = {.stop = stop};
    mt_status status = MT_OK;
    if (mt_is_folder(path))
        status = find_in_folder(&finder, path, layout, err);
    else if (mt_is_yolo_config(path))
        status = add_config(&finder, path, layout, err);
    else if (mt_is_yolo_names_file(path))
        status = find_in_folder(&finder, parent, layout, err);
    else if (is_text_name(path))
        status = add_list(path, layout, err);
    mt_finder_free(&finder);
    return status;
}

const mt_format mt_yolo_format = {
    "YOLO (data.yaml, obj.data, labels/*.txt or *.txt beside the images)", find_splits,
    mt_yolo_read, "YOLO"};
