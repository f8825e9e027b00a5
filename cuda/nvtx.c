/* nvtx.c: ranges for Nsight. NVTX is only headers, and with no tool attached a range costs the test
 * of a pointer. */
#include "gpu_device.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static void look_for_tool(void)
{
    nvtxInitialize(NULL);
}

void mt_cuda_annotate(const char *name)
{
    /* NVTX would do this itself, but with plain reads that race. */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_for_tool);
    if (name)
        nvtxRangePushA(name);
    else
        nvtxRangePop();
}
#else
void mt_cuda_annotate(const char *name)
{
    (void)name;
}
#endif
