/* Proposals as Python saves them: pickles, .npy and .npz. All three may hold the same tables. */
#include "base/poll.h"
#include "io/npy.h"
#include "io/proposals/datum.h"
#include "io/proposals/formats.h"
#include "io/proposals/groups.h"

#include <malloc.h>
#include <stdio.h>
#include <string.h>

typedef enum { IDS, BOXES, SCORES, MODE, PARTS } part;
static const char *const mode_names[] = {"bbox_mode", NULL};
static const char *const *const part_names[PARTS] = {mt_id_names, mt_box_names, mt_score_names,
                                                     mode_names};

typedef struct {
    const char *path;
    mt_stop stop;
    mt_datum parts[PARTS]; /* parallel lists, but for the mode */
    const mt_pickle_value *by_image;
    mt_zip zip;
    mt_npy arrays[PARTS];
    mt_names keys;
    mt_text key;
    mt_groups groups;
} reader;

static mt_status close_reader(reader *r, mt_status status)
{
    for (part p = IDS; p < PARTS; p++)
        mt_npy_free(&r->arrays[p]);
    mt_zip_close(&r->zip);
    mt_names_free(&r->keys);
    mt_text_free(&r->key);
    mt_groups_free(&r->groups);
    return status;
}

/* False if the value is no dictionary with boxes. */
static bool find_parts(const mt_pickle_value *dict, mt_datum parts[PARTS])
{
    for (part p = IDS; p < PARTS; p++) {
        const mt_pickle_value *value = NULL;
        for (const char *const *name = part_names[p]; *name && !value; name++)
            value = mt_pickle_get(dict, *name);
        parts[p] = mt_datum_of(value);
    }
    return mt_datum_present(&parts[BOXES]);
}

/* One image's boxes, alone or in a dictionary with their scores. */
static mt_status rows_of(const mt_datum *datum, mt_rows *rows, mt_error *err)
{
    mt_datum parts[PARTS];
    if (find_parts(datum->value, parts))
        return mt_datum_rows(&parts[BOXES], &parts[SCORES], rows, err);
    return mt_datum_rows(datum, &(mt_datum){0}, rows, err);
}

static mt_status read_key(reader *r, const mt_datum *datum, size_t index, mt_error *err)
{
    MT_TRY(mt_poll(r->stop, err));
    const mt_status status = mt_datum_key(datum, &r->key, &r->groups.has_text, err);
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s: id %zu", r->path, index + 1);
    return status;
}

static mt_status add_key(reader *r, const mt_datum *datum, mt_error *err)
{
    MT_TRY(read_key(r, datum, r->keys.count, err));
    return mt_names_add(&r->keys, mt_text_string(&r->key), r->key.length, err);
}

static mt_keys keys_of(const reader *r)
{
    return mt_keys_of(&r->keys, r->groups.has_text ? MT_KEYS_TEXT : MT_KEYS_NUMBERS);
}

/* Detectron2's BoxMode, as a number or as a member of the enum. */
static mt_status read_mode(const reader *r, mt_box_order *order, mt_error *err)
{
    enum { XYXY_ABS, XYWH_ABS };
    int64_t mode = XYXY_ABS;
    const mt_datum *given = &r->parts[MODE];
    const mt_pickle_value *call = mt_pickle_call_of(given->value, "detectron2", "BoxMode");
    const bool known = !mt_datum_present(given) || mt_datum_integer(given, &mode) ||
                       mt_pickle_integer(mt_pickle_item(call, 0), &mode);
    *order = mode == XYWH_ABS ? MT_ORDER_XYWH : MT_ORDER_XYXY;
    if (known && (mode == XYXY_ABS || mode == XYWH_ABS)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: bbox_mode must be 0 (XYXY_ABS) or 1 (XYWH_ABS)",
                   r->path);
}

static mt_status load_listed(void *context, size_t entry, mt_rows *rows, mt_error *err)
{
    const reader *r = context;
    const mt_datum boxes = mt_datum_item(&r->parts[BOXES], entry);
    if (!mt_datum_present(&r->parts[SCORES])) return rows_of(&boxes, rows, err);
    const mt_datum scores = mt_datum_item(&r->parts[SCORES], entry);
    return mt_datum_rows(&boxes, &scores, rows, err);
}

