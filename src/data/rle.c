#include "data/rle.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A character holds five bits of a number, the lowest first. */
enum { FIRST_CHARACTER = '0', DIGIT_BITS = 5, SIGN = 16, MORE = 32, MAX_DIGITS = 7 };

void mt_rle_free(mt_rle *rle)
{
    free(rle->runs);
    *rle = (mt_rle){0};
}

static uint32_t pixels_of(const mt_rle *rle)
{
    return (uint32_t)rle->width * (uint32_t)rle->height;
}

static mt_status push(mt_rle *rle, uint32_t value, mt_error *err)
{
    if (rle->count == rle->capacity)
        MT_TRY(mt_reserve(&rle->runs, &rle->capacity, rle->count + 1, sizeof *rle->runs, err));
    rle->runs[rle->count++] = value;
    return MT_OK;
}

mt_status mt_rle_begin(mt_rle *rle, int width, int height, mt_error *err)
{
    if (width < 0 || height < 0 || (int64_t)width * height > UINT32_MAX)
        return mt_fail(err, MT_ERR_INPUT, "a mask of %dx%d is over the limit of %" PRIu32 " pixels",
                       width, height, UINT32_MAX);
    rle->width = width;
    rle->height = height;
    rle->count = 0;
    return MT_OK;
}

/* Until the end, `runs` holds where each run ends. */
mt_status mt_rle_add(mt_rle *rle, uint32_t start, uint32_t end, mt_error *err)
{
    if (start >= end) return MT_OK;
    if (rle->count && start <= rle->runs[rle->count - 1]) {
        if (end > rle->runs[rle->count - 1]) rle->runs[rle->count - 1] = end;
        return MT_OK;
    }
    MT_TRY(push(rle, start, err));
    return push(rle, end, err);
}

mt_status mt_rle_end(mt_rle *rle, mt_error *err)
{
    if (!rle->count || rle->runs[rle->count - 1] < pixels_of(rle))
        MT_TRY(push(rle, pixels_of(rle), err));
    for (size_t i = rle->count - 1; i > 0; i--)
        rle->runs[i] -= rle->runs[i - 1];
    return MT_OK;
}

mt_status mt_rle_from_bitmap(mt_rle *rle, const uint8_t *bitmap, int width, int height,
                             mt_error *err)
{
    MT_TRY(mt_rle_begin(rle, width, height, err));
    uint32_t at = 0;
    for (size_t x = 0; x < (size_t)width; x++)
        for (size_t y = 0; y < (size_t)height; y++, at++)
            if (bitmap[y * (size_t)width + x]) MT_TRY(mt_rle_add(rle, at, at + 1, err));
    return mt_rle_end(rle, err);
}

void mt_rle_to_bitmap(const mt_rle *rle, uint8_t *bitmap)
{
    const uint32_t height = (uint32_t)rle->height;
    memset(bitmap, 0, pixels_of(rle));
    uint32_t at = 0;
    for (size_t i = 1; i < rle->count; at += rle->runs[i], i += 2) {
        at += rle->runs[i - 1];
        size_t x = at / height, y = at % height;
        for (uint32_t left = rle->runs[i]; left > 0; left--) {
            bitmap[y * (size_t)rle->width + x] = 1;
            if (++y < height) continue;
            y = 0;
            x++;
        }
    }
}

/* Takes in runs that others wrote, any of which may be empty. */
typedef struct {
    mt_rle *rle;
    uint32_t at;
    size_t count;
} run_reader;

static mt_status wrong_total(const mt_rle *rle, const char *how, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "the run lengths add up to %s than the %dx%d pixels", how,
                   rle->width, rle->height);
}

static mt_status take_run(run_reader *r, int64_t run, mt_error *err)
{
    if (run < 0) return mt_fail(err, MT_ERR_INPUT, "a run length is negative");
    if (run > pixels_of(r->rle) - r->at) return wrong_total(r->rle, "more", err);
    const uint32_t start = r->at;
    r->at += (uint32_t)run;
    return r->count++ % 2 ? mt_rle_add(r->rle, start, r->at, err) : MT_OK;
}

static mt_status end_runs(const run_reader *r, mt_error *err)
{
    return r->at < pixels_of(r->rle) ? wrong_total(r->rle, "fewer", err) : mt_rle_end(r->rle, err);
}

mt_status mt_rle_from_counts(mt_rle *rle, const int64_t *counts, size_t count, int width,
                             int height, mt_error *err)
{
    run_reader reader = {.rle = rle};
    MT_TRY(mt_rle_begin(rle, width, height, err));
    for (size_t i = 0; i < count; i++)
        MT_TRY(take_run(&reader, counts[i], err));
    return end_runs(&reader, err);
}

