/* Windows of the pyramid around sampled anchors. */
#include "kernels/places.cuh"
#include "kernels/pyramid.cuh"

namespace
{

constexpr int WORD_BITS = 32;

struct patch_job {
    nhwc_grid grid; /* of the windows */
    pyramid_maps maps;
    divisor widths[MT_MAX_LEVELS], anchors, samples;
    int first_cells[MT_MAX_LEVELS]; /* INT32_MAX past the last level */
    int size;
    const int32_t *picks;
};

struct map_cell {
    int level; /* -1 for none */
    int y, x;
};

__device__ __forceinline__ map_cell centre_of(const patch_job &job, unsigned window)
{
    const int pick = job.picks[window];
    if (pick < 0) return {-1, 0, 0};
    unsigned cell = job.anchors.quotient(pick);
    int level = 0;
    for (int l = 1; l < MT_MAX_LEVELS; l++)
        level += (int)cell >= job.first_cells[l];
    cell -= job.first_cells[level];
    const int x = job.widths[level].split(cell);
    return {level, (int)cell, x};
}

__device__ __forceinline__ map_cell cell_under(const patch_job &job, nhwc_place tap)
{
    const map_cell centre = centre_of(job, tap.n);
    if (centre.level < 0) return centre;
    const int y = centre.y + tap.y - job.size / 2, x = centre.x + tap.x - job.size / 2;
    const pyramid_level map = job.maps.level[centre.level];
    return {y >= 0 && y < map.height && x >= 0 && x < map.width ? centre.level : -1, y, x};
}

__device__ __forceinline__ unsigned map_run(const patch_job &job, nhwc_place tap, map_cell cell)
{
    const pyramid_level map = job.maps.level[cell.level];
    return run_at({(int)job.samples.quotient(tap.n), cell.y, cell.x, tap.run}, map.height,
                  map.width, job.grid.runs.value);
}

template <class Piece> __global__ void copy_patches(patch_job job, Piece *out)
{
    const unsigned index = thread_index();
    if (index >= job.grid.count) return;
    const nhwc_place tap = job.grid.place(index);
    const map_cell cell = cell_under(job, tap);
    Piece piece = {};
    if (cell.level >= 0)
        piece = ((const Piece *)job.maps.level[cell.level].in)[map_run(job, tap, cell)];
    out[index] = piece;
}

/* For each window, a bit for each window of its image that overlaps it, itself included. */
__global__ void find_overlaps(patch_job job, unsigned count, divisor words, uint32_t *overlaps)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    unsigned window = index;
    const unsigned first = words.split(window) * WORD_BITS;
    const unsigned image_first = job.samples.quotient(window) * job.samples.value;
    const map_cell centre = centre_of(job, window);
    uint32_t bits = 0;
#pragma unroll 1
    for (unsigned bit = 0; bit < WORD_BITS && first + bit < job.samples.value; bit++) {
        const map_cell other = centre_of(job, image_first + first + bit);
        if (other.level == centre.level && abs(other.y - centre.y) < job.size &&
            abs(other.x - centre.x) < job.size)
            bits |= 1U << bit;
    }
    overlaps[index] = bits;
}

