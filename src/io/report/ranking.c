#include "io/report/ranking.h"

#include "base/memory.h"

#include <stdlib.h>

void mt_ranking_add(mt_ranking *r, size_t index, double first, double second, mt_text *page)
{
    mt_error ignored;
    if (mt_reserve(&r->items, &r->capacity, r->count + 1, sizeof *r->items, &ignored) == MT_OK)
        r->items[r->count++] = (struct mt_ranked){index, first, second};
    else
        page->failed = true;
}

static int by_rank(const void *left, const void *right)
{
    const struct mt_ranked *a = left, *b = right;
    if (a->first != b->first) return a->first > b->first ? -1 : 1;
    if (a->second != b->second) return a->second > b->second ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void mt_ranking_sort(mt_ranking *ranking)
{
    if (ranking->count) qsort(ranking->items, ranking->count, sizeof *ranking->items, by_rank);
}
