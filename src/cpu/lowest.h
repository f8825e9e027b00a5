/* lowest.h: keeps the lowest few of a stream of keys, in a heap.
 * Ownership: borrows `keys`, which has room for `limit`. Threads: one per mt_lowest. */
#ifndef MT_CPU_LOWEST_H
#define MT_CPU_LOWEST_H

#include <stdint.h>

typedef struct {
    uint64_t *keys;
    int limit, count;
} mt_lowest;

void mt_lowest_insert(mt_lowest *lowest, uint64_t key);

static inline void mt_lowest_offer(mt_lowest *lowest, uint64_t key)
{
    if (lowest->count < lowest->limit || (lowest->limit > 0 && key < lowest->keys[0]))
        mt_lowest_insert(lowest, key);
}

/* Puts the keys in rising order; offer no more afterwards. */
void mt_lowest_sort(mt_lowest *lowest);

#endif
