/* The passes over a graph: fusion, the derived backward pass and the memory plan. */
#include "support/support.h"

#include "cpu/cpu.h"
#include "device/program.h"
#include "graph/layers.h"
#include "math/update.h"
#include "models/model.h"

#include <stdlib.h>

enum { SIDE = 8, CHANNELS = 8, ROWS = 2, CLASSES = 3 };

/* A small network's inputs, in the batch region. */
typedef struct {
    float x[ROWS * SIDE * SIDE * CHANNELS];
    float deltas[ROWS * 4];
    int32_t labels[ROWS];
} toy_batch;

static mt_conv_layer toy_layer(const char *name, int outputs, int stride)
{
    const mt_init init = {MT_INIT_NORMAL, 0.15F};
    return (mt_conv_layer){.parts = {{mt_name_of("%s", name), outputs, init, init}},
                           .size = 3,
                           .stride = stride,
                           .pad = 1};
}

/* Uses one layer twice, reads values several times, and has sums and ReLUs that can be fused and
 * some that cannot. */
static void toy_network(mt_graph *g)
{
    const mt_conv_layer shared = toy_layer("shared", CHANNELS, 1);
    mt_conv_layer normed = toy_layer("normed", CHANNELS, 2), last = toy_layer("logits", CLASSES, 1);
    normed.norm = (mt_layer_norm){mt_name_of("norm"), true, 1e-5F, 1};
    last.parts[1] = toy_layer("deltas", 4 * CLASSES, 1).parts[0];
    last.linear = true;
    last.pad = 0;

    const mt_value x =
        mt_graph_external(g, MT_REGION_BATCH, 0, (mt_tensor){MT_F32, ROWS, SIDE, SIDE, CHANNELS});
    const mt_value first = mt_conv(g, &shared, x);
    const mt_value second = mt_relu(g, mt_add(g, first, mt_conv(g, &shared, mt_relu(g, first))));
    const mt_value small =
        mt_relu(g, mt_add(g, mt_conv(g, &normed, second), mt_max_pool(g, second, 3, 2, 1)));
    const mt_value merged = mt_add(g, mt_upsample(g, small), mt_add(g, second, second));

    const mt_node loss = {.op = {.kind = MT_OP_BOX_LOSS, .loss = {MT_F32, CLASSES, 1, false}},
                          .in = {mt_conv(g, &last, mt_max_pool(g, merged, 1, 4, 0)),
                                 mt_graph_external(g, MT_REGION_BATCH, offsetof(toy_batch, labels),
                                                   mt_list(MT_I32, 1, ROWS, 1)),
                                 mt_graph_external(g, MT_REGION_BATCH, offsetof(toy_batch, deltas),
                                                   mt_list(MT_F32, 1, ROWS, 4)),
                                 MT_NO_VALUE, mt_graph_controls(g)}};
    mt_graph_name_loss(g, mt_graph_add(g, &loss).at[MT_LOSS_OUT_TERMS], 0, "loss");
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
    const float *terms = mt_program_address(step, regions, step->graph->losses[0].terms);
    return (double)terms[0] + terms[1];
}

/* Along each parameter's own gradient the loss must change at the rate of that gradient's norm. */
static void check_slopes(const mt_params *params, const mt_program *fold, const mt_program *step,
                         const mt_regions *regions)
{
    float *weights = regions->at[MT_REGION_WEIGHTS];
    const int64_t *sums = regions->at[MT_REGION_SUMS];
    for (const mt_param *p = params->params; p < params->params + params->param_count; p++) {
        if (p->role == MT_ROLE_STATISTIC) continue;
        float start[1024], gradient[1024];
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

static void check_toy_gradients(bool fuse)
{
    mt_error err;
    const mt_graph_options options = {true, MT_F32, MT_I64, 1, CHANNELS};
    mt_params params = {0};
    mt_graph *declaring, *folding, *stepping;
    assert_ok(mt_graph_create(&options, &params, &declaring, &err));
    declaring->declaring = &params;
    toy_network(declaring);
    mt_graph_free(declaring);
    mt_params_lay_out(&params);

    assert_ok(mt_graph_create(&options, &params, &folding, &err));
    assert_ok(mt_graph_create(&options, &params, &stepping, &err));
    mt_fold_filters(folding, false);
    toy_network(stepping);
    if (fuse) mt_graph_fuse(stepping);
    assert_int_equal(count_ops(stepping, MT_OP_RELU), fuse ? 1 : 3);
    assert_int_equal(count_ops(stepping, MT_OP_ADD), fuse ? 2 : 4);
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

    toy_batch *batch = regions.at[MT_REGION_BATCH];
    mt_random random = mt_random_open(1, MT_RANDOM_INIT, 0);
    for (size_t i = 0; i < MT_COUNT(batch->x); i++)
        batch->x[i] = (float)(2 * mt_random_uniform(&random) - 1);
    batch->labels[0] = 2;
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
    check_toy_gradients(false);
    check_toy_gradients(true);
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
        cmocka_unit_test(running_statistics_have_the_first_chunks_to_themselves),
        cmocka_unit_test(resnet_is_fused_and_frozen_layers_get_no_backward),
        cmocka_unit_test(gradient_sums_become_ready_from_the_last_parameter_down),
        cmocka_unit_test(no_value_is_overwritten_while_it_is_needed),
    };
    return cmocka_run_group_tests(tests, build_res50, free_detector);
}
