/* store_join.h: makes new stores of others: a part of one, or several as one.
 * Ownership: the sources are only read. The caller frees the result with mt_store_free.
 * Threads: no shared state. */
#ifndef MT_DATA_STORE_JOIN_H
#define MT_DATA_STORE_JOIN_H

#include "base/stop.h"
#include "data/store.h"

/* The images whose flag equals `wanted`, with their ids and all the classes. */
mt_status mt_store_select(const mt_store *store, const bool *flags, bool wanted, const char *split,
                          mt_stop stop, mt_store **out, mt_error *err);

/* Classes of one name become one. An image or class keeps its id unless an earlier store has it;
 * then it gets one above all others. Each image notes the split of its store. The image folder is
 * the nearest that holds all, and file names start from there. There is at least one store, and
 * none has boxes that are still fractions. */
mt_status mt_store_join(mt_store *const *stores, size_t count, const char *split, mt_stop stop,
                        mt_store **out, mt_error *err);

#endif
