/* gpu.h: the way in to the GPU back end, which lives in cuda/. Device numbers are CUDA's, so they
 * follow CUDA_VISIBLE_DEVICES. */
#ifndef MT_DEVICE_GPU_H
#define MT_DEVICE_GPU_H

#include "device/device.h"

/* NULL in a build without one. */
const mt_backend *mt_gpu_backend(void);

#endif
