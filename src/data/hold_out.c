#include "data/hold_out.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each image draws a number from its name, and the lowest are held out. */
typedef struct {
    uint64_t number;
    const char *name;
    size_t image;
} lot;

/* SplitMix64's last step: FNV-1a alone gives names that differ in one digit close numbers. */
static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static uint64_t draw(const char *file_name, uint64_t seed)
{
    const char *name = mt_path_name(file_name);
    return scramble(mt_hash_bytes(MT_HASH_START, name, strlen(name)) ^ scramble(seed));
}

static int compare_lots(const void *a, const void *b)
{
    const lot *left = a, *right = b;
    if (left->number != right->number) return left->number < right->number ? -1 : 1;
    const int order = strcmp(left->name, right->name);
    return order ? order : (left->image > right->image) - (left->image < right->image);
}

/* With a fixed bar, no image changes sides when others are added. Only in a small set can chance
 * take the count far from the share that was asked for, and then the bar moves. */
static size_t count_to_hold(const lot *lots, size_t images, double fraction)
{
    const double asked = fmax(round(fraction * (double)images), 1);
    size_t below = 0;
    while (below < images && (double)lots[below].number < fraction * 0x1p64)
        below++;
    return (size_t)fmin(fmax((double)below, ceil(asked * 0.75)), floor(asked * 1.25));
}

/* Adds `change` to the count of each class for each of the image's objects that can be learnt.
 * Gives the lowest count that this leaves, or -1 if there is no such object. */
static int64_t count_objects(const mt_store *store, const mt_image_record *image, int change,
                             int64_t *counts)
{
    int64_t lowest = -1;
    for (uint32_t k = 0; k < image->object_count; k++) {
        const mt_object *object = &store->objects[image->first_object + k];
        if (object->crowd || object->box[2] <= 0 || object->box[3] <= 0) continue;
        const int64_t left = counts[object->class_index] += change;
        if (lowest < 0 || left < lowest) lowest = left;
    }
    return lowest;
}

static size_t take_lowest(const mt_store *store, const lot *lots, size_t wanted, int64_t *counts,
                          bool *held)
{
    size_t taken = 0;
    bool measurable = false;
    for (size_t i = 0; i < store->image_count && taken < wanted; i++) {
        const mt_image_record *image = &store->images[lots[i].image];
        const int64_t left = count_objects(store, image, -1, counts);
        /* Until an image with an object is taken, the last place is kept for one. */
        if (left == 0 || (left < 0 && !measurable && taken + 1 == wanted)) {
            count_objects(store, image, 1, counts);
            continue;
        }
        measurable |= left > 0;
        held[image - store->images] = true;
        taken++;
    }
    if (!measurable) memset(held, 0, store->image_count * sizeof *held);
    return measurable ? taken : 0;
}

mt_status mt_hold_out(const mt_store *store, double fraction, uint64_t seed, bool *held,
                      size_t *count, mt_error *err)
{
    const size_t images = store->image_count;
    lot *lots = mt_alloc(images, sizeof *lots, err);
    int64_t *counts = mt_alloc(store->class_count, sizeof *counts, err);
    const mt_status status = lots && counts ? MT_OK : MT_ERR_MEMORY;
    if (status == MT_OK) {
        for (size_t i = 0; i < images; i++) {
            const char *name = mt_store_file_name(store, i);
            lots[i] = (lot){draw(name, seed), name, i};
            count_objects(store, &store->images[i], 1, counts);
        }
        qsort(lots, images, sizeof *lots, compare_lots);
        *count = take_lowest(store, lots, count_to_hold(lots, images, fraction), counts, held);
    }
    free(lots);
    free(counts);
    return status;
}

mt_status mt_hold_out_names(const mt_names *names, double fraction, uint64_t seed, bool *held,
                            size_t *count, mt_error *err)
{
    lot *lots = mt_alloc(names->count, sizeof *lots, err);
    if (!lots) return MT_ERR_MEMORY;
    for (size_t i = 0; i < names->count; i++)
        lots[i] = (lot){draw(names->items[i], seed), names->items[i], i};
    qsort(lots, names->count, sizeof *lots, compare_lots);
    const size_t wanted = count_to_hold(lots, names->count, fraction);
    for (*count = 0; *count < wanted && *count + 1 < names->count; ++*count)
        held[lots[*count].image] = true;
    free(lots);
    return MT_OK;
}
