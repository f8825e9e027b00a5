#include "data/blobs.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/builtin.h"
#include "math/inline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAME_COLOUR = 24 }; /* the most that a channel differs within a patch, noise included */
enum { STANDS_OUT = 105 }; /* the least that a patch differs from the background, in all three */
enum { LEAST_AREA = 300 }; /* a patch has at least one in so many of the pixels */

/* A patch's channels. Colour and fill are each spread over the nearest of several values. */
enum { COLOUR_CORNERS = 8, FILL_LEVELS = 8 };
enum { PRESENT, WIDTH, HEIGHT, X, Y, RGB, CORNER = RGB + 3, FILL = CORNER + COLOUR_CORNERS };
_Static_assert(FILL + FILL_LEVELS == MT_BLOB_CHANNELS, "every channel has a meaning");

typedef struct {
    int area, left, top, right, bottom; /* inclusive */
    int colour[3];
} blob;

typedef struct {
    const mt_image *image;
    int background[3];
    bool *taken;  /* per pixel */
    int *pending; /* pixels whose neighbours have not been looked at */
} search;

static const uint8_t *pixel_at(const mt_image *image, int x, int y)
{
    return image->pixels + ((size_t)y * (size_t)image->width + (size_t)x) * 3;
}

/* The median along the picture's edge. */
static int background_of(const mt_image *image, int channel)
{
    int counts[256] = {0}, total = 0;
    for (int x = 0; x < image->width; x++, total += 2) {
        counts[pixel_at(image, x, 0)[channel]]++;
        counts[pixel_at(image, x, image->height - 1)[channel]]++;
    }
    for (int y = 0; y < image->height; y++, total += 2) {
        counts[pixel_at(image, 0, y)[channel]]++;
        counts[pixel_at(image, image->width - 1, y)[channel]]++;
    }
    int value = 0;
    for (int seen = counts[0]; 2 * seen < total;)
        seen += counts[++value];
    return value;
}

static bool has_colour(const uint8_t *pixel, const int colour[3])
{
    return abs(pixel[0] - colour[0]) <= SAME_COLOUR && abs(pixel[1] - colour[1]) <= SAME_COLOUR &&
           abs(pixel[2] - colour[2]) <= SAME_COLOUR;
}

static bool stands_out(const search *s, const int colour[3])
{
    const int *ground = s->background;
    return abs(colour[0] - ground[0]) + abs(colour[1] - ground[1]) + abs(colour[2] - ground[2]) >=
           STANDS_OUT;
}

/* A patch starts from three by three pixels of one colour, and so never from an outline. */
static bool is_seed(const search *s, int x, int y, int colour[3])
{
    for (int channel = 0; channel < 3; channel++)
        colour[channel] = pixel_at(s->image, x, y)[channel];
    if (s->taken[y * s->image->width + x] || !stands_out(s, colour)) return false;
    int sums[3] = {0};
    for (int i = 0; i < 9; i++) {
        const uint8_t *pixel = pixel_at(s->image, x + i % 3 - 1, y + i / 3 - 1);
        if (!has_colour(pixel, colour)) return false;
        for (int channel = 0; channel < 3; channel++)
            sums[channel] += pixel[channel];
    }
    for (int channel = 0; channel < 3; channel++)
        colour[channel] = sums[channel] / 9;
    return stands_out(s, colour);
}

static void grow(const search *s, blob *b)
{
    static const int steps[4][2] = {{-1, 0}, {1, 0}, {0, -1}, {0, 1}};
    const int width = s->image->width, height = s->image->height;
    s->taken[s->pending[0] = b->top * width + b->left] = true;
    for (int count = 1; count > 0; b->area++) {
        const int at = s->pending[--count], x = at % width, y = at / width;
        b->left = mt_min_int(b->left, x);
        b->top = mt_min_int(b->top, y);
        b->right = mt_max_int(b->right, x);
        b->bottom = mt_max_int(b->bottom, y);
        for (size_t i = 0; i < MT_COUNT(steps); i++) {
            const int nx = x + steps[i][0], ny = y + steps[i][1];
            if (nx < 0 || nx >= width || ny < 0 || ny >= height || s->taken[ny * width + nx] ||
                !has_colour(pixel_at(s->image, nx, ny), b->colour))
                continue;
            s->taken[s->pending[count++] = ny * width + nx] = true;
        }
    }
}

static void keep_if_large(blob b, blob largest[MT_BLOBS])
{
    for (blob *place = largest; place < largest + MT_BLOBS; place++)
        if (b.area > place->area) {
            const blob smaller = *place;
            *place = b;
            b = smaller;
        }
}

