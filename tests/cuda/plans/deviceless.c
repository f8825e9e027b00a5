#include "deviceless.h"

#include "descriptors.h"
#include "support/support.h"

#include <dlfcn.h>
#include <stdio.h>

const card turing = {"Tesla T4", 75, 40, 16, 1024, 64, 0, 4, 16, 256, 1590, 5001};
const card ampere = {
    "NVIDIA A100-SXM4-80GB", 80, 108, 32, 2048, 163, 1024, 40, 80, 5120, 1410, 1593};
const card hopper = {
    "NVIDIA H100 80GB HBM3", 90, 132, 32, 2048, 227, 1024, 50, 80, 5120, 1980, 2619};

/* The library's functions take no context of ours. */
static mt_cuda_libraries real;
static mt_descriptors owned;
static mt_descriptor description;

static cudnnStatus_t name_card(mt_descriptor descriptor, cudnnBackendAttributeName_t name)
{
    return real.cudnnBackendSetAttribute(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                         &description);
}

static cudnnStatus_t set_attribute(mt_descriptor descriptor, cudnnBackendAttributeName_t name,
                                   cudnnBackendAttributeType_t type, int64_t count,
                                   const void *values)
{
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
        return name_card(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
        assert_int_equal(name_card(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP), 0);
    return real.cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

static cublasStatus_t no_algorithm(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                   cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                   cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                   cublasLtMatmulPreference_t wishes, int wanted,
                                   cublasLtMatmulHeuristicResult_t results[], int *found)
{
    (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d;
    (void)wishes, (void)wanted, (void)results;
    *found = 0;
    return CUBLAS_STATUS_NOT_SUPPORTED;
}

void deviceless_open(mt_cuda_planner *planner, const card *c)
{
    mt_error err;
    /* Newer cuDNNs link to the driver's library. The toolkit's empty one satisfies them. */
    if (!dlopen("libcuda.so.1", RTLD_LAZY)) (void)dlopen(MT_DRIVER_STUB, RTLD_LAZY);
    assert_ok(mt_cuda_libraries_load(&real, &err));
    *planner = (mt_cuda_planner){.call = real, .workspace_limit = MT_CUDA_WORKSPACE_LIMIT};
    planner->call.cudnnBackendSetAttribute = set_attribute;
    planner->call.cublasLtMatmulAlgoGetHeuristic = no_algorithm;

    char json[1024];
    const int length = snprintf(
        json, sizeof json,
        "{\"deviceName\": \"%s\", \"deviceVer\": %d, \"driverVer\": %d, \"cudaDeviceId\": 0, "
        "\"pciDeviceId\": 0, \"isTccDriver\": 0, \"supportCoopLaunch\": 1, \"warpSize\": 32, "
        "\"multiProcessorCount\": %d, \"maxCtasPerSM\": %d, \"maxThreadsPerSM\": %d, "
        "\"maxThreadsPerBlock\": 1024, \"maxBlockSize\": [1024, 1024, 64], "
        "\"maxGridSize\": [2147483647, 65535, 65535], \"regsPerBlock\": 65536, "
        "\"maxRegistersPerSM\": 65536, \"maxSharedMemoryPerBlock\": 49152, "
        "\"maxSharedMemoryPerBlockOptin\": %d, \"reservedSharedMemoryPerBlock\": %d, "
        "\"l2CacheSize\": %d, \"totalGlobalMem\": %lld, \"smClockRateKHz\": %d, "
        "\"memClockRateKHz\": %d, \"memoryBusWidth\": %d, \"smCountOrigin\": 0, "
        "\"oversizedSharedMemoryPerBlock\": 0}",
        c->name, 10 * c->architecture, CUDART_VERSION, c->processors, c->blocks_per_processor,
        c->threads_per_processor, c->shared_kib << 10, c->reserved_shared_bytes, c->l2_mib << 20,
        (long long)c->memory_gib << 30, 1000 * c->clock_mhz, 1000 * c->memory_clock_mhz,
        c->bus_bits);
    const mt_attribute attributes[] = {MT_SET(DEVICEPROP_JSON_REPRESENTATION, CHAR, length, json)};
    owned = (mt_descriptors){.call = &real};
    description = MT_MAKE(&owned, DEVICEPROP, attributes);
    assert_ok(mt_cudnn_check(planner, owned.status, "read the card's description", &err));
}

void deviceless_close(mt_cuda_planner *planner)
{
    mt_cuda_planner_close(planner);
    mt_descriptors_trim(&owned, 0);
}
