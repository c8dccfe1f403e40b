/* A first layer's forward pass. A is 16 pixels of a row, and k runs over the values under the
 * filter, in the pairs that the patch's words hold. A value beside the window has a weight of zero.
 * B's columns are dealt to the output channels so that each lane ends up with eight in a row, which
 * it stores at once. */
#ifndef WICK_GPU_KERNELS_THIN_FORWARD_CUH
#define WICK_GPU_KERNELS_THIN_FORWARD_CUH

#include "gpu/kernels/thin_patch.cuh"

/* What a kernel can do beyond a bias and ReLU. */
typedef enum { NOTHING_MORE, ANY_ACTIVATION, STATISTICS, POOL } extra;

/* The pair of weights for that word of the window. */
DEVICE_FUNCTION unsigned weights_for(const geometry *g, const uint16_t *filter, int out, int word)
{
    const int row = word / g->row_words;
    const int first = word % g->row_words * 2 - g->lead % 2;
    unsigned pair = 0;
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const bool exists = out < g->out_channels && is_inside(row, first + k, g->kernel);
        /* Without a branch, many loads can be in flight. */
        const unsigned weight =
            __ldg(filter + (exists ? index_of(out, row, first + k, g->kernel) : 0));
        pair |= (exists ? weight : 0) << 16 * k;
    }
    return pair;
}

/* Lays out B as the lanes read it, a step for each thread's turn, with the bias as one more. Then
 * finds each word of the window in the patch. A step's words are in the order 0, 4, 1, 5, and so
 * on, since a lane takes those four apart. */
DEVICE_FUNCTION void load_filter(const geometry *g, const uint16_t *filter, const uint16_t *bias,
                                 uint2 *b, int *offsets)
{
    static_assert(THREADS == 8 * WARP);
    const int lane = threadIdx.x / 2 % WARP;
    const int j = threadIdx.x / (2 * WARP) * 2 + threadIdx.x % 2; /* which eight columns */
    const int out = blockIdx.y * OUTS + j / 4 * 32 + lane / 8 * 8 + j % 4 * 2 + lane / 4 % 2;
    const bool holds_bias = bias && lane % 4 == 0 && out < g->out_channels;
    const uint2 shift = make_uint2(holds_bias ? __ldg(bias + out) : 0, 0);
#pragma unroll 4
    for (int step = 0; step < g->steps; step++) {
        const int word = step * 8 + lane % 4;
        b[step * THREADS + threadIdx.x] =
            make_uint2(weights_for(g, filter, out, word), weights_for(g, filter, out, word + 4));
    }
    b[g->steps * THREADS + threadIdx.x] = shift;
    for (int i = threadIdx.x; i < 8 * g->steps; i += THREADS) {
        const int word =
            min(i / 8 * 8 + i % 2 * 4 + i % 8 / 2, g->kernel.height * g->row_words - 1);
        offsets[i] = word / g->row_words * (g->patch.width / 2) + word % g->row_words;
    }
}

/* A lane's sums: for two rows, its 16 channels in eight pairs, at a near pixel and a far one. */
typedef float lane_sums[2][8][4];

template <typename T>
DEVICE_FUNCTION void multiply_step(const uint4 a[2], const uint4 *b, int step, lane_sums sums)
{
    UNROLLED
    for (int pair = 0; pair < 4; pair++) {
        const uint4 weights = b[(step * 4 + pair) * WARP + threadIdx.x % WARP];
        UNROLLED
        for (int r = 0; r < 2; r++) {
            multiply_add<T>(sums[r][2 * pair], a[r], weights.x, weights.y);
            multiply_add<T>(sums[r][2 * pair + 1], a[r], weights.z, weights.w);
        }
    }
}

/* `corner` is the near pixel's window, and the far one's is `apart` values on. */
template <typename T>
DEVICE_FUNCTION void multiply_rows(const geometry *g, const uint4 *b, const int2 *offsets,
                                   const unsigned *corner, int apart, lane_sums sums)
{
    const int lane = threadIdx.x % WARP;
    const auto far = [&](const unsigned *near) {
        return apart % 2 ? __byte_perm(near[apart / 2], near[apart / 2 + 1], 0x5432)
                         : near[apart / 2];
    };
#pragma unroll 2
    for (int step = 0; step < g->steps; step++) {
        const int2 words = offsets[step * 4 + lane % 4];
        uint4 a[2];
        UNROLLED
        for (int r = 0; r < 2; r++) {
            const unsigned *row = corner + r * g->stride.height * (g->patch.width / 2);
            a[r] = make_uint4(row[words.x], far(row + words.x), row[words.y], far(row + words.y));
        }
        multiply_step<T>(a, b, step, sums);
    }
}

