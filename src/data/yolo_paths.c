#include "data/yolo_paths.h"

#include "base/poll.h"
#include "data/lines.h"
#include "data/locate.h"
#include "data/split_name.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

static const char *const image_words[] = {"images", "JPEGImages", "image", "imgs", "img", NULL};
static const char *const label_words[] = {"labels", "label", "annotations", NULL};
static const char *const split_words[][4] = {
    {"train", "training", NULL}, {"val", "valid", "validation", NULL}, {"test", "testing", NULL}};

/* The last name in `path` that is one of `words`, or NULL. */
static const char *last_of(const char *path, const char *const *words)
{
    const char *last = NULL;
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        for (const char *const *word = words; *word; word++)
            if (strlen(*word) == length && strncasecmp(path, *word, length) == 0) last = path;
    }
    return last;
}

/* `path` with `word` in place of the name at `name`. */
static mt_status replace(const char *path, const char *name, const char *word,
                         char out[MT_PATH_MAX], mt_error *err)
{
    return mt_path(out, err, "%.*s%s%s", (int)(name - path), path, word, strchrnul(name, '/'));
}

static mt_status join(const char *folder, const char *found, char path[MT_PATH_MAX], mt_error *err)
{
    if (strcmp(found, ".") == 0) return mt_path(path, err, "%s", folder);
    return *found ? mt_path(path, err, "%s/%s", folder, found) : mt_path(path, err, "%s", "");
}

/* "D:/set/valid/images" does not mean a lone "images". */
static bool lost_its_split(const char *written, const char *found)
{
    char parent[MT_PATH_MAX];
    mt_path_parent(parent, written);
    return !strchr(found, '/') && (last_of(found, image_words) || last_of(found, label_words)) &&
           mt_split_meaning_of(mt_path_name(parent)).plain;
}

static mt_status find_from(mt_finder *finder, const char *const bases[2], const char *written,
                           char path[MT_PATH_MAX], mt_error *err)
{
    char found[MT_PATH_MAX], above[MT_PATH_MAX];
    const char *inside = written; /* Roboflow writes ../train/images for train/images */
    while (strncmp(inside, "../", 3) == 0)
        inside += 3;
    MT_TRY(mt_path(above, err, "%s", bases[1]));
    MT_TRY(mt_go_up(above, err));
    const struct {
        const char *base, *written;
        bool moved;
    } tries[] = {{bases[0], inside, false},  {bases[0], written, false}, {bases[1], inside, false},
                 {bases[1], written, false}, {bases[0], written, true},  {bases[1], written, true},
                 {above, written, false}}; /* as Darknet's cfg/x.data names data/train.txt */
    path[0] = '\0';
    for (size_t i = 0; i < MT_COUNT(tries) && !path[0]; i++) {
        MT_TRY((tries[i].moved ? mt_find_moved : mt_find_entry)(finder, tries[i].base,
                                                                tries[i].written, found, err));
        if (!lost_its_split(written, found)) MT_TRY(join(tries[i].base, found, path, err));
    }
    return MT_OK;
}

mt_status mt_yolo_image_folder(const char *label_folder, char folder[MT_PATH_MAX], mt_error *err)
{
    const char *name = last_of(label_folder, label_words);
    return name ? replace(label_folder, name, "images", folder, err)
                : mt_path(folder, err, "%s", label_folder);
}

/* Labelling tools export the labels alone if asked to. */
static mt_status find_even_if_absent(mt_finder *finder, const char *const bases[2],
                                     const char *written, char path[MT_PATH_MAX], mt_error *err)
{
    char other[MT_PATH_MAX], labels[MT_PATH_MAX];
    MT_TRY(find_from(finder, bases, written, path, err));
    const char *name = last_of(written, image_words);
    if (path[0] || !name) return MT_OK;
    MT_TRY(replace(written, name, "labels", other, err));
    MT_TRY(find_from(finder, bases, other, labels, err));
    return mt_is_folder(labels) ? mt_yolo_image_folder(labels, path, err) : MT_OK;
}

mt_status mt_yolo_resolve(mt_finder *finder, const char *config_path, const mt_yolo_config *config,
                          const char *written, char path[MT_PATH_MAX], mt_error *err)
{
    char folder[MT_PATH_MAX], root[MT_PATH_MAX], name[MT_PATH_MAX], other[MT_PATH_MAX];
    MT_TRY(mt_path(name, err, "%s", written));
    mt_drop_last_slashes(mt_forward_slashes(name));
    if (name[0] == '/' && access(name, F_OK) == 0) return mt_path(path, err, "%s", name);

    mt_path_parent(folder, config_path);
    if (config->root[0] == '/' && mt_is_folder(config->root)) {
        MT_TRY(mt_path(root, err, "%s", config->root));
    } else {
        MT_TRY(mt_find_moved(finder, folder, config->root, other, err));
        MT_TRY(join(folder, other, root, err));
    }
    const char *const bases[2] = {root[0] ? mt_drop_last_slashes(root) : folder, folder};
    MT_TRY(find_even_if_absent(finder, bases, name, path, err));
    /* "valid" for a folder called "val" */
    for (size_t i = 0; i < MT_COUNT(split_words); i++) {
        const char *split = last_of(name, split_words[i]);
        for (const char *const *word = split_words[i]; split && *word && !path[0]; word++) {
            MT_TRY(replace(name, split, *word, other, err));
            MT_TRY(find_even_if_absent(finder, bases, other, path, err));
        }
    }
    return MT_OK;
}

