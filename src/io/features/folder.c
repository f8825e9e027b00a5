/* A folder with one .npz or .npy file for each image, named after it. */
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "base/team.h"
#include "io/features/formats.h"
#include "io/npy.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHECKING_THREADS = 8 }; /* they mostly wait for the disk */

typedef struct {
    mt_feature_source source;
    uint64_t *ends; /* of each file, were they one after another */
    mt_feature_layout layout;
    char *array; /* in the .npz files */
    const mt_log *log;
    mt_stop stop;
} folder_source;

static mt_status path_of(const folder_source *own, size_t row, char path[MT_PATH_MAX],
                         mt_error *err)
{
    return mt_path(path, err, "%s/%s", own->source.path, own->source.names.items[row]);
}

static void advise(const folder_source *own, size_t row,
                   void (*advice)(const mt_paged_file *, uint64_t, uint64_t))
{
    char path[MT_PATH_MAX];
    mt_paged_file file;
    mt_error told_by_the_read;
    if (path_of(own, row, path, &told_by_the_read) != MT_OK) return;
    if (mt_paged_open(&file, path, &told_by_the_read) == MT_OK) advice(&file, 0, file.size);
    mt_paged_close(&file);
}

static void expect(const mt_feature_source *source, size_t row)
{
    advise((const folder_source *)source, row, mt_paged_expect);
}

static mt_status load_array(const folder_source *own, const char *path, bool whole, mt_npy *npy,
                            mt_error *err)
{
    if (!mt_ends_with(path, ".npz")) return mt_npy_read(path, (mt_stop){0}, npy, err);
    mt_zip zip;
    bool found = true;
    mt_status status = mt_zip_open(&zip, path, err);
    if (status == MT_OK)
        status = whole ? mt_npz_read(&zip, own->array, (mt_stop){0}, npy, &found, err)
                       : mt_npz_describe(&zip, own->array, npy, &found, err);
    mt_zip_close(&zip);
    if (status != MT_OK || found) return status;
    return mt_fail(err, MT_ERR_INPUT, "%s: it has no array %.100s, as the folder's first file has",
                   path, own->array);
}

/* Without `out`, only the header is read. */
static mt_status load(const folder_source *own, size_t row, mt_feature_shape *shape,
                      mt_feature_buffer *scratch, float *out, mt_error *err)
{
    char path[MT_PATH_MAX];
    mt_npy npy = {0};
    mt_row_format format;
    MT_TRY(path_of(own, row, path, err));
    mt_activity_item(path);
    mt_status status = load_array(own, path, out != NULL, &npy, err);
    if (status == MT_OK)
        status = mt_row_format_of(path, &npy.array.layout, own->layout, &format, err);
    if (status == MT_OK) {
        const mt_feature_shape found = mt_row_shape(&format);
        if (!shape->channels) *shape = found;
        if (!mt_same_feature_shape(found, *shape))
            status =
                mt_fail(err, MT_ERR_INPUT,
                        "%s: its features are %dx%dx%d, but those of %.300s are %dx%dx%d", path,
                        found.height, found.width, found.channels, own->source.names.items[0],
                        shape->height, shape->width, shape->channels);
    }
    if (status == MT_OK && out) status = mt_row_decode(&format, npy.array.data, scratch, out, err);
    mt_npy_free(&npy);
    if (own->ends[row] > own->source.kept_bytes) advise(own, row, mt_paged_drop);
    return status;
}

static mt_status read_row(const mt_feature_source *source, size_t row, mt_feature_scratch *scratch,
                          float *out, mt_error *err)
{
    mt_feature_shape shape = source->shape;
    return load((const folder_source *)source, row, &shape, &scratch->floats, out, err);
}

static void report_progress(const folder_source *own, size_t done)
{
    mt_log_progress(own->log, "check features", (double)done, (double)own->source.names.count, "");
}

static mt_status check_file(void *source, size_t row, int thread, mt_error *err)
{
    const folder_source *own = source;
    mt_feature_shape shape = own->source.shape;
    MT_TRY(mt_poll(own->stop, err));
    if (thread == 0) report_progress(own, row);
    return load(own, row, &shape, NULL, NULL, err);
}

/* Only now is it known which files may stay in memory after their check. */
static mt_status check_files(mt_feature_source *source, mt_error *err)
{
    folder_source *own = (folder_source *)source;
    report_progress(own, 0);
    MT_TRY(mt_parallel_for(source->names.count, CHECKING_THREADS, check_file, own, err));
    report_progress(own, source->names.count);
    return MT_OK;
}

static void close_folder(mt_feature_source *source)
{
    free(((folder_source *)source)->ends);
    free(((folder_source *)source)->array);
}

static bool is_numpy_name(const char *name)
{
    return mt_ends_with(name, ".npz") || mt_ends_with(name, ".npy");
}

static mt_status list_files(folder_source *own, mt_error *err)
{
    mt_feature_source *source = &own->source;
    mt_names *names = &source->names;
    MT_TRY(mt_list_tree(source->path, is_numpy_name, own->stop, names, err));
    if (!names->count)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: the folder has no .npz or .npy files; for another kind, name the file",
                       source->path);
    if (!(own->ends = mt_alloc(names->count, sizeof *own->ends, err))) return MT_ERR_MEMORY;
    for (size_t i = 0, prefix = strlen(source->path) + 1; i < names->count; i++) {
        struct stat info;
        char *path = names->items[i];
        MT_TRY(mt_poll(own->stop, err));
        if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
            return mt_fail(err, MT_ERR_INPUT, "%s: is not a regular file, or a link to one", path);
        own->ends[i] = source->bytes += mt_round_up((size_t)info.st_size, (size_t)getpagesize());
        memmove(path, path + prefix, strlen(path + prefix) + 1);
    }
    return MT_OK;
}

static mt_status choose_array(folder_source *own, const mt_feature_opening *opening, mt_error *err)
{
    const mt_names *files = &own->source.names;
    size_t first = 0;
    while (first < files->count && !mt_ends_with(files->items[first], ".npz"))
        first++;
    if (first == files->count) return MT_OK;

    char path[MT_PATH_MAX];
    MT_TRY(path_of(own, first, path, err));
    mt_zip zip;
    mt_names arrays = {0};
    const char *chosen;
    mt_status status = mt_zip_open(&zip, path, err);
    if (status == MT_OK) status = mt_npz_names(&zip, &arrays, err);
    if (status == MT_OK) status = mt_choose_array(opening, path, &arrays, &chosen, err);
    if (status == MT_OK && !(own->array = mt_strdup(chosen, err))) status = MT_ERR_MEMORY;
    mt_names_free(&arrays);
    mt_zip_close(&zip);
    return status;
}

mt_status mt_open_feature_folder(const mt_feature_opening *opening, mt_feature_source **out,
                                 mt_error *err)
{
    static const mt_feature_reader reader = {expect, read_row, check_files, close_folder};
    folder_source *own = mt_feature_source_create(sizeof *own, &reader, opening->path, err);
    if (!own) return MT_ERR_MEMORY;
    *out = &own->source;
    mt_drop_last_slashes(own->source.path);
    own->layout = opening->data->features_layout;
    own->log = opening->request->log;
    own->stop = opening->request->stop;
    MT_TRY(list_files(own, err));
    MT_TRY(choose_array(own, opening, err));
    return load(own, 0, &own->source.shape, NULL, NULL, err);
}
