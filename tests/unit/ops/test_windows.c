/* Windows cut from a pyramid: PATCHES, ROI_ALIGN, ROI_POOL and their gradients. */
#include "geometry.h"
#include "harness.h"

enum { IMAGES = 3 };

/* The first two are linear. The references name each link from a cell to a window's bin once, which
 * gives the forward result and its adjoint. */
typedef struct {
    int levels;
    array *maps[MT_MAX_LEVELS], *dmaps[MT_MAX_LEVELS];
    array *y, *dy;
} pyramid;

static pyramid random_pyramid(bench *b, mt_tensor finest, int levels, int capacity, int size,
                              const array *counts)
{
    pool *p = &b->pool;
    pyramid w = {.levels = levels};
    mt_tensor map = {b->dtype, IMAGES, finest.h, finest.w, finest.c};
    for (int l = 0; l < levels; l++, map.h = (map.h + 1) / 2, map.w = (map.w + 1) / 2) {
        w.maps[l] = random_array(p, map, -1, 1);
        w.dmaps[l] = zeros(p, map);
    }
    w.y = zeros(p, (mt_tensor){b->dtype, IMAGES * capacity, size, size, map.c});
    w.dy = random_array(p, w.y->shape, -1, 1);
    spoil_past_counts(p, w.dy, counts, capacity);
    return w;
}

static void connect(pyramid *w, int level, size_t cell, size_t bin, double weight, double error)
{
    for (size_t c = 0; c < (size_t)w->y->shape.c; c++) {
        const double x = w->maps[level]->v[cell + c], dy = w->dy->v[bin + c];
        add_term(w->y, bin + c, weight * x);
        add_term(w->dmaps[level], cell + c, weight * dy);
        w->y->error[bin + c] += error * fabs(x);
        w->dmaps[level]->error[cell + c] += error * fabs(dy);
    }
}

/* Runs the gradient without addends, with one on every second level, and with all. */
static void check_gradient(bench *b, const pyramid *w, op_case *c, int first_level)
{
    memcpy(c->expected, w->dmaps, sizeof w->dmaps);
    for (int l = 0; l < w->levels; l++)
        c->in[first_level + l] = NULL;
    check_op(b, c);
    for (int parity = 1; parity >= 0; parity--) {
        for (int l = parity; l < w->levels; l += 2) {
            c->in[first_level + l] = random_array(&b->pool, w->maps[l]->shape, -1, 1);
            add_terms(w->dmaps[l], c->in[first_level + l]);
        }
        check_op(b, c);
    }
}

static int positions(const array *map)
{
    return map->shape.h * map->shape.w;
}

static void connect_patch(pyramid *w, int n, int window, int position)
{
    int l = 0;
    while (position >= positions(w->maps[l]))
        position -= positions(w->maps[l++]);
    const array *map = w->maps[l];
    const int size = w->y->shape.h;
    for (int r = 0; r < size; r++)
        for (int s = 0; s < size; s++) {
            const int y = position / map->shape.w + r - size / 2;
            const int x = position % map->shape.w + s - size / 2;
            if (on_map(map, y, x))
                connect(w, l, offset(map, n, y, x, 0), offset(w->y, window, r, s, 0), 1, 0);
        }
}

