#include "ops/op.h"

#include "math/wire.h"

/* Each shape rule fills the outputs and returns whether the inputs fit. */
typedef bool (*shape_rule)(mt_op *op);

static bool absent_or(mt_tensor optional, mt_tensor expected)
{
    return optional.dtype == MT_ABSENT || mt_same_tensor(optional, expected);
}

static int window_positions(int length, int size, int stride, int pad)
{
    return stride < 1 || length + 2 * pad < size ? 0 : (length + 2 * pad - size) / stride + 1;
}

static mt_tensor counts_for(mt_tensor list)
{
    return mt_vector(MT_I32, list.n);
}

int mt_level_count(const mt_tensor *levels)
{
    int count = 0;
    while (count < MT_MAX_LEVELS && levels[count].dtype != MT_ABSENT)
        count++;
    return count;
}

static bool normalize_shape(mt_op *op)
{
    op->out[0] = mt_with_dtype(op->in[MT_NORMALIZE_PIXELS], op->normalize.dtype);
    op->out[0].c = op->normalize.channels;
    return op->in[MT_NORMALIZE_PIXELS].c == 3 && op->normalize.channels >= 3;
}

static bool convert_shape(mt_op *op)
{
    op->out[0] = mt_with_dtype(op->in[0], op->convert.dtype);
    op->out[0].c = op->convert.channels;
    return op->in[0].dtype == MT_F32 && op->convert.channels >= op->in[0].c;
}

static bool fold_shape(mt_op *op)
{
    const mt_tensor filter = op->fold.filter, first = op->in[MT_FOLD_WEIGHTS];
    op->out[MT_FOLD_OUT_FILTER] = filter;
    op->out[MT_FOLD_OUT_BIAS] = op->out[MT_FOLD_OUT_SCALE] = mt_vector(MT_F32, filter.n);
    const mt_tensor second = op->in[MT_FOLD_WEIGHTS + 1];
    return absent_or(second, (mt_tensor){MT_F32, second.n, first.h, first.w, first.c}) &&
           first.n + second.n <= filter.n && first.h == filter.h && first.w == filter.w &&
           first.c <= filter.c;
}

static mt_tensor conv_result(mt_tensor x, mt_tensor filter, const mt_conv_attributes *conv)
{
    return (mt_tensor){x.dtype, x.n, window_positions(x.h, filter.h, conv->stride, conv->pad),
                       window_positions(x.w, filter.w, conv->stride, conv->pad), filter.n};
}

static bool counts_fit(const mt_op *op)
{
    const mt_tensor counts = op->in[MT_CONV_COUNTS];
    return counts.dtype == MT_ABSENT || (counts.c > 0 && op->in[0].n % counts.c == 0);
}

static bool conv_shape(mt_op *op)
{
    const mt_tensor x = op->in[MT_CONV_X], filter = op->in[MT_CONV_FILTER];
    op->out[0] = conv_result(x, filter, &op->conv);
    if (op->conv.float_output) op->out[0].dtype = MT_F32;
    return counts_fit(op) && x.c == filter.c && x.dtype == filter.dtype &&
           mt_elements(op->out[0]) > 0 &&
           absent_or(op->in[MT_CONV_BIAS], mt_vector(MT_F32, filter.n)) &&
           absent_or(op->in[MT_CONV_ADDEND], op->out[0]);
}

static bool data_grad_shape(mt_op *op)
{
    op->out[0] = op->conv.x;
    return counts_fit(op) && op->conv.x.c == op->in[MT_DATA_GRAD_FILTER].c &&
           mt_same_tensor(op->in[MT_DATA_GRAD_DY],
                          conv_result(op->conv.x, op->in[MT_DATA_GRAD_FILTER], &op->conv)) &&
           absent_or(op->in[MT_DATA_GRAD_ADDEND], op->conv.x);
}

static bool filter_grad_shape(mt_op *op)
{
    op->out[MT_FILTER_GRAD_OUT_FILTER] = mt_with_dtype(op->conv.filter, MT_F32);
    if (op->conv.bias_gradient)
        op->out[MT_FILTER_GRAD_OUT_BIAS] = mt_vector(MT_F32, op->conv.filter.n);
    return counts_fit(op) && op->in[MT_FILTER_GRAD_X].c == op->conv.filter.c &&
           mt_same_tensor(op->in[MT_FILTER_GRAD_DY],
                          conv_result(op->in[MT_FILTER_GRAD_X], op->conv.filter, &op->conv));
}

static bool norm_shape(mt_op *op)
{
    const mt_tensor x = op->in[MT_NORM_X], channels = mt_vector(MT_F32, x.c);
    op->out[MT_NORM_OUT_Y] = x;
    op->out[MT_NORM_OUT_MEAN] = op->out[MT_NORM_OUT_VARIANCE] = channels;
    op->out[MT_NORM_OUT_INVERSE_SPREAD] = channels;
    return mt_same_tensor(op->in[MT_NORM_GAMMA], channels) && absent_or(op->in[MT_NORM_ADDEND], x);
}

