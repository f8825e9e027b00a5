/* Reads with pread: a mapped file that shrinks, or a failing network share, would raise SIGBUS. */
#include "io/safetensors_checksum.h"

#include "base/activity.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/array.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

struct mt_safetensors {
    char path[MT_PATH_MAX];
    int fd;
    uint64_t size, data_start;
    mt_safetensors_header header;
};

static mt_status read_at(const mt_safetensors *file, uint64_t offset, void *buffer, size_t size,
                         mt_error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            pread(file->fd, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return mt_fail(err, MT_ERR_INPUT, "%s: the file is cut short before byte %" PRIu64,
                           file->path, offset + done);
        else if (errno != EINTR)
            return mt_fail(err, MT_ERR_INPUT, "%s: cannot read: %s", file->path,
                           mt_reason(errno).text);
    }
    return MT_OK;
}

/* What people have in place of a safetensors file, or NULL. */
static const char *other_format(const char *start)
{
    static const char *const formats[][2] = {
        {"PK\3\4", "a zip archive, such as a PyTorch .pth file"},
        {"\x89HDF", "an HDF5 file, as Keras writes"},
        {"version https://git-lfs", "a Git LFS pointer; get the real file with 'git lfs pull'"},
        {"<!doctype", "an HTML page; download the file itself, not the page about it"},
        {"<html", "an HTML page; download the file itself, not the page about it"},
        {"{\"", "JSON text"},
        {"\x1f\x8b", "gzip data; unpack it first"}};
    if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
        return "a Python pickle, such as a .pkl or an old PyTorch .pth file";
    if (start[0] == 8 && start[2] == 0x12) return "an ONNX model";
    if (memcmp(start, "\0\0\0\0\2\0\0\0", 8) == 0)
        return "the weights of a YOLO detector for Darknet";
    start += strspn(start, " \t\r\n");
    for (size_t i = 0; i < MT_COUNT(formats); i++)
        if (strncasecmp(start, formats[i][0], strlen(formats[i][0])) == 0) return formats[i][1];
    return NULL;
}

static mt_status read_header_length(const mt_safetensors *file, uint64_t size, uint64_t *length,
                                    mt_error *err)
{
    char start[64] = "";
    MT_TRY(read_at(file, 0, start, size < sizeof start ? size : sizeof start - 1, err));
    memcpy(length, start, sizeof *length);
    const char *json = start + sizeof *length, *path = file->path;
    const bool opens = json[strspn(json, " \t\r\n")] == '{';

    /* A sound length can look like another format's signature, so the length is judged first. */
    if (opens && *length <= MT_SAFETENSORS_MAX_HEADER) {
        if (*length <= size - sizeof *length) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the file is cut short in its header, at byte %" PRIu64, path, size);
    }
    if (other_format(start))
        return mt_fail(err, MT_ERR_INPUT, "%s: not a safetensors file but %s", path,
                       other_format(start));
    if (size <= sizeof *length)
        return mt_fail(err, MT_ERR_INPUT, "%s: the file is %s", path, size ? "cut short" : "empty");
    if (opens)
        return mt_fail(err, MT_ERR_INPUT, "%s: the header has %s; the limit is %s", path,
                       mt_bytes((double)*length).text, mt_bytes(MT_SAFETENSORS_MAX_HEADER).text);
    return mt_fail(err, MT_ERR_INPUT, "%s: not a safetensors file: no header at byte 8", path);
}

static mt_status read_header(mt_safetensors *file, const char *path, mt_error *err)
{
    uint64_t size, length;
    MT_TRY(mt_path(file->path, err, "%s", path));
    MT_TRY(mt_open_input(path, &file->fd, &size, err));
    MT_TRY(read_header_length(file, size, &length, err));
    file->size = size;
    file->data_start = sizeof length + length;

    char *json = mt_alloc(length, 1, err);
    mt_status status = json ? read_at(file, sizeof length, json, length, err) : MT_ERR_MEMORY;
    if (status == MT_OK)
        status = mt_safetensors_header_parse(path, json, length, size - file->data_start,
                                             &file->header, err);
    free(json);
    return status;
}

