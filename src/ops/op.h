/* op.h: what each op computes. This is the contract that every back end implements.
 *
 * T is the compute type (fp32, bf16 or fp16). An operand marked "?" may be absent. No shape depends
 * on data: a list has a fixed capacity and a count per image, i32 [n]; ops ignore inputs past the
 * count and write zeros there unless stated. Ops write the whole of every output, break ties by
 * index, and give the same bytes every time.
 *
 * An mt_op is plain data. */
#ifndef MT_OPS_OP_H
#define MT_OPS_OP_H

#include "base/error.h"
#include "math/boxes.h"
#include "math/philox.h"
#include "math/roi.h"
#include "math/yolo.h"
#include "ops/tensor.h"

enum {
    MT_MAX_INPUTS = 8,
    MT_MAX_OUTPUTS = 5,
    MT_MAX_LEVELS = 5,
    MT_MAX_CONCAT = 4,
    MT_MAX_ANCHORS = 32, /* per position */
    MT_MAX_POOL_SIZE = 16,
    MT_MAX_POOL_SAMPLES = 4, /* unless adaptive */
    MT_FILTER_PARTS = 2
};

typedef enum {
    MT_OP_NORMALIZE,
    MT_OP_CONVERT,
    MT_OP_FOLD,
    MT_OP_CONV,
    MT_OP_CONV_DATA_GRAD,
    MT_OP_CONV_FILTER_GRAD,
    MT_OP_BATCH_NORM,
    MT_OP_BATCH_NORM_GRAD,
    MT_OP_BIAS,
    MT_OP_BIAS_GRAD,
    MT_OP_ADD,
    MT_OP_RELU,
    MT_OP_RELU_GRAD,
    MT_OP_LEAKY_RELU,
    MT_OP_LEAKY_RELU_GRAD,
    MT_OP_TANH,
    MT_OP_TANH_GRAD,
    MT_OP_MULTIPLY,
    MT_OP_MULTIPLY_GRAD,
    MT_OP_DROPOUT,
    MT_OP_CONCAT,
    MT_OP_CONCAT_GRAD,
    MT_OP_MAX_POOL,
    MT_OP_MAX_POOL_GRAD,
    MT_OP_AVERAGE_POOL,
    MT_OP_AVERAGE_POOL_GRAD,
    MT_OP_UPSAMPLE,
    MT_OP_UPSAMPLE_GRAD,
    MT_OP_BILINEAR,
    MT_OP_BILINEAR_GRAD,
    MT_OP_ANCHORS,
    MT_OP_PROPOSALS,
    MT_OP_PROPOSAL_RESULTS,
    MT_OP_SUPPRESS,
    MT_OP_APPEND_BOXES,
    MT_OP_MATCH,
    MT_OP_SAMPLE,
    MT_OP_MINE,
    MT_OP_TARGETS,
    MT_OP_MASK_TARGETS,
    MT_OP_PATCHES,
    MT_OP_PATCHES_GRAD,
    MT_OP_ROI_ALIGN,
    MT_OP_ROI_ALIGN_GRAD,
    MT_OP_ROI_POOL,
    MT_OP_ROI_POOL_GRAD,
    MT_OP_RPN_LOSS,
    MT_OP_BOX_LOSS,
    MT_OP_MASK_LOSS,
    MT_OP_DETECTIONS,
    MT_OP_MASKS,
    MT_OP_YOLO_LOSS,
    MT_OP_YOLO_BOXES,
    MT_OP_EMBED,
    MT_OP_EMBED_GRAD,
    MT_OP_ITEM,
    MT_OP_ITEM_GRAD,
    MT_OP_GRU,
    MT_OP_GRU_GRAD,
    MT_OP_ATTEND,
    MT_OP_ATTEND_GRAD,
    MT_OP_CLASS_LOSS,
    MT_OP_ACCUMULATE,
    MT_OP_CHUNK_SQUARES,
    MT_OP_UPDATE,
    MT_OP_PACK,
    MT_OP_UNPACK,
    MT_OP_COUNT
} mt_op_kind;

/* NORMALIZE: pixels u16 [n,h,w,3], infos (mt_image_info [n], as u8) -> T [n,h,w,channels].
 * (pixel / MT_PIXEL_WHITE - mean) / std inside each image; zero outside and in channels from 3.
 * Pixels are RGB. `bgr` reverses them first, so `mean` and `std` are in the output's order. */
