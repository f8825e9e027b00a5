/* The input as COCO annotations, and as any JSON, which our shortcuts must read as yajl and the C
 * library do without them. */
#include "fuzz.h"

#include "base/encoding.h"
#include "data/coco_reader.h"
#include "data/store_check.h"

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

static void check_json(const char *path, const char *text, size_t size)
{
    mt_error err;
    const bool valid =
        fuzz_accepted(mt_json_parse_text(path, text, size, check_number, NULL, &err), &err, path);
    expect(valid ==
           fuzz_accepted(mt_json_parse_file(path, (mt_stop){0}, skip_all, NULL, &err), &err, path));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_write("input.json", data, size);
    if (!mt_utf16_flavour((const char *)data, size))
        check_json(path.text, (const char *)data, size);

    mt_error err;
    mt_builder builder = {0};
    mt_store *store = NULL;
    if (fuzz_accepted(mt_coco_parse(path.text, &builder, fuzz_log(), &err), &err, path.text) &&
        fuzz_accepted(mt_builder_finish(&builder, "all", NULL, &store, &err), &err, "id")) {
        fuzz_check_store(store);
        mt_problems boxes = {.log = fuzz_log()};
        mt_check_boxes(store, path.text, &boxes);
        mt_problems_flush(&boxes, &err);
    }
    mt_store_free(store);
    mt_builder_free(&builder);
    return 0;
}