/* Image 0 picks every anchor, image 1 some, image 2 none. */
static void check_patches(bench *b, mt_tensor finest, int levels, int anchors, int size)
{
    int total = 0;
    for (int l = 0; l < levels; l++)
        total += (((finest.h - 1) >> l) + 1) * (((finest.w - 1) >> l) + 1) * anchors;
    const int counts[IMAGES] = {total, total / 5, 0};
    pyramid w =
        random_pyramid(b, finest, levels, total, size, counts_array(&b->pool, IMAGES, counts));
    array *picks = random_array(&b->pool, mt_list(MT_I32, IMAGES, total, 1), -1, -1);
    for (int n = 0; n < IMAGES; n++)
        for (int slot = 0; slot < counts[n]; slot++) {
            const int pick = n == 0 ? slot : 5 * slot + below(&b->pool, 5);
            *item(picks, n, slot) = pick;
            connect_patch(&w, n, n * total + slot, pick / anchors);
        }
    op_case c = {.op = {.kind = MT_OP_PATCHES, .patches = {.anchors = anchors, .size = size}},
                 .in = {[MT_PATCHES_PICKS] = picks},
                 .expected = {array_of(&b->pool, w.y->shape, w.y->v)}}; /* copies are exact */
    memcpy(&c.in[MT_PATCHES_LEVELS], w.maps, sizeof w.maps);
    check_op(b, &c);

    c.op.kind = MT_OP_PATCHES_GRAD;
    for (int l = 0; l < levels; l++)
        c.op.patches.levels[l] = w.maps[l]->shape;
    c.in[MT_PATCHES_DY] = w.dy;
    check_gradient(b, &w, &c, MT_PATCHES_LEVELS);
}

static void patches_copy_and_their_grad_is_the_adjoint(void **state)
{
    bench *b = begin(state);
    check_patches(b, (mt_tensor){.h = 7, .w = 10, .c = 19}, MT_MAX_LEVELS, 3, 3);
    check_patches(b, (mt_tensor){.h = 3, .w = 2, .c = 259}, 2, 2, 3);
    check_patches(b, (mt_tensor){.h = 4, .w = 5, .c = 16}, 2, 2, 3);
    check_patches(b, (mt_tensor){.h = 5, .w = 4, .c = 32}, 1, 1, 1);
    check_patches(b, (mt_tensor){.h = 4, .w = 6, .c = 1}, 3, 2, 5);
}

/* Equation 1 of Lin et al. 2017, with torchvision's slack. */
static int level_of(const double *box, int finest_stride, int levels)
{
    const double level = floor(4 + log2(sqrt(side(box, 0) * side(box, 1)) / 224) + 1e-6);
    return (int)fmin(fmax(level - log2(finest_stride), 0), levels - 1);
}

/* Bilinear interpolation, as a tent over the cells. `slack` is how far fp32 may misplace the
 * sample along an axis, which moves the weights by as much. */
static void connect_sample(pyramid *w, int level, int n, size_t bin, const double at[2],
                           double share, double slack)
{
    const array *map = w->maps[level];
    if (at[0] < -1 || at[0] > map->shape.w || at[1] < -1 || at[1] > map->shape.h) return;
    const double x = fmin(fmax(at[0], 0), map->shape.w - 1);
    const double y = fmin(fmax(at[1], 0), map->shape.h - 1);
    for (int row = (int)(y - slack); row <= (int)(y + slack) + 1; row++)
        for (int column = (int)(x - slack); column <= (int)(x + slack) + 1; column++) {
            const double weight = fmax(1 - fabs(y - row), 0) * fmax(1 - fabs(x - column), 0);
            if (on_map(map, row, column))
                connect(w, level, offset(map, n, row, column, 0), bin, share * weight,
                        share * (2 * slack + roundings(4, weight)));
        }
}

/* An adaptive count is that of fp32, as rounding may carry a bin's size over a whole number. */
static int samples_per_bin(const mt_roi_attributes *roi, const double *edges, double stride)
{
    if (roi->samples != MT_ADAPTIVE_SAMPLES) return roi->samples;
    const double shift = roi->aligned ? 0.5 : 0;
    const double length = round_to(MT_F32, round_to(MT_F32, edges[2] / stride - shift) -
                                               round_to(MT_F32, edges[0] / stride - shift));
    return (int)ceil(round_to(MT_F32, fmax(length, roi->aligned ? 0 : 1) / roi->size));
}

