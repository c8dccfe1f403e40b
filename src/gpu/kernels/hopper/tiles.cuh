/* How the Hopper kernels cut images into tiles, and stream them through shared memory.
 *
 * A tile is eight pixels wide. Its strips of eight come from several rows of several images, images
 * first. Its patch is the input that it needs, halo included, for 64 channels: one line a pixel, in
 * the same order. So each tap of the filter sees the patch as a matrix that merely starts at
 * another line, and the input is fetched once, not once for each tap. */
#ifndef WICK_GPU_KERNELS_HOPPER_TILES_CUH
#define WICK_GPU_KERNELS_HOPPER_TILES_CUH

#include "gpu/kernels/hopper/instructions.cuh"

#include "gpu/kernels/conv_kernels.h"

#include <cudaTypedefs.h>

enum {
    STRIP = 8,
    MOST_STAGES = 12,
    STAGE_BYTES = 225 * 1024, /* for all stages together; barriers and alignment take the rest */
};

typedef struct {
    int images, height, width; /* of the output */
    wick_pair kernel, pad;
    int tile_height, image_bits; /* a tile spans 1 << image_bits images */
    int across, down, count;     /* tiles */
    int pitch;                   /* bytes from one of a patch's strips to the next */
    int patch_bytes, patch_room;
    bool backwards; /* from the last tile, which the cache still holds if it was just written */
} tiling;

static inline tiling tiling_of(wick_shape output, wick_pair kernel, wick_pair pad, int tile_height,
                               int image_bits)
{
    tiling t = {(int)output.n, (int)output.h, (int)output.w, kernel, pad, tile_height, image_bits};
    t.across = (int)wick_divide_up(output.w, STRIP);
    t.down = (int)wick_divide_up(output.h, tile_height);
    t.count = t.across * t.down * (int)wick_divide_up(output.n, 1 << image_bits);
    t.pitch = (STRIP + kernel.width - 1) * LINE_BYTES;
    t.patch_bytes = (tile_height + kernel.height - 1) * t.pitch << image_bits;
    t.patch_room = (int)wick_round_up(t.patch_bytes, SWIZZLE_BYTES);
    return t;
}

/* The fewest tiles of that many strips whose patch has at most `most_bytes`. Their count is 0 if
 * there are none. */
static inline tiling best_tiling(wick_shape output, wick_pair kernel, wick_pair pad, int strips,
                                 int64_t most_bytes)
{
    tiling best = {};
    for (int bits = 0; strips >> bits >= 2; bits++) {
        const tiling t = tiling_of(output, kernel, pad, strips >> bits, bits);
        if (t.patch_room <= most_bytes && (!best.count || t.count < best.count))
            best = t;
    }
    return best;
}

typedef struct {
    int image, row, column;
} place;

DEVICE_FUNCTION place corner_of(const tiling *t, unsigned tile)
{
    tile = t->backwards ? t->count - 1 - tile : tile;
    const unsigned band = tile / t->across;
    return {(int)(band / t->down) << t->image_bits, (int)(band % t->down) * t->tile_height,
            (int)(tile % t->across) * STRIP};
}

/* From a patch's start to the line that a tap sees first. */
DEVICE_FUNCTION int tap_offset(const tiling *t, int row, int column)
{
    return (row * t->pitch << t->image_bits) + column * LINE_BYTES;
}

DEVICE_FUNCTION int4 box_corner(place corner, int channel, wick_pair pad)
{
    return {channel, corner.column - pad.width, corner.image, corner.row - pad.height};
}

/* ---- Tensor maps ---- */

/* `strides` are in bytes, and leave out the first dimension's. */
static inline wick_status encode_map(CUtensorMap *map, void *data, const cuuint64_t (&sizes)[4],
                                     const cuuint64_t (&strides)[3], const cuuint32_t (&box)[4])
{
    void *encode = NULL;
#if CUDART_VERSION >= 12050
    WICK_CUDA(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000,
                                               cudaEnableDefault));
#else
    WICK_CUDA(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &encode, cudaEnableDefault));
