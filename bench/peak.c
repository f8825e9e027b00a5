/* Prints the GFLOP/s that one core reaches on multiply-adds that touch no memory, as JSON:
 *   {"fp32": 101.2, "bf16": null, "instructions": "AVX2"}
 * bf16 is AVX-512's dot product, and null without it; AMX is not measured.
 * usage: peak */
#include "base/clock.h"

#include <stdio.h>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Enough independent sums to fill every pipeline, and rounds too short to be interrupted often. */
enum { SUMS = 12, STEPS = 100000, ROUNDS = 300 };

/* Defines a function that runs one round and returns its operations. The empty assembly makes each
 * sum unknown to the compiler, so that it neither merges nor drops them. */
#define ROUND(name, type, constraint, operations, step)                                            \
    static double name(void)                                                                       \
    {                                                                                              \
        type sums[SUMS] = {0}, x = {0};                                                            \
        __asm__ volatile("" : constraint(x));                                                      \
        for (int i = 0; i < STEPS; i++) {                                                          \
            _Pragma("GCC unroll 12") for (int s = 0; s < SUMS; s++)                                \
            {                                                                                      \
                type sum = sums[s];                                                                \
                __asm__ volatile("" : constraint(sum));                                            \
                sums[s] = step;                                                                    \
            }                                                                                      \
        }                                                                                          \
        return (double)(operations)*SUMS * STEPS;                                                  \
    }

#ifdef __x86_64__
__attribute__((target("avx512f,avx512bf16")))
ROUND(bf16_round, __m512, "+v", 64, _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)x))
    __attribute__((target("avx512f")))
    ROUND(avx512_round, __m512, "+v", 32, _mm512_fmadd_ps(x, x, sum))
        __attribute__((target("avx2,fma")))
        ROUND(avx2_round, __m256, "+x", 16, _mm256_fmadd_ps(x, x, sum))
#elif defined(__aarch64__)
ROUND(neon_round, float32x4_t, "+w", 8, vfmaq_f32(sum, x, x))
#endif

            static void print_rate(const char *name, double (*round)(void))
{
    double best = 0;
    for (int i = 0; round && i < ROUNDS; i++) {
        const double start = mt_seconds(), operations = round();
        const double rate = 1e-9 * operations / (mt_seconds() - start);
        if (rate > best) best = rate;
    }
    if (round)
        printf("\"%s\": %.1f, ", name, best);
    else
        printf("\"%s\": null, ", name);
}

int main(void)
{
    double (*fp32)(void) = NULL, (*bf16)(void) = NULL;
    const char *instructions = "unknown";
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bf16")) bf16 = bf16_round;
    if (__builtin_cpu_supports("avx512f"))
        fp32 = avx512_round, instructions = "AVX-512";
    else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        fp32 = avx2_round, instructions = "AVX2";
#elif defined(__aarch64__)
    fp32 = neon_round, instructions = "NEON";
#endif
    printf("{");
    print_rate("fp32", fp32);
    print_rate("bf16", bf16);
    printf("\"instructions\": \"%s\"}\n", instructions);
    return 0;
}