enum { MT_NORMALIZE_PIXELS, MT_NORMALIZE_INFOS };
typedef struct {
    mt_dtype dtype;
    int channels;
    float mean[3], std[3];
    bool bgr;
} mt_normalize_attributes;

/* CONVERT: x f32 -> T [n,h,w,channels]: the same numbers, and zeros in any further channels. */
typedef struct {
    mt_dtype dtype;
    int channels;
} mt_convert_attributes;

/* FOLD: master weights to a filter as convolutions read it. Each part has weights f32 [k,r,s,c]
 * and biases? f32 [k]; the second part? follows the first's rows. A frozen norm? (gamma, beta,
 * mean, variance) goes with one part and no biases: scale = gamma / sqrt(variance + eps)
 * multiplies each row, and the bias is beta - mean * scale. Rows and channels are padded with
 * zeros.
 * -> filter, bias f32 [rows], scale f32 [rows] (1 without a norm and in the padding). */
enum {
    MT_FOLD_WEIGHTS,
    MT_FOLD_BIASES = MT_FOLD_WEIGHTS + MT_FILTER_PARTS,
    MT_FOLD_GAMMA = MT_FOLD_BIASES + MT_FILTER_PARTS,
    MT_FOLD_BETA,
    MT_FOLD_MEAN,
    MT_FOLD_VARIANCE
};
enum { MT_FOLD_OUT_FILTER, MT_FOLD_OUT_BIAS, MT_FOLD_OUT_SCALE };
typedef struct {
    mt_tensor filter;
    float eps;
} mt_fold_attributes;

/* CONV: x T, filter T [k,r,s,c], bias? f32 [k], addend? -> relu?(x * filter + bias + addend), in T
 * or, with `float_output`, in f32. A filter as large as the unpadded input is a linear layer.
 *
 * CONV_DATA_GRAD: dy T, filter, addend? -> dx + addend, shaped as `x`. In a forward pass this is
 * a transposed convolution.
 *
 * CONV_FILTER_GRAD: dy T, x -> dfilter f32 shaped as `filter`; dbias f32 [k] if `bias_gradient`.
 *
 * All three may have counts?, for which the n maps are lists of equal length, one per image. A back
 * end may then skip any item past its count: its result is zeros, and it adds nothing to dfilter.
 *
 * Libraries compute these, and may round dx to T before the addend; those of GPUs also the bias,
 * the product and dfilter. Their ReLU may turn a NaN into 0, but keeps the infinity that precedes
 * one. An infinite input may give NaN, also a few positions away. Only FOLD may change a filter
 * that has been read, so a back end may keep its own copy. */
enum { MT_CONV_X, MT_CONV_FILTER, MT_CONV_BIAS, MT_CONV_ADDEND, MT_CONV_COUNTS };
enum { MT_DATA_GRAD_DY, MT_DATA_GRAD_FILTER, MT_DATA_GRAD_ADDEND };
enum { MT_FILTER_GRAD_DY, MT_FILTER_GRAD_X };
enum { MT_FILTER_GRAD_OUT_FILTER, MT_FILTER_GRAD_OUT_BIAS };
typedef struct {
    int stride, pad;
    bool relu, float_output; /* forward only */
    bool bias_gradient;      /* this and the rest: gradients only */
    mt_tensor x, filter;
} mt_conv_attributes;

/* BATCH_NORM: x T, gamma f32 [c], beta, addend? -> relu?(leaky?(norm(x)) + addend) with the
 * statistics of x itself; and, f32 [c] each, the mean, the unbiased variance (0 for one value) and
 * 1 / sqrt(biased variance + eps). A `leak` other than 0 is that of a LEAKY_RELU.
 * BATCH_NORM_GRAD: dy T, x, gamma, mean, inverse spread, beta (with a leak) -> dx T, dgamma f32,
 * dbeta f32: the gradients of leaky?(norm(x)). */
enum { MT_NORM_X, MT_NORM_GAMMA, MT_NORM_BETA, MT_NORM_ADDEND };
enum { MT_NORM_OUT_Y, MT_NORM_OUT_MEAN, MT_NORM_OUT_VARIANCE, MT_NORM_OUT_INVERSE_SPREAD };
enum {
    MT_NORM_GRAD_DY,
    MT_NORM_GRAD_X,
    MT_NORM_GRAD_GAMMA,
    MT_NORM_GRAD_MEAN,
    MT_NORM_GRAD_INVERSE_SPREAD,
    MT_NORM_GRAD_BETA
};
enum { MT_NORM_GRAD_OUT_X, MT_NORM_GRAD_OUT_GAMMA, MT_NORM_GRAD_OUT_BETA };
typedef struct {
    float eps;
    bool relu;
    float leak;
} mt_norm_attributes;

