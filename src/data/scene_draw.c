#include "data/scene.h"

#include <stdlib.h>

enum { SUBSAMPLES = 4, FULL_COVER = SUBSAMPLES * SUBSAMPLES };

static int mix(int from, int to, int part, int whole)
{
    return (from * (whole - part) + to * part + whole / 2) / whole;
}

static void draw_background(const mt_scene *scene, uint8_t *pixels)
{
    for (int y = 0; y < scene->height; y++) {
        int ends[2][3];
        for (int end = 0; end < 2; end++)
            for (int channel = 0; channel < 3; channel++)
                ends[end][channel] = mix(scene->corners[end][channel],
                                         scene->corners[end + 2][channel], y, scene->height);
        for (int x = 0; x < scene->width; x++)
            for (int channel = 0; channel < 3; channel++)
                *pixels++ = (uint8_t)mix(ends[0][channel], ends[1][channel], x, scene->width);
    }
}

/* The point is relative to the shape's centre, in units of which `radius` make half its side. */
static bool contains(const mt_scene_shape *shape, int64_t x, int64_t y, int64_t radius)
{
    switch (shape->kind) {
    case MT_SHAPE_CIRCLE: return x * x + y * y <= radius * radius;
    case MT_SHAPE_TRIANGLE: return 2 * llabs(x) <= radius + (shape->upside_down ? -y : y);
    default: return true;
    }
}

/* How many of a pixel's sample points lie in the shape; x and y count from its box's corner. */
static int cover(const mt_scene_shape *shape, int x, int y)
{
    const int radius = shape->side * SUBSAMPLES;
    int count = 0;
    for (int row = y * SUBSAMPLES; row < (y + 1) * SUBSAMPLES; row++)
        for (int column = x * SUBSAMPLES; column < (x + 1) * SUBSAMPLES; column++)
            count += contains(shape, 2 * column + 1 - radius, 2 * row + 1 - radius, radius);
    return count;
}

int mt_scene_shape_at(const mt_scene *scene, int x, int y)
{
    for (int i = scene->shape_count - 1; i >= 0; i--) {
        const mt_scene_shape *shape = &scene->shapes[i];
        const int side = shape->side;
        const int right = 2 * (x - shape->x) + 1 - side, down = 2 * (y - shape->y) + 1 - side;
        if (abs(right) < side && abs(down) < side && contains(shape, right, down, side)) return i;
    }
    return -1;
}

static void draw_shape(const mt_scene_shape *shape, int width, uint8_t *pixels)
{
    for (int y = 0; y < shape->side; y++) {
        uint8_t *value = pixels + ((size_t)(shape->y + y) * width + shape->x) * 3;
        for (int x = 0; x < shape->side; x++) {
            const int part = cover(shape, x, y);
            for (int channel = 0; channel < 3; channel++, value++)
                *value = (uint8_t)mix(*value, shape->colour[channel], part, FULL_COVER);
        }
    }
}

static void add_noise(mt_random random, size_t count, uint8_t *pixels)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = mt_random_word(&random);
        for (int channel = 0; channel < 3; channel++, bits >>= 4, pixels++) {
            const int value = *pixels + (int)(bits & 15) - 8;
            *pixels = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
        }
    }
}

void mt_scene_draw(const mt_scene *scene, uint8_t *pixels)
{
    draw_background(scene, pixels);
    for (int i = 0; i < scene->shape_count; i++)
        draw_shape(&scene->shapes[i], scene->width, pixels);
    add_noise(scene->noise, (size_t)scene->width * (size_t)scene->height, pixels);
}
