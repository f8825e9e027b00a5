/* cards.c: which GPUs there are and whether this build can use them. Nothing here makes a context.
 */
#include "gpu_device.h"

#include <stdio.h>

/* The architectures that the kernels were compiled for, and the oldest that has PTX (0 for none).
 * A build for a set that CMake only knows by name, such as "all", takes every card that CUDA does.
 */
#ifndef MT_CUDA_BINARIES
#define MT_CUDA_BINARIES 0
#define MT_CUDA_PTX OLDEST_ARCHITECTURE
#endif

enum { CUDA_MAJOR = CUDART_VERSION / 1000, OLDEST_ARCHITECTURE = CUDA_MAJOR >= 13 ? 75 : 60 };

static mt_status explain_driver(mt_error *err)
{
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return mt_fail(err, MT_ERR_INPUT,
                       "no NVIDIA driver found; install one (a container needs the host's, as "
                       "with docker run --gpus all), or use --cpus");
    return mt_fail(err, MT_ERR_INPUT,
                   "the NVIDIA driver is too old: it runs CUDA up to %d.%d, and this mtrain was "
                   "built with CUDA %d; update the driver to %d or later%s",
                   driver / 1000, driver % 1000 / 10, CUDA_MAJOR, CUDA_MAJOR >= 13 ? 580 : 525,
                   driver / 1000 == 12 ? ", or build with CUDA 12" : "");
}

static mt_status count_cards(int *count, mt_error *err)
{
    const cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaSuccess && *count > 0) return MT_OK;
    *count = 0;
    (void)cudaGetLastError();
    if (result == cudaErrorInsufficientDriver || result == cudaErrorStubLibrary)
        return explain_driver(err);
    if (result == cudaSuccess || result == cudaErrorNoDevice)
        return mt_fail(err, MT_ERR_INPUT,
                       "the NVIDIA driver shows no GPU; check nvidia-smi and "
                       "CUDA_VISIBLE_DEVICES, or use --cpus");
    return mt_fail(err, MT_ERR_INPUT,
                   "CUDA cannot start: %s (error %d); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
                   "reboot if the driver was just updated, or use --cpus",
                   cudaGetErrorString(result), (int)result);
}

mt_status mt_cuda_count(int *count, mt_error *err)
{
    mt_cuda_libraries libraries;
    MT_TRY(count_cards(count, err));
    return mt_cuda_libraries_load(&libraries, err);
}

/* A binary runs on later cards of its own major version; PTX on all later cards. */
static bool has_kernels(int architecture)
{
    static const int binaries[] = {MT_CUDA_BINARIES};
    for (size_t i = 0; i < MT_COUNT(binaries); i++)
        if (binaries[i] / 10 == architecture / 10 && binaries[i] <= architecture) return true;
    return MT_CUDA_PTX != 0 && MT_CUDA_PTX <= architecture;
}

static mt_status check_card(int index, const char *model, int architecture, mt_error *err)
{
    if (architecture < OLDEST_ARCHITECTURE)
        return mt_fail(err, MT_ERR_INPUT,
                       "gpu %d (%s, sm_%d) is not supported: this build needs sm_%d or later; "
                       "leave it out of --gpus%s",
                       index, model, architecture, OLDEST_ARCHITECTURE,
                       architecture >= 60 ? ", or build with CUDA 12" : "");
    if (!has_kernels(architecture))
        return mt_fail(err, MT_ERR_INPUT,
                       "gpu %d (%s, sm_%d) is not supported: this build has no kernels for it; "
                       "leave it out of --gpus, or build with -DCMAKE_CUDA_ARCHITECTURES=%d",
                       index, model, architecture, architecture);
    return MT_OK;
}

/* As nvidia-smi -L writes it. */
static void name_card(const cudaUUID_t *uuid, mt_device_info *info)
{
    int length = snprintf(info->id, sizeof info->id, "GPU");
    for (int i = 0; i < (int)sizeof uuid->bytes; i++) {
        const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        length += snprintf(info->id + length, sizeof info->id - (size_t)length, "%s%02x",
                           starts_group ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
}

mt_status mt_cuda_describe(int index, mt_device_info *info, mt_error *err)
{
    int count, driver;
    struct cudaDeviceProp card;
    mt_cuda_libraries libraries;
    *info = (mt_device_info){0};
    MT_TRY(count_cards(&count, err));
    if (index < 0 || index >= count)
        return mt_fail(err, MT_ERR_INPUT,
                       "there is no gpu %d: CUDA shows %d, numbered from 0; see `mtrain devices`",
                       index, count);
    MT_TRY(mt_cuda_libraries_load(&libraries, err));
    MT_TRY(MT_CUDA(cudaGetDeviceProperties, &card, index));
    MT_TRY(MT_CUDA(cudaDriverGetVersion, &driver));

    const int architecture = 10 * card.major + card.minor;
    const int cudnn = (int)libraries.cudnnGetVersion();
    const int cublas = (int)libraries.cublasLtGetVersion();
    snprintf(info->model, sizeof info->model, "%.*s", (int)sizeof info->model - 1, card.name);
    snprintf(info->details, sizeof info->details,
             "sm_%d, CUDA %d.%d (driver %d.%d), cuDNN %d.%d.%d, cuBLASLt %d.%d.%d", architecture,
             CUDA_MAJOR, CUDART_VERSION % 1000 / 10, driver / 1000, driver % 1000 / 10,
             cudnn / 10000, cudnn / 100 % 100, cudnn % 100, cublas / 10000, cublas / 100 % 100,
             cublas % 100);
    name_card(&card.uuid, info);
    info->memory = card.totalGlobalMem;
    return check_card(index, info->model, architecture, err);
}

bool mt_cuda_supports(int index, mt_dtype dtype)
{
    if (dtype == MT_F32) return true;
    int major = 0;
    if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index) != cudaSuccess)
        (void)cudaGetLastError();
    return (dtype == MT_BF16 && major >= 8) || (dtype == MT_F16 && major >= 7);
}
