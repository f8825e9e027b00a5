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

static mt_status run_file(mt_predictor *p, mt_lane *lane, const char *path,
                          mt_prediction *prediction, mt_error *err)
{
    mt_image_header header;
    mt_activity_item(path);
    MT_TRY(mt_image_probe(path, &header, err));
    const mt_size size = mt_image_upright_size(&header);
    MT_TRY(mt_predictor_load(p, lane, path, size, err));
    return mt_predictor_detect(p, lane, size, prediction, err);
}

mt_status mt_predictor_run_file(mt_predictor *predictor, const char *path,
                                mt_prediction *prediction, mt_error *err)
{
    *prediction = (mt_prediction){0};
    begin_call(predictor);
    mt_lane *lane = mt_predictor_take_lane(predictor);
    const mt_status status = run_file(predictor, lane, path, prediction, err);
    mt_predictor_leave_lane(predictor, lane);
    end_call(predictor);
    return status;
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

mt_status mt_predictor_run_rgb(mt_predictor *predictor, const uint8_t *pixels, int width,
                               int height, size_t stride, mt_prediction *prediction, mt_error *err)
{
    const mt_size size = {width, height};
    *prediction = (mt_prediction){0};
    begin_call(predictor);
    mt_lane *lane = mt_predictor_take_lane(predictor);
    mt_status status = copy_pixels(pixels, size, stride, &lane->workspace.image, err);
    if (status == MT_OK) status = mt_predictor_detect(predictor, lane, size, prediction, err);
    mt_predictor_leave_lane(predictor, lane);
    end_call(predictor);
    return status;
}