static void find_blobs(const search *s, blob largest[MT_BLOBS])
{
    const mt_image *image = s->image;
    for (int y = 1; y < image->height - 1; y++)
        for (int x = 1; x < image->width - 1; x++) {
            blob b = {.left = x, .top = y, .right = x, .bottom = y};
            if (!is_seed(s, x, y, b.colour)) continue;
            grow(s, &b);
            if (b.area >= image->width * image->height / LEAST_AREA) keep_if_large(b, largest);
        }
}

static float within_unit(float value)
{
    return fminf(fmaxf(value, 0), 1);
}

static void describe(const blob *b, const mt_image *image, float out[MT_BLOB_CHANNELS])
{
    const float width = (float)(b->right - b->left + 1), height = (float)(b->bottom - b->top + 1);
    out[PRESENT] = 1;
    out[WIDTH] = width / (float)image->width;
    out[HEIGHT] = height / (float)image->height;
    out[X] = ((float)b->left + width / 2) / (float)image->width - 0.5F;
    out[Y] = ((float)b->top + height / 2) / (float)image->height - 0.5F;
    for (int channel = 0; channel < 3; channel++)
        out[RGB + channel] = (float)b->colour[channel] / 128 - 1;
    for (int corner = 0; corner < COLOUR_CORNERS; corner++) {
        out[CORNER + corner] = 1;
        for (int channel = 0; channel < 3; channel++)
            out[CORNER + corner] *=
                within_unit(0.5F + (corner >> channel & 1 ? 2.0F : -2.0F) * out[RGB + channel]);
    }
    /* The share of its box that it fills, in tenths from three on. */
    const float tenths = 10 * (float)b->area / (width * height) - 3;
    for (int level = 0; level < FILL_LEVELS; level++)
        out[FILL + level] = within_unit(1 - fabsf(tenths - (float)level));
}

mt_status mt_blobs_describe(const mt_image *image, bool pooled, float *row, mt_error *err)
{
    const size_t pixels = (size_t)image->width * (size_t)image->height;
    search s = {.image = image,
                .taken = mt_alloc(pixels, sizeof *s.taken, err),
                .pending = mt_alloc(pixels, sizeof *s.pending, err)};
    const mt_status status = s.taken && s.pending ? MT_OK : MT_ERR_MEMORY;
    blob largest[MT_BLOBS] = {0};
    for (int channel = 0; channel < 3; channel++)
        s.background[channel] = background_of(image, channel);
    if (status == MT_OK) find_blobs(&s, largest);
    free(s.taken);
    free(s.pending);

    memset(row, 0, mt_feature_values(mt_blobs_shape(pooled)) * sizeof *row);
    for (size_t i = 0; i < MT_BLOBS && largest[i].area; i++) {
        float own[MT_BLOB_CHANNELS];
        describe(&largest[i], image, own);
        float *cell = pooled ? row : row + i * MT_BLOB_CHANNELS;
        for (int channel = 0; channel < MT_BLOB_CHANNELS; channel++)
            cell[channel] += own[channel] / (pooled ? MT_BLOBS : 1);
    }
    return status;
}

typedef struct {
    mt_store *splits[2];
    mt_image image;
    float *values;
    const char **names;
} making;

static mt_status make_features(making *m, const mt_data_config *data, bool pooled, mt_stop stop,
                               mt_features **out, mt_error *err)
{
    MT_TRY(mt_builtin_store(data, "train", &m->splits[0], err));
    MT_TRY(mt_builtin_store(data, "val", &m->splits[1], err));
    const size_t count = m->splits[0]->image_count + m->splits[1]->image_count;
    const size_t length = mt_feature_values(mt_blobs_shape(pooled));
    if (!(m->values = mt_alloc(count, length * sizeof *m->values, err)) ||
        !(m->names = mt_alloc(count, sizeof *m->names, err)))
        return MT_ERR_MEMORY;
    for (size_t split = 0, row = 0; split < MT_COUNT(m->splits); split++)
        for (size_t i = 0; i < m->splits[split]->image_count; i++, row++) {
            MT_TRY(mt_poll(stop, err));
            m->names[row] = mt_store_file_name(m->splits[split], i);
            MT_TRY(mt_builtin_render(m->splits[split], i, &m->image, err));
            MT_TRY(mt_blobs_describe(&m->image, pooled, m->values + row * length, err));
        }
    float *values = m->values;
    m->values = NULL;
    return mt_features_from_memory(mt_blobs_shape(pooled), values, m->names, NULL, count,
                                   MT_BLOBS_RECIPE, out, err);
}

mt_status mt_builtin_features(const mt_data_config *data, bool pooled, mt_stop stop,
                              mt_features **out, mt_error *err)
{
    making m = {0};
    *out = NULL;
    const mt_status status = make_features(&m, data, pooled, stop, out, err);
    mt_store_free(m.splits[0]);
    mt_store_free(m.splits[1]);
    mt_image_free(&m.image);
    free(m.values);
    free(m.names);
    return status;
}
