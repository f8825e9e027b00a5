#include "io/features/row.h"

#include "base/memory.h"
#include "math/bf16.h"
#include "math/f16.h"
#include "math/vectorised.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { HEIGHT, WIDTH, CHANNELS, AXES };

typedef struct {
    char text[24 * MT_FILE_MAX_RANK];
} shape_text;

static shape_text describe(const mt_file_tensor *tensor)
{
    shape_text shape = {""};
    for (int i = 0, at = 0; i < tensor->rank; i++)
        at += snprintf(shape.text + at, sizeof shape.text - (size_t)at, "%s%" PRId64, i ? ", " : "",
                       tensor->shape[i]);
    return shape;
}

/* A grid is mostly square, and else smaller than the channels. */
static mt_feature_layout guess_layout(const int64_t *sides, int rank)
{
    const int64_t first = sides[0], last = sides[rank - 1];
    if (rank == 1) return MT_LAYOUT_NHWC;
    if (rank == 2)
        return first <= last ? MT_LAYOUT_NHWC : last == 1 ? MT_LAYOUT_NCHW : MT_LAYOUT_AUTO;
    const int64_t middle = sides[1];
    if (first == last) return first == 1 && middle == 1 ? MT_LAYOUT_NHWC : MT_LAYOUT_AUTO;
    if (first == middle) return MT_LAYOUT_NHWC;
    if (last == middle) return MT_LAYOUT_NCHW;
    if (middle > first && middle > last) return MT_LAYOUT_AUTO;
    return last > first ? MT_LAYOUT_NHWC : MT_LAYOUT_NCHW;
}

static size_t float_width(const char *dtype)
{
    static const char *const floats[] = {"F16", "BF16", "F32", "F64"};
    static const size_t widths[] = {2, 2, 4, 8};
    for (size_t i = 0; i < MT_COUNT(floats) && dtype; i++)
        if (strcmp(dtype, floats[i]) == 0) return widths[i];
    return 0;
}

mt_status mt_row_format_of(const char *name, const mt_array *array, mt_feature_layout layout,
                           mt_row_format *format, mt_error *err)
{
    const mt_file_tensor *tensor = &array->tensor;
    const size_t width = float_width(tensor->dtype);
    if (!width)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: its type is %s; features are floats of 16, 32 or 64 bits", name,
                       tensor->dtype ? tensor->dtype : "not a number");
    double values = 1;
    for (int i = 0; i < tensor->rank; i++)
        values *= (double)tensor->shape[i];
    /* A network's output for one image is often saved as a batch of one. */
    const int skipped = tensor->rank == AXES + 1 && tensor->shape[0] == 1;
    const int rank = tensor->rank - skipped;
    if (rank < 1 || rank > AXES || values < 1 || values > MT_MAX_FEATURE_VALUES)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: an image's features have the shape (%s); expected a vector, a list of "
                       "vectors or a grid of them, with 1 to %d numbers",
                       name, describe(tensor).text, MT_MAX_FEATURE_VALUES);
    const int64_t *sides = tensor->shape + skipped, *strides = array->strides + skipped;
    if (layout == MT_LAYOUT_AUTO && (layout = guess_layout(sides, rank)) == MT_LAYOUT_AUTO)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the shape (%s) does not show where the channels are; set "
                       "data.features_layout to nchw if they come first, or nhwc if last",
                       name, describe(tensor).text);

    *format = (mt_row_format){{.tensor = {.dtype = tensor->dtype, .rank = AXES, .shape = {1, 1, 1}},
                               .big_endian = array->big_endian},
                              width};
    const int channel_axis = layout == MT_LAYOUT_NCHW ? 0 : rank - 1;
    for (int axis = 0, next = HEIGHT; axis < rank; axis++) {
        const int place = axis == channel_axis ? CHANNELS : next++;
        format->array.tensor.shape[place] = sides[axis];
        format->array.strides[place] = strides[axis];
    }
    return MT_OK;
}