/* The first window to cover a cell sums every tap on it, so that the cell is rounded once. */
template <class Runs>
__global__ void gather_taps(Runs runs, patch_job job, unsigned words, const uint32_t *overlaps,
                            const void *dy)
{
    const unsigned index = thread_index();
    if (index >= job.grid.count) return;
    const nhwc_place tap = job.grid.place(index);
    const map_cell cell = cell_under(job, tap);
    if (cell.level < 0) return;
    const unsigned image_first = job.samples.quotient(tap.n) * job.samples.value;
    void *map = job.maps.level[cell.level].out;

    floats<Runs::LENGTH> sum = {};
    for (unsigned word = 0; word < words; word++)
        for (uint32_t bits = overlaps[(size_t)tap.n * words + word]; bits; bits &= bits - 1) {
            const int window = (int)(image_first + word * WORD_BITS) + __ffs((int)bits) - 1;
            const map_cell centre = centre_of(job, window);
            const int y = cell.y - centre.y + job.size / 2, x = cell.x - centre.x + job.size / 2;
            if (y < 0 || y >= job.size || x < 0 || x >= job.size) continue;
            if (window < tap.n) return;
            if (window == tap.n) sum = runs.load(map, map_run(job, tap, cell));
            add_run(sum, runs.load(dy, run_at({window, y, x, tap.run}, job.size, job.size,
                                              job.grid.runs.value)));
        }
    runs.store(map, map_run(job, tap, cell), sum);
}

patch_job patch_job_of(const mt_cuda_call *call, const pyramid_maps &maps)
{
    patch_job job = {};
    job.maps = maps;
    for (int l = 0, cells = 0; l < MT_MAX_LEVELS; l++) {
        job.widths[l] = divisor_of(maps.level[l].width);
        job.first_cells[l] = l < maps.count ? cells : INT32_MAX;
        cells += maps.level[l].height * maps.level[l].width;
    }
    job.anchors = divisor_of(call->op->patches.anchors);
    job.samples = divisor_of(call->op->in[MT_PATCHES_PICKS].h);
    job.size = call->op->patches.size;
    job.picks = (const int32_t *)call->in[MT_PATCHES_PICKS];
    return job;
}

unsigned overlap_words(const mt_op *op)
{
    return blocks_for(op->in[MT_PATCHES_PICKS].h, WORD_BITS);
}

} // namespace

void mt_cuda_patches(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    patch_job job = patch_job_of(
        call, pyramid_of(&call->op->in[MT_PATCHES_LEVELS], &call->in[MT_PATCHES_LEVELS]));
    with_pieces(out, job.maps.aligned && vector_aligned(call->out[0]), [&](auto piece, int pieces) {
        using Piece = decltype(piece);
        job.grid = grid_of(out, pieces);
        MT_LAUNCH_EACH(copy_patches<Piece>, job.grid.count, call->stream, job,
                       (Piece *)call->out[0]);
    });
}

size_t mt_cuda_patches_grad_workspace(const mt_op *op)
{
    return mt_rows(op->in[MT_PATCHES_PICKS]) * overlap_words(op) * sizeof(uint32_t);
}

void mt_cuda_patches_grad(const mt_cuda_call *call)
{
    const mt_op *op = call->op;
    patch_job job =
        patch_job_of(call, pyramid_of(op->patches.levels, &call->in[MT_PATCHES_LEVELS], call->out));
    for (int l = 0; l < job.maps.count; l++) {
        const pyramid_level map = job.maps.level[l];
        const size_t bytes = mt_tensor_bytes(op->patches.levels[l]);
        if (!map.in)
            cudaMemsetAsync(map.out, 0, bytes, call->stream);
        else if (map.in != map.out)
            cudaMemcpyAsync(map.out, map.in, bytes, cudaMemcpyDeviceToDevice, call->stream);
    }

    const mt_tensor windows = op->in[MT_PATCHES_DY];
    const void *dy = call->in[MT_PATCHES_DY];
    const unsigned words = overlap_words(op), count = (unsigned)windows.n * words;
    uint32_t *overlaps = (uint32_t *)call->workspace;
    MT_LAUNCH_EACH(find_overlaps, count, call->stream, job, count, divisor_of((int)words),
                   overlaps);
    with_runs(windows.dtype, windows.c, job.maps.aligned && vector_aligned(dy), [&](auto runs) {
        job.grid = grid_of(windows, windows.c / runs.LENGTH);
        MT_LAUNCH_EACH(gather_taps<decltype(runs)>, job.grid.count, call->stream, runs, job, words,
                       overlaps, dy);
    });
}