static bool norm_grad_shape(mt_op *op)
{
    const mt_tensor x = op->in[MT_NORM_GRAD_X];
    op->out[MT_NORM_GRAD_OUT_X] = x;
    op->out[MT_NORM_GRAD_OUT_GAMMA] = op->out[MT_NORM_GRAD_OUT_BETA] = mt_vector(MT_F32, x.c);
    return mt_same_tensor(op->in[MT_NORM_GRAD_DY], x) &&
           (op->norm.leak == 0 ||
            mt_same_tensor(op->in[MT_NORM_GRAD_BETA], op->out[MT_NORM_GRAD_OUT_BETA]));
}

static bool leaky_shape(mt_op *op)
{
    op->out[0] = op->in[MT_LEAKY_X];
    return op->leaky.leak > 0 && absent_or(op->in[MT_LEAKY_ADDEND], op->out[0]);
}

static bool concat_shape(mt_op *op)
{
    mt_tensor *all = &op->out[0];
    *all = op->in[0];
    for (int i = 1; i < MT_MAX_CONCAT && op->in[i].dtype != MT_ABSENT; i++) {
        const mt_tensor part = op->in[i];
        if (!mt_same_tensor(part, (mt_tensor){all->dtype, all->n, all->h, all->w, part.c}))
            return false;
        all->c += part.c;
    }
    return op->in[MT_MAX_CONCAT].dtype == MT_ABSENT;
}

static bool concat_grad_shape(mt_op *op)
{
    op->out[0] = op->in[MT_GRAD_DY];
    op->out[0].c = op->concat.channels;
    return op->concat.first >= 0 && op->concat.first + op->concat.channels <= op->in[MT_GRAD_DY].c;
}

static bool covers_when_doubled(mt_tensor coarse, mt_tensor fine)
{
    return coarse.dtype == fine.dtype && coarse.n == fine.n && coarse.c == fine.c &&
           fine.h <= 2 * coarse.h && fine.w <= 2 * coarse.w;
}

static bool bilinear_shape(mt_op *op)
{
    op->out[0] = op->in[MT_BILINEAR_ADDEND];
    return covers_when_doubled(op->in[MT_BILINEAR_X], op->out[0]);
}

static bool bilinear_grad_shape(mt_op *op)
{
    op->out[0] = op->bilinear.x;
    return covers_when_doubled(op->out[0], op->in[MT_GRAD_DY]);
}

static bool elementwise_shape(mt_op *op)
{
    op->out[0] = op->in[0];
    return op->kind == MT_OP_RELU || op->kind == MT_OP_TANH || mt_same_tensor(op->in[0], op->in[1]);
}

static bool bias_shape(mt_op *op)
{
    op->out[0] = op->in[MT_BIAS_X];
    return mt_same_tensor(op->in[MT_BIAS_BIAS], mt_vector(MT_F32, op->out[0].c));
}

static bool bias_grad_shape(mt_op *op)
{
    op->out[0] = mt_vector(MT_F32, op->in[MT_GRAD_DY].c);
    return true;
}

static bool dropout_shape(mt_op *op)
{
    const int images = op->in[MT_DROPOUT_INFOS].n;
    op->out[0] = op->in[MT_DROPOUT_X];
    return images > 0 && op->out[0].n % images == 0 && op->dropout.rate >= 0 &&
           op->dropout.rate < 1;
}

size_t mt_dropout_span(const mt_op *op)
{
    const mt_tensor x = op->in[MT_DROPOUT_X];
    return op->dropout.by_channel ? (size_t)x.c
                                  : mt_elements(x) / (size_t)op->in[MT_DROPOUT_INFOS].n;
}

static mt_tensor averaged(mt_tensor x)
{
    return (mt_tensor){x.dtype, x.n, 1, 1, x.c};
}

static bool average_shape(mt_op *op)
{
    op->out[0] = averaged(op->in[0]);
    return mt_elements(op->in[0]) > 0;
}

static bool average_grad_shape(mt_op *op)
{
    op->out[0] = op->average.x;
    return mt_same_tensor(op->in[MT_GRAD_DY], averaged(op->average.x));
}

static bool multiply_shape(mt_op *op)
{
    op->out[0] = op->in[MT_MULTIPLY_X];
    return mt_same_tensor(op->in[MT_MULTIPLY_FACTORS], averaged(op->out[0]));
}

static bool multiply_grad_shape(mt_op *op)
{
    op->out[0] = averaged(op->in[MT_GRAD_DY]);
    return mt_same_tensor(op->in[MT_GRAD_DY], op->in[MT_GRAD_FORWARD]);
}

static mt_tensor pooled(mt_tensor x, const mt_pool_attributes *pool)
{
    x.h = window_positions(x.h + pool->overhang, pool->size, pool->stride, pool->pad);
    x.w = window_positions(x.w + pool->overhang, pool->size, pool->stride, pool->pad);
    return x;
}

static bool pool_shape(mt_op *op)
{
    op->out[0] = pooled(op->in[0], &op->pool);
    return 2 * op->pool.pad <= op->pool.size && op->pool.pad + op->pool.overhang < op->pool.size &&
           mt_elements(op->out[0]) > 0;
}

static bool pool_grad_shape(mt_op *op)
{
    op->out[0] = op->in[MT_GRAD_FORWARD];
    return mt_same_tensor(op->in[MT_GRAD_DY], pooled(op->out[0], &op->pool));
}

static bool upsample_shape(mt_op *op)
{
    const mt_tensor x = op->in[0];
    op->out[0] = (mt_tensor){x.dtype, x.n, 2 * x.h, 2 * x.w, x.c};
    return true;
}

