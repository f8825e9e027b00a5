#include "base/json.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/memory.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <yajl/yajl_parse.h>

#ifndef MT_JSON_CHUNK_BYTES
#define MT_JSON_CHUNK_BYTES (1 << 18)
#endif

enum { CHUNK_BYTES = MT_JSON_CHUNK_BYTES, MAX_UTF16_BYTES = 1 << 30, NOT_SKIPPING = -1 };

typedef struct {
    yajl_handle yajl;
    mt_json_handler handler;
    void *context;
    mt_error *err;
    mt_status status;
    int depth;
    int skip_depth;      /* of the value being skipped */
    size_t line, column; /* of the next chunk's first byte */
    size_t arrays;       /* begun so far */
    size_t silent_bytes; /* fed since the last token */
} json_parser;

static int emit(void *context, mt_json_kind kind, const void *text, size_t length)
{
    json_parser *p = context;
    p->silent_bytes = 0;
    p->arrays += kind == MT_JSON_ARRAY_BEGIN;
    const bool begins = kind == MT_JSON_OBJECT_BEGIN || kind == MT_JSON_ARRAY_BEGIN;
    if (kind == MT_JSON_OBJECT_END || kind == MT_JSON_ARRAY_END) p->depth--;
    const int depth = p->depth;
    if (begins && ++p->depth > MT_JSON_MAX_DEPTH) {
        p->status = mt_fail(p->err, MT_ERR_INPUT, "nested deeper than the limit of %d levels",
                            MT_JSON_MAX_DEPTH);
        return 0;
    }
    if (p->skip_depth != NOT_SKIPPING) {
        if (depth == p->skip_depth && !begins) p->skip_depth = NOT_SKIPPING;
        return 1;
    }
    mt_json_event event = {kind, depth, text, length, false};
    p->status = p->handler(p->context, &event, p->err);
    if (event.skip && (begins || kind == MT_JSON_KEY)) p->skip_depth = depth;
    return p->status == MT_OK;
}

static int on_null(void *p)
{
    return emit(p, MT_JSON_NULL, "", 0);
}

static int on_boolean(void *p, int value)
{
    return emit(p, value ? MT_JSON_TRUE : MT_JSON_FALSE, "", 0);
}

static int on_number(void *p, const char *text, size_t length)
{
    return emit(p, MT_JSON_NUMBER, text, length);
}

static int on_string(void *p, const unsigned char *text, size_t length)
{
    return emit(p, MT_JSON_STRING, text, length);
}

static int on_key(void *p, const unsigned char *text, size_t length)
{
    return emit(p, MT_JSON_KEY, text, length);
}

static int on_object_begin(void *p)
{
    return emit(p, MT_JSON_OBJECT_BEGIN, "", 0);
}

static int on_object_end(void *p)
{
    return emit(p, MT_JSON_OBJECT_END, "", 0);
}

static int on_array_begin(void *p)
{
    return emit(p, MT_JSON_ARRAY_BEGIN, "", 0);
}

static int on_array_end(void *p)
{
    return emit(p, MT_JSON_ARRAY_END, "", 0);
}

static mt_status open_parser(json_parser *p, mt_json_handler handler, void *context, mt_error *err)
{
    static const yajl_callbacks callbacks = {
        on_null,         on_boolean, NULL,          NULL,           on_number,   on_string,
        on_object_begin, on_key,     on_object_end, on_array_begin, on_array_end};
    *p = (json_parser){.handler = handler,
                       .context = context,
                       .err = err,
                       .skip_depth = NOT_SKIPPING,
                       .line = 1,
                       .column = 1};
    p->yajl = yajl_alloc(&callbacks, NULL, p);
    return p->yajl ? MT_OK : mt_fail(err, MT_ERR_MEMORY, "out of host memory for a JSON parser");
}

