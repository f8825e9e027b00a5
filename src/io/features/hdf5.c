/* An HDF5 array with a row for each image. The library only finds a plain array, which is then
 * mapped like our own file. One in chunks, compressed or not, is read through the library. */
#include "base/log.h"
#include "base/memory.h"
#include "io/features/formats.h"
#include "io/features/hdf5_library.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { READ_ONLY = 0 /* H5F_ACC_RDONLY, whose macro calls the library */ };
enum { CHUNK_CACHE_BYTES = 64 << 20, CHUNK_CACHE_SLOTS = 10007, MOST_ARRAYS = 1000 };

typedef struct {
    hid_t id, type, space;
    H5T_class_t kind;
    mt_array layout; /* without a dtype if NumPy has none such */
    size_t item_bytes;
} dataset;

typedef struct {
    mt_feature_source source;
    mt_hdf5 h;
    hid_t file;
    dataset rows;
    mt_row_format format;
    mt_paged_file pages;
} hdf5_source;

static const char *dtype_of(const mt_hdf5 *h, const dataset *d)
{
    static const char *const names[][3] = {
        {"U8", "I8", NULL}, {"U16", "I16", "F16"}, {"U32", "I32", "F32"}, {"U64", "I64", "F64"}};
    for (size_t i = 0; i < MT_COUNT(names); i++) {
        if (d->item_bytes != 1U << i) continue;
        if (d->kind == H5T_INTEGER) return names[i][h->H5Tget_sign(d->type) != H5T_SGN_NONE];
        if (d->kind == H5T_FLOAT)
            return d->item_bytes == 2 && h->H5Tget_ebias(d->type) == 127 ? "BF16" : names[i][2];
    }
    return NULL;
}

static void close_dataset(const mt_hdf5 *h, dataset *d)
{
    mt_hdf5_close(h, d->space);
    mt_hdf5_close(h, d->type);
    mt_hdf5_close(h, d->id);
    *d = (dataset){0};
}

/* False if the file has no such array. Close it in either case. */
static bool open_dataset(const hdf5_source *own, const char *name, hid_t access, dataset *d)
{
    const mt_hdf5 *h = &own->h;
    *d = (dataset){.id = h->H5Dopen2(own->file, name, access)};
    if (d->id < 0 || (d->type = h->H5Dget_type(d->id)) < 0 ||
        (d->space = h->H5Dget_space(d->id)) < 0)
        return false;
    mt_file_tensor *tensor = &d->layout.tensor;
    hsize_t sides[MT_FILE_MAX_RANK];
    tensor->rank = h->H5Sget_simple_extent_ndims(d->space);
    if (tensor->rank < 1 || tensor->rank > MT_FILE_MAX_RANK) return false;
    h->H5Sget_simple_extent_dims(d->space, sides, NULL);
    for (int i = 0; i < tensor->rank; i++)
        tensor->shape[i] = (int64_t)sides[i];
    mt_array_pack(&d->layout, false);
    d->kind = h->H5Tget_class(d->type);
    d->item_bytes = h->H5Tget_size(d->type);
    d->layout.big_endian = h->H5Tget_order(d->type) == H5T_ORDER_BE;
    tensor->dtype = dtype_of(h, d);
    return true;
}

/* Those at the top of the file that have more than one number for an image. */
static mt_status list_arrays(const hdf5_source *own, mt_names *arrays, mt_error *err)
{
    const mt_hdf5 *h = &own->h;
    H5G_info_t top;
    if (h->H5Gget_info(own->file, &top) < 0) return mt_hdf5_failure(h, own->source.path, err);
    for (hsize_t i = 0; i < top.nlinks && i < MOST_ARRAYS; i++) {
        char name[MT_NAME_MAX];
        dataset d;
        if (h->H5Lget_name_by_idx(own->file, ".", H5_INDEX_NAME, H5_ITER_INC, i, name, sizeof name,
                                  H5P_DEFAULT) < 0)
            return mt_hdf5_failure(h, own->source.path, err);
        const bool rows = open_dataset(own, name, H5P_DEFAULT, &d) && d.layout.tensor.rank > 1;
        close_dataset(h, &d);
        if (rows) MT_TRY(mt_names_add(arrays, name, strlen(name), err));
    }
    return MT_OK;
}

static bool open_rows(hdf5_source *own, const char *name)
{
    const mt_hdf5 *h = &own->h;
    const hid_t access = h->H5Pcreate(h->dataset_access);
    h->H5Pset_chunk_cache(access, CHUNK_CACHE_SLOTS, CHUNK_CACHE_BYTES, 1);
    close_dataset(h, &own->rows);
    const bool found = open_dataset(own, name, access, &own->rows);
    mt_hdf5_close(h, access);
    return found;
}

