/* An extractor's workers. Each draws its next batch while its device computes the one before. */
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/features_source.h"
#include "io/features/row.h"
#include "train/extractor.h"

#include <stdlib.h>

typedef struct {
    const mt_extractor *extractor;
    const mt_pictures *pictures;
    const mt_feature_sink *sink;
    size_t first, batches;
    int helpers;        /* threads of each worker, for drawing and for the sink */
    uint64_t committed; /* batches */
} sweep;

typedef struct {
    const sweep *all;
    int member;
    mt_replica replica;
    void *blocks[2], *maps;
    float *values; /* a grid and its mean for each helper */
    mt_easel easels[MT_EXTRACT_MOST_BATCH];
    /* What the helpers are working on. */
    size_t batch;
    void *block;
} worker;

static size_t first_of(const sweep *s, size_t batch)
{
    return s->first + batch * (size_t)s->extractor->batch.images;
}

static size_t count_of(const sweep *s, size_t batch)
{
    const size_t left = s->pictures->names.count - first_of(s, batch);
    return left < (size_t)s->extractor->batch.images ? left : (size_t)s->extractor->batch.images;
}

static size_t helper_values(const mt_extractor *e)
{
    return mt_feature_values(e->grid) + (size_t)e->grid.channels;
}

static mt_row_format map_format(const mt_extractor *e)
{
    const mt_dtype dtype = e->session->model.options.dtype;
    return mt_plain_row_format(e->grid, dtype == MT_F16    ? MT_STORED_FP16
                                        : dtype == MT_BF16 ? MT_STORED_BF16
                                                           : MT_STORED_FP32);
}

static mt_status draw_one(void *context, size_t place, int thread, mt_error *err)
{
    worker *w = context;
    const mt_extractor *e = w->all->extractor;
    const mt_extract_config *config = &e->session->config.extract;
    const mt_batch_layout at = mt_batch_layout_of(e->batch);
    mt_image_info *infos = (mt_image_info *)((char *)w->block + at.infos);
    uint16_t *pixels = (uint16_t *)((char *)w->block + at.pixels);
    const int side = config->size;
    /* A place with no picture has no pixels, whatever the block held before. */
    infos[place] = (mt_image_info){0};
    if (place >= count_of(w->all, w->batch)) return MT_OK;
    infos[place].height = infos[place].width = side;
    return mt_picture_draw(&w->all->pictures->items[first_of(w->all, w->batch) + place], config,
                           &w->easels[thread], pixels + place * 3 * (size_t)side * (size_t)side,
                           err);
}

static mt_status draw(worker *w, size_t batch, void *block, mt_error *err)
{
    if (batch >= w->all->batches) return MT_OK;
    w->batch = batch;
    w->block = block;
    mt_activity_phase("read image");
    return mt_parallel_for((size_t)w->all->extractor->batch.images, w->all->helpers, draw_one, w,
                           err);
}

static mt_status launch(worker *w, const void *block, mt_error *err)
{
    const mt_batch batch = {.shape = w->all->extractor->batch, .block = block};
    const mt_program *program;
    mt_activity_phase("extract");
    MT_TRY(mt_replica_begin(&w->replica, &batch, false, true, &program, err));
    MT_TRY(mt_program_run(program, &w->replica.regions, 0, program->graph->node_count, err));
    return mt_replica_fetch(&w->replica, program, mt_graph_find(program->graph, MT_RESULT_FEATURES),
                            w->maps, err);
}

static mt_status give_one(void *context, size_t place, int thread, mt_error *err)
{
    const worker *w = context;
    const mt_extractor *e = w->all->extractor;
    const mt_feature_sink *sink = w->all->sink;
    const mt_row_format format = map_format(e);
    float *grid = w->values + (size_t)thread * helper_values(e);
    float *mean = grid + mt_feature_values(e->grid);
    const bool pooled = e->session->config.extract.pooled;
    MT_TRY(
        mt_row_decode(&format, (char *)w->maps + place * mt_row_bytes(&format), NULL, grid, err));
    if (pooled) mt_features_pool(e->grid, grid, mean);
    return sink->take(sink->context, (size_t)w->member * MT_EXTRACT_MOST_BATCH + place,
                      first_of(w->all, w->batch) + place, pooled ? mean : grid, err);
}

static void report_progress(const sweep *s, size_t done)
{
    mt_log_progress(s->extractor->session->log, "extract", (double)(done - s->first),
                    (double)(s->pictures->names.count - s->first), "");
}

