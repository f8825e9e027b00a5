#include "train/replica.h"

/* Until the replica is loaded this only notes the size. Later it is needed only if a smaller batch
 * happens to plan larger than the largest did. */
static mt_status fit_arena(mt_replica *r, const mt_program *program, mt_error *err)
{
    void **arena = &r->regions.at[MT_REGION_ARENA];
    if (program->arena_bytes <= r->arena_bytes) return MT_OK;
    r->arena_bytes = program->arena_bytes;
    if (!*arena) return MT_OK;
    r->device->backend->release(r->device, *arena);
    *arena = NULL;
    return r->device->backend->allocate(r->device, r->arena_bytes, arena, err);
}

static mt_status fold_program(mt_replica *r, bool training, bool frozen, mt_program **out,
                              mt_error *err)
{
    mt_graph *graph;
    MT_TRY(mt_model_fold_graph(r->model, training, frozen, &graph, err));
    MT_TRY(mt_program_create(r->device, graph, out, err));
    return fit_arena(r, *out, err);
}

static mt_status run_whole(mt_replica *r, const mt_program *program, mt_error *err)
{
    return mt_program_run(program, &r->regions, 0, program->graph->node_count, err);
}

mt_status mt_replica_open(mt_replica *r, const mt_backend *backend, const mt_device_options *device,
                          const mt_model *model, mt_replica_uses uses, mt_error *err)
{
    *r = (mt_replica){.model = model, .proposes = uses.proposes};
    MT_TRY(backend->open(device, &r->device, err));
    if (uses.training.images)
        r->sum_bytes = model->params.trainable_length * mt_dtype_size(model->options.sum_dtype);
    for (int training = 0; training < 2; training++) {
        const mt_batch_shape shape = training ? uses.training : uses.evaluation;
        const size_t batch_bytes = mt_batch_layout_of(shape).bytes;
        const mt_program *program;
        if (!shape.images) continue;
        if (batch_bytes > r->batch_bytes) r->batch_bytes = batch_bytes;
        MT_TRY(fold_program(r, training, false, &r->folds[training], err));
        MT_TRY(mt_replica_program(r, training, shape, &program, err));
    }
    return MT_OK;
}

size_t mt_replica_model_bytes(const mt_replica *r)
{
    const mt_params *params = &r->model->params;
    return params->length * sizeof(float) + params->filter_bytes + r->sum_bytes +
           MT_COUNT(r->inputs) * r->batch_bytes;
}

static mt_status allocate_regions(mt_replica *r, mt_error *err)
{
    mt_device *device = r->device;
    const mt_backend *backend = device->backend;
    const mt_params *params = &r->model->params;
    void **at = r->regions.at, *controls;
    MT_TRY(backend->allocate(device, r->arena_bytes, &at[MT_REGION_ARENA], err));
    MT_TRY(backend->allocate(device, params->length * sizeof(float), &at[MT_REGION_WEIGHTS], err));
    MT_TRY(backend->allocate(device, params->filter_bytes, &at[MT_REGION_FILTERS], err));
    if (r->sum_bytes) MT_TRY(backend->allocate(device, r->sum_bytes, &at[MT_REGION_SUMS], err));
    MT_TRY(backend->allocate(device, sizeof *r->controls, &controls, err));
    r->controls = controls;
    at[MT_REGION_FAULT] = &r->controls->fault;
    for (size_t i = 0; i < MT_COUNT(r->inputs); i++) {
        MT_TRY(backend->allocate(device, r->batch_bytes, &r->inputs[i].memory, err));
        MT_TRY(backend->create_event(device, &r->inputs[i].uploaded, err));
        MT_TRY(backend->create_event(device, &r->inputs[i].finished, err));
    }
    return MT_OK;
}

mt_status mt_replica_set_controls(mt_replica *r, const mt_step_controls *controls, mt_error *err)
{
    return r->device->backend->upload(r->device, MT_STREAM_COMPUTE, r->controls, controls,
                                      sizeof *controls, err);
}

mt_status mt_replica_load(mt_replica *r, const float *weights, mt_error *err)
{
    const mt_backend *backend = r->device->backend;
    const mt_step_controls controls = mt_step_controls_for(1);
    MT_TRY(allocate_regions(r, err));
    MT_TRY(mt_replica_set_controls(r, &controls, err));
    MT_TRY(backend->upload(r->device, MT_STREAM_COMPUTE, r->regions.at[MT_REGION_WEIGHTS], weights,
                           r->model->params.length * sizeof(float), err));

    mt_program *frozen = NULL;
    mt_status status = fold_program(r, false, true, &frozen, err);
    if (status == MT_OK) status = run_whole(r, frozen, err);
    if (status == MT_OK) status = backend->synchronize(r->device, MT_STREAM_COMPUTE, err);
    mt_program_free(frozen);
    return status;
}

