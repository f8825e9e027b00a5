/* Where the processor has AVX2, a function does as much of its row as whole vectors cover. Plain C
 * does the rest, or all of it. Compilers vectorise pixels of three values poorly by themselves. */
#include "data/resize_rows.h"

#include "math/batch_layout.h"

#include <string.h>

enum { FILTER_HALF = 1 << (MT_FILTER_BITS - 1) };

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
/* Yields how much of the row is done. */
#define WITH_VECTORS(call) (__builtin_cpu_supports("avx2") ? (call) : 0)

_Static_assert(MT_PIXEL_ONE == 1 << 8, "a byte is widened by making it the high one");

AVX2 static __m256i eight_bytes(const uint8_t *at)
{
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)at));
}

/* Takes five pixels at a time, and writes one value beyond them. */
AVX2 static size_t widen_reversed(const uint8_t *row, size_t width, uint16_t *out)
{
    /* Which byte goes to each value's high half; -1 gives zero. */
    const __m256i order =
        _mm256_setr_epi8(-1, 13, -1, 14, -1, 15, -1, 10, -1, 11, -1, 12, -1, 7, -1, 8, -1, 9, -1, 4,
                         -1, 5, -1, 6, -1, 1, -1, 2, -1, 3, -1, -1);
    size_t x = 0;
    for (; x + 6 <= width; x += 5) {
        const __m128i bytes = _mm_loadu_si128((const __m128i *)(row + (width - x) * 3 - 16));
        _mm256_storeu_si256((__m256i *)(out + x * 3),
                            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), order));
    }
    return x;
}

AVX2 static size_t blend_down(const uint8_t *first, const uint8_t *second, float weight,
                              size_t values, float *out)
{
    size_t i = 0;
    for (; i + 8 <= values; i += 8) {
        const __m256 a = _mm256_cvtepi32_ps(eight_bytes(first + i));
        const __m256 b = _mm256_cvtepi32_ps(eight_bytes(second + i));
        _mm256_storeu_ps(out + i, (a + weight * (b - a)) * (float)MT_PIXEL_ONE);
    }
    return i;
}

/* Two pixels, each with a fourth value of no use. */
AVX2 static __m256i blend_pair(const float *low, const float *high, __m256 weights)
{
    const __m256 a = _mm256_loadu2_m128(high, low), b = _mm256_loadu2_m128(high + 3, low + 3);
    return _mm256_cvttps_epi32(a + weights * (b - a) + 0.5F);
}

/* Takes four pixels at a time, and writes two values beyond them. */
AVX2 static size_t blend_across(const float *row, const int32_t *offsets, const float *weights,
                                size_t width, uint16_t *out)
{
    const __m256i even = _mm256_setr_epi32(0, 0, 0, 0, 2, 2, 2, 2);
    const __m256i odd = _mm256_setr_epi32(1, 1, 1, 1, 3, 3, 3, 3);
    const __m256i without_fourths = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13, -1, -1, -1, -1));
    size_t x = 0;
    for (; x + 5 <= width; x += 4) {
        const __m256 four = _mm256_loadu2_m128(weights + x, weights + x);
        const int32_t *at = offsets + x;
        const __m256i packed = _mm256_packus_epi32(
            blend_pair(row + at[0], row + at[2], _mm256_permutevar_ps(four, even)),
            blend_pair(row + at[1], row + at[3], _mm256_permutevar_ps(four, odd)));
        const __m256i halves = _mm256_shuffle_epi8(packed, without_fourths);
        _mm_storeu_si128((__m128i *)(out + x * 3), _mm256_castsi256_si128(halves));
        _mm_storeu_si128((__m128i *)(out + x * 3 + 6), _mm256_extracti128_si256(halves, 1));
    }
    return x;
}

/* Writes one byte beyond each pixel. */
AVX2 static size_t filter_across(const uint8_t *row, const mt_filter_span *spans,
                                 const int32_t *weights, size_t taps, size_t width, uint8_t *out)
{
    size_t x = 0;
    for (; x + 1 < width; x++, weights += taps) {
        const uint8_t *pixel = row + (size_t)spans[x].first * 3;
        __m128i sums = _mm_set1_epi32(FILTER_HALF);
        int32_t bytes;
        for (int i = 0; i < spans[x].count; i++, pixel += 3) {
            memcpy(&bytes, pixel, sizeof bytes);
            const __m128i values = _mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes));
            sums = _mm_add_epi32(sums, _mm_mullo_epi32(values, _mm_set1_epi32(weights[i])));
        }
        sums = _mm_srai_epi32(sums, MT_FILTER_BITS);
        sums = _mm_packus_epi32(sums, sums);
        bytes = _mm_cvtsi128_si32(_mm_packus_epi16(sums, sums));
        memcpy(out + x * 3, &bytes, sizeof bytes);
    }
    return x;
}

