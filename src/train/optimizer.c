#include "train/optimizer.h"

#include "base/memory.h"
#include "data/names.h"

#include <stdlib.h>

/* Each kind has a group in the backbone, and one outside it. */
typedef enum { WEIGHT, BIAS, NORM_SCALE, NORM_BIAS, KINDS } param_kind;

_Static_assert(1 + 2 * KINDS <= MT_MAX_GROUPS, "each group needs its rate");

static int group_number(param_kind kind, bool backbone)
{
    return 1 + (int)kind + (backbone ? KINDS : 0);
}

static int group_of(const mt_param *param)
{
    if (param->role == MT_ROLE_STATISTIC) return MT_GROUP_STATISTIC;
    if (param->role == MT_ROLE_NORM)
        return group_number(mt_ends_with(param->name, ".bias") ? NORM_BIAS : NORM_SCALE,
                            param->backbone);
    return group_number(param->role == MT_ROLE_BIAS ? BIAS : WEIGHT, param->backbone);
}

int mt_moment_count(const mt_train_config *config)
{
    return config->optimizer == MT_OPTIMIZER_ADAMW ? 2 : 1;
}

size_t mt_optimizer_bytes(const mt_train_config *config, const mt_buckets *buckets, int member)
{
    const int arrays = mt_moment_count(config) + mt_keeps_average(config);
    return mt_owned_length(buckets, member) * sizeof(float) * (size_t)arrays;
}

static double mean_scale(const mt_model *model)
{
    return (model->options.sum_dtype == MT_I64 ? 1 / MT_FIXED_ONE : 1.0) / model->options.passes;
}

double mt_gradient_norm(const mt_model *model, const double *squares)
{
    double sum = 0;
    for (size_t chunk = 0; chunk < model->params.trainable_length / MT_CHUNK; chunk++)
        sum += squares[chunk];
    return sqrt(sum) * mean_scale(model);
}

mt_update_rule mt_update_rule_for(const mt_model *model, int64_t step, mt_rates rates,
                                  double gradient_norm)
{
    const mt_train_config *c = &model->config->train;
    mt_update_rule rule = {
        .mean_scale = (float)mean_scale(model),
        .clip_scale = c->clip_norm > 0 ? (float)fmin(c->clip_norm / (gradient_norm + 1e-6), 1) : 1,
        .momentum = (float)rates.momentum,
        .beta2 = (float)c->beta2,
        .eps = (float)c->eps,
        .one_minus_momentum = (float)(1 - c->momentum),
        .one_minus_beta2 = (float)(1 - c->beta2),
        .first_correction = (float)(1 / (1 - pow(c->momentum, (double)step))),
        .second_correction = (float)(1 / sqrt(1 - pow(c->beta2, (double)step))),
        .average_rate = (float)(1 - rates.average_decay),
        .nesterov = c->nesterov};

    const struct {
        double rate, decay_factor;
    } kinds[KINDS] = {[WEIGHT] = {rates.rate, 1},
                      [BIAS] = {rates.bias_rate * c->bias_lr_factor, c->bias_decay_factor},
                      [NORM_SCALE] = {rates.rate, c->norm_decay_factor},
                      [NORM_BIAS] = {rates.bias_rate, c->norm_decay_factor}};
    for (int backbone = 0; backbone < 2; backbone++)
        for (param_kind kind = 0; kind < KINDS; kind++) {
            const int group = group_number(kind, backbone);
            rule.groups[group].rate =
                (float)(kinds[kind].rate * (backbone ? c->backbone_lr_factor : 1));
            rule.groups[group].decay = (float)(c->weight_decay * kinds[kind].decay_factor);
        }
    rule.groups[MT_GROUP_STATISTIC].rate = (float)model->config->model.norm_momentum;
    return rule;
}

static mt_status allocate(mt_optimizer *o, size_t bytes, void **out, mt_error *err)
{
    mt_device *device = o->replica->device;

    return device->backend->allocate(device, bytes, out, err);
}

