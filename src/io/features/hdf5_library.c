#include "io/features/hdf5_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* Many builds of the library have no lock of their own around its global state. */
static pthread_mutex_t in_library = PTHREAD_MUTEX_INITIALIZER;

void mt_hdf5_enter(const mt_hdf5 *hdf5)
{
    pthread_mutex_lock(&in_library);
    hdf5->H5Eset_auto2(H5E_DEFAULT, NULL, NULL); /* or it prints its errors; a thread's own */
}

void mt_hdf5_leave(void)
{
    pthread_mutex_unlock(&in_library);
}

static mt_status cannot_load(const char *path, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "%s: reading HDF5 needs libhdf5: %s", path, dlerror());
}

mt_status mt_hdf5_load(mt_hdf5 *hdf5, const char *path, mt_error *err)
{
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
#define FUNCTION(name) {#name, offsetof(mt_hdf5, name)},
        MT_HDF5_FUNCTIONS(FUNCTION)};
    void *library = dlopen(MT_HDF5_FOLDER "/" MT_HDF5_NAME, RTLD_NOW);
    if (!library && !(library = dlopen(MT_HDF5_NAME, RTLD_NOW))) return cannot_load(path, err);
    for (size_t i = 0; i < MT_COUNT(functions); i++) {
        const void *function = dlsym(library, functions[i].name);
        if (!function) return cannot_load(path, err);
        memcpy((char *)hdf5 + functions[i].offset, (const void *)&function, sizeof function);
    }
    const hid_t *dataset_access = dlsym(library, "H5P_CLS_DATASET_ACCESS_ID_g");
    if (!dataset_access) return cannot_load(path, err);
    mt_hdf5_enter(hdf5);
    hdf5->H5open();
    hdf5->dataset_access = *dataset_access;
    mt_hdf5_leave();
    return MT_OK;
}

void mt_hdf5_close(const mt_hdf5 *hdf5, hid_t id)
{
    if (id > 0) hdf5->H5Idec_ref(id);
}

/* The innermost comes first. A missing filter is named further out than the search for it. */
static herr_t note_reason(unsigned depth, const H5E_error2_t *error, void *reason)
{
    if (error->desc && (depth == 0 || strstr(error->desc, "required filter")))
        snprintf(reason, sizeof(mt_reason_text), "%s", error->desc);
    return 0;
}

mt_status mt_hdf5_failure(const mt_hdf5 *hdf5, const char *place, mt_error *err)
{
    mt_reason_text reason = {"it is damaged"};
    hdf5->H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_reason, reason.text);
    return mt_fail(err, MT_ERR_INPUT, "%s: %s: %s", place,
                   strstr(reason.text, "truncated") ? "the file is cut short"
                                                    : "libhdf5 cannot read it",
                   reason.text);
}
