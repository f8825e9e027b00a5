#include "io/tensor_file.h"

#include "base/memory.h"
#include "base/poll.h"
#include "io/pickle_file.h"
#include "io/safetensors_format.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DEPTH = 256 };

/* It starts with its name, which it owns. */
typedef struct {
    mt_pickled_tensor pickled;
    size_t stored; /* its index in a safetensors file, or its first byte in Darknet's */
} entry;

struct mt_tensor_file {
    char path[MT_PATH_MAX];
    mt_pickle_wrapping wrapping;
    mt_pickle_file pickled;
    mt_safetensors *safetensors; /* the file itself, or the metadata beside a pickle */
    mt_darknet_file *darknet;
    entry *entries;
    size_t count, capacity;
};

static mt_status add(mt_tensor_file *file, const char *name, entry next, mt_error *err)
{
    if (file->count == MT_PICKLE_FILE_MAX_TENSORS)
        return mt_fail(err, MT_ERR_INPUT, "%s: more than the limit of %d tensors", file->path,
                       MT_PICKLE_FILE_MAX_TENSORS);
    MT_TRY(mt_reserve(&file->entries, &file->capacity, file->count + 1, sizeof next, err));
    char *copy = mt_strdup(name, err);
    if (!copy) return MT_ERR_MEMORY;
    /* torch.compile puts this into the names below whichever module it wraps. */
    static const char compiled[] = "_orig_mod.";
    for (char *at = copy; (at = strstr(at, compiled));)
        memmove(at, at + strlen(compiled), strlen(at + strlen(compiled)) + 1);
    next.pickled.array.tensor.name = copy;
    file->entries[file->count++] = next;
    return MT_OK;
}

static mt_status list_safetensors(mt_tensor_file *file, mt_error *err)
{
    MT_TRY(mt_safetensors_verify(file->safetensors, err));
    for (size_t i = 0; i < mt_safetensors_count(file->safetensors); i++) {
        const mt_file_tensor *tensor = mt_safetensors_tensor(file->safetensors, i);
        if (strlen(tensor->name) < MT_TENSOR_NAME_MAX)
            MT_TRY(add(file, tensor->name, (entry){.pickled.array.tensor = *tensor, .stored = i},
                       err));
    }
    return MT_OK;
}

static mt_status list_darknet(mt_tensor_file *file, mt_error *err)
{
    MT_TRY(mt_darknet_open(file->path, &file->darknet, err));
    size_t at = file->darknet->header_bytes;
    for (int layer = 0; layer < file->darknet->layers; layer++) {
        mt_darknet_tensor tensors[MT_DARKNET_LAYER_TENSORS];
        const int count = mt_darknet_tensors(&file->darknet->cfg.net, layer, tensors);
        for (const mt_darknet_tensor *t = tensors; t < tensors + count; t++) {
            MT_TRY(add(file, t->name.text, (entry){.pickled.array.tensor = t->tensor, .stored = at},
                       err));
            at += mt_file_tensor_elements(&t->tensor) * sizeof(float);
        }
    }
    return MT_OK;
}

typedef struct {
    mt_tensor_file *file;
    bool *visited; /* per value */
    char name[MT_TENSOR_NAME_MAX];
    mt_error *err;
} walk;

static mt_status visit(walk *w, const mt_pickle_value *value, size_t length, int depth);

/* Modules are found under keys that are text. A longer name than any model has is passed over. */
static mt_status visit_under(walk *w, const mt_pickle_value *key, const mt_pickle_value *value,
                             size_t length, int depth)
{
    if (!mt_pickle_is_string(key) || length + 1 + key->length >= sizeof w->name ||
        memchr(key->bytes, '\0', key->length))
        return MT_OK;
    /* A whole nn.Module keeps its parts under these, which its state dict's names leave out. */
    if (mt_pickle_equals(key, "_modules") || mt_pickle_equals(key, "_parameters") ||
        mt_pickle_equals(key, "_buffers"))
        return visit(w, value, length, depth);
    if (length) w->name[length++] = '.';
    memcpy(w->name + length, key->bytes, key->length);
    return visit(w, value, length + key->length, depth);
}

static mt_status visit(walk *w, const mt_pickle_value *value, size_t length, int depth)
{
    mt_tensor_file *file = w->file;
    entry next = {0};
    bool found;
    w->name[length] = '\0';
    MT_TRY(mt_poll(file->pickled.stop, w->err));
    if (mt_pickle_file_tensor(&file->pickled, value, &next.pickled, &found, w->err) != MT_OK) {
        mt_error_prefix(w->err, "%s: tensor '%s'", file->path, w->name);
        return MT_ERR_INPUT;
    }
    if (found) return add(file, w->name, next, w->err);

    const bool object = value->kind == MT_PICKLE_OBJECT;
    if ((!object && value->kind != MT_PICKLE_DICT) || w->visited[value->number]) return MT_OK;
    w->visited[value->number] = true;
    if (depth == MAX_DEPTH)
        return mt_fail(w->err, MT_ERR_INPUT, "%s: its objects nest past the limit of %d levels",
                       file->path, MAX_DEPTH);
    for (size_t i = 0; i < value->count; i += 2)
        MT_TRY(visit_under(w, value->items[i], value->items[i + 1], length, depth + 1));
    return object && value->state ? visit(w, value->state, length, depth + 1) : MT_OK;
}

