/* Which CSV files of a folder are tables of boxes. */
#include "data/csv_reader.h"
#include "data/inner_splits.h"
#include "data/locate.h"

#include <string.h>

static bool is_table_name(const char *name)
{
    return mt_ends_with(name, ".csv") || mt_ends_with(name, ".tsv");
}

/* A file that is no table of boxes goes to `suspects` if it seems meant as one. */
static mt_status add_if_table(const char *path, mt_stop stop, mt_layout *layout, mt_names *suspects,
                              mt_error *err)
{
    mt_csv_table table;
    mt_names inner = {0};
    mt_status status = mt_csv_table_open(&table, path, stop, err);
    if (status == MT_OK) {
        status = mt_csv_list_splits(&table, &inner, err);
        if (status == MT_OK) status = mt_layout_add_file(layout, &mt_csv_format, path, &inner, err);
    } else if (status == MT_ERR_INPUT) {
        const char *name = mt_path_name(path);
        if (is_table_name(name) &&
            (table.header.names.count || layout->passed_over.status == MT_OK))
            layout->passed_over = *err;
        const bool suspect = mt_starts_with(name, "_annotations.") ||
                             (mt_split_meaning_of(name).kind & MT_NAMED_TRAINVAL);
        status = suspect ? mt_names_add(suspects, path, strlen(path), err) : MT_OK;
    }
    mt_names_free(&inner);
    mt_csv_table_free(&table);
    return status;
}

/* A damaged val.csv beside a good train.csv gets its error when it is read, and is not overlooked.
 * But train.csv may also just describe the images of train_boxes.csv. */
static mt_status add_suspects(const mt_names *suspects, mt_layout *layout, mt_error *err)
{
    unsigned kinds = 0;
    for (size_t i = 0; i < layout->count; i++)
        kinds |= mt_split_meaning_of(layout->splits[i].name).kind;
    for (size_t i = 0; i < suspects->count; i++) {
        const unsigned kind = mt_split_meaning_of(mt_path_name(suspects->items[i])).kind;
        if (!kind || (kinds && !(kinds & kind)))
            MT_TRY(mt_layout_add_file(layout, &mt_csv_format, suspects->items[i], &(mt_names){0},
                                      err));
    }
    return MT_OK;
}

static mt_status find_in_folder(const char *folder, mt_stop stop, mt_layout *layout, mt_error *err)
{
    mt_names files = {0}, suspects = {0};
    mt_status status = mt_list_folder(folder, "sv", stop, &files, err);
    for (size_t i = 0; i < files.count && status == MT_OK; i++) {
        char path[MT_PATH_MAX];
        status = mt_path(path, err, "%s/%s", folder, files.items[i]);
        if (status == MT_OK && is_table_name(path))
            status = add_if_table(path, stop, layout, &suspects, err);
    }
    if (status == MT_OK) status = add_suspects(&suspects, layout, err);
    mt_names_free(&suspects);
    mt_names_free(&files);
    return status;
}

static mt_status find_in_file(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    /* Spreadsheets save "Unicode text" and tabs as .txt. */
    if (!is_table_name(path) && !mt_ends_with(path, ".txt")) return MT_OK;
    mt_names suspects = {0};
    const mt_status status = add_if_table(path, stop, layout, &suspects, err);
    mt_names_free(&suspects);
    if (status != MT_OK || layout->count || !is_table_name(path)) return status;
    return mt_layout_add_file(layout, &mt_csv_format, path, &(mt_names){0}, err);
}

static mt_status find_splits(const char *path, mt_stop stop, mt_layout *layout, mt_error *err)
{
    static const char *const places[] = {"", "/annotations", "/Annotations"};
    if (!mt_is_folder(path)) return find_in_file(path, stop, layout, err);
    for (size_t i = 0; i < MT_COUNT(places) && !layout->count; i++) {
        char folder[MT_PATH_MAX];
        MT_TRY(mt_path(folder, err, "%s%s", path, places[i]));
        MT_TRY(find_in_folder(folder, stop, layout, err));
    }
    return MT_OK;
}

static mt_status read_split(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_store **out, mt_error *err)
{
    mt_builder builder = {.stop = stop, .problems = problems, .source = split->labels};
    mt_csv_table table;
    mt_status status = mt_csv_table_open(&table, split->labels, stop, err);
    if (status == MT_OK)
        status = mt_csv_read(&table, split->list ? split->name : NULL, &builder, err);
    mt_csv_table_free(&table);
    if (status == MT_OK) status = mt_builder_finish(&builder, split->name, NULL, out, err);
    mt_builder_free(&builder);
    return status == MT_OK ? mt_locate_images(*out, split->labels, stop, err) : status;
}

const mt_format mt_csv_format = {"CSV with a box a row (*.csv or train/_annotations.csv)",
                                 find_splits, read_split, "CSV"};
