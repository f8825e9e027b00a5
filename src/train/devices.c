#include "train/devices.h"

#include "base/log.h"
#include "base/team.h"
#include "cpu/cpu.h"
#include "device/gpu.h"
#include "models/model.h"
#include "train/placement.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

const char *mt_precision_name(mt_precision precision)
{
    static const char *const names[] = {[MT_PRECISION_AUTO] = "auto",
                                        [MT_PRECISION_FP32] = "fp32",
                                        [MT_PRECISION_BF16] = "bf16",
                                        [MT_PRECISION_FP16] = "fp16"};
    return names[precision];
}

bool mt_devices_are_gpus(const mt_devices *devices)
{
    return devices->backend != mt_cpu_backend();
}

/* The first device that cannot compute in `precision`, or NULL. */
static const mt_device_options *first_without(const mt_devices *devices, mt_precision precision)
{
    for (int i = 0; i < devices->count; i++)
        if (!devices->backend->supports(devices->options[i].index, mt_precision_dtype(precision)))
            return &devices->options[i];
    return NULL;
}

static mt_status resolve_precision(const mt_devices *devices, mt_ranks *ranks, mt_config *config,
                                   mt_error *err)
{
    int64_t unable_ranks[] = {first_without(devices, MT_PRECISION_BF16) != NULL,
                              first_without(devices, MT_PRECISION_FP16) != NULL};
    MT_TRY(mt_ranks_sum(ranks, unable_ranks, MT_COUNT(unable_ranks), MT_I64, err));
    const mt_precision fastest = !unable_ranks[0]   ? MT_PRECISION_BF16
                                 : !unable_ranks[1] ? MT_PRECISION_FP16
                                                    : MT_PRECISION_FP32;
    if (config->train.precision == MT_PRECISION_AUTO) config->train.precision = fastest;
    const mt_device_options *unable = first_without(devices, config->train.precision);
    if (!unable) return MT_OK;
    mt_device_info info;
    MT_TRY(devices->backend->describe(unable->index, &info, err));
    return mt_fail(
        err, MT_ERR_INPUT, "%s: train.precision = %s: %s %d (%s) cannot compute in it; use %s",
        mt_config_origin(config, "train.precision"), mt_precision_name(config->train.precision),
        mt_devices_are_gpus(devices) ? "gpu" : "cpu", unable->index, info.model,
        mt_precision_name(fastest));
}

static mt_status add_gpu(mt_devices *devices, long index, int found, bool may_share, mt_error *err)
{
    if (index >= found)
        return mt_fail(
            err, MT_ERR_INPUT, "there is no GPU %ld: found %d, numbered from 0%s", index, found,
            getenv("CUDA_VISIBLE_DEVICES") ? " among those of CUDA_VISIBLE_DEVICES" : "");
    for (int i = 0; i < devices->count && !may_share; i++)
        if (devices->options[i].index == index)
            return mt_fail(err, MT_ERR_INPUT,
                           "GPU %ld is listed twice; to run several workers on one GPU, set "
                           "train.share_devices = true",
                           index);
    if (devices->count == MT_MAX_DEVICES)
        return mt_fail(err, MT_ERR_INPUT, "the limit is %d devices", MT_MAX_DEVICES);
    mt_device_info info;
    devices->options[devices->count++].index = (int)index;
    return devices->backend->describe((int)index, &info, err);
}

static mt_status choose_gpus(mt_devices *devices, const char *list, bool may_share, mt_error *err)
{
    int found;
    *devices = (mt_devices){.backend = mt_gpu_backend()};
    if (!devices->backend) return mt_fail(err, MT_ERR_INPUT, MT_NO_GPU_BACKEND);
    MT_TRY(devices->backend->count(&found, err));
    if (found == 0) return mt_fail(err, MT_ERR_INPUT, "found 0 GPUs");

    if (strcasecmp(list, "all") == 0) {
        for (int index = 0; index < found; index++)
            MT_TRY(add_gpu(devices, index, found, may_share, err));
        return MT_OK;
    }
    for (const char *next = list; isdigit((unsigned char)next[strspn(next, " ")]); next++) {
        char *end;
        MT_TRY(add_gpu(devices, strtol(next, &end, 10), found, may_share, err));
        next = end + strspn(end, " ");
        if (*next == '\0') return MT_OK;
        if (*next != ',') break;
    }
    return mt_fail(err, MT_ERR_INPUT, "expected `all` or numbers with commas between, such as 0,1");
}