void mt_replica_drain(mt_replica *r)
{
    mt_error ignored;
    for (int stream = 0; r->device && stream < MT_STREAM_COUNT; stream++)
        r->device->backend->synchronize(r->device, (mt_stream)stream, &ignored);
}

void mt_replica_close(mt_replica *r)
{
    if (!r->device) return;
    const mt_backend *backend = r->device->backend;
    for (size_t i = 0; i < MT_CACHED_PROGRAMS; i++)
        mt_program_free(r->cache[i].program);
    for (size_t i = 0; i < MT_COUNT(r->folds); i++)
        mt_program_free(r->folds[i]);
    for (size_t i = 0; i < MT_COUNT(r->inputs); i++) {
        backend->release(r->device, r->inputs[i].memory);
        backend->destroy_event(r->device, r->inputs[i].uploaded);
        backend->destroy_event(r->device, r->inputs[i].finished);
    }
    const mt_region owned[] = {MT_REGION_ARENA, MT_REGION_WEIGHTS, MT_REGION_FILTERS,
                               MT_REGION_SUMS};
    for (size_t i = 0; i < MT_COUNT(owned); i++)
        backend->release(r->device, r->regions.at[owned[i]]);
    backend->release(r->device, r->controls);
    backend->close(r->device);
    *r = (mt_replica){0};
}

mt_status mt_replica_program(mt_replica *r, bool training, mt_batch_shape shape,
                             const mt_program **program, mt_error *err)
{
    mt_cached_program *oldest = &r->cache[0];
    for (mt_cached_program *entry = r->cache; entry < r->cache + MT_CACHED_PROGRAMS; entry++) {
        if (entry->program && entry->program->graph->options.training == training &&
            memcmp(&entry->shape, &shape, sizeof shape) == 0) {
            entry->last_use = r->batches + 1;
            *program = entry->program;
            return MT_OK;
        }
        if (entry->last_use < oldest->last_use) oldest = entry;
    }

    if (oldest->program) {
        MT_TRY(r->device->backend->synchronize(r->device, MT_STREAM_COMPUTE, err));
        mt_program_free(oldest->program);
    }
    *oldest = (mt_cached_program){.shape = shape, .last_use = r->batches + 1};
    mt_graph *graph;
    MT_TRY(r->proposes && !training ? mt_model_proposal_graph(r->model, shape, &graph, err)
                                    : mt_model_graph(r->model, training, shape, &graph, err));
    MT_TRY(mt_program_create(r->device, graph, &oldest->program, err));
    *program = oldest->program;
    return fit_arena(r, *program, err);
}

static mt_status upload_batch(mt_replica *r, const mt_batch *batch, mt_error *err)
{
    mt_device *device = r->device;
    const mt_backend *backend = device->backend;
    const size_t next = r->batches % 2, previous = 1 - next;
    MT_TRY(backend->record(device, MT_STREAM_COMPUTE, r->inputs[previous].finished, err));
    MT_TRY(backend->wait(device, MT_STREAM_UPLOAD, r->inputs[next].finished, err));
    MT_TRY(backend->upload(device, MT_STREAM_UPLOAD, r->inputs[next].memory, batch->block,
                           mt_batch_layout_of(batch->shape).bytes, err));
    MT_TRY(backend->record(device, MT_STREAM_UPLOAD, r->inputs[next].uploaded, err));
    r->regions.at[MT_REGION_BATCH] = r->inputs[next].memory;
    r->batches++;
    return backend->wait(device, MT_STREAM_COMPUTE, r->inputs[next].uploaded, err);
}

mt_status mt_replica_begin(mt_replica *r, const mt_batch *batch, bool training, bool first_pass,
                           const mt_program **program, mt_error *err)
{
    MT_TRY(mt_replica_program(r, training, batch->shape, program, err));
    if (r->last_folded != r->folds[training]) MT_TRY(run_whole(r, r->folds[training], err));
    r->last_folded = r->folds[training];
    r->regions.at[MT_REGION_CONTROLS] = &r->controls->passes[first_pass].controls;
    return upload_batch(r, batch, err);
}

mt_status mt_replica_fetch(mt_replica *r, const mt_program *program, mt_value value, void *host,
                           mt_error *err)
{
    return r->device->backend->download(r->device, MT_STREAM_COMPUTE, host,
                                        mt_program_address(program, &r->regions, value),
                                        mt_tensor_bytes(mt_shape(program->graph, value)), err);
}
