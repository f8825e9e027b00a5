#include "io/wider_truth.h"

#include "base/log.h"
#include "base/memory.h"
#include "data/store_builder.h"
#include "io/mat_file.h"
#include "io/wider_names.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const file_names[MT_WIDER_LEVELS] = {[MT_WIDER_EASY] = "wider_easy_val.mat",
                                                        [MT_WIDER_MEDIUM] = "wider_medium_val.mat",
                                                        [MT_WIDER_HARD] = "wider_hard_val.mat"};

/* Each is a cell for every event, with a cell for every image. */
enum { BOXES, COUNTED, INVALID, LISTS };
static const char *const list_names[LISTS] = {"face_bbx_list", "gt_list", "invalid_label_list"};

/* What the files say, by their own images. The first file makes it, and the others add a level. */
typedef struct {
    mt_names paths;
    mt_wider_truth truth;
    size_t image_capacity, face_capacity;

    const mt_mat_file *file;
    mt_wider_level level;
    size_t next_image;
} listing;

static void listing_free(listing *l)
{
    mt_names_free(&l->paths);
    mt_wider_truth_free(&l->truth);
}

typedef struct {
    float *values; /* by row */
    size_t count;
} numbers;

static mt_status read_numbers(const mt_mat_value *value, int list, numbers *out, mt_error *err)
{
    const mt_file_tensor *tensor = &value->array.tensor;
    out->count = mt_file_tensor_elements(tensor);
    if (!out->count) return MT_OK;
    if (value->kind != MT_MAT_NUMBERS || tensor->rank != 2 ||
        (list == BOXES && tensor->shape[1] != 4))
        return mt_fail(err, MT_ERR_INPUT, "%s does not hold %s", list_names[list],
                       list == BOXES ? "rows of four numbers" : "numbers");
    if (!(out->values = mt_alloc(out->count, sizeof *out->values, err))) return MT_ERR_MEMORY;
    mt_array_to_floats(&value->array, value->data, out->values);
    for (size_t i = 0; i < out->count; i++)
        if (!isfinite(out->values[i]))
            return mt_fail(err, MT_ERR_INPUT, "%s has a number that is not finite",
                           list_names[list]);
    return MT_OK;
}

static mt_status add_image(listing *l, const char *path, const numbers lists[LISTS], mt_error *err)
{
    mt_wider_truth *truth = &l->truth;
    const size_t count = lists[BOXES].count / 4, images = l->paths.count + 1;
    MT_TRY(mt_reserve(&truth->images, &l->image_capacity, images, sizeof *truth->images, err));
    MT_TRY(mt_reserve(&truth->faces, &l->face_capacity, truth->face_count + count + 1,
                      sizeof *truth->faces, err));
    truth->images[images - 1] = (mt_wider_span){truth->face_count, count};
    for (size_t i = 0; i < count; i++) {
        const float *box = lists[BOXES].values + 4 * i;
        const bool invalid = i < lists[INVALID].count && lists[INVALID].values[i] != 0;
        truth->faces[truth->face_count++] =
            (mt_wider_face){{box[0], box[1], box[2], box[3]}, invalid ? 0 : 1U << MT_WIDER_ALL};
    }
    return mt_names_add(&l->paths, path, strlen(path), err);
}

static bool is_listed_next(const listing *l, const char *path, numbers boxes)
{
    if (l->next_image == l->paths.count || strcmp(l->paths.items[l->next_image], path) != 0)
        return false;
    const mt_wider_span span = l->truth.images[l->next_image];
    bool same = 4 * span.count == boxes.count;
    for (size_t i = 0; same && i < boxes.count; i++)
        same = l->truth.faces[span.first + i / 4].box[i % 4] == boxes.values[i];
    return same;
}

static mt_status take_image(listing *l, const char *path, const numbers lists[LISTS], mt_error *err)
{
    if (l->level == MT_WIDER_EASY) MT_TRY(add_image(l, path, lists, err));
    if (!is_listed_next(l, path, lists[BOXES]))
        return mt_fail(err, MT_ERR_INPUT, "%s has another image or other faces in its place",
                       file_names[MT_WIDER_EASY]);
    const mt_wider_span span = l->truth.images[l->next_image++];
    for (size_t i = 0; i < lists[COUNTED].count; i++) {
        const double number = lists[COUNTED].values[i];
        if (number < 1 || number > (double)span.count || number != floor(number))
            return mt_fail(err, MT_ERR_INPUT, "gt_list names face %g, but they count from 1 to %zu",
                           number, span.count);
        l->truth.faces[span.first + (size_t)number - 1].levels |= 1U << l->level;
    }
    return MT_OK;
}

/* Of the lists, side by side. That of invalid faces may be absent. */
typedef struct {
    mt_mat_value *of[LISTS];
} cells;

static void cells_free(cells *c)
{
    for (int list = 0; list < LISTS; list++)
        free(c->of[list]);
}

