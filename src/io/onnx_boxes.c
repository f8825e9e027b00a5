/* The ONNX rules of the ops that make or read boxes. The arithmetic is that of math/boxes.h, in the
 * same order, and ties fall alike: TopK and NonMaxSuppression prefer the lower index. */
#include "io/onnx_rules.h"
#include "math/anchor_scores.h"
#include "math/losses.h"

#include <float.h>

typedef mt_onnx_value value;

/* The first two of the last axis's four numbers, and the other two. */
static mt_onnx_pair halves(mt_onnx_builder *b, value boxes)
{
    return mt_onnx_add_pair(b, &(mt_onnx_node){"Split", {boxes}, {{"axis", .integer = -1}}});
}

static value sides_of(mt_onnx_builder *b, value boxes)
{
    const mt_onnx_pair corners = halves(b, boxes);
    return MT_ONNX(b, "Sub", corners.second, corners.first);
}

/* `reduction` of each box's width and height. */
static value over_sides(mt_onnx_builder *b, const char *reduction, value boxes, int rank)
{
    return mt_onnx_add(
        b, &(mt_onnx_node){reduction,
                           {sides_of(b, boxes)},
                           {{"axes", .count = 1, {rank - 1}}, {"keepdims", .integer = 0}}});
}

/* i64 height and width to f32 x, y, x, y. */
static value as_corners(mt_onnx_builder *b, value size)
{
    return mt_onnx_cast(b, MT_ONNX(b, "Gather", size, MT_ONNX_I64S(b, 1, 0, 1, 0)), MT_ONNX_F32);
}

static value rescaled(mt_onnx_builder *b, value boxes, value from, value to)
{
    const value wanted = as_corners(b, to);
    return MT_ONNX(b, "Mul", boxes, MT_ONNX(b, "Div", wanted, as_corners(b, from)));
}

static value clipped(mt_onnx_builder *b, value boxes, value size)
{
    const value positive = MT_ONNX(b, "Relu", boxes);
    return MT_ONNX(b, "Min", positive, as_corners(b, size));
}

value mt_onnx_clip_to_picture(mt_onnx_builder *b, const mt_onnx_image *image, value boxes)
{
    if (!image->corner) return clipped(b, boxes, image->size);
    boxes = MT_ONNX(b, "Max", boxes, as_corners(b, image->corner));
    return clipped(b, boxes, MT_ONNX(b, "Add", image->corner, image->picture_size));
}

value mt_onnx_original_boxes(mt_onnx_builder *b, const mt_onnx_image *image, value boxes)
{
    if (image->corner) boxes = MT_ONNX(b, "Sub", boxes, as_corners(b, image->corner));
    return rescaled(b, boxes, image->picture_size, image->original_size);
}

/* The indices at which a vector is true. */
static value where_true(mt_onnx_builder *b, value flags)
{
    const value indices = MT_ONNX(b, "NonZero", flags);
    return MT_ONNX(b, "Squeeze", indices, MT_ONNX_I64S(b, 0));
}

/* A vector as long as the list, with `item` throughout. */
static value for_each(mt_onnx_builder *b, value list, value item)
{
    return MT_ONNX(b, "Expand", item, mt_onnx_sides(b, list, 0, 1));
}

value mt_onnx_load_proposals(const mt_onnx_lowering *l, value boxes, int limit)
{
    mt_onnx_builder *b = l->b;
    mt_onnx_scope(b, "proposals");
    boxes = clipped(b, boxes, l->image.original_size);
    const value least_sides = over_sides(b, "ReduceMin", boxes, 2);
    const value kept = where_true(b, MT_ONNX(b, "Greater", least_sides, mt_onnx_f32(b, 0)));
    boxes = MT_ONNX(b, "Gather", boxes, mt_onnx_slice(b, kept, 0, 0, limit));
    boxes = rescaled(b, boxes, l->image.original_size, l->image.picture_size);
    return l->image.corner ? MT_ONNX(b, "Add", boxes, as_corners(b, l->image.corner)) : boxes;
}

