#include "data/yolo_reader.h"

#include "base/poll.h"
#include "data/locate.h"
#include "data/yolo_paths.h"
#include "data/yolo_rows.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const mt_problem_kind unused_label_file = {"unused_label_file",
                                                  "label files with no image, left out"};
static const mt_problem_kind unnamed_classes = {
    "unnamed_classes", "splits with no class names, whose classes are called 0, 1, ..."};

typedef struct {
    const mt_split *split;
    mt_problems *problems;
    mt_finder finder;
    mt_yolo_config config;
    mt_builder builder;
    size_t class_count; /* that the rows need */

    mt_names images;      /* their paths */
    mt_names label_files; /* those that lie with the split's folders of images */
    mt_names used;        /* those that an image has */

    /* Where the split is a folder of label files: that of their images. */
    char paired_folder[MT_PATH_MAX];
    bool paired_folder_holds_labels;
    /* Of the last image. */
    char folder[MT_PATH_MAX];
    mt_names label_folders;
} yolo_split;

static bool is_label_name(const char *name)
{
    return mt_ends_with(name, ".txt") && !mt_is_yolo_names_file(name);
}

/* In a folder with no image at all, each label file stands for one that is missing. */
static mt_status add_folder(yolo_split *s, const char *folder, const char *label_folder,
                            size_t first_label_file, mt_error *err)
{
    const size_t before = s->images.count;
    MT_TRY(mt_list_tree(folder, mt_is_image_name, s->finder.stop, &s->images, err));
    if (s->images.count > before) return MT_OK;
    for (size_t i = first_label_file; i < s->label_files.count; i++) {
        char path[MT_PATH_MAX];
        const char *file = s->label_files.items[i], *name = file + strlen(label_folder);
        mt_text_content content;
        MT_TRY(mt_poll(s->finder.stop, err));
        MT_TRY(mt_yolo_sniff(file, &content, err));
        if (content != MT_TEXT_YOLO_ROWS && content != MT_TEXT_EMPTY) continue;
        MT_TRY(mt_path(path, err, "%s%.*s.jpg", folder, (int)(strrchr(name, '.') - name), name));
        MT_TRY(mt_names_add(&s->images, path, strlen(path), err));
    }
    return MT_OK;
}

static mt_status add_source(yolo_split *s, const char *written, mt_error *err)
{
    const char *config_path = s->split->labels;
    char path[MT_PATH_MAX], root[MT_PATH_MAX];
    MT_TRY(mt_yolo_resolve(&s->finder, config_path, &s->config, written, path, err));
    if (!path[0])
        return mt_fail(err, MT_ERR_INPUT, "%s: %s: there is no folder or list \"%s\"", config_path,
                       s->split->name, written);
    if (mt_is_file(path)) {
        MT_TRY(mt_yolo_resolve(&s->finder, config_path, &s->config, ".", root, err));
        return mt_yolo_read_list(&s->finder, path, root, &s->images, err);
    }
    mt_names folders = {0};
    const size_t first = s->label_files.count;
    mt_status status = mt_yolo_label_folders(&s->finder, path, &folders, err);
    const char *labels = folders.count ? folders.items[0] : path;
    if (status == MT_OK)
        status = mt_list_tree(labels, is_label_name, s->finder.stop, &s->label_files, err);
    if (status == MT_OK) status = add_folder(s, path, labels, first, err);
    mt_names_free(&folders);
    return status;
}

static mt_status gather_from_config(yolo_split *s, mt_error *err)
{
    const char *path = s->split->labels;
    mt_yolo_config *config = &s->config;
    MT_TRY(mt_yolo_read_config(path, config, err));
    if (config->names_file[0]) {
        char names[MT_PATH_MAX];
        MT_TRY(mt_yolo_resolve(&s->finder, path, config, config->names_file, names, err));
        if (!names[0])
            return mt_fail(err, MT_ERR_INPUT, "%s: names: there is no file \"%s\"", path,
                           config->names_file);
        MT_TRY(mt_yolo_read_names(names, &config->classes, err));
    }
    /* A config with one split may have lost that split's name to its folder's. */
    const mt_yolo_split *split = NULL;
    for (const mt_yolo_split *at = config->splits; at < config->splits + MT_YOLO_SPLITS; at++)
        if (at->sources.count && (!split || strcmp(at->name, s->split->name) == 0)) split = at;
    for (size_t i = 0; split && i < split->sources.count; i++)
        MT_TRY(add_source(s, split->sources.items[i], err));
    return MT_OK;
}

