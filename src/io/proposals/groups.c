#include "io/proposals/groups.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

mt_status mt_groups_name_row(mt_groups *groups, const char *key, mt_error *err)
{
    if (!groups->count || strcmp(groups->runs[groups->count - 1].key, key) != 0) {
        MT_TRY(mt_reserve(&groups->runs, &groups->capacity, groups->count + 1, sizeof *groups->runs,
                          err));
        char *copy = mt_strdup(key, err);
        if (!copy) return MT_ERR_MEMORY;
        groups->runs[groups->count++] = (mt_row_run){copy, groups->named, 0};
    }
    groups->runs[groups->count - 1].count++;
    groups->named++;
    return MT_OK;
}

static int compare_runs(const void *left, const void *right)
{
    const mt_row_run *a = left, *b = right;
    const int order = strcmp(a->key, b->key);
    return order ? order : (a->first > b->first) - (a->first < b->first);
}

typedef struct {
    const mt_groups *groups;
    size_t *starts; /* each entry's first run, and then the number of runs */
} grouped;

static mt_status load(void *context, size_t entry, mt_rows *rows, mt_error *err)
{
    const grouped *g = context;
    for (size_t i = g->starts[entry]; i < g->starts[entry + 1]; i++) {
        const mt_row_run *run = &g->groups->runs[i];
        MT_TRY(mt_rows_add(rows, g->groups->rows.items + run->first, run->count, err));
    }
    return MT_OK;
}

mt_status mt_groups_take(mt_groups *groups, mt_intake *intake, const char *path, mt_box_order order,
                         mt_error *err)
{
    if (groups->count) qsort(groups->runs, groups->count, sizeof *groups->runs, compare_runs);
    grouped g = {groups, mt_alloc(groups->count + 1, sizeof *g.starts, err)};
    const char **keys = g.starts ? mt_alloc(groups->count, sizeof *keys, err) : NULL;
    mt_status status = MT_ERR_MEMORY;
    if (keys) {
        size_t count = 0;
        for (size_t i = 0; i < groups->count; i++) {
            if (count && strcmp(keys[count - 1], groups->runs[i].key) == 0) continue;
            keys[count] = groups->runs[i].key;
            g.starts[count++] = i;
        }
        g.starts[count] = groups->count;
        const mt_keys all = {groups->has_text ? MT_KEYS_TEXT : MT_KEYS_NUMBERS, keys, count};
        status = mt_intake_entries(
            intake, &(mt_entries){path, all, order, .load = load, .context = &g}, err);
    }
    free(keys);
    free(g.starts);
    return status;
}

void mt_groups_free(mt_groups *groups)
{
    for (size_t i = 0; i < groups->count; i++)
        free(groups->runs[i].key);
    free(groups->runs);
    mt_rows_free(&groups->rows);
    *groups = (mt_groups){0};
}