static bool upsample_grad_shape(mt_op *op)
{
    const mt_tensor dy = op->in[MT_GRAD_DY];
    op->out[0] = (mt_tensor){dy.dtype, dy.n, dy.h / 2, dy.w / 2, dy.c};
    return dy.h % 2 == 0 && dy.w % 2 == 0;
}

static bool anchors_shape(mt_op *op)
{
    const mt_anchor_attributes *grid = &op->anchors;
    if (grid->levels > MT_MAX_LEVELS || grid->anchors > MT_MAX_ANCHORS) return false;
    int total = 0;
    for (int l = 0; l < grid->levels; l++)
        total += grid->level[l].height * grid->level[l].width * grid->anchors;
    op->out[0] = mt_list(MT_F32, 1, total, 4);
    return true;
}

static bool map_fits(mt_tensor scores, int anchors, bool paired)
{
    return scores.dtype == MT_F32 && scores.c >= (5 + paired) * anchors;
}

static bool proposals_shape(mt_op *op)
{
    const mt_tensor *levels = &op->in[MT_PROPOSALS_LEVELS];
    int anchors = 0;
    for (int l = 0; l < mt_level_count(levels); l++) {
        if (!map_fits(levels[l], op->proposals.anchors, op->proposals.paired)) return false;
        anchors += levels[l].h * levels[l].w * op->proposals.anchors;
    }
    op->out[MT_PROPOSALS_OUT_BOXES] = mt_list(MT_F32, levels[0].n, op->proposals.post_nms, 4);
    op->out[MT_PROPOSALS_OUT_LOGITS] = mt_list(MT_F32, levels[0].n, op->proposals.post_nms, 1);
    op->out[MT_PROPOSALS_OUT_COUNTS] = counts_for(levels[0]);
    return op->in[MT_PROPOSALS_ANCHORS].h == anchors;
}

static bool suppress_shape(mt_op *op)
{
    const mt_tensor boxes = op->in[MT_PROPOSED_BOXES];
    op->out[MT_PROPOSALS_OUT_BOXES] = mt_list(MT_F32, boxes.n, op->suppress.limit, 4);
    op->out[MT_PROPOSALS_OUT_LOGITS] = mt_list(MT_F32, boxes.n, op->suppress.limit, 1);
    op->out[MT_PROPOSALS_OUT_COUNTS] = counts_for(boxes);
    return mt_same_tensor(op->in[MT_PROPOSED_LOGITS], mt_list(MT_F32, boxes.n, boxes.h, 1));
}

static void results_shape(mt_op *op, int images, int limit)
{
    op->out[MT_DETECT_OUT_BOXES] = mt_list(MT_F32, images, limit, 4);
    op->out[MT_DETECT_OUT_SCORES] = mt_list(MT_F32, images, limit, 1);
    op->out[MT_DETECT_OUT_LABELS] = mt_list(MT_I32, images, limit, 1);
    op->out[MT_DETECT_OUT_COUNTS] = mt_vector(MT_I32, images);
}

static bool proposal_results_shape(mt_op *op)
{
    const mt_tensor boxes = op->in[MT_PROPOSED_BOXES];
    results_shape(op, boxes.n, boxes.h);
    return mt_same_tensor(op->in[MT_PROPOSED_LOGITS], op->out[MT_DETECT_OUT_SCORES]);
}

static bool append_shape(mt_op *op)
{
    const mt_tensor boxes = op->in[MT_PAIR_BOXES], truth = op->in[MT_PAIR_TRUTH];
    op->out[MT_LIST_OUT_ITEMS] = mt_list(MT_F32, truth.n, boxes.h + truth.h, 4);
    op->out[MT_LIST_OUT_COUNTS] = counts_for(truth);
    return boxes.n == truth.n;
}

static bool match_shape(mt_op *op)
{
    const mt_tensor boxes = op->in[MT_PAIR_BOXES], truth = op->in[MT_PAIR_TRUTH];
    op->out[0] = mt_list(MT_I32, truth.n, boxes.h, 1);
    return boxes.n == 1 || boxes.n == truth.n;
}

static bool sample_shape(mt_op *op)
{
    const mt_tensor matches = op->in[MT_SAMPLE_MATCHES];
    op->out[MT_LIST_OUT_ITEMS] = mt_list(MT_I32, matches.n, op->sample.samples, 1);
    op->out[MT_LIST_OUT_COUNTS] = counts_for(matches);
    return op->sample.positives <= op->sample.samples;
}

static bool mine_shape(mt_op *op)
{
    const mt_tensor matches = op->in[MT_MINE_MATCHES], scores = op->in[MT_MINE_SCORES];
    op->out[MT_LIST_OUT_ITEMS] = mt_list(MT_I32, matches.n, op->mine.samples, 1);
    op->out[MT_LIST_OUT_COUNTS] = counts_for(matches);
    return op->mine.positives <= op->mine.samples && map_fits(scores, op->mine.anchors, true) &&
           scores.n == matches.n && scores.h * scores.w * op->mine.anchors == matches.h &&
           op->in[MT_MINE_ANCHORS].h == matches.h;
}

