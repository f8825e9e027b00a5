#include "train/predict_plan.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/builtin.h"
#include "data/finder.h"
#include "data/image_search.h"
#include "io/file_set.h"

#include <stdlib.h>

enum { BUILTIN_PICTURES = 8, NAMED_UNREADABLE = 20, MOST_ID_DIGITS = 15 };

mt_status mt_predict_plan_unreadable(mt_predict_plan *plan, const char *name, const char *cause,
                                     const mt_log *log, mt_error *err)
{
    if (plan->causes.count < NAMED_UNREADABLE) mt_warn(log, "%s", cause);
    MT_TRY(mt_names_add(&plan->unreadable, name, strlen(name), err));
    return mt_names_add(&plan->causes, cause, strlen(cause), err);
}

/* `image` has borrowed strings. */
static mt_status add_image(mt_predict_plan *plan, mt_planned_image image, mt_error *err)
{
    MT_TRY(mt_reserve(&plan->images, &plan->capacity, plan->count + 1, sizeof image, err));
    mt_planned_image *added = &plan->images[plan->count++];
    *added = (mt_planned_image){.id = image.id, .size = image.size, .record = image.record};
    const bool copied = (!image.path || (added->path = mt_strdup(image.path, err))) &&
                        (added->name = mt_strdup(image.name, err)) &&
                        (added->picture = mt_strdup(image.picture, err));
    return copied ? MT_OK : MT_ERR_MEMORY;
}

static mt_status path_of(const mt_store *store, size_t record, char path[MT_PATH_MAX],
                         mt_error *err)
{
    return mt_path(path, err, "%s/%s", store->image_folder, mt_store_file_name(store, record));
}

static mt_planned_image image_of(const mt_store *store, size_t record)
{
    const mt_image_record *image = &store->images[record];
    return (mt_planned_image){.name = (char *)mt_store_file_name(store, record),
                              .id = image->id,
                              .size = {image->width, image->height},
                              .record = (ptrdiff_t)record};
}

/* What follows the last "..", and does not start with a slash. */
static char *downward_part(char *name)
{
    for (char *up; (up = strstr(name, "/../"));)
        name = up + 3;
    if (strncmp(name, "../", 3) == 0) name += 3;
    return name + strspn(name, "/");
}

static mt_status add_records(mt_predict_plan *plan, const mt_store *store, size_t most,
                             mt_error *err)
{
    for (size_t i = 0; i < store->image_count && i < most; i++) {
        char path[MT_PATH_MAX];
        mt_planned_image image = image_of(store, i);
        image.picture = downward_part(image.name);
        if (store->image_folder) {
            MT_TRY(path_of(store, i, path, err));
            image.path = path;
        }
        MT_TRY(add_image(plan, image, err));
    }
    return MT_OK;
}

static bool has_classes_of(const mt_checkpoint_info *model, const mt_store *store)
{
    bool same = model->class_count == store->class_count;
    for (size_t i = 0; same && i < store->class_count; i++)
        same = strcmp(model->classes[i].name, store->classes[i].name) == 0;
    return same;
}

static mt_status add_builtin(mt_predict_plan *plan, const mt_predictor *p, mt_error *err)
{
    MT_TRY(mt_builtin_store(&p->session->config.data, "val", &plan->builtin, err));
    if (!has_classes_of(&p->trained.checkpoint, plan->builtin))
        return mt_fail(err, MT_ERR_INPUT,
                       "name some images (files, folders or patterns), or --data");
    mt_info(p->session->log, "No images were named, so these are from the built-in validation set");
    return add_records(plan, plan->builtin, BUILTIN_PICTURES, err);
}

/* The size of each listed file that is an image. The others stay at zero. */
typedef struct {
    mt_file_list list;
    mt_size *sizes;
    const mt_session *session;
} probing;

