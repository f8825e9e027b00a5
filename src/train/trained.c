#include "train/trained.h"

#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>

/* The size that a checkpoint was evaluated at holds until the job asks for another. */
static mt_status apply_job(mt_session *session, mt_error *err)
{
    mt_config *config = &session->config;
    const mt_number_list trained = config->data.min_size, *asked = &config->data.min_size;
    const int evaluated = config->eval.min_size;
    config->eval.min_size = MT_AUTO;
    MT_TRY(mt_session_configure(session, err));
    bool resized = asked->count > 0 && asked->count != trained.count;
    for (int i = 0; i < asked->count && !resized; i++)
        resized = asked->values[i] != trained.values[i];
    if (config->eval.min_size == MT_AUTO && !resized) config->eval.min_size = evaluated;
    return MT_OK;
}

/* A checkpoint's own config comes first, so that --cfg and --set can change parts of it. */
static mt_status configure_from_checkpoint(const mt_trained *trained, mt_session *session,
                                           mt_error *err)
{
    mt_config *config = &session->config;
    if (!trained->architecture.proposes_only &&
        trained->checkpoint.class_count != (size_t)trained->architecture.classes)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: mtrain.classes names %zu classes, but the weights have %" PRId64,
                       mt_tensor_file_path(trained->file), trained->checkpoint.class_count,
                       trained->architecture.classes);
    MT_TRY(mt_checkpoint_read_config(mt_tensor_file_metadata(trained->file), &trained->checkpoint,
                                     config, err));
    config->model.frozen = 0; /* it could leave no part of another model.type to declare */
    /* These describe the machine that trained it, not this one. */
    config->train.threads = 1;
    if (config->train.precision != MT_PRECISION_FP32) config->train.precision = MT_PRECISION_AUTO;
    MT_TRY(apply_job(session, err));
    MT_TRY(mt_import_check_kind(trained, config, err));
    if (!mt_import_answers(trained)) return MT_OK;
    config->questions.words = mt_vocabulary_word_ids(&trained->vocabulary) - 1;
    return MT_OK;
}

static void describe_foreign(const mt_trained *trained, const mt_session *session)
{
    const mt_architecture *a = &trained->architecture;
    const struct {
        int64_t count;
        const char *what;
    } sizes[] = {{a->fpn_channels, "FPN channels"},
                 {a->anchors, "anchors a cell"},
                 {a->head_channels, "head channels"},
                 {a->mask_channels, "mask channels"},
                 {a->classes, "classes"}};
    char list[256] = "";
    for (size_t i = 0, at = 0; i < MT_COUNT(sizes); i++)
        if (sizes[i].count)
            at += (size_t)snprintf(list + at, sizeof list - at, ", %" PRId64 " %s", sizes[i].count,
                                   sizes[i].what);
    mt_info(session->log, "model    %s in %s's names: %s of width %" PRId64 "%s", a->title,
            trained->naming.dialect->name, a->backbone, a->width, list);
    if (!session->job->config && !a->recipe)
        mt_info(session->log,
                "         if it was not trained with the usual anchors and image sizes, set "
                "rpn.sizes, rpn.ratios, data.min_size and data.max_size");
}

/* What a checkpoint's config would say of testing: the size, and the limits of YOLO's recipe. */
static mt_status configure_darknet(const mt_trained *trained, mt_session *session, mt_error *err)
{
    const mt_darknet_file *file = mt_tensor_file_darknet(trained->file);
    if (!file) return MT_OK;
    const mt_name size = mt_name_of("%d", file->cfg.size);
    const char *const settings[][2] = {{"data.min_size", size.text},
                                       {"roi.score_threshold", "0.001"},
                                       {"roi.nms_iou", "0.6"},
                                       {"roi.detections", "300"}};
    for (size_t i = 0; i < MT_COUNT(settings); i++)
        MT_TRY(mt_config_adopt(&session->config, settings[i][0], settings[i][1],
                               mt_tensor_file_path(trained->file), NULL, err));
    return MT_OK;
}

mt_status mt_trained_open(mt_trained *trained, mt_session *session, mt_error *err)
{
    const char *source = session->job->weights;
    if (source) MT_TRY(mt_session_open_weights(session, source, trained, err));
    if (!trained->file) return mt_fail(err, MT_ERR_INPUT, "--weights must name a trained model");
    if (!trained->architecture.type && !mt_import_answers(trained))
        return mt_fail(
            err, MT_ERR_INPUT,
            "%s: it holds %s, so it detects nothing; give it as --weights to mtrain train", source,
            trained->naming.detector ? "a detector without its last layers" : "only a backbone");
    if (trained->checkpoint.config) return configure_from_checkpoint(trained, session, err);
    describe_foreign(trained, session);
    MT_TRY(mt_session_configure(session, err));
    /* A config that names a type asks for those parts of the weights. */
    if (strcmp(mt_config_origin(&session->config, "model.type"), "default") == 0)
        MT_TRY(mt_config_adopt(&session->config, "model.type", trained->architecture.type, source,
                               session->log, err));
    MT_TRY(mt_import_configure(trained, &session->config, session->log, err));
    return configure_darknet(trained, session, err);
}

mt_status mt_trained_require_boxes(const mt_trained *trained, const char *advice, mt_error *err)
{
    if (!mt_import_answers(trained)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: this model answers questions and finds no boxes; %s",
                   mt_tensor_file_path(trained->file), advice);
}

mt_status mt_trained_load(mt_trained *trained, mt_session *session, const mt_store *data,
                          mt_error *err)
{
    static const char *const sources[] = {[MT_NAMES_OF_COCO] = "COCO's",
                                          [MT_NAMES_IN_ORDER] = "the data's, in order",
                                          [MT_NAMES_BY_ID] = "the data's, with ids for labels",
                                          [MT_NAMES_ARE_NUMBERS] = "numbers from 1"};
    const bool answers = mt_import_answers(trained);
    if (!answers) MT_TRY(mt_import_name_classes(trained, data, err));
    MT_TRY(mt_session_build_model(
        session, answers ? trained->vocabulary.answers.count : trained->class_count, 0, err));
    MT_TRY(mt_import_load(trained, &session->model.params, &(mt_load_options){.log = session->log},
                          session->start.weights, err));
    if (trained->guessed)
        mt_info(session->log, "         it names no classes, so they are taken to be %s",
                sources[trained->source]);
    return MT_OK;
}

void mt_trained_close(mt_trained *trained)
{
    mt_import_close(trained);
}
