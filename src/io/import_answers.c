/* From the checkpoint of a model that answers questions to another such model's parameters. */
#include "io/import.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"

#include <stdlib.h>

/* The rows of a parameter that stand for words or answers: `fixed` ones, and then one for each. */
typedef struct {
    const mt_words *ours, *theirs; /* NULL for any other parameter */
    size_t fixed;
} named_rows;

static named_rows rows_of(const mt_param *param, const mt_vocabulary *ours,
                          const mt_vocabulary *theirs)
{
    if (mt_has_prefix(param->name, MT_EMBEDDING))
        return (named_rows){&ours->words, &theirs->words, MT_FIRST_WORD};
    if (mt_has_prefix(param->name, MT_ANSWER_LOGITS))
        return (named_rows){&ours->answers, &theirs->answers, 0};
    return (named_rows){0};
}

static int32_t find_in_file(named_rows rows, size_t number)
{
    const char *name = mt_words_at(rows.ours, number);
    return mt_words_find(rows.theirs, name, strlen(name));
}

static size_t count_shared(named_rows rows)
{
    size_t shared = 0;
    for (size_t i = 0; i < rows.ours->count; i++)
        shared += find_in_file(rows, i) >= 0;
    return shared;
}

static void take_rows(named_rows rows, const mt_param *param, const float *values, float *flat)
{
    const size_t length = mt_elements(param->tensor) / (rows.fixed + rows.ours->count);
    float *to = flat + param->offset;
    memcpy(to, values, rows.fixed * length * sizeof *values);
    for (size_t i = 0; i < rows.ours->count; i++) {
        const int32_t from = find_in_file(rows, i);
        if (from < 0) continue;
        memcpy(to + (rows.fixed + i) * length, values + (rows.fixed + (size_t)from) * length,
               length * sizeof *values);
    }
}

static mt_status load_param(mt_import *import, const mt_param *param, named_rows rows,
                            uint64_t seed, float *flat, mt_error *err)
{
    const char *path = mt_tensor_file_path(import->file);
    const ptrdiff_t index = mt_tensor_file_find(import->file, param->name);
    const mt_file_tensor *found = index < 0 ? NULL : mt_tensor_file_at(import->file, (size_t)index);
    mt_file_tensor wanted = mt_param_in_file(param, param->name);
    if (rows.ours) wanted.shape[0] = (int64_t)(rows.fixed + rows.theirs->count);
    if (mt_check_tensor(path, found, wanted, err) != MT_OK)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s; they were trained with other features, or other sizes of the model",
                       err->message);

    mt_activity_item(path);
    float *values = mt_alloc(mt_file_tensor_elements(found), sizeof *values, err);
    if (!values) return MT_ERR_MEMORY;
    mt_status status = mt_tensor_file_read(import->file, (size_t)index, values, err);
    if (status == MT_OK) status = mt_check_finite(path, found, values, err);
    if (status == MT_OK && rows.ours) {
        mt_param_initialise(param, seed, flat);
        take_rows(rows, param, values, flat);
    } else if (status == MT_OK) {
        mt_param_import(param, values, flat);
    }
    free(values);
    return status;
}

mt_status mt_import_load_answering(mt_import *import, const mt_params *params,
                                   const mt_load_options *options, float *flat, mt_error *err)
{
    const mt_vocabulary *theirs = &import->vocabulary;
    const mt_vocabulary *ours = options->vocabulary ? options->vocabulary : theirs;
    for (const mt_param *p = params->params; p < params->params + params->param_count; p++)
        MT_TRY(load_param(import, p, rows_of(p, ours, theirs), options->seed, flat, err));
    mt_info(options->log, "weights  %s", mt_tensor_file_path(import->file));
    if (ours == theirs) return MT_OK;
    mt_info(options->log,
            "         %zu of the data's %zu words and %zu of its %zu answers keep their rows",
            count_shared((named_rows){&ours->words, &theirs->words, 0}), ours->words.count,
            count_shared((named_rows){&ours->answers, &theirs->answers, 0}), ours->answers.count);
    return MT_OK;
}
