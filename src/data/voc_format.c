/* Which images make up a Pascal VOC split, and where their XML and pixels are. */
#include "base/encoding.h"
#include "base/poll.h"
#include "data/format.h"
#include "data/locate.h"
#include "data/tally.h"
#include "data/voc_reader.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LIST_BYTES = 1000000000, QUIET_IMAGES = 2000 };

static const char *const image_suffixes[] = {".jpg",  ".jpeg", ".png", ".JPG",
                                             ".JPEG", ".PNG",  NULL};
static const char *const xml_suffixes[] = {".xml", ".XML", NULL};

/* "cat_train.txt" beside "train.txt", with lines such as "000012 -1". */
static mt_status check_for_class_list(const char *folder, const char *path, bool *is_class_list,
                                      mt_error *err)
{
    bool beside_split = *is_class_list = false;
    for (const char *at = mt_path_name(path); !beside_split && (at = strchr(at, '_'));)
        beside_split = mt_folder_has(folder, ++at);
    if (!beside_split) return MT_OK;
    char *text;
    size_t size;
    mt_activity_item(path);
    const mt_status status = mt_read_text(path, MAX_LIST_BYTES, &text, &size, err);
    /* A damaged list gets its error when its split is read. */
    if (status != MT_OK) return status == MT_ERR_INPUT ? MT_OK : status;
    text[strcspn(text, "\r\n")] = '\0';
    const char *line = mt_trim(text);
    *is_class_list =
        !size || mt_ends_with(line, " 1") || mt_ends_with(line, " -1") || mt_ends_with(line, " 0");
    free(text);
    return MT_OK;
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

static mt_status find_splits(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    static const char *const label_places[] = {"/Annotations", "/annotations", ""};
    static const char *const list_places[] = {"/ImageSets/Main", "/ImageSets"};
    for (size_t i = 0; i < MT_COUNT(label_places) && !layout->count; i++) {
        char labels[MT_PATH_MAX], lists[MT_PATH_MAX];
        MT_TRY(mt_path(labels, err, "%s%s", path, label_places[i]));
        if (!mt_is_folder(labels)) continue;
        for (size_t j = 0; j < MT_COUNT(list_places) && !layout->count; j++) {
            MT_TRY(mt_path(lists, err, "%s%s", path, list_places[j]));
            MT_TRY(add_lists(lists, labels, stop, layout, err));
        }
        mt_names files = {0};
        mt_status status =
            layout->count ? MT_OK : mt_list_folder(labels, ".xml", stop, &files, err);
        if (status == MT_OK && files.count)
            status = mt_layout_add(layout, &mt_voc_format, MT_UNNAMED_SPLIT, labels, NULL, err);
        mt_names_free(&files);
        MT_TRY(status);
    }
    return MT_OK;
}

/* Whether `folder` has `stem` with one of the suffixes; if so, `name` is that file's. */
static bool find_file(const char *folder, const char *stem, const char *const *suffixes,
                      char name[MT_PATH_MAX])
{
    mt_error too_long;
    for (; *suffixes; suffixes++)
        if (mt_path(name, &too_long, "%s%s", stem, *suffixes) == MT_OK &&
            mt_folder_has(folder, name))
            return true;
    return false;
}

/* A list may give "a", "a.jpg" or "some/where/a.jpg" for a.xml. Works in place. */
static const char *stem_of_entry(const char *labels, char *entry)
{
    char name[MT_PATH_MAX];
    if (find_file(labels, mt_forward_slashes(entry), xml_suffixes, name)) return entry;
    bool has_suffix = mt_ends_with(entry, ".xml");
    for (const char *const *suffix = image_suffixes; *suffix; suffix++)
        has_suffix |= mt_ends_with(entry, *suffix);
    if (has_suffix) *strrchr(entry, '.') = '\0';
    const bool by_last_name = !find_file(labels, entry, xml_suffixes, name) &&
                              find_file(labels, mt_path_name(entry), xml_suffixes, name);
    return by_last_name ? mt_path_name(entry) : entry;
}

/* The names of the split's XML files without the suffix, sorted. */
static mt_status list_stems(const mt_split *split, mt_stop stop, mt_names *stems, mt_error *err)
{
    mt_status status = MT_OK;
    if (split->list) {
        char *text, *rest;
        size_t size;
        mt_activity_item(split->list);
        MT_TRY(mt_read_text(split->list, MAX_LIST_BYTES, &text, &size, err));
        for (char *line = strtok_r(text, "\r\n", &rest); line && status == MT_OK;
             line = strtok_r(NULL, "\r\n", &rest)) {
            const char *stem = stem_of_entry(split->labels, mt_trim(line));
            if (*stem) status = mt_names_add(stems, stem, strlen(stem), err);
            if (status == MT_OK) status = mt_poll(stop, err);
        }
        free(text);
    } else {
        status = mt_list_folder(split->labels, ".xml", stop, stems, err);
        for (size_t i = 0; i < stems->count; i++)
            *strrchr(stems->items[i], '.') = '\0';
    }
    if (status == MT_OK) mt_names_sort(stems);
    return status;
}

typedef struct {
    const mt_split *split;
    mt_builder builder;
    mt_names folders;         /* that may hold the images */
    const char *image_folder; /* the one that does, once an image was found */
    mt_tally repeated, unlabelled;
} voc_split;

/* The XML file's own name outranks its <filename>, which goes stale when files are renamed. */
static bool find_image_in(const char *folder, const char *stem, const char *written,
                          char name[MT_PATH_MAX])
{
    static const char *const as_it_is[] = {"", NULL};
    const char *dot = strrchr(written, '.');
    const char *const as_written[] = {dot ? dot : "", "", NULL};
    return find_file(folder, stem, as_written, name) ||
           find_file(folder, stem, image_suffixes, name) ||
           find_file(folder, written, as_it_is, name) ||
           find_file(folder, mt_path_name(written), as_it_is, name) ||
           (*written && find_file(folder, written, image_suffixes, name));
}

static bool find_image(voc_split *s, const char *stem, const char *written, char name[MT_PATH_MAX])
{
    if (s->image_folder) return find_image_in(s->image_folder, stem, written, name);
    for (size_t i = 0; i < s->folders.count && !s->image_folder; i++)
        if (find_image_in(s->folders.items[i], stem, written, name))
            s->image_folder = s->folders.items[i];
    return s->image_folder != NULL;
}

static mt_status add_image(voc_split *s, const char *stem, mt_error *err)
{
    const int64_t id = (int64_t)s->builder.store.image_count + 1;
    char name[MT_PATH_MAX], path[MT_PATH_MAX];
    mt_voc_image image = {0};
    const bool labelled = find_file(s->split->labels, stem, xml_suffixes, name);
    MT_TRY(labelled ? mt_path(path, err, "%s/%s", s->split->labels, name)
                    : mt_path(path, err, "%s/%s.xml", s->split->labels, stem));
    mt_activity_item(path);
    if (labelled || !s->split->list) MT_TRY(mt_voc_parse(path, id, &s->builder, &image, err));

    const bool found = find_image(s, stem, image.file_name, name);
    if (!labelled && !found)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: lists \"%.200s\", but there is no such image and no %s", s->split->list,
                       stem, path);
    if (!labelled) mt_tally_add(&s->unlabelled, "%s", path);
    /* Scoring needs no pixels; for anything else this name is reported as missing. */
    if (!found)
        MT_TRY(image.file_name[0] ? mt_path(name, err, "%s", image.file_name)
                                  : mt_path(name, err, "%s.jpg", stem));
    return mt_builder_add_image(&s->builder, id, name, image.width, image.height, err);
}

