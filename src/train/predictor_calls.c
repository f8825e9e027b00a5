/* The public calls of a predictor. A caller is on the watchdog's board only during its call. */
#include "train/predictor.h"

#include "base/activity.h"

#include <stdlib.h>

static void begin_call(mt_predictor *p)
{
    mt_activity_join(p->board, "caller");
    p->calls++;
}

static void end_call(mt_predictor *p)
{
    p->calls--;
    mt_activity_leave();
}

mt_status mt_predictor_open(const mt_predictor_options *options, mt_predictor **predictor,
                            mt_error *err)
{
    mt_predictor *p;
    *predictor = NULL;
    mt_status status = mt_predictor_create(&options->job, NULL, options->threshold, &p, err);
    if (status == MT_OK)
        status = mt_predictor_start(p, 1, mt_loader_bounding_shape(&p->session->config), err);
    if (status != MT_OK) {
        mt_job_fail(&options->job, NULL, err);
        mt_predictor_free(p);
        return status;
    }
    end_call(p);
    *predictor = p;
    return MT_OK;
}

void mt_predictor_close(mt_predictor *predictor)
{
    if (predictor) begin_call(predictor);
    mt_predictor_free(predictor);
}

double mt_predictor_threshold(const mt_predictor *predictor)
{
    return predictor->threshold;
}

void mt_prediction_free(mt_prediction *prediction)
{
    free(prediction->objects);
    *prediction = (mt_prediction){0};
}

mt_status mt_prediction_mask(const mt_prediction *prediction, size_t index, uint8_t *bitmap,
                             mt_error *err)
{
    if (index >= prediction->count)
        return mt_fail(err, MT_ERR_INPUT, "there is no object %zu: the prediction has %zu", index,
                       prediction->count);
    const char *string = prediction->objects[index].mask;
    if (!string) return mt_fail(err, MT_ERR_INPUT, "this model gives no masks");
    mt_rle mask = {0};
    const mt_status status = mt_rle_from_string(&mask, string, strlen(string), prediction->width,
                                                prediction->height, err);
    if (status == MT_OK) mt_rle_to_bitmap(&mask, bitmap);
    mt_rle_free(&mask);
    return status;
}

static mt_status load_file(const mt_predictor *p, mt_lane *lane, const char *path, mt_size *size,
                           mt_error *err)
{
    mt_image_header header;
    mt_activity_item(path);
    MT_TRY(mt_image_probe(path, &header, err));
    *size = mt_image_upright_size(&header);
    return mt_predictor_load(p, lane, path, *size, err);
}

static mt_status copy_pixels(const uint8_t *pixels, mt_size size, size_t stride, mt_image *image,
                             mt_error *err)
{
    if (!pixels || size.width < 1 || size.height < 1 ||
        (int64_t)size.width * size.height > MT_IMAGE_MAX_PIXELS)
        return mt_fail(err, MT_ERR_INPUT, "the image is %dx%d%s; it needs 1 to %d pixels",
                       size.width, size.height, pixels ? "" : " at NULL", MT_IMAGE_MAX_PIXELS);
    const size_t row = (size_t)size.width * 3;
    if (stride && stride < row)
        return mt_fail(err, MT_ERR_INPUT, "the stride is %zu bytes, but a row of %d pixels has %zu",
                       stride, size.width, row);
    MT_TRY(mt_image_reshape(image, size.width, size.height, err));
    for (size_t y = 0; y < (size_t)size.height; y++)
        memcpy(image->pixels + y * row, pixels + y * (stride ? stride : row), row);
    return MT_OK;
}

static mt_status check_proposals(const mt_predictor *p, const mt_predictor_input *input,
                                 mt_error *err)
{
    const bool needed = p->session->model.needs.test_proposals;
    if (needed == (input->proposals != NULL)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   needed ? "this model has no RPN, so give mt_predictor_run the image's proposals"
                          : "this model makes its own proposals, and takes none");
}

static mt_status run_in_lane(mt_predictor *p, mt_lane *lane, const mt_predictor_input *input,
                             mt_prediction *prediction, mt_error *err)
{
    mt_size size = {input->width, input->height};
    const mt_given_boxes proposals = {input->proposals, input->proposal_count};
    if (input->path)
        MT_TRY(load_file(p, lane, input->path, &size, err));
    else
        MT_TRY(copy_pixels(input->pixels, size, input->stride, &lane->workspace.image, err));
    return mt_predictor_detect(p, lane, size, proposals, prediction, err);
}

mt_status mt_predictor_run(mt_predictor *predictor, const mt_predictor_input *input,
                           mt_prediction *prediction, mt_error *err)
{
    *prediction = (mt_prediction){0};
    MT_TRY(check_proposals(predictor, input, err));
    begin_call(predictor);
    mt_lane *lane = mt_predictor_take_lane(predictor);
    const mt_status status = run_in_lane(predictor, lane, input, prediction, err);
    mt_predictor_leave_lane(predictor, lane);
    end_call(predictor);
    return status;
}

mt_status mt_predictor_run_file(mt_predictor *predictor, const char *path,
                                mt_prediction *prediction, mt_error *err)
{
    return mt_predictor_run(predictor, &(mt_predictor_input){.path = path}, prediction, err);
}

mt_status mt_predictor_run_rgb(mt_predictor *predictor, const uint8_t *pixels, int width,
                               int height, size_t stride, mt_prediction *prediction, mt_error *err)
{
    const mt_predictor_input input = {
        .pixels = pixels, .width = width, .height = height, .stride = stride};
    return mt_predictor_run(predictor, &input, prediction, err);
}
