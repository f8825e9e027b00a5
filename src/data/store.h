/* store.h: the images and objects of one split, in flat arrays.
 * Ownership: a store owns its arrays; mt_store_free releases them.
 * Threads: read-only after loading, so every worker and loader shares the one copy. */
#ifndef MT_DATA_STORE_H
#define MT_DATA_STORE_H

#include "base/error.h"
#include "base/text.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t id; /* as in the annotations, and in results files */
    char *name;
} mt_class;

typedef struct {
    /* As annotated, in doubles because metrics must match pycocotools: x, y, width, height. */
    double box[4];
    double area;
    int32_t class_index;
    bool crowd;      /* COCO's iscrowd or VOC's difficult: not trained on, ignored by metrics */
    bool id_is_zero; /* pycocotools scores a match with annotation 0 as a miss */
} mt_object;

typedef struct {
    int64_t id;
    uint32_t file_name; /* offset into the store's `strings` */
    int32_t width, height;
    uint32_t first_object, object_count; /* in file order */
    uint32_t split; /* offset into `strings` of its own split's name, or 0 if it has none */
} mt_image_record;

/* Where the sizes of images come from. */
typedef enum {
    MT_SIZING_LABELS,   /* and from the file, with a warning, where they lack one */
    MT_SIZING_FILES,    /* the format has no sizes */
    MT_SIZING_FRACTIONS /* likewise, and until they are known the boxes are fractions of them */
} mt_sizing;

typedef struct {
    char *split;             /* its name, such as "val" */
    char *image_folder;      /* file names are relative to it; NULL for the built-in set */
    mt_class *classes;       /* by rising id */
    mt_image_record *images; /* by rising id */
    mt_object *objects;
    char *strings;
    size_t class_count, image_count, object_count, string_bytes;
    mt_sizing sizing;
    /* NULL if no object has a mask. For each object 0, or 1 + the offset of its mask in `masks`. */
    size_t *mask_places;
    mt_text masks; /* as in packed_mask.h */
} mt_store;

/* Accepts NULL. */
void mt_store_free(mt_store *store);
/* Frees what the store holds, and not the struct. */
void mt_store_clear(mt_store *store);

size_t mt_store_bytes(const mt_store *store);
/* A hash of the classes, image names, sizes, objects and whatever masks were read; where the files
 * lie does not count. */
uint64_t mt_store_fingerprint(const mt_store *store);
const char *mt_store_file_name(const mt_store *store, size_t image);
/* The image's own split, or else the store's. */
const char *mt_store_split_of(const mt_store *store, size_t image);

/* NULL if the object has no mask of its own. */
const char *mt_store_packed_mask(const mt_store *store, size_t object);

/* For qsort and bsearch over anything that starts with an int64_t id. */
int mt_compare_ids(const void *a, const void *b);
/* The index of that id, or -1. */
ptrdiff_t mt_store_find_image(const mt_store *store, int64_t id);
ptrdiff_t mt_store_find_class(const mt_store *store, int64_t id);

/* Appends [{"id":1,"name":"cat"},...]. */
void mt_classes_json(mt_text *json, const mt_class *classes, size_t count);

/* For each of `classes`, the index of the store's class of the same name, or -1. */
mt_status mt_store_pair_classes(const mt_store *store, const mt_class *classes, size_t count,
                                int32_t *store_index, mt_error *err);
/* The same for a model's classes. Warns of objects whose class the model lacks; it is an input
 * error if the two have objects and classes but share no name. */
mt_status mt_store_match_classes(const mt_store *store, const mt_class *classes, size_t count,
                                 int32_t *store_index, const mt_log *log, mt_error *err);

#endif
