/* The R-CNN family: a backbone, then any of an RPN, a box head and a mask head (Girshick 2015, Ren
 * et al. 2015, Lin et al. 2017, He et al. 2017). */
#include "models/model.h"
#include "models/parts.h"

void mt_name_results(mt_graph *g, mt_outputs results)
{
    mt_graph_name(g, results.at[MT_DETECT_OUT_BOXES], MT_RESULT_BOXES);
    mt_graph_name(g, results.at[MT_DETECT_OUT_SCORES], MT_RESULT_SCORES);
    mt_graph_name(g, results.at[MT_DETECT_OUT_LABELS], MT_RESULT_LABELS);
    mt_graph_name(g, results.at[MT_DETECT_OUT_COUNTS], MT_RESULT_COUNTS);
}

void mt_give_proposals(mt_graph *g, const mt_inputs *in, mt_outputs found)
{
    const mt_node node = {.op = {.kind = MT_OP_PROPOSAL_RESULTS},
                          .in = {found.at[MT_PROPOSALS_OUT_BOXES],
                                 found.at[MT_PROPOSALS_OUT_LOGITS],
                                 found.at[MT_PROPOSALS_OUT_COUNTS], in->infos}};
    mt_name_results(g, mt_graph_add(g, &node));
}

static mt_box_list head_proposals(mt_graph *g, const mt_heads *heads, const mt_rpn *rpn)
{
    const bool training = g->options.training;
    const mt_model_needs needs = mt_model_needs_of(heads->config);
    mt_box_list proposals = {heads->in->proposal_boxes, heads->in->proposal_counts};
    if (!(training ? needs.training_proposals : needs.test_proposals)) {
        const mt_outputs found = mt_rpn_propose(g, rpn, training);
        proposals =
            (mt_box_list){found.at[MT_PROPOSALS_OUT_BOXES], found.at[MT_PROPOSALS_OUT_COUNTS]};
    }
    mt_graph_name(g, proposals.boxes, MT_HEAD_PROPOSALS);
    mt_graph_name(g, proposals.counts, "proposal_counts");
    return proposals;
}

/* A frozen part keeps its losses while they can still teach the backbone. */
static bool teaches(const mt_graph *g, const mt_heads *heads, mt_part part)
{
    return !mt_is_frozen(&heads->config->model, part) ||
           g->values[heads->features.levels[0]].needs_gradient;
}

static void add_losses(mt_graph *g, const mt_heads *heads, const mt_rpn *rpn, mt_model_gives gives)
{
    const bool with_heads = gives.detections && teaches(g, heads, MT_PART_HEAD);
    const mt_box_list proposals = with_heads ? head_proposals(g, heads, rpn) : (mt_box_list){0};
    if (gives.proposals && teaches(g, heads, MT_PART_RPN)) mt_rpn_losses(g, rpn);
    if (!with_heads) return;
    const mt_examples examples = mt_box_losses(g, heads, proposals);
    if (gives.masks) mt_mask_loss(g, heads, &examples);
}

static void give_detections(mt_graph *g, const mt_heads *heads, const mt_rpn *rpn, bool masks)
{
    const mt_outputs found = mt_box_detections(g, heads, head_proposals(g, heads, rpn), masks);
    mt_name_results(g, found);
    if (masks) mt_graph_name(g, mt_masks(g, heads, found), MT_RESULT_MASKS);
}

void mt_rcnn(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in)
{
    const mt_model_gives gives = mt_model_gives_of(config);
    const mt_heads heads = {config, classes, in, mt_backbone(g, &config->model, in)};
    const mt_rpn rpn =
        gives.proposals ? mt_rpn_over(g, config, in, heads.features) : (mt_rpn){.in = in};
    if (g->options.training)
        add_losses(g, &heads, &rpn, gives);
    else if (gives.detections)
        give_detections(g, &heads, &rpn, gives.masks);
    else
        mt_give_proposals(g, in, mt_rpn_propose(g, &rpn, false));
}

void mt_rcnn_proposer(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in)
{
    (void)classes;
    const mt_rpn rpn = mt_rpn_over(g, config, in, mt_backbone(g, &config->model, in));
    mt_give_proposals(g, in, mt_rpn_propose(g, &rpn, true));
}
