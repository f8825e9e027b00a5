/* names.h: lists of names, such as the entries of a folder.
 * Ownership: a zeroed list is empty. It owns its strings; call mt_names_free in every case.
 * Threads: one thread per list. */
#ifndef MT_DATA_NAMES_H
#define MT_DATA_NAMES_H

#include "base/file.h"
#include "base/stop.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char **items;
    size_t count, capacity;
} mt_names;

mt_status mt_names_add(mt_names *names, const char *name, size_t length, mt_error *err);
mt_status mt_names_set(mt_names *names, size_t index, const char *name, mt_error *err);
/* By bytes, so that the order is the same in every locale. */
void mt_names_sort(mt_names *names);
bool mt_names_have(const mt_names *sorted, const char *name);
void mt_names_free(mt_names *names);
/* For qsort and its like, over anything that starts with a pointer to a string. */
int mt_compare_strings(const void *a, const void *b);

/* The sorted entries of `folder` that end with `suffix`, or with NULL its subfolders. Hidden
 * entries are left out. A folder that does not exist has none. */
mt_status mt_list_folder(const char *folder, const char *suffix, mt_stop stop, mt_names *names,
                         mt_error *err);
/* All its entries, and none if it may not be listed. For folders that the user did not name. */
mt_status mt_list_if_allowed(const char *folder, mt_stop stop, mt_names *names, mt_error *err);
/* Adds the paths of the files at any depth below `folder` whose names are wanted. */
typedef bool (*mt_name_filter)(const char *name);
mt_status mt_list_tree(const char *folder, mt_name_filter wanted, mt_stop stop, mt_names *paths,
                       mt_error *err);

bool mt_folder_has(const char *folder, const char *file_name);
/* Drops the last name where that is the same as "/..", so that messages show plain paths. A data
 * set put together from links then also finds its images beside the link. */
mt_status mt_go_up(char folder[MT_PATH_MAX], mt_error *err);

/* The same for names that Windows or macOS take for one. The caller frees it; NULL on failure. */
char *mt_name_key(const char *name, mt_error *err);

/* Both ignore letter case. */
bool mt_starts_with(const char *name, const char *prefix);
bool mt_ends_with(const char *name, const char *suffix);

/* Cuts the white space off both ends, in place. */
char *mt_trim(char *text);
/* Turns the backslashes of a Windows path into slashes, in place. */
char *mt_forward_slashes(char *path);
/* In place; "/" stays. */
char *mt_drop_last_slashes(char *path);
/* Cuts off the double quotes that spreadsheets and Windows put around a path, in place. */
char *mt_unquote(char *text);

#endif
