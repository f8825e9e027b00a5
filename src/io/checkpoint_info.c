/* A checkpoint's metadata. */
#include "io/checkpoint.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/number.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static void end_string(mt_text *metadata)
{
    mt_text_append(metadata, "", 1);
}

static void add_string(mt_text *metadata, const char *string)
{
    mt_text_append(metadata, string, strlen(string) + 1);
}

static void add_count(mt_text *metadata, const char *key, uint64_t count)
{
    add_string(metadata, key);
    mt_text_printf(metadata, "%" PRIu64, count);
    end_string(metadata);
}

static void add_unless_zero(mt_text *metadata, const char *key, uint64_t count)
{
    if (count) add_count(metadata, key, count);
}

static void add_unless_empty(mt_text *metadata, const char *key, const char *text)
{
    if (!text || !*text) return;
    add_string(metadata, key);
    add_string(metadata, text);
}

static void add_number(mt_text *metadata, const char *key, double number)
{
    add_string(metadata, key);
    mt_text_printf(metadata, "%.17g", number);
    end_string(metadata);
}

mt_status mt_checkpoint_describe(const mt_checkpoint_info *info, mt_text *metadata, mt_error *err)
{
    add_string(metadata, "format");
    add_string(metadata, "pt");
    add_count(metadata, "mtrain.version", MT_CHECKPOINT_VERSION);
    add_count(metadata, "mtrain.step", (uint64_t)info->step);
    add_count(metadata, "mtrain.data", info->data);
    add_count(metadata, "mtrain.loss_scale", (uint64_t)info->loss_scale.scale);
    add_count(metadata, "mtrain.clean_steps", (uint64_t)info->loss_scale.clean_steps);
    add_count(metadata, "mtrain.skipped_steps", (uint64_t)info->loss_scale.skipped_steps);
    add_string(metadata, "mtrain.config");
    add_string(metadata, info->config);
    add_string(metadata, "mtrain.classes");
    mt_classes_json(metadata, info->classes, info->class_count);
    end_string(metadata);
    if (!isnan(info->ap)) add_number(metadata, "mtrain.ap", info->ap);
    if (info->threshold > 0) add_number(metadata, "mtrain.threshold", info->threshold);

    add_unless_zero(metadata, "mtrain.images", info->image_count);
    add_unless_zero(metadata, "mtrain.objects", info->object_count);
    add_unless_zero(metadata, "mtrain.questions", info->question_count);
    add_unless_empty(metadata, "mtrain.vocabulary", info->vocabulary);
    add_unless_empty(metadata, "mtrain.features", info->features);
    add_unless_zero(metadata, "mtrain.features_fingerprint", info->features_fingerprint);
    add_unless_zero(metadata, "mtrain.validation", info->validation);
    if (info->patience.evaluations)
        add_number(metadata, "mtrain.patience_best", info->patience.best);
    add_unless_zero(metadata, "mtrain.evaluations", (uint64_t)info->patience.evaluations);
    add_unless_zero(metadata, "mtrain.without_gain", (uint64_t)info->patience.without_gain);
    add_unless_zero(metadata, "mtrain.nonfinite_steps", (uint64_t)info->nonfinite_steps);
    add_unless_zero(metadata, "mtrain.proposals", info->proposals);
    if (info->stage) {
        add_string(metadata, "mtrain.stage");
        add_string(metadata, info->stage);
        add_string(metadata, "mtrain.stages");
        add_string(metadata, info->stages);
        add_count(metadata, "mtrain.steps_before", (uint64_t)info->steps_before);
    }
    if (info->class_ap) {
        add_string(metadata, "mtrain.class_ap");
        for (size_t i = 0; i < info->class_count; i++)
            mt_text_printf(metadata, "%c%.17g", i ? ',' : '[', info->class_ap[i]);
        add_string(metadata, "]");
    }
    if (info->skipped_image_count) {
        add_string(metadata, "mtrain.skipped_images");
        for (size_t i = 0; i < info->skipped_image_count; i++)
            mt_text_printf(metadata, "%c%" PRIu32, i ? ',' : '[', info->skipped_images[i]);
        add_string(metadata, "]");
    }
    return mt_text_check(metadata, err);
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

/* These two leave `value` alone if the key is absent. */
static mt_status read_optional_count(const mt_safetensors *file, const char *key, uint64_t *value,
                                     mt_error *err)
{
    return mt_safetensors_metadata(file, key) ? read_count(file, key, INT64_MAX, value, err)
                                              : MT_OK;
}

static mt_status read_optional_number(const mt_safetensors *file, const char *key, double *value,
                                      mt_error *err)
{
    const char *text = mt_safetensors_metadata(file, key);
    if (!text) return MT_OK;
    char *end;
    *value = mt_strtod(text, &end);
    if (end > text && !*end) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: metadata %s: \"%.40s\" is not a number",
                   mt_safetensors_path(file), key, text);
}

typedef struct {
    mt_checkpoint_info *info;
    size_t capacity, count;
    bool in_name;
} list_reader;

static bool is_list_bracket(const mt_json_event *event)
{
    return event->depth == 0 &&
           (event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END);
}

static mt_status on_image_event(void *context, mt_json_event *event, mt_error *err)
{
    list_reader *reader = context;
    mt_checkpoint_info *info = reader->info;
    if (is_list_bracket(event)) return MT_OK;
    int64_t image;
    if (event->depth != 1 || !mt_json_integer(event, &image) || image < 0 || image > UINT32_MAX)
        return mt_fail(err, MT_ERR_INPUT, "expected a list of image numbers");
    MT_TRY(mt_reserve(&info->skipped_images, &reader->capacity, info->skipped_image_count + 1,
                      sizeof *info->skipped_images, err));
    info->skipped_images[info->skipped_image_count++] = (uint32_t)image;
    return MT_OK;
}

