/* layers.h: what models are written in. A layer declares its parameters by name in a model's first
 * graph and finds them by name in all others. Errors stay in the graph. */
#ifndef MT_GRAPH_LAYERS_H
#define MT_GRAPH_LAYERS_H

#include "graph/graph.h"
#include "math/batch_layout.h"

typedef struct {
    mt_value infos, word_counts, words, answers, features;
} mt_question_inputs;

typedef struct {
    mt_value infos, truth_counts, truth_labels, truth_boxes, pixels;
    mt_value proposal_boxes, proposal_counts; /* MT_NO_VALUE where the shape has no capacity */
    mt_value mask_spans, mask_ends;           /* likewise */
    bool largest_view;                        /* as in the shape */
    mt_question_inputs questions; /* where the shape has words, and then nothing but the infos */
} mt_inputs;

mt_inputs mt_batch_inputs(mt_graph *g, mt_batch_shape shape);

typedef struct {
    char text[MT_PARAM_NAME_MAX];
} mt_name;

mt_name mt_name_of(const char *format, ...) MT_PRINTF(1);

typedef struct {
    mt_name name; /* gets ".weight" and ".bias" */
    int outputs;  /* 0 for an unused second part */
    mt_init weights, biases;
} mt_layer_part;

typedef struct {
    mt_name name; /* empty for none */
    bool trains;  /* else it is frozen, and folded into the filter */
    float eps, gamma;
} mt_layer_norm;

/* Two parts read one input and are computed as one, their outputs side by side. Outputs are padded
 * to a multiple of 8, as tensor cores want. A layer has a norm or biases, unless `unbiased`. */
typedef struct {
    mt_layer_part parts[MT_FILTER_PARTS];
    mt_layer_norm norm;
    int size, stride, pad; /* `stride` defaults to 1 */
    int inputs;            /* if x has more channels, as padding */
    bool linear;           /* the filter covers x, and files hold it as a matrix */
    bool recurrent;        /* linear and unbiased, and used at each step of a sequence */
    bool fixed_biases;     /* they do not train, though the weights do */
    bool unbiased, float_output, frozen, backbone;
} mt_conv_layer;

mt_value mt_conv(mt_graph *g, const mt_conv_layer *layer, mt_value x);
/* Multiplies the sides by `size`, which is also the stride; with biases. Files hold the weights as
 * [inputs,outputs,size,size]. Both channel counts are multiples of 8. */
mt_value mt_transposed_conv(mt_graph *g, const mt_layer_part *part, int size, bool frozen,
                            mt_value x);
mt_value mt_add(mt_graph *g, mt_value a, mt_value b);
mt_value mt_relu(mt_graph *g, mt_value x);
mt_value mt_leaky_relu(mt_graph *g, mt_value x, float leak);
mt_value mt_tanh(mt_graph *g, mt_value x);
/* Each position of x times its map's one row of factors. */
mt_value mt_multiply(mt_graph *g, mt_value x, mt_value factors);
/* Stored fp32 numbers in the compute type, with their channels padded to a multiple of 8. */
mt_value mt_in_compute_type(mt_graph *g, mt_value x);
/* A vector of `table->outputs` numbers, padded likewise, for each of the words, whose ids go from 1
 * to `highest`. Files hold a row for id 0 too, which is never read. */
mt_value mt_embed(mt_graph *g, const mt_layer_part *table, int highest, mt_value words);
/* Of each of the lists, whose items are rows. */
mt_value mt_list_item(mt_graph *g, mt_value lists, int index, int length);
/* The outputs of ATTEND. No gradient flows to x. */
mt_outputs mt_attend(mt_graph *g, mt_value scores, int glimpses, mt_value x);
/* Of up to MT_MAX_CONCAT maps, none of which has padding among its channels. */
mt_value mt_concat(mt_graph *g, const mt_value *parts, int count);
mt_value mt_max_pool(mt_graph *g, mt_value x, int size, int stride, int pad);
/* Pads by size - 1 in all, the odd cell to the right and below, so each side becomes side / stride,
 * rounded up. That is Darknet's pooling, and at a size and stride of 2 also Caffe's. */
mt_value mt_max_pool_covering(mt_graph *g, mt_value x, int size, int stride);
mt_value mt_average_pool(mt_graph *g, mt_value x);
mt_value mt_upsample(mt_graph *g, mt_value x);
/* Doubles `coarse` bilinearly, crops it to `fine` and adds the two. */
mt_value mt_add_upsampled(mt_graph *g, mt_value fine, mt_value coarse);
/* Outside training, and at a rate of 0, it is x itself. */
mt_value mt_dropout(mt_graph *g, mt_value x, mt_value infos, mt_dropout_attributes dropout);

/* Adds the nodes that make the frozen filters, or the others, from the master weights. */
void mt_fold_filters(mt_graph *g, bool frozen);

#endif
