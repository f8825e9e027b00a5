/* SSH, the single stage headless face detector (Najibi et al. 2017). */
#include "models/model.h"
#include "models/parts.h"

enum { FINEST_STRIDE = 8, ANCHOR_CENTRE = 8 /* in the first cell of every module */ };

static const struct {
    int widths;   /* times ssh.channels */
    float border; /* how far beyond the image an anchor may reach, and still be learnt from */
    const char *class_loss, *box_loss, *picks;
} modules[MT_SSH_MODULES] = {{1, 0, "loss_m1_class", "loss_m1_box", "m1_picks"},
                             {2, 0, "loss_m2_class", "loss_m2_box", "m2_picks"},
                             {2, 512, "loss_m3_class", "loss_m3_box", "m3_picks"}};

static const mt_init small = {MT_INIT_NORMAL, 0.01F};

typedef struct {
    mt_graph *g;
    const mt_config *config;
    const mt_inputs *in;
    int anchors; /* per cell */
} builder;

static mt_value conv_relu(const builder *b, int module, const char *name, int outputs, int size,
                          mt_value x)
{
    const mt_conv_layer layer = {
        .parts = {{.name = mt_name_of(MT_SSH "m%d.%s", module + 1, name), outputs, small}},
        .size = size,
        .pad = size / 2,
        .frozen = mt_is_frozen(&b->config->model, MT_PART_HEAD)};
    return mt_relu(b->g, mt_conv(b->g, &layer, x));
}

static mt_value module_input(const builder *b, int module, mt_pyramid body)
{
    const mt_value fine = body.levels[body.count - 2], coarse = body.levels[body.count - 1];
    if (module > 0) return module == 1 ? coarse : mt_max_pool_covering(b->g, coarse, 2, 2);
    const int channels = b->config->ssh.channels;
    const mt_value reduced_fine = conv_relu(b, module, "fine", channels, 1, fine);
    const mt_value reduced_coarse = conv_relu(b, module, "coarse", channels, 1, coarse);
    return conv_relu(b, module, "merge", channels, 3,
                     mt_add_upsampled(b->g, reduced_fine, reduced_coarse));
}

/* Windows of 3x3 cells, and for context of 5x5 and 7x7, side by side. */
static mt_value module_features(const builder *b, int module, mt_value x)
{
    const int channels = modules[module].widths * b->config->ssh.channels, half = channels / 2;
    const mt_value context = conv_relu(b, module, "context", half, 3, x);
    mt_value windows[3];
    windows[0] = conv_relu(b, module, "window3", channels, 3, x);
    windows[1] = conv_relu(b, module, "window5", half, 3, context);
    windows[2] =
        conv_relu(b, module, "window7", half, 3, conv_relu(b, module, "deeper", half, 3, context));
    return mt_concat(b->g, windows, MT_COUNT(windows));
}

/* Per cell: each anchor's score for the background, each one's for a face, then their deltas. */
static mt_value module_scores(const builder *b, int module, mt_value features)
{
    const mt_conv_layer layer = {
        .parts = {{.name = mt_name_of(MT_SSH "m%d.cls_score", module + 1), 2 * b->anchors, small},
                  {.name = mt_name_of(MT_SSH "m%d.bbox_pred", module + 1), 4 * b->anchors, small}},
        .size = 1,
        .float_output = true,
        .frozen = mt_is_frozen(&b->config->model, MT_PART_HEAD)};
    return mt_conv(b->g, &layer, features);
}

/* Of `count` modules from `first`. */
static mt_value anchor_boxes(const builder *b, const mt_value *features, int first, int count)
{
    mt_node node = {
        .op = {.kind = MT_OP_ANCHORS, .anchors = {.levels = count, .anchors = b->anchors}}};
    for (int module = first; module < first + count; module++) {
        const mt_tensor map = mt_shape(b->g, features[module]);
        const int stride = FINEST_STRIDE << module;
        mt_anchor_level *level = &node.op.anchors.level[module - first];
        *level = (mt_anchor_level){map.h, map.w, .stride_y = stride, .stride_x = stride};
        for (int a = 0; a < b->anchors; a++) {
            const float half = (float)b->config->ssh.sizes.values[module * b->anchors + a] / 2;
            const float low = ANCHOR_CENTRE - half, high = ANCHOR_CENTRE + half;
            level->base[a] = (mt_box){low, low, high, high};
        }
    }
    return mt_graph_add(b->g, &node).at[0];
}

