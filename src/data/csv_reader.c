#include "data/csv_reader.h"

#include "base/log.h"
#include "data/csv_box.h"
#include "data/csv_classes.h"
#include "data/csv_regions.h"
#include "data/inner_splits.h"
#include "data/shape.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ONLY_CLASS "object"

static const mt_problem_kind
    class_without_box = {"class_without_box", "rows with a class and no box, taken as background"},
    tiny_among_pixels = {"box_in_fractions", "boxes that look like fractions, taken as pixels"},
    unassigned_row = {"row_without_split", "rows that name no split, used for training"};

static bool is_unassigned(const char *split)
{
    return mt_csv_is_missing(split) || strcasecmp(split, "unassigned") == 0;
}

typedef struct {
    const mt_csv_table *table;
    mt_names *splits;
    bool has_unassigned;
} split_list;

static mt_status note_split(void *context, mt_error *err)
{
    split_list *list = context;
    const char *name = mt_csv_cell(&list->table->csv, list->table->columns.split);
    list->has_unassigned |= is_unassigned(name);
    return is_unassigned(name) ? MT_OK : mt_note_inner_split(list->splits, name, err);
}

static bool takes_unassigned(const char *split)
{
    return mt_split_meaning_of(split).kind == MT_NAMED_TRAIN;
}

mt_status mt_csv_list_splits(mt_csv_table *table, mt_names *splits, mt_error *err)
{
    if (table->columns.split < 0) return MT_OK;
    split_list list = {.table = table, .splits = splits};
    MT_TRY(mt_csv_each_row(table, note_split, &list, NULL, err));
    bool has_usual = false, has_train = false;
    for (size_t i = 0; i < splits->count; i++) {
        for (char *at = splits->items[i]; *at; at++)
            if (*at >= 'A' && *at <= 'Z') *at += 'a' - 'A';
        has_usual |= mt_split_meaning_of(splits->items[i]).plain;
        has_train |= takes_unassigned(splits->items[i]);
    }
    if (!has_usual)
        mt_names_free(splits);
    else if (list.has_unassigned && !has_train)
        MT_TRY(mt_note_inner_split(splits, "train", err));
    return MT_OK;
}

typedef struct {
    mt_csv_table *table;
    const char *split;
    mt_builder *builder;
    mt_csv_style style;
    mt_csv_classes classes;
    mt_names images;        /* sorted, as in the builder */
    mt_image_record *image; /* of the row at hand */
} csv_reader;

static const char *cell(const csv_reader *r, int column)
{
    return mt_csv_cell(&r->table->csv, column);
}

static bool is_in_split(const csv_reader *r)
{
    const char *name = cell(r, r->table->columns.split);
    return !r->split ||
           (is_unassigned(name) ? takes_unassigned(r->split) : strcasecmp(name, r->split) == 0);
}

static void note(const csv_reader *r, const mt_problem_kind *kind)
{
    mt_problem_note(r->builder->problems, kind, "%s:%zu", r->table->path, r->table->csv.row.line);
}

static mt_status read_image_name(const csv_reader *r, char name[MT_PATH_MAX], mt_error *err)
{
    const int column = r->table->columns.image;
    const char *written = cell(r, column), *local = strstr(written, "?d="); /* Label Studio */
    if (local) written = local + strlen("?d=");
    if (written[0] == '.' && (written[1] == '/' || written[1] == '\\')) written += 2;
    if (!*written)
        return mt_fail(err, MT_ERR_INPUT, "%s: is empty", r->table->header.names.items[column]);
    MT_TRY(mt_path(name, err, "%s", written));
    mt_forward_slashes(name);
    return MT_OK;
}

static mt_status note_image(void *context, mt_error *err)
{
    csv_reader *r = context;
    char name[MT_PATH_MAX];
    if (!is_in_split(r)) return MT_OK;
    MT_TRY(read_image_name(r, name, err));
    if (r->images.count && strcmp(name, r->images.items[r->images.count - 1]) == 0) return MT_OK;
    return mt_names_add(&r->images, name, strlen(name), err);
}

/* By name, so that the order of the rows does not matter. */
static mt_status add_images(csv_reader *r, mt_error *err)
{
    MT_TRY(mt_csv_each_row(r->table, note_image, r, NULL, err));
    mt_names_sort(&r->images);
    char **names = r->images.items;
    size_t count = 0;
    for (size_t i = 0; i < r->images.count; i++)
        if (count && strcmp(names[i], names[count - 1]) == 0)
            free(names[i]);
        else
            names[count++] = names[i];
    r->images.count = count;
    for (size_t i = 0; i < count; i++)
        MT_TRY(mt_builder_add_image(r->builder, (int64_t)i + 1, names[i], 0, 0, err));
    return MT_OK;
}

static mt_status set_size(const csv_reader *r, const int size[2], mt_error *err)
{
    mt_image_record *image = r->image;
    if (!size[0] || !size[1]) return MT_OK;
    if (image->width && (image->width != size[0] || image->height != size[1]))
        return mt_fail(err, MT_ERR_INPUT,
                       "the image is %dx%d, but %dx%d in an earlier row; if these are sizes of "
                       "boxes, call the columns box_width and box_height",
                       size[0], size[1], image->width, image->height);
    image->width = size[0];
    image->height = size[1];
    return MT_OK;
}

