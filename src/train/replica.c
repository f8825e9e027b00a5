#include "train/replica.h"

static mt_status allocate(mt_replica *r, size_t bytes, void **out, mt_error *err)
{
    r->other_bytes += bytes;
    return r->device->backend->allocate(r->device, bytes, out, err);
}

static mt_status fit_arena(mt_replica *r, const mt_program *program, mt_error *err)
{
    void **arena = &r->regions.at[MT_REGION_ARENA];
    if (*arena && program->arena_bytes <= r->arena_bytes) return MT_OK;
    r->device->backend->release(r->device, *arena);
    *arena = NULL;
    r->arena_bytes = program->arena_bytes;
    const mt_status status = r->device->backend->allocate(r->device, r->arena_bytes, arena, err);
    if (status == MT_OK) return MT_OK;
    return mt_fail(err, status, "%s: %s; lower train.micro_batch, data.min_size or data.max_size",
                   r->device->name, err->message);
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

static mt_status allocate_regions(mt_replica *r, const mt_replica_options *options, mt_error *err)
{
    const mt_params *params = &r->model->params;
    void **at = r->regions.at;
    MT_TRY(allocate(r, params->length * sizeof(float), &at[MT_REGION_WEIGHTS], err));
    MT_TRY(allocate(r, params->filter_bytes, &at[MT_REGION_FILTERS], err));
    MT_TRY(allocate(r, sizeof(int32_t), &at[MT_REGION_FAULT], err));
    MT_TRY(allocate(r, 2 * sizeof(mt_pass_controls), &r->controls, err));
    if (options->trains)
        MT_TRY(allocate(r, params->trainable_length * mt_dtype_size(r->model->options.sum_dtype),
                        &at[MT_REGION_SUMS], err));
    for (size_t i = 0; i < MT_COUNT(r->inputs); i++) {
        MT_TRY(allocate(r, options->batch_bytes, &r->inputs[i].memory, err));
        MT_TRY(r->device->backend->create_event(r->device, &r->inputs[i].uploaded, err));
        MT_TRY(r->device->backend->create_event(r->device, &r->inputs[i].finished, err));
    }
    return MT_OK;
}

mt_status mt_replica_open(mt_replica *r, const mt_replica_options *options, mt_error *err)
{
    static const mt_pass_controls controls[2] = {{.first_pass = 0}, {.first_pass = 1}};
    const mt_backend *backend = options->backend;
    *r = (mt_replica){.model = options->model};
    MT_TRY(backend->open(&options->device, &r->device, err));
    if (allocate_regions(r, options, err) != MT_OK) {
        mt_error_prefix(err, "%s", r->device->name);
        return err->status;
    }
    MT_TRY(
        backend->upload(r->device, MT_STREAM_COMPUTE, r->controls, controls, sizeof controls, err));
    MT_TRY(backend->upload(r->device, MT_STREAM_COMPUTE, r->regions.at[MT_REGION_WEIGHTS],
                           options->weights, r->model->params.length * sizeof(float), err));
    MT_TRY(fold_program(r, false, false, &r->folds[false], err));
    MT_TRY(fold_program(r, true, false, &r->folds[true], err));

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
    for (int region = 0; region < MT_REGION_COUNT; region++)
        if (region != MT_REGION_BATCH && region != MT_REGION_CONTROLS)
            backend->release(r->device, r->regions.at[region]);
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
    MT_TRY(mt_model_graph(r->model, training, shape, &graph, err));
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
    r->regions.at[MT_REGION_CONTROLS] = (mt_pass_controls *)r->controls + first_pass;
    return upload_batch(r, batch, err);
}

mt_status mt_replica_fetch(mt_replica *r, const mt_program *program, mt_value value, void *host,
                           mt_error *err)
{
    return r->device->backend->download(r->device, MT_STREAM_COMPUTE, host,
                                        mt_program_address(program, &r->regions, value),
                                        mt_tensor_bytes(mt_shape(program->graph, value)), err);
}
