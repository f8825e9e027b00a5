#include "data/format.h"

#include "base/memory.h"

#include <stdlib.h>

mt_status mt_layout_add(mt_layout *layout, const mt_format *format, const char *name,
                        const char *labels, const char *list, mt_error *err)
{
    MT_TRY(
        mt_reserve(&layout->splits, &layout->capacity, layout->count + 1, sizeof(mt_split), err));
    mt_split *split = &layout->splits[layout->count++];
    *split = (mt_split){format, mt_strdup(name, err), mt_strdup(labels, err),
                        list ? mt_strdup(list, err) : NULL};
    return split->name && split->labels && (split->list || !list) ? MT_OK : MT_ERR_MEMORY;
}

void mt_layout_free(mt_layout *layout)
{
    for (size_t i = 0; i < layout->count; i++) {
        free(layout->splits[i].name);
        free(layout->splits[i].labels);
        free(layout->splits[i].list);
    }
    free(layout->splits);
    *layout = (mt_layout){0};
}
