/* Ops that no graph holds, or not in this form, on random numbers. */
#include "train/selftest.h"

#include "base/memory.h"
#include "math/bf16.h"
#include "math/wire.h"

#include <stdlib.h>

typedef struct {
    mt_op op;
    const void *settings; /* the contents of the input that has `settings_at` for its number */
    int settings_at;
} lone_op;

/* Of either sign, unless `positive`, and of a size up to 1. Bytes are groups; a fault is 0. */
static void draw(void *data, mt_tensor tensor, bool positive, mt_random *random)
{
    for (size_t i = 0; i < mt_elements(tensor); i++) {
        const uint32_t word = mt_random_word(random);
        const float value = (float)(word >> 8) * (word & 1 && !positive ? -0x1p-24F : 0x1p-24F);
        switch (tensor.dtype) {
        case MT_U8: ((uint8_t *)data)[i] = (uint8_t)(word % MT_MAX_GROUPS); break;
        case MT_I64: ((int64_t *)data)[i] = mt_to_fixed(value) + (word >> 20); break;
        case MT_F16: ((uint16_t *)data)[i] = (uint16_t)((word & 0x8fff) + 0x2c00); break;
        case MT_BF16: ((uint16_t *)data)[i] = mt_float_to_bf16(value); break;
        case MT_F32: ((float *)data)[i] = value; break;
        default: break;
        }
    }
}

static mt_status make_operand(mt_device *gpu, mt_tensor tensor, const void *given, bool positive,
                              mt_random *random, void **out, mt_error *err)
{
    const size_t bytes = mt_tensor_bytes(tensor);
    if (tensor.dtype == MT_ABSENT) return MT_OK;
    MT_TRY(gpu->backend->allocate(gpu, bytes, out, err));
    void *drawn = mt_alloc(bytes, 1, err);
    if (!drawn) return MT_ERR_MEMORY;
    draw(drawn, tensor, positive, random);
    mt_status status =
        gpu->backend->upload(gpu, MT_STREAM_COMPUTE, *out, given ? given : drawn, bytes, err);
    if (status == MT_OK) status = gpu->backend->synchronize(gpu, MT_STREAM_COMPUTE, err);
    free(drawn);
    return status;
}

static mt_status check(mt_op_bench *bench, lone_op lone, mt_error *err)
{
    mt_device *gpu = bench->gpu;
    mt_random random = mt_random_open(0, MT_RANDOM_INIT, lone.op.kind);
    mt_kernel *kernel = NULL;
    mt_operands operands = {0};
    void *inputs[MT_MAX_INPUTS] = {0};
    mt_status status = mt_prepare_alone(gpu, &lone.op, &kernel, err);
    for (int i = 0; i < MT_MAX_INPUTS && status == MT_OK; i++) {
        status = make_operand(gpu, lone.op.in[i], i == lone.settings_at ? lone.settings : NULL,
                              false, &random, &inputs[i], err);
        operands.in[i] = inputs[i];
    }
    /* Positive, since second moments are among them. */
    for (int o = 0; o < MT_MAX_OUTPUTS && status == MT_OK; o++)
        status = make_operand(gpu, lone.op.out[o], NULL, true, &random, &operands.out[o], err);
    if (status == MT_OK) status = mt_selftest_op(bench, &lone.op, kernel, &operands, err);

    for (int i = 0; i < MT_MAX_INPUTS; i++)
        gpu->backend->release(gpu, inputs[i]);
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        gpu->backend->release(gpu, operands.out[o]);
    gpu->backend->discard(gpu, kernel);
    return status;
}

/* A later pass, with some terms over the limit. */
static mt_status check_accumulate(mt_op_bench *bench, mt_dtype sums, mt_error *err)
{
    const mt_pass_controls controls = {.first_pass = 0, .loss_scale = 4};
    const mt_op op = {
        .kind = MT_OP_ACCUMULATE,
        .accumulate = {{sums, 7, 3, 3, 13}, 2, 5, 0.2F, true},
        .in = {{MT_F32, 11, 3, 3, 16}, mt_vector(MT_F32, 11), mt_vector(MT_U8, sizeof controls)}};
    return check(bench, (lone_op){op, &controls, MT_ACCUMULATE_CONTROLS}, err);
}

