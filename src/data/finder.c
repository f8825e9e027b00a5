#include "data/finder.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/names.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_KEPT_FOLDERS = 16 }; /* of a name whose first folders are dropped */

static const char hex_digits[] = "0123456789abcdefABCDEF";

/* In the order tried. */
static const char *const image_suffixes[] = {
    ".jpg", ".jpeg", ".png",  ".jpe",  ".jfif", ".mpo", ".bmp", ".webp", ".tif", ".tiff",
    ".gif", ".heic", ".heif", ".avif", ".jp2",  ".jxl", ".dng", ".ppm",  ".pgm", NULL};

size_t mt_image_stem_length(const char *name)
{
    for (const char *const *suffix = image_suffixes; *suffix; suffix++)
        if (mt_ends_with(name, *suffix)) return strlen(name) - strlen(*suffix);
    return strlen(name);
}

bool mt_is_image_name(const char *name)
{
    return name[mt_image_stem_length(name)] != '\0';
}

typedef struct {
    char *key;        /* the same for all spellings of the name */
    const char *name; /* points into the listing's names */
} entry;

typedef struct {
    char *path;
    mt_names names; /* sorted; none if the folder cannot be listed */
    entry *entries; /* by key; made when a name is first not found exactly */
} listing;

static void free_listing(void *item)
{
    listing *l = item;
    for (size_t i = 0; l->entries && i < l->names.count; i++)
        free(l->entries[i].key);
    free(l->entries);
    mt_names_free(&l->names);
    free(l->path);
    free(l);
}

void mt_finder_free(mt_finder *finder)
{
    tdestroy(finder->listings, free_listing);
    finder->listings = NULL;
}

static mt_status get_listing(mt_finder *finder, const char *path, listing **out, mt_error *err)
{
    listing **known = tfind(&path, &finder->listings, mt_compare_strings);
    if (known) {
        *out = *known;
        return MT_OK;
    }
    listing *l = mt_alloc(1, sizeof *l, err);
    if (!l) return MT_ERR_MEMORY;
    mt_status status = (l->path = mt_strdup(path, err)) ? MT_OK : MT_ERR_MEMORY;
    if (status == MT_OK) status = mt_list_if_allowed(path, finder->stop, &l->names, err);
    if (status == MT_OK && !tsearch(l, &finder->listings, mt_compare_strings))
        status = mt_fail(err, MT_ERR_MEMORY, "out of host memory for the listing of %s", path);
    if (status != MT_OK) free_listing(l);
    *out = status == MT_OK ? l : NULL;
    return status;
}

static mt_status index_by_key(listing *l, mt_stop stop, mt_error *err)
{
    if (l->entries) return MT_OK;
    if (!(l->entries = mt_alloc(l->names.count, sizeof *l->entries, err))) return MT_ERR_MEMORY;
    for (size_t i = 0; i < l->names.count; i++) {
        if (i % 1024 == 1023) MT_TRY(mt_poll(stop, err));
        l->entries[i] = (entry){mt_name_key(l->names.items[i], err), l->names.items[i]};
        if (!l->entries[i].key) return MT_ERR_MEMORY;
    }
    qsort(l->entries, l->names.count, sizeof *l->entries, mt_compare_strings);
    return MT_OK;
}

/* Sets `*found` to the entry of the folder that `name` means, or NULL. */
static mt_status look_up(listing *l, const char *name, mt_stop stop, const char **found,
                         mt_error *err)
{
    const size_t count = l->names.count;
    char path[MT_PATH_MAX];
    mt_error too_long;
    *found = name;
    if (mt_names_have(&l->names, name)) return MT_OK;
    *found = NULL;
    if (!count || name[0] == '.') { /* what no listing shows */
        if (mt_path(path, &too_long, "%s/%s", l->path, name) == MT_OK && access(path, F_OK) == 0)
            *found = name;
        return MT_OK;
    }
    MT_TRY(index_by_key(l, stop, err));
    char *key = mt_name_key(name, err);
    if (!key) return MT_ERR_MEMORY;
    const entry *match = bsearch(&key, l->entries, count, sizeof *match, mt_compare_strings);
    free(key);
    if (!match) return MT_OK;
    if (match > l->entries && strcmp(match[-1].key, match->key) == 0) match--;
    if (match + 1 < l->entries + count && strcmp(match[1].key, match->key) == 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: \"%.200s\" could be %s or %s", l->path, name,
                       match[0].name, match[1].name);
    *found = match->name;
    return MT_OK;
}

/* How the last name of a path may differ from that of the entry. */
typedef struct {
    bool as_written, files_only;
    const char *const *suffixes; /* to try in place of an image's extension, then after it */
} ending;

