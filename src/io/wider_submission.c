#include "io/wider_submission.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/lines.h"
#include "data/names.h"
#include "data/number.h"
#include "data/store_builder.h"
#include "io/wider_names.h"

#include <stdlib.h>

enum { COLUMNS = 5 };

typedef struct {
    const mt_store *truth;
    mt_wider_index index;
    const char **sources; /* each image's file */
    mt_results_file *file;
    size_t capacity;
} reader;

static mt_status parse_row(char *line, mt_detection *d, mt_error *err)
{
    char *words[COLUMNS];
    const size_t count = mt_split_words(line, " \t,", words, COLUMNS);
    if (count < COLUMNS)
        return mt_fail(err, MT_ERR_INPUT, "the row has %zu of x, y, width, height, score", count);
    for (int i = 0; i < COLUMNS; i++)
        if (!mt_parse_number(words[i], '.', i < 4 ? &d->box[i] : &d->score))
            return mt_fail(err, MT_ERR_INPUT, "\"%.60s\" is not a number", words[i]);
    return MT_OK;
}

static mt_status parse_lines(reader *r, mt_lines *lines, uint32_t image, mt_error *err)
{
    mt_results_file *file = r->file;
    const char *counted = mt_lines_next(lines) ? mt_lines_next(lines) : NULL;
    int64_t announced, rows = 0;
    if (!counted || !mt_parse_whole(counted, MT_MAX_OBJECTS, &announced))
        return mt_fail(err, MT_ERR_INPUT, "expected the image's name, then the number of faces");
    for (char *line; (line = mt_lines_next(lines));) {
        mt_detection d = {.image = image};
        MT_TRY(parse_row(line, &d, err));
        if (!announced && !d.box[2] && !d.box[3]) continue; /* as in the lists of labels */
        MT_TRY(mt_reserve(&file->detections, &r->capacity, file->results.count + 1, sizeof d, err));
        file->detections[file->results.count++] = d;
        rows++;
    }
    if (rows == announced) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "the count of faces is %lld, but the rows are %lld",
                   (long long)announced, (long long)rows);
}

static mt_status read_image(reader *r, const char *path, mt_error *err)
{
    const ptrdiff_t image = mt_wider_index_find(&r->index, mt_wider_name_of(path));
    if (image < 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: split %s has no image of that name", path,
                       r->truth->split);
    if (r->sources[image])
        return mt_fail(err, MT_ERR_INPUT, "%s and %s are of one image", r->sources[image], path);
    r->sources[image] = path;

    mt_lines lines = {0};
    mt_status status = mt_lines_open(&lines, path, MT_MAX_SUBMISSION_FILE_BYTES, err);
    if (status == MT_OK && (status = parse_lines(r, &lines, (uint32_t)image, err)) == MT_ERR_INPUT)
        mt_error_prefix(err, "%s:%zu", path, lines.number);
    mt_lines_free(&lines);
    return status;
}

static bool is_text_file(const char *name)
{
    return mt_ends_with(name, ".txt");
}

static mt_status read_all(reader *r, const char *folder, mt_names *paths, const mt_log *log,
                          mt_error *err)
{
    const mt_store *truth = r->truth;
    MT_TRY(mt_wider_index_make(truth, &r->index, err));
    if (!(r->sources = mt_alloc(truth->image_count, sizeof *r->sources, err))) return MT_ERR_MEMORY;
    MT_TRY(mt_list_tree(folder, is_text_file, (mt_stop){0}, paths, err));
    if (!paths->count)
        return mt_fail(err, MT_ERR_INPUT, "%s: it has no files such as EVENT/IMAGE.txt", folder);
    for (size_t i = 0; i < paths->count; i++)
        MT_TRY(read_image(r, paths->items[i], err));
    if (paths->count < truth->image_count)
        mt_warn(log,
                "%s: %zu of the %zu images of split %s have no file, so their faces are missed",
                folder, truth->image_count - paths->count, truth->image_count, truth->split);
    return MT_OK;
}

mt_status mt_wider_submission_read(const char *folder, const mt_store *truth, const mt_log *log,
                                   mt_results_file *file, mt_error *err)
{
    *file = (mt_results_file){0};
    reader r = {truth, .file = file};
    mt_names paths = {0};
    const mt_status status = read_all(&r, folder, &paths, log, err);
    file->results.detections = file->detections;
    mt_names_free(&paths);
    free(r.sources);
    mt_wider_index_free(&r.index);
    return status;
}

mt_status mt_wider_submission_prepare(const char *folder, const mt_store *truth, mt_error *err)
{
    mt_wider_index index;
    const mt_status status = mt_wider_index_make(truth, &index, err);
    mt_wider_index_free(&index);
    MT_TRY(status);
    char path[MT_PATH_MAX];
    MT_TRY(mt_make_folders(folder, err));
    MT_TRY(mt_path(path, err, "%s/submission", folder));
    return mt_check_writable(path, err);
}

static mt_status write_image(const char *folder, mt_wider_name name, const mt_detection *found,
                             size_t count, mt_text *text, mt_error *err)
{
    mt_text_printf(text, "%.*s\n%zu\n", name.stem_length, name.stem, count);
    for (size_t i = 0; i < count; i++)
        for (int column = 0; column < COLUMNS; column++) {
            mt_text_json_number(text, column < 4 ? found[i].box[column] : found[i].score);
            mt_text_append(text, column < 4 ? " " : "\n", 1);
        }
    MT_TRY(mt_text_check(text, err));
    char event[MT_PATH_MAX], path[MT_PATH_MAX];
    MT_TRY(mt_path(event, err, "%s/%.*s", folder, name.event_length, name.event));
    MT_TRY(mt_make_folders(event, err));
    MT_TRY(mt_path(path, err, "%s/%.*s.txt", event, name.stem_length, name.stem));
    return mt_write_file(path, text->data, text->length, err);
}

mt_status mt_wider_submission_write(const char *folder, const mt_store *truth,
                                    const mt_results *results, mt_stop stop, mt_error *err)
{
    for (size_t image = 0, end = 0; image < truth->image_count; image++) {
        const size_t first = end;
        while (end < results->count && results->detections[end].image == image)
            end++;
        MT_TRY(mt_poll(stop, err));
        mt_activity_advance();
        mt_text text = {0};
        const mt_status status =
            write_image(folder, mt_wider_name_of(mt_store_file_name(truth, image)),
                        results->detections + first, end - first, &text, err);
        mt_text_free(&text);
        MT_TRY(status);
    }
    return MT_OK;
}
