#include "data/store.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/packed_mask.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void mt_store_clear(mt_store *store)
{
    for (size_t i = 0; i < store->class_count; i++)
        free(store->classes[i].name);
    free(store->split);
    free(store->image_folder);
    free(store->classes);
    free(store->images);
    free(store->objects);
    free(store->strings);
    free(store->mask_places);
    mt_text_free(&store->masks);
    *store = (mt_store){0};
}

void mt_store_free(mt_store *store)
{
    if (store) mt_store_clear(store);
    free(store);
}

size_t mt_store_bytes(const mt_store *store)
{
    size_t bytes = sizeof *store + store->image_count * sizeof *store->images +
                   store->object_count * sizeof *store->objects + store->string_bytes;
    for (size_t i = 0; i < store->class_count; i++)
        bytes += sizeof *store->classes + strlen(store->classes[i].name) + 1;
    if (store->mask_places)
        bytes += store->object_count * sizeof *store->mask_places + store->masks.length;
    return bytes;
}

static uint64_t mix_number(uint64_t hash, int64_t number)
{
    return mt_hash_bytes(hash, &number, sizeof number);
}

static uint64_t mix_string(uint64_t hash, const char *string)
{
    return mt_hash_bytes(hash, string, strlen(string) + 1);
}

static uint64_t mix_masks(uint64_t hash, const mt_store *store, const mt_image_record *image)
{
    for (uint32_t i = image->first_object; i < image->first_object + image->object_count; i++) {
        const char *mask = mt_store_packed_mask(store, i);
        if (mask)
            hash = mt_packed_mask_hash(mix_number(hash, i), mask, image->width, image->height);
    }
    return hash;
}

/* Fields are hashed one by one, since structs have padding. */
uint64_t mt_store_fingerprint(const mt_store *store)
{
    uint64_t hash = mix_number(MT_HASH_START, (int64_t)store->class_count);
    for (size_t i = 0; i < store->class_count; i++)
        hash = mix_string(mix_number(hash, store->classes[i].id), store->classes[i].name);
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        hash = mix_string(mix_number(hash, image->id), mt_store_file_name(store, i));
        hash = mix_number(mix_number(hash, image->width), image->height);
        hash = mix_number(hash, image->object_count);
    }
    for (size_t i = 0; i < store->object_count; i++) {
        const mt_object *object = &store->objects[i];
        hash = mt_hash_bytes(mt_hash_bytes(hash, object->box, sizeof object->box), &object->area,
                             sizeof object->area);
        hash = mix_number(hash, (int64_t)object->class_index * 2 + object->crowd);
    }
    for (size_t i = 0; store->mask_places && i < store->image_count; i++)
        hash = mix_masks(hash, store, &store->images[i]);
    return hash;
}

const char *mt_store_file_name(const mt_store *store, size_t image)
{
    return store->strings + store->images[image].file_name;
}

const char *mt_store_split_of(const mt_store *store, size_t image)
{
    const uint32_t own = store->images[image].split;
    return own ? store->strings + own : store->split;
}

const char *mt_store_packed_mask(const mt_store *store, size_t object)
{
    const size_t place = store->mask_places ? store->mask_places[object] : 0;
    return place ? store->masks.data + place - 1 : NULL;
}

