/* One GPU's ops, met by walking the graphs of real models node by node. */
#include "train/selftest.h"

#include "base/log.h"
#include "base/memory.h"
#include "cpu/cpu.h"
#include "data/builtin.h"
#include "device/gpu.h"
#include "train/devices.h"
#include "train/replica.h"

#include <stdio.h>
#include <stdlib.h>

/* Each changes mt_selftest_model. */
static const char frozen_norm[] = "version = 1\n";
/* Also with masks, and those of Detectron2's conventions that take other paths through kernels. */
static const char batch_norm[] = "version = 1\n[model]\n type = mask_rcnn\n"
                                 " norm = batch\n channel_order = bgr\n"
                                 "[mask]\n pool_size = 3\n layers = 1\n channels = 8\n"
                                 "[rpn]\n anchors = exact\n smooth_l1_beta = 0\n"
                                 "[roi]\n samples = 13\n positive_fraction = 0.25\n"
                                 " pool_samples = auto\n pool_aligned = true\n background = last\n"
                                 "[data]\n min_size = 61\n max_size = 90\n"
                                 "[train]\n micro_batch = 2\n accumulate = fp32\n";
#define ALEXNET "version = 1\n[model]\n backbone = alexnet\n neck = none\n"
static const char classic[] = ALEXNET "[roi]\n pool = max\n dropout = 0.4\n samples = 13\n";
static const char rpn_alone[] = ALEXNET " type = rpn\n";
static const char yolo[] = "version = 1\n[model]\n type = yolov3_tiny\n norm = batch\n"
                           "[roi]\n score_threshold = 0.001\n"
                           "[data]\n letterbox = true\n min_size = 64\n"
                           "[train]\n micro_batch = 2\n";
static const char ssh[] = "version = 1\n[model]\n type = ssh\n neck = none\n"
                          "[ssh]\n sizes = 12, 16, 20, 24, 28, 32\n channels = 16\n samples = 23\n"
                          " positive_iou = 0.2\n negative_iou = 0.1\n pre_nms = 37\n"
                          "[data]\n classes = circle\n";
static const char mlb[] = "version = 1\n[model]\n type = mlb\n"
                          "[mlb]\n embedding = 11\n question_channels = 24\n channels = 8\n"
                          " glimpses = 3\n attention_channels = 16\n"
                          "[data]\n features_shape = 3, 5, 21\n"
                          "[questions]\n max_words = 3\n answers = 13\n"
                          "[train]\n batch = 5\n micro_batch = 5\n";
static const char full_classic[] =
    ALEXNET " width = 64\n"
            "[rpn]\n pre_nms_train = 12000\n post_nms_train = 2000\n post_nms_test = 300\n"
            "[roi]\n pool = max\n pool_size = 6\n channels = 1024\n dropout = 0.5\n samples = 128\n"
            "[data]\n min_size = 450\n max_size = 600\n";
static const char full_width[] =
    "version = 1\n[model]\n type = mask_rcnn\n"
    " backbone = resnet50\n width = 64\n fpn_channels = 256\n freeze = 2\n"
    "[rpn]\n samples = 256\n pre_nms_train = 2000\n post_nms_train = 2000\n"
    " pre_nms_test = 1000\n post_nms_test = 200\n"
    "[roi]\n pool_size = 7\n channels = 1024\n samples = 128\n positive_fraction = 0.25\n"
    " detections = 100\n"
    "[data]\n min_size = 210\n max_size = 280\n";

typedef struct {
    mt_op_bench *bench;
    mt_config config;
    mt_store *store;
    mt_model model;
    float *weights;
    mt_loader *loaders[2]; /* by `training` */
    mt_batch asked; /* in place of the store and the loaders, for a model that answers questions */
    void *block;
    mt_step_controls controls;
    mt_replica replica;
} walk;

