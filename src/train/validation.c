#include "train/validation.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "eval/results.h"
#include "train/detect.h"

#include <stdlib.h>

mt_status mt_validation_create(mt_validation *v, const mt_session *session, const mt_store *store,
                               const mt_class *classes, size_t class_count, mt_error *err)
{
    *v = (mt_validation){.session = session,
                         .store = store,
                         .skips = MT_NO_SKIPS,
                         .store_class = mt_alloc(class_count, sizeof *v->store_class, err),
                         .images = mt_alloc(store->image_count, sizeof *v->images, err)};
    if (!v->store_class || !v->images) return MT_ERR_MEMORY;
    return mt_store_match_classes(store, classes, class_count, v->store_class, session->log, err);
}

static void end_run(mt_validation *v)
{
    mt_loader_close(v->loader);
    v->loader = NULL;
    for (size_t i = 0; v->images && i < v->store->image_count; i++) {
        free(v->images[i].detections);
        v->images[i] = (mt_image_detections){0};
    }
}

void mt_validation_free(mt_validation *v)
{
    end_run(v);
    free(v->images);
    free(v->store_class);
    mt_skips_free(&v->skips);
    mt_metrics_free(&v->metrics);
    mt_analysis_free(&v->analysis);
}

mt_batch_shape mt_validation_largest_shape(const mt_validation *v)
{
    return mt_loader_largest_shape(&v->session->config, v->store, v->session->model.needs, false);
}

static void report_progress(const mt_validation *v, size_t done)
{
    mt_log_progress(v->session->log, "eval", (double)done, (double)v->store->image_count, "");
}

static mt_status start_loading(void *context, mt_error *err)
{
    mt_validation *v = context;
    v->images_done = 0;
    mt_metrics_free(&v->metrics);
    mt_analysis_free(&v->analysis);
    v->ending.status = MT_OK;
    report_progress(v, 0);
    const mt_loader_options options = mt_session_loader(v->session, v->store, false, 3);
    return mt_loader_open(&options, &v->loader, err);
}

/* A class that the split lacks has no truth, so its detections change no metric. */
static mt_status keep_detections(mt_validation *v, uint32_t image, mt_found found, mt_error *err)
{
    mt_image_detections *kept = &v->images[image];
    if (!(kept->detections = mt_alloc((size_t)*found.count, sizeof(mt_detection), err)))
        return MT_ERR_MEMORY;
    for (int i = 0; i < *found.count; i++) {
        const mt_box box = found.boxes[i];
        const int32_t class_index = v->store_class[found.labels[i] - 1];
        if (class_index >= 0)
            kept->detections[kept->count++] =
                (mt_detection){{box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1},
                               found.scores[i],
                               image,
                               (uint32_t)class_index};
    }
    return MT_OK;
}

static mt_status detect_all(mt_validation *v, int member, mt_replica *replica, mt_found found,
                            mt_error *err)
{
    while (!mt_stop_asked(v->session->stop)) {
        const mt_batch *batch;
        MT_TRY(mt_session_check(v->session, err));
        mt_activity_phase("evaluate");
        MT_TRY(mt_loader_next(v->loader, member, &batch, err));
        if (!batch) break;
        MT_TRY(mt_skips_note(&v->skips, batch, false, err));
        if (!batch->empty) {
            MT_TRY(mt_detect(replica, batch, found, err));
            MT_TRY(keep_detections(v, batch->images[0], found, err));
        }
        mt_loader_release(v->loader, member);
        /* The other ranks are taken to keep pace. */
        const mt_devices *devices = &v->session->devices;
        const size_t done = ++v->images_done * (size_t)devices->total / (size_t)devices->count;
        if (member == 0 && done < v->store->image_count) report_progress(v, done);
    }
    return MT_OK;
}

/* Copies the detections, which are grouped by image, into the order of the images. */
static mt_status order_by_image(const mt_store *store, const mt_detection *grouped, size_t count,
                                mt_detection *ordered, mt_error *err)
{
    size_t *places = mt_alloc(store->image_count + 1, sizeof *places, err);
    if (!places) return MT_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        places[grouped[i].image + 1]++;
    for (size_t image = 0; image < store->image_count; image++)
        places[image + 1] += places[image];
    for (size_t i = 0; i < count; i++)
        ordered[places[grouped[i].image]++] = grouped[i];
    free(places);
    return MT_OK;
}

/* The detections of all ranks. Free them also after a failure. */
static mt_status collect(const mt_validation *v, mt_detection **all, size_t *count, mt_error *err)
{
    size_t own_count = 0, bytes = 0;
    for (size_t i = 0; i < v->store->image_count; i++)
        own_count += v->images[i].count;
    mt_detection *own = mt_alloc(own_count, sizeof *own, err), *next = own;
    if (!own) return MT_ERR_MEMORY;
    for (size_t i = 0; i < v->store->image_count; next += v->images[i++].count)
        if (v->images[i].count)
            memcpy(next, v->images[i].detections, v->images[i].count * sizeof *own);

    void *grouped = NULL;
    mt_status status = mt_ranks_concatenate(v->session->ranks, own, own_count * sizeof *own,
                                            &grouped, &bytes, err);
    free(own);
    *count = bytes / sizeof **all;
    if (status == MT_OK)
        status = (*all = mt_alloc(*count, sizeof **all, err))
                     ? order_by_image(v->store, grouped, *count, *all, err)
                     : MT_ERR_MEMORY;
    free(grouped);
    return status;
}

/* Every rank measures, and so draws the same conclusions. */
static mt_status measure(mt_validation *v, mt_error *err)
{
    /* Its warnings are about the split, so once is enough. */
    const mt_coco_options options = {.max_detections = v->session->config.eval.max_detections,
                                     .threads = mt_core_count(),
                                     .log = v->runs++ ? NULL : v->session->log,
                                     .analysis = v->analysed ? &v->analysis : NULL};
    mt_detection *all = NULL;
    size_t count = 0;
    report_progress(v, v->store->image_count);
    mt_status status = collect(v, &all, &count, err);
    if (status == MT_OK)
        status = mt_coco_evaluate(v->store, all, count, &options, &v->metrics, err);
    if (status == MT_OK && v->results)
        status = mt_results_write(v->results, v->store, all, count, err);
    free(all);
    return status;
}

static mt_status conclude(mt_validation *v, mt_error *err)
{
    int64_t done = (int64_t)v->images_done;
    MT_TRY(mt_ranks_sum(v->session->ranks, &done, 1, MT_I64, err));
    MT_TRY(mt_skips_settle(&v->skips, v->session, &v->ending, err));
    if (v->ending.status == MT_OK && (size_t)done < v->store->image_count)
        mt_error_set(&v->ending, MT_STOPPED, "stopped");
    return v->ending.status == MT_OK ? measure(v, err) : MT_OK;
}

static mt_status finish(void *context, mt_error *err)
{
    const mt_status status = conclude(context, err);
    end_run(context);
    return status;
}

mt_status mt_validation_run(mt_validation *v, mt_team *team, int member, mt_replica *replica,
                            mt_error *err)
{
    MT_TRY(mt_team_meet(team, start_loading, v, err));

    mt_found found;
    MT_TRY(mt_found_allocate(v->session, &found, err));
    const mt_status status = detect_all(v, member, replica, found, err);
    if (status != MT_OK) mt_job_fail(v->session->job, team, err);
    mt_replica_drain(replica);
    mt_found_release(v->session, found);
    return status == MT_OK ? mt_team_meet(team, finish, v, err) : status;
}
