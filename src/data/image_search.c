#include "data/image_search.h"

#include "base/config_keys.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/folders.h"
#include "data/names.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The folders that are being searched, innermost first, so that links cannot lead in a circle. */
typedef struct trail {
    struct stat folder;
    const struct trail *outer;
} trail;

typedef struct {
    mt_stop stop;
    mt_file_list *list;
    const trail *avoided; /* or NULL */
    size_t matches;
    char path[MT_PATH_MAX]; /* in hand; it grows and shrinks with the search */
    /* What was named last: its folder, made absolute, and that folder's length in `path`. */
    char root[MT_PATH_MAX];
    size_t root_length;
    char common[MT_PATH_MAX];  /* of all roots; like them it ends with a slash */
    char scratch[MT_PATH_MAX]; /* the stack would not hold one per level */
} search;

static mt_status add_entry(search *s, const char *path, mt_listed_file **entry, mt_error *err)
{
    mt_file_list *list = s->list;
    MT_TRY(mt_reserve(&list->files, &list->capacity, list->count + 1, sizeof *list->files, err));
    *entry = &list->files[list->count++];
    **entry = (mt_listed_file){.path = mt_strdup(path, err)};
    return (*entry)->path ? MT_OK : MT_ERR_MEMORY;
}

/* Lists an input error, after which the search goes on. */
static mt_status survive(search *s, const char *path, mt_status status, mt_error *err)
{
    if (status != MT_ERR_INPUT) return status;
    mt_listed_file *entry;
    MT_TRY(add_entry(s, path, &entry, err));
    return (entry->problem = mt_strdup(err->message, err)) ? MT_OK : MT_ERR_MEMORY;
}

static mt_status add_file(search *s, bool named, mt_error *err)
{
    const char *rest = s->path + s->root_length;
    MT_TRY(mt_path(s->scratch, err, "%s%s", s->root, rest + strspn(rest, "/")));
    mt_listed_file *entry;
    MT_TRY(add_entry(s, s->path, &entry, err));
    entry->named = named;
    return (entry->place = mt_strdup(s->scratch, err)) ? MT_OK : MT_ERR_MEMORY;
}

static bool is_on(const trail *folders, const struct stat *info)
{
    for (; folders; folders = folders->outer)
        if (folders->folder.st_dev == info->st_dev && folders->folder.st_ino == info->st_ino)
            return true;
    return false;
}

/* Makes the path in hand that of `name` in the folder which is its first `length` bytes. */
static mt_status step_to(search *s, size_t length, const char *name, mt_error *err)
{
    s->path[length] = '\0';
    MT_TRY(mt_path(s->scratch, err, "%s%s%s", s->path,
                   length && s->path[length - 1] != '/' ? "/" : "", name));
    return mt_path(s->path, err, "%s", s->scratch);
}

/* Adds the file in hand, or all below the folder. A broken link counts as a file. */
static mt_status add_all(search *s, const trail *outer, mt_error *err)
{
    trail here = {.outer = outer};
    MT_TRY(mt_poll(s->stop, err));
    if (stat(s->path, &here.folder) != 0 || !S_ISDIR(here.folder.st_mode))
        return add_file(s, false, err);
    if (is_on(outer, &here.folder)) return MT_OK;

    const size_t length = strlen(s->path);
    mt_names names = {0};
    mt_status status = survive(s, s->path, mt_list_folder(s->path, "", s->stop, &names, err), err);
    for (size_t i = 0; i < names.count && status == MT_OK; i++)
        if ((status = step_to(s, length, names.items[i], err)) == MT_OK)
            status = add_all(s, &here, err);
    mt_names_free(&names);
    return status;
}

static mt_status cannot_open(const char *path, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "%s: cannot open: %s", path, mt_reason(errno).text);
}

static mt_status set_root(search *s, bool is_folder, mt_error *err)
{
    mt_path_parent(s->root, s->path);
    if (!realpath(is_folder ? s->path : s->root, s->scratch)) return cannot_open(s->path, err);
    MT_TRY(mt_path(s->root, err, "%s%s", s->scratch, s->scratch[1] ? "/" : ""));
    s->root_length = is_folder ? strlen(s->path) : (size_t)(mt_path_name(s->path) - s->path);

    if (!s->common[0]) return mt_path(s->common, err, "%s", s->root);
    s->common[mt_shared_folder(s->common, s->root)] = '\0';
    return MT_OK;
}

/* The path in hand, which the user has named or a pattern has matched. */
static mt_status add_source(search *s, bool named, mt_error *err)
{
    struct stat info;
    const bool is_folder = stat(s->path, &info) == 0 && S_ISDIR(info.st_mode);
    if (is_folder && is_on(s->avoided, &info)) return MT_OK;
    s->matches++;
    MT_TRY(set_root(s, is_folder, err));
    return is_folder ? add_all(s, s->avoided, err) : add_file(s, named, err);
}

static bool has_wildcard(const char *text)
{
    return strpbrk(text, "*?[") != NULL;
}

static bool exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

static mt_status expand(search *s, char *const *parts, size_t count, const trail *outer,
                        mt_error *err);

