/* What the pictures are called. */
#include "base/memory.h"
#include "base/poll.h"
#include "data/image_write.h"
#include "io/file_set.h"
#include "train/predict_output.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>

/* Leaves room, in the 255 bytes of a file's name, for a number and the writer's suffix. */
enum { LONGEST_STEM = 220 };

/* The extension decides the format. A name keeps its own if that can stand. */
static const char *extension_for(const mt_planned_image *image, size_t *stem_length)
{
    const char *name = image->picture;
    const bool jpeg_fits =
        image->size.width <= MT_JPEG_MAX_SIDE && image->size.height <= MT_JPEG_MAX_SIDE;
    *stem_length = strlen(name);
    if (!mt_ends_with(name, ".png") &&
        !(jpeg_fits && (mt_ends_with(name, ".jpg") || mt_ends_with(name, ".jpeg"))))
        return image->path && jpeg_fits ? ".jpg" : ".png";
    const char *own = strrchr(name, '.');
    *stem_length = (size_t)(own - name);
    return own;
}

/* The `attempt`th name for the picture, from 1. */
static mt_status propose(const mt_planned_image *image, size_t attempt, char name[MT_PATH_MAX],
                         mt_error *err)
{
    size_t length;
    const char *extension = extension_for(image, &length);
    const size_t most = (size_t)(mt_path_name(image->picture) - image->picture) + LONGEST_STEM;
    if (length > most)
        for (length = most; length > most - 3 && (image->picture[length] & 0xC0) == 0x80;)
            length--;
    char number[24] = "";
    if (attempt > 1) snprintf(number, sizeof number, "-%zu", attempt);
    return mt_path(name, err, "%.*s%s%s", (int)length, image->picture, number, extension);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Names that differ only in case are one, as they are on some file systems. */
static mt_status claim(void **taken, const char *name, bool *claimed, mt_error *err)
{
    char *key = mt_name_key(name, err);
    if (!key) return MT_ERR_MEMORY;
    char *const *found = tsearch(key, taken, compare_keys);
    if (!(*claimed = found && *found == key)) free(key);
    return found ? MT_OK : mt_fail(err, MT_ERR_MEMORY, "out of host memory for names");
}

static mt_status rename_picture(mt_planned_image *image, void **taken, mt_error *err)
{
    char name[MT_PATH_MAX];
    bool claimed = false;
    for (size_t attempt = 1; !claimed; attempt++) {
        MT_TRY(propose(image, attempt, name, err));
        MT_TRY(claim(taken, name, &claimed, err));
    }
    free(image->picture);
    return (image->picture = mt_strdup(name, err)) ? MT_OK : MT_ERR_MEMORY;
}

/* Those that can keep their names choose first. */
static mt_status name_pictures(mt_predict_plan *plan, void **taken, bool *kept, mt_stop stop,
                               mt_error *err)
{
    for (size_t i = 0; i < plan->count; i++) {
        char name[MT_PATH_MAX];
        MT_TRY(mt_poll(stop, err));
        MT_TRY(propose(&plan->images[i], 1, name, err));
        if (strcmp(name, plan->images[i].picture) == 0) MT_TRY(claim(taken, name, &kept[i], err));
    }
    for (size_t i = 0; i < plan->count; i++) {
        MT_TRY(mt_poll(stop, err));
        if (!kept[i]) MT_TRY(rename_picture(&plan->images[i], taken, err));
    }
    return MT_OK;
}

static mt_status gather_inputs(const mt_predict_plan *plan, const mt_job *job, mt_stop stop,
                               mt_file_set *inputs, mt_error *err)
{
    const char *const named[] = {job->weights, job->config, job->data};
    for (size_t i = 0; i < MT_COUNT(named); i++)
        if (named[i]) MT_TRY(mt_file_set_add(inputs, named[i], 0, err));
    for (const char *const *more = job->more_data; more && *more; more++)
        MT_TRY(mt_file_set_add(inputs, *more, 0, err));
    for (size_t i = 0; i < plan->unreadable.count; i++)
        MT_TRY(mt_file_set_add(inputs, plan->unreadable.items[i], 0, err));
    for (size_t i = 0; i < plan->count; i++) {
        MT_TRY(mt_poll(stop, err));
        if (plan->images[i].path) MT_TRY(mt_file_set_add(inputs, plan->images[i].path, 0, err));
    }
    mt_file_set_finish(inputs);
    return MT_OK;
}

static mt_status spare_input(const mt_file_set *inputs, const char *folder, const char *name,
                             mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/%s", folder, name));
    if (mt_file_set_find(inputs, path) < 0) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: is an input, and would be replaced; give another --out",
                   path);
}

static mt_status spare_inputs(const mt_predict_plan *plan, const mt_predict_options *options,
                              const mt_file_set *inputs, mt_stop stop, mt_error *err)
{
    /* Its annotations may have the name of a file of ours, or be mistaken for one later. */
    if (mt_file_set_find(inputs, options->out) >= 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: is an input; give another --out", options->out);
    MT_TRY(spare_input(inputs, options->out, MT_RESULTS_NAME, err));
    MT_TRY(spare_input(inputs, options->out, MT_IMAGES_NAME, err));
    for (size_t i = 0; i < plan->count && !options->no_pictures; i++) {
        MT_TRY(mt_poll(stop, err));
        MT_TRY(spare_input(inputs, options->out, plan->images[i].picture, err));
    }
    return MT_OK;
}

mt_status mt_predict_name_outputs(mt_predict_plan *plan, const mt_predict_options *options,
                                  mt_stop stop, mt_error *err)
{
    void *taken = NULL;
    bool *kept = mt_alloc(plan->count, sizeof *kept, err);
    mt_status status = kept ? name_pictures(plan, &taken, kept, stop, err) : MT_ERR_MEMORY;
    tdestroy(taken, free);
    free(kept);

    mt_file_set inputs = {0};
    if (status == MT_OK) status = gather_inputs(plan, &options->job, stop, &inputs, err);
    if (status == MT_OK) status = spare_inputs(plan, options, &inputs, stop, err);
    mt_file_set_free(&inputs);
    return status;
}
