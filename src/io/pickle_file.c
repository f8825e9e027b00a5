#include "io/pickle_file.h"

#include "base/poll.h"
#include "io/pth_legacy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

mt_pickle_wrapping mt_pickle_wrapping_of(const char start[MT_PICKLE_SIGNATURE_BYTES])
{
    /* Protocols 0 and 1 have no signature, but few ways to begin a container or a .pth file. */
    static const char *const beginnings[] = {
        "\x80", "(d", "(l", "}", "]", "ccollections\n", "ccopy_reg\n", "L11954703714"};
    if (memcmp(start, "PK\3\4", 4) == 0) return MT_ZIPPED_PICKLE;
    for (size_t i = 0; i < MT_COUNT(beginnings); i++)
        if (memcmp(start, beginnings[i], strlen(beginnings[i])) == 0) return MT_PLAIN_PICKLE;
    return memcmp(start + 257, "ustar", 5) == 0 ? MT_TARRED_PICKLE : MT_NO_PICKLE;
}

static bool find_entry(const mt_pickle_file *file, const char *name, mt_zip_entry *entry)
{
    char path[2 * MT_PATH_MAX];
    snprintf(path, sizeof path, "%s%s", file->folder, name);
    return mt_zip_find(&file->zip, path, entry);
}

mt_status mt_pickle_file_entry(const mt_pickle_file *file, const char *name, char **data,
                               size_t *size, mt_error *err)
{
    *data = NULL;
    mt_zip_entry entry;
    if (!file->zip.archive || !find_entry(file, name, &entry)) return MT_OK;
    *size = entry.size;
    return mt_zip_read(&file->zip, entry, MT_PICKLE_FILE_MAX_BYTES, file->stop, data, err);
}

/* The entries' folder is named after the file as it was first saved. */
static mt_status find_folder(mt_pickle_file *file, mt_error *err)
{
    const char *name;
    for (uint64_t i = 0; (name = mt_zip_name(&file->zip, i)); i++) {
        const char *slash = strchr(name, '/'), *base = slash ? slash + 1 : name;
        if (strcmp(base, "data.pkl") == 0)
            return mt_path(file->folder, err, "%.*s", (int)(base - name), name);
    }
    name = mt_zip_name(&file->zip, 0);
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: a zip archive, but not one from torch.save: it starts with %.200s and has "
                   "no data.pkl; if the weights are inside, unpack it",
                   file->path, name ? name : "nothing");
}

static mt_status open_zipped(mt_pickle_file *file, mt_error *err)
{
    MT_TRY(mt_zip_open(&file->zip, file->path, err));
    MT_TRY(find_folder(file, err));
    char *order, name[MT_PATH_MAX];
    MT_TRY(mt_pickle_file_entry(file, "byteorder", &order, &(size_t){0}, err));
    file->big_endian = order && strcmp(order, "big") == 0;
    free(order);
    MT_TRY(mt_pickle_file_entry(file, "data.pkl", &file->data, &file->size, err));
    MT_TRY(mt_path(name, err, "%s: data.pkl", file->path));
    return mt_pickle_parse(name, file->data, file->size, &(size_t){0}, file->stop, &file->pickle,
                           err);
}

mt_status mt_pickle_file_open(mt_pickle_file *file, const char *path, mt_pickle_wrapping wrapping,
                              mt_stop stop, mt_error *err)
{
    *file = (mt_pickle_file){.path = path, .stop = stop};
    if (wrapping == MT_ZIPPED_PICKLE) return open_zipped(file, err);
    MT_TRY(mt_read_file(path, MT_PICKLE_FILE_MAX_BYTES, &file->data, &file->size, err));
    if (wrapping == MT_TARRED_PICKLE) return mt_pth_parse_tar(file, err);
    size_t end = 0;
    MT_TRY(mt_pickle_parse(path, file->data, file->size, &end, stop, &file->pickle, err));
    return mt_pth_is_magic(&file->pickle) ? mt_pth_parse_run(file, end, err) : MT_OK;
}

void mt_pickle_file_close(mt_pickle_file *file)
{
    mt_pickle_free(&file->pickle);
    mt_zip_close(&file->zip);
    free(file->data);
    free(file->keyed.items);
    free(file->storage);
}

/* Parameters and subclasses of Tensor wrap a plain tensor. */
static const mt_pickle_value *unwrap(const mt_pickle_value *value, mt_pickle_value *call)
{
    static const char *const parameters[] = {"_rebuild_parameter", "_rebuild_parameter_with_state",
                                             "Parameter"};
    for (size_t i = 0; i < MT_COUNT(parameters); i++)
        if (mt_pickle_call_of(value, "torch", parameters[i]))
            value = mt_pickle_item(value->arguments, 0);
    const mt_pickle_value *typed = mt_pickle_call_of(value, "torch", "_rebuild_from_type_v2");
    if (!mt_pickle_item(typed, 2)) return value;
    *call = (mt_pickle_value){MT_PICKLE_OBJECT, .callable = typed->items[0],
                              .arguments = typed->items[2]};
    return call;
}

