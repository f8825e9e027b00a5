#include "eval/results.h"

#include "base/activity.h"
#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/coco_reader.h"
#include "data/coco_segmentation.h"
#include "data/tally.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum { IMAGE_ID, CATEGORY_ID, BBOX, SCORE, SEGMENTATION, FIELD_COUNT } field;
static const char *const field_names[FIELD_COUNT] = {"image_id", "category_id", "bbox", "score",
                                                     "segmentation"};

enum { LIST_DEPTH, DETECTION_DEPTH, FIELD_DEPTH, BOX_DEPTH };

typedef struct {
    const char *path;
    const mt_store *truth;
    bool classes, masks; /* whether they are read */
    mt_results_file *file;
    size_t count, capacity;

    size_t number; /* of the detection being read, from 1 */
    mt_detection detection;
    int64_t category;
    field field;
    unsigned fields_seen;
    int box_values;
    mt_segmentation segmentation;

    mt_tally unknown_category, negative_size, no_mask;
} results_reader;

static mt_status wrong_value(const results_reader *r, const mt_json_event *event,
                             const char *expected, mt_error *err)
{
    const int shown = event->length < 40 ? (int)event->length : 40;
    const char *quote = event->kind == MT_JSON_STRING ? "\"" : "";
    return mt_fail(err, MT_ERR_INPUT, "detection %zu: \"%s\" must be %s%s%s%.*s%s", r->number,
                   field_names[r->field], expected, shown || *quote ? ", not " : "", quote, shown,
                   event->text, quote);
}

static mt_status read_box_part(results_reader *r, const mt_json_event *event, mt_error *err)
{
    bool valid;
    if (event->depth == BOX_DEPTH) {
        valid = r->box_values < 4 && mt_json_double(event, &r->detection.box[r->box_values++]);
    } else {
        const bool empty =
            event->kind == MT_JSON_NULL || (event->kind == MT_JSON_ARRAY_END && r->box_values == 0);
        if (empty) r->fields_seen &= ~(1u << BBOX);
        valid = empty || event->kind == MT_JSON_ARRAY_BEGIN ||
                (event->kind == MT_JSON_ARRAY_END && r->box_values == 4);
        r->box_values = 0;
    }
    return valid ? MT_OK : wrong_value(r, event, "four finite numbers [x, y, width, height]", err);
}

static mt_status read_value(results_reader *r, const mt_json_event *event, mt_error *err)
{
    if (r->field == BBOX) return read_box_part(r, event, err);
    if (r->field == SCORE)
        return mt_json_double(event, &r->detection.score)
                   ? MT_OK
                   : wrong_value(r, event, "a finite number", err);

    int64_t id;
    if (r->field == CATEGORY_ID)
        return mt_json_integer(event, &r->category) ? MT_OK
                                                    : wrong_value(r, event, "a whole number", err);
    if (!mt_coco_image_id(event, &id)) return wrong_value(r, event, "a whole number or text", err);
    /* An image's detections usually come together. */
    if (r->count && r->truth->images[r->detection.image].id == id) return MT_OK;
    const ptrdiff_t image = mt_store_find_image(r->truth, id);
    if (image < 0)
        return mt_fail(err, MT_ERR_INPUT,
                       "detection %zu: the ground truth has no image with id %.*s", r->number,
                       event->length < 200 ? (int)event->length : 200, event->text);
    r->detection.image = (uint32_t)image;
    return MT_OK;
}

static void read_key(results_reader *r, mt_json_event *event)
{
    for (r->field = 0; r->field < FIELD_COUNT; r->field++)
        if (mt_json_equals(event, field_names[r->field])) break;
    /* The first detection decides whether boxes come from masks, as in pycocotools. */
    event->skip = r->field == FIELD_COUNT || (r->field == CATEGORY_ID && !r->classes) ||
                  (r->field == SEGMENTATION && !r->masks && r->number > 1);
    r->fields_seen |= 1u << r->field;
}

