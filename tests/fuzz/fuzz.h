/* fuzz.h: what the libFuzzer targets share. A broken expectation aborts, which keeps the input.
 * Threads: one. */
#ifndef MT_TESTS_FUZZ_H
#define MT_TESTS_FUZZ_H

#include "base/file.h"
#include "data/store.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void fuzz_fail(const char *file, int line, const char *what, const char *detail);

#define expect(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition, ""))
/* Needs an `mt_error err` in scope. */
#define expect_ok(call)                                                                            \
    ((call) == MT_OK ? (void)0 : fuzz_fail(__FILE__, __LINE__, #call, err.message))

/* Whether `status` is MT_OK. Anything else must be an input error whose message holds `name`. */
bool fuzz_accepted(mt_status status, const mt_error *err, const char *name);

typedef struct {
    char text[MT_PATH_MAX];
} fuzz_path;

/* In a folder of this process's own, which is removed at exit. */
fuzz_path fuzz_scratch(const char *name);
fuzz_path fuzz_write(const char *name, const void *data, size_t size);

/* Checks that messages are safe for a terminal. */
const mt_log *fuzz_log(void);

/* Checks what store.h promises. */
void fuzz_check_store(const mt_store *store);

#endif
