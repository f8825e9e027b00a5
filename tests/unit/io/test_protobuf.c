/* The expected bytes follow "Encoding" in the documentation of Protocol Buffers. */
#include "io/protobuf.h"
#include "support/support.h"

#define CHECK(out, literal) check_and_free(out, literal, sizeof(literal) - 1)

static void check_and_free(mt_text *out, const char *expected, size_t size)
{
    mt_error err;
    assert_ok(mt_text_check(out, &err));
    assert_int_equal(out->length, size);
    assert_memory_equal(out->data, expected, size);
    mt_text_free(out);
}

static void scalars(void **state)
{
    (void)state;
    mt_text out = {0};
    mt_proto_int(&out, 1, 150);
    CHECK(&out, "\x08\x96\x01");
    mt_proto_int(&out, 16, -2);
    CHECK(&out, "\x80\x01\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01");
    mt_proto_float(&out, 2, 1);
    CHECK(&out, "\x15\x00\x00\x80\x3f");
    mt_proto_double(&out, 1, -2);
    CHECK(&out, "\x09\x00\x00\x00\x00\x00\x00\x00\xc0");
    mt_proto_string(&out, 2, "testing");
    CHECK(&out, "\x12\x07testing");
}

static void nested_messages_get_their_sizes(void **state)
{
    (void)state;
    mt_text out = {0};
    mt_proto_end(&out, mt_proto_begin(&out, 3));
    CHECK(&out, "\x1a\x00");

    const char content[125] = {[0] = 1, [124] = 2};
    const mt_proto_mark outer = mt_proto_begin(&out, 3), inner = mt_proto_begin(&out, 1);
    mt_proto_bytes(&out, 2, content, sizeof content);
    mt_proto_end(&out, inner);
    mt_proto_end(&out, outer);
    const char expected[132] = {0x1a, (char)0x81, 0x01, 0x0a, 127, 0x12, 125, 1, [131] = 2};
    check_and_free(&out, expected, sizeof expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(scalars),
                                       cmocka_unit_test(nested_messages_get_their_sizes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