/* The first of eight channels that a lane holds. It has two such parts. */
DEVICE_FUNCTION int lane_channel(int part)
{
    return blockIdx.y * OUTS + part * 32 + threadIdx.x % 4 * WIDE;
}

/* One part of one of the lane's four pixels, rounded. `cell` / 2 is its row. */
template <typename T>
DEVICE_FUNCTION stored<T, WIDE> values_of(lane_sums sums, int cell, int part)
{
    pack<float, WIDE> values;
    UNROLLED
    for (int i = 0; i < WIDE; i++)
        values.at[i] = sums[cell / 2][part * 4 + i / 2][cell % 2 * 2 + i % 2];
    return narrow<T>(values);
}

/* Not inlined, since the formulas are long and a tile has eight calls. */
template <typename T>
static __device__ __noinline__ stored<T, WIDE> activated(wick_activation_params f,
                                                         stored<T, WIDE> values)
{
    return narrow<T>(activate(f, widen(values)));
}

template <typename T, extra EXTRA, bool RAGGED>
DEVICE_FUNCTION void store_pixels(const geometry *g, tile near, int pixels_apart, lane_sums sums,
                                  int part, T *y, float moments[2][WIDE])
{
    UNROLLED
    for (int cell = 0; cell < 4; cell++) {
        const int at = y_index(g, near.image, near.top + cell / 2,
                               near.left + cell % 2 * pixels_apart, lane_channel(part));
        if (at < 0)
            continue;
        stored<T, WIDE> values = values_of<T>(sums, cell, part);
        two<T> *pairs = (two<T> *)&values;
        UNROLLED
        for (int i = 0; i < WIDE / 2; i++)
            pairs[i] = g->activation.kind == WICK_RELU ? __hmax2_nan(pairs[i], two<T>{}) : pairs[i];
        if constexpr (EXTRA == ANY_ACTIVATION)
            values = activated(g->activation, values);
        const pack<float, WIDE> wide = widen(values);
        if constexpr (RAGGED) {
            UNROLLED
            for (int i = 0; i < WIDE; i++)
                if (lane_channel(part) + i < g->out_channels)
                    y[at + i] = (T)wide.at[i];
        } else {
            *(stored<T, WIDE> *)(y + at) = values;
        }
        UNROLLED
        for (int i = 0; EXTRA == STATISTICS && i < WIDE; i++) {
            moments[0][i] += wide.at[i];
            moments[1][i] += wide.at[i] * wide.at[i];
        }
    }
}

/* The lane's pixels are one 2x2 window. They are compared as they would have been stored, two
 * channels at a time. */
template <typename T>
DEVICE_FUNCTION void store_maximum(const geometry *g, tile near, lane_sums sums, int part, T *y)
{
    const int at = y_index(g, near.image, near.top / 2, near.left / 2, lane_channel(part));
    if (at < 0)
        return;
    stored<T, WIDE> best = values_of<T>(sums, 0, part);
    two<T> *maxima = (two<T> *)&best;
    unsigned cells[WIDE / 2] = {};
    UNROLLED
    for (int cell = 1; cell < 4; cell++) {
        const stored<T, WIDE> next = values_of<T>(sums, cell, part);
        UNROLLED
        for (int i = 0; i < WIDE / 2; i++) {
            const two<T> value = ((const two<T> *)&next)[i];
            const unsigned wins = __hgt2_mask(value, maxima[i]) | __hneu2_mask(value, value);
            cells[i] = (cells[i] & ~wins) | (cell * 0x10001U & wins);
            maxima[i] = __hmax2_nan(maxima[i], value);
        }
    }
    UNROLLED
    for (int i = 0; i < WIDE / 2; i++) {
        const unsigned zeroed =
            g->activation.kind == WICK_RELU ? __hle2_mask(maxima[i], two<T>{}) : 0;
        cells[i] |= zeroed;
        best.words.at[i] &= ~zeroed;
    }
    *(stored<T, WIDE> *)(y + at) = best;
    if (g->argmax)
        *(uint2 *)(g->argmax + at) = make_uint2(__byte_perm(cells[0], cells[1], 0x6420),
                                                __byte_perm(cells[2], cells[3], 0x6420));
}

