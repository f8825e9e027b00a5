#include "base/json.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/poll.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <yajl/yajl_parse.h>

#ifndef MT_JSON_CHUNK_BYTES
#define MT_JSON_CHUNK_BYTES (1 << 18)
#endif

enum { CHUNK_BYTES = MT_JSON_CHUNK_BYTES, MAX_UTF16_BYTES = 1000000000, NOT_SKIPPING = -1 };

typedef struct {
    yajl_handle yajl;
    void *blocks[16]; /* all of yajl's memory, which is at most eight */
    jmp_buf escape;
    mt_json_handler handler;
    void *context;
    mt_error *err;
    mt_status status;
    int depth;
    int skip_depth; /* of the value being skipped */
    bool counting;  /* its items */
    size_t items;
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
        p->items += depth == p->skip_depth + 1 && !begins;
        if (depth != p->skip_depth || begins) return 1;
        p->skip_depth = NOT_SKIPPING;
        if (!p->counting) return 1;
    }
    mt_json_event event = {kind, depth, text, length, .items = p->items};
    p->status = p->handler(p->context, &event, p->err);
    if (event.skip && (begins || kind == MT_JSON_KEY)) {
        p->skip_depth = depth;
        p->counting = event.count;
        p->items = 0;
    }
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

/* yajl never checks an allocation, so one that fails leaves it by a jump. */
static void *reallocate(void *context, void *old, size_t size)
{
    json_parser *p = context;
    for (size_t i = 0; i < MT_COUNT(p->blocks); i++) {
        if (p->blocks[i] != old) continue;
        void *block = realloc(old, size);
        if (!block) break;
        return p->blocks[i] = block;
    }
    longjmp(p->escape, 1);
}

static void *allocate(void *context, size_t size)
{
    return reallocate(context, NULL, size);
}

static void release(void *context, void *block)
{
    json_parser *p = context;
    for (size_t i = 0; i < MT_COUNT(p->blocks); i++)
        if (p->blocks[i] == block) p->blocks[i] = NULL;
    free(block);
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
static const char *last_plain_number(const char *at, const char *end, size_t *dropped)
{
    for (const char *last = NULL, *start = at;; at++) {
        while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
            at++;
        if (at == end || !is_digit(*at)) return last ? last : start;
        *dropped += last != NULL;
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
            size_t dropped = 0;
            search = last_plain_number(at, end, &dropped);
            if (p->depth == p->skip_depth + 1) p->items += dropped;
            move_past(p, at, (size_t)(search - at));
            at = search;
        }
    }
    return feed_yajl(p, name, at, (size_t)(end - at));
}

/* The text is `length` bytes at `text`, or with a `chunk` to read into, what `fd` holds. */
typedef struct {
    const char *name, *text;
    size_t length, step; /* `step` bytes are fed between polls */
    int fd;
    char *chunk;
    mt_stop stop;
} json_source;

static mt_status feed_all(json_parser *p, json_source source)
{
    for (size_t length = source.step; length == source.step;) {
        MT_TRY(mt_poll(source.stop, p->err));
        if (source.chunk) {
            MT_TRY(mt_read_some(source.fd, source.name, source.chunk, length, &length, p->err));
            MT_TRY(feed(p, source.name, source.chunk, length));
        } else {
            if (length > source.length) length = source.length;
            MT_TRY(feed(p, source.name, source.text, length));
            source.text += length;
            source.length -= length;
        }
    }
    if (yajl_complete_parse(p->yajl) == yajl_status_ok) return MT_OK;
    if (p->status == MT_OK)
        p->status = mt_fail(p->err, MT_ERR_INPUT, "the JSON is empty or cut short");
    return report_failure(p, source.name);
}

static mt_status parse_guarded(json_parser *p, const json_source *source)
{
    static const yajl_callbacks callbacks = {
        on_null,         on_boolean, NULL,          NULL,           on_number,   on_string,
        on_object_begin, on_key,     on_object_end, on_array_begin, on_array_end};
    if (setjmp(p->escape))
        return mt_fail(p->err, MT_ERR_MEMORY, "%s: out of host memory for the JSON parser",
                       source->name);
    p->yajl = yajl_alloc(&callbacks, &(yajl_alloc_funcs){allocate, reallocate, release, p}, p);
    return feed_all(p, *source);
}

static mt_status parse(const json_source *source, mt_json_handler handler, void *context,
                       mt_error *err)
{
    json_parser parser = {.handler = handler,
                          .context = context,
                          .err = err,
                          .skip_depth = NOT_SKIPPING,
                          .line = 1,
                          .column = 1};
    const mt_status status = parse_guarded(&parser, source);
    for (size_t i = 0; i < MT_COUNT(parser.blocks); i++)
        free(parser.blocks[i]);
    return status;
}

mt_status mt_json_parse_text(const char *name, const char *text, size_t length,
                             mt_json_handler handler, void *context, mt_error *err)
{
    const json_source source = {.name = name, .text = text, .length = length, .step = SIZE_MAX};
    return parse(&source, handler, context, err);
}

mt_status mt_json_parse_file(const char *path, mt_stop stop, mt_json_handler handler, void *context,
                             mt_error *err)
{
    json_source source = {.name = path, .step = CHUNK_BYTES, .stop = stop};
    uint64_t size;
    mt_activity_item(path);
    MT_TRY(mt_open_input(path, &source.fd, &size, err));
    char start[2], *whole = NULL;
    mt_status status = MT_OK;
    if (pread(source.fd, start, sizeof start, 0) == sizeof start &&
        mt_utf16_flavour(start, sizeof start))
        status = mt_read_text(path, MAX_UTF16_BYTES, &whole, &source.length, err);
    else if (!(source.chunk = mt_alloc(CHUNK_BYTES, 1, err)))
        status = MT_ERR_MEMORY;
    source.text = whole;
    if (status == MT_OK) status = parse(&source, handler, context, err);
    free(whole);
    free(source.chunk);
    close(source.fd);
    return status;
}