/* The whole map is scored to find the hard examples. Only those have a gradient, so they are scored
 * again for the loss. */
static void add_losses(const builder *b, int module, const mt_value *features)
{
    mt_graph *g = b->g;
    const mt_ssh_config *config = &b->config->ssh;
    const mt_example_rule rule = {&config->sampling, .weights = {1, 1}};
    const mt_box_list anchors = {.boxes = anchor_boxes(b, features, module, 1)};
    const mt_value matches = mt_match_examples(g, b->in, anchors, &rule);
    const mt_node mine = {
        .op = {.kind = MT_OP_MINE,
               .mine = {config->sampling.samples, mt_most_positives(&config->sampling), b->anchors,
                        modules[module].border}},
        .in = {matches, b->in->infos, anchors.boxes, module_scores(b, module, features[module])}};
    const mt_examples examples =
        mt_picked_examples(g, b->in, anchors.boxes, matches, mt_graph_add(g, &mine), rule.weights);
    mt_graph_name(g, examples.picks, modules[module].picks);

    const mt_node cells = {
        .op = {.kind = MT_OP_PATCHES, .patches = {.anchors = b->anchors, .size = 1}},
        .in = {examples.picks, features[module]}};
    const mt_loss_attributes loss = {.dtype = g->options.dtype,
                                     .logits = b->anchors,
                                     .beta = (float)config->smooth_l1_beta,
                                     .paired = true};
    mt_head_losses(g, MT_OP_RPN_LOSS, module_scores(b, module, mt_graph_add(g, &cells).at[0]), loss,
                   &examples, modules[module].class_loss, modules[module].box_loss);
}

static float logit_of(double probability)
{
    return (float)fmin(fmax(log(probability / (1 - probability)), -FLT_MAX), FLT_MAX);
}

/* The best of each module, unsuppressed, and then one suppression over them all. */
static void give_detections(const builder *b, const mt_value *features, int count)
{
    const mt_roi_config *roi = &b->config->roi;
    const int per_module = b->config->ssh.pre_nms;
    mt_node best = {.op = {.kind = MT_OP_PROPOSALS,
                           .proposals = {.anchors = b->anchors,
                                         .pre_nms = per_module,
                                         .post_nms = count * per_module,
                                         .nms_iou = 1,
                                         .min_side = mt_least_side(roi->min_side),
                                         .paired = true}},
                    .in = {anchor_boxes(b, features, 0, count), b->in->infos}};
    for (int module = 0; module < count; module++)
        best.in[MT_PROPOSALS_LEVELS + module] = module_scores(b, module, features[module]);

    mt_node suppress = {
        .op = {.kind = MT_OP_SUPPRESS,
               .suppress = {roi->detections, logit_of(roi->score_threshold), (float)roi->nms_iou}}};
    const mt_outputs candidates = mt_graph_add(b->g, &best);
    memcpy(suppress.in, candidates.at, sizeof candidates.at);
    mt_give_proposals(b->g, b->in, mt_graph_add(b->g, &suppress));
}

void mt_ssh(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in)
{
    if (classes != 2 && g->error.status == MT_OK)
        mt_error_set(&g->error, MT_ERR_INPUT,
                     "SSH finds one class, and the data has %d; choose one with --set "
                     "data.classes=NAME",
                     classes - 1);
    const builder b = {g, config, in, config->ssh.sizes.count / MT_SSH_MODULES};
    const mt_pyramid body = mt_backbone_stages(g, &config->model, in);
    mt_value features[MT_SSH_MODULES];
    /* As published, M3 leaves out the largest size of a pyramid. */
    const int count = MT_SSH_MODULES - in->largest_view;
    for (int module = 0; module < count; module++) {
        features[module] = module_features(&b, module, module_input(&b, module, body));
        const bool learns = g->values[body.levels[body.count - 1]].needs_gradient ||
                            !mt_is_frozen(&config->model, MT_PART_HEAD);
        if (g->options.training && learns) add_losses(&b, module, features);
    }
    if (!g->options.training) give_detections(&b, features, count);
}