/* LEAKY_RELU: x T, addend? -> (x where x > 0, else x * leak) + addend. The leak is above 0.
 * LEAKY_RELU_GRAD: dy T, x -> dy where x > 0, else dy * leak. */
enum { MT_LEAKY_X, MT_LEAKY_ADDEND };
typedef struct {
    float leak;
} mt_leaky_attributes;

/* TANH: x T -> tanh(x). TANH_GRAD: dy T, y (the forward result) -> dy * (1 - y * y).
 * MULTIPLY: x T, factors T [n,1,1,c] -> each position of x times its map's factors. With dy for x,
 * it is also the gradient of x.
 * MULTIPLY_GRAD: dy T, x -> the gradient of the factors: dy * x, summed over each map. */
enum { MT_MULTIPLY_X, MT_MULTIPLY_FACTORS };

/* CONCAT: up to MT_MAX_CONCAT maps T of one size -> their channels, one after the other.
 * CONCAT_GRAD: dy T -> the gradient of one of them: `channels` of dy's, from `first`. */
typedef struct {
    int first, channels; /* gradient only */
} mt_concat_attributes;

/* BILINEAR: x T, addend T of at most twice its sides -> addend + the top left of x doubled. Along
 * each axis, cell i gives 1/4, 3/4, 3/4 and 1/4 of itself to cells 2i - 1 to 2i + 2.
 * BILINEAR_GRAD: dy T -> dx, shaped as `x`. */
enum { MT_BILINEAR_X, MT_BILINEAR_ADDEND };
typedef struct {
    mt_tensor x; /* gradient only */
} mt_bilinear_attributes;

/* BIAS: x T, bias f32 [c] -> relu?(x + bias). BIAS_GRAD: dy T -> f32 [c], each channel's sum. */
enum { MT_BIAS_X, MT_BIAS_BIAS };
typedef struct {
    bool relu;
} mt_bias_attributes;

/* DROPOUT: x T, whose rows are shared evenly among the images, infos -> x / (1 - rate), or 0.
 * Element i of an image is 0 if word i of mt_dropout_block()'s stream is below
 * mt_dropout_threshold(). With `by_channel`, i is the element's channel, so all rows of an image
 * lose the same ones. The op is its own gradient. */
enum { MT_DROPOUT_X, MT_DROPOUT_INFOS };
typedef struct {
    float rate;
    int layer;
    uint64_t seed;
    bool by_channel;
} mt_dropout_attributes;

/* AVERAGE_POOL: x T -> [n,1,1,c], the mean over all positions.
 * AVERAGE_POOL_GRAD: dy T -> dx, shaped as `x`. */
typedef struct {
    mt_tensor x; /* gradient only */
} mt_average_attributes;

/* ADD: a, b -> a + b; for T, f32 and i64.
 * RELU: x T -> max(x, 0), keeping NaN.
 * RELU_GRAD: dy T, y (the forward result) -> dy where y > 0, else 0.
 * MAX_POOL: x T -> the maximum of each window, padding left out; NaN wins.
 * MAX_POOL_GRAD: dy T, x -> dx; each window's gradient goes to its first maximum, or last NaN.
 * UPSAMPLE: x T -> [n,2h,2w,c], nearest. UPSAMPLE_GRAD: dy T -> dx. */
enum { MT_GRAD_DY, MT_GRAD_FORWARD };
typedef struct {
    int size, stride, pad;
    int overhang; /* further padding, to the right and below */
} mt_pool_attributes;

/* ANCHORS: -> f32 [1,total,1,4], ordered by level, y, x, anchor: each of a level's base boxes
 * moved by (x * stride_x, y * stride_y). */
typedef struct {
    int height, width, stride_y, stride_x;
    mt_box base[MT_MAX_ANCHORS];
} mt_anchor_level;
typedef struct {
    int levels, anchors;
    mt_anchor_level level[MT_MAX_LEVELS];
    bool strides_follow_image; /* for exporters: each is the image's side over the map's */
} mt_anchor_attributes;