/* Some scripts save a tuple, such as (weights, optimiser, epoch). */
static mt_status visit_root(walk *w, const mt_pickle_value *root)
{
    if (root->kind != MT_PICKLE_LIST) return visit(w, root, 0, 0);
    for (uint32_t i = 0; i < root->count; i++)
        MT_TRY(visit(w, root->items[i], (size_t)snprintf(w->name, sizeof w->name, "%u", i), 1));
    return MT_OK;
}

static mt_status list_pickled(mt_tensor_file *file, mt_stop stop, mt_error *err)
{
    MT_TRY(mt_pickle_file_open(&file->pickled, file->path, file->wrapping, stop, err));
    const mt_pickle *pickle = &file->pickled.pickle;
    walk w = {.file = file, .visited = mt_alloc(pickle->count, sizeof(bool), err), .err = err};
    mt_status status = w.visited ? visit_root(&w, pickle->root) : MT_ERR_MEMORY;
    free(w.visited);
    MT_TRY(status);

    char *json;
    size_t length;
    MT_TRY(mt_pickle_file_entry(&file->pickled, MT_PTH_METADATA, &json, &length, err));
    if (json) status = mt_safetensors_of_header(file->path, json, length, &file->safetensors, err);
    free(json);
    return status;
}

static mt_status list_tensors(mt_tensor_file *file, mt_stop stop, mt_error *err)
{
    int fd;
    char start[MT_PICKLE_SIGNATURE_BYTES] = "";
    MT_TRY(mt_open_input(file->path, &fd, &(uint64_t){0}, err));
    const mt_status status = mt_read_some(fd, file->path, start, sizeof start, &(size_t){0}, err);
    close(fd);
    MT_TRY(status);

    if (mt_is_darknet(start)) return list_darknet(file, err);
    /* The length of a safetensors header can look like any signature. */
    const bool safetensors = memcmp(start + 4, "\0\0\0\0{", 5) == 0;
    file->wrapping = safetensors ? MT_NO_PICKLE : mt_pickle_wrapping_of(start);
    if (file->wrapping != MT_NO_PICKLE) return list_pickled(file, stop, err);
    if (mt_safetensors_open(file->path, &file->safetensors, err) == MT_OK)
        return list_safetensors(file, err);
    if (!safetensors)
        mt_error_set(
            err, err->status,
            "%s. mtrain reads weights from safetensors, .pth and .pkl files, and Darknet's",
            err->message);
    return err->status;
}

mt_status mt_tensor_file_open(const char *path, mt_stop stop, mt_tensor_file **out, mt_error *err)
{
    mt_tensor_file *file = *out = mt_alloc(1, sizeof *file, err);
    if (!file) return MT_ERR_MEMORY;
    mt_activity_item(path);
    mt_status status = mt_path(file->path, err, "%s", path);
    if (status == MT_OK) status = list_tensors(file, stop, err);
    const char *twice =
        status == MT_OK ? mt_sort_names(file->entries, file->count, sizeof(entry)) : NULL;
    if (twice) status = mt_fail(err, MT_ERR_INPUT, "%s: tensor '%s' is given twice", path, twice);
    if (status != MT_OK) {
        mt_tensor_file_close(file);
        *out = NULL;
    }
    return status;
}

void mt_tensor_file_close(mt_tensor_file *file)
{
    if (!file) return;
    for (size_t i = 0; i < file->count; i++)
        free((char *)mt_tensor_file_at(file, i)->name);
    free(file->entries);
    mt_safetensors_close(file->safetensors);
    mt_darknet_close(file->darknet);
    mt_pickle_file_close(&file->pickled);
    free(file);
}

const char *mt_tensor_file_path(const mt_tensor_file *file)
{
    return file->path;
}

size_t mt_tensor_file_count(const mt_tensor_file *file)
{
    return file->count;
}

const mt_file_tensor *mt_tensor_file_at(const mt_tensor_file *file, size_t index)
{
    return &file->entries[index].pickled.array.tensor;
}

ptrdiff_t mt_tensor_file_find(const mt_tensor_file *file, const char *name)
{
    const entry *found = mt_find_name(name, file->entries, file->count, sizeof *found);
    return found ? found - file->entries : -1;
}

mt_status mt_tensor_file_read(mt_tensor_file *file, size_t index, float *values, mt_error *err)
{
    const entry *e = &file->entries[index];
    if (file->darknet) {
        memcpy(values, file->darknet->mapped.data + e->stored,
               mt_file_tensor_elements(&e->pickled.array.tensor) * sizeof *values);
        return MT_OK;
    }
    if (file->wrapping == MT_NO_PICKLE)
        return mt_safetensors_read_floats(file->safetensors, e->stored, values, err);
    const void *data;
    MT_TRY(mt_check_float_type(file->path, &e->pickled.array.tensor, err));
    MT_TRY(mt_pickle_file_data(&file->pickled, &e->pickled, &data, err));
    mt_array_to_floats(&e->pickled.array, data, values);
    return MT_OK;
}

bool mt_tensor_file_says(const mt_tensor_file *file, const char *key, const char *text)
{
    return mt_pickle_equals(mt_pickle_get(file->pickled.pickle.root, key), text);
}

const mt_safetensors *mt_tensor_file_metadata(const mt_tensor_file *file)
{
    return file->safetensors;
}

const mt_darknet_file *mt_tensor_file_darknet(const mt_tensor_file *file)
{
    return file->darknet;
}
