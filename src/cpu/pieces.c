#include "cpu/pieces.h"

#include "base/memory.h"

static bool sums_items(const mt_op *op)
{
    return op->kind == MT_OP_CONV_FILTER_GRAD;
}

static int addend_of(const mt_op *op)
{
    return op->kind == MT_OP_CONV ? MT_CONV_ADDEND : MT_DATA_GRAD_ADDEND;
}

/* The input besides the first that has a map for each item. */
static int second_list(const mt_op *op)
{
    return sums_items(op) ? MT_FILTER_GRAD_X : addend_of(op);
}

static int capacity_of(const mt_op *op)
{
    return op->in[0].n / op->in[MT_CONV_COUNTS].c;
}

mt_op mt_piece_of(const mt_op *op)
{
    enum { FEWEST_ITEMS = 8 }; /* that repay packing the filter for each piece */
    const int capacity = capacity_of(op);
    int items = mt_min_int(FEWEST_ITEMS, capacity);
    while (capacity % items != 0)
        items++;

    mt_op piece = *op;
    piece.in[MT_CONV_COUNTS] = (mt_tensor){MT_ABSENT};
    piece.in[0].n = piece.in[second_list(op)].n = piece.conv.x.n = items;
    if (!sums_items(op)) piece.out[0].n = items;
    return piece;
}

static size_t room_for(mt_tensor tensor)
{
    return mt_round_up(mt_tensor_bytes(tensor), MT_ALIGNMENT);
}

size_t mt_pieces_workspace(const mt_op *op)
{
    return sums_items(op) ? room_for(op->out[0]) + room_for(op->out[1]) : 0;
}

static void add_to_output(const mt_cpu_call *call, int output, const void *term)
{
    const mt_op add = {.kind = MT_OP_ADD, .out = {call->op->out[output]}};
    mt_cpu_add(&(mt_cpu_call){&add, (const void *[]){call->out[output], term}, &call->out[output],
                              NULL, call->threads});
}

mt_status mt_launch_pieces(mt_convolver *convolver, const mt_convolver_plan *plan,
                           const mt_cpu_call *call, mt_error *err)
{
    const mt_op *op = call->op, piece = mt_piece_of(op);
    const int32_t *counts = call->in[MT_CONV_COUNTS];
    const int capacity = capacity_of(op), items = piece.in[0].n, second = second_list(op);
    char *room = call->workspace;
    const void *in[MT_MAX_INPUTS];
    void *out[MT_MAX_OUTPUTS] = {0};
    memcpy(in, call->in, sizeof in);
    const mt_cpu_call part = {&piece, in, out, room ? room + mt_pieces_workspace(op) : NULL,
                              call->threads};

    for (int o = 0; sums_items(op) && op->out[o].dtype != MT_ABSENT; o++) {
        memset(call->out[o], 0, mt_tensor_bytes(op->out[o]));
        out[o] = room;
        room += room_for(op->out[o]);
    }
    for (int first = 0; first < op->in[0].n; first += items) {
        const size_t number = (size_t)(first / items), out_bytes = mt_tensor_bytes(piece.out[0]);
        if (!sums_items(op)) out[0] = (char *)call->out[0] + number * out_bytes;
        if (first % capacity >= counts[first / capacity]) {
            if (!sums_items(op)) memset(out[0], 0, out_bytes);
            continue;
        }
        in[0] = (const char *)call->in[0] + number * mt_tensor_bytes(piece.in[0]);
        if (in[second])
            in[second] =
                (const char *)call->in[second] + number * mt_tensor_bytes(piece.in[second]);
        MT_TRY(mt_convolver_launch(convolver, plan, &part, err));
        for (int o = 0; sums_items(op) && out[o]; o++)
            add_to_output(call, o, out[o]);
    }
    return MT_OK;
}
