#include "planted.h"

constexpr unsigned ALL = 0xffffffffU;

static __device__ int &mine(int *data)
{
    return data[blockIdx.x * blockDim.x + threadIdx.x];
}

static __global__ void read_after_write(int *data, bool bug)
{
    __shared__ int tile[PLANTED_THREADS];
    tile[threadIdx.x] = mine(data);
    if (!bug) __syncthreads();
    mine(data) = tile[threadIdx.x ^ 32];
}

/* Thread 0 reads last in reverse order, so the check must remember the readers before it. */
template <class T> static __global__ void write_after_reads(T *data, bool bug)
{
    __shared__ T value;
    if (threadIdx.x == 0) value = 1;
    __syncthreads();
    mine(data) = value;
    if (!bug) __syncthreads();
    if (threadIdx.x == 0) value = 2;
}

static __global__ void lanes(int *data, bool bug)
{
    __shared__ int tile[PLANTED_THREADS];
    tile[threadIdx.x] = mine(data);
    if (bug)
        __ballot_sync(ALL, 1); /* meets, but orders no memory */
    else
        __syncwarp();
    mine(data) = tile[threadIdx.x ^ 1];
}

static __global__ void warps(int *data, bool bug)
{
    __shared__ int tile[PLANTED_THREADS];
    tile[threadIdx.x] = mine(data);
    __syncwarp();
    mine(data) = tile[threadIdx.x ^ (bug ? 32 : 31)];
}

static __global__ void blocks(int *data, bool bug)
{
    mine(data) = 1;
    __syncthreads();
    if (threadIdx.x == 0) mine(data) += data[(blockIdx.x ^ bug) * blockDim.x + 1];
}

static __global__ void bytes(int *data, bool bug)
{
    mine(data) = 0;
    __syncthreads();
    ((char *)&data[blockIdx.x * blockDim.x])[threadIdx.x >> bug] = 1;
}

static __global__ void counter(int *data, bool bug)
{
    if (bug && blockIdx.x == 0 && threadIdx.x == 5)
        data[0]++;
    else
        atomicAdd(data, 1);
}

static __global__ void overrun(int *data, bool bug)
{
    if (blockIdx.x == 0 && threadIdx.x == 0) data[0] = data[PLANTED_INTS - 1 + bug];
}

static __global__ void underrun(int *data, bool bug)
{
    if (blockIdx.x == 0 && threadIdx.x == 0) data[-(int)bug] = 0;
}

static __global__ void shared_overrun(int *data, bool bug)
{
    __shared__ int tile[PLANTED_THREADS];
    tile[threadIdx.x + bug] = 1;
    mine(data) = tile[threadIdx.x + bug];
}

static __global__ void vector(int *data, bool bug)
{
    if (blockIdx.x == 0 && threadIdx.x == 0)
        *(int4 *)(data + (bug ? 2 : 4)) = make_int4(1, 2, 3, 4);
}

static __global__ void two_barriers(int *, bool bug)
{
    if (bug && threadIdx.x >= 32)
        __syncthreads();
    else
        __syncthreads();
}

static __global__ void early_exit(int *, bool bug)
{
    if (bug && threadIdx.x == 40) return;
    __syncthreads();
}

static __global__ void partial_mask(int *data, bool bug)
{
    mine(data) = __shfl_sync(bug ? 0xffffU : ALL, 1, 0);
}

static __global__ void absent_lane(int *data, bool bug)
{
    if (!bug || threadIdx.x != 7) mine(data) = __shfl_xor_sync(ALL, 1, 1);
}

/* The rest have no bug for the simulator to stop at: tests look at what they write. */
static __global__ void stale_shared(int *data, bool)
{
    __shared__ int tile[PLANTED_THREADS];
    mine(data) = tile[threadIdx.x];
    tile[threadIdx.x] = 7;
}

static __global__ void tickets(int *data, bool)
{
    const int ticket = atomicAdd(data, 1);
    if (&mine(data) != data) mine(data) = ticket;
}

/* Counts the operations that differ from the programming guide. */
static __global__ void collectives(int *data, bool)
{
    const int t = (int)threadIdx.x, lane = t % 32;
    int wrong = __shfl_sync(ALL, t, 35) != t - lane + 3;
    wrong += __shfl_sync(ALL, t + 0.5, 2, 8) != t / 8 * 8 + 2.5;
    wrong += __shfl_up_sync(ALL, t, 3) != (lane < 3 ? t : t - 3);
    wrong += __shfl_down_sync(ALL, -t, 3, 16) != -(t % 16 > 12 ? t : t + 3);
    wrong += __shfl_xor_sync(ALL, (long long)t << 40, 5) != (long long)(t ^ 5) << 40;
    wrong += __ballot_sync(ALL, t % 2) != 0xaaaaaaaaU;
    wrong += __any_sync(ALL, t == 33) != (t >= 32);
    wrong += __all_sync(ALL, t != 33) != (t < 32);
    wrong += __syncthreads_count(t % 4) != 48;
    wrong += !__syncthreads_or(t == 9) + __syncthreads_or(0);
    wrong += __syncthreads_and(t != 9) + !__syncthreads_and(2);
    mine(data) = wrong;
}

void launch_planted(const char *name, int *data, bool bug, dim3 grid, dim3 block,
                    cudaStream_t stream)
{
#define TRY(kernel)                                                                                \
    if (strcmp(name, #kernel) == 0) return MT_START_KERNEL(kernel, grid, block, stream, data, bug)
    TRY(read_after_write);
    TRY(write_after_reads);
    TRY(lanes);
    TRY(warps);
    TRY(blocks);
    TRY(bytes);
    TRY(counter);
    TRY(overrun);
    TRY(underrun);
    TRY(shared_overrun);
    TRY(vector);
    TRY(two_barriers);
    TRY(early_exit);
    TRY(partial_mask);
    TRY(absent_lane);
    TRY(stale_shared);
    TRY(tickets);
    TRY(collectives);
    sim_die("no planted kernel is called %s", name);
}
