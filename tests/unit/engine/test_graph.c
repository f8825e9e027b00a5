/* The passes over a graph: fusion, the derived backward pass and the memory plan. */
#include "support/support.h"

#include "cpu/cpu.h"
#include "device/program.h"
#include "graph/layers.h"
#include "math/update.h"
#include "models/model.h"

#include <stdlib.h>

enum { SIDE = 8, CHANNELS = 8, ROWS = 2, CLASSES = 3, ROIS = 16, POOLED = 2 };

/* A small network's inputs, in the batch region. */
typedef struct {
    float x[ROWS * SIDE * SIDE * CHANNELS];
    float deltas[ROWS * 4];
    int32_t labels[ROWS];
    mt_image_info infos[ROWS];
    mt_box rois[ROWS * ROIS];
    int32_t roi_counts[ROWS], roi_labels[ROWS * ROIS];
    float roi_deltas[ROWS * ROIS * 4], masks[ROWS * ROIS * 4 * POOLED * POOLED];
} toy_batch;

#define TOY_INPUT(g, field, ...)                                                                   \
    mt_graph_external(g, MT_REGION_BATCH, offsetof(toy_batch, field), (mt_tensor){__VA_ARGS__})

static mt_conv_layer toy_layer(const char *name, int outputs, int stride)
{
    const mt_init init = {MT_INIT_NORMAL, 0.15F};
    return (mt_conv_layer){.parts = {{mt_name_of("%s", name), outputs, init, init}},
                           .size = 3,
                           .stride = stride,
                           .pad = 1};
}

static mt_conv_layer normed_layer(const char *name, int stride)
{
    mt_conv_layer layer = toy_layer(name, CHANNELS, stride);
    layer.norm = (mt_layer_norm){mt_name_of("%s.norm", name), true, 1e-5F, 1};
    return layer;
}

static void add_toy_loss(mt_graph *g, mt_value x)
{
    mt_conv_layer last = toy_layer("logits", CLASSES, 1);
    last.parts[1] = toy_layer("deltas", 4 * CLASSES, 1).parts[0];
    last.linear = true;
    last.pad = 0;
    const mt_node loss = {
        .op = {.kind = MT_OP_BOX_LOSS, .loss = {MT_F32, CLASSES, 1, .background_last = false}},
        .in = {mt_conv(g, &last, x), TOY_INPUT(g, labels, MT_I32, 1, ROWS, 1, 1),
               TOY_INPUT(g, deltas, MT_F32, 1, ROWS, 1, 4), MT_NO_VALUE, mt_graph_controls(g)}};
    const mt_value terms = mt_graph_add(g, &loss).at[MT_LOSS_OUT_TERMS];
    mt_graph_name_loss(g, terms, 0, "classes");
    mt_graph_name_loss(g, terms, 1, "boxes");
}

/* Uses one layer twice, reads values several times, and has sums and ReLUs that can be fused and
 * some that cannot. */
static void toy_network(mt_graph *g)
{
    const mt_conv_layer shared = toy_layer("shared", CHANNELS, 1);
    const mt_conv_layer normed = normed_layer("normed", 2);

    const mt_value x = TOY_INPUT(g, x, MT_F32, ROWS, SIDE, SIDE, CHANNELS);
    const mt_value first = mt_conv(g, &shared, x);
    const mt_value second = mt_relu(g, mt_add(g, first, mt_conv(g, &shared, mt_relu(g, first))));
    const mt_value small =
        mt_relu(g, mt_add(g, mt_conv(g, &normed, second), mt_max_pool(g, second, 3, 2, 1)));
    const mt_value merged = mt_add(g, mt_upsample(g, small), mt_add(g, second, second));
    add_toy_loss(g, mt_max_pool(g, merged, 1, 4, 0));
}

/* Leaky ReLUs with shortcuts after and before them, joined maps, and sides that become odd. */
static void toy_routes(mt_graph *g)
{
    const mt_conv_layer stem = normed_layer("stem", 1), block = normed_layer("block", 1);
    const mt_conv_layer late = normed_layer("late", 1), plain = toy_layer("plain", CHANNELS, 1);
    const float leak = 0.4F;
    mt_value x =
        mt_leaky_relu(g, mt_conv(g, &stem, TOY_INPUT(g, x, MT_F32, ROWS, 5, 3, CHANNELS)), leak);
    x = mt_add(g, mt_leaky_relu(g, mt_conv(g, &block, x), leak), x);
    x = mt_leaky_relu(g, mt_add(g, mt_conv(g, &late, x), x), leak);
    mt_value small = mt_max_pool_covering(g, x, 2, 2);
    small = mt_add(g, small, mt_leaky_relu(g, mt_conv(g, &plain, small), leak));
    const mt_value parts[] = {mt_add_upsampled(g, x, small), x, mt_max_pool_covering(g, x, 2, 1)};
    add_toy_loss(g, mt_max_pool(g, mt_concat(g, parts, MT_COUNT(parts)), 1, 2, 0));
}

