/* The stand-in runtime's errors, devices, contexts and peer access. */
#include "runtime.h"

#include <stdio.h>
#include <string.h>

static _Thread_local int current_device;
static _Thread_local cudaError_t last_error;

int sim_device(void)
{
    return sim_get_machine()->driver_status == cudaSuccess ? current_device : -1;
}

int sim_architecture(void)
{
    return sim_get_machine()->gpus[current_device].architecture;
}

void sim_make_context(int device)
{
    sim_gpu *gpu = &sim_get_machine()->gpus[device];
    if (__atomic_exchange_n(&gpu->has_context, true, __ATOMIC_RELAXED)) return;
    const int current = current_device;
    current_device = device;
    sim_trace("context", NULL, NULL);
    current_device = current;
}

void sim_need_context(void)
{
    if (sim_device() >= 0) sim_make_context(current_device);
}

cudaError_t sim_result(cudaError_t status)
{
    if (status != cudaSuccess) last_error = status;
    return status;
}

cudaError_t sim_enter(const char *function, sim_need need, cudaStream_t stream, const char *detail)
{
    if (need == SIM_IN_CONTEXT) sim_need_context();
    if (sim_call(function, stream, detail)) return sim_result(sim_get_machine()->driver_status);
    const bool allocates = strstr(function, "Malloc") || strstr(function, "Alloc");
    return sim_result(allocates ? cudaErrorMemoryAllocation : cudaErrorLaunchFailure);
}

cudaError_t cudaGetLastError(void)
{
    const cudaError_t status = last_error;
    last_error = cudaSuccess;
    return status;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorPeerAccessUnsupported:
        return "peer access is not supported between these two devices";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorPeerAccessAlreadyEnabled: return "peer access is already enabled";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    default: return "unrecognized error code";
    }
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = sim_get_machine()->driver_version;
    return cudaSuccess;
}

static bool exists(int device)
{
    return device >= 0 && device < sim_get_machine()->count;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    SIM_ENTER(SIM_QUERY, NULL, NULL);
    *count = sim_get_machine()->count;
    return cudaSuccess;
}

/* Since CUDA 12 this makes the context. */
cudaError_t cudaSetDevice(int device)
{
    char number[16];
    snprintf(number, sizeof number, "%d", device);
    SIM_ENTER(SIM_QUERY, NULL, number);
    if (!exists(device)) return sim_result(cudaErrorInvalidDevice);
    current_device = device;
    sim_make_context(device);
    return cudaSuccess;
}

static struct cudaDeviceProp properties_of(int device)
{
    const sim_gpu *gpu = &sim_get_machine()->gpus[device];
    struct cudaDeviceProp properties = {.totalGlobalMem = sim_get_machine()->memory,
                                        .major = gpu->architecture / 10,
                                        .minor = gpu->architecture % 10,
                                        .multiProcessorCount = 4,
                                        .warpSize = 32,
                                        .maxThreadsPerBlock = 1024,
                                        .unifiedAddressing = 1,
                                        .pciBusID = gpu->physical + 1};
    snprintf(properties.name, sizeof properties.name, "Simulated GPU %d", gpu->physical);
    for (int i = 0; i < (int)sizeof properties.uuid.bytes; i++)
        properties.uuid.bytes[i] = (char)(16 * i + gpu->physical);
    return properties;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    SIM_ENTER(SIM_QUERY, NULL, NULL);
    if (!exists(device)) return sim_result(cudaErrorInvalidDevice);
    *prop = properties_of(device);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    SIM_ENTER(SIM_QUERY, NULL, NULL);
    if (!exists(device)) return sim_result(cudaErrorInvalidDevice);
    const struct cudaDeviceProp properties = properties_of(device);
    switch (attr) {
    case cudaDevAttrComputeCapabilityMajor: *value = properties.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = properties.minor; break;
    case cudaDevAttrMultiProcessorCount: *value = properties.multiProcessorCount; break;
    case cudaDevAttrComputeMode: *value = cudaComputeModeDefault; break;
    default: sim_die("cudaDeviceGetAttribute: attribute %d is not simulated", (int)attr);
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    SIM_ENTER(SIM_QUERY, NULL, NULL);
    if (!exists(device) || !exists(peerDevice)) return sim_result(cudaErrorInvalidDevice);
    *canAccessPeer = device != peerDevice && sim_get_machine()->peers != SIM_PEERS_NONE;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    sim_machine *machine = sim_get_machine();
    if (flags) return sim_result(cudaErrorInvalidValue);
    if (!exists(peerDevice) || peerDevice == current_device)
        return sim_result(cudaErrorInvalidDevice);
    if (machine->peers == SIM_PEERS_NONE) return sim_result(cudaErrorPeerAccessUnsupported);
    sim_make_context(peerDevice);
    bool *enabled = &machine->gpus[current_device].peer_enabled[peerDevice];
    const bool already = __atomic_exchange_n(enabled, true, __ATOMIC_RELAXED);
    return sim_result(already ? cudaErrorPeerAccessAlreadyEnabled : cudaSuccess);
}