static mt_status check_optimizer(mt_op_bench *bench, mt_dtype sums, mt_error *err)
{
    enum { LENGTH = 3 * MT_CHUNK };
    mt_update_rule rule = {.mean_scale = sums == MT_I64 ? 0.25F / MT_FIXED_ONE : 0.25F,
                           .clip_scale = 0.7F,
                           .momentum = 0.9F,
                           .beta2 = 0.8F,
                           .eps = 1e-2F,
                           .one_minus_momentum = 0.1F,
                           .one_minus_beta2 = 0.2F,
                           .first_correction = 1.5F,
                           .second_correction = 1.2F,
                           .average_rate = 0.3F};
    for (int group = 0; group < MT_MAX_GROUPS; group++) {
        rule.groups[group].rate = 0.1F / (float)(group + 1);
        rule.groups[group].decay = 0.05F * (float)group;
    }
    mt_op op = {.kind = MT_OP_CHUNK_SQUARES,
                .in = {mt_vector(sums, LENGTH), mt_vector(MT_U8, LENGTH / MT_GRANULE)}};
    MT_TRY(check(bench, (lone_op){.op = op}, err));
    op.kind = MT_OP_UPDATE;
    op.in[MT_UPDATE_RULE] = mt_vector(MT_U8, sizeof rule);
    MT_TRY(check(bench, (lone_op){op, &rule, MT_UPDATE_RULE}, err));
    op.update.average = true;
    rule.nesterov = true;
    MT_TRY(check(bench, (lone_op){op, &rule, MT_UPDATE_RULE}, err));
    op.update.adamw = true;
    return check(bench, (lone_op){op, &rule, MT_UPDATE_RULE}, err);
}

static mt_status check_wires(mt_op_bench *bench, mt_dtype dtype, mt_error *err)
{
    enum { LENGTH = 2 * MT_CHUNK, RANKS = 3 };
    const mt_tensor sums = mt_vector(dtype, LENGTH);
    mt_sign_block messages[RANKS * LENGTH / MT_GRANULE];
    mt_random random = mt_random_open(0, MT_RANDOM_INIT, 0);
    for (size_t i = 0; i < MT_COUNT(messages); i++) {
        const int last = (int)(i % MT_GRANULE);
        const uint64_t bits = mt_random_word(&random) * 0x100000001U >> (MT_GRANULE - 1 - last);
        const float size = (float)mt_random_uniform(&random);
        messages[i] = mt_encode_signs(bits, (mt_sides){size, size - 1, last});
    }
    const lone_op ops[] = {
        {.op = {MT_OP_PACK, .pack = {.wire = MT_WIRE_BF16}, .in = {sums}}},
        {.op = {MT_OP_PACK, .pack = {.wire = MT_WIRE_SIGNS},
                .in = {sums, mt_vector(MT_F32, LENGTH)}}},
        {.op = {MT_OP_UNPACK, .pack = {MT_WIRE_BF16, sums}, .in = {mt_vector(MT_BF16, LENGTH)}}},
        {.op = {MT_OP_UNPACK, .pack = {MT_WIRE_SIGNS, sums},
                .in = {mt_vector(MT_U8, sizeof messages)}},
         .settings = messages}};
    for (size_t i = 0; i < MT_COUNT(ops); i++)
        MT_TRY(check(bench, ops[i], err));
    return MT_OK;
}

mt_status mt_selftest_lone_ops(mt_op_bench *bench, mt_dtype dtype, mt_error *err)
{
    const mt_tensor odd = {dtype, 3, 5, 7, 67};
    MT_TRY(check(bench, (lone_op){.op = {.kind = MT_OP_RELU, .in = {odd}}}, err));
    const mt_tensor doubled = {dtype, odd.n, 2 * odd.h - 1, 2 * odd.w, odd.c};
    const mt_op maps[] = {
        {.kind = MT_OP_LEAKY_RELU, .leaky = {0.1F}, .in = {odd, odd}},
        {.kind = MT_OP_LEAKY_RELU_GRAD, .leaky = {0.1F}, .in = {odd, odd}},
        {.kind = MT_OP_CONCAT, .in = {odd, odd}},
        {.kind = MT_OP_CONCAT_GRAD, .concat = {8, 24}, .in = {odd}},
        {.kind = MT_OP_BILINEAR, .in = {odd, doubled}},
        {.kind = MT_OP_BILINEAR_GRAD, .bilinear = {odd}, .in = {doubled}},
        {.kind = MT_OP_AVERAGE_POOL, .in = {odd}},
        {.kind = MT_OP_AVERAGE_POOL_GRAD, .average = {odd}, .in = {{dtype, odd.n, 1, 1, odd.c}}}};
    for (size_t i = 0; i < MT_COUNT(maps); i++)
        MT_TRY(check(bench, (lone_op){.op = maps[i]}, err));
    const mt_dtype addends[] = {dtype, MT_F32, MT_I64};
    for (size_t i = 0; i < MT_COUNT(addends); i++) {
        const mt_tensor term = mt_with_dtype(odd, addends[i]);
        MT_TRY(check(bench, (lone_op){.op = {.kind = MT_OP_ADD, .in = {term, term}}}, err));
        if (i == 0) continue;
        MT_TRY(check_accumulate(bench, addends[i], err));
        MT_TRY(check_optimizer(bench, addends[i], err));
        MT_TRY(check_wires(bench, addends[i], err));
    }
    return MT_OK;
}
