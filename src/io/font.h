/* font.h: lines of text in the system's sans-serif font, and in others for characters it lacks.
 * Ownership: a font borrows its log. A typesetter borrows its font.
 * Threads: any number may share a font; one thread per typesetter. */
#ifndef MT_IO_FONT_H
#define MT_IO_FONT_H

#include "base/error.h"

#include <stdint.h>

typedef struct mt_font mt_font;

/* If none is installed it warns, and gives MT_OK and NULL. */
mt_status mt_font_open(const mt_log *log, mt_font **out, mt_error *err);
/* Accepts NULL. */
void mt_font_close(mt_font *font);

typedef struct mt_typesetter mt_typesetter;

/* `size` is the height of an em in pixels. */
mt_status mt_typesetter_open(mt_font *font, int size, mt_typesetter **out, mt_error *err);
/* Accepts NULL. */
void mt_typesetter_close(mt_typesetter *typesetter);

typedef struct {
    int width, height;
    const uint8_t *ink; /* [height, width]: how much of each pixel is covered, of 255 */
} mt_text_line;

/* Sets UTF-8 text with a small margin, lent until the next call. If it is wider than `room` pixels,
 * its end gives way to an ellipsis. */
mt_status mt_typeset(mt_typesetter *typesetter, const char *text, int room, mt_text_line *line,
                     mt_error *err);

#endif
