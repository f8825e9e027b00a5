#include "data/coco_writer.h"

#include "base/poll.h"
#include "base/text.h"
#include "data/folders.h"
#include "data/packed_mask.h"

#include <inttypes.h>
#include <string.h>

enum { FORMAT_VERSION = 1, BUFFER_BYTES = 1 << 20 };

typedef struct {
    const mt_store *store;
    mt_stop stop;
    mt_writer file;
    mt_text text; /* not yet written */
    mt_polygons polygons;
} coco_writer;

static mt_status write_beyond(coco_writer *w, size_t bytes, mt_error *err)
{
    MT_TRY(mt_text_check(&w->text, err));
    if (w->text.length <= bytes) return MT_OK;
    MT_TRY(mt_poll(w->stop, err));
    MT_TRY(mt_writer_write(&w->file, w->text.data, w->text.length, err));
    w->text.length = 0;
    return MT_OK;
}

static mt_status begin_record(coco_writer *w, size_t index, int64_t id, mt_error *err)
{
    MT_TRY(write_beyond(w, BUFFER_BYTES, err));
    mt_text_printf(&w->text, "%s\n{\"id\": %" PRId64, index ? "," : "", id);
    return MT_OK;
}

static mt_status write_classes(coco_writer *w, mt_error *err)
{
    for (size_t i = 0; i < w->store->class_count; i++) {
        MT_TRY(begin_record(w, i, w->store->classes[i].id, err));
        mt_text_printf(&w->text, ", \"name\": ");
        mt_text_json_string(&w->text, w->store->classes[i].name);
        mt_text_printf(&w->text, "}");
    }
    return MT_OK;
}

static mt_status write_images(coco_writer *w, mt_error *err)
{
    for (size_t i = 0; i < w->store->image_count; i++) {
        const mt_image_record *image = &w->store->images[i];
        MT_TRY(begin_record(w, i, image->id, err));
        mt_text_printf(&w->text, ", \"file_name\": ");
        mt_text_json_string(&w->text, mt_store_file_name(w->store, i));
        mt_text_printf(&w->text, ", \"width\": %d, \"height\": %d, \"split\": ", image->width,
                       image->height);
        mt_text_json_string(&w->text, mt_store_split_of(w->store, i));
        mt_text_printf(&w->text, "}");
    }
    return MT_OK;
}

static mt_status write_mask(coco_writer *w, const mt_image_record *image, const char *packed,
                            mt_error *err)
{
    mt_text_printf(&w->text, ", \"segmentation\": ");
    const mt_packed_runs runs = packed ? mt_unpack_runs(packed) : (mt_packed_runs){0};
    if (runs.string) {
        mt_rle_json(&w->text, runs.string, runs.width, runs.height);
        return MT_OK;
    }
    mt_polygons *p = &w->polygons;
    mt_polygons_clear(p);
    if (packed) MT_TRY(mt_unpack_polygons(packed, image->width, image->height, p, err));
    mt_text_append(&w->text, "[", 1);
    for (size_t i = 0, at = 0; i < p->count; i++) {
        for (const char *gap = i ? ",[" : "["; at < p->ends[i]; at++, gap = ",") {
            mt_text_append(&w->text, gap, strlen(gap));
            mt_text_json_number(&w->text, p->numbers[at]);
        }
        mt_text_append(&w->text, "]", 1);
    }
    mt_text_append(&w->text, "]", 1);
    return MT_OK;
}

static mt_status write_objects(coco_writer *w, const mt_image_record *image, mt_error *err)
{
    for (size_t i = image->first_object; i < image->first_object + image->object_count; i++) {
        const mt_object *object = &w->store->objects[i];
        MT_TRY(begin_record(w, i, (int64_t)i + 1, err));
        mt_text_printf(&w->text, ", \"image_id\": %" PRId64 ", \"category_id\": %" PRId64,
                       image->id, w->store->classes[object->class_index].id);
        for (int side = 0; side < 4; side++) {
            mt_text_printf(&w->text, side ? ", " : ", \"bbox\": [");
            mt_text_json_number(&w->text, object->box[side]);
        }
        mt_text_printf(&w->text, "], \"area\": ");
        mt_text_json_number(&w->text, object->area);
        mt_text_printf(&w->text, ", \"iscrowd\": %d", object->crowd);
        if (w->store->mask_places)
            MT_TRY(write_mask(w, image, mt_store_packed_mask(w->store, i), err));
        mt_text_append(&w->text, "}", 1);
    }
    return MT_OK;
}

static mt_status write_all(coco_writer *w, const char *image_folder, mt_error *err)
{
    mt_text_printf(&w->text,
                   "{\"info\": {\"description\": \"Written by mtrain convert\", "
                   "\"mtrain_format\": %d},\n\"licenses\": [],\n\"image_folder\": ",
                   FORMAT_VERSION);
    mt_text_json_string(&w->text, image_folder);
    mt_text_printf(&w->text, ",\n\"categories\": [");
    MT_TRY(write_classes(w, err));
    mt_text_printf(&w->text, "],\n\"images\": [");
    MT_TRY(write_images(w, err));
    mt_text_printf(&w->text, "],\n\"annotations\": [");
    for (size_t i = 0; i < w->store->image_count; i++)
        MT_TRY(write_objects(w, &w->store->images[i], err));
    mt_text_printf(&w->text, "]}\n");
    return write_beyond(w, 0, err);
}

mt_status mt_coco_write(const mt_store *store, const char *path, mt_stop stop, mt_error *err)
{
    char folder[MT_PATH_MAX], image_folder[MT_PATH_MAX];
    mt_path_parent(folder, path);
    MT_TRY(mt_relative_folder(folder, store->image_folder, image_folder, err));
    coco_writer w = {.store = store, .stop = stop};
    MT_TRY(mt_writer_open(&w.file, path, err));
    const mt_status status = mt_writer_close(&w.file, write_all(&w, image_folder, err), err);
    mt_text_free(&w.text);
    mt_polygons_free(&w.polygons);
    return status;
}
