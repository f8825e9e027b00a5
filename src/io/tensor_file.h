/* tensor_file.h: a file of named tensors: safetensors, PyTorch's .pth, a pickle or Darknet's
 * weights, told apart by content. Nested dictionaries and modules are flattened, so {"model": {"a":
 * t}} holds "model.a". Ownership: an open file owns its tensors' descriptions. Threads: one per
 * file. */
#ifndef MT_IO_TENSOR_FILE_H
#define MT_IO_TENSOR_FILE_H

#include "base/stop.h"
#include "io/darknet_file.h"
#include "io/safetensors.h"

enum { MT_TENSOR_NAME_MAX = 256 };

/* The entry of a .pth archive in which mtrain keeps a safetensors header with no tensors. */
#define MT_PTH_METADATA "mtrain.json"

typedef struct mt_tensor_file mt_tensor_file;

/* Also verifies the checksum of a safetensors file that has one. */
mt_status mt_tensor_file_open(const char *path, mt_stop stop, mt_tensor_file **out, mt_error *err);
/* Accepts NULL. */
void mt_tensor_file_close(mt_tensor_file *file);

const char *mt_tensor_file_path(const mt_tensor_file *file);
size_t mt_tensor_file_count(const mt_tensor_file *file);
/* By rising name. */
const mt_file_tensor *mt_tensor_file_at(const mt_tensor_file *file, size_t index);
/* The tensor's index, or -1. */
ptrdiff_t mt_tensor_file_find(const mt_tensor_file *file, const char *name);
/* In row-major order. A type other than F16, BF16, F32 and F64 is an input error. */
mt_status mt_tensor_file_read(mt_tensor_file *file, size_t index, float *values, mt_error *err);

/* Whether a pickle's outermost dictionary has this text under `key`, such as "__author__". */
bool mt_tensor_file_says(const mt_tensor_file *file, const char *key, const char *text);
/* What holds the file's safetensors metadata, or NULL. A .pth has some if mtrain wrote it. */
const mt_safetensors *mt_tensor_file_metadata(const mt_tensor_file *file);
/* NULL for the other formats. */
const mt_darknet_file *mt_tensor_file_darknet(const mt_tensor_file *file);

#endif