static value decode_and_clip(const mt_onnx_lowering *l, value from, value deltas,
                             mt_delta_weights weights)
{
    mt_onnx_builder *b = l->b;
    const value half = mt_onnx_f32(b, 0.5F);
    const mt_onnx_pair corners = halves(b, from), moves = halves(b, deltas);
    const value sides = MT_ONNX(b, "Sub", corners.second, corners.first);
    const value middle = MT_ONNX(b, "Add", corners.first, MT_ONNX(b, "Mul", half, sides));
    const value shift = MT_ONNX(b, "Div", moves.first, mt_onnx_f32(b, weights.centre));
    const value centre = MT_ONNX(b, "Add", MT_ONNX(b, "Mul", shift, sides), middle);
    value growth = MT_ONNX(b, "Div", moves.second, mt_onnx_f32(b, weights.size));
    growth = MT_ONNX(b, "Exp", MT_ONNX(b, "Min", growth, mt_onnx_f32(b, MT_LARGEST_GROWTH)));
    const value reach = MT_ONNX(b, "Mul", half, MT_ONNX(b, "Mul", growth, sides));
    const value boxes = MT_ONNX_ALONG(b, "Concat", -1, MT_ONNX(b, "Sub", centre, reach),
                                      MT_ONNX(b, "Add", centre, reach));
    return mt_onnx_clip_to_picture(b, &l->image, boxes);
}

/* The values and indices of a vector's `limit` largest items, or of all: TopK refuses a greater k.
 */
static mt_onnx_pair largest(mt_onnx_builder *b, value x, int limit)
{
    const value k = MT_ONNX(b, "Min", MT_ONNX(b, "Shape", x), MT_ONNX_I64S(b, limit));
    return mt_onnx_add_pair(b, &(mt_onnx_node){"TopK", .in = {x, k}});
}

/* The indices that sort a vector. */
static value rising_order(mt_onnx_builder *b, value x)
{
    const mt_onnx_node sort = {"TopK", {x, MT_ONNX(b, "Shape", x)}, {{"largest", .integer = 0}}};
    return mt_onnx_add_pair(b, &sort).second;
}

static value joined(mt_onnx_builder *b, const value parts[MT_MAX_LEVELS])
{
    mt_onnx_node node = {"Concat", .attributes = {{"axis", .integer = 0}}};
    memcpy(node.in, parts, MT_MAX_LEVELS * sizeof *parts);
    return mt_onnx_add(b, &node);
}

typedef struct {
    int limit;
    float min_side, score_threshold, nms_iou;
} suppression;

/* Takes boxes [groups, n, 4] and scores [groups, n], and suppresses within each group. Gives the
 * group and index of what is kept, [kept, 2]. */
static value survivors(mt_onnx_builder *b, value boxes, value scores, suppression rule)
{
    const value wide_enough = MT_ONNX(b, "GreaterOrEqual", over_sides(b, "ReduceMin", boxes, 3),
                                      mt_onnx_f32(b, rule.min_side));
    scores = MT_ONNX(b, "Where", wide_enough, scores, mt_onnx_f32(b, -INFINITY));
    /* Each class has boxes of its own, so a group is an image with one class to this op. */
    const value kept = MT_ONNX(b, "NonMaxSuppression", boxes, mt_onnx_unsqueeze(b, scores, 1),
                               mt_onnx_i64(b, rule.limit), mt_onnx_f32(b, rule.nms_iou),
                               mt_onnx_f32(b, rule.score_threshold));
    return MT_ONNX_ALONG(b, "Gather", 1, kept, MT_ONNX_I64S(b, 0, 2));
}

/* PROPOSALS makes the few anchors that it needs. */
void mt_onnx_anchors(const mt_onnx_lowering *l, const mt_node *node)
{
    (void)l;
    (void)node;
}

static const mt_anchor_attributes *anchors_behind(const mt_graph *g, mt_value anchors)
{
    const mt_node *node = g->nodes;
    while (node->out[0] != anchors)
        node++;
    return &node->op.anchors;
}

