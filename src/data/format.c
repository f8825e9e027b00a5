#include "data/format.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/number.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const mt_problem_kind mt_unlabelled_image = {"unlabelled_image",
                                             "images with no label file, taken as background"};
const mt_problem_kind mt_repeated_image = {"repeated_image", "images listed again, used once"};

mt_status mt_layout_add(mt_layout *layout, const mt_format *format, const char *name,
                        const char *labels, const char *list, mt_error *err)
{
    MT_TRY(
        mt_reserve(&layout->splits, &layout->capacity, layout->count + 1, sizeof(mt_split), err));
    mt_split *split = &layout->splits[layout->count++];
    *split = (mt_split){format, mt_strdup(name, err), mt_strdup(labels, err),
                        list ? mt_strdup(list, err) : NULL, false};
    return split->name && split->labels && (split->list || !list) ? MT_OK : MT_ERR_MEMORY;
}

void mt_layout_note(mt_layout *layout, const char *format, ...)
{
    char *end = strchr(layout->notice, '\0');
    const char *limit = layout->notice + sizeof layout->notice;
    if (end > layout->notice && limit - end > 2) end = stpcpy(end, "; ");
    va_list args;
    va_start(args, format);
    mt_vsnprintf(end, (size_t)(limit - end), format, args);
    va_end(args);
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

void mt_report_label_files(const mt_log *log, size_t index, size_t count)
{
    enum { QUIET_FILES = 2000 };
    if (count > QUIET_FILES)
        mt_log_progress(log, "reading annotations", index ? (double)index + 1 : 0, (double)count,
                        "");
}
