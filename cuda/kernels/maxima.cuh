/* maxima.cuh: the maxima of a rectangle of cells, for each of a run of channels. */
#ifndef MT_CUDA_MAXIMA_CUH
#define MT_CUDA_MAXIMA_CUH

#include "kernels/elements.cuh"
#include "kernels/places.cuh"

template <int N> struct window_maxima {
    floats<N> values;
    pack<int, N> cells; /* y * width + x of the first maximum, or of the last NaN */
};

/* `origin` is the number of the run in the map's first cell. Neither range is empty. */
template <class Runs>
static __device__ __forceinline__ window_maxima<Runs::LENGTH>
find_maxima(Runs runs, const void *map, unsigned origin, int width, unsigned cell_runs,
            mt_cell_range down, mt_cell_range across)
{
    window_maxima<Runs::LENGTH> best;
    for (int i = 0; i < Runs::LENGTH; i++) {
        best.values.at[i] = -INFINITY;
        best.cells.at[i] = down.begin * width + across.begin;
    }
    for (int y = down.begin; y < down.end; y++)
#pragma unroll 1
        for (int cell = y * width + across.begin; cell < y * width + across.end; cell++) {
            const floats<Runs::LENGTH> values = runs.load(map, origin + cell * cell_runs);
            for (int i = 0; i < Runs::LENGTH; i++) {
                const float value = values.at[i];
                const bool wins = value > best.values.at[i] || value != value;
                best.values.at[i] = wins ? value : best.values.at[i];
                best.cells.at[i] = wins ? cell : best.cells.at[i];
            }
        }
    return best;
}

#endif
