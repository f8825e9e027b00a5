/* program.h: a graph made ready for one device: kernels prepared, memory planned.
 * Ownership: a program owns its graph and kernels. The caller owns the memory that it runs on.
 * Threads: its device's. */
#ifndef MT_DEVICE_PROGRAM_H
#define MT_DEVICE_PROGRAM_H

#include "device/device.h"
#include "graph/graph.h"

typedef struct {
    mt_device *device;
    mt_graph *graph;
    mt_kernel **kernels;
    size_t *workspaces; /* offsets in the arena */
    size_t arena_bytes;
} mt_program;

/* The device address of each region. */
typedef struct {
    void *at[MT_REGION_COUNT];
} mt_regions;

/* Takes over `graph`, also on failure. */
mt_status mt_program_create(mt_device *device, mt_graph *graph, mt_program **out, mt_error *err);
/* Accepts NULL. */
void mt_program_free(mt_program *program);

/* Enqueues nodes begin..end-1 on the compute stream. */
mt_status mt_program_run(const mt_program *program, const mt_regions *regions, size_t begin,
                         size_t end, mt_error *err);

mt_operands mt_program_operands(const mt_program *program, const mt_regions *regions, size_t node);
/* NULL for MT_NO_VALUE. */
void *mt_program_address(const mt_program *program, const mt_regions *regions, mt_value value);

#endif
