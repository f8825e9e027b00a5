#include "io/weights.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

#define BODY "backbone.body."

mt_file_tensor mt_param_in_file(const mt_param *param, const char *name)
{
    const mt_tensor t = param->tensor;
    if (param->file_rank == 4) return (mt_file_tensor){name, "F32", 4, {t.n, t.c, t.h, t.w}};
    if (param->file_rank == 1) return (mt_file_tensor){name, "F32", 1, {t.c}};
    return (mt_file_tensor){name, "F32", 2, {t.n, (int64_t)t.c * t.h * t.w}};
}

static void transpose_each(float *to, const float *from, size_t count, size_t rows, size_t columns)
{
    for (size_t at = 0; at < count * rows * columns; at += rows * columns)
        for (size_t row = 0; row < rows; row++)
            for (size_t column = 0; column < columns; column++)
                to[at + column * rows + row] = from[at + row * columns + column];
}

void mt_param_export(const mt_param *param, const float *flat, float *in_file_order)
{
    const mt_tensor t = param->tensor;
    transpose_each(in_file_order, flat + param->offset, (size_t)t.n, (size_t)t.h * (size_t)t.w,
                   (size_t)t.c);
}

static bool fits(const mt_param *param, const mt_file_tensor *found)
{
    const mt_file_tensor wanted = mt_param_in_file(param, NULL);
    return found->rank == wanted.rank &&
           memcmp(found->shape, wanted.shape, (size_t)wanted.rank * sizeof *wanted.shape) == 0;
}

typedef struct {
    char text[24 * MT_FILE_MAX_RANK];
} shape_text;

static shape_text shape_of(mt_file_tensor tensor)
{
    shape_text out = {"a scalar"};
    for (int i = 0, at = 0; i < tensor.rank; i++)
        at += snprintf(out.text + at, sizeof out.text - (size_t)at, "%s%lld", i ? "x" : "",
                       (long long)tensor.shape[i]);
    return out;
}

