/* How far an op's results on a GPU may lie from the CPU's fp32 ones. */
#include "train/selftest.h"

#include "train/elements.h"

/* Shares of an output's largest number. Sums in another order and other exp and log functions cost
 * our kernels up to 2^8 roundings of fp32; a library's sums are far longer. */
#define KERNEL_LIMIT 0x1p-16
#define LIBRARY_LIMIT 0x1p-13
/* A library may store its result, and parts of it, in the compute type before it has finished. */
enum { LIBRARY_ROUNDINGS = 4 };

void mt_widen(float *to, const void *from, mt_tensor tensor)
{
    for (size_t i = 0; i < mt_elements(tensor); i++)
        to[i] = (float)mt_floating_element(tensor.dtype, from, i);
}

/* The relative error of rounding fp32 to the type. */
static double rounding_of(mt_dtype dtype)
{
    return dtype == MT_BF16 ? 0x1p-8 : dtype == MT_F16 ? 0x1p-11 : 0;
}

bool mt_deviation_exceeds(mt_deviation a, mt_deviation b)
{
    const double share_a = a.error ? a.error / a.limit : 0,
                 share_b = b.error ? b.error / b.limit : 0;
    return share_a != share_b ? share_a > share_b : a.limit > b.limit;
}

/* The share of them that differ, which must be none. */
static mt_deviation compare_bits(mt_tensor tensor, const char *actual, const char *expected)
{
    const size_t size = mt_dtype_size(tensor.dtype);
    mt_deviation found = {0};
    for (size_t at = 0; at < mt_tensor_bytes(tensor); at += size) {
        found.error += memcmp(actual + at, expected + at, size) != 0;
        found.telling |= memcmp(expected + at, &(uint64_t){0}, size) != 0;
    }
    if (found.error) found.error /= (double)mt_elements(tensor);
    return found;
}

/* The largest difference beyond what storing a number in its type explains, as a share of the
 * largest expected number. */
static mt_deviation compare_floats(const mt_op *op, bool tf32, mt_tensor tensor, const void *actual,
                                   const void *expected)
{
    const bool library = mt_op_flops(op) > 0;
    const mt_dtype coarsest = library ? op->in[0].dtype : tensor.dtype;
    const mt_dtype wide = tensor.dtype == MT_F64 ? MT_F64 : MT_F32;
    const double storing = rounding_of(tensor.dtype);
    const double subnormal_step = coarsest == MT_F16 ? 0x1p-24 : 0;
    /* Tensor cores cut fp32 to TF32's 10 bits without rounding. */
    const double computing = tf32 ? 0x1p-10 : rounding_of(coarsest);

    double largest = 0, worst = 0;
    for (size_t i = 0; i < mt_elements(tensor); i++) {
        const double want = mt_floating_element(wide, expected, i), size = fabs(want);
        const double off = fabs(mt_floating_element(tensor.dtype, actual, i) - want) -
                           storing * size - subnormal_step;
        if (!(off <= worst)) worst = isnan(off) ? INFINITY : off;
        if (size > largest && isfinite(size)) largest = size;
    }
    return (mt_deviation){worst ? worst / largest : 0,
                          library ? LIBRARY_LIMIT + LIBRARY_ROUNDINGS * computing : KERNEL_LIMIT,
                          largest > 0};
}

/* One image's part of the outputs of PROPOSALS or DETECTIONS. */
typedef struct {
    const mt_box *boxes;
    const float *scores;
    const int32_t *labels; /* NULL for proposals */
    int count;
} box_list;

static box_list list_of(const mt_op *op, void *const *out, int boxes, int image)
{
    _Static_assert((int)MT_PROPOSALS_OUT_BOXES == (int)MT_DETECT_OUT_BOXES &&
                       (int)MT_PROPOSALS_OUT_LOGITS == (int)MT_DETECT_OUT_SCORES,
                   "both lists begin alike");
    const bool labelled = op->kind == MT_OP_DETECTIONS;
    const size_t first = (size_t)image * (size_t)op->out[0].h;
    return (box_list){
        (const mt_box *)out[boxes] + first, (const float *)out[MT_DETECT_OUT_SCORES] + first,
        labelled ? (const int32_t *)out[MT_DETECT_OUT_LABELS] + first : NULL,
        ((const int32_t *)out[labelled ? MT_DETECT_OUT_COUNTS : MT_PROPOSALS_OUT_COUNTS])[image]};
}

