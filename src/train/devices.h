/* devices.h: which devices a job uses, and in what precision. Plain data. */
#ifndef MT_TRAIN_DEVICES_H
#define MT_TRAIN_DEVICES_H

#include "base/config.h"
#include "comm/ranks.h"
#include "device/device.h"
#include "mtrain/mtrain.h"

enum { MT_MAX_DEVICES = 256 };

typedef struct {
    const mt_backend *backend;
    int count;
    mt_device_options options[MT_MAX_DEVICES];
    int loader_threads;

    /* The job's workers are numbered through its ranks, and this rank's start at `first`. */
    int first, total;
    int16_t counts[MT_MAX_RANKS];
    bool cards_shared;
} mt_devices;

/* The job's GPUs or CPU replicas; with neither, all GPUs, else up to `useful` CPU replicas.
 * Resolves train.precision, or says why the devices cannot do it. Starts nothing on any device.
 * For all of the job's ranks at once. */
mt_status mt_devices_choose(mt_devices *devices, const mt_job *job, mt_config *config, int useful,
                            mt_error *err);

bool mt_devices_are_gpus(const mt_devices *devices);

const char *mt_precision_name(mt_precision precision);

#endif
