#include "data/store_builder.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/packed_mask.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Polls at every 65,536th turn of a loop. */
static mt_status poll_at(const mt_builder *builder, size_t turn, mt_error *err)
{
    return turn % (1 << 16) ? MT_OK : mt_poll(builder->stop, err);
}

static mt_status check_limit(size_t count, size_t limit, const char *what, mt_error *err)
{
    if (count < limit) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "more than the limit of %zu %s", limit, what);
}

mt_status mt_builder_add_class(mt_builder *builder, int64_t id, const char *name, mt_error *err)
{
    mt_store *store = &builder->store;
    MT_TRY(check_limit(store->class_count, MT_MAX_CLASSES, "classes", err));
    MT_TRY(mt_reserve(&store->classes, &builder->class_capacity, store->class_count + 1,
                      sizeof *store->classes, err));
    char *copy = mt_strdup(name, err);
    if (!copy) return MT_ERR_MEMORY;
    store->classes[store->class_count++] = (mt_class){id, copy};
    return MT_OK;
}

static mt_status add_string(mt_builder *builder, const char *string, uint32_t *offset,
                            mt_error *err)
{
    mt_store *store = &builder->store;
    const size_t size = strlen(string) + 1, end = store->string_bytes + size;
    MT_TRY(check_limit(end, UINT32_MAX, "bytes of file names", err));
    MT_TRY(mt_reserve(&store->strings, &builder->string_capacity, end, 1, err));
    memcpy(store->strings + store->string_bytes, string, size);
    *offset = (uint32_t)store->string_bytes;
    store->string_bytes = end;
    return MT_OK;
}

mt_status mt_builder_add_image(mt_builder *builder, int64_t id, const char *file_name, int width,
                               int height, mt_error *err)
{
    mt_store *store = &builder->store;
    mt_image_record image = {.id = id, .width = width, .height = height};
    MT_TRY(check_limit(store->image_count, MT_MAX_IMAGES, "images", err));
    MT_TRY(add_string(builder, file_name, &image.file_name, err));
    MT_TRY(mt_reserve(&store->images, &builder->image_capacity, store->image_count + 1,
                      sizeof *store->images, err));
    store->images[store->image_count++] = image;
    return MT_OK;
}

mt_status mt_builder_set_split(mt_builder *builder, const char *name, mt_error *err)
{
    mt_store *store = &builder->store;
    if (!*name) return MT_OK;
    if (!builder->last_split || strcmp(store->strings + builder->last_split, name) != 0)
        MT_TRY(add_string(builder, name, &builder->last_split, err));
    store->images[store->image_count - 1].split = builder->last_split;
    return MT_OK;
}

mt_status mt_builder_add_object(mt_builder *builder, int64_t image_id, int64_t class_id,
                                const mt_object *object, mt_error *err)
{
    mt_store *store = &builder->store;
    const size_t count = store->object_count;
    MT_TRY(check_limit(count, MT_MAX_OBJECTS, "objects", err));
    MT_TRY(mt_reserve(&store->objects, &builder->object_capacity, count + 1, sizeof *object, err));
    MT_TRY(mt_reserve(&builder->links, &builder->link_capacity, count + 1, sizeof *builder->links,
                      err));
    if (store->mask_places) {
        MT_TRY(mt_reserve(&store->mask_places, &builder->mask_capacity, count + 1,
                          sizeof *store->mask_places, err));
        store->mask_places[count] = 0;
    }
    builder->links[count] = (mt_object_link){image_id, class_id};
    store->objects[store->object_count++] = *object;
    return MT_OK;
}

/* What is packed next is the last object's. */
static mt_status place_mask(mt_builder *builder, mt_error *err)
{
    mt_store *store = &builder->store;
    if (!store->mask_places) {
        store->mask_places = mt_alloc(store->object_count, sizeof *store->mask_places, err);
        if (!store->mask_places) return MT_ERR_MEMORY;
        builder->mask_capacity = store->object_count;
    }
    store->mask_places[store->object_count - 1] = store->masks.length + 1;
    return MT_OK;
}

mt_status mt_builder_set_polygons(mt_builder *builder, const mt_polygons *polygons, mt_error *err)
{
    mt_store *store = &builder->store;
    if (!polygons->count) return MT_OK;
    MT_TRY(place_mask(builder, err));
    mt_pack_polygons(polygons, store->sizing == MT_SIZING_FRACTIONS, &store->masks);
    return mt_text_check(&store->masks, err);
}

mt_status mt_builder_set_runs(mt_builder *builder, const mt_rle *runs, mt_error *err)
{
    MT_TRY(place_mask(builder, err));
    mt_pack_runs(runs, &builder->store.masks);
    return mt_text_check(&builder->store.masks, err);
}

