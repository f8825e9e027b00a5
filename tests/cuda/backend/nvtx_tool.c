/* Attaches to NVTX as Nsight does, through NVTX_INJECTION64_PATH, and prints each range as
 * "nvtx: OUTER > INNER". */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

static _Thread_local const char *open_ranges[2];
static _Thread_local int depth;

static int push(const char *name)
{
    if (depth == 2) abort();
    open_ranges[depth] = name;
    dprintf(STDERR_FILENO, "nvtx: %s > %s\n", open_ranges[0], depth ? name : "");
    return depth++;
}

static int pop(void)
{
    if (depth == 0) abort();
    return --depth;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable functions;
    unsigned count;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count)) return 0;
    *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
