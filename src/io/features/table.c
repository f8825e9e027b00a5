/* Rows that follow one another in a file: ours, a .npy file, or a plain HDF5 array. */
#include "base/memory.h"
#include "io/features/formats.h"

#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

typedef struct {
    uint64_t offset;
    size_t bytes;
} extent;

static extent extent_of(const mt_feature_table *table, size_t row)
{
    const size_t plain = mt_row_bytes(&table->format);
    if (!table->ends) return (extent){table->offset + row * plain, plain};
    const uint64_t begin = row ? table->ends[row - 1] : 0;
    return (extent){table->offset + begin, table->ends[row] - begin};
}

static void expect(const mt_feature_source *source, size_t row)
{
    const mt_feature_table *table = (const mt_feature_table *)source;
    const extent at = extent_of(table, row);
    mt_paged_expect(&table->file, at.offset, at.bytes);
}

static mt_status grow(mt_feature_buffer *buffer, size_t bytes, void **room, mt_error *err)
{
    MT_TRY(mt_reserve(&buffer->memory, &buffer->capacity, bytes, 1, err));
    *room = buffer->memory;
    return MT_OK;
}

static mt_status unpack(const mt_feature_table *table, size_t row, const void *frame, size_t size,
                        void *out, mt_error *err)
{
    const size_t plain = mt_row_bytes(&table->format);
    const size_t got = ZSTD_decompress(out, plain, frame, size);
    if (got == plain) return MT_OK;
    if (ZSTD_getErrorCode(got) == ZSTD_error_memory_allocation)
        return mt_fail(err, MT_ERR_MEMORY, "out of host memory for unpacking features");
    return mt_fail(err, MT_ERR_INPUT, "%s: the features of %.300s are damaged", table->source.path,
                   table->source.names.items[row]);
}

/* Whichever step gives the floats writes them straight to `out`. */
static mt_status read_row(const mt_feature_source *source, size_t row, mt_feature_scratch *scratch,
                          float *out, mt_error *err)
{
    const mt_feature_table *table = (const mt_feature_table *)source;
    const extent at = extent_of(table, row);
    const bool floats = mt_row_is_floats(&table->format);
    const void *data;
    if (mt_paged_is_kept(&table->file, at.offset, at.bytes)) {
        MT_TRY(mt_paged_view(&table->file, at.offset, at.bytes, &data, err));
    } else {
        void *room = out;
        if (table->ends || !floats) MT_TRY(grow(&scratch->stored, at.bytes, &room, err));
        MT_TRY(mt_paged_read(&table->file, at.offset, at.bytes, room, err));
        data = room;
    }
    if (table->ends) {
        void *room = out;
        if (!floats) MT_TRY(grow(&scratch->unpacked, mt_row_bytes(&table->format), &room, err));
        MT_TRY(unpack(table, row, data, at.bytes, room, err));
        data = room;
    }
    return data == out ? MT_OK : mt_row_decode(&table->format, data, &scratch->floats, out, err);
}

static mt_status keep(mt_feature_source *source, mt_error *err)
{
    mt_feature_table *table = (mt_feature_table *)source;
    return mt_paged_keep(&table->file, table->offset, source->kept_bytes, err);
}

static void close_table(mt_feature_source *source)
{
    mt_feature_table *table = (mt_feature_table *)source;
    mt_paged_close(&table->file);
    free(table->ends);
}

mt_status mt_feature_table_open(const char *path, mt_feature_source **out, mt_error *err)
{
    static const mt_feature_reader reader = {expect, read_row, keep, close_table};
    mt_feature_table *table = mt_feature_source_create(sizeof *table, &reader, path, err);
    if (!table) return MT_ERR_MEMORY;
    *out = &table->source;
    return mt_paged_open(&table->file, table->source.path, err);
}
