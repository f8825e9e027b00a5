/* The product's descriptors get a plan from the real cuDNN for every convolution that we ship. */
#include "deviceless.h"

#include "base/config_keys.h"
#include "base/memory.h"
#include "conv.h"
#include "device/gpu.h"
#include "models/model.h"
#include "support/support.h"

#include <stdlib.h>

enum { COCO_CLASSES = 80, LARGEST_AUTO_SIZE = 800, PAD = 32 };

typedef struct {
    mt_cuda_planner planner;
    mt_cuda_conv_cache cache;
} bench;

static bool long_run(void)
{
    const char *value = getenv("MTRAIN_LONG");
    return value && strcmp(value, "1") == 0;
}

static void begin(bench *b, const card *described)
{
    *b = (bench){0};
    deviceless_open(&b->planner, described);
}

static void end(bench *b)
{
    mt_cuda_conv_cache_free(&b->cache, &b->planner);
    deviceless_close(&b->planner);
}

/* The plan stays acquired, so that the cache ends up with each distinct one. */
static mt_status plan(bench *b, mt_op op, mt_cuda_conv **conv, mt_error *err)
{
    assert_int_equal(mt_op_infer(&op, err), MT_OK);
    return mt_cuda_conv_acquire(&b->cache, &b->planner, &op, conv, err);
}

static mt_op gradient_of(const mt_op *forward, mt_op_kind kind)
{
    const mt_tensor x = forward->in[MT_CONV_X], filter = forward->in[MT_CONV_FILTER];
    return (mt_op){
        .kind = kind,
        .conv = {.stride = forward->conv.stride,
                 .pad = forward->conv.pad,
                 .x = x,
                 .filter = filter},
        .in = {mt_with_dtype(forward->out[0], x.dtype), kind == MT_OP_CONV_DATA_GRAD ? filter : x}};
}

/* Both gradients also of the layers that the config freezes, since one key thaws them. */
static void plan_graph(bench *b, const mt_model *model, bool training, mt_batch_shape shape)
{
    mt_error err;
    mt_graph *graph;
    mt_cuda_conv *conv;
    int convolutions = 0;
    assert_ok(mt_model_graph(model, training, shape, &graph, &err));
    for (size_t n = 0; n < graph->node_count; n++) {
        const mt_op *op = &graph->nodes[n].op;
        if (mt_op_flops(op) == 0) continue;
        convolutions++;
        assert_ok(plan(b, *op, &conv, &err));
        if (!training || op->kind != MT_OP_CONV) continue;
        assert_ok(plan(b, gradient_of(op, MT_OP_CONV_DATA_GRAD), &conv, &err));
        assert_ok(plan(b, gradient_of(op, MT_OP_CONV_FILTER_GRAD), &conv, &err));
    }
    assert_true(convolutions > 0);
    mt_graph_free(graph);
}

/* At the sizes of VQA with ResNet-152's features. */
static void plan_answering(bench *b, mt_config *config)
{
    mt_error err;
    mt_model model;
    const bool grid = mt_model_needs_of(config).feature_grid;
    assert_ok(mt_config_set(config, "data.features_shape", grid ? "14, 14, 2048" : "1, 1, 2048",
                            "the test", &err));
    config->questions.words = 15000;
    assert_ok(mt_model_create(&model, config, config->questions.answers,
                              mt_gpu_backend()->image_channels, &err));
    for (int training = 0; training < 2; training++)
        plan_graph(b, &model, training, mt_model_question_shape(config, config->train.micro_batch));
    mt_model_free(&model);
}

