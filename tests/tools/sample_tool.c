/* Shows what the training loader makes of a data set with masks.
 * usage: sample_tool OUT BATCHES [section.key=value]...
 * Prints one JSON object per sample. The file OUT gets each one's padded pixels, end to end. An
 * image's proposals are the boxes of its objects. */
#include "data/dataset.h"
#include "data/loader.h"
#include "data/sampler.h"
#include "math/mask_targets.h"

#include <stdio.h>
#include <stdlib.h>

enum { TARGET_SIZE = 7, MOST_OBJECTS = 64 };

typedef struct {
    mt_config config;
    mt_store *store;
    mt_proposals *proposals;
    mt_image_cache *cache;
    mt_sampler sampler;
    mt_loader *loader;
    mt_text pixels;
} tool;

static void propose_objects(tool *t)
{
    for (size_t i = 0; i < t->store->image_count; i++) {
        const mt_image_record *image = &t->store->images[i];
        float boxes[MOST_OBJECTS][4];
        size_t count = 0;
        for (; count < image->object_count && count < MOST_OBJECTS; count++) {
            const double *box = t->store->objects[image->first_object + count].box;
            for (int k = 0; k < 4; k++)
                boxes[count][k] = (float)(box[k] + (k < 2 ? 0 : box[k - 2]));
        }
        mt_proposals_set(t->proposals, i, *boxes, count);
    }
}

static mt_status open_tool(tool *t, char **settings, mt_error *err)
{
    mt_data_config *data = &t->config.data;
    mt_config_defaults(&t->config);
    for (; *settings; settings++)
        MT_TRY(mt_config_assign(&t->config, *settings, err));
    data->masks = true;
    MT_TRY(mt_dataset_read(data, MT_SPLIT_TRAIN, "", NULL, (mt_stop){0}, &t->store, err));
    MT_TRY(mt_loader_resolve(&t->config, t->store, err));
    MT_TRY(mt_proposals_create(t->store, MOST_OBJECTS, &t->proposals, err));
    propose_objects(t);
    const mt_store *store = t->store;
    MT_TRY(mt_image_cache_create(data->cache, (size_t)(data->cache_mb * 1e6), &store, 1, &t->cache,
                                 err));
    MT_TRY(mt_sampler_init(&t->sampler, store, &t->config, err));
    const mt_loader_options options = {.store = store,
                                       .config = &t->config,
                                       .training = true,
                                       .needs = {.masks = true, .training_proposals = true},
                                       .proposals = t->proposals,
                                       .consumers = 1,
                                       .slots = 2,
                                       .threads = data->loaders == MT_AUTO ? 0 : data->loaders,
                                       .cache = t->cache};
    return mt_loader_open(&options, &t->loader, err);
}

static void print_draws(mt_sample s)
{
    const mt_motion m = s.motion;
    printf("\"side\": %d, \"flips\": [%d, %d], \"mosaic\": %d, \"corner\": %d, "
           "\"joint\": [%.17g, %.17g], \"partners\": [%u, %u, %u], ",
           s.sizing.min_size, s.transform.flip_x, s.transform.flip_y, s.mosaic.on,
           s.mosaic.own_corner, s.mosaic.joint[0], s.mosaic.joint[1], s.mosaic.partners[0],
           s.mosaic.partners[1], s.mosaic.partners[2]);
    printf("\"zoom\": %.17g, \"angle\": %.17g, \"shear\": [%.17g, %.17g], "
           "\"shift\": [%.17g, %.17g], \"gains\": [%.9g, %.9g, %.9g], ",
           m.zoom, m.angle, m.shear[0], m.shear[1], m.shift[0], m.shift[1], s.colours.hue,
           s.colours.saturation, s.colours.value);
}

static void print_boxes(const char *key, const mt_box *boxes, int count)
{
    printf("\"%s\": [", key);
    for (int i = 0; i < count; i++)
        printf("%s[%.9g, %.9g, %.9g, %.9g]", i ? ", " : "", boxes[i].x1, boxes[i].y1, boxes[i].x2,
               boxes[i].y2);
    printf("], ");
}

static void print_sample(const tool *t, const mt_batch *batch, size_t index)
{
    const mt_batch_shape shape = batch->shape;
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const char *block = batch->block;
    const size_t first = index * (size_t)shape.truth_capacity;
    const mt_image_info info = ((const mt_image_info *)(block + at.infos))[index];
    const int count = ((const int32_t *)(block + at.truth_counts))[index];
    const mt_box *boxes = (const mt_box *)(block + at.truth_boxes) + first;
    printf("{\"image\": %u, \"padded\": [%d, %d], \"frame\": [%d, %d], \"capacity\": %d, ",
           batch->images[index], shape.height, shape.width, info.height, info.width,
           shape.truth_capacity);
    print_draws(mt_training_sample(&t->sampler, info.position));
    print_boxes("boxes", boxes, count);
    print_boxes("proposals",
                (const mt_box *)(block + at.proposal_boxes) +
                    index * (size_t)shape.proposal_capacity,
                ((const int32_t *)(block + at.proposal_counts))[index]);

    printf("\"labels\": [");
    for (int k = 0; k < count; k++)
        printf("%s%d", k ? ", " : "", ((const int32_t *)(block + at.truth_labels) + first)[k]);
    printf("], \"targets\": [");
    const uint32_t *ends =
        (const uint32_t *)(block + at.mask_ends) + index * (size_t)shape.mask_capacity;
    for (int k = 0; k < count; k++) {
        const mt_mask_span span = ((const mt_mask_span *)(block + at.mask_spans) + first)[k];
        for (int bin = 0; span.count > 0 && bin < TARGET_SIZE * TARGET_SIZE; bin++)
            printf("%s%.6g", k || bin ? ", " : "",
                   mt_mask_target(mt_run_mask_of(ends, span, info), boxes[k], TARGET_SIZE, false,
                                  false, bin / TARGET_SIZE, bin % TARGET_SIZE));
    }
    printf("], \"unreadable\": [");
    for (int k = 0; k < batch->unreadable_count; k++)
        printf("%s%u", k ? ", " : "", batch->unreadable[k].image);
    puts("]}");
}

static mt_status show(tool *t, const char *out, long batches, mt_error *err)
{
    for (; batches > 0; batches--, mt_loader_release(t->loader, 0)) {
        const mt_batch *batch;
        MT_TRY(mt_loader_next(t->loader, 0, &batch, err));
        if (batch->empty) return mt_fail(err, MT_ERR_INPUT, "%s", batch->unreadable[0].message);
        for (int i = 0; i < batch->shape.images; i++)
            print_sample(t, batch, (size_t)i);
        const mt_batch_layout at = mt_batch_layout_of(batch->shape);
        mt_text_append(&t->pixels, (const char *)batch->block + at.pixels, at.bytes - at.pixels);
    }
    if (t->cache) fprintf(stderr, "%s\n", mt_image_cache_summary(t->cache).text);
    MT_TRY(mt_text_check(&t->pixels, err));
    return mt_write_file(out, t->pixels.data, t->pixels.length, err);
}

int main(int argc, char **argv)
{
    if (argc < 3) return 2;
    static tool t;
    mt_error err;
    mt_status status = open_tool(&t, argv + 3, &err);
    if (status == MT_OK) status = show(&t, argv[1], strtol(argv[2], NULL, 10), &err);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    mt_loader_close(t.loader);
    mt_sampler_free(&t.sampler);
    mt_image_cache_free(t.cache);
    mt_proposals_free(t.proposals);
    mt_store_free(t.store);
    mt_text_free(&t.pixels);
    return status != MT_OK;
}