/* `place` gets the file's and the array's name. */
static mt_status find_rows(hdf5_source *own, const mt_feature_opening *opening,
                           char place[MT_PATH_MAX], mt_error *err)
{
    const char *name = opening->data->features_array, *path = opening->path;
    /* One that is asked for may lie within a group. */
    if (*name && open_rows(own, name)) return mt_path(place, err, "%s: %s", path, name);
    mt_names arrays = {0};
    mt_status status = list_arrays(own, &arrays, err);
    if (status == MT_OK) status = mt_choose_array(opening, path, &arrays, &name, err);
    if (status == MT_OK) status = mt_path(place, err, "%s: %s", path, name);
    if (status == MT_OK && !open_rows(own, name)) status = mt_hdf5_failure(&own->h, place, err);
    mt_names_free(&arrays);
    return status;
}

static mt_status add_loose_strings(hdf5_source *own, char **strings, size_t count, mt_error *err)
{
    mt_status status = MT_OK;
    for (size_t i = 0; i < count; i++) {
        if (status == MT_OK)
            status =
                mt_add_listed_name(&own->source.names, strings[i] ? strings[i] : (char[]){""}, err);
        own->h.H5free_memory(strings[i]);
    }
    return status;
}

static mt_status read_names(hdf5_source *own, const dataset *d, const char *name, size_t rows,
                            mt_error *err)
{
    const mt_hdf5 *h = &own->h;
    char place[MT_PATH_MAX];
    MT_TRY(mt_path(place, err, "%s: %s", own->source.path, name));
    const bool strings = d->kind == H5T_STRING;
    if ((size_t)d->layout.tensor.shape[0] != rows ||
        mt_file_tensor_elements(&d->layout.tensor) != rows || d->item_bytes > MT_PATH_MAX ||
        (!strings && !d->layout.tensor.dtype))
        return mt_fail(err, MT_ERR_INPUT, "%s: expected %zu names or ids, one for each row", place,
                       rows);
    void *items = mt_alloc(rows, d->item_bytes, err);
    if (!items) return MT_ERR_MEMORY;
    const mt_numpy_array array = {strings ? MT_NUMPY_BYTES : MT_NUMPY_NUMBERS, d->layout,
                                  d->item_bytes, .data = items};
    const mt_status status = h->H5Dread(d->id, d->type, H5S_ALL, H5S_ALL, H5P_DEFAULT, items) < 0
                                 ? mt_hdf5_failure(h, place, err)
                             : strings && h->H5Tis_variable_str(d->type) > 0
                                 ? add_loose_strings(own, (char **)items, rows, err)
                                 : mt_add_array_names(&own->source.names, &array, place, err);
    free(items);
    return status;
}

static mt_status name_rows(hdf5_source *own, size_t rows, mt_stop stop, mt_error *err)
{
    static const char *const usual[] = {"names", "image_names", "ids", "image_ids", "image_id"};
    for (size_t i = 0; i < MT_COUNT(usual); i++) {
        dataset d;
        const bool found = open_dataset(own, usual[i], H5P_DEFAULT, &d);
        const mt_status status = found ? read_names(own, &d, usual[i], rows, err) : MT_OK;
        close_dataset(&own->h, &d);
        if (found) return status;
    }
    return mt_names_beside(&own->source, rows, stop, err);
}

/* Within the library. The numbers stay as they are stored. */
static mt_status fetch(const hdf5_source *own, size_t row, mt_feature_buffer *room, mt_error *err)
{
    const mt_hdf5 *h = &own->h;
    const dataset *d = &own->rows;
    MT_TRY(mt_reserve(&room->memory, &room->capacity, mt_row_bytes(&own->format), 1, err));
    hsize_t start[MT_FILE_MAX_RANK] = {row}, sides[MT_FILE_MAX_RANK] = {1};
    for (int i = 1; i < d->layout.tensor.rank; i++)
        sides[i] = (hsize_t)d->layout.tensor.shape[i];
    const hid_t one = h->H5Screate_simple(d->layout.tensor.rank, sides, NULL);
    const bool read =
        one >= 0 &&
        h->H5Sselect_hyperslab(d->space, H5S_SELECT_SET, start, NULL, sides, NULL) >= 0 &&
        h->H5Dread(d->id, d->type, one, d->space, H5P_DEFAULT, room->memory) >= 0;
    const mt_status status = read ? MT_OK : mt_hdf5_failure(h, own->source.path, err);
    mt_hdf5_close(h, one);
    return status;
}

static mt_status read_row(const mt_feature_source *source, size_t row, mt_feature_scratch *scratch,
                          float *out, mt_error *err)
{
    const hdf5_source *own = (const hdf5_source *)source;
    mt_hdf5_enter(&own->h);
    const mt_status status = fetch(own, row, &scratch->stored, err);
    mt_hdf5_leave();
    if (source->kept_bytes < source->bytes)
        mt_paged_drop(&own->pages, source->kept_bytes, own->pages.size - source->kept_bytes);
    MT_TRY(status);
    return mt_row_decode(&own->format, scratch->stored.memory, &scratch->floats, out, err);
}