static void move_past(json_parser *p, const char *bytes, size_t length)
{
    const char *end = bytes + length;
    for (const char *newline; (newline = memchr(bytes, '\n', (size_t)(end - bytes)));) {
        bytes = newline + 1;
        p->line++;
        p->column = 1;
    }
    p->column += (size_t)(end - bytes);
}

static mt_status report_failure(json_parser *p, const char *name)
{
    if (p->status == MT_OK) {
        unsigned char *cause = yajl_get_error(p->yajl, 0, NULL, 0);
        const char *text = cause ? (const char *)cause : "";
        p->status =
            mt_fail(p->err, MT_ERR_INPUT, "not valid JSON (%.*s)", (int)strcspn(text, "\n"), text);
        yajl_free_error(p->yajl, cause);
    }
    if (p->status == MT_ERR_INPUT) mt_error_prefix(p->err, "%s:%zu:%zu", name, p->line, p->column);
    return p->status;
}

static mt_status feed_yajl(json_parser *p, const char *name, const char *bytes, size_t length)
{
    p->silent_bytes += length;
    const bool parsed = yajl_parse(p->yajl, (const unsigned char *)bytes, length) == yajl_status_ok;
    const size_t consumed = parsed ? length : yajl_get_bytes_consumed(p->yajl);
    move_past(p, bytes, consumed < length ? consumed : length);
    /* yajl scans an unfinished token anew with each piece, which takes quadratic time. */
    if (parsed && p->silent_bytes > MT_JSON_MAX_TOKEN_BYTES)
        p->status =
            mt_fail(p->err, MT_ERR_INPUT, "a single value is longer than the limit of %d MiB",
                    MT_JSON_MAX_TOKEN_BYTES >> 20);
    return parsed && p->status == MT_OK ? MT_OK : report_failure(p, name);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static const char *past_digits(const char *at, const char *end)
{
    while (at < end && is_digit(*at))
        at++;
    return at;
}

/* The start of the last number in a run of valid "12, 3.5, ...". Dropping what is before it leaves
 * the text valid if and only if it was. */
static const char *last_plain_number(const char *at, const char *end)
{
    for (const char *last = at;; at++) {
        while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
            at++;
        if (at == end || !is_digit(*at)) return last;
        last = at;
        at = *at == '0' ? at + 1 : past_digits(at, end);
        if (end - at > 1 && *at == '.' && is_digit(at[1])) at = past_digits(at + 2, end);
        if (at == end || *at != ',') return last;
    }
}

static const char *end_of_string(const char *at, const char *end)
{
    for (; at < end && *at != '"'; at++)
        at += *at == '\\' && end - at > 1;
    return at;
}

/* Skipped polygons are most of a COCO file, and yajl would spend most of its time on them. So it
 * gets the text one bracket at a time, and where that opens a skipped list, less the numbers. */
static mt_status feed(json_parser *p, const char *name, const char *at, size_t length)
{
    const char *end = at + length;
    if (p->line == 1 && p->column == 1 && length >= 3 && memcmp(at, "\xef\xbb\xbf", 3) == 0)
        at += 3;
    for (const char *search = at, *bracket;
         (bracket = memchr(search, '[', (size_t)(end - search)));) {
        const size_t arrays = p->arrays;
        MT_TRY(feed_yajl(p, name, at, (size_t)(bracket + 1 - at)));
        search = at = bracket + 1;
        if (p->arrays == arrays) {
            search = end_of_string(at, end);
        } else if (p->skip_depth != NOT_SKIPPING) {
            search = last_plain_number(at, end);
            move_past(p, at, (size_t)(search - at));
            at = search;
        }
    }
    return feed_yajl(p, name, at, (size_t)(end - at));
}

static mt_status close_parser(json_parser *p, const char *name, mt_status status)
{
    if (status == MT_OK && yajl_complete_parse(p->yajl) != yajl_status_ok) {
        if (p->status == MT_OK)
            p->status = mt_fail(p->err, MT_ERR_INPUT, "the JSON is empty or cut short");
        status = report_failure(p, name);
    }
    yajl_free(p->yajl);
    return status;
}

mt_status mt_json_parse_text(const char *name, const char *text, size_t length,
                             mt_json_handler handler, void *context, mt_error *err)
{
    json_parser parser;
    MT_TRY(open_parser(&parser, handler, context, err));
    return close_parser(&parser, name, feed(&parser, name, text, length));
}

static mt_status feed_file(json_parser *p, const char *path, int fd)
{
    char *chunk = mt_alloc(CHUNK_BYTES, 1, p->err);
    mt_status status = chunk ? MT_OK : MT_ERR_MEMORY;
    for (size_t length = CHUNK_BYTES; status == MT_OK && length == CHUNK_BYTES;) {
        status = mt_read_some(fd, path, chunk, CHUNK_BYTES, &length, p->err);
        if (status == MT_OK) status = feed(p, path, chunk, length);
    }
    free(chunk);
    return status;
}

static mt_status parse_utf16_file(const char *path, mt_json_handler handler, void *context,
                                  mt_error *err)
{
    char *text;
    size_t length;
    MT_TRY(mt_read_text(path, MAX_UTF16_BYTES, &text, &length, err));
    const mt_status status = mt_json_parse_text(path, text, length, handler, context, err);
    free(text);
    return status;
}

mt_status mt_json_parse_file(const char *path, mt_json_handler handler, void *context,
                             mt_error *err)
{
    int fd;
    uint64_t size;
    MT_TRY(mt_open_input(path, &fd, &size, err));
    char start[2];
    if (pread(fd, start, sizeof start, 0) == sizeof start &&
        mt_utf16_flavour(start, sizeof start)) {
        close(fd);
        return parse_utf16_file(path, handler, context, err);
    }
    json_parser parser;
    mt_status status = open_parser(&parser, handler, context, err);
    if (status == MT_OK) status = close_parser(&parser, path, feed_file(&parser, path, fd));
    close(fd);
    return status;
}

bool mt_json_equals(const mt_json_event *event, const char *text)
{
    return strlen(text) == event->length && memcmp(event->text, text, event->length) == 0;
}

enum { NUMBER_BYTES = 128 };

static bool copy_number(const mt_json_event *event, char digits[NUMBER_BYTES])
{
    if (event->kind != MT_JSON_NUMBER && event->kind != MT_JSON_STRING) return false;
    if (event->length == 0 || event->length >= NUMBER_BYTES) return false;
    memcpy(digits, event->text, event->length);
    digits[event->length] = '\0';
    return true;
}

/* Reads "12" or "12.5" of up to 15 digits. Both terms of the division are exact, so it rounds as
 * strtod does, in a fraction of the time. */
static bool short_decimal(const mt_json_event *event, double *value)
{
    if (event->kind != MT_JSON_NUMBER || event->length > 15) return false;
    int64_t digits = 0, divisor = 0;
    for (size_t i = 0; i < event->length; i++) {
        const char c = event->text[i];
        if (c != '.' && !is_digit(c)) return false;
        if (c != '.') digits = digits * 10 + (c - '0');
        divisor = c == '.' ? 1 : divisor * 10;
    }
    *value = divisor ? (double)digits / (double)divisor : (double)digits;
    return true;
}

bool mt_json_double(const mt_json_event *event, double *value)
{
    if (short_decimal(event, value)) return true;
    char digits[NUMBER_BYTES], *end;
    if (!copy_number(event, digits)) return false;
    *value = strtod(digits, &end);
    return end == digits + event->length && isfinite(*value);
}

bool mt_json_integer(const mt_json_event *event, int64_t *value)
{
    char digits[NUMBER_BYTES], *end;
    if (!copy_number(event, digits)) return false;
    errno = 0;
    *value = strtoll(digits, &end, 10);
    if (end == digits + event->length) return errno == 0;

    double real;
    if (!mt_json_double(event, &real) || real != floor(real) || fabs(real) > 0x1p53) return false;
    *value = (int64_t)real;
    return true;
}
