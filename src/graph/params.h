/* params.h: a model's parameters, and the filters that its convolutions make of them.
 * All parameters lie in one flat fp32 array, those that training changes first, and of those the
 * running statistics first. Gradients and optimiser state use the same offsets.
 * Ownership: the table owns its arrays. A zeroed table is empty.
 * Threads: read-only once laid out. */
#ifndef MT_GRAPH_PARAMS_H
#define MT_GRAPH_PARAMS_H

#include "ops/op.h"

enum { MT_PARAM_NAME_MAX = 96, MT_NO_PARAM = -1 };

typedef enum { MT_ROLE_WEIGHT, MT_ROLE_BIAS, MT_ROLE_NORM, MT_ROLE_STATISTIC } mt_param_role;

typedef struct {
    enum { MT_INIT_CONSTANT, MT_INIT_NORMAL, MT_INIT_UNIFORM, MT_INIT_YOLO_PRIORS } kind;
    float amount; /* the value, the standard deviation, the bound or the logit of objectness */
} mt_init;

typedef struct {
    char name[MT_PARAM_NAME_MAX]; /* in files */
    mt_tensor tensor;             /* [k,r,s,c], or a vector */
    int file_rank;                /* files hold [k,c,r,s] (4), [k,c*r*s] (2) or a vector (1) */
    mt_param_role role;
    bool trainable, backbone;
    mt_init init;
    size_t offset; /* in floats */
} mt_param;

enum { MT_GAMMA, MT_BETA, MT_RUNNING_MEAN, MT_RUNNING_VARIANCE, MT_NORM_PARAMS };

/* The operands of one FOLD, as indices of parameters or MT_NO_PARAM. */
typedef struct {
    int weights[MT_FILTER_PARTS], biases[MT_FILTER_PARTS], norm[MT_NORM_PARAMS];
    float eps;
    mt_tensor tensor;
    size_t offset, bias_offset, scale_offset; /* in bytes */
} mt_filter;

typedef struct {
    mt_param *params;
    mt_filter *filters;
    size_t param_count, param_capacity, filter_count, filter_capacity;
    size_t length;            /* floats */
    size_t trainable_length;  /* whole chunks */
    size_t statistics_length; /* whole chunks, at the start of those; they must travel exactly */
    size_t filter_bytes;
} mt_params;

void mt_params_free(mt_params *table);

/* The index of the parameter of that name, or MT_NO_PARAM. */
int mt_params_find(const mt_params *table, const char *name);

/* Gives every parameter and filter its offset. */
void mt_params_lay_out(mt_params *table);

/* Draws a parameter's first values into the flat array. They depend on its name and `seed` only. */
void mt_param_initialise(const mt_param *param, uint64_t seed, float *weights);

#endif
