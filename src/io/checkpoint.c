#include "io/checkpoint.h"

#include "base/json.h"
#include "base/memory.h"

#include <errno.h>
#include <inttypes.h>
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

static void append_classes(mt_text *json, const mt_checkpoint_info *info)
{
    mt_text_printf(json, "[");
    for (size_t i = 0; i < info->class_count; i++) {
        mt_text_printf(json, "%s{\"id\":%" PRId64 ",\"name\":", i ? "," : "", info->classes[i].id);
        mt_text_json_string(json, info->classes[i].name);
        mt_text_printf(json, "}");
    }
    mt_text_printf(json, "]");
}

mt_status mt_checkpoint_write(const char *path, const mt_checkpoint_info *info,
                              const mt_params *params, const mt_snapshot *snapshot, mt_error *err)
{
    const uint64_t counts[] = {MT_CHECKPOINT_VERSION,
                               (uint64_t)info->step,
                               info->data,
                               (uint64_t)info->loss_scale.scale,
                               (uint64_t)info->loss_scale.clean_steps,
                               (uint64_t)info->loss_scale.skipped_steps};
    char digits[MT_COUNT(counts)][24], ap[32];
    for (size_t i = 0; i < MT_COUNT(counts); i++)
        snprintf(digits[i], sizeof digits[i], "%" PRIu64, counts[i]);
    snprintf(ap, sizeof ap, "%.17g", info->ap);
    mt_text classes = {0};
    append_classes(&classes, info);
    const mt_metadata_entry metadata[] = {{"format", "pt"},
                                          {"mtrain.version", digits[0]},
                                          {"mtrain.step", digits[1]},
                                          {"mtrain.data", digits[2]},
                                          {"mtrain.loss_scale", digits[3]},
                                          {"mtrain.clean_steps", digits[4]},
                                          {"mtrain.skipped_steps", digits[5]},
                                          {"mtrain.config", info->config},
                                          {"mtrain.classes", mt_text_string(&classes)},
                                          {"mtrain.ap", ap}};

    size_t count;
    entry *entries = list_entries(params, snapshot, &count, err);
    mt_file_tensor *tensors = mt_alloc(count, sizeof *tensors, err);
    mt_status status = entries && tensors ? mt_text_check(&classes, err) : MT_ERR_MEMORY;
    if (status == MT_OK) {
        for (size_t i = 0; i < count; i++)
            tensors[i] = mt_param_in_file(entries[i].param, entries[i].name);
        const mt_safetensors_contents contents = {
            tensors,      count,  metadata, MT_COUNT(metadata) - (isnan(info->ap) ? 1 : 0),
            export_entry, entries};
        status = mt_safetensors_write(path, &contents, err);
    }
    free(tensors);
    free(entries);
    mt_text_free(&classes);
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

bool mt_is_checkpoint(const mt_safetensors *file)
{
    return mt_safetensors_metadata(file, "mtrain.version") != NULL;
}

static mt_status read_text(const mt_safetensors *file, const char *key, const char **text,
                           mt_error *err)
{
    if ((*text = mt_safetensors_metadata(file, key))) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: not an mtrain checkpoint: its metadata has no %s",
                   mt_safetensors_path(file), key);
}

static mt_status read_count(const mt_safetensors *file, const char *key, uint64_t most,
                            uint64_t *value, mt_error *err)
{
    const char *text;
    MT_TRY(read_text(file, key, &text, err));
    errno = 0;
    *value = strtoull(text, NULL, 10);
    if (text[0] && !text[strspn(text, "0123456789")] && errno == 0 && *value <= most) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: metadata %s: \"%.40s\" is not a count",
                   mt_safetensors_path(file), key, text);
}

typedef struct {
    mt_checkpoint_info *info;
    size_t capacity;
    bool in_name;
} class_reader;

