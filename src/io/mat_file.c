/* A file is a header and then elements, each a type, a length and that many bytes. A matrix is an
 * element that holds others: flags, shape, name and contents. */
#include "io/mat_file.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "base/poll.h"

#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

enum { HEADER_BYTES = 128, VERSION_AT = 124, TAG_BYTES = 8 };
enum { VERSION_5 = 0x100, VERSION_HDF5 = 0x200 };
enum { TYPE_MATRIX = 14, TYPE_COMPRESSED = 15, TYPE_COUNT = 19 };
enum { CLASS_CELL = 1, CLASS_CHAR = 4, CLASS_DOUBLE = 6, CLASS_UINT64 = 15, CLASS_OPAQUE = 17 };
enum { FLAG_COMPLEX = 0x800 };
enum { PIECE = 1 << 24, BEST_DEFLATE_RATIO = 1032 };

static const struct {
    const char *dtype, *encodings[2]; /* little-endian, then big-endian */
} types[TYPE_COUNT] = {
    [1] = {"I8", {"LATIN1", "LATIN1"}},
    [2] = {"U8", {"LATIN1", "LATIN1"}},
    [3] = {.dtype = "I16"},
    [4] = {"U16", {"UTF-16LE", "UTF-16BE"}},
    [5] = {.dtype = "I32"},
    [6] = {.dtype = "U32"},
    [7] = {.dtype = "F32"},
    [9] = {.dtype = "F64"},
    [12] = {.dtype = "I64"},
    [13] = {.dtype = "U64"},
    [16] = {NULL, {"UTF-8", "UTF-8"}},
    [17] = {NULL, {"UTF-16LE", "UTF-16BE"}},
    [18] = {NULL, {"UTF-32LE", "UTF-32BE"}},
};

/* An element's contents, and a cursor over them. */
typedef struct {
    uint32_t type;
    const char *data;
    size_t bytes;
    bool big_endian;
} element;

static mt_status damaged(const char *cause, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "the file is damaged: %s", cause);
}

static uint32_t word_at(const element *e, size_t index)
{
    uint32_t word;
    memcpy(&word, e->data + index * sizeof word, sizeof word);
    return e->big_endian ? __builtin_bswap32(word) : word;
}

static mt_status take_element(element *from, element *out, mt_error *err)
{
    if (from->bytes < TAG_BYTES) return mt_fail(err, MT_ERR_INPUT, "the file is cut short");
    const uint32_t first = word_at(from, 0);
    size_t used = TAG_BYTES;
    if (first >> 16) { /* up to four bytes share the tag */
        *out = (element){first & 0xffff, from->data + 4, first >> 16, from->big_endian};
        if (out->bytes > 4) return damaged("a short element is too long", err);
    } else {
        *out = (element){first, from->data + TAG_BYTES, word_at(from, 1), from->big_endian};
        if (out->bytes > from->bytes - TAG_BYTES)
            return mt_fail(err, MT_ERR_INPUT, "the file is cut short");
        used += first == TYPE_COMPRESSED ? out->bytes : mt_round_up(out->bytes, TAG_BYTES);
        if (used > from->bytes) used = from->bytes;
    }
    from->data += used;
    from->bytes -= used;
    return MT_OK;
}

/* False if it has too many dimensions. */
static bool read_shape(const element *sides, mt_array *array)
{
    const size_t rank = sides->bytes / sizeof(int32_t);
    if (rank < 2 || rank > MT_FILE_MAX_RANK) return false;
    array->tensor.rank = (int)rank;
    for (size_t i = 0; i < rank; i++)
        array->tensor.shape[i] = word_at(sides, i);
    mt_array_pack(array, true);
    return true;
}

static mt_status read_contents(element *matrix, bool text, mt_mat_value *value, mt_error *err)
{
    element contents;
    MT_TRY(take_element(matrix, &contents, err));
    value->kind = text ? MT_MAT_TEXT : MT_MAT_NUMBERS;
    value->data = contents.data;
    value->bytes = contents.bytes;
    const uint32_t type = contents.type < TYPE_COUNT ? contents.type : 0;
    if (text) {
        value->encoding = types[type].encodings[contents.big_endian];
        return value->encoding ? MT_OK : damaged("a text has no known encoding", err);
    }
    /* Whole numbers are stored in the smallest type that holds them, whatever their class. */
    value->array.tensor.dtype = types[type].dtype;
    if (types[type].dtype && mt_array_fits(&value->array, contents.bytes)) return MT_OK;
    return damaged("a matrix lacks its numbers", err);
}