/* The first of the parts has a wildcard, for the entries of the folder in hand. */
static mt_status expand_wildcard(search *s, char *const *parts, size_t count, const trail *outer,
                                 mt_error *err)
{
    const size_t length = strlen(s->path);
    const char *folder = length ? s->path : ".";
    const bool any_depth = strcmp(parts[0], "**") == 0;
    trail here = {.outer = outer};
    if (stat(folder, &here.folder) != 0 || !S_ISDIR(here.folder.st_mode) ||
        is_on(outer, &here.folder))
        return MT_OK;

    mt_names names = {0};
    const char *suffix = count > 1 ? NULL : ""; /* only folders can hold the rest */
    mt_status status =
        survive(s, folder, mt_list_folder(folder, suffix, s->stop, &names, err), err);
    const bool deeper = any_depth && count > 1;
    if (deeper && status == MT_OK) status = expand(s, parts + 1, count - 1, outer, err);
    for (size_t i = 0; i < names.count && status == MT_OK; i++) {
        if (fnmatch(parts[0], names.items[i], 0) != 0) continue;
        struct stat entry;
        if ((status = step_to(s, length, names.items[i], err)) != MT_OK) break;
        if (stat(s->path, &entry) == 0 && is_on(s->avoided, &entry)) continue;
        status = deeper ? expand(s, parts, count, &here, err)
                        : expand(s, parts + 1, count - 1, NULL, err);
    }
    mt_names_free(&names);
    return status;
}

/* Adds what matches the rest of a pattern, from the path in hand on. */
static mt_status expand(search *s, char *const *parts, size_t count, const trail *outer,
                        mt_error *err)
{
    MT_TRY(mt_poll(s->stop, err));
    if (count == 0) return exists(s->path) ? add_source(s, false, err) : MT_OK;
    const size_t length = strlen(s->path);
    MT_TRY(step_to(s, length, parts[0], err));
    /* "set [2]" may well be the name of a folder. */
    if (!has_wildcard(parts[0]) || (!strpbrk(parts[0], "*?") && exists(s->path)))
        return expand(s, parts + 1, count - 1, NULL, err);
    s->path[length] = '\0';
    return expand_wildcard(s, parts, count, outer, err);
}

static mt_status add_pattern(search *s, const char *pattern, mt_error *err)
{
    mt_names parts = {0};
    mt_status status = mt_path(s->path, err, "%s", pattern[0] == '/' ? "/" : "");
    for (const char *at = pattern; status == MT_OK && *(at += strspn(at, "/"));) {
        const size_t length = strcspn(at, "/");
        status = mt_names_add(&parts, at, length, err);
        at += length;
    }
    s->matches = 0;
    if (status == MT_OK) status = expand(s, parts.items, parts.count, NULL, err);
    mt_names_free(&parts);
    if (status != MT_OK || s->matches) return status;
    return mt_fail(err, MT_ERR_INPUT, "%s: nothing matches this pattern", pattern);
}

static mt_status add_typed(search *s, const char *typed, mt_error *err)
{
    char source[MT_PATH_MAX];
    MT_TRY(mt_poll(s->stop, err));
    MT_TRY(mt_config_path(source, NULL, typed, err)); /* quotes keep "~/" from the shell too */
    MT_TRY(mt_path(s->path, err, "%s", source));
    if (exists(source)) return add_source(s, true, err);
    return has_wildcard(source) ? add_pattern(s, source, err) : cannot_open(source, err);
}

/* Of two entries for one file, the one that was named comes first. */
static int compare_files(const void *left, const void *right)
{
    const mt_listed_file *a = left, *b = right;
    int order = a->place && b->place ? strcmp(a->place, b->place) : !a->place - !b->place;
    if (order == 0) order = b->named - a->named;
    return order ? order : strcmp(a->path, b->path);
}

static void free_entry(mt_listed_file *entry)
{
    free(entry->path);
    free(entry->place);
    free(entry->problem);
}

static void tidy(mt_file_list *list, size_t common)
{
    if (list->count) qsort(list->files, list->count, sizeof *list->files, compare_files);
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        mt_listed_file *each = &list->files[i];
        if (each->place)
            memmove(each->place, each->place + common, strlen(each->place + common) + 1);
        const char *before = kept ? list->files[kept - 1].place : NULL;
        if (before && each->place && strcmp(each->place, before) == 0)
            free_entry(each);
        else
            list->files[kept++] = *each;
    }
    list->count = kept;
}

mt_status mt_image_search(const char *const *sources, const char *avoid, mt_stop stop,
                          mt_file_list *list, mt_error *err)
{
    trail avoided = {0};
    search s = {
        .stop = stop, .list = list, .avoided = stat(avoid, &avoided.folder) == 0 ? &avoided : NULL};
    for (; *sources; sources++)
        MT_TRY(survive(&s, *sources, add_typed(&s, *sources, err), err));
    tidy(list, strlen(s.common));
    return MT_OK;
}

void mt_file_list_free(mt_file_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free_entry(&list->files[i]);
    free(list->files);
    *list = (mt_file_list){0};
}