mt_status mt_param_import(const mt_param *param, const mt_safetensors *file, const char *name,
                          float *flat, mt_error *err)
{
    const char *path = mt_safetensors_path(file);
    mt_activity_item(path);
    const ptrdiff_t index = mt_safetensors_find(file, name);
    if (index < 0) return mt_fail(err, MT_ERR_INPUT, "%s: there is no tensor %s", path, name);
    const mt_file_tensor *found = mt_safetensors_tensor(file, (size_t)index);
    if (!fits(param, found))
        return mt_fail(err, MT_ERR_INPUT, "%s: tensor %s is %s, but the model needs %s", path, name,
                       shape_of(*found).text, shape_of(mt_param_in_file(param, name)).text);

    const mt_tensor t = param->tensor;
    float *values = mt_alloc(mt_elements(t), sizeof *values, err);
    if (!values) return MT_ERR_MEMORY;
    mt_status status = mt_safetensors_read_floats(file, (size_t)index, values, err);
    for (size_t i = 0; i < mt_elements(t) && status == MT_OK; i++)
        if (!isfinite(values[i]))
            status = mt_fail(err, MT_ERR_INPUT, "%s: tensor %s: element %zu is not finite", path,
                             name, i);
    if (status == MT_OK)
        transpose_each(flat + param->offset, values, (size_t)t.n, (size_t)t.c,
                       (size_t)t.h * (size_t)t.w);
    free(values);
    return status;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A count of tensors, and the first few of their layers by name. */
typedef struct {
    size_t count, layers;
    mt_text names;
    char last_layer[MT_PARAM_NAME_MAX];
} tally;

static void note(tally *t, const char *name)
{
    size_t length = strcspn(name, ".");
    if (name[length] && strchr(name + length + 1, '.'))
        length += 1 + strcspn(name + length + 1, ".");
    char layer[sizeof t->last_layer];
    snprintf(layer, sizeof layer, "%.*s", (int)length, name);
    t->count++;
    if (strcmp(layer, t->last_layer) == 0) return;
    memcpy(t->last_layer, layer, sizeof layer);
    if (++t->layers <= 5)
        mt_text_printf(&t->names, "%s%s", t->layers > 1 ? ", " : ": ", layer);
    else if (t->layers == 6)
        mt_text_printf(&t->names, ", ...");
}

typedef struct {
    const mt_safetensors *file;
    const mt_load_options *options;
    char body_prefix[MT_PARAM_NAME_MAX], head_prefix[MT_PARAM_NAME_MAX];
    bool *used;
    tally loaded, fresh, unused;
} loading;

/* What stands before the body's names, as in "module.backbone.body.layer1.0.conv1.weight". */
static mt_status find_prefixes(loading *l, mt_error *err)
{
    static const char landmark[] = "layer1.0.conv1.weight";
    const size_t count = mt_safetensors_count(l->file);
    for (size_t i = 0; i < count; i++) {
        const char *name = mt_safetensors_tensor(l->file, i)->name;
        if (!ends_with(name, landmark) || starts_with(name, "optimizer.")) continue;
        int length = (int)(strlen(name) - strlen(landmark));
        snprintf(l->body_prefix, sizeof l->body_prefix, "%.*s", length, name);
        if (ends_with(l->body_prefix, BODY)) length -= (int)strlen(BODY);
        snprintf(l->head_prefix, sizeof l->head_prefix, "%.*s", length, name);
        return MT_OK;
    }
    return mt_fail(
        err, MT_ERR_INPUT,
        "%s: none of its %zu tensors belongs to this model: expected names such as %s or "
        "%s%s, found %s",
        mt_safetensors_path(l->file), count, landmark, BODY, landmark,
        count ? mt_safetensors_tensor(l->file, 0)->name : "none");
}

enum { FILE_NAME_MAX = 2 * MT_PARAM_NAME_MAX };

static ptrdiff_t find_tensor(const loading *l, const mt_param *param, char name[FILE_NAME_MAX])
{
    const bool body = starts_with(param->name, BODY);
    snprintf(name, FILE_NAME_MAX, "%s%s", body ? l->body_prefix : l->head_prefix,
             param->name + (body ? strlen(BODY) : 0));
    ptrdiff_t index = mt_safetensors_find(l->file, name);

    /* Before version 0.13, torchvision named these layers without their last one or two ".0". */
    char older[FILE_NAME_MAX];
    memcpy(older, name, sizeof older);
    for (char *end; index < 0 && !body && (end = strrchr(older, '.')) && end - older > 2 &&
                    starts_with(end - 2, ".0");) {
        memmove(end - 2, end, strlen(end) + 1);
        if ((index = mt_safetensors_find(l->file, older)) >= 0) memcpy(name, older, sizeof older);
    }
    return index;
}

static mt_status load_param(loading *l, const mt_param *param, float *flat, mt_error *err)
{
    char name[FILE_NAME_MAX];
    const ptrdiff_t index = find_tensor(l, param, name);
    const bool required = param->backbone || l->options->whole;
    if (!required && (index < 0 || !fits(param, mt_safetensors_tensor(l->file, (size_t)index)))) {
        note(&l->fresh, param->name);
        mt_param_initialise(param, l->options->seed, flat);
        return MT_OK;
    }
    const mt_status status = mt_param_import(param, l->file, name, flat, err);
    if (status == MT_OK) {
        note(&l->loaded, param->name);
        l->used[index] = true;
    } else if (index < 0 || !fits(param, mt_safetensors_tensor(l->file, (size_t)index))) {
        mt_error_set(err, status, "%s; %s", err->message,
                     param->backbone ? "check model.backbone and model.width"
                                     : "these are not the weights of this detector");
    }
    return status;
}

static mt_status note_unused(loading *l, mt_error *err)
{
    for (size_t i = 0; i < mt_safetensors_count(l->file); i++) {
        const char *name = mt_safetensors_tensor(l->file, i)->name;
        if (l->used[i] || ends_with(name, ".num_batches_tracked") ||
            starts_with(name, "optimizer."))
            continue;
        if (starts_with(name, l->body_prefix) &&
            starts_with(name + strlen(l->body_prefix), "layer"))
            return mt_fail(err, MT_ERR_INPUT,
                           "%s: the model's backbone has no place for tensor %s; check "
                           "model.backbone",
                           mt_safetensors_path(l->file), name);
        note(&l->unused, name);
    }
    return MT_OK;
}

static void report(const mt_log *log, const char *what, const tally *t)
{
    if (t->count) mt_info(log, "         %zu %s%s", t->count, what, mt_text_string(&t->names));
}

mt_status mt_weights_load(const mt_params *params, const mt_safetensors *file,
                          const mt_load_options *options, float *flat, mt_error *err)
{
    if (!file) {
        for (size_t i = 0; i < params->param_count; i++)
            mt_param_initialise(&params->params[i], options->seed, flat);
        mt_info(options->log, "weights  none: all %zu tensors newly initialised",
                params->param_count);
        return MT_OK;
    }

    loading l = {.file = file, .options = options};
    l.used = mt_alloc(mt_safetensors_count(file), sizeof *l.used, err);
    mt_status status = l.used ? find_prefixes(&l, err) : MT_ERR_MEMORY;
    for (size_t i = 0; i < params->param_count && status == MT_OK; i++)
        status = load_param(&l, &params->params[i], flat, err);
    if (status == MT_OK) status = note_unused(&l, err);
    if (status == MT_OK) {
        mt_info(options->log, "weights  %s", mt_safetensors_path(file));
        report(options->log, "tensors loaded", &l.loaded);
        report(options->log, "left out", &l.unused);
        report(options->log, "newly initialised", &l.fresh);
    }
    mt_text_free(&l.loaded.names);
    mt_text_free(&l.fresh.names);
    mt_text_free(&l.unused.names);
    free(l.used);
    return status;
}