static bool read_number(const char **text, const char *end, int64_t *number)
{
    *number = 0;
    for (int place = 0; place < MAX_DIGITS && *text < end; place++) {
        const int digit = *(*text)++ - FIRST_CHARACTER;
        if (digit < 0 || digit >= 2 * MORE) return false;
        const int64_t unit = INT64_C(1) << (place * DIGIT_BITS);
        *number += (digit & (MORE - 1)) * unit;
        if (digit & MORE) continue;
        if (digit & SIGN) *number -= MORE * unit;
        return true;
    }
    return false;
}

/* From the fourth on, a run is written as its difference from the last of its kind. */
mt_status mt_rle_from_string(mt_rle *rle, const char *string, size_t length, int width, int height,
                             mt_error *err)
{
    run_reader reader = {.rle = rle};
    MT_TRY(mt_rle_begin(rle, width, height, err));
    int64_t last[2] = {0};
    for (const char *at = string, *end = string + length; at < end;) {
        int64_t run;
        if (!read_number(&at, end, &run))
            return mt_fail(err, MT_ERR_INPUT,
                           "the counts are not COCO's compressed run lengths, at character %td",
                           at - string);
        if (reader.count > 2) run += last[reader.count % 2];
        last[reader.count % 2] = run;
        MT_TRY(take_run(&reader, run, err));
    }
    return end_runs(&reader, err);
}

void mt_rle_to_string(const mt_rle *rle, mt_text *out)
{
    char chunk[512];
    size_t length = 0;
    for (size_t i = 0; i < rle->count; i++) {
        int64_t rest = (int64_t)rle->runs[i] - (i > 2 ? rle->runs[i - 2] : 0);
        for (bool more = true; more;) {
            const int digit = (int)(rest & (MORE - 1));
            rest = (rest - digit) / MORE;
            more = rest != (digit & SIGN ? -1 : 0);
            chunk[length++] = (char)(FIRST_CHARACTER + digit + (more ? MORE : 0));
        }
        if (length + MAX_DIGITS <= sizeof chunk) continue;
        mt_text_append(out, chunk, length);
        length = 0;
    }
    mt_text_append(out, chunk, length);
}

void mt_rle_json(mt_text *json, const char *string, int width, int height)
{
    mt_text_printf(json, "{\"size\":[%d,%d],\"counts\":\"", height, width);
    while (*string) {
        const size_t plain = strcspn(string, "\\");
        mt_text_append(json, string, plain);
        string += plain;
        if (!*string) break;
        mt_text_append(json, "\\\\", 2);
        string++;
    }
    mt_text_append(json, "\"}", 2);
}

uint32_t mt_rle_area(const mt_rle *rle)
{
    uint32_t area = 0;
    for (size_t i = 1; i < rle->count; i += 2)
        area += rle->runs[i];
    return area;
}

/* Where the last run inside ends. */
static uint32_t reach_of(const mt_rle *rle)
{
    return pixels_of(rle) - (rle->count % 2 ? rle->runs[rle->count - 1] : 0);
}

void mt_rle_box(const mt_rle *rle, double box[4])
{
    box[0] = box[1] = box[2] = box[3] = 0;
    if (rle->count < 2) return;
    const uint32_t height = (uint32_t)rle->height;
    uint32_t top = height, bottom = 0, at = 0;
    for (size_t i = 1; i < rle->count; at += rle->runs[i], i += 2) {
        at += rle->runs[i - 1];
        const uint32_t y = at % height;
        const bool wraps = rle->runs[i] > height - y;
        if (wraps || y < top) top = wraps ? 0 : y;
        if (wraps || y + rle->runs[i] > bottom) bottom = wraps ? height : y + rle->runs[i];
    }
    const uint32_t left = rle->runs[0] / height, right = (reach_of(rle) - 1) / height + 1;
    box[0] = left;
    box[1] = top;
    box[2] = right - left;
    box[3] = bottom - top;
}

static uint32_t shared_pixels(const mt_rle *a, const mt_rle *b)
{
    if (a->runs[0] >= reach_of(b) || b->runs[0] >= reach_of(a)) return 0;
    uint32_t shared = 0, at = 0, a_end = a->runs[0], b_end = b->runs[0];
    for (size_t i = 0, k = 0;;) {
        const uint32_t end = a_end < b_end ? a_end : b_end;
        if (i & k & 1) shared += end - at;
        at = end;
        if (a_end == end) {
            if (++i == a->count) return shared;
            a_end += a->runs[i];
        } else {
            if (++k == b->count) return shared;
            b_end += b->runs[k];
        }
    }
}

double mt_rle_iou(const mt_rle *mask, const mt_rle *truth, bool crowd)
{
    const double shared = shared_pixels(mask, truth);
    if (shared == 0) return 0;
    const double area = mt_rle_area(mask);
    return shared / (crowd ? area : area + mt_rle_area(truth) - shared);
}
