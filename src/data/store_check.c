#include "data/store_check.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/poll.h"
#include "base/team.h"
#include "data/image.h"
#include "data/tally.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The threads mostly wait for the disk, so their number is not the cores'. */
enum { PROBE_THREADS = 16, IMAGES_PER_THREAD = 32, QUIET_IMAGES = 2000, REPORT_EVERY = 256 };

typedef struct {
    const mt_store *store;
    mt_image_header *headers;
    const mt_log *log; /* NULL for a small set */
    mt_stop stop;
    atomic_size_t done;
} image_probe;

static void report(const image_probe *probe, size_t done)
{
    mt_log_progress(probe->log, "checking images", (double)done, (double)probe->store->image_count,
                    "");
}

static mt_status probe_image(void *context, size_t index, int thread, mt_error *err)
{
    (void)thread;
    image_probe *probe = context;
    MT_TRY(mt_poll(probe->stop, err));
    const mt_store *store = probe->store;
    const char *name = mt_store_file_name(store, index);
    char path[MT_PATH_MAX];
    mt_status status = *name ? mt_path(path, err, "%s/%s", store->image_folder, name)
                             : mt_fail(err, MT_ERR_INPUT, "has no file name");
    if (status == MT_OK) {
        mt_activity_item(path);
        status = mt_image_check(path, &probe->headers[index], err);
    }
    if (status != MT_OK) mt_error_prefix(err, "image %" PRId64, store->images[index].id);
    const size_t done = ++probe->done;
    if (done % REPORT_EVERY == 0 && done < store->image_count) report(probe, done);
    return status;
}

static void scale_boxes(mt_store *store)
{
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        for (uint32_t k = 0; k < image->object_count; k++) {
            mt_object *object = &store->objects[image->first_object + k];
            for (int side = 0; side < 4; side++)
                object->box[side] *= side % 2 ? image->height : image->width;
            object->area = object->box[2] * object->box[3];
        }
    }
    store->sizing = MT_SIZING_FILES;
}

static mt_status settle_sizes(mt_store *store, const mt_image_header *headers, const mt_log *log,
                              mt_error *err)
{
    mt_tally sizeless = {0}, unturned = {0}, deep = {0};
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_header *header = &headers[i];
        mt_image_record *image = &store->images[i];
        const char *folder = store->image_folder, *name = mt_store_file_name(store, i);
        const bool sideways = header->orientation > 4;
        const int width = sideways ? header->height : header->width;
        const int height = sideways ? header->width : header->height;
        if (!image->width || !image->height) {
            if (store->sizing == MT_SIZING_LABELS) mt_tally_add(&sizeless, "%s/%s", folder, name);
            image->width = width;
            image->height = height;
        }
        const int orientation = mt_image_orientation_for(header, image->width, image->height);
        if (!orientation)
            return mt_fail(err, MT_ERR_INPUT,
                           "image %" PRId64 ": %s/%s is %dx%d, but is annotated as %dx%d",
                           image->id, folder, name, width, height, image->width, image->height);
        if (orientation != header->orientation) mt_tally_add(&unturned, "%s/%s", folder, name);
        if (header->bit_depth > 8) mt_tally_add(&deep, "%s/%s", folder, name);
    }
    if (store->sizing == MT_SIZING_FRACTIONS) scale_boxes(store);
    mt_tally_warn(&sizeless, "images with no annotated size, which is taken from the file", log);
    mt_tally_warn(&unturned, "images annotated as stored, whose EXIF orientation is ignored", log);
    mt_tally_warn(&deep, "16-bit images, reduced to 8 bits", log);
    return MT_OK;
}

mt_status mt_check_images(mt_store *store, const char *labels, const mt_log *log, mt_stop stop,
                          mt_error *err)
{
    const size_t count = store->image_count, wanted = count / IMAGES_PER_THREAD + 1;
    image_probe probe = {.store = store,
                         .headers = mt_alloc(count, sizeof *probe.headers, err),
                         .log = count > QUIET_IMAGES ? log : NULL,
                         .stop = stop};
    if (!probe.headers) return MT_ERR_MEMORY;
    mt_activity_phase("checking images");
    report(&probe, 0);
    mt_status status = mt_parallel_for(count, wanted < PROBE_THREADS ? (int)wanted : PROBE_THREADS,
                                       probe_image, &probe, err);
    if (status == MT_OK) {
        report(&probe, count);
        status = settle_sizes(store, probe.headers, log, err);
    }
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s", labels);
    free(probe.headers);
    return status;
}

mt_status mt_check_training_boxes(const mt_store *store, const char *labels, const mt_log *log,
                                  mt_error *err)
{
    const double slack = 1; /* tools round outwards */
    mt_tally empty = {0}, clipped = {0};
    size_t usable = 0;
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        for (uint32_t k = 0; k < image->object_count; k++) {
            const mt_object *object = &store->objects[image->first_object + k];
            if (object->crowd) continue;
            const double *box = object->box, right = box[0] + box[2], bottom = box[1] + box[3];
            const bool inside = fmin(right, image->width) > fmax(box[0], 0) &&
                                fmin(bottom, image->height) > fmax(box[1], 0);
            const double overhang =
                fmax(fmax(-box[0], -box[1]), fmax(right - image->width, bottom - image->height));
            usable += inside;
            if (inside && overhang <= slack) continue;
            mt_tally_add(inside ? &clipped : &empty, "%s: %s, box [%g, %g, %g, %g]", labels,
                         mt_store_file_name(store, i), box[0], box[1], box[2], box[3]);
        }
    }
    mt_tally_warn(&empty, "boxes with no area inside their image, left out of training", log);
    mt_tally_warn(&clipped, "boxes that reach outside their image, clipped for training", log);
    if (usable) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: split %s has no box to train on", labels, store->split);
}
