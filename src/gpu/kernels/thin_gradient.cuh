/* A first layer's filter gradient. A is dy, transposed as it is read, and k runs along a row of the
 * tile. B has a column for each value under the filter. A pooled dy has a value for each WINDOW of
 * 2x2 pixels, and any other for each of 1x1. */
#ifndef WICK_GPU_KERNELS_THIN_GRADIENT_CUH
#define WICK_GPU_KERNELS_THIN_GRADIENT_CUH

#include "gpu/kernels/thin_norm.cuh"

enum {
    DY_ROW = OUTS + 8, /* padded, to spread the rows over the banks */
    DY_TILE = SIDE * SIDE * DY_ROW,
    WARP_COLUMNS = 32, /* of B, for one warp */
    MOST_WARPS = 12,
};

/* Gives the thread eight channels of some of a tile's windows. */
#define FOR_EACH_WINDOW(window, WINDOW)                                                            \
    for (int window = threadIdx.x / (OUTS / WIDE); window < SIDE * SIDE / (WINDOW * WINDOW);       \
         window += blockDim.x / (OUTS / WIDE))

/* Where those channels of a window's first pixel lie in the tile. */
template <int WINDOW>
DEVICE_FUNCTION uint16_t *window_in(uint16_t *dy_tile, int window)
{
    const int across = SIDE / WINDOW;
    return dy_tile + (window / across * SIDE + window % across) * WINDOW * DY_ROW +
           threadIdx.x % (OUTS / WIDE) * WIDE;
}

/* A window's argmax waits in the place of its second pixel. */
template <int WINDOW, bool RAGGED>
DEVICE_FUNCTION void start_loading_dy(const geometry *g, tile t, const uint16_t *dy,
                                      uint16_t *dy_tile)
{
    const int across = SIDE / WINDOW;
    const int out = blockIdx.y * OUTS + threadIdx.x % (OUTS / WIDE) * WIDE;
    FOR_EACH_WINDOW (window, WINDOW) {
        const int at = y_index(g, t.image, t.top / WINDOW + window / across,
                               t.left / WINDOW + window % across, out);
        uint16_t *to = window_in<WINDOW>(dy_tile, window);
        if constexpr (RAGGED)
            copy_unaligned(to, dy + max(at, 0),
                           [&](int k) { return at >= 0 && out + k < g->out_channels; });
        else
            start_copy(to, dy + max(at, 0), at >= 0);
        if constexpr (WINDOW > 1)
            start_copy_argmax(to + DY_ROW, g->argmax + max(at, 0));
    }
}

/* Sends each value that the thread has loaded to its window's maximum, and zeros to the rest. */
DEVICE_FUNCTION void unpool(uint16_t *dy_tile)
{
    FOR_EACH_WINDOW (window, 2) {
        uint16_t *first = window_in<2>(dy_tile, window);
        const uint4 dy = *(const uint4 *)first;
        const uint2 argmax = *(const uint2 *)(first + DY_ROW);
        UNROLLED
        for (int cell = 0; cell < 4; cell++) {
            const unsigned low = __vcmpeq4(argmax.x, cell * 0x01010101U);
            const unsigned high = __vcmpeq4(argmax.y, cell * 0x01010101U);
            *(uint4 *)(first + (cell / 2 * SIDE + cell % 2) * DY_ROW) = make_uint4(
                dy.x & __byte_perm(low, 0, 0x1100), dy.y & __byte_perm(low, 0, 0x3322),
                dy.z & __byte_perm(high, 0, 0x1100), dy.w & __byte_perm(high, 0, 0x3322));
        }
    }
}

/* The bias is the weight of an input that is always 1. With BIAS, that input is the column after
 * the filter's, and `ones` says which of the lane's four that is, if any. A pixel's window is
 * `next` values after its neighbour's. */
template <typename T, bool BIAS>
DEVICE_FUNCTION void multiply_row(const uint16_t *dy_row, const uint16_t *x_row, int next,
                                  const int offsets[4], int ones, float sums[4][4][4])
{
    const int lane = threadIdx.x % WARP;
    unsigned b[4][2];
    UNROLLED
    for (int j = 0; j < 4; j++) {
        const uint16_t *x = x_row + offsets[j];
        b[j][0] = x[0] | (unsigned)x[next] << 16;
        b[j][1] = x[8 * next] | (unsigned)x[9 * next] << 16;
        b[j][0] = BIAS && j == ones ? pair_of_ones<T>() : b[j][0];
        b[j][1] = BIAS && j == ones ? pair_of_ones<T>() : b[j][1];
    }
    UNROLLED
    for (int m = 0; m < 4; m++) {
        const uint16_t *from =
            dy_row + (lane / 16 * 8 + lane % 8) * DY_ROW + m * 16 + lane / 8 % 2 * 8;
        uint4 a = {};
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
                     : "r"((unsigned)__cvta_generic_to_shared(from))
                     : "memory");
        UNROLLED
        for (int j = 0; j < 4; j++)
            multiply_add<T>(sums[m][j], a, b[j][0], b[j][1]);
    }
}

