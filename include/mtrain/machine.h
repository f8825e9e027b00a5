/* machine.h: which devices this machine has, and whether its GPUs compute correctly.
 * Ownership: free an inventory or a report also after a failure.
 * Threads: each call blocks, and starts and joins threads of its own. Calls share no state. */
#ifndef MTRAIN_MACHINE_H
#define MTRAIN_MACHINE_H

#include "mtrain/mtrain.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MT_NOTE_MAX = 512 };

typedef struct {
    int index;
    char model[128];
    char details[160]; /* architecture, driver and library versions */
    size_t memory, free_memory;
    const char *precisions[4]; /* ended by NULL */
    char problem[MT_NOTE_MAX]; /* why it cannot be used; empty if it can */
} mt_card;

/* The last two go through host memory, where the data was seen to arrive. */
typedef enum { MT_PEER_UNTESTED, MT_PEER_DIRECT, MT_PEER_NO_ACCESS, MT_PEER_WRONG } mt_peer_state;

typedef struct {
    mt_card cpu;
    mt_card *gpus;
    int gpu_count;
    mt_peer_state *peers;      /* [to * gpu_count + from], by place in `gpus` */
    char absence[MT_NOTE_MAX]; /* why there is no GPU, if there is none */
} mt_inventory;

/* `gpus` is a list as in mt_job, and no other GPU is touched. With NULL it lists all, and it is no
 * failure that there is none or that one cannot be used. */
mt_status mt_inventory_take(const char *gpus, mt_inventory *inventory, mt_error *err);
/* Fills `peers` by copying a pattern between all usable GPUs. After MT_ERR_DEVICE a copy may hang:
 * leave the GPUs alone, and end the process without running exit handlers. */
mt_status mt_inventory_test_peers(mt_inventory *inventory, mt_error *err);
void mt_inventory_free(mt_inventory *inventory);

typedef struct {
    char group[32], name[48]; /* "gpu 0 bf16", "conv" */
    int cases;
    double error, limit; /* of the worst case; the error is infinite if there is none to measure */
    bool passed;
    char note[MT_NOTE_MAX];
} mt_check;

typedef struct {
    const char *gpus; /* as in mt_job; by default all */
    bool quick;       /* small models only, and training in one precision */
    mt_log log;
    bool (*should_stop)(void *user);
} mt_selftest_options;

typedef struct {
    mt_inventory inventory;
    mt_check *checks;
    size_t count, capacity, failed;
} mt_selftest_report;

/* Checks every op, link and a short training run against the CPU back end. MT_OK means that the
 * report is whole, not that all passed; MT_ERR_INPUT that there is no GPU to test. */
mt_status mt_selftest(const mt_selftest_options *options, mt_selftest_report *report,
                      mt_error *err);
void mt_selftest_report_free(mt_selftest_report *report);

#ifdef __cplusplus
}
#endif

#endif
