/* The ONNX rule of YOLO_BOXES, with the arithmetic of math/yolo.h in the same order. */
#include "io/onnx_rules.h"

typedef mt_onnx_value value;

/* The x and y of each of a map's cells, as [1,h,w,1,2]. */
static value cell_places(mt_onnx_builder *b, value map)
{
    const value size = mt_onnx_sides(b, map, 2, 4);
    value places[2];
    for (int axis = 0; axis < 2; axis++) {
        const value counted = MT_ONNX(b, "Range", mt_onnx_i64(b, 0), mt_onnx_item(b, size, 0, axis),
                                      mt_onnx_i64(b, 1));
        const value spread = MT_ONNX(b, "Expand", mt_onnx_unsqueeze(b, counted, 1 - axis), size);
        places[axis] = MT_ONNX(b, "Unsqueeze", spread, MT_ONNX_I64S(b, 0, 3, 4));
    }
    return mt_onnx_cast(b, MT_ONNX_ALONG(b, "Concat", 4, places[1], places[0]), MT_ONNX_F32);
}

/* One level's scores and boxes, each with a row for every slot. */
static mt_onnx_pair decode_level(mt_onnx_builder *b, const mt_yolo_rule *rule, int level, value map)
{
    const int length = MT_YOLO_CLASSES + rule->classes;
    const value logits = MT_ONNX(b, "Reshape", mt_onnx_transpose(b, map, "0231"),
                                 MT_ONNX_I64S(b, 0, 0, 0, MT_YOLO_ANCHORS, length));
    const value odds = MT_ONNX(b, "Sigmoid", logits), half = mt_onnx_f32(b, 0.5F);
    value centre = mt_onnx_slice(b, odds, 4, 0, 2), growth;
    if (rule->darknet) {
        growth = mt_onnx_slice(b, logits, 4, 2, 4);
        growth = MT_ONNX(b, "Exp", MT_ONNX(b, "Min", growth, mt_onnx_f32(b, MT_LARGEST_GROWTH)));
    } else {
        centre = MT_ONNX(b, "Sub", MT_ONNX(b, "Add", centre, centre), half);
        growth = mt_onnx_slice(b, odds, 4, 2, 4);
        growth = MT_ONNX(b, "Add", growth, growth);
        growth = MT_ONNX(b, "Mul", growth, growth);
    }
    const mt_yolo_level *own = &rule->levels[level];
    const value stride = mt_onnx_f32(b, own->stride);
    const value anchors = mt_onnx_constant(b, "anchors", MT_ONNX_F32,
                                           (mt_onnx_shape){{MT_YOLO_ANCHORS, 2}}, own->anchors);
    centre = MT_ONNX(b, "Mul", MT_ONNX(b, "Add", centre, cell_places(b, map)), stride);
    const value reach = MT_ONNX(b, "Mul", half, MT_ONNX(b, "Mul", anchors, growth));
    const value from = MT_ONNX(b, "Sub", centre, reach);
    value boxes = MT_ONNX_ALONG(b, "Concat", 4, from, MT_ONNX(b, "Add", centre, reach));
    boxes = MT_ONNX(b, "Reshape", boxes, MT_ONNX_I64S(b, -1, 4));

    value scores = mt_onnx_slice(b, odds, 4, MT_YOLO_OBJECTNESS, MT_YOLO_CLASSES);
    scores = MT_ONNX(b, "Mul", scores, mt_onnx_slice(b, odds, 4, MT_YOLO_CLASSES, length));
    return (mt_onnx_pair){MT_ONNX(b, "Reshape", scores, MT_ONNX_I64S(b, -1, rule->classes)), boxes};
}

void mt_onnx_yolo_boxes(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_node scores = {"Concat", .attributes = {{"axis", .integer = 0}}}, boxes = scores;
    for (int level = 0; level < node->op.yolo.levels; level++) {
        mt_onnx_scope(l->b, "yolo.%d", level);
        const mt_onnx_pair decoded = decode_level(l->b, &node->op.yolo.rule, level,
                                                  l->values[node->in[MT_YOLO_LEVELS + level]]);
        scores.in[level] = decoded.first;
        boxes.in[level] = decoded.second;
    }
    mt_onnx_scope(l->b, "yolo");
    l->values[node->out[MT_YOLO_OUT_SCORES]] = mt_onnx_add(l->b, &scores);
    l->values[node->out[MT_YOLO_OUT_BOXES]] = mt_onnx_add(l->b, &boxes);
}
