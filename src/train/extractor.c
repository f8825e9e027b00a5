/* Setting an extractor up, and its recipe. */
#include "train/extractor.h"

#include "base/log.h"
#include "base/memory.h"
#include "data/features_source.h"
#include "io/safetensors_checksum.h"

#include <limits.h>
#include <stdlib.h>

#define CHECKSUM_LINE "# CRC-32 of the weights: "

mt_status mt_extractor_create(mt_extractor *e, const mt_session *from, mt_error *err)
{
    mt_session *own = mt_alloc(1, sizeof *own, err);
    *e = (mt_extractor){.session = own};
    if (!own) return MT_ERR_MEMORY;
    own->job = from->job;
    own->leader = true;
    own->log = from->log;
    own->own_log = from->own_log;
    own->stop = from->stop;
    own->config = from->config;
    own->devices = from->devices;
    return MT_OK;
}

void mt_extractor_close(mt_extractor *e)
{
    if (e->session) mt_session_drop_model(e->session);
    free(e->session);
    mt_text_free(&e->recipe);
    *e = (mt_extractor){0};
}

mt_status mt_extractor_follow(mt_extractor *e, const char *recipe, mt_error *err)
{
    return mt_config_parse(&e->session->config, "the recipe of the features", recipe, err);
}

bool mt_extractor_has_weights_of(const mt_extractor *e, const char *recipe)
{
    const char *line = strstr(recipe, "\n" CHECKSUM_LINE);
    return line && strtoul(line + sizeof CHECKSUM_LINE, NULL, 16) == e->checksum;
}

/* So that the recipe is the same from any working folder. The file itself may be a link into a
 * cache, whose name says less. */
static mt_status settle_path(char weights[MT_PATH_MAX], mt_error *err)
{
    char folder[MT_PATH_MAX], real[PATH_MAX], name[MT_PATH_MAX];
    if (strcmp(weights, "none") == 0 || strncmp(weights, "hf:", 3) == 0) return MT_OK;
    mt_path_parent(folder, weights);
    if (!realpath(folder, real)) return MT_OK;
    MT_TRY(mt_path(name, err, "%s", mt_path_name(weights)));
    return mt_path(weights, err, "%s/%s", real, name);
}

static mt_status write_recipe(mt_extractor *e, mt_error *err)
{
    static const char *const keys[] = {"model.backbone",
                                       "model.width",
                                       "model.norm_eps",
                                       "model.channel_order",
                                       "model.pixel_mean",
                                       "model.pixel_std",
                                       "model.stride_in_1x1",
                                       "extract.weights",
                                       "extract.size",
                                       "extract.fit",
                                       "extract.stage",
                                       "extract.pooled",
                                       NULL};
    const mt_session *session = e->session;
    e->checksum =
        mt_checksum_add(0, session->start.weights, session->model.params.length * sizeof(float));
    mt_config_write_keys(&session->config, keys, &e->recipe);
    mt_text_printf(&e->recipe, CHECKSUM_LINE "%s\n", mt_checksum_digits(e->checksum).text);
    return mt_text_check(&e->recipe, err);
}

/* A GPU wants about 16 pictures of 448 pixels at once; a CPU gains nothing from more than one. */
static mt_status choose_shapes(mt_extractor *e, mt_error *err)
{
    const mt_session *session = e->session;
    const int side = session->config.extract.size;
    const int fitting = MT_EXTRACT_MOST_BATCH * 448 * 448 / (side * side);
    e->batch = (mt_batch_shape){.images = 1, .height = side, .width = side};
    if (mt_devices_are_gpus(&session->devices))
        e->batch.images = mt_max_int(mt_min_int(fitting, MT_EXTRACT_MOST_BATCH), 1);

    mt_graph *g;
    MT_TRY(mt_model_graph(&session->model, false, e->batch, &g, err));
    const mt_tensor map = mt_shape(g, mt_graph_find(g, MT_RESULT_FEATURES));
    mt_graph_free(g);
    e->grid = (mt_feature_shape){map.h, map.w, map.c};
    e->shape = session->config.extract.pooled ? (mt_feature_shape){1, 1, map.c} : e->grid;
    if (mt_feature_values(e->grid) <= MT_MAX_FEATURE_VALUES) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "features of %dx%dx%d are past the limit of %d numbers; lower extract.size",
                   map.h, map.w, map.c, MT_MAX_FEATURE_VALUES);
}

static mt_status load(mt_extractor *e, mt_import *import, bool adapt, mt_error *err)
{
    mt_session *session = e->session;
    mt_config *config = &session->config;
    const char *source = config->extract.weights;
    MT_TRY(mt_session_open_weights(session, source, import, err));
    if (import->file && (!import->architecture.backbone || import->architecture.recipe))
        return mt_fail(err, MT_ERR_INPUT, "%s: these weights have no ResNet, AlexNet or VGG16",
                       source);
    config->model.type = MT_DETECTOR_FASTER_RCNN; /* whose backbone it is */
    if (import->file && adapt) MT_TRY(mt_import_configure(import, config, session->log, err));

    MT_TRY(mt_model_create_backbone(&session->model, config,
                                    session->devices.backend->image_channels, err));
    MT_TRY(mt_snapshot_allocate(&session->start, &session->model.params, 0, err));
    /* With data, as in training, the file may hold any other parts. */
    const mt_load_options options = {.data = &(mt_store){0}, .log = session->log};
    return mt_import_load(import, &session->model.params, &options, session->start.weights, err);
}

mt_status mt_extractor_load(mt_extractor *e, bool adapt, mt_error *err)
{
    mt_import import = {0};
    const mt_status status = load(e, &import, adapt, err);
    mt_import_close(&import);
    MT_TRY(status);
    MT_TRY(settle_path(e->session->config.extract.weights, err));
    MT_TRY(write_recipe(e, err));
    return choose_shapes(e, err);
}
