#include "cpu/lowest.h"

/* Replaces the highest key of a heap by `key`. */
static void replace_top(uint64_t *keys, int count, uint64_t key)
{
    int at = 0;
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && keys[child + 1] > keys[child];
        if (keys[child] <= key) break;
        keys[at] = keys[child];
    }
    keys[at] = key;
}

void mt_lowest_insert(mt_lowest *lowest, uint64_t key)
{
    uint64_t *keys = lowest->keys;
    if (lowest->count == lowest->limit) {
        replace_top(keys, lowest->count, key);
        return;
    }
    int at = lowest->count++;
    for (; at > 0 && keys[(at - 1) / 2] < key; at = (at - 1) / 2)
        keys[at] = keys[(at - 1) / 2];
    keys[at] = key;
}

void mt_lowest_sort(mt_lowest *lowest)
{
    uint64_t *keys = lowest->keys;
    for (int last = lowest->count - 1; last > 0; last--) {
        const uint64_t highest = keys[0];
        replace_top(keys, last, keys[last]);
        keys[last] = highest;
    }
}