/* A box head with RoI pooling, dropout and an average, beside a mask head that skips its padding.
 */
static void toy_heads(mt_graph *g)
{
    const mt_conv_layer body = toy_layer("body", CHANNELS, 1),
                        mask = toy_layer("mask", CHANNELS, 1);
    const mt_conv_layer mask_logits = toy_layer("mask_logits", CLASSES, 1);
    const mt_layer_part doubling = toy_layer("doubling", 2 * CHANNELS, 1).parts[0];
    mt_conv_layer last = toy_layer("logits", CLASSES, 1);
    last.parts[1] = toy_layer("deltas", 4 * CLASSES, 1).parts[0];
    last.linear = true;
    last.pad = 0;

    const mt_value labels = TOY_INPUT(g, roi_labels, MT_I32, ROWS, ROIS, 1, 1);
    mt_node pool = {.op = {.kind = MT_OP_ROI_POOL, .roi = {POOLED, .finest_stride = 1}},
                    .in = {TOY_INPUT(g, rois, MT_F32, ROWS, ROIS, 1, 4),
                           TOY_INPUT(g, roi_counts, MT_I32, 1, 1, 1, ROWS),
                           mt_conv(g, &body, TOY_INPUT(g, x, MT_F32, ROWS, SIDE, SIDE, CHANNELS))}};
    mt_value x = mt_dropout(g, mt_graph_add(g, &pool).at[0],
                            TOY_INPUT(g, infos, MT_U8, ROWS, 1, 1, sizeof(mt_image_info)),
                            (mt_dropout_attributes){0.4F, 1, .seed = 5});
    const mt_node box_loss = {
        .op = {.kind = MT_OP_BOX_LOSS, .loss = {MT_F32, CLASSES, 1, .background_last = false}},
        .in = {mt_conv(g, &last, mt_average_pool(g, x)), labels,
               TOY_INPUT(g, roi_deltas, MT_F32, ROWS, ROIS, 1, 4), MT_NO_VALUE,
               mt_graph_controls(g)}};
    const mt_value terms = mt_graph_add(g, &box_loss).at[MT_LOSS_OUT_TERMS];
    mt_graph_name_loss(g, terms, 0, "classes");
    mt_graph_name_loss(g, terms, 1, "boxes");

    pool.op.kind = MT_OP_ROI_ALIGN;
    x = mt_graph_add(g, &pool).at[0];
    mt_graph_skip_padding(g, x, pool.in[MT_ROI_COUNTS]);
    x = mt_relu(g, mt_transposed_conv(g, &doubling, 2, false, mt_relu(g, mt_conv(g, &mask, x))));
    const mt_node mask_loss = {
        .op = {.kind = MT_OP_MASK_LOSS, .loss = {.dtype = MT_F32}},
        .in = {mt_conv(g, &mask_logits, x), labels,
               TOY_INPUT(g, masks, MT_F32, ROWS * ROIS, 2 * POOLED, 2 * POOLED, 1), MT_NO_VALUE,
               mt_graph_controls(g)}};
    mt_graph_name_loss(g, mt_graph_add(g, &mask_loss).at[MT_LOSS_OUT_TERMS], 0, "masks");
}

static void fill_toy_batch(toy_batch *batch)
{
    mt_random random = mt_random_open(1, MT_RANDOM_INIT, 0);
    *batch = (toy_batch){.labels = {2}, .infos = {{.position = 3}}, .roi_counts = {9, 2}};
    for (size_t i = 0; i < MT_COUNT(batch->x); i++)
        batch->x[i] = (float)(2 * mt_random_uniform(&random) - 1);
    for (size_t i = 0; i < MT_COUNT(batch->masks); i++)
        batch->masks[i] = mt_random_uniform(&random) < 0.2;
    for (int i = 0; i < ROWS * ROIS; i++) {
        const float x = (float)(4 * mt_random_uniform(&random)), y = (float)(i % 5);
        batch->rois[i] = (mt_box){x, y, x + 3, y + 2.5F};
        batch->roi_labels[i] = i % ROIS < batch->roi_counts[i / ROIS] ? i % CLASSES : -1;
    }
}

