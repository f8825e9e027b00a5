#include "data/names.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "base/poll.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unicase.h>
#include <unistd.h>

mt_status mt_names_add(mt_names *names, const char *name, size_t length, mt_error *err)
{
    MT_TRY(mt_reserve(&names->items, &names->capacity, names->count + 1, sizeof(char *), err));
    char *copy = mt_alloc(length + 1, 1, err);
    if (!copy) return MT_ERR_MEMORY;
    names->items[names->count++] = memcpy(copy, name, length);
    return MT_OK;
}

mt_status mt_names_set(mt_names *names, size_t index, const char *name, mt_error *err)
{
    char *copy = mt_strdup(name, err);
    if (!copy) return MT_ERR_MEMORY;
    free(names->items[index]);
    names->items[index] = copy;
    return MT_OK;
}

int mt_compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void mt_names_sort(mt_names *names)
{
    if (names->count) qsort(names->items, names->count, sizeof(char *), mt_compare_strings);
}

bool mt_names_have(const mt_names *sorted, const char *name)
{
    return sorted->count &&
           bsearch(&name, sorted->items, sorted->count, sizeof(char *), mt_compare_strings);
}

void mt_names_free(mt_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
    *names = (mt_names){0};
}

static bool is_subfolder(DIR *folder, const struct dirent *entry)
{
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) return entry->d_type == DT_DIR;
    struct stat info;
    return fstatat(dirfd(folder), entry->d_name, &info, 0) == 0 && S_ISDIR(info.st_mode);
}

static mt_status cannot_list(const char *folder, mt_error *err)
{
    const mt_status status = errno == ENOMEM ? MT_ERR_MEMORY : MT_ERR_INPUT;
    return mt_fail(err, status, "%s: cannot list: %s", folder, mt_reason(errno).text);
}

mt_status mt_list_folder(const char *folder, const char *suffix, mt_stop stop, mt_names *names,
                         mt_error *err)
{
    mt_activity_item(folder);
    DIR *listing = opendir(folder);
    if (!listing) return errno == ENOENT || errno == ENOTDIR ? MT_OK : cannot_list(folder, err);
    mt_status status = MT_OK;
    while (status == MT_OK && (status = mt_poll(stop, err)) == MT_OK) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            if (errno) status = cannot_list(folder, err);
            break;
        }
        const char *name = entry->d_name;
        if (name[0] != '.' && (suffix ? mt_ends_with(name, suffix) : is_subfolder(listing, entry)))
            status = mt_names_add(names, name, strlen(name), err);
    }
    closedir(listing);
    if (status == MT_OK) mt_names_sort(names);
    return status;
}

mt_status mt_list_if_allowed(const char *folder, mt_stop stop, mt_names *names, mt_error *err)
{
    return access(folder, R_OK) == 0 ? mt_list_folder(folder, "", stop, names, err) : MT_OK;
}

typedef struct ancestor {
    struct stat info;
    const struct ancestor *parent;
} ancestor;

static mt_status list_below(const char *folder, const ancestor *parent, mt_name_filter wanted,
                            mt_stop stop, mt_names *paths, mt_error *err)
{
    ancestor self = {.parent = parent};
    if (stat(folder, &self.info) != 0) return MT_OK;
    for (; parent; parent = parent->parent) /* a link may lead back up */
        if (parent->info.st_dev == self.info.st_dev && parent->info.st_ino == self.info.st_ino)
            return MT_OK;
    mt_names entries = {0}, children = {0};
    char *path = mt_alloc(MT_PATH_MAX, 1, err); /* the stack would not hold one per level */
    mt_status status = path ? mt_list_folder(folder, "", stop, &entries, err) : MT_ERR_MEMORY;
    if (status == MT_OK) status = mt_list_folder(folder, NULL, stop, &children, err);
    for (size_t i = 0; i < entries.count && status == MT_OK; i++) {
        const bool is_child = mt_names_have(&children, entries.items[i]);
        if (!is_child && !wanted(entries.items[i])) continue;
        status = mt_path(path, err, "%s/%s", folder, entries.items[i]);
        if (status == MT_OK)
            status = is_child ? list_below(path, &self, wanted, stop, paths, err)
                              : mt_names_add(paths, path, strlen(path), err);
    }
    mt_names_free(&children);
    mt_names_free(&entries);
    free(path);
    return status;
}

mt_status mt_list_tree(const char *folder, mt_name_filter wanted, mt_stop stop, mt_names *paths,
                       mt_error *err)
{
    return list_below(folder, NULL, wanted, stop, paths, err);
}

bool mt_folder_has(const char *folder, const char *file_name)
{
    char path[MT_PATH_MAX];
    mt_error too_long;
    return mt_path(path, &too_long, "%s/%s", folder, file_name) == MT_OK && mt_is_file(path);
}

mt_status mt_go_up(char folder[MT_PATH_MAX], mt_error *err)
{
    char copy[MT_PATH_MAX];
    MT_TRY(mt_path(copy, err, "%s", folder));
    if (mt_path_name(copy)[0] == '.') return mt_path(folder, err, "%s/..", copy);
    mt_path_parent(folder, copy);
    return MT_OK;
}

char *mt_name_key(const char *name, mt_error *err)
{
    if (!mt_is_utf8(name)) return mt_strdup(name, err); /* stray bytes would all fold alike */
    size_t length;
    uint8_t *key =
        u8_casefold((const uint8_t *)name, strlen(name) + 1, NULL, UNINORM_NFD, NULL, &length);
    if (!key) mt_error_set(err, MT_ERR_MEMORY, "out of host memory for a file name");
    return (char *)key;
}

bool mt_starts_with(const char *name, const char *prefix)
{
    return strncasecmp(name, prefix, strlen(prefix)) == 0;
}

bool mt_ends_with(const char *name, const char *suffix)
{
    const size_t length = strlen(name), tail = strlen(suffix);
    return length >= tail && strcasecmp(name + length - tail, suffix) == 0;
}

char *mt_trim(char *text)
{
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    for (size_t length = strlen(text); length && strchr(space, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

char *mt_forward_slashes(char *path)
{
    for (char *at = path; (at = strchr(at, '\\'));)
        *at = '/';
    return path;
}

char *mt_drop_last_slashes(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    return path;
}

char *mt_unquote(char *text)
{
    const size_t length = strlen(text);
    if (length < 2 || text[0] != '"' || text[length - 1] != '"') return text;
    text[length - 1] = '\0';
    return text + 1;
}