static bool targets_shape(mt_op *op)
{
    const mt_tensor picks = op->in[MT_TARGETS_PICKS];
    op->out[MT_TARGETS_OUT_BOXES] = mt_list(MT_F32, picks.n, picks.h, 4);
    op->out[MT_TARGETS_OUT_LABELS] = picks;
    op->out[MT_TARGETS_OUT_DELTAS] = op->out[MT_TARGETS_OUT_BOXES];
    return op->in[MT_TARGETS_MATCHES].h == op->in[MT_TARGETS_BOXES].h;
}

static bool mask_targets_shape(mt_op *op)
{
    const mt_tensor picks = op->in[MT_MASK_TARGETS_PICKS];
    const int capacity = op->mask_targets.capacity, size = op->mask_targets.size;
    op->out[MT_MASK_OUT_BOXES] = mt_list(MT_F32, picks.n, capacity, 4);
    op->out[MT_MASK_OUT_LABELS] = mt_list(MT_I32, picks.n, capacity, 1);
    op->out[MT_MASK_OUT_COUNTS] = counts_for(picks);
    op->out[MT_MASK_OUT_TARGETS] = (mt_tensor){MT_F32, picks.n * capacity, size, size, 1};
    return capacity > 0 && size > 0 && mt_same_tensor(op->in[MT_MASK_TARGETS_LABELS], picks) &&
           op->in[MT_MASK_TARGETS_SPANS].n == picks.n && op->in[MT_MASK_TARGETS_ENDS].n == picks.n;
}

/* One size x size window per item of `list`, from levels that agree in all but their size. */
static bool windows_shape(mt_op *op, mt_tensor list, const mt_tensor *levels, int size)
{
    op->out[0] = (mt_tensor){levels[0].dtype, list.n * list.h, size, size, levels[0].c};
    for (int l = 0; l < mt_level_count(levels); l++)
        if (levels[l].dtype != levels[0].dtype || levels[l].n != list.n ||
            levels[l].c != levels[0].c)
            return false;
    return levels[0].dtype != MT_ABSENT;
}

/* With the forward result in op->out[0]. The addends are followed by dy. */
static bool level_grads_shape(mt_op *op, const mt_tensor *levels, const mt_tensor *addends)
{
    if (!mt_same_tensor(addends[MT_MAX_LEVELS], op->out[0])) return false;
    for (int l = 0; l < mt_level_count(levels); l++) {
        op->out[l] = levels[l];
        if (!absent_or(addends[l], levels[l])) return false;
    }
    return true;
}

static bool patches_shape(mt_op *op)
{
    const bool forward = op->kind == MT_OP_PATCHES;
    const mt_tensor *inputs = &op->in[MT_PATCHES_LEVELS];
    const mt_tensor *levels = forward ? inputs : op->patches.levels;
    return op->patches.size % 2 == 1 &&
           windows_shape(op, op->in[MT_PATCHES_PICKS], levels, op->patches.size) &&
           (forward || level_grads_shape(op, levels, inputs));
}

static bool roi_shape(mt_op *op)
{
    const bool forward = op->kind == MT_OP_ROI_ALIGN;
    const mt_tensor *inputs = &op->in[MT_ROI_LEVELS], *levels = forward ? inputs : op->roi.levels;
    return op->roi.size <= MT_MAX_POOL_SIZE && op->roi.samples <= MT_MAX_POOL_SAMPLES &&
           windows_shape(op, op->in[MT_ROI_BOXES], levels, op->roi.size) &&
           (forward || level_grads_shape(op, levels, inputs));
}

static bool roi_pool_shape(mt_op *op)
{
    const bool forward = op->kind == MT_OP_ROI_POOL;
    const mt_tensor *inputs = &op->in[MT_ROI_LEVELS], *levels = forward ? inputs : op->roi.levels;
    if (op->roi.size > MT_MAX_POOL_SIZE ||
        !windows_shape(op, op->in[MT_ROI_BOXES], levels, op->roi.size))
        return false;
    const mt_tensor winners = mt_with_dtype(op->out[MT_ROI_OUT_POOLED], MT_I32);
    if (!forward)
        return mt_same_tensor(op->in[MT_ROI_WINNERS], winners) &&
               level_grads_shape(op, levels, inputs);
    if (op->roi.winners) op->out[MT_ROI_OUT_WINNERS] = winners;
    return true;
}

static bool scores_fit(mt_tensor scores, mt_tensor list, int logits, bool background_last)
{
    return scores.dtype == MT_F32 && mt_rows(scores) == mt_rows(list) &&
           scores.c >= logits + 4 * (logits - background_last);
}

static bool loss_shape(mt_op *op)
{
    op->out[MT_LOSS_OUT_TERMS] = mt_vector(MT_F32, 2);
    op->out[MT_LOSS_OUT_GRADIENT] = mt_with_dtype(op->in[MT_LOSS_SCORES], op->loss.dtype);
    if (op->loss.paired && !map_fits(op->in[MT_LOSS_SCORES], op->loss.logits, true)) return false;
    return scores_fit(op->in[MT_LOSS_SCORES], op->in[MT_LOSS_LABELS], op->loss.logits,
                      op->loss.background_last);
}

/* One channel of the scores of each label. */
static mt_tensor masks_for(mt_tensor scores, mt_tensor labels)
{
    return (mt_tensor){MT_F32, labels.n * labels.h, scores.h, scores.w, 1};
}

