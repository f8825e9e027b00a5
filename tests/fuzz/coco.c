/* The input as COCO annotations, and as any JSON, which our shortcuts must read as yajl and the C
 * library do without them. */
#include "fuzz.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "data/coco_reader.h"
#include "data/store_check.h"
#include "data/unread_format.h"

#include <errno.h>
#include <math.h>

static mt_status check_number(void *context, mt_json_event *event, mt_error *err)
{
    (void)context, (void)err;
    char text[128] = "", *end;
    if (event->kind != MT_JSON_NUMBER || event->length >= sizeof text) return MT_OK;
    memcpy(text, event->text, event->length);
    double real;
    const double expected = strtod(text, NULL);
    expect(mt_json_double(event, &real) == (isfinite(expected) != 0));
    expect(!isfinite(expected) || (real == expected && !signbit(real) == !signbit(expected)));
    int64_t whole;
    errno = 0;
    const int64_t expected_whole = strtoll(text, &end, 10);
    if (!*end && !errno) expect(mt_json_integer(event, &whole) && whole == expected_whole);
    return MT_OK;
}

static mt_status skip_all(void *context, mt_json_event *event, mt_error *err)
{
    (void)context, (void)err;
    event->skip = true;
    return MT_OK;
}

/* Hashes the lengths of the lists just below the root, whether it is told them or counts them. */
typedef struct {
    bool told;
    size_t items;
    uint64_t hash;
} list_lengths;

static mt_status measure_lists(void *context, mt_json_event *event, mt_error *err)
{
    (void)err;
    list_lengths *l = context;
    if (event->depth == 2) {
        l->items++;
        event->skip = true;
    } else if (event->depth == 1 && event->kind == MT_JSON_ARRAY_END) {
        l->hash = mt_hash_bytes(l->hash, l->told ? &event->items : &l->items, sizeof l->items);
    } else if (event->depth == 1 && event->kind != MT_JSON_KEY) {
        event->count = l->told && event->kind == MT_JSON_ARRAY_BEGIN;
        event->skip = event->count || event->kind == MT_JSON_OBJECT_BEGIN;
        l->items = 0;
    }
    return MT_OK;
}

static void check_json(const char *path, const char *text, size_t size)
{
    mt_error err;
    const bool valid =
        fuzz_accepted(mt_json_parse_text(path, text, size, check_number, NULL, &err), &err, path);
    expect(valid ==
           fuzz_accepted(mt_json_parse_file(path, (mt_stop){0}, skip_all, NULL, &err), &err, path));
    if (!valid) return;
    list_lengths told = {.told = true}, counted = {0};
    expect_ok(mt_json_parse_file(path, (mt_stop){0}, measure_lists, &told, &err));
    expect_ok(mt_json_parse_text(path, text, size, measure_lists, &counted, &err));
    expect(told.hash == counted.hash);
}

static void read_coco(const char *path, bool collecting, bool masks)
{
    mt_error err;
    mt_problems problems = {.log = fuzz_log(), .collecting = collecting};
    mt_builder builder = {.problems = &problems, .source = path, .masks = masks};
    mt_store *store = NULL;
    char folder[MT_PATH_MAX];
    if (fuzz_accepted(mt_coco_parse(path, &builder, folder, &err), &err, path) &&
        fuzz_accepted(mt_builder_finish(&builder, "all", NULL, &store, &err), &err, "id")) {
        bool ids_repeat = false; /* a check keeps both owners of an id */
        for (size_t i = 0; i < problems.count; i++)
            ids_repeat |= strcmp(problems.items[i].kind, "bad_id") == 0;
        if (!ids_repeat) fuzz_check_store(store);
        mt_check_boxes(store, path, &problems);
    }
    expect_ok(mt_problems_flush(&problems, &err));
    mt_store_free(store);
    mt_builder_free(&builder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_write("input.json", data, size);
    if (!mt_utf16_flavour((const char *)data, size))
        check_json(path.text, (const char *)data, size);
    read_coco(path.text, size % 2, false);
    read_coco(path.text, size % 2, true);
    mt_error err;
    fuzz_accepted(mt_refuse_unread_format(path.text, (mt_stop){0}, &err), &err, path.text);
    return 0;
}
