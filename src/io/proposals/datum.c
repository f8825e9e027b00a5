#include "io/proposals/datum.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

mt_datum mt_datum_of(const mt_pickle_value *value)
{
    mt_datum datum = {0};
    datum.is_array = mt_pickle_numpy(value, &datum.array);
    if (!datum.is_array && value && value->kind != MT_PICKLE_NONE) datum.value = value;
    return datum;
}

mt_datum mt_datum_of_array(const mt_numpy_array *array)
{
    if (array->kind == MT_NUMPY_OBJECTS && array->layout.tensor.rank == 0)
        return mt_datum_of(array->objects[array->layout.offset]);
    return (mt_datum){.is_array = true, .array = *array};
}

bool mt_datum_present(const mt_datum *datum)
{
    return datum->is_array || datum->value;
}

static bool is_python(const mt_datum *datum, mt_pickle_kind kind)
{
    return datum->value && datum->value->kind == kind;
}

static bool is_numpy(const mt_datum *datum, mt_numpy_kind kind)
{
    return datum->is_array && datum->array.kind == kind;
}

static bool is_scalar(const mt_datum *datum, mt_numpy_kind kind)
{
    return is_numpy(datum, kind) && datum->array.layout.tensor.rank == 0;
}

bool mt_datum_length(const mt_datum *datum, size_t *length)
{
    const bool array = datum->is_array && datum->array.layout.tensor.rank > 0;
    const bool list = is_python(datum, MT_PICKLE_LIST);
    *length = array ? (size_t)datum->array.layout.tensor.shape[0] : list ? datum->value->count : 0;
    return array || list;
}

mt_datum mt_datum_item(const mt_datum *datum, size_t index)
{
    if (!datum->is_array) return mt_datum_of(datum->value->items[index]);
    const mt_numpy_array part = mt_numpy_at(&datum->array, index);
    return mt_datum_of_array(&part);
}

bool mt_datum_integer(const mt_datum *datum, int64_t *value)
{
    if (!is_scalar(datum, MT_NUMPY_NUMBERS)) return mt_pickle_integer(datum->value, value);
    return mt_array_integer(&datum->array.layout, datum->array.data, value);
}

static bool read_number(const mt_datum *datum, float *value)
{
    if (is_scalar(datum, MT_NUMPY_NUMBERS))
        mt_array_to_floats(&datum->array.layout, datum->array.data, value);
    else if (is_python(datum, MT_PICKLE_REAL))
        *value = (float)datum->value->real;
    else if (is_python(datum, MT_PICKLE_INTEGER))
        *value = (float)datum->value->integer;
    else
        return false;
    return true;
}

bool mt_datum_is_matrix(const mt_datum *datum)
{
    return is_numpy(datum, MT_NUMPY_NUMBERS) && datum->array.layout.tensor.rank <= 2;
}

mt_status mt_datum_key(const mt_datum *datum, mt_text *key, bool *has_text, mt_error *err)
{
    int64_t number;
    key->length = 0;
    if (mt_datum_integer(datum, &number)) {
        mt_text_printf(key, "%" PRId64, number);
        return mt_text_check(key, err);
    }
    *has_text = true;
    if (mt_pickle_is_string(datum->value)) {
        mt_text_append(key, datum->value->bytes, datum->value->length);
    } else if (is_scalar(datum, MT_NUMPY_TEXT) || is_scalar(datum, MT_NUMPY_BYTES)) {
        char *text;
        MT_TRY(mt_numpy_string(&datum->array, "a name", &text, err));
        mt_text_append(key, text, strlen(text));
        free(text);
    } else {
        return mt_fail(err, MT_ERR_INPUT, "it is neither a whole number nor text");
    }
    return mt_text_check(key, err);
}

static mt_status read_boxes(const mt_datum *boxes, mt_rows *rows, mt_error *err)
{
    if (is_numpy(boxes, MT_NUMPY_NUMBERS))
        return mt_rows_from_array(rows, &boxes->array.layout, boxes->array.data, err);
    size_t count, columns;
    if (!mt_datum_length(boxes, &count))
        return mt_fail(err, MT_ERR_INPUT, "the boxes are neither a list nor a NumPy array");
    for (size_t i = 0; i < count; i++) {
        const mt_datum box = mt_datum_item(boxes, i);
        mt_row row = {0};
        bool valid = mt_datum_length(&box, &columns) &&
                     (columns == MT_ROW_SCORE || columns == MT_ROW_VALUES);
        for (size_t k = 0; valid && k < columns; k++) {
            const mt_datum number = mt_datum_item(&box, k);
            valid = read_number(&number, &row.values[k]);
        }
        if (!valid)
            return mt_fail(err, MT_ERR_INPUT, "box %zu is not 4 numbers, or 5 with the score",
                           i + 1);
        MT_TRY(mt_rows_add(rows, &row, 1, err));
    }
    return MT_OK;
}

mt_status mt_datum_rows(const mt_datum *boxes, const mt_datum *scores, mt_rows *rows, mt_error *err)
{
    MT_TRY(read_boxes(boxes, rows, err));
    if (!mt_datum_present(scores)) return MT_OK;
    if (is_numpy(scores, MT_NUMPY_NUMBERS))
        return mt_rows_set_scores(rows, &scores->array.layout, scores->array.data, err);
    size_t count;
    mt_datum_length(scores, &count);
    MT_TRY(mt_rows_expect_scores(rows, count, err));
    for (size_t i = 0; i < count; i++) {
        const mt_datum score = mt_datum_item(scores, i);
        if (!read_number(&score, &rows->items[i].values[MT_ROW_SCORE]))
            return mt_fail(err, MT_ERR_INPUT, "score %zu is not a number", i + 1);
    }
    return MT_OK;
}
