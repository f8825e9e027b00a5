#include "io/npy.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY", suffix[] = ".npy";
enum { MAGIC_BYTES = sizeof magic - 1, VERSION_BYTES = 2 };

bool mt_is_npy(const char *start)
{
    return memcmp(start, magic, MAGIC_BYTES) == 0;
}

/* The header is a Python dictionary. Gives what follows the key's colon, or "". */
static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at) return "";
    at += strlen(key);
    return at + strspn(at, "'\": ");
}

static bool read_shape(const char *at, mt_file_tensor *tensor)
{
    if (*at++ != '(') return false;
    for (char *end; *(at += strspn(at, "L, ")) != ')'; at = end) {
        if (tensor->rank == MT_FILE_MAX_RANK || *at < '0' || *at > '9') return false;
        tensor->shape[tensor->rank++] = strtoll(at, &end, 10);
    }
    return true;
}

static mt_status read_header(const char *name, const char *header, mt_numpy_array *array,
                             mt_error *err)
{
    const char *type = value_of(header, "descr"), *fortran = value_of(header, "fortran_order");
    if (*type == '[')
        return mt_fail(err, MT_ERR_INPUT, "%s: an array with named fields; save a plain one", name);
    if (!*type || (*fortran != 'T' && *fortran != 'F') ||
        !read_shape(value_of(header, "shape"), &array->layout.tensor))
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the header lacks a type, an order or a shape of at most %d dimensions",
                       name, MT_FILE_MAX_RANK);
    const size_t length = strcspn(type, "'\"");
    const bool ordered = strchr("<>|=", *type) != NULL;
    array->layout.big_endian = *type == '>';
    if (!mt_numpy_set_type(array, type + ordered, length - ordered))
        return mt_fail(err, MT_ERR_INPUT, "%s: mtrain reads no arrays of type %.*s", name,
                       length < 20 ? (int)length : 20, type);
    mt_array_pack(&array->layout, *fortran == 'T');
    return MT_OK;
}

static mt_status read_objects(const char *name, char *data, size_t size, size_t offset,
                              mt_stop stop, mt_npy *npy, mt_error *err)
{
    MT_TRY(mt_pickle_parse(name, data, size, &offset, stop, &npy->pickle, err));
    if (mt_pickle_numpy(npy->pickle.root, &npy->array)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: its pickle holds no array", name);
}

/* `data` has `size` bytes, and the header ends at `*end`. */
static mt_status parse_header(const char *name, const char *data, size_t size,
                              mt_numpy_array *array, size_t *end, mt_error *err)
{
    size_t offset = MAGIC_BYTES + VERSION_BYTES;
    uint32_t length = 0;
    if (size < offset + sizeof length || !mt_is_npy(data))
        return mt_fail(err, MT_ERR_INPUT, "%s: not a NumPy array", name);
    const int version = (unsigned char)data[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return mt_fail(err, MT_ERR_INPUT, "%s: has .npy version %d; mtrain reads 1 to 3", name,
                       version);
    const size_t width = version == 1 ? 2 : 4;
    memcpy(&length, data + offset, width);
    offset += width;
    if (length > MT_NPY_MAX_HEADER || length > size - offset)
        return mt_fail(err, MT_ERR_INPUT, "%s: the header is cut short, or longer than %d bytes",
                       name, MT_NPY_MAX_HEADER);

    char *header = mt_alloc((size_t)length + 1, 1, err);
    if (!header) return MT_ERR_MEMORY;
    const mt_status status = read_header(name, memcpy(header, data + offset, length), array, err);
    free(header);
    *end = offset + length;
    return status;
}

static mt_status check_length(const char *name, const mt_numpy_array *array, size_t offset,
                              size_t size, mt_error *err)
{
    if (mt_numpy_fits(array, size - offset)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: cut short at byte %zu, before the array ends", name,
                   size);
}

static mt_status parse(const char *name, char *data, size_t size, mt_stop stop, mt_npy *npy,
                       mt_error *err)
{
    size_t offset;
    MT_TRY(parse_header(name, data, size, &npy->array, &offset, err));
    if (npy->array.kind == MT_NUMPY_OBJECTS)
        return read_objects(name, data, size, offset, stop, npy, err);
    npy->array.data = data + offset;
    return check_length(name, &npy->array, offset, size, err);
}

mt_status mt_npy_read(const char *path, mt_stop stop, mt_npy *npy, mt_error *err)
{
    *npy = (mt_npy){0};
    MT_TRY(mt_map_file(path, true, &npy->file, err));
    return parse(path, npy->file.data, npy->file.size, stop, npy, err);
}

static mt_status find_array(const mt_zip *zip, const char *name, mt_zip_entry *entry,
                            char place[MT_PATH_MAX], bool *found, mt_error *err)
{
    *found = false;
    MT_TRY(mt_path(place, err, "%s%s", name, suffix));
    *found = mt_zip_find(zip, place, entry);
    return mt_path(place, err, "%s: %s", zip->path, name);
}

mt_status mt_npz_read(const mt_zip *zip, const char *name, mt_stop stop, mt_npy *npy, bool *found,
                      mt_error *err)
{
    char place[MT_PATH_MAX];
    mt_zip_entry entry;
    *npy = (mt_npy){0};
    MT_TRY(find_array(zip, name, &entry, place, found, err));
    if (!*found) return MT_OK;
    MT_TRY(mt_zip_read(zip, entry, MT_NPZ_MAX_BYTES, stop, &npy->unpacked, err));
    return parse(place, npy->unpacked, entry.size, stop, npy, err);
}

mt_status mt_npz_describe(const mt_zip *zip, const char *name, mt_npy *npy, bool *found,
                          mt_error *err)
{
    char place[MT_PATH_MAX], start[4096]; /* only arrays with named fields have longer headers */
    mt_zip_entry entry;
    *npy = (mt_npy){0};
    MT_TRY(find_array(zip, name, &entry, place, found, err));
    if (!*found) return MT_OK;
    size_t offset, size = entry.size < sizeof start ? entry.size : sizeof start;
    MT_TRY(mt_zip_read_start(zip, entry, start, size, err));
    MT_TRY(parse_header(place, start, size, &npy->array, &offset, err));
    if (npy->array.kind == MT_NUMPY_OBJECTS) return MT_OK;
    return check_length(place, &npy->array, offset, entry.size, err);
}

void mt_npy_free(mt_npy *npy)
{
    mt_pickle_free(&npy->pickle);
    mt_unmap_file(&npy->file);
    free(npy->unpacked);
    *npy = (mt_npy){0};
}

mt_status mt_npz_names(const mt_zip *zip, mt_names *names, mt_error *err)
{
    const char *name;
    for (uint64_t i = 0; (name = mt_zip_name(zip, i)); i++) {
        const char *dot = strrchr(name, '.');
        if (dot && strcmp(dot, suffix) == 0)
            MT_TRY(mt_names_add(names, name, (size_t)(dot - name), err));
    }
    return MT_OK;
}