static void choose_cpus(mt_devices *devices, int count, int threads, const mt_log *log)
{
    *devices = (mt_devices){.backend = mt_cpu_backend(), .count = count};
    for (int i = 0; i < count; i++)
        devices->options[i].index = i;
    if (threads > 1 && count * threads > mt_core_count())
        mt_warn(log, "%d replicas of %d threads (train.threads) on %d cores will be slow", count,
                threads, mt_core_count());
}

/* A launcher either binds each rank to cores of its own, or leaves all of them to all. */
static int cores_of_this_rank(const mt_ranks *ranks)
{
    const int cores = mt_core_count();
    const bool bound = mt_ranks_binding_hint(ranks) && cores < sysconf(_SC_NPROCESSORS_ONLN);
    return bound ? cores : mt_max_int(cores / mt_ranks_on_this_host(ranks), 1);
}

/* A GPU needs a core for its worker and one for loading, and the rank one for its courier. */
static void warn_of_binding(const mt_devices *devices, const mt_job *job, int threads)
{
    const char *hint = mt_ranks_binding_hint(job->ranks);
    const int cores = mt_core_count();
    const int wanted =
        mt_devices_are_gpus(devices) ? 2 * devices->count + 1 : devices->count * threads;
    if (hint && cores < wanted && cores < sysconf(_SC_NPROCESSORS_ONLN) &&
        mt_ranks_own(job->ranks) == 0)
        mt_warn(&job->log, "this rank may use %d core%s and has work for %d; %s", cores,
                cores == 1 ? "" : "s", wanted, hint);
}

mt_status mt_devices_choose(mt_devices *devices, const mt_job *job, mt_config *config, int useful,
                            mt_error *err)
{
    const mt_train_config *train = &config->train;
    const int cores = cores_of_this_rank(job->ranks);
    const mt_log *log = mt_ranks_own(job->ranks) == 0 ? &job->log : NULL;
    if (job->gpus && job->cpus)
        return mt_fail(err, MT_ERR_INPUT, "give either --gpus or --cpus, not both");
    if (job->cpus < 0 || job->cpus > MT_MAX_DEVICES)
        return mt_fail(err, MT_ERR_INPUT, "--cpus %d: expected 1 to %d", job->cpus, MT_MAX_DEVICES);

    if (job->cpus) {
        choose_cpus(devices, job->cpus, train->threads, log);
    } else if (choose_gpus(devices, job->gpus ? job->gpus : "all", train->share_devices, err)) {
        if (job->gpus) mt_error_prefix(err, "--gpus %s", job->gpus);
        /* GPUs that are there but cannot all be used are no reason to train slowly instead. */
        if (job->gpus || devices->count > 0) return err->status;
        const int count =
            mt_max_int(mt_min_int(cores / train->threads, useful / mt_ranks_count(job->ranks)), 1);
        mt_info(log, "Using %d CPU replica%s, as there is no GPU to use: %s", count,
                count == 1 ? "" : "s", err->message);
        choose_cpus(devices, count, train->threads, log);
    }
    MT_TRY(mt_divide_gpus(devices, job->ranks, train->share_devices, err));
    MT_TRY(mt_number_workers(devices, job->ranks, train->share_devices, err));
    for (int i = 0; i < devices->count; i++)
        devices->options[i] = (mt_device_options){devices->options[i].index, train->threads,
                                                  train->tf32, (size_t)train->workspace_mb << 20};

    warn_of_binding(devices, job, train->threads);
    const bool gpus = mt_devices_are_gpus(devices);
    const int spare_cores = cores - devices->count * (gpus ? 1 : train->threads);
    devices->loader_threads =
        config->data.loaders != MT_AUTO
            ? config->data.loaders
            : mt_max_int(mt_min_int(spare_cores, (gpus ? 3 : 1) * devices->count), 1);
    return resolve_precision(devices, job->ranks, config, err);
}