/* One long matrix, with an id for each row. */
static mt_status take_flat(reader *r, mt_intake *intake, size_t count, mt_box_order order,
                           mt_error *err)
{
    mt_status status = mt_datum_rows(&r->parts[BOXES], &r->parts[SCORES], &r->groups.rows, err);
    if (status == MT_OK && r->groups.rows.count != count)
        status = mt_fail(err, MT_ERR_INPUT, "there are %zu boxes but %zu ids", r->groups.rows.count,
                         count);
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s", r->path);
    MT_TRY(status);
    for (size_t i = 0; i < count; i++) {
        const mt_datum id = mt_datum_item(&r->parts[IDS], i);
        MT_TRY(read_key(r, &id, i, err));
        MT_TRY(mt_groups_name_row(&r->groups, mt_text_string(&r->key), err));
    }
    return mt_groups_take(&r->groups, intake, r->path, order, err);
}

static mt_status take_parts(reader *r, mt_intake *intake, mt_error *err)
{
    mt_box_order order;
    size_t lengths[PARTS];
    bool listed[PARTS];
    MT_TRY(read_mode(r, &order, err));
    for (part p = IDS; p <= SCORES; p++)
        listed[p] = mt_datum_length(&r->parts[p], &lengths[p]);
    if (mt_datum_is_matrix(&r->parts[BOXES]))
        return listed[IDS] ? take_flat(r, intake, lengths[IDS], order, err)
                           : mt_read_image_file(intake, r->path, err);
    if (!listed[BOXES])
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: expected a list of each image's boxes, or a dictionary with the lists "
                       "\"ids\", \"boxes\" and \"scores\"",
                       r->path);
    for (part p = IDS; p <= SCORES; p++)
        if (mt_datum_present(&r->parts[p]) && lengths[p] != lengths[BOXES])
            return mt_fail(err, MT_ERR_INPUT, "%s: has boxes for %zu images but %s for %zu",
                           r->path, lengths[BOXES], p == IDS ? "ids" : "scores", lengths[p]);
    for (size_t i = 0; i < lengths[IDS]; i++) {
        const mt_datum id = mt_datum_item(&r->parts[IDS], i);
        MT_TRY(add_key(r, &id, err));
    }
    const mt_keys keys = listed[IDS] ? keys_of(r) : (mt_keys){MT_KEYS_NONE, NULL, lengths[BOXES]};
    return mt_intake_entries(
        intake, &(mt_entries){r->path, keys, order, .load = load_listed, .context = r}, err);
}

static mt_status load_by_image(void *context, size_t entry, mt_rows *rows, mt_error *err)
{
    const mt_datum value = mt_datum_of(((const reader *)context)->by_image->items[2 * entry + 1]);
    return rows_of(&value, rows, err);
}

static mt_status take_root(reader *r, mt_intake *intake, mt_datum root, mt_error *err)
{
    const mt_pickle_value *dict = root.value;
    if (find_parts(dict, r->parts)) return take_parts(r, intake, err);
    if (!dict || dict->kind == MT_PICKLE_LIST || dict->count == 0) {
        r->parts[BOXES] = root;
        return take_parts(r, intake, err);
    }
    r->by_image = dict;
    for (size_t i = 0; i < dict->count; i += 2) {
        const mt_datum id = mt_datum_of(dict->items[i]);
        MT_TRY(add_key(r, &id, err));
    }
    return mt_intake_entries(
        intake, &(mt_entries){r->path, keys_of(r), .load = load_by_image, .context = r}, err);
}

/* The arrays stay in the file's pages, which the system may take back at any time. */
mt_status mt_read_pickled_proposals(mt_intake *intake, const char *path, mt_error *err)
{
    reader r = {.path = path, .stop = intake->request->stop};
    mt_mapped_file file;
    mt_pickle pickle;
    MT_TRY(mt_map_file(path, true, &file, err));
    mt_status status =
        mt_pickle_parse(path, file.data, file.size, &(size_t){0}, r.stop, &pickle, err);
    if (status == MT_OK) status = take_root(&r, intake, mt_datum_of(pickle.root), err);
    mt_pickle_free(&pickle);
    mt_unmap_file(&file);
    close_reader(&r, status);
#ifdef __GLIBC__
    malloc_trim(0); /* or the room of millions of small values stays for the whole run */
#endif
    return status;
}

