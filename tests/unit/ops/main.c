/* The op tests on the CPU. tests/cuda runs the same ones on the stand-in and on a GPU. */
#include "harness.h"

#include "cpu/cpu.h"

int main(int argc, char **argv)
{
    return run_op_tests(&(bench){.backend = mt_cpu_backend()}, argc, argv);
}
