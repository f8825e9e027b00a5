/* safetensors_format.h: what the reader and the writer share. A file is the header's length in
 * 8 bytes, a JSON header, then the tensors' bytes with no gaps; all of it little-endian.
 * Threads: no shared state. */
#ifndef MT_IO_SAFETENSORS_FORMAT_H
#define MT_IO_SAFETENSORS_FORMAT_H

#include "io/safetensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are stored as they are");

enum { MT_SAFETENSORS_MAX_HEADER = 100000000 };
#define MT_SAFETENSORS_METADATA "__metadata__"

/* Checks the type and the shape; the error gives the cause alone. */
mt_status mt_file_tensor_bytes(const mt_file_tensor *tensor, uint64_t *bytes, mt_error *err);

/* For qsort and bsearch over structs that start with their name. */
int mt_compare_names(const void *a, const void *b);
/* Sorts such structs and gives a name that is there twice, or NULL. */
const char *mt_sort_names(void *items, size_t count, size_t size);
/* Among such structs, once sorted; or NULL. */
const void *mt_find_name(const char *name, const void *items, size_t count, size_t size);

typedef struct {
    mt_file_tensor tensor;
    uint64_t begin, end; /* from the end of the header */
} mt_stored_tensor;

/* Owns its strings. Both arrays are sorted by name. */
typedef struct {
    mt_stored_tensor *tensors;
    mt_metadata_entry *metadata;
    size_t tensor_count, metadata_count;
} mt_safetensors_header;

/* Checks that the tensors fill `data_bytes` exactly. Free `header` after a failure too. */
mt_status mt_safetensors_header_parse(const char *path, const char *json, size_t length,
                                      uint64_t data_bytes, mt_safetensors_header *header,
                                      mt_error *err);
/* Fills the empty `json`, which is the caller's to free also after a failure. */
mt_status mt_safetensors_header_write(const mt_safetensors_contents *contents, mt_text *json,
                                      mt_error *err);
void mt_safetensors_header_free(mt_safetensors_header *header);

#endif
