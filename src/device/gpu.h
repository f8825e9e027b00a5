/* gpu.h: the way in to the GPU back end, which lives in cuda/. Device numbers are CUDA's, so they
 * follow CUDA_VISIBLE_DEVICES. */
#ifndef MT_DEVICE_GPU_H
#define MT_DEVICE_GPU_H

#include "device/device.h"

/* NULL in a build without one. */
const mt_backend *mt_gpu_backend(void);

#define MT_NO_GPU_BACKEND                                                                          \
    "this build has no CUDA back end; build it where CUDA and cuDNN are installed, or use --cpus"

#endif
