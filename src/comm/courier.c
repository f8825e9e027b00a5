#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "comm/relay.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct mt_courier {
    const mt_relay *relay;
    mt_team *team;
    mt_board *board;
    pthread_t thread;
    atomic_bool stopping;
};

static mt_status carry(const mt_relay *relay, const mt_lane *lane, const mt_parcel *parcel,
                       mt_error *err)
{
    const mt_cargo cargo = parcel->cargo;
    if (cargo.bytes == 0) return MT_OK;
    MT_TRY(lane->device->backend->await(lane->device, parcel->staged, err));
    if (cargo.dtype == MT_U8)
        return mt_ranks_gather(relay->ranks, parcel->on_host + cargo.own_offset, cargo.own_bytes,
                               parcel->on_host, err);
    return mt_ranks_sum(relay->ranks, parcel->on_host, cargo.bytes / mt_dtype_size(cargo.dtype),
                        cargo.dtype, err);
}

static mt_status carry_all(mt_courier *courier, mt_error *err)
{
    const mt_relay *relay = courier->relay;
    for (uint64_t number = 0;; number++)
        for (mt_lane *lane = relay->lanes; lane < relay->lanes + relay->buckets->owners; lane++) {
            MT_TRY(
                mt_team_wait_for(courier->team, &lane->sent, number + 1, lane->device->name, err));
            if (courier->stopping) return MT_OK;
            mt_activity_phase("reduce");
            MT_TRY(carry(relay, lane, &lane->parcels[number % relay->buckets->count], err));
            mt_team_raise(courier->team, &lane->carried, number + 1);
        }
}

/* A device's collective waits for a lost rank for ever, and its thread with it. */
static mt_status watch_groups(mt_courier *courier, mt_error *err)
{
    const mt_relay *relay = courier->relay;
    mt_activity_wait("a failure of the devices' collectives");
    for (;;) {
        const bool last_look = courier->stopping;
        MT_TRY(mt_team_check(courier->team, err));
        if (last_look) return MT_OK;
        MT_TRY(mt_ranks_check(relay->ranks, err));
        for (int lane = 0; lane < relay->buckets->owners; lane++)
            MT_TRY(relay->collectives->check(relay->lanes[lane].group, err));
        mt_nap(0.05);
    }
}

static mt_status abort_group(void *courier, size_t lane, int thread, mt_error *err)
{
    (void)thread, (void)err;
    const mt_relay *relay = ((const mt_courier *)courier)->relay;
    relay->collectives->abort(relay->lanes[lane].group);
    return MT_OK;
}

/* All at once: one abort may wait for work of its device that another lane holds up. */
static void abort_groups(mt_courier *courier)
{
    const int lanes = courier->relay->buckets->owners;
    mt_error ignored;
    if (mt_parallel_for((size_t)lanes, lanes, abort_group, courier, &ignored) != MT_OK)
        mt_parallel_for((size_t)lanes, 1, abort_group, courier, &ignored);
}

static void *courier_main(void *argument)
{
    mt_courier *courier = argument;
    const mt_relay *relay = courier->relay;
    mt_error err;
    mt_activity_join(courier->board, "courier");
    if ((relay->collectives ? watch_groups : carry_all)(courier, &err) != MT_OK) {
        mt_team_fail(courier->team, &err);
        if (relay->collectives) abort_groups(courier);
    }
    mt_activity_leave();
    return NULL;
}

mt_status mt_courier_start(mt_relay *relay, mt_team *team, mt_error *err)
{
    mt_courier *courier = mt_alloc(1, sizeof *courier, err);
    if (!courier) return MT_ERR_MEMORY;
    *courier = (mt_courier){.relay = relay, .team = team, .board = mt_activity_board()};
    if (mt_thread_start(&courier->thread, courier_main, courier, "a thread", err) != MT_OK) {
        free(courier);
        return err->status;
    }
    relay->courier = courier;
    return MT_OK;
}

void mt_courier_stop(mt_relay *relay)
{
    mt_courier *courier = relay->courier;
    if (!courier) return;
    courier->stopping = true;
    /* Between steps it waits for the first lane; within one, a failure has woken it. */
    mt_team_raise(courier->team, &relay->lanes[0].sent, UINT64_MAX);
    mt_activity_wait("courier");
    pthread_join(courier->thread, NULL);
    mt_activity_woken();
    free(courier);
    relay->courier = NULL;
}
