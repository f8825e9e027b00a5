/* chosen_classes.h: data.classes, a list of names with commas between them. A name may itself hold
 * commas. An empty list chooses all.
 * Threads: no shared state. */
#ifndef MT_DATA_CHOSEN_CLASSES_H
#define MT_DATA_CHOSEN_CLASSES_H

#include "data/store.h"

/* An input error unless the stores know `every` name in the list, or else at least one. */
mt_status mt_check_chosen_classes(const char *list, mt_store *const *stores, size_t count,
                                  bool every, mt_error *err);
/* Drops the other classes and their objects. All images stay. */
mt_status mt_keep_chosen_classes(const char *list, mt_store *store, mt_error *err);

#endif
