#include "io/zip_file.h"

#include "base/memory.h"
#include "base/poll.h"
#include "base/text.h"

#include <stdlib.h>
#include <zip.h>

enum { PIECE = 1 << 24, BEST_DEFLATE_RATIO = 1032 };

static mt_status failure(const mt_zip *zip, const char *place, zip_error_t *error, mt_error *err)
{
    const int code = zip_error_code_zip(error);
    if (code == ZIP_ER_NOZIP)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the file is cut short at byte %ju, before the zip archive's directory",
                       zip->path, (uintmax_t)zip->size);
    return mt_fail(err, code == ZIP_ER_MEMORY ? MT_ERR_MEMORY : MT_ERR_INPUT,
                   "%s: cannot read %.200s: %s", zip->path, place, zip_error_strerror(error));
}

mt_status mt_zip_open(mt_zip *zip, const char *path, mt_error *err)
{
    *zip = (mt_zip){.path = path};
    zip_error_t error;
    zip_error_init(&error);
    zip_stat_t whole;
    zip_source_t *source = zip_source_file_create(path, 0, -1, &error);
    if (source && zip_source_stat(source, &whole) == 0) zip->size = whole.size;
    if (source && !(zip->archive = zip_open_from_source(source, ZIP_RDONLY, &error)))
        zip_source_free(source);
    const mt_status status = zip->archive ? MT_OK : failure(zip, "the zip archive", &error, err);
    zip_error_fini(&error);
    return status;
}

void mt_zip_close(mt_zip *zip)
{
    if (zip->archive) zip_discard(zip->archive);
    zip->archive = NULL;
}

const char *mt_zip_name(const mt_zip *zip, uint64_t index)
{
    return zip_get_name(zip->archive, index, 0);
}

bool mt_zip_find(const mt_zip *zip, const char *name, mt_zip_entry *entry)
{
    zip_stat_t found;
    if (zip_stat(zip->archive, name, 0, &found) != 0) return false;
    *entry = (mt_zip_entry){found.index, found.size};
    return true;
}

static mt_status read_pieces(const mt_zip *zip, zip_file_t *file, const zip_stat_t *entry,
                             mt_stop stop, char *data, mt_error *err)
{
    for (uint64_t done = 0; done < entry->size;) {
        MT_TRY(mt_poll(stop, err));
        const uint64_t left = entry->size - done;
        const zip_int64_t got = zip_fread(file, data + done, left < PIECE ? left : PIECE);
        if (got < 0) return failure(zip, entry->name, zip_file_get_error(file), err);
        if (got == 0)
            return mt_fail(err, MT_ERR_INPUT, "%s: the file is cut short in %.200s", zip->path,
                           entry->name);
        done += (uint64_t)got;
    }
    /* Reading past the end compares the checksum, which PyTorch can be told to leave zero. */
    if (entry->crc && zip_fread(file, &(char){0}, 1) < 0)
        return failure(zip, entry->name, zip_file_get_error(file), err);
    return MT_OK;
}

mt_status mt_zip_read(const mt_zip *zip, mt_zip_entry entry, uint64_t limit, mt_stop stop,
                      char **data, mt_error *err)
{
    *data = NULL;
    zip_stat_t found;
    if (zip_stat_index(zip->archive, entry.index, 0, &found) != 0)
        return failure(zip, "the zip archive", zip_get_error(zip->archive), err);
    if (found.size > limit || found.size / BEST_DEFLATE_RATIO > zip->size)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: %.200s claims %s; the limit is %s, and %d times the file", zip->path,
                       found.name, mt_bytes((double)found.size).text, mt_bytes((double)limit).text,
                       BEST_DEFLATE_RATIO);
    zip_file_t *file = zip_fopen_index(zip->archive, entry.index, 0);
    if (!file) return failure(zip, found.name, zip_get_error(zip->archive), err);
    *data = mt_alloc(found.size + 1, 1, err);
    const mt_status status =
        *data ? read_pieces(zip, file, &found, stop, *data, err) : MT_ERR_MEMORY;
    zip_fclose(file);
    if (status != MT_OK) {
        free(*data);
        *data = NULL;
    }
    return status;
}

mt_status mt_zip_read_start(const mt_zip *zip, mt_zip_entry entry, void *data, size_t size,
                            mt_error *err)
{
    zip_file_t *file = zip_fopen_index(zip->archive, entry.index, 0);
    if (!file) return failure(zip, "the zip archive", zip_get_error(zip->archive), err);
    const zip_stat_t start = {.name = mt_zip_name(zip, entry.index), .size = size};
    const mt_status status = read_pieces(zip, file, &start, (mt_stop){0}, data, err);
    zip_fclose(file);
    return status;
}
