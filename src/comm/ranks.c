#include "comm/ranks.h"

#include "base/memory.h"
#include "comm/ranks_watch.h"

#include <stdlib.h>
#include <string.h>

static mt_status introduce(mt_ranks *ranks, mt_error *err)
{
    const mt_host own = mt_own_host();
    MT_TRY(mt_ranks_gather(ranks, &own, sizeof own, ranks->hosts, err));
    mt_ranks_watch_set_hosts(ranks->watch, ranks->hosts);
    return MT_OK;
}

mt_status mt_ranks_join(mt_ranks **joined, mt_error *err)
{
    *joined = NULL;
    mt_transport *transport = NULL;
    MT_TRY(mt_ranks_launched() ? mt_shared_transport(&transport, err)
                               : mt_mpi_transport(&transport, err));
    if (!transport) return MT_OK;
    mt_ranks *ranks = mt_alloc(1, sizeof *ranks + (size_t)transport->count * sizeof(mt_host), err);
    mt_status status = ranks ? mt_ranks_watch_start(transport, &ranks->watch, err) : MT_ERR_MEMORY;
    if (status != MT_OK) {
        transport->close(transport, false);
        free(ranks);
        return status;
    }
    ranks->transport = transport;
    status = introduce(ranks, err);
    if (status == MT_OK)
        *joined = ranks;
    else
        mt_ranks_leave(ranks, err);
    return status;
}

void mt_ranks_leave(mt_ranks *ranks, const mt_error *outcome)
{
    if (!ranks) return;
    if (outcome && outcome->status != MT_STOPPED) mt_ranks_abort(ranks, outcome);
    const bool clean = mt_ranks_watch_end(ranks->watch, outcome);
    ranks->transport->close(ranks->transport, clean);
    free(ranks);
}

int mt_ranks_reports(mt_ranks *ranks)
{
    return !ranks || mt_ranks_watch_reports(ranks->watch);
}

int mt_ranks_own(const mt_ranks *ranks)
{
    return ranks ? ranks->transport->own : 0;
}

int mt_ranks_count(const mt_ranks *ranks)
{
    return ranks ? ranks->transport->count : 1;
}

const char *mt_ranks_transport(const mt_ranks *ranks)
{
    return ranks ? ranks->transport->name : "none";
}

const char *mt_ranks_name(const mt_ranks *ranks, int rank)
{
    return ranks ? mt_ranks_watch_name(ranks->watch, rank) : "rank 0";
}

bool mt_ranks_same_host(const mt_ranks *ranks, int a, int b)
{
    return !ranks || strcmp(ranks->hosts[a].text, ranks->hosts[b].text) == 0;
}

const char *mt_ranks_binding_hint(const mt_ranks *ranks)
{
    if (!ranks || ranks->transport->supervised) return NULL;
    return "the launcher may have bound the rank to these cores: give mpirun --bind-to none, or "
           "srun --cpus-per-task";
}

void mt_ranks_set_timeout(mt_ranks *ranks, double seconds)
{
    if (ranks) mt_ranks_watch_set_timeout(ranks->watch, seconds);
}

void mt_ranks_abort(mt_ranks *ranks, const mt_error *why)
{
    if (!ranks || why->status == MT_OK) return;
    mt_error named = *why;
    mt_error_prefix(&named, "%s", mt_ranks_name(ranks, mt_ranks_own(ranks)));
    mt_ranks_watch_fail(ranks->watch, &named);
}

mt_status mt_ranks_check(mt_ranks *ranks, mt_error *err)
{
    return ranks ? mt_ranks_watch_check(ranks->watch, err) : MT_OK;
}

void mt_ranks_note_progress(mt_ranks *ranks, uint64_t own)
{
    if (ranks) mt_ranks_watch_note_progress(ranks->watch, own);
}

uint64_t mt_ranks_progress(mt_ranks *ranks)
{
    return ranks ? mt_ranks_watch_progress(ranks->watch) : 0;
}
