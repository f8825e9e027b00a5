/* MLB (Kim et al. 2017): answers from the product of a picture's stored features and a question,
 * without or with attention. Parameters have vqa.pytorch's names. */
#include "models/model.h"
#include "models/parts.h"

typedef struct {
    mt_graph *g;
    const mt_config *config;
    const mt_question_inputs *in;
    int feature_channels; /* without padding */
    int dropouts;         /* layers so far */
} builder;

static mt_conv_layer linear(mt_name name, int inputs, int outputs)
{
    return (mt_conv_layer){
        .parts = {mt_linear_part(name, inputs, outputs)}, .inputs = inputs, .linear = true};
}

/* A linear layer for each cell. */
static mt_conv_layer pointwise(const char *name, int inputs, int outputs)
{
    return (mt_conv_layer){.parts = {mt_linear_part(mt_name_of("%s", name), inputs, outputs)},
                           .inputs = inputs,
                           .size = 1};
}

static mt_value drop_and_apply(builder *b, const mt_conv_layer *layer, mt_value x)
{
    const mt_dropout_attributes dropout = {(float)b->config->mlb.dropout, b->dropouts++,
                                           .seed = b->config->train.seed};
    return mt_conv(b->g, layer, mt_dropout(b->g, x, b->in->infos, dropout));
}

static mt_value project(builder *b, mt_conv_layer layer, mt_value x)
{
    return mt_tanh(b->g, drop_and_apply(b, &layer, x));
}

/* Multiplies a projection of the picture by one of the question, and scores that with `layer`. */
static mt_value fuse(builder *b, mt_value picture, const char *name, mt_value question,
                     mt_conv_layer layer)
{
    const mt_conv_layer asking =
        linear(mt_name_of("%s", name), b->config->mlb.question_channels, layer.inputs);
    const mt_value product = mt_multiply(b->g, picture, project(b, asking, question));
    layer.float_output = true;
    return drop_and_apply(b, &layer, mt_tanh(b->g, product));
}

/* The projections of all glimpses, side by side. */
static mt_value glimpse(builder *b, mt_value features, mt_value question)
{
    mt_graph *g = b->g;
    const mt_mlb_config *mlb = &b->config->mlb;
    const mt_value cells =
        project(b, pointwise("conv_v_att", b->feature_channels, mlb->attention_channels), features);
    mt_conv_layer scoring = pointwise("conv_att", mlb->attention_channels, mlb->glimpses);
    scoring.fixed_biases = true; /* a softmax cancels them, so their gradient is only rounding */
    const mt_value scores = fuse(b, cells, "linear_q_att", question, scoring);
    const mt_outputs seen = mt_attend(g, scores, mlb->glimpses, features);
    if (!g->options.training) mt_graph_name(g, seen.at[MT_ATTEND_OUT_WEIGHTS], MT_RESULT_ATTENTION);

    mt_value parts[MT_MAX_CONCAT] = {0};
    int count = 0;
    for (int i = 0; i < mlb->glimpses; i++) {
        if (count == MT_MAX_CONCAT) {
            parts[0] = mt_concat(g, parts, count);
            count = 1;
        }
        const mt_conv_layer layer =
            linear(mt_name_of("list_linear_v_fusion.%d", i), b->feature_channels, mlb->channels);
        parts[count++] =
            project(b, layer, mt_list_item(g, seen.at[MT_ATTEND_OUT_GLIMPSES], i, mlb->glimpses));
    }
    return count == 1 ? parts[0] : mt_concat(g, parts, count);
}

static void add_loss(const builder *b, mt_value scores, int answers)
{
    mt_graph *g = b->g;
    const mt_node loss = {
        .op = {.kind = MT_OP_CLASS_LOSS,
               .loss = {.dtype = g->options.dtype, .logits = answers},
               .in = {[MT_LOSS_LABELS] = mt_list(MT_I32, mt_shape(g, scores).n, 1, 1)}},
        .in = {scores, b->in->answers, [MT_LOSS_CONTROLS] = mt_graph_controls(g)}};
    mt_graph_name_loss(g, mt_graph_add(g, &loss).at[MT_LOSS_OUT_TERMS], 0, "loss_answer");
}

mt_model_needs mt_mlb_needs(const mt_config *config)
{
    return (mt_model_needs){.questions = true, .feature_grid = config->mlb.glimpses > 0};
}

void mt_mlb(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in)
{
    if (g->options.training && mt_is_frozen(&config->model, MT_PART_HEAD)) return;
    const mt_mlb_config *mlb = &config->mlb;
    const mt_tensor grid = mt_shape(g, in->questions.features);
    builder b = {g, config, &in->questions, grid.c, .dropouts = 2 * MT_GATES};
    const mt_value question = mt_encode_questions(g, config, b.in);
    mt_value picture = mt_in_compute_type(g, b.in->features);
    if (mlb->glimpses > 0) {
        picture = glimpse(&b, picture, question);
    } else {
        if (grid.h * grid.w > 1) picture = mt_average_pool(g, picture);
        picture =
            project(&b, linear(mt_name_of("fusion.linear_v"), grid.c, mlb->channels), picture);
    }

    const mt_conv_layer classifier =
        linear(mt_name_of("linear_classif"), mt_shape(g, picture).c, classes);
    const mt_value scores = fuse(&b, picture, mlb->glimpses ? "linear_q_fusion" : "fusion.linear_q",
                                 question, classifier);
    if (g->options.training)
        add_loss(&b, scores, classes);
    else
        mt_graph_name(g, scores, MT_RESULT_ANSWERS);
}