static size_t count_ops(const mt_graph *g, mt_op_kind kind)
{
    size_t count = 0;
    for (size_t n = 0; n < g->node_count; n++)
        count += g->nodes[n].op.kind == kind;
    return count;
}

static double toy_loss(const mt_program *fold, const mt_program *step, const mt_regions *regions)
{
    mt_error err;
    assert_ok(mt_program_run(fold, regions, 0, fold->graph->node_count, &err));
    assert_ok(mt_program_run(step, regions, 0, step->graph->node_count, &err));
    double total = 0;
    for (int i = 0; i < step->graph->loss_count; i++) {
        const mt_loss *loss = &step->graph->losses[i];
        total += ((const float *)mt_program_address(step, regions, loss->terms))[loss->index];
    }
    return total;
}

/* Along each parameter's own gradient the loss must change at the rate of that gradient's norm. */
static void check_slopes(const mt_params *params, const mt_program *fold, const mt_program *step,
                         const mt_regions *regions)
{
    float *weights = regions->at[MT_REGION_WEIGHTS];
    const int64_t *sums = regions->at[MT_REGION_SUMS];
    for (const mt_param *p = params->params; p < params->params + params->param_count; p++) {
        if (p->role == MT_ROLE_STATISTIC) continue;
        float start[2048], gradient[2048];
        double norm = 0, losses[2];
        const size_t count = mt_elements(p->tensor);
        assert_true(count <= MT_COUNT(start));
        toy_loss(fold, step, regions);
        for (size_t i = 0; i < count; i++) {
            start[i] = weights[p->offset + i];
            gradient[i] = (float)sums[p->offset + i] / MT_FIXED_ONE;
            norm = hypot(norm, gradient[i]);
        }
        const double distance = 1e-3;
        for (int side = 0; side < 2; side++) {
            for (size_t i = 0; i < count; i++)
                weights[p->offset + i] = start[i] + (2 * side - 1) * distance * gradient[i] / norm;
            losses[side] = toy_loss(fold, step, regions);
        }
        memcpy(weights + p->offset, start, count * sizeof *start);
        const double slope = (losses[1] - losses[0]) / (2 * distance);
        if (!(fabs(slope - norm) <= 0.01 * norm))
            fail_msg("%s: slope %g, gradient %g", p->name, slope, norm);
    }
}

/* `relus` and `sums` are how many the forward pass is left with. */
static void check_toy_gradients(void (*network)(mt_graph *), bool fuse, size_t relus, size_t sums)
{
    mt_error err;
    const mt_graph_options options = {true, MT_F32, MT_I64, 1, CHANNELS};
    mt_params params = {0};
    mt_graph *declaring, *folding, *stepping;
    assert_ok(mt_graph_create(&options, &params, &declaring, &err));
    declaring->declaring = &params;
    network(declaring);
    mt_graph_free(declaring);
    mt_params_lay_out(&params);

    assert_ok(mt_graph_create(&options, &params, &folding, &err));
    assert_ok(mt_graph_create(&options, &params, &stepping, &err));
    mt_fold_filters(folding, false);
    network(stepping);
    if (fuse) mt_graph_fuse(stepping);
    assert_int_equal(count_ops(stepping, MT_OP_RELU) + count_ops(stepping, MT_OP_LEAKY_RELU),
                     relus);
    assert_int_equal(count_ops(stepping, MT_OP_ADD), sums);
    mt_graph_derive_backward(stepping);

    mt_device *device;
    mt_program *fold, *step;
    const mt_backend *cpu = mt_cpu_backend();
    assert_ok(cpu->open(&(mt_device_options){.threads = 1}, &device, &err));
    assert_ok(mt_program_create(device, folding, &fold, &err));
    assert_ok(mt_program_create(device, stepping, &step, &err));
    mt_regions regions;
    for (int r = 0; r < MT_REGION_COUNT; r++)
        assert_ok(cpu->allocate(device, step->arena_bytes + (1 << 16), &regions.at[r], &err));

    fill_toy_batch(regions.at[MT_REGION_BATCH]);
    *(mt_pass_controls *)regions.at[MT_REGION_CONTROLS] =
        (mt_pass_controls){.first_pass = 1, .loss_scale = 64};
    for (size_t i = 0; i < params.param_count; i++)
        mt_param_initialise(&params.params[i], 7, regions.at[MT_REGION_WEIGHTS]);
    check_slopes(&params, fold, step, &regions);

    mt_program_free(fold);
    mt_program_free(step);
    for (int r = 0; r < MT_REGION_COUNT; r++)
        cpu->release(device, regions.at[r]);
    cpu->close(device);
    mt_params_free(&params);
}

