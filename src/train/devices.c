#include "train/devices.h"

#include "base/log.h"
#include "base/team.h"
#include "cpu/cpu.h"

const char *mt_precision_name(mt_precision precision)
{
    static const char *const names[] = {[MT_PRECISION_AUTO] = "auto",
                                        [MT_PRECISION_FP32] = "fp32",
                                        [MT_PRECISION_BF16] = "bf16",
                                        [MT_PRECISION_FP16] = "fp16"};
    return names[precision];
}

static bool all_support(const mt_devices *devices, mt_dtype dtype)
{
    for (int i = 0; i < devices->count; i++)
        if (!devices->backend->supports(devices->options[i].index, dtype)) return false;
    return true;
}

static mt_status resolve_precision(const mt_devices *devices, mt_config *config, mt_error *err)
{
    const bool bf16 = all_support(devices, MT_BF16);
    const mt_precision asked = config->train.precision;
    if (asked == MT_PRECISION_AUTO)
        config->train.precision = bf16 ? MT_PRECISION_BF16 : MT_PRECISION_FP32;
    else if (asked == MT_PRECISION_FP16 || (asked == MT_PRECISION_BF16 && !bf16))
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: train.precision = %s: this processor cannot compute in it; use %s",
                       mt_config_origin(config, "train.precision"), mt_precision_name(asked),
                       bf16 ? "bf16 or fp32" : "fp32");
    return MT_OK;
}

mt_status mt_devices_choose(mt_devices *devices, const mt_job *job, mt_config *config, int useful,
                            mt_error *err)
{
    if (job->gpus && job->cpus)
        return mt_fail(err, MT_ERR_INPUT, "give either --gpus or --cpus, not both");
    if (job->gpus)
        return mt_fail(err, MT_ERR_INPUT,
                       "--gpus %s: found 0 GPUs, because this build has no GPU back end; use "
                       "--cpus N",
                       job->gpus);
    if (job->cpus < 0 || job->cpus > MT_MAX_DEVICES)
        return mt_fail(err, MT_ERR_INPUT, "--cpus %d: expected 1 to %d", job->cpus, MT_MAX_DEVICES);

    const int cores = mt_core_count(), threads = config->train.threads;
    devices->backend = mt_cpu_backend();
    devices->count = job->cpus;
    if (!job->cpus) {
        devices->count = mt_max_int(mt_min_int(cores / threads, useful), 1);
        mt_info(&job->log, "This build has no GPU back end; using %d CPU replica%s (--cpus).",
                devices->count, devices->count == 1 ? "" : "s");
    }
    if (threads > 1 && devices->count * threads > cores)
        mt_warn(&job->log, "%d replicas of %d threads (train.threads) on %d cores will be slow",
                devices->count, threads, cores);
    for (int i = 0; i < devices->count; i++)
        devices->options[i] = (mt_device_options){.index = i, .threads = threads};

    const int spare_cores = cores - devices->count * threads;
    devices->loader_threads = config->data.loaders != MT_AUTO
                                  ? config->data.loaders
                                  : mt_max_int(mt_min_int(spare_cores, devices->count), 1);
    return resolve_precision(devices, config, err);
}
