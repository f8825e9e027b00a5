/* ranks_transport.h: what carries bytes between ranks. Calls are cut into rounds, each of which
 * moves at most a window from every rank. Beside them, ranks post bulletins about themselves.
 * Ownership: a transport owns its windows, so a round can be abandoned at any time.
 * Threads: one at a time for rounds, and one at a time for bulletins. */
#ifndef MT_COMM_RANKS_TRANSPORT_H
#define MT_COMM_RANKS_TRANSPORT_H

#include "base/clock.h"
#include "base/file.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

/* Larger windows fall out of the cache, and smaller ones make ranks wait for each other more. */
enum { MT_WINDOW_BYTES = 2 << 20 };
/* How long the other ranks get to report and end after a failure. */
enum { MT_GRACE_SECONDS = 30 };
enum { MT_HOST_BYTES = 72, MT_NOBODY = -2 };

typedef enum {
    MT_ROUND_SCATTER, /* the outbox holds `bytes` for each rank */
    MT_ROUND_SHARE,   /* the outbox holds `bytes` for all ranks alike */
    MT_ROUND_SEND     /* the outbox of `from` holds `bytes` for `to`, which may be MT_ALL_RANKS */
} mt_round_kind;

typedef struct {
    mt_round_kind kind;
    size_t bytes;
    int from, to;
} mt_round;

typedef struct {
    uint64_t beats, progress;
    uint64_t entered; /* calls begun */
    uint64_t limit;   /* once failed or left: the last call that can still finish */
    bool failed, left;
    int lost;       /* the rank whose death or silence the failure is, or MT_NOBODY */
    mt_error error; /* the failure, or why it left; comes last, as it travels cut to its length */
} mt_bulletin;

typedef struct mt_transport mt_transport;
struct mt_transport {
    const char *name;
    int own, count;
    /* Whether a launcher of ours outlives the ranks and speaks for them. If not, a rank that leaves
     * must stay until the others have. */
    bool supervised;

    /* The window to fill for the next round. The last round's inboxes stay valid meanwhile. */
    char *(*outbox)(mt_transport *transport);
    mt_status (*begin)(mt_transport *transport, const mt_round *round, mt_error *err);
    /* Sleeps until the round is done, or for about `seconds`. */
    mt_status (*await)(mt_transport *transport, double seconds, bool *done, mt_error *err);
    /* What another rank sent to this one in the finished round. */
    const char *(*inbox)(mt_transport *transport, int from);

    /* Neither waits. `post` gives false while some of it is still on its way, and `read` updates
     * `bulletin` if there is news. */
    bool (*post)(mt_transport *transport, const mt_bulletin *own);
    void (*read)(mt_transport *transport, int rank, mt_bulletin *bulletin);

    /* `clean`: every rank has left, and none has failed. */
    void (*close)(mt_transport *transport, bool clean);
};

/* For a process that mt_ranks_launch started. */
mt_status mt_shared_transport(mt_transport **transport, mt_error *err);
/* Gives NULL unless a launcher started this process as one of several. */
mt_status mt_mpi_transport(mt_transport **transport, mt_error *err);
/* How many tasks such a launcher says that it started, 1 without one, or 0 if it does not say. */
int mt_launcher_tasks(void);

typedef struct {
    char text[MT_HOST_BYTES];
} mt_host;
mt_host mt_own_host(void);
/* The format for a rank and its host. */
#define MT_RANK_NAME "rank %d (%s)"

#endif