static bool has(const results_reader *r, field f)
{
    return r->fields_seen & (1u << f);
}

/* Leaves the detection's mask in the segmentation's runs, and gives it a box if it has none. */
static mt_status settle_mask(results_reader *r, mt_error *err)
{
    mt_segmentation *s = &r->segmentation;
    const mt_image_record *image = &r->truth->images[r->detection.image];
    MT_TRY(mt_segmentation_end(s, err));
    if (!image->width || !image->height)
        return mt_fail(err, MT_ERR_INPUT,
                       "a mask needs the size of image %" PRId64 ", which the ground truth lacks",
                       image->id);
    if (s->has_runs && (s->runs.width != image->width || s->runs.height != image->height))
        return mt_fail(err, MT_ERR_INPUT,
                       "its mask has the size [%d, %d], but image %" PRId64 " has [%d, %d]",
                       s->runs.height, s->runs.width, image->id, image->height, image->width);
    if (!s->has_runs && !s->polygons.count && has(r, BBOX)) {
        mt_tally_add(&r->no_mask, "%s, detection %zu", r->path, r->number);
        return mt_box_draw(r->detection.box, image->width, image->height, &s->runs, err);
    }
    if (!s->has_runs)
        MT_TRY(mt_polygons_draw(&s->polygons, image->width, image->height, &s->runs, err));
    if (!has(r, BBOX)) mt_rle_box(&s->runs, r->detection.box);
    return MT_OK;
}

static mt_status finish_detection(results_reader *r, mt_error *err)
{
    mt_results_file *file = r->file;
    if (r->number == 1) file->results.boxless = !has(r, BBOX);
    r->masks |= file->results.boxless;
    for (field f = 0; f < SEGMENTATION; f++)
        if (!has(r, f) && (f != CATEGORY_ID || r->classes) &&
            (f != BBOX || !r->masks || !has(r, SEGMENTATION)))
            return mt_fail(err, MT_ERR_INPUT, "detection %zu has no \"%s\"", r->number,
                           field_names[f]);
    const ptrdiff_t class_index = r->classes ? mt_store_find_class(r->truth, r->category) : 0;
    if (class_index < 0) {
        mt_tally_add(&r->unknown_category, "%s, detection %zu, category_id %" PRId64, r->path,
                     r->number, r->category);
        return MT_OK;
    }
    if (r->masks) {
        if (settle_mask(r, err) != MT_OK) {
            mt_error_prefix(err, "detection %zu", r->number);
            return err->status;
        }
        mt_rle_to_string(&r->segmentation.runs, &file->strings);
        mt_text_append(&file->strings, "", 1);
        MT_TRY(mt_text_check(&file->strings, err));
    }
    if (r->detection.box[2] < 0 || r->detection.box[3] < 0)
        mt_tally_add(&r->negative_size, "%s, detection %zu", r->path, r->number);
    r->detection.class_index = (uint32_t)class_index;
    MT_TRY(
        mt_reserve(&file->detections, &r->capacity, r->count + 1, sizeof *file->detections, err));
    file->detections[r->count++] = r->detection;
    return MT_OK;
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    results_reader *r = context;
    if (event->depth == LIST_DEPTH) {
        if (event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT,
                       "not a COCO results file, which is a list of detections: "
                       "[{\"image_id\", \"category_id\", \"bbox\", \"score\"}, ...]");
    }
    if (event->depth == DETECTION_DEPTH) {
        if (event->kind == MT_JSON_OBJECT_END) return finish_detection(r, err);
        r->number++;
        r->fields_seen = 0;
        mt_segmentation_begin(&r->segmentation);
        if (event->kind == MT_JSON_OBJECT_BEGIN) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT, "detection %zu is not a JSON object", r->number);
    }
    if (event->kind == MT_JSON_KEY && event->depth == FIELD_DEPTH)
        read_key(r, event);
    else if (r->field == SEGMENTATION)
        mt_segmentation_take(&r->segmentation, event, FIELD_DEPTH);
    else
        return read_value(r, event, err);
    return MT_OK;
}

