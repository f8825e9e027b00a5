#include "io/hub_answer.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* Only a response that names the commit counts: a file server's own ETag may look like a SHA-256
 * without being the file's. */
static void describe(mt_hub_answer *answer, long code)
{
    const mt_hub_headers *h = &answer->headers;
    const char *sha256 = *h->linked_etag ? h->linked_etag : h->etag;
    const char *size = *h->linked_size || code != 200 ? h->linked_size : h->length;
    answer->described = code < 400 && mt_is_hash(h->commit, MT_COMMIT_DIGITS) &&
                        mt_is_hash(sha256, MT_SHA256_DIGITS);
    if (!answer->described) return;
    memcpy(answer->file.commit, h->commit, sizeof answer->file.commit);
    memcpy(answer->file.sha256, sha256, sizeof answer->file.sha256);
    const bool is_count = *size && !size[strspn(size, "0123456789")];
    answer->size = is_count ? strtoll(size, NULL, 10) : MT_UNKNOWN_SIZE;
}

/* Keeps the header's value, without the quotes and the W/ of an ETag. */
static void keep_header(const char *line, const char *name, char value[128])
{
    if (strncasecmp(line, name, strlen(name)) != 0) return;
    line += strlen(name);
    line += strspn(line, " \tW/\"");
    snprintf(value, 128, "%.*s", (int)strcspn(line, " \"\r\n"), line);
}

void mt_hub_answer_take(mt_hub_answer *answer, long code, const char *bytes, size_t length)
{
    char line[256];
    const size_t kept = length < sizeof line ? length : sizeof line - 1;
    memcpy(line, bytes, kept);
    line[kept] = '\0';
    mt_hub_headers *h = &answer->headers;
    keep_header(line, "x-repo-commit:", h->commit);
    keep_header(line, "x-linked-etag:", h->linked_etag);
    keep_header(line, "x-linked-size:", h->linked_size);
    keep_header(line, "etag:", h->etag);
    keep_header(line, "content-length:", h->length);
    if (*line != '\r' && *line != '\n') return;
    describe(answer, code);
    *h = (mt_hub_headers){0};
}
