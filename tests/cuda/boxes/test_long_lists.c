/* The kernels on boxes, at lengths that take every pass of the selection and several chunks of
 * suppression. The simulator shares the host's expf and logf, so they must give exactly what the
 * CPU back end gives. MTRAIN_LONG=1 adds R50-FPN's sizes and the limits of the config. */
#include "geometry.h"
#include "harness.h"

#include "cpu/cpu.h"
#include "device/gpu.h"

#include <stdlib.h>

static const mt_image_info infos[] = {{800, 1333, 480, 640, 7, {0}},
                                      {700, 900, 1400, 1800, 1ULL << 40, {0}}};

static array *image_infos(pool *p, int images)
{
    return struct_array(p, infos, (size_t)images * sizeof *infos);
}

/* Leaves the CPU's outputs in c->expected, with no error allowed. */
static void solve_on_cpu(bench *b, op_case *c)
{
    b->backend = mt_cpu_backend();
    open_device(b, 1);
    prepare(b, c);
    close_device(b);
    for (int o = 0; o < MT_MAX_OUTPUTS && c->op.out[o].dtype != MT_ABSENT; o++) {
        array *anything = c->expected[o] = zeros(&b->pool, c->op.out[o]);
        for (size_t i = 0; i < anything->count; i++)
            anything->error[i] = INFINITY;
    }
    check_op(b, c);
    for (int o = 0; o < MT_MAX_OUTPUTS && c->expected[o]; o++)
        c->expected[o] = array_of(&b->pool, c->op.out[o], c->actual[o]->v);
}

static void check_against_cpu(bench *b, op_case *c)
{
    solve_on_cpu(b, c);
    b->backend = mt_gpu_backend();
    open_device(b, 1);
    kernel *k = prepare(b, c);
    buffer *in[MT_MAX_INPUTS] = {0}, *out[MT_MAX_OUTPUTS] = {0};
    for (int i = 0; i < MT_MAX_INPUTS; i++)
        if (c->in[i]) upload(b, in[i] = new_buffer(b, c->op.in[i]), c->in[i]);
    for (int o = 0; o < MT_MAX_OUTPUTS && c->expected[o]; o++)
        out[o] = new_buffer(b, c->op.out[o]);
    launch(b, k, in, out);
    for (int o = 0; o < MT_MAX_OUTPUTS && c->expected[o]; o++)
        check_buffer(b, out[o], c->expected[o]);
    close_device(b);
}

static bench *begin_long(void **state)
{
    const char *wanted = getenv("MTRAIN_LONG");
    if (!wanted || strcmp(wanted, "1") != 0) skip();
    return begin(state);
}

typedef struct {
    int images, levels, height, width; /* of the finest map */
    int distinct;                      /* logits to choose from; 0 for no ties */
    int pre_nms, post_nms;
} pyramid_case;

static array *pyramid_anchors(bench *b, pyramid_case s)
{
    op_case c = {.op = {.kind = MT_OP_ANCHORS, .anchors = {.levels = s.levels, .anchors = 3}}};
    for (int l = 0; l < s.levels; l++) {
        const float r = (float)(16 << l);
        c.op.anchors.level[l] =
            (mt_anchor_level){((s.height - 1) >> l) + 1,
                              ((s.width - 1) >> l) + 1,
                              4 << l,
                              4 << l,
                              {{-r, -r, r, r}, {-r, -r / 2, r, r / 2}, {-r / 2, -r, r / 2, r}}};
    }
    check_against_cpu(b, &c);
    return c.expected[0];
}

static void check_proposals(bench *b, pyramid_case s)
{
    pool *p = &b->pool;
    op_case c = {.op = {.kind = MT_OP_PROPOSALS,
                        .proposals = {3, s.pre_nms, s.post_nms, 0.7F, .min_side = 14}},
                 .in = {pyramid_anchors(b, s), image_infos(p, s.images)}};
    for (int l = 0; l < s.levels; l++) {
        const mt_tensor shape = {MT_F32, s.images, ((s.height - 1) >> l) + 1,
                                 ((s.width - 1) >> l) + 1, 16};
        array *map = c.in[MT_PROPOSALS_LEVELS + l] = random_array(p, shape, -0.2, 0.2);
        for (size_t i = 0; i < map->count && s.distinct; i++)
            if (i % 16 < 3) map->v[i] = 1 + 0x1p-23 * below(p, s.distinct);
    }
    check_against_cpu(b, &c);
    assert_true(c.expected[MT_PROPOSALS_OUT_COUNTS]->v[0] > 0);
}

static void proposals_select_among_many_anchors(void **state)
{
    bench *b = begin(state);
    const int distinct[] = {0, 1, 3, 5000};
    for (size_t i = 0; i < MT_COUNT(distinct); i++)
        check_proposals(b, (pyramid_case){2, 3, 41, 53, distinct[i], 300, 400});
}

static void proposals_suppress_across_chunks(void **state)
{
    bench *b = begin(state);
    check_proposals(b, (pyramid_case){1, 2, 27, 31, 0, 2400, 3000});
    check_proposals(b, (pyramid_case){1, 1, 27, 31, 1, 2400, 100}); /* full before the second */
}

