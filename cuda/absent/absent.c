/* Takes the place of the CUDA back end in a build without it. */
#include "device/collectives.h"
#include "device/gpu.h"

const mt_backend *mt_gpu_backend(void)
{
    return NULL;
}

const mt_collectives *mt_gpu_collectives(void)
{
    return NULL;
}
