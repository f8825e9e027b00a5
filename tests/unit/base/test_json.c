#include "base/json.h"
#include "math/philox.h"
#include "support/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Writes each event as <depth><symbol><text>, and skips the values of keys called "skip". */
static mt_status trace(void *out, mt_json_event *event, mt_error *err)
{
    if (mt_json_equals(event, "refuse")) return mt_fail(err, MT_ERR_INPUT, "refused");
    mt_text_printf(out, "%d%c%.*s ", event->depth, "0ft#$:{}[]"[event->kind], (int)event -> length,
                   event -> text);
    event->skip = mt_json_equals(event, "skip");
    return MT_OK;
}

static mt_status parse(const char *json, mt_error *err)
{
    mt_text events = {0};
    const mt_status status = mt_json_parse_text("t", json, strlen(json), trace, &events, err);
    mt_text_free(&events);
    return status;
}

static void check_file_events(const void *bytes, size_t size, const char *expected)
{
    mt_error err;
    mt_text events = {0};
    write_bytes("a.json", bytes, size);
    assert_ok(mt_json_parse_file("a.json", (mt_stop){0}, trace, &events, &err));
    assert_string_equal(mt_text_string(&events), expected);
    mt_text_free(&events);
}

static void check_events(const char *json, const char *expected)
{
    check_file_events(json, strlen(json), expected);
}

static void events_have_kind_depth_and_text(void **state)
{
    (void)state;
    check_events("{\"a\": [1.5, \"\\u00e9[\", null], \"b\": true}",
                 "0{ 1:a 1[ 2#1.5 2$\xc3\xa9[ 20 1] 1:b 1t 0} ");
}

static void skipped_values_give_no_events(void **state)
{
    (void)state;
    check_events("{\"skip\": [[1, 2.5, -3e2], {\"a\": [7, 8]}], \"skip\": 4, \"b\": [5, 6]}",
                 "0{ 1:skip 1:skip 1:b 1[ 2#5 2#6 1] 0} ");
    check_events("{\"skip\": [\"[1, 2, \\\"[3, 4\\\\\", [5, 6]], \"b\": \"[7, 8]\"}",
                 "0{ 1:skip 1:b 1$[7, 8] 0} ");
}

static void skipping_accepts_exactly_what_reading_accepts(void **state)
{
    (void)state;
    static const char *const pieces[] = {"1,", "20.5, ", "0", "7", "0.25", ",",  ".",  " ",
                                         "\n", "-",      "e", "[", "]",    "\"", "\\", "[3,"};
    mt_random random = mt_random_open(1, MT_RANDOM_INIT, 0);
    int accepted = 0;
    for (int trial = 0; trial < 20000; trial++) {
        mt_text list = {0};
        for (uint32_t count = mt_random_below(&random, 7); count > 0; count--)
            mt_text_printf(&list, "%s", pieces[mt_random_below(&random, MT_COUNT(pieces))]);
        mt_error errors[2] = {0};
        for (int skip = 0; skip < 2; skip++) {
            char json[128];
            snprintf(json, sizeof json, "{\"%s\": [%s]}", skip ? "skip" : "keep",
                     mt_text_string(&list));
            accepted += parse(json, &errors[skip]) == MT_OK;
        }
        assert_string_equal(errors[0].message, errors[1].message);
        mt_text_free(&list);
    }
    assert_in_range(accepted, 4000, 36000);
}

static void values_may_straddle_reads(void **state)
{
    (void)state;
    for (int shift = 0; shift < 24; shift++) {
        mt_text json = {0};
        mt_text_printf(&json, "%*s{\"skip\":[10.25,3,\"[\"],\"b\":[125]}", (1 << 18) - 8 - shift,
                       "");
        check_events(json.data, "0{ 1:skip 1:b 1[ 2#125 1] 0} ");
        mt_text_free(&json);
    }
}

static void byte_order_marks_and_utf16_are_read(void **state)
{
    (void)state;
    check_events("\xef\xbb\xbf[1]", "0[ 1#1 0] ");
    check_file_events("\xff\xfe[\0\"\0\xe9\0\"\0]\0", 12, "0[ 1$\xc3\xa9 0] ");
}

