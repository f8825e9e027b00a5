/* question_words.h: cuts a question into words, by the rule that vqa.pytorch calls "mcb".
 * Letters become lower case, ?!'"$:@(),.; vanish, and - and / part words as white space does.
 * Threads: no shared state. */
#ifndef MT_DATA_QUESTION_WORDS_H
#define MT_DATA_QUESTION_WORDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MT_MAX_WORD_BYTES = 255 }; /* a longer word loses its end */

typedef struct {
    char text[MT_MAX_WORD_BYTES + 1];
    size_t length;
} mt_word;

/* Reads the next word and moves `*cursor` past it. False at the end of the text. */
bool mt_next_word(const char **cursor, mt_word *word);

/* Reads one character of UTF-8, which is not the final NUL. A stray byte gives U+FFFD. */
uint32_t mt_next_character(const char **cursor);
/* What Python's split() and strip() take for white space. */
bool mt_is_white_space(uint32_t character);
/* Writes its lower case, of up to 4 bytes, and returns how many. */
size_t mt_write_lower_case(uint32_t character, char bytes[4]);

#endif