mt_status mt_read_npy_proposals(mt_intake *intake, const char *path, mt_error *err)
{
    reader r = {.path = path, .stop = intake->request->stop};
    mt_status status = mt_npy_read(path, r.stop, r.arrays, err);
    if (status == MT_OK) status = take_root(&r, intake, mt_datum_of_array(&r.arrays->array), err);
    return close_reader(&r, status);
}

static mt_status rows_of_array(mt_npy *npy, mt_status status, mt_rows *rows, mt_error *err)
{
    if (status == MT_OK) {
        const mt_datum datum = mt_datum_of_array(&npy->array);
        status = rows_of(&datum, rows, err);
    }
    mt_npy_free(npy);
    return status;
}

mt_status mt_rows_of_npy(const char *path, mt_stop stop, mt_rows *rows, mt_error *err)
{
    mt_npy npy;
    return rows_of_array(&npy, mt_npy_read(path, stop, &npy, err), rows, err);
}

/* Reads the arrays that are called like parts. Without boxes among them, it lists all in `keys`. */
static mt_status open_archive(reader *r, mt_error *err)
{
    MT_TRY(mt_zip_open(&r->zip, r->path, err));
    for (part p = IDS; p < PARTS; p++) {
        bool found = false;
        for (const char *const *name = part_names[p]; *name && !found; name++)
            MT_TRY(mt_npz_read(&r->zip, *name, r->stop, &r->arrays[p], &found, err));
        if (found) r->parts[p] = mt_datum_of_array(&r->arrays[p].array);
    }
    if (mt_datum_present(&r->parts[BOXES])) return MT_OK;
    MT_TRY(mt_npz_names(&r->zip, &r->keys, err));
    if (r->keys.count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: a zip archive with no NumPy arrays; write proposals with numpy.savez or "
                   "pickle.dump",
                   r->path);
}

static mt_status load_member(void *context, size_t entry, mt_rows *rows, mt_error *err)
{
    const reader *r = context;
    mt_npy npy;
    bool found;
    mt_status status = mt_npz_read(&r->zip, r->keys.items[entry], r->stop, &npy, &found, err);
    if (status == MT_OK && !found) status = mt_fail(err, MT_ERR_INPUT, "its array is missing");
    return rows_of_array(&npy, status, rows, err);
}

/* numpy.savez(file, *arrays) calls them so. */
static bool are_unnamed(const mt_names *names)
{
    for (size_t i = 0; i < names->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "arr_%zu", i);
        if (strcmp(names->items[i], name) != 0) return false;
    }
    return true;
}

static mt_status take_archive(reader *r, mt_intake *intake, mt_error *err)
{
    MT_TRY(open_archive(r, err));
    if (mt_datum_present(&r->parts[BOXES])) return take_parts(r, intake, err);
    const mt_keys keys = mt_keys_of(&r->keys, are_unnamed(&r->keys) ? MT_KEYS_NONE : MT_KEYS_TEXT);
    if (keys.kind == MT_KEYS_NONE && keys.count == 1) {
        mt_npy *only = &r->arrays[BOXES];
        mt_npy_free(only);
        MT_TRY(mt_npz_read(&r->zip, keys.items[0], r->stop, only, &(bool){false}, err));
        mt_names_free(&r->keys);
        return take_root(r, intake, mt_datum_of_array(&only->array), err);
    }
    return mt_intake_entries(intake,
                             &(mt_entries){r->path, keys, .load = load_member, .context = r}, err);
}

mt_status mt_read_npz_proposals(mt_intake *intake, const char *path, mt_error *err)
{
    reader r = {.path = path, .stop = intake->request->stop};
    return close_reader(&r, take_archive(&r, intake, err));
}

static mt_status rows_of_archive(reader *r, mt_rows *rows, mt_error *err)
{
    MT_TRY(open_archive(r, err));
    if (r->keys.count == 1) return load_member(r, 0, rows, err);
    if (r->keys.count) return mt_fail(err, MT_ERR_INPUT, "none of its arrays is called \"boxes\"");
    if (mt_datum_present(&r->parts[MODE])) MT_TRY(read_mode(r, &rows->order, err));
    return mt_datum_rows(&r->parts[BOXES], &r->parts[SCORES], rows, err);
}

mt_status mt_rows_of_npz(const char *path, mt_stop stop, mt_rows *rows, mt_error *err)
{
    reader r = {.path = path, .stop = stop};
    return close_reader(&r, rows_of_archive(&r, rows, err));
}
