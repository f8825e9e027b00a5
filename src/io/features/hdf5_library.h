/* hdf5_library.h: libhdf5, loaded when a file needs it. It brings many libraries with it, which
 * would slow every start of the program.
 * Ownership: it stays loaded, since it registers an exit handler.
 * Threads: call it only between mt_hdf5_enter and mt_hdf5_leave. */
#ifndef MT_IO_FEATURES_HDF5_LIBRARY_H
#define MT_IO_FEATURES_HDF5_LIBRARY_H

#include "base/error.h"

#include <hdf5.h>

// clang-format off
#define MT_HDF5_FUNCTIONS(X)                                                                       \
    X(H5open) X(H5free_memory) X(H5Eset_auto2) X(H5Ewalk2) X(H5Fopen) X(H5Fget_vfd_handle)         \
    X(H5Idec_ref) X(H5Gget_info) X(H5Lget_name_by_idx) X(H5Dopen2) X(H5Dget_type) X(H5Dget_space)  \
    X(H5Dget_offset) X(H5Dget_storage_size) X(H5Dread) X(H5Pcreate) X(H5Pset_chunk_cache)          \
    X(H5Screate_simple) X(H5Sget_simple_extent_ndims) X(H5Sget_simple_extent_dims)                 \
    X(H5Sselect_hyperslab) X(H5Tget_class) X(H5Tget_size) X(H5Tget_order) X(H5Tget_sign)           \
    X(H5Tget_ebias) X(H5Tis_variable_str) X(H5Fget_name)
// clang-format on

typedef struct {
#define MT_HDF5_MEMBER(name) __typeof__(&(name)) name; // NOLINT(bugprone-macro-parentheses)
    MT_HDF5_FUNCTIONS(MT_HDF5_MEMBER)
#undef MT_HDF5_MEMBER
    hid_t dataset_access; /* H5P_DATASET_ACCESS */
} mt_hdf5;

/* `path` is for the message. */
mt_status mt_hdf5_load(mt_hdf5 *hdf5, const char *path, mt_error *err);

void mt_hdf5_enter(const mt_hdf5 *hdf5);
void mt_hdf5_leave(void);

/* Accepts the id of a call that failed, and 0. */
void mt_hdf5_close(const mt_hdf5 *hdf5, hid_t id);
/* Straight after a call has failed: an input error with the library's reason. */
mt_status mt_hdf5_failure(const mt_hdf5 *hdf5, const char *place, mt_error *err);

#endif
