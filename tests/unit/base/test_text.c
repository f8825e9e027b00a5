#include "base/hash.h"
#include "support/support.h"

#include <math.h>

static void check_and_free(mt_text *text, const char *expected)
{
    mt_error err;
    assert_ok(mt_text_check(text, &err));
    assert_string_equal(mt_text_string(text), expected);
    mt_text_free(text);
}

static void text_grows(void **state)
{
    (void)state;
    mt_text text = {0};
    check_and_free(&text, "");
    for (int i = 0; i < 1000; i++)
        mt_text_printf(&text, "%03d,", i);
    assert_int_equal(text.length, 4000);
    assert_string_equal(text.data + 3992, "998,999,");
    mt_text_free(&text);
}

static void users_text_stays_text(void **state)
{
    (void)state;
    const char *name = "\"\\\n\x1b\xc2\x9b\xff\xc3\xa9";
    mt_text text = {0};
    mt_text_json_string(&text, name);
    check_and_free(&text, "\"\\\"\\\\\\n\\u001b\\u009b\\ufffd\xc3\xa9\"");
    mt_text_printable(&text, name);
    check_and_free(&text, "\"\\\\x0a\\x1b\\xc2\\x9b\\xff\xc3\xa9");
}

static void json_numbers_are_short_and_exact(void **state)
{
    (void)state;
    const double values[] = {0.1, 0.1 + 0.2, -3, NAN, INFINITY};
    mt_text text = {0};
    for (size_t i = 0; i < MT_COUNT(values); i++) {
        mt_text_json_number(&text, values[i]);
        mt_text_append(&text, " ", 1);
    }
    check_and_free(&text, "0.1 0.30000000000000004 -3 null null ");
}

static void only_well_formed_utf8_has_a_length(void **state)
{
    (void)state;
    const char *const good[] = {"a", "\xc3\xa9", "\xe2\x82\xac", "\xf4\x8f\xbf\xbf"};
    const char *const bad[] = {"\x80",         "\xc0\x80",     "\xe2\x82",
                               "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < MT_COUNT(good); i++)
        assert_int_equal(mt_utf8_length(good[i]), i + 1);
    for (size_t i = 0; i < MT_COUNT(bad); i++)
        assert_int_equal(mt_utf8_length(bad[i]), 0);
}

static void edit_distance_ignores_case(void **state)
{
    (void)state;
    assert_int_equal(mt_edit_distance("kitten", "SITTING"), 3);
    assert_int_equal(mt_edit_distance("", "abc"), 3);
}

static void sizes_and_durations_roll_over(void **state)
{
    (void)state;
    assert_string_equal(mt_bytes(999).text, "999 B");
    assert_string_equal(mt_bytes(999600).text, "1.0 MB");
    assert_string_equal(mt_bytes(25e9).text, "25 GB");
    assert_string_equal(mt_duration(59.6).text, "1m00s");
    assert_string_equal(mt_duration(3720).text, "1h02m");
}

static void hash_is_fnv1a(void **state)
{
    (void)state;
    assert_int_equal(mt_hash_bytes(mt_hash_bytes(MT_HASH_START, "foo", 3), "bar", 3),
                     0x85944171f73967e8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_grows),
        cmocka_unit_test(users_text_stays_text),
        cmocka_unit_test(json_numbers_are_short_and_exact),
        cmocka_unit_test(only_well_formed_utf8_has_a_length),
        cmocka_unit_test(edit_distance_ignores_case),
        cmocka_unit_test(sizes_and_durations_roll_over),
        cmocka_unit_test(hash_is_fnv1a),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