static mt_status give(worker *w, sweep *s, mt_team *team, size_t batch, mt_error *err)
{
    const size_t count = count_of(s, batch);
    mt_device *device = w->replica.device;
    MT_TRY(device->backend->synchronize(device, MT_STREAM_COMPUTE, err));
    w->batch = batch;
    mt_activity_phase("store features");
    MT_TRY(mt_parallel_for(count, s->helpers, give_one, w, err));
    MT_TRY(mt_team_wait_for(team, &s->committed, batch, "the worker with the batch before", err));
    if (s->sink->commit)
        MT_TRY(s->sink->commit(s->sink->context, (size_t)w->member * MT_EXTRACT_MOST_BATCH, count,
                               err));
    report_progress(s, first_of(s, batch) + count);
    mt_team_raise(team, &s->committed, batch + 1);
    return MT_OK;
}

static mt_status begin(void *context, mt_error *err)
{
    (void)err;
    const sweep *s = context;
    mt_snapshot_free(&s->extractor->session->start);
    mt_session_describe_devices(s->extractor->session);
    report_progress(s, s->first);
    return MT_OK;
}

static mt_status equip(worker *w, mt_error *err)
{
    const mt_extractor *e = w->all->extractor;
    const mt_row_format format = map_format(e);
    const size_t block_bytes = mt_batch_layout_of(e->batch).bytes;
    for (size_t i = 0; i < MT_COUNT(w->blocks); i++) {
        MT_TRY(mt_session_allocate_host(e->session, block_bytes, &w->blocks[i], err));
        memset(w->blocks[i], 0, block_bytes);
    }
    MT_TRY(mt_session_allocate_host(e->session, (size_t)e->batch.images * mt_row_bytes(&format),
                                    &w->maps, err));
    w->values = mt_alloc((size_t)w->all->helpers * helper_values(e), sizeof *w->values, err);
    return w->values ? MT_OK : MT_ERR_MEMORY;
}

static mt_status work(worker *w, sweep *s, mt_team *team, mt_error *err)
{
    mt_session *session = s->extractor->session;
    const mt_replica_uses uses = {.evaluation = s->extractor->batch};
    const size_t workers = (size_t)session->devices.count;
    MT_TRY(mt_session_start_replica(session, team, w->member, uses, 0, &w->replica, err));
    MT_TRY(equip(w, err));
    MT_TRY(mt_team_meet(team, begin, s, err));
    MT_TRY(draw(w, (size_t)w->member, w->blocks[0], err));
    for (size_t batch = (size_t)w->member, turn = 0; batch < s->batches;
         batch += workers, turn ^= 1) {
        MT_TRY(mt_poll(session->stop, err));
        MT_TRY(launch(w, w->blocks[turn], err));
        MT_TRY(draw(w, batch + workers, w->blocks[turn ^ 1], err));
        MT_TRY(give(w, s, team, batch, err));
    }
    return MT_OK;
}

static mt_status worker_main(mt_team *team, int member, void *context, mt_error *err)
{
    sweep *s = context;
    const mt_session *session = s->extractor->session;
    worker w = {.all = s, .member = member};
    const mt_status status = work(&w, s, team, err);
    if (status != MT_OK && status != MT_STOPPED) mt_job_fail(session->job, team, err);
    mt_replica_drain(&w.replica);
    mt_team_leave(team, status, err);
    for (size_t i = 0; i < MT_COUNT(w.blocks); i++)
        mt_session_release_host(session, w.blocks[i]);
    for (size_t i = 0; i < MT_COUNT(w.easels); i++)
        mt_easel_free(&w.easels[i]);
    mt_session_release_host(session, w.maps);
    free(w.values);
    mt_replica_close(&w.replica);
    return status;
}

mt_status mt_extractor_run(mt_extractor *e, const mt_pictures *pictures, size_t first,
                           const mt_feature_sink *sink, mt_error *err)
{
    mt_devices *devices = &e->session->devices;
    const size_t size = (size_t)e->batch.images;
    sweep s = {e, pictures, sink, first,
               .batches = (pictures->names.count - first + size - 1) / size};
    if (!s.batches) return MT_OK;
    if (s.batches < (size_t)devices->count) devices->count = (int)s.batches;
    devices->first = 0;
    devices->total = devices->count;
    /* Decoding is slower than a GPU, so by default every core helps. */
    const int loaders = e->session->config.data.loaders;
    const int threads = loaders == MT_AUTO ? mt_core_count() : loaders;
    s.helpers = mt_max_int(mt_min_int(threads / devices->count, e->batch.images), 1);
    return mt_team_run(devices->count, worker_main, &s, err);
}
