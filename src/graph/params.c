#include "graph/params.h"

#include "base/hash.h"
#include "base/memory.h"
#include "math/update.h"

#include <stdlib.h>

void mt_params_free(mt_params *table)
{
    free(table->params);
    free(table->filters);
    *table = (mt_params){0};
}

int mt_params_find(const mt_params *table, const char *name)
{
    for (size_t i = 0; i < table->param_count; i++)
        if (strcmp(table->params[i].name, name) == 0) return (int)i;
    return MT_NO_PARAM;
}

typedef enum { RUNNING, LEARNED, FROZEN } section;

static section section_of(const mt_param *param)
{
    return !param->trainable ? FROZEN : param->role == MT_ROLE_STATISTIC ? RUNNING : LEARNED;
}

static size_t place_params(mt_params *table, section wanted, size_t offset)
{
    for (size_t i = 0; i < table->param_count; i++) {
        mt_param *param = &table->params[i];
        if (section_of(param) != wanted) continue;
        param->offset = offset;
        offset += mt_round_up(mt_elements(param->tensor), MT_GRANULE);
    }
    return offset;
}

static size_t take_bytes(size_t *end, size_t bytes)
{
    const size_t offset = *end;
    *end += mt_round_up(bytes, MT_ALIGNMENT);
    return offset;
}

void mt_params_lay_out(mt_params *table)
{
    table->statistics_length = mt_round_up(place_params(table, RUNNING, 0), MT_CHUNK);
    table->trainable_length =
        mt_round_up(place_params(table, LEARNED, table->statistics_length), MT_CHUNK);
    table->length = place_params(table, FROZEN, table->trainable_length);
    table->filter_bytes = 0;
    for (size_t i = 0; i < table->filter_count; i++) {
        mt_filter *filter = &table->filters[i];
        const size_t row_bytes = (size_t)filter->tensor.n * sizeof(float);
        filter->offset = take_bytes(&table->filter_bytes, mt_tensor_bytes(filter->tensor));
        filter->bias_offset = take_bytes(&table->filter_bytes, row_bytes);
        filter->scale_offset = take_bytes(&table->filter_bytes, row_bytes);
    }
}

static double draw_normal(mt_random *random)
{
    const double radius = sqrt(-2 * log(1 - mt_random_uniform(random)));
    return radius * cos(2 * M_PI * mt_random_uniform(random));
}

/* Boxes start as their anchors, and the classes share a probability of about 0.6. */
static void set_yolo_priors(const mt_param *param, float *biases)
{
    const int length = param->tensor.c / MT_YOLO_ANCHORS, classes = length - MT_YOLO_CLASSES;
    for (int i = 0; i < param->tensor.c; i++)
        biases[i] = i % length < MT_YOLO_OBJECTNESS    ? 0
                    : i % length == MT_YOLO_OBJECTNESS ? param->init.amount
                                                       : (float)log(0.6 / (classes - 0.999999));
}

void mt_param_initialise(const mt_param *param, uint64_t seed, float *weights)
{
    if (param->init.kind == MT_INIT_YOLO_PRIORS) {
        set_yolo_priors(param, weights + param->offset);
        return;
    }
    const uint64_t name_hash = mt_hash_bytes(MT_HASH_START, param->name, strlen(param->name));
    mt_random random = mt_random_open(seed, MT_RANDOM_INIT, name_hash);
    for (size_t i = 0; i < mt_elements(param->tensor); i++) {
        const double draw = param->init.kind == MT_INIT_NORMAL ? draw_normal(&random)
                            : param->init.kind == MT_INIT_UNIFORM
                                ? 2 * mt_random_uniform(&random) - 1
                                : 1;
        weights[param->offset + i] = (float)(draw * param->init.amount);
    }
}
