/* Opens our own file, and reads all but its rows. */
#include "base/text.h"
#include "io/features/formats.h"
#include "io/features/own_layout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

static mt_status damaged(const mt_feature_table *table, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "%s: its header or its list of images is damaged",
                   table->source.path);
}

static mt_status read_header(mt_feature_table *table, mt_feature_header *header, mt_error *err)
{
    const mt_paged_file *file = &table->file;
    MT_TRY(mt_paged_read(file, 0, sizeof *header, header, err));
    if (header->version != MT_FEATURE_VERSION)
        return mt_fail(err, MT_ERR_INPUT, "%s: has version %u; this mtrain reads version %d",
                       file->path, header->version, MT_FEATURE_VERSION);
    const double values = (double)header->height * header->width * header->channels;
    if (header->type > MT_STORED_BF16 || header->compressed > 1 || values < 1 ||
        values > MT_MAX_FEATURE_VALUES || header->rows > MT_MAX_FEATURE_ROWS ||
        header->index_bytes <= header->rows * sizeof(int64_t))
        return damaged(table, err);
    if (header->index_bytes > file->size || mt_feature_rows_offset(header) > file->size)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: cut short at byte %" PRIu64 ", in its list of images", file->path,
                       file->size);
    table->source.shape =
        (mt_feature_shape){(int)header->height, (int)header->width, (int)header->channels};
    table->format = mt_plain_row_format(table->source.shape, (mt_stored_type)header->type);
    table->offset = mt_feature_rows_offset(header);
    return MT_OK;
}

static mt_status take_index(mt_feature_table *table, const mt_feature_header *header, char *index,
                            mt_error *err)
{
    mt_feature_source *source = &table->source;
    const size_t id_bytes = header->rows * sizeof *source->ids;
    MT_TRY(mt_paged_read(&table->file, sizeof *header, header->index_bytes, index, err));
    const char *text = index + id_bytes, *end = index + header->index_bytes;
    if (header->hash != mt_feature_hash(header, index) || end[-1]) return damaged(table, err);
    if (!(source->ids = mt_alloc(id_bytes, 1, err)) || !(source->recipe = mt_strdup(text, err)))
        return MT_ERR_MEMORY;
    memcpy(source->ids, index, id_bytes);
    while ((text += strlen(text) + 1) < end)
        MT_TRY(mt_names_add(&source->names, text, strlen(text), err));
    return source->names.count == header->rows ? MT_OK : damaged(table, err);
}

static mt_status read_ends(mt_feature_table *table, const mt_feature_header *header, mt_error *err)
{
    const size_t bytes = header->rows * sizeof *table->ends;
    const size_t longest = ZSTD_compressBound(mt_row_bytes(&table->format));
    if (!(table->ends = mt_alloc(bytes, 1, err))) return MT_ERR_MEMORY;
    MT_TRY(mt_paged_read(&table->file, mt_feature_ends_offset(header), bytes, table->ends, err));
    for (size_t row = 0; row < header->rows; table->source.bytes = table->ends[row++])
        if (table->ends[row] <= table->source.bytes ||
            table->ends[row] - table->source.bytes > longest)
            return damaged(table, err);
    return MT_OK;
}

mt_status mt_open_own_features(const mt_feature_opening *opening, mt_feature_source **out,
                               mt_error *err)
{
    MT_TRY(mt_feature_table_open(opening->path, out, err));
    mt_feature_table *table = (mt_feature_table *)*out;
    mt_feature_header header;
    MT_TRY(read_header(table, &header, err));
    char *index = mt_alloc(header.index_bytes, 1, err);
    const mt_status status = index ? take_index(table, &header, index, err) : MT_ERR_MEMORY;
    free(index);
    MT_TRY(status);
    if (header.rows_done != header.rows)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: only %" PRIu64 " of its %u images are done; run the same mtrain "
                       "extract again to finish it",
                       opening->path, header.rows_done, header.rows);

    if (header.compressed)
        MT_TRY(read_ends(table, &header, err));
    else
        table->source.bytes = header.rows * mt_row_bytes(&table->format);
    const uint64_t whole = table->offset + table->source.bytes;
    if (table->file.size >= whole) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: cut short at byte %" PRIu64 " of %" PRIu64,
                   opening->path, table->file.size, whole);
}
