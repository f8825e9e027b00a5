/* From gradients to new weights: accumulation, the norm and the optimisers. */
#include "math/update.h"
#include "cpu/kernels.h"

typedef struct {
    float scale, limit;
    bool first_pass;
} term_rule;

/* Returns whether a term was out of bounds. */
MT_INLINE int add_run(void *restrict sums, const float *restrict gradient, size_t count,
                      term_rule rule, bool fixed, bool first_pass)
{
    int faulty = 0;
    for (size_t i = 0; i < count; i++) {
        const float term = gradient[i] * rule.scale;
        const bool sound = fabsf(term) <= rule.limit;
        faulty |= !sound;
        if (fixed)
            ((int64_t *)sums)[i] =
                (first_pass ? 0 : ((int64_t *)sums)[i]) + mt_to_fixed(sound ? term : 0);
        else
            ((float *)sums)[i] = (first_pass ? 0 : ((float *)sums)[i]) + (sound ? term : 0);
    }
    return faulty;
}

/* Spelt out so that each case is its own loop, and the first pass never reads the sums. */
MT_INLINE int add_terms(void *sums, mt_dtype dtype, size_t at, const float *gradient, size_t count,
                        term_rule rule)
{
    sums = (char *)sums + at * mt_dtype_size(dtype);
    if (dtype == MT_I64)
        return rule.first_pass ? add_run(sums, gradient, count, rule, true, true)
                               : add_run(sums, gradient, count, rule, true, false);
    return rule.first_pass ? add_run(sums, gradient, count, rule, false, true)
                           : add_run(sums, gradient, count, rule, false, false);
}

MT_VECTORISED static void accumulate_rows(const mt_cpu_call *call, size_t begin, size_t end,
                                          int thread)
{
    (void)thread;
    const mt_accumulate_attributes *target = &call->op->accumulate;
    const float *gradient = call->in[MT_ACCUMULATE_GRADIENT];
    const float *scales = call->in[MT_ACCUMULATE_SCALE];
    const mt_pass_controls *controls = call->in[MT_ACCUMULATE_CONTROLS];
    size_t runs = (size_t)target->sums.h * (size_t)target->sums.w, length = (size_t)target->sums.c;
    size_t stride = (size_t)call->op->in[MT_ACCUMULATE_GRADIENT].c;
    if (stride == length) {
        stride = length *= runs;
        runs = 1;
    }

    const float divisor = target->unscale ? controls->loss_scale : 1;
    int faulty = 0;
    for (size_t row = begin; row < end; row++) {
        const size_t source = row + (size_t)target->first_row;
        const term_rule rule = {(scales ? scales[source] : 1) / divisor, target->limit,
                                controls->first_pass};
        for (size_t run = 0; run < runs; run++)
            faulty |= add_terms(call->out[MT_ACCUMULATE_OUT_SUMS], target->sums.dtype,
                                (row * runs + run) * length,
                                gradient + (source * runs + run) * stride, length, rule);
    }
    int32_t *fault = call->out[MT_ACCUMULATE_OUT_FAULT];
    if (faulty && __atomic_load_n(fault, __ATOMIC_RELAXED) < target->tag)
        __atomic_store_n(fault, target->tag, __ATOMIC_RELAXED);
}

void mt_cpu_accumulate(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->accumulate.sums.n, accumulate_rows);
}

MT_INLINE void load_granule(float *restrict lanes, const mt_cpu_call *call, size_t granule)
{
    const size_t at = granule * MT_GRANULE;
    if (call->op->in[MT_UPDATE_SUMS].dtype == MT_I64)
        for (int i = 0; i < MT_GRANULE; i++)
            lanes[i] = (float)((const int64_t *)call->in[MT_UPDATE_SUMS] + at)[i];
    else
        memcpy(lanes, (const float *)call->in[MT_UPDATE_SUMS] + at, MT_GRANULE * sizeof *lanes);
}

MT_VECTORISED static void square_chunks(const mt_cpu_call *call, size_t begin, size_t end,
                                        int thread)
{
    (void)thread;
    enum { GRANULES = MT_CHUNK / MT_GRANULE };
    const uint8_t *groups = call->in[MT_UPDATE_GROUPS];
    const void *sums = call->in[MT_UPDATE_SUMS];
    const bool fixed = call->op->in[MT_UPDATE_SUMS].dtype == MT_I64;
    for (size_t chunk = begin; chunk < end; chunk++) {
        double squares[MT_GRANULE] = {0}, total = 0;
        for (size_t granule = chunk * GRANULES; granule < (chunk + 1) * GRANULES; granule++) {
            if (groups[granule] == MT_GROUP_STATISTIC) continue;
            const size_t at = granule * MT_GRANULE;
            for (int i = 0; i < MT_GRANULE; i++) {
                const double sum =
                    fixed ? (double)((const int64_t *)sums + at)[i] : ((const float *)sums + at)[i];
                squares[i] += sum * sum;
            }
        }
        for (int i = 0; i < MT_GRANULE; i++)
            total += squares[i];
        ((double *)call->out[0])[chunk] = total;
    }
}

void mt_cpu_chunk_squares(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]), square_chunks);
}

MT_VECTORISED static void update_granules(const mt_cpu_call *call, size_t begin, size_t end,
                                          int thread)
{
    (void)thread;
    const mt_update_rule rule = *(const mt_update_rule *)call->in[MT_UPDATE_RULE];
    const float scale = rule.mean_scale * rule.clip_scale;
    for (size_t granule = begin; granule < end; granule++) {
        const size_t at = granule * MT_GRANULE;
        const int group = ((const uint8_t *)call->in[MT_UPDATE_GROUPS])[granule];
        const float rate = rule.groups[group].rate, decay = rule.groups[group].decay;
        float *weights = (float *)call->out[MT_UPDATE_OUT_WEIGHTS] + at;
        float *first = (float *)call->out[MT_UPDATE_OUT_FIRST] + at;
        float sums[MT_GRANULE];
        load_granule(sums, call, granule);

        if (group == MT_GROUP_STATISTIC) {
            for (int i = 0; i < MT_GRANULE; i++)
                weights[i] = mt_update_statistic(weights[i], sums[i] * rule.mean_scale, rate);
        } else if (call->op->update.adamw) {
            float *second = (float *)call->out[MT_UPDATE_OUT_SECOND] + at;
#pragma omp simd
            for (int i = 0; i < MT_GRANULE; i++)
                weights[i] = mt_update_adamw(&rule, rate, decay, weights[i], sums[i] * scale,
                                             &first[i], &second[i]);
        } else {
#pragma omp simd
            for (int i = 0; i < MT_GRANULE; i++)
                weights[i] =
                    mt_update_sgd(&rule, rate, decay, weights[i], sums[i] * scale, &first[i]);
        }
        if (!call->op->update.average) continue;
        float *average = (float *)call->out[MT_UPDATE_OUT_AVERAGE] + at;
#pragma omp simd
        for (int i = 0; i < MT_GRANULE; i++)
            average[i] = mt_update_average(&rule, average[i], weights[i]);
    }
}

void mt_cpu_update(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->in[MT_UPDATE_GROUPS]), update_granules);
}
