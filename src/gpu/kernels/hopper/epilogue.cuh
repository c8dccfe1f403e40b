/* The epilogue of the Hopper convolution. A warpgroup finds its tile in shared memory, already
 * rounded, with a line for each pixel. Each thread keeps to one pack of channels, so their
 * constants and sums stay in its registers, and a warp's accesses to memory are whole lines. */
#ifndef WICK_GPU_KERNELS_HOPPER_EPILOGUE_CUH
#define WICK_GPU_KERNELS_HOPPER_EPILOGUE_CUH

#include "gpu/kernels/activation.cuh"
#include "gpu/kernels/hopper/tiles.cuh"
#include "gpu/kernels/maxpool.cuh"
#include "ops/pointwise.h"

enum {
    TILE_STRIPS = 32,
    TILE_PIXELS = TILE_STRIPS * STRIP,
    PIXELS_AT_ONCE = WARPGROUP / LINE_PACKS,
    MOST_AHEAD = 8, /* pixels whose operands a thread loads before it uses the first */
    ALL_SUMMED = 3, /* an id for sync_threads, after the block's and the two warpgroups' */
};

/* A pointer is NULL if the pass has no use for it. */
typedef struct {
    void *result, *argmax;
    const void *addend; /* the residual, or the result itself */
    int strided_width;  /* as in ops/pointwise.h */
    const void *saved;
    uint8_t *mask;      /* which the forward pass writes */
    norm_operands norm; /* of `saved` */
    float *partials;
    int packs;   /* in a pixel */
    place pitch; /* packs from one of the result's images, rows and columns to the next */
    wick_activation_params activation;
    bool relu, pool;
} epilogue;

template <typename T>
DEVICE_FUNCTION two<T> &as_two(unsigned &word)
{
    return *(two<T> *)&word;
}

/* What a thread keeps from tile to tile. */
template <typename T>
struct channel_state {
    int column; /* its pack in a pixel, which may be past the last */
    pack<float, WIDE> sums, products;
    /* ReLU passes a gradient where saved ^ signs > threshold. */
    stored<T, WIDE> signs, threshold;
};

/* Batch norm's result is positive on one side of its root. Rounded down, that root divides the
 * values of T just as the exact one does. */
template <typename T>
DEVICE_FUNCTION channel_state<T> first_state(const epilogue *e)
{
    channel_state<T> mine = {};
    mine.column = blockIdx.x * LINE_PACKS + threadIdx.x % LINE_PACKS;
    if (!e->norm.mean || mine.column >= e->packs)
        return mine;
    line<WIDE> f = forward_line<WIDE>(&e->norm, mine.column);
    pack<float, WIDE> roots;
    UNROLLED
    for (int i = 0; i < WIDE; i++) {
        const float root = __fdiv_rd(-f.offset.at[i], fabsf(f.slope.at[i]));
        roots.at[i] = std::is_same_v<T, __half> ? (float)__float2half_rd(root)
                                                : (float)__float2bfloat16_rd(root);
        f.slope.at[i] = copysignf(0, f.slope.at[i]);
    }
    mine.signs = narrow<T>(f.slope);
    mine.threshold = narrow<T>(roots);
    return mine;
}

/* The index of a pack at a tile's pixel, or -1 if the output has no such pack. Under `shrink`, the
 * pixel is the first of a 2x2 window, and the index is in the pooled output. */
DEVICE_FUNCTION int index_of(const tiling *t, const epilogue *e, place corner, int pixel,
                             int column_pack, int shrink = 0)
{
    const int strip = pixel / STRIP;
    const int image = corner.image + (strip & ((1 << t->image_bits) - 1));
    const int row = (corner.row + (strip >> t->image_bits)) >> shrink;
    const int column = (corner.column + pixel % STRIP) >> shrink;
    const int height = t->height >> shrink;
    const int width = t->width >> shrink;
    const bool inside = image < t->images && row < height && column < width;
    const unsigned index = (unsigned)image * e->pitch.image + (unsigned)row * e->pitch.row +
                           (unsigned)column * e->pitch.column;
    return inside && column_pack < e->packs ? (int)index + column_pack : -1;
}

