#include "data/csv_classes.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "data/csv.h"
#include "data/names.h"
#include "data/number.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 10000000, MAX_ID = INT32_MAX };

static mt_status find_list(const char *labels, mt_stop stop, char path[MT_PATH_MAX], mt_error *err)
{
    char folder[MT_PATH_MAX];
    mt_path_parent(folder, labels);
    mt_names files = {0};
    mt_status status = mt_list_folder(folder, ".csv", stop, &files, err);
    for (size_t i = 0; i < files.count && status == MT_OK && !*path; i++) {
        const char *name = files.items[i];
        if ((mt_starts_with(name, "classes.") || strcasestr(name, "class-descriptions")) &&
            strcmp(name, mt_path_name(labels)) != 0)
            status = mt_path(path, err, "%s/%s", folder, name);
    }
    mt_names_free(&files);
    return status;
}

static mt_status check_name(const char *name, mt_error *err)
{
    if (strlen(name) >= MT_PATH_MAX)
        return mt_fail(err, MT_ERR_INPUT, "the class name is longer than the limit of %d bytes",
                       MT_PATH_MAX - 1);
    if (mt_is_utf8(name)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "the class \"%.60s\" is not UTF-8; save the file as CSV UTF-8", name);
}

/* "cat,0" as for keras-retinanet, "0,cat", or "/m/01yrx,Cat". Other rows are titles or headers. */
static mt_status add_row(mt_csv_classes *classes, const mt_csv *csv, mt_error *err)
{
    const char *key = mt_csv_cell(csv, 0), *name = mt_csv_cell(csv, 1);
    int64_t id = -1;
    if (csv->filled != 2 || !*key) return MT_OK;
    if (mt_parse_whole(name, MAX_ID, &id)) {
        name = key;
        key = mt_csv_cell(csv, 1);
    } else if (!mt_parse_whole(key, MAX_ID, &id) && *key != '/') {
        return MT_OK;
    }
    MT_TRY(check_name(name, err));
    MT_TRY(mt_reserve(&classes->listed, &classes->capacity, classes->count + 1,
                      sizeof *classes->listed, err));
    mt_csv_class *added = &classes->listed[classes->count++];
    *added = (mt_csv_class){mt_strdup(key, err), mt_strdup(name, err)};
    if (!added->key || !added->name) return MT_ERR_MEMORY;
    return id < 0 ? MT_OK : mt_class_index_add(&classes->index, id, name, err);
}

static mt_status read_list(mt_csv_classes *classes, const char *text, mt_error *err)
{
    mt_csv csv = {0};
    mt_status status = MT_OK;
    for (const char *mark = MT_CSV_SEPARATORS; *mark && !classes->count && status == MT_OK;
         mark++) {
        csv.separator = *mark;
        csv.next = (mt_csv_place){text, 1};
        while (status == MT_OK && (status = mt_csv_next(&csv, err)) == MT_OK && csv.count)
            status = add_row(classes, &csv, err);
    }
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s:%zu", classes->path, csv.row.line);
    mt_csv_free(&csv);
    return status;
}

mt_status mt_csv_classes_open(mt_csv_classes *classes, const char *labels, mt_builder *builder,
                              mt_error *err)
{
    *classes = (mt_csv_classes){.index.builder = builder};
    MT_TRY(find_list(labels, builder->stop, classes->path, err));
    if (!classes->path[0]) return MT_OK;
    char *text;
    size_t size;
    MT_TRY(mt_read_text(classes->path, MAX_FILE_BYTES, &text, &size, err));
    const mt_status status = read_list(classes, text, err);
    free(text);
    if (status != MT_OK || !classes->count) return status;
    qsort(classes->listed, classes->count, sizeof *classes->listed, mt_compare_strings);
    for (const mt_csv_class *a = classes->listed; a + 1 < classes->listed + classes->count; a++)
        if (strcmp(a->key, a[1].key) == 0 && strcmp(a->name, a[1].name) != 0)
            return mt_fail(err, MT_ERR_INPUT, "%s: \"%.60s\" and \"%.60s\" both have id %.60s",
                           classes->path, a->name, a[1].name, a->key);
    return MT_OK;
}

mt_status mt_csv_add_object(mt_csv_classes *classes, int64_t image_id, const char *class_name,
                            const mt_object *object, mt_error *err)
{
    mt_builder *builder = classes->index.builder;
    MT_TRY(check_name(class_name, err));
    const mt_csv_class *keyed = classes->count
                                    ? bsearch(&class_name, classes->listed, classes->count,
                                              sizeof *keyed, mt_compare_strings)
                                    : NULL;
    if (!classes->index.by_name)
        return mt_builder_add_named_object(builder, image_id, keyed ? keyed->name : class_name,
                                           object, err);
    const mt_class *known = mt_class_index_find(&classes->index, class_name);
    if (!known && keyed) known = mt_class_index_find(&classes->index, keyed->name);
    if (!known)
        return mt_fail(err, MT_ERR_INPUT, "the class \"%.60s\" is not in %s", class_name,
                       classes->path);
    return mt_builder_add_object(builder, image_id, known->id, object, err);
}

typedef struct {
    char *key;
    const char *name;
} spelling;

mt_status mt_csv_note_twin_classes(const mt_builder *builder, mt_error *err)
{
    static const mt_problem_kind twins = {"similar_classes",
                                          "class names that are spelled almost alike, kept apart"};
    const size_t count = builder->store.class_count;
    spelling *all = mt_alloc(count, sizeof *all, err);
    if (!all) return MT_ERR_MEMORY;
    size_t made = 0;
    for (; made < count; made++) {
        const char *name = builder->store.classes[made].name;
        all[made] = (spelling){mt_name_key(name, err), name};
        if (!all[made].key) break;
        if (mt_ends_with(all[made].key, ".")) *strrchr(all[made].key, '.') = '\0';
    }
    qsort(all, made, sizeof *all, mt_compare_strings);
    for (size_t i = 1; i < made; i++)
        if (strcmp(all[i - 1].key, all[i].key) == 0)
            mt_problem_note(builder->problems, &twins, "%s: \"%s\" and \"%s\"", builder->source,
                            all[i - 1].name, all[i].name);
    for (size_t i = 0; i < made; i++)
        free(all[i].key);
    free(all);
    return made == count ? MT_OK : MT_ERR_MEMORY;
}

void mt_csv_classes_free(mt_csv_classes *classes)
{
    for (size_t i = 0; i < classes->count; i++) {
        free(classes->listed[i].key);
        free(classes->listed[i].name);
    }
    free(classes->listed);
    free(classes->index.by_name);
}
