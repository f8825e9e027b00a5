/* safetensors.h: reads and writes safetensors files.
 * Ownership: an open file owns its names and metadata.
 * Threads: an open file is read-only and may be shared. */
#ifndef MT_IO_SAFETENSORS_H
#define MT_IO_SAFETENSORS_H

#include "base/file.h"
#include "base/text.h"

#include <stddef.h>
#include <stdint.h>

enum { MT_FILE_MAX_RANK = 8 };

typedef struct {
    const char *name;
    const char *dtype; /* the format's name for it: "F32", "BF16", "I64", ... */
    int rank;
    int64_t shape[MT_FILE_MAX_RANK];
} mt_file_tensor;

size_t mt_file_tensor_elements(const mt_file_tensor *tensor);

typedef struct mt_safetensors mt_safetensors;

/* Checks the whole header against the file's size; tensor data is read on demand. */
mt_status mt_safetensors_open(const char *path, mt_safetensors **out, mt_error *err);
/* A file with no data, from a header that `path` holds in another way. Close it also after a
 * failure. */
mt_status mt_safetensors_of_header(const char *path, const char *json, size_t length,
                                   mt_safetensors **out, mt_error *err);
/* Accepts NULL. */
void mt_safetensors_close(mt_safetensors *file);

const char *mt_safetensors_path(const mt_safetensors *file);
size_t mt_safetensors_count(const mt_safetensors *file);
/* By rising name. */
const mt_file_tensor *mt_safetensors_tensor(const mt_safetensors *file, size_t index);
/* The tensor's index, or -1. */
ptrdiff_t mt_safetensors_find(const mt_safetensors *file, const char *name);
/* NULL when absent. */
const char *mt_safetensors_metadata(const mt_safetensors *file, const char *key);
/* Converts F16, BF16, F32 or F64 data; another type is an input error. */
mt_status mt_safetensors_read_floats(const mt_safetensors *file, size_t index, float *values,
                                     mt_error *err);

/* Reads the whole file and compares it with its checksum. A file that has none passes. */
mt_status mt_safetensors_verify(const mt_safetensors *file, mt_error *err);

typedef struct {
    const char *key, *value;
} mt_metadata_entry;

/* Points into keys and values that come in turn, each ended by a NUL. For free(); NULL on failure.
 */
mt_metadata_entry *mt_metadata_list(const mt_text *metadata, size_t *count, mt_error *err);

/* Puts the data of tensor `index` in `bytes`, which has just the room for it. */
typedef mt_status (*mt_tensor_source)(void *context, size_t index, void *bytes, mt_error *err);

typedef struct {
    const mt_file_tensor *tensors;
    size_t tensor_count;
    const mt_metadata_entry *metadata;
    size_t metadata_count;
    mt_tensor_source source;
    void *context; /* with no source, the data of all tensors */
} mt_safetensors_contents;

/* Writes atomically, tensors in the order given. The bytes depend on the contents alone. */
mt_status mt_safetensors_write(const char *path, const mt_safetensors_contents *contents,
                               mt_error *err);
/* The same with a checksum in the metadata, for a caller that opens and closes the writer. */
mt_status mt_safetensors_write_summed(mt_writer *writer, const mt_safetensors_contents *contents,
                                      mt_error *err);

#endif