static mt_status open_cells(const mt_mat_file *file, const mt_mat_value *value, const char *name,
                            size_t expected, mt_mat_value **out, mt_error *err)
{
    size_t count;
    if (!value) return mt_fail(err, MT_ERR_INPUT, "%s: it has no %s", file->path, name);
    MT_TRY(mt_mat_cells(file, value, out, &count, err));
    if (count == expected) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: %s has %zu entries for %zu names", file->path, name,
                   count, expected);
}

static mt_status read_image(listing *l, const char *path, const cells *images, size_t index,
                            mt_error *err)
{
    numbers lists[LISTS] = {0};
    mt_status status = MT_OK;
    for (int list = 0; list < LISTS && status == MT_OK; list++)
        if (images->of[list])
            status = read_numbers(&images->of[list][index], list, &lists[list], err);
    if (status == MT_OK) status = take_image(l, path, lists, err);
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s: %.200s", l->file->path, path);
    for (int list = 0; list < LISTS; list++)
        free(lists[list].values);
    return status;
}

static mt_status read_event(listing *l, const char *event, const mt_mat_value *files,
                            const cells *events, size_t index, mt_error *err)
{
    if (!mt_file_tensor_elements(&files->array.tensor)) return MT_OK;
    mt_names stems = {0};
    cells images = {0};
    mt_status status = mt_mat_strings(l->file, files, &stems, err);
    for (int list = 0; list < LISTS && status == MT_OK; list++)
        if (events->of[list])
            status = open_cells(l->file, &events->of[list][index], list_names[list], stems.count,
                                &images.of[list], err);
    for (size_t i = 0; i < stems.count && status == MT_OK; i++) {
        char path[MT_PATH_MAX];
        snprintf(path, sizeof path, "%.1000s/%.1000s.jpg", event, stems.items[i]);
        status = read_image(l, path, &images, i, err);
    }
    cells_free(&images);
    mt_names_free(&stems);
    return status;
}

static mt_status read_events(listing *l, mt_names *names, mt_mat_value **files, cells *events,
                             mt_error *err)
{
    const mt_mat_file *file = l->file;
    const mt_mat_value *event_list = mt_mat_find(file, "event_list");
    if (!event_list) return mt_fail(err, MT_ERR_INPUT, "%s: it has no event_list", file->path);
    MT_TRY(mt_mat_strings(file, event_list, names, err));
    MT_TRY(open_cells(file, mt_mat_find(file, "file_list"), "file_list", names->count, files, err));
    for (int list = 0; list < LISTS; list++) {
        const mt_mat_value *value = mt_mat_find(file, list_names[list]);
        if (value || list != INVALID)
            MT_TRY(open_cells(file, value, list_names[list], names->count, &events->of[list], err));
    }
    for (size_t i = 0; i < names->count; i++)
        MT_TRY(read_event(l, names->items[i], &(*files)[i], events, i, err));
    if (l->next_image == l->paths.count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: it lists fewer images than %s", file->path,
                   file_names[MT_WIDER_EASY]);
}

static mt_status read_listing(const char *folder, mt_stop stop, listing *l, mt_error *err)
{
    for (l->level = MT_WIDER_EASY; l->level <= MT_WIDER_HARD; l->level++) {
        char path[MT_PATH_MAX];
        MT_TRY(mt_path(path, err, "%s/%s", folder, file_names[l->level]));
        mt_mat_file file = {0};
        mt_names names = {0};
        mt_mat_value *files = NULL;
        cells events = {0};
        l->file = &file;
        l->next_image = 0;
        mt_status status = mt_mat_open(&file, path, stop, err);
        if (status == MT_OK) status = read_events(l, &names, &files, &events, err);
        l->file = NULL;
        cells_free(&events);
        free(files);
        mt_names_free(&names);
        mt_mat_close(&file);
        MT_TRY(status);
    }
    return MT_OK;
}

static void folder_of(const char *path, char folder[MT_PATH_MAX])
{
    if (mt_is_file(path))
        mt_path_parent(folder, path);
    else
        snprintf(folder, MT_PATH_MAX, "%s", path);
}

static bool has_files(const char *folder)
{
    return mt_folder_has(folder, file_names[MT_WIDER_EASY]);
}

/* `folder` is left empty if there is none. */
static mt_status look_near(const char *data, char folder[MT_PATH_MAX], mt_error *err)
{
    static const char *const places[] = {"", "/wider_face_split", "/ground_truth", "/eval_tools",
                                         "/eval_tools/ground_truth"};
    char base[MT_PATH_MAX];
    folder_of(data, base);
    for (int levels_up = 0; *data && levels_up <= 1; levels_up++) {
        for (size_t i = 0; i < MT_COUNT(places); i++) {
            MT_TRY(mt_path(folder, err, "%s%s", base, places[i]));
            if (has_files(folder)) return MT_OK;
        }
        MT_TRY(mt_go_up(base, err));
    }
    folder[0] = '\0';
    return MT_OK;
}

