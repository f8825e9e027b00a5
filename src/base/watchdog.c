/* One thread watches. Another speaks for it, as a log can block for good on a full pipe. */
#include "base/watchdog.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/stall_report.h"
#include "base/thread.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double LONGEST_TICK = 0.2, SHORTEST_TICK = 0.005;
static const double GRACE_AFTER_FAILURE = 10, PATIENCE_WITH_LOG = 3;
enum { MOST_UNSPOKEN_BYTES = 1 << 20, ROOTS_SIZE = 1024 };

typedef struct {
    pthread_t thread;
    bool started, dismissed;
} watchdog_thread;

struct mt_watchdog {
    mt_watchdog_options options;
    char prefix[128];
    mt_board *board;
    _Atomic double report_after, exit_after;

    pthread_mutex_t lock; /* guards the next four */
    pthread_cond_t changed;
    watchdog_thread watcher, speaker;
    mt_text unspoken;
    bool speaking;

    pthread_mutex_t farewell_lock; /* guards the next two, and is held during the call */
    void (*farewell)(void *context, const mt_error *why);
    void *farewell_context;

    /* The watcher's own. */
    uint64_t seen[1 + MT_BOARD_PLACES], seen_outside;
    double idle[1 + MT_BOARD_PLACES], all_idle;
    bool syncing, reported, gave_up;
    mt_error failure;
};

static void log_lines(const mt_watchdog *w, const char *lines)
{
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
        mt_warn(&w->options.log, "%s%.*s", w->prefix, (int)(end - lines), lines);
}

