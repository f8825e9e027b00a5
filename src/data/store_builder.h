/* store_builder.h: collects classes, images and objects in any order and makes a store of them.
 * Ownership: a zeroed builder is empty. Strings are copied. Call mt_builder_free in every case.
 * Threads: one thread per builder. */
#ifndef MT_DATA_STORE_BUILDER_H
#define MT_DATA_STORE_BUILDER_H

#include "base/stop.h"
#include "data/polygons.h"
#include "data/problems.h"
#include "data/store.h"

enum { MT_MAX_CLASSES = 100000, MT_MAX_IMAGES = 100000000, MT_MAX_OBJECTS = 1000000000 };

typedef struct {
    int64_t image_id, class_id;
} mt_object_link;

typedef struct {
    mt_stop stop;          /* polled by the readers and at the finish */
    mt_problems *problems; /* or NULL; while it collects, the finish goes on past bad ids */
    const char *source;    /* the labels' path, for those problems */
    bool masks;            /* whether readers are to give them */
    mt_store store;        /* in the order added */
    mt_object_link *links; /* one per object */
    bool named_classes;
    uint32_t last_split; /* as in mt_image_record */
    size_t class_capacity, image_capacity, object_capacity, link_capacity, string_capacity;
    size_t mask_capacity;
} mt_builder;

mt_status mt_builder_add_class(mt_builder *builder, int64_t id, const char *name, mt_error *err);
mt_status mt_builder_add_image(mt_builder *builder, int64_t id, const char *file_name, int width,
                               int height, mt_error *err);
/* Puts the image that was added last in a split of its own, for files that hold several. */
mt_status mt_builder_set_split(mt_builder *builder, const char *name, mt_error *err);
/* The object's class_index is filled in at the finish. */
mt_status mt_builder_add_object(mt_builder *builder, int64_t image_id, int64_t class_id,
                                const mt_object *object, mt_error *err);
/* For formats with no class list, in place of the two calls that take class ids: at the finish the
 * names are sorted and numbered from 1. */
mt_status mt_builder_add_named_object(mt_builder *builder, int64_t image_id, const char *class_name,
                                      const mt_object *object, mt_error *err);

/* Each gives the object that was added last its mask. Polygons are in fractions if the store's
 * boxes are. With no polygon, or NULL, the object gets none. */
mt_status mt_builder_set_polygons(mt_builder *builder, const mt_polygons *polygons, mt_error *err);
mt_status mt_builder_set_runs(mt_builder *builder, const mt_rle *runs, mt_error *err);
mt_status mt_builder_set_packed_mask(mt_builder *builder, const char *packed, mt_error *err);

/* Sorts by id and groups the objects by image. An id that repeats, or that an object names and
 * nothing has, is an input error. `image_folder` may be NULL. */
mt_status mt_builder_finish(mt_builder *builder, const char *split, const char *image_folder,
                            mt_store **out, mt_error *err);
void mt_builder_free(mt_builder *builder);

#endif
