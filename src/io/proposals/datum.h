/* datum.h: a Python value, such that lists and NumPy's arrays can be taken apart in one way.
 * Ownership: it points into what it was read from. Messages leave out the place.
 * Threads: no shared state. */
#ifndef MT_IO_PROPOSALS_DATUM_H
#define MT_IO_PROPOSALS_DATUM_H

#include "io/pickle.h"
#include "io/proposals/rows.h"

/* A zeroed one is absent. */
typedef struct {
    const mt_pickle_value *value; /* anything but an array */
    bool is_array;
    mt_numpy_array array;
} mt_datum;

/* Accepts NULL. */
mt_datum mt_datum_of(const mt_pickle_value *value);
mt_datum mt_datum_of_array(const mt_numpy_array *array);

bool mt_datum_present(const mt_datum *datum);
/* False unless it is a list, or an array with a dimension. */
bool mt_datum_length(const mt_datum *datum, size_t *length);
/* `index` is below that. */
mt_datum mt_datum_item(const mt_datum *datum, size_t index);
bool mt_datum_integer(const mt_datum *datum, int64_t *value);
/* Whether it is one image's boxes, and not a list of such. */
bool mt_datum_is_matrix(const mt_datum *datum);

/* Replaces `key` by a name or a whole number, and for a name sets `*has_text`. */
mt_status mt_datum_key(const mt_datum *datum, mt_text *key, bool *has_text, mt_error *err);
/* Fills the empty rows. `scores` may be absent. */
mt_status mt_datum_rows(const mt_datum *boxes, const mt_datum *scores, mt_rows *rows,
                        mt_error *err);

#endif
