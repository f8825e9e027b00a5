/* collectives.c: groups as NCCL communicators. */
#include "device/collectives.h"

const mt_collectives *mt_gpu_collectives(void)
{
    return NULL;
}
