/* The forward pass and the data gradient on Hopper, as an implicit matrix product.
 *
 * A block owns 64 channels of the result, and walks through tiles of 256 pixels. The filter is the
 * product's left operand and the pixels are its right one: that is the only order in which shared
 * memory keeps up with the tensor cores on as few as 64 channels. Two warps fetch patches and taps.
 * Two warpgroups take turns, one multiplying while the other runs its epilogue. The data gradient
 * is the same sum, with the taps in reverse and each one transposed. */
#include "gpu/kernels/hopper/epilogue.cuh"
#include "gpu/kernels/hopper/unpool.cuh"

#include <utility>

enum {
    TAP_BYTES = LINE * LINE_BYTES,
    SUMS = TILE_PIXELS / 2,
    MULTIPLYING = 2 * WARPGROUP, /* threads */
    BLOCK = MULTIPLYING + WARPGROUP,
    FIRST_FOR_PATCHES = BLOCK - SPREADING_WARPS * WARP,
    LEAST_PATCHES = 3, /* one being fetched, one multiplied, and one lent to an epilogue */
    LEAST_TAPS = 5,
};

/* A pointwise op may add up two convolutions. */
typedef struct {
    CUtensorMap input, filter;
    const void *bias;
    int start; /* in the depth, on a whole line */
} term;

typedef struct {
    term terms[2];
    tiling tiles;
    int depth; /* the inputs' channels */
    int patch_stages, tap_stages;
    pooled_gradient pooled; /* instead of `input`, if its dy is not NULL */
    epilogue then;
} pass;

typedef struct {
    ring patches, taps;
    barrier turn[2];
} barriers;

DEVICE_FUNCTION char *patch_at(const pass *p, int stage)
{
    return first_stage() + p->tap_stages * TAP_BYTES + stage * p->tiles.patch_room;
}

DEVICE_FUNCTION unsigned tap_at(int stage)
{
    return shared_address(first_stage()) + stage * TAP_BYTES;
}

static __host__ __device__ int patches_in_tile(const pass *p)
{
    return (p->depth + LINE - 1) / LINE;
}

static __host__ __device__ int taps_in_filter(const pass *p)
{
    return p->tiles.kernel.height * p->tiles.kernel.width;
}

DEVICE_FUNCTION const term *term_at(const pass *p, int channel)
{
    return &p->terms[channel >= p->terms[1].start];
}

/* A grid's x counts the result's channels, and its y shares of the tiles. */
DEVICE_FUNCTION void fetch_patches(const pass *p, ring *patches)
{
    const tiling *t = &p->tiles;
    cursor at = {};
    for (int tile = blockIdx.y; tile < t->count; tile += gridDim.y) {
        const place corner = corner_of(t, tile);
        for (int channel = 0; channel < p->depth; channel += LINE, advance(&at, p->patch_stages)) {
            const term *from = term_at(p, channel);
            copy_box(shared_address(patch_at(p, at.stage)), &from->input,
                     box_corner(corner, channel - from->start, t->pad),
                     refill(patches, at, t->patch_bytes));
        }
    }
}

DEVICE_FUNCTION void spread_patches(const pass *p, ring *patches)
{
    cursor at = {};
    for (int tile = blockIdx.y; tile < p->tiles.count; tile += gridDim.y) {
        const place corner = corner_of(&p->tiles, tile);
        for (int channel = 0; channel < p->depth; channel += LINE, advance(&at, p->patch_stages)) {
            spread_patch(&p->tiles, &p->pooled, corner, channel, patch_at(p, at.stage),
                         &patches->empty[at.stage], at.parity ^ 1);
            arrive_as_warp(&patches->full[at.stage]);
        }
    }
}

template <bool GRADIENT>
DEVICE_FUNCTION void fetch_taps(const pass *p, ring *taps)
{
    const int count = taps_in_filter(p);
    const int own = blockIdx.x * LINE;
    /* If the ring holds whole filters, every lap after the first finds its taps still there. */
    const bool stays = p->tap_stages % (count * patches_in_tile(p)) == 0;
    bool there = false;
    cursor at = {};
    for (int tile = blockIdx.y; tile < p->tiles.count; tile += gridDim.y)
        for (int channel = 0; channel < p->depth; channel += LINE)
            for (int tap = 0; tap < count; tap++, advance(&at, p->tap_stages)) {
                there |= stays && at.parity;
                barrier *full = refill(taps, at, there ? 0 : TAP_BYTES);
                const term *from = term_at(p, channel);
                const int first = channel - from->start;
                const int4 corner =
                    GRADIENT ? int4{own, count - 1 - tap, first, 0} : int4{first, tap, own, 0};
                if (!there)
                    copy_box(tap_at(at.stage), &from->filter, corner, full);
            }
}

