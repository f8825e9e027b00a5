#include "data/words.h"

#include "base/hash.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_SLOTS = 64 };

static size_t length_of(const mt_words *words, size_t number)
{
    const size_t end =
        number + 1 < words->count ? words->starts[number + 1] : words->strings.length;
    return end - words->starts[number] - 1;
}

/* The slot that holds the word, or the empty one where it belongs. */
static uint32_t *slot_of(const mt_words *words, const char *word, size_t length)
{
    const uint64_t hash = mt_hash_bytes(MT_HASH_START, word, length);
    for (size_t at = (size_t)(hash ^ hash >> 32);; at++) {
        uint32_t *slot = &words->slots[at & (words->slot_count - 1)];
        if (!*slot || (length_of(words, *slot - 1) == length &&
                       memcmp(mt_words_at(words, *slot - 1), word, length) == 0))
            return slot;
    }
}

static mt_status grow_slots(mt_words *words, mt_error *err)
{
    const size_t count = words->slot_count ? 2 * words->slot_count : FIRST_SLOTS;
    uint32_t *slots = mt_alloc(count, sizeof *slots, err);
    if (!slots) return MT_ERR_MEMORY;
    free(words->slots);
    words->slots = slots;
    words->slot_count = count;
    for (size_t i = 0; i < words->count; i++)
        *slot_of(words, mt_words_at(words, i), length_of(words, i)) = (uint32_t)i + 1;
    return MT_OK;
}

mt_status mt_words_add(mt_words *words, const char *word, size_t length, uint32_t *number,
                       mt_error *err)
{
    if (2 * words->count >= words->slot_count) MT_TRY(grow_slots(words, err));
    uint32_t *slot = slot_of(words, word, length);
    if (!*slot) {
        const size_t start = words->strings.length;
        if (start + length >= INT32_MAX)
            return mt_fail(err, MT_ERR_INPUT, "more than the limit of 2 GB of distinct text");
        MT_TRY(mt_reserve(&words->starts, &words->capacity, words->count + 1, sizeof *words->starts,
                          err));
        mt_text_append(&words->strings, word, length);
        mt_text_append(&words->strings, "", 1);
        MT_TRY(mt_text_check(&words->strings, err));
        words->starts[words->count++] = (uint32_t)start;
        *slot = (uint32_t)words->count;
    }
    *number = *slot - 1;
    return MT_OK;
}

int32_t mt_words_find(const mt_words *words, const char *word, size_t length)
{
    return words->count ? (int32_t)*slot_of(words, word, length) - 1 : -1;
}

const char *mt_words_at(const mt_words *words, size_t number)
{
    return words->strings.data + words->starts[number];
}

size_t mt_words_bytes(const mt_words *words)
{
    return words->strings.length + (words->count + words->slot_count) * sizeof(uint32_t);
}

void mt_words_free(mt_words *words)
{
    mt_text_free(&words->strings);
    free(words->starts);
    free(words->slots);
    *words = (mt_words){0};
}
