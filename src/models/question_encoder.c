/* A question's vector: the last state of a GRU over its words' vectors. Each gate drops the same
 * inputs at every step (Gal and Ghahramani 2016). Parameters have vqa.pytorch's names. */
#include "models/parts.h"

typedef enum { OF_WORD, OF_STATE } operand;

/* What the words' vectors, or the state, add to a gate. */
static mt_value gate_term(mt_graph *g, const mt_config *config, mt_value infos, int gate,
                          operand kind, mt_value x)
{
    const mt_mlb_config *mlb = &config->mlb;
    const int inputs = kind == OF_WORD ? mlb->embedding : mlb->question_channels;
    const mt_name name = mt_name_of("seq2vec.rnn.gru_cell.weight_%c%c", "ih"[kind], "rin"[gate]);
    const mt_conv_layer layer = {.parts = {mt_linear_part(name, inputs, mlb->question_channels)},
                                 .inputs = inputs,
                                 .linear = true,
                                 .recurrent = kind == OF_STATE,
                                 .unbiased = kind == OF_STATE};
    const mt_dropout_attributes dropout = {(float)mlb->question_dropout,
                                           (int)kind * MT_GATES + gate, config->train.seed,
                                           .by_channel = true};
    return mt_conv(g, &layer, mt_dropout(g, x, infos, dropout));
}

mt_value mt_encode_questions(mt_graph *g, const mt_config *config, const mt_question_inputs *in)
{
    const mt_layer_part table = {mt_name_of("seq2vec.embedding"), config->mlb.embedding,
                                 .weights = {MT_INIT_NORMAL, 1}};
    const mt_value vectors = mt_embed(g, &table, config->questions.words, in->words);
    mt_value terms[MT_GATES];
    for (int gate = 0; gate < MT_GATES; gate++)
        terms[gate] = gate_term(g, config, in->infos, gate, OF_WORD, vectors);
    const mt_value word_terms = mt_concat(g, terms, MT_GATES);

    /* The first step has no state. A second, idle if need be, gives every filter a gradient. */
    const int length = mt_shape(g, in->words).h;
    mt_value state = MT_NO_VALUE;
    for (int step = 0; step < mt_max_int(length, 2); step++) {
        mt_node cell = {.op = {.kind = MT_OP_GRU, .gru = {step}},
                        .in = {mt_list_item(g, word_terms, mt_min_int(step, length - 1), length),
                               in->word_counts, state}};
        for (int gate = 0; gate < MT_GATES && step > 0; gate++)
            cell.in[MT_GRU_STATE_TERMS + gate] =
                gate_term(g, config, in->infos, gate, OF_STATE, state);
        state = mt_graph_add(g, &cell).at[0];
    }
    return state;
}