template <typename T>
DEVICE_FUNCTION void start_from_bias(const pass *p, float (&sums)[SUMS])
{
    const int channel = blockIdx.x * LINE + sum_row();
    float bias[2] = {};
    UNROLLED
    for (int i = 0; i < 4; i++)
        if (p->terms[i / 2].bias && channel + i % 2 * 8 < p->then.packs * WIDE)
            bias[i % 2] += (float)((const T *)p->terms[i / 2].bias)[channel + i % 2 * 8];
    UNROLLED
    for (int i = 0; i < SUMS; i++)
        sums[i] = bias[i / 2 % 2];
    pin(sums);
}

template <typename T, bool GRADIENT, int CHANNELS>
DEVICE_FUNCTION void multiply_tap(float (&sums)[SUMS], operand filter, operand pixels)
{
    begin_products();
    UNROLLED
    for (int k = 0; k < CHANNELS; k += STEP)
        multiply<T, GRADIENT, false>(sums, moved(filter, k * (GRADIENT ? LINE_BYTES : 2)),
                                     moved(pixels, 2 * k));
    end_products<1>();
}

/* Multiplies the block's nth tile. Returns the stage of its last patch, which it has not freed. */
template <typename T, bool GRADIENT>
DEVICE_FUNCTION int multiply_tile(const pass *p, barriers *b, unsigned nth, float (&sums)[SUMS])
{
    const tiling *t = &p->tiles;
    cursor patch = cursor_after(nth * patches_in_tile(p), p->patch_stages);
    cursor tap = cursor_after(nth * patches_in_tile(p) * taps_in_filter(p), p->tap_stages);
    /* A stage is freed one batch of products late, so that the tensor cores never run dry. */
    int last_patch = -1;
    int last_tap = -1;
    wait_for(&b->turn[nth % 2], (nth + 3) / 2 % 2);
    for (int left = p->depth; left > 0; left -= LINE, advance(&patch, p->patch_stages)) {
        const operand whole = operand_at(shared_address(patch_at(p, patch.stage)), t->pitch);
        wait_for(&b->patches.full[patch.stage], patch.parity);
        for (int r = 0; r < t->kernel.height; r++)
            for (int s = 0; s < t->kernel.width; s++, advance(&tap, p->tap_stages)) {
                const operand pixels = moved(whole, tap_offset(t, r, s));
                const operand filter = operand_at(tap_at(tap.stage), SWIZZLE_BYTES);
                wait_for(&b->taps.full[tap.stage], tap.parity);
                if (left > LINE / 2)
                    multiply_tap<T, GRADIENT, LINE>(sums, filter, pixels);
                else
                    multiply_tap<T, GRADIENT, LINE / 2>(sums, filter, pixels);
                if (last_tap >= 0)
                    arrive_as_warp(&b->taps.empty[last_tap]);
                if (last_patch >= 0 && last_patch != patch.stage)
                    arrive_as_warp(&b->patches.empty[last_patch]);
                last_tap = tap.stage;
                last_patch = patch.stage;
            }
    }
    arrive_as_warp(&b->turn[(nth + 1) % 2]);
    wait_for_products(sums);
    arrive_as_warp(&b->taps.empty[last_tap]);
    return last_patch;
}

/* Rounds the sums, and lays them out with a line for each pixel. */
template <typename T>
DEVICE_FUNCTION void stage_tile(const float (&sums)[SUMS], char *tile)
{
    const int lane = threadIdx.x % WARP;
    const int pack_in_line = threadIdx.x % WARPGROUP / WARP * 2 + lane / 8 % 2;
    const unsigned row = shared_address(tile) + swizzled(lane / 16 * 8 + lane % 8, pack_in_line);
    const T *type = NULL;
    UNROLLED
    for (int i = 0; i < SUMS; i += 8)
        store_transposed(row + 2 * i * LINE_BYTES,
                         {word_of(type, &sums[i]), word_of(type, &sums[i + 2]),
                          word_of(type, &sums[i + 4]), word_of(type, &sums[i + 6])});
}

