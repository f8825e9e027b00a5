#include "train/sweep.h"

#include "base/activity.h"
#include "base/log.h"
#include "data/sample.h"
#include "train/merging.h"

#include <stdlib.h>

static void report_progress(const mt_sweep *s, size_t done)
{
    mt_log_progress(s->session->log, s->proposes ? "propose" : "eval", (double)done,
                    (double)s->split.count, "");
}

static mt_status start_loading(void *sweep, mt_error *err)
{
    mt_sweep *s = sweep;
    s->done = 0;
    s->ending->status = MT_OK;
    report_progress(s, 0);
    mt_loader_options options = mt_session_corpus_loader(s->session, &s->split, false, 3);
    options.needs = s->session->model.needs;
    options.proposals = s->proposals;
    return mt_loader_open(&options, &s->loader, err);
}

static void count_done(mt_sweep *s, int member, size_t samples)
{
    /* The other ranks are taken to keep pace. */
    const mt_devices *devices = &s->session->devices;
    const size_t done = (s->done += samples) * (size_t)devices->total / (size_t)devices->count;
    if (member == 0 && done < s->split.count) report_progress(s, done);
}

/* Takes all views of the worker's next image, or leaves `*any` false. */
static mt_status detect_next(mt_sweep *s, int member, mt_replica *replica, mt_found found,
                             mt_merging *merging, bool *any, mt_error *err)
{
    const int views = mt_view_count(&s->session->config);
    bool readable = true;
    for (int view = 0; view < views; view++) {
        const mt_batch *batch;
        MT_TRY(mt_session_check(s->session, err));
        mt_activity_phase(s->proposes ? "propose" : "evaluate");
        MT_TRY(mt_loader_next(s->loader, member, &batch, err));
        if (!(*any = batch != NULL)) break;
        if (readable) MT_TRY(mt_skips_note(s->skips, batch, false, err));
        readable &= !batch->empty;
        if (readable) {
            MT_TRY(mt_detect(replica, batch, found, err));
            mt_merging_add(merging, view, found);
        }
        if (readable && view == views - 1) {
            mt_merging_finish(merging, found);
            MT_TRY(s->take(s->context, batch->images[0], found, err));
        }
        mt_loader_release(s->loader, member);
    }
    return MT_OK;
}

static mt_status detect_all(mt_sweep *s, int member, mt_replica *replica, mt_found found,
                            mt_merging *merging, mt_error *err)
{
    while (!mt_stop_asked(s->session->stop)) {
        bool any = false;
        MT_TRY(detect_next(s, member, replica, found, merging, &any, err));
        if (!any) break;
        count_done(s, member, 1);
    }
    return MT_OK;
}

/* Tells the others of a failure, and waits until the device has done with the worker's memory. */
static void leave(const mt_sweep *s, mt_team *team, mt_replica *replica, mt_status status,
                  const mt_error *err)
{
    if (status != MT_OK) mt_job_fail(s->session->job, team, err);
    mt_replica_drain(replica);
}

static mt_status sweep_pictures(mt_sweep *s, mt_team *team, int member, mt_replica *replica,
                                mt_error *err)
{
    mt_found found;
    MT_TRY(mt_found_allocate(s->session, s->proposes, &found, err));
    mt_merging merging;
    mt_status status = mt_merging_create(&merging, s->session, s->proposes, err);
    if (status == MT_OK) status = detect_all(s, member, replica, found, &merging, err);
    mt_merging_free(&merging);
    leave(s, team, replica, status, err);
    mt_found_release(s->session, found);
    return status;
}

static mt_status answer_all(mt_sweep *s, int member, mt_replica *replica, mt_answer_scores scores,
                            mt_error *err)
{
    while (!mt_stop_asked(s->session->stop)) {
        const mt_batch *batch;
        MT_TRY(mt_session_check(s->session, err));
        mt_activity_phase("evaluate");
        MT_TRY(mt_loader_next(s->loader, member, &batch, err));
        if (!batch) break;
        MT_TRY(mt_answer(replica, batch, scores, err));
        s->take_answers(s->context, batch, scores);
        count_done(s, member, (size_t)(batch->shape.images - batch->spare));
        mt_loader_release(s->loader, member);
    }
    return MT_OK;
}

static mt_status sweep_questions(mt_sweep *s, mt_team *team, int member, mt_replica *replica,
                                 mt_error *err)
{
    mt_answer_scores scores;
    MT_TRY(
        mt_answer_scores_allocate(s->session, s->session->config.train.micro_batch, &scores, err));
    const mt_status status = answer_all(s, member, replica, scores, err);
    leave(s, team, replica, status, err);
    mt_answer_scores_release(s->session, scores);
    return status;
}

static mt_status finish(void *sweep, mt_error *err)
{
    mt_sweep *s = sweep;
    int64_t done = (int64_t)s->done;
    mt_sweep_close(s);
    MT_TRY(mt_ranks_sum(s->session->ranks, &done, 1, MT_I64, err));
    MT_TRY(mt_skips_settle(s->skips, s->session, s->ending, err));
    if (s->ending->status == MT_OK && (size_t)done < s->split.count)
        mt_error_set(s->ending, MT_STOPPED, "stopped");
    if (s->ending->status != MT_OK) return MT_OK;
    report_progress(s, s->split.count);
    return s->conclude ? s->conclude(s->context, err) : MT_OK;
}

mt_status mt_sweep_run(mt_sweep *s, mt_team *team, int member, mt_replica *replica, mt_error *err)
{
    MT_TRY(mt_team_meet(team, start_loading, s, err));
    MT_TRY((s->take_answers ? sweep_questions : sweep_pictures)(s, team, member, replica, err));
    return mt_team_meet(team, finish, s, err);
}

void mt_sweep_close(mt_sweep *s)
{
    mt_loader_close(s->loader);
    s->loader = NULL;
}

typedef struct {
    mt_sweep *sweep;
    mt_session *session;
    mt_once_fn loaded;
    mt_replica_uses uses;
} new_workers;

static mt_status load_and_sweep(const new_workers *all, mt_team *team, int member,
                                mt_replica *replica, mt_error *err)
{
    MT_TRY(mt_session_start_replica(all->session, team, member, all->uses, 0, replica, err));
    MT_TRY(mt_team_meet(team, all->loaded, all->session, err));
    return mt_sweep_run(all->sweep, team, member, replica, err);
}

static mt_status worker_main(mt_team *team, int member, void *context, mt_error *err)
{
    const new_workers *all = context;
    mt_replica replica = {0};
    const mt_status status = load_and_sweep(all, team, member, &replica, err);
    if (status != MT_OK) mt_job_fail(all->session->job, team, err);
    mt_replica_drain(&replica);
    mt_team_leave(team, status, err);
    mt_replica_close(&replica);
    return status;
}

mt_status mt_sweep_on_new_workers(mt_sweep *s, mt_session *session, mt_once_fn loaded,
                                  mt_error *err)
{
    const mt_batch_shape largest = mt_session_largest_shape(session, &s->split, false);
    new_workers all = {s, session, loaded, {.evaluation = largest, .proposes = s->proposes}};
    free(session->workers);
    session->workers = NULL;
    const mt_status status = mt_team_run(session->devices.count, worker_main, &all, err);
    session->team = NULL;
    mt_sweep_close(s);
    free(session->workers);
    session->workers = NULL;
    MT_TRY(status);
    MT_TRY(mt_session_meet_ranks(session, err));
    if (s->ending->status != MT_OK) *err = *s->ending;
    return s->ending->status;
}