AVX2 static size_t filter_down(const uint8_t *rows, int count, const int32_t *weights,
                               size_t values, uint16_t *out)
{
    size_t i = 0;
    for (; i + 16 <= values; i += 16) {
        __m256i low = _mm256_set1_epi32(FILTER_HALF), high = low;
        for (int row = 0; row < count; row++) {
            const uint8_t *at = rows + (size_t)row * values + i;
            const __m256i weight = _mm256_set1_epi32(weights[row]);
            low = _mm256_add_epi32(low, _mm256_mullo_epi32(eight_bytes(at), weight));
            high = _mm256_add_epi32(high, _mm256_mullo_epi32(eight_bytes(at + 8), weight));
        }
        const __m256i packed = _mm256_packus_epi32(_mm256_srai_epi32(low, MT_FILTER_BITS),
                                                   _mm256_srai_epi32(high, MT_FILTER_BITS));
        const __m256i bytes = _mm256_min_epu16(packed, _mm256_set1_epi16(255));
        _mm256_storeu_si256(
            (__m256i *)(out + i),
            _mm256_permute4x64_epi64(_mm256_slli_epi16(bytes, 8), _MM_SHUFFLE(3, 1, 2, 0)));
    }
    return i;
}
#else
#define WITH_VECTORS(call) 0
#endif

void mt_row_widen(const uint8_t *restrict row, size_t width, uint16_t *restrict out)
{
    for (size_t i = 0; i < width * 3; i++)
        out[i] = (uint16_t)(row[i] * MT_PIXEL_ONE);
}

void mt_row_widen_reversed(const uint8_t *restrict row, size_t width, uint16_t *restrict out)
{
    for (size_t x = WITH_VECTORS(widen_reversed(row, width, out)); x < width; x++)
        mt_row_widen(row + (width - 1 - x) * 3, 1, out + x * 3);
}

void mt_row_blend_down(const uint8_t *restrict first, const uint8_t *restrict second, float weight,
                       size_t values, float *restrict out)
{
    for (size_t i = WITH_VECTORS(blend_down(first, second, weight, values, out)); i < values; i++)
        out[i] = ((float)first[i] + weight * (float)(second[i] - first[i])) * MT_PIXEL_ONE;
}

void mt_row_blend_across(const float *row, const int32_t *offsets, const float *weights,
                         size_t width, uint16_t *out)
{
    typedef float pixel __attribute__((vector_size(16)));
    for (size_t x = WITH_VECTORS(blend_across(row, offsets, weights, width, out)); x < width; x++) {
        pixel first, second;
        memcpy(&first, row + offsets[x], sizeof first);
        memcpy(&second, row + offsets[x] + 3, sizeof second);
        const pixel mixed = first + weights[x] * (second - first) + 0.5F;
        for (size_t channel = 0; channel < 3; channel++)
            out[x * 3 + channel] = (uint16_t)mixed[channel];
    }
}

static uint8_t filtered(const uint8_t *values, size_t stride, int count, const int32_t *weights)
{
    int32_t sum = FILTER_HALF;
    for (int i = 0; i < count; i++)
        sum += values[(size_t)i * stride] * weights[i];
    sum >>= MT_FILTER_BITS;
    return (uint8_t)(sum < 255 ? sum : 255);
}

void mt_row_filter_across(const uint8_t *row, const mt_filter_span *spans, const int32_t *weights,
                          size_t taps, size_t width, uint8_t *out)
{
    size_t x = WITH_VECTORS(filter_across(row, spans, weights, taps, width, out));
    for (; x < width; x++)
        for (size_t channel = 0; channel < 3; channel++)
            out[x * 3 + channel] = filtered(row + (size_t)spans[x].first * 3 + channel, 3,
                                            spans[x].count, weights + x * taps);
}

void mt_row_filter_down(const uint8_t *rows, int count, const int32_t *weights, size_t values,
                        uint16_t *out)
{
    for (size_t i = WITH_VECTORS(filter_down(rows, count, weights, values, out)); i < values; i++)
        out[i] = (uint16_t)(filtered(rows + i, values, count, weights) * MT_PIXEL_ONE);
}
