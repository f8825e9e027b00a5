/* The input as the header lines of the hub's responses. Nothing here opens a connection. */
#include "fuzz.h"

#include "io/hub_answer.h"

#include <ctype.h>

/* It becomes a file's name. */
static void check_hash(const char *text, size_t digits)
{
    expect(strlen(text) == digits);
    for (; *text; text++)
        expect(isxdigit((unsigned char)*text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const long codes[] = {200, 302, 404};
    for (size_t i = 0; i < MT_COUNT(codes); i++) {
        mt_hub_answer answer = {0};
        for (size_t at = 0, length; at < size && !answer.described; at += length) {
            const uint8_t *newline = memchr(data + at, '\n', size - at);
            length = newline ? (size_t)(newline + 1 - data) - at : size - at;
            mt_hub_answer_take(&answer, codes[i], (const char *)data + at, length);
        }
        if (!answer.described) continue;
        expect(codes[i] != 404 && (answer.size >= 0 || answer.size == MT_UNKNOWN_SIZE));
        check_hash(answer.file.commit, MT_COMMIT_DIGITS);
        check_hash(answer.file.sha256, MT_SHA256_DIGITS);
    }
    return 0;
}
