#include "train/extract_pictures.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/builtin.h"
#include "data/dataset.h"
#include "data/features_source.h"
#include "data/finder.h"
#include "data/image_search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { CHECKING_THREADS = 8, LONGEST_ASPECT = 16 };

static mt_status add(mt_pictures *p, mt_picture picture, const char *path, const char *name,
                     int64_t id, mt_error *err)
{
    const size_t at = p->names.count;
    MT_TRY(mt_reserve(&p->items, &p->capacity, at + 1, sizeof *p->items, err));
    MT_TRY(mt_reserve(&p->ids, &p->id_capacity, at + 1, sizeof *p->ids, err));
    MT_TRY(mt_names_add(&p->names, name, strlen(name), err));
    p->items[at] = picture;
    p->ids[at] = id;
    return !path || (p->items[at].path = mt_strdup(path, err)) ? MT_OK : MT_ERR_MEMORY;
}

mt_status mt_pictures_add(mt_pictures *p, const char *path, const char *name, mt_error *err)
{
    return add(p, (mt_picture){0}, path, name, mt_image_id_of(name), err);
}

/* One with an image's name stays, so that its damage is reported. */
static bool is_stray(const mt_listed_file *file)
{
    mt_image_header header;
    mt_error why;
    return !file->named && !mt_is_image_name(file->path) &&
           mt_image_probe(file->path, &header, &why) == MT_ERR_INPUT;
}

static mt_status add_listed(mt_pictures *p, const mt_file_list *list, const mt_session *session,
                            mt_error *err)
{
    const char *first_stray = NULL;
    size_t strays = 0;
    for (const mt_listed_file *file = list->files; file < list->files + list->count; file++) {
        MT_TRY(mt_poll(session->stop, err));
        if (file->problem) return mt_fail(err, MT_ERR_INPUT, "%s", file->problem);
        if (!is_stray(file))
            MT_TRY(mt_pictures_add(p, file->path, file->place, err));
        else if (strays++ == 0)
            first_stray = file->path;
    }
    if (strays)
        mt_info(session->log, "Passing over files that are not images: %zu (first: %s)", strays,
                first_stray);
    return MT_OK;
}

mt_status mt_pictures_search(mt_pictures *p, const mt_session *session, const char *const *sources,
                             mt_error *err)
{
    mt_file_list list = {0};
    mt_status status = mt_image_search(sources, "", session->stop, &list, err);
    if (status == MT_OK) status = add_listed(p, &list, session, err);
    mt_file_list_free(&list);
    if (status != MT_OK || p->names.count) return status;
    return mt_fail(err, MT_ERR_INPUT, "%s: found no JPEG or PNG image",
                   sources[0] ? sources[0] : "IMAGES");
}

/* With `qualified`, names start with their split's, as two folders may use the same ones. */
static mt_status add_store(mt_pictures *p, const mt_store *store, bool qualified, mt_error *err)
{
    const char *folder = store->image_folder;
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *record = &store->images[i];
        const char *file = mt_store_file_name(store, i);
        const bool within = folder && *file != '/';
        char path[MT_PATH_MAX], name[MT_PATH_MAX];
        MT_TRY(mt_path(path, err, "%s%s%s", within ? folder : "", within ? "/" : "", file));
        MT_TRY(mt_path(name, err, "%s%s%s", within && qualified ? store->split : "",
                       within && qualified ? "/" : "", file));
        const mt_picture picture = {
            .store = store, .record = i, .size = {record->width, record->height}};
        MT_TRY(add(p, picture, folder ? path : NULL, name, record->id, err));
    }
    return MT_OK;
}

mt_status mt_pictures_of_data(mt_pictures *p, const mt_session *session, const char *split,
                              mt_error *err)
{
    const mt_data_config *data = &session->config.data;
    mt_store **stores = p->stores;
    if (split && *split)
        MT_TRY(mt_dataset_read(data, MT_SPLIT_EVAL, split, session->log, session->stop, &stores[0],
                               err));
    else
        MT_TRY(mt_dataset_read_training(data, session->log, session->stop, &stores[0], &stores[1],
                                        err));
    const bool apart = stores[1] && stores[0]->image_folder && stores[1]->image_folder &&
                       strcmp(stores[0]->image_folder, stores[1]->image_folder) != 0;
    for (size_t i = 0; i < MT_COUNT(p->stores) && stores[i]; i++) {
        mt_session_describe_split(session, "data", stores[i]);
        MT_TRY(add_store(p, stores[i], apart, err));
    }
    return MT_OK;
}

