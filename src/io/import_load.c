/* From a file's tensors to a model's parameters. */
#include "io/import.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/names.h"
#include "math/losses.h"

#include <stdio.h>
#include <stdlib.h>

/* A count of tensors, and the first few of their layers by name. */
typedef struct {
    size_t count, layers;
    mt_text names;
    char last_layer[MT_PARAM_NAME_MAX];
} tally;

/* Of a name's first two parts, such as "rpn.head". */
static size_t layer_length(const char *name)
{
    const size_t length = strcspn(name, ".");
    if (!name[length] || !strchr(name + length + 1, '.')) return length;
    return length + 1 + strcspn(name + length + 1, ".");
}

static void note(tally *t, const char *name)
{
    char layer[sizeof t->last_layer];
    snprintf(layer, sizeof layer, "%.*s", (int)layer_length(name), name);
    t->count++;
    if (strcmp(layer, t->last_layer) == 0) return;
    memcpy(t->last_layer, layer, sizeof layer);
    if (++t->layers <= 5)
        mt_text_printf(&t->names, "%s%s", t->layers > 1 ? ", " : ": ", layer);
    else if (t->layers == 6)
        mt_text_printf(&t->names, ", ...");
}

/* The rows of the last layers. If the background's score is last, it has no deltas and no mask. */
typedef struct {
    size_t classes;
    bool background_last;
} class_rows;

typedef struct {
    mt_import *import;
    const char *path;
    const mt_load_options *options;
    float *flat;
    bool *used;
    bool has_last_stage, has_masks; /* the model has layer4 in its backbone; a mask head */
    class_rows ours, theirs;
    size_t *labels; /* for each of ours, from the background, the file's; or NO_LABEL */
    size_t kept_classes;
    const char *neighbours[2]; /* the used tensors before and after an unused one, or NULL */
    const char *further_head;
    tally loaded, fresh, unused;
} loading;

#define NO_LABEL SIZE_MAX

static size_t file_label(const loading *l, size_t index)
{
    const mt_import *import = l->import;
    if (!l->options->data) return index + 1;
    /* Ids are too weak a hint to train on. */
    if (import->guessed &&
        (import->source == MT_NAMES_BY_ID || import->source == MT_NAMES_ARE_NUMBERS))
        return NO_LABEL;
    /* The search starts at the same place, since names may repeat and orders mostly agree. */
    for (size_t i = 0; i < import->class_count; i++) {
        const size_t at = (index + i) % import->class_count;
        if (strcmp(import->classes[at].name, l->options->data->classes[index].name) == 0)
            return at + 1;
    }
    return NO_LABEL;
}

static bool is_yolo_output(const mt_param *param)
{
    return mt_has_prefix(param->name, MT_DARKNET_OUTPUT);
}

/* With no classes if the model has no such layers. */
static class_rows rows_of_model(const mt_params *params)
{
    for (const mt_param *p = params->params; p < params->params + params->param_count; p++)
        if (is_yolo_output(p) && p->file_rank == 1)
            return (class_rows){(size_t)(p->tensor.c / MT_YOLO_ANCHORS - MT_YOLO_CLASSES), false};
    const int scores = mt_params_find(params, MT_SCORES "bias");
    const int deltas = mt_params_find(params, MT_DELTAS "bias");
    if (scores == MT_NO_PARAM || deltas == MT_NO_PARAM) return (class_rows){0};
    const int classes = params->params[scores].tensor.c - 1;
    return (class_rows){(size_t)classes, params->params[deltas].tensor.c == 4 * classes};
}

static mt_status match_classes(loading *l, const mt_params *params, mt_error *err)
{
    if (l->import->architecture.proposes_only) return MT_OK;
    l->ours = rows_of_model(params);
    if (!l->ours.classes) return MT_OK;

    MT_TRY(mt_import_name_classes(l->import, l->options->data, err));
    const mt_file_tensor *found = mt_naming_tensor(&l->import->naming, MT_DELTAS "bias");
    const size_t count = l->import->class_count;
    l->theirs = (class_rows){count, found && mt_file_tensor_elements(found) == 4 * count};
    if (!(l->labels = mt_alloc(l->ours.classes + 1, sizeof *l->labels, err))) return MT_ERR_MEMORY;
    for (size_t i = 0; i < l->ours.classes; i++) {
        l->labels[i + 1] = i < count || l->options->data ? file_label(l, i) : NO_LABEL;
        l->kept_classes += l->labels[i + 1] != NO_LABEL;
    }
    return MT_OK;
}