template <typename T, bool GRADIENT, bool ANY>
DEVICE_FUNCTION void compute_tiles(const pass *p, barriers *b, int warpgroup)
{
    channel_state<T> mine = first_state<T>(&p->then);
    for (unsigned nth = warpgroup; blockIdx.y + nth * gridDim.y < p->tiles.count; nth += 2) {
        const place corner = corner_of(&p->tiles, blockIdx.y + nth * gridDim.y);
        prefetch_operands<GRADIENT>(&p->tiles, &p->then, corner);
        float sums[SUMS];
        start_from_bias<T>(p, sums);
        const int stage = multiply_tile<T, GRADIENT>(p, b, nth, sums);
        sync_threads(1 + warpgroup, WARPGROUP);
        stage_tile<T>(sums, patch_at(p, stage));
        fence_async(); /* here, since later it would wait for the epilogue's stores */
        sync_threads(1 + warpgroup, WARPGROUP);
        finish_tile<T, GRADIENT, ANY>(&p->tiles, &p->then, corner, patch_at(p, stage), &mine);
        arrive_as_warp(&b->patches.empty[stage]);
    }
    if (p->then.partials)
        store_partial(&p->then, &mine, (float *)first_stage(), MULTIPLYING);
}

template <typename T, bool GRADIENT, bool ANY>
static __global__ __launch_bounds__(BLOCK, 1) void hopper_kernel(const __grid_constant__ pass p)
{
    __shared__ barriers b;
    if (threadIdx.x == 0) {
        barrier_init(&b.turn[0], GROUP_WARPS);
        barrier_init(&b.turn[1], GROUP_WARPS);
        ring_init(&b.patches, p.pooled.dy ? SPREADING_WARPS : 1, GROUP_WARPS);
        ring_init(&b.taps, 1, GROUP_WARPS);
    }
    __syncthreads();
    const int warpgroup = my_warp() / GROUP_WARPS;
    if (warpgroup < 2) {
        grow_to<208>();
        compute_tiles<T, GRADIENT, ANY>(&p, &b, warpgroup);
    } else {
        shrink_to<88>();
        if (threadIdx.x == MULTIPLYING)
            fetch_taps<GRADIENT>(&p, &b.taps);
        else if (GRADIENT && p.pooled.dy && threadIdx.x >= FIRST_FOR_PATCHES)
            spread_patches(&p, &b.patches);
        else if (threadIdx.x == FIRST_FOR_PATCHES)
            fetch_patches(&p, &b.patches);
    }
}

/* ---- Launching ---- */

/* The input's shape, or the result's. A 1x1 convolution may see all pixels as one column of strips,
 * which wastes none. */
static wick_shape shape_of(const wick_conv_desc *conv, bool result)
{
    const wick_shape shape =
        result == (conv->pass == WICK_FORWARD) ? wick_conv_y_shape(conv) : wick_conv_x_shape(conv);
    const int64_t pixels = wick_shape_rows(shape);
    if (wick_conv_is_matmul(conv) && !conv->epilogue.pool && pixels % STRIP == 0)
        return wick_shape_images(1, shape.c, pixels / STRIP, STRIP);
    return shape;
}

/* The forward pass strides through its input, and the data gradient through its result. */
static wick_pair stride_in(const wick_conv_desc *conv, wick_conv_pass pass)
{
    return conv->pass == pass ? conv->window.stride : wick_pair{1, 1};
}

static tiling tiles_of(const wick_conv_desc *conv)
{
    const wick_pair kernel = conv->window.kernel;
    wick_pair pad = conv->window.pad;
    if (conv->pass == WICK_DATA_GRADIENT)
        pad = {kernel.height - 1 - pad.height, kernel.width - 1 - pad.width};
    wick_shape made = shape_of(conv, true);
    made.h = wick_divide_up(made.h, stride_in(conv, WICK_DATA_GRADIENT).height);
    made.w = wick_divide_up(made.w, stride_in(conv, WICK_DATA_GRADIENT).width);
    return best_tiling(made, kernel, pad, TILE_STRIPS,
                       (STAGE_BYTES - LEAST_TAPS * TAP_BYTES) / LEAST_PATCHES);
}

static dim3 grid_of(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    const int64_t across = wick_divide_up(shape_of(conv, true).c, LINE);
    const int64_t shares = wick_min(gpu->processors / across, tiles_of(conv).count);
    return dim3((unsigned)across, (unsigned)shares);
}

static bool has_sums(const wick_conv_desc *conv)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    return e->statistics || e->norm_sums || e->bias_gradient;
}

