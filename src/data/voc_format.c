/* Which images make up a Pascal VOC split, and where their XML and pixels are. */
#include "base/poll.h"
#include "data/format.h"
#include "data/lines.h"
#include "data/locate.h"
#include "data/voc_reader.h"

#include <string.h>
#include <strings.h>

/* "cat_train.txt" beside "train.txt", with lines such as "000012 -1". */
static mt_status check_for_class_list(const char *folder, const char *path, bool *is_class_list,
                                      mt_error *err)
{
    bool beside_split = *is_class_list = false;
    for (const char *at = mt_path_name(path); !beside_split && (at = strchr(at, '_'));)
        beside_split = mt_folder_has(folder, ++at);
    if (!beside_split) return MT_OK;
    mt_lines lines;
    const mt_status status = mt_lines_open(&lines, path, MT_MAX_LIST_BYTES, err);
    const char *line = mt_lines_next(&lines);
    *is_class_list =
        line ? mt_ends_with(line, " 1") || mt_ends_with(line, " -1") || mt_ends_with(line, " 0")
             : status == MT_OK;
    mt_lines_free(&lines);
    /* A damaged list gets its error when its split is read. */
    return status == MT_ERR_INPUT ? MT_OK : status;
}

static mt_status add_lists(const char *folder, const char *labels, mt_stop stop, mt_layout *layout,
                           mt_error *err)
{
    mt_names files = {0};
    mt_status status = mt_list_folder(folder, ".txt", stop, &files, err);
    for (size_t i = 0; i < files.count && status == MT_OK; i++) {
        char path[MT_PATH_MAX], *name = files.items[i];
        status = mt_poll(stop, err);
        if (status == MT_OK) status = mt_path(path, err, "%s/%s", folder, name);
        bool is_class_list;
        if (status == MT_OK) status = check_for_class_list(folder, path, &is_class_list, err);
        if (status != MT_OK || is_class_list) continue;
        *strrchr(name, '.') = '\0';
        status = mt_layout_add(layout, &mt_voc_format, name, labels, path, err);
    }
    mt_names_free(&files);
    return status;
}

/* "" if `folder` has no subfolder of that name, in any letter case. */
static mt_status find_folder(mt_finder *finder, const char *folder, const char *name,
                             char path[MT_PATH_MAX], mt_error *err)
{
    char found[MT_PATH_MAX];
    MT_TRY(mt_find_entry(finder, folder, name, found, err));
    MT_TRY(mt_path(path, err, "%s/%s", folder, found));
    if (!found[0] || !mt_is_folder(path)) path[0] = '\0';
    return MT_OK;
}

/* Other XML lies about too, such as CVAT's or an editor's. A damaged file is not overlooked. */
static mt_status has_voc_files(const char *folder, mt_stop stop, mt_layout *layout, bool *has,
                               mt_error *err)
{
    enum { SAMPLE = 16 };
    mt_names files = {0};
    mt_status status = mt_list_folder(folder, ".xml", stop, &files, err);
    *has = false;
    for (size_t i = 0; i < files.count && i < SAMPLE && status == MT_OK && !*has; i++) {
        char path[MT_PATH_MAX];
        status = mt_path(path, err, "%s/%s", folder, files.items[i]);
        if (status == MT_OK) status = mt_voc_sniff(path, has, err);
        if (status == MT_OK && !*has) layout->passed_over = *err;
    }
    mt_names_free(&files);
    return status;
}

/* `root` is where ImageSets would be. If `nested`, its lists may name files in subfolders alone. */
static mt_status add_splits(mt_finder *finder, const char *root, const char *labels, bool nested,
                            mt_layout *layout, mt_error *err)
{
    static const char *const list_places[] = {"ImageSets/Main", "ImageSets"};
    bool has;
    MT_TRY(has_voc_files(labels, finder->stop, layout, &has, err));
    for (size_t i = 0; (has || nested) && i < MT_COUNT(list_places) && !layout->count; i++) {
        char lists[MT_PATH_MAX];
        MT_TRY(find_folder(finder, root, list_places[i], lists, err));
        if (lists[0]) MT_TRY(add_lists(lists, labels, finder->stop, layout, err));
    }
    if (layout->count || !has) return MT_OK;
    return mt_layout_add(layout, &mt_voc_format, MT_UNNAMED_SPLIT, labels, NULL, err);
}