static void connect_roi(pyramid *w, const mt_roi_attributes *roi, int n, int window,
                        const double *box)
{
    const int level = level_of(box, roi->finest_stride, w->levels);
    const double stride = roi->finest_stride << level;
    const double shift = roi->aligned ? 0.5 : 0, least = roi->aligned ? 0 : 1;
    const int across = samples_per_bin(roi, box, stride),
              down = samples_per_bin(roi, box + 1, stride);
    const double width = fmax(side(box, 0) / stride, least),
                 height = fmax(side(box, 1) / stride, least);
    const double slack =
        roundings(6, shift + fmax(fabs(box[0]) / stride + width, fabs(box[1]) / stride + height));
    for (int r = 0; r < roi->size * down; r++)
        for (int s = 0; s < roi->size * across; s++) {
            const double at[] = {box[0] / stride - shift + (s + 0.5) * width / (roi->size * across),
                                 box[1] / stride - shift + (r + 0.5) * height / (roi->size * down)};
            const size_t bin = offset(w->y, window, r / down, s / across, 0);
            connect_sample(w, level, n, bin, at, 1.0 / (across * down), slack);
        }
}

static void check_roi_align(bench *b, mt_roi_attributes roi, mt_tensor finest, int levels,
                            array *boxes, const int counts[IMAGES])
{
    const int capacity = boxes->shape.h;
    array *count_list = counts_array(&b->pool, IMAGES, counts);
    spoil_past_counts(&b->pool, boxes, count_list, capacity);
    pyramid w = random_pyramid(b, finest, levels, capacity, roi.size, count_list);
    for (int n = 0; n < IMAGES; n++)
        for (int i = 0; i < counts[n]; i++)
            connect_roi(&w, &roi, n, n * capacity + i, item(boxes, n, i));
    op_case c = {.op = {.kind = MT_OP_ROI_ALIGN, .roi = roi},
                 .in = {[MT_ROI_BOXES] = boxes, [MT_ROI_COUNTS] = count_list},
                 .expected = {w.y}};
    memcpy(&c.in[MT_ROI_LEVELS], w.maps, sizeof w.maps);
    check_op(b, &c);

    c.op.kind = MT_OP_ROI_ALIGN_GRAD;
    for (int l = 0; l < levels; l++)
        c.op.roi.levels[l] = w.maps[l]->shape;
    c.in[MT_ROI_DY] = w.dy;
    check_gradient(b, &w, &c, MT_ROI_LEVELS);
}

/* From a fraction of a cell to more than the coarsest level is for; many cross an edge. */
static array *scattered_boxes(pool *p, int capacity, mt_tensor finest, int stride, int levels)
{
    array *boxes = zeros(p, mt_list(MT_F32, IMAGES, capacity, 4));
    for (double *box = boxes->v; box < boxes->v + boxes->count; box += 4) {
        const double size = stride * exp2(below(p, 4) ? uniform(p, 3, 4.5 + levels) : -1);
        for (int axis = 0; axis < 2; axis++) {
            const double middle = uniform(p, -0.1, 1.1) * stride * (axis ? finest.h : finest.w);
            const double half = size * exp2(uniform(p, -2, 0));
            box[axis] = round_to(MT_F32, middle - half);
            box[axis + 2] = round_to(MT_F32, middle + half);
        }
    }
    return boxes;
}

static void roi_align_samples_and_its_grad_is_the_adjoint(void **state)
{
    bench *b = begin(state);
    const struct {
        int size, samples, stride, levels;
        int height, width, channels, capacity;
    } cases[] = {
        {7, 2, 4, 4, 51, 66, 3, 41},
        {7, 2, 8, 2, 13, 9, 67, 9},
        {7, 2, 4, 1, 6, 7, 256, 5},
        {2, 1, 16, 1, 1, 1, 531, 5},
        {3, 3, 2, MT_MAX_LEVELS, 17, 30, 16, 23},
        {MT_MAX_POOL_SIZE, MT_MAX_POOL_SAMPLES, 4, 2, 40, 33, 2, 5},
        {1, 1, 32, 1, 9, 11, 1, 30},
    };
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        const mt_roi_attributes roi = {
            .size = cases[i].size, .samples = cases[i].samples, .finest_stride = cases[i].stride};
        const mt_tensor finest = {
            .h = cases[i].height, .w = cases[i].width, .c = cases[i].channels};
        const int capacity = cases[i].capacity;
        check_roi_align(
            b, roi, finest, cases[i].levels,
            scattered_boxes(&b->pool, capacity, finest, cases[i].stride, cases[i].levels),
            (int[]){capacity / 2, 0, capacity});
    }
}

