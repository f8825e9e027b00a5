#include "data/locate.h"

#include "base/memory.h"
#include "base/poll.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLE = 16 };

mt_status mt_image_folders(mt_finder *finder, const char *label_folder, const char *split,
                           mt_names *folders, mt_error *err)
{
    /* A star stands for the split. Folders named after it come first, because two splits may use
     * the same file names. */
    static const struct {
        int levels_up;
        const char *below;
    } places[] = {{0, "images/*"},
                  {0, "*"},
                  {0, "*/images"},
                  {0, ""},
                  {1, "images/*"},
                  {1, "*"},
                  {1, "*/images"},
                  {1, "JPEGImages/*"},
                  {0, "images"},
                  {0, "JPEGImages"},
                  {0, "data"},
                  {1, "JPEGImages"},
                  {1, "images"},
                  {1, "PNGImages"},
                  {1, ""},
                  {2, "images/*"},
                  {2, "JPEGImages/*"},
                  {0, "img"},
                  {0, "imgs"},
                  {1, "img"},
                  {1, "imgs"},
                  {0, "*_images"},
                  {1, "*_images"},
                  {1, "data"},
                  {2, "*"}};
    for (size_t i = 0; i < MT_COUNT(places); i++) {
        char base[MT_PATH_MAX], path[MT_PATH_MAX], found[MT_PATH_MAX];
        MT_TRY(mt_path(base, err, "%s", label_folder));
        for (int level = 0; level < places[i].levels_up; level++)
            MT_TRY(mt_go_up(base, err));
        const char *below = places[i].below, *star = strchrnul(below, '*');
        MT_TRY(mt_path(path, err, "%.*s%s%s", (int)(star - below), below, *star ? split : "",
                       *star ? star + 1 : ""));
        MT_TRY(mt_find_entry(finder, base, path, found, err));
        if (*below && !found[0]) continue;
        MT_TRY(mt_path(path, err, "%s%s%s", base, *below ? "/" : "", found));
        if (mt_is_folder(path)) MT_TRY(mt_names_add(folders, path, strlen(path), err));
    }
    return MT_OK;
}

/* Finding a name counts most, then keeping its extension, then keeping its folders. */
static size_t fit(const char *written, const char *found)
{
    const char *extension = found + mt_image_stem_length(found);
    size_t points = 4096 + 64 * mt_ends_with(written, extension);
    for (; (found = strchr(found, '/')); found++)
        points++;
    return points;
}

mt_status mt_choose_image_folder(mt_finder *finder, const mt_names *folders,
                                 const mt_names *written, const char **best, mt_error *err)
{
    size_t most = 0;
    *best = NULL;
    for (size_t f = 0; f < folders->count; f++) {
        size_t points = 0;
        for (size_t i = 0; i < written->count; i += written->count / SAMPLE + 1) {
            char found[MT_PATH_MAX];
            MT_TRY(mt_find_image(finder, folders->items[f], written->items[i], found, err));
            if (found[0]) points += fit(written->items[i], found);
        }
        if (points > most) {
            most = points;
            *best = folders->items[f];
        }
    }
    return MT_OK;
}

typedef struct {
    const char *found, *written;
} renaming;

/* "a/1.jpg" and "b/1.jpg" must not both get the pixels of "1.jpg". */
static mt_status check_distinct(const mt_store *store, const mt_names *written, mt_error *err)
{
    renaming *all = mt_alloc(written->count, sizeof *all, err);
    if (!all) return MT_ERR_MEMORY;
    for (size_t i = 0; i < written->count; i++)
        all[i] = (renaming){mt_store_file_name(store, i), written->items[i]};
    qsort(all, written->count, sizeof *all, mt_compare_strings);
    mt_status status = MT_OK;
    for (size_t i = 1; i < written->count && status == MT_OK; i++)
        if (strcmp(all[i - 1].found, all[i].found) == 0 &&
            strcmp(all[i - 1].written, all[i].written) != 0)
            status = mt_fail(err, MT_ERR_INPUT, "%s/%s: both \"%s\" and \"%s\" could be this image",
                             store->image_folder, all[i].found, all[i - 1].written, all[i].written);
    free(all);
    return status;
}

/* Names that differ go to `added`, which is to follow the store's strings. */
static mt_status find_names(mt_finder *finder, mt_store *store, const mt_names *written,
                            mt_text *added, mt_error *err)
{
    for (size_t i = 0; i < written->count; i++) {
        char found[MT_PATH_MAX];
        if (i % 1024 == 1023) MT_TRY(mt_poll(finder->stop, err));
        MT_TRY(mt_find_image(finder, store->image_folder, written->items[i], found, err));
        if (!found[0] || strcmp(found, written->items[i]) == 0) continue;
        store->images[i].file_name = (uint32_t)(store->string_bytes + added->length);
        mt_text_append(added, found, strlen(found) + 1);
        if (store->string_bytes + added->length >= UINT32_MAX)
            return mt_fail(err, MT_ERR_INPUT, "more than the limit of 4 GB of file names");
    }
    return mt_text_check(added, err);
}

static mt_status rename_images(mt_finder *finder, mt_store *store, const mt_names *written,
                               mt_error *err)
{
    mt_text added = {0};
    mt_status status = find_names(finder, store, written, &added, err);
    if (status == MT_OK && added.length) {
        char *old = store->strings, *all = mt_alloc(store->string_bytes + added.length, 1, err);
        if (all) {
            store->strings = memcpy(all, old, store->string_bytes);
            memcpy(all + store->string_bytes, added.data, added.length);
            store->string_bytes += added.length;
            status = check_distinct(store, written, err);
            free(old);
        } else {
            status = MT_ERR_MEMORY;
        }
    }
    mt_text_free(&added);
    return status;
}

static mt_status locate(mt_finder *finder, mt_store *store, const mt_names *folders, mt_error *err)
{
    /* It borrows the store's strings. */
    mt_names written = {mt_alloc(store->image_count, sizeof(char *), err), store->image_count, 0};
    if (!written.items) return MT_ERR_MEMORY;
    for (size_t i = 0; i < written.count; i++)
        written.items[i] = mt_forward_slashes(store->strings + store->images[i].file_name);

    const char *folder = "/";
    mt_status status = MT_OK;
    if (!written.count || written.items[0][0] != '/' || !mt_is_file(written.items[0]))
        status = mt_choose_image_folder(finder, folders, &written, &folder, err);
    if (!folder) folder = folders->count ? folders->items[0] : ".";
    if (status == MT_OK && !(store->image_folder = mt_strdup(folder, err))) status = MT_ERR_MEMORY;
    if (status == MT_OK) status = rename_images(finder, store, &written, err);
    free(written.items);
    return status;
}

mt_status mt_locate_images_in(mt_store *store, const mt_names *folders, mt_stop stop, mt_error *err)
{
    mt_finder finder = {.stop = stop};
    const mt_status status = locate(&finder, store, folders, err);
    mt_finder_free(&finder);
    return status;
}

mt_status mt_locate_images(mt_store *store, const char *labels, mt_stop stop, mt_error *err)
{
    char label_folder[MT_PATH_MAX];
    mt_path_parent(label_folder, labels);
    mt_finder finder = {.stop = stop};
    mt_names folders = {0};
    mt_status status = mt_image_folders(&finder, label_folder, store->split, &folders, err);
    if (status == MT_OK) status = locate(&finder, store, &folders, err);
    mt_names_free(&folders);
    mt_finder_free(&finder);
    return status;
}
