#include "train/predict_output.h"

#include "base/activity.h"
#include "base/memory.h"
#include "data/image_write.h"
#include "io/draw.h"

#include <inttypes.h>
#include <stdlib.h>

enum { IMAGES_VERSION = 1, JPEG_QUALITY = 90, FLUSH_BYTES = 1 << 18 };
/* Proposals crowd around each object, so that more of them, or labels, would only hide it. */
enum { MOST_DRAWN_PROPOSALS = 20 };

static mt_status open_list(mt_growing_list *list, const char *folder, const char *name,
                           const char *start, mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/%s", folder, name));
    MT_TRY(mt_check_writable(path, err));
    MT_TRY(mt_writer_open(&list->writer, path, err));
    list->open = true;
    mt_text_printf(&list->pending, "%s", start);
    return MT_OK;
}

static mt_text *next_entry(mt_growing_list *list)
{
    mt_text_printf(&list->pending, list->count++ ? ",\n" : "\n");
    return &list->pending;
}

static mt_status flush_beyond(mt_growing_list *list, size_t bytes, mt_error *err)
{
    MT_TRY(mt_text_check(&list->pending, err));
    const size_t length = list->pending.length;
    if (length <= bytes) return MT_OK;
    list->pending.length = 0;
    return mt_writer_write(&list->writer, list->pending.data, length, err);
}

static mt_status close_list(mt_growing_list *list, mt_status status, mt_error *err)
{
    if (list->open) status = mt_writer_close(&list->writer, status, err);
    list->open = false;
    mt_text_free(&list->pending);
    return status;
}

mt_status mt_predict_output_open(mt_predict_output *output, const mt_predict_plan *plan,
                                 const mt_predictor *predictor, const mt_predict_options *options,
                                 mt_error *err)
{
    *output = (mt_predict_output){.folder = options->out,
                                  .plan = plan,
                                  .pictures = !options->no_pictures,
                                  .of_proposals = !predictor->session->model.gives.detections};
    if (mt_make_folders(output->folder, err) != MT_OK) return err->status = MT_ERR_INPUT;
    MT_TRY(open_list(&output->results, output->folder, MT_RESULTS_NAME, "[", err));
    MT_TRY(open_list(&output->images, output->folder, MT_IMAGES_NAME, "{\"images\":[", err));
    if (!output->pictures || output->of_proposals) return MT_OK;
    return mt_font_open(&options->job.log, &output->font, err);
}

/* The best lie on top. */
static mt_status draw_masks(const mt_prediction *prediction, mt_image *picture, mt_error *err)
{
    mt_rle mask = {0};
    mt_status status = MT_OK;
    for (size_t i = prediction->count; i-- > 0 && status == MT_OK;) {
        const mt_detected_object *o = &prediction->objects[i];
        if (!o->mask) continue;
        status = mt_rle_from_string(&mask, o->mask, strlen(o->mask), prediction->width,
                                    prediction->height, err);
        if (status == MT_OK)
            status = mt_draw_mask(picture, &mask, mt_class_colour((size_t)o->class_index), err);
    }
    mt_rle_free(&mask);
    return status;
}

static mt_status draw(const mt_predict_output *output, const mt_prediction *prediction,
                      mt_image *picture, mt_error *err)
{
    const size_t most = output->of_proposals ? MOST_DRAWN_PROPOSALS : SIZE_MAX;
    const size_t count = prediction->count < most ? prediction->count : most;
    MT_TRY(draw_masks(prediction, picture, err));
    mt_drawn_box *boxes = mt_alloc(count, sizeof *boxes, err);
    if (!boxes) return MT_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const mt_detected_object *o = &prediction->objects[i];
        boxes[i] = (mt_drawn_box){o->x1,
                                  o->y1,
                                  o->x2,
                                  o->y2,
                                  mt_class_colour((size_t)o->class_index),
                                  .label = o->class_name,
                                  .score = o->score};
    }
    const mt_status status = mt_draw_boxes(picture, boxes, count, output->font, err);
    free(boxes);
    return status;
}

