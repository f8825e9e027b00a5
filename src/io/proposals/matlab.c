/* Proposals in MATLAB's files: a cell for each image, as selective search is published, or one
 * image's matrix. */
#include "base/memory.h"
#include "io/mat_file.h"
#include "io/proposals/formats.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    mt_mat_file file;
    mt_mat_value *boxes, *scores;
    size_t count;
    mt_names keys;
} reader;

static const mt_mat_value *find_any(const mt_mat_file *file, const char *const *names)
{
    const mt_mat_value *value = NULL;
    while (*names && !value)
        value = mt_mat_find(file, *names++);
    return value;
}

static mt_status find_boxes(const mt_mat_file *file, const mt_mat_value **boxes, mt_error *err)
{
    *boxes = file->count == 1 ? &file->variables[0].value : find_any(file, mt_box_names);
    if (*boxes) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: has no variable \"boxes\"", file->path);
}

static mt_status read_rows(const mt_mat_value *boxes, const mt_mat_value *scores, mt_rows *rows,
                           mt_error *err)
{
    if (boxes->kind != MT_MAT_NUMBERS || (scores && scores->kind != MT_MAT_NUMBERS))
        return mt_fail(err, MT_ERR_INPUT, "the boxes and scores must be matrices of real numbers");
    MT_TRY(mt_rows_from_array(rows, &boxes->array, boxes->data, err));
    return scores ? mt_rows_set_scores(rows, &scores->array, scores->data, err) : MT_OK;
}

mt_status mt_rows_of_mat(const char *path, mt_stop stop, mt_rows *rows, mt_error *err)
{
    mt_mat_file file;
    const mt_mat_value *boxes;
    mt_status status = mt_mat_open(&file, path, stop, err);
    if (status == MT_OK) status = find_boxes(&file, &boxes, err);
    if (status == MT_OK) status = read_rows(boxes, find_any(&file, mt_score_names), rows, err);
    mt_mat_close(&file);
    return status;
}

static mt_status load(void *context, size_t entry, mt_rows *rows, mt_error *err)
{
    const reader *r = context;
    return read_rows(&r->boxes[entry], r->scores ? &r->scores[entry] : NULL, rows, err);
}

static mt_status read_ids(reader *r, const mt_mat_value *ids, mt_error *err)
{
    mt_array one = ids->array;
    for (size_t i = 0; i < mt_file_tensor_elements(&ids->array.tensor); i++, one.offset++) {
        int64_t id;
        char text[24];
        if (!mt_array_integer(&one, ids->data, &id))
            return mt_fail(err, MT_ERR_INPUT, "%s: id %zu is not a whole number", r->file.path,
                           i + 1);
        snprintf(text, sizeof text, "%" PRId64, id);
        MT_TRY(mt_names_add(&r->keys, text, strlen(text), err));
    }
    return MT_OK;
}

static mt_status expect_count(const reader *r, size_t count, const char *what, mt_error *err)
{
    if (count == r->count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: has %zu cells of boxes but %zu %s", r->file.path,
                   r->count, count, what);
}

static mt_status read_cells(reader *r, mt_intake *intake, const char *path, mt_error *err)
{
    const mt_mat_value *boxes;
    MT_TRY(mt_mat_open(&r->file, path, intake->request->stop, err));
    MT_TRY(find_boxes(&r->file, &boxes, err));
    if (boxes->kind == MT_MAT_NUMBERS) return mt_read_image_file(intake, path, err);
    MT_TRY(mt_mat_cells(&r->file, boxes, &r->boxes, &r->count, err));

    const mt_mat_value *scores = find_any(&r->file, mt_score_names);
    if (scores) {
        size_t count;
        MT_TRY(mt_mat_cells(&r->file, scores, &r->scores, &count, err));
        MT_TRY(expect_count(r, count, "of scores", err));
    }
    mt_keys keys = {MT_KEYS_NONE, NULL, r->count};
    const mt_mat_value *ids = find_any(&r->file, mt_id_names);
    if (ids) {
        const bool numbers = ids->kind == MT_MAT_NUMBERS;
        MT_TRY(numbers ? read_ids(r, ids, err) : mt_mat_strings(&r->file, ids, &r->keys, err));
        MT_TRY(expect_count(r, r->keys.count, "images", err));
        keys = mt_keys_of(&r->keys, numbers ? MT_KEYS_NUMBERS : MT_KEYS_TEXT);
    }
    const mt_entries entries = {path,         keys,        MT_ORDER_YXYX, .selective_search = true,
                                .load = load, .context = r};
    return mt_intake_entries(intake, &entries, err);
}

mt_status mt_read_mat_proposals(mt_intake *intake, const char *path, mt_error *err)
{
    reader r = {0};
    const mt_status status = read_cells(&r, intake, path, err);
    mt_mat_close(&r.file);
    free(r.boxes);
    free(r.scores);
    mt_names_free(&r.keys);
    return status;
}
