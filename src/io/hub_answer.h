/* hub_answer.h: what the hub's HTTP headers say about a file. Private to hub*.c.
 * Ownership: plain data; a zeroed answer is empty.
 * Threads: no shared state. */
#ifndef MT_IO_HUB_ANSWER_H
#define MT_IO_HUB_ANSWER_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { MT_COMMIT_DIGITS = 40, MT_SHA256_DIGITS = 64, MT_UNKNOWN_SIZE = -1 };

typedef struct {
    char commit[MT_COMMIT_DIGITS + 1];
    char sha256[MT_SHA256_DIGITS + 1]; /* also the blob's name */
} mt_hub_file;

/* Of one response; empty when absent. */
typedef struct {
    char commit[128], linked_etag[128], etag[128], linked_size[128], length[128];
} mt_hub_headers;

typedef struct {
    mt_hub_headers headers; /* so far */
    bool described;         /* `file` and `size` are set */
    mt_hub_file file;
    int64_t size; /* or MT_UNKNOWN_SIZE */
} mt_hub_answer;

/* Takes the next header line, not NUL-terminated, of a response with the status `code`. An empty
 * line ends the response; after a redirect another may follow. */
void mt_hub_answer_take(mt_hub_answer *answer, long code, const char *bytes, size_t length);

/* Hashes become file names, so nothing else may pass for one. */
static inline bool mt_is_hash(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

#endif
