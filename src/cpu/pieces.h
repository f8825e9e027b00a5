/* pieces.h: a convolution over lists with counts runs a few items at a time, and leaves out the
 * pieces that are all padding. Most of a mask head's input is.
 * Ownership: everything is borrowed. Threads: its device's. */
#ifndef MT_CPU_PIECES_H
#define MT_CPU_PIECES_H

#include "cpu/convolver.h"

/* The same convolution of one piece, without counts. */
mt_op mt_piece_of(const mt_op *op);
/* What mt_launch_pieces() needs in front of a piece's own workspace. */
size_t mt_pieces_workspace(const mt_op *op);
/* `plan` is that of mt_piece_of(call->op). */
mt_status mt_launch_pieces(mt_convolver *convolver, const mt_convolver_plan *plan,
                           const mt_cpu_call *call, mt_error *err);

#endif