#endif
    const cuuint32_t steps[4] = {1, 1, 1, 1};
    const CUresult result = ((PFN_cuTensorMapEncodeTiled_v12000)encode)(
        map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, data, sizes, strides, box, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return wick_gpu_check((cudaError_t)result, "cuTensorMapEncodeTiled");
}

/* Its box has that many pixels of each of a tile's images, which lie `step` apart. */
static inline wick_status map_images(CUtensorMap *map, void *data, wick_shape shape,
                                     const tiling *t, wick_pair box, wick_pair step = {1, 1})
{
    const cuuint64_t n = shape.n, c = shape.c, h = shape.h, w = shape.w;
    return encode_map(map, data, {c, (w - 1) / step.width + 1, n, (h - 1) / step.height + 1},
                      {2 * c * step.width, 2 * c * w * h, 2 * c * w * step.height},
                      {LINE, (cuuint32_t)box.width, 1U << t->image_bits, (cuuint32_t)box.height});
}

static inline wick_pair patch_sides(const tiling *t)
{
    return {t->tile_height + t->kernel.height - 1, STRIP + t->kernel.width - 1};
}

/* ---- Rings of stages, which are filled and used in the same order ---- */

typedef struct {
    barrier full[MOST_STAGES], empty[MOST_STAGES];
} ring;

typedef struct {
    int stage, parity;
} cursor;

DEVICE_FUNCTION void ring_init(ring *r, int fillers, int using_warps)
{
    for (int i = 0; i < MOST_STAGES; i++) {
        barrier_init(&r->full[i], fillers);
        barrier_init(&r->empty[i], using_warps);
    }
    fence_async();
}

DEVICE_FUNCTION void advance(cursor *at, int stages)
{
    if (++at->stage == stages)
        *at = {0, at->parity ^ 1};
}

/* The cursor after that many stages from the start. */
DEVICE_FUNCTION cursor cursor_after(unsigned used, unsigned stages)
{
    return {(int)(used % stages), (int)(used / stages % 2)};
}

/* Waits until the stage is free. It is full again once that many bytes have reached the result. */
DEVICE_FUNCTION barrier *refill(ring *r, cursor at, int bytes)
{
    wait_for(&r->empty[at.stage], at.parity ^ 1);
    arrive_expecting(&r->full[at.stage], bytes);
    return &r->full[at.stage];
}

DEVICE_FUNCTION char *first_stage(void)
{
    extern __shared__ char dynamic[];
    return dynamic + -shared_address(dynamic) % SWIZZLE_BYTES;
}

/* The same in all of a warp, in a way that the compiler can see. */
DEVICE_FUNCTION int my_warp(void)
{
    return __shfl_sync(~0U, threadIdx.x / WARP, 0);
}

template <typename P>
static wick_status launch_with_stages(const wick_gpu *gpu, void (*kernel)(P), dim3 grid,
                                      int threads, const P &params)
{
    const int bytes = STAGE_BYTES + SWIZZLE_BYTES;
    WICK_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    kernel<<<grid, threads, bytes, gpu->queue->stream>>>(params);
    return launched();
}

/* What all three passes require. */
static inline bool suits_hopper(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    const wick_window *w = &conv->window;
    const int64_t most = wick_max(wick_shape_count(wick_conv_x_shape(conv)),
                                  wick_shape_count(wick_conv_y_shape(conv)));
    /* A 1x1 filter's stride only picks pixels. Its data gradient must leave the others as they are.
     */
    wick_conv_desc unstrided = *conv;
    unstrided.window.stride = {1, 1};
    const bool picks =
        wick_conv_is_matmul(&unstrided) &&
        (conv->pass == WICK_FORWARD || (conv->epilogue.accumulate && !wick_conv_is_fused(conv)));
    return gpu->capability == 90 && conv->types.x != WICK_FLOAT32 && conv->groups == 1 &&
           conv->channels % WIDE == 0 && conv->out_channels % WIDE == 0 &&
           (wick_pair_is(w->stride, 1) || picks) && wick_pair_is(w->dilation, 1) &&
           most <= INT32_MAX;
}

#endif
