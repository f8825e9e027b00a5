#include "train/reporter.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "io/events.h"
#include "io/report/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In seconds. The page is rewritten less often as the run grows old. */
enum { TICK = 5, LONGEST_PAGE_PERIOD = 60, LONGEST_FAREWELL = 3 };
/* However often the run evaluates, the thread rests this many times as long as it has worked. */
enum { REST_FACTOR = 20 };

/* It owns the metrics' classes and question types, but not the names of the classes. */
typedef struct {
    mt_report_evaluation shown; /* if it has a step */
    mt_gathered results;        /* for their masks */
} evaluation;

/* What the page needs of a stage, copied. */
typedef struct {
    mt_stage_place place;
    char name[MT_NAME_MAX];
    mt_config config;
    int worker_count;
    mt_worker_info workers[MT_MAX_DEVICES];
} stage_facts;

typedef struct {
    bool restaged;
    stage_facts stage;
    mt_work work[MT_MAX_DEVICES];
    double stepping_seconds;
    evaluation evaluation;
    bool ended, given_up;
    mt_error ending;
} news;

struct mt_reporter {
    mt_reporter_options options;
    mt_board *board;
    pthread_t thread;

    pthread_mutex_t lock; /* guards the next four */
    pthread_cond_t changed;
    news latest;
    uint64_t asked, served; /* updates that are wanted at once */
    bool closing;

    /* The thread's own. */
    stage_facts stage;
    mt_report report;
    mt_report_device devices[MT_MAX_DEVICES];
    evaluation unwritten;
    mt_events events;
    double began, page_due;
    atomic_bool warned_of_page, warned_of_events;
    mt_history history;
};

static void warn_once(const mt_reporter *r, atomic_bool *warned, const char *what,
                      const mt_error *err)
{
    if (!atomic_exchange(warned, true))
        mt_warn(r->options.session->log, "%s; the run goes on, but %s may be out of date",
                err->message, what);
}

static void free_evaluation(evaluation *e)
{
    mt_metrics *metrics = &e->shown.metrics;
    metrics->class_count = 0;
    mt_metrics_free(metrics);
    mt_analysis_free(&e->shown.analysis);
    mt_gathered_free(&e->results);
    *e = (evaluation){0};
}

/* Puts `made` in the place of `part`, if it is whole. */
static mt_status replace_part(mt_text *part, mt_text made, mt_error *err)
{
    const mt_status status = mt_text_check(&made, err);
    mt_text_free(status == MT_OK ? part : &made);
    if (status == MT_OK) *part = made;
    return status;
}

static mt_status renew_parts(mt_reporter *r, mt_error *err)
{
    if (!r->report.setup.length) {
        mt_text setup = {0};
        mt_report_setup(r->report.config, r->options.train, r->options.val, &setup);
        MT_TRY(replace_part(&r->report.setup, setup, err));
    }
    const mt_report_evaluation *shown = &r->unwritten.shown;
    if (!shown->step) return MT_OK;
    mt_text parts = {0};
    if (shown->metrics.measured & MT_MEASURE_ANSWERS) {
        mt_report_answers(shown, &parts);
    } else if (mt_report_of_proposals(shown)) {
        mt_report_recall(shown, &parts);
    } else {
        mt_report_classes(shown, &parts);
        mt_report_confusions(shown, &parts);
    }
    if (shown->store) mt_report_pictures(shown, &parts);
    MT_TRY(replace_part(&r->report.evaluation, parts, err));
    free_evaluation(&r->unwritten);
    return MT_OK;
}

static mt_status write_page(mt_reporter *r, mt_error *err)
{
    const double now = mt_seconds();
    r->report.refresh_seconds = (int)fmin(fmax((now - r->began) / 30, TICK), LONGEST_PAGE_PERIOD);
    r->page_due = now + r->report.refresh_seconds;
    MT_TRY(mt_history_update(&r->history, r->options.folder->metrics, err));
    MT_TRY(renew_parts(r, err));
    mt_text page = {0};
    mt_report_page(&r->report, &page);
    mt_status status = mt_text_check(&page, err);
    if (status == MT_OK)
        status = mt_write_file(r->options.folder->report, page.data, page.length, err);
    mt_text_free(&page);
    return status;
}

static void write_files(mt_reporter *r, bool urgent)
{
    const mt_report_config *wanted = &r->report.config->report;
    mt_error err;
    if (wanted->html && (urgent || mt_seconds() >= r->page_due) && write_page(r, &err) != MT_OK)
        warn_once(r, &r->warned_of_page, "the report", &err);
    if (wanted->tensorboard && mt_events_update(&r->events, &err) != MT_OK)
        warn_once(r, &r->warned_of_events, "the TensorBoard events", &err);
}

/* Ranks together may have more. */
static int shown_workers(const mt_session *session)
{
    return mt_min_int(session->devices.total, MT_MAX_DEVICES);
}