/* PROPOSALS: anchor boxes, infos, one f32 [n,h,w,c] per level holding `anchors` logits and then
 * four deltas for each -> boxes f32 [n,post_nms,1,4], logits f32 [n,post_nms,1,1], counts.
 * Per level: the `pre_nms` highest logits are decoded with unit weights, clipped to the image,
 * dropped if a side is under `min_side`, and suppressed where IoU with a better kept box exceeds
 * `nms_iou`. The best of all levels are kept, by falling logit.
 * With `paired`, the maps start with a background score for each anchor, and a logit is the
 * object's score less that one: a softmax over the two is the logit's sigmoid. */
enum { MT_PROPOSALS_ANCHORS, MT_PROPOSALS_INFOS, MT_PROPOSALS_LEVELS };
enum { MT_PROPOSALS_OUT_BOXES, MT_PROPOSALS_OUT_LOGITS, MT_PROPOSALS_OUT_COUNTS };
typedef struct {
    int anchors, pre_nms, post_nms;
    float nms_iou, min_side;
    bool paired;
} mt_proposal_attributes;

/* PROPOSAL_RESULTS: the three outputs of PROPOSALS, infos -> the first four of DETECTIONS: boxes
 * in the original image's pixels, the sigmoid of each logit, labels of 1, counts. */
enum { MT_PROPOSED_BOXES, MT_PROPOSED_LOGITS, MT_PROPOSED_COUNTS, MT_PROPOSED_INFOS };

/* SUPPRESS: the three outputs of PROPOSALS -> the same, with room for `limit`: in their order, the
 * boxes with a logit above `least_logit` whose IoU with each earlier kept one is at most `nms_iou`.
 */
typedef struct {
    int limit;
    float least_logit, nms_iou;
} mt_suppress_attributes;

/* APPEND_BOXES: boxes, counts, truth boxes, truth counts -> each image's boxes followed by its
 * truth, counts.
 * MATCH: the same inputs, but boxes may be [1,...] for all images and counts? absent -> i32
 * [n,boxes,1,1]: the truth of highest IoU if that is >= positive_iou, MT_NEGATIVE if it is <
 * negative_iou or there is no truth, else (and past the count) MT_IGNORED. With `keep_best`, boxes
 * that tie some truth's highest IoU, if above 0, match their own best truth whatever the IoU. */
enum { MT_PAIR_BOXES, MT_PAIR_COUNTS, MT_PAIR_TRUTH, MT_PAIR_TRUTH_COUNTS };
enum { MT_LIST_OUT_ITEMS, MT_LIST_OUT_COUNTS };
enum { MT_NEGATIVE = -1, MT_IGNORED = -2 };
typedef struct {
    float positive_iou, negative_iou;
    bool keep_best;
} mt_match_attributes;

/* SAMPLE: matches, infos -> picks i32 [n,samples,1,1] (box indices, rising; -1 past the count),
 * counts. Box i draws word i of the stream (seed, purpose, the image's position). Picked are the up
 * to `positives` matched boxes of lowest draw, then negatives of lowest draw to fill up. */
enum { MT_SAMPLE_MATCHES, MT_SAMPLE_INFOS };
typedef struct {
    int samples, positives;
    uint64_t seed;
    mt_random_purpose purpose;
} mt_sample_attributes;

/* MINE: matches, infos, anchor boxes, one level's paired map as PROPOSALS takes it -> as SAMPLE.
 * Picked are the up to `positives` matched anchors of lowest logit, then negatives of highest logit
 * to fill up. Left out are anchors that reach more than `border` beyond the image, or whose centre
 * is in the padding. */
enum { MT_MINE_MATCHES, MT_MINE_INFOS, MT_MINE_ANCHORS, MT_MINE_SCORES };
typedef struct {
    int samples, positives, anchors;
    float border;
} mt_mine_attributes;

/* TARGETS: picks, matches, boxes ([1,...] or [n,...]), truth boxes, truth labels i32 -> for each
 * pick its box, its label i32 (the truth's; 0 for a negative; -1 for no pick) and its deltas f32
 * [n,samples,1,4] to the truth (zeros unless matched). */