/* For each class; 0 outside the last layers. */
static size_t rows_of(const mt_param *param)
{
    if (is_yolo_output(param)) return MT_YOLO_ANCHORS;
    if (mt_has_prefix(param->name, MT_DELTAS)) return 4;
    return mt_has_prefix(param->name, MT_SCORES) || mt_has_prefix(param->name, MT_MASK_LOGITS);
}

static size_t slot_count(class_rows rows, const mt_param *param)
{
    if (is_yolo_output(param)) return MT_YOLO_CLASSES + rows.classes;
    return rows.classes + (!rows.background_last || mt_has_prefix(param->name, MT_SCORES));
}

static size_t slot_of(class_rows rows, size_t label)
{
    return (size_t)mt_class_slot((int)label, (int)rows.classes + 1, rows.background_last);
}

static void take_class_rows(const loading *l, const mt_param *param, const float *values)
{
    const size_t slots = slot_count(l->ours, param);
    const size_t length = mt_elements(param->tensor) / slots;
    mt_param_initialise(param, l->options->seed, l->flat);
    for (size_t label = 0; label <= l->ours.classes; label++) {
        if (l->labels[label] == NO_LABEL) continue;
        const size_t to = slot_of(l->ours, label), from = slot_of(l->theirs, l->labels[label]);
        if (to < slots && from < slot_count(l->theirs, param))
            memcpy(l->flat + param->offset + to * length, values + from * length,
                   length * sizeof *values);
    }
}

/* An anchor's rows for its box and objectness serve any classes. */
static void take_yolo_rows(const loading *l, const mt_param *param, const float *values)
{
    const size_t ours = slot_count(l->ours, param), theirs = slot_count(l->theirs, param);
    const size_t length = mt_elements(param->tensor) / (MT_YOLO_ANCHORS * ours);
    mt_param_initialise(param, l->options->seed, l->flat);
    for (size_t row = 0; row < MT_YOLO_ANCHORS * ours; row++) {
        size_t slot = row % ours;
        if (slot >= MT_YOLO_CLASSES) {
            const size_t label = l->labels[slot - MT_YOLO_OBJECTNESS];
            if (label == NO_LABEL) continue;
            slot = MT_YOLO_OBJECTNESS + label;
        }
        memcpy(l->flat + param->offset + row * length,
               values + (row / ours * theirs + slot) * length, length * sizeof *values);
    }
}

static mt_status read_param(loading *l, const mt_param *param, size_t index, mt_error *err)
{
    mt_tensor_file *file = l->import->file;
    const mt_file_tensor *tensor = mt_tensor_file_at(file, index);
    mt_activity_advance();
    float *values = mt_alloc(mt_file_tensor_elements(tensor), sizeof *values, err);
    if (!values) return MT_ERR_MEMORY;
    mt_status status = mt_tensor_file_read(file, index, values, err);
    if (status == MT_OK) status = mt_check_finite(l->path, tensor, values, err);
    if (status == MT_OK && l->labels && rows_of(param))
        (is_yolo_output(param) ? take_yolo_rows : take_class_rows)(l, param, values);
    else if (status == MT_OK)
        mt_param_import(param, values, l->flat);
    free(values);
    l->used[index] = true;
    note(&l->loaded, param->name);
    return status;
}

static const char *advice_for(const mt_param *param, bool found)
{
    if (!found && mt_further_head(param->name))
        return "these weights have no mask head that mtrain can use";
    if (param->backbone) return "check model.backbone and model.width";
    if (found && mt_starts_with(param->name, "rpn.head.cls_logits"))
        return "the file does not record its anchors, so set rpn.ratios and rpn.sizes as in "
               "training";
    return "these are not the weights of this detector";
}