static bool mask_loss_shape(mt_op *op)
{
    const mt_tensor scores = op->in[MT_LOSS_SCORES];
    const mt_tensor masks = masks_for(scores, op->in[MT_LOSS_LABELS]);
    op->out[MT_LOSS_OUT_TERMS] = mt_vector(MT_F32, 1);
    op->out[MT_LOSS_OUT_GRADIENT] = mt_with_dtype(scores, op->loss.dtype);
    return scores.dtype == MT_F32 && scores.n == masks.n &&
           scores.c >= op->loss.logits - op->loss.background_last &&
           mt_same_tensor(op->in[MT_LOSS_MASKS], masks);
}

static bool masks_shape(mt_op *op)
{
    const mt_tensor scores = op->in[MT_MASKS_SCORES];
    op->out[0] = masks_for(scores, op->in[MT_MASKS_LABELS]);
    return scores.dtype == MT_F32 && scores.n == op->out[0].n;
}

static bool detections_shape(mt_op *op)
{
    const mt_tensor boxes = op->in[MT_DETECT_BOXES];
    results_shape(op, boxes.n, op->detect.limit);
    if (op->detect.resized_boxes) op->out[MT_DETECT_OUT_RESIZED] = op->out[MT_DETECT_OUT_BOXES];
    if (op->detect.decoded)
        return mt_same_tensor(op->in[MT_DETECT_SCORES],
                              mt_list(MT_F32, boxes.n * boxes.h, 1, op->detect.classes - 1));
    return scores_fit(op->in[MT_DETECT_SCORES], boxes, op->detect.classes,
                      op->detect.background_last);
}

/* Of all levels of one image; 0 if the levels do not fit. */
static int yolo_anchors(const mt_op *op)
{
    const mt_tensor *levels = &op->in[MT_YOLO_LEVELS];
    if (op->yolo.levels > MT_YOLO_MAX_LEVELS) return 0;
    int anchors = 0;
    for (int l = 0; l < op->yolo.levels; l++) {
        if (levels[l].dtype != MT_F32 || levels[l].n != levels[0].n ||
            levels[l].c < MT_YOLO_ANCHORS * (MT_YOLO_CLASSES + op->yolo.rule.classes))
            return 0;
        anchors += levels[l].h * levels[l].w * MT_YOLO_ANCHORS;
    }
    return anchors;
}

static bool yolo_loss_shape(mt_op *op)
{
    if (!yolo_anchors(op)) return false;
    op->out[MT_LOSS_OUT_TERMS] = mt_vector(MT_F32, 3);
    for (int l = 0; l < op->yolo.levels; l++)
        op->out[MT_LOSS_OUT_GRADIENT + l] =
            mt_with_dtype(op->in[MT_YOLO_LEVELS + l], op->yolo.dtype);
    return op->in[MT_YOLO_TRUTH].n == op->in[MT_YOLO_LEVELS].n;
}

static bool yolo_boxes_shape(mt_op *op)
{
    const int images = op->in[MT_YOLO_LEVELS].n, anchors = yolo_anchors(op);
    op->out[MT_YOLO_OUT_SCORES] = mt_list(MT_F32, images * anchors, 1, op->yolo.rule.classes);
    op->out[MT_YOLO_OUT_BOXES] = mt_list(MT_F32, images, anchors, 4);
    op->out[MT_YOLO_OUT_COUNTS] = mt_vector(MT_I32, images);
    return anchors > 0;
}

static mt_tensor rows_of(mt_dtype dtype, int count, int channels)
{
    return mt_list(dtype, count, 1, channels);
}

static bool is_rows(mt_tensor tensor)
{
    return tensor.h == 1 && tensor.w == 1;
}

static bool embedding_fits(mt_tensor words, mt_tensor table, mt_tensor vectors)
{
    return words.dtype == MT_I32 && table.dtype == MT_F32 && is_rows(table) && is_rows(vectors) &&
           mt_rows(vectors) == mt_elements(words) && vectors.c >= table.c;
}

static bool embed_shape(mt_op *op)
{
    const mt_tensor words = op->in[MT_EMBED_WORDS];
    op->out[0] = rows_of(op->embed.dtype, (int)mt_elements(words), op->embed.channels);
    return embedding_fits(words, op->in[MT_EMBED_TABLE], op->out[0]);
}

static bool embed_grad_shape(mt_op *op)
{
    op->out[0] = op->embed.table;
    return embedding_fits(op->in[MT_EMBED_WORDS], op->out[0], op->in[MT_EMBED_DY]);
}

static bool item_shape(mt_op *op)
{
    const mt_tensor from = op->in[0];
    const int length = op->item.length;
    if (op->item.index < 0 || op->item.index >= length || !is_rows(from)) return false;
    const bool forward = op->kind == MT_OP_ITEM;
    op->out[0] = rows_of(from.dtype, forward ? from.n / length : from.n * length, from.c);
    return forward ? from.n % length == 0 : absent_or(op->in[MT_ITEM_GRAD_ADDEND], op->out[0]);
}

