/* pickle_file.h: a file that is a pickle, or holds one with its tensors' storages beside it, as
 * PyTorch's three kinds of .pth do: zip, a run of pickles (before 1.6), and tar (the oldest).
 * Ownership: it owns what it has read, and borrows the path. Threads: one per file. */
#ifndef MT_IO_PICKLE_FILE_H
#define MT_IO_PICKLE_FILE_H

#include "io/pickle.h"
#include "io/zip_file.h"

/* Of what is read in one piece: a zip archive's entry, or any other whole file. */
#define MT_PICKLE_FILE_MAX_BYTES UINT64_C(8000000000)
enum { MT_PICKLE_FILE_MAX_TENSORS = 1000000 };

typedef enum {
    MT_NO_PICKLE,
    MT_PLAIN_PICKLE,
    MT_ZIPPED_PICKLE,
    MT_TARRED_PICKLE
} mt_pickle_wrapping;

enum { MT_PICKLE_SIGNATURE_BYTES = 264 };
/* From a file's first bytes, with zeros after a shorter file. */
mt_pickle_wrapping mt_pickle_wrapping_of(const char start[MT_PICKLE_SIGNATURE_BYTES]);

typedef struct {
    mt_array array;
    const void *data; /* or with NULL, it is in: */
    mt_zip_entry entry;
} mt_pickled_tensor;

/* Outside a zip archive: a storage, which is its `data` and `bytes`; or a tar file's tensor. */
typedef struct {
    int64_t key;
    mt_array array;
    const char *data;
    uint64_t bytes;
} mt_keyed_array;

typedef struct {
    mt_keyed_array *items; /* by rising key */
    size_t count, capacity;
} mt_keyed_arrays;

typedef struct {
    const char *path;
    mt_stop stop;
    mt_pickle pickle;
    char *data; /* that the pickle was parsed from */
    size_t size;
    mt_keyed_arrays keyed;

    mt_zip zip;
    char folder[MT_PATH_MAX]; /* of all entries, with its slash */
    bool big_endian;
    char *storage; /* the last one read, as tensors may share it */
    uint64_t storage_index;
} mt_pickle_file;

/* Close it also after a failure. */
mt_status mt_pickle_file_open(mt_pickle_file *file, const char *path, mt_pickle_wrapping wrapping,
                              mt_stop stop, mt_error *err);
/* Accepts a zeroed one. */
void mt_pickle_file_close(mt_pickle_file *file);

/* Reads the entry of that name beside a zipped pickle, for free(); NULL if there is none. */
mt_status mt_pickle_file_entry(const mt_pickle_file *file, const char *name, char **data,
                               size_t *size, mt_error *err);

/* Takes a value as a tensor of PyTorch or an array of NumPy. `*found` is false for anything else.
 * An error gives the cause alone. */
mt_status mt_pickle_file_tensor(const mt_pickle_file *file, const mt_pickle_value *value,
                                mt_pickled_tensor *tensor, bool *found, mt_error *err);
/* What its array lies in. That is valid until the next call. */
mt_status mt_pickle_file_data(mt_pickle_file *file, const mt_pickled_tensor *tensor,
                              const void **data, mt_error *err);

#endif