static void plan_config(bench *b, const mt_shipped_config *shipped, mt_precision precision)
{
    mt_error err;
    mt_config config;
    mt_model model;
    mt_config_defaults(&config);
    assert_ok(mt_config_load(&config, shipped->name, &err));
    config.train.precision = precision;
    if (mt_model_needs_of(&config).questions) {
        plan_answering(b, &config);
        return;
    }
    const int classes = config.model.type == MT_DETECTOR_SSH ? 1 : COCO_CLASSES;
    assert_ok(mt_model_create(&model, &config, classes, mt_gpu_backend()->image_channels, &err));

    const mt_number_list *sizes = &config.data.min_size;
    double largest = sizes->count ? 0 : LARGEST_AUTO_SIZE;
    for (int i = 0; i < sizes->count; i++)
        if (sizes->values[i] > largest) largest = sizes->values[i];
    const int low = (int)mt_round_up((size_t)largest, PAD);
    const int high = (int)mt_round_up((size_t)config.data.max_size, PAD);
    const int shapes[][2] = {{low, high}, {high, low}, {3 * PAD, 5 * PAD}};
    for (size_t s = 0; s < (long_run() ? MT_COUNT(shapes) : 1); s++) {
        const int height = shapes[s][0], width = shapes[s][1];
        mt_batch_shape shape = {1, height, width, .proposal_capacity = config.data.proposals_test};
        plan_graph(b, &model, false, shape);
        shape.images = config.train.micro_batch;
        shape.proposal_capacity = config.data.proposals_train;
        shape.truth_capacity = shape.mask_capacity = 16;
        plan_graph(b, &model, true, shape);
    }
    mt_model_free(&model);
}

static void plan_shipped_configs(const card *described, mt_precision precision, bool tf32)
{
    static const char *const names[] = {
        [MT_PRECISION_FP32] = "fp32", [MT_PRECISION_BF16] = "bf16", [MT_PRECISION_FP16] = "fp16"};
    bench b;
    begin(&b, described);
    b.planner.tf32 = tf32;
    for (const mt_shipped_config *shipped = mt_shipped_configs; shipped->name; shipped++)
        plan_config(&b, shipped, precision);

    int passes[MT_OP_COUNT] = {0}, fusable = 0, fused = 0;
    size_t workspace = 0;
    for (size_t i = 0; i < b.cache.count; i++) {
        const mt_cuda_conv *conv = b.cache.items[i];
        assert_ptr_equal(conv->library, &mt_cudnn);
        passes[conv->wanted.kind]++;
        fusable += conv->wanted.bias || conv->wanted.addend || conv->wanted.relu;
        fused += conv->done.bias || conv->done.addend || conv->done.relu;
        if (conv->workspace_bytes > workspace) workspace = conv->workspace_bytes;
    }
    print_message("%s, %s: %zu plans (%d forward, %d data and %d filter gradients); %d of %d "
                  "epilogues fused; largest workspace %s\n",
                  described->name, tf32 ? "tf32" : names[precision], b.cache.count,
                  passes[MT_OP_CONV], passes[MT_OP_CONV_DATA_GRAD], passes[MT_OP_CONV_FILTER_GRAD],
                  fused, fusable, mt_bytes((double)workspace).text);
    assert_true(fused > 0);
    end(&b);
}

static void plan_for(const card *described)
{
    const bool has_bf16 = described->architecture >= 80;
    plan_shipped_configs(described, has_bf16 ? MT_PRECISION_BF16 : MT_PRECISION_FP16, false);
    if (!long_run()) return;
    plan_shipped_configs(described, MT_PRECISION_FP32, false);
    if (!has_bf16) return;
    plan_shipped_configs(described, MT_PRECISION_FP32, true);
    plan_shipped_configs(described, MT_PRECISION_FP16, false);
}

static void shipped_configs_plan_on_turing(void **state)
{
    (void)state;
    plan_for(&turing);
}

static void shipped_configs_plan_on_ampere(void **state)
{
    (void)state;
    plan_for(&ampere);
}

static void shipped_configs_plan_on_hopper(void **state)
{
    (void)state;
    plan_for(&hopper);
}

static mt_op layer(mt_dtype dtype, int channels, int filters, int size, int stride)
{
    mt_error err;
    mt_op op = {.kind = MT_OP_CONV,
                .conv = {.stride = stride, .pad = size / 2},
                .in = {{dtype, 2, 20, 27, channels}, {dtype, filters, size, size, channels}}};
    assert_ok(mt_op_infer(&op, &err));
    return op;
}

static void plan_with_every_operand(bench *b, mt_op op)
{
    mt_error err;
    mt_cuda_conv *conv;
    mt_op data_grad = gradient_of(&op, MT_OP_CONV_DATA_GRAD);
    data_grad.in[MT_DATA_GRAD_ADDEND] = op.in[MT_CONV_X];
    assert_ok(plan(b, data_grad, &conv, &err));
    assert_ok(plan(b, gradient_of(&op, MT_OP_CONV_FILTER_GRAD), &conv, &err));
    op.conv.relu = true;
    op.in[MT_CONV_BIAS] = mt_vector(MT_F32, op.out[0].c);
    op.in[MT_CONV_ADDEND] = op.out[0];
    assert_ok(plan(b, op, &conv, &err));
    op.conv.float_output = true;
    op.in[MT_CONV_ADDEND].dtype = MT_F32;
    assert_ok(plan(b, op, &conv, &err));
    assert_int_equal(conv->done.y.dtype, MT_F32);
}

