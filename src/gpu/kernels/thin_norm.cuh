/* Batch norm's gradient, and a max pool's before it, on the way into a first layer's filter
 * gradient. Nothing else reads that dy, which is often the network's largest tensor.
 *
 * The tile is loaded with the convolution's result, and dy is worked out in its place. The incoming
 * gradient waits beside it, with a value for each window of KERNEL by KERNEL pixels: 1 with no
 * pool, or else 2, or 3 with padding, both at stride 2. */
#ifndef WICK_GPU_KERNELS_THIN_NORM_CUH
#define WICK_GPU_KERNELS_THIN_NORM_CUH

#include "gpu/kernels/thin_patch.cuh"

/* How many windows reach into a tile, each way. */
static constexpr __host__ __device__ int span_of(int kernel)
{
    return kernel == 1 ? SIDE : SIDE / 2 + kernel - 2;
}

/* The windows' gradients, and then their argmax. */
static int64_t windows_bytes(int kernel)
{
    return kernel ? span_of(kernel) * span_of(kernel) * OUTS * (2 + (kernel > 1)) : 0;
}

template <int KERNEL>
DEVICE_FUNCTION void start_loading_windows(const geometry *g, tile t, uint16_t *windows)
{
    enum { SPAN = span_of(KERNEL), STRIDE = KERNEL == 1 ? 1 : 2, PACKS = OUTS / WIDE };
    const int out = blockIdx.y * OUTS + threadIdx.x % PACKS * WIDE;
    for (unsigned i = threadIdx.x; i < SPAN * SPAN * PACKS; i += blockDim.x) {
        const int row = t.top / STRIDE + i / PACKS / SPAN;
        const int column = t.left / STRIDE + i / PACKS % SPAN;
        const bool exists = is_inside(row, column, g->windows) && out < g->out_channels;
        const int pixel = (t.image * g->windows.height + row) * g->windows.width + column;
        const int at = exists ? pixel * g->out_channels + out : 0;
        start_copy(windows + i * WIDE, (const uint16_t *)g->norm.dy + at, exists);
        if (KERNEL > 1)
            start_copy_argmax((uint2 *)(windows + SPAN * SPAN * OUTS) + i, g->argmax + at);
    }
}

/* The gradient that reaches each of a square of 2x2 pixels, in the lane's two channels. */
template <typename T, int KERNEL>
DEVICE_FUNCTION void gather_square(const uint16_t *windows, int row, int column, two<T> (&sums)[4])
{
    enum { SPAN = span_of(KERNEL), PAD = KERNEL - 2 };
    const unsigned *dy = (const unsigned *)windows + threadIdx.x % WARP;
    const uint16_t *argmax = windows + SPAN * SPAN * OUTS + threadIdx.x % WARP;
    UNROLLED
    for (int near = 0; near < (KERNEL == 2 ? 1 : 4); near++) {
        const int step = KERNEL == 1 ? 2 : 1;
        const int at = ((row * step + near / 2) * SPAN + column * step + near % 2) * WARP;
        if (KERNEL == 1) {
            sums[near] = *(const two<T> *)&dy[at];
            continue;
        }
        /* As the low bytes of ones in fp16, cells can be compared two at a time. */
        const unsigned one = 0x3c;
        const unsigned cells = __byte_perm(argmax[at], one, 0x4140);
        UNROLLED
        for (int pixel = 0; pixel < 4; pixel++) {
            const int r = pixel / 2 + PAD - near / 2 * 2;
            const int s = pixel % 2 + PAD - near % 2 * 2;
            if (r < 0 || s < 0)
                continue;
            const __half2 wanted = __half2half2(__ushort_as_half(one << 8 | (r * KERNEL + s)));
            const unsigned kept = dy[at] & __heq2_mask(*(const __half2 *)&cells, wanted);
            sums[pixel] = near ? sums[pixel] + *(const two<T> *)&kept : *(const two<T> *)&kept;
        }
    }
}

/* dy = slope * gradient + backward(y), for a lane's two channels. */
typedef struct {
    pack<float, 2> slope;
    line<2> backward;
} norm_gradient;

DEVICE_FUNCTION norm_gradient norm_gradient_of(const geometry *g)
{
    const int pair = min(blockIdx.y * WARP + threadIdx.x % WARP, g->out_channels / 2 - 1U);
    const line<2> forward = forward_line<2>(&g->norm, pair);
    return {forward.slope, backward_line(&g->norm, &forward, pair)};
}

/* Each warp takes a column of squares. The tile's pixels are `pitch` values apart. */
template <typename T, int KERNEL>
DEVICE_FUNCTION void differentiate_tile(const geometry *g, tile t, const norm_gradient *f,
                                        const uint16_t *windows, uint16_t *values, int pitch)
{
    for (int column = threadIdx.x / WARP; column < SIDE / 2; column += blockDim.x / WARP) {
        unsigned *top = (unsigned *)values + column * pitch + threadIdx.x % WARP;
        UNROLLED
        for (int row = 0; row < SIDE / 2; row++) {
            two<T> gradients[4];
            gather_square<T, KERNEL>(windows, row, column, gradients);
            UNROLLED
            for (int pixel = 0; pixel < 4; pixel++) {
                unsigned *word = top + ((2 * row + pixel / 2) * SIDE + pixel % 2) * pitch / 2;
                float y[2], dy[2];
                split((const T *)NULL, *word, y);
                split((const T *)NULL, *(const unsigned *)&gradients[pixel], dy);
                UNROLLED
                for (int i = 0; i < 2; i++)
                    dy[i] = f->slope.at[i] * dy[i] + line_at(&f->backward, i, y[i]);
                /* Columns past the edge stay zero. Rows past it are never multiplied. */
                if (t.left + 2 * column + pixel % 2 < g->out.width)
                    *word = word_of((const T *)NULL, dy);
            }
        }
    }
}

#endif
