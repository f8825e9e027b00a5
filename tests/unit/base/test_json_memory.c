/* yajl does not check its allocations, so ours must. The linker sends them here. */
#include "base/json.h"
#include "support/support.h"

static int calls, failing_call;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_realloc(void *block, size_t size);
void *__wrap_realloc(void *block, size_t size);

void *__wrap_malloc(size_t size)
{
    return ++calls == failing_call ? NULL : __real_malloc(size);
}

void *__wrap_realloc(void *block, size_t size)
{
    return ++calls == failing_call ? NULL : __real_realloc(block, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static mt_status ignore(void *context, mt_json_event *event, mt_error *err)
{
    (void)context, (void)event, (void)err;
    return MT_OK;
}

static void each_failed_allocation_is_an_error(void **state)
{
    (void)state;
    /* An escape, a string that is fed in two pieces, and an error each take a buffer. */
    static const char json[] = "[\"a\\n[b\",}";
    for (failing_call = 1;; failing_call++) {
        mt_error err;
        calls = 0;
        const mt_status status = mt_json_parse_text("t", json, strlen(json), ignore, NULL, &err);
        if (calls >= failing_call) {
            assert_fails(status, MT_ERR_MEMORY, "t: out of host memory");
        } else {
            assert_fails(status, MT_ERR_INPUT, "not valid JSON");
            break;
        }
    }
    assert_true(calls > 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_failed_allocation_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