/* Adds up the block's lanes, and writes its partial sums of y and of y * y. */
DEVICE_FUNCTION void store_moments(const geometry *g, float moments[2][2][WIDE])
{
    float(*by_warp)[2][OUTS] = (float(*)[2][OUTS])shared_memory;
    UNROLLED
    for (int k = 0; k < 4 * WIDE; k++) {
        const int part = k / (2 * WIDE), power = k / WIDE % 2, i = k % WIDE;
        float sum = moments[part][power][i];
        for (int distance = 4; distance < WARP; distance *= 2)
            sum += __shfl_xor_sync(~0U, sum, distance);
        if (threadIdx.x % WARP < 4)
            by_warp[threadIdx.x / WARP][power][lane_channel(part) % OUTS + i] = sum;
    }
    __syncthreads();
    const int power = threadIdx.x / OUTS;
    const int out = blockIdx.y * OUTS + threadIdx.x % OUTS;
    if (power >= 2 || out >= g->out_channels)
        return;
    float total = 0;
    for (int warp = 0; warp < THREADS / WARP; warp++)
        total += by_warp[warp][power][out % OUTS];
    g->channel_sums[(2 * blockIdx.x + power) * g->out_channels + out] = total;
}

/* Each warp takes two rows of the tile. A lane's near and far pixels are eight columns apart, which
 * spreads a warp's reads over the banks. They are neighbours if they must share a pooling window,
 * or if only every other pixel starts on a word. */
template <typename T, extra EXTRA, bool RAGGED = false>
static __global__ __launch_bounds__(THREADS,
                                    2) void forward_kernel(const __grid_constant__ geometry g,
                                                           const uint16_t *filter,
                                                           const uint16_t *bias, T *y)
{
    uint4 *b = shared_memory;
    int2 *offsets = (int2 *)(b + (g.steps + 1) * 4 * WARP);
    const auto patch = [&](int stage) {
        return (uint16_t *)(offsets + 4 * g.steps) + stage * g.patch.height * g.patch.width;
    };
    load_filter(&g, filter, bias, (uint2 *)b, (int *)offsets);
    const bool neighbours = EXTRA == POOL || g.stride.width % 2;
    const int pixels_apart = neighbours ? 1 : 8;
    const int row = threadIdx.x / WARP * 2;
    const int column = threadIdx.x % WARP / 4 * (neighbours ? 2 : 1);
    const int corner = row * g.stride.height * g.patch.width + column * g.stride.width + g.lead;
    float moments[2][2][WIDE] = {};

    const auto work = [&](tile t, int stage) {
        /* A product with ones takes far fewer instructions than adding the bias would. */
        const unsigned one = pair_of_ones<T>();
        const uint4 ones[] = {{one, one, one, one}, {one, one, one, one}};
        lane_sums sums = {};
        if (bias)
            multiply_step<T>(ones, b, g.steps, sums);
        const unsigned *first = (const unsigned *)patch(stage) + corner / 2;
        if (EXTRA != POOL && g.stride.width == RGB_STRIDE_2)
            multiply_rows<T>(&g, b, offsets, first, 8 * RGB_STRIDE_2, sums);
        else
            multiply_rows<T>(&g, b, offsets, first, pixels_apart * g.stride.width, sums);
        const tile near = {t.image, t.top + row, t.left + column};
        UNROLLED
        for (int part = 0; part < 2; part++) {
            if constexpr (EXTRA == POOL)
                store_maximum(&g, near, sums, part, y);
            else
                store_pixels<T, EXTRA, RAGGED>(&g, near, pixels_apart, sums, part, y,
                                               moments[part]);
        }
    };
    for_each_tile(
        &g, [&](tile t, int stage) { start_loading_patch(&g, t, patch(stage)); }, [](tile, int) {},
        work);
    if constexpr (EXTRA == STATISTICS)
        store_moments(&g, moments);
}

static int64_t forward_shared_bytes(const geometry *g)
{
    const int64_t filter = (g->steps + 1) * THREADS * sizeof(uint2) + g->steps * 8 * sizeof(int);
    const int64_t patch = (int64_t)g->patch.height * g->patch.width * sizeof(uint16_t);
    return wick_max(filter + g->stages * patch, THREADS / WARP * 2 * OUTS * sizeof(float));
}

#endif