static void derived_gradients_match_finite_differences(void **state)
{
    (void)state;
    check_toy_gradients(toy_network, false, 3, 4);
    check_toy_gradients(toy_network, true, 1, 2);
    check_toy_gradients(toy_routes, false, 4, 3);
    check_toy_gradients(toy_routes, true, 2, 0);
    check_toy_gradients(toy_heads, false, 2, 0);
    check_toy_gradients(toy_heads, true, 0, 0);
}

static void a_recurrent_filter_has_one_gradient_whatever_the_steps(void **state)
{
    (void)state;
    mt_error err;
    mt_config config;
    mt_model model;
    mt_config_defaults(&config);
    assert_ok(mt_config_assign(&config, "model.type=mlb", &err));
    assert_ok(mt_config_assign(&config, "data.features_shape=14,14,2048", &err));
    config.questions.words = 100;
    config.train.precision = MT_PRECISION_BF16;
    assert_ok(mt_model_create(&model, &config, 2000, 8, &err));
    mt_batch_shape shape = mt_model_question_shape(&config, 2);
    for (shape.word_capacity = 1; shape.word_capacity < 30; shape.word_capacity *= 5) {
        mt_graph *g;
        assert_ok(mt_model_graph(&model, true, shape, &g, &err));
        assert_int_equal(count_ops(g, MT_OP_CONV_FILTER_GRAD), model.params.filter_count);
        mt_graph_free(g);
    }
    mt_model_free(&model);
}

static void only_the_mask_heads_convolutions_skip_padding(void **state)
{
    (void)state;
    mt_error err;
    mt_config config;
    mt_model model;
    mt_graph *g;
    mt_config_defaults(&config);
    assert_ok(mt_config_load(&config, "res50_fpn_mask.ini", &err));
    config.train.precision = MT_PRECISION_FP32;
    assert_ok(mt_model_create(&model, &config, 80, 8, &err));
    const mt_batch_shape shape = {2, 64, 64, .truth_capacity = 3, .mask_capacity = 9};
    assert_ok(mt_model_graph(&model, true, shape, &g, &err));
    int counted = 0;
    for (const mt_node *node = g->nodes; node < g->nodes + g->node_count; node++)
        counted += mt_op_flops(&node->op) > 0 && node->in[MT_CONV_COUNTS];
    assert_int_equal(counted, 3 * (config.mask.layers + 2));
    mt_graph_free(g);
    mt_model_free(&model);
}

static void running_statistics_have_the_first_chunks_to_themselves(void **state)
{
    (void)state;
    mt_param list[] = {
        {.tensor = mt_vector(MT_F32, 70), .role = MT_ROLE_WEIGHT, .trainable = true},
        {.tensor = mt_vector(MT_F32, 5), .role = MT_ROLE_STATISTIC},
        {.tensor = mt_vector(MT_F32, 4090), .role = MT_ROLE_STATISTIC, .trainable = true},
        {.tensor = mt_vector(MT_F32, 9), .role = MT_ROLE_NORM, .trainable = true},
        {.tensor = mt_vector(MT_F32, 3), .role = MT_ROLE_STATISTIC, .trainable = true}};
    const size_t offsets[] = {8192, 12288, 0, 8192 + 128, 4096};
    mt_params params = {.params = list, .param_count = MT_COUNT(list)};
    mt_params_lay_out(&params);
    for (size_t i = 0; i < MT_COUNT(list); i++)
        assert_int_equal(list[i].offset, offsets[i]);
    assert_int_equal(params.statistics_length, 8192);
    assert_int_equal(params.trainable_length, 12288);

    params.param_count = 2;
    mt_params_lay_out(&params);
    assert_int_equal(params.statistics_length, 0);
    assert_int_equal(list[0].offset, 0);
}

typedef struct {
    mt_config config;
    mt_model model;
    mt_graph *graph;
} detector;

static int build_res50(void **state)
{
    mt_error err;
    detector *d = *state = calloc(1, sizeof *d);
    mt_config_defaults(&d->config);
    d->config.train.precision = MT_PRECISION_BF16;
    return mt_model_create(&d->model, &d->config, 80, 8, &err) ||
           mt_model_graph(&d->model, true, (mt_batch_shape){2, 256, 320, .truth_capacity = 9},
                          &d->graph, &err);
}

static int free_detector(void **state)
{
    detector *d = *state;
    mt_graph_free(d->graph);
    mt_model_free(&d->model);
    free(d);
    return 0;
}

