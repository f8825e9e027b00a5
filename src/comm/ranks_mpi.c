#include "base/clock.h"
#include "base/memory.h"
#include "base/module.h"
#include "base/thread.h"
#include "comm/mpi/plugin.h"
#include "comm/ranks.h"

#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLUGIN_VARIABLE "MTRAIN_MPI_PLUGIN"
enum { START_SECONDS = 600, TESTS_PER_NAP = 4 };

typedef struct {
    mt_bulletin out, in;
    bool expecting, said_goodbye;
    bool silent; /* it has said goodbye, or MPI has given it up */
} channel;

/* Unless the job ends cleanly this is never freed, as abandoned requests may still use it. */
typedef struct {
    mt_transport base;
    const mt_mpi_plugin *plugin;
    mt_mpi *mpi;
    const char *why_not;
    pthread_t keeper;
    sem_t started, released;

    pthread_mutex_t lock; /* over calls into MPI */
    char *out, *in;
    mt_round round;
    double round_start;
    channel *channels;
} over_mpi;

int mt_launcher_tasks(void)
{
    /* Inner launchers first: mpirun may itself use srun. A batch script has none of these. */
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                                        "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < MT_COUNT(sizes); i++) {
        const char *text = getenv(sizes[i]);
        const int tasks = text ? (int)strtol(text, NULL, 10) : 0;
        if (tasks > 0) return tasks;
    }
    return getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("PMI_PORT") ? 0 : 1;
}

/* In a build it is beside the program; once installed, in a folder of its own beside the library.
 */
static mt_status find_plugin(char path[MT_PATH_MAX], mt_error *err)
{
    char program[MT_PATH_MAX], folder[MT_PATH_MAX];
    const char *chosen = getenv(PLUGIN_VARIABLE), *library = mt_library_file();
    if (chosen && *chosen) return mt_path(path, err, "%s", chosen);
    MT_TRY(mt_program_file(program, err));
    mt_path_parent(folder, library ? library : program);
    MT_TRY(mt_path(path, err, "%s/%s", folder, MT_MPI_PLUGIN_FILE));
    if (mt_is_file(path)) return MT_OK;
    return mt_path(path, err, "%s/%s/mtrain/%s", folder, library ? "." : MT_LIBDIR_FROM_BINDIR,
                   MT_MPI_PLUGIN_FILE);
}

static mt_status load_plugin(const mt_mpi_plugin **plugin, mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(find_plugin(path, err));
    /* MPI's own plugins may look for its symbols globally. It is never unloaded. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    *plugin = library ? dlsym(library, MT_MPI_PLUGIN_SYMBOL) : NULL;
    if (*plugin) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "a launcher started mtrain as one task of a job, which needs MPI: %s. Build "
                   "with MPI installed, or on one machine use --ranks without a launcher",
                   dlerror());
}

/* Starting and finishing wait for all ranks with no limit, so a thread that can be left behind does
 * both. */
static void *keep_mpi(void *context)
{
    over_mpi *m = context;
    m->mpi = m->plugin->start(&m->base.own, &m->base.count, &m->why_not);
    sem_post(&m->started);
    while (sem_wait(&m->released) != 0) {
    }
    m->plugin->finish(m->mpi);
    return NULL;
}

static struct timespec wall_time_in(int seconds)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_sec += seconds;
    return time;
}

static mt_status start(over_mpi *m, int tasks, mt_error *err)
{
    MT_TRY(mt_thread_start(&m->keeper, keep_mpi, m, "a thread", err));
    const struct timespec limit = wall_time_in(START_SECONDS);
    while (sem_timedwait(&m->started, &limit) != 0)
        if (errno != EINTR)
            return mt_fail(
                err, MT_ERR_STALLED,
                "MPI has not started on %s after %d s: a rank is missing or out of reach",
                mt_own_host().text, START_SECONDS);
    if (!m->mpi) return mt_fail(err, MT_ERR_DEVICE, "cannot start MPI: %s", m->why_not);
    if (tasks && tasks != m->base.count)
        return mt_fail(err, MT_ERR_INPUT,
                       "the launcher started %d tasks, but MPI sees %d: use the mpirun of the MPI "
                       "that mtrain was built with, or srun --mpi=pmix",
                       tasks, m->base.count);
    if (m->base.count > MT_MAX_RANKS)
        return mt_fail(err, MT_ERR_INPUT, "a job has at most %d ranks, not %d", MT_MAX_RANKS,
                       m->base.count);
    m->out = mt_alloc(2, MT_WINDOW_BYTES, err);
    m->channels = mt_alloc((size_t)m->base.count, sizeof *m->channels, err);
    if (!m->out || !m->channels) return MT_ERR_MEMORY;
    m->in = m->out + MT_WINDOW_BYTES;
    return MT_OK;
}

/* Ends a spell of holding the lock. */
static mt_status unlock_with(over_mpi *m, int code, mt_error *err)
{
    char text[256];
    if (code) m->plugin->describe(code, text, sizeof text);
    pthread_mutex_unlock(&m->lock);
    return code ? mt_fail(err, MT_ERR_STALLED, "MPI failed: %s", text) : MT_OK;
}

