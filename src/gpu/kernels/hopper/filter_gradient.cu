/* The filter gradient of a 3x3 convolution on Hopper. A block owns 64 x 64 channels of the filter
 * and a share of the tiles. Each of its three warpgroups sums one row of taps, as one product of dy
 * with the patch of x: the row's three taps are the same lines, one pixel apart. After max pooling,
 * dy is mostly zeros, and the product is a sparse one. */
#include "gpu/kernels/hopper/unpool.cuh"
#include "gpu/kernels/partials.cuh"

enum {
    SIDE = 3,
    SUMS = SIDE * LINE / 2,
    BLOCK = (SIDE + 1) * WARPGROUP,
    STRIPS = 16,
    LEAST_STAGES = 4,
    /* A sparse product takes one row of four images. */
    SPARSE_IMAGE_BITS = 2,
    SPARSE_HEIGHT = 8,
    WINDOW_ROW_BYTES = STRIP / 2 * LINE_BYTES << SPARSE_IMAGE_BITS,
    /* A stage has the patch of x, and then a tile of dy, or a pooled one and its argmax. */
    DY_BYTES = STRIPS * STRIP * LINE_BYTES,
    POOLED_BYTES = SPARSE_HEIGHT / 2 * WINDOW_ROW_BYTES,
};
static_assert(2 * POOLED_BYTES == DY_BYTES);

typedef struct {
    CUtensorMap x, dy, argmax;
    tiling tiles;
    int channels, out_channels, stages;
    float *partials, *bias_partials;
} filter_pass;

DEVICE_FUNCTION char *stage_at(const filter_pass *p, cursor at)
{
    return first_stage() + at.stage * (DY_BYTES + p->tiles.patch_room);
}

/* dy comes last for compute-sanitizer, which takes the overlapping taps for a larger operand. */
DEVICE_FUNCTION char *dy_at(const filter_pass *p, cursor at)
{
    return stage_at(p, at) + p->tiles.patch_room;
}

/* A grid's x counts input channels, its y output channels, and its z shares of the tiles. */
#define FOR_EACH_TILE(tile, at, p)                                                                 \
    cursor at = {};                                                                                \
    for (int tile = blockIdx.z; tile < (p)->tiles.count;                                           \
         tile += gridDim.z, advance(&at, (p)->stages))

template <bool UNPOOL>
DEVICE_FUNCTION void fetch_tiles(const filter_pass *p, ring *stages)
{
    const tiling *t = &p->tiles;
    const int out_channel = blockIdx.y * LINE;
    FOR_EACH_TILE (tile, at, p) {
        const place corner = corner_of(t, tile);
        const place pooled = {corner.image, corner.row / 2, corner.column / 2};
        const unsigned x = shared_address(stage_at(p, at));
        const unsigned dy = shared_address(dy_at(p, at));
        barrier *full = refill(stages, at, DY_BYTES + t->patch_bytes);
        copy_box(x, &p->x, box_corner(corner, blockIdx.x * LINE, t->pad), full);
        copy_box(dy, &p->dy, box_corner(UNPOOL ? pooled : corner, out_channel, {}), full);
        if (UNPOOL)
            copy_box(dy + POOLED_BYTES, &p->argmax, box_corner(pooled, out_channel / 2, {}), full);
    }
}

DEVICE_FUNCTION operand taps_of(const tiling *t, const char *stage, int tap_row)
{
    return operand_at(shared_address(stage) + tap_offset(t, tap_row, 0), t->pitch, LINE_BYTES);
}

template <typename T>
DEVICE_FUNCTION void sum_dense(const filter_pass *p, ring *stages, int tap_row, float (&sums)[SUMS])
{
    barrier *in_use = NULL;
    FOR_EACH_TILE (tile, at, p) {
        const operand dy = operand_at(shared_address(dy_at(p, at)), SWIZZLE_BYTES);
        const operand x = taps_of(&p->tiles, stage_at(p, at), tap_row);
        wait_for(&stages->full[at.stage], at.parity);
        begin_products();
        UNROLLED
        for (int strip = 0; strip < STRIPS; strip += STEP / STRIP)
            multiply<T, true, true>(sums, moved(dy, strip * SWIZZLE_BYTES),
                                    moved(x, strip * p->tiles.pitch));
        end_products<1>();
        if (in_use)
            arrive_as_warp(in_use);
        in_use = &stages->empty[at.stage];
    }
}