static void resnet_is_fused_and_frozen_layers_get_no_backward(void **state)
{
    const mt_graph *g = ((detector *)*state)->graph;
    assert_int_equal(count_ops(g, MT_OP_RELU), 0);
    /* 53 in the body, 8 in the pyramid, the RPN's 2 on 5 levels and on its samples, and 3. */
    assert_int_equal(count_ops(g, MT_OP_CONV), 53 + 8 + 2 * 6 + 3);
    /* Not for the 11 of the stem and layer1, nor for the RPN's pass over whole levels. */
    assert_int_equal(count_ops(g, MT_OP_CONV_FILTER_GRAD), 42 + 8 + 2 + 3);
    /* Nor into layer1's result, which three convolutions read. */
    assert_int_equal(count_ops(g, MT_OP_CONV_DATA_GRAD), 42 + 8 + 2 + 3 - 3);
}

static void gradient_sums_become_ready_from_the_last_parameter_down(void **state)
{
    const detector *d = *state;
    const size_t length = d->model.params.trainable_length, quarter = length / 4;
    size_t previous = 0;
    for (size_t part = 4; part > 0; part--) {
        const size_t ready = mt_graph_sums_ready(d->graph, (part - 1) * quarter, part * quarter);
        assert_true(ready > previous);
        previous = ready;
    }
    assert_int_equal(previous, d->graph->node_count);
}

static void stamp(int *owners, size_t offset, size_t bytes, int owner)
{
    for (size_t at = offset; at < offset + bytes; at += MT_ALIGNMENT)
        owners[at / MT_ALIGNMENT] = owner;
}

static void assert_intact(const int *owners, const mt_graph *g, mt_value value)
{
    const mt_value_info *info = &g->values[value];
    if (info->region != MT_REGION_ARENA) return;
    for (size_t at = 0; at < mt_tensor_bytes(info->tensor); at += MT_ALIGNMENT)
        if (owners[(info->offset + at) / MT_ALIGNMENT] != value) fail_msg("%d is lost", value);
}

static bool is_replaced(const mt_graph *g, const mt_node *node, int input)
{
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        if (node->out[o] && mt_op_may_overwrite(&node->op, o, input) &&
            g->values[node->out[o]].offset == g->values[node->in[input]].offset)
            return true;
    return false;
}

/* Plays the graph on a map of who last wrote each part of the arena. */
static void no_value_is_overwritten_while_it_is_needed(void **state)
{
    mt_error err;
    mt_graph *g = ((detector *)*state)->graph;
    size_t arena_bytes, unshared_bytes = 0, *workspaces = calloc(g->node_count, sizeof(size_t));
    for (size_t n = 0; n < g->node_count; n++)
        workspaces[n] = n % 7 * 100000;
    assert_ok(mt_graph_plan_memory(g, workspaces, &arena_bytes, &err));

    int *owners = calloc(arena_bytes / MT_ALIGNMENT, sizeof *owners);
    for (size_t n = 0; n < g->node_count; n++) {
        const mt_node *node = &g->nodes[n];
        for (int i = 0; i < MT_MAX_INPUTS; i++)
            assert_intact(owners, g, node->in[i]);
        for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
            const mt_value_info *out = &g->values[node->out[o]];
            if (out->region != MT_REGION_ARENA) continue;
            stamp(owners, out->offset, mt_tensor_bytes(out->tensor), node->out[o]);
            unshared_bytes += mt_tensor_bytes(out->tensor);
        }
        stamp(owners, workspaces[n], n % 7 * 100000, -1);
        for (int i = 0; i < MT_MAX_INPUTS; i++)
            if (!is_replaced(g, node, i)) assert_intact(owners, g, node->in[i]);
        for (int o = 0; o < MT_MAX_OUTPUTS; o++)
            assert_intact(owners, g, node->out[o]);
    }
    for (mt_value v = 1; v < (mt_value)g->value_count; v++)
        if (g->values[v].name) assert_intact(owners, g, v);
    assert_true(arena_bytes < unshared_bytes / 2);
    free(owners);
    free(workspaces);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(derived_gradients_match_finite_differences),
        cmocka_unit_test(a_recurrent_filter_has_one_gradient_whatever_the_steps),
        cmocka_unit_test(only_the_mask_heads_convolutions_skip_padding),
        cmocka_unit_test(running_statistics_have_the_first_chunks_to_themselves),
        cmocka_unit_test(resnet_is_fused_and_frozen_layers_get_no_backward),
        cmocka_unit_test(gradient_sums_become_ready_from_the_last_parameter_down),
        cmocka_unit_test(no_value_is_overwritten_while_it_is_needed),
    };
    return cmocka_run_group_tests(tests, build_res50, free_detector);
}