/* The boxes of the anchors with the given numbers on one level's map. */
static value anchor_boxes(const mt_onnx_lowering *l, const mt_anchor_attributes *anchors, int level,
                          value map, value numbers)
{
    mt_onnx_builder *b = l->b;
    const mt_anchor_level *own = &anchors->level[level];
    const value size = mt_onnx_sides(b, map, 2, 4), width = mt_onnx_item(b, size, 0, 1);
    const value strides = anchors->strides_follow_image
                              ? MT_ONNX(b, "Div", l->image.padded_size, size)
                              : MT_ONNX_I64S(b, own->stride_y, own->stride_x);
    const value per_cell = mt_onnx_i64(b, anchors->anchors);
    const value cells = mt_onnx_unsqueeze(b, MT_ONNX(b, "Div", numbers, per_cell), -1);
    const value x = MT_ONNX(b, "Mod", cells, width), y = MT_ONNX(b, "Div", cells, width);
    const value places = mt_onnx_cast(b, MT_ONNX_ALONG(b, "Concat", -1, x, y, x, y), MT_ONNX_F32);
    const value bases = mt_onnx_constant(b, "anchors", MT_ONNX_F32,
                                         (mt_onnx_shape){{anchors->anchors, 4}}, own->base);
    return MT_ONNX(b, "Add", MT_ONNX(b, "Mul", places, as_corners(b, strides)),
                   MT_ONNX(b, "Gather", bases, MT_ONNX(b, "Mod", numbers, per_cell)));
}

/* One level's boxes and logits after suppression. */
static mt_onnx_pair propose(const mt_onnx_lowering *l, const mt_node *node, int level)
{
    mt_onnx_builder *b = l->b;
    const mt_proposal_attributes *rule = &node->op.proposals;
    const value map = l->values[node->in[MT_PROPOSALS_LEVELS + level]];
    const value cells = mt_onnx_transpose(b, map, "0231");
    const int scores = mt_score_columns(rule->anchors, rule->paired);
    value logits = mt_onnx_slice(b, cells, 3, scores - rule->anchors, scores);
    if (rule->paired)
        logits = MT_ONNX(b, "Sub", logits, mt_onnx_slice(b, cells, 3, 0, rule->anchors));
    value deltas = mt_onnx_slice(b, cells, 3, scores, scores + 4 * rule->anchors);
    const mt_onnx_pair best =
        largest(b, MT_ONNX(b, "Reshape", logits, MT_ONNX_I64S(b, -1)), rule->pre_nms);
    const value numbers = mt_onnx_unsqueeze(b, best.second, 0);
    logits = mt_onnx_unsqueeze(b, best.first, 0);
    deltas = MT_ONNX(b, "Gather", MT_ONNX(b, "Reshape", deltas, MT_ONNX_I64S(b, -1, 4)), numbers);

    const mt_anchor_attributes *anchors = anchors_behind(l->graph, node->in[MT_PROPOSALS_ANCHORS]);
    const value boxes = decode_and_clip(l, anchor_boxes(l, anchors, level, map, numbers), deltas,
                                        (mt_delta_weights){1, 1});
    const value kept = survivors(
        b, boxes, logits, (suppression){rule->post_nms, rule->min_side, -FLT_MAX, rule->nms_iou});
    const value kept_boxes = MT_ONNX(b, "GatherND", boxes, kept);
    return (mt_onnx_pair){kept_boxes, MT_ONNX(b, "GatherND", logits, kept)};
}

void mt_onnx_proposals(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    value boxes[MT_MAX_LEVELS] = {0}, logits[MT_MAX_LEVELS] = {0};
    for (int level = 0; level < mt_level_count(&node->op.in[MT_PROPOSALS_LEVELS]); level++) {
        mt_onnx_scope(b, "proposals.%d", level);
        const mt_onnx_pair proposed = propose(l, node, level);
        boxes[level] = proposed.first;
        logits[level] = proposed.second;
    }
    mt_onnx_scope(b, "proposals");
    const mt_onnx_pair best = largest(b, joined(b, logits), node->op.proposals.post_nms);
    l->values[node->out[MT_PROPOSALS_OUT_LOGITS]] = best.first;
    l->values[node->out[MT_PROPOSALS_OUT_BOXES]] =
        MT_ONNX(b, "Gather", joined(b, boxes), best.second);
}

void mt_onnx_suppress(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const mt_suppress_attributes *rule = &node->op.suppress;
    const value boxes = mt_onnx_unsqueeze(b, l->values[node->in[MT_PROPOSED_BOXES]], 0);
    const value logits = mt_onnx_unsqueeze(b, l->values[node->in[MT_PROPOSED_LOGITS]], 0);
    const value kept = survivors(b, boxes, logits,
                                 (suppression){rule->limit, 0, rule->least_logit, rule->nms_iou});
    l->values[node->out[MT_PROPOSALS_OUT_BOXES]] = MT_ONNX(b, "GatherND", boxes, kept);
    l->values[node->out[MT_PROPOSALS_OUT_LOGITS]] = MT_ONNX(b, "GatherND", logits, kept);
}

