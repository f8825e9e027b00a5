/* fontconfig ranks the fonts, once. FreeType's objects are for one thread, and cheap, so each
 * typesetter opens its own as it needs them. */
#include "io/font.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#include <fontconfig/fontconfig.h>
#include <ft2build.h>
#include FT_FREETYPE_H
#include <math.h>
#include <raqm.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CHARACTERS = 256, ELLIPSIS = 0x2026, REPLACEMENT = 0xFFFD, SUBPIXELS = 64 };

struct mt_font {
    const mt_log *log;
    FcConfig *config;
    FcFontSet *ranked;
    atomic_bool warned;
};

static mt_status out_of_memory(mt_error *err)
{
    return mt_fail(err, MT_ERR_MEMORY, "out of host memory for fonts");
}

static mt_status rank_fonts(mt_font *font, mt_error *err)
{
    font->config = FcInitLoadConfigAndFonts();
    FcPattern *wish = FcNameParse((const FcChar8 *)"sans-serif:outline=true");
    const bool ready =
        font->config && wish && FcConfigSubstitute(font->config, wish, FcMatchPattern);
    if (ready) {
        FcResult result;
        FcDefaultSubstitute(wish);
        font->ranked = FcFontSort(font->config, wish, FcTrue, NULL, &result);
    }
    if (wish) FcPatternDestroy(wish);
    return ready ? MT_OK : out_of_memory(err);
}

mt_status mt_font_open(const mt_log *log, mt_font **out, mt_error *err)
{
    mt_font *font = *out = mt_alloc(1, sizeof *font, err);
    if (!font) return MT_ERR_MEMORY;
    font->log = log;
    const mt_status status = rank_fonts(font, err);
    if (font->ranked && font->ranked->nfont > 0) return MT_OK;
    if (status == MT_OK)
        mt_warn(log, "no font is installed, so boxes are drawn without labels; install one, such "
                     "as the package fonts-dejavu-core");
    mt_font_close(font);
    *out = NULL;
    return status;
}

void mt_font_close(mt_font *font)
{
    if (!font) return;
    if (font->ranked) FcFontSetDestroy(font->ranked);
    if (font->config) FcConfigDestroy(font->config);
    free(font);
}

typedef struct {
    FT_Face face;
    bool tried;
} face_slot;

typedef struct {
    FT_Face face;
    unsigned index;
    int x, y; /* of its origin, in pixels to the right and up */
} glyph;

struct mt_typesetter {
    mt_font *font;
    int size;
    FT_Library library;
    face_slot *faces; /* as ranked */

    /* The line in hand. */
    uint32_t characters[MOST_CHARACTERS];
    FT_Face character_faces[MOST_CHARACTERS];
    glyph *glyphs;
    size_t glyph_count, glyph_capacity;
    int advance;
    uint8_t *ink;
    size_t ink_capacity;
};

mt_status mt_typesetter_open(mt_font *font, int size, mt_typesetter **out, mt_error *err)
{
    mt_typesetter *t = *out = mt_alloc(1, sizeof *t, err);
    if (!t) return MT_ERR_MEMORY;
    t->font = font;
    t->size = size;
    t->faces = mt_alloc((size_t)font->ranked->nfont, sizeof *t->faces, err);
    if (t->faces && FT_Init_FreeType(&t->library) == 0) return MT_OK;
    mt_typesetter_close(t);
    *out = NULL;
    return out_of_memory(err);
}

void mt_typesetter_close(mt_typesetter *t)
{
    if (!t) return;
    if (t->library) FT_Done_FreeType(t->library); /* and its faces */
    free(t->faces);
    free(t->glyphs);
    free(t->ink);
    free(t);
}

/* NULL if the file is damaged, or has no outlines. */
static FT_Face face_at(mt_typesetter *t, int rank)
{
    face_slot *slot = &t->faces[rank];
    if (slot->tried) return slot->face;
    slot->tried = true;
    const FcPattern *pattern = t->font->ranked->fonts[rank];
    FcChar8 *path;
    int index = 0;
    FT_Face face;
    FcPatternGetInteger(pattern, FC_INDEX, 0, &index);
    if (FcPatternGetString(pattern, FC_FILE, 0, &path) == FcResultMatch &&
        FT_New_Face(t->library, (const char *)path, index, &face) == 0 && FT_IS_SCALABLE(face) &&
        FT_Set_Pixel_Sizes(face, 0, (FT_UInt)t->size) == 0)
        slot->face = face;
    return slot->face;
}

/* The best that has the character, or NULL. */
static FT_Face face_with(mt_typesetter *t, uint32_t character)
{
    for (int rank = 0; rank < t->font->ranked->nfont; rank++) {
        FcCharSet *covered;
        if (FcPatternGetCharSet(t->font->ranked->fonts[rank], FC_CHARSET, 0, &covered) ==
                FcResultMatch &&
            FcCharSetHasChar(covered, character) && face_at(t, rank))
            return face_at(t, rank);
    }
    return NULL;
}

