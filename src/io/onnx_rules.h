/* onnx_rules.h: how each op of an inference graph becomes ONNX nodes.
 *
 * The graph was built for one shape, but the model takes any, so no rule reads a map's height or
 * width from it. The model holds one image. Maps are NCHW, and a linear layer's output is
 * [items, channels]. No channel is padding, and a list is as long as its count, which therefore
 * has no value: boxes are [count, 4]. Labels count from 0. Errors stay in the builder.
 * Threads: one thread per mt_onnx_lowering. */
#ifndef MT_IO_ONNX_RULES_H
#define MT_IO_ONNX_RULES_H

#include "base/config.h"
#include "graph/graph.h"
#include "io/onnx_builder.h"

/* What the loader makes of an image. Sizes are i64 [2]: height, width. */
typedef struct {
    mt_onnx_value pixels; /* f32 [1,3,height,width] on the scale of MT_PIXEL_WHITE, not padded */
    mt_onnx_value original_size, size, padded_size; /* `size` includes a letterbox's bars */
    mt_onnx_value picture_size, corner;             /* within those bars; no corner without any */
} mt_onnx_image;

/* From u8 [height, width, 3], with the very bits that evaluation gives the graph. */
mt_onnx_image mt_onnx_load_image(mt_onnx_builder *b, const mt_config *config, mt_onnx_value rgb);

/* As mt_clip_to_picture and mt_original_box, of f32 [..., 4]. */
mt_onnx_value mt_onnx_clip_to_picture(mt_onnx_builder *b, const mt_onnx_image *image,
                                      mt_onnx_value boxes);
mt_onnx_value mt_onnx_original_boxes(mt_onnx_builder *b, const mt_onnx_image *image,
                                     mt_onnx_value boxes);

typedef struct {
    mt_onnx_builder *b;
    const mt_graph *graph;
    const float *weights; /* laid out by the graph's parameter table */
    mt_onnx_image image;
    mt_onnx_value *values; /* for each of the graph's, once it is made */
} mt_onnx_lowering;

/* Adds the nodes for `node`, and notes its outputs in `values`. */
typedef void mt_onnx_rule(const mt_onnx_lowering *l, const mt_node *node);

mt_onnx_rule mt_onnx_normalize, mt_onnx_conv, mt_onnx_sum, mt_onnx_relu, mt_onnx_max_pool;
mt_onnx_rule mt_onnx_transposed_conv, mt_onnx_bias, mt_onnx_average_pool, mt_onnx_upsample;
mt_onnx_rule mt_onnx_leaky_relu, mt_onnx_concat, mt_onnx_bilinear;
mt_onnx_rule mt_onnx_anchors, mt_onnx_proposals, mt_onnx_proposal_results, mt_onnx_pool_boxes;
mt_onnx_rule mt_onnx_suppress, mt_onnx_detections, mt_onnx_masks, mt_onnx_yolo_boxes;

/* What the loader makes of fixed proposals, given in the original image's pixels. */
mt_onnx_value mt_onnx_load_proposals(const mt_onnx_lowering *l, mt_onnx_value boxes, int limit);

#endif