static mt_status read_entries(const char *list, mt_stop stop, mt_names *entries, mt_error *err)
{
    mt_lines lines;
    mt_status status = mt_lines_open(&lines, list, MT_MAX_LIST_BYTES, err);
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));) {
        line = mt_forward_slashes(mt_unquote(line));
        if (!*line || (*line == '#' && !mt_is_image_name(line))) continue;
        if (strlen(line) >= MT_PATH_MAX)
            status = mt_fail(err, MT_ERR_INPUT, "%s:%zu: the path is longer than %d bytes", list,
                             lines.number, MT_PATH_MAX - 1);
        if (status == MT_OK) status = mt_names_add(entries, line, strlen(line), err);
        if (status == MT_OK) status = mt_poll(stop, err);
    }
    mt_lines_free(&lines);
    return status;
}

/* An image that is missing gets the path from which its labels can be found. */
static mt_status find_entry(mt_finder *finder, const char *base, const char *entry,
                            char path[MT_PATH_MAX], mt_error *err)
{
    char found[MT_PATH_MAX], folder[MT_PATH_MAX];
    if (entry[0] == '/' && mt_is_file(entry)) return mt_path(path, err, "%s", entry);
    MT_TRY(mt_find_image(finder, base, entry, found, err));
    if (found[0]) return join(base, found, path, err);
    mt_path_parent(folder, entry);
    MT_TRY(find_even_if_absent(finder, (const char *[]){base, base}, folder, found, err));
    return found[0] ? mt_path(path, err, "%s/%s", found, mt_path_name(entry))
                    : mt_path(path, err, "%s/%s", base, entry);
}

mt_status mt_yolo_read_list(mt_finder *finder, const char *list, const char *root, mt_names *images,
                            mt_error *err)
{
    char folder[MT_PATH_MAX], split[MT_PATH_MAX], path[MT_PATH_MAX];
    mt_path_parent(folder, list);
    mt_split_name_of_file(list, split);
    mt_names entries = {0}, bases = {0};
    const char *base = NULL;
    mt_status status = read_entries(list, finder->stop, &entries, err);
    if (status == MT_OK) status = mt_names_add(&bases, folder, strlen(folder), err);
    if (status == MT_OK && root) status = mt_names_add(&bases, root, strlen(root), err);
    if (status == MT_OK) status = mt_image_folders(finder, folder, split, &bases, err);
    if (status == MT_OK) status = mt_choose_image_folder(finder, &bases, &entries, &base, err);
    for (size_t i = 0; i < entries.count && status == MT_OK; i++) {
        status = find_entry(finder, base ? base : folder, entries.items[i], path, err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s", list);
        if (status == MT_OK) status = mt_names_add(images, path, strlen(path), err);
        if (status == MT_OK) status = mt_poll(finder->stop, err);
    }
    mt_names_free(&bases);
    mt_names_free(&entries);
    return status;
}

static mt_status add_if_folder(mt_finder *finder, const char *base, const char *written,
                               mt_names *folders, mt_error *err)
{
    char found[MT_PATH_MAX], path[MT_PATH_MAX];
    MT_TRY(mt_find_entry(finder, base, written, found, err));
    MT_TRY(join(base, found, path, err));
    return mt_is_folder(path) ? mt_names_add(folders, path, strlen(path), err) : MT_OK;
}

mt_status mt_yolo_label_folders(mt_finder *finder, const char *folder, mt_names *label_folders,
                                mt_error *err)
{
    char base[MT_PATH_MAX], below[MT_PATH_MAX];
    const char *images = last_of(folder, image_words);
    for (const char *const *word = label_words; images && *word; word++) {
        MT_TRY(images == folder ? mt_path(base, err, ".")
                                : mt_path(base, err, "%.*s", (int)(images - folder), folder));
        MT_TRY(replace(images, images, *word, below, err));
        MT_TRY(add_if_folder(finder, mt_drop_last_slashes(base), below, label_folders, err));
    }
    for (const char *const *word = label_words; *word; word++)
        MT_TRY(add_if_folder(finder, folder, *word, label_folders, err));
    if (mt_split_meaning_of(mt_path_name(folder)).kind != MT_NAMED_OTHER) {
        mt_path_parent(base, folder);
        MT_TRY(mt_path(below, err, "labels/%s", mt_path_name(folder)));
        MT_TRY(add_if_folder(finder, base, below, label_folders, err));
    }
    return add_if_folder(finder, folder, ".", label_folders, err);
}

mt_status mt_yolo_label_file(mt_finder *finder, const mt_names *label_folders, const char *image,
                             char path[MT_PATH_MAX], mt_error *err)
{
    path[0] = '\0';
    for (size_t i = 0; i < label_folders->count && !path[0]; i++) {
        char found[MT_PATH_MAX];
        MT_TRY(mt_find_labels(finder, label_folders->items[i], image, ".txt", found, err));
        MT_TRY(join(label_folders->items[i], found, path, err));
    }
    return MT_OK;
}
