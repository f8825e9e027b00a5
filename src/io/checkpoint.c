#include "io/checkpoint.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

mt_status mt_snapshot_allocate(mt_snapshot *snapshot, const mt_params *params, int moments,
                               mt_error *err)
{
    *snapshot = (mt_snapshot){.weights = mt_alloc(params->length, sizeof(float), err)};
    for (int m = 0; m < moments; m++)
        if (!(snapshot->moments[m] = mt_alloc(params->trainable_length, sizeof(float), err)))
            return MT_ERR_MEMORY;
    return snapshot->weights ? MT_OK : MT_ERR_MEMORY;
}

void mt_snapshot_free(mt_snapshot *snapshot)
{
    free(snapshot->weights);
    for (int m = 0; m < MT_MAX_MOMENTS; m++)
        free(snapshot->moments[m]);
    free(snapshot->residuals);
    *snapshot = (mt_snapshot){0};
}

typedef struct {
    char name[MT_PARAM_NAME_MAX + 32];
    const mt_param *param;
    float *flat;
} entry;

/* The tensors of a snapshot, in file order. NULL when out of memory. */
static entry *list_entries(const mt_params *params, const mt_snapshot *snapshot, size_t *count,
                           mt_error *err)
{
    static const char *const prefixes[] = {"", "optimizer.first_moment.",
                                           "optimizer.second_moment."};
    entry *entries = mt_alloc(MT_COUNT(prefixes) * params->param_count, sizeof *entries, err);
    *count = 0;
    for (size_t array = 0; entries && array < MT_COUNT(prefixes); array++) {
        float *flat = array ? snapshot->moments[array - 1] : snapshot->weights;
        for (size_t i = 0; flat && i < params->param_count; i++) {
            const mt_param *param = &params->params[i];
            if (array && (!param->trainable || param->role == MT_ROLE_STATISTIC)) continue;
            entry *next = &entries[(*count)++];
            *next = (entry){.param = param, .flat = flat};
            snprintf(next->name, sizeof next->name, "%s%s", prefixes[array], param->name);
        }
    }
    return entries;
}

static mt_status export_entry(void *entries, size_t index, void *bytes, mt_error *err)
{
    const entry *e = (const entry *)entries + index;
    const float *values = e->flat + e->param->offset;
    const size_t count = mt_elements(e->param->tensor);
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= isfinite(values[i]) != 0;
    if (!finite)
        return mt_fail(err, MT_ERR_NUMERIC, "not saving: %s is not finite; try a lower train.lr",
                       e->name);
    mt_param_export(e->param, e->flat, bytes);
    return MT_OK;
}

static mt_metadata_entry *list_metadata(const mt_text *metadata, size_t *count, mt_error *err)
{
    size_t strings = 0;
    for (size_t i = 0; i < metadata->length; i++)
        strings += metadata->data[i] == '\0';
    *count = strings / 2;
    mt_metadata_entry *list = mt_alloc(*count, sizeof *list, err);
    const char *next = metadata->data;
    for (size_t i = 0; list && i < *count; i++) {
        list[i] = (mt_metadata_entry){next, next + strlen(next) + 1};
        next = list[i].value + strlen(list[i].value) + 1;
    }
    return list;
}

mt_status mt_checkpoint_write(mt_writer *writer, const mt_text *metadata, const mt_params *params,
                              const mt_snapshot *snapshot, mt_error *err)
{
    size_t count, pair_count;
    entry *entries = list_entries(params, snapshot, &count, err);
    mt_file_tensor *tensors = mt_alloc(count, sizeof *tensors, err);
    mt_metadata_entry *pairs = list_metadata(metadata, &pair_count, err);
    mt_status status = MT_ERR_MEMORY;
    if (entries && tensors && pairs) {
        for (size_t i = 0; i < count; i++)
            tensors[i] = mt_param_in_file(entries[i].param, entries[i].name);
        const mt_safetensors_contents contents = {tensors,    count,        pairs,
                                                  pair_count, export_entry, entries};
        status = mt_safetensors_write_summed(writer, &contents, err);
    }
    free(pairs);
    free(tensors);
    free(entries);
    return status;
}

mt_status mt_checkpoint_read(const mt_safetensors *file, const mt_params *params,
                             const mt_snapshot *snapshot, mt_error *err)
{
    size_t count;
    entry *entries = list_entries(params, snapshot, &count, err);
    mt_status status = entries ? MT_OK : MT_ERR_MEMORY;
    for (size_t i = 0; i < count && status == MT_OK; i++)
        status = mt_param_import(entries[i].param, file, entries[i].name, entries[i].flat, err);
    free(entries);
    return status;
}
