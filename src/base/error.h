/* error.h: a status for the caller and a message for the person.
 * Threads: no shared state. */
#ifndef MT_BASE_ERROR_H
#define MT_BASE_ERROR_H

#include "mtrain/status.h"

#define MT_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define MT_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the calling function on failure. Use it only where nothing needs freeing. */
#define MT_TRY(call)                                                                               \
    do {                                                                                           \
        const mt_status tried = (call);                                                            \
        if (tried != MT_OK) return tried;                                                          \
    } while (0)

void mt_error_set(mt_error *err, mt_status status, const char *format, ...) MT_PRINTF(3);

/* Fills `err` and yields `status`. A macro, so that static analysis sees the value. */
#define mt_fail(err, status, ...) (mt_error_set((err), (status), __VA_ARGS__), (status))

/* Puts "<context>: " before the message. */
void mt_error_prefix(mt_error *err, const char *format, ...) MT_PRINTF(2);

/* strerror for threads: mt_reason(errno).text lives to the end of the full expression. */
typedef struct {
    char text[128];
} mt_reason_text;
mt_reason_text mt_reason(int errnum);

#endif