static mt_status check_fit(const mt_array *array, uint64_t bytes, mt_error *err)
{
    if (mt_array_fits(array, bytes)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "its shape, strides and offset reach outside its storage");
}

/* `id` is ("storage", class, key, device, elements), and before zip maybe (key, offset, elements)
 * of a view. */
static mt_status find_storage(const mt_pickle_file *file, const mt_pickle_value *id,
                              mt_pickled_tensor *tensor, mt_error *err)
{
    const mt_pickle_value *key = mt_pickle_item(id, 2);
    const mt_keyed_array *storage = mt_keyed_find(&file->keyed, key);
    if (storage && storage->data) {
        int64_t start = 0;
        mt_pickle_integer(mt_pickle_item(mt_pickle_item(id, 5), 1), &start);
        if (__builtin_add_overflow(tensor->array.offset, start, &tensor->array.offset))
            tensor->array.offset = -1;
        tensor->data = storage->data;
        return check_fit(&tensor->array, storage->bytes, err);
    }
    if (file->zip.archive && mt_pickle_is_string(key)) {
        char name[MT_PATH_MAX];
        snprintf(name, sizeof name, "data/%.*s", key->length < 256 ? (int)key->length : 0,
                 key->bytes);
        if (find_entry(file, name, &tensor->entry))
            return check_fit(&tensor->array, tensor->entry.size, err);
    }
    return mt_fail(err, MT_ERR_INPUT, "its storage is not in the file");
}

/* pickle.dump, unlike torch.save, puts a whole .pth file of each storage in the pickle. */
static mt_status refuse_inline_storage(const mt_pickle_value *storage, mt_error *err)
{
    if (!mt_pickle_call_of(storage, "torch", "_load_from_bytes")) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "it was written by pickle.dump; load the file and write it with torch.save");
}

mt_status mt_pickle_file_tensor(const mt_pickle_file *file, const mt_pickle_value *value,
                                mt_pickled_tensor *tensor, bool *found, mt_error *err)
{
    *tensor = (mt_pickled_tensor){0};
    mt_array *array = &tensor->array;
    if ((*found = mt_pickle_array(value, array, &tensor->data))) return MT_OK;
    mt_pickle_value call;
    if (!(value = unwrap(value, &call))) return MT_OK;
    if (value->kind == MT_PICKLE_PERSISTENT) {
        const mt_keyed_array *tarred = mt_keyed_find(&file->keyed, value->id);
        if (!(*found = tarred && tarred->data && tarred->array.tensor.dtype)) return MT_OK;
        *tensor = (mt_pickled_tensor){.array = tarred->array, .data = tarred->data};
        return check_fit(array, tarred->bytes, err);
    }

    const mt_pickle_value *arguments = mt_pickle_call_of(value, "torch", "_rebuild_tensor_v2");
    if (!arguments) arguments = mt_pickle_call_of(value, "torch", "_rebuild_tensor");
    const mt_pickle_value *storage = mt_pickle_item(arguments, 0);
    if (!storage || storage->kind != MT_PICKLE_PERSISTENT)
        return refuse_inline_storage(storage, err);
    const mt_storage_type *type = mt_storage_type_of(mt_pickle_item(storage->id, 1));
    if (!(*found = type && type->dtype)) return MT_OK;

    *tensor =
        (mt_pickled_tensor){.array = {.tensor.dtype = type->dtype, .big_endian = file->big_endian}};
    int strides;
    if (!mt_pickle_integer(mt_pickle_item(arguments, 1), &array->offset) ||
        !mt_pickle_shape(mt_pickle_item(arguments, 2), array->tensor.shape, &array->tensor.rank) ||
        !mt_pickle_shape(mt_pickle_item(arguments, 3), array->strides, &strides) ||
        strides != array->tensor.rank)
        return mt_fail(err, MT_ERR_INPUT,
                       "expected an offset, and a shape and strides of at most %d dimensions",
                       MT_FILE_MAX_RANK);
    return find_storage(file, storage->id, tensor, err);
}

mt_status mt_pickle_file_data(mt_pickle_file *file, const mt_pickled_tensor *tensor,
                              const void **data, mt_error *err)
{
    MT_TRY(mt_poll(file->stop, err));
    if (!tensor->data && (!file->storage || file->storage_index != tensor->entry.index)) {
        free(file->storage);
        file->storage_index = tensor->entry.index;
        MT_TRY(mt_zip_read(&file->zip, tensor->entry, MT_PICKLE_FILE_MAX_BYTES, file->stop,
                           &file->storage, err));
    }
    *data = tensor->data ? tensor->data : file->storage;
    return MT_OK;
}
