/* pyramid.cuh: the levels of an op that cuts windows from a pyramid, or of its gradient. */
#ifndef MT_CUDA_PYRAMID_CUH
#define MT_CUDA_PYRAMID_CUH

#include "kernels/elements.cuh"

struct pyramid_level {
    const void *in; /* the map; for a gradient, the addend? */
    void *out;      /* gradient only */
    int height, width;
};

struct pyramid_maps {
    pyramid_level level[MT_MAX_LEVELS];
    int count;
    bool aligned;
};

static inline pyramid_maps pyramid_of(const mt_tensor *levels, const void *const *in,
                                      void *const *out = nullptr)
{
    pyramid_maps maps = {{}, mt_level_count(levels), true};
    for (int l = 0; l < maps.count; l++) {
        maps.level[l] = {in[l], out ? out[l] : nullptr, levels[l].h, levels[l].w};
        maps.aligned &= vector_aligned(maps.level[l].in, maps.level[l].out);
    }
    return maps;
}

#endif
