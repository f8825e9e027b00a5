/* Joining maps along their channels, and taking one out again. */
#include "kernels/elements.cuh"
#include "kernels/places.cuh"

namespace
{

template <class Piece>
__global__ void copy_pieces(unsigned count, divisor pieces, const Piece *from, unsigned from_pitch,
                            Piece *to, unsigned to_pitch)
{
    unsigned row = thread_index();
    if (row >= count) return;
    const int piece = pieces.split(row);
    to[(size_t)row * to_pitch + piece] = from[(size_t)row * from_pitch + piece];
}

/* Copies the channels of `part` between arrays that have other numbers of channels. */
void copy_channels(mt_tensor part, const char *from, int from_channels, char *to, int to_channels,
                   cudaStream_t stream)
{
    const size_t size = mt_dtype_size(part.dtype);
    const size_t from_pitch = from_channels * size, to_pitch = to_channels * size;
    const bool aligned = vector_aligned(from, to) && (from_pitch | to_pitch) % VECTOR_BYTES == 0;
    with_pieces(part, aligned, [&](auto piece, int pieces) {
        using Piece = decltype(piece);
        const unsigned count = (unsigned)(mt_rows(part) * pieces);
        MT_LAUNCH_EACH(copy_pieces<Piece>, count, stream, count, divisor_of(pieces),
                       (const Piece *)from, (unsigned)(from_pitch / sizeof piece), (Piece *)to,
                       (unsigned)(to_pitch / sizeof piece));
    });
}

} // namespace

void mt_cuda_concat(const mt_cuda_call *call)
{
    char *to = (char *)call->out[0];
    for (int i = 0; i < MT_MAX_CONCAT && call->in[i]; i++) {
        const mt_tensor part = call->op->in[i];
        copy_channels(part, (const char *)call->in[i], part.c, to, call->op->out[0].c,
                      call->stream);
        to += part.c * mt_dtype_size(part.dtype);
    }
}

void mt_cuda_concat_grad(const mt_cuda_call *call)
{
    const mt_tensor part = call->op->out[0];
    const size_t skipped = call->op->concat.first * mt_dtype_size(part.dtype);
    copy_channels(part, (const char *)call->in[MT_GRAD_DY] + skipped, call->op->in[MT_GRAD_DY].c,
                  (char *)call->out[0], part.c, call->stream);
}
