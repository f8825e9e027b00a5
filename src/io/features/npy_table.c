/* One .npy file with a row for each image, and a list of their names beside it. */
#include "base/memory.h"
#include "base/text.h"
#include "io/features/formats.h"
#include "io/npy.h"

/* In Fortran's order, as NumPy saves a transposed array, every row is spread over the file. */
typedef struct {
    mt_feature_source source;
    mt_npy npy;
    mt_row_format format;
} spread_source;

static mt_status read_spread(const mt_feature_source *source, size_t row,
                             mt_feature_scratch *scratch, float *out, mt_error *err)
{
    const spread_source *own = (const spread_source *)source;
    return mt_row_decode(&own->format, own->npy.array.data + row * own->format.number_bytes,
                         &scratch->floats, out, err);
}

static mt_status keep_spread(mt_feature_source *source, mt_error *err)
{
    if (source->kept_bytes == source->bytes) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: an array in Fortran's order must fit in memory, and it has %s; raise "
                   "data.features_mb, or save np.ascontiguousarray of it",
                   source->path, mt_bytes((double)source->bytes).text);
}

static void close_spread(mt_feature_source *source)
{
    mt_npy_free(&((spread_source *)source)->npy);
}

/* Takes over `npy` if it has to stay mapped. */
static mt_status make_source(const char *path, mt_npy *npy, const mt_row_format *format,
                             mt_feature_source **out, mt_error *err)
{
    static const mt_feature_reader spread = {NULL, read_spread, keep_spread, close_spread};
    const mt_array *whole = &npy->array.layout;
    if ((size_t)whole->strides[0] * format->number_bytes != mt_row_bytes(format)) {
        spread_source *own = mt_feature_source_create(sizeof *own, &spread, path, err);
        if (!own) return MT_ERR_MEMORY;
        own->npy = *npy;
        own->format = *format;
        *npy = (mt_npy){0};
        *out = &own->source;
        return MT_OK;
    }
    MT_TRY(mt_feature_table_open(path, out, err));
    mt_feature_table *table = (mt_feature_table *)*out;
    table->format = *format;
    table->offset = (uint64_t)(npy->array.data - npy->file.data);
    return MT_OK;
}

static mt_status open_rows(const mt_feature_opening *opening, mt_npy *npy, mt_feature_source **out,
                           mt_error *err)
{
    const char *path = opening->path;
    MT_TRY(mt_npy_read(path, opening->request->stop, npy, err));
    if (npy->array.layout.tensor.rank < 2)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: expected a row for each image; if this is one image's, give its folder",
                       path);
    const size_t rows = (size_t)npy->array.layout.tensor.shape[0];
    const mt_numpy_array first = mt_numpy_at(&npy->array, 0);
    mt_row_format format;
    MT_TRY(mt_row_format_of(path, &first.layout, opening->data->features_layout, &format, err));
    MT_TRY(make_source(path, npy, &format, out, err));
    (*out)->shape = mt_row_shape(&format);
    (*out)->bytes = rows * mt_row_bytes(&format);
    return mt_names_beside(*out, rows, opening->request->stop, err);
}

mt_status mt_open_npy_features(const mt_feature_opening *opening, mt_feature_source **out,
                               mt_error *err)
{
    mt_npy npy = {0};
    const mt_status status = open_rows(opening, &npy, out, err);
    mt_npy_free(&npy);
    return status;
}
