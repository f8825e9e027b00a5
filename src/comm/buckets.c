#include "comm/buckets.h"

#include "base/memory.h"
#include "math/update.h"

mt_buckets mt_buckets_of(mt_dtype dtype, size_t length, size_t statistics, size_t bucket_bytes,
                         int owners)
{
    const size_t bucket_length = mt_round_up(bucket_bytes / mt_dtype_size(dtype) + 1, MT_CHUNK);
    const size_t of_gradients = (length - statistics + bucket_length - 1) / bucket_length;
    return (mt_buckets){dtype, length, statistics, bucket_length, of_gradients + (statistics > 0),
                        owners};
}

mt_range mt_bucket(const mt_buckets *buckets, size_t bucket)
{
    if (buckets->statistics && bucket == buckets->count - 1)
        return (mt_range){0, buckets->statistics};
    const size_t end = buckets->length - bucket * buckets->bucket_length;
    const bool whole = end > buckets->statistics + buckets->bucket_length;
    return (mt_range){whole ? end - buckets->bucket_length : buckets->statistics, end};
}

mt_range mt_slice(const mt_buckets *buckets, size_t bucket, int member)
{
    if (member >= buckets->owners) return (mt_range){0, 0};
    const mt_range whole = mt_bucket(buckets, bucket);
    const size_t chunks = mt_range_length(whole) / MT_CHUNK, owners = (size_t)buckets->owners;
    return (mt_range){whole.begin + chunks * (size_t)member / owners * MT_CHUNK,
                      whole.begin + chunks * ((size_t)member + 1) / owners * MT_CHUNK};
}

size_t mt_owned_length(const mt_buckets *buckets, int member)
{
    size_t length = 0;
    for (size_t bucket = 0; bucket < buckets->count; bucket++)
        length += mt_range_length(mt_slice(buckets, bucket, member));
    return length;
}
