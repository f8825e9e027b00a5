#include "io/checkpoint.h"

#include "base/activity.h"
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

mt_status mt_snapshot_add_average(mt_snapshot *snapshot, const mt_params *params, mt_error *err)
{
    snapshot->average = mt_alloc(params->trainable_length, sizeof(float), err);
    return snapshot->average ? MT_OK : MT_ERR_MEMORY;
}

void mt_snapshot_free(mt_snapshot *snapshot)
{
    free(snapshot->weights);
    for (int m = 0; m < MT_MAX_MOMENTS; m++)
        free(snapshot->moments[m]);
    free(snapshot->average);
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
    float *const model = snapshot->average ? snapshot->average : snapshot->weights;
    const struct {
        const char *prefix;
        float *learned, *statistics, *frozen; /* NULL where it has no such tensors */
    } arrays[] = {{"", model, model, snapshot->weights},
                  {"optimizer.first_moment.", snapshot->moments[0], NULL, NULL},
                  {"optimizer.second_moment.", snapshot->moments[1], NULL, NULL},
                  {"optimizer.weights.", snapshot->weights, snapshot->weights, NULL}};
    const size_t array_count = MT_COUNT(arrays) - !snapshot->average;
    entry *entries = mt_alloc(array_count * params->param_count, sizeof *entries, err);
    *count = 0;
    for (size_t a = 0; entries && a < array_count; a++)
        for (size_t i = 0; i < params->param_count; i++) {
            const mt_param *param = &params->params[i];
            float *flat = !param->trainable                  ? arrays[a].frozen
                          : param->role == MT_ROLE_STATISTIC ? arrays[a].statistics
                                                             : arrays[a].learned;
            if (!flat) continue;
            entry *next = &entries[(*count)++];
            *next = (entry){.param = param, .flat = flat};
            snprintf(next->name, sizeof next->name, "%s%s", arrays[a].prefix, param->name);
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

mt_status mt_checkpoint_write(mt_writer *writer, const mt_text *metadata, const mt_params *params,
                              const mt_snapshot *snapshot, mt_error *err)
{
    size_t count, pair_count;
    entry *entries = list_entries(params, snapshot, &count, err);
    mt_file_tensor *tensors = mt_alloc(count, sizeof *tensors, err);
    mt_metadata_entry *pairs = mt_metadata_list(metadata, &pair_count, err);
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

static mt_status read_entry(const mt_safetensors *file, const entry *e, mt_error *err)
{
    const char *path = mt_safetensors_path(file);
    mt_activity_item(path);
    const ptrdiff_t index = mt_safetensors_find(file, e->name);
    const mt_file_tensor wanted = mt_param_in_file(e->param, e->name);
    MT_TRY(mt_check_tensor(path, index < 0 ? NULL : mt_safetensors_tensor(file, (size_t)index),
                           wanted, err));
    float *values = mt_alloc(mt_elements(e->param->tensor), sizeof *values, err);
    if (!values) return MT_ERR_MEMORY;
    mt_status status = mt_safetensors_read_floats(file, (size_t)index, values, err);
    if (status == MT_OK) status = mt_check_finite(path, &wanted, values, err);
    if (status == MT_OK) mt_param_import(e->param, values, e->flat);
    free(values);
    return status;
}

mt_status mt_checkpoint_read(const mt_safetensors *file, const mt_params *params,
                             const mt_snapshot *snapshot, mt_error *err)
{
    size_t count;
    entry *entries = list_entries(params, snapshot, &count, err);
    mt_status status = entries ? MT_OK : MT_ERR_MEMORY;
    for (size_t i = 0; i < count && status == MT_OK; i++)
        status = read_entry(file, &entries[i], err);
    free(entries);
    return status;
}