int mt_compare_ids(const void *a, const void *b)
{
    const int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static ptrdiff_t find_id(const void *records, size_t count, size_t size, int64_t id)
{
    const char *found = count ? bsearch(&id, records, count, size, mt_compare_ids) : NULL;
    return found ? (found - (const char *)records) / (ptrdiff_t)size : -1;
}

ptrdiff_t mt_store_find_image(const mt_store *store, int64_t id)
{
    return find_id(store->images, store->image_count, sizeof *store->images, id);
}

ptrdiff_t mt_store_find_class(const mt_store *store, int64_t id)
{
    return find_id(store->classes, store->class_count, sizeof *store->classes, id);
}

/* A class of the model or of the store. */
typedef struct {
    const char *name;
    bool in_model;
    int32_t index;
} named_class;

typedef struct {
    size_t objects;
    bool matched;
} class_use;

static int compare_named(const void *a, const void *b)
{
    const named_class *left = a, *right = b;
    const int order = strcmp(left->name, right->name);
    if (order) return order;
    if (left->in_model != right->in_model) return left->in_model - right->in_model;
    return left->index - right->index;
}

/* `group` shares one name, the store's classes first. A name can repeat: Roboflow adds an unused
 * parent class, often named like a real one. With as many on each side they pair off in order;
 * otherwise the store's class that has the most objects takes them all. */
static void match_group(const named_class *group, size_t count, class_use *uses,
                        int32_t *store_index)
{
    size_t stored = 0;
    int32_t busiest = -1;
    for (; stored < count && !group[stored].in_model; stored++)
        if (busiest < 0 || uses[group[stored].index].objects > uses[busiest].objects)
            busiest = group[stored].index;
    for (size_t i = stored; i < count; i++) {
        const int32_t match = count == 2 * stored ? group[i - stored].index : busiest;
        store_index[group[i].index] = match;
        if (match >= 0) uses[match].matched = true;
    }
}

static mt_status report_unmatched(const mt_store *store, const class_use *uses,
                                  const char *model_class, const mt_log *log, mt_error *err)
{
    size_t objects = 0, classes = 0;
    bool any_matched = false;
    const char *first = NULL;
    for (size_t i = 0; i < store->class_count; i++) {
        any_matched |= uses[i].matched;
        if (uses[i].matched || !uses[i].objects) continue;
        objects += uses[i].objects;
        if (!classes++) first = store->classes[i].name;
    }
    if (!objects) return MT_OK;
    if (!any_matched && model_class)
        return mt_fail(err, MT_ERR_INPUT,
                       "split %s shares no class name with the model: it has \"%s\" where the "
                       "model has \"%s\"",
                       store->split, first, model_class);
    mt_warn(log,
            "split %s: objects of classes that the model lacks count as missed: %zu in %zu "
            "class%s, first \"%s\"",
            store->split, objects, classes, classes == 1 ? "" : "es", first);
    return MT_OK;
}

/* The caller frees `*uses`, which has one for each of the store's classes. */
static mt_status pair_classes(const mt_store *store, const mt_class *classes, size_t count,
                              int32_t *store_index, class_use **uses, mt_error *err)
{
    const size_t total = store->class_count + count;
    if (!(*uses = mt_alloc(store->class_count, sizeof **uses, err))) return MT_ERR_MEMORY;
    named_class *all = mt_alloc(total, sizeof *all, err);
    if (!all) return MT_ERR_MEMORY;
    for (size_t i = 0; i < store->object_count; i++)
        (*uses)[store->objects[i].class_index].objects++;
    for (size_t i = 0; i < store->class_count; i++)
        all[i] = (named_class){store->classes[i].name, false, (int32_t)i};
    for (size_t i = 0; i < count; i++)
        all[store->class_count + i] = (named_class){classes[i].name, true, (int32_t)i};
    qsort(all, total, sizeof *all, compare_named);
    for (size_t start = 0, end = 0; start < total; start = end) {
        while (end < total && strcmp(all[end].name, all[start].name) == 0)
            end++;
        match_group(all + start, end - start, *uses, store_index);
    }
    free(all);
    return MT_OK;
}

void mt_classes_json(mt_text *json, const mt_class *classes, size_t count)
{
    mt_text_printf(json, "[");
    for (size_t i = 0; i < count; i++) {
        mt_text_printf(json, "%s{\"id\":%" PRId64 ",\"name\":", i ? "," : "", classes[i].id);
        mt_text_json_string(json, classes[i].name);
        mt_text_printf(json, "}");
    }
    mt_text_printf(json, "]");
}

mt_status mt_store_pair_classes(const mt_store *store, const mt_class *classes, size_t count,
                                int32_t *store_index, mt_error *err)
{
    class_use *uses;
    const mt_status status = pair_classes(store, classes, count, store_index, &uses, err);
    free(uses);
    return status;
}

mt_status mt_store_match_classes(const mt_store *store, const mt_class *classes, size_t count,
                                 int32_t *store_index, const mt_log *log, mt_error *err)
{
    class_use *uses;
    mt_status status = pair_classes(store, classes, count, store_index, &uses, err);
    if (status == MT_OK)
        status = report_unmatched(store, uses, count ? classes[0].name : NULL, log, err);
    free(uses);
    return status;
}
