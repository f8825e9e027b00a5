/* Ops on lists of words: their vectors, the items of one step, and a GRU's gates. */
#include "kernels/elements.cuh"
#include "kernels/lists.cuh"
#include "kernels/places.cuh"
#include "math/gates.h"

namespace
{

__global__ void look_up_words(unsigned count, divisor channels, const int *words, mt_tensor table,
                              const float *rows, mt_dtype dtype, void *out)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    unsigned place = index;
    const int c = channels.split(place), word = words[place];
    const bool held = word > 0 && word < table.n && c < table.c;
    store_element(out, dtype, index, held ? rows[(size_t)word * table.c + c] : 0);
}

/* The lanes whose place, of the 32 from `first`, holds the word. */
__device__ __forceinline__ unsigned uses_from(const int *words, int places, int first, int word)
{
    const int place = first + lane_index();
    return __ballot_sync(ALL_LANES, place < places && words[place] == word);
}

/* A block for each place. That of a word's first use adds up all its uses in their order, so a row
 * has one writer. The other rows are zeros already. */
__global__ void __launch_bounds__(LIST_THREADS)
    sum_uses(const int *words, mt_tensor shape, const void *dy, mt_tensor table, float *rows)
{
    const int own = (int)blockIdx.x, word = words[own];
    if (word <= 0 || word >= table.n) return;
    for (int first = 0; first < own; first += WARP)
        if (uses_from(words, own, first, word)) return;

    for (int start = warp_index() * WARP; start < table.c; start += (int)blockDim.x) {
        const int c = start + lane_index();
        float sum = 0;
        for (int first = own; first < shape.n; first += WARP)
            for (unsigned uses = uses_from(words, shape.n, first, word); uses; uses &= uses - 1) {
                const size_t place = first + __ffs((int)uses) - 1;
                if (c < table.c) sum += load_element(dy, shape.dtype, place * shape.c + c);
            }
        if (c < table.c) rows[(size_t)word * table.c + c] = sum;
    }
}

/* Takes an item out of each list, or with `adding` adds one to it. */
template <class Runs>
__global__ void move_items(Runs runs, unsigned count, divisor row_runs, mt_item_attributes item,
                           bool adding, const void *from, void *to)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    unsigned list = index;
    const int run = row_runs.split(list);
    const unsigned in_list = (list * item.length + item.index) * row_runs.value + run;
    floats<Runs::LENGTH> values = runs.load(from, adding ? index : in_list);
    if (adding) add_run(values, runs.load(to, in_list));
    runs.store(to, adding ? in_list : index, values);
}

void launch_items(const mt_cuda_call *call, mt_tensor items, bool adding)
{
    with_runs(items.dtype, items.c, vector_aligned(call->in[0], call->out[0]), [&](auto runs) {
        const unsigned count = (unsigned)(mt_elements(items) / runs.LENGTH);
        MT_LAUNCH_EACH(move_items<decltype(runs)>, count, call->stream, runs, count,
                       divisor_of(items.c / runs.LENGTH), call->op->item, adding, call->in[0],
                       call->out[0]);
    });
}

struct gru_job {
    mt_dtype dtype;
    int step;
    unsigned count;
    divisor channels;
    const int *counts;
    const void *input_terms, *state, *state_terms[MT_GATES], *dy;
    void *out[MT_MAX_OUTPUTS];
};