static mt_status find_in_folder(mt_finder *finder, const char *folder, mt_layout *layout,
                                mt_error *err)
{
    static const char *const label_places[] = {"Annotations", "annotations", "labels", "xmls",
                                               "xml"};
    char path[MT_PATH_MAX];
    bool has_label_folder = false;
    for (size_t i = 0; i < MT_COUNT(label_places) && !layout->count; i++) {
        MT_TRY(find_folder(finder, folder, label_places[i], path, err));
        has_label_folder |= path[0] != 0;
        if (path[0]) MT_TRY(add_splits(finder, folder, path, i == 0, layout, err));
    }
    if (layout->count) return MT_OK;
    mt_path_parent(path, folder);
    const bool inside = strcasecmp(mt_path_name(folder), "Annotations") == 0;
    return add_splits(finder, inside ? path : folder, folder, !has_label_folder, layout, err);
}

/* A list in ImageSets is a data set of one split. */
static mt_status add_lone_list(mt_finder *finder, const char *list, mt_layout *layout,
                               mt_error *err)
{
    char root[MT_PATH_MAX], labels[MT_PATH_MAX], name[MT_PATH_MAX];
    const char *sets = strcasestr(list, "ImageSets/");
    if (!sets || !mt_ends_with(list, ".txt")) return MT_OK;
    MT_TRY(sets == list ? mt_path(root, err, ".")
                        : mt_path(root, err, "%.*s", (int)(sets - list), list));
    MT_TRY(find_folder(finder, mt_drop_last_slashes(root), "Annotations", labels, err));
    mt_split_name_of_file(list, name);
    return labels[0] ? mt_layout_add(layout, &mt_voc_format, name, labels, list, err) : MT_OK;
}

static mt_status find_splits(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    mt_finder finder = {.stop = stop};
    const mt_status status = mt_is_folder(path) ? find_in_folder(&finder, path, layout, err)
                                                : add_lone_list(&finder, path, layout, err);
    mt_finder_free(&finder);
    return status;
}

typedef struct {
    const mt_split *split;
    mt_builder builder;
    mt_finder finder;
    mt_names stems;           /* the names of the XML files without the suffix, sorted */
    mt_names folders;         /* that may hold the images */
    const char *image_folder; /* the one that does, once an image was found */
} voc_split;

/* A list may give "a", "a.jpg" or "some/where/a.jpg" for a.xml. */
static mt_status add_entry(voc_split *s, char *entry, mt_error *err)
{
    char found[MT_PATH_MAX];
    const char *labels = s->split->labels;
    MT_TRY(mt_find_labels(&s->finder, labels, mt_forward_slashes(entry), ".xml", found, err));
    if (!found[0])
        MT_TRY(mt_find_labels(&s->finder, labels, mt_path_name(entry), ".xml", found, err));
    if (found[0]) return mt_names_add(&s->stems, found, strlen(found) - strlen(".xml"), err);
    return mt_names_add(&s->stems, entry, mt_image_stem_length(entry), err);
}

static mt_status list_stems(voc_split *s, mt_error *err)
{
    const char *list = s->split->list;
    mt_lines lines = {0};
    mt_status status =
        list ? mt_lines_open(&lines, list, MT_MAX_LIST_BYTES, err)
             : mt_list_folder(s->split->labels, ".xml", s->finder.stop, &s->stems, err);
    for (size_t i = 0; i < s->stems.count; i++)
        *strrchr(s->stems.items[i], '.') = '\0';
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));) {
        if (mt_starts_with(line, "# ")) continue;
        status = add_entry(s, mt_unquote(line), err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s:%zu", list, lines.number);
        status = mt_problem_survive(s->builder.problems, &mt_bad_label_row, status, err);
        if (status == MT_OK) status = mt_poll(s->finder.stop, err);
    }
    mt_lines_free(&lines);
    if (status == MT_OK) mt_names_sort(&s->stems);
    return status;
}

