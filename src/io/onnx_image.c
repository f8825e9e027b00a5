/* data/resize.c in ONNX. Its Resize op rounds as each runtime likes, and one level of grey moves
 * boxes visibly, so the filters are spelled out, in the same order of operations. */
#include "data/batch.h"
#include "data/resize_rows.h"
#include "io/onnx_rules.h"

typedef mt_onnx_value value;

/* The lengths of an axis before and after, as i64 scalars. */
typedef struct {
    value from, to;
} axis;

/* Casts truncate, as in C. */
static value truncated(mt_onnx_builder *b, value x)
{
    return mt_onnx_cast(b, x, MT_ONNX_I64);
}

static value resized_size(mt_onnx_builder *b, const mt_config *config, value original)
{
    const value sides = mt_onnx_cast(b, original, MT_ONNX_F64);
    const value short_side = MT_ONNX(b, "ReduceMin", sides);
    const value long_side = MT_ONNX(b, "ReduceMax", sides);
    const value min_size = mt_onnx_f64(b, config->eval.min_size);
    const value max_size = mt_onnx_f64(b, config->data.max_size);
    const value scale = MT_ONNX(b, "Div", min_size, short_side);
    value size;
    if (config->data.letterbox) {
        size = MT_ONNX(b, "Mul", sides, MT_ONNX(b, "Div", min_size, long_side));
        size = MT_ONNX(b, "Round", size);
    } else if (config->data.resize == MT_RESIZE_BILINEAR) {
        const value largest_scale = MT_ONNX(b, "Div", max_size, long_side);
        size = MT_ONNX(b, "Mul", sides, MT_ONNX(b, "Min", scale, largest_scale));
    } else {
        const value unlimited = MT_ONNX(b, "Mul", scale, long_side);
        const value shrink =
            MT_ONNX(b, "Min", MT_ONNX(b, "Div", max_size, unlimited), mt_onnx_f64(b, 1));
        size = MT_ONNX(b, "Where", MT_ONNX(b, "Greater", sides, short_side), unlimited, min_size);
        size = MT_ONNX(b, "Add", MT_ONNX(b, "Mul", size, shrink), mt_onnx_f64(b, 0.5));
    }
    return MT_ONNX(b, "Max", truncated(b, size), mt_onnx_i64(b, 1));
}

static value count_to(mt_onnx_builder *b, value end)
{
    return MT_ONNX(b, "Range", mt_onnx_i64(b, 0), end, mt_onnx_i64(b, 1));
}

static value ratio(mt_onnx_builder *b, axis along, mt_onnx_type type)
{
    return MT_ONNX(b, "Div", mt_onnx_cast(b, along.from, type), mt_onnx_cast(b, along.to, type));
}

static value at_most_last(mt_onnx_builder *b, value indices, axis along)
{
    return MT_ONNX(b, "Min", indices, MT_ONNX(b, "Sub", along.from, mt_onnx_i64(b, 1)));
}

/* Resizes the first of three axes, and gives f32. */
static value blend(mt_onnx_builder *b, value x, mt_onnx_type type, axis along)
{
    const value half = mt_onnx_f32(b, 0.5F);
    value at = MT_ONNX(b, "Add", mt_onnx_cast(b, count_to(b, along.to), MT_ONNX_F32), half);
    at = MT_ONNX(b, "Mul", ratio(b, along, MT_ONNX_F32), at);
    at = MT_ONNX(b, "Relu", MT_ONNX(b, "Sub", at, half));
    const value first = at_most_last(b, truncated(b, at), along);
    const value second = at_most_last(b, MT_ONNX(b, "Add", first, mt_onnx_i64(b, 1)), along);
    value weights = MT_ONNX(b, "Sub", at, mt_onnx_cast(b, first, MT_ONNX_F32));
    weights = MT_ONNX(b, "Unsqueeze", weights, MT_ONNX_I64S(b, 1, 2));

    value low = MT_ONNX(b, "Gather", x, first), high = MT_ONNX(b, "Gather", x, second);
    if (type != MT_ONNX_F32) {
        low = mt_onnx_cast(b, low, MT_ONNX_F32);
        high = mt_onnx_cast(b, high, MT_ONNX_F32);
    }
    return MT_ONNX(b, "Add", low, MT_ONNX(b, "Mul", weights, MT_ONNX(b, "Sub", high, low)));
}

static value bilinear(mt_onnx_builder *b, value rgb, axis down, axis across)
{
    value x = blend(b, rgb, MT_ONNX_U8, down);
    x = blend(b, mt_onnx_transpose(b, x, "120"), MT_ONNX_F32, across);
    x = MT_ONNX(b, "Mul", mt_onnx_transpose(b, x, "120"), mt_onnx_f32(b, MT_PIXEL_ONE));
    return MT_ONNX(b, "Floor", MT_ONNX(b, "Add", x, mt_onnx_f32(b, 0.5F)));
}

/* Both [to, taps]. Taps beyond the triangle or the image weigh nothing. */
typedef struct {
    value sources, weights;
} filter;

