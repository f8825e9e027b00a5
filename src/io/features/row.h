/* row.h: how a file lays out one image's features, and their way to floats by height, width and
 * channel.
 * Threads: no shared state. */
#ifndef MT_IO_FEATURES_ROW_H
#define MT_IO_FEATURES_ROW_H

#include "base/config.h"
#include "data/features_source.h"
#include "io/array.h"

typedef struct {
    mt_array array; /* of rank 3, in that order whatever the strides */
    size_t number_bytes;
} mt_row_format;

/* `array` is one image's, in any order. Fails unless its type and shape are those of features;
 * `name` is for the message. */
mt_status mt_row_format_of(const char *name, const mt_array *array, mt_feature_layout layout,
                           mt_row_format *format, mt_error *err);
/* As our own file has them. */
mt_row_format mt_plain_row_format(mt_feature_shape shape, mt_stored_type type);

mt_feature_shape mt_row_shape(const mt_row_format *format);
/* Of its numbers alone. */
size_t mt_row_bytes(const mt_row_format *format);
/* Whether its bytes are the floats already. */
bool mt_row_is_floats(const mt_row_format *format);

/* `data` need not be aligned. */
mt_status mt_row_decode(const mt_row_format *format, const void *data, mt_feature_buffer *scratch,
                        float *out, mt_error *err);
/* False if a value is not finite in that type. */
bool mt_row_encode(const float *values, size_t count, mt_stored_type type, void *out);

#endif
