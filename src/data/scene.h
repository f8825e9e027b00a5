/* scene.h: what a picture of the built-in set shows, and how it is drawn.
 * Both use integers alone, so every machine gets the same pixels.
 * Threads: no shared state. */
#ifndef MT_DATA_SCENE_H
#define MT_DATA_SCENE_H

#include "math/philox.h"

#include <stdbool.h>

enum { MT_SCENE_MAX_SHAPES = 4 };

typedef enum { MT_SHAPE_CIRCLE, MT_SHAPE_SQUARE, MT_SHAPE_TRIANGLE, MT_SHAPE_KINDS } mt_shape_kind;
extern const char *const mt_shape_names[MT_SHAPE_KINDS];

/* A shape touches all four sides of its square box. */
typedef struct {
    mt_shape_kind kind;
    int x, y, side;
    bool upside_down;
    int colour[3];
} mt_scene_shape;

typedef struct {
    int width, height;
    int corners[4]
               [3]; /* the background's colours: top left, top right, bottom left, bottom right */
    int shape_count;
    mt_scene_shape shapes[MT_SCENE_MAX_SHAPES]; /* later ones are on top */
    mt_random noise;
} mt_scene;

/* Scene `number`, with a longer side of `size`. */
mt_scene mt_scene_make(uint64_t number, int size);
/* `pixels` is RGB, [height, width, 3]. */
void mt_scene_draw(const mt_scene *scene, uint8_t *pixels);
/* The index of the shape that is seen at the centre of that pixel, or -1. */
int mt_scene_shape_at(const mt_scene *scene, int x, int y);

#endif
