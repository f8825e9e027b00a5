#include "data/image_weights.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    size_t objects, images;
    size_t last_image; /* the one counted last, from 1 */
    double weight;
} class_tally;

static const mt_object *first_object(const mt_store *store, size_t image)
{
    return store->objects + store->images[image].first_object;
}

/* NULL when out of memory. */
static class_tally *tally_classes(const mt_store *store, mt_error *err)
{
    class_tally *classes = mt_alloc(store->class_count, sizeof *classes, err);
    for (size_t image = 0; classes && image < store->image_count; image++)
        for (uint32_t i = 0; i < store->images[image].object_count; i++) {
            const mt_object *object = first_object(store, image) + i;
            class_tally *tally = &classes[object->class_index];
            if (object->crowd) continue;
            tally->objects++;
            tally->images += tally->last_image != image + 1;
            tally->last_image = image + 1;
        }
    return classes;
}

static double mean_ap(const double *class_ap, size_t count)
{
    double sum = 0, known = 0;
    for (size_t c = 0; class_ap && c < count; c++)
        if (class_ap[c] >= 0) sum += class_ap[c], known++;
    return known > 0 ? sum / known : 0;
}

/* Returns the weight of all objects together. */
static double weigh_classes(class_tally *classes, size_t count, const double *class_ap)
{
    const double mean = mean_ap(class_ap, count);
    double total = 0;
    for (size_t c = 0; c < count; c++) {
        if (!classes[c].objects) continue;
        const double missing = 1 - (class_ap && class_ap[c] >= 0 ? class_ap[c] : mean);
        classes[c].weight = missing * missing / (double)classes[c].objects;
        total += missing * missing;
    }
    return total;
}

/* Negative for an image without objects. */
static double sum_of_objects(const mt_store *store, const class_tally *classes, size_t image)
{
    double sum = -1;
    for (uint32_t i = 0; i < store->images[image].object_count; i++) {
        const mt_object *object = first_object(store, image) + i;
        if (!object->crowd) sum = fmax(sum, 0) + classes[object->class_index].weight;
    }
    return sum;
}

mt_status mt_image_weights(const mt_store *store, const double *class_ap, double *weights,
                           mt_error *err)
{
    class_tally *classes = tally_classes(store, err);
    if (!classes) return MT_ERR_MEMORY;
    double total = weigh_classes(classes, store->class_count, class_ap), with_objects = 0;
    /* Equal APs give the same weights whatever they are, so also when all are 1. */
    if (total == 0) total = weigh_classes(classes, store->class_count, NULL);
    for (size_t image = 0; image < store->image_count; image++) {
        weights[image] = sum_of_objects(store, classes, image);
        with_objects += weights[image] >= 0;
    }
    for (size_t image = 0; image < store->image_count; image++)
        weights[image] = weights[image] < 0 ? 1 : weights[image] / total * with_objects;
    free(classes);
    return MT_OK;
}

mt_status mt_repeat_factors(const mt_store *store, double threshold, double *weights, mt_error *err)
{
    class_tally *classes = tally_classes(store, err);
    if (!classes) return MT_ERR_MEMORY;
    for (size_t image = 0; image < store->image_count; image++) {
        weights[image] = 1;
        for (uint32_t i = 0; i < store->images[image].object_count; i++) {
            const mt_object *object = first_object(store, image) + i;
            if (object->crowd) continue;
            const double share =
                (double)classes[object->class_index].images / (double)store->image_count;
            weights[image] = fmax(weights[image], sqrt(threshold / share));
        }
    }
    free(classes);
    return MT_OK;
}