static void roi_align_and_its_grad_may_be_aligned_and_adaptive(void **state)
{
    bench *b = begin(state);
    const mt_tensor finest = {.h = 19, .w = 26, .c = 9};
    const mt_roi_attributes kinds[] = {
        {.size = 7, .samples = MT_ADAPTIVE_SAMPLES, .finest_stride = 4, .aligned = true},
        {.size = 3, .samples = MT_ADAPTIVE_SAMPLES, .finest_stride = 4},
        {.size = 3, .samples = 2, .finest_stride = 8, .aligned = true}};
    for (size_t i = 0; i < MT_COUNT(kinds); i++)
        check_roi_align(b, kinds[i], finest, 3,
                        scattered_boxes(&b->pool, 11, finest, kinds[i].finest_stride, 3),
                        (int[]){5, 0, 11});
}

static array *listed_boxes(pool *p, const double (*corners)[4], int count)
{
    array *boxes = zeros(p, mt_list(MT_F32, IMAGES, count, 4));
    for (size_t i = 0; i < boxes->count; i++)
        boxes->v[i] = round_to(MT_F32, corners[i / 4 % (size_t)count][i % 4]);
    return boxes;
}

static void roi_align_and_its_grad_treat_edges_as_detectron2_does(void **state)
{
    bench *b = begin(state);
    const double corners[][4] = {
        {0, 0, 604, 12},   /* 22 samples to a bin, over the whole map */
        {8, 0, 36, 28},    /* one sample to a bin, */
        {8, 0, 36.25, 28}, /* and two */
        {-4, -4, 24, 24},  /* the first sample is at -1 exactly, and counts */
        {-4.25, -4.25, 23.75, 23.75},
        {20, 4, 21, 5}, /* within one cell */
        {20, 4, 20, 9}, /* no width, so no samples */
        {5000, 10, 5050, 60},
    };
    enum { COUNT = MT_COUNT(corners) };
    const mt_roi_attributes roi = {
        .size = 7, .samples = MT_ADAPTIVE_SAMPLES, .finest_stride = 4, .aligned = true};
    check_roi_align(b, roi, (mt_tensor){.h = 8, .w = 151, .c = 5}, 2,
                    listed_boxes(&b->pool, corners, COUNT), (int[]){COUNT, 1, 0});
}

static void roi_align_and_its_grad_treat_edges_as_torchvision_does(void **state)
{
    bench *b = begin(state);
    const double corners[][4] = {
        {0, 0, 112, 112},      /* the least side for level 1, */
        {0, 0, 112, 111.9375}, /* and a little less */
        {0, 0, 448, 112},      /* likewise for level 2 */
        {0, 0, 448, 111.9375},
        {0, 0, 448, 448}, /* and level 3 */
        {0, 0, 448, 447.9375},
        {0, 0, 112, 111.9999}, /* within the slack of the formula */
        {-6, -6, 50, 50},      /* the first sample is at -1 exactly, and counts */
        {-6.25, -6.25, 49.75, 49.75},
        {106, 74, 162, 130}, /* the last sample is at the map's size exactly, and counts */
        {106.25, 74.25, 162.25, 130.25},
        {20, 20, 20, 20}, /* no area */
        {-900, -900, -800, -800},
        {5000, 10, 5050, 60},
        {-4000, -4000, 4100, 4100},
    };
    enum { COUNT = MT_COUNT(corners) };
    array *boxes = listed_boxes(&b->pool, corners, COUNT);
    check_roi_align(b, (mt_roi_attributes){.size = 7, .samples = 2, .finest_stride = 4},
                    (mt_tensor){.h = 32, .w = 40, .c = 5}, 4, boxes, (int[]){COUNT, 1, COUNT});
}