static bool holds(const char *folder, const char *other)
{
    char outer[MT_PATH_MAX], inner[MT_PATH_MAX];
    if (!realpath(folder, outer) || !realpath(other, inner)) return false;
    const size_t length = strlen(outer);
    return strncmp(outer, inner, length) == 0 && (!inner[length] || inner[length] == '/');
}

/* Finds the folder whose images are called as the label files are. */
static mt_status pair_folder(yolo_split *s, mt_names *stems, mt_names *folders, mt_error *err)
{
    const char *labels = s->split->labels, *best;
    for (size_t i = 0; i < s->label_files.count; i++) {
        const char *name = s->label_files.items[i] + strlen(labels) + 1;
        MT_TRY(mt_names_add(stems, name, (size_t)(strrchr(name, '.') - name), err));
    }
    char real[MT_PATH_MAX];
    const char *name = mt_path_name(labels);
    if (name[0] == '.' && realpath(labels, real)) name = mt_path_name(real);
    MT_TRY(mt_image_folders(&s->finder, labels, name, folders, err));
    MT_TRY(mt_choose_image_folder(&s->finder, folders, stems, &best, err));
    MT_TRY(best ? mt_path(s->paired_folder, err, "%s", best)
                : mt_yolo_image_folder(labels, s->paired_folder, err));
    s->paired_folder_holds_labels = holds(s->paired_folder, labels);
    return MT_OK;
}

static mt_status gather_from_labels(yolo_split *s, mt_error *err)
{
    const char *labels = s->split->labels;
    mt_names stems = {0}, folders = {0};
    mt_status status = mt_list_tree(labels, is_label_name, s->finder.stop, &s->label_files, err);
    if (status == MT_OK) status = pair_folder(s, &stems, &folders, err);
    mt_names_free(&folders);
    mt_names_free(&stems);
    return status == MT_OK ? add_folder(s, s->paired_folder, labels, 0, err) : status;
}

static bool mixes_absolute_and_relative(const mt_names *paths)
{
    for (size_t i = 1; i < paths->count; i++)
        if ((paths->items[i][0] == '/') != (paths->items[0][0] == '/')) return true;
    return false;
}

static mt_status make_absolute(mt_names *paths, mt_error *err)
{
    char here[MT_PATH_MAX], path[MT_PATH_MAX];
    if (!getcwd(here, sizeof here))
        return mt_fail(err, MT_ERR_IO, "cannot name the current folder: %s", mt_reason(errno).text);
    for (size_t i = 0; i < paths->count; i++) {
        const char *old = paths->items[i];
        if (old[0] == '/') continue;
        MT_TRY(mt_path(path, err, "%s/%s", here, mt_starts_with(old, "./") ? old + 2 : old));
        MT_TRY(mt_names_set(paths, i, path, err));
    }
    return MT_OK;
}

static mt_status gather(yolo_split *s, mt_error *err)
{
    const char *labels = s->split->labels;
    const bool is_folder = mt_is_folder(labels);
    if (is_folder)
        MT_TRY(gather_from_labels(s, err));
    else if (s->split->list)
        MT_TRY(mt_yolo_read_list(&s->finder, labels, NULL, &s->images, err));
    else
        MT_TRY(gather_from_config(s, err));
    if (mixes_absolute_and_relative(&s->images)) { /* a store has one folder for all */
        MT_TRY(make_absolute(&s->images, err));
        MT_TRY(make_absolute(&s->label_files, err));
    }
    mt_names_sort(&s->images);
    char parent[MT_PATH_MAX];
    mt_path_parent(parent, labels);
    MT_TRY(mt_yolo_find_names(is_folder ? labels : parent, s->finder.stop, &s->config, err));
    const size_t stated = s->config.class_count, named = s->config.classes.count;
    if (!stated || !named || stated == named) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: the number of classes is %zu, but there are %zu names",
                   labels, stated, named);
}

static mt_status find_label_file(yolo_split *s, const char *image, char path[MT_PATH_MAX],
                                 mt_error *err)
{
    char folder[MT_PATH_MAX];
    mt_path_parent(folder, image);
    if (strcmp(folder, s->folder) != 0) {
        memcpy(s->folder, folder, strlen(folder) + 1);
        mt_names_free(&s->label_folders);
        if (s->paired_folder[0]) {
            MT_TRY(mt_path(path, err, "%s%s", s->split->labels, folder + strlen(s->paired_folder)));
            MT_TRY(mt_names_add(&s->label_folders, path, strlen(path), err));
        } else {
            MT_TRY(mt_yolo_label_folders(&s->finder, folder, &s->label_folders, err));
        }
    }
    return mt_yolo_label_file(&s->finder, &s->label_folders, mt_path_name(image), path, err);
}