/* Falling scores up to the count, and zeros after it. */
static bool is_well_formed(box_list list, int capacity)
{
    for (int i = 0; i < capacity; i++) {
        const mt_box box = list.boxes[i];
        const bool blank = !box.x1 && !box.y1 && !box.x2 && !box.y2 && !list.scores[i] &&
                           !(list.labels && list.labels[i]);
        if (blank != (i >= list.count)) return false;
        if (i > 0 && !blank && !(list.scores[i] <= list.scores[i - 1])) return false;
    }
    return list.count >= 0 && list.count <= capacity;
}

static bool near(float a, float b, float scale)
{
    return fabsf(a - b) <= KERNEL_LIMIT * scale;
}

static int missing_from(box_list list, box_list wanted)
{
    int missing = 0;
    for (int w = 0; w < wanted.count; w++) {
        const mt_box b = wanted.boxes[w];
        const float extent = 1 + fmaxf(b.x2, b.y2);
        bool found = false;
        for (int i = 0; i < list.count && !found; i++) {
            const mt_box a = list.boxes[i];
            found = near(list.scores[i], wanted.scores[w], fabsf(wanted.scores[w])) &&
                    near(a.x1, b.x1, extent) && near(a.y1, b.y1, extent) &&
                    near(a.x2, b.x2, extent) && near(a.y2, b.y2, extent) &&
                    (!list.labels || list.labels[i] == wanted.labels[w]);
        }
        missing += !found;
    }
    return missing;
}

/* The last bit of an exp can reorder two scores or tip an overlap past its threshold, so these are
 * compared as sets: the error is the share of boxes that the other side lacks. */
static mt_deviation compare_lists(const mt_op *op, int output, void *const *actual,
                                  void *const *expected)
{
    enum { ONE_IN = 32 };
    int boxes = 0, missing = 0;
    for (int image = 0; image < op->out[0].n; image++) {
        const box_list a = list_of(op, actual, output, image);
        const box_list b = list_of(op, expected, output, image);
        if (!is_well_formed(a, op->out[0].h)) return (mt_deviation){INFINITY, 1.0 / ONE_IN, true};
        boxes += mt_max_int(a.count, b.count);
        missing += mt_max_int(missing_from(a, b), missing_from(b, a));
    }
    return (mt_deviation){missing ? (double)missing / boxes : 0, 1.0 / ONE_IN, boxes > 0};
}

mt_deviation mt_selftest_compare(const mt_op *op, bool tf32, void *const *actual,
                                 void *const *expected)
{
    if (op->kind == MT_OP_PROPOSALS || op->kind == MT_OP_DETECTIONS) {
        const mt_deviation found = compare_lists(op, MT_DETECT_OUT_BOXES, actual, expected);
        if (op->out[MT_DETECT_OUT_RESIZED].dtype == MT_ABSENT) return found;
        const mt_deviation resized = compare_lists(op, MT_DETECT_OUT_RESIZED, actual, expected);
        return mt_deviation_exceeds(resized, found) ? resized : found;
    }
    mt_deviation worst = {0};
    bool telling = false;
    for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
        const mt_tensor out = op->out[o];
        if (out.dtype == MT_ABSENT) continue;
        const mt_deviation found = out.dtype == MT_I32 || out.dtype == MT_I64 || mt_is_wire_op(op)
                                       ? compare_bits(out, actual[o], expected[o])
                                       : compare_floats(op, tf32, out, actual[o], expected[o]);
        if (mt_deviation_exceeds(found, worst)) worst = found;
        telling |= found.telling;
    }
    worst.telling = telling;
    return worst;
}