/* The padding after the last parameter counts as a statistic that stays zero. */
static mt_status upload_groups(mt_optimizer *o, mt_error *err)
{
    mt_device *device = o->replica->device;
    const mt_params *params = &o->replica->model->params;
    const size_t granules = params->trainable_length / MT_GRANULE;
    MT_TRY(allocate(o, granules, &o->groups, err));
    uint8_t *groups = mt_alloc(granules, 1, err);
    if (!groups) return MT_ERR_MEMORY;
    for (const mt_param *p = params->params; p < params->params + params->param_count; p++)
        if (p->trainable)
            memset(groups + p->offset / MT_GRANULE, group_of(p),
                   mt_round_up(mt_elements(p->tensor), MT_GRANULE) / MT_GRANULE);
    mt_status status =
        device->backend->upload(device, MT_STREAM_COMPUTE, o->groups, groups, granules, err);
    if (status == MT_OK) status = device->backend->synchronize(device, MT_STREAM_COMPUTE, err);
    free(groups);
    return status;
}

static mt_status prepare_slice(const mt_optimizer *o, mt_owned_slice *slice, mt_error *err)
{
    const mt_model *model = o->replica->model;
    const int length = (int)mt_range_length(slice->range);
    mt_op op = {
        .kind = MT_OP_CHUNK_SQUARES,
        .in = {mt_vector(model->options.sum_dtype, length), mt_vector(MT_U8, length / MT_GRANULE)}};
    MT_TRY(mt_prepare_alone(o->replica->device, &op, &slice->squares, err));
    op.kind = MT_OP_UPDATE;
    op.update.adamw = model->config->train.optimizer == MT_OPTIMIZER_ADAMW;
    op.update.average = mt_keeps_average(&model->config->train);
    op.in[MT_UPDATE_RULE] = mt_vector(MT_U8, sizeof(mt_update_rule));
    return mt_prepare_alone(o->replica->device, &op, &slice->update, err);
}

/* Between one of this worker's arrays and its places in a flat one, if there are both. */
static mt_status copy_slices(const mt_optimizer *o, float *array, float *flat, bool to_device,
                             mt_error *err)
{
    mt_device *device = o->replica->device;
    for (size_t i = 0; array && flat && i < o->slice_count; i++) {
        const mt_owned_slice *slice = &o->slices[i];
        float *host = flat + slice->range.begin, *own = array + slice->at;
        const size_t bytes = mt_range_length(slice->range) * sizeof(float);
        MT_TRY(to_device
                   ? device->backend->upload(device, MT_STREAM_COMPUTE, own, host, bytes, err)
                   : device->backend->download(device, MT_STREAM_COMPUTE, host, own, bytes, err));
    }
    return MT_OK;
}

static mt_status copy_moments(const mt_optimizer *o, const mt_snapshot *snapshot, bool to_device,
                              mt_error *err)
{
    for (int m = 0; m < MT_MAX_MOMENTS; m++)
        MT_TRY(copy_slices(o, o->moments[m], snapshot->moments[m], to_device, err));
    return MT_OK;
}

mt_status mt_optimizer_open(mt_optimizer *o, mt_replica *replica, const mt_buckets *buckets,
                            int member, const mt_snapshot *start, mt_error *err)
{
    *o = (mt_optimizer){.replica = replica};
    if (!(o->slices = mt_alloc(buckets->count, sizeof *o->slices, err))) return MT_ERR_MEMORY;
    size_t owned = 0;
    for (size_t bucket = 0; bucket < buckets->count; bucket++) {
        const mt_range range = mt_slice(buckets, bucket, member);
        if (range.begin == range.end) continue;
        mt_owned_slice *slice = &o->slices[o->slice_count++];
        *slice = (mt_owned_slice){.range = range, .at = owned};
        owned += mt_range_length(slice->range);
        MT_TRY(prepare_slice(o, slice, err));
    }
    for (int m = 0; m < mt_moment_count(&replica->model->config->train); m++)
        MT_TRY(allocate(o, owned * sizeof(float), &o->moments[m], err));
    if (mt_keeps_average(&replica->model->config->train))
        MT_TRY(allocate(o, owned * sizeof(float), &o->average, err));
    MT_TRY(allocate(o, owned / MT_CHUNK * sizeof(double), &o->squares, err));
    MT_TRY(allocate(o, sizeof(mt_update_rule), &o->rule, err));
    MT_TRY(copy_moments(o, start, true, err));
    MT_TRY(copy_slices(o, o->average, start->average ? start->average : start->weights, true, err));
    return upload_groups(o, err);
}