static void proposals_at_full_size(void **state)
{
    bench *b = begin_long(state);
    check_proposals(b, (pyramid_case){2, 5, 200, 336, 0, 2000, 2000});
    check_proposals(b, (pyramid_case){1, 5, 200, 336, 2, 2000, 2000});
    check_proposals(b, (pyramid_case){2, 1, 100, 210, 0, 12000, 2000}); /* as many as C4 has */
    check_proposals(b, (pyramid_case){1, 2, 80, 90, 0, 16384, 16384});
}

static void check_detections(bench *b, int images, int boxes, int classes, int limit,
                             float threshold)
{
    pool *p = &b->pool;
    const mt_tensor rows = {MT_F32, images * boxes, 1, 1, 5 * classes};
    op_case c = {.op = {.kind = MT_OP_DETECTIONS,
                        .detect = {classes, limit, {10, 5}, threshold, 0.5F, 8, false, true}},
                 .in = {random_array(p, rows, -3, 3), grid_boxes(p, images, boxes, 700, 200, 1),
                        counts_array(p, images, (int[]){boxes, boxes / 3}),
                        image_infos(p, images)}};
    check_against_cpu(b, &c);
    assert_true(c.expected[MT_DETECT_OUT_COUNTS]->v[0] > 0);
}

static void detections_select_and_suppress_long_lists(void **state)
{
    bench *b = begin(state);
    check_detections(b, 2, 2100, 2, 2000, 0);
    check_detections(b, 2, 70, 67, 50, 0);
}

static void detections_at_full_size(void **state)
{
    bench *b = begin_long(state);
    check_detections(b, 2, 1000, 81, 100, 0.05F);
    check_detections(b, 1, 1000, 1204, 300, 0.002F);
    check_detections(b, 1, 1000, 300, 4096, 0);
    check_detections(b, 1, 16384, 2, 4096, 0);
}

static void check_matches_and_picks(bench *b, pyramid_case s, int truths, int samples)
{
    pool *p = &b->pool;
    op_case match = {
        .op = {.kind = MT_OP_MATCH, .match = {0.7F, 0.3F, true}},
        .in = {[MT_PAIR_BOXES] = pyramid_anchors(b, s),
               [MT_PAIR_TRUTH] = grid_boxes(p, s.images, truths, 4 * s.height, 64, 1),
               [MT_PAIR_TRUTH_COUNTS] = counts_array(p, s.images, (int[]){truths, 3})}};
    check_against_cpu(b, &match);
    op_case sample = {
        .op = {.kind = MT_OP_SAMPLE, .sample = {samples, samples / 2, 11, MT_RANDOM_ANCHORS}},
        .in = {match.expected[0], image_infos(p, s.images)}};
    check_against_cpu(b, &sample);
    assert_true(sample.expected[MT_LIST_OUT_COUNTS]->v[1] == samples);
}

static void anchors_are_matched_and_sampled(void **state)
{
    check_matches_and_picks(begin(state), (pyramid_case){2, 3, 41, 53, 0, 0, 0}, 300, 600);
}

static void anchors_are_matched_and_sampled_at_full_size(void **state)
{
    bench *b = begin_long(state);
    check_matches_and_picks(b, (pyramid_case){2, 5, 200, 336, 0, 0, 0}, 2000, 4096);
}

/* More rows than the grid has warps, and a loss scale. */
static void box_loss_strides_over_many_rows(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    enum { ROWS = 4200, CLASSES = 3 };
    const mt_pass_controls controls = {.loss_scale = 1024};
    op_case c = {
        .op = {.kind = MT_OP_BOX_LOSS,
               .loss = {MT_F32, CLASSES, 1.0F / 9, .background_last = false}},
        .in = {[MT_LOSS_SCORES] = random_array(p, (mt_tensor){MT_F32, ROWS, 1, 1, 16}, -2, 2),
               [MT_LOSS_LABELS] = random_array(p, mt_list(MT_I32, 1, ROWS, 1), -1, CLASSES - 1),
               [MT_LOSS_DELTAS] = random_array(p, mt_list(MT_F32, 1, ROWS, 4), -2, 2),
               [MT_LOSS_CONTROLS] = struct_array(p, &controls, sizeof controls)}};
    check_against_cpu(b, &c);
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[] = {
        op_test(proposals_select_among_many_anchors),
        op_test(proposals_suppress_across_chunks),
        op_test(proposals_at_full_size),
        op_test(detections_select_and_suppress_long_lists),
        op_test(detections_at_full_size),
        op_test(anchors_are_matched_and_sampled),
        op_test(anchors_are_matched_and_sampled_at_full_size),
        op_test(box_loss_strides_over_many_rows),
    };
    bench b = {.backend = mt_cpu_backend(), .is_gpu = true, .checks_bounds = true};
    for (size_t i = 0; i < MT_COUNT(tests); i++)
        tests[i].initial_state = &b;
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