static char *mpi_outbox(mt_transport *transport)
{
    return ((over_mpi *)transport)->out;
}

static mt_status mpi_begin(mt_transport *transport, const mt_round *round, mt_error *err)
{
    over_mpi *m = (over_mpi *)transport;
    m->round = *round;
    m->round_start = mt_seconds();
    pthread_mutex_lock(&m->lock);
    return unlock_with(m, m->plugin->begin_round(m->mpi, round, m->out, m->in), err);
}

/* MPI_Wait would spin. Naps grow with the wait, so they lengthen it by a small share. */
static mt_status mpi_await(mt_transport *transport, double seconds, bool *done, mt_error *err)
{
    over_mpi *m = (over_mpi *)transport;
    const double end = mt_seconds() + seconds;
    for (;;) {
        pthread_mutex_lock(&m->lock);
        int code = 0;
        *done = false;
        for (int i = 0; i < TESTS_PER_NAP && !code && !*done; i++)
            code = m->plugin->test(m->mpi, MT_MPI_ROUND, 0, done);
        MT_TRY(unlock_with(m, code, err));
        const double now = mt_seconds();
        if (*done || now > end) return MT_OK;
        mt_nap(fmin((now - m->round_start) / 32, 1e-3));
    }
}

static const char *mpi_inbox(mt_transport *transport, int from)
{
    const over_mpi *m = (over_mpi *)transport;
    return m->in + (m->round.kind == MT_ROUND_SEND ? 0 : (size_t)from * m->round.bytes);
}

/* Errors in bulletins are not reported: the silence that follows names the rank. */
static bool has_room(over_mpi *m, int rank)
{
    bool done;
    m->plugin->test(m->mpi, MT_MPI_NOTE_OUT, rank, &done);
    return done;
}

static bool mpi_post(mt_transport *transport, const mt_bulletin *own)
{
    over_mpi *m = (over_mpi *)transport;
    const size_t bytes = offsetof(mt_bulletin, error.message) + strlen(own->error.message) + 1;
    bool delivered = true;
    pthread_mutex_lock(&m->lock);
    for (int rank = 0; rank < transport->count; rank++) {
        if (rank == transport->own) continue;
        channel *c = &m->channels[rank];
        const bool room = has_room(m, rank);
        if (room && !c->said_goodbye) {
            memcpy(&c->out, own, bytes);
            c->said_goodbye = own->left;
            m->plugin->send_note(m->mpi, rank, &c->out, bytes);
        }
        if (!room || !has_room(m, rank)) delivered = false;
    }
    pthread_mutex_unlock(&m->lock);
    return delivered;
}

/* Nothing follows a goodbye, so a job that ends cleanly leaves no request open. */
static void mpi_read(mt_transport *transport, int rank, mt_bulletin *bulletin)
{
    over_mpi *m = (over_mpi *)transport;
    channel *c = &m->channels[rank];
    pthread_mutex_lock(&m->lock);
    while (!c->silent) {
        bool arrived = false;
        c->silent = (!c->expecting && m->plugin->expect_note(m->mpi, rank, &c->in, sizeof c->in)) ||
                    m->plugin->test(m->mpi, MT_MPI_NOTE_IN, rank, &arrived);
        c->expecting = !arrived;
        if (!arrived) break;
        *bulletin = c->in;
        c->silent = bulletin->left;
    }
    pthread_mutex_unlock(&m->lock);
}

static void mpi_close(mt_transport *transport, bool clean)
{
    over_mpi *m = (over_mpi *)transport;
    const struct timespec limit = wall_time_in(MT_GRACE_SECONDS);
    if (clean) sem_post(&m->released);
    if (!clean || pthread_timedjoin_np(m->keeper, NULL, &limit) != 0) {
        pthread_detach(m->keeper);
        return;
    }
    pthread_mutex_destroy(&m->lock);
    sem_destroy(&m->started);
    sem_destroy(&m->released);
    free(m->out);
    free(m->channels);
    free(m);
}

mt_status mt_mpi_transport(mt_transport **transport, mt_error *err)
{
    *transport = NULL;
    const int tasks = mt_launcher_tasks();
    if (tasks == 1) return MT_OK;
    const mt_mpi_plugin *plugin;
    MT_TRY(load_plugin(&plugin, err));
    over_mpi *m = mt_alloc(1, sizeof *m, err);
    if (!m) return MT_ERR_MEMORY;
    m->plugin = plugin;
    m->base = (mt_transport){.name = "MPI",
                             .outbox = mpi_outbox,
                             .begin = mpi_begin,
                             .await = mpi_await,
                             .inbox = mpi_inbox,
                             .post = mpi_post,
                             .read = mpi_read,
                             .close = mpi_close};
    pthread_mutex_init(&m->lock, NULL);
    sem_init(&m->started, 0, 0);
    sem_init(&m->released, 0, 0);
    MT_TRY(start(m, tasks, err));
    if (m->base.count == 1)
        mpi_close(&m->base, true);
    else
        *transport = &m->base;
    return MT_OK;
}