int64_t wick_gpu_hopper_scratch(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    if (!suits_hopper(gpu, conv) || grid_of(gpu, conv).y == 0)
        return -1;
    return has_sums(conv) ? grid_of(gpu, conv).y * 2 * shape_of(conv, true).c * sizeof(float) : 0;
}

static epilogue epilogue_of(const wick_conv_desc *conv, const wick_conv_buffers *operands,
                            void *scratch)
{
    const int64_t channels = shape_of(conv, true).c;
    epilogue e = {};
    e.result = operands->at[wick_conv_result_slot(conv)].data;
    e.argmax = wick_used_data(conv, operands, WICK_SLOT_ARGMAX);
    e.addend =
        conv->epilogue.accumulate ? e.result : wick_used_data(conv, operands, WICK_SLOT_RESIDUAL);
    e.saved = wick_used_data(conv, operands, WICK_SLOT_SAVED);
    e.mask = (uint8_t *)wick_used_data(conv, operands, WICK_SLOT_MASK);
    if (conv->epilogue.norm_sums) {
        e.norm.mean = operands->at[WICK_SLOT_X_STATISTICS].data;
        e.norm.rstd = (const float *)e.norm.mean + channels;
        e.norm.scale = operands->at[WICK_SLOT_SCALE].data;
        e.norm.shift = operands->at[WICK_SLOT_SHIFT].data;
    }
    e.partials = has_sums(conv) ? (float *)scratch : NULL;
    e.packs = (int)(channels / WIDE);
    const wick_shape kept =
        conv->epilogue.pool ? wick_conv_stored_y_shape(conv) : shape_of(conv, true);
    const wick_pair step = stride_in(conv, WICK_DATA_GRADIENT);
    e.pitch = {(int)(kept.h * kept.w) * e.packs, (int)kept.w * step.height * e.packs,
               step.width * e.packs};
    e.activation = {conv->epilogue.activation, conv->epilogue.slope};
    e.relu = conv->epilogue.activation == WICK_RELU;
    e.pool = conv->epilogue.pool;
    return e;
}

/* Shares out shared memory, so that both rings reach about equally far ahead. */
static void count_stages(pass *p)
{
    const int whole_filter = taps_in_filter(p) * patches_in_tile(p);
    const int fitting = STAGE_BYTES / (p->tiles.patch_room + taps_in_filter(p) * TAP_BYTES);
    const int beside_filter = (STAGE_BYTES - whole_filter * TAP_BYTES) / p->tiles.patch_room;
    p->patch_stages = (int)wick_max(wick_max(fitting, beside_filter), LEAST_PATCHES);
    p->tap_stages = (int)wick_min((STAGE_BYTES - p->patch_stages * p->tiles.patch_room) / TAP_BYTES,
                                  MOST_STAGES);
    if (whole_filter <= p->tap_stages)
        p->tap_stages -= p->tap_stages % whole_filter;
}

template <typename T>
static auto kernel_for(const wick_conv_desc *conv) -> void (*)(pass)
{
    if (conv->pass == WICK_FORWARD)
        return hopper_kernel<T, false, false>;
    return conv->epilogue.activation > WICK_RELU ? hopper_kernel<T, true, true>
                                                 : hopper_kernel<T, true, false>;
}

/* Appends a term to the sum. */
static wick_status add_term(pass *p, const wick_conv_desc *conv, void *input, void *filter,
                            const void *bias)
{
    term *added = &p->terms[p->depth > 0];
    added->bias = bias;
    added->start = (int)wick_round_up(p->depth, LINE);
    p->depth = added->start + (int)shape_of(conv, false).c;
    if (!conv->prologue.unpool)
        WICK_TRY(map_images(&added->input, input, shape_of(conv, false), &p->tiles,
                            patch_sides(&p->tiles), stride_in(conv, WICK_FORWARD)));
    const cuuint64_t c = conv->channels, taps = taps_in_filter(p), k = conv->out_channels;
    return encode_map(&added->filter, filter, {c, taps, k, 1},
                      {2 * c, 2 * c * taps, 2 * c * taps * k}, {LINE, 1, LINE, 1});
}

/* It has no terms yet. */
static pass pass_of(const wick_conv_desc *conv, const wick_conv_buffers *operands, void *scratch)
{
    pass p = {};
    p.terms[1].start = INT32_MAX;
    p.tiles = tiles_of(conv);
    p.tiles.backwards = has_sums(conv); /* batch norm comes before and after, going forwards */
    p.then = epilogue_of(conv, operands, scratch);
    return p;
}