static mt_status probe(void *context, size_t index, int thread, mt_error *err)
{
    const probing *all = context;
    mt_listed_file *file = &all->list.files[index];
    MT_TRY(mt_poll(all->session->stop, err));
    if (thread == 0)
        mt_log_progress(all->session->log, "find images", (double)index, (double)all->list.count,
                        "");
    if (file->problem) return MT_OK;
    mt_image_header header;
    mt_activity_item(file->path);
    const mt_status status = mt_image_probe(file->path, &header, err);
    if (status == MT_OK) all->sizes[index] = mt_image_upright_size(&header);
    if (status != MT_ERR_INPUT) return status;
    if (!file->named && !mt_is_image_name(file->path)) return MT_OK;
    return (file->problem = mt_strdup(err->message, err)) ? MT_OK : MT_ERR_MEMORY;
}

static mt_status add_probed(mt_predict_plan *plan, const probing *all, mt_error *err)
{
    const mt_log *log = all->session->log;
    const size_t count = all->list.count;
    const char *first_other = NULL;
    size_t others = 0;
    mt_log_progress(log, "find images", (double)count, (double)count, "");
    for (size_t i = 0; i < count; i++) {
        const mt_listed_file *file = &all->list.files[i];
        const mt_planned_image image = {file->path, file->path, file->place, 0, all->sizes[i], -1};
        if (file->problem)
            MT_TRY(mt_predict_plan_unreadable(plan, file->path, file->problem, log, err));
        else if (image.size.width)
            MT_TRY(add_image(plan, image, err));
        else if (others++ == 0)
            first_other = file->path;
    }
    if (others)
        mt_info(log, "Passing over files that are not images: %zu (first: %s)", others,
                first_other);
    return MT_OK;
}

static mt_status add_files(mt_predict_plan *plan, const mt_session *session,
                           const mt_predict_options *options, mt_error *err)
{
    probing all = {.session = session};
    mt_activity_phase("find images");
    mt_status status =
        mt_image_search(options->images, options->out, session->stop, &all.list, err);
    if (status == MT_OK && !(all.sizes = mt_alloc(all.list.count, sizeof *all.sizes, err)))
        status = MT_ERR_MEMORY;
    if (status == MT_OK)
        status = mt_parallel_for(all.list.count, mt_core_count(), probe, &all, err);
    if (status == MT_OK) status = add_probed(plan, &all, err);
    free(all.sizes);
    mt_file_list_free(&all.list);
    return status;
}

/* False unless every name is a number, as COCO's are, and no two are the same. */
static bool number_by_names(mt_predict_plan *plan, int64_t *scratch)
{
    for (size_t i = 0; i < plan->count; i++) {
        const char *name = mt_path_name(plan->images[i].path);
        const size_t length = mt_image_stem_length(name);
        if (length == 0 || length > MOST_ID_DIGITS || strspn(name, "0123456789") != length)
            return false;
        scratch[i] = plan->images[i].id = strtoll(name, NULL, 10);
    }
    qsort(scratch, plan->count, sizeof *scratch, mt_compare_ids);
    for (size_t i = 1; i < plan->count; i++)
        if (scratch[i] == scratch[i - 1]) return false;
    return true;
}

static mt_status number_files(mt_predict_plan *plan, mt_error *err)
{
    int64_t *scratch = mt_alloc(plan->count, sizeof *scratch, err);
    if (!scratch) return MT_ERR_MEMORY;
    plan->ids_made_up = !number_by_names(plan, scratch);
    for (size_t i = 0; i < plan->count && plan->ids_made_up; i++)
        plan->images[i].id = (int64_t)i + 1;
    free(scratch);
    return MT_OK;
}

/* The `n`th id, from 0, after `last`. */
static int64_t id_after(int64_t last, size_t n)
{
    return (int64_t)((uint64_t)last + 1 + n);
}

