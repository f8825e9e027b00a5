#include "data/chosen_classes.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { NAMES_SHOWN = 20 };

static const char *skip_separators(const char *at)
{
    return at + strspn(at, ", \t");
}

static const char *next_entry(const char *at)
{
    return skip_separators(at + strcspn(at, ","));
}

static bool starts_with_entry(const char *at, const char *name)
{
    const size_t length = strlen(name);
    if (!length || strncmp(at, name, length) != 0) return false;
    at += length + strspn(at + length, " \t");
    return !*at || *at == ',';
}

/* The length of the longest class name that is the entry at `at`, or 0. */
static size_t longest_name(const char *at, mt_store *const *stores, size_t count)
{
    size_t longest = 0;
    for (size_t s = 0; s < count; s++)
        for (size_t i = 0; i < stores[s]->class_count; i++) {
            const char *name = stores[s]->classes[i].name;
            if (starts_with_entry(at, name) && strlen(name) > longest) longest = strlen(name);
        }
    return longest;
}

static mt_status refuse(const char *entry, const mt_store *store, mt_error *err)
{
    mt_text names = {0};
    for (size_t i = 0; i < store->class_count && i <= NAMES_SHOWN; i++)
        mt_text_printf(&names, "%s%s", i ? ", " : "",
                       i < NAMES_SHOWN ? store->classes[i].name : "...");
    if (mt_text_check(&names, err) == MT_OK)
        mt_error_set(err, MT_ERR_INPUT, "data.classes: split %s has no class \"%.*s\"; it has %s",
                     store->split, (int)strcspn(entry, ","), entry,
                     names.length ? names.data : "none");
    mt_text_free(&names);
    return err->status;
}

mt_status mt_check_chosen_classes(const char *list, mt_store *const *stores, size_t count,
                                  bool every, mt_error *err)
{
    const char *unknown = NULL;
    bool any = false;
    for (const char *at = skip_separators(list); *at && count;) {
        const size_t length = longest_name(at, stores, count);
        if (!length && !unknown) unknown = at;
        any |= length > 0;
        at = next_entry(at + length);
    }
    return unknown && (every || !any) ? refuse(unknown, stores[0], err) : MT_OK;
}

static bool is_chosen(const char *list, mt_store *store, const char *name)
{
    for (const char *at = skip_separators(list); *at;) {
        const size_t length = longest_name(at, &store, 1);
        if (length == strlen(name) && starts_with_entry(at, name)) return true;
        at = next_entry(at + length);
    }
    return false;
}

static void keep_objects(mt_store *store, const int32_t *new_index)
{
    uint32_t kept = 0;
    for (mt_image_record *image = store->images; image < store->images + store->image_count;
         image++) {
        const uint32_t first = image->first_object;
        image->first_object = kept;
        for (uint32_t i = first; i < first + image->object_count; i++) {
            mt_object object = store->objects[i];
            if ((object.class_index = new_index[object.class_index]) < 0) continue;
            if (store->mask_places) store->mask_places[kept] = store->mask_places[i];
            store->objects[kept++] = object;
        }
        image->object_count = kept - image->first_object;
    }
    store->object_count = kept;
}

mt_status mt_keep_chosen_classes(const char *list, mt_store *store, mt_error *err)
{
    if (!*skip_separators(list)) return MT_OK;
    int32_t *new_index = mt_alloc(store->class_count, sizeof *new_index, err), kept = 0;
    if (!new_index) return MT_ERR_MEMORY;
    for (size_t i = 0; i < store->class_count; i++) {
        const char *name = store->classes[i].name;
        new_index[i] = strstr(list, name) && is_chosen(list, store, name) ? kept++ : -1;
    }
    for (size_t i = 0; i < store->class_count; i++) {
        if (new_index[i] < 0)
            free(store->classes[i].name);
        else
            store->classes[new_index[i]] = store->classes[i];
    }
    store->class_count = (size_t)kept;
    keep_objects(store, new_index);
    free(new_index);
    return MT_OK;
}