mt_status mt_predict_output_picture(const mt_predict_output *output, const mt_planned_image *image,
                                    const mt_prediction *prediction, mt_image *picture,
                                    mt_error *err)
{
    char path[MT_PATH_MAX], folder[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/%s", output->folder, image->picture));
    mt_activity_phase("write picture");
    mt_activity_item(path);
    mt_path_parent(folder, path);
    if (!mt_is_folder(folder)) MT_TRY(mt_make_folders(folder, err));
    MT_TRY(draw(output, prediction, picture, err));

    mt_text file = {0};
    mt_status status = mt_ends_with(path, ".png")
                           ? mt_image_encode_png(picture, &file, err)
                           : mt_image_encode_jpeg(picture, JPEG_QUALITY, &file, err);
    if (status == MT_OK) status = mt_write_file(path, file.data, file.length, err);
    mt_text_free(&file);
    return status;
}

static void add_text(mt_text *json, const char *before, const char *text)
{
    mt_text_printf(json, "%s", before);
    mt_text_json_string(json, text);
}

static void add_number(mt_text *json, const char *before, double number)
{
    mt_text_printf(json, "%s", before);
    mt_text_json_number(json, number);
}

mt_status mt_predict_output_add(mt_predict_output *output, const mt_planned_image *image,
                                const mt_prediction *prediction, mt_error *err)
{
    for (size_t i = 0; i < prediction->count; i++) {
        const mt_detected_object *o = &prediction->objects[i];
        mt_text *json = next_entry(&output->results);
        mt_text_printf(json, "{\"image_id\":%" PRId64 ",\"category_id\":%" PRId64, image->id,
                       output->plan->classes[o->class_index].id);
        add_number(json, ",\"bbox\":[", o->x1);
        add_number(json, ",", o->y1);
        add_number(json, ",", o->x2 - o->x1);
        add_number(json, ",", o->y2 - o->y1);
        add_number(json, "],\"score\":", o->score);
        add_text(json, ",\"file_name\":", image->name);
        add_text(json, ",\"category_name\":", o->class_name);
        if (o->mask) {
            mt_text_printf(json, ",\"segmentation\":");
            mt_rle_json(json, o->mask, prediction->width, prediction->height);
        }
        mt_text_printf(json, "}");
    }
    mt_text *json = next_entry(&output->images);
    mt_text_printf(json, "{\"id\":%" PRId64, image->id);
    add_text(json, ",\"file_name\":", image->name);
    mt_text_printf(json, ",\"width\":%d,\"height\":%d,\"detections\":%zu", prediction->width,
                   prediction->height, prediction->count);
    if (output->pictures) add_text(json, ",\"picture\":", image->picture);
    mt_text_printf(json, "}");
    MT_TRY(flush_beyond(&output->results, FLUSH_BYTES, err));
    return flush_beyond(&output->images, FLUSH_BYTES, err);
}

/* With these, images.json is a COCO annotation file that has no annotations. */
static void end_images(const mt_predict_plan *plan, const mt_predictor *predictor, bool stopped,
                       mt_text *json)
{
    mt_text_printf(json, "\n],\n\"unreadable\":[");
    for (size_t i = 0; i < plan->causes.count; i++) {
        add_text(json, i ? ",\n{\"file_name\":" : "\n{\"file_name\":", plan->unreadable.items[i]);
        add_text(json, ",\"error\":", plan->causes.items[i]);
        mt_text_printf(json, "}");
    }
    mt_text_printf(json, "],\n\"categories\":[");
    for (size_t i = 0; i < predictor->class_count; i++) {
        mt_text_printf(json, "%s\n{\"id\":%" PRId64, i ? "," : "", plan->classes[i].id);
        add_text(json, ",\"name\":", plan->classes[i].name);
        mt_text_printf(json, "}");
    }
    mt_text_printf(json, "],\n\"annotations\":[],\n\"info\":{\"version\":%d", IMAGES_VERSION);
    add_number(json, ",\"threshold\":", predictor->threshold);
    mt_text_printf(json, ",\"stopped\":%s}}\n", stopped ? "true" : "false");
}

mt_status mt_predict_output_commit(mt_predict_output *output, const mt_predictor *predictor,
                                   bool stopped, mt_error *err)
{
    mt_text_printf(&output->results.pending, "\n]\n");
    end_images(output->plan, predictor, stopped, &output->images.pending);
    MT_TRY(flush_beyond(&output->results, 0, err));
    MT_TRY(flush_beyond(&output->images, 0, err));
    return close_list(&output->images, close_list(&output->results, MT_OK, err), err);
}

void mt_predict_output_close(mt_predict_output *output)
{
    mt_error ignored;
    close_list(&output->results, MT_STOPPED, &ignored);
    close_list(&output->images, MT_STOPPED, &ignored);
    mt_font_close(output->font);
}