static mt_status add_image(yolo_split *s, const char *image, size_t folder_length, mt_error *err)
{
    const int64_t id = (int64_t)s->builder.store.image_count + 1;
    char path[MT_PATH_MAX];
    mt_status status = find_label_file(s, image, path, err);
    if (status == MT_OK && path[0]) {
        MT_TRY(mt_names_add(&s->used, path, strlen(path), err));
        status = mt_yolo_parse_rows(path, &s->config, id, &s->builder, &s->class_count, err);
    } else if (status == MT_OK) {
        /* Below a folder that holds everything may lie pictures of any kind, such as a run's. */
        if (s->paired_folder_holds_labels && strcmp(s->folder, s->paired_folder) != 0) return MT_OK;
        mt_problem_note(s->problems, &mt_unlabelled_image, "%s", image);
    }
    MT_TRY(mt_problem_survive(s->problems, &mt_bad_label_file, status, err));
    return mt_builder_add_image(&s->builder, id, image + folder_length, 0, 0, err);
}

/* The length of the start that all the sorted paths share, up to and with a slash. */
static size_t shared_folder_length(const mt_names *paths)
{
    size_t length = 0;
    if (!paths->count) return 0;
    const char *first = paths->items[0], *last = paths->items[paths->count - 1];
    for (size_t i = 0; first[i] && first[i] == last[i]; i++)
        if (first[i] == '/') length = i + 1;
    return length;
}

static mt_status add_images(yolo_split *s, char folder[MT_PATH_MAX], mt_error *err)
{
    const mt_names *images = &s->images;
    const size_t length =
        s->paired_folder[0] ? strlen(s->paired_folder) + 1 : shared_folder_length(images);
    MT_TRY(length && images->count ? mt_path(folder, err, "%.*s", (int)length, images->items[0])
                                   : mt_path(folder, err, "."));
    mt_drop_last_slashes(folder);
    for (size_t i = 0; i < images->count; i++) {
        MT_TRY(mt_poll(s->finder.stop, err));
        if (i && strcmp(images->items[i], images->items[i - 1]) == 0)
            mt_problem_note(s->problems, &mt_repeated_image, "%s: %s", s->split->labels,
                            images->items[i]);
        else
            MT_TRY(add_image(s, images->items[i], length, err));
        mt_report_label_files(s->problems->log, i, images->count);
    }
    return MT_OK;
}

static mt_status note_unused_label_files(yolo_split *s, mt_error *err)
{
    mt_names_sort(&s->used);
    for (size_t i = 0; i < s->label_files.count; i++) {
        const char *path = s->label_files.items[i];
        if (mt_names_have(&s->used, path)) continue;
        mt_text_content content;
        MT_TRY(mt_poll(s->finder.stop, err));
        MT_TRY(mt_yolo_sniff(path, &content, err));
        if (content == MT_TEXT_YOLO_ROWS)
            mt_problem_note(s->problems, &unused_label_file, "%s", path);
    }
    return MT_OK;
}

static mt_status add_classes(yolo_split *s, mt_error *err)
{
    const mt_names *names = &s->config.classes;
    const size_t stated = s->config.class_count;
    for (size_t i = 0; i < names->count; i++)
        if (names->items[i][0])
            MT_TRY(mt_builder_add_class(&s->builder, (int64_t)i, names->items[i], err));
    if (names->count) return MT_OK;
    mt_problem_note(s->problems, &unnamed_classes, "%s; name them in a classes.txt, one a line",
                    s->split->labels);
    for (size_t i = 0; i < (stated ? stated : s->class_count); i++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        MT_TRY(mt_builder_add_class(&s->builder, (int64_t)i, name, err));
    }
    return MT_OK;
}

mt_status mt_yolo_read(const mt_split *split, mt_problems *problems, mt_stop stop, mt_store **out,
                       mt_error *err)
{
    yolo_split s = {.split = split,
                    .problems = problems,
                    .finder.stop = stop,
                    .builder = {.stop = stop,
                                .problems = problems,
                                .source = split->labels,
                                .masks = split->masks,
                                .store.sizing = MT_SIZING_FRACTIONS}};
    char folder[MT_PATH_MAX];
    mt_status status = gather(&s, err);
    if (status == MT_OK) status = add_images(&s, folder, err);
    if (status == MT_OK) status = note_unused_label_files(&s, err);
    if (status == MT_OK) status = add_classes(&s, err);
    if (status == MT_OK) status = mt_builder_finish(&s.builder, split->name, folder, out, err);
    mt_names_free(&s.label_folders);
    mt_names_free(&s.used);
    mt_names_free(&s.label_files);
    mt_names_free(&s.images);
    mt_builder_free(&s.builder);
    mt_yolo_config_free(&s.config);
    mt_finder_free(&s.finder);
    return status;
}
