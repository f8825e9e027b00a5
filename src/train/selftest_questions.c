/* A batch of questions that needs no data set. */
#include "train/selftest.h"

#include "base/memory.h"

mt_status mt_selftest_questions(mt_batch_shape shape, int words, int answers, void **block,
                                mt_error *err)
{
    const mt_batch_layout at = mt_batch_layout_of(shape);
    char *bytes = *block = mt_alloc(at.bytes, 1, err);
    if (!bytes) return MT_ERR_MEMORY;
    mt_random random = mt_random_open(0, MT_RANDOM_INIT, 0);
    for (int n = 0; n < shape.images; n++) {
        /* The first is the longest that fits. */
        const int length = shape.word_capacity - 2 * n % shape.word_capacity;
        int32_t *ids = (int32_t *)(bytes + at.words) + (size_t)n * (size_t)shape.word_capacity;
        for (int i = 0; i < length; i++)
            ids[i] = 1 + (int32_t)mt_random_below(&random, (uint32_t)words);
        ((mt_image_info *)(bytes + at.infos))[n].position = (uint64_t)n << 31;
        ((int32_t *)(bytes + at.word_counts))[n] = length;
        ((int32_t *)(bytes + at.targets))[n] = (int32_t)mt_random_below(&random, (uint32_t)answers);
    }
    for (size_t i = 0; i < (size_t)shape.images * mt_feature_values(shape.features); i++)
        ((float *)(bytes + at.features))[i] = (float)(4 * mt_random_uniform(&random) - 1);
    return MT_OK;
}
