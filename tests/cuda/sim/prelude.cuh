/* prelude.cuh: included before a .cu file, lets the host's C++ compiler build it for the simulator.
 * The file is compiled with -fsanitize=thread,bounds,alignment only for the calls that this
 * inserts: the assembler sends them to races.c, so no sanitizer's runtime is needed. */
#ifndef MT_SIM_PRELUDE_CUH
#define MT_SIM_PRELUDE_CUH

#define SIM_REDIRECT(from, to) asm(".set " #from ", sim_hook_" #to);
#define SIM_REDIRECT_SIZE(bytes)                                                                   \
    SIM_REDIRECT(__tsan_read##bytes, read##bytes)                                                  \
    SIM_REDIRECT(__tsan_write##bytes, write##bytes)                                                \
    SIM_REDIRECT(__tsan_unaligned_read##bytes, read##bytes)                                        \
    SIM_REDIRECT(__tsan_unaligned_write##bytes, write##bytes)
SIM_REDIRECT_SIZE(1)
SIM_REDIRECT_SIZE(2)
SIM_REDIRECT_SIZE(4)
SIM_REDIRECT_SIZE(8)
SIM_REDIRECT_SIZE(16)
SIM_REDIRECT(__tsan_read_range, read_range)
SIM_REDIRECT(__tsan_write_range, write_range)
SIM_REDIRECT(__tsan_init, nothing)
SIM_REDIRECT(__tsan_func_entry, nothing)
SIM_REDIRECT(__tsan_func_exit, nothing)
SIM_REDIRECT(memcpy, memmove)
SIM_REDIRECT(memmove, memmove)
SIM_REDIRECT(memset, memset)
SIM_REDIRECT(__ubsan_handle_out_of_bounds_abort, bad_index)
SIM_REDIRECT(__ubsan_handle_type_mismatch_v1_abort, bad_pointer)

/* One block at a time runs on a host thread. */
#define __shared__ thread_local
#define __launch_bounds__(...)

#include "kernel.h"

#include <math.h>
#include <string.h>
#include <type_traits>
#include <vector_functions.h>

#define threadIdx (sim_coordinates(SIM_THREAD_INDEX))
#define blockIdx (sim_coordinates(SIM_BLOCK_INDEX))
#define blockDim (sim_coordinates(SIM_BLOCK_SIZE))
#define gridDim (sim_coordinates(SIM_GRID_SIZE))

#define MT_START_KERNEL(kernel, grid, block, stream, ...)                                          \
    sim::launch(                                                                                   \
        #kernel, (grid), (block), (stream),                                                        \
        [=](const auto &...sim_arguments) { kernel(sim_arguments...); }, __VA_ARGS__)

namespace sim
{

template <class Call, class... Arguments>
void launch(const char *name, dim3 grid, dim3 block, cudaStream_t stream, Call call,
            Arguments... arguments)
{
    auto thread = [=] { call(arguments...); };
    using Thread = decltype(thread);
    static_assert(sizeof thread <= 4096, "a kernel's parameters must fit in 4 KiB");
    const auto run = [](const void *closure) { (*static_cast<const Thread *>(closure))(); };
    const sim_kernel kernel = {name, grid, block, stream, run, &thread, sizeof thread};
    sim_launch(&kernel);
}

template <class To, class From> To same_bits(From value)
{
    To result{};
    memcpy(&result, &value, sizeof result < sizeof value ? sizeof result : sizeof value);
    return result;
}

/* The simulator's own memory is not the kernel's to be checked. */
#define SIM_UNCHECKED __attribute__((no_sanitize("thread"), noinline))

SIM_UNCHECKED inline uint64_t value_of_lane(const char *name, unsigned mask, uint64_t value,
                                            int lane)
{
    return sim_exchange(name, mask, value, false)[lane];
}

/* A source outside the lane's group of `width` gives the lane's own value. */
template <class T> T shuffle(const char *name, unsigned mask, T value, int source, int width)
{
    static_assert(std::is_arithmetic_v<T>, "only numbers can be shuffled");
    if (width < 1 || width > SIM_WARP || (width & (width - 1))) sim_die("%s: bad width", name);
    const int first = sim_lane() & -width;
    if (source < first || source >= first + width) source = sim_lane();
    return same_bits<T>(value_of_lane(name, mask, same_bits<uint64_t>(value), source));
}

SIM_UNCHECKED inline unsigned vote(const char *name, unsigned mask, bool yes)
{
    const uint64_t *votes = sim_exchange(name, mask, yes, false);
    unsigned lanes = 0;
    for (int lane = 0; lane < SIM_WARP; lane++)
        lanes |= (unsigned)votes[lane] << lane;
    return lanes;
}

template <class T> SIM_UNCHECKED T peek(const T *address)
{
    return *address;
}

template <class T> SIM_UNCHECKED void poke(T *address, T value)
{
    *address = value;
}

template <class T, class Change> T atomically(T *address, Change change)
{
    static_assert(std::is_integral_v<T> && sizeof(T) >= 4, "atomics are for integers");
    sim_atomic(address, sizeof(T));
    const T old = peek(address);
    poke(address, (T)change(old));
    return old;
}

/* Keeps a parameter out of template deduction. */
template <class T> using same = std::common_type_t<T>;

} // namespace sim

#define __syncthreads() ((void)sim_barrier(false, __FILE__, __LINE__))
#define __syncthreads_count(vote) sim_barrier((vote) != 0, __FILE__, __LINE__)
#define __syncthreads_or(vote) (int)(__syncthreads_count(vote) != 0)
#define __syncthreads_and(vote) (int)(__syncthreads_count(!(vote)) == 0)

/* clang-format off */
inline void __syncwarp(unsigned mask = 0xffffffffU) { sim_exchange(__func__, mask, 0, true); }
inline unsigned __ballot_sync(unsigned mask, int yes) { return sim::vote(__func__, mask, yes); }
inline int __any_sync(unsigned mask, int yes) { return sim::vote(__func__, mask, yes) != 0; }
inline int __all_sync(unsigned mask, int yes) { return sim::vote(__func__, mask, !yes) == 0; }

#define SIM_SHUFFLE(name, Operand, source)                                                         \
    template <class T> T name(unsigned mask, T value, Operand operand, int width = SIM_WARP)       \
    {                                                                                              \
        return sim::shuffle(#name, mask, value, source, width);                                    \
    }
SIM_SHUFFLE(__shfl_sync, int, (sim_lane() & -width) + (operand & (width - 1)))
SIM_SHUFFLE(__shfl_up_sync, unsigned, sim_lane() - (int)operand)
SIM_SHUFFLE(__shfl_down_sync, unsigned, sim_lane() + (int)operand)
SIM_SHUFFLE(__shfl_xor_sync, int, sim_lane() ^ operand)

#define SIM_ATOMIC(name, result)                                                                   \
    template <class T> T name(T *address, sim::same<T> value)                                      \
    {                                                                                              \
        return sim::atomically(address, [=]([[maybe_unused]] T old) { return result; });           \
    }
SIM_ATOMIC(atomicAdd, (uint64_t)old + (uint64_t)value)
SIM_ATOMIC(atomicMax, old > value ? old : value)
SIM_ATOMIC(atomicMin, old < value ? old : value)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicAnd, old & value)
SIM_ATOMIC(atomicExch, value)
template <class T> T atomicCAS(T *address, sim::same<T> expected, sim::same<T> value)
{
    return sim::atomically(address, [=](T old) { return old == expected ? value : old; });
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz((unsigned)x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll((unsigned long long)x) : 64; }
template <class T> T __ldg(const T *address) { return *address; }

inline unsigned __float_as_uint(float x) { return sim::same_bits<unsigned>(x); }
inline int __float_as_int(float x) { return sim::same_bits<int>(x); }
inline float __uint_as_float(unsigned x) { return sim::same_bits<float>(x); }
inline float __int_as_float(int x) { return sim::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return sim::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return sim::same_bits<double>(x); }

/* For floating types these are fmin and fmax, as in CUDA. */
template <class A, class B, class T = decltype(A() + B())> T min(A a, B b)
{
    return (T)a < (T)b || b != b ? (T)a : (T)b;
}
template <class A, class B, class T = decltype(A() + B())> T max(A a, B b)
{
    return (T)a > (T)b || b != b ? (T)a : (T)b;
}
/* clang-format on */

#endif
