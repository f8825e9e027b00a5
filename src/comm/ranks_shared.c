#include "comm/ranks_shared.h"

#include "base/memory.h"
#include "comm/ranks.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAGIC UINT64_C(0x316b6e6172746d) /* "mtrank1" */
enum { PAGE = 4096 };

/* `error` and `lost` are written once, before `status`. */
typedef struct {
    alignas(64) _Atomic uint64_t beats;
    _Atomic uint64_t progress, entered, limit;
    _Atomic mt_status status;
    atomic_bool failed, left;
    int lost;
    mt_error error;
} board;

/* After the boards come two windows for each rank, which rounds use in turn. A rank that fills one
 * has seen all ranks reach the round before, so none still reads it. */
struct mt_region {
    uint64_t magic;
    int count;
    _Atomic uint32_t arrivals, rounds; /* both wrap */
    board boards[];
};

static size_t window_offset(int count, int window)
{
    return mt_round_up(sizeof(mt_region) + (size_t)count * sizeof(board), PAGE) +
           (size_t)window * MT_WINDOW_BYTES;
}

static size_t region_bytes(int count)
{
    return window_offset(count, 2 * count);
}

static mt_region *map(int descriptor, size_t bytes)
{
    void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return address == MAP_FAILED ? NULL : address;
}

mt_status mt_region_create(int count, mt_region **region, int *descriptor, mt_error *err)
{
    const int file = memfd_create("mtrain-ranks", MFD_CLOEXEC);
    const size_t bytes = region_bytes(count);
    *region = file >= 0 && ftruncate(file, (off_t)bytes) == 0 ? map(file, bytes) : NULL;
    if (!*region) {
        mt_error_set(err, MT_ERR_MEMORY, "cannot make shared memory for %d ranks: %s", count,
                     mt_reason(errno).text);
        if (file >= 0) close(file);
        return MT_ERR_MEMORY;
    }
    (*region)->magic = MAGIC;
    (*region)->count = count;
    *descriptor = file;
    return MT_OK;
}

void mt_region_close(mt_region *region)
{
    munmap(region, region_bytes(region->count));
}

void mt_region_post(mt_region *region, int rank, const mt_bulletin *bulletin)
{
    board *b = &region->boards[rank];
    if (bulletin->error.status != MT_OK && b->status == MT_OK) {
        b->error = bulletin->error;
        b->lost = bulletin->lost;
        b->status = bulletin->error.status;
    }
    b->progress = bulletin->progress;
    b->entered = bulletin->entered;
    b->limit = bulletin->limit;
    b->failed = bulletin->failed;
    b->left = bulletin->left;
    b->beats = bulletin->beats;
}

/* In the reverse order of writing, so that a flag is never seen without what it announces. */
void mt_region_read(const mt_region *region, int rank, mt_bulletin *bulletin)
{
    const board *b = &region->boards[rank];
    bulletin->beats = b->beats;
    bulletin->left = b->left;
    bulletin->failed = b->failed;
    bulletin->limit = b->limit;
    bulletin->entered = b->entered;
    bulletin->progress = b->progress;
    if (b->status == MT_OK) return;
    bulletin->error = b->error;
    bulletin->lost = b->lost;
}

typedef struct {
    mt_transport base;
    mt_region *region;
    uint32_t rounds; /* begun */
    mt_round round;
} shared;

static char *window(const shared *s, int rank, uint32_t round)
{
    return (char *)s->region + window_offset(s->base.count, 2 * rank + (int)(round % 2));
}

static char *shared_outbox(mt_transport *transport)
{
    const shared *s = (shared *)transport;
    return window(s, transport->own, s->rounds + 1);
}

static mt_status shared_begin(mt_transport *transport, const mt_round *round, mt_error *err)
{
    (void)err;
    shared *s = (shared *)transport;
    s->round = *round;
    s->rounds++;
    if (++s->region->arrivals == s->rounds * (uint32_t)transport->count) {
        s->region->rounds = s->rounds;
        syscall(SYS_futex, &s->region->rounds, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
    return MT_OK;
}

static mt_status shared_await(mt_transport *transport, double seconds, bool *done, mt_error *err)
{
    (void)err;
    shared *s = (shared *)transport;
    const struct timespec limit = mt_timespec(seconds);
    if (s->region->rounds != s->rounds)
        syscall(SYS_futex, &s->region->rounds, FUTEX_WAIT, s->rounds - 1, &limit, NULL, 0);
    *done = s->region->rounds == s->rounds;
    return MT_OK;
}

static const char *shared_inbox(mt_transport *transport, int from)
{
    const shared *s = (shared *)transport;
    const size_t parts_before = s->round.kind == MT_ROUND_SCATTER ? (size_t)transport->own : 0;
    return window(s, from, s->rounds) + parts_before * s->round.bytes;
}

static bool shared_post(mt_transport *transport, const mt_bulletin *own)
{
    mt_region_post(((shared *)transport)->region, transport->own, own);
    return true;
}

static void shared_read(mt_transport *transport, int rank, mt_bulletin *bulletin)
{
    mt_region_read(((shared *)transport)->region, rank, bulletin);
}

static void shared_close(mt_transport *transport, bool clean)
{
    (void)clean;
    mt_region_close(((shared *)transport)->region);
    free(transport);
}

int mt_ranks_launched(void)
{
    return getenv(MT_RANK_VARIABLE) != NULL;
}

static mt_region *inherited_region(int *rank)
{
    const char *text = getenv(MT_RANK_VARIABLE);
    if (!text) return NULL;
    char *end;
    const int file = (int)strtol(text, &end, 10);
    *rank = (int)strtol(end, &end, 10);
    struct stat about;
    if (*end || fstat(file, &about) != 0 || about.st_size < PAGE) return NULL;
    const size_t bytes = (size_t)about.st_size;
    mt_region *region = map(file, bytes);
    if (!region) return NULL;
    if (region->magic == MAGIC && *rank >= 0 && *rank < region->count &&
        bytes == region_bytes(region->count)) {
        close(file);
        return region;
    }
    munmap(region, bytes);
    return NULL;
}

mt_status mt_shared_transport(mt_transport **transport, mt_error *err)
{
    int rank;
    mt_region *region = inherited_region(&rank);
    if (!region)
        return mt_fail(err, MT_ERR_INPUT,
                       MT_RANK_VARIABLE " is set, but names no shared memory that this process can "
                                        "map; only mtrain itself should set it");
    shared *s = mt_alloc(1, sizeof *s, err);
    if (!s) {
        mt_region_close(region);
        return MT_ERR_MEMORY;
    }
    s->region = region;
    s->base = (mt_transport){.name = "shared memory",
                             .own = rank,
                             .count = region->count,
                             .supervised = true,
                             .outbox = shared_outbox,
                             .begin = shared_begin,
                             .await = shared_await,
                             .inbox = shared_inbox,
                             .post = shared_post,
                             .read = shared_read,
                             .close = shared_close};
    *transport = &s->base;
    return MT_OK;
}
