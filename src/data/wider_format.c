/* Which lists of a folder are WIDER FACE's, and where their images are. */
#include "data/format.h"
#include "data/lines.h"
#include "data/locate.h"
#include "data/number.h"
#include "data/wider_reader.h"

#include <string.h>

#define PREFIX "wider_face_"

/* Adds the folders WIDER_train/images and the like that exist near the list at `path`. */
static mt_status add_own_folders(mt_finder *finder, const char *path, const char *split,
                                 mt_names *folders, mt_error *err)
{
    char base[MT_PATH_MAX], below[MT_PATH_MAX], found[MT_PATH_MAX];
    mt_path_parent(base, path);
    for (int levels_up = 0; levels_up <= 2; levels_up++) {
        /* An archive that is unpacked into a folder of its name gives that name twice. */
        for (int twice = 0; twice < 2; twice++) {
            MT_TRY(mt_path(below, err, "WIDER_%s%s%s/images", split, twice ? "/WIDER_" : "",
                           twice ? split : ""));
            MT_TRY(mt_find_entry(finder, base, below, found, err));
            if (!found[0]) continue;
            MT_TRY(mt_path(below, err, "%s/%s", base, found));
            return mt_names_add(folders, below, strlen(below), err);
        }
        MT_TRY(mt_go_up(base, err));
    }
    return MT_OK;
}

/* "wider_face_val_bbx_gt.txt" and the suffix "_bbx_gt.txt" give "val". */
static bool name_split(const char *path, const char *suffix, char split[MT_PATH_MAX])
{
    const char *name = mt_path_name(path);
    const size_t length = strlen(name), ends = strlen(PREFIX) + strlen(suffix);
    if (length <= ends || !mt_starts_with(name, PREFIX) || !mt_ends_with(name, suffix))
        return false;
    *(char *)mempcpy(split, name + strlen(PREFIX), length - ends) = '\0';
    return true;
}

static mt_status add_if_named(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    char split[MT_PATH_MAX];
    if (name_split(path, "_bbx_gt.txt", split))
        return mt_layout_add(layout, &mt_wider_format, split, path, NULL, err);
    if (!name_split(path, "_filelist.txt", split)) return MT_OK;
    /* Everyone gets the list of test images, and few the images. */
    mt_finder finder = {.stop = stop};
    mt_names folders = {0};
    mt_status status = add_own_folders(&finder, path, split, &folders, err);
    if (status == MT_OK && folders.count)
        status = mt_layout_add(layout, &mt_wider_format, split, path, NULL, err);
    mt_names_free(&folders);
    mt_finder_free(&finder);
    return status;
}

/* A list of any name that starts with an image and a count. */
static mt_status add_if_alike(const char *path, mt_layout *layout, mt_error *err)
{
    mt_lines lines = {0};
    const mt_status status = mt_lines_open(&lines, path, MT_MAX_LIST_BYTES, err);
    const char *first = status == MT_OK ? mt_lines_next(&lines) : NULL;
    const char *second = first && mt_is_image_name(first) ? mt_lines_next(&lines) : NULL;
    int64_t count;
    const bool alike = second && mt_parse_whole(second, MT_MAX_OBJECTS, &count);
    mt_lines_free(&lines);
    if (!alike) return status == MT_ERR_INPUT ? MT_OK : status;
    char split[MT_PATH_MAX];
    mt_split_name_of_file(path, split);
    return mt_layout_add(layout, &mt_wider_format, split, path, NULL, err);
}

static mt_status find_in_folder(const char *folder, mt_stop stop, mt_layout *layout, mt_error *err)
{
    mt_names files = {0};
    mt_status status = mt_list_folder(folder, ".txt", stop, &files, err);
    for (size_t i = 0; i < files.count && status == MT_OK; i++) {
        char path[MT_PATH_MAX];
        status = mt_path(path, err, "%s/%s", folder, files.items[i]);
        if (status == MT_OK) status = add_if_named(path, stop, layout, err);
    }
    mt_names_free(&files);
    return status;
}

static mt_status find_splits(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    if (!mt_is_folder(path)) {
        MT_TRY(add_if_named(path, stop, layout, err));
        return layout->count || !mt_ends_with(path, ".txt") ? MT_OK
                                                            : add_if_alike(path, layout, err);
    }
    char folder[MT_PATH_MAX];
    MT_TRY(mt_path(folder, err, "%s/" PREFIX "split", path));
    MT_TRY(find_in_folder(folder, stop, layout, err));
    return layout->count ? MT_OK : find_in_folder(path, stop, layout, err);
}

static mt_status locate_images(const mt_split *split, mt_stop stop, mt_store *store, mt_error *err)
{
    mt_finder finder = {.stop = stop};
    mt_names folders = {0};
    mt_status status = add_own_folders(&finder, split->labels, split->name, &folders, err);
    if (status == MT_OK)
        status = folders.count ? mt_locate_images_in(store, &folders, stop, err)
                               : mt_locate_images(store, split->labels, stop, err);
    mt_names_free(&folders);
    mt_finder_free(&finder);
    return status;
}

static mt_status read_split(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_store **out, mt_error *err)
{
    char root[MT_PATH_MAX];
    mt_path_parent(root, split->labels);
    MT_TRY(mt_go_up(root, err));
    mt_builder builder = {.stop = stop, .problems = problems, .source = split->labels};
    /* Datumaro's labels.txt also lists the tags of whole images, so it is not the list of classes.
     */
    mt_status status =
        mt_wider_parse(split->labels, mt_folder_has(root, "labels.txt"), &builder, err);
    if (status == MT_OK) status = mt_builder_finish(&builder, split->name, NULL, out, err);
    mt_builder_free(&builder);
    return status == MT_OK ? locate_images(split, stop, *out, err) : status;
}

const mt_format mt_wider_format = {"WIDER FACE (wider_face_split/wider_face_train_bbx_gt.txt)",
                                   find_splits, read_split, "WIDER FACE"};