static mt_status read_matrix(element matrix, mt_mat_value *value, mt_error *err)
{
    *value = (mt_mat_value){
        .name = "",
        .array = {.tensor = {.dtype = "F64", .rank = 2}, .big_endian = matrix.big_endian}};
    if (matrix.type != TYPE_MATRIX) return damaged("expected a matrix", err);
    if (matrix.bytes == 0) return MT_OK; /* a cell that was never set */

    element flags, sides = {0}, name;
    MT_TRY(take_element(&matrix, &flags, err));
    if (flags.bytes < sizeof(uint32_t)) return damaged("a matrix has no class", err);
    const uint32_t bits = word_at(&flags, 0), class = bits & 0xff;
    if (class != CLASS_OPAQUE) MT_TRY(take_element(&matrix, &sides, err));
    MT_TRY(take_element(&matrix, &name, err));
    value->name = name.data;
    value->name_length = name.bytes;
    value->kind = MT_MAT_OTHER;
    if (!read_shape(&sides, &value->array) || bits & FLAG_COMPLEX) return MT_OK;
    if (class == CLASS_CHAR || (class >= CLASS_DOUBLE && class <= CLASS_UINT64))
        return read_contents(&matrix, class == CLASS_CHAR, value, err);
    if (class == CLASS_CELL) value->kind = MT_MAT_CELLS;
    value->data = matrix.data;
    value->bytes = matrix.bytes;
    return MT_OK;
}

/* Stops early only at the end of the stream. */
static mt_status inflate_into(z_stream *stream, char *out, size_t *bytes, mt_stop stop,
                              mt_error *err)
{
    size_t done = 0;
    for (int result = Z_OK; done < *bytes && result != Z_STREAM_END;) {
        MT_TRY(mt_poll(stop, err));
        stream->next_out = (Bytef *)out + done;
        stream->avail_out = *bytes - done < PIECE ? (uInt)(*bytes - done) : PIECE;
        result = inflate(stream, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR) return mt_fail(err, MT_ERR_MEMORY, "out of memory for zlib");
        if (result != Z_OK && result != Z_STREAM_END)
            return damaged(stream->msg ? stream->msg : "a compressed variable ends early", err);
        done = (size_t)((char *)stream->next_out - out);
    }
    *bytes = done;
    return MT_OK;
}

/* Replaces a compressed element by the one inside. */
static mt_status inflate_element(z_stream *stream, element *e, char **inflated, mt_stop stop,
                                 mt_error *err)
{
    char tag_bytes[TAG_BYTES] = {0};
    const element tag = {.data = tag_bytes, .big_endian = e->big_endian};
    MT_TRY(inflate_into(stream, tag_bytes, &(size_t){TAG_BYTES}, stop, err));
    const size_t claimed = word_at(&tag, 1);
    if (claimed / BEST_DEFLATE_RATIO > e->bytes)
        return damaged("a variable claims more than it can hold", err);
    /* The spare room lets zlib reach the checksum. */
    size_t bytes = claimed + TAG_BYTES;
    if (!(*inflated = mt_alloc(bytes, 1, err))) return MT_ERR_MEMORY;
    MT_TRY(inflate_into(stream, *inflated, &bytes, stop, err));
    *e = (element){word_at(&tag, 0), *inflated, bytes < claimed ? bytes : claimed, e->big_endian};
    return MT_OK;
}

static mt_status read_variable(mt_mat_file *file, element *rest, mt_stop stop, mt_error *err)
{
    if (file->count == MT_MAT_MAX_VARIABLES)
        return mt_fail(err, MT_ERR_INPUT, "past the limit of %d variables", MT_MAT_MAX_VARIABLES);
    MT_TRY(mt_poll(stop, err));
    MT_TRY(mt_reserve(&file->variables, &file->capacity, file->count + 1, sizeof *file->variables,
                      err));
    mt_mat_variable *variable = &file->variables[file->count++];
    *variable = (mt_mat_variable){0};
    element e;
    MT_TRY(take_element(rest, &e, err));
    if (e.type == TYPE_COMPRESSED) {
        z_stream stream = {.next_in = (const Bytef *)e.data, .avail_in = (uInt)e.bytes};
        if (inflateInit(&stream) != Z_OK)
            return mt_fail(err, MT_ERR_MEMORY, "out of memory for zlib");
        const mt_status status = inflate_element(&stream, &e, &variable->inflated, stop, err);
        inflateEnd(&stream);
        MT_TRY(status);
    }
    return read_matrix(e, &variable->value, err);
}

bool mt_is_mat(const char *start)
{
    return memcmp(start, "MATLAB", strlen("MATLAB")) == 0;
}

static mt_status read_header(const mt_mat_file *file, element *rest, mt_error *err)
{
    const mt_mapped_file *whole = &file->mapped;
    const char *mark = whole->size < HEADER_BYTES ? "...." : whole->data + VERSION_AT;
    const bool big_endian = memcmp(mark + 2, "MI", 2) == 0;
    const int version = (unsigned char)mark[!big_endian] << 8 | (unsigned char)mark[big_endian];
    if ((!big_endian && memcmp(mark + 2, "IM", 2) != 0) || version != VERSION_5)
        return mt_fail(err, MT_ERR_INPUT, "%s: %s; save it with -v7", file->path,
                       version == VERSION_HDF5 ? "a MATLAB 7.3 file, which mtrain does not read"
                                               : "not a MATLAB file of version 5 to 7");
    *rest = (element){0, whole->data + HEADER_BYTES, whole->size - HEADER_BYTES, big_endian};
    return MT_OK;
}