/* Adds up the warps that shared a tile's rows, and writes the block's partial sum. */
DEVICE_FUNCTION void store_partial(const geometry *g, float sums[4][4][4], int first_column,
                                   int split, float *partials)
{
    float *parts = (float *)shared_memory;
    const int lane = threadIdx.x % WARP;
    const int weights = g->kernel.height * g->kernel.width; /* of one output channel */
    const int columns = weights + (g->channel_sums != NULL);
    UNROLLED
    for (int k = 0; k < 64; k++) {
        const int out = k / 16 * 16 + lane / 4 + k / 2 % 2 * 8;
        const int column = first_column + k / 4 % 4 * 8 + lane % 4 * 2 + k % 2;
        if (column < columns)
            parts[(split * OUTS + out) * columns + column] = sums[k / 16][k / 4 % 4][k % 4];
    }
    __syncthreads();
    const int outs = min(OUTS, g->out_channels - (int)blockIdx.y * OUTS);
    partials += (int64_t)blockIdx.x * g->out_channels * weights;
    for (int i = threadIdx.x; i < outs * columns; i += blockDim.x) {
        float total = 0;
        for (int part = 0; part < g->splits; part++)
            total += parts[part * OUTS * columns + i];
        const int out = blockIdx.y * OUTS + i / columns;
        if (i % columns < weights)
            partials[out * weights + i % columns] = total;
        else
            g->channel_sums[2 * blockIdx.x * g->out_channels + out] = total;
    }
}

template <typename T, int WINDOW, int NORM_KERNEL = 0, bool RAGGED = false>
static __global__ __maxnreg__(96) void filter_gradient_kernel(const __grid_constant__ geometry g,
                                                              const uint16_t *dy, float *partials)
{
    const auto dy_tile = [&](int stage) {
        return (uint16_t *)shared_memory + stage * (DY_TILE + g.patch.height * g.patch.width);
    };
    const int lane = threadIdx.x % WARP;
    const int first_column = threadIdx.x / WARP % g.groups * WARP_COLUMNS;
    /* The shuffle tells the compiler that a whole warp shares it, which spares registers. */
    const int split = __shfl_sync(~0U, threadIdx.x / WARP / g.groups, 0);
    const int weights = g.kernel.height * g.kernel.width;
    int offsets[4];
    int ones = -1;
    UNROLLED
    for (int j = 0; j < 4; j++) {
        const int column = first_column + j * 8 + lane / 4;
        const int weight = min(column, weights - 1);
        offsets[j] = weight / g.kernel.width * g.patch.width + weight % g.kernel.width + g.lead +
                     lane % 4 * 2 * g.stride.width;
        ones = column == weights ? j : ones;
    }
    uint16_t *windows = dy_tile(g.stages);
    [[maybe_unused]] const norm_gradient f = NORM_KERNEL ? norm_gradient_of(&g) : norm_gradient{};
    float sums[4][4][4] = {};
    const auto load = [&](tile t, int stage) {
        start_loading_dy<WINDOW, RAGGED>(&g, t, dy, dy_tile(stage));
        start_loading_patch(&g, t, dy_tile(stage) + DY_TILE);
        if constexpr (NORM_KERNEL > 0)
            start_loading_windows<NORM_KERNEL>(&g, t, windows);
    };
    const auto settle = [&](tile t, int stage) {
        if constexpr (NORM_KERNEL > 0) {
            __syncthreads();
            differentiate_tile<T, NORM_KERNEL>(&g, t, &f, windows, dy_tile(stage), DY_ROW);
        }
        if constexpr (WINDOW > 1)
            unpool(dy_tile(stage));
    };
    const auto work = [&](tile t, int stage) {
        const uint16_t *patch = dy_tile(stage) + DY_TILE;
        const auto multiply_rows = [&](int next) {
            for (int row = split; row < min(SIDE, g.out.height * WINDOW - t.top); row += g.splits)
                multiply_row<T, (WINDOW > 1)>(dy_tile(stage) + row * SIDE * DY_ROW,
                                              patch + row * g.stride.height * g.patch.width, next,
                                              offsets, ones, sums);
        };
        if (g.stride.width == RGB_STRIDE_2)
            multiply_rows(RGB_STRIDE_2);
        else
            multiply_rows(g.stride.width);
    };
    for_each_tile(&g, load, settle, work);
    store_partial(&g, sums, first_column, split, partials);
}

static int64_t gradient_shared_bytes(const geometry *g)
{
    const int64_t stage = (DY_TILE + (int64_t)g->patch.height * g->patch.width) * sizeof(uint16_t);
    const int64_t columns = g->kernel.height * g->kernel.width + 1;
    return wick_max(g->stages * stage + windows_bytes(g->norm_kernel),
                    g->splits * OUTS * columns * sizeof(float));
}

#endif