static bool gru_shape(mt_op *op)
{
    const mt_tensor terms = op->in[MT_GRU_INPUT_TERMS], given = op->in[MT_GRU_STATE];
    const mt_tensor state = rows_of(terms.dtype, terms.n, terms.c / MT_GATES);
    if (!is_rows(terms) || terms.c % MT_GATES != 0 || !absent_or(given, state) ||
        !mt_same_tensor(op->in[MT_GRU_COUNTS], counts_for(terms)))
        return false;
    for (int gate = 0; gate < MT_GATES; gate++)
        if (!mt_same_tensor(op->in[MT_GRU_STATE_TERMS + gate], given)) return false;
    if (op->kind == MT_OP_GRU) {
        op->out[0] = state;
        return true;
    }
    op->out[MT_GRU_OUT_INPUT_TERMS] = terms;
    for (int o = MT_GRU_OUT_STATE; o < MT_GRU_OUT_STATE_TERMS + MT_GATES; o++)
        op->out[o] = given;
    return mt_same_tensor(op->in[MT_GRU_DY], state);
}

static bool attend_shape(mt_op *op)
{
    const mt_tensor x = op->in[MT_ATTEND_X], scores = op->in[MT_ATTEND_SCORES];
    const int glimpses = op->attend.glimpses;
    const mt_tensor sums = rows_of(x.dtype, x.n * glimpses, x.c);
    const mt_tensor weights = {MT_F32, x.n, x.h, x.w, glimpses};
    if (mt_elements(weights) == 0) return false;
    if (op->kind == MT_OP_ATTEND_GRAD) {
        op->out[0] = (mt_tensor){x.dtype, x.n, x.h, x.w, op->attend.score_channels};
        return op->out[0].c >= glimpses && mt_same_tensor(op->in[MT_ATTEND_WEIGHTS], weights) &&
               mt_same_tensor(op->in[MT_ATTEND_DY], sums);
    }
    op->out[MT_ATTEND_OUT_GLIMPSES] = sums;
    op->out[MT_ATTEND_OUT_WEIGHTS] = weights;
    return scores.c >= glimpses &&
           mt_same_tensor(scores, (mt_tensor){MT_F32, x.n, x.h, x.w, scores.c});
}

static bool class_loss_shape(mt_op *op)
{
    const mt_tensor scores = op->in[MT_LOSS_SCORES];
    op->out[MT_LOSS_OUT_TERMS] = mt_vector(MT_F32, 1);
    op->out[MT_LOSS_OUT_GRADIENT] = mt_with_dtype(scores, op->loss.dtype);
    return scores.dtype == MT_F32 && mt_rows(scores) == mt_rows(op->in[MT_LOSS_LABELS]) &&
           op->loss.logits > 0 && scores.c >= op->loss.logits &&
           op->in[MT_LOSS_DELTAS].dtype == MT_ABSENT;
}

static bool accumulate_shape(mt_op *op)
{
    const mt_tensor gradient = op->in[MT_ACCUMULATE_GRADIENT], sums = op->accumulate.sums;
    op->out[MT_ACCUMULATE_OUT_SUMS] = sums;
    op->out[MT_ACCUMULATE_OUT_FAULT] = mt_vector(MT_I32, 1);
    return gradient.dtype == MT_F32 && op->accumulate.first_row + sums.n <= gradient.n &&
           sums.h == gradient.h && sums.w == gradient.w && sums.c <= gradient.c;
}

static bool whole_chunks(const mt_op *op)
{
    const size_t length = mt_elements(op->in[MT_UPDATE_SUMS]);
    return length % MT_CHUNK == 0 && mt_elements(op->in[MT_UPDATE_GROUPS]) == length / MT_GRANULE;
}

static bool squares_shape(mt_op *op)
{
    op->out[0] = mt_vector(MT_F64, (int)(mt_elements(op->in[MT_UPDATE_SUMS]) / MT_CHUNK));
    return whole_chunks(op);
}

static bool update_shape(mt_op *op)
{
    const mt_tensor floats = mt_with_dtype(op->in[MT_UPDATE_SUMS], MT_F32);
    op->out[MT_UPDATE_OUT_WEIGHTS] = op->out[MT_UPDATE_OUT_FIRST] = floats;
    if (op->update.adamw) op->out[MT_UPDATE_OUT_SECOND] = floats;
    if (op->update.average) op->out[MT_UPDATE_OUT_AVERAGE] = floats;
    return whole_chunks(op);
}

size_t mt_wire_bytes(mt_wire wire, size_t length)
{
    return wire == MT_WIRE_SIGNS ? length / MT_GRANULE * sizeof(mt_sign_block)
                                 : length * mt_dtype_size(MT_BF16);
}

static bool can_travel(mt_tensor sums)
{
    return (sums.dtype == MT_I64 || sums.dtype == MT_F32) && mt_elements(sums) > 0 &&
           mt_elements(sums) % MT_CHUNK == 0;
}

static mt_tensor message_for(mt_wire wire, mt_tensor sums)
{
    const mt_dtype dtype = wire == MT_WIRE_SIGNS ? MT_U8 : MT_BF16;
    return mt_vector(dtype, (int)(mt_wire_bytes(wire, mt_elements(sums)) / mt_dtype_size(dtype)));
}

static bool pack_shape(mt_op *op)
{
    const mt_tensor sums = op->in[MT_PACK_SUMS];
    op->out[MT_PACK_OUT_MESSAGE] = message_for(op->pack.wire, sums);
    if (op->pack.wire == MT_WIRE_SIGNS) op->out[MT_PACK_OUT_RESIDUAL] = mt_with_dtype(sums, MT_F32);
    return can_travel(sums) &&
           mt_same_tensor(op->in[MT_PACK_RESIDUAL], op->out[MT_PACK_OUT_RESIDUAL]);
}

