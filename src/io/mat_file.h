/* mat_file.h: MATLAB's files of versions 5 to 7, compressed or not, in either byte order.
 * Ownership: the file owns what its values point into, and borrows the path.
 * Threads: read-only once open. */
#ifndef MT_IO_MAT_FILE_H
#define MT_IO_MAT_FILE_H

#include "data/names.h"
#include "io/array.h"
#include "io/mapped_file.h"

enum { MT_MAT_MAX_VARIABLES = 1000000 };

typedef enum {
    MT_MAT_NUMBERS,
    MT_MAT_TEXT,
    MT_MAT_CELLS,
    MT_MAT_OTHER /* a struct, an object, or a sparse or complex matrix; it has only a name */
} mt_mat_kind;

typedef struct {
    mt_mat_kind kind;
    const char *name; /* no NUL follows */
    size_t name_length;
    mt_array array; /* all have a shape of two or more dimensions; numbers fit in `data` */
    const char *data;
    size_t bytes;
    const char *encoding; /* of text */
} mt_mat_value;

typedef struct {
    mt_mat_value value;
    char *inflated;
} mt_mat_variable;

typedef struct {
    const char *path;
    mt_mapped_file mapped;
    mt_mat_variable *variables;
    size_t count, capacity;
} mt_mat_file;

/* `start` has at least six bytes. */
bool mt_is_mat(const char *start);
/* Close it also after a failure. */
mt_status mt_mat_open(mt_mat_file *file, const char *path, mt_stop stop, mt_error *err);
/* Accepts a zeroed one. */
void mt_mat_close(mt_mat_file *file);

/* The variable of that name, or NULL. */
const mt_mat_value *mt_mat_find(const mt_mat_file *file, const char *name);
/* The values in a cell array, column after column, for free(). Another kind is an input error. */
mt_status mt_mat_cells(const mt_mat_file *file, const mt_mat_value *value, mt_mat_value **cells,
                       size_t *count, mt_error *err);
/* Adds, in UTF-8, each row of a text, or of the texts in a cell array. */
mt_status mt_mat_strings(const mt_mat_file *file, const mt_mat_value *value, mt_names *strings,
                         mt_error *err);

#endif
