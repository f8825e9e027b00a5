/* Times each op of one training micro-batch on one device, in the order that a step runs them.
 * usage: op_times CONFIG [section.key=value]... */
#include "base/clock.h"
#include "base/memory.h"
#include "first_batch.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { REPEATS = 4 };

/* One CPU thread is timed by its own clock, which other programs do not disturb. */
static double now(bool on_this_thread)
{
    struct timespec time;
    if (!on_this_thread || clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) != 0) return mt_seconds();
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Keeps each node's shortest time. */
static mt_status time_nodes(mt_replica *replica, const mt_program *program, bool on_this_thread,
                            double *seconds, mt_error *err)
{
    mt_device *device = replica->device;
    for (size_t n = 0; n < program->graph->node_count; n++) {
        const double start = now(on_this_thread);
        MT_TRY(mt_program_run(program, &replica->regions, n, n + 1, err));
        MT_TRY(device->backend->synchronize(device, MT_STREAM_COMPUTE, err));
        const double taken = now(on_this_thread) - start;
        if (seconds[n] == 0 || taken < seconds[n]) seconds[n] = taken;
    }
    return MT_OK;
}

static void print_times(const mt_graph *graph, const double *seconds, const double *fresh)
{
    double kind_seconds[MT_OP_COUNT] = {0}, kind_flops[MT_OP_COUNT] = {0};
    double total = 0, flops = 0, after_update = 0;
    for (size_t n = 0; n < graph->node_count; n++) {
        const mt_op *op = &graph->nodes[n].op;
        const mt_tensor in = op->in[0], out = op->out[0];
        kind_seconds[op->kind] += seconds[n];
        kind_flops[op->kind] += mt_op_flops(op);
        total += seconds[n];
        flops += mt_op_flops(op);
        after_update += fresh[n];
        if (seconds[n] >= 1e-3)
            printf("%-17s %4dx%3dx%3dx%4d -> %4dx%3dx%3dx%4d %7.2f ms %6.0f GFLOP/s\n",
                   mt_op_name(op->kind), in.n, in.h, in.w, in.c, out.n, out.h, out.w, out.c,
                   1e3 * seconds[n], 1e-9 * mt_op_flops(op) / seconds[n]);
    }
    printf("\n");
    for (int kind = 0; kind < MT_OP_COUNT; kind++)
        if (kind_seconds[kind] > 0)
            printf("%-17s %7.2f ms %6.0f GFLOP/s\n", mt_op_name((mt_op_kind)kind),
                   1e3 * kind_seconds[kind], 1e-9 * kind_flops[kind] / kind_seconds[kind]);
    printf("%-17s %7.2f ms %6.0f GFLOP/s, %.0f GFLOP in %zu ops; %.2f ms just after an update\n",
           "all", 1e3 * total, 1e-9 * flops / total, 1e-9 * flops, graph->node_count,
           1e3 * after_update);
}

static mt_status profile(first_batch *f, double **seconds, mt_error *err)
{
    const mt_program *program;
    MT_TRY(mt_replica_program(&f->replica, true, f->batch->shape, &program, err));
    const size_t nodes = program->graph->node_count;
    if (!(*seconds = mt_alloc(2 * nodes, sizeof **seconds, err))) return MT_ERR_MEMORY;
    const bool on_this_thread =
        f->replica.device->backend->is_host && f->session->config.train.threads == 1;
    for (int pass = 0; pass < 2 * REPEATS; pass++) {
        const bool first = pass % 2 == 0;
        if (first) mt_replica_weights_changed(&f->replica);
        MT_TRY(mt_replica_begin(&f->replica, f->batch, true, first, &program, err));
        MT_TRY(
            time_nodes(&f->replica, program, on_this_thread, *seconds + (first ? nodes : 0), err));
    }
    print_times(program->graph, *seconds, *seconds + nodes);
    return MT_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: op_times CONFIG [section.key=value]...\n");
        return 2;
    }
    mt_error err;
    first_batch f;
    double *seconds = NULL;
    mt_status status = first_batch_open(&f, argv + 1, true, &err);
    if (status == MT_OK) status = profile(&f, &seconds, &err);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    free(seconds);
    first_batch_close(&f);
    return status != MT_OK;
}