enum {
    MT_TARGETS_PICKS,
    MT_TARGETS_MATCHES,
    MT_TARGETS_BOXES,
    MT_TARGETS_TRUTH,
    MT_TARGETS_TRUTH_LABELS
};
enum { MT_TARGETS_OUT_BOXES, MT_TARGETS_OUT_LABELS, MT_TARGETS_OUT_DELTAS };
typedef struct {
    mt_delta_weights weights;
} mt_target_attributes;

/* MASK_TARGETS: picks, matches, the boxes and labels that TARGETS gave, infos, mask spans (as i32
 * [n,truths,1,k]), run ends (as i32) -> of the first `capacity` picks whose label is above 0 and
 * whose truth has a mask: boxes f32 [n,capacity,1,4], labels i32, counts, and targets f32
 * [n * capacity,size,size,1]. A target is ROI_ALIGN, with adaptive samples and at stride 1, of the
 * truth's bitmap, which is first flipped and then resized to the nearest pixel as PyTorch does.
 * With `rounded` it is 1 from 0.5 on, else 0. */
enum {
    MT_MASK_TARGETS_PICKS,
    MT_MASK_TARGETS_MATCHES,
    MT_MASK_TARGETS_BOXES,
    MT_MASK_TARGETS_LABELS,
    MT_MASK_TARGETS_INFOS,
    MT_MASK_TARGETS_SPANS,
    MT_MASK_TARGETS_ENDS
};
enum { MT_MASK_OUT_BOXES, MT_MASK_OUT_LABELS, MT_MASK_OUT_COUNTS, MT_MASK_OUT_TARGETS };
typedef struct {
    int capacity, size;
    bool aligned, rounded;
} mt_mask_target_attributes;

/* PATCHES: picks of anchors, one T [n,h,w,c] per level -> T [n * samples,size,size,c]: the window
 * centred on each pick's position; zero outside the map and for no pick.
 * PATCHES_GRAD: picks, one addend? per level, dy T -> per level, gradient + addend. */
enum { MT_PATCHES_PICKS, MT_PATCHES_LEVELS, MT_PATCHES_DY = MT_PATCHES_LEVELS + MT_MAX_LEVELS };
typedef struct {
    int anchors, size;
    mt_tensor levels[MT_MAX_LEVELS]; /* gradient only */
} mt_patch_attributes;

/* ROI_ALIGN: boxes, counts, one T [n,h,w,c] per level, each at twice the stride of the one before
 * -> T [n * boxes,size,size,c]: the mean of samples x samples bilinear samples per bin, from the
 * level that suits the box, as torchvision's MultiScaleRoIAlign. With MT_ADAPTIVE_SAMPLES each
 * axis has as many as a bin covers cells, rounded up. `aligned` puts a cell's value at its centre
 * and lets a box be smaller than a cell.
 * ROI_ALIGN_GRAD: boxes, counts, one addend? per level, dy T -> per level, gradient + addend.
 *
 * ROI_POOL: the inputs of ROI_ALIGN -> the maximum of each bin, as torchvision's roi_pool (0 for an
 * empty bin), though NaN wins; with `winners` also i32 of that shape: y * w + x of the bin's first
 * maximum, or last NaN, and -1 for an empty bin and past the count.
 * ROI_POOL_GRAD: boxes, winners, one addend? per level, dy T -> per level, gradient + addend. */
enum { MT_ROI_BOXES, MT_ROI_COUNTS, MT_ROI_LEVELS, MT_ROI_DY = MT_ROI_LEVELS + MT_MAX_LEVELS };
enum { MT_ROI_WINNERS = MT_ROI_COUNTS };
enum { MT_ROI_OUT_POOLED, MT_ROI_OUT_WINNERS };
typedef struct {
    int size, samples, finest_stride;
    mt_tensor levels[MT_MAX_LEVELS]; /* gradient only */
    bool aligned, winners;
} mt_roi_attributes;

/* RPN_LOSS and BOX_LOSS: scores f32 [n * samples,1,1,c] holding `logits` logits and then four
 * deltas for each, labels, target deltas, picks (RPN only), controls? -> f32 [2]: the class and box
 * terms; and the gradient of their sum for the scores, times the loss scale, in `dtype`. Both terms
 * are divided by the number of labels
 * >= 0 (or 1). The box term is smooth L1 over labels > 0.
 * RPN_LOSS: binary cross-entropy of logit pick % logits against label > 0; that anchor's deltas.
 * With `paired`, the scores are laid out as for PROPOSALS with it.
 * BOX_LOSS: softmax cross-entropy against the label; that label's deltas. With
 * `background_last`, label 0 has the last logit and no deltas, and the others move down by one.
 *
 * CLASS_LOSS: as BOX_LOSS, but with no deltas anywhere, and so -> f32 [1] and the gradient.
 *
 * MASK_LOSS: scores f32 [n * capacity,size,size,c], the labels and targets of MASK_TARGETS, no
 * picks, controls? -> f32 [1]: the mean binary cross-entropy of each label's channel (one lower
 * with `background_last`) over all labels > 0, or 0 without any; and the gradient, as above. */
