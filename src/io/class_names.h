/* class_names.h: names for the classes of weights that have only a count of them.
 * Ownership: the classes are one block, to free(). Their names may be borrowed from `data`.
 * Threads: no shared state. */
#ifndef MT_IO_CLASS_NAMES_H
#define MT_IO_CLASS_NAMES_H

#include "data/store.h"

typedef enum {
    MT_NAMES_OF_COCO,    /* for 80 classes, or the 90 ids that those have */
    MT_NAMES_IN_ORDER,   /* the data's, which has as many */
    MT_NAMES_BY_ID,      /* the data's, whose ids are the labels */
    MT_NAMES_ARE_NUMBERS /* from 1 */
} mt_names_source;

/* What a proposal is. */
extern const mt_class mt_any_object;

/* `data` may be NULL. */
mt_status mt_guess_classes(size_t count, const mt_store *data, mt_class **classes,
                           mt_names_source *source, mt_error *err);

#endif
