/* Windows of the pyramid around sampled anchors. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"

typedef struct {
    int level; /* -1 for no pick */
    int y, x;
} place;

static place place_of(int pick, int anchors, const mt_tensor *levels)
{
    if (pick < 0) return (place){-1, 0, 0};
    int cell = pick / anchors, level = 0;
    for (; cell >= levels[level].h * levels[level].w; level++)
        cell -= levels[level].h * levels[level].w;
    return (place){level, cell / levels[level].w, cell % levels[level].w};
}

/* The cell under one tap of the window around `centre`; no pick if that is off the map. */
static place tap_place(place centre, int tap, int size, const mt_tensor *levels)
{
    const place at = {centre.level, centre.y + tap / size - size / 2,
                      centre.x + tap % size - size / 2};
    const bool inside = at.level >= 0 && at.y >= 0 && at.y < levels[at.level].h && at.x >= 0 &&
                        at.x < levels[at.level].w;
    return inside ? at : (place){-1, 0, 0};
}

void mt_cpu_patches(const mt_cpu_call *call)
{
    const mt_op *op = call->op;
    const mt_tensor *levels = &op->in[MT_PATCHES_LEVELS];
    const int32_t *picks = call->in[MT_PATCHES_PICKS];
    const size_t element = mt_dtype_size(levels[0].dtype), cell = (size_t)levels[0].c * element;
    char *to = call->out[0];

    for (int i = 0; i < op->out[0].n; i++) {
        const size_t image = (size_t)(i / op->in[MT_PATCHES_PICKS].h);
        const place centre = place_of(picks[i], op->patches.anchors, levels);
        for (int tap = 0; tap < op->patches.size * op->patches.size; tap++, to += cell) {
            const place at = tap_place(centre, tap, op->patches.size, levels);
            if (at.level < 0)
                memset(to, 0, cell);
            else
                memcpy(to,
                       (const char *)call->in[MT_PATCHES_LEVELS + at.level] +
                           mt_position(levels[at.level], image, at.y, at.x) * element,
                       cell);
        }
    }
}

size_t mt_cpu_patches_grad_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return (size_t)op->in[MT_PATCHES_PICKS].h * (sizeof(place) + sizeof(int));
}

/* Lists the taps, numbered pick * taps + tap, that lie on a cell. Lists none unless `pick` is the
 * first to cover it, so that each cell is summed, and rounded, once. */
static int taps_on(place at, const place *centres, int picks, int pick, int size, int *taps)
{
    int count = 0;
    for (int other = 0; other < picks; other++) {
        const int y = at.y - centres[other].y + size / 2, x = at.x - centres[other].x + size / 2;
        if (centres[other].level != at.level || y < 0 || y >= size || x < 0 || x >= size) continue;
        if (other < pick) return 0;
        taps[count++] = (other * size + y) * size + x;
    }
    return count;
}

MT_VECTORISED static void add_taps(void *map, size_t at, const void *dy, size_t first_tap,
                                   mt_tensor level, const int *taps, int count)
{
    const size_t channels = (size_t)level.c;
    for (size_t c = 0; c < channels && count > 0; c += MT_LANES) {
        const int length = mt_run_length(c, channels);
        float sum[MT_LANES];
        mt_load_lanes(sum, map, level.dtype, at + c, length);
        for (int i = 0; i < count; i++)
            mt_add_lanes(sum, 1, dy, level.dtype, (first_tap + (size_t)taps[i]) * channels + c,
                         length);
        mt_store_lanes(map, level.dtype, at + c, sum, length);
    }
}

void mt_cpu_patches_grad(const mt_cpu_call *call)
{
    const mt_op *op = call->op;
    const mt_tensor *levels = op->patches.levels;
    for (int l = 0; l < mt_level_count(levels); l++) {
        const void *addend = call->in[MT_PATCHES_LEVELS + l];
        if (!addend)
            memset(call->out[l], 0, mt_tensor_bytes(levels[l]));
        else if (addend != call->out[l])
            memcpy(call->out[l], addend, mt_tensor_bytes(levels[l]));
    }

    const int picks = op->in[MT_PATCHES_PICKS].h, size = op->patches.size;
    place *centres = call->workspace;
    int *taps = (int *)(centres + picks);
    for (size_t image = 0; image < (size_t)levels[0].n; image++) {
        const size_t first = image * (size_t)picks;
        for (int i = 0; i < picks; i++)
            centres[i] = place_of(((const int32_t *)call->in[MT_PATCHES_PICKS] + first)[i],
                                  op->patches.anchors, levels);
        for (int i = 0; i < picks; i++)
            for (int tap = 0; tap < size * size; tap++) {
                const place at = tap_place(centres[i], tap, size, levels);
                if (at.level < 0) continue;
                add_taps(call->out[at.level], mt_position(levels[at.level], image, at.y, at.x),
                         call->in[MT_PATCHES_DY], first * (size_t)size * (size_t)size,
                         levels[at.level], taps, taps_on(at, centres, picks, i, size, taps));
            }
    }
}