enum { MT_LOSS_SCORES, MT_LOSS_LABELS, MT_LOSS_DELTAS, MT_LOSS_PICKS, MT_LOSS_CONTROLS };
enum { MT_LOSS_MASKS = MT_LOSS_DELTAS };
enum { MT_LOSS_OUT_TERMS, MT_LOSS_OUT_GRADIENT };
typedef struct {
    mt_dtype dtype;
    int logits;
    float beta;
    bool background_last, paired;
} mt_loss_attributes;

/* DETECTIONS: scores as for BOX_LOSS, the boxes that they refine, counts, infos -> boxes f32
 * [n,limit,1,4] in the original image's pixels, probabilities f32, labels i32, counts.
 * Per class but 0: softmax above `score_threshold`, decoded, clipped, sides of at least `min_side`,
 * NMS. The best of all classes are kept, by falling probability, then box, then class.
 * With `resized_boxes`, a fifth output holds the same boxes in the resized image's pixels.
 * With `decoded`, a row of scores is the probability of each class but 0, and no box is refined. */
enum { MT_DETECT_SCORES, MT_DETECT_BOXES, MT_DETECT_COUNTS, MT_DETECT_INFOS };
enum {
    MT_DETECT_OUT_BOXES,
    MT_DETECT_OUT_SCORES,
    MT_DETECT_OUT_LABELS,
    MT_DETECT_OUT_COUNTS,
    MT_DETECT_OUT_RESIZED
};
typedef struct {
    int classes, limit;
    mt_delta_weights weights;
    float score_threshold, nms_iou, min_side;
    bool background_last, resized_boxes, decoded;
} mt_detect_attributes;

/* MASKS: scores as for MASK_LOSS, the labels of DETECTIONS -> f32 [n * limit,size,size,1]: the
 * sigmoid of each label's channel; zeros for label 0. */
enum { MT_MASKS_SCORES, MT_MASKS_LABELS };
typedef struct {
    bool background_last;
} mt_mask_attributes;

/* Both YOLO ops take one f32 [n,h,w,c] per level. Each cell holds, for each of its anchors, the
 * logits of x, y, width, height, objectness and the classes. math/yolo.h has the formulas.
 *
 * YOLO_BOXES: -> what DETECTIONS takes when `decoded`, ordered by level, y, x, anchor: objectness
 * times each class's probability, f32 [n * boxes,1,1,classes]; boxes; counts.
 *
 * YOLO_LOSS: also truth boxes, labels and counts, controls? -> an mt_yolo_terms as f32 [3]; and per
 * level the gradient of their sum, times `gradient_gain` and the loss scale, in `dtype`. An object
 * matches each anchor whose sides are within `most_ratio` of its own, in its centre's cell and,
 * unless `darknet`, the nearer neighbour along each axis. Each level adds, times the gains: the
 * mean over matches of 1 - complete IoU; the mean over all anchors of the binary cross-entropy of
 * objectness against their best complete IoU, or 0, which counts as a constant; and with several
 * classes the mean over matches and classes of their binary cross-entropy. */
enum {
    MT_YOLO_LEVELS,
    MT_YOLO_TRUTH = MT_YOLO_LEVELS + MT_YOLO_MAX_LEVELS,
    MT_YOLO_TRUTH_LABELS,
    MT_YOLO_TRUTH_COUNTS,
    MT_YOLO_CONTROLS
};
enum { MT_YOLO_OUT_SCORES, MT_YOLO_OUT_BOXES, MT_YOLO_OUT_COUNTS };
typedef struct {
    mt_yolo_rule rule;
    int levels;
    mt_dtype dtype; /* the loss only */
} mt_yolo_attributes;

/* EMBED: words i32 [n,length,1,1], table f32 [rows,1,1,c] -> T [n * length,1,1,channels]: each
 * word's row, padded with zeros. Word 0, and any that has no row, gives zeros.
 * EMBED_GRAD: words, dy T -> f32 shaped as `table`: each row's sum over the uses of its word. */