/* `name` is scratch, and may hold the result. */
static mt_status look_up_last(listing *l, const char *last, const ending *rule, mt_stop stop,
                              char name[MT_PATH_MAX], const char **found, mt_error *err)
{
    const size_t stem = mt_image_stem_length(last), whole = strlen(last);
    *found = NULL;
    if (rule->as_written) MT_TRY(look_up(l, last, stop, found, err));
    /* Only a name with no extension is likely to be a folder's too. */
    if (*found && rule->files_only && stem == whole && !mt_folder_has(l->path, *found))
        *found = NULL;
    for (size_t length = stem; rule->suffixes && !*found; length = whole) {
        for (const char *const *suffix = rule->suffixes; *suffix && !*found; suffix++)
            if (snprintf(name, MT_PATH_MAX, "%.*s%s", (int)length, last, *suffix) < MT_PATH_MAX)
                MT_TRY(look_up(l, name, stop, found, err));
        if (length == whole) break;
    }
    return MT_OK;
}

/* Follows `path`, which has forward slashes. `*reached` says whether all its folders exist. */
static mt_status follow(mt_finder *finder, const char *folder, const char *path, const ending *rule,
                        char found[MT_PATH_MAX], bool *reached, mt_error *err)
{
    char real[MT_PATH_MAX], part[MT_PATH_MAX], scratch[MT_PATH_MAX];
    MT_TRY(mt_path(real, err, "%s", folder));
    const size_t start = strlen(real);
    *reached = false;
    for (size_t end = start; *(path += strspn(path, "/"));) {
        const size_t length = strcspn(path, "/");
        snprintf(part, sizeof part, "%.*s", (int)length, path);
        path += length;
        *reached = !path[strspn(path, "/")];
        if (!*reached && strcmp(part, ".") == 0) continue;
        listing *l;
        const char *name;
        MT_TRY(get_listing(finder, real, &l, err));
        MT_TRY(*reached ? look_up_last(l, part, rule, finder->stop, scratch, &name, err)
                        : look_up(l, part, finder->stop, &name, err));
        if (!name || end + strlen(name) + 1 >= sizeof real) break;
        end += (size_t)snprintf(real + end, sizeof real - end, "/%s", name);
        if (*reached) memcpy(found, real + start + 1, end - start);
    }
    return MT_OK;
}

/* The longest end of `path`, after its first folder, that is worth following; or NULL. */
static const char *next_tail(const char *path)
{
    const char *tail = NULL;
    int folders = 0;
    for (const char *at = path + strlen(path); at-- > path && folders <= MAX_KEPT_FOLDERS;) {
        if (*at != '/' || at[1] == '/' || !at[1]) continue;
        if (strncmp(at, "/../", 4) == 0) break;
        tail = at + 1;
        folders++;
    }
    return tail;
}

static mt_status find(mt_finder *finder, const char *folder, const char *written,
                      const ending *rule, bool may_drop, char found[MT_PATH_MAX], mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s", written));
    found[0] = '\0';
    for (const char *tail = mt_forward_slashes(path); tail; tail = next_tail(tail)) {
        bool reached;
        MT_TRY(follow(finder, folder, tail, rule, found, &reached, err));
        /* If "val" is there and lacks "val/1.jpg", some other "1.jpg" is not meant. */
        if (found[0] || !may_drop || (reached && !strstr(tail, "../"))) break;
    }
    return MT_OK;
}

mt_status mt_find_entry(mt_finder *finder, const char *folder, const char *written,
                        char found[MT_PATH_MAX], mt_error *err)
{
    return find(finder, folder, written, &(ending){.as_written = true}, false, found, err);
}

mt_status mt_find_moved(mt_finder *finder, const char *folder, const char *written,
                        char found[MT_PATH_MAX], mt_error *err)
{
    return find(finder, folder, written, &(ending){.as_written = true}, true, found, err);
}

/* Turns a web tool's "/files/?d=a%20b.jpg" into "a b.jpg". */
static void decode_address(const char *address, char path[MT_PATH_MAX])
{
    const char *query = strstr(address, "?d=");
    for (const char *at = query ? query + 3 : address; *at; path++) {
        const bool escaped =
            at[0] == '%' && strspn(at + 1, hex_digits) >= 2 && !mt_starts_with(at, "%00");
        *path = (char)(escaped ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at);
        at += escaped ? 3 : 1;
    }
    *path = '\0';
}

mt_status mt_find_image(mt_finder *finder, const char *folder, const char *written,
                        char found[MT_PATH_MAX], mt_error *err)
{
    const ending rule = {true, true, image_suffixes};
    char path[MT_PATH_MAX];
    MT_TRY(find(finder, folder, written, &rule, true, found, err));
    if (found[0]) return MT_OK;
    decode_address(written, path);
    if (strcmp(path, written) != 0) MT_TRY(find(finder, folder, path, &rule, true, found, err));
    /* Label Studio keeps an uploaded a.jpg as upload/1/5f3c9a0e-a.jpg. */
    const char *name = mt_path_name(mt_forward_slashes(path));
    if (found[0] || !strstr(path, "upload/") || strspn(name, hex_digits) != 8 || name[8] != '-')
        return MT_OK;
    return find(finder, folder, name + 9, &rule, false, found, err);
}

mt_status mt_find_labels(mt_finder *finder, const char *folder, const char *image,
                         const char *suffix, char found[MT_PATH_MAX], mt_error *err)
{
    const char *const suffixes[] = {suffix, NULL};
    const ending rule = {mt_ends_with(image, suffix), true, suffixes};
    return find(finder, folder, image, &rule, false, found, err);
}