/* The XML file's own name outranks its <filename>, which goes stale when files are renamed. */
static mt_status find_image_in(mt_finder *finder, const char *folder, const char *stem,
                               const char *written, char name[MT_PATH_MAX], mt_error *err)
{
    char own[MT_PATH_MAX];
    const bool whole = mt_is_image_name(stem); /* a.jpg.xml */
    MT_TRY(mt_path(own, err, "%s%s", stem, whole ? "" : written + mt_image_stem_length(written)));
    MT_TRY(mt_find_image(finder, folder, own, name, err));
    return name[0] ? MT_OK : mt_find_image(finder, folder, written, name, err);
}

/* Gives "" if there is none. */
static mt_status find_image(voc_split *s, const char *stem, const char *written,
                            char name[MT_PATH_MAX], mt_error *err)
{
    if (s->image_folder)
        return find_image_in(&s->finder, s->image_folder, stem, written, name, err);
    name[0] = '\0';
    for (size_t i = 0; i < s->folders.count && !name[0]; i++) {
        MT_TRY(find_image_in(&s->finder, s->folders.items[i], stem, written, name, err));
        if (name[0]) s->image_folder = s->folders.items[i];
    }
    return MT_OK;
}

static mt_status add_image(voc_split *s, const char *stem, mt_error *err)
{
    const int64_t id = (int64_t)s->builder.store.image_count + 1;
    mt_problems *problems = s->builder.problems;
    char name[MT_PATH_MAX], path[MT_PATH_MAX];
    mt_voc_image image = {0};
    MT_TRY(mt_path(path, err, "%s.xml", stem));
    MT_TRY(mt_find_entry(&s->finder, s->split->labels, path, name, err));
    const bool labelled = name[0];
    MT_TRY(labelled ? mt_path(path, err, "%s/%s", s->split->labels, name)
                    : mt_path(path, err, "%s/%s.xml", s->split->labels, stem));
    mt_activity_item(path);
    if (labelled)
        MT_TRY(mt_problem_survive(problems, &mt_bad_label_file,
                                  mt_voc_parse(path, id, &s->builder, &image, err), err));

    MT_TRY(find_image(s, stem, image.file_name, name, err));
    if (!labelled && !name[0]) {
        mt_error_set(err, MT_ERR_INPUT,
                     "%s: lists \"%.200s\", but there is no such image and no %s",
                     s->builder.source, stem, path);
        return mt_problem_survive(problems, &mt_missing_image, MT_ERR_INPUT, err);
    }
    if (!labelled) mt_problem_note(problems, &mt_unlabelled_image, "%s/%s", s->image_folder, name);
    /* Scoring needs no pixels; for anything else this name is reported as missing. */
    if (!name[0])
        MT_TRY(image.file_name[0] ? mt_path(name, err, "%s", image.file_name)
                                  : mt_path(name, err, "%s.jpg", stem));
    return mt_builder_add_image(&s->builder, id, name, image.width, image.height, err);
}

static mt_status add_images(voc_split *s, mt_error *err)
{
    const mt_names *stems = &s->stems;
    mt_problems *problems = s->builder.problems;
    for (size_t i = 0; i < stems->count; i++) {
        MT_TRY(mt_poll(s->builder.stop, err));
        if (i && strcmp(stems->items[i], stems->items[i - 1]) == 0)
            mt_problem_note(problems, &mt_repeated_image, "%s: %s", s->builder.source,
                            stems->items[i]);
        else
            MT_TRY(add_image(s, stems->items[i], err));
        mt_report_label_files(problems->log, i, stems->count);
    }
    return MT_OK;
}

static mt_status read_split(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_store **out, mt_error *err)
{
    voc_split s = {.split = split,
                   .builder = {.stop = stop,
                               .problems = problems,
                               .source = split->list ? split->list : split->labels},
                   .finder.stop = stop};
    mt_status status = list_stems(&s, err);
    if (status == MT_OK)
        status = mt_image_folders(&s.finder, split->labels, split->name, &s.folders, err);
    if (status == MT_OK) status = add_images(&s, err);
    if (status == MT_OK)
        status = mt_builder_finish(&s.builder, split->name,
                                   s.image_folder ? s.image_folder : split->labels, out, err);
    mt_builder_free(&s.builder);
    mt_finder_free(&s.finder);
    mt_names_free(&s.folders);
    mt_names_free(&s.stems);
    return status;
}

const mt_format mt_voc_format = {
    "Pascal VOC XML (Annotations/*.xml, train/*.xml or *.xml beside the images)", find_splits,
    read_split, "Pascal VOC"};
