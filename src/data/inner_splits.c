#include "data/inner_splits.h"

#include <string.h>
#include <strings.h>

mt_status mt_note_inner_split(mt_names *inner, const char *name, mt_error *err)
{
    for (size_t i = 0; i < inner->count; i++)
        if (strcasecmp(name, inner->items[i]) == 0) return MT_OK;
    return inner->count > MT_MAX_INNER_SPLITS ? MT_OK
                                              : mt_names_add(inner, name, strlen(name), err);
}

/* "train_labels" and "train-annotations-bbox" become "train", which may name their images' folder.
 */
static void drop_generic_words(char *name)
{
    static const char *const words[] = {"export", "bbox", "boxes", "annotations", "labels"};
    for (size_t i = 0; i < MT_COUNT(words); i++) {
        const size_t length = strlen(name), word = strlen(words[i]);
        if (length <= word + 1) continue;
        if (mt_ends_with(name, words[i]) && strchr("_-. ", name[length - word - 1]))
            name[length - word - 1] = '\0';
        else if (mt_starts_with(name, words[i]) && strchr("_-. ", name[word]))
            memmove(name, name + word + 1, length - word);
    }
}

static bool has_split(const mt_layout *layout, const char *name)
{
    for (size_t i = 0; i < layout->count; i++)
        if (strcmp(layout->splits[i].name, name) == 0) return true;
    return false;
}

mt_status mt_layout_add_file(mt_layout *layout, const mt_format *format, const char *path,
                             mt_names *inner, mt_error *err)
{
    if (inner->count > MT_MAX_INNER_SPLITS)
        return mt_fail(err, MT_ERR_INPUT, "%s: more than the limit of %d splits", path,
                       MT_MAX_INNER_SPLITS);
    if (inner->count > 1) {
        mt_names_sort(inner);
        for (size_t i = 0; i < inner->count; i++)
            MT_TRY(mt_layout_add(layout, format, inner->items[i], path, path, err));
        return MT_OK;
    }
    char of_file[MT_PATH_MAX];
    mt_split_name_of_file(path, of_file);
    drop_generic_words(of_file);
    const bool named_inside = inner->count && strcmp(inner->items[0], MT_UNNAMED_SPLIT) != 0;
    const char *name =
        named_inside && !mt_split_meaning_of(of_file).kind ? inner->items[0] : of_file;
    return mt_layout_add(layout, format, has_split(layout, name) ? mt_path_name(path) : name, path,
                         NULL, err);
}
