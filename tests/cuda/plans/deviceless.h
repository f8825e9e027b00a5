/* deviceless.h: the product's planner on the real cuDNN, with a description of a card wherever the
 * product passes its handle. cuBLASLt cannot plan without a device, and so offers nothing.
 * Threads: the main one; one planner at a time. */
#ifndef MT_TESTS_PLANS_DEVICELESS_H
#define MT_TESTS_PLANS_DEVICELESS_H

#include "product.h"

/* From NVIDIA's data sheets, not read from cards. */
typedef struct {
    const char *name;
    int architecture, processors, blocks_per_processor, threads_per_processor;
    int shared_kib, reserved_shared_bytes, l2_mib, memory_gib, bus_bits;
    int clock_mhz, memory_clock_mhz;
} card;

extern const card turing, ampere, hopper;

void deviceless_open(mt_cuda_planner *planner, const card *c);
void deviceless_close(mt_cuda_planner *planner);

#endif