/* timm keeps VGG's hidden layers as convolutions, with the same numbers in the same order. */
static bool can_stand_for(const mt_file_tensor *found, const mt_file_tensor *wanted)
{
    return mt_same_shape(found, wanted) ||
           (found->rank == 4 && wanted->rank == 2 && found->shape[0] == wanted->shape[0] &&
            mt_file_tensor_elements(found) == mt_file_tensor_elements(wanted));
}

static mt_status load_param(loading *l, const mt_param *param, mt_error *err)
{
    mt_tensor_origin origin;
    const ptrdiff_t index = mt_naming_locate(&l->import->naming, param->name, &origin);
    if (index < 0 && origin.optional) {
        for (size_t i = 0; i < mt_elements(param->tensor); i++)
            l->flat[param->offset + i] = origin.fallback;
        return MT_OK;
    }
    const mt_file_tensor *found =
        index < 0 ? NULL : mt_tensor_file_at(l->import->file, (size_t)index);
    mt_file_tensor wanted = mt_param_in_file(param, origin.name[0] ? origin.name : param->name);
    const size_t per_class = rows_of(param);
    if (per_class) wanted.shape[0] = (int64_t)(per_class * slot_count(l->theirs, param));

    const bool fits = found && can_stand_for(found, &wanted);
    if (fits && (!per_class || l->kept_classes || is_yolo_output(param)))
        return read_param(l, param, (size_t)index, err);
    /* An RPN on C4 has no layer4 to give to a head, and Darknet's files end at any layer. */
    const bool whole_body = !mt_tensor_file_darknet(l->import->file);
    const bool needed =
        param->backbone && (found || (whole_body && mt_part_of(param->name) == MT_PART_BACKBONE));
    if ((needed || !l->options->data) && mt_check_tensor(l->path, found, wanted, err))
        return mt_fail(err, MT_ERR_INPUT, "%s; %s", err->message, advice_for(param, found));
    if (found) l->used[index] = true;
    note(&l->fresh, param->name);
    mt_param_initialise(param, l->options->seed, l->flat);
    return MT_OK;
}

/* Whether a tensor that was loaded shares the name's first `length` bytes and the next. Names are
 * sorted, so only the nearest two can. */
static bool is_beside_loaded(const loading *l, const char *name, size_t length)
{
    for (size_t i = 0; i < MT_COUNT(l->neighbours); i++)
        if (l->neighbours[i] && strncmp(l->neighbours[i], name, length + 1) == 0) return true;
    return false;
}

/* Of the backbone's blocks, only a C4 model's last stage may be left over. */
static bool must_be_used(const loading *l, const char *name)
{
    const mt_naming *naming = &l->import->naming;
    const mt_dialect *dialect = naming->dialect;
    if (!mt_has_prefix(name, naming->body_prefix)) return false;
    name += strlen(naming->body_prefix);
    return mt_has_prefix(name, dialect->stages) &&
           (l->has_last_stage || !dialect->last_stage || !mt_has_prefix(name, dialect->last_stage));
}

static mt_status note_unused(loading *l, size_t index, mt_error *err)
{
    const mt_naming *naming = &l->import->naming;
    const char *name = mt_tensor_file_at(naming->file, index)->name;
    const bool other_model = naming->passed_over[0] && mt_has_prefix(name, naming->passed_over) &&
                             !mt_has_prefix(naming->prefix, naming->passed_over);
    if (other_model || mt_ends_with(name, ".num_batches_tracked") || strstr(name, "optimizer.") ||
        (naming->dialect->is_spare && naming->dialect->is_spare(name)))
        return MT_OK;
    if (must_be_used(l, name))
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the model's backbone has no place for tensor %s; check model.backbone",
                       l->path, name);

    const size_t start = mt_has_prefix(name, naming->prefix) ? strlen(naming->prefix) : 0;
    const bool in_body = strcmp(naming->body_prefix, naming->prefix) != 0 &&
                         mt_has_prefix(name, naming->body_prefix);
    if (!l->options->data && !in_body &&
        is_beside_loaded(l, name, start + layer_length(name + start)))
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the model has no place for tensor %s, so it would not detect the same",
                       l->path, name);
    const char *head = naming->detector ? mt_further_head(name + start) : NULL;
    if (head && !(l->has_masks && strcmp(head, "mask") == 0)) l->further_head = head;
    note(&l->unused, name + start);
    return MT_OK;
}