/* A sum kept in a 16-bit type would lose its small terms. */
static void roi_align_grad_sums_many_boxes_in_one_place(void **state)
{
    bench *b = begin(state);
    check_roi_align(b, (mt_roi_attributes){.size = 2, .samples = 2, .finest_stride = 4},
                    (mt_tensor){.h = 4, .w = 4, .c = 17}, 1,
                    grid_boxes(&b->pool, IMAGES, 512, 8, 8, 1), (int[]){512, 0, 0});
}

static void roi_align_and_its_grad_take_boxes_of_many_cells(void **state)
{
    bench *b = begin(state);
    const mt_tensor finest = {.h = 3, .w = 151, .c = 8};
    check_roi_align(b, (mt_roi_attributes){.size = 7, .samples = 2, .finest_stride = 4}, finest, 1,
                    scattered_boxes(&b->pool, 70, finest, 4, 4), (int[]){70, 3, 65});
}

/* Whether a bin of torchvision's roi_pool holds the cell. It multiplies in fp32, which may carry a
 * bin's edge over a whole number. */
static bool bin_holds(const double *edges, double stride, int bins, int bin, int cell)
{
    const double first = round(edges[0] / stride), last = round(edges[2] / stride);
    const double size = round_to(MT_F32, fmax(last - first + 1, 1) / bins);
    return cell >= first + floor(round_to(MT_F32, bin * size)) &&
           cell < first + ceil(round_to(MT_F32, (bin + 1) * size));
}

static void pool_bin(pyramid *w, array *winners, const mt_roi_attributes *roi, int n,
                     const double *box, int window, int r, int s)
{
    const int level = level_of(box, roi->finest_stride, w->levels);
    const double stride = roi->finest_stride << level;
    const array *map = w->maps[level];
    const size_t bin = offset(w->y, window, r, s, 0);
    for (int y = 0; y < map->shape.h; y++) {
        if (!bin_holds(box + 1, stride, roi->size, r, y)) continue;
        for (int x = 0; x < map->shape.w; x++) {
            if (!bin_holds(box, stride, roi->size, s, x)) continue;
            for (int c = 0; c < map->shape.c; c++) {
                const double value = map->v[offset(map, n, y, x, c)];
                if (winners->v[bin + c] >= 0 && !(value > w->y->v[bin + c]) && !isnan(value))
                    continue;
                w->y->v[bin + c] = value;
                winners->v[bin + c] = y * map->shape.w + x;
            }
        }
    }
    for (int c = 0; c < map->shape.c && winners->v[bin] >= 0; c++)
        add_term(w->dmaps[level], offset(map, n, 0, (int)winners->v[bin + c], c),
                 w->dy->v[bin + c]);
}