static void odd_channel_counts_plan(void **state)
{
    (void)state;
    const struct {
        const card *described;
        mt_dtype dtype;
    } cases[] = {{&turing, MT_F16}, {&ampere, MT_BF16}, {&hopper, MT_BF16}, {&hopper, MT_F32}};
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        bench b;
        begin(&b, cases[i].described);
        plan_with_every_operand(&b, layer(cases[i].dtype, 5, 7, 3, 1));
        plan_with_every_operand(&b, layer(cases[i].dtype, 19, 33, 1, 2));
        plan_with_every_operand(&b, layer(cases[i].dtype, 3, 9, 7, 2));
        end(&b);
    }
}

static void a_type_that_the_card_lacks_gets_no_plan(void **state)
{
    (void)state;
    mt_error err;
    mt_cuda_conv *conv;
    bench b;
    begin(&b, &turing);
    assert_ok(plan(&b, layer(MT_F16, 64, 64, 3, 1), &conv, &err));
    assert_fails(plan(&b, layer(MT_BF16, 64, 64, 3, 1), &conv, &err), MT_ERR_DEVICE,
                 "no deterministic engine", "64 filters of 3x3x64");
    end(&b);
}

static void a_wrong_descriptor_gets_no_plan(void **state)
{
    (void)state;
    mt_error err;
    mt_cuda_conv *conv;
    bench b;
    begin(&b, &hopper);
    mt_op op = layer(MT_BF16, 64, 64, 3, 1);
    assert_ok(mt_cuda_conv_acquire(&b.cache, &b.planner, &op, &conv, &err));
    op.out[0].h = op.in[MT_CONV_X].w;
    op.out[0].w = op.in[MT_CONV_X].h;
    assert_fails(mt_cuda_conv_acquire(&b.cache, &b.planner, &op, &conv, &err), MT_ERR_DEVICE,
                 "cuDNN cannot plan a convolution", "BAD_PARAM");
    end(&b);
}

static cublasStatus_t any_algorithm(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                    cublasLtMatmulPreference_t wishes, int wanted,
                                    cublasLtMatmulHeuristicResult_t results[], int *found)
{
    (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d, (void)wishes, (void)wanted;
    results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

/* With plans that cost nothing to make. */
static void the_cache_is_bounded_and_keeps_what_is_in_use(void **state)
{
    (void)state;
    mt_error err;
    mt_cuda_conv *held, *conv;
    bench b;
    begin(&b, &hopper);
    b.planner.call.cublasLtMatmulAlgoGetHeuristic = any_algorithm;
    assert_ok(plan(&b, layer(MT_BF16, 8, 8, 1, 1), &held, &err));
    assert_ptr_equal(held->library, &mt_cublaslt);
    for (int filters = 1; filters <= MT_CUDA_CACHED_CONVS + 50; filters++) {
        assert_ok(plan(&b, layer(MT_BF16, 16, filters, 1, 1), &conv, &err));
        mt_cuda_conv_release(conv);
    }
    assert_int_equal(b.cache.count, MT_CUDA_CACHED_CONVS);
    for (size_t i = 0; i < b.cache.count; i++)
        assert_true(b.cache.items[i] == held || b.cache.items[i]->wanted.filter.n > 50);
    assert_ok(plan(&b, layer(MT_BF16, 8, 8, 1, 1), &conv, &err));
    assert_int_equal(conv->users, 2);
    end(&b);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shipped_configs_plan_on_turing),
        cmocka_unit_test(shipped_configs_plan_on_ampere),
        cmocka_unit_test(shipped_configs_plan_on_hopper),
        cmocka_unit_test(odd_channel_counts_plan),
        cmocka_unit_test(a_type_that_the_card_lacks_gets_no_plan),
        cmocka_unit_test(a_wrong_descriptor_gets_no_plan),
        cmocka_unit_test(the_cache_is_bounded_and_keeps_what_is_in_use),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
