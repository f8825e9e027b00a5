#include "base/memory.h"
#include "comm/ranks_transport.h"
#include "math/bf16.h"
#include "scenes.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 5, ROOM = 3 * MT_WINDOW_BYTES, GUARD = 0xa5 };

#define REQUIRE(condition)                                                                         \
    if (!(condition)) return mt_fail(err, MT_ERR_INTERNAL, "line %d: %s", __LINE__, #condition)

static uint64_t noise(int rank, size_t index)
{
    const uint64_t mixed = (index * MOST_RANKS + (uint64_t)rank + 1) * 0x9e3779b97f4a7c15U;
    return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9U;
}

static uint8_t byte_of(int rank, size_t index)
{
    return (uint8_t)(noise(rank, index) >> 40);
}

static void fill(uint8_t *data, int rank, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        data[i] = byte_of(rank, i);
}

static bool holds(const uint8_t *data, int rank, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (data[i] != byte_of(rank, i)) return false;
    return true;
}

/* Magnitudes differ, so that another order of terms gives another sum. */
static float term(int rank, size_t index, mt_dtype dtype)
{
    const uint64_t bits = noise(rank, index);
    const float value = (float)(int32_t)(bits >> 32) / (float)(1U << (bits >> 20 & 15));
    return dtype == MT_F32 ? value : mt_bf16_to_float(mt_float_to_bf16(value));
}

/* Stores the sum of the terms of ranks first..last at `place`. */
static void add_terms(void *place, int first, int last, size_t index, mt_dtype dtype)
{
    uint64_t whole = 0;
    float real = 0;
    for (int rank = first; rank <= last; rank++) {
        whole += noise(rank, index);
        real += term(rank, index, dtype);
    }
    if (dtype == MT_I64) *(uint64_t *)place = whole;
    if (dtype == MT_F32) *(float *)place = real;
    if (dtype == MT_BF16) *(uint16_t *)place = mt_float_to_bf16(real);
}

static mt_status check_sum(mt_ranks *ranks, uint8_t *data, size_t count, mt_dtype dtype,
                           mt_error *err)
{
    const size_t size = mt_dtype_size(dtype);
    const int own = mt_ranks_own(ranks);
    for (size_t i = 0; i < count; i++)
        add_terms(data + i * size, own, own, i, dtype);
    data[count * size] = GUARD;
    MT_TRY(mt_ranks_sum(ranks, data, count, dtype, err));
    for (size_t i = 0; i < count; i++) {
        union {
            uint64_t whole;
            float real;
            uint16_t half;
        } expected;
        add_terms(&expected, 0, mt_ranks_count(ranks) - 1, i, dtype);
        REQUIRE(memcmp(data + i * size, &expected, size) == 0);
    }
    REQUIRE(data[count * size] == GUARD);
    return MT_OK;
}

static mt_status check_gather(mt_ranks *ranks, uint8_t *all, size_t bytes, bool in_place,
                              mt_error *err)
{
    const size_t total = bytes * (size_t)mt_ranks_count(ranks);
    uint8_t *own = all + (in_place ? bytes * (size_t)mt_ranks_own(ranks) : total + 1);
    memset(all, GUARD, total + 1);
    fill(own, mt_ranks_own(ranks), bytes);
    MT_TRY(mt_ranks_gather(ranks, own, bytes, all, err));
    for (int rank = 0; rank < mt_ranks_count(ranks); rank++)
        REQUIRE(holds(all + bytes * (size_t)rank, rank, bytes));
    REQUIRE(all[total] == GUARD);
    return MT_OK;
}

/* Rank 1 has nothing to give. */
static size_t length_of(int rank, size_t scale)
{
    return rank == 1 ? 0 : scale / (size_t)(rank + 1);
}

static mt_status check_concatenate(mt_ranks *ranks, uint8_t *data, size_t scale, mt_error *err)
{
    const size_t bytes = length_of(mt_ranks_own(ranks), scale);
    fill(data, mt_ranks_own(ranks), bytes);
    void *joined;
    size_t total, place = 0;
    MT_TRY(mt_ranks_concatenate(ranks, bytes ? data : NULL, bytes, &joined, &total, err));
    const uint8_t *all = joined;
    bool right = all[total] == '\0';
    for (int rank = 0; rank < mt_ranks_count(ranks); rank++) {
        right = right && holds(all + place, rank, length_of(rank, scale));
        place += length_of(rank, scale);
    }
    free(joined);
    REQUIRE(right && place == total);
    return MT_OK;
}

static mt_status check_copy(mt_ranks *ranks, uint8_t *data, int from, int to, size_t bytes,
                            mt_error *err)
{
    const int own = mt_ranks_own(ranks);
    const bool involved = own == from || own == to || to == MT_ALL_RANKS;
    memset(data, GUARD, bytes + 1);
    if (own == from) fill(data, from, bytes);
    MT_TRY(mt_ranks_copy(ranks, from, to, involved ? data : NULL, bytes, err));
    REQUIRE(!involved || holds(data, from, bytes));
    REQUIRE(data[bytes] == GUARD);
    return MT_OK;
}

static mt_status check_size(mt_ranks *ranks, uint8_t *data, size_t bytes, mt_error *err)
{
    static const mt_dtype dtypes[] = {MT_I64, MT_F32, MT_BF16};
    const int count = mt_ranks_count(ranks);
    for (size_t i = 0; i < MT_COUNT(dtypes); i++)
        MT_TRY(check_sum(ranks, data, bytes / mt_dtype_size(dtypes[i]), dtypes[i], err));
    MT_TRY(check_gather(ranks, data, bytes / (size_t)count, true, err));
    MT_TRY(check_gather(ranks, data, bytes / (size_t)count, false, err));
    MT_TRY(check_concatenate(ranks, data, bytes / (size_t)count, err));
    MT_TRY(check_copy(ranks, data, count - 1, MT_ALL_RANKS, bytes, err));
    MT_TRY(check_copy(ranks, data, count - 1, 0, bytes, err));
    return check_copy(ranks, data, 0, 0, bytes % 1000, err);
}

mt_status scene_calls(mt_ranks *ranks, int culprit, mt_error *err)
{
    (void)culprit;
    static const size_t sizes[] = {0, 8, 72, 4104, MT_WINDOW_BYTES + 4104};
    REQUIRE(mt_ranks_count(ranks) <= MOST_RANKS);
    REQUIRE(mt_ranks_same_host(ranks, 0, mt_ranks_count(ranks) - 1));
    uint8_t *data = mt_alloc(ROOM, 1, err);
    if (!data) return MT_ERR_MEMORY;
    mt_status status = MT_OK;
    for (size_t i = 0; i < MT_COUNT(sizes) && status == MT_OK; i++)
        status = check_size(ranks, data, sizes[i], err);
    free(data);
    return status;
}

mt_status scene_huge(mt_ranks *ranks, int culprit, mt_error *err)
{
    const size_t bytes = ((size_t)1 << 31) + 4104;
    uint8_t *data = mt_alloc(bytes + 1, 1, err);
    if (!data) return MT_ERR_MEMORY;
    mt_status status = check_sum(ranks, data, bytes / 8, MT_I64, err);
    if (status == MT_OK) status = check_copy(ranks, data, culprit, MT_ALL_RANKS, bytes, err);
    free(data);
    return status;
}