/* An image of the data set also takes its annotated size, which decides how it is turned. */
static mt_status take_ids(mt_predict_plan *plan, const mt_store *data, const mt_file_set *files,
                          const mt_session *session, mt_error *err)
{
    const int64_t last = data->image_count ? data->images[data->image_count - 1].id : 0;
    const char *first_stranger = NULL;
    size_t strangers = 0;
    for (mt_planned_image *image = plan->images; image < plan->images + plan->count; image++) {
        MT_TRY(mt_poll(session->stop, err));
        if ((image->record = mt_file_set_find(files, image->path)) >= 0) {
            const mt_planned_image known = image_of(data, (size_t)image->record);
            image->id = known.id;
            image->size = known.size;
        } else {
            if (!first_stranger) first_stranger = image->path;
            image->id = id_after(last, strangers++);
        }
    }
    if (strangers)
        mt_warn(session->log,
                "images that are not in the split \"%s\", and get ids after its last: %zu (first: "
                "%s)",
                data->split, strangers, first_stranger);
    return MT_OK;
}

static mt_status number_by_data(mt_predict_plan *plan, const mt_predictor *p, mt_error *err)
{
    mt_file_set files = {0};
    mt_status status = MT_OK;
    for (size_t i = 0; i < p->data->image_count && status == MT_OK; i++) {
        char path[MT_PATH_MAX];
        if ((status = mt_poll(p->session->stop, err)) == MT_OK &&
            (status = path_of(p->data, i, path, err)) == MT_OK)
            status = mt_file_set_add(&files, path, i, err);
    }
    mt_file_set_finish(&files);
    if (status == MT_OK) status = take_ids(plan, p->data, &files, p->session, err);
    mt_file_set_free(&files);
    return status;
}

mt_status mt_predict_plan_images(mt_predict_plan *plan, const mt_predictor *p,
                                 const mt_predict_options *options, mt_error *err)
{
    if (!options->images || !options->images[0]) {
        if (!p->data) return add_builtin(plan, p, err);
        if (p->data->image_count) return add_records(plan, p->data, SIZE_MAX, err);
        return mt_fail(err, MT_ERR_INPUT, "the split \"%s\" has no images", p->data->split);
    }
    MT_TRY(add_files(plan, p->session, options, err));
    if (plan->count == 0 && plan->causes.count)
        return mt_fail(err, MT_ERR_INPUT, "there is no image that can be read");
    if (plan->count == 0)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s%s: found no images; hidden files and the output folder %s are left out",
                       options->images[0], options->images[1] ? " and the rest" : "", options->out);
    return p->data ? number_by_data(plan, p, err) : number_files(plan, err);
}

mt_status mt_predict_plan_classes(mt_predict_plan *plan, const mt_predictor *p, mt_error *err)
{
    const size_t count = p->class_count;
    const mt_store *data = p->data;
    if (!(plan->classes = mt_alloc(count, sizeof *plan->classes, err))) return MT_ERR_MEMORY;
    memcpy(plan->classes, p->classes, count * sizeof *plan->classes);
    if (!data || data->class_count == 0) return MT_OK;
    if (!p->session->model.gives.detections) {
        plan->classes[0].id = data->classes[0].id; /* as in evaluation */
        return MT_OK;
    }

    int32_t *matches = mt_alloc(count, sizeof *matches, err);
    if (!matches) return MT_ERR_MEMORY;
    const mt_status status =
        mt_store_match_classes(data, plan->classes, count, matches, p->session->log, err);
    const int64_t last = data->classes[data->class_count - 1].id;
    for (size_t i = 0, strangers = 0; i < count && status == MT_OK; i++)
        plan->classes[i].id =
            matches[i] >= 0 ? data->classes[matches[i]].id : id_after(last, strangers++);
    free(matches);
    return status;
}

void mt_predict_plan_free(mt_predict_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->images[i].path);
        free(plan->images[i].name);
        free(plan->images[i].picture);
    }
    free(plan->images);
    free(plan->classes);
    mt_store_free(plan->builtin);
    mt_names_free(&plan->unreadable);
    mt_names_free(&plan->causes);
}
