#include "data/unread_format.h"

#include "base/json.h"
#include "data/names.h"

enum { JSON_FILES = 4, JSON_KEYS = 200 }; /* that are looked at, in a folder and in a file */

static const char *const archives[] = {".zip",    ".tar",     ".tar.gz", ".tgz",
                                       ".tar.xz", ".tar.bz2", ".7z",     ".rar"};

static const struct {
    const char *suffix, *format;
} by_name[] = {
    {".tfrecord", "TFRecord"}, {".tfrecords", "TFRecord"},
    {".record", "TFRecord"},   {".parquet", "Parquet"},
    {".arrow", "Arrow"},       {".jsonl", "JSON Lines"},
    {".ndjson", "JSON Lines"}, {".manifest", "a SageMaker manifest"},
    {".mat", "MATLAB data"},   {"_annotations.txt", "Roboflow's text for Keras or PyTorch YOLO"}};

/* A key at its depth, in JSON whose root is a list or an object. */
static const struct {
    bool in_list;
    int depth;
    const char *key, *format;
} by_key[] = {{false, 1, "shapes", "LabelMe JSON"},
              {false, 1, "items", "Datumaro's own JSON"},
              {false, 1, "_via_img_metadata", "VGG Image Annotator JSON"},
              {false, 2, "regions", "VGG Image Annotator JSON"},
              {false, 3, "classTitle", "Supervisely JSON"},
              {false, 1, "asset", "VoTT JSON"},
              {true, 4, "result", "Label Studio's own JSON"},
              {true, 2, "annotation_id", "Label Studio's own JSON"},
              {true, 4, "coordinates", "Create ML JSON"},
              {true, 4, "box2d", "BDD100K JSON"}};

typedef struct {
    bool in_list;
    int keys;
    const char *format;
} json_sniffer;

static mt_status sniff(void *context, mt_json_event *event, mt_error *err)
{
    json_sniffer *s = context;
    if (event->depth == 0) s->in_list = event->kind == MT_JSON_ARRAY_BEGIN;
    if (event->kind != MT_JSON_KEY) return MT_OK;
    for (size_t i = 0; i < MT_COUNT(by_key); i++)
        if (by_key[i].in_list == s->in_list && by_key[i].depth == event->depth &&
            mt_json_equals(event, by_key[i].key))
            s->format = by_key[i].format;
    const bool is_coco = event->depth == 1 &&
                         (mt_json_equals(event, "images") || mt_json_equals(event, "annotations"));
    event->skip =
        event->depth == 1 && (mt_json_equals(event, "categories") || mt_json_equals(event, "info"));
    return s->format || is_coco || ++s->keys > JSON_KEYS ? mt_fail(err, MT_ERR_INPUT, "seen enough")
                                                         : MT_OK;
}

mt_status mt_refuse_archive(const char *path, mt_error *err)
{
    for (size_t i = 0; i < MT_COUNT(archives); i++)
        if (mt_ends_with(path, archives[i]))
            return mt_fail(err, MT_ERR_INPUT, "%s: is an archive; unpack it and give the folder",
                           path);
    return MT_OK;
}

static mt_status refuse_file(const char *path, mt_stop stop, mt_error *err)
{
    MT_TRY(mt_refuse_archive(path, err));
    if (mt_ends_with(path, ".xlsx") || mt_ends_with(path, ".xls") || mt_ends_with(path, ".ods"))
        return mt_fail(err, MT_ERR_INPUT, "%s: is a spreadsheet; save it as CSV", path);
    json_sniffer sniffer = {0};
    for (size_t i = 0; i < MT_COUNT(by_name); i++)
        if (mt_ends_with(path, by_name[i].suffix)) sniffer.format = by_name[i].format;
    if (mt_ends_with(path, ".json")) {
        const mt_status status = mt_json_parse_file(path, stop, sniff, &sniffer, err);
        if (status != MT_ERR_INPUT) MT_TRY(status);
    }
    if (!sniffer.format) return MT_OK;
    return mt_fail(
        err, MT_ERR_INPUT,
        "%s: is %s, which mtrain does not read; export the labels as COCO, Pascal VOC or YOLO",
        path, sniffer.format);
}

static mt_status refuse_in_folder(const char *folder, int depth, mt_stop stop, mt_error *err)
{
    mt_names files = {0}, children = {0};
    char path[MT_PATH_MAX];
    mt_status status = mt_list_if_allowed(folder, stop, &files, err);
    for (size_t i = 0, json = 0; i < files.count && status == MT_OK; i++) {
        if (mt_ends_with(files.items[i], ".json") && json++ >= JSON_FILES) continue;
        status = mt_path(path, err, "%s/%s", folder, files.items[i]);
        if (status == MT_OK) status = refuse_file(path, stop, err);
    }
    if (status == MT_OK && depth && files.count)
        status = mt_list_folder(folder, NULL, stop, &children, err);
    for (size_t i = 0; i < children.count && status == MT_OK; i++) {
        status = mt_path(path, err, "%s/%s", folder, children.items[i]);
        if (status == MT_OK) status = refuse_in_folder(path, depth - 1, stop, err);
    }
    mt_names_free(&children);
    mt_names_free(&files);
    return status;
}

mt_status mt_refuse_unread_format(const char *path, mt_stop stop, mt_error *err)
{
    return mt_is_folder(path) ? refuse_in_folder(path, 1, stop, err) : refuse_file(path, stop, err);
}
