/* Runs a model on its first micro-batch and saves what the tests compare with torchvision: the
 * weights, the images' names and every named value; in training also each parameter's gradient, and
 * in fp32 what decides at the kinks: the signs after each ReLU and dropout, and max pooling's
 * input. Of questions it saves the ids for names, the words and the targets.
 * usage: probe train|eval OUT.safetensors CONFIG [section.key=value]... */
#include "base/memory.h"
#include "first_batch.h"
#include "graph/layers.h"
#include "math/update.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_TENSORS = 2048 };

typedef struct {
    size_t count;
    mt_file_tensor tensors[MOST_TENSORS];
    struct {
        char name[MT_PARAM_NAME_MAX + 16];
        const mt_param *param; /* a part of `flat`, or NULL for `bytes` of `copy` */
        const float *flat;
        void *copy;
        size_t bytes;
    } sources[MOST_TENSORS];
    mt_device *device;
    float *gradients;
    int64_t *sums;
} dump;

static void add_param(dump *d, const char *prefix, const mt_param *param, const float *flat)
{
    char *name = d->sources[d->count].name;
    snprintf(name, sizeof d->sources[0].name, "%s.%s", prefix, param->name);
    d->sources[d->count].param = param;
    d->sources[d->count].flat = flat;
    d->tensors[d->count++] = mt_param_in_file(param, name);
}

static mt_status fetch(mt_device *device, void *host, const void *address, size_t bytes,
                       mt_error *err)
{
    MT_TRY(device->backend->download(device, MT_STREAM_COMPUTE, host, address, bytes, err));
    return device->backend->synchronize(device, MT_STREAM_COMPUTE, err);
}

static mt_status add_value(dump *d, const char *name, mt_tensor t, const void *address,
                           mt_error *err)
{
    const size_t at = d->count++, bytes = d->sources[at].bytes = mt_tensor_bytes(t);
    snprintf(d->sources[at].name, sizeof d->sources[at].name, "%s", name);
    d->tensors[at] = (mt_file_tensor){
        d->sources[at].name, t.dtype == MT_F32 ? "F32" : "I32", 4, {t.n, t.h, t.w, t.c}};
    if (!(d->sources[at].copy = mt_alloc(bytes, 1, err))) return MT_ERR_MEMORY;
    return fetch(d->device, d->sources[at].copy, address, bytes, err);
}

static mt_status add_signs(dump *d, const char *kind, int number, mt_tensor t, const void *address,
                           mt_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "%s.%03d", kind, number);
    MT_TRY(add_value(d, name, t, address, err));
    const float *values = d->sources[d->count - 1].copy;
    bool *positive = d->sources[d->count - 1].copy;
    for (size_t i = 0; i < mt_elements(t); i++)
        memcpy(&positive[i], &(bool){values[i] > 0}, sizeof *positive);
    d->sources[d->count - 1].bytes = mt_elements(t);
    d->tensors[d->count - 1].dtype = "BOOL";
    return MT_OK;
}

static mt_value max_pooled_by(const mt_node *node)
{
    if (node->op.kind == MT_OP_ROI_POOL) return node->in[MT_ROI_LEVELS];
    return node->op.kind == MT_OP_MAX_POOL && node->op.pool.size > 1 ? node->in[0] : MT_NO_VALUE;
}

/* A leaky ReLU's sign is that of its norm's result less the addend. */
static mt_status add_leaky(dump *d, const mt_replica *replica, const mt_program *program,
                           const mt_node *node, int number, mt_error *err)
{
    const mt_value values[] = {node->out[MT_NORM_OUT_Y], node->in[MT_NORM_ADDEND]};
    for (size_t i = 0; i < MT_COUNT(values) && values[i]; i++)
        MT_TRY(add_value(d, mt_name_of("%s.%03d", i ? "addend" : "leaky", number).text,
                         node->op.out[0], mt_program_address(program, &replica->regions, values[i]),
                         err));
    return MT_OK;
}

