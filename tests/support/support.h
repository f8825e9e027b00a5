/* support.h: what every unit test needs: cmocka, status assertions, scratch files, shared data.
 * Threads: cmocka's assertions are for the main thread only. */
#ifndef MT_TESTS_SUPPORT_H
#define MT_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/file.h"
#include "base/text.h"

#include <string.h>

/* Both expect an `mt_error err` in scope. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != MT_OK) fail_msg("%s: %s", #call, err.message);                               \
    } while (0)

/* The call returns `status`, and its message holds each of the strings that follow. */
#define assert_fails(call, status, ...)                                                            \
    do {                                                                                           \
        assert_int_equal((call), (status));                                                        \
        assert_contains(err.message, __VA_ARGS__);                                                 \
    } while (0)

#define assert_contains(text, ...) check_contains((text), (const char *[]){__VA_ARGS__, NULL})
void check_contains(const char *text, const char *const *parts);

typedef struct {
    char text[MT_PATH_MAX];
} test_path;

/* Setup and teardown for cmocka: the test runs inside a new, empty folder. */
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);
#define scratch_test(test)                                                                         \
    cmocka_unit_test_setup_teardown(test, enter_scratch_folder, leave_scratch_folder)

/* Both create the folders on the way. */
void write_bytes(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);

/* A path in the real data beside the project (or under MTRAIN_TEST_DATA); skips the test, visibly,
 * when it is absent. */
test_path shared_data(const char *relative);

/* Collects messages as lines that start with "info: " or "warning: ". For one thread. */
mt_log log_into(mt_text *lines);

#endif
