#include "data/store_check.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "base/team.h"
#include "data/image.h"
#include "data/store_masks.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* For headers the threads mostly wait for the disk, so their number is not the cores'. */
enum { PROBE_THREADS = 16, IMAGES_PER_THREAD = 32, QUIET_IMAGES = 2000, REPORT_EVERY = 256 };

const mt_problem_kind mt_damaged_image = {
    "damaged_image", "images with damaged pixels; data.skip_unreadable lets a run skip some"};
static const mt_problem_kind bad_image = {"bad_image",
                                          "images that are broken, cut short or of another format"};
static const mt_problem_kind size_mismatch = {"size_mismatch",
                                              "images whose size is not the annotated one"};
static const mt_problem_kind missing_size = {
    "missing_size", "images with no annotated size, which is taken from the file"};
static const mt_problem_kind ignored_orientation = {
    "ignored_orientation", "images annotated as stored, whose EXIF orientation is ignored"};
static const mt_problem_kind deep_image = {"deep_image", "16-bit images, reduced to 8 bits"};
static const mt_problem_kind empty_box = {
    "empty_box", "boxes with no area inside their image, left out of training"};
static const mt_problem_kind outside_box = {
    "outside_box", "boxes that reach outside their image, clipped for training"};
static const mt_problem_kind mask_size = {"mask_size", "masks of another size than their image"};
static const mt_problem_kind missing_mask = {"missing_mask",
                                             "objects with no mask, which fill their box"};

typedef struct {
    mt_image_header header; /* zero if the file was not opened */
    const mt_problem_kind *failure;
    char *message;
} image_finding;

typedef struct {
    const mt_store *store;
    const mt_image_check_options *options;
    image_finding *findings;
    mt_image *pictures; /* one per thread */
    const mt_log *log;  /* NULL for quick work */
    atomic_size_t done;
} image_probe;

static void report(const image_probe *probe, size_t done)
{
    mt_log_progress(probe->log, "checking images", (double)done, (double)probe->store->image_count,
                    "");
}

/* Eight bytes at a time, since FNV-1a would add a third to the time of decoding. Never zero. */
static uint64_t hash_pixels(const mt_image *image)
{
    const size_t size = (size_t)image->width * (size_t)image->height * 3;
    uint64_t hash = (uint64_t)image->width << 32 | (uint32_t)image->height;
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        if (size - at >= sizeof word)
            memcpy(&word, image->pixels + at, sizeof word);
        else
            memcpy(&word, image->pixels + at, size - at);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash | 1;
}

/* After a failure, `*kind` says which. */
static mt_status open_image(const image_probe *probe, size_t index, int thread,
                            const mt_problem_kind **kind, mt_error *err)
{
    const mt_store *store = probe->store;
    const char *name = mt_store_file_name(store, index);
    mt_image_header *header = &probe->findings[index].header, again;
    char path[MT_PATH_MAX];
    *kind = &mt_missing_image;
    if (!*name) return mt_fail(err, MT_ERR_INPUT, "has no file name");
    MT_TRY(mt_path(path, err, "%s/%s", store->image_folder, name));
    mt_activity_item(path);
    const mt_status status = mt_image_check(path, header, err);
    if (status != MT_OK && mt_is_file(path)) *kind = &bad_image;
    if (status != MT_OK || probe->options->depth != MT_OPEN_PIXELS) return status;
    *kind = &mt_damaged_image;
    MT_TRY(mt_image_decode(path, &again, &probe->pictures[thread], err));
    probe->options->contents[index] = hash_pixels(&probe->pictures[thread]);
    return MT_OK;
}

static mt_status probe_image(void *context, size_t index, int thread, mt_error *err)
{
    image_probe *probe = context;
    const mt_image_check_options *options = probe->options;
    const mt_image_record *image = &probe->store->images[index];
    MT_TRY(mt_poll(options->stop, err));
    const mt_problem_kind *kind = NULL;
    const bool wanted = options->depth != MT_OPEN_UNSIZED || !image->width || !image->height;
    const mt_status status = wanted ? open_image(probe, index, thread, &kind, err) : MT_OK;
    const size_t done = ++probe->done;
    if (done % REPORT_EVERY == 0 && done < probe->store->image_count) report(probe, done);
    if (status == MT_OK) return MT_OK;

    if (kind == &mt_missing_image && probe->store->sizing == MT_SIZING_FRACTIONS &&
        options->depth == MT_OPEN_UNSIZED)
        mt_error_set(err, status, "%s; it is needed because its boxes are fractions of its size",
                     err->message);
    mt_error_prefix(err, "image %" PRId64, image->id);
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s", options->labels);
    if (status != MT_ERR_INPUT || !options->problems->collecting) return status;
    /* Kept for later, so that the examples do not depend on how the threads ran. */
    image_finding *finding = &probe->findings[index];
    finding->failure = kind;
    finding->message = mt_strdup(err->message, err);
    return finding->message ? MT_OK : MT_ERR_MEMORY;
}