static mt_status run_nodes(dump *d, const mt_replica *replica, const mt_program *program,
                           mt_error *err)
{
    const mt_graph *graph = program->graph;
    const bool with_signs = graph->options.training && graph->options.dtype == MT_F32;
    int leaks = 0, relus = 0, dropouts = 0, poolings = 0;
    for (size_t n = 0; n < graph->node_count; n++) {
        const mt_op *op = &graph->nodes[n].op;
        const bool relu = (op->kind == MT_OP_CONV && op->conv.relu) ||
                          (op->kind == MT_OP_BATCH_NORM && op->norm.relu) ||
                          (op->kind == MT_OP_BIAS && op->bias.relu);
        const mt_value pooled = max_pooled_by(&graph->nodes[n]);
        if (with_signs && pooled && graph->values[pooled].needs_gradient) {
            char name[32];
            snprintf(name, sizeof name, "pooled.%03d", poolings++);
            MT_TRY(add_value(d, name, mt_shape(graph, pooled),
                             mt_program_address(program, &replica->regions, pooled), err));
        }
        MT_TRY(mt_program_run(program, &replica->regions, n, n + 1, err));
        if (with_signs && op->kind == MT_OP_BATCH_NORM && op->norm.leak != 0)
            MT_TRY(add_leaky(d, replica, program, &graph->nodes[n], leaks++, err));
        if (!with_signs || (!relu && op->kind != MT_OP_DROPOUT)) continue;
        MT_TRY(add_signs(d, relu ? "relu" : "dropout", relu ? relus++ : dropouts++, op->out[0],
                         mt_program_address(program, &replica->regions, graph->nodes[n].out[0]),
                         err));
    }
    return MT_OK;
}

static mt_status fill_tensor(void *context, size_t index, void *bytes, mt_error *err)
{
    (void)err;
    const dump *d = context;
    if (d->sources[index].param)
        mt_param_export(d->sources[index].param, d->sources[index].flat, bytes);
    else
        memcpy(bytes, d->sources[index].copy, d->sources[index].bytes);
    return MT_OK;
}

static mt_status add_gradients(dump *d, const mt_replica *replica, mt_error *err)
{
    const mt_params *params = &replica->model->params;
    const size_t length = params->trainable_length;
    d->sums = mt_alloc(length, sizeof *d->sums, err);
    d->gradients = mt_alloc(length, sizeof *d->gradients, err);
    if (!d->sums || !d->gradients) return MT_ERR_MEMORY;
    MT_TRY(fetch(d->device, d->sums, replica->regions.at[MT_REGION_SUMS], length * sizeof *d->sums,
                 err));
    for (size_t i = 0; i < length; i++)
        d->gradients[i] = (float)d->sums[i] / MT_FIXED_ONE;
    for (size_t i = 0; i < params->param_count; i++)
        if (params->params[i].trainable) add_param(d, "gradient", &params->params[i], d->gradients);
    return MT_OK;
}

static mt_status add_questions(dump *d, const mt_replica *replica, mt_batch_shape shape,
                               mt_error *err)
{
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const char *block = replica->regions.at[MT_REGION_BATCH];
    MT_TRY(add_value(d, "words", mt_list(MT_I32, shape.images, shape.word_capacity, 1),
                     block + at.words, err));
    return add_value(d, "targets", mt_vector(MT_I32, shape.images), block + at.targets, err);
}

static mt_status probe(first_batch *f, bool training, const char *path, dump *d, mt_error *err)
{
    const mt_program *program;
    mt_replica *replica = &f->replica;
    d->device = replica->device;
    MT_TRY(mt_replica_begin(replica, f->batch, training, true, &program, err));
    MT_TRY(run_nodes(d, replica, program, err));

    const mt_params *params = &replica->model->params;
    for (size_t i = 0; i < params->param_count; i++)
        add_param(d, "weight", &params->params[i], f->session->start.weights);
    if (training) MT_TRY(add_gradients(d, replica, err));
    for (mt_value v = 1; v < (mt_value)program->graph->value_count; v++)
        if (program->graph->values[v].name)
            MT_TRY(add_value(d, program->graph->values[v].name, mt_shape(program->graph, v),
                             mt_program_address(program, &replica->regions, v), err));

    const mt_questions *questions = f->quizzes.train.questions;
    if (questions) MT_TRY(add_questions(d, replica, f->batch->shape, err));
    mt_text images = {0};
    for (int i = 0; i < f->batch->shape.images; i++) {
        const uint32_t sample = f->batch->images[i];
        if (questions)
            mt_text_printf(&images, "%lld\n", (long long)questions->items[sample].id);
        else
            mt_text_printf(&images, "%s\n", mt_store_file_name(f->store, sample));
    }
    const mt_metadata_entry metadata = {"images", mt_text_string(&images)};
    const mt_safetensors_contents contents = {d->tensors, d->count, &metadata, 1, fill_tensor, d};
    const mt_status status = mt_safetensors_write(path, &contents, err);
    mt_text_free(&images);
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fprintf(stderr, "usage: probe train|eval OUT CONFIG [section.key=value]...\n");
        return 2;
    }
    static dump d;
    const bool training = strcmp(argv[1], "train") == 0;
    mt_error err;
    first_batch f;
    mt_status status = first_batch_open(&f, argv + 3, training, &err);
    if (status == MT_OK) status = probe(&f, training, argv[2], &d, &err);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    for (size_t i = 0; i < d.count; i++)
        free(d.sources[i].copy);
    free(d.sums);
    free(d.gradients);
    first_batch_close(&f);
    return status != MT_OK;
}