/* The maps are mostly negative, and on a coarse grid so that values tie; a few are not finite. */
static void check_roi_pool(bench *b, mt_roi_attributes roi, mt_tensor finest, int levels,
                           array *boxes, const int counts[IMAGES])
{
    pool *p = &b->pool;
    const int capacity = boxes->shape.h;
    array *count_list = counts_array(p, IMAGES, counts);
    spoil_past_counts(p, boxes, count_list, capacity);
    pyramid w = random_pyramid(b, finest, levels, capacity, roi.size, count_list);
    for (int l = 0; l < levels; l++)
        for (double *v = w.maps[l]->v; v < w.maps[l]->v + w.maps[l]->count; v++)
            *v = below(p, 100) ? rint(8 * *v) - 6 : below(p, 2) ? NAN : -INFINITY;
    array *winners = random_array(p, mt_with_dtype(w.y->shape, MT_I32), -1, -1);
    for (int n = 0; n < IMAGES; n++)
        for (int i = 0; i < counts[n]; i++)
            for (int bin = 0; bin < roi.size * roi.size; bin++)
                pool_bin(&w, winners, &roi, n, item(boxes, n, i), n * capacity + i, bin / roi.size,
                         bin % roi.size);
    op_case c = {.op = {.kind = MT_OP_ROI_POOL, .roi = roi},
                 .in = {[MT_ROI_BOXES] = boxes, [MT_ROI_COUNTS] = count_list},
                 .expected = {w.y}};
    memcpy(&c.in[MT_ROI_LEVELS], w.maps, sizeof w.maps);
    check_op(b, &c);
    c.op.roi.winners = true;
    c.expected[MT_ROI_OUT_WINNERS] = winners;
    check_op(b, &c);

    c.op.kind = MT_OP_ROI_POOL_GRAD;
    for (int l = 0; l < levels; l++)
        c.op.roi.levels[l] = w.maps[l]->shape;
    c.in[MT_ROI_WINNERS] = winners;
    c.in[MT_ROI_DY] = w.dy;
    check_gradient(b, &w, &c, MT_ROI_LEVELS);
}

static void roi_pool_takes_the_first_maximum_and_its_grad_goes_there(void **state)
{
    bench *b = begin(state);
    const struct {
        int size, stride, levels;
        int height, width, channels, capacity;
    } cases[] = {{6, 16, 1, 7, 9, 8, 5},
                 {3, 4, 3, 6, 5, 3, 35},
                 {2, 16, 1, 2, 3, 264, 3},
                 {MT_MAX_POOL_SIZE, 8, 1, 2, 2, 1, 2}};
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        const mt_roi_attributes roi = {.size = cases[i].size, .finest_stride = cases[i].stride};
        const mt_tensor finest = {
            .h = cases[i].height, .w = cases[i].width, .c = cases[i].channels};
        const int capacity = cases[i].capacity;
        check_roi_pool(
            b, roi, finest, cases[i].levels,
            scattered_boxes(&b->pool, capacity, finest, cases[i].stride, cases[i].levels),
            (int[]){capacity / 2, 0, capacity});
    }
}

static void roi_pool_and_its_grad_treat_edges_as_torchvision_does(void **state)
{
    bench *b = begin(state);
    const double corners[][4] = {
        {8, 8, 40, 40},   /* halves round away from zero, */
        {-8, -8, 24, 24}, /* also below it */
        {7.75, 7.75, 39.75, 39.75},
        {20, 20, 20, 20}, /* one cell in every bin */
        {0, 0, 80, 64},   /* the last row and column lie past the map */
        {-900, -900, -800, -800},
        {5000, 10, 5050, 60},
    };
    enum { COUNT = MT_COUNT(corners) };
    check_roi_pool(b, (mt_roi_attributes){.size = 7, .finest_stride = 16},
                   (mt_tensor){.h = 4, .w = 5, .c = 2}, 1, listed_boxes(&b->pool, corners, COUNT),
                   (int[]){COUNT, 1, 0});
}

static const struct CMUnitTest tests[] = {
    typed_op_test(patches_copy_and_their_grad_is_the_adjoint),
    typed_op_test(roi_align_samples_and_its_grad_is_the_adjoint),
    typed_op_test(roi_align_and_its_grad_treat_edges_as_torchvision_does),
    typed_op_test(roi_align_and_its_grad_may_be_aligned_and_adaptive),
    typed_op_test(roi_align_and_its_grad_treat_edges_as_detectron2_does),
    typed_op_test(roi_align_and_its_grad_take_boxes_of_many_cells),
    typed_op_test(roi_align_grad_sums_many_boxes_in_one_place),
    typed_op_test(roi_pool_takes_the_first_maximum_and_its_grad_goes_there),
    typed_op_test(roi_pool_and_its_grad_treat_edges_as_torchvision_does),
};
const topic window_topic = {tests, MT_COUNT(tests)};