static wick_status launch(wick_gpu *gpu, const wick_conv_desc *conv,
                          const wick_conv_buffers *operands, pass *p)
{
    count_stages(p);
    const auto kernel =
        conv->types.x == WICK_FLOAT16 ? kernel_for<__half>(conv) : kernel_for<__nv_bfloat16>(conv);
    const dim3 grid = grid_of(gpu, conv);
    WICK_TRY(launch_with_stages(gpu, kernel, grid, BLOCK, *p));
    return has_sums(conv) ? wick_gpu_finish_sums(gpu, conv, operands, p->then.partials, (int)grid.y)
                          : WICK_OK;
}

wick_status wick_gpu_hopper_conv(wick_gpu *gpu, const wick_conv_desc *conv,
                                 const wick_conv_buffers *operands, void *scratch)
{
    pass p = pass_of(conv, operands, scratch);
    void *input = operands->at[conv->pass == WICK_DATA_GRADIENT ? WICK_SLOT_Y : WICK_SLOT_X].data;
    const wick_shape y = wick_conv_stored_y_shape(conv);
    if (conv->prologue.unpool)
        p.pooled = {(const packed *)input, (const uint2 *)operands->at[WICK_SLOT_ARGMAX].data,
                    (int)y.c / WIDE, (int)y.h, (int)y.w};
    WICK_TRY(add_term(&p, conv, input, operands->at[WICK_SLOT_FILTER].data,
                      wick_used_data(conv, operands, WICK_SLOT_BIAS)));
    return launch(gpu, conv, operands, &p);
}

/* ---- The ops of ops/pointwise.h ---- */

/* The term whose operands start at that slot. */
static wick_conv_desc describe_term(wick_conv_pass pass, const wick_call *call, int slot)
{
    const wick_buffer *input = &call->in[slot];
    const wick_shape result = call->out[0].shape;
    wick_conv_desc conv = {pass, result.n, input->shape.c, result.h, result.w, result.c, 1};
    if (pass == WICK_DATA_GRADIENT)
        std::swap(conv.channels, conv.out_channels);
    conv.window = {{1, 1}, {1, 1}, {0, 0}, {1, 1}};
    conv.types = {input->type, input->type, input->type};
    conv.epilogue.activation = ((const wick_activation_params *)call->params)->kind;
    conv.epilogue.bias_gradient = pass == WICK_DATA_GRADIENT && call->out[1].data;
    return conv;
}

bool wick_gpu_hopper_takes_pointwise(const wick_gpu *gpu, wick_conv_pass pass,
                                     const wick_call *call)
{
    const wick_conv_desc conv = describe_term(pass, call, 0);
    const wick_buffer *x2 = &call->in[WICK_POINTWISE_X2];
    const int64_t depth = call->in[0].shape.c + (x2->data ? x2->shape.c : 0);
    return conv.epilogue.activation <= WICK_RELU && depth >= LINE &&
           call->out[0].shape.c % LINE == 0 &&
           wick_shape_rows(x2->shape) * x2->shape.c <= INT32_MAX &&
           wick_gpu_hopper_scratch(gpu, &conv) >= 0;
}

wick_status wick_gpu_hopper_pointwise(wick_gpu *gpu, wick_conv_pass pass, const wick_call *call)
{
    const wick_buffer *in = call->in;
    const wick_conv_desc conv = describe_term(pass, call, 0);
    wick_conv_buffers operands = {};
    operands.at[wick_conv_result_slot(&conv)] = call->out[0];
    operands.at[WICK_SLOT_SHIFT_GRADIENT] = call->out[1];
    auto p = pass_of(&conv, &operands, gpu->queue->sums.partials);
    p.then.addend = in[WICK_POINTWISE_ADDEND].data;
    p.then.strided_width = wick_pointwise_strided_width(call);
    p.then.mask = (uint8_t *)(pass == WICK_FORWARD ? call->out[1] : in[WICK_POINTWISE_MASK]).data;
    for (int slot = 0; slot <= WICK_POINTWISE_X2 && in[slot].data; slot += WICK_POINTWISE_X2) {
        const wick_conv_desc part = describe_term(pass, call, slot);
        WICK_TRY(add_term(&p, &part, in[slot].data, in[slot + WICK_POINTWISE_FILTER].data,
                          in[slot + WICK_POINTWISE_BIAS].data));
    }
    return launch(gpu, &conv, &operands, &p);
}