static void *speak(void *watchdog)
{
    mt_watchdog *w = watchdog;
    pthread_mutex_lock(&w->lock);
    while (w->unspoken.length || !w->speaker.dismissed) {
        if (!w->unspoken.length) {
            pthread_cond_wait(&w->changed, &w->lock);
            continue;
        }
        mt_text lines = w->unspoken;
        w->unspoken = (mt_text){0};
        w->speaking = true;
        pthread_mutex_unlock(&w->lock);
        log_lines(w, mt_text_string(&lines));
        mt_text_free(&lines);
        pthread_mutex_lock(&w->lock);
        w->speaking = false;
        pthread_cond_broadcast(&w->changed);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static void say(mt_watchdog *w, const char *headline, bool with_table)
{
    pthread_mutex_lock(&w->lock);
    if (!w->unspoken.length) mt_text_free(&w->unspoken); /* forgets a want of memory */
    if (w->unspoken.length < MOST_UNSPOKEN_BYTES) {
        mt_text_printable(&w->unspoken, headline);
        mt_text_printf(&w->unspoken, "\n");
        if (with_table) mt_stall_table(w->board, w->idle, &w->unspoken);
    }
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
}

static void describe_stall(const mt_watchdog *w, mt_error *stall)
{
    char roots[ROOTS_SIZE];
    mt_stall_roots(w->board, roots, sizeof roots);
    mt_error_set(stall, MT_ERR_STALLED, "nothing has advanced for %s: %s",
                 mt_duration(w->all_idle).text, roots);
}

static void give_up(mt_watchdog *w)
{
    mt_error stall, why;
    describe_stall(w, &stall);
    if (w->failure.status == MT_OK)
        mt_error_set(&why, MT_ERR_STALLED, "%s%s; watchdog.exit_after sets this limit", w->prefix,
                     stall.message);
    else
        mt_error_set(&why, w->failure.status, "%s; since then, %s%s", w->failure.message, w->prefix,
                     stall.message);
    say(w, stall.message, true);
    pthread_mutex_lock(&w->farewell_lock);
    if (w->farewell) w->farewell(w->farewell_context, &why);
    pthread_mutex_unlock(&w->farewell_lock);

    const struct timespec deadline = mt_deadline(PATIENCE_WITH_LOG);
    pthread_mutex_lock(&w->lock);
    while ((w->unspoken.length || w->speaking) &&
           pthread_cond_timedwait(&w->changed, &w->lock, &deadline) == 0) {
    }
    pthread_mutex_unlock(&w->lock);
    w->gave_up = w->reported = true;
    if (w->options.give_up) w->options.give_up(w->options.log.user, &why);
}

/* Brings each thread's idle time up to date, and says whether the job has advanced. */
static bool look(mt_watchdog *w, double elapsed)
{
    bool advanced = false, depends_on_ranks = false;
    uint64_t own = 0;
    w->syncing = false;
    for (int place = 1; place <= mt_board_last_place(w->board); place++) {
        const mt_thread_state thread = mt_board_read(w->board, place);
        const bool moved = thread.progress != w->seen[place];
        w->seen[place] = thread.progress;
        w->idle[place] = moved ? 0 : w->idle[place] + elapsed;
        own += thread.progress;
        advanced |= moved;
        w->syncing |= thread.waiting == MT_WAIT_DISK;
        depends_on_ranks |= thread.waiting == MT_WAIT_RANK || thread.waiting == MT_WAIT_DEVICE;
    }
    if (!w->options.outside_progress) return advanced;
    const uint64_t outside = w->options.outside_progress(w->options.context, own);
    advanced |= outside != w->seen_outside && depends_on_ranks && w->failure.status == MT_OK;
    w->seen_outside = outside;
    return advanced;
}

static bool has_just_failed(mt_watchdog *w)
{
    if (w->failure.status != MT_OK) return false;
    mt_error err = {0};
    if (w->options.check && (err.status = w->options.check(w->options.context, &err)) != MT_OK)
        mt_board_fail(w->board, &err);
    return mt_board_check(w->board, &w->failure) != MT_OK;
}

static void tick(mt_watchdog *w, double elapsed)
{
    mt_error line;
    const bool advanced = look(w, elapsed);
    if (advanced && w->reported) {
        mt_error_set(&line, MT_OK, "going on again after %s", mt_duration(w->all_idle).text);
        say(w, line.message, false);
        w->reported = false;
    }
    w->all_idle = has_just_failed(w) || advanced ? 0 : w->all_idle + elapsed;

    if (w->options.should_report && w->options.should_report(w->options.log.user))
        say(w, "what each thread is doing:", true);
    const bool hurried = w->failure.status != MT_OK && !w->syncing;
    const double limit = fmin(w->exit_after, hurried ? GRACE_AFTER_FAILURE : INFINITY);
    if (w->all_idle >= limit && !w->gave_up) {
        give_up(w);
    } else if (w->all_idle >= w->report_after && !w->reported) {
        describe_stall(w, &line);
        say(w, line.message, true);
        w->reported = true;
    }
}

static void *watch(void *watchdog)
{
    mt_watchdog *w = watchdog;
    for (;;) {
        const double period =
            fmax(SHORTEST_TICK, fmin(LONGEST_TICK, fmin(w->report_after, w->exit_after) / 8));
        const double before = mt_seconds();
        const struct timespec deadline = mt_deadline(period);
        pthread_mutex_lock(&w->lock);
        if (!w->watcher.dismissed) pthread_cond_timedwait(&w->changed, &w->lock, &deadline);
        const bool dismissed = w->watcher.dismissed;
        pthread_mutex_unlock(&w->lock);
        if (dismissed) return NULL;
        /* If this thread overslept, the others may not have run either. */
        tick(w, fmin(mt_seconds() - before, 1.5 * period));
    }
}

static mt_status start_thread(mt_watchdog *w, watchdog_thread *thread, void *(*run)(void *),
                              mt_error *err)
{
    MT_TRY(mt_thread_start(&thread->thread, run, w, "the watchdog's thread", err));
    thread->started = true;
    return MT_OK;
}

static void end_thread(mt_watchdog *w, watchdog_thread *thread)
{
    pthread_mutex_lock(&w->lock);
    thread->dismissed = true;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
    if (thread->started) pthread_join(thread->thread, NULL);
}

mt_status mt_watchdog_start(const mt_watchdog_options *options, mt_watchdog **out, mt_error *err)
{
    mt_watchdog *w = *out = mt_alloc(1, sizeof *w, err);
    if (!w) return MT_ERR_MEMORY;
    w->options = *options;
    if (options->name && *options->name)
        snprintf(w->prefix, sizeof w->prefix, "%.120s: ", options->name);
    w->report_after = w->exit_after = INFINITY;
    mt_init_timed_condition(&w->changed);
    pthread_mutex_init(&w->lock, NULL);
    pthread_mutex_init(&w->farewell_lock, NULL);

    mt_status status = mt_board_create(&w->board, err);
    mt_activity_join(w->board, "main");
    if (status == MT_OK) status = start_thread(w, &w->speaker, speak, err);
    if (status == MT_OK) status = start_thread(w, &w->watcher, watch, err);
    if (status != MT_OK) {
        mt_watchdog_stop(w);
        *out = NULL;
    }
    return status;
}

void mt_watchdog_configure(mt_watchdog *w, double report_after, double exit_after)
{
    mt_activity_advance(); /* the limits count from here */
    pthread_mutex_lock(&w->lock);
    w->report_after = report_after > 0 ? report_after : INFINITY;
    w->exit_after = exit_after > 0 ? exit_after : INFINITY;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
}

void mt_watchdog_set_farewell(mt_watchdog *w, void (*farewell)(void *context, const mt_error *why),
                              void *context)
{
    pthread_mutex_lock(&w->farewell_lock);
    w->farewell = farewell;
    w->farewell_context = context;
    pthread_mutex_unlock(&w->farewell_lock);
}

void mt_watchdog_stop(mt_watchdog *w)
{
    if (!w) return;
    mt_activity_wait("the log");
    end_thread(w, &w->speaker); /* first, so that this wait is watched too */
    end_thread(w, &w->watcher);
    mt_activity_leave();
    mt_board_free(w->board);
    mt_text_free(&w->unspoken);
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
    pthread_mutex_destroy(&w->farewell_lock);
    free(w);
}
