#include "io/proposals/rows.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *const mt_id_names[] = {"ids",    "indexes", "image_ids",  "image_id",
                                   "images", "names",   "file_names", NULL};
const char *const mt_box_names[] = {"boxes", "proposals", "bboxes", "bbox", "rois", NULL};
const char *const mt_score_names[] = {"objectness_logits", "scores", "score", NULL};

void mt_rows_free(mt_rows *rows)
{
    free(rows->items);
    *rows = (mt_rows){0};
}

mt_status mt_rows_add(mt_rows *rows, const mt_row *added, size_t count, mt_error *err)
{
    MT_TRY(mt_reserve(&rows->items, &rows->capacity, rows->count + count, sizeof *added, err));
    if (count) memcpy(rows->items + rows->count, added, count * sizeof *added);
    rows->count += count;
    return MT_OK;
}

mt_status mt_rows_from_array(mt_rows *rows, const mt_array *array, const void *data, mt_error *err)
{
    const mt_file_tensor *tensor = &array->tensor;
    const size_t elements = mt_file_tensor_elements(tensor);
    rows->count = 0;
    if (elements == 0) return MT_OK;
    if (tensor->rank != 1 && tensor->rank != 2)
        return mt_fail(err, MT_ERR_INPUT, "the boxes have %d dimensions; expected 2", tensor->rank);
    const int64_t columns = tensor->shape[tensor->rank - 1];
    const size_t count = elements / (size_t)columns;
    if (columns != MT_ROW_SCORE && columns != MT_ROW_VALUES)
        return mt_fail(err, MT_ERR_INPUT,
                       "the boxes are %zu x %" PRId64 "; expected 4 columns, or 5 with the score",
                       count, columns);
    MT_TRY(mt_reserve(&rows->items, &rows->capacity, count, sizeof *rows->items, err));
    float *values = (float *)rows->items;
    mt_array_to_floats(array, data, values);
    for (size_t i = count; columns == MT_ROW_SCORE && i-- > 0;) {
        const float *box = values + i * MT_ROW_SCORE;
        const mt_row row = {{box[0], box[1], box[2], box[3], 0}};
        rows->items[i] = row;
    }
    rows->count = count;
    return MT_OK;
}

mt_status mt_rows_expect_scores(const mt_rows *rows, size_t scores, mt_error *err)
{
    if (scores == rows->count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "there are %zu boxes but %zu scores", rows->count, scores);
}

mt_status mt_rows_set_scores(mt_rows *rows, const mt_array *array, const void *data, mt_error *err)
{
    MT_TRY(mt_rows_expect_scores(rows, mt_file_tensor_elements(&array->tensor), err));
    float *scores = mt_alloc(rows->count, sizeof *scores, err);
    if (!scores) return MT_ERR_MEMORY;
    mt_array_to_floats(array, data, scores);
    for (size_t i = 0; i < rows->count; i++)
        rows->items[i].values[MT_ROW_SCORE] = scores[i];
    free(scores);
    return MT_OK;
}