/* Constant first values, such as zero biases, would hide an op that ignores them. */
static void draw_weights(const mt_params *params, float *weights)
{
    mt_random random = mt_random_open(0, MT_RANDOM_INIT, 0);
    for (const mt_param *p = params->params; p < params->params + params->param_count; p++) {
        mt_param_initialise(p, 0, weights);
        for (size_t i = 0; p->init.kind == MT_INIT_CONSTANT && i < mt_elements(p->tensor); i++)
            weights[p->offset + i] += (float)(0.2 * mt_random_uniform(&random) - 0.1);
    }
}

static mt_status make_data(walk *w, int *classes, mt_error *err)
{
    mt_config *config = &w->config;
    const mt_model_needs needs = mt_model_needs_of(config);
    if (needs.questions) {
        config->questions.words = 7; /* so few that they repeat */
        *classes = config->questions.answers;
        w->asked.shape = mt_model_question_shape(config, config->train.micro_batch);
        MT_TRY(mt_selftest_questions(w->asked.shape, config->questions.words, *classes, &w->block,
                                     err));
        w->asked.block = w->block;
        return MT_OK;
    }
    config->data.masks = needs.masks;
    MT_TRY(mt_builtin_store(&config->data, "train", &w->store, err));
    *classes = (int)w->store->class_count;
    return mt_loader_resolve(config, w->store, err);
}

static mt_status build_model(walk *w, const char *changes, mt_precision precision, mt_error *err)
{
    mt_config *config = &w->config;
    mt_config_defaults(config);
    MT_TRY(mt_config_parse(config, "the self-test", mt_selftest_model, err));
    MT_TRY(mt_config_parse(config, "the self-test", changes, err));
    config->train.precision = precision;
    int classes;
    MT_TRY(make_data(w, &classes, err));
    MT_TRY(mt_model_create(&w->model, config, classes, mt_gpu_backend()->image_channels, err));
    if (!(w->weights = mt_alloc(w->model.params.length, sizeof(float), err))) return MT_ERR_MEMORY;
    draw_weights(&w->model.params, w->weights);
    return MT_OK;
}

static mt_status walk_program(walk *w, const mt_program *program, mt_error *err)
{
    for (size_t n = 0; n < program->graph->node_count; n++) {
        const mt_operands at = mt_program_operands(program, &w->replica.regions, n);
        MT_TRY(
            mt_selftest_op(w->bench, &program->graph->nodes[n].op, program->kernels[n], &at, err));
    }
    return MT_OK;
}

static mt_status walk_graphs(walk *w, int index, mt_error *err)
{
    const mt_batch *batches[2] = {&w->asked, &w->asked};
    for (int training = 0; training < 2 && w->store; training++) {
        const mt_loader_options loading = {w->store,       &w->config,     training,
                                           w->model.needs, .consumers = 1, .slots = 1};
        MT_TRY(mt_loader_open(&loading, &w->loaders[training], err));
        MT_TRY(mt_loader_next(w->loaders[training], 0, &batches[training], err));
    }
    const mt_replica_uses uses = {.training = batches[true]->shape,
                                  .evaluation = batches[false]->shape};

    mt_replica *replica = &w->replica;
    const mt_device_options options = {.index = index, .tf32 = w->bench->tf32};
    MT_TRY(mt_replica_open(replica, mt_gpu_backend(), &options, &w->model, uses, err));
    MT_TRY(mt_replica_load(replica, w->weights, err));
    w->bench->gpu = replica->device;
    w->controls = mt_step_controls_for(
        w->model.options.dtype == MT_F16 ? (float)w->config.train.loss_scale : 1);
    MT_TRY(mt_replica_set_controls(replica, &w->controls, err));

    for (int training = 0; training < 2; training++) {
        const mt_program *program;
        MT_TRY(mt_replica_begin(replica, batches[training], training, true, &program, err));
        if (training) MT_TRY(walk_program(w, replica->folds[training], err));
        MT_TRY(walk_program(w, program, err));
    }
    return MT_OK;
}

