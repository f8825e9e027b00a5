/* elements.cuh: fp32, bf16 and fp16 numbers, read and written as floats.
 *
 * A run is a few neighbouring elements that one thread moves in one access. Kernels take the way
 * to reach runs as their first argument, and count addresses in runs. Only the 16-byte ways know
 * their type at compile time, so a kernel has four forms. */
#ifndef MT_CUDA_ELEMENTS_CUH
#define MT_CUDA_ELEMENTS_CUH

#include "kernels/launch.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr size_t VECTOR_BYTES = 16;

static __device__ __forceinline__ float load_element(const void *from, mt_dtype dtype, size_t at)
{
    if (dtype == MT_BF16) return __bfloat162float(((const __nv_bfloat16 *)from)[at]);
    if (dtype == MT_F16) return __half2float(((const __half *)from)[at]);
    return ((const float *)from)[at];
}

/* Rounds to nearest, ties to even. */
static __device__ __forceinline__ void store_element(void *to, mt_dtype dtype, size_t at,
                                                     float value)
{
    if (dtype == MT_BF16)
        ((__nv_bfloat16 *)to)[at] = __float2bfloat16_rn(value);
    else if (dtype == MT_F16)
        ((__half *)to)[at] = __float2half_rn(value);
    else
        ((float *)to)[at] = value;
}

/* Aligned so that the compiler moves it in the widest accesses. */
template <class T, int N>
struct alignas(sizeof(T) * N < VECTOR_BYTES ? sizeof(T) * N : VECTOR_BYTES) pack {
    T at[N];
};

template <int N> using floats = pack<float, N>;

template <class To, class From> static __device__ __forceinline__ To same_bits(From from)
{
    static_assert(sizeof(To) == sizeof(From), "the sizes differ");
    To to;
    memcpy((void *)&to, (const void *)&from, sizeof to);
    return to;
}

/* `fetch` and `widen` are apart so that a thread can start several loads before it needs one. */
template <mt_dtype DTYPE, int N> struct typed_runs {
    static constexpr int LENGTH = N, WORDS = DTYPE == MT_F32 ? N : N / 2;
    using stored = pack<uint32_t, WORDS>;

    __device__ __forceinline__ stored fetch(const void *from, size_t run) const
    {
        return ((const stored *)from)[run];
    }

    __device__ __forceinline__ floats<N> widen(stored words) const
    {
        floats<N> values;
        for (int i = 0; i < WORDS; i++) {
            const uint32_t word = words.at[i];
            if constexpr (DTYPE == MT_F32) {
                values.at[i] = __uint_as_float(word);
            } else if constexpr (DTYPE == MT_BF16) {
                values.at[2 * i] = __uint_as_float(word << 16);
                values.at[2 * i + 1] = __uint_as_float(word & 0xffff0000U);
            } else {
                const float2 pair = __half22float2(same_bits<__half2>(word));
                values.at[2 * i] = pair.x;
                values.at[2 * i + 1] = pair.y;
            }
        }
        return values;
    }

    __device__ __forceinline__ floats<N> load(const void *from, size_t run) const
    {
        return widen(fetch(from, run));
    }

    __device__ __forceinline__ void store(void *to, size_t run, floats<N> values) const
    {
        stored words;
        for (int i = 0; i < WORDS; i++) {
            if constexpr (DTYPE == MT_F32)
                words.at[i] = __float_as_uint(values.at[i]);
            else if constexpr (DTYPE == MT_BF16)
                words.at[i] = same_bits<uint32_t>(
                    __floats2bfloat162_rn(values.at[2 * i], values.at[2 * i + 1]));
            else
                words.at[i] =
                    same_bits<uint32_t>(__floats2half2_rn(values.at[2 * i], values.at[2 * i + 1]));
        }
        ((stored *)to)[run] = words;
    }
};

/* Runs of a type that is known only at run time: single elements, or four for kernels that
 * convert between fp32 and another type. */
template <int N> struct any_runs {
    static constexpr int LENGTH = N;
    using stored = floats<N>;
    mt_dtype dtype;

    __device__ __forceinline__ floats<N> load(const void *from, size_t run) const
    {
        if constexpr (N == 1)
            return {{load_element(from, dtype, run)}};
        else
            return dtype == MT_BF16  ? typed_runs<MT_BF16, N>().load(from, run)
                   : dtype == MT_F16 ? typed_runs<MT_F16, N>().load(from, run)
                                     : typed_runs<MT_F32, N>().load(from, run);
    }

    __device__ __forceinline__ stored fetch(const void *from, size_t run) const
    {
        return load(from, run);
    }

    __device__ __forceinline__ floats<N> widen(stored values) const
    {
        return values;
    }

    __device__ __forceinline__ void store(void *to, size_t run, floats<N> values) const
    {
        if constexpr (N == 1)
            store_element(to, dtype, run, values.at[0]);
        else if (dtype == MT_BF16)
            typed_runs<MT_BF16, N>().store(to, run, values);
        else if (dtype == MT_F16)
            typed_runs<MT_F16, N>().store(to, run, values);
        else
            typed_runs<MT_F32, N>().store(to, run, values);
    }
};

template <int N> static __device__ __forceinline__ void add_run(floats<N> &sum, floats<N> term)
{
    for (int i = 0; i < N; i++)
        sum.at[i] += term.at[i];
}

template <int N>
static __device__ __forceinline__ void add_run(floats<N> &sum, float weight, floats<N> term)
{
    for (int i = 0; i < N; i++)
        sum.at[i] = fmaf(weight, term.at[i], sum.at[i]);
}

/* Whether all of these allow vector accesses. Absent operands do. */
template <class... T> static bool vector_aligned(const T *...addresses)
{
    return ((uintptr_t)addresses | ...) % VECTOR_BYTES == 0;
}

/* Calls `launch` with the longest runs that divide `length` elements. */
template <class Launch>
static void with_runs(mt_dtype dtype, size_t length, bool aligned, Launch launch)
{
    if (!aligned || length * mt_dtype_size(dtype) % VECTOR_BYTES != 0)
        launch(any_runs<1>{dtype});
    else if (dtype == MT_BF16)
        launch(typed_runs<MT_BF16, 8>());
    else if (dtype == MT_F16)
        launch(typed_runs<MT_F16, 8>());
    else
        launch(typed_runs<MT_F32, 4>());
}

/* The same with two forms, for kernels that read or write fp32 on their other side. */
template <class Launch>
static void with_short_runs(mt_dtype dtype, size_t length, bool aligned, Launch launch)
{
    if (aligned && length % 4 == 0)
        launch(any_runs<4>{dtype});
    else
        launch(any_runs<1>{dtype});
}

/* For kernels that only copy: calls `launch` with a piece of the widest type that divides the
 * channels of `tensor`, and with the number of such pieces to a position. */
template <class Launch> static void with_pieces(mt_tensor tensor, bool aligned, Launch launch)
{
    const size_t bytes = (size_t)tensor.c * mt_dtype_size(tensor.dtype);
    if (aligned && bytes % VECTOR_BYTES == 0)
        launch(uint4(), (int)(bytes / sizeof(uint4)));
    else
        launch(uint16_t(), (int)(bytes / sizeof(uint16_t)));
}

#endif