mt_status mt_safetensors_open(const char *path, mt_safetensors **out, mt_error *err)
{
    if (!(*out = mt_alloc(1, sizeof **out, err))) return MT_ERR_MEMORY;
    (*out)->fd = -1;
    const mt_status status = read_header(*out, path, err);
    if (status != MT_OK) {
        mt_safetensors_close(*out);
        *out = NULL;
    }
    return status;
}

mt_status mt_safetensors_of_header(const char *path, const char *json, size_t length,
                                   mt_safetensors **out, mt_error *err)
{
    if (!(*out = mt_alloc(1, sizeof **out, err))) return MT_ERR_MEMORY;
    (*out)->fd = -1;
    MT_TRY(mt_path((*out)->path, err, "%s", path));
    return mt_safetensors_header_parse(path, json, length, 0, &(*out)->header, err);
}

void mt_safetensors_close(mt_safetensors *file)
{
    if (!file) return;
    if (file->fd >= 0) close(file->fd);
    mt_safetensors_header_free(&file->header);
    free(file);
}

const char *mt_safetensors_path(const mt_safetensors *file)
{
    return file->path;
}

size_t mt_safetensors_count(const mt_safetensors *file)
{
    return file->header.tensor_count;
}

const mt_file_tensor *mt_safetensors_tensor(const mt_safetensors *file, size_t index)
{
    return &file->header.tensors[index].tensor;
}

ptrdiff_t mt_safetensors_find(const mt_safetensors *file, const char *name)
{
    const mt_safetensors_header *h = &file->header;
    const mt_stored_tensor *found = mt_find_name(name, h->tensors, h->tensor_count, sizeof *found);
    return found ? found - h->tensors : -1;
}

const char *mt_safetensors_metadata(const mt_safetensors *file, const char *key)
{
    const mt_safetensors_header *h = &file->header;
    const mt_metadata_entry *found =
        mt_find_name(key, h->metadata, h->metadata_count, sizeof *found);
    return found ? found->value : NULL;
}

mt_status mt_safetensors_verify(const mt_safetensors *file, mt_error *err)
{
    const char *stored = mt_safetensors_metadata(file, MT_CHECKSUM_KEY);
    if (!stored) return MT_OK;
    char *piece = mt_alloc(MT_CHECKSUM_PIECE, 1, err);
    mt_status status = piece ? MT_OK : MT_ERR_MEMORY;
    uint32_t sum = 0;
    for (uint64_t at = MT_CHECKSUM_END; at < file->size && status == MT_OK;) {
        const size_t now =
            file->size - at < MT_CHECKSUM_PIECE ? file->size - at : MT_CHECKSUM_PIECE;
        status = read_at(file, at, piece, now, err);
        sum = mt_checksum_add(sum, piece, now);
        at += now;
        mt_activity_advance();
    }
    free(piece);
    if (status != MT_OK || strcmp(stored, mt_checksum_digits(sum).text) == 0) return status;
    return mt_fail(
        err, MT_ERR_INPUT,
        "%s: the checksum does not match, so the file is damaged (if you edited it, save "
        "it without " MT_CHECKSUM_KEY " in its metadata)",
        file->path);
}

mt_status mt_safetensors_read_floats(const mt_safetensors *file, size_t index, float *values,
                                     mt_error *err)
{
    const mt_stored_tensor *stored = &file->header.tensors[index];
    const uint64_t offset = file->data_start + stored->begin, bytes = stored->end - stored->begin;
    if (strcmp(stored->tensor.dtype, "F32") == 0) return read_at(file, offset, values, bytes, err);

    MT_TRY(mt_check_float_type(file->path, &stored->tensor, err));
    mt_array array = {.tensor = stored->tensor};
    mt_array_pack(&array, false);
    char *data = mt_alloc(bytes, 1, err);
    const mt_status status = data ? read_at(file, offset, data, bytes, err) : MT_ERR_MEMORY;
    if (status == MT_OK) mt_array_to_floats(&array, data, values);
    free(data);
    return status;
}
