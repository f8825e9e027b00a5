/* mt_export: a trained model as an ONNX file, a state dict or Darknet's weights. */
#include "mtrain/export.h"
#include "data/dataset.h"
#include "data/names.h"
#include "io/file_set.h"
#include "io/onnx.h"
#include "io/state_dict.h"
#include "train/threshold.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    const mt_export_options *options;
    mt_job job;
    mt_session *session;
    mt_trained trained;
    mt_store *data;
    mt_export_summary summary;
} exporter;

static mt_status write_onnx(exporter *e, mt_error *err)
{
    const mt_session *session = e->session;
    const mt_batch_shape any = {.images = 1, .height = 64, .width = 64, .proposal_capacity = 1};
    mt_graph *graph;
    MT_TRY(mt_model_graph(&session->model, false, any, &graph, err));
    const mt_onnx_model model = {.config = &session->config,
                                 .graph = graph,
                                 .weights = session->start.weights,
                                 .classes = e->trained.classes,
                                 .class_count = e->trained.class_count,
                                 .threshold = e->summary.threshold,
                                 .producer_version = mt_version()};
    const mt_status status = mt_onnx_write(e->options->out, &model, session->stop, err);
    mt_graph_free(graph);
    return status;
}

static mt_status write_state_dict(exporter *e, mt_state_dict_format format, mt_error *err)
{
    const mt_session *session = e->session;
    const mt_checkpoint_info *checkpoint = &e->trained.checkpoint;
    const mt_state_dict dict = {.path = e->options->out,
                                .format = format,
                                .config = &session->config,
                                .params = &session->model.params,
                                .weights = session->start.weights,
                                .classes = e->trained.classes,
                                .class_count = e->trained.class_count,
                                .source = checkpoint->config ? checkpoint : NULL};
    mt_text python = {0};
    const mt_status status = mt_state_dict_python(&dict, &python, err);
    e->summary.python = python.data;
    return status == MT_OK ? mt_state_dict_write(&dict, session->stop, err) : status;
}

static mt_status write_pth(exporter *e, mt_error *err)
{
    return write_state_dict(e, MT_STATE_DICT_PTH, err);
}

static mt_status write_safetensors(exporter *e, mt_error *err)
{
    return write_state_dict(e, MT_STATE_DICT_SAFETENSORS, err);
}

static mt_status write_darknet(exporter *e, mt_error *err)
{
    const mt_session *session = e->session;
    const mt_darknet_model model = {&session->config, &session->model.params,
                                    session->start.weights, e->trained.classes,
                                    e->trained.class_count};
    return mt_darknet_write(e->options->out, &model, session->stop, err);
}

typedef struct {
    const char *extension;
    bool holds_threshold, needs_boxes;
    mt_status (*write)(exporter *e, mt_error *err);
} export_format;

static const export_format formats[] = {{".onnx", true, true, write_onnx},
                                        {".pth", false, false, write_pth},
                                        {".safetensors", false, false, write_safetensors},
                                        {".weights", false, true, write_darknet}};

static mt_status choose_format(const mt_export_options *options, const export_format **out,
                               mt_error *err)
{
    if (!options->out) return mt_fail(err, MT_ERR_INPUT, "export needs --out FILE");
    for (*out = formats; *out < formats + MT_COUNT(formats); ++*out) {
        if (!mt_ends_with(options->out, (*out)->extension)) continue;
        if (options->threshold == 0 || (*out)->holds_threshold) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: --threshold is for .onnx; a state dict holds no post-processing",
                       options->out);
    }
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: the name must end in .onnx, .pth, .safetensors or .weights", options->out);
}

static mt_status check_output(const char *path, const char *weights, mt_error *err)
{
    mt_file_set inputs = {0};
    const mt_status status = mt_file_set_add(&inputs, weights, 0, err);
    mt_file_set_finish(&inputs);
    const bool is_input = mt_file_set_find(&inputs, path) >= 0;
    mt_file_set_free(&inputs);
    MT_TRY(status);
    if (is_input)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: holds the weights being exported; give another --out", path);
    return mt_check_writable(path, err);
}

/* The default is only advice, so that the model still gives what evaluation does. */
static mt_status choose_threshold(exporter *e, mt_error *err)
{
    const double asked = e->options->threshold;
    if (!mt_model_gives_of(&e->session->config).detections) {
        e->summary.threshold = 0;
        if (asked <= 0) return MT_OK;
        return mt_fail(
            err, MT_ERR_INPUT,
            "an RPN alone takes no --threshold; set rpn.post_nms_test for fewer proposals");
    }
    double *lowest = &e->session->config.roi.score_threshold;
    const double evaluated = *lowest;
    MT_TRY(mt_threshold_choose(asked, &e->trained, e->session, &e->summary.threshold, err));
    *lowest = asked == 0 ? evaluated : nextafterf((float)e->summary.threshold, 0);
    return MT_OK;
}

static mt_status export_model(exporter *e, mt_error *err)
{
    const export_format *format;
    MT_TRY(choose_format(e->options, &format, err));
    MT_TRY(mt_session_create(&e->job, &e->session, err));
    mt_session *session = e->session;
    mt_config *config = &session->config;
    MT_TRY(mt_trained_open(&e->trained, session, err));
    MT_TRY(check_output(e->options->out, mt_tensor_file_path(e->trained.file), err));
    if (format->needs_boxes)
        MT_TRY(mt_trained_require_boxes(&e->trained, "export it as .pth or .safetensors", err));
    const bool answers = mt_import_answers(&e->trained);
    if (e->job.data && !answers)
        MT_TRY(mt_dataset_read_labels(&config->data, config->data.val_split, session->log,
                                      session->stop, &e->data, err));
    if (!answers) MT_TRY(mt_loader_resolve(config, e->data, err));
    e->summary.threshold = NAN;
    if (format->holds_threshold) MT_TRY(choose_threshold(e, err));

    config->train.precision = MT_PRECISION_FP32;
    MT_TRY(mt_devices_choose(&session->devices, &e->job, config, 1, err));
    MT_TRY(mt_trained_load(&e->trained, session, e->data, err));
    e->summary.format = format->extension + 1;
    e->summary.classes = (size_t)session->model.classes;
    return format->write(e, err);
}

mt_status mt_export(const mt_export_options *options, mt_export_summary *summary, mt_error *err)
{
    exporter e = {.options = options, .job = options->job};
    e.job.gpus = NULL;
    e.job.cpus = 1;
    e.job.ranks = NULL;
    const mt_status status = export_model(&e, err);
    if (status != MT_OK) mt_export_summary_free(&e.summary);
    *summary = e.summary;
    mt_trained_close(&e.trained);
    mt_store_free(e.data);
    mt_session_free(e.session);
    return status;
}

void mt_export_summary_free(mt_export_summary *summary)
{
    free(summary->python);
    *summary = (mt_export_summary){0};
}