/* A thread for each channel of the state, in either pass. */
__global__ void step_gru(gru_job job)
{
    const unsigned index = thread_index();
    if (index >= job.count) return;
    unsigned row = index;
    const unsigned channel = job.channels.split(row);
    const bool ended = job.step >= job.counts[row];
    const auto term_at = [&](int gate) {
        return (row * MT_GATES + gate) * job.channels.value + channel;
    };
    const auto of_input = [&](int gate) {
        return load_element(job.input_terms, job.dtype, term_at(gate));
    };
    const auto of_state = [&](const void *from) {
        return from ? load_element(from, job.dtype, index) : 0.0F;
    };
    const mt_gru_terms terms = {of_input(MT_GATE_RESET) + of_state(job.state_terms[MT_GATE_RESET]),
                                of_input(MT_GATE_KEEP) + of_state(job.state_terms[MT_GATE_KEEP]),
                                of_input(MT_GATE_NEW), of_state(job.state_terms[MT_GATE_NEW]),
                                of_state(job.state)};
    if (!job.dy) {
        store_element(job.out[0], job.dtype, index, ended ? terms.state : mt_gru_next(terms));
        return;
    }

    const float dy = load_element(job.dy, job.dtype, index);
    const mt_gru_terms slopes = ended ? mt_gru_terms{0, 0, 0, 0, dy} : mt_gru_slopes(terms, dy);
    const auto give = [&](int gate, float to_input, float to_state) {
        store_element(job.out[MT_GRU_OUT_INPUT_TERMS], job.dtype, term_at(gate), to_input);
        if (job.state)
            store_element(job.out[MT_GRU_OUT_STATE_TERMS + gate], job.dtype, index, to_state);
    };
    give(MT_GATE_RESET, slopes.reset, slopes.reset);
    give(MT_GATE_KEEP, slopes.keep, slopes.keep);
    give(MT_GATE_NEW, slopes.input_new, slopes.state_new);
    if (job.state) store_element(job.out[MT_GRU_OUT_STATE], job.dtype, index, slopes.state);
}

} // namespace

void mt_cuda_embed(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const unsigned count = (unsigned)mt_elements(out);
    MT_LAUNCH_EACH(look_up_words, count, call->stream, count, divisor_of(out.c),
                   (const int *)call->in[MT_EMBED_WORDS], call->op->in[MT_EMBED_TABLE],
                   (const float *)call->in[MT_EMBED_TABLE], out.dtype, call->out[0]);
}

void mt_cuda_embed_grad(const mt_cuda_call *call)
{
    const mt_tensor table = call->op->out[0], dy = call->op->in[MT_EMBED_DY];
    cudaMemsetAsync(call->out[0], 0, mt_tensor_bytes(table), call->stream);
    MT_LAUNCH(sum_uses, dy.n, threads_for(table.c), call->stream,
              (const int *)call->in[MT_EMBED_WORDS], dy, call->in[MT_EMBED_DY], table,
              (float *)call->out[0]);
}

void mt_cuda_item(const mt_cuda_call *call)
{
    launch_items(call, call->op->out[0], false);
}

void mt_cuda_item_grad(const mt_cuda_call *call)
{
    const void *addend = call->in[MT_ITEM_GRAD_ADDEND];
    const size_t bytes = mt_tensor_bytes(call->op->out[0]);
    if (!addend)
        cudaMemsetAsync(call->out[0], 0, bytes, call->stream);
    else if (addend != call->out[0])
        cudaMemcpyAsync(call->out[0], addend, bytes, cudaMemcpyDeviceToDevice, call->stream);
    launch_items(call, call->op->in[MT_ITEM_GRAD_DY], true);
}

void mt_cuda_gru(const mt_cuda_call *call)
{
    const mt_tensor terms = call->op->in[MT_GRU_INPUT_TERMS];
    gru_job job = {};
    job.dtype = terms.dtype;
    job.step = call->op->gru.step;
    job.count = (unsigned)(mt_elements(terms) / MT_GATES);
    job.channels = divisor_of(terms.c / MT_GATES);
    job.counts = (const int *)call->in[MT_GRU_COUNTS];
    job.input_terms = call->in[MT_GRU_INPUT_TERMS];
    job.state = call->in[MT_GRU_STATE];
    job.dy = call->in[MT_GRU_DY];
    memcpy(job.state_terms, &call->in[MT_GRU_STATE_TERMS], sizeof job.state_terms);
    memcpy(job.out, call->out, sizeof job.out);
    MT_LAUNCH_EACH(step_gru, job.count, call->stream, job);
}