static filter triangle_filter(mt_onnx_builder *b, axis along)
{
    const value half = mt_onnx_f64(b, 0.5), one = mt_onnx_f64(b, 1), zero = mt_onnx_f64(b, 0);
    const value scale = ratio(b, along, MT_ONNX_F64), radius = MT_ONNX(b, "Max", scale, one);
    value centres = mt_onnx_cast(b, mt_onnx_unsqueeze(b, count_to(b, along.to), 1), MT_ONNX_F64);
    centres = MT_ONNX(b, "Mul", MT_ONNX(b, "Add", centres, half), scale);
    value first = MT_ONNX(b, "Add", MT_ONNX(b, "Sub", centres, radius), half);
    first = truncated(b, MT_ONNX(b, "Max", first, zero));
    const value taps = truncated(b, MT_ONNX(b, "Add", MT_ONNX(b, "Add", radius, radius), one));
    const value sources = MT_ONNX(b, "Add", first, count_to(b, taps));

    value distances = MT_ONNX(b, "Sub", mt_onnx_cast(b, sources, MT_ONNX_F64), centres);
    distances = MT_ONNX(b, "Div", MT_ONNX(b, "Abs", MT_ONNX(b, "Add", distances, half)), radius);
    value weights = MT_ONNX(b, "Max", MT_ONNX(b, "Sub", one, distances), zero);
    weights = MT_ONNX(b, "Where", MT_ONNX(b, "Less", sources, along.from), weights, zero);
    weights = MT_ONNX(b, "Div", weights, MT_ONNX(b, "ReduceSum", weights, MT_ONNX_I64S(b, 1)));
    weights = MT_ONNX(b, "Mul", weights, mt_onnx_f64(b, 1 << MT_FILTER_BITS));
    return (filter){at_most_last(b, sources, along),
                    mt_onnx_cast(b, MT_ONNX(b, "Add", weights, half), MT_ONNX_I32)};
}

/* Resizes the middle axis of u8 [3, from, other]. */
static value smooth(mt_onnx_builder *b, value x, axis along)
{
    const filter f = triangle_filter(b, along);
    x = mt_onnx_cast(b, MT_ONNX_ALONG(b, "Gather", 1, x, f.sources), MT_ONNX_I32);
    x = MT_ONNX(b, "MatMul", mt_onnx_unsqueeze(b, f.weights, 1), x);
    x = MT_ONNX(b, "Squeeze", x, MT_ONNX_I64S(b, 2));
    x = MT_ONNX(b, "Add", x, mt_onnx_i32(b, 1 << (MT_FILTER_BITS - 1)));
    x = MT_ONNX(b, "Div", x, mt_onnx_i32(b, 1 << MT_FILTER_BITS));
    return mt_onnx_cast(b, MT_ONNX(b, "Min", x, mt_onnx_i32(b, UINT8_MAX)), MT_ONNX_U8);
}

static value antialias(mt_onnx_builder *b, value rgb, axis down, axis across)
{
    value x = smooth(b, mt_onnx_transpose(b, rgb, "210"), across);
    x = smooth(b, mt_onnx_transpose(b, x, "021"), down);
    return MT_ONNX(b, "Mul", mt_onnx_cast(b, x, MT_ONNX_F32), mt_onnx_f32(b, MT_PIXEL_ONE));
}

static value padded(mt_onnx_builder *b, value size)
{
    const value multiple = mt_onnx_i64(b, MT_EVALUATION_PAD);
    const value beyond = MT_ONNX(b, "Add", size, mt_onnx_i64(b, MT_EVALUATION_PAD - 1));
    return MT_ONNX(b, "Mul", MT_ONNX(b, "Div", beyond, multiple), multiple);
}

static void add_bars(mt_onnx_builder *b, const mt_config *config, mt_onnx_image *image)
{
    image->size = MT_ONNX_I64S(b, config->eval.min_size, config->eval.min_size);
    if (!config->eval.square)
        image->size = MT_ONNX(b, "Min", padded(b, image->picture_size), image->size);
    const value both = MT_ONNX(b, "Sub", image->size, image->picture_size);
    image->corner = MT_ONNX(b, "Div", both, mt_onnx_i64(b, 2));
    const value none = MT_ONNX_I64S(b, 0, 0), after = MT_ONNX(b, "Sub", both, image->corner);
    const value pads = MT_ONNX_ALONG(b, "Concat", 0, none, image->corner, none, after);
    image->pixels = MT_ONNX(b, "Pad", image->pixels, pads, mt_onnx_f32(b, mt_fill_value(config)));
}

mt_onnx_image mt_onnx_load_image(mt_onnx_builder *b, const mt_config *config, value rgb)
{
    mt_onnx_scope(b, "resize");
    mt_onnx_image image = {.original_size = mt_onnx_sides(b, rgb, 0, 2)};
    image.size = image.picture_size = resized_size(b, config, image.original_size);

    axis axes[2];
    for (int i = 0; i < 2; i++)
        axes[i] =
            (axis){mt_onnx_item(b, image.original_size, 0, i), mt_onnx_item(b, image.size, 0, i)};
    const value planes = config->data.resize == MT_RESIZE_BILINEAR
                             ? bilinear(b, rgb, axes[0], axes[1])
                             : antialias(b, rgb, axes[0], axes[1]);
    image.pixels = mt_onnx_unsqueeze(b, planes, 0);
    if (config->data.letterbox) add_bars(b, config, &image);
    image.padded_size = padded(b, image.size);
    return image;
}