enum { MT_EMBED_WORDS, MT_EMBED_TABLE, MT_EMBED_DY = MT_EMBED_TABLE };
typedef struct {
    mt_dtype dtype; /* this and the next: forward only */
    int channels;
    mt_tensor table; /* gradient only */
} mt_embed_attributes;

/* ITEM: lists T [n * length,1,1,c] -> T [n,1,1,c]: item `index` of each.
 * ITEM_GRAD: dy T, addend? shaped as the lists -> addend + lists of zeros with dy for that item.
 * In place, it touches that item alone. */
enum { MT_ITEM_GRAD_DY, MT_ITEM_GRAD_ADDEND };
typedef struct {
    int index, length;
} mt_item_attributes;

/* GRU: one step of a gated recurrent unit (Cho et al. 2014), less its matrix products. It takes
 * the input's terms of the three gates side by side, T [n,1,1,3c]; counts; and, all or none, the
 * state? T [n,1,1,c] and its term? of each gate, which count as zeros if absent -> the next state:
 *   reset = sigmoid(input's + state's), keep likewise, new = tanh(input's + reset * state's),
 *   next = new + keep * (state - new); or the state itself where `step` is past the count.
 * GRU_GRAD: also dy T -> the gradients of the input's terms, and of the other four if present. */
enum { MT_GATE_RESET, MT_GATE_KEEP, MT_GATE_NEW, MT_GATES };
enum {
    MT_GRU_INPUT_TERMS,
    MT_GRU_COUNTS,
    MT_GRU_STATE,
    MT_GRU_STATE_TERMS,
    MT_GRU_DY = MT_GRU_STATE_TERMS + MT_GATES
};
enum { MT_GRU_OUT_INPUT_TERMS, MT_GRU_OUT_STATE, MT_GRU_OUT_STATE_TERMS };
typedef struct {
    int step; /* from 0 */
} mt_gru_attributes;

/* ATTEND: scores f32 [n,h,w,at least glimpses], x T [n,h,w,c] -> T [n * glimpses,1,1,c], weights
 * f32 [n,h,w,glimpses]. A glimpse's weights are the softmax of its scores over the map, and its
 * result is the sum of x's positions by those weights.
 * ATTEND_GRAD: weights, x, dy T -> the gradient of the scores, T [n,h,w,score_channels]. */
enum { MT_ATTEND_SCORES, MT_ATTEND_X, MT_ATTEND_DY, MT_ATTEND_WEIGHTS = MT_ATTEND_SCORES };
enum { MT_ATTEND_OUT_GLIMPSES, MT_ATTEND_OUT_WEIGHTS };
typedef struct {
    int glimpses;
    int score_channels; /* gradient only */
} mt_attend_attributes;

/* ACCUMULATE: gradient f32 [k,r,s,c], row scale? f32 [k], controls (mt_pass_controls, as u8) ->
 * `sums`, fault i32 [1]; both are also read. Takes rows from `first_row` and the leading channels,
 * as many as `sums` has, times the row's scale, with `unscale` then divided by the loss scale, and
 * adds them to the sums (i64 fixed point, or f32), or on the first pass replaces the sums. A term
 * that is not finite or whose size exceeds `limit` counts as 0 and raises the fault to at least
 * `tag`. */
enum { MT_ACCUMULATE_GRADIENT, MT_ACCUMULATE_SCALE, MT_ACCUMULATE_CONTROLS };
enum { MT_ACCUMULATE_OUT_SUMS, MT_ACCUMULATE_OUT_FAULT };
typedef struct {
    int32_t first_pass; /* of this device in this step */
    float loss_scale;   /* a power of two that keeps fp16 gradients from vanishing */
} mt_pass_controls;
typedef struct {
    mt_tensor sums;
    int first_row, tag;
    float limit;
    bool unscale;
} mt_accumulate_attributes;

/* Both take sums (i64 or f32; whole chunks) and groups u8, one per granule (math/update.h).
 * CHUNK_SQUARES: -> f64 per chunk: the sum of squares of the stored numbers, statistics left out.
 * UPDATE: also a rule (mt_update_rule, as u8) -> weights f32, first moments, with `adamw`
 * second moments, and with `average` the moving average of the new weights, statistics included;
 * all are also read. The gradient is sum * mean_scale * clip_scale. A statistic moves to sum *
 * mean_scale at its group's rate, and keeps its moments. */
