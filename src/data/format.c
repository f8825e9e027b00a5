#include "data/format.h"

#include "base/file.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

mt_status mt_layout_add(mt_layout *layout, const mt_format *format, const char *name,
                        const char *labels, const char *list, mt_error *err)
{
    MT_TRY(
        mt_reserve(&layout->splits, &layout->capacity, layout->count + 1, sizeof(mt_split), err));
    mt_split *split = &layout->splits[layout->count++];
    *split = (mt_split){format, mt_strdup(name, err), mt_strdup(labels, err),
                        list ? mt_strdup(list, err) : NULL};
    return split->name && split->labels && (split->list || !list) ? MT_OK : MT_ERR_MEMORY;
}

void mt_layout_free(mt_layout *layout)
{
    for (size_t i = 0; i < layout->count; i++) {
        free(layout->splits[i].name);
        free(layout->splits[i].labels);
        free(layout->splits[i].list);
    }
    free(layout->splits);
    *layout = (mt_layout){0};
}

/* Drops the last name where that is the same as "/..", so that messages show plain paths. A data
 * set put together from links then also finds its images beside the link. */
static mt_status go_up(char folder[MT_PATH_MAX], mt_error *err)
{
    char copy[MT_PATH_MAX];
    MT_TRY(mt_path(copy, err, "%s", folder));
    if (mt_path_name(copy)[0] == '.') return mt_path(folder, err, "%s/..", copy);
    mt_path_parent(folder, copy);
    return MT_OK;
}

mt_status mt_image_folders(const char *label_folder, const char *split, mt_names *folders,
                           mt_error *err)
{
    /* A star stands for the split. Folders named after it come first, because two splits may use
     * the same file names. */
    static const struct {
        int levels_up;
        const char *below;
    } places[] = {{0, "/images/*"}, {0, "/*"},           {0, "/*/images"},  {0, ""},
                  {1, "/images/*"}, {1, "/*"},           {1, "/*/images"},  {1, "/JPEGImages/*"},
                  {0, "/images"},   {0, "/JPEGImages"},  {0, "/data"},      {1, "/JPEGImages"},
                  {1, "/images"},   {1, "/Images"},      {1, "/PNGImages"}, {1, ""},
                  {2, "/images/*"}, {2, "/JPEGImages/*"}};
    for (size_t i = 0; i < MT_COUNT(places); i++) {
        char base[MT_PATH_MAX], path[MT_PATH_MAX];
        MT_TRY(mt_path(base, err, "%s", label_folder));
        for (int level = 0; level < places[i].levels_up; level++)
            MT_TRY(go_up(base, err));
        const char *below = places[i].below, *star = strchrnul(below, '*');
        MT_TRY(mt_path(path, err, "%s%.*s%s%s", base, (int)(star - below), below,
                       *star ? split : "", *star ? star + 1 : ""));
        if (mt_is_folder(path)) MT_TRY(mt_names_add(folders, path, strlen(path), err));
    }
    return MT_OK;
}

bool mt_folder_has(const char *folder, const char *file_name)
{
    char path[MT_PATH_MAX];
    mt_error too_long;
    return mt_path(path, &too_long, "%s/%s", folder, file_name) == MT_OK && mt_is_file(path);
}