static mt_status add_images(voc_split *s, const mt_names *stems, const mt_log *log, mt_error *err)
{
    for (size_t i = 0; i < stems->count; i++) {
        MT_TRY(mt_poll(s->builder.stop, err));
        if (i && strcmp(stems->items[i], stems->items[i - 1]) == 0)
            mt_tally_add(&s->repeated, "%s: %s", s->split->list ? s->split->list : s->split->labels,
                         stems->items[i]);
        else
            MT_TRY(add_image(s, stems->items[i], err));
        if (stems->count > QUIET_IMAGES)
            mt_log_progress(log, "reading annotations", i ? (double)i + 1 : 0, (double)stems->count,
                            "");
    }
    mt_tally_warn(&s->repeated, "images listed again, used once", log);
    mt_tally_warn(&s->unlabelled, "listed images with no XML file, taken as background", log);
    return MT_OK;
}

static mt_status read_split(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_store **out, mt_error *err)
{
    voc_split s = {.split = split, .builder.stop = stop};
    mt_names stems = {0};
    mt_status status = list_stems(split, stop, &stems, err);
    mt_finder finder = {.stop = stop};
    if (status == MT_OK)
        status = mt_image_folders(&finder, split->labels, split->name, &s.folders, err);
    mt_finder_free(&finder);
    if (status == MT_OK) status = add_images(&s, &stems, problems->log, err);
    if (status == MT_OK)
        status = mt_builder_finish(&s.builder, split->name,
                                   s.image_folder ? s.image_folder : split->labels, out, err);
    mt_builder_free(&s.builder);
    mt_names_free(&s.folders);
    mt_names_free(&stems);
    return status;
}

const mt_format mt_voc_format = {
    "Pascal VOC XML (Annotations/*.xml, train/*.xml or *.xml beside the images)", find_splits,
    read_split, "Pascal VOC"};