static mt_status check_model(mt_op_bench *bench, int index, mt_precision precision,
                             const char *changes, int threads, mt_error *err)
{
    walk *w = mt_alloc(1, sizeof *w, err);
    if (!w) return MT_ERR_MEMORY;
    w->bench = bench;
    mt_status status =
        mt_cpu_backend()->open(&(mt_device_options){.threads = threads}, &bench->cpu, err);
    if (status == MT_OK) status = build_model(w, changes, precision, err);
    if (status == MT_OK) status = walk_graphs(w, index, err);
    if (status == MT_OK && changes == frozen_norm)
        status = mt_selftest_lone_ops(bench, w->model.options.dtype, err);

    mt_replica_drain(&w->replica);
    mt_replica_close(&w->replica);
    for (size_t i = 0; i < MT_COUNT(w->loaders); i++)
        mt_loader_close(w->loaders[i]);
    free(w->block);
    free(w->weights);
    mt_model_free(&w->model);
    mt_store_free(w->store);
    free(w);
    if (bench->cpu) mt_cpu_backend()->close(bench->cpu);
    bench->cpu = bench->gpu = NULL;
    return status;
}

/* After a device's failure, that is said once rather than for each op that it kept from running. */
static mt_status add_checks(const mt_op_bench *bench, mt_check check, const mt_error *failure,
                            mt_selftest_report *report, mt_error *err)
{
    for (mt_op_kind kind = 0; kind < MT_OP_COUNT; kind++) {
        const mt_op_tally *tally = &bench->kinds[kind];
        if (!mt_bench_covers(bench, kind) || (failure && !tally->cases)) continue;
        snprintf(check.name, sizeof check.name, "%s", mt_op_name(kind));
        snprintf(check.note, sizeof check.note, "%s", tally->note);
        check.cases = tally->cases;
        check.error = tally->worst.error;
        check.limit = tally->worst.limit;
        MT_TRY(tally->telling || tally->note[0] || failure
                   ? mt_selftest_add(report, check, err)
                   : mt_selftest_add_failure(report, check,
                                             "never checked with a result other than zero", err));
    }
    if (!failure) return MT_OK;
    mt_check rest = {.name = "the other ops"};
    memcpy(rest.group, check.group, sizeof rest.group);
    return mt_selftest_add_failure(report, rest, failure->message, err);
}

mt_status mt_selftest_gpu(const mt_selftest_options *options, int index, int cpu_threads,
                          mt_selftest_report *report, mt_error *err)
{
    /* The fastest comes first, and gets the full-width models. Cards with bf16 also have TF32. */
    static const struct {
        const char *name;
        mt_precision precision;
        mt_dtype needs;
        bool tf32;
    } modes[] = {{"bf16", MT_PRECISION_BF16, MT_BF16, false},
                 {"fp16", MT_PRECISION_FP16, MT_F16, false},
                 {"fp32", MT_PRECISION_FP32, MT_F32, false},
                 {"tf32", MT_PRECISION_FP32, MT_BF16, true}};
    static const char *const narrow[] = {batch_norm, classic, rpn_alone, yolo, ssh, mlb};
    static const char *const full[] = {full_width, full_classic};
    bool wide = !options->quick;
    for (size_t m = 0; m < MT_COUNT(modes); m++) {
        if (!mt_gpu_backend()->supports(index, modes[m].needs)) continue;
        mt_check check = {0};
        snprintf(check.group, sizeof check.group, "gpu %d %s", index, modes[m].name);
        mt_info(&options->log, "Checking the ops of %s", check.group);

        const mt_precision precision = modes[m].precision;
        mt_op_bench bench = {options, .tf32 = modes[m].tf32};
        mt_error failure;
        mt_status status = check_model(&bench, index, precision, frozen_norm, 1, &failure);
        for (size_t i = 0; i < MT_COUNT(narrow) && status == MT_OK && !bench.tf32; i++)
            status = check_model(&bench, index, precision, narrow[i], 1, &failure);
        for (size_t i = 0; i < MT_COUNT(full) && status == MT_OK && wide; i++)
            status = check_model(&bench, index, precision, full[i], cpu_threads, &failure);
        wide = false;
        if (status == MT_STOPPED) return mt_fail(err, MT_STOPPED, "%s", failure.message);
        MT_TRY(add_checks(&bench, check, status == MT_OK ? NULL : &failure, report, err));
    }
    return MT_OK;
}