mt_status mt_mat_open(mt_mat_file *file, const char *path, mt_stop stop, mt_error *err)
{
    *file = (mt_mat_file){.path = path};
    element rest;
    MT_TRY(mt_map_file(path, false, &file->mapped, err));
    MT_TRY(read_header(file, &rest, err));
    while (rest.bytes > 0) {
        const size_t place = file->mapped.size - rest.bytes;
        const mt_status status = read_variable(file, &rest, stop, err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s: variable at byte %zu", path, place);
        MT_TRY(status);
    }
    return MT_OK;
}

void mt_mat_close(mt_mat_file *file)
{
    for (size_t i = 0; i < file->count; i++)
        free(file->variables[i].inflated);
    free(file->variables);
    mt_unmap_file(&file->mapped);
    *file = (mt_mat_file){0};
}

const mt_mat_value *mt_mat_find(const mt_mat_file *file, const char *name)
{
    for (size_t i = 0; i < file->count; i++) {
        const mt_mat_value *value = &file->variables[i].value;
        if (value->name_length == strlen(name) && memcmp(value->name, name, strlen(name)) == 0)
            return value;
    }
    return NULL;
}

static mt_status about(const mt_mat_file *file, const mt_mat_value *value, mt_status status,
                       mt_error *err)
{
    if (status == MT_ERR_INPUT)
        mt_error_prefix(err, "%s: %.*s%s", file->path,
                        value->name_length < 64 ? (int)value->name_length : 64, value->name,
                        value->name_length ? "" : "a cell");
    return status;
}

static mt_status read_cells(const mt_mat_value *value, mt_mat_value **cells, size_t *count,
                            mt_error *err)
{
    if (value->kind != MT_MAT_CELLS) return mt_fail(err, MT_ERR_INPUT, "expected a cell array");
    if (!mt_array_fits(&value->array, value->bytes)) /* as doubles, which are as long as tags */
        return damaged("a cell array lacks its cells", err);
    *count = mt_file_tensor_elements(&value->array.tensor);
    if (!(*cells = mt_alloc(*count, sizeof **cells, err))) return MT_ERR_MEMORY;
    element rest = {0, value->data, value->bytes, value->array.big_endian}, cell;
    for (size_t i = 0; i < *count; i++) {
        MT_TRY(take_element(&rest, &cell, err));
        MT_TRY(read_matrix(cell, &(*cells)[i], err));
    }
    return MT_OK;
}

mt_status mt_mat_cells(const mt_mat_file *file, const mt_mat_value *value, mt_mat_value **cells,
                       size_t *count, mt_error *err)
{
    *cells = NULL;
    const mt_status status = read_cells(value, cells, count, err);
    if (status != MT_OK) {
        free(*cells);
        *cells = NULL;
        *count = 0;
    }
    return about(file, value, status, err);
}

/* `text` goes down the columns, and rows are padded with spaces. */
static mt_status add_rows(const char *text, size_t length, size_t rows, mt_names *strings,
                          mt_error *err)
{
    if (rows <= 1 || rows > length) return mt_names_add(strings, text, length, err);
    mt_text *lines = mt_alloc(rows, sizeof *lines, err);
    if (!lines) return MT_ERR_MEMORY;
    for (size_t at = 0, i = 0, step; at < length; at += step, i++) {
        if (!(step = mt_utf8_length(text + at))) step = 1;
        mt_text_append(&lines[i % rows], text + at, step);
    }
    mt_status status = MT_OK;
    for (mt_text *line = lines; line < lines + rows; line++) {
        if (status == MT_OK) status = mt_text_check(line, err);
        while (line->length && line->data[line->length - 1] == ' ')
            line->length--;
        if (status == MT_OK)
            status = mt_names_add(strings, mt_text_string(line), line->length, err);
        mt_text_free(line);
    }
    free(lines);
    return status;
}

static mt_status add_text(const mt_mat_value *value, mt_names *strings, mt_error *err)
{
    if (value->kind != MT_MAT_TEXT) return mt_fail(err, MT_ERR_INPUT, "expected text");
    size_t length = value->bytes;
    char *text = mt_alloc(length + 1, 1, err);
    if (!text) return MT_ERR_MEMORY;
    memcpy(text, value->data, length);
    mt_status status = mt_convert_to_utf8("a text", value->encoding, &text, &length, err);
    if (status == MT_OK)
        status = add_rows(text, length, (size_t)value->array.tensor.shape[0], strings, err);
    free(text);
    return status;
}

mt_status mt_mat_strings(const mt_mat_file *file, const mt_mat_value *value, mt_names *strings,
                         mt_error *err)
{
    if (value->kind != MT_MAT_CELLS) return about(file, value, add_text(value, strings, err), err);
    mt_mat_value *cells;
    size_t count;
    MT_TRY(mt_mat_cells(file, value, &cells, &count, err));
    mt_status status = MT_OK;
    for (size_t i = 0; i < count && status == MT_OK; i++)
        status = add_text(&cells[i], strings, err);
    free(cells);
    return about(file, value, status, err);
}
