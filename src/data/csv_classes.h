/* csv_classes.h: the classes of a table of boxes, with the file beside it that numbers or names
 * them. Ownership: call mt_csv_classes_free after mt_csv_classes_open, in every case. Threads: one
 * thread per mt_csv_classes. */
#ifndef MT_DATA_CSV_CLASSES_H
#define MT_DATA_CSV_CLASSES_H

#include "base/file.h"
#include "data/class_index.h"

typedef struct {
    char *key, *name; /* a row may give either */
} mt_csv_class;

typedef struct {
    char path[MT_PATH_MAX]; /* or "" */
    mt_csv_class *listed;   /* by key */
    size_t count, capacity;
    mt_class_index index;
} mt_csv_classes;

/* Adds numbered classes to the builder. `labels` is the table's path. */
mt_status mt_csv_classes_open(mt_csv_classes *classes, const char *labels, mt_builder *builder,
                              mt_error *err);
/* The message leaves out the place. */
mt_status mt_csv_add_object(mt_csv_classes *classes, int64_t image_id, const char *class_name,
                            const mt_object *object, mt_error *err);
/* Warns of names that may be one, typed in two ways. Call it after the last object. */
mt_status mt_csv_note_twin_classes(const mt_builder *builder, mt_error *err);
void mt_csv_classes_free(mt_csv_classes *classes);

#endif
