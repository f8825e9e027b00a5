/* buckets.h: how the trainable parameters are cut up for reduction. Buckets come in the order that
 * backward finishes them, and each has one slice per owner. Plain data. */
#ifndef MT_COMM_BUCKETS_H
#define MT_COMM_BUCKETS_H

#include "ops/tensor.h"

typedef struct {
    size_t begin, end; /* in elements */
} mt_range;

static inline size_t mt_range_length(mt_range range)
{
    return range.end - range.begin;
}

typedef struct {
    mt_dtype dtype;
    size_t length;     /* whole chunks */
    size_t statistics; /* the first so many elements, whole chunks, are a bucket of their own */
    size_t bucket_length, count;
    int owners;
} mt_buckets;

mt_buckets mt_buckets_of(mt_dtype dtype, size_t length, size_t statistics, size_t bucket_bytes,
                         int owners);

mt_range mt_bucket(const mt_buckets *buckets, size_t bucket);
/* Whole chunks; may be empty, and is for a member that is no owner. */
mt_range mt_slice(const mt_buckets *buckets, size_t bucket, int member);
/* The elements of all of a member's slices. */
size_t mt_owned_length(const mt_buckets *buckets, int member);

#endif
