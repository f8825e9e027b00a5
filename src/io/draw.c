#include "io/draw.h"

#include "base/memory.h"
#include "base/text.h"
#include "math/inline.h"

#include <math.h>
#include <stdlib.h>

/* Beyond this many, labels would only hide the picture. */
enum { MOST_LABELS = 300, SMALLEST_TEXT = 10 };
/* In 255ths. */
enum { MASK_OPACITY = 102 };

mt_colour mt_class_colour(size_t class_index)
{
    /* Hues a golden angle apart never repeat; every few classes the shade changes too. */
    static const struct {
        double saturation, value;
    } shades[] = {{0.8, 0.95}, {0.95, 0.65}, {0.4, 1}};
    const size_t shade = class_index / 5 % MT_COUNT(shades);
    const double hue = 6 * fmod(0.58 + 0.3819660113 * (double)class_index, 1);
    uint8_t channels[3];
    for (int i = 0; i < 3; i++) {
        const double sector = fmod(5 - 2 * i + hue, 6);
        const double absence = fmax(0, fmin(1, fmin(sector, 4 - sector)));
        channels[i] =
            (uint8_t)lround(255 * shades[shade].value * (1 - shades[shade].saturation * absence));
    }
    return (mt_colour){channels[0], channels[1], channels[2]};
}

static double linear_light(uint8_t channel)
{
    const double value = channel / 255.0;
    return value <= 0.04045 ? value / 12.92 : pow((value + 0.055) / 1.055, 2.4);
}

/* Black or white, whichever has the higher WCAG contrast, which is then at least 4.5. */
static int text_grey(mt_colour ground)
{
    const double luminance = 0.2126 * linear_light(ground.red) +
                             0.7152 * linear_light(ground.green) +
                             0.0722 * linear_light(ground.blue);
    return luminance > 0.179 ? 0 : 255;
}

/* Whole pixels; `right` and `bottom` lie outside. */
typedef struct {
    int left, top, right, bottom;
} rectangle;

static rectangle intersection(rectangle a, rectangle b)
{
    return (rectangle){mt_max_int(a.left, b.left), mt_max_int(a.top, b.top),
                       mt_min_int(a.right, b.right), mt_min_int(a.bottom, b.bottom)};
}

static int64_t area_of(rectangle r)
{
    return (int64_t)mt_max_int(r.right - r.left, 0) * mt_max_int(r.bottom - r.top, 0);
}

static int pixel_within(float place, int low, int high)
{
    return (int)lround(fmin(fmax(place, low), high));
}

/* At least one pixel. */
static rectangle frame_of(const mt_image *picture, const mt_drawn_box *box)
{
    const int left = pixel_within(box->x1, 0, picture->width - 1);
    const int top = pixel_within(box->y1, 0, picture->height - 1);
    return (rectangle){left, top, pixel_within(box->x2, left + 1, picture->width),
                       pixel_within(box->y2, top + 1, picture->height)};
}

/* `colour`, with `ink` 255ths of `grey` in it. */
static void paint(mt_image *picture, int x, int y, mt_colour colour, int grey, int ink)
{
    uint8_t *pixel = picture->pixels + ((size_t)y * (size_t)picture->width + (size_t)x) * 3;
    const int channels[3] = {colour.red, colour.green, colour.blue};
    for (int i = 0; i < 3; i++)
        pixel[i] = (uint8_t)((channels[i] * (255 - ink) + grey * ink + 127) / 255);
}

/* The line lies inside the box, so that it also shows at the picture's edge. */
static void draw_frame(mt_image *picture, const mt_drawn_box *box, int line)
{
    const rectangle r = frame_of(picture, box);
    const rectangle sides[] = {{r.left, r.top, r.right, r.top + line},
                               {r.left, r.bottom - line, r.right, r.bottom},
                               {r.left, r.top, r.left + line, r.bottom},
                               {r.right - line, r.top, r.right, r.bottom}};
    for (size_t i = 0; i < MT_COUNT(sides); i++) {
        const rectangle side = intersection(sides[i], r);
        for (int y = side.top; y < side.bottom; y++)
            for (int x = side.left; x < side.right; x++) {
                const int along = i < 2 ? x - r.left : y - r.top;
                if (!box->dashed || along / (2 * line) % 3 != 2)
                    paint(picture, x, y, box->colour, 0, 0);
            }
    }
}

/* The corner of the frame, outside or inside, at which a label covers least of those `taken`. */
static rectangle place_label(const mt_image *picture, rectangle frame, const mt_text_line *text,
                             const rectangle *taken, size_t count)
{
    const int lefts[] = {frame.left, frame.right - text->width};
    const bool roomy = frame.bottom - frame.top > 4 * text->height; /* else it hides the object */
    const int tops[] = {frame.top - text->height, roomy ? frame.top : frame.bottom,
                        roomy ? frame.bottom : frame.top, frame.bottom - text->height};
    rectangle best = {0};
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < MT_COUNT(lefts) * MT_COUNT(tops) && least > 0; i++) {
        const int left = mt_max_int(mt_min_int(lefts[i % 2], picture->width - text->width), 0);
        const int top = mt_max_int(mt_min_int(tops[i / 2], picture->height - text->height), 0);
        const rectangle place = {left, top, left + text->width, top + text->height};
        int64_t covered = 0;
        for (size_t k = 0; k < count; k++)
            covered += area_of(intersection(place, taken[k]));
        if (covered < least) {
            least = covered;
            best = place;
        }
    }
    return intersection(best, (rectangle){0, 0, picture->width, picture->height});
}

