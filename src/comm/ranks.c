#include "comm/ranks.h"

#include "base/memory.h"

#include <string.h>

mt_status mt_ranks_join(mt_ranks **ranks, mt_error *err)
{
    (void)err;
    *ranks = NULL;
    return MT_OK;
}
int mt_ranks_reports(mt_ranks *ranks)
{
    return !ranks;
}
void mt_ranks_leave(mt_ranks *ranks, const mt_error *outcome)
{
    (void)ranks, (void)outcome;
}
int mt_ranks_own(const mt_ranks *ranks)
{
    (void)ranks;
    return 0;
}
int mt_ranks_count(const mt_ranks *ranks)
{
    (void)ranks;
    return 1;
}
mt_status mt_ranks_launch(int count, char *const *argv, int *exit_status, mt_error *err)
{
    (void)count, (void)argv, (void)exit_status;
    return mt_fail(err, MT_ERR_INTERNAL, "this build cannot start ranks");
}
int mt_ranks_launched(void)
{
    return 0;
}
const char *mt_ranks_transport(const mt_ranks *ranks)
{
    (void)ranks;
    return "none";
}
const char *mt_ranks_name(const mt_ranks *ranks, int rank)
{
    (void)ranks, (void)rank;
    return "rank 0";
}
bool mt_ranks_same_host(const mt_ranks *ranks, int a, int b)
{
    (void)ranks;
    return a == b;
}
const char *mt_ranks_binding_hint(const mt_ranks *ranks)
{
    (void)ranks;
    return NULL;
}
void mt_ranks_set_timeout(mt_ranks *ranks, double seconds)
{
    (void)ranks, (void)seconds;
}
void mt_ranks_abort(mt_ranks *ranks, const mt_error *why)
{
    (void)ranks, (void)why;
}
mt_status mt_ranks_check(mt_ranks *ranks, mt_error *err)
{
    (void)ranks, (void)err;
    return MT_OK;
}
void mt_ranks_note_progress(mt_ranks *ranks, uint64_t own)
{
    (void)ranks, (void)own;
}
uint64_t mt_ranks_progress(mt_ranks *ranks)
{
    (void)ranks;
    return 0;
}
mt_status mt_ranks_sum(mt_ranks *ranks, void *data, size_t count, mt_dtype dtype, mt_error *err)
{
    (void)ranks, (void)data, (void)count, (void)dtype, (void)err;
    return MT_OK;
}
mt_status mt_ranks_gather(mt_ranks *ranks, const void *own, size_t bytes, void *all, mt_error *err)
{
    (void)ranks, (void)err;
    if (bytes) memmove(all, own, bytes);
    return MT_OK;
}
mt_status mt_ranks_concatenate(mt_ranks *ranks, const void *own, size_t bytes, void **all,
                               size_t *all_bytes, mt_error *err)
{
    *all = mt_alloc(bytes + 1, 1, err);
    if (!*all) return MT_ERR_MEMORY;
    *all_bytes = bytes;
    return mt_ranks_gather(ranks, own, bytes, *all, err);
}
mt_status mt_ranks_copy(mt_ranks *ranks, int from, int to, void *data, size_t bytes, mt_error *err)
{
    (void)ranks, (void)from, (void)to, (void)data, (void)bytes, (void)err;
    return MT_OK;
}
