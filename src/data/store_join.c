#include "data/store_join.h"

#include "base/memory.h"
#include "data/folders.h"
#include "data/store_builder.h"

#include <stdlib.h>
#include <string.h>

/* Until finish(), objects are linked to their image and class by place in the builder, since ids
 * may repeat. `places` gives those of the store's classes; NULL means their own. */
static mt_status copy_image(mt_builder *builder, const mt_store *store, size_t index,
                            const char *prefix, const int32_t *places, mt_error *err)
{
    const mt_image_record *image = &store->images[index];
    const int64_t place = (int64_t)builder->store.image_count;
    const char *name = mt_store_file_name(store, index);
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s%s", *name ? prefix : "", name));
    MT_TRY(mt_builder_add_image(builder, image->id, path, image->width, image->height, err));
    for (uint32_t k = 0; k < image->object_count; k++) {
        mt_object object = store->objects[image->first_object + k];
        if (places) object.class_index = places[object.class_index];
        MT_TRY(mt_builder_add_object(builder, place, object.class_index, &object, err));
        MT_TRY(mt_builder_set_packed_mask(
            builder, mt_store_packed_mask(store, image->first_object + k), err));
    }
    return MT_OK;
}

static mt_status finish(mt_builder *builder, const char *split, const char *folder, mt_store **out,
                        mt_error *err)
{
    const mt_store *store = &builder->store;
    for (size_t i = 0; i < store->object_count; i++) {
        mt_object_link *link = &builder->links[i];
        *link =
            (mt_object_link){store->images[link->image_id].id, store->classes[link->class_id].id};
    }
    return mt_builder_finish(builder, split, folder, out, err);
}

mt_status mt_store_select(const mt_store *store, const bool *flags, bool wanted, const char *split,
                          mt_stop stop, mt_store **out, mt_error *err)
{
    /* Repeated ids get this far only in a check, which has reported them. */
    mt_problems known = {.collecting = true};
    mt_builder builder = {.stop = stop, .problems = &known, .store.sizing = store->sizing};
    mt_status status = MT_OK;
    *out = NULL;
    for (size_t i = 0; i < store->class_count && status == MT_OK; i++)
        status = mt_builder_add_class(&builder, store->classes[i].id, store->classes[i].name, err);
    for (size_t i = 0; i < store->image_count && status == MT_OK; i++)
        if (flags[i] == wanted) status = copy_image(&builder, store, i, "", NULL, err);
    if (status == MT_OK) status = finish(&builder, split, store->image_folder, out, err);
    mt_builder_free(&builder);
    mt_problems_free(&known);
    return status;
}

typedef struct {
    int64_t id;
    size_t place;
} id_claim;

static int compare_claims(const void *a, const void *b)
{
    const id_claim *left = a, *right = b;
    const int order = mt_compare_ids(a, b);
    return order ? order : (left->place > right->place) - (left->place < right->place);
}

/* `records` each start with an id, which the first to have it keeps. */
static mt_status make_ids_unique(void *records, size_t count, size_t size, mt_error *err)
{
    const int64_t exact_in_a_double = INT64_C(1) << 52;
    id_claim *claims = mt_alloc(count, sizeof *claims, err);
    if (!claims) return MT_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        claims[i] = (id_claim){*(int64_t *)((char *)records + i * size), i};
    qsort(claims, count, sizeof *claims, compare_claims);
    int64_t fresh = count && claims[count - 1].id < exact_in_a_double ? claims[count - 1].id : 0;
    for (size_t i = 1; i < count; i++) {
        if (claims[i].id != claims[i - 1].id) continue;
        do
            fresh++;
        while (bsearch(&fresh, claims, count, sizeof *claims, mt_compare_ids));
        *(int64_t *)((char *)records + claims[i].place * size) = fresh;
    }
    free(claims);
    return MT_OK;
}

static mt_status add_store(mt_builder *builder, const mt_store *store, const char *prefix,
                           mt_error *err)
{
    int32_t *places = mt_alloc(store->class_count, sizeof *places, err);
    if (!places) return MT_ERR_MEMORY;
    mt_status status =
        mt_store_pair_classes(&builder->store, store->classes, store->class_count, places, err);
    const mt_store *all = &builder->store;
    const size_t known = all->class_count;
    for (size_t i = 0; i < store->class_count && status == MT_OK; i++) {
        if (places[i] >= 0) continue;
        /* Namesakes pair off in order of id, so only those of the first store can stay apart. */
        size_t place = known ? known : all->class_count;
        while (place < all->class_count &&
               strcmp(all->classes[place].name, store->classes[i].name) != 0)
            place++;
        places[i] = (int32_t)place;
        if (place < all->class_count) continue;
        status = mt_builder_add_class(builder, store->classes[i].id, store->classes[i].name, err);
    }
    for (size_t i = 0; i < store->image_count && status == MT_OK; i++) {
        status = copy_image(builder, store, i, prefix, places, err);
        if (status == MT_OK) status = mt_builder_set_split(builder, store->split, err);
    }
    free(places);
    return status;
}

/* `*shared` is how much of each store's absolute folder that is; 0 if all give the same path. */
static mt_status find_folder(mt_store *const *stores, size_t count, char folder[MT_PATH_MAX],
                             size_t *shared, mt_error *err)
{
    bool same = true;
    for (size_t i = 1; i < count; i++)
        same &= strcmp(stores[i]->image_folder, stores[0]->image_folder) == 0;
    *shared = 0;
    if (same) return mt_path(folder, err, "%s", stores[0]->image_folder);

    MT_TRY(mt_absolute_folder(stores[0]->image_folder, folder, err));
    for (size_t i = 1; i < count; i++) {
        char other[MT_PATH_MAX];
        MT_TRY(mt_absolute_folder(stores[i]->image_folder, other, err));
        folder[ *shared = mt_shared_folder(folder, other)] = '\0';
    }
    if (*shared > 1) folder[*shared - 1] = '\0';
    return MT_OK;
}

static mt_status join(mt_builder *builder, mt_store *const *stores, size_t count, const char *split,
                      mt_store **out, mt_error *err)
{
    char folder[MT_PATH_MAX], own[MT_PATH_MAX] = "";
    size_t shared;
    MT_TRY(find_folder(stores, count, folder, &shared, err));
    for (size_t i = 0; i < count; i++) {
        if (shared) MT_TRY(mt_absolute_folder(stores[i]->image_folder, own, err));
        MT_TRY(add_store(builder, stores[i], own + shared, err));
    }
    const mt_store *all = &builder->store;
    MT_TRY(make_ids_unique(all->classes, all->class_count, sizeof *all->classes, err));
    MT_TRY(make_ids_unique(all->images, all->image_count, sizeof *all->images, err));
    return finish(builder, split, folder, out, err);
}

mt_status mt_store_join(mt_store *const *stores, size_t count, const char *split, mt_stop stop,
                        mt_store **out, mt_error *err)
{
    mt_builder builder = {.stop = stop};
    *out = NULL;
    const mt_status status = join(&builder, stores, count, split, out, err);
    mt_builder_free(&builder);
    return status;
}
