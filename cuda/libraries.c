#include "libraries.h"

#include "base/file.h"
#ifdef MT_NCCL_FOLDER
#include "nccl_library.h"
#endif

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT(number) #number
#define SONAME(library, major) library ".so." TEXT(major)

typedef struct {
    const char *name;
    size_t offset;
} symbol;

typedef struct {
    const char *title, *file, *folder; /* the folder is where the build found it */
    const symbol *symbols;
    size_t symbol_count;
    const char *way_round;
} library;

#define SYMBOL(name) {#name, offsetof(mt_cuda_libraries, name)},
static const symbol cublaslt_symbols[] = {MT_CUBLASLT_FUNCTIONS(SYMBOL)};
static const symbol cudnn_symbols[] = {MT_CUDNN_FUNCTIONS(SYMBOL)};

/* cuDNN asks for cuBLASLt by name, and so gets the one that is already loaded. */
static const library in_order[] = {
    {"cuBLASLt", SONAME("libcublasLt", CUBLAS_VER_MAJOR), MT_CUBLASLT_FOLDER, cublaslt_symbols,
     MT_COUNT(cublaslt_symbols), "use --cpus"},
    {"cuDNN", SONAME("libcudnn", CUDNN_MAJOR), MT_CUDNN_FOLDER, cudnn_symbols,
     MT_COUNT(cudnn_symbols), "use --cpus"},
};

/* The build's own copy comes first unless the user has set a search path: cuDNN looks for its parts
 * along that path, and they must all be of one version. */
static void *open_library(const library *wanted)
{
    char path[MT_PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", wanted->folder, wanted->file);
    const char *search = getenv("LD_LIBRARY_PATH");
    void *handle = search && *search ? dlopen(wanted->file, RTLD_LAZY) : NULL;
    if (!handle) handle = dlopen(path, RTLD_LAZY);
    return handle ? handle : dlopen(wanted->file, RTLD_LAZY);
}

static mt_status load(const library *wanted, void *table, mt_error *err)
{
    void *handle = open_library(wanted);
    if (!handle)
        return mt_fail(err, MT_ERR_INPUT,
                       "cannot load %s (%s); the build found it in %s. Install it, or add its "
                       "folder to LD_LIBRARY_PATH, or %s",
                       wanted->title, dlerror(), wanted->folder, wanted->way_round);
    for (size_t i = 0; i < wanted->symbol_count; i++) {
        const void *address = dlsym(handle, wanted->symbols[i].name);
        if (!address)
            return mt_fail(err, MT_ERR_INPUT, "%s has no %s; install a newer %s, or %s",
                           wanted->file, wanted->symbols[i].name, wanted->title, wanted->way_round);
        memcpy((char *)table + wanted->symbols[i].offset, &address, sizeof address);
    }
    return MT_OK;
}

mt_status mt_cuda_libraries_load(mt_cuda_libraries *libraries, mt_error *err)
{
    for (size_t i = 0; i < MT_COUNT(in_order); i++)
        MT_TRY(load(&in_order[i], libraries, err));
    return MT_OK;
}

#ifdef MT_NCCL_FOLDER
mt_status mt_nccl_load(mt_nccl *nccl, mt_error *err)
{
#define NCCL_SYMBOL(name) {#name, offsetof(mt_nccl, name)},
    static const symbol symbols[] = {MT_NCCL_FUNCTIONS(NCCL_SYMBOL)};
    static const library wanted = {
        "NCCL",         SONAME("libnccl", NCCL_MAJOR), MT_NCCL_FOLDER, symbols, MT_COUNT(symbols),
        MT_WITHOUT_NCCL};
    return load(&wanted, nccl, err);
}
#endif
