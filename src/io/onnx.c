#include "io/onnx.h"

#include "base/memory.h"
#include "base/poll.h"
#include "io/class_names.h"
#include "io/onnx_rules.h"
#include "models/model.h"

#include <stdlib.h>

static mt_onnx_rule *const rules[MT_OP_COUNT] = {
    [MT_OP_NORMALIZE] = mt_onnx_normalize,
    [MT_OP_CONV] = mt_onnx_conv,
    [MT_OP_CONV_DATA_GRAD] = mt_onnx_transposed_conv,
    [MT_OP_BIAS] = mt_onnx_bias,
    [MT_OP_ADD] = mt_onnx_sum,
    [MT_OP_RELU] = mt_onnx_relu,
    [MT_OP_LEAKY_RELU] = mt_onnx_leaky_relu,
    [MT_OP_CONCAT] = mt_onnx_concat,
    [MT_OP_BILINEAR] = mt_onnx_bilinear,
    [MT_OP_MAX_POOL] = mt_onnx_max_pool,
    [MT_OP_AVERAGE_POOL] = mt_onnx_average_pool,
    [MT_OP_UPSAMPLE] = mt_onnx_upsample,
    [MT_OP_ANCHORS] = mt_onnx_anchors,
    [MT_OP_PROPOSALS] = mt_onnx_proposals,
    [MT_OP_SUPPRESS] = mt_onnx_suppress,
    [MT_OP_PROPOSAL_RESULTS] = mt_onnx_proposal_results,
    [MT_OP_ROI_ALIGN] = mt_onnx_pool_boxes,
    [MT_OP_ROI_POOL] = mt_onnx_pool_boxes,
    [MT_OP_DETECTIONS] = mt_onnx_detections,
    [MT_OP_YOLO_BOXES] = mt_onnx_yolo_boxes,
    [MT_OP_MASKS] = mt_onnx_masks,
};

static const mt_onnx_port input = {
    "image", "RGB, of any size", MT_ONNX_U8, {{.name = "height"}, {.name = "width"}, {.size = 3}}};

static const mt_onnx_port proposals = {MT_HEAD_PROPOSALS,
                                       "x1 y1 x2 y2 in the image's pixels, best first",
                                       MT_ONNX_F32,
                                       {{.name = "proposals"}, {.size = 4}}};

static const mt_onnx_port outputs[] = {
    {MT_RESULT_BOXES,
     "x1 y1 x2 y2 in the image's pixels",
     MT_ONNX_F32,
     {{.name = "detections"}, {.size = 4}}},
    {MT_RESULT_SCORES, "from 0 to 1, falling", MT_ONNX_F32, {{.name = "detections"}}},
    {MT_RESULT_LABELS,
     "indices from 0 into the property mtrain.classes",
     MT_ONNX_I64,
     {{.name = "detections"}}},
};

static mt_status lower(const mt_onnx_lowering *l, mt_stop stop, mt_error *err)
{
    const mt_graph *g = l->graph;
    for (const mt_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        const char *name = mt_op_name(node->op.kind);
        if (!rules[node->op.kind])
            return mt_fail(err, MT_ERR_INPUT, "this model's op %s has no ONNX form", name);
        mt_onnx_scope(l->b, "%s", name);
        rules[node->op.kind](l, node);
        MT_TRY(mt_onnx_check(l->b, err));
        MT_TRY(mt_poll(stop, err));
    }
    for (size_t i = 0; i < MT_COUNT(outputs); i++)
        mt_onnx_output(l->b, &outputs[i], l->values[mt_graph_find(g, outputs[i].name)]);
    const mt_value masks = mt_graph_find(g, MT_RESULT_MASKS);
    if (!masks) return MT_OK;
    const int size = mt_shape(g, masks).h;
    const mt_onnx_port port = {MT_RESULT_MASKS,
                               "probabilities over each box",
                               MT_ONNX_F32,
                               {{.name = "detections"}, {.size = size}, {.size = size}}};
    mt_onnx_output(l->b, &port, l->values[masks]);
    return MT_OK;
}

/* Takes the text, and leaves it empty. */
static void add_property(mt_onnx_builder *b, const char *key, mt_text *json)
{
    if (mt_text_check(json, &b->error) == MT_OK) mt_onnx_property(b, key, mt_text_string(json));
    mt_text_free(json);
}

static void describe(mt_onnx_builder *b, const mt_onnx_model *model)
{
    const mt_config *config = model->config;
    const mt_model_gives gives = mt_model_gives_of(config);
    const struct {
        const char *key;
        double value;
    } numbers[] = {{"mtrain.version", MT_ONNX_FORMAT_VERSION},
                   {"mtrain.threshold", model->threshold},
                   {"mtrain.score_floor", gives.detections ? config->roi.score_threshold : 0},
                   {"mtrain.min_size", config->eval.min_size},
                   {"mtrain.max_size", config->data.max_size}};
    mt_text json = {0};
    for (size_t i = 0; i < MT_COUNT(numbers); i++) {
        mt_text_json_number(&json, numbers[i].value);
        add_property(b, numbers[i].key, &json);
    }
    if (config->data.letterbox) mt_onnx_property(b, "mtrain.letterbox", "true");
    if (gives.detections)
        mt_classes_json(&json, model->classes, model->class_count);
    else
        mt_classes_json(&json, &mt_any_object, 1);
    add_property(b, "mtrain.classes", &json);
    if (!gives.masks) return;
    mt_text_json_number(&json, config->mask.threshold);
    add_property(b, "mtrain.mask_threshold", &json);
    mt_text_json_string(&json, config->mask.paste == MT_PASTE_WHOLE_PIXELS ? "whole_pixels"
                                                                           : "pixel_centres");
    add_property(b, "mtrain.mask_paste", &json);
}

static mt_status build(mt_onnx_builder *b, const mt_onnx_model *model, mt_stop stop, mt_error *err)
{
    /* A protobuf message holds 2^31 bytes, and the weights are not all of it. */
    const double limit = 2e9, bytes = (double)model->graph->params->length * sizeof(float);
    if (bytes > limit)
        return mt_fail(err, MT_ERR_INPUT, "the weights take %s, and an ONNX file holds at most %s",
                       mt_bytes(bytes).text, mt_bytes(limit).text);

    mt_onnx_value *values = mt_alloc(model->graph->value_count, sizeof *values, err);
    if (!values) return MT_ERR_MEMORY;
    mt_onnx_begin(b, model->producer_version);
    const mt_onnx_image image = mt_onnx_load_image(b, model->config, mt_onnx_input(b, &input));
    const mt_onnx_lowering l = {b, model->graph, model->weights, image, values};
    if (mt_model_needs_of(model->config).test_proposals)
        values[mt_graph_find(model->graph, MT_HEAD_PROPOSALS)] = mt_onnx_load_proposals(
            &l, mt_onnx_input(b, &proposals), model->config->data.proposals_test);
    const mt_status status = lower(&l, stop, err);
    free(values);
    MT_TRY(status);
    mt_onnx_end(b);
    describe(b, model);
    return mt_onnx_check(b, err);
}

mt_status mt_onnx_write(const char *path, const mt_onnx_model *model, mt_stop stop, mt_error *err)
{
    mt_onnx_builder b = {0};
    mt_status status = build(&b, model, stop, err);
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s", path);
    if (status == MT_OK) status = mt_write_file(path, b.bytes.data, b.bytes.length, err);
    mt_onnx_free(&b);
    return status;
}