static void copy_stage(const mt_session *session, const mt_stage_place *place, stage_facts *stage)
{
    stage->place = *place;
    snprintf(stage->name, sizeof stage->name, "%s", place->name ? place->name : "");
    stage->config = session->config;
    stage->worker_count = shown_workers(session);
    memcpy(stage->workers, session->workers, (size_t)stage->worker_count * sizeof *stage->workers);
}

static void show_stage(mt_reporter *r)
{
    const stage_facts *stage = &r->stage;
    mt_report *report = &r->report;
    report->stage = (mt_report_stage){stage->name, stage->place.number, stage->place.count};
    report->config = &stage->config;
    report->steps = stage->place.steps;
    report->steps_per_epoch = stage->place.steps_per_epoch;
    report->first_step = stage->place.first_step;
    report->device_count = stage->worker_count;
    for (int i = 0; i < stage->worker_count; i++)
        r->devices[i] = (mt_report_device){.name = stage->workers[i].name,
                                           .description = stage->workers[i].description};
    mt_text_free(&report->setup);
}

/* With the lock held. Says whether there is an evaluation among them. */
static bool take_news(mt_reporter *r)
{
    news *latest = &r->latest;
    if (latest->restaged) {
        latest->restaged = false;
        r->stage = latest->stage;
        show_stage(r);
    }
    for (int i = 0; i < r->report.device_count; i++) {
        r->devices[i].images = latest->work[i].images;
        r->devices[i].busy_seconds = latest->work[i].busy_seconds;
    }
    r->report.stepping_seconds = latest->stepping_seconds;
    r->report.ended = latest->ended;
    r->report.ending = latest->ending;
    /* An evaluation's pictures would be read from what may have caused the stall. */
    if (!latest->evaluation.shown.step || (latest->given_up && !r->closing)) return false;
    free_evaluation(&r->unwritten);
    r->unwritten = latest->evaluation;
    latest->evaluation = (evaluation){0};
    return true;
}

static void wait_for_work(mt_reporter *r, double rested, double due)
{
    while (r->served == r->asked) {
        const bool evaluated = r->latest.evaluation.shown.step && !r->latest.given_up;
        const double until = evaluated ? fmin(rested, due) : due;
        const struct timespec deadline = mt_timespec(until);
        if (mt_seconds() >= until) return;
        pthread_cond_timedwait(&r->changed, &r->lock, &deadline);
    }
}

/* It is off the board until the end: its ticks would pass for progress, and hide a stall. */
static void *reporter_main(void *argument)
{
    mt_reporter *r = argument;
    double rested = 0, due = r->options.first_step ? 0 : mt_seconds() + TICK;
    pthread_mutex_lock(&r->lock);
    for (bool last = false; !last;) {
        wait_for_work(r, rested, due);
        const uint64_t asked = r->asked;
        const bool urgent = take_news(r) || asked > r->served;
        last = r->closing;
        pthread_mutex_unlock(&r->lock);

        if (last) mt_activity_join(r->board, "reporter");
        mt_activity_phase("report");
        const double start = mt_seconds();
        write_files(r, urgent);
        const double end = mt_seconds();
        rested = end + REST_FACTOR * (end - start);
        due = fmax(end + TICK, fmin(rested, end + LONGEST_PAGE_PERIOD));

        pthread_mutex_lock(&r->lock);
        r->served = asked;
        pthread_cond_broadcast(&r->changed);
    }
    pthread_mutex_unlock(&r->lock);
    mt_activity_leave();
    return NULL;
}

/* With the lock held. */
static void announce_end(mt_reporter *r, const mt_error *ending)
{
    r->latest.ended = true;
    r->latest.ending = ending ? *ending : (mt_error){0};
    r->asked++;
    pthread_cond_broadcast(&r->changed);
}

/* On the watchdog's thread. It polls, since the lock or the disk may be what is stuck. */
static void await_last_state(void *reporter, const mt_error *why)
{
    mt_reporter *r = reporter;
    const double deadline = mt_seconds() + LONGEST_FAREWELL;
    uint64_t wanted = 0;
    for (bool written = false; !written && mt_seconds() < deadline;) {
        mt_nap(0.005);
        if (pthread_mutex_trylock(&r->lock) != 0) continue;
        if (!wanted && !r->closing) {
            r->latest.given_up = true;
            announce_end(r, why);
        }
        if (!wanted) wanted = r->asked;
        written = r->served >= wanted;
        pthread_mutex_unlock(&r->lock);
    }
}