static mt_status on_class_event(void *context, mt_json_event *event, mt_error *err)
{
    class_reader *reader = context;
    mt_checkpoint_info *info = reader->info;
    if (event->depth == 0 &&
        (event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END))
        return MT_OK;
    if (event->depth == 1 && event->kind == MT_JSON_OBJECT_BEGIN) {
        MT_TRY(mt_reserve(&info->classes, &reader->capacity, info->class_count + 1,
                          sizeof(mt_class), err));
        info->classes[info->class_count++] = (mt_class){0};
        return MT_OK;
    }
    if (event->depth > 0 && info->class_count > 0) {
        mt_class *last = &info->classes[info->class_count - 1];
        if (event->kind == MT_JSON_OBJECT_END && last->name) return MT_OK;
        if (event->kind == MT_JSON_KEY) {
            reader->in_name = mt_json_equals(event, "name");
            event->skip = !reader->in_name && !mt_json_equals(event, "id");
            return MT_OK;
        }
        if (event->depth == 2 && !reader->in_name && mt_json_integer(event, &last->id))
            return MT_OK;
        if (event->depth == 2 && reader->in_name && event->kind == MT_JSON_STRING && !last->name) {
            if (!(last->name = mt_alloc(event->length + 1, 1, err))) return MT_ERR_MEMORY;
            memcpy(last->name, event->text, event->length);
            return MT_OK;
        }
    }
    return mt_fail(err, MT_ERR_INPUT, "expected a list of classes, each with an id and a name");
}

static mt_status read_loss_scale(const mt_safetensors *file, uint64_t step, mt_loss_scale *out,
                                 mt_error *err)
{
    uint64_t scale, clean, skipped;
    MT_TRY(read_count(file, "mtrain.loss_scale", INT32_MAX, &scale, err));
    MT_TRY(read_count(file, "mtrain.clean_steps", step, &clean, err));
    MT_TRY(read_count(file, "mtrain.skipped_steps", step, &skipped, err));
    *out = (mt_loss_scale){(int64_t)scale, (int64_t)clean, (int64_t)skipped};
    if (scale > 0) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: metadata mtrain.loss_scale is 0",
                   mt_safetensors_path(file));
}

mt_status mt_checkpoint_read_info(const mt_safetensors *file, mt_checkpoint_info *info,
                                  mt_error *err)
{
    *info = (mt_checkpoint_info){.ap = NAN};
    const char *path = mt_safetensors_path(file), *classes;
    uint64_t version, step;
    MT_TRY(read_count(file, "mtrain.version", INT32_MAX, &version, err));
    if (version != MT_CHECKPOINT_VERSION)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: checkpoint version %d needs a newer mtrain; this one reads version %d",
                       path, (int)version, MT_CHECKPOINT_VERSION);
    MT_TRY(read_count(file, "mtrain.step", INT64_MAX, &step, err));
    MT_TRY(read_loss_scale(file, step, &info->loss_scale, err));
    MT_TRY(read_count(file, "mtrain.data", UINT64_MAX, &info->data, err));
    MT_TRY(read_text(file, "mtrain.config", &info->config, err));
    MT_TRY(read_text(file, "mtrain.classes", &classes, err));
    info->step = (int64_t)step;
    const char *ap = mt_safetensors_metadata(file, "mtrain.ap");
    if (ap) info->ap = strtod(ap, NULL);

    class_reader reader = {.info = info};
    const mt_status status = mt_json_parse_text("mtrain.classes", classes, strlen(classes),
                                                on_class_event, &reader, err);
    if (status != MT_OK) mt_error_prefix(err, "%s", path);
    return status;
}

mt_status mt_checkpoint_read_config(const mt_safetensors *file, const mt_checkpoint_info *info,
                                    mt_config *config, mt_error *err)
{
    char origin[MT_PATH_MAX];
    MT_TRY(mt_path(origin, err, "%s: mtrain.config", mt_safetensors_path(file)));
    return mt_config_parse(config, origin, info->config, err);
}

void mt_checkpoint_free_info(mt_checkpoint_info *info)
{
    for (size_t i = 0; i < info->class_count; i++)
        free(info->classes[i].name);
    free(info->classes);
    *info = (mt_checkpoint_info){0};
}