void mt_onnx_proposal_results(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const value boxes = l->values[node->in[MT_PROPOSED_BOXES]];
    l->values[node->out[MT_DETECT_OUT_BOXES]] = mt_onnx_original_boxes(b, &l->image, boxes);
    l->values[node->out[MT_DETECT_OUT_SCORES]] =
        MT_ONNX(b, "Sigmoid", l->values[node->in[MT_PROPOSED_LOGITS]]);
    l->values[node->out[MT_DETECT_OUT_LABELS]] = for_each(b, boxes, mt_onnx_i64(b, 0));
}

/* For each box, 1 + mt_roi_level: how many levels' least sides it reaches. */
static value levels_of(mt_onnx_builder *b, value boxes, int finest_stride, int levels)
{
    const value side = MT_ONNX(b, "Sqrt", over_sides(b, "ReduceProd", boxes, 2));
    float least[MT_MAX_LEVELS] = {0};
    for (int level = 1; level < levels; level++)
        least[level] = ldexpf(mt_roi_second_level_side(finest_stride), level - 1);
    const value reached =
        MT_ONNX(b, "GreaterOrEqual", mt_onnx_unsqueeze(b, side, 1),
                mt_onnx_constant(b, "least_sides", MT_ONNX_F32, (mt_onnx_shape){{levels}}, least));
    return mt_onnx_add(b,
                       &(mt_onnx_node){"ReduceSum",
                                       {mt_onnx_cast(b, reached, MT_ONNX_I64), MT_ONNX_I64S(b, 1)},
                                       {{"keepdims", .integer = 0}}});
}

static value pool(mt_onnx_builder *b, const mt_op *op, int level, value map, value boxes)
{
    const mt_roi_attributes *roi = &op->roi;
    const mt_onnx_attribute scale = {"spatial_scale",
                                     .real = 1 / (float)(roi->finest_stride << level)};
    if (op->kind == MT_OP_ROI_POOL) {
        const value images = mt_onnx_unsqueeze(b, for_each(b, boxes, mt_onnx_f32(b, 0)), 1);
        return mt_onnx_add(
            b, &(mt_onnx_node){"MaxRoiPool",
                               {map, MT_ONNX_ALONG(b, "Concat", 1, images, boxes)},
                               {{"pooled_shape", .count = 2, {roi->size, roi->size}}, scale}});
    }
    _Static_assert(MT_ADAPTIVE_SAMPLES == 0, "as ONNX's sampling_ratio");
    const value images = for_each(b, boxes, mt_onnx_i64(b, 0));
    return mt_onnx_add(
        b, &(mt_onnx_node){"RoiAlign",
                           {map, boxes, images},
                           {{"output_height", .integer = roi->size},
                            {"output_width", .integer = roi->size},
                            {"sampling_ratio", .integer = roi->samples},
                            scale,
                            {"coordinate_transformation_mode",
                             .text = roi->aligned ? "half_pixel" : "output_half_pixel"}}});
}

void mt_onnx_pool_boxes(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const int count = mt_level_count(&node->op.in[MT_ROI_LEVELS]);
    const value boxes = l->values[node->in[MT_ROI_BOXES]];
    if (count == 1) {
        l->values[node->out[0]] = pool(b, &node->op, 0, l->values[node->in[MT_ROI_LEVELS]], boxes);
        return;
    }
    const value levels = levels_of(b, boxes, node->op.roi.finest_stride, count);
    value members[MT_MAX_LEVELS] = {0}, pooled[MT_MAX_LEVELS] = {0};
    for (int level = 0; level < count; level++) {
        const value here = MT_ONNX(b, "Equal", levels, mt_onnx_i64(b, level + 1));
        members[level] = where_true(b, here);
        pooled[level] = pool(b, &node->op, level, l->values[node->in[MT_ROI_LEVELS + level]],
                             MT_ONNX(b, "Gather", boxes, members[level]));
    }
    const value as_the_boxes = rising_order(b, joined(b, members));
    l->values[node->out[0]] = MT_ONNX(b, "Gather", joined(b, pooled), as_the_boxes);
}

