/* The op tests of tests/unit/ops on the CUDA back end: on a GPU, or with MT_STANDIN on the
 * simulator. That shares the host's libm, so its outputs are also held to the CPU back end's. */
#include "harness.h"

#include "cpu/cpu.h"
#include "device/gpu.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    bench b = {.backend = mt_gpu_backend(), .is_gpu = true};
#ifdef MT_STANDIN
    b.twin = mt_cpu_backend();
    b.checks_bounds = true;
#else
    enum { SKIPPED = 77 };
    mt_error err;
    int count;
    if (b.backend->count(&count, &err) != MT_OK) {
        printf("skipped: %s\n", err.message);
        return SKIPPED;
    }
#endif
    return run_op_tests(&b, argc, argv);
}
