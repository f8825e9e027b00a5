#include "data/scene.h"

#include <stdlib.h>

enum { SEED = 2015, EMPTY_ONE_IN = 20, PLACING_TRIES = 20 };
enum { MIN_SIDE_PERCENT = 16, MAX_SIDE_PERCENT = 45, MAX_OVERLAP_PERCENT = 8 };
enum { MIN_CONTRAST = 170 }; /* summed over the channels */

const char *const mt_shape_names[MT_SHAPE_KINDS] = {"circle", "square", "triangle"};

/* Both ends are included. */
static int between(mt_random *random, int low, int high)
{
    return low + (int)mt_random_below(random, (uint32_t)(high - low + 1));
}

static int64_t shared_length(int a, int a_length, int b, int b_length)
{
    const int low = a > b ? a : b, high = a + a_length < b + b_length ? a + a_length : b + b_length;
    return high > low ? high - low : 0;
}

static bool has_room_for(const mt_scene *scene, const mt_scene_shape *shape)
{
    for (int i = 0; i < scene->shape_count; i++) {
        const mt_scene_shape *other = &scene->shapes[i];
        const int64_t smaller = shape->side < other->side ? shape->side : other->side;
        const int64_t overlap = shared_length(shape->x, shape->side, other->x, other->side) *
                                shared_length(shape->y, shape->side, other->y, other->side);
        if (overlap * 100 > smaller * smaller * MAX_OVERLAP_PERCENT) return false;
    }
    return true;
}

static void pick_colour(mt_random *random, const int background[3], int colour[3])
{
    for (int contrast = 0; contrast < MIN_CONTRAST;) {
        contrast = 0;
        for (int channel = 0; channel < 3; channel++) {
            colour[channel] = between(random, 0, 255);
            contrast += abs(colour[channel] - background[channel]);
        }
    }
}

/* Adds nothing if it finds no room. */
static void add_shape(mt_scene *scene, mt_random *random, int size, const int background[3])
{
    mt_scene_shape shape = {.kind = (mt_shape_kind)between(random, 0, MT_SHAPE_KINDS - 1)};
    shape.upside_down = between(random, 0, 1);
    pick_colour(random, background, shape.colour);
    for (int attempt = 0; attempt < PLACING_TRIES; attempt++) {
        shape.side =
            between(random, (size * MIN_SIDE_PERCENT + 99) / 100, size * MAX_SIDE_PERCENT / 100);
        shape.x = between(random, 0, scene->width - shape.side);
        shape.y = between(random, 0, scene->height - shape.side);
        if (has_room_for(scene, &shape)) {
            scene->shapes[scene->shape_count++] = shape;
            return;
        }
    }
}

mt_scene mt_scene_make(uint64_t number, int size)
{
    enum { SQUARE, LANDSCAPE, PORTRAIT };
    mt_random random = mt_random_open(SEED, MT_RANDOM_BUILTIN_DATA, number);
    const int format = between(&random, SQUARE, PORTRAIT);
    mt_scene scene = {.width = format == PORTRAIT ? size * 3 / 4 : size,
                      .height = format == LANDSCAPE ? size * 3 / 4 : size};

    int background[3];
    const int brightness = between(&random, 70, 185);
    for (int channel = 0; channel < 3; channel++) {
        background[channel] = brightness + between(&random, -30, 30);
        for (int corner = 0; corner < 4; corner++)
            scene.corners[corner][channel] = background[channel] + between(&random, -25, 25);
    }
    if (between(&random, 1, EMPTY_ONE_IN) > 1)
        for (int left = between(&random, 1, MT_SCENE_MAX_SHAPES); left > 0; left--)
            add_shape(&scene, &random, size, background);
    scene.noise = random;
    return scene;
}