static void destroy(mt_reporter *r)
{
    if (!r) return;
    free_evaluation(&r->latest.evaluation);
    free_evaluation(&r->unwritten);
    mt_text_free(&r->report.evaluation);
    mt_text_free(&r->report.setup);
    pthread_cond_destroy(&r->changed);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

static mt_status start(mt_reporter *r, const mt_reporter_options *options, mt_error *err)
{
    const mt_session *session = options->session;
    pthread_mutex_init(&r->lock, NULL);
    mt_init_timed_condition(&r->changed);
    r->options = *options;
    r->board = mt_activity_board();
    r->began = mt_seconds();
    r->report = (mt_report){.folder = options->folder->path,
                            .evaluates = options->val->kind != NULL,
                            .questions = session->model.needs.questions,
                            .history = &r->history,
                            .devices = r->devices};
    const mt_stage_place whole_run = {.first_step = options->first_step,
                                      .steps = options->schedule->steps,
                                      .steps_per_epoch = options->schedule->steps_per_epoch};
    copy_stage(session, &whole_run, &r->stage);
    show_stage(r);
    MT_TRY(mt_events_name(&r->events, options->folder->path, options->folder->metrics,
                          session->config.train.batch, err));
    /* A new run has its files before its first step. A resumed one may have much to read. */
    if (!options->first_step) write_files(r, true);
    const mt_status status =
        mt_thread_start(&r->thread, reporter_main, r, "the thread that reports", err);
    if (status != MT_OK) unlink(options->folder->report); /* it would say "running" for ever */
    return status;
}

mt_reporter *mt_reporter_open(const mt_reporter_options *options)
{
    const mt_session *session = options->session;
    if (!session->config.report.html && !session->config.report.tensorboard) return NULL;
    mt_error err;
    mt_reporter *r = mt_alloc(1, sizeof *r, &err);
    if (r && start(r, options, &err) == MT_OK) {
        mt_watchdog_set_farewell(session->watchdog, await_last_state, r);
        return r;
    }
    mt_warn(session->log, "%s; the run goes on without a report", err.message);
    destroy(r);
    return NULL;
}

void mt_reporter_close(mt_reporter *r, const mt_error *ending)
{
    if (!r) return;
    pthread_mutex_lock(&r->lock);
    r->closing = true;
    announce_end(r, ending);
    pthread_mutex_unlock(&r->lock);
    mt_activity_wait("reporter");
    pthread_join(r->thread, NULL);
    mt_activity_woken();
    mt_watchdog_set_farewell(r->options.session->watchdog, NULL, NULL);
    destroy(r);
}

void mt_reporter_stage(mt_reporter *r, const mt_stage_place *place)
{
    if (!r) return;
    pthread_mutex_lock(&r->lock);
    copy_stage(r->options.session, place, &r->latest.stage);
    r->latest.restaged = true;
    r->latest.stepping_seconds = 0;
    r->asked += place->count > 1;
    pthread_cond_broadcast(&r->changed);
    pthread_mutex_unlock(&r->lock);
}

void mt_reporter_step(mt_reporter *r, const mt_pace *paces, double stepping_seconds)
{
    if (!r) return;
    pthread_mutex_lock(&r->lock);
    for (int i = 0; i < shown_workers(r->options.session); i++)
        r->latest.work[i] = paces[i].total;
    r->latest.stepping_seconds = stepping_seconds;
    /* A job's `give_up` need not end the process. */
    r->latest.ended = r->latest.given_up = false;
    pthread_mutex_unlock(&r->lock);
}

/* As an evaluation owns them. Free the copy also after a failure. */
static mt_status copy_metrics(const mt_metrics *from, mt_metrics *to, mt_error *err)
{
    *to = *from;
    to->question_type_count = 0;
    to->classes = mt_alloc(from->class_count, sizeof *to->classes, err);
    to->question_types = mt_alloc(from->question_type_count, sizeof *to->question_types, err);
    if (!to->classes || !to->question_types) return MT_ERR_MEMORY;
    if (from->class_count)
        memcpy(to->classes, from->classes, from->class_count * sizeof *to->classes);
    for (; to->question_type_count < from->question_type_count; to->question_type_count++) {
        mt_question_type_metrics *type = &to->question_types[to->question_type_count];
        *type = from->question_types[to->question_type_count];
        if (!(type->name = mt_strdup(type->name, err))) return MT_ERR_MEMORY;
    }
    return MT_OK;
}

void mt_reporter_evaluation(mt_reporter *r, int64_t step, mt_validation *v)
{
    if (!r || !v->analysed) return;
    mt_error err;
    evaluation taken = {.shown = {step, v->split.store, .masks = v->gathered.masks}};
    if (copy_metrics(&v->metrics, &taken.shown.metrics, &err) != MT_OK) {
        free_evaluation(&taken);
        warn_once(r, &r->warned_of_page, "the report", &err);
        return;
    }
    taken.shown.analysis = v->analysis;
    taken.results = v->gathered;
    v->analysis = (mt_analysis){0};
    v->gathered = (mt_gathered){0};
    pthread_mutex_lock(&r->lock);
    free_evaluation(&r->latest.evaluation);
    r->latest.evaluation = taken;
    pthread_cond_broadcast(&r->changed);
    pthread_mutex_unlock(&r->lock);
}