static mt_status settle_size(mt_store *store, size_t index, const mt_image_header *header,
                             const mt_image_check_options *options, mt_error *err)
{
    mt_problems *problems = options->problems;
    mt_image_record *image = &store->images[index];
    const char *folder = store->image_folder, *name = mt_store_file_name(store, index);
    const mt_size upright = mt_image_upright_size(header);
    if (!image->width || !image->height) {
        if (store->sizing == MT_SIZING_LABELS)
            mt_problem_note(problems, &missing_size, "%s/%s", folder, name);
        image->width = upright.width;
        image->height = upright.height;
    }
    const int orientation = mt_image_orientation_for(header, image->width, image->height);
    if (!orientation) {
        mt_error_set(err, MT_ERR_INPUT,
                     "%s: image %" PRId64 ": %s/%s is %dx%d, but is annotated as %dx%d",
                     options->labels, image->id, folder, name, upright.width, upright.height,
                     image->width, image->height);
        return mt_problem_survive(problems, &size_mismatch, MT_ERR_INPUT, err);
    }
    if (orientation != header->orientation)
        mt_problem_note(problems, &ignored_orientation, "%s/%s", folder, name);
    if (header->bit_depth > 8) mt_problem_note(problems, &deep_image, "%s/%s", folder, name);
    return MT_OK;
}

static void scale_boxes(mt_store *store, const mt_image_record *image)
{
    for (uint32_t k = 0; k < image->object_count; k++) {
        mt_object *object = &store->objects[image->first_object + k];
        for (int side = 0; side < 4; side++)
            object->box[side] *= side % 2 ? image->height : image->width;
        object->area = object->box[2] * object->box[3];
    }
}

static mt_status settle(mt_store *store, const image_probe *probe, mt_error *err)
{
    for (size_t i = 0; i < store->image_count; i++) {
        const image_finding *finding = &probe->findings[i];
        if (finding->failure) {
            mt_error_set(err, MT_ERR_INPUT, "%s", finding->message);
            MT_TRY(
                mt_problem_survive(probe->options->problems, finding->failure, MT_ERR_INPUT, err));
        }
        if (finding->header.width && finding->failure != &bad_image)
            MT_TRY(settle_size(store, i, &finding->header, probe->options, err));
        if (store->sizing == MT_SIZING_FRACTIONS) scale_boxes(store, &store->images[i]);
    }
    store->sizing = MT_SIZING_LABELS;
    return MT_OK;
}

mt_status mt_check_images(mt_store *store, const mt_image_check_options *options, mt_error *err)
{
    const size_t count = store->image_count, wanted = count / IMAGES_PER_THREAD + 1;
    const bool decoding = options->depth == MT_OPEN_PIXELS;
    const int threads = decoding                 ? mt_core_count()
                        : wanted < PROBE_THREADS ? (int)wanted
                                                 : PROBE_THREADS;
    image_probe probe = {.store = store,
                         .options = options,
                         .findings = mt_alloc(count, sizeof *probe.findings, err),
                         .pictures = mt_alloc((size_t)threads, sizeof *probe.pictures, err),
                         .log = decoding || count > QUIET_IMAGES ? options->problems->log : NULL};
    mt_status status = probe.findings && probe.pictures ? MT_OK : MT_ERR_MEMORY;
    if (status == MT_OK) {
        mt_activity_phase("checking images");
        report(&probe, 0);
        status = mt_parallel_for(count, threads, probe_image, &probe, err);
    }
    if (status == MT_OK) {
        report(&probe, count);
        status = settle(store, &probe, err);
    }
    for (size_t i = 0; probe.findings && i < count; i++)
        free(probe.findings[i].message);
    for (int thread = 0; probe.pictures && thread < threads; thread++)
        mt_image_free(&probe.pictures[thread]);
    free(probe.findings);
    free(probe.pictures);
    return status;
}

size_t mt_check_boxes(const mt_store *store, const char *labels, mt_problems *problems)
{
    const double slack = 1; /* tools round outwards */
    size_t usable = 0;
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        if (!image->width || !image->height) {
            usable += image->object_count; /* as far as can be told */
            continue;
        }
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
            mt_problem_note(problems, inside ? &outside_box : &empty_box,
                            "%s: %s, box [%g, %g, %g, %g]", labels, mt_store_file_name(store, i),
                            box[0], box[1], box[2], box[3]);
        }
    }
    return usable;
}

mt_status mt_check_mask_sizes(const mt_store *store, const char *labels, mt_problems *problems,
                              mt_error *err)
{
    for (size_t i = 0; mt_store_has_masks(store) && i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        for (uint32_t k = 0; image->width && image->height && k < image->object_count; k++) {
            if (mt_store_check_mask(store, i, image->first_object + k, err) == MT_OK) continue;
            mt_error_prefix(err, "%s", labels);
            MT_TRY(mt_problem_survive(problems, &mask_size, MT_ERR_INPUT, err));
        }
    }
    return MT_OK;
}

void mt_note_missing_masks(const mt_store *store, const char *labels, mt_problems *problems)
{
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        for (uint32_t k = 0; k < image->object_count; k++) {
            const mt_object *object = &store->objects[image->first_object + k];
            if (object->crowd || mt_store_packed_mask(store, image->first_object + k)) continue;
            const double *box = object->box;
            mt_problem_note(problems, &missing_mask, "%s: %s, box [%g, %g, %g, %g]", labels,
                            mt_store_file_name(store, i), box[0], box[1], box[2], box[3]);
        }
    }
}
