/* gpu_device.h: what the files of the CUDA back end share. device/device.h is their contract.
 *
 * CUDA's current device belongs to the thread, starts as 0, and gets a context the moment that it
 * is set. So every entry point sets the device that it works on, and none restores the one before:
 * that might be a GPU which the job never named.
 * Ownership and threads: as for mt_device. Of a peer, only `base.index` is read. */
#ifndef MT_CUDA_GPU_DEVICE_H
#define MT_CUDA_GPU_DEVICE_H

#include "check.h"
#include "conv.h"

#include <stdatomic.h>

typedef struct mt_cuda_link mt_cuda_link;

typedef struct {
    mt_device base;
    cudaStream_t streams[MT_STREAM_COUNT];
    mt_cuda_planner planner;
    mt_cuda_conv_cache convs;
    mt_cuda_link *links;
    size_t link_count, link_capacity;
    struct {
        cudaEvent_t start, stop;
        bool running, unread; /* unread: the span between the events is not in `seconds` yet */
        double seconds;
    } busy;
    atomic_bool abandoned;
} mt_cuda_device;

/* Makes the device current. Fails once it is abandoned. */
mt_status mt_cuda_enter(const mt_cuda_device *gpu, mt_error *err);

/* cards.c */
mt_status mt_cuda_count(int *count, mt_error *err);
mt_status mt_cuda_describe(int index, mt_device_info *info, mt_error *err);
bool mt_cuda_supports(int index, mt_dtype dtype);

/* links.c */
mt_status mt_cuda_connect(mt_device *device, const mt_device *peer, mt_route *route, mt_error *err);
mt_status mt_cuda_copy_from_peer(mt_device *device, mt_stream stream, void *to,
                                 const mt_device *peer, const void *from, size_t bytes,
                                 mt_error *err);
/* "gpu 1, gpu 3": the peers that it has copied from since they were last forgotten. */
void mt_cuda_name_used_links(const mt_cuda_device *gpu, char *text, size_t size);
void mt_cuda_forget_used_links(mt_cuda_device *gpu);
/* For an idle device. It may leave a peer's device current. */
void mt_cuda_disconnect(mt_cuda_device *gpu);

/* nvtx.c */
void mt_cuda_annotate(const char *name);

/* ops.c */
mt_status mt_cuda_prepare(mt_device *device, const mt_op *op, mt_kernel **out,
                          size_t *workspace_bytes, mt_error *err);
mt_status mt_cuda_launch(mt_device *device, mt_stream stream, mt_kernel *kernel,
                         const mt_operands *operands, mt_error *err);
void mt_cuda_discard(mt_device *device, mt_kernel *kernel);

#endif