/* Moves the listing's faces to `truth`. Those of images that the store lacks count at no level. */
static mt_status assign_faces(listing *l, const mt_wider_index *index, const char *folder,
                              bool *listed, mt_wider_truth *truth, mt_error *err)
{
    if (!(truth->images = mt_alloc(index->count, sizeof *truth->images, err))) return MT_ERR_MEMORY;
    for (size_t i = 0; i < l->paths.count; i++) {
        const mt_wider_span span = l->truth.images[i];
        const ptrdiff_t image = mt_wider_index_find(index, mt_wider_name_of(l->paths.items[i]));
        for (size_t k = 0; image < 0 && k < span.count; k++)
            l->truth.faces[span.first + k].levels = 0;
        if (image < 0) continue;
        if (listed[image])
            return mt_fail(err, MT_ERR_INPUT, "%s: its files list %.200s twice", folder,
                           l->paths.items[i]);
        listed[image] = true;
        truth->images[image] = span;
    }
    truth->faces = l->truth.faces;
    truth->face_count = l->truth.face_count;
    l->truth.faces = NULL;
    return MT_OK;
}

static mt_status fit_to_store(listing *l, const mt_store *store, const char *folder,
                              mt_wider_truth *truth, const char **unlisted, mt_error *err)
{
    mt_wider_index index = {0};
    bool *listed = mt_alloc(store->image_count, sizeof *listed, err);
    mt_status status = listed ? mt_wider_index_make(store, &index, err) : MT_ERR_MEMORY;
    if (status == MT_OK) status = assign_faces(l, &index, folder, listed, truth, err);
    for (size_t i = 0; status == MT_OK && !*unlisted && i < store->image_count; i++)
        if (!listed[i]) *unlisted = mt_store_file_name(store, i);
    mt_wider_index_free(&index);
    free(listed);
    return status;
}

mt_status mt_wider_truth_read(const mt_config *config, const mt_store *store, const mt_log *log,
                              mt_stop stop, mt_wider_truth *truth, mt_error *err)
{
    const char *named = config->eval.wider_truth, *unlisted = NULL;
    char folder[MT_PATH_MAX];
    *truth = (mt_wider_truth){0};
    folder_of(named, folder);
    if (!*named) MT_TRY(look_near(config->data.path, folder, err));
    if (!*folder) {
        mt_info(log,
                "No %s was found, so there is only the overall WIDER AP; eval.wider_truth names "
                "its folder",
                file_names[MT_WIDER_EASY]);
        return MT_OK;
    }

    listing l = {0};
    mt_status status = read_listing(folder, stop, &l, err);
    if (status == MT_OK) status = fit_to_store(&l, store, folder, truth, &unlisted, err);
    const size_t images = l.paths.count;
    listing_free(&l);
    MT_TRY(status);
    if (unlisted && *named)
        return mt_fail(err, MT_ERR_INPUT, "%s: its files do not list %s, of split %s", folder,
                       unlisted, store->split);
    if (unlisted) {
        mt_wider_truth_free(truth);
        mt_warn(log, "%s: its files do not list %s, so there is only the overall WIDER AP", folder,
                unlisted);
    } else if (store->image_count < images) {
        mt_warn(log,
                "%s: split %s has only %zu of the %zu images, so its AP is not the official one",
                folder, store->split, store->image_count, images);
    }
    return MT_OK;
}

bool mt_is_wider_truth(const char *path)
{
    char folder[MT_PATH_MAX];
    folder_of(path, folder);
    if (!has_files(folder)) return false;
    if (mt_is_file(path)) return mt_ends_with(path, ".mat");
    return !mt_folder_has(folder, "wider_face_val_bbx_gt.txt") &&
           !mt_folder_has(folder, "wider_face_split/wider_face_val_bbx_gt.txt");
}

static mt_status build_store(const listing *l, mt_builder *builder, mt_store **store, mt_error *err)
{
    MT_TRY(mt_builder_add_class(builder, 1, "face", err));
    for (size_t i = 0; i < l->paths.count; i++) {
        const mt_wider_span span = l->truth.images[i];
        MT_TRY(mt_builder_add_image(builder, (int64_t)i + 1, l->paths.items[i], 0, 0, err));
        for (size_t k = span.first; k < span.first + span.count; k++) {
            const double *box = l->truth.faces[k].box;
            const mt_object face = {{box[0], box[1], box[2], box[3]},
                                    box[2] * box[3],
                                    .crowd = !(l->truth.faces[k].levels >> MT_WIDER_ALL & 1)};
            MT_TRY(mt_builder_add_object(builder, (int64_t)i + 1, 1, &face, err));
        }
    }
    return mt_builder_finish(builder, "val", NULL, store, err);
}

mt_status mt_wider_truth_as_store(const char *path, mt_store **store, mt_error *err)
{
    char folder[MT_PATH_MAX];
    listing l = {0};
    mt_builder builder = {0};
    *store = NULL;
    folder_of(path, folder);
    mt_status status = read_listing(folder, (mt_stop){0}, &l, err);
    if (status == MT_OK) status = build_store(&l, &builder, store, err);
    mt_builder_free(&builder);
    listing_free(&l);
    return status;
}