/* Where the addend's pack for that one lies if it is strided, or -1. */
DEVICE_FUNCTION int strided_index(const epilogue *e, unsigned index)
{
    const unsigned pixel = index / (unsigned)e->packs;
    const int from = wick_pointwise_strided_pixel(pixel, e->strided_width);
    return from < 0 ? -1 : (int)(index - (pixel - from) * e->packs);
}

/* Brings the epilogue's operands to the cache while the products run. */
template <bool GRADIENT>
DEVICE_FUNCTION void prefetch_operands(const tiling *t, const epilogue *e, place corner)
{
    for (int pixel = threadIdx.x % WARPGROUP; pixel < TILE_PIXELS; pixel += WARPGROUP) {
        const int index = index_of(t, e, corner, pixel, blockIdx.x * LINE_PACKS);
        const int from = GRADIENT && e->strided_width ? strided_index(e, index) : index;
        if ((index | from) >= 0 && e->addend)
            prefetch((const uint4 *)e->addend + from);
        if (index >= 0 && e->saved)
            prefetch((const uint4 *)e->saved + index);
        if (GRADIENT && index >= 0 && e->mask)
            prefetch(e->mask + index);
    }
}

template <typename T>
DEVICE_FUNCTION stored<T, WIDE> staged_pack(const char *tile, unsigned pixel)
{
    return fetch<T, WIDE>(tile + swizzled(pixel, threadIdx.x % LINE_PACKS), 0);
}

template <typename T>
DEVICE_FUNCTION void add_to_sums(channel_state<T> *mine, stored<T, WIDE> values)
{
    UNROLLED
    for (int i = 0; i < WIDE; i++)
        mine->sums.at[i] += widen(values).at[i];
}

template <typename T>
DEVICE_FUNCTION void add_to_products(channel_state<T> *mine, stored<T, WIDE> a, stored<T, WIDE> b)
{
    UNROLLED
    for (int i = 0; i < WIDE; i++)
        mine->products.at[i] += widen(a).at[i] * widen(b).at[i];
}

template <typename T>
DEVICE_FUNCTION void pool_tile(const tiling *t, const epilogue *e, place corner, const char *tile,
                               channel_state<T> *mine)
{
    const int row_step = STRIP << t->image_bits;
    UNROLLED
    for (int first = 0; first < TILE_PIXELS / 4; first += PIXELS_AT_ONCE) {
        const int window = first + threadIdx.x % WARPGROUP / LINE_PACKS;
        const int in_row = 2 * window & (row_step - 1);
        const int pixel = 2 * (2 * window - in_row) + in_row;
        /* After a ReLU, a zero with no cell goes first, and stays unless a value is positive. */
        stored<T, WIDE> best = {};
        if (!e->relu)
            best = staged_pack<T>(tile, pixel);
        const unsigned first_cell = e->relu ? ~0U : 0;
        unsigned cells[4] = {first_cell, first_cell, first_cell, first_cell};
        UNROLLED
        for (int cell = 0; cell < 4; cell++) {
            const stored<T, WIDE> y = staged_pack<T>(tile, pixel + cell / 2 * row_step + cell % 2);
            UNROLLED
            for (int i = 0; i < 4; i++) {
                const unsigned larger = is_larger((const T *)NULL, y.words.at[i], best.words.at[i]);
                best.words.at[i] = blend(larger, y.words.at[i], best.words.at[i]);
                cells[i] = blend(larger, cell * 0x10001, cells[i]);
            }
        }
        const int index = index_of(t, e, corner, pixel, mine->column, 1);
        if (index < 0)
            continue;
        ((stored<T, WIDE> *)e->result)[index] = best;
        if (e->partials) {
            add_to_sums(mine, best);
            add_to_products(mine, best, best);
        }
        const unsigned even_bytes = 0x6420;
        if (e->argmax)
            ((uint2 *)e->argmax)[index] = {__byte_perm(cells[0], cells[1], even_bytes),
                                           __byte_perm(cells[2], cells[3], even_bytes)};
    }
}

