/* YOLOv3 and YOLOv3-tiny, with the loss of Ultralytics' training. */
#include "models/darknet.h"
#include "models/model.h"
#include "models/parts.h"
#include "models/yolo_anchors.h"

/* The picture and the classes that the loss's gains are given for. */
enum { USUAL_PIXELS = 640 * 640, USUAL_CLASSES = 80, USUAL_OBJECTS = 8 };

static int stride_of(const mt_darknet *net, int level)
{
    return net->finest_stride << level;
}

static mt_value convolve(mt_graph *g, const mt_model_config *config, const mt_darknet *net,
                         int number, mt_value x)
{
    const mt_darknet_layer *own = &net->layers[number];
    const mt_darknet_names names = mt_darknet_names_of(net, number);
    const bool in_body = number < net->body_count, logits = own->kind == MT_DARKNET_LOGITS;
    const float cells = (float)USUAL_PIXELS / powf((float)stride_of(net, own->level), 2);
    const mt_conv_layer layer = {
        .parts = {{names.conv,
                   own->outputs,
                   {MT_INIT_UNIFORM, 1 / sqrtf((float)(own->inputs * own->size * own->size))},
                   {MT_INIT_YOLO_PRIORS, logf(USUAL_OBJECTS / cells)}}},
        .norm = {names.norm, config->norm == MT_NORM_BATCH, (float)config->norm_eps, 1},
        .size = own->size,
        .stride = own->stride,
        .pad = own->size / 2,
        .inputs = own->inputs,
        .float_output = logits,
        .frozen = in_body ? own->stage < config->freeze || mt_is_frozen(config, MT_PART_BACKBONE)
                          : mt_is_frozen(config, MT_PART_HEAD),
        .backbone = in_body};
    const mt_value y = mt_conv(g, &layer, x);
    return logits ? y : mt_leaky_relu(g, y, 0.1F);
}

/* Gives each level's logits. */
static void add_layers(mt_graph *g, const mt_model_config *config, const mt_darknet *net,
                       mt_value x, mt_value *levels)
{
    mt_value outputs[MT_DARKNET_MAX_LAYERS];
    for (int i = 0; i < net->count; i++) {
        const mt_darknet_layer *own = &net->layers[i];
        switch (own->kind) {
        case MT_DARKNET_CONV:
        case MT_DARKNET_LOGITS: x = convolve(g, config, net, i, x); break;
        case MT_DARKNET_SHORTCUT: x = mt_add(g, x, outputs[own->from[0]]); break;
        case MT_DARKNET_ROUTE:
            x = outputs[own->from[0]];
            if (own->from[1]) x = mt_concat(g, (mt_value[]){x, outputs[own->from[1]]}, 2);
            break;
        case MT_DARKNET_UPSAMPLE: x = mt_upsample(g, x); break;
        case MT_DARKNET_MAX_POOL: x = mt_max_pool_covering(g, x, own->size, own->stride); break;
        case MT_DARKNET_YOLO: levels[own->level] = x; break;
        }
        outputs[i] = x;
    }
}

static mt_yolo_rule rule_of(const mt_config *config, const mt_darknet *net, mt_tensor pixels)
{
    static const double balance[MT_YOLO_MAX_LEVELS] = {4, 1, 0.4};
    const mt_yolo_settings *yolo = &config->yolo;
    const double per_level = (double)MT_YOLO_MAX_LEVELS / net->levels;
    const double area = (double)pixels.h * pixels.w / USUAL_PIXELS;
    mt_yolo_rule rule = {
        .classes = net->classes,
        .darknet = yolo->box_coding == MT_YOLO_DARKNET,
        .most_ratio = (float)yolo->anchor_ratio,
        .box_gain = (float)(yolo->box_gain * per_level),
        .class_gain = (float)(yolo->class_gain * per_level * net->classes / USUAL_CLASSES),
        .gradient_gain = (float)config->train.batch}; /* the recipe sums over a step's images */
    const double *sides = mt_yolo_anchors(config);
    for (int l = 0; l < net->levels; l++) {
        mt_yolo_level *level = &rule.levels[l];
        level->stride = (float)stride_of(net, l);
        level->objectness_gain = (float)(yolo->objectness_gain * per_level * area * balance[l]);
        for (int i = 0; i < 2 * MT_YOLO_ANCHORS; i++)
            level->anchors[i / 2][i % 2] = (float)*sides++;
    }
    return rule;
}

static void add_loss(mt_graph *g, mt_node *node, const mt_inputs *in)
{
    static const char *const names[] = {"loss_box", "loss_objectness", "loss_class"};
    if (!g->values[node->in[MT_YOLO_LEVELS]].needs_gradient) return;
    node->op.kind = MT_OP_YOLO_LOSS;
    node->in[MT_YOLO_TRUTH] = in->truth_boxes;
    node->in[MT_YOLO_TRUTH_LABELS] = in->truth_labels;
    node->in[MT_YOLO_TRUTH_COUNTS] = in->truth_counts;
    node->in[MT_YOLO_CONTROLS] = mt_graph_controls(g);
    const mt_value terms = mt_graph_add(g, node).at[MT_LOSS_OUT_TERMS];
    for (int i = 0; i < (int)MT_COUNT(names); i++)
        mt_graph_name_loss(g, terms, i, names[i]);
}

void mt_yolo(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in)
{
    const mt_darknet net =
        mt_darknet_of(mt_is_tiny_yolo(&config->model), config->model.width, classes - 1);
    mt_node node = {.op = {.kind = MT_OP_YOLO_BOXES,
                           .yolo = {rule_of(config, &net, mt_shape(g, in->pixels)), net.levels,
                                    g->options.dtype}}};
    add_layers(g, &config->model, &net, mt_image_input(g, &config->model, in),
               &node.in[MT_YOLO_LEVELS]);
    if (g->options.training) {
        add_loss(g, &node, in);
        return;
    }
    const mt_outputs all = mt_graph_add(g, &node);
    const mt_node best = {.op = {.kind = MT_OP_DETECTIONS,
                                 .detect = {.classes = classes,
                                            .limit = config->roi.detections,
                                            .score_threshold = (float)config->roi.score_threshold,
                                            .nms_iou = (float)config->roi.nms_iou,
                                            .min_side = mt_least_side(config->roi.min_side),
                                            .decoded = true}},
                          .in = {all.at[MT_YOLO_OUT_SCORES], all.at[MT_YOLO_OUT_BOXES],
                                 all.at[MT_YOLO_OUT_COUNTS], in->infos}};
    mt_name_results(g, mt_graph_add(g, &best));
}