static mt_status read_crowd(const csv_reader *r, bool *crowd, mt_error *err)
{
    static const char *const words[2][6] = {{"0", "0.0", "false", "no", "-1", "unspecified"},
                                            {"1", "1.0", "true", "yes"}};
    const int column = r->table->columns.crowd;
    *crowd = false;
    if (mt_csv_is_missing(cell(r, column))) return MT_OK;
    for (int value = 0; value < 2; value++, *crowd = true)
        for (size_t i = 0; i < MT_COUNT(words[0]) && words[value][i]; i++)
            if (strcasecmp(cell(r, column), words[value][i]) == 0) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: \"%.60s\" is not 0 or 1",
                   r->table->header.names.items[column], cell(r, column));
}

static mt_status add_box(csv_reader *r, mt_error *err)
{
    const int class_column = r->table->columns.class_name;
    const char *class_name = class_column < 0 ? ONLY_CLASS : cell(r, class_column);
    mt_csv_box row;
    MT_TRY(mt_csv_read_box(r->table, &r->style, &row, err));
    MT_TRY(set_size(r, row.size, err));
    if (!row.present) {
        if (!mt_csv_is_missing(cell(r, class_column))) note(r, &class_without_box);
        return MT_OK;
    }
    if (!*class_name && row.box[2] == 0 && row.box[3] == 0) return MT_OK; /* a row of zeros */
    if (!*class_name)
        return mt_fail(err, MT_ERR_INPUT, "%s: is empty",
                       r->table->header.names.items[class_column]);
    if (row.looks_like_fractions && r->style.unit == MT_CSV_PIXELS) note(r, &tiny_among_pixels);
    bool crowd;
    mt_object object;
    MT_TRY(read_crowd(r, &crowd, err));
    MT_TRY(mt_object_of_box(row.box, crowd, &object, err));
    return mt_csv_add_object(&r->classes, r->image->id, class_name, &object, err);
}

static mt_status add_region(void *context, const mt_region *region, mt_error *err)
{
    csv_reader *r = context;
    if (!region->has_box || !region->label[0]) {
        note(r, region->has_box ? &mt_shape_without_class : &mt_shape_without_box);
        return MT_OK;
    }
    mt_object object;
    MT_TRY(set_size(r, region->size, err));
    MT_TRY(mt_object_of_box(region->box, false, &object, err));
    return mt_csv_add_object(&r->classes, r->image->id, region->label, &object, err);
}

static mt_status add_row(void *context, mt_error *err)
{
    csv_reader *r = context;
    const mt_csv_table *table = r->table;
    if (!is_in_split(r)) return MT_OK;
    if (r->split && is_unassigned(cell(r, table->columns.split))) note(r, &unassigned_row);
    char name[MT_PATH_MAX];
    MT_TRY(read_image_name(r, name, err));
    char **found = bsearch(&(char *){name}, r->images.items, r->images.count, sizeof *found,
                           mt_compare_strings);
    r->image = &r->builder->store.images[found - r->images.items];
    if (table->columns.form != MT_CSV_REGIONS) return add_box(r, err);
    for (int column = 0; column < table->csv.filled; column++)
        if (mt_starts_with(cell(r, column), "[{"))
            MT_TRY(mt_each_region(table->header.names.items[column], cell(r, column), add_region, r,
                                  err));
    return MT_OK;
}

static mt_status read_table(csv_reader *r, mt_error *err)
{
    mt_csv_table *table = r->table;
    mt_problems *problems = r->builder->problems;
    if (table->implied_header)
        mt_info(problems->log, "%s: no header; taking the columns as %s", table->path,
                table->implied_header);
    if (table->columns.class_name < 0 && table->columns.form != MT_CSV_REGIONS)
        mt_info(problems->log,
                "%s: no column is called class or label, so every box is of the class " ONLY_CLASS,
                table->path);
    else
        MT_TRY(mt_csv_classes_open(&r->classes, table->path, r->builder, err));
    MT_TRY(mt_csv_survey(table, problems->log, &r->style, err));
    r->builder->store.sizing = r->style.unit != MT_CSV_PIXELS ? MT_SIZING_FRACTIONS
                               : r->style.has_sizes           ? MT_SIZING_LABELS
                                                              : MT_SIZING_FILES;
    MT_TRY(add_images(r, err));
    MT_TRY(mt_csv_each_row(table, add_row, r, problems, err));
    return mt_csv_note_twin_classes(r->builder, err);
}

mt_status mt_csv_read(mt_csv_table *table, const char *split, mt_builder *builder, mt_error *err)
{
    csv_reader reader = {
        .table = table, .split = split, .builder = builder, .classes.index.builder = builder};
    const mt_status status = read_table(&reader, err);
    mt_csv_classes_free(&reader.classes);
    mt_names_free(&reader.images);
    return status;
}