template <typename T>
DEVICE_FUNCTION uint8_t positive_bits(stored<T, WIDE> values)
{
    unsigned bits = 0; /* those of odd elements gather in the upper half */
    UNROLLED
    for (int j = 0; j < WIDE / 2; j++)
        bits |= __hgt2_mask(as_two<T>(values.words.at[j]), two<T>{}) & 0x20001U << 2 * j;
    return (uint8_t)(bits | bits >> 16);
}

#define FOR_EACH_AHEAD(i) UNROLLED for (int i = 0; i < AHEAD; i++)
#define FOR_EACH_WORD(i, j)                                                                        \
    FOR_EACH_AHEAD (i)                                                                             \
    UNROLLED for (int j = 0; j < WIDE / 2; j++)

/* Multiplies dy by the activation's derivative at batchnorm(saved). */
template <typename T, int AHEAD>
DEVICE_FUNCTION void differentiate(const epilogue *e, int column,
                                   const stored<T, WIDE> (&saved)[AHEAD],
                                   stored<T, WIDE> (&dy)[AHEAD])
{
    const line<WIDE> normalise = forward_line<WIDE>(&e->norm, column);
    FOR_EACH_AHEAD (i) {
        pack<float, WIDE> x = widen(saved[i]);
        UNROLLED
        for (int j = 0; j < WIDE; j++)
            x.at[j] = line_at(&normalise, j, x.at[j]);
        dy[i] = narrow<T>(gradient_at(e->activation, x, widen(dy[i])));
    }
}

/* Finishes the thread's packs in several pixels, from `first` on. Lane i has the index of strip i.
 * One warp has little but its own independent instructions to hide their latency, so each step runs
 * over all the packs without a branch: one outside the output loads from index 0. ANY is for the
 * gradients of activations other than ReLU, which take so much code that fewer packs go at once. */
template <typename T, bool GRADIENT, bool ANY, int AHEAD>
DEVICE_FUNCTION void finish_packs(const epilogue *e, const char *tile, int first, int strip_index,
                                  int in_strip, channel_state<T> *mine)
{
    bool inside[AHEAD];
    unsigned index[AHEAD], mask[AHEAD];
    stored<T, WIDE> values[AHEAD], addend[AHEAD], saved[AHEAD];
    FOR_EACH_AHEAD (i) {
        const int start = __shfl_sync(~0U, strip_index, (first + i * PIXELS_AT_ONCE) / STRIP);
        inside[i] = (start | in_strip) >= 0;
        index[i] = inside[i] ? start + in_strip : 0;
        values[i] = staged_pack<T>(tile, first + i * PIXELS_AT_ONCE);
    }
    if (GRADIENT && e->saved)
        FOR_EACH_AHEAD (i)
            saved[i] = fetch<T, WIDE>(e->saved, index[i]);
    if (GRADIENT && e->mask)
        FOR_EACH_AHEAD (i)
            mask[i] = e->mask[index[i]];
    if (e->addend) {
        if (GRADIENT && e->strided_width) {
            FOR_EACH_AHEAD (i) {
                const int from = strided_index(e, index[i]);
                addend[i] = from < 0 ? stored<T, WIDE>{} : fetch<T, WIDE>(e->addend, from);
            }
        } else {
            FOR_EACH_AHEAD (i)
                addend[i] = fetch<T, WIDE>(e->addend, index[i]);
        }
        FOR_EACH_WORD (i, j)
            as_two<T>(values[i].words.at[j]) += as_two<T>(addend[i].words.at[j]);
    }
    if constexpr (ANY) {
        differentiate(e, min(mine->column, e->packs - 1), saved, values);
    } else if (!GRADIENT && e->relu) {
        FOR_EACH_WORD (i, j) {
            two<T> &y = as_two<T>(values[i].words.at[j]);
            y = __hmax2_nan(y, two<T>(T(0.0F), T(0.0F)));
        }
    } else if (GRADIENT && e->relu) {
        FOR_EACH_WORD (i, j) {
            unsigned x = saved[i].words.at[j] ^ mine->signs.words.at[j];
            values[i].words.at[j] &=
                __hgt2_mask(as_two<T>(x), as_two<T>(mine->threshold.words.at[j]));
        }
    } else if (GRADIENT && e->mask) {
        const unsigned bits_to_tops_of_bytes = 0x10204080;
        FOR_EACH_WORD (i, j) {
            const unsigned flags = (mask[i] >> j / 2 * 4 & 15) * bits_to_tops_of_bytes;
            values[i].words.at[j] &= halves_where(flags, j % 2 * 2, j % 2 * 2 + 1);
        }
    }
    FOR_EACH_AHEAD (i)
        if (inside[i])
            ((stored<T, WIDE> *)e->result)[index[i]] = values[i];
    if (!GRADIENT && e->mask)
        FOR_EACH_AHEAD (i)
            if (inside[i])
                e->mask[index[i]] = positive_bits(values[i]);
    if (!e->partials)
        return;
    FOR_EACH_WORD (i, j)
        values[i].words.at[j] = inside[i] ? values[i].words.at[j] : 0;
    FOR_EACH_AHEAD (i)
        add_to_sums(mine, values[i]);
    if (!GRADIENT || e->norm.mean)
        FOR_EACH_AHEAD (i)
            add_to_products(mine, values[i], GRADIENT ? saved[i] : values[i]);
}

