/* COCO results as proposals. Unlike scoring, this needs no category and no score, and passes over
 * the images of other splits. */
#include "base/json.h"
#include "io/proposals/formats.h"
#include "io/proposals/groups.h"

typedef enum { IMAGE_ID, FILE_NAME, BBOX, SCORE, FIELD_COUNT } field;
static const char *const field_names[FIELD_COUNT] = {"image_id", "file_name", "bbox", "score"};
static const char *const expected[FIELD_COUNT] = {"a whole number or text", "text",
                                                  "four finite numbers [x, y, width, height]",
                                                  "a finite number"};

enum { LIST_DEPTH, BOX_DEPTH, FIELD_DEPTH };

typedef struct {
    mt_groups groups;
    mt_row row;
    field field;
    int coordinates;
    mt_text keys[FILE_NAME + 1];
} reader;

static bool read_number(const mt_json_event *event, float *value)
{
    double number;
    if (!mt_json_double(event, &number)) return false;
    *value = (float)number;
    return true;
}

static bool read_value(reader *r, const mt_json_event *event)
{
    if (r->field == SCORE) return read_number(event, &r->row.values[MT_ROW_SCORE]);
    if (r->field == BBOX) {
        if (event->depth > FIELD_DEPTH)
            return r->coordinates < MT_ROW_SCORE &&
                   read_number(event, &r->row.values[r->coordinates++]);
        return event->kind == MT_JSON_ARRAY_BEGIN ||
               (event->kind == MT_JSON_ARRAY_END && r->coordinates == MT_ROW_SCORE);
    }
    const bool text = event->kind == MT_JSON_STRING;
    if (!text && (r->field == FILE_NAME || !mt_json_integer(event, &(int64_t){0})))
        return event->kind == MT_JSON_NULL;
    r->groups.has_text |= text;
    r->keys[r->field].length = 0;
    mt_text_append(&r->keys[r->field], event->text, event->length);
    return true;
}

static mt_status finish_box(reader *r, mt_error *err)
{
    const mt_text *key = &r->keys[r->keys[FILE_NAME].length ? FILE_NAME : IMAGE_ID];
    MT_TRY(mt_text_check(&r->keys[FILE_NAME], err));
    MT_TRY(mt_text_check(&r->keys[IMAGE_ID], err));
    if (!key->length || !r->coordinates)
        return mt_fail(err, MT_ERR_INPUT, "proposal %zu has no \"%s\"", r->groups.rows.count + 1,
                       field_names[key->length ? BBOX : IMAGE_ID]);
    MT_TRY(mt_rows_add(&r->groups.rows, &r->row, 1, err));
    MT_TRY(mt_groups_name_row(&r->groups, key->data, err));
    r->row = (mt_row){0};
    r->coordinates = 0;
    r->keys[IMAGE_ID].length = r->keys[FILE_NAME].length = 0;
    return MT_OK;
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    reader *r = context;
    const mt_json_kind kind = event->kind;
    if (event->depth == BOX_DEPTH && kind == MT_JSON_OBJECT_END) return finish_box(r, err);
    if (event->depth < FIELD_DEPTH) {
        if (event->depth == BOX_DEPTH ? kind == MT_JSON_OBJECT_BEGIN
                                      : kind == MT_JSON_ARRAY_BEGIN || kind == MT_JSON_ARRAY_END)
            return MT_OK;
        return mt_fail(err, MT_ERR_INPUT,
                       "not a COCO results file, which is a list: "
                       "[{\"image_id\", \"bbox\", \"score\"}, ...]");
    }
    if (kind == MT_JSON_KEY) {
        for (r->field = 0; r->field < FIELD_COUNT; r->field++)
            if (mt_json_equals(event, field_names[r->field])) break;
        event->skip = r->field == FIELD_COUNT;
        return MT_OK;
    }
    if (read_value(r, event)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "proposal %zu: \"%s\" must be %s", r->groups.rows.count + 1,
                   field_names[r->field], expected[r->field]);
}

mt_status mt_read_json_proposals(mt_intake *intake, const char *path, mt_error *err)
{
    reader r = {0};
    mt_status status = mt_json_parse_file(path, intake->request->stop, on_event, &r, err);
    if (status == MT_OK) status = mt_groups_take(&r.groups, intake, path, MT_ORDER_XYWH, err);
    mt_groups_free(&r.groups);
    mt_text_free(&r.keys[IMAGE_ID]);
    mt_text_free(&r.keys[FILE_NAME]);
    return status;
}
