/* npy.h: NumPy's arrays, from .npy files (versions 1 to 3) and .npz archives of them.
 * Ownership: an mt_npy owns what its array points into. Threads: read-only once read. */
#ifndef MT_IO_NPY_H
#define MT_IO_NPY_H

#include "data/names.h"
#include "io/mapped_file.h"
#include "io/pickle.h"
#include "io/zip_file.h"

/* Of one array in an archive, unpacked. */
#define MT_NPZ_MAX_BYTES UINT64_C(64000000000)
enum { MT_NPY_MAX_HEADER = 1 << 16 };

typedef struct {
    mt_numpy_array array;
    mt_mapped_file file;
    char *unpacked;
    mt_pickle pickle; /* of an array of objects */
} mt_npy;

/* `start` has at least six bytes. */
bool mt_is_npy(const char *start);

/* Free the result of either also after a failure. */
mt_status mt_npy_read(const char *path, mt_stop stop, mt_npy *npy, mt_error *err);
/* `name` is as NumPy gives it, without ".npy". `*found` is false if the archive lacks it. */
mt_status mt_npz_read(const mt_zip *zip, const char *name, mt_stop stop, mt_npy *npy, bool *found,
                      mt_error *err);
/* The same from its header alone: the array has its type and layout, and no data. */
mt_status mt_npz_describe(const mt_zip *zip, const char *name, mt_npy *npy, bool *found,
                          mt_error *err);
/* Accepts a zeroed one. */
void mt_npy_free(mt_npy *npy);

/* Adds the names of an archive's arrays, in its order. */
mt_status mt_npz_names(const mt_zip *zip, mt_names *names, mt_error *err);

#endif