template <typename T, bool GRADIENT, bool ANY>
DEVICE_FUNCTION void finish_tile(const tiling *t, const epilogue *e, place corner, const char *tile,
                                 channel_state<T> *mine)
{
    if (!GRADIENT && e->pool)
        return pool_tile<T>(t, e, corner, tile, mine);
    enum { AHEAD = ANY ? MOST_AHEAD / 2 : MOST_AHEAD };
    const int pixel = threadIdx.x % WARPGROUP / LINE_PACKS;
    const int strip_index = index_of(t, e, corner, threadIdx.x % WARP * STRIP, 0);
    const bool has_packs = corner.column + pixel % STRIP < t->width && mine->column < e->packs;
    const int in_strip = has_packs ? pixel % STRIP * e->pitch.column + mine->column : -1;
#pragma unroll 1
    for (int first = 0; first < TILE_PIXELS; first += AHEAD * PIXELS_AT_ONCE)
        finish_packs<T, GRADIENT, ANY, AHEAD>(e, tile, first + pixel, strip_index, in_strip, mine);
}

/* Adds up the sums of the block's first `threads`, in `room`, and stores them as its partial. */
template <typename T>
DEVICE_FUNCTION void store_partial(const epilogue *e, channel_state<T> *mine, float *room,
                                   int threads)
{
    if (e->norm.mean && mine->column < e->packs) {
        const pack<float, WIDE> mean = load<float, WIDE>(e->norm.mean, mine->column);
        UNROLLED
        for (int i = 0; i < WIDE; i++)
            mine->products.at[i] -= mean.at[i] * mine->sums.at[i];
    }
    float *row = room + threadIdx.x / LINE_PACKS * 2 * LINE;
    sync_threads(ALL_SUMMED, threads);
    store<float, WIDE>(row, threadIdx.x % LINE_PACKS, mine->sums);
    store<float, WIDE>(row + LINE, threadIdx.x % LINE_PACKS, mine->products);
    sync_threads(ALL_SUMMED, threads);
    const int channel = blockIdx.x * LINE + threadIdx.x % LINE;
    if (threadIdx.x >= 2 * LINE || channel >= e->packs * WIDE)
        return;
    float total = 0;
    for (int i = 0; i < threads / LINE_PACKS; i++)
        total += room[i * 2 * LINE + threadIdx.x];
    e->partials[(2 * blockIdx.y + threadIdx.x / LINE) * e->packs * WIDE + channel] = total;
}

#endif