static void draw_label(mt_image *picture, rectangle place, const mt_text_line *text,
                       mt_colour colour)
{
    const int grey = text_grey(colour);
    for (int y = place.top; y < place.bottom; y++) {
        const uint8_t *ink = text->ink + (size_t)(y - place.top) * (size_t)text->width;
        for (int x = place.left; x < place.right; x++)
            paint(picture, x, y, colour, grey, ink[x - place.left]);
    }
}

static mt_status typeset_label(mt_typesetter *typesetter, const mt_drawn_box *box, int room,
                               mt_text_line *text, mt_error *err)
{
    const int hundredths = (int)lround(100.0 * box->score);
    mt_text label = {0};
    mt_text_printf(&label, "%s", box->label);
    if (box->score > 0) mt_text_printf(&label, " %d.%02d", hundredths / 100, hundredths % 100);
    mt_status status = mt_text_check(&label, err);
    if (status == MT_OK) status = mt_typeset(typesetter, mt_text_string(&label), room, text, err);
    mt_text_free(&label);
    return status;
}

/* Places are given out from the first box on, and painted from the last. */
static mt_status draw_labels(mt_image *picture, const mt_drawn_box *boxes, size_t count,
                             mt_typesetter *typesetter, mt_error *err)
{
    rectangle places[MOST_LABELS];
    const mt_drawn_box *labelled[MOST_LABELS];
    size_t placed = 0;
    mt_text_line text;
    for (const mt_drawn_box *box = boxes; box < boxes + count && placed < MOST_LABELS; box++) {
        if (!box->label) continue;
        MT_TRY(typeset_label(typesetter, box, picture->width, &text, err));
        places[placed] = place_label(picture, frame_of(picture, box), &text, places, placed);
        labelled[placed++] = box;
    }
    while (placed--) {
        MT_TRY(typeset_label(typesetter, labelled[placed], picture->width, &text, err));
        draw_label(picture, places[placed], &text, labelled[placed]->colour);
    }
    return MT_OK;
}

static double side_of(const mt_image *picture)
{
    return sqrt((double)picture->width * picture->height);
}

static int line_width(const mt_image *picture)
{
    return 1 + (int)((side_of(picture) + 130) / 350);
}

mt_status mt_draw_boxes(mt_image *picture, const mt_drawn_box *boxes, size_t count, mt_font *font,
                        mt_error *err)
{
    for (size_t i = count; i-- > 0;)
        draw_frame(picture, &boxes[i], line_width(picture));
    if (!font || count == 0) return MT_OK;

    mt_typesetter *typesetter;
    const int size = mt_max_int(SMALLEST_TEXT, (int)(8.5 + side_of(picture) / 64));
    MT_TRY(mt_typesetter_open(font, size, &typesetter, err));
    const mt_status status = draw_labels(picture, boxes, count, typesetter, err);
    mt_typesetter_close(typesetter);
    return status;
}

/* Of `count` pixels, the one that holds the centre of pixel `place` of `places`. */
static uint64_t source_pixel(int place, int places, int count)
{
    return (2 * (uint64_t)place + 1) * (uint64_t)count / (2 * (uint64_t)places);
}

static rectangle extent_of(const mt_image *picture, const mt_rle *mask)
{
    const double across = (double)picture->width / mask->width;
    const double down = (double)picture->height / mask->height;
    double box[4];
    mt_rle_box(mask, box);
    const rectangle extent = {(int)(box[0] * across), (int)(box[1] * down),
                              (int)ceil((box[0] + box[2]) * across),
                              (int)ceil((box[1] + box[3]) * down)};
    return intersection(extent, (rectangle){0, 0, picture->width, picture->height});
}

/* `inside` is by columns, `stride` apart, and starts at the extent's corner. */
static void sample_mask(const mt_image *picture, const mt_rle *mask, rectangle extent, bool *inside,
                        ptrdiff_t stride)
{
    size_t run = 0;
    uint64_t end = mask->runs[0];
    for (int x = extent.left; x < extent.right; x++, inside += stride) {
        const uint64_t column =
            source_pixel(x, picture->width, mask->width) * (uint64_t)mask->height;
        for (int y = extent.top; y < extent.bottom; y++) {
            const uint64_t pixel = column + source_pixel(y, picture->height, mask->height);
            while (end <= pixel)
                end += mask->runs[++run];
            inside[y - extent.top] = run % 2;
        }
    }
}

static void tint(mt_image *picture, int x, int y, mt_colour colour, int opacity)
{
    uint8_t *pixel = picture->pixels + ((size_t)y * (size_t)picture->width + (size_t)x) * 3;
    const int channels[3] = {colour.red, colour.green, colour.blue};
    for (int i = 0; i < 3; i++)
        pixel[i] = (uint8_t)((pixel[i] * (255 - opacity) + channels[i] * opacity + 127) / 255);
}

mt_status mt_draw_mask(mt_image *picture, const mt_rle *mask, mt_colour colour, mt_error *err)
{
    const rectangle r = extent_of(picture, mask);
    if (area_of(r) == 0) return MT_OK;
    const ptrdiff_t edge = (line_width(picture) + 1) / 2, stride = r.bottom - r.top + 2 * edge;
    bool *padded = mt_alloc((size_t)(r.right - r.left + 2 * edge), (size_t)stride, err);
    if (!padded) return MT_ERR_MEMORY;
    bool *inside = padded + edge * stride + edge;
    sample_mask(picture, mask, r, inside, stride);
    for (int x = r.left; x < r.right; x++)
        for (int y = r.top; y < r.bottom; y++) {
            const bool *at = inside + (x - r.left) * stride + (y - r.top);
            if (!*at) continue;
            const bool deep = at[-edge] && at[edge] && at[-edge * stride] && at[edge * stride];
            tint(picture, x, y, colour, deep ? MASK_OPACITY : 255);
        }
    free(padded);
    return MT_OK;
}