static void close_file(mt_feature_source *source)
{
    hdf5_source *own = (hdf5_source *)source;
    mt_paged_close(&own->pages);
    if (own->file <= 0) return;
    mt_hdf5_enter(&own->h);
    close_dataset(&own->h, &own->rows);
    mt_hdf5_close(&own->h, own->file);
    mt_hdf5_leave();
}

/* The first row shows a filter that the library lacks. */
static mt_status try_chunks(hdf5_source *own, const char *place, const mt_log *log, mt_error *err)
{
    void *fd = NULL;
    if (own->h.H5Fget_vfd_handle(own->file, H5P_DEFAULT, &fd) >= 0 && fd)
        posix_fadvise(*(const int *)fd, 0, 0, POSIX_FADV_RANDOM);
    own->source.bytes = own->pages.size;
    mt_feature_buffer room = {0};
    const mt_status status = fetch(own, 0, &room, err);
    free(room.memory);
    if (status == MT_OK)
        mt_info(log,
                "%s is in chunks, which one thread reads at a time; mtrain extract "
                "--features converts it to a faster file",
                place);
    return status;
}

/* The array may be a link into another file. */
static bool is_here(const hdf5_source *own)
{
    char holder[MT_PATH_MAX];
    return own->h.H5Fget_name(own->rows.id, holder, sizeof holder) > 0 &&
           strcmp(holder, own->source.path) == 0;
}

/* Within the library. `*offset` is HADDR_UNDEF unless the array is plain. */
static mt_status inspect(hdf5_source *own, const mt_feature_opening *opening, haddr_t *offset,
                         mt_error *err)
{
    const mt_hdf5 *h = &own->h;
    char place[MT_PATH_MAX];
    if ((own->file = h->H5Fopen(opening->path, READ_ONLY, H5P_DEFAULT)) < 0)
        return mt_hdf5_failure(h, opening->path, err);
    MT_TRY(find_rows(own, opening, place, err));
    const mt_numpy_array whole = {.layout = own->rows.layout}, first = mt_numpy_at(&whole, 0);
    const size_t rows = (size_t)whole.layout.tensor.shape[0];
    MT_TRY(
        mt_row_format_of(place, &first.layout, opening->data->features_layout, &own->format, err));
    if (rows < 1 || rows > MT_MAX_FEATURE_ROWS)
        return mt_fail(err, MT_ERR_INPUT, "%s: it has %zu rows; expected 1 to %d", place, rows,
                       MT_MAX_FEATURE_ROWS);
    own->source.shape = mt_row_shape(&own->format);
    own->source.bytes = rows * mt_row_bytes(&own->format);
    MT_TRY(name_rows(own, rows, opening->request->stop, err));

    if (is_here(own)) *offset = h->H5Dget_offset(own->rows.id);
    if (h->H5Dget_storage_size(own->rows.id) != own->source.bytes) *offset = HADDR_UNDEF;
    return *offset == HADDR_UNDEF ? try_chunks(own, place, opening->request->log, err) : MT_OK;
}

static mt_status become_table(hdf5_source *own, uint64_t offset, mt_feature_source **out,
                              mt_error *err)
{
    mt_feature_source *found = &own->source;
    if (offset > own->pages.size || found->bytes > own->pages.size - offset)
        return mt_fail(err, MT_ERR_INPUT, "%s: the file is cut short, before its array ends",
                       found->path);
    MT_TRY(mt_feature_table_open(found->path, out, err));
    mt_feature_table *table = (mt_feature_table *)*out;
    table->format = own->format;
    table->offset = offset;
    table->source.shape = found->shape;
    table->source.bytes = found->bytes;
    table->source.names = found->names;
    found->names = (mt_names){0};
    return MT_OK;
}

mt_status mt_open_hdf5_features(const mt_feature_opening *opening, mt_feature_source **out,
                                mt_error *err)
{
    static const mt_feature_reader reader = {.read = read_row, .close = close_file};
    hdf5_source *own = mt_feature_source_create(sizeof *own, &reader, opening->path, err);
    if (!own) return MT_ERR_MEMORY;
    *out = &own->source;
    MT_TRY(mt_paged_open(&own->pages, own->source.path, err));
    MT_TRY(mt_hdf5_load(&own->h, opening->path, err));
    haddr_t offset = HADDR_UNDEF;
    mt_hdf5_enter(&own->h);
    mt_status status = inspect(own, opening, &offset, err);
    mt_hdf5_leave();
    if (status != MT_OK || offset == HADDR_UNDEF) return status;
    *out = NULL;
    status = become_table(own, offset, out, err);
    mt_feature_source_free(&own->source);
    return status;
}