static mt_status check_picture(mt_picture *picture, mt_error *err)
{
    struct stat info = {0};
    if (picture->path) {
        mt_image_header header;
        mt_activity_item(picture->path);
        MT_TRY(mt_image_check(picture->path, &header, err));
        if (!picture->store) picture->size = mt_image_upright_size(&header);
        stat(picture->path, &info);
    }
    const int64_t facts[] = {picture->size.width, picture->size.height, info.st_size,
                             info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
    picture->stamp = mt_hash_numbers(MT_HASH_START, facts, MT_COUNT(facts));
    return MT_OK;
}

typedef struct {
    mt_pictures *pictures;
    const mt_session *session;
    char **causes; /* NULL while the first is to end the check */
} checking;

static void report_progress(const checking *c, size_t done)
{
    mt_log_progress(c->session->log, "check images", (double)done, (double)c->pictures->names.count,
                    "");
}

static mt_status check_one(void *context, size_t index, int thread, mt_error *err)
{
    const checking *c = context;
    MT_TRY(mt_poll(c->session->stop, err));
    if (thread == 0) report_progress(c, index);
    const mt_status status = check_picture(&c->pictures->items[index], err);
    if (status != MT_ERR_INPUT || !c->causes) return status;
    return (c->causes[index] = mt_strdup(err->message, err)) ? MT_OK : MT_ERR_MEMORY;
}

static mt_status drop_unreadable(const checking *c, size_t may_skip, mt_error *err)
{
    mt_pictures *p = c->pictures;
    for (size_t i = 0; i < p->names.count; i++)
        if (c->causes[i] && ++p->skipped > may_skip)
            return mt_fail(err, MT_ERR_INPUT, "%s; that is more than data.skip_unreadable = %zu",
                           c->causes[i], may_skip);
    size_t kept = 0;
    for (size_t i = 0; i < p->names.count; i++) {
        if (c->causes[i]) {
            mt_warn(c->session->log, "%s; it gets no features", c->causes[i]);
            free(p->items[i].path);
            free(p->names.items[i]);
            continue;
        }
        p->items[kept] = p->items[i];
        p->ids[kept] = p->ids[i];
        p->names.items[kept++] = p->names.items[i];
    }
    p->names.count = kept;
    return MT_OK;
}

mt_status mt_pictures_check(mt_pictures *p, const mt_session *session, size_t may_skip,
                            mt_error *err)
{
    const size_t count = p->names.count;
    checking c = {p, session, NULL};
    if (may_skip && !(c.causes = (char **)mt_alloc(count, sizeof *c.causes, err)))
        return MT_ERR_MEMORY;
    report_progress(&c, 0);
    mt_status status = mt_parallel_for(count, CHECKING_THREADS, check_one, &c, err);
    if (status == MT_OK) report_progress(&c, count);
    if (status == MT_OK && may_skip) status = drop_unreadable(&c, may_skip, err);
    for (size_t i = 0; may_skip && i < count; i++)
        free(c.causes[i]);
    free((void *)c.causes);
    if (status != MT_OK || p->names.count) return status;
    return mt_fail(err, MT_ERR_INPUT, "there is no image that can be read");
}

void mt_pictures_free(mt_pictures *p)
{
    for (size_t i = 0; i < p->names.count; i++)
        free(p->items[i].path);
    for (size_t i = 0; i < MT_COUNT(p->stores); i++)
        mt_store_free(p->stores[i]);
    mt_names_free(&p->names);
    free(p->items);
    free(p->ids);
    *p = (mt_pictures){0};
}

static mt_status decode(const mt_picture *picture, mt_easel *easel, mt_error *err)
{
    if (!picture->path)
        return mt_builtin_render(picture->store, picture->record, &easel->image, err);
    mt_encoded file;
    mt_activity_item(picture->path);
    MT_TRY(mt_image_read(picture->path, &easel->file, &file, err));
    return mt_image_load(picture->path, file, picture->size, picture->size, &easel->image,
                         &easel->spare, err);
}

/* The ends of a very long strip are far from the crop, and would take gigabytes once enlarged. */
static void shorten(mt_image *image)
{
    const int width = (int)fmin(image->width, (double)image->height * LONGEST_ASPECT);
    const int height = (int)fmin(image->height, (double)image->width * LONGEST_ASPECT);
    const size_t left = (size_t)(image->width - width) / 2,
                 top = (size_t)(image->height - height) / 2;
    if (width == image->width && height == image->height) return;
    for (size_t y = 0, line = 3 * (size_t)width; y < (size_t)height; y++)
        memmove(image->pixels + y * line,
                image->pixels + 3 * ((top + y) * (size_t)image->width + left), line);
    image->width = width;
    image->height = height;
}

/* torchvision's Resize and CenterCrop: a side is rounded down, and a margin to even. */
static mt_status crop(mt_easel *easel, size_t side, uint16_t *square, mt_error *err)
{
    shorten(&easel->image);
    const size_t width = (size_t)easel->image.width, height = (size_t)easel->image.height;
    const size_t shorter = width < height ? width : height;
    const size_t across = side * width / shorter, down = side * height / shorter;
    const mt_transform resize = {.kind = MT_RESIZE_ANTIALIAS, .size = {(int)across, (int)down}};
    MT_TRY(mt_reserve(&easel->resized, &easel->capacity, 3 * across * down, sizeof *square, err));
    MT_TRY(mt_resize(&easel->resizer, &easel->image, &resize, easel->resized, 3 * across, err));
    const size_t left = (size_t)nearbyint((double)(across - side) / 2);
    const size_t top = (size_t)nearbyint((double)(down - side) / 2);
    for (size_t y = 0; y < side; y++)
        memcpy(square + 3 * y * side, easel->resized + 3 * ((top + y) * across + left),
               3 * side * sizeof *square);
    return MT_OK;
}

mt_status mt_picture_draw(const mt_picture *picture, const mt_extract_config *config,
                          mt_easel *easel, uint16_t *square, mt_error *err)
{
    const size_t side = (size_t)config->size;
    MT_TRY(decode(picture, easel, err));
    if (config->fit == MT_FIT_CROP) return crop(easel, side, square, err);
    const mt_transform stretch = {.kind = MT_RESIZE_ANTIALIAS,
                                  .size = {config->size, config->size}};
    return mt_resize(&easel->resizer, &easel->image, &stretch, square, 3 * side, err);
}

void mt_easel_free(mt_easel *easel)
{
    free(easel->file.bytes);
    mt_image_free(&easel->image);
    mt_image_free(&easel->spare);
    mt_resizer_free(&easel->resizer);
    free(easel->resized);
    *easel = (mt_easel){0};
}
