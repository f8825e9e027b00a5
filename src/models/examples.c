/* What the heads share: choosing examples, and the losses on them. */
#include "models/parts.h"

mt_value mt_match_examples(mt_graph *g, const mt_inputs *in, mt_box_list candidates,
                           const mt_example_rule *rule)
{
    const mt_sampling_config *config = rule->config;
    const mt_node match = {
        .op = {.kind = MT_OP_MATCH,
               .match = {(float)config->positive_iou, (float)config->negative_iou,
                         rule->keep_best}},
        .in = {candidates.boxes, candidates.counts, in->truth_boxes, in->truth_counts}};
    return mt_graph_add(g, &match).at[0];
}

mt_examples mt_picked_examples(mt_graph *g, const mt_inputs *in, mt_value boxes, mt_value matches,
                               mt_outputs picked, mt_delta_weights weights)
{
    const mt_value picks = picked.at[MT_LIST_OUT_ITEMS];
    const mt_node assign = {.op = {.kind = MT_OP_TARGETS, .targets = {weights}},
                            .in = {picks, matches, boxes, in->truth_boxes, in->truth_labels}};
    const mt_outputs targets = mt_graph_add(g, &assign);
    return (mt_examples){picks,
                         picked.at[MT_LIST_OUT_COUNTS],
                         targets.at[MT_TARGETS_OUT_BOXES],
                         targets.at[MT_TARGETS_OUT_LABELS],
                         targets.at[MT_TARGETS_OUT_DELTAS],
                         matches};
}

mt_examples mt_sample_examples(mt_graph *g, const mt_inputs *in, mt_box_list candidates,
                               const mt_example_rule *rule)
{
    const mt_sampling_config *config = rule->config;
    const mt_value matches = mt_match_examples(g, in, candidates, rule);
    const mt_node sample = {
        .op = {.kind = MT_OP_SAMPLE,
               .sample = {config->samples, mt_most_positives(config), rule->seed, rule->purpose}},
        .in = {matches, in->infos}};
    return mt_picked_examples(g, in, candidates.boxes, matches, mt_graph_add(g, &sample),
                              rule->weights);
}

void mt_head_losses(mt_graph *g, mt_op_kind kind, mt_value scores, mt_loss_attributes loss,
                    const mt_examples *examples, const char *class_name, const char *box_name)
{
    const mt_node node = {.op = {.kind = kind, .loss = loss},
                          .in = {scores, examples->labels, examples->deltas,
                                 kind == MT_OP_RPN_LOSS ? examples->picks : MT_NO_VALUE,
                                 mt_graph_controls(g)}};
    const mt_value terms = mt_graph_add(g, &node).at[MT_LOSS_OUT_TERMS];
    mt_graph_name_loss(g, terms, 0, class_name);
    mt_graph_name_loss(g, terms, 1, box_name);
}