mt_row_format mt_plain_row_format(mt_feature_shape shape, mt_stored_type type)
{
    static const char *const names[] = {
        [MT_STORED_FP32] = "F32", [MT_STORED_FP16] = "F16", [MT_STORED_BF16] = "BF16"};
    mt_row_format format = {.array.tensor = {.dtype = names[type],
                                             .rank = AXES,
                                             .shape = {shape.height, shape.width, shape.channels}},
                            .number_bytes = float_width(names[type])};
    mt_array_pack(&format.array, false);
    return format;
}

mt_feature_shape mt_row_shape(const mt_row_format *format)
{
    const int64_t *sides = format->array.tensor.shape;
    return (mt_feature_shape){(int)sides[HEIGHT], (int)sides[WIDTH], (int)sides[CHANNELS]};
}

size_t mt_row_bytes(const mt_row_format *format)
{
    return mt_feature_values(mt_row_shape(format)) * format->number_bytes;
}

/* Whether the numbers lie without gaps, with `slowest` first and the other axes in turn. */
static bool is_packed(const mt_row_format *format, int slowest)
{
    const mt_array *array = &format->array;
    int64_t stride = 1;
    for (int i = AXES - 1; i >= 0; i--) {
        const int axis = (slowest + i) % AXES;
        if (array->tensor.shape[axis] > 1 && array->strides[axis] != stride) return false;
        stride *= array->tensor.shape[axis];
    }
    return !array->big_endian && format->number_bytes <= sizeof(float);
}

bool mt_row_is_floats(const mt_row_format *format)
{
    return format->number_bytes == sizeof(float) && is_packed(format, HEIGHT);
}

MT_VECTORISED static void widen(const char *restrict halves, size_t count, bool brain,
                                float *restrict out)
{
    uint16_t half;
    if (brain)
        for (size_t i = 0; i < count; i++) {
            memcpy(&half, halves + i * sizeof half, sizeof half);
            out[i] = mt_bf16_to_float(half);
        }
    else
        for (size_t i = 0; i < count; i++) {
            memcpy(&half, halves + i * sizeof half, sizeof half);
            out[i] = mt_f16_to_float(half);
        }
}

/* A few planes at a time, so that both sides are touched in whole cache lines. */
static void interleave(const char *planes, size_t cells, size_t channels, float *out)
{
    enum { PLANES = 16 };
    for (size_t first = 0; first < channels; first += PLANES) {
        const size_t end = first + PLANES < channels ? first + PLANES : channels;
        for (size_t cell = 0; cell < cells; cell++)
            for (size_t c = first; c < end; c++)
                memcpy(&out[cell * channels + c], planes + (c * cells + cell) * sizeof *out,
                       sizeof *out);
    }
}

mt_status mt_row_decode(const mt_row_format *format, const void *data, mt_feature_buffer *scratch,
                        float *out, mt_error *err)
{
    const mt_feature_shape shape = mt_row_shape(format);
    const size_t count = mt_feature_values(shape), channels = (size_t)shape.channels;
    const bool brain = format->array.tensor.dtype[0] == 'B';
    if (mt_row_is_floats(format)) {
        memcpy(out, data, count * sizeof *out);
    } else if (is_packed(format, HEIGHT)) {
        widen(data, count, brain, out);
    } else if (is_packed(format, CHANNELS)) {
        if (format->number_bytes != sizeof *out) {
            MT_TRY(mt_reserve(&scratch->memory, &scratch->capacity, count, sizeof *out, err));
            widen(data, count, brain, scratch->memory);
            data = scratch->memory;
        }
        interleave(data, count / channels, channels, out);
    } else {
        mt_array_to_floats(&format->array, data, out);
    }
    return MT_OK;
}

MT_VECTORISED bool mt_row_encode(const float *values, size_t count, mt_stored_type type, void *out)
{
    /* The least that round to infinity. */
    const float limit = type == MT_STORED_FP16   ? 65520.0F
                        : type == MT_STORED_BF16 ? 0x1.ffp127F
                                                 : INFINITY;
    uint16_t *halves = out;
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) < limit;
    if (type == MT_STORED_FP32)
        memcpy(out, values, count * sizeof *values);
    else if (type == MT_STORED_FP16)
        for (size_t i = 0; i < count; i++)
            halves[i] = mt_float_to_f16(values[i]);
    else
        for (size_t i = 0; i < count; i++)
            halves[i] = mt_float_to_bf16(values[i]);
    return finite;
}
