/* Anchors by k-means over the objects' sides, then improved by small random changes. */
#include "models/yolo_anchors.h"

#include "base/memory.h"
#include "data/sample.h"
#include "models/darknet.h"

#include <stdlib.h>

enum { MOST_OBJECTS = 4096, ROUNDS = 30, MUTATIONS = 1000, LONGEST_SIDE = 16384 };

const double *mt_yolo_anchors(const mt_config *config)
{
    return config->yolo.anchors.count ? config->yolo.anchors.values
                                      : mt_darknet_anchors(mt_is_tiny_yolo(&config->model));
}

bool mt_training_sides(const mt_config *config, const mt_image_record *image,
                       const mt_object *object, int min_size, double sides[2])
{
    const double *box = object->box;
    const mt_size size = mt_scaled_size(config, image, min_size);
    sides[0] = (fmin(box[0] + box[2], image->width) - fmax(box[0], 0)) * size.width / image->width;
    sides[1] =
        (fmin(box[1] + box[3], image->height) - fmax(box[1], 0)) * size.height / image->height;
    return !object->crowd && sides[0] > 0 && sides[1] > 0;
}

static double likeness(const double a[2], const double b[2])
{
    const double x = a[0] < b[0] ? a[0] / b[0] : b[0] / a[0];
    const double y = a[1] < b[1] ? a[1] / b[1] : b[1] / a[1];
    return x < y ? x : y;
}

static size_t best_anchor(const double *anchors, int count, const double sides[2], double *best)
{
    size_t found = 0;
    *best = 0;
    for (size_t a = 0; a < (size_t)count; a++) {
        const double own = likeness(anchors + 2 * a, sides);
        found = own > *best ? a : found;
        *best = own > *best ? own : *best;
    }
    return found;
}

double mt_anchor_likeness(const double *anchors, int count, const double sides[2])
{
    double best;
    best_anchor(anchors, count, sides, &best);
    return best;
}

typedef struct {
    double objects[MOST_OBJECTS][2];
    size_t count;
    int anchor_count;
    double least_likeness; /* below it an object is not matched */
    mt_random random;
} fitting;

/* Keeps an even sample of the objects of at least two pixels. */
static void draw_objects(fitting *f, const mt_config *config, const mt_store *store)
{
    const mt_number_list *scales = &config->data.min_size;
    uint32_t seen = 0;
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        const int scale = (int)scales->values[i % (size_t)scales->count];
        for (size_t k = image->first_object; k < image->first_object + image->object_count; k++) {
            double sides[2];
            if (!mt_training_sides(config, image, &store->objects[k], scale, sides) ||
                fmax(sides[0], sides[1]) < 2)
                continue;
            seen++;
            const size_t at = seen <= MOST_OBJECTS ? f->count++ : mt_random_below(&f->random, seen);
            if (at < MOST_OBJECTS) memcpy(f->objects[at], sides, sizeof sides);
        }
    }
}

static double squared_distance(const double *anchors, int count, const double sides[2])
{
    const double distance = 1 - mt_anchor_likeness(anchors, count, sides);
    return distance * distance;
}

/* Each anchor starts as an object, likelier the less it is like the others (k-means++). */
static void spread(fitting *f, double *anchors)
{
    for (int a = 0; a < f->anchor_count; a++) {
        double left = 0;
        for (size_t i = 0; i < f->count; i++)
            left += squared_distance(anchors, a, f->objects[i]);
        left *= mt_random_uniform(&f->random);
        size_t chosen = 0;
        while (chosen + 1 < f->count &&
               (left -= squared_distance(anchors, a, f->objects[chosen])) >= 0)
            chosen++;
        memcpy(anchors + 2 * (size_t)a, f->objects[chosen], sizeof f->objects[0]);
    }
}

static void move_to_means(const fitting *f, double *anchors)
{
    double sums[MT_YOLO_MAX_LEVELS * MT_YOLO_ANCHORS][3] = {0}; /* widths, heights, objects */
    for (size_t i = 0; i < f->count; i++) {
        double *sum = sums[best_anchor(anchors, f->anchor_count, f->objects[i], &(double){0})];
        sum[0] += f->objects[i][0], sum[1] += f->objects[i][1], sum[2]++;
    }
    for (int i = 0; i < 2 * f->anchor_count; i++)
        if (sums[i / 2][2] > 0) anchors[i] = sums[i / 2][i % 2] / sums[i / 2][2];
}

static double fitness(const fitting *f, const double *anchors)
{
    double sum = 0;
    for (size_t i = 0; i < f->count; i++) {
        const double best = mt_anchor_likeness(anchors, f->anchor_count, f->objects[i]);
        sum += best > f->least_likeness ? best : 0;
    }
    return sum;
}

static void evolve(fitting *f, mt_number_list *anchors)
{
    double best = fitness(f, anchors->values);
    for (int i = 0; i < MUTATIONS; i++) {
        mt_number_list changed = *anchors;
        double *sides =
            changed.values + 2 * (size_t)mt_random_below(&f->random, (uint32_t)f->anchor_count);
        for (int axis = 0; axis < 2; axis++)
            sides[axis] *= 0.85 + 0.3 * mt_random_uniform(&f->random);
        const double own = fitness(f, changed.values);
        if (own > best) best = own, *anchors = changed;
    }
}

static int by_area(const void *first, const void *second)
{
    const double *a = first, *b = second, more = a[0] * a[1] - b[0] * b[1];
    return more != 0 ? (more > 0) - (more < 0) : (a[0] > b[0]) - (a[0] < b[0]);
}

mt_status mt_yolo_fit_anchors(mt_config *config, const mt_store *store, mt_error *err)
{
    mt_number_list *anchors = &config->yolo.anchors;
    if (anchors->count) return MT_OK;
    fitting *f = mt_alloc(1, sizeof *f, err);
    if (!f) return MT_ERR_MEMORY;
    f->anchor_count = mt_yolo_anchor_count(&config->model);
    f->least_likeness = 1 / config->yolo.anchor_ratio;
    f->random = mt_random_open(config->train.seed, MT_RANDOM_INIT, 0);
    draw_objects(f, config, store);

    memcpy(anchors->values, mt_yolo_anchors(config), (size_t)f->anchor_count * sizeof(double[2]));
    anchors->count = 2 * f->anchor_count;
    if (f->count) {
        spread(f, anchors->values);
        for (int round = 0; round < ROUNDS; round++)
            move_to_means(f, anchors->values);
        evolve(f, anchors);
    }
    for (int i = 0; i < anchors->count; i++)
        anchors->values[i] = fmin(fmax(round(anchors->values[i]), 1), LONGEST_SIDE);
    qsort(anchors->values, (size_t)f->anchor_count, sizeof(double[2]), by_area);
    free(f);
    return MT_OK;
}
