#include "models/model.h"

#include "models/parts.h"

static mt_detector_fn *const detectors[] = {[MT_DETECTOR_FASTER_RCNN] = mt_faster_rcnn};

mt_dtype mt_precision_dtype(mt_precision precision)
{
    return precision == MT_PRECISION_BF16   ? MT_BF16
           : precision == MT_PRECISION_FP16 ? MT_F16
                                            : MT_F32;
}

mt_model_needs mt_model_needs_of(const mt_config *config)
{
    (void)config;
    return (mt_model_needs){0};
}

mt_model_gives mt_model_gives_of(const mt_config *config)
{
    (void)config;
    return (mt_model_gives){.detections = true, .proposals = true};
}

static mt_status new_graph(const mt_model *model, bool training, mt_graph **out, mt_error *err)
{
    mt_graph_options options = model->options;
    options.training = training;
    return mt_graph_create(&options, &model->params, out, err);
}

static void add_detector(const mt_model *model, mt_graph *g, mt_batch_shape shape)
{
    const mt_inputs in = mt_batch_inputs(g, shape);
    detectors[model->config->model.type](g, model->config, model->classes + 1, &in);
}

static mt_status finish(mt_graph **graph, mt_error *err)
{
    const mt_status status = mt_graph_check(*graph, err);
    if (status != MT_OK) {
        mt_graph_free(*graph);
        *graph = NULL;
    }
    return status;
}

mt_status mt_model_create(mt_model *model, const mt_config *config, int classes, int image_channels,
                          mt_error *err)
{
    const mt_train_config *train = &config->train;
    *model = (mt_model){
        .config = config,
        .classes = classes,
        .needs = mt_model_needs_of(config),
        .gives = mt_model_gives_of(config),
        .result_limit = config->roi.detections,
        .options = {.dtype = mt_precision_dtype(train->precision),
                    .sum_dtype = train->accumulate == MT_ACCUMULATE_EXACT ? MT_I64 : MT_F32,
                    .passes = train->batch / train->micro_batch,
                    .image_channels = image_channels}};

    /* Building the detector once, at any size, declares its parameters. */
    mt_graph *g;
    MT_TRY(new_graph(model, true, &g, err));
    g->declaring = &model->params;
    add_detector(model, g, (mt_batch_shape){1, 64, 64, .truth_capacity = 1});
    for (; model->loss_count < g->loss_count; model->loss_count++)
        model->loss_names[model->loss_count] = g->losses[model->loss_count].name;
    mt_params_lay_out(&model->params);

    const mt_status status = mt_graph_check(g, err);
    mt_graph_free(g);
    return status;
}

void mt_model_free(mt_model *model)
{
    mt_params_free(&model->params);
}

mt_status mt_model_graph(const mt_model *model, bool training, mt_batch_shape shape, mt_graph **out,
                         mt_error *err)
{
    MT_TRY(new_graph(model, training, out, err));
    add_detector(model, *out, shape);
    mt_graph_fuse(*out);
    if (training) mt_graph_derive_backward(*out);
    return finish(out, err);
}

mt_status mt_model_fold_graph(const mt_model *model, bool training, bool frozen, mt_graph **out,
                              mt_error *err)
{
    MT_TRY(new_graph(model, training, out, err));
    mt_fold_filters(*out, frozen);
    return finish(out, err);
}
