/* Proposals in files that are each named after an image. Only those of the split are opened. */
#include "base/activity.h"
#include "io/proposals/formats.h"

#include <string.h>

typedef struct {
    const char *suffix;
    mt_status (*read)(const char *path, mt_stop stop, mt_rows *rows, mt_error *err);
} file_kind;

static const file_kind *kind_of(const char *name)
{
    static const file_kind kinds[] = {{".npy", mt_rows_of_npy},  {".npz", mt_rows_of_npz},
                                      {".mat", mt_rows_of_mat},  {".txt", mt_rows_of_text},
                                      {".csv", mt_rows_of_text}, {".tsv", mt_rows_of_text}};
    for (size_t i = 0; i < MT_COUNT(kinds); i++)
        if (mt_ends_with(name, kinds[i].suffix)) return &kinds[i];
    return NULL;
}

bool mt_is_image_file_of_proposals(const char *name)
{
    return kind_of(name) != NULL;
}

typedef struct {
    const mt_proposal_request *request;
    mt_names paths, keys;
} reader;

static mt_status load(void *context, size_t entry, mt_rows *rows, mt_error *err)
{
    const reader *r = context;
    const char *path = r->paths.items[entry];
    mt_activity_item(path);
    const mt_status status = kind_of(path)->read(path, r->request->stop, rows, err);
    if (status == MT_ERR_INPUT && !mt_starts_with(err->message, path))
        mt_error_prefix(err, "%s", path);
    return status;
}

/* Keys are the paths without their first `skipped` bytes and their extension. */
static mt_status finish(reader *r, mt_intake *intake, const char *path, size_t skipped,
                        mt_status status, mt_error *err)
{
    for (size_t i = 0; i < r->paths.count && status == MT_OK; i++) {
        const char *key = r->paths.items[i] + skipped;
        status = mt_names_add(&r->keys, key, strlen(key) - strlen(kind_of(key)->suffix), err);
    }
    const mt_entries entries = {path, mt_keys_of(&r->keys, MT_KEYS_TEXT), .load = load,
                                .context = r};
    if (status == MT_OK) status = mt_intake_entries(intake, &entries, err);
    mt_names_free(&r->paths);
    mt_names_free(&r->keys);
    return status;
}

mt_status mt_read_image_files(mt_intake *intake, const char *folder, mt_error *err)
{
    reader r = {.request = intake->request};
    mt_status status =
        mt_list_tree(folder, mt_is_image_file_of_proposals, r.request->stop, &r.paths, err);
    if (status == MT_OK && r.paths.count == 0)
        status = mt_fail(err, MT_ERR_INPUT,
                         "%s: the folder has no .npy, .npz, .mat, .txt, .csv or .tsv file for any "
                         "image; if one file holds all proposals, name that",
                         folder);
    return finish(&r, intake, folder, strlen(folder) + 1, status, err);
}

mt_status mt_read_image_file(mt_intake *intake, const char *path, mt_error *err)
{
    if (!kind_of(path))
        return mt_fail(err, MT_ERR_INPUT, "%s: holds boxes, but does not say of which images",
                       path);
    reader r = {.request = intake->request};
    return finish(&r, intake, path, (size_t)(mt_path_name(path) - path),
                  mt_names_add(&r.paths, path, strlen(path), err), err);
}