void mt_optimizer_close(mt_optimizer *o)
{
    if (!o->replica) return;
    mt_device *device = o->replica->device;
    for (size_t i = 0; i < o->slice_count; i++) {
        device->backend->discard(device, o->slices[i].squares);
        device->backend->discard(device, o->slices[i].update);
    }
    void *const memory[] = {o->moments[0], o->moments[1], o->average,
                            o->groups,     o->squares,    o->rule};
    for (size_t i = 0; i < MT_COUNT(memory); i++)
        device->backend->release(device, memory[i]);
    free(o->slices);
    *o = (mt_optimizer){0};
}

static mt_operands inputs_of(const mt_optimizer *o, const mt_owned_slice *slice)
{
    const size_t begin = slice->range.begin;
    const char *sums = o->replica->regions.at[MT_REGION_SUMS];
    return (mt_operands){.in = {sums + begin * mt_dtype_size(o->replica->model->options.sum_dtype),
                                (const uint8_t *)o->groups + begin / MT_GRANULE}};
}

mt_status mt_optimizer_measure(const mt_optimizer *o, double *host, mt_error *err)
{
    mt_device *device = o->replica->device;
    for (const mt_owned_slice *slice = o->slices; slice < o->slices + o->slice_count; slice++) {
        mt_operands operands = inputs_of(o, slice);
        operands.out[0] = (double *)o->squares + slice->at / MT_CHUNK;
        MT_TRY(mt_launch_alone(device, MT_STREAM_COMPUTE, MT_OP_CHUNK_SQUARES, slice->squares,
                               &operands, err));
        MT_TRY(device->backend->download(
            device, MT_STREAM_COMPUTE, host + slice->range.begin / MT_CHUNK, operands.out[0],
            mt_range_length(slice->range) / MT_CHUNK * sizeof(double), err));
    }
    return MT_OK;
}

mt_status mt_optimizer_update(const mt_optimizer *o, const mt_update_rule *rule, mt_error *err)
{
    mt_device *device = o->replica->device;
    MT_TRY(device->backend->upload(device, MT_STREAM_COMPUTE, o->rule, rule, sizeof *rule, err));
    for (const mt_owned_slice *slice = o->slices; slice < o->slices + o->slice_count; slice++) {
        mt_operands operands = inputs_of(o, slice);
        operands.in[MT_UPDATE_RULE] = o->rule;
        operands.out[MT_UPDATE_OUT_WEIGHTS] =
            (float *)o->replica->regions.at[MT_REGION_WEIGHTS] + slice->range.begin;
        for (int m = 0; m < MT_MAX_MOMENTS && o->moments[m]; m++)
            operands.out[MT_UPDATE_OUT_FIRST + m] = (float *)o->moments[m] + slice->at;
        if (o->average) operands.out[MT_UPDATE_OUT_AVERAGE] = (float *)o->average + slice->at;
        MT_TRY(mt_launch_alone(device, MT_STREAM_COMPUTE, MT_OP_UPDATE, slice->update, &operands,
                               err));
    }
    return MT_OK;
}

mt_status mt_optimizer_save(const mt_optimizer *o, const mt_snapshot *snapshot, mt_error *err)
{
    MT_TRY(copy_moments(o, snapshot, false, err));
    return copy_slices(o, o->average, snapshot->average, false, err);
}