static bool unpack_shape(mt_op *op)
{
    const mt_tensor one = message_for(op->pack.wire, op->pack.sums), all = op->in[0];
    op->out[0] = op->pack.sums;
    if (!can_travel(op->pack.sums) || all.dtype != one.dtype) return false;
    const size_t messages = mt_elements(all) / mt_elements(one);
    return mt_elements(all) % mt_elements(one) == 0 &&
           (op->pack.wire == MT_WIRE_SIGNS ? messages >= 1 : messages == 1);
}

static const struct {
    const char *name;
    shape_rule shape;
} ops[MT_OP_COUNT] = {
    [MT_OP_NORMALIZE] = {"normalize", normalize_shape},
    [MT_OP_CONVERT] = {"convert", convert_shape},
    [MT_OP_FOLD] = {"fold", fold_shape},
    [MT_OP_CONV] = {"conv", conv_shape},
    [MT_OP_CONV_DATA_GRAD] = {"conv_data_grad", data_grad_shape},
    [MT_OP_CONV_FILTER_GRAD] = {"conv_filter_grad", filter_grad_shape},
    [MT_OP_BATCH_NORM] = {"batch_norm", norm_shape},
    [MT_OP_BATCH_NORM_GRAD] = {"batch_norm_grad", norm_grad_shape},
    [MT_OP_BIAS] = {"bias", bias_shape},
    [MT_OP_BIAS_GRAD] = {"bias_grad", bias_grad_shape},
    [MT_OP_ADD] = {"add", elementwise_shape},
    [MT_OP_RELU] = {"relu", elementwise_shape},
    [MT_OP_RELU_GRAD] = {"relu_grad", elementwise_shape},
    [MT_OP_LEAKY_RELU] = {"leaky_relu", leaky_shape},
    [MT_OP_LEAKY_RELU_GRAD] = {"leaky_relu_grad", elementwise_shape},
    [MT_OP_TANH] = {"tanh", elementwise_shape},
    [MT_OP_TANH_GRAD] = {"tanh_grad", elementwise_shape},
    [MT_OP_MULTIPLY] = {"multiply", multiply_shape},
    [MT_OP_MULTIPLY_GRAD] = {"multiply_grad", multiply_grad_shape},
    [MT_OP_DROPOUT] = {"dropout", dropout_shape},
    [MT_OP_CONCAT] = {"concat", concat_shape},
    [MT_OP_CONCAT_GRAD] = {"concat_grad", concat_grad_shape},
    [MT_OP_MAX_POOL] = {"max_pool", pool_shape},
    [MT_OP_MAX_POOL_GRAD] = {"max_pool_grad", pool_grad_shape},
    [MT_OP_AVERAGE_POOL] = {"average_pool", average_shape},
    [MT_OP_AVERAGE_POOL_GRAD] = {"average_pool_grad", average_grad_shape},
    [MT_OP_UPSAMPLE] = {"upsample", upsample_shape},
    [MT_OP_UPSAMPLE_GRAD] = {"upsample_grad", upsample_grad_shape},
    [MT_OP_BILINEAR] = {"bilinear", bilinear_shape},
    [MT_OP_BILINEAR_GRAD] = {"bilinear_grad", bilinear_grad_shape},
    [MT_OP_ANCHORS] = {"anchors", anchors_shape},
    [MT_OP_PROPOSALS] = {"proposals", proposals_shape},
    [MT_OP_PROPOSAL_RESULTS] = {"proposal_results", proposal_results_shape},
    [MT_OP_SUPPRESS] = {"suppress", suppress_shape},
    [MT_OP_APPEND_BOXES] = {"append_boxes", append_shape},
    [MT_OP_MATCH] = {"match", match_shape},
    [MT_OP_SAMPLE] = {"sample", sample_shape},
    [MT_OP_MINE] = {"mine", mine_shape},
    [MT_OP_TARGETS] = {"targets", targets_shape},
    [MT_OP_MASK_TARGETS] = {"mask_targets", mask_targets_shape},
    [MT_OP_PATCHES] = {"patches", patches_shape},
    [MT_OP_PATCHES_GRAD] = {"patches_grad", patches_shape},
    [MT_OP_ROI_ALIGN] = {"roi_align", roi_shape},
    [MT_OP_ROI_ALIGN_GRAD] = {"roi_align_grad", roi_shape},
    [MT_OP_ROI_POOL] = {"roi_pool", roi_pool_shape},
    [MT_OP_ROI_POOL_GRAD] = {"roi_pool_grad", roi_pool_shape},
    [MT_OP_RPN_LOSS] = {"rpn_loss", loss_shape},
    [MT_OP_BOX_LOSS] = {"box_loss", loss_shape},
    [MT_OP_MASK_LOSS] = {"mask_loss", mask_loss_shape},
    [MT_OP_DETECTIONS] = {"detections", detections_shape},
    [MT_OP_MASKS] = {"masks", masks_shape},
    [MT_OP_YOLO_LOSS] = {"yolo_loss", yolo_loss_shape},
    [MT_OP_YOLO_BOXES] = {"yolo_boxes", yolo_boxes_shape},
    [MT_OP_EMBED] = {"embed", embed_shape},
    [MT_OP_EMBED_GRAD] = {"embed_grad", embed_grad_shape},
    [MT_OP_ITEM] = {"item", item_shape},
    [MT_OP_ITEM_GRAD] = {"item_grad", item_shape},
    [MT_OP_GRU] = {"gru", gru_shape},
    [MT_OP_GRU_GRAD] = {"gru_grad", gru_shape},
    [MT_OP_ATTEND] = {"attend", attend_shape},
    [MT_OP_ATTEND_GRAD] = {"attend_grad", attend_shape},
    [MT_OP_CLASS_LOSS] = {"class_loss", class_loss_shape},
    [MT_OP_ACCUMULATE] = {"accumulate", accumulate_shape},
    [MT_OP_CHUNK_SQUARES] = {"chunk_squares", squares_shape},
    [MT_OP_UPDATE] = {"update", update_shape},
    [MT_OP_PACK] = {"pack", pack_shape},
    [MT_OP_UNPACK] = {"unpack", unpack_shape},
};

