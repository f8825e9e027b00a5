#include "data/question_words.h"

#include <string.h>
#include <unicase.h>
#include <unictype.h>
#include <unistr.h>

uint32_t mt_next_character(const char **cursor)
{
    ucs4_t character;
    const int length = u8_strmbtouc(&character, (const uint8_t *)*cursor);
    *cursor += length > 0 ? length : 1;
    return length > 0 ? character : 0xfffd;
}

bool mt_is_white_space(uint32_t character)
{
    if (character > 0x7f) return uc_is_property_white_space(character);
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ');
}

size_t mt_write_lower_case(uint32_t character, char bytes[4])
{
    return (size_t)u8_uctomb((uint8_t *)bytes, uc_tolower(character), 4);
}

/* Phones and word processors put curly quotes for the straight ones. */
static bool vanishes(uint32_t character)
{
    if (character <= 0x7f) return strchr("?!'\"$:@(),.;", (int)character);
    return character == 0x2018 || character == 0x2019 || character == 0x201c || character == 0x201d;
}

bool mt_next_word(const char **cursor, mt_word *word)
{
    bool full = false;
    word->length = 0;
    while (**cursor) {
        const uint32_t character = mt_next_character(cursor);
        if (character == '-' || character == '/' || mt_is_white_space(character)) {
            if (word->length) break;
        } else if (!vanishes(character)) {
            char bytes[4];
            const size_t length = mt_write_lower_case(character, bytes);
            full |= word->length + length > MT_MAX_WORD_BYTES;
            if (full) continue;
            memcpy(word->text + word->length, bytes, length);
            word->length += length;
        }
    }
    word->text[word->length] = '\0';
    return word->length > 0;
}
