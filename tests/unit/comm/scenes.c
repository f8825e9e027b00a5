#include "scenes.h"

#include "base/thread.h"
#include "comm/ranks_transport.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static mt_status meet(mt_ranks *ranks, mt_error *err)
{
    return mt_ranks_sum(ranks, NULL, 0, MT_I64, err);
}

static mt_status meet_until_failure(mt_ranks *ranks, mt_error *err)
{
    while (meet(ranks, err) == MT_OK) {
    }
    const mt_error first = *err;
    if (meet(ranks, err) != first.status || mt_ranks_check(ranks, err) != first.status ||
        strcmp(err->message, first.message) != 0)
        return mt_fail(err, MT_ERR_INTERNAL, "the failure did not last");
    return first.status;
}

/* Rank 0 makes no call, so it learns of the failure by asking. */
static mt_status scene_abort(mt_ranks *ranks, int culprit, mt_error *err)
{
    if (mt_ranks_own(ranks) == culprit) {
        mt_ranks_abort(ranks, &(mt_error){MT_ERR_IO, "the disk is full"});
        mt_ranks_abort(ranks, &(mt_error){MT_ERR_DEVICE, "an afterthought"});
    }
    while (mt_ranks_own(ranks) == 0 && mt_ranks_check(ranks, err) == MT_OK)
        mt_nap(0.005);
    return meet_until_failure(ranks, err);
}

static void *abort_soon(void *ranks)
{
    mt_nap(0.05);
    mt_ranks_abort(ranks, &(mt_error){MT_ERR_IO, "the disk is full"});
    return NULL;
}

static mt_status scene_abort_aside(mt_ranks *ranks, int culprit, mt_error *err)
{
    if (mt_ranks_own(ranks) != culprit) return meet_until_failure(ranks, err);
    pthread_t thread;
    MT_TRY(mt_thread_start(&thread, abort_soon, ranks, "a thread", err));
    const mt_status status = meet_until_failure(ranks, err);
    pthread_join(thread, NULL);
    return status;
}

/* The culprit fails at once after a call, which the others must still finish. */
static mt_status scene_last_word(mt_ranks *ranks, int culprit, mt_error *err)
{
    char *data = calloc(1, MT_WINDOW_BYTES);
    const mt_status status =
        mt_ranks_copy(ranks, culprit, MT_ALL_RANKS, data, MT_WINDOW_BYTES, err);
    free(data);
    MT_TRY(status);
    if (mt_ranks_own(ranks) == culprit) mt_ranks_abort(ranks, &(mt_error){MT_ERR_IO, "too late"});
    return MT_OK;
}

static mt_status scene_kill(mt_ranks *ranks, int culprit, mt_error *err)
{
    if (mt_ranks_own(ranks) == culprit) raise(SIGKILL);
    return meet_until_failure(ranks, err);
}

static mt_status scene_kill_late(mt_ranks *ranks, int culprit, mt_error *err)
{
    if (mt_ranks_own(ranks) != culprit) return mt_fail(err, MT_ERR_DEVICE, "a connection broke");
    meet_until_failure(ranks, err);
    return scene_kill(ranks, culprit, err);
}

static mt_status scene_exit(mt_ranks *ranks, int culprit, mt_error *err)
{
    if (mt_ranks_own(ranks) == culprit) _exit(0);
    return meet_until_failure(ranks, err);
}

static mt_status scene_stop(mt_ranks *ranks, int culprit, mt_error *err)
{
    if (mt_ranks_own(ranks) == culprit) raise(SIGSTOP);
    mt_ranks_set_timeout(ranks, 0.5);
    return meet_until_failure(ranks, err);
}

static mt_status scene_leave(mt_ranks *ranks, int culprit, mt_error *err)
{
    return mt_ranks_own(ranks) == culprit ? MT_OK : meet_until_failure(ranks, err);
}

static mt_status scene_asked_to_stop(mt_ranks *ranks, int culprit, mt_error *err)
{
    if (mt_ranks_own(ranks) == culprit) return mt_fail(err, MT_STOPPED, "asked to stop");
    return meet_until_failure(ranks, err);
}

