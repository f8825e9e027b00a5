/* pickle.h: reads Python's pickles, protocols 0 to 5, as a tree of data. Nothing is imported or
 * called: where Python would call something, the tree has an inert record of the call.
 * Values may be shared, and may hold themselves, so a walk must note where it has been.
 * Ownership: the pickle owns its values. Their text lies in the caller's buffer.
 * Threads: read-only once parsed. */
#ifndef MT_IO_PICKLE_H
#define MT_IO_PICKLE_H

#include "base/stop.h"
#include "io/numpy_array.h"

/* Of values, items of containers, and memo entries together. */
enum { MT_PICKLE_MAX_VALUES = 30000000 };

typedef enum {
    MT_PICKLE_NONE,
    MT_PICKLE_INTEGER, /* also a bool; beyond 64 bits, the lowest 64 */
    MT_PICKLE_REAL,
    MT_PICKLE_TEXT,      /* UTF-8 */
    MT_PICKLE_BYTES,     /* also Python 2's str */
    MT_PICKLE_LIST,      /* also a tuple or a set */
    MT_PICKLE_DICT,      /* its items are keys and values in turn */
    MT_PICKLE_GLOBAL,    /* the name of a class or function */
    MT_PICKLE_OBJECT,    /* a call; if it makes a kind of dictionary, it has items as one has */
    MT_PICKLE_PERSISTENT /* a reference to data outside the pickle */
} mt_pickle_kind;

typedef struct mt_pickle_value mt_pickle_value;
struct mt_pickle_value {
    mt_pickle_kind kind;
    uint32_t number; /* below the pickle's `count` */
    union {
        int64_t integer;
        double real;
        struct {
            char *bytes; /* no NUL follows */
            size_t length;
        };
        struct {
            const mt_pickle_value *module, *name;
        };
        struct {
            const mt_pickle_value *callable, *arguments, *state; /* `state` may be NULL */
        };
        const mt_pickle_value *id;
    };
    mt_pickle_value **items;
    uint32_t count, capacity;
};

typedef struct {
    const mt_pickle_value *root;
    size_t count; /* of values */
    mt_pickle_value **blocks;
    size_t block_capacity;
} mt_pickle;

/* Parses the pickle at `data + *offset` and moves `*offset` past it. Escaped text is decoded in
 * place. `name` is for messages. Free the pickle also after a failure. */
mt_status mt_pickle_parse(const char *name, char *data, size_t size, size_t *offset, mt_stop stop,
                          mt_pickle *pickle, mt_error *err);
void mt_pickle_free(mt_pickle *pickle);
/* By its number. */
const mt_pickle_value *mt_pickle_at(const mt_pickle *pickle, size_t number);

/* These take NULL for a value, and give NULL or false for one of another kind. */

bool mt_pickle_is_string(const mt_pickle_value *value);
bool mt_pickle_equals(const mt_pickle_value *value, const char *text);
bool mt_pickle_integer(const mt_pickle_value *value, int64_t *out);
/* Of a list. */
const mt_pickle_value *mt_pickle_item(const mt_pickle_value *list, size_t index);
/* Of a dictionary. */
const mt_pickle_value *mt_pickle_get(const mt_pickle_value *dict, const char *key);
/* The arguments, if it is a call of `name` from `package` or any module within that. */
const mt_pickle_value *mt_pickle_call_of(const mt_pickle_value *value, const char *package,
                                         const char *name);
/* A list of at most MT_FILE_MAX_RANK integers. */
bool mt_pickle_shape(const mt_pickle_value *list, int64_t numbers[MT_FILE_MAX_RANK], int *count);

/* pickle_numpy.c. A NumPy array of numbers, with no name. It fits in `*data`. */
bool mt_pickle_array(const mt_pickle_value *value, mt_array *array, const void **data);
/* One of any kind that we read. A scalar of NumPy's is one with no dimensions. */
bool mt_pickle_numpy(const mt_pickle_value *value, mt_numpy_array *array);

#endif