/* For a character that no font has, one that draws an empty box in its place. */
static FT_Face face_for(mt_typesetter *t, uint32_t character)
{
    FT_Face face = face_with(t, character);
    if (!face && !atomic_exchange(&t->font->warned, true))
        mt_warn(t->font->log,
                "no installed font has the character U+%04X of a label; install one, such as the "
                "packages fonts-noto-core and fonts-noto-cjk",
                character);
    return face ? face : face_with(t, ' ');
}

/* Returns how many characters it has read. */
static size_t decode(mt_typesetter *t, const char *text)
{
    size_t count = 0;
    while (*text && count < MOST_CHARACTERS) {
        const size_t length = mt_utf8_length(text);
        FcChar32 character = REPLACEMENT;
        if (length) FcUtf8ToUcs4((const FcChar8 *)text, &character, (int)length);
        text += length ? length : 1;
        if (character < ' ') character = ' ';
        if (!(t->character_faces[count] = face_for(t, character))) continue;
        t->characters[count++] = character;
    }
    return count;
}

static const FT_Int32 load_flags = FT_LOAD_NO_BITMAP | FT_LOAD_NO_AUTOHINT;

static int whole_pixels(int subpixels)
{
    return (int)lround((double)subpixels / SUBPIXELS);
}

static mt_status keep_glyphs(mt_typesetter *t, raqm_t *layout, mt_error *err)
{
    size_t count;
    const raqm_glyph_t *shaped = raqm_get_glyphs(layout, &count);
    if (!shaped) return out_of_memory(err);
    MT_TRY(mt_reserve(&t->glyphs, &t->glyph_capacity, count, sizeof *t->glyphs, err));
    for (const raqm_glyph_t *g = shaped; g < shaped + count; g++) {
        t->glyphs[t->glyph_count++] = (glyph){
            g->ftface, g->index, t->advance + whole_pixels(g->x_offset), whole_pixels(g->y_offset)};
        if (g->x_advance > 0) t->advance += whole_pixels(g->x_advance);
    }
    return MT_OK;
}

/* Turns the first `count` characters into glyphs, joined and ordered as their scripts need. */
static mt_status shape(mt_typesetter *t, size_t count, mt_error *err)
{
    t->glyph_count = 0;
    t->advance = 0;
    if (count == 0) return MT_OK;
    raqm_t *layout = raqm_create();
    bool done = layout && raqm_set_text(layout, t->characters, count) &&
                raqm_set_freetype_load_flags(layout, load_flags);
    for (size_t i = 0; done && i < count; i++)
        done = raqm_set_freetype_face_range(layout, t->character_faces[i], i, 1);
    const mt_status status =
        done && raqm_layout(layout) ? keep_glyphs(t, layout, err) : out_of_memory(err);
    raqm_destroy(layout);
    return status;
}

static mt_status shape_within(mt_typesetter *t, size_t count, int room, mt_error *err)
{
    MT_TRY(shape(t, count, err));
    FT_Face face = t->advance > room ? face_with(t, ELLIPSIS) : NULL;
    while (face && t->advance > room && count > 2) {
        const size_t fitting = count * (size_t)(room > 0 ? room : 0) / (size_t)t->advance;
        count = fitting > 2 ? fitting : 2;
        t->characters[count - 1] = ELLIPSIS;
        t->character_faces[count - 1] = face;
        MT_TRY(shape(t, count, err));
    }
    return MT_OK;
}

/* (x, y) is the glyph's origin in the line. */
static void stamp(const FT_GlyphSlotRec *drawn, int x, int y, const mt_text_line *line,
                  uint8_t *ink)
{
    const FT_Bitmap *bitmap = &drawn->bitmap;
    for (int row = 0; row < (int)bitmap->rows; row++)
        for (int column = 0; column < (int)bitmap->width; column++) {
            const int to_x = x + drawn->bitmap_left + column, to_y = y - drawn->bitmap_top + row;
            if (to_x < 0 || to_x >= line->width || to_y < 0 || to_y >= line->height) continue;
            uint8_t *to = &ink[(size_t)to_y * (size_t)line->width + (size_t)to_x];
            const int sum = *to + bitmap->buffer[(ptrdiff_t)row * bitmap->pitch + column];
            *to = (uint8_t)(sum < 255 ? sum : 255);
        }
}

mt_status mt_typeset(mt_typesetter *t, const char *text, int room, mt_text_line *line,
                     mt_error *err)
{
    /* The same for every font, so that all labels of a picture are equally high. */
    const int margin = (t->size + 3) / 5, baseline = t->size + t->size / 16;
    MT_TRY(shape_within(t, decode(t, text), room - 2 * margin, err));
    *line = (mt_text_line){t->advance + 2 * margin, baseline + (t->size + 1) / 3, NULL};
    const size_t area = (size_t)line->width * (size_t)line->height;
    MT_TRY(mt_reserve(&t->ink, &t->ink_capacity, area, 1, err));
    line->ink = memset(t->ink, 0, area);
    for (const glyph *g = t->glyphs; g < t->glyphs + t->glyph_count; g++)
        if (FT_Load_Glyph(g->face, g->index, load_flags | FT_LOAD_RENDER) == 0)
            stamp(g->face->glyph, margin + g->x, baseline - g->y, line, t->ink);
    return MT_OK;
}