static mt_status scene_other_size(mt_ranks *ranks, int culprit, mt_error *err)
{
    int64_t data[3] = {0};
    return mt_ranks_sum(ranks, data, mt_ranks_own(ranks) == culprit ? 3 : 2, MT_I64, err);
}

static mt_status scene_other_kind(mt_ranks *ranks, int culprit, mt_error *err)
{
    float data[2] = {0};
    if (mt_ranks_own(ranks) == culprit)
        return mt_ranks_copy(ranks, 0, MT_ALL_RANKS, data, sizeof data, err);
    return mt_ranks_sum(ranks, data, MT_COUNT(data), MT_F32, err);
}

/* Ranks 0, 1, 2 count 1, 10, 100. */
static mt_status scene_progress(mt_ranks *ranks, int culprit, mt_error *err)
{
    (void)culprit;
    const uint64_t own = (const uint64_t[]){1, 10, 100}[mt_ranks_own(ranks)];
    mt_ranks_note_progress(ranks, own);
    while (mt_ranks_progress(ranks) != 111 - own) {
        MT_TRY(mt_ranks_check(ranks, err));
        mt_nap(0.005);
    }
    return MT_OK;
}

static void write_note(const char *kind, int rank, const char *text)
{
    char path[32], whole[32];
    snprintf(path, sizeof path, "%s-%d.part", kind, rank);
    snprintf(whole, sizeof whole, "%s-%d", kind, rank);
    FILE *file = fopen(path, "w");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0 || rename(path, whole) != 0) abort();
}

static void announce(mt_ranks *ranks)
{
    char process[16];
    snprintf(process, sizeof process, "%d", getpid());
    write_note("ready", mt_ranks_own(ranks), process);
}

/* Makes no call until the file "go" exists. */
static mt_status scene_busy(mt_ranks *ranks, int culprit, mt_error *err)
{
    mt_ranks_set_timeout(ranks, 1);
    announce(ranks);
    while (mt_ranks_own(ranks) == culprit && access("go", F_OK) != 0)
        mt_nap(0.005);
    return meet(ranks, err);
}

/* Lists the signals that it takes, each with its sender, up to a SIGUSR1. */
static mt_status scene_signals(mt_ranks *ranks, int culprit, mt_error *err)
{
    (void)culprit;
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    announce(ranks);
    mt_error_set(err, MT_STOPPED, "took");
    for (siginfo_t info = {0}; info.si_signo != SIGUSR1;) {
        if (sigwaitinfo(&set, &info) < 0) continue;
        mt_error_set(err, MT_STOPPED, "%s %d from %s;", err->message, info.si_signo,
                     info.si_pid == getppid() ? "above" : "outside");
        write_note("took", mt_ranks_own(ranks), "");
    }
    return MT_STOPPED;
}

int play_scene(const char *name, int culprit)
{
    static const struct {
        const char *name;
        mt_status (*play)(mt_ranks *ranks, int culprit, mt_error *err);
    } scenes[] = {
        {"calls", scene_calls},
        {"huge", scene_huge},
        {"abort", scene_abort},
        {"abort aside", scene_abort_aside},
        {"last word", scene_last_word},
        {"kill", scene_kill},
        {"kill late", scene_kill_late},
        {"exit", scene_exit},
        {"stop", scene_stop},
        {"leave", scene_leave},
        {"asked to stop", scene_asked_to_stop},
        {"other size", scene_other_size},
        {"other kind", scene_other_kind},
        {"progress", scene_progress},
        {"busy", scene_busy},
        {"signals", scene_signals},
    };
    size_t i = 0;
    while (strcmp(scenes[i].name, name) != 0)
        if (++i == MT_COUNT(scenes)) abort();
    mt_error err;
    mt_ranks *ranks;
    mt_status status = mt_ranks_join(&ranks, &err);
    if (status == MT_OK) status = scenes[i].play(ranks, culprit, &err);

    char text[sizeof err.message + 64];
    snprintf(text, sizeof text, "status %d, %s: %s", status,
             mt_ranks_reports(ranks) ? "reports" : "silent",
             status == MT_OK ? mt_ranks_transport(ranks) : err.message);
    write_note("rank", mt_ranks_own(ranks), text);
    mt_ranks_leave(ranks, status == MT_OK ? NULL : &err);
    return status;
}
