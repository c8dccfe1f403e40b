/* What a first layer's two kernels share. A block walks over tiles of 16x16 outputs. It copies the
 * patch of picture under each into shared memory, as it lies, while it works on the one before.
 *
 * With RAGGED, the number of output channels is no multiple of 8. Pixels of y are then unaligned,
 * so they are read and written one value at a time. */
#ifndef WICK_GPU_KERNELS_THIN_PATCH_CUH
#define WICK_GPU_KERNELS_THIN_PATCH_CUH

#include "gpu/kernels/activation.cuh"
#include "gpu/kernels/batchnorm.cuh"
#include "gpu/kernels/mma.cuh"
#include "gpu/kernels/pixel.cuh"

enum {
    SIDE = 16, /* of a tile */
    OUTS = 64, /* output channels for one block */
    /* Working out addresses takes half the instructions, so the usual stride is compiled in. */
    RGB_STRIDE_2 = 6,
};

/* Across an image, all sizes count values, of which a pixel has one for each channel. */
typedef struct {
    wick_pair in, kernel, stride, pad, patch;
    wick_pair out, tiles; /* `out` is y as it is stored, in pixels */
    int batch, out_channels;
    int lead;   /* values before a patch's first pixel, which start its rows on 16 bytes */
    int stages; /* tiles that shared memory holds: 1 or 2 */
    int row_words, steps; /* forward: pairs of values under a filter's row; products of 8 pairs */
    int groups, splits;   /* filter gradient: warps across its columns, and down a tile's rows */
    wick_activation_params activation;
    const uint16_t *x;
    uint8_t *argmax;
    float *channel_sums; /* for wick_gpu_finish_sums, or NULL */
    /* For thin_norm.cuh. `out` is then never pooled. The kernel is 0 if there is no batch norm. */
    norm_operands norm;
    wick_pair windows;
    int norm_kernel;
} geometry;

typedef struct {
    int image, top, left; /* in y, before any pooling */
} tile;

/* Where a channel of a pixel lies in y as it is stored, or -1 if it is outside. */
DEVICE_FUNCTION int y_index(const geometry *g, int image, int row, int column, int out)
{
    const bool exists = row < g->out.height && column < g->out.width && out < g->out_channels;
    return exists ? ((image * g->out.height + row) * g->out.width + column) * g->out_channels + out
                  : -1;
}

template <typename T>
DEVICE_FUNCTION unsigned pair_of_ones(void)
{
    return std::is_same_v<T, __half> ? 0x3c003c00 : 0x3f803f80;
}

/* Starts to copy 16 bytes, or to fill them with zeros. */
DEVICE_FUNCTION void start_copy(void *to, const void *from, bool exists)
{
    SINCE_AMPERE("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     (unsigned)__cvta_generic_to_shared(to)),
                 "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
}

DEVICE_FUNCTION void start_copy_argmax(void *to, const uint8_t *from)
{
    SINCE_AMPERE(
        "cp.async.ca.shared.global [%0], [%1], 8;" ::"r"((unsigned)__cvta_generic_to_shared(to)),
        "l"(from)
        : "memory");
}

/* Copies a pack that need not be aligned to 16 bytes. Value k is zero unless exists(k). */
template <typename Exists>
DEVICE_FUNCTION void copy_unaligned(uint16_t *to, const uint16_t *from, Exists exists)
{
    pack<uint16_t, WIDE> values;
    UNROLLED
    for (int k = 0; k < WIDE; k++)
        values.at[k] = exists(k) ? __ldg(from + k) : 0;
    *(pack<uint16_t, WIDE> *)to = values;
}

DEVICE_FUNCTION void start_loading_patch(const geometry *g, tile t, uint16_t *patch)
{
    const int packs = g->patch.width / WIDE;
    const float inverse_packs = __fdividef(1, (float)packs);
    const int top = t.top * g->stride.height - g->pad.height;
    const int left = t.left * g->stride.width - g->pad.width - g->lead;
    for (int i = threadIdx.x; i < g->patch.height * packs; i += blockDim.x) {
        const int down = (int)(((float)i + 0.5F) * inverse_packs);
        const int row = top + down;
        const int first = left + (i - down * packs) * WIDE;
        const uint16_t *from = g->x + index_of(t.image, row, first, g->in);
        if (g->in.width % WIDE == 0) {
            const bool inside = is_inside(row, first, g->in);
            start_copy(patch + i * WIDE, inside ? from : g->x, inside);
        } else {
            copy_unaligned(patch + i * WIDE, from,
                           [&](int k) { return is_inside(row, first + k, g->in); });
        }
    }
}

/* Calls load(tile, stage), then settle(tile, stage) once the thread's own copies have arrived, and
 * then work(tile, stage) once everyone's have. */
template <typename Load, typename Settle, typename Work>
DEVICE_FUNCTION void for_each_tile(const geometry *g, Load load, Settle settle, Work work)
{
    const auto tile_of = [](pixel at) {
        return tile{(int)at.image, at.row * SIDE, at.column * SIDE};
    };
    const pixel step = pixel_at(gridDim.x, g->tiles);
    pixel at = pixel_at(blockIdx.x, g->tiles);
    load(tile_of(at), 0);
    for (int stage = 0; (int)at.image < g->batch; stage ^= g->stages - 1) {
        const pixel next = pixel_after(at, step, g->tiles);
        const bool more = (int)next.image < g->batch;
        SINCE_AMPERE("cp.async.wait_all;" ::: "memory");
        settle(tile_of(at), stage);
        __syncthreads();
        if (more && g->stages == 2)
            load(tile_of(next), 1 - stage);
        work(tile_of(at), stage);
        if (more && g->stages == 1) {
            __syncthreads();
            load(tile_of(next), 0);
        }
        at = next;
    }
    __syncthreads();
}

#endif