enum { MT_UPDATE_SUMS, MT_UPDATE_GROUPS, MT_UPDATE_RULE };
enum { MT_UPDATE_OUT_WEIGHTS, MT_UPDATE_OUT_FIRST, MT_UPDATE_OUT_SECOND, MT_UPDATE_OUT_AVERAGE };
typedef struct {
    bool adamw, average;
} mt_update_attributes;

/* The cheaper wires between ranks. All back ends give the same bits.
 * PACK: sums (finite, i64 or f32; whole chunks, at least one), residual? f32 -> message, residual?.
 * UNPACK: what the transport made of all ranks' messages -> `sums`, cut off at a size of 2^26.
 *
 * MT_WIRE_BF16: the message is bf16, in the gradient's units, and the transport adds them up.
 * MT_WIRE_SIGNS: the message is u8, an mt_sign_block (math/wire.h) for each granule of sums +
 * residual. The new residual is what the message fails to carry, and may lie on the old one. The
 * transport puts the messages one after the other, and UNPACK adds them in that order, in fp32. */
typedef enum { MT_WIRE_BF16, MT_WIRE_SIGNS } mt_wire;
enum { MT_PACK_SUMS, MT_PACK_RESIDUAL };
enum { MT_PACK_OUT_MESSAGE, MT_PACK_OUT_RESIDUAL };
typedef struct {
    mt_wire wire;
    mt_tensor sums; /* UNPACK only */
} mt_pack_attributes;

typedef struct {
    mt_op_kind kind;
    union {
        mt_normalize_attributes normalize;
        mt_convert_attributes convert;
        mt_fold_attributes fold;
        mt_conv_attributes conv;
        mt_norm_attributes norm;
        mt_leaky_attributes leaky;
        mt_concat_attributes concat;
        mt_bilinear_attributes bilinear;
        mt_bias_attributes bias;
        mt_dropout_attributes dropout;
        mt_average_attributes average;
        mt_pool_attributes pool;
        mt_anchor_attributes anchors;
        mt_proposal_attributes proposals;
        mt_suppress_attributes suppress;
        mt_match_attributes match;
        mt_sample_attributes sample;
        mt_mine_attributes mine;
        mt_target_attributes targets;
        mt_mask_target_attributes mask_targets;
        mt_patch_attributes patches;
        mt_roi_attributes roi;
        mt_loss_attributes loss;
        mt_detect_attributes detect;
        mt_mask_attributes masks;
        mt_yolo_attributes yolo;
        mt_embed_attributes embed;
        mt_item_attributes item;
        mt_gru_attributes gru;
        mt_attend_attributes attend;
        mt_accumulate_attributes accumulate;
        mt_update_attributes update;
        mt_pack_attributes pack;
    };
    mt_tensor in[MT_MAX_INPUTS], out[MT_MAX_OUTPUTS];
} mt_op;

const char *mt_op_name(mt_op_kind kind);

/* Fills op->out from the inputs and attributes, or says why they do not fit together. An operand of
 * 2^31 elements or more is an input error, as kernels count in 32 bits. */
mt_status mt_op_infer(mt_op *op, mt_error *err);

/* Whether `output` may be given the same memory as `input`. Back ends handle both cases. */
bool mt_op_may_overwrite(const mt_op *op, int output, int input);

/* Of DROPOUT: how many elements in a row take their words from one stream. */
size_t mt_dropout_span(const mt_op *op);

/* How many of the up to MT_MAX_LEVELS tensors from `levels` are present. */
int mt_level_count(const mt_tensor *levels);

/* The size of one rank's message for `length` sums. For whole chunks it keeps MT_ALIGNMENT. */
size_t mt_wire_bytes(mt_wire wire, size_t length);

/* Of any of the three convolution ops: the tensors of the forward pass, in the types in which this
 * op reads or writes them or their gradients. */
typedef struct {
    mt_tensor x, filter, y;
    bool bias;   /* it adds one, or gives its gradient */
    bool addend; /* to its result */
    bool relu;
} mt_conv_operands;
mt_conv_operands mt_conv_operands_of(const mt_op *op);

/* Multiplications and additions of the convolution ops; 0 for the others. */
double mt_op_flops(const mt_op *op);

#endif