static void errors_name_the_place(void **state)
{
    (void)state;
    mt_error err;
    assert_fails(parse("{\"skip\": [1,\n2,\n3 4]}", &err), MT_ERR_INPUT, "t:3:", "not valid JSON");
    assert_fails(parse("[1,\n \"refuse\"]", &err), MT_ERR_INPUT, "t:2:10: refused");
    assert_fails(parse("{\"a\": [1, ", &err), MT_ERR_INPUT, "cut short");
    assert_fails(parse("", &err), MT_ERR_INPUT, "empty");
    assert_fails(parse("{} {}", &err), MT_ERR_INPUT, "not valid JSON");
}

static void limits_are_kept(void **state)
{
    (void)state;
    mt_error err;
    char deep[2 * MT_JSON_MAX_DEPTH + 3] = {0};
    memset(deep, '[', MT_JSON_MAX_DEPTH + 1);
    memset(deep + MT_JSON_MAX_DEPTH + 1, ']', MT_JSON_MAX_DEPTH + 1);
    assert_fails(parse(deep, &err), MT_ERR_INPUT, "nested deeper");
    deep[2 * MT_JSON_MAX_DEPTH + 1] = '\0';
    assert_ok(parse(deep + 1, &err));

    mt_text endless = {0};
    mt_text_printf(&endless, "[\"%*s", MT_JSON_MAX_TOKEN_BYTES + 1, "");
    assert_fails(parse(endless.data, &err), MT_ERR_INPUT, "longer than the limit");
    mt_text_free(&endless);
}

static mt_json_event *event_of(mt_json_event *event, mt_json_kind kind, const char *text)
{
    *event = (mt_json_event){.kind = kind, .text = text, .length = strlen(text)};
    return event;
}

static void check_decimal(const char *text)
{
    mt_json_event event;
    double value;
    assert_true(mt_json_double(event_of(&event, MT_JSON_NUMBER, text), &value));
    if (value != strtod(text, NULL)) fail_msg("%s is read as %.17g", text, value);
}

static void decimals_round_as_strtod_does(void **state)
{
    (void)state;
    check_decimal("9007199254740993"); /* halfway between two doubles */
    check_decimal("9007199254740993.001");
    check_decimal("4503599627370497.5");
    check_decimal("9999999999999999999");
    check_decimal("99999999999999999999");
    check_decimal("0.999999999999999999");
    mt_random random = mt_random_open(2, MT_RANDOM_INIT, 0);
    for (int trial = 0; trial < 50000; trial++) {
        char text[64];
        const double scale = 1U << mt_random_below(&random, 31);
        snprintf(text, sizeof text, "%.*f", trial % 18, mt_random_uniform(&random) * scale);
        check_decimal(text);
        /* As near to halfway as 17 to 20 digits come, where rounding twice would go wrong. */
        const double low = mt_random_uniform(&random) * scale / 3 + 0.1;
        snprintf(text, sizeof text, "%.*Lg", 17 + trial % 4,
                 ((long double)low + nextafter(low, INFINITY)) / 2);
        check_decimal(text);
    }
}

static void numbers_may_be_strings_but_must_fit(void **state)
{
    (void)state;
    mt_json_event e;
    int64_t whole;
    double real;
    assert_true(mt_json_integer(event_of(&e, MT_JSON_NUMBER, "9223372036854775807"), &whole));
    assert_int_equal(whole, INT64_MAX);
    assert_true(mt_json_integer(event_of(&e, MT_JSON_STRING, "3.0"), &whole));
    assert_int_equal(whole, 3);
    assert_false(mt_json_integer(event_of(&e, MT_JSON_NUMBER, "9223372036854775808"), &whole));
    assert_false(mt_json_integer(event_of(&e, MT_JSON_NUMBER, "3.5"), &whole));
    assert_false(mt_json_double(event_of(&e, MT_JSON_NUMBER, "1e999"), &real));
    assert_false(mt_json_double(event_of(&e, MT_JSON_STRING, "1.2.3"), &real));
    assert_false(mt_json_double(event_of(&e, MT_JSON_STRING, ""), &real));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(events_have_kind_depth_and_text),
        scratch_test(skipped_values_give_no_events),
        cmocka_unit_test(skipping_accepts_exactly_what_reading_accepts),
        scratch_test(values_may_straddle_reads),
        scratch_test(byte_order_marks_and_utf16_are_read),
        cmocka_unit_test(errors_name_the_place),
        cmocka_unit_test(limits_are_kept),
        cmocka_unit_test(decimals_round_as_strtod_does),
        cmocka_unit_test(numbers_may_be_strings_but_must_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