static mt_status list_masks(mt_results_file *file, mt_error *err)
{
    file->masks = mt_alloc(file->results.count, sizeof *file->masks, err);
    if (!file->masks) return MT_ERR_MEMORY;
    const char *string = file->strings.data;
    for (size_t i = 0; i < file->results.count; i++, string += strlen(string) + 1)
        file->masks[i] = string;
    file->results.masks = file->masks;
    return MT_OK;
}

mt_status mt_results_read(const char *path, const mt_store *truth, unsigned measures,
                          const mt_log *log, mt_results_file *file, mt_error *err)
{
    *file = (mt_results_file){0};
    results_reader r = {.path = path,
                        .truth = truth,
                        .classes = measures != MT_MEASURE_RECALL,
                        .masks = measures & MT_MEASURE_MASKS,
                        .file = file};
    const mt_status status = mt_json_parse_file(path, (mt_stop){0}, on_event, &r, err);
    mt_segmentation_free(&r.segmentation);
    MT_TRY(status);
    mt_tally_warn(&r.unknown_category,
                  "detections left out because the ground truth lacks their category", log);
    mt_tally_warn(&r.negative_size, "detections of negative width or height, which match nothing",
                  log);
    mt_tally_warn(&r.no_mask, "detections with no segmentation, which fill their box", log);
    file->results.detections = file->detections;
    file->results.count = r.count;
    return r.masks ? list_masks(file, err) : MT_OK;
}

void mt_results_file_free(mt_results_file *file)
{
    free(file->detections);
    free(file->masks);
    mt_text_free(&file->strings);
    *file = (mt_results_file){0};
}

static void append_detection(mt_text *text, const mt_store *truth, const mt_detection *d,
                             const char *mask)
{
    mt_text_printf(text, "{\"image_id\":%" PRId64 ",\"category_id\":%" PRId64 ",\"bbox\":",
                   truth->images[d->image].id, truth->classes[d->class_index].id);
    for (int i = 0; i < 4; i++) {
        mt_text_append(text, i ? "," : "[", 1);
        mt_text_json_number(text, d->box[i]);
    }
    mt_text_printf(text, "],\"score\":");
    mt_text_json_number(text, d->score);
    if (mask) {
        mt_text_printf(text, ",\"segmentation\":");
        mt_rle_json(text, mask, truth->images[d->image].width, truth->images[d->image].height);
    }
    mt_text_append(text, "}", 1);
}

static mt_status flush(mt_writer *writer, mt_text *text, mt_error *err)
{
    MT_TRY(mt_text_check(text, err));
    mt_activity_advance();
    const size_t length = text->length;
    text->length = 0;
    return mt_writer_write(writer, text->data, length, err);
}

mt_status mt_results_save(const char *path, const mt_store *truth, const mt_results *results,
                          mt_error *err)
{
    enum { FLUSH_BYTES = 1 << 18 };
    mt_activity_item(path);
    mt_writer writer;
    MT_TRY(mt_writer_open(&writer, path, err));
    mt_status status = MT_OK;
    mt_text text = {0};
    mt_text_append(&text, "[", 1);
    for (size_t i = 0; i < results->count && status == MT_OK; i++) {
        mt_text_printf(&text, i ? ",\n" : "\n");
        append_detection(&text, truth, &results->detections[i],
                         results->masks ? results->masks[i] : NULL);
        if (text.length >= FLUSH_BYTES) status = flush(&writer, &text, err);
    }
    mt_text_printf(&text, "\n]\n");
    if (status == MT_OK) status = flush(&writer, &text, err);
    mt_text_free(&text);
    return mt_writer_close(&writer, status, err);
}