template <typename T>
DEVICE_FUNCTION void add_to_bias(const sparse_rows *dy, float (&bias)[2])
{
    UNROLLED
    for (int i = 0; i < 4; i++) {
        float values[2];
        split((const T *)NULL, dy->rows[0][i] | dy->rows[1][i], values);
        bias[i % 2] += values[0] + values[1];
    }
}

DEVICE_FUNCTION void store_bias_partial(const filter_pass *p, const float (&bias)[2])
{
    UNROLLED
    for (int i = 0; i < 2; i++) {
        const int out_channel = blockIdx.y * LINE + sparse_channel() + i;
        float sum = bias[i] + __shfl_xor_sync(~0U, bias[i], 1);
        sum += __shfl_xor_sync(~0U, sum, 2);
        if (threadIdx.x % 4 < 2 && out_channel < p->out_channels)
            p->bias_partials[(2 * blockIdx.z + threadIdx.x % 4) * p->out_channels + out_channel] =
                sum;
    }
}

/* While one warpgroup gathers its next operand, the other two keep the tensor cores busy. */
template <typename T>
DEVICE_FUNCTION void sum_sparse(const filter_pass *p, ring *stages, int tap_row,
                                float (&sums)[SUMS])
{
    const bool sums_bias = p->bias_partials && blockIdx.x == 0 && tap_row == 0;
    float bias[2] = {};
    FOR_EACH_TILE (tile, at, p) {
        const operand x = taps_of(&p->tiles, stage_at(p, at), tap_row);
        wait_for(&stages->full[at.stage], at.parity);
#pragma unroll 1
        for (int row = 0; row < SPARSE_HEIGHT; row += 2) {
            const char *pooled = dy_at(p, at) + row / 2 * WINDOW_ROW_BYTES;
            const sparse_rows dy = sparse_rows_at(pooled, pooled + POOLED_BYTES);
            if (sums_bias)
                add_to_bias<T>(&dy, bias);
            begin_products();
            UNROLLED
            for (int i = 0; i < 2; i++)
                multiply_sparse<T>(sums, dy.rows[i], dy.positions,
                                   moved(x, tap_offset(&p->tiles, row + i, 0)));
            end_products<0>();
        }
        arrive_as_warp(&stages->empty[at.stage]);
    }
    if (sums_bias)
        store_bias_partial(p, bias);
}

template <bool UNPOOL>
DEVICE_FUNCTION void store_partial(const filter_pass *p, int tap_row, const float (&sums)[SUMS])
{
    UNROLLED
    for (int i = 0; i < SUMS; i += 2) {
        const int row = UNPOOL ? sparse_channel() + i / 2 % 2 : sum_row() + i / 2 % 2 * 8;
        const int out_channel = blockIdx.y * LINE + row;
        const int channel = blockIdx.x * LINE + sum_column() + i / 4 * 8 % LINE;
        const int tap = tap_row * SIDE + i / 4 * 8 / LINE;
        const int filter = blockIdx.z * p->out_channels + out_channel;
        if (out_channel < p->out_channels && channel < p->channels)
            *(float2 *)&p->partials[(filter * SIDE * SIDE + tap) * p->channels + channel] = {
                sums[i], sums[i + 1]};
    }
}

template <typename T, bool UNPOOL>
static __global__
__launch_bounds__(BLOCK, 1) void hopper_filter_kernel(const __grid_constant__ filter_pass p)
{
    __shared__ ring stages;
    if (threadIdx.x == 0)
        ring_init(&stages, 1, SIDE * GROUP_WARPS);
    __syncthreads();
    const int tap_row = my_warp() / GROUP_WARPS;
    if (tap_row < SIDE) {
        grow_to<152>();
        float sums[SUMS] = {};
        pin(sums);
        if constexpr (UNPOOL)
            sum_sparse<T>(&p, &stages, tap_row, sums);
        else
            sum_dense<T>(&p, &stages, tap_row, sums);
        wait_for_products(sums);
        store_partial<UNPOOL>(&p, tap_row, sums);
    } else {
        shrink_to<56>();
        if (threadIdx.x % WARPGROUP == 0)
            fetch_tiles<UNPOOL>(&p, &stages);
    }
}