mt_status mt_builder_set_packed_mask(mt_builder *builder, const char *packed, mt_error *err)
{
    if (!packed) return MT_OK;
    MT_TRY(place_mask(builder, err));
    mt_text_append(&builder->store.masks, packed, mt_packed_mask_bytes(packed));
    return mt_text_check(&builder->store.masks, err);
}

/* Until the finish, named classes are kept in order of name, with ids in order of arrival. */
mt_status mt_builder_add_named_object(mt_builder *builder, int64_t image_id, const char *class_name,
                                      const mt_object *object, mt_error *err)
{
    mt_store *store = &builder->store;
    builder->named_classes = true;
    size_t low = 0;
    for (size_t high = store->class_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (strcmp(store->classes[middle].name, class_name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const size_t count = store->class_count;
    if (low == count || strcmp(store->classes[low].name, class_name) != 0) {
        MT_TRY(mt_builder_add_class(builder, (int64_t)count, class_name, err));
        const mt_class added = store->classes[count];
        memmove(store->classes + low + 1, store->classes + low, (count - low) * sizeof added);
        store->classes[low] = added;
    }
    return mt_builder_add_object(builder, image_id, store->classes[low].id, object, err);
}

/* `numbers` is scratch, one per object, and so at least one per named class. */
static void number_named_classes(mt_builder *builder, uint32_t *numbers)
{
    const mt_store *store = &builder->store;
    for (uint32_t i = 0; i < store->class_count; i++) {
        numbers[store->classes[i].id] = i + 1;
        store->classes[i].id = i + 1;
    }
    for (size_t i = 0; i < store->object_count; i++)
        builder->links[i].class_id = numbers[builder->links[i].class_id];
}

/* `err` holds an input error about an id. MT_OK means to go on without what it names. */
static mt_status survive_bad_id(const mt_builder *builder, mt_error *err)
{
    static const mt_problem_kind bad_id = {"bad_id", "ids that repeat, or that nothing has"};
    if (!builder->problems || !builder->problems->collecting) return MT_ERR_INPUT;
    if (builder->source) mt_error_prefix(err, "%s", builder->source);
    return mt_problem_survive(builder->problems, &bad_id, MT_ERR_INPUT, err);
}

static mt_status sort_by_id(mt_builder *builder, mt_error *err)
{
    mt_store *store = &builder->store;
    if (store->class_count)
        qsort(store->classes, store->class_count, sizeof *store->classes, mt_compare_ids);
    if (store->image_count)
        qsort(store->images, store->image_count, sizeof *store->images, mt_compare_ids);
    for (size_t i = 1; i < store->class_count; i++) {
        if (store->classes[i - 1].id != store->classes[i].id) continue;
        mt_error_set(err, MT_ERR_INPUT, "categories \"%s\" and \"%s\" both have id %" PRId64,
                     store->classes[i - 1].name, store->classes[i].name, store->classes[i].id);
        MT_TRY(survive_bad_id(builder, err));
    }
    for (size_t i = 1; i < store->image_count; i++) {
        if (store->images[i - 1].id != store->images[i].id) continue;
        mt_error_set(err, MT_ERR_INPUT, "images \"%s\" and \"%s\" both have id %" PRId64,
                     mt_store_file_name(store, i - 1), mt_store_file_name(store, i),
                     store->images[i].id);
        MT_TRY(survive_bad_id(builder, err));
    }
    return MT_OK;
}

/* Cuts the range of the sorted image ids into equal parts, at most one per image. A search of all
 * the images would miss the cache at most of its steps; that of one part has about one step. */
typedef struct {
    uint64_t lowest, span;
    int shift;
    uint32_t *starts; /* the first image of each part, then the count of images */
} image_index;

static mt_status index_images(const mt_store *store, image_index *index, mt_error *err)
{
    const size_t count = store->image_count;
    *index = (image_index){.starts = mt_alloc(count + 2, sizeof *index->starts, err)};
    if (!index->starts) return MT_ERR_MEMORY;
    if (!count) return MT_OK;
    index->lowest = (uint64_t)store->images[0].id;
    index->span = (uint64_t)store->images[count - 1].id - index->lowest;
    while (index->span >> index->shift >= count)
        index->shift++;
    for (size_t i = 0; i < count; i++)
        index->starts[(((uint64_t)store->images[i].id - index->lowest) >> index->shift) + 1]++;
    for (size_t part = 0; part < count; part++)
        index->starts[part + 1] += index->starts[part];
    return MT_OK;
}

static ptrdiff_t find_image(const mt_store *store, const image_index *index, int64_t id)
{
    const uint64_t offset = (uint64_t)id - index->lowest;
    if (offset > index->span) return -1;
    const uint32_t *start = &index->starts[offset >> index->shift];
    for (uint32_t low = start[0], high = start[1]; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (store->images[middle].id == id) return middle;
        if (store->images[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

/* Gives each object its class, and leaves its image's index in `places`. */
static mt_status follow_links(mt_builder *builder, const image_index *index, uint32_t *places,
                              mt_error *err)
{
    mt_store *store = &builder->store;
    size_t kept = 0;
    for (size_t i = 0; i < store->object_count; i++) {
        MT_TRY(poll_at(builder, i, err));
        const mt_object_link link = builder->links[i];
        const ptrdiff_t image = find_image(store, index, link.image_id);
        const ptrdiff_t class_index = mt_store_find_class(store, link.class_id);
        if (image < 0)
            mt_error_set(err, MT_ERR_INPUT,
                         "annotations[%zu]: image_id %" PRId64 " is not among the images", i,
                         link.image_id);
        else if (class_index < 0)
            mt_error_set(err, MT_ERR_INPUT,
                         "annotations[%zu]: category_id %" PRId64 " is not among the categories", i,
                         link.class_id);
        if (image < 0 || class_index < 0) {
            MT_TRY(survive_bad_id(builder, err));
            continue;
        }
        store->objects[kept] = store->objects[i];
        store->objects[kept].class_index = (int32_t)class_index;
        if (store->mask_places) store->mask_places[kept] = store->mask_places[i];
        store->images[image].object_count++;
        places[kept++] = (uint32_t)image;
    }
    store->object_count = kept;
    return MT_OK;
}

static void swap_objects(mt_store *store, size_t a, size_t b)
{
    const mt_object object = store->objects[a];
    store->objects[a] = store->objects[b];
    store->objects[b] = object;
    if (!store->mask_places) return;
    const size_t place = store->mask_places[a];
    store->mask_places[a] = store->mask_places[b];
    store->mask_places[b] = place;
}

/* A stable counting sort by image, in place so that the objects never exist twice. */
static mt_status group_by_image(mt_builder *builder, uint32_t *places, mt_error *err)
{
    mt_store *store = &builder->store;
    uint32_t end = 0;
    for (size_t i = 0; i < store->image_count; i++)
        store->images[i].first_object = end += store->images[i].object_count;
    for (size_t i = store->object_count; i-- > 0;)
        places[i] = --store->images[places[i]].first_object;
    /* A sweep settles at least half of the rest. Following each cycle to its end instead would
     * wait for one cache miss at a time. */
    for (size_t swaps = 0, before = SIZE_MAX; swaps != before;) {
        before = swaps;
        for (size_t i = 0; i < store->object_count; i++) {
            const uint32_t place = places[i];
            if (place == i) continue;
            MT_TRY(poll_at(builder, swaps++, err));
            swap_objects(store, i, place);
            places[i] = places[place];
            places[place] = place;
        }
    }
    return MT_OK;
}

mt_status mt_builder_finish(mt_builder *builder, const char *split, const char *image_folder,
                            mt_store **out, mt_error *err)
{
    mt_store *store = &builder->store;
    *out = NULL;
    uint32_t *places = mt_alloc(store->object_count, sizeof *places, err);
    if (!places) return MT_ERR_MEMORY;
    if (builder->named_classes) number_named_classes(builder, places);
    mt_status status = sort_by_id(builder, err);
    image_index index = {0};
    if (status == MT_OK) status = index_images(store, &index, err);
    if (status == MT_OK) status = follow_links(builder, &index, places, err);
    if (status == MT_OK) status = group_by_image(builder, places, err);
    free(index.starts);
    free(places);
    MT_TRY(status);

    /* Even an empty store has arrays, so that `objects + first_object` is always defined. */
    MT_TRY(mt_reserve(&store->objects, &builder->object_capacity, 1, sizeof *store->objects, err));
    if (!(store->split = mt_strdup(split, err))) return MT_ERR_MEMORY;
    if (image_folder && !(store->image_folder = mt_strdup(image_folder, err))) return MT_ERR_MEMORY;
    if (!(*out = mt_alloc(1, sizeof **out, err))) return MT_ERR_MEMORY;
    **out = *store;
    *store = (mt_store){0};
    mt_builder_free(builder);
    return MT_OK;
}

void mt_builder_free(mt_builder *builder)
{
    mt_store_clear(&builder->store);
    free(builder->links);
    *builder = (mt_builder){0};
}