const char *mt_op_name(mt_op_kind kind)
{
    return ops[kind].name;
}

static mt_status check_sizes(const mt_op *op, const mt_tensor *operands, int count, mt_error *err)
{
    for (const mt_tensor *t = operands; t < operands + count; t++)
        if (mt_elements(*t) > INT32_MAX)
            return mt_fail(err, MT_ERR_INPUT,
                           "%s: a tensor of %dx%dx%dx%d is past the limit of 2^31 elements; lower "
                           "train.micro_batch, data.min_size or data.max_size",
                           mt_op_name(op->kind), t->n, t->h, t->w, t->c);
    return MT_OK;
}

mt_status mt_op_infer(mt_op *op, mt_error *err)
{
    memset(op->out, 0, sizeof op->out);
    MT_TRY(check_sizes(op, op->in, MT_MAX_INPUTS, err));
    if (ops[op->kind].shape(op)) return check_sizes(op, op->out, MT_MAX_OUTPUTS, err);
    const mt_tensor a = op->in[0], b = op->in[1];
    return mt_fail(err, MT_ERR_INTERNAL,
                   "%s: its operands do not fit together; the first are %dx%dx%dx%d and "
                   "%dx%dx%dx%d",
                   mt_op_name(op->kind), a.n, a.h, a.w, a.c, b.n, b.h, b.w, b.c);
}

bool mt_op_may_overwrite(const mt_op *op, int output, int input)
{
    switch (op->kind) {
    case MT_OP_CONV: return input == MT_CONV_ADDEND;
    case MT_OP_CONV_DATA_GRAD: return input == MT_DATA_GRAD_ADDEND;
    case MT_OP_BILINEAR: return input == MT_BILINEAR_ADDEND;
    case MT_OP_ITEM_GRAD: return input == MT_ITEM_GRAD_ADDEND;
    case MT_OP_LEAKY_RELU:
    case MT_OP_ADD: return true;
    case MT_OP_BIAS:
    case MT_OP_DROPOUT:
    case MT_OP_LEAKY_RELU_GRAD:
    case MT_OP_TANH:
    case MT_OP_TANH_GRAD:
    case MT_OP_MULTIPLY:
    case MT_OP_RELU:
    case MT_OP_RELU_GRAD: return input == 0;
    case MT_OP_PATCHES_GRAD: return input == MT_PATCHES_LEVELS + output;
    case MT_OP_ROI_POOL_GRAD:
    case MT_OP_ROI_ALIGN_GRAD: return input == MT_ROI_LEVELS + output;
    case MT_OP_PACK: return output == MT_PACK_OUT_RESIDUAL && input == MT_PACK_RESIDUAL;
    default: return false;
    }
}

mt_conv_operands mt_conv_operands_of(const mt_op *op)
{
    const mt_tensor *in = op->in;
    if (op->kind == MT_OP_CONV)
        return (mt_conv_operands){in[MT_CONV_X],
                                  in[MT_CONV_FILTER],
                                  op->out[0],
                                  .bias = in[MT_CONV_BIAS].dtype != MT_ABSENT,
                                  .addend = in[MT_CONV_ADDEND].dtype != MT_ABSENT,
                                  .relu = op->conv.relu};
    if (op->kind == MT_OP_CONV_DATA_GRAD)
        return (mt_conv_operands){op->out[0], in[MT_DATA_GRAD_FILTER], in[MT_DATA_GRAD_DY],
                                  .addend = in[MT_DATA_GRAD_ADDEND].dtype != MT_ABSENT};
    return (mt_conv_operands){in[MT_FILTER_GRAD_X], op->out[MT_FILTER_GRAD_OUT_FILTER],
                              in[MT_FILTER_GRAD_DY], .bias = op->conv.bias_gradient};
}

double mt_op_flops(const mt_op *op)
{
    if (op->kind != MT_OP_CONV && op->kind != MT_OP_CONV_DATA_GRAD &&
        op->kind != MT_OP_CONV_FILTER_GRAD)
        return 0;
    const mt_conv_operands conv = mt_conv_operands_of(op);
    return 2.0 * (double)mt_rows(conv.y) * (double)mt_elements(conv.filter);
}
