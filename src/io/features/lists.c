/* The lists that say which image each row is of, and which array holds the rows. */
#include "base/text.h"
#include "data/lines.h"
#include "io/features/formats.h"
#include "io/npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

mt_status mt_add_listed_name(mt_names *names, char *name, mt_error *err)
{
    name = mt_forward_slashes(mt_unquote(mt_trim(name)));
    return mt_names_add(names, name, strlen(name), err);
}

static mt_status add_item(mt_names *names, const mt_numpy_array *item, const char *place,
                          mt_error *err)
{
    if (item->kind == MT_NUMPY_NUMBERS) {
        int64_t id;
        char digits[24];
        if (!mt_array_integer(&item->layout, item->data, &id) || id < 0)
            return mt_fail(err, MT_ERR_INPUT, "%s: item %zu is neither a name nor an id", place,
                           names->count);
        return mt_names_add(names, digits, (size_t)snprintf(digits, sizeof digits, "%" PRId64, id),
                            err);
    }
    char *text;
    MT_TRY(mt_numpy_string(item, place, &text, err));
    const mt_status status = mt_add_listed_name(names, text, err);
    free(text);
    return status;
}

mt_status mt_add_array_names(mt_names *names, const mt_numpy_array *array, const char *place,
                             mt_error *err)
{
    const mt_file_tensor *tensor = &array->layout.tensor;
    if (array->kind == MT_NUMPY_OBJECTS || tensor->rank < 1 ||
        mt_file_tensor_elements(tensor) != (size_t)tensor->shape[0])
        return mt_fail(err, MT_ERR_INPUT, "%s: expected a plain list of strings or of ids", place);
    for (size_t i = 0; i < (size_t)tensor->shape[0]; i++) {
        const mt_numpy_array item = mt_numpy_at(array, i);
        MT_TRY(add_item(names, &item, place, err));
    }
    return MT_OK;
}

static mt_status read_list(const char *path, mt_stop stop, mt_names *names, mt_error *err)
{
    mt_status status;
    if (mt_ends_with(path, ".npy")) {
        mt_npy npy;
        status = mt_npy_read(path, stop, &npy, err);
        if (status == MT_OK) status = mt_add_array_names(names, &npy.array, path, err);
        mt_npy_free(&npy);
        return status;
    }
    mt_lines lines = {0};
    status = mt_lines_open(&lines, path, MT_MAX_LIST_BYTES, err);
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));)
        status = mt_add_listed_name(names, line, err);
    mt_lines_free(&lines);
    return status;
}

static int stem_length(const char *path)
{
    const char *dot = strrchr(mt_path_name(path), '.');
    return (int)(dot ? (size_t)(dot - path) : strlen(path));
}

mt_status mt_names_beside(mt_feature_source *source, size_t rows, mt_stop stop, mt_error *err)
{
    static const char *const endings[] = {".txt", "_names.txt", "_ids.txt", "_names.npy",
                                          "_ids.npy"};
    const char *path = source->path;
    for (size_t i = 0; i < MT_COUNT(endings); i++) {
        char list[MT_PATH_MAX];
        MT_TRY(mt_path(list, err, "%.*s%s", stem_length(path), path, endings[i]));
        if (!mt_is_file(list)) continue;
        MT_TRY(read_list(list, stop, &source->names, err));
        if (source->names.count == rows) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT, "%s: it names %zu images, but %s has the features of %zu",
                       list, source->names.count, path, rows);
    }
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: nothing says which image each of its %zu rows is of; put their names or "
                   "ids in %.*s.txt, one on each line",
                   path, rows, stem_length(path), path);
}

static const char *array_named(const mt_names *arrays, const char *name)
{
    for (size_t i = 0; i < arrays->count; i++)
        if (strcmp(arrays->items[i], name) == 0) return arrays->items[i];
    return NULL;
}

mt_status mt_choose_array(const mt_feature_opening *opening, const char *path,
                          const mt_names *arrays, const char **chosen, mt_error *err)
{
    /* The first is taken only where pooled features are wanted. */
    static const char *const usual[] = {"noatt", "att",   "features", "image_features",
                                        "feat",  "feats", "x"};
    const char *asked = opening->data->features_array;
    *chosen = *asked ? array_named(arrays, asked) : arrays->count == 1 ? arrays->items[0] : NULL;
    for (size_t i = !opening->request->pooled; i < MT_COUNT(usual) && !*chosen && !*asked; i++)
        *chosen = array_named(arrays, usual[i]);
    if (*chosen) return MT_OK;
    if (!arrays->count) return mt_fail(err, MT_ERR_INPUT, "%s: it has no array of features", path);

    mt_text list = {0};
    for (size_t i = 0; i < arrays->count && i < 8; i++)
        mt_text_printf(&list, "%s%.60s", i ? ", " : "", arrays->items[i]);
    mt_error_set(err, MT_ERR_INPUT, "%s: %s%s; set data.features_array to one of %s%s", path,
                 *asked ? "it has no array " : "it has several arrays", asked,
                 mt_text_string(&list), arrays->count > 8 ? ", ..." : "");
    mt_text_free(&list);
    return MT_ERR_INPUT;
}
