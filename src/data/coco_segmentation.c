#include "data/coco_segmentation.h"

#include "base/memory.h"

#include <stdlib.h>

void mt_segmentation_free(mt_segmentation *s)
{
    mt_polygons_free(&s->polygons);
    mt_rle_free(&s->runs);
    mt_text_free(&s->string);
    free(s->counts);
    *s = (mt_segmentation){0};
}

void mt_segmentation_begin(mt_segmentation *s)
{
    mt_polygons_clear(&s->polygons);
    s->short_polygons = s->size_count = s->count = s->string.length = 0;
    s->has_runs = s->has_counts = false;
    s->flaw.status = MT_OK;
}

/* Some tools write a lone polygon without the outer list, and others each point as a list. */
static mt_status take_polygon_part(mt_segmentation *s, const mt_json_event *event, int level,
                                   mt_error *err)
{
    double number;
    if (event->kind == MT_JSON_ARRAY_BEGIN) return MT_OK;
    if (event->kind == MT_JSON_ARRAY_END) {
        if (level > 1) return MT_OK;
        const size_t numbers = mt_polygons_open_numbers(&s->polygons);
        s->short_polygons += numbers > 0 && numbers < MT_MIN_POLYGON_NUMBERS;
        return mt_polygons_close(&s->polygons, err);
    }
    if (mt_json_double(event, &number)) return mt_polygons_add(&s->polygons, number, err);
    if (level == 1 && event->kind == MT_JSON_NULL) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "a polygon must be made of finite numbers");
}

static mt_status take_runs_part(mt_segmentation *s, mt_json_event *event, int level, mt_error *err)
{
    if (event->kind == MT_JSON_KEY) {
        s->key = mt_json_equals(event, "size")     ? MT_RUNS_SIZE
                 : mt_json_equals(event, "counts") ? MT_RUNS_COUNTS
                                                   : MT_RUNS_OTHER;
        event->skip = s->key == MT_RUNS_OTHER;
        s->has_counts |= s->key == MT_RUNS_COUNTS;
        return MT_OK;
    }
    if (level == 1 && (event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END))
        return MT_OK;
    int64_t number;
    const bool whole = level == 2 && mt_json_integer(event, &number);
    if (s->key == MT_RUNS_SIZE) {
        if (!whole || s->size_count == 2 || number < 0 || number > INT32_MAX)
            return mt_fail(err, MT_ERR_INPUT, "size must be [height, width]");
        s->size[s->size_count++] = number;
        return MT_OK;
    }
    if (level == 1 && event->kind == MT_JSON_STRING) {
        mt_text_append(&s->string, event->text, event->length);
        return mt_text_check(&s->string, err);
    }
    if (!whole)
        return mt_fail(err, MT_ERR_INPUT, "counts must be a string or a list of whole numbers");
    MT_TRY(mt_reserve(&s->counts, &s->capacity, s->count + 1, sizeof *s->counts, err));
    s->counts[s->count++] = number;
    return MT_OK;
}

void mt_segmentation_take(mt_segmentation *s, mt_json_event *event, int depth)
{
    const int level = event->depth - depth;
    if (level == 0 && event->kind != MT_JSON_ARRAY_END) {
        if (event->kind == MT_JSON_OBJECT_END) return;
        mt_segmentation_begin(s);
        s->has_runs = event->kind == MT_JSON_OBJECT_BEGIN;
        if (event->kind == MT_JSON_STRING && event->length)
            mt_error_set(&s->flaw, MT_ERR_INPUT,
                         "must be a list of polygons, or an object with size and counts");
    } else if (s->flaw.status == MT_OK) {
        s->flaw.status = s->has_runs ? take_runs_part(s, event, level, &s->flaw)
                                     : take_polygon_part(s, event, level, &s->flaw);
    }
}

static mt_status make_runs(mt_segmentation *s, mt_error *err)
{
    if (s->size_count != 2 || !s->has_counts)
        return mt_fail(err, MT_ERR_INPUT, "run lengths need size, as [height, width], and counts");
    const int height = (int)s->size[0], width = (int)s->size[1];
    if (s->string.length)
        return mt_rle_from_string(&s->runs, s->string.data, s->string.length, width, height, err);
    return mt_rle_from_counts(&s->runs, s->counts, s->count, width, height, err);
}

mt_status mt_segmentation_end(mt_segmentation *s, mt_error *err)
{
    mt_status status = s->flaw.status;
    /* Tools that have no mask to give may write an object with nothing in it. */
    if (!s->count && !s->string.length && (!s->size_count || s->has_counts)) s->has_runs = false;
    if (status != MT_OK)
        *err = s->flaw;
    else if (s->has_runs)
        status = make_runs(s, err);
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "segmentation");
    return status;
}

void mt_segmentation_box(const mt_segmentation *s, double box[4])
{
    if (s->has_runs)
        mt_rle_box(&s->runs, box);
    else
        mt_polygons_box(&s->polygons, box);
}
