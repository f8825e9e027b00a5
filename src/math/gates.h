/* gates.h: tanh, and the gates of a GRU. They use no library call, so they vectorise and give the
 * same bits on every back end. A NaN input gives a NaN. */
#ifndef MT_MATH_GATES_H
#define MT_MATH_GATES_H

#include "math/inline.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* exp(x) - 1 for x >= 0, within a few roundings. Larger ones than 80 count as that. */
MT_INLINE float mt_growth(float x)
{
    /* Adding this rounds to a whole number, and leaves it in the lowest bits. */
    const float shift = 0x1.8p23F;
    x = mt_at_most(x, 80);
    const float shifted = x * 1.44269504F + shift, doublings = shifted - shift;
    /* ln 2 comes in two parts, of which the first multiplies exactly. */
    const float r = x - doublings * 0.693359375F + doublings * 2.12194440e-4F;
    const float tail = 1 / 24.0F + r * (1 / 120.0F + r * (1 / 720.0F + r * (1 / 5040.0F)));
    const float series = r + r * r * (0.5F + r * (1 / 6.0F + r * tail));

    uint32_t bits;
    float power;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&power, &bits, sizeof power);
    return power * series + (power - 1);
}

MT_INLINE float mt_hyperbolic_tangent(float x)
{
    const float growth = mt_growth(2 * fabsf(x));
    return copysignf(growth / (growth + 2), x);
}

/* From its result. */
MT_INLINE float mt_tanh_slope(float y)
{
    return (1 - y) * (1 + y);
}

/* The sigmoid. */
MT_INLINE float mt_gate(float x)
{
    const float small = 1 / (mt_growth(fabsf(x)) + 2);
    return x < 0 ? small : 1 - small;
}

/* One channel of a GRU's operands, or of their gradients. */
typedef struct {
    float reset, keep; /* the input's term plus the state's */
    float input_new, state_new;
    float state;
} mt_gru_terms;

typedef struct {
    float reset, keep, fresh;
} mt_gru_gates;

MT_INLINE mt_gru_gates mt_gru_gates_of(mt_gru_terms terms)
{
    const float reset = mt_gate(terms.reset);
    const mt_gru_gates gates = {reset, mt_gate(terms.keep),
                                mt_hyperbolic_tangent(terms.input_new + reset * terms.state_new)};
    return gates;
}

MT_INLINE float mt_gru_next(mt_gru_terms terms)
{
    const mt_gru_gates gates = mt_gru_gates_of(terms);
    return gates.fresh + gates.keep * (terms.state - gates.fresh);
}

MT_INLINE mt_gru_terms mt_gru_slopes(mt_gru_terms terms, float dy)
{
    const mt_gru_gates gates = mt_gru_gates_of(terms);
    const float to_fresh = dy * (1 - gates.keep);
    const float to_new = to_fresh * mt_tanh_slope(gates.fresh);
    const mt_gru_terms slopes = {to_new * terms.state_new * gates.reset * (1 - gates.reset),
                                 to_fresh * gates.keep * (terms.state - gates.fresh), to_new,
                                 to_new * gates.reset, dy * gates.keep};
    return slopes;
}

#endif