/* ---- Launching ---- */

static tiling tiles_of(const wick_conv_desc *conv)
{
    const wick_shape y = wick_conv_y_shape(conv);
    const wick_window *w = &conv->window;
    if (conv->prologue.unpool)
        return tiling_of(y, w->kernel, w->pad, SPARSE_HEIGHT, SPARSE_IMAGE_BITS);
    return best_tiling(y, w->kernel, w->pad, STRIPS, STAGE_BYTES / LEAST_STAGES - DY_BYTES);
}

static dim3 grid_of(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    const int64_t x = wick_divide_up(conv->channels, LINE);
    const int64_t y = wick_divide_up(conv->out_channels, LINE);
    const int64_t shares = wick_min(gpu->processors / (x * y), tiles_of(conv).count);
    return dim3((unsigned)x, (unsigned)y, (unsigned)shares);
}

int64_t wick_gpu_hopper_filter_scratch(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    if (!suits_hopper(gpu, conv) || !wick_pair_is(conv->window.kernel, SIDE) ||
        grid_of(gpu, conv).z == 0)
        return -1;
    const int64_t partial = wick_shape_count(wick_conv_filter_shape(conv)) + 2 * conv->out_channels;
    return grid_of(gpu, conv).z * partial * sizeof(float);
}

static wick_status map_operands(filter_pass *p, const wick_conv_desc *conv, const wick_buffer *at)
{
    const tiling *t = &p->tiles;
    WICK_TRY(map_images(&p->x, at[WICK_SLOT_X].data, wick_conv_x_shape(conv), t, patch_sides(t)));
    wick_shape y = wick_conv_stored_y_shape(conv);
    if (!conv->prologue.unpool)
        return map_images(&p->dy, at[WICK_SLOT_Y].data, y, t, {t->tile_height, STRIP});
    const wick_pair windows = {t->tile_height / 2, STRIP / 2};
    WICK_TRY(map_images(&p->dy, at[WICK_SLOT_Y].data, y, t, windows));
    y.c /= 2; /* two bytes pass for a value */
    return map_images(&p->argmax, at[WICK_SLOT_ARGMAX].data, y, t, windows);
}

wick_status wick_gpu_hopper_filter_gradient(wick_gpu *gpu, const wick_conv_desc *conv,
                                            const wick_conv_buffers *operands, void *scratch)
{
    const dim3 grid = grid_of(gpu, conv);
    filter_pass p = {};
    p.tiles = tiles_of(conv);
    p.tiles.backwards = true;
    p.channels = (int)conv->channels;
    p.out_channels = (int)conv->out_channels;
    p.stages = STAGE_BYTES / (DY_BYTES + p.tiles.patch_room);
    p.partials = (float *)scratch;
    if (conv->epilogue.bias_gradient)
        p.bias_partials = p.partials + grid.z * wick_shape_count(wick_conv_filter_shape(conv));
    WICK_TRY(map_operands(&p, conv, operands->at));
    static void (*const kernels[2][2])(filter_pass) = {
        {hopper_filter_kernel<__nv_bfloat16, false>, hopper_filter_kernel<__nv_bfloat16, true>},
        {hopper_filter_kernel<__half, false>, hopper_filter_kernel<__half, true>}};
    WICK_TRY(launch_with_stages(gpu, kernels[conv->types.x == WICK_FLOAT16][conv->prologue.unpool],
                                grid, BLOCK, p));
    if (p.bias_partials)
        WICK_TRY(wick_gpu_finish_sums(gpu, conv, operands, p.bias_partials, (int)grid.z));
    return sum_partials(gpu, p.partials, (int)grid.z, conv->epilogue.accumulate,
                        &operands->at[WICK_SLOT_FILTER]);
}
