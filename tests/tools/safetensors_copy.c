/* safetensors_copy IN OUT [KEY...]: lists the tensors of any weights file, and writes the
 * floating-point ones as F32 to OUT, with the named metadata. */
#include "base/memory.h"
#include "io/tensor_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    mt_tensor_file *file;
    mt_file_tensor *tensors;
    mt_metadata_entry *metadata;
} copy;

static mt_status read_tensor(void *context, size_t index, void *bytes, mt_error *err)
{
    const copy *c = context;
    const ptrdiff_t found = mt_tensor_file_find(c->file, c->tensors[index].name);
    return mt_tensor_file_read(c->file, (size_t)found, bytes, err);
}

static mt_status write_copy(copy *c, const char *path, char **keys, mt_error *err)
{
    mt_safetensors_contents out = {c->tensors, 0, c->metadata, 0, read_tensor, c};
    for (size_t i = 0; i < mt_tensor_file_count(c->file); i++) {
        mt_file_tensor tensor = *mt_tensor_file_at(c->file, i);
        printf("%s %zu\n", tensor.dtype, mt_file_tensor_elements(&tensor));
        if (!strchr(tensor.dtype, 'F') || strchr(tensor.dtype, '_')) continue;
        tensor.dtype = "F32";
        c->tensors[out.tensor_count++] = tensor;
    }
    for (; *keys; keys++) {
        const char *value = mt_safetensors_metadata(mt_tensor_file_metadata(c->file), *keys);
        if (value) c->metadata[out.metadata_count++] = (mt_metadata_entry){*keys, value};
    }
    return mt_safetensors_write(path, &out, err);
}

int main(int argc, char **argv)
{
    if (argc < 3) return 2;
    mt_error err;
    mt_tensor_file *file;
    mt_status status = mt_tensor_file_open(argv[1], (mt_stop){0}, &file, &err);
    if (status == MT_OK) {
        copy c = {file, mt_alloc(mt_tensor_file_count(file), sizeof *c.tensors, &err),
                  mt_alloc((size_t)argc, sizeof *c.metadata, &err)};
        status = c.tensors && c.metadata ? write_copy(&c, argv[2], argv + 3, &err) : MT_ERR_MEMORY;
        free(c.tensors);
        free(c.metadata);
    }
    mt_tensor_file_close(file);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    return status == MT_OK ? 0 : status == MT_ERR_INPUT ? 2 : 1;
}