static void report_tally(const mt_log *log, const char *what, const tally *t)
{
    if (t->count) mt_info(log, "         %zu %s%s", t->count, what, mt_text_string(&t->names));
}

static void report_classes(const loading *l)
{
    const mt_log *log = l->options->log;
    const size_t ours = l->ours.classes, theirs = l->theirs.classes, kept = l->kept_classes;
    bool same = ours == theirs;
    for (size_t i = 1; same && i <= ours; i++)
        same = l->labels[i] == i;
    if (same || !theirs) return;
    if (!kept)
        mt_info(log,
                "         they have %zu class%s and the data has %zu%s, so only the last layers "
                "start anew",
                theirs, theirs == 1 ? "" : "es", ours, ours == theirs ? " others" : "");
    else
        mt_info(
            log,
            "         they have %zu classes and the data has %zu: in the last layers, %zu of the "
            "same name keep their rows and %zu start anew",
            theirs, ours, kept, ours - kept);
}

static void report(const loading *l)
{
    const mt_log *log = l->options->log;
    const mt_naming *naming = &l->import->naming;
    mt_info(log, "weights  %s", l->path);
    if (naming->passed_over[0])
        mt_info(log, "         taking %s*, not %s*", naming->prefix, naming->passed_over);
    report_tally(log, "tensors loaded", &l->loaded);
    report_tally(log, "left out", &l->unused);
    report_tally(log, "newly initialised", &l->fresh);
    if (l->further_head)
        mt_info(log, "         its %s head is left out: %s", l->further_head,
                strcmp(l->further_head, "mask") == 0 && l->import->architecture.mask_channels
                    ? "model.type = mask_rcnn would use it"
                    : "mtrain has none of that kind");
    report_classes(l);
}

static mt_status load(loading *l, const mt_params *params, mt_error *err)
{
    const size_t count = mt_tensor_file_count(l->import->file);
    if (!(l->used = mt_alloc(count, sizeof *l->used, err))) return MT_ERR_MEMORY;
    l->has_last_stage = mt_params_find(params, MT_BODY "layer4.0.conv1.weight") != MT_NO_PARAM;
    l->has_masks = mt_params_find(params, MT_MASK_LOGITS "bias") != MT_NO_PARAM;
    MT_TRY(match_classes(l, params, err));
    for (size_t i = 0; i < params->param_count; i++)
        MT_TRY(load_param(l, &params->params[i], err));
    for (size_t next = 0, unused = 0; next <= count; next++) {
        if (next < count && !l->used[next]) continue;
        l->neighbours[0] = l->neighbours[1];
        l->neighbours[1] = next < count ? mt_tensor_file_at(l->import->file, next)->name : NULL;
        for (; unused < next; unused++)
            MT_TRY(note_unused(l, unused, err));
        unused++;
    }
    report(l);
    return MT_OK;
}

mt_status mt_import_load(mt_import *import, const mt_params *params, const mt_load_options *options,
                         float *flat, mt_error *err)
{
    if (!import->file) {
        for (size_t i = 0; i < params->param_count; i++)
            mt_param_initialise(&params->params[i], options->seed, flat);
        mt_info(options->log, "weights  none: all %zu tensors newly initialised",
                params->param_count);
        return MT_OK;
    }
    if (mt_import_answers(import))
        return mt_import_load_answering(import, params, options, flat, err);
    loading l = {import, mt_tensor_file_path(import->file), options, .flat = flat};
    mt_activity_item(l.path);
    const mt_status status = load(&l, params, err);
    mt_text_free(&l.loaded.names);
    mt_text_free(&l.fresh.names);
    mt_text_free(&l.unused.names);
    free(l.used);
    free(l.labels);
    return status;
}
