/* What mt_op_infer refuses. The shapes that it gives are checked with each op's results. */
#include "harness.h"

#include "math/update.h"

static mt_tensor f32(int n, int h, int w, int c)
{
    return (mt_tensor){MT_F32, n, h, w, c};
}

static void check_refusal(mt_op valid, mt_op changed, const char *change)
{
    mt_error err;
    assert_ok(mt_op_infer(&valid, &err));
    if (mt_op_infer(&changed, &err) != MT_ERR_INTERNAL)
        fail_msg("%s accepts %s", mt_op_name(valid.kind), change);
    assert_contains(err.message, mt_op_name(valid.kind), "do not fit");
}

/* The op is accepted as it is, and refused after the one change. */
#define assert_refuses(op, field, value)                                                           \
    do {                                                                                           \
        mt_op changed = (op);                                                                      \
        changed.field = (value);                                                                   \
        check_refusal((op), changed, #field " = " #value);                                         \
    } while (0)

static void infer_refuses_convs_that_do_not_fit(void **state)
{
    (void)state;
    const mt_tensor x = f32(2, 9, 8, 4), filter = f32(6, 3, 3, 4), y = f32(2, 5, 4, 6);
    const mt_conv_attributes a = {.stride = 2, .pad = 1, .x = x, .filter = filter};
    const mt_op conv = {MT_OP_CONV, .conv = a, .in = {x, filter, mt_vector(MT_F32, 6), y}};
    assert_refuses(conv, in[MT_CONV_FILTER].c, 5);
    assert_refuses(conv, in[MT_CONV_FILTER].dtype, MT_BF16);
    assert_refuses(conv, in[MT_CONV_BIAS].c, 4);
    assert_refuses(conv, in[MT_CONV_BIAS].dtype, MT_BF16);
    assert_refuses(conv, in[MT_CONV_ADDEND].h, 4);
    assert_refuses(conv, in[MT_CONV_ADDEND].dtype, MT_BF16);
    const mt_op bare = {MT_OP_CONV, .conv = a, .in = {x, filter}};
    assert_refuses(bare, in[MT_CONV_FILTER].w, 11);
    assert_refuses(bare, in[MT_CONV_COUNTS], mt_vector(MT_I32, 3));

    const mt_op data = {MT_OP_CONV_DATA_GRAD, .conv = a, .in = {y, filter, x}};
    assert_refuses(data, in[MT_DATA_GRAD_DY].w, 5);
    assert_refuses(data, in[MT_DATA_GRAD_FILTER].n, 5);
    assert_refuses(data, in[MT_DATA_GRAD_ADDEND].c, 6);
    const mt_op weights = {MT_OP_CONV_FILTER_GRAD, .conv = a, .in = {y, x}};
    assert_refuses(weights, in[MT_FILTER_GRAD_X].n, 1);
    assert_refuses(weights, conv.stride, 1);

    const mt_op fold = {MT_OP_FOLD, .fold = {filter, 0}, .in = {f32(2, 3, 3, 3), f32(4, 3, 3, 3)}};
    assert_refuses(fold, in[MT_FOLD_WEIGHTS + 1].n, 5);
    assert_refuses(fold, fold.filter.h, 1);
    assert_refuses(fold, fold.filter.w, 1);
    assert_refuses(fold, fold.filter.c, 2);
}

static void infer_refuses_maps_that_do_not_fit(void **state)
{
    (void)state;
    const mt_tensor x = f32(2, 6, 8, 4), channels = mt_vector(MT_F32, 4);
    const mt_op normalize = {MT_OP_NORMALIZE, .normalize = {.dtype = MT_F32, .channels = 3},
                             .in = {{MT_U16, 1, 4, 4, 3}, mt_vector(MT_U8, sizeof(mt_image_info))}};
    assert_refuses(normalize, normalize.channels, 2);
    assert_refuses(normalize, in[MT_NORMALIZE_PIXELS].c, 4);
    const mt_op norm = {MT_OP_BATCH_NORM, .in = {x, channels, channels, x}};
    assert_refuses(norm, in[MT_NORM_GAMMA].c, 3);
    assert_refuses(norm, in[MT_NORM_ADDEND].n, 1);
    const mt_op norm_grad = {MT_OP_BATCH_NORM_GRAD, .in = {x, x, channels, channels, channels}};
    assert_refuses(norm_grad, in[MT_NORM_GRAD_DY].h, 5);
    const mt_op add = {MT_OP_ADD, .in = {x, x}}, relu_grad = {MT_OP_RELU_GRAD, .in = {x, x}};
    assert_refuses(add, in[1].dtype, MT_I64);
    assert_refuses(add, in[1].w, 1);
    assert_refuses(relu_grad, in[MT_GRAD_FORWARD].c, 1);
    const mt_op max_pool = {MT_OP_MAX_POOL, .pool = {3, 2, 1, 0}, .in = {x}};
    assert_refuses(max_pool, pool.pad, 2);
    assert_refuses(max_pool, pool.size, 9);
    const mt_op pool_grad = {MT_OP_MAX_POOL_GRAD, .pool = {3, 2, 1, 0}, .in = {f32(2, 3, 4, 4), x}};
    assert_refuses(pool_grad, in[MT_GRAD_DY].h, 4);
    const mt_op upsample_grad = {MT_OP_UPSAMPLE_GRAD, .in = {x}};
    assert_refuses(upsample_grad, in[0].h, 5);
    assert_refuses(upsample_grad, in[0].w, 7);
}

static void infer_refuses_lists_that_do_not_fit(void **state)
{
    (void)state;
    const mt_tensor boxes = f32(2, 18, 1, 4), truth = f32(2, 5, 1, 4);
    const mt_tensor counts = mt_vector(MT_I32, 2), matches = mt_list(MT_I32, 2, 18, 1);
    const mt_tensor infos = mt_vector(MT_U8, 2 * sizeof(mt_image_info));
    const mt_op anchors = {MT_OP_ANCHORS, .anchors = {1, 3, {{.height = 2, .width = 3}}}};
    assert_refuses(anchors, anchors.levels, MT_MAX_LEVELS + 1);
    assert_refuses(anchors, anchors.anchors, MT_MAX_ANCHORS + 1);
    const mt_op proposals = {MT_OP_PROPOSALS, .proposals = {3, 10, 10, 0.7F, .min_side = 1},
                             .in = {f32(1, 18, 1, 4), infos, f32(2, 2, 3, 15)}};
    assert_refuses(proposals, in[MT_PROPOSALS_ANCHORS].h, 17);
    assert_refuses(proposals, in[MT_PROPOSALS_LEVELS].c, 14);
    assert_refuses(proposals, in[MT_PROPOSALS_LEVELS].dtype, MT_BF16);
    const mt_op append = {MT_OP_APPEND_BOXES, .in = {boxes, counts, truth, counts}};
    assert_refuses(append, in[MT_PAIR_BOXES].n, 1);
    const mt_op match = {MT_OP_MATCH, .in = {boxes, counts, truth, counts}};
    assert_refuses(match, in[MT_PAIR_BOXES].n, 3);
    const mt_op sample = {MT_OP_SAMPLE, .sample = {.samples = 8, .positives = 8},
                          .in = {matches, infos}};
    assert_refuses(sample, sample.positives, 9);
    const mt_op targets = {MT_OP_TARGETS, .in = {mt_list(MT_I32, 2, 8, 1), matches, boxes, truth,
                                                 mt_list(MT_I32, 2, 5, 1)}};
    assert_refuses(targets, in[MT_TARGETS_BOXES].h, 17);

    const mt_tensor scores = f32(36, 1, 1, 15);
    mt_op loss = {MT_OP_BOX_LOSS, .loss = {MT_F32, 3, 1, .background_last = false},
                  .in = {scores, matches, boxes}};
    assert_refuses(loss, loss.logits, 4);
    assert_refuses(loss, in[MT_LOSS_SCORES].dtype, MT_BF16);
    loss.kind = MT_OP_RPN_LOSS;
    loss.in[MT_LOSS_PICKS] = matches;
    assert_refuses(loss, in[MT_LOSS_SCORES].n, 35);
    const mt_op detect = {MT_OP_DETECTIONS, .detect = {.classes = 3, .limit = 5},
                          .in = {scores, boxes, counts, infos}};
    assert_refuses(detect, detect.classes, 4);
    assert_refuses(detect, in[MT_DETECT_SCORES].c, 11);
    assert_refuses(detect, in[MT_DETECT_BOXES].h, 17);
}

static void infer_refuses_windows_that_do_not_fit(void **state)
{
    (void)state;
    const mt_tensor fine = f32(2, 8, 8, 4), coarse = f32(2, 4, 4, 4);
    mt_op patches = {MT_OP_PATCHES, .patches = {3, 3, {fine, coarse}},
                     .in = {mt_list(MT_I32, 2, 5, 1), fine, coarse}};
    assert_refuses(patches, patches.size, 2);
    assert_refuses(patches, in[MT_PATCHES_LEVELS].dtype, MT_ABSENT);
    assert_refuses(patches, in[MT_PATCHES_LEVELS + 1].c, 5);
    patches.kind = MT_OP_PATCHES_GRAD;
    patches.in[MT_PATCHES_DY] = f32(10, 3, 3, 4);
    assert_refuses(patches, in[MT_PATCHES_LEVELS + 1].h, 8);

    mt_op roi = {MT_OP_ROI_ALIGN, .roi = {7, 2, 4, {fine, coarse}, false},
                 .in = {f32(2, 5, 1, 4), mt_vector(MT_I32, 2), fine, coarse}};
    assert_refuses(roi, roi.size, MT_MAX_POOL_SIZE + 1);
    assert_refuses(roi, roi.samples, MT_MAX_POOL_SAMPLES + 1);
    assert_refuses(roi, in[MT_ROI_LEVELS + 1].n, 1);
    assert_refuses(roi, in[MT_ROI_LEVELS + 1].dtype, MT_BF16);
    roi.kind = MT_OP_ROI_ALIGN_GRAD;
    roi.in[MT_ROI_DY] = f32(10, 7, 7, 4);
    assert_refuses(roi, in[MT_ROI_LEVELS].w, 4);
}

static void infer_refuses_sums_that_do_not_fit(void **state)
{
    (void)state;
    const mt_op accumulate = {MT_OP_ACCUMULATE, .accumulate = {{MT_I64, 4, 3, 3, 5}, 2, 1, 100},
                              .in = {f32(6, 3, 3, 5), [MT_ACCUMULATE_CONTROLS] = mt_vector(
                                                          MT_U8, sizeof(mt_pass_controls))}};
    assert_refuses(accumulate, accumulate.first_row, 3);
    assert_refuses(accumulate, accumulate.sums.c, 6);
    assert_refuses(accumulate, accumulate.sums.h, 1);
    assert_refuses(accumulate, accumulate.sums.w, 1);
    assert_refuses(accumulate, in[MT_ACCUMULATE_GRADIENT].dtype, MT_BF16);
    mt_op op = {MT_OP_CHUNK_SQUARES,
                .in = {mt_vector(MT_I64, MT_CHUNK), mt_vector(MT_U8, MT_CHUNK / MT_GRANULE)}};
    assert_refuses(op, in[MT_UPDATE_SUMS].c, MT_CHUNK + 1);
    op.kind = MT_OP_UPDATE;
    op.in[MT_UPDATE_RULE] = mt_vector(MT_U8, sizeof(mt_update_rule));
    assert_refuses(op, in[MT_UPDATE_SUMS].c, MT_CHUNK + 1);
    assert_refuses(op, in[MT_UPDATE_GROUPS].c, 1);
}

static void infer_refuses_messages_that_do_not_fit(void **state)
{
    (void)state;
    enum { BYTES = 768 };
    const mt_tensor sums = mt_vector(MT_I64, MT_CHUNK);
    const mt_op pack = {MT_OP_PACK, .pack = {.wire = MT_WIRE_SIGNS},
                        .in = {sums, mt_vector(MT_F32, MT_CHUNK)}};
    assert_refuses(pack, pack.wire, MT_WIRE_BF16);
    assert_refuses(pack, in[MT_PACK_SUMS].dtype, MT_BF16);
    assert_refuses(pack, in[MT_PACK_RESIDUAL], (mt_tensor){0});
    assert_refuses(pack, in[MT_PACK_RESIDUAL].c, 2 * MT_CHUNK);
    const mt_op signs = {MT_OP_UNPACK, .pack = {MT_WIRE_SIGNS, sums},
                         .in = {mt_vector(MT_U8, 3 * BYTES)}};
    assert_refuses(signs, in[0].c, 0);
    assert_refuses(signs, in[0].c, 3 * BYTES - 12);
    assert_refuses(signs, pack.sums.c, 0);
    assert_refuses(signs, pack.sums.c, MT_CHUNK / 2);
    const mt_op halves = {MT_OP_UNPACK, .pack = {MT_WIRE_BF16, sums},
                          .in = {mt_vector(MT_BF16, MT_CHUNK)}};
    assert_refuses(halves, in[0].c, 2 * MT_CHUNK);
    assert_refuses(halves, in[0].dtype, MT_F16);
}

static void ops_have_distinct_names(void **state)
{
    (void)state;
    for (int kind = 0; kind < MT_OP_COUNT; kind++) {
        assert_non_null(mt_op_name((mt_op_kind)kind));
        for (int other = 0; other < kind; other++)
            assert_string_not_equal(mt_op_name((mt_op_kind)kind), mt_op_name((mt_op_kind)other));
    }
}

static void only_convs_count_flops(void **state)
{
    (void)state;
    mt_error err;
    const mt_tensor x = f32(2, 9, 8, 4), filter = f32(6, 3, 3, 4), y = f32(2, 5, 4, 6);
    const mt_conv_attributes a = {.stride = 2, .pad = 1, .x = x, .filter = filter};
    mt_op ops[] = {{MT_OP_RELU, .in = {x}},
                   {MT_OP_CONV, .conv = a, .in = {x, filter}},
                   {MT_OP_CONV_DATA_GRAD, .conv = a, .in = {y, filter}},
                   {MT_OP_CONV_FILTER_GRAD, .conv = a, .in = {y, x}}};
    for (size_t i = 0; i < MT_COUNT(ops); i++) {
        assert_ok(mt_op_infer(&ops[i], &err));
        assert_int_equal((int)mt_op_flops(&ops[i]), i ? 2 * (2 * 5 * 4 * 6) * (3 * 3 * 4) : 0);
    }
}

static void infer_refuses_operands_of_the_other_heads_that_do_not_fit(void **state)
{
    (void)state;
    const mt_tensor x = f32(6, 4, 4, 8), masks = f32(6, 4, 4, 1), map = f32(2, 5, 7, 8);
    const mt_tensor boxes = mt_list(MT_F32, 2, 3, 4), labels = mt_list(MT_I32, 2, 3, 1);
    const mt_tensor counts = mt_vector(MT_I32, 2);
    const mt_tensor infos = mt_list(MT_U8, 2, 1, sizeof(mt_image_info));
    const mt_op bias = {MT_OP_BIAS, .in = {x, mt_vector(MT_F32, 8)}};
    assert_refuses(bias, in[MT_BIAS_BIAS].c, 4);
    const mt_op dropout = {MT_OP_DROPOUT, .dropout = {.rate = 0.5F}, .in = {x, infos}};
    assert_refuses(dropout, dropout.rate, 1);
    assert_refuses(dropout, in[MT_DROPOUT_X].n, 5);
    const mt_op average = {MT_OP_AVERAGE_POOL_GRAD, .average = {x}, .in = {f32(6, 1, 1, 8)}};
    assert_refuses(average, in[MT_GRAD_DY].n, 2);
    const mt_op maxima = {MT_OP_ROI_POOL, .roi = {.size = 4}, .in = {boxes, counts, map}};
    assert_refuses(maxima, roi.size, MT_MAX_POOL_SIZE + 1);
    const mt_op winnings = {MT_OP_ROI_POOL_GRAD, .roi = {.size = 4, .levels = {map}},
                            .in = {boxes, mt_with_dtype(x, MT_I32), [MT_ROI_DY] = x}};
    assert_refuses(winnings, in[MT_ROI_WINNERS], counts);
    const mt_op results = {MT_OP_PROPOSAL_RESULTS,
                           .in = {boxes, mt_list(MT_F32, 2, 3, 1), counts, infos}};
    assert_refuses(results, in[MT_PROPOSED_LOGITS].h, 2);
    const mt_op targets = {MT_OP_MASK_TARGETS, .mask_targets = {.capacity = 2, .size = 4},
                           .in = {labels, labels, boxes, labels, infos, mt_list(MT_I32, 2, 5, 3),
                                  mt_list(MT_I32, 2, 90, 1)}};
    assert_refuses(targets, in[MT_MASK_TARGETS_ENDS], (mt_tensor){MT_ABSENT});
    assert_refuses(targets, mask_targets.capacity, 0);
    const mt_op loss = {MT_OP_MASK_LOSS, .loss = {.dtype = MT_F32}, .in = {x, labels, masks}};
    assert_refuses(loss, in[MT_LOSS_MASKS].w, 2);
    assert_refuses(loss, in[MT_LOSS_SCORES].dtype, MT_BF16);
    const mt_op found = {MT_OP_MASKS, .in = {x, labels}};
    assert_refuses(found, in[MT_MASKS_LABELS].h, 2);
}

static void infer_refuses_operands_of_questions_that_do_not_fit(void **state)
{
    (void)state;
    const mt_tensor map = f32(2, 3, 5, 8), row = f32(2, 1, 1, 8), lists = f32(6, 1, 1, 8);
    const mt_tensor words = mt_list(MT_I32, 2, 3, 1), table = f32(9, 1, 1, 6);
    const mt_op convert = {MT_OP_CONVERT, .convert = {MT_BF16, 8}, .in = {map}};
    assert_refuses(convert, convert.channels, 7);
    assert_refuses(convert, in[0].dtype, MT_F16);
    const mt_op multiply = {MT_OP_MULTIPLY, .in = {map, row}};
    assert_refuses(multiply, in[MT_MULTIPLY_FACTORS].n, 1);
    const mt_op factors = {MT_OP_MULTIPLY_GRAD, .in = {map, map}};
    assert_refuses(factors, in[MT_GRAD_FORWARD], row);
    const mt_op embed = {MT_OP_EMBED, .embed = {MT_F32, .channels = 8}, .in = {words, table}};
    assert_refuses(embed, embed.channels, 5);
    const mt_op uses = {MT_OP_EMBED_GRAD, .embed = {.table = table}, .in = {words, lists}};
    assert_refuses(uses, in[MT_EMBED_DY].n, 2);
    const mt_op take = {MT_OP_ITEM, .item = {2, 3}, .in = {lists}};
    assert_refuses(take, item.index, 3);
    assert_refuses(take, item.length, 4);
    const mt_op put = {MT_OP_ITEM_GRAD, .item = {2, 3}, .in = {row, lists}};
    assert_refuses(put, item.length, 4);
    const mt_op gru = {MT_OP_GRU_GRAD,
                       .in = {f32(2, 1, 1, 24), mt_vector(MT_I32, 2), row, row, row, row, row}};
    assert_refuses(gru, in[MT_GRU_INPUT_TERMS].c, 25);
    assert_refuses(gru, in[MT_GRU_COUNTS].c, 1);
    assert_refuses(gru, in[MT_GRU_STATE], (mt_tensor){MT_ABSENT});
    assert_refuses(gru, in[MT_GRU_DY].c, 24);
    const mt_op attend = {MT_OP_ATTEND, .attend = {.glimpses = 3}, .in = {map, map}};
    assert_refuses(attend, attend.glimpses, 9);
    assert_refuses(attend, in[MT_ATTEND_SCORES].h, 2);
    const mt_op slopes = {MT_OP_ATTEND_GRAD, .attend = {3, 8}, .in = {f32(2, 3, 5, 3), map, lists}};
    assert_refuses(slopes, attend.score_channels, 2);
    assert_refuses(slopes, in[MT_ATTEND_DY], row);
    const mt_op loss = {MT_OP_CLASS_LOSS, .loss = {MT_F32, .logits = 8}, .in = {lists, words}};
    assert_refuses(loss, loss.logits, 9);
    assert_refuses(loss, in[MT_LOSS_LABELS].h, 2);
}

static const struct CMUnitTest tests[] = {
    op_test(infer_refuses_convs_that_do_not_fit),
    op_test(infer_refuses_maps_that_do_not_fit),
    op_test(infer_refuses_operands_of_the_other_heads_that_do_not_fit),
    op_test(infer_refuses_operands_of_questions_that_do_not_fit),
    op_test(infer_refuses_lists_that_do_not_fit),
    op_test(infer_refuses_windows_that_do_not_fit),
    op_test(infer_refuses_sums_that_do_not_fit),
    op_test(infer_refuses_messages_that_do_not_fit),
    op_test(ops_have_distinct_names),
    op_test(only_convs_count_flops),
};
const topic infer_topic = {tests, MT_COUNT(tests)};