static mt_status on_ap_event(void *context, mt_json_event *event, mt_error *err)
{
    list_reader *reader = context;
    mt_checkpoint_info *info = reader->info;
    const bool whole = reader->count == info->class_count;
    if (is_list_bracket(event) && (event->kind == MT_JSON_ARRAY_BEGIN || whole)) return MT_OK;
    double ap;
    if (whole || event->depth != 1 || !mt_json_double(event, &ap) || !(ap >= -1 && ap <= 1))
        return mt_fail(err, MT_ERR_INPUT,
                       "expected a list of %zu numbers from -1 to 1, one per class",
                       info->class_count);
    info->class_ap[reader->count++] = ap;
    return MT_OK;
}

static mt_status on_class_event(void *context, mt_json_event *event, mt_error *err)
{
    list_reader *reader = context;
    mt_checkpoint_info *info = reader->info;
    if (is_list_bracket(event)) return MT_OK;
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

static mt_status read_list(const mt_safetensors *file, const char *key,
                           mt_status (*on_event)(void *, mt_json_event *, mt_error *),
                           mt_checkpoint_info *info, mt_error *err)
{
    const char *json;
    MT_TRY(read_text(file, key, &json, err));
    list_reader reader = {.info = info};
    const mt_status status = mt_json_parse_text(key, json, strlen(json), on_event, &reader, err);
    if (status != MT_OK) mt_error_prefix(err, "%s", mt_safetensors_path(file));
    return status;
}

static mt_status read_threshold(const mt_safetensors *file, double *threshold, mt_error *err)
{
    MT_TRY(read_optional_number(file, "mtrain.threshold", threshold, err));
    if (*threshold >= 0 && *threshold <= 1) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: metadata mtrain.threshold: %g is not from 0 to 1",
                   mt_safetensors_path(file), *threshold);
}

static mt_status read_fingerprint(const mt_safetensors *file, const char *key, uint64_t *value,
                                  mt_error *err)
{
    return mt_safetensors_metadata(file, key) ? read_count(file, key, UINT64_MAX, value, err)
                                              : MT_OK;
}

static mt_status read_stage(const mt_safetensors *file, mt_checkpoint_info *info, mt_error *err)
{
    uint64_t before;
    if (!(info->stage = mt_safetensors_metadata(file, "mtrain.stage"))) return MT_OK;
    MT_TRY(read_text(file, "mtrain.stages", &info->stages, err));
    MT_TRY(read_count(file, "mtrain.steps_before", (uint64_t)info->step, &before, err));
    info->steps_before = (int64_t)before;
    return MT_OK;
}

static mt_status read_class_ap(const mt_safetensors *file, mt_checkpoint_info *info, mt_error *err)
{
    if (!mt_safetensors_metadata(file, "mtrain.class_ap")) return MT_OK;
    if (!(info->class_ap = mt_alloc(info->class_count, sizeof *info->class_ap, err)))
        return MT_ERR_MEMORY;
    return read_list(file, "mtrain.class_ap", on_ap_event, info, err);
}

static mt_status read_optional(const mt_safetensors *file, mt_checkpoint_info *info, mt_error *err)
{
    uint64_t images = 0, objects = 0, questions = 0, evaluations = 0, without_gain = 0,
             nonfinite_steps = 0;
    MT_TRY(read_optional_number(file, "mtrain.ap", &info->ap, err));
    MT_TRY(read_threshold(file, &info->threshold, err));
    MT_TRY(read_optional_count(file, "mtrain.images", &images, err));
    MT_TRY(read_optional_count(file, "mtrain.objects", &objects, err));
    MT_TRY(read_optional_count(file, "mtrain.questions", &questions, err));
    MT_TRY(read_optional_number(file, "mtrain.patience_best", &info->patience.best, err));
    MT_TRY(read_optional_count(file, "mtrain.evaluations", &evaluations, err));
    MT_TRY(read_optional_count(file, "mtrain.without_gain", &without_gain, err));
    MT_TRY(read_optional_count(file, "mtrain.nonfinite_steps", &nonfinite_steps, err));
    MT_TRY(read_fingerprint(file, "mtrain.validation", &info->validation, err));
    MT_TRY(read_fingerprint(file, "mtrain.proposals", &info->proposals, err));
    MT_TRY(read_fingerprint(file, "mtrain.features_fingerprint", &info->features_fingerprint, err));
    MT_TRY(read_stage(file, info, err));
    MT_TRY(read_class_ap(file, info, err));
    info->image_count = images;
    info->object_count = objects;
    info->question_count = questions;
    info->vocabulary = mt_safetensors_metadata(file, "mtrain.vocabulary");
    info->features = mt_safetensors_metadata(file, "mtrain.features");
    info->patience.evaluations = (int64_t)evaluations;
    info->patience.without_gain = (int64_t)without_gain;
    info->nonfinite_steps = (int64_t)nonfinite_steps;
    if (!mt_safetensors_metadata(file, "mtrain.skipped_images")) return MT_OK;
    return read_list(file, "mtrain.skipped_images", on_image_event, info, err);
}

mt_status mt_checkpoint_read_info(const mt_safetensors *file, mt_checkpoint_info *info,
                                  mt_error *err)
{
    *info = (mt_checkpoint_info){.ap = NAN};
    const char *path = mt_safetensors_path(file);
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
    info->step = (int64_t)step;
    MT_TRY(read_list(file, "mtrain.classes", on_class_event, info, err));
    return read_optional(file, info, err);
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
    free(info->skipped_images);
    free(info->class_ap);
    *info = (mt_checkpoint_info){0};
}
