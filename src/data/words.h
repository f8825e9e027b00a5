/* words.h: distinct strings, numbered from 0 in the order that they were added.
 * Ownership: a zeroed mt_words is empty. It owns its strings; call mt_words_free in every case.
 * Threads: one thread while adding; after that it is read-only and may be shared. */
#ifndef MT_DATA_WORDS_H
#define MT_DATA_WORDS_H

#include "base/text.h"

#include <stdint.h>

typedef struct {
    mt_text strings; /* each ended by a NUL */
    uint32_t *starts;
    size_t count, capacity;
    uint32_t *slots; /* a hash table of 1 + each number */
    size_t slot_count;
} mt_words;

/* Gives the number of `word`, which holds no NUL, and adds it if it is new. */
mt_status mt_words_add(mt_words *words, const char *word, size_t length, uint32_t *number,
                       mt_error *err);
/* Its number, or -1. */
int32_t mt_words_find(const mt_words *words, const char *word, size_t length);
/* Valid until the next addition. */
const char *mt_words_at(const mt_words *words, size_t number);

size_t mt_words_bytes(const mt_words *words);
void mt_words_free(mt_words *words);

#endif