/* The scores [objects, n] and the clipped boxes [objects, n, 4] of DETECTIONS' candidates. */
static mt_onnx_pair refined_candidates(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const mt_detect_attributes *rule = &node->op.detect;
    const int objects = rule->classes - 1; /* the classes but the background */
    const int first = mt_class_slot(1, rule->classes, rule->background_last), end = first + objects;
    const value rows = l->values[node->in[MT_DETECT_SCORES]];
    value scores = MT_ONNX(b, "Softmax", mt_onnx_slice(b, rows, 1, 0, rule->classes));
    scores = mt_onnx_transpose(b, mt_onnx_slice(b, scores, 1, first, end), "10");
    value deltas = mt_onnx_slice(b, rows, 1, rule->classes + 4 * first, rule->classes + 4 * end);
    deltas = MT_ONNX(b, "Reshape", deltas, MT_ONNX_I64S(b, -1, objects, 4));
    const value boxes = decode_and_clip(l, l->values[node->in[MT_DETECT_BOXES]],
                                        mt_onnx_transpose(b, deltas, "102"), rule->weights);
    return (mt_onnx_pair){scores, boxes};
}

static mt_onnx_pair decoded_candidates(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const value scores = mt_onnx_transpose(b, l->values[node->in[MT_DETECT_SCORES]], "10");
    const value boxes = mt_onnx_clip_to_picture(b, &l->image, l->values[node->in[MT_DETECT_BOXES]]);
    return (mt_onnx_pair){
        scores, MT_ONNX(b, "Expand", boxes, MT_ONNX_I64S(b, node->op.detect.classes - 1, 1, 1))};
}

void mt_onnx_detections(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const mt_detect_attributes *rule = &node->op.detect;
    const int objects = rule->classes - 1;
    const mt_onnx_pair all = (rule->decoded ? decoded_candidates : refined_candidates)(l, node);
    const value scores = all.first, boxes = all.second;
    value kept =
        survivors(b, boxes, scores,
                  (suppression){rule->limit, rule->min_side, rule->score_threshold, rule->nms_iou});

    /* Equal scores go by box, then by class. */
    value places = MT_ONNX(b, "Mul", mt_onnx_item(b, kept, 1, 1), mt_onnx_i64(b, objects));
    places = MT_ONNX(b, "Add", places, mt_onnx_item(b, kept, 1, 0));
    kept = MT_ONNX(b, "Gather", kept, rising_order(b, places));
    const mt_onnx_pair best = largest(b, MT_ONNX(b, "GatherND", scores, kept), rule->limit);
    kept = MT_ONNX(b, "Gather", kept, best.second);

    const value found = MT_ONNX(b, "GatherND", boxes, kept);
    if (rule->resized_boxes) l->values[node->out[MT_DETECT_OUT_RESIZED]] = found;
    l->values[node->out[MT_DETECT_OUT_BOXES]] = mt_onnx_original_boxes(b, &l->image, found);
    l->values[node->out[MT_DETECT_OUT_SCORES]] = best.first;
    l->values[node->out[MT_DETECT_OUT_LABELS]] = mt_onnx_item(b, kept, 1, 0);
}

void mt_onnx_masks(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const int size = node->op.in[MT_MASKS_SCORES].h, first = !node->op.masks.background_last;
    const value logits = l->values[node->in[MT_MASKS_SCORES]], shape = MT_ONNX(b, "Shape", logits);
    const value count = mt_onnx_item(b, shape, 0, 0), channels = mt_onnx_item(b, shape, 0, 1);
    const value squares = MT_ONNX(b, "Reshape", logits, MT_ONNX_I64S(b, -1, size, size));
    const value end = MT_ONNX(b, "Mul", count, channels);
    value chosen = MT_ONNX(b, "Range", mt_onnx_i64(b, 0), end, channels);
    chosen = MT_ONNX(b, "Add", chosen, l->values[node->in[MT_MASKS_LABELS]]);
    chosen = MT_ONNX(b, "Add", chosen, mt_onnx_i64(b, first));
    l->values[node->out[0]] = MT_ONNX(b, "Sigmoid", MT_ONNX(b, "Gather", squares, chosen));
}
