/* Ops on lists of words: their vectors, the items of one step, and a GRU's gates. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "math/gates.h"

MT_VECTORISED static void look_up_words(const mt_cpu_call *call, size_t begin, size_t end,
                                        int thread)
{
    (void)thread;
    const mt_tensor table = call->op->in[MT_EMBED_TABLE];
    const int32_t *words = call->in[MT_EMBED_WORDS];
    for (size_t i = begin; i < end; i++) {
        const bool known = words[i] > 0 && words[i] < table.n;
        const float *row = (const float *)call->in[MT_EMBED_TABLE] +
                           (known ? (size_t)words[i] * (size_t)table.c : 0);
        mt_store_padded_row(call->out[0], call->op->out[0], i, row, known ? (size_t)table.c : 0);
    }
}

void mt_cpu_embed(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), look_up_words);
}

/* A thread owns rows of the table, and adds to each in the order of the words. */
MT_VECTORISED static void sum_uses(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_tensor dy = call->op->in[MT_EMBED_DY];
    const size_t channels = (size_t)call->op->out[0].c;
    const int32_t *words = call->in[MT_EMBED_WORDS];
    float *table = call->out[0];
    memset(table + begin * channels, 0, (end - begin) * channels * sizeof *table);
    for (size_t i = 0; i < mt_rows(dy); i++) {
        if (words[i] <= 0 || (size_t)words[i] < begin || (size_t)words[i] >= end) continue;
        float *row = table + (size_t)words[i] * channels;
        for (size_t c = 0; c < channels; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, channels), mt_add_lanes, row + c, 1, call->in[MT_EMBED_DY],
                      dy.dtype, i * (size_t)dy.c + c);
    }
}

void mt_cpu_embed_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), sum_uses);
}

static size_t row_of_item(const mt_op *op, size_t list)
{
    return list * (size_t)op->item.length + (size_t)op->item.index;
}

void mt_cpu_item(const mt_cpu_call *call)
{
    const mt_tensor out = call->op->out[0];
    const size_t bytes = (size_t)out.c * mt_dtype_size(out.dtype);
    for (size_t list = 0; list < (size_t)out.n; list++)
        memcpy((char *)call->out[0] + list * bytes,
               (const char *)call->in[0] + row_of_item(call->op, list) * bytes, bytes);
}

MT_INLINE void add_item_run(const mt_cpu_call *call, size_t list, size_t channel, int count)
{
    const mt_tensor dy = call->op->in[MT_ITEM_GRAD_DY];
    const size_t at = row_of_item(call->op, list) * (size_t)dy.c + channel;
    float lanes[MT_LANES];
    mt_load_lanes(lanes, call->out[0], dy.dtype, at, count);
    mt_add_lanes(lanes, 1, call->in[MT_ITEM_GRAD_DY], dy.dtype, list * (size_t)dy.c + channel,
                 count);
    mt_store_lanes(call->out[0], dy.dtype, at, lanes, count);
}

MT_VECTORISED static void add_items(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const size_t channels = (size_t)call->op->out[0].c;
    for (size_t list = begin; list < end; list++)
        for (size_t c = 0; c < channels; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, channels), add_item_run, call, list, c);
}

void mt_cpu_item_grad(const mt_cpu_call *call)
{
    const void *addend = call->in[MT_ITEM_GRAD_ADDEND];
    const size_t bytes = mt_tensor_bytes(call->op->out[0]);
    if (!addend)
        memset(call->out[0], 0, bytes);
    else if (addend != call->out[0])
        memcpy(call->out[0], addend, bytes);
    mt_cpu_parallel(call, mt_rows(call->op->in[MT_ITEM_GRAD_DY]), add_items);
}

/* A run of a GRU's operands, which its gradients then replace. */
typedef struct {
    float inputs[MT_GATES][MT_LANES], states[MT_GATES][MT_LANES], state[MT_LANES];
} gru_lanes;

MT_INLINE mt_gru_terms terms_at(const gru_lanes *run, int i)
{
    return (mt_gru_terms){run->inputs[MT_GATE_RESET][i] + run->states[MT_GATE_RESET][i],
                          run->inputs[MT_GATE_KEEP][i] + run->states[MT_GATE_KEEP][i],
                          run->inputs[MT_GATE_NEW][i], run->states[MT_GATE_NEW][i], run->state[i]};
}

MT_INLINE void differentiate(gru_lanes *run, const float *dy, bool ended, int count)
{
    if (ended) {
        memset(run, 0, sizeof *run);
        memcpy(run->state, dy, (size_t)count * sizeof *dy);
        return;
    }
    for (int i = 0; i < count; i++) {
        const mt_gru_terms slopes = mt_gru_slopes(terms_at(run, i), dy[i]);
        run->inputs[MT_GATE_RESET][i] = run->states[MT_GATE_RESET][i] = slopes.reset;
        run->inputs[MT_GATE_KEEP][i] = run->states[MT_GATE_KEEP][i] = slopes.keep;
        run->inputs[MT_GATE_NEW][i] = slopes.input_new;
        run->states[MT_GATE_NEW][i] = slopes.state_new;
        run->state[i] = slopes.state;
    }
}

MT_INLINE void gru_run(const mt_cpu_call *call, size_t row, size_t channel, int count)
{
    const mt_dtype dtype = call->op->out[0].dtype;
    const size_t channels = (size_t)call->op->in[MT_GRU_INPUT_TERMS].c / MT_GATES;
    const size_t at = row * channels + channel, terms_start = row * MT_GATES * channels + channel;
    const bool ended = call->op->gru.step >= ((const int32_t *)call->in[MT_GRU_COUNTS])[row];
    gru_lanes run;
    mt_load_lanes_or_zeros(run.state, call->in[MT_GRU_STATE], dtype, at, count);
    for (size_t gate = 0; gate < MT_GATES && !ended; gate++) {
        mt_load_lanes(run.inputs[gate], call->in[MT_GRU_INPUT_TERMS], dtype,
                      terms_start + gate * channels, count);
        mt_load_lanes_or_zeros(run.states[gate], call->in[MT_GRU_STATE_TERMS + gate], dtype, at,
                               count);
    }
    if (call->op->kind == MT_OP_GRU) {
        if (!ended)
            for (int i = 0; i < count; i++)
                run.state[i] = mt_gru_next(terms_at(&run, i));
        mt_store_lanes(call->out[0], dtype, at, run.state, count);
        return;
    }

    float dy[MT_LANES];
    mt_load_lanes(dy, call->in[MT_GRU_DY], dtype, at, count);
    differentiate(&run, dy, ended, count);
    for (size_t gate = 0; gate < MT_GATES; gate++)
        mt_store_lanes(call->out[MT_GRU_OUT_INPUT_TERMS], dtype, terms_start + gate * channels,
                       run.inputs[gate], count);
    if (!call->out[MT_GRU_OUT_STATE]) return;
    mt_store_lanes(call->out[MT_GRU_OUT_STATE], dtype, at, run.state, count);
    for (int gate = 0; gate < MT_GATES; gate++)
        mt_store_lanes(call->out[MT_GRU_OUT_STATE_TERMS + gate], dtype, at, run.states[gate],
                       count);
}

MT_VECTORISED static void gru_rows(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const size_t channels = (size_t)call->op->in[MT_GRU_INPUT_TERMS].c / MT_GATES;
    for (size_t row = begin; row < end; row++)
        for (size_t c = 0; c < channels; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, channels), gru_run, call, row, c);
}

void mt_cpu_gru(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), gru_rows);
}
