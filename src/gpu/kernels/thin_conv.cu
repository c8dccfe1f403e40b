/* Implicit GEMM on the tensor cores, for a first layer. cuDNN wants eight input channels, so it
 * pads a picture's three in a copy and multiplies mostly zeros. Here the tensor cores are fed from
 * a patch of picture in shared memory, so that the only large transfer is y itself. Pooled on the
 * way out, even that is small. */
#include "gpu/kernels/partials.cuh"
#include "gpu/kernels/thin_forward.cuh"
#include "gpu/kernels/thin_gradient.cuh"

#include "gpu/kernels/conv_kernels.h"

enum { MOST_CHANNELS = 4 };

static int64_t shared_bytes_of(const geometry *g, wick_conv_pass pass)
{
    return pass == WICK_FORWARD ? forward_shared_bytes(g) : gradient_shared_bytes(g);
}

static geometry geometry_of(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    const wick_window *window = &conv->window;
    const wick_shape y = wick_conv_y_shape(conv);
    const wick_shape stored_y = wick_conv_stored_y_shape(conv);
    const auto in_values = [&](wick_pair pixels) {
        return wick_pair{pixels.height, pixels.width * (int)conv->channels};
    };
    geometry g = {};
    g.in = in_values({(int)conv->height, (int)conv->width});
    g.kernel = in_values(window->kernel);
    g.stride = in_values(window->stride);
    g.pad = in_values(window->pad);
    g.lead = (int)wick_round_up(g.pad.width, WIDE) - g.pad.width;
    /* Reading by words may pass the last window by two values. */
    g.patch = {(SIDE - 1) * g.stride.height + g.kernel.height,
               (int)wick_round_up(g.lead + (SIDE - 1) * g.stride.width + g.kernel.width + 2, WIDE)};
    g.out = {(int)stored_y.h, (int)stored_y.w};
    if (conv->prologue.norm_gradient) {
        g.norm_kernel = conv->prologue.unpool ? conv->pool.kernel.height : 1;
        g.windows = g.out;
        g.out = {(int)y.h, (int)y.w};
    }
    g.tiles = {(int)wick_divide_up(y.h, SIDE), (int)wick_divide_up(y.w, SIDE)};
    g.batch = (int)conv->batch;
    g.out_channels = (int)conv->out_channels;
    g.row_words = (int)wick_divide_up(g.lead % 2 + g.kernel.width, 2);
    g.steps = (int)wick_divide_up(g.kernel.height * g.row_words, 8);
    const int columns = g.kernel.height * g.kernel.width + conv->epilogue.bias_gradient;
    g.groups = (int)wick_divide_up(columns, WARP_COLUMNS);
    for (g.splits = 8; g.splits > 1 && g.groups * g.splits > MOST_WARPS - 2;)
        g.splits /= 2;
    g.activation = {conv->epilogue.activation, conv->epilogue.slope};
    g.stages = 2;
    if (shared_bytes_of(&g, conv->pass) > gpu->shared_bytes)
        g.stages = 1;
    return g;
}

/* Blocks stay for many tiles, since each starts by loading the filter or ends by writing a sum. */
static dim3 grid_of(const wick_gpu *gpu, const geometry *g, wick_conv_pass pass)
{
    const int parts = (int)wick_divide_up(g->out_channels, OUTS);
    const int resident = pass == WICK_FORWARD || g->groups <= MOST_WARPS - 2 ? 2 : 1;
    const int tiles = g->batch * g->tiles.height * g->tiles.width;
    return dim3((unsigned)wick_min(tiles, wick_max(resident * gpu->processors / parts, 1)), parts);
}

/* A later GPU also runs code that was compiled for Turing, in which these kernels only trap. */
static bool is_compiled_since_ampere(void)
{
    cudaFuncAttributes kernel = {};
    return wick_gpu_check(cudaFuncGetAttributes(&kernel, forward_kernel<__half, NOTHING_MORE>),
                          "cudaFuncGetAttributes") == WICK_OK &&
           kernel.ptxVersion >= 80;
}

static bool is_ragged(const wick_conv_desc *conv)
{
    return conv->out_channels % WIDE != 0;
}

bool wick_gpu_thin_fuses(const wick_conv_desc *conv)
{
    const wick_conv_epilogue *epilogue = &conv->epilogue;
    const wick_window halving = {{2, 2}, {2, 2}, {0, 0}, {1, 1}};
    const bool halves = memcmp(&conv->pool, &halving, sizeof halving) == 0;
    if (conv->prologue.norm || epilogue->residual)
        return false;
    if (is_ragged(conv) && (epilogue->pool || conv->pass != WICK_FORWARD))
        return false;
    const int extras = epilogue->pool + epilogue->statistics + (epilogue->activation > WICK_RELU);
    if (conv->pass == WICK_FORWARD)
        return extras == 1 && (halves || !epilogue->pool);
    if (!conv->prologue.norm_gradient)
        return conv->prologue.unpool && halves;
    const wick_window overlapping = {{3, 3}, {2, 2}, {1, 1}, {1, 1}};
    return !conv->prologue.unpool || halves ||
           memcmp(&conv->pool, &overlapping, sizeof overlapping) == 0;
}

/* Each block's share of the scratch, in floats: first all the filters, then all the channel sums.
 */
static int64_t filter_floats(const wick_conv_desc *conv)
{
    return conv->pass == WICK_FORWARD ? 0 : wick_shape_count(wick_conv_filter_shape(conv));
}

static int64_t channel_floats(const wick_conv_desc *conv)
{
    return conv->epilogue.statistics || conv->epilogue.bias_gradient ? 2 * conv->out_channels : 0;
}

int64_t wick_gpu_thin_scratch(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    const wick_window *window = &conv->window;
    if (wick_precision_type(gpu->device.precision) == WICK_FLOAT32 ||
        conv->pass == WICK_DATA_GRADIENT || conv->channels > MOST_CHANNELS || conv->groups != 1 ||
        conv->out_channels > 4096 || window->dilation.height != 1 || window->dilation.width != 1 ||
        wick_shape_count(wick_conv_x_shape(conv)) > INT32_MAX ||
        wick_shape_count(wick_conv_y_shape(conv)) > INT32_MAX || !is_compiled_since_ampere())
        return -1;
    const geometry g = geometry_of(gpu, conv);
    if (g.groups > MOST_WARPS || shared_bytes_of(&g, conv->pass) > gpu->shared_bytes)
        return -1;
    return grid_of(gpu, &g, conv->pass).x * (filter_floats(conv) + channel_floats(conv)) *
           sizeof(float);
}

static norm_operands norm_of(const wick_conv_desc *conv, const wick_buffer *at)
{
    norm_operands norm = {};
    norm.mean = at[WICK_SLOT_X_STATISTICS].data;
    norm.rstd = (const float *)norm.mean + conv->out_channels;
    norm.scale = at[WICK_SLOT_SCALE].data;
    norm.shift = at[WICK_SLOT_SHIFT].data;
    norm.dy = at[WICK_SLOT_Y].data;
    norm.scale_gradient = at[WICK_SLOT_SCALE_GRADIENT].data;
    norm.shift_gradient = at[WICK_SLOT_SHIFT_GRADIENT].data;
    norm.row_weight = conv->prologue.norm_rows ? 1 / (float)conv->prologue.norm_rows : 0;
    return norm;
}

template <typename T>
static wick_status launch(wick_gpu *gpu, const wick_conv_desc *conv,
                          const wick_conv_buffers *operands, float *partials)
{
    const wick_buffer *at = operands->at;
    geometry g = geometry_of(gpu, conv);
    const dim3 grid = grid_of(gpu, &g, conv->pass);
    g.x = (const uint16_t *)at[WICK_SLOT_X].data;
    g.argmax = (uint8_t *)wick_used_data(conv, operands, WICK_SLOT_ARGMAX);
    g.channel_sums = channel_floats(conv) ? partials + grid.x * filter_floats(conv) : NULL;
    const size_t bytes = (size_t)shared_bytes_of(&g, conv->pass);
    const cudaFuncAttribute limit = cudaFuncAttributeMaxDynamicSharedMemorySize;
    if (conv->pass == WICK_FORWARD) {
        auto kernel = conv->epilogue.pool             ? forward_kernel<T, POOL>
                      : g.channel_sums                ? forward_kernel<T, STATISTICS>
                      : g.activation.kind > WICK_RELU ? forward_kernel<T, ANY_ACTIVATION>
                                                      : forward_kernel<T, NOTHING_MORE>;
        if (is_ragged(conv)) /* ANY_ACTIVATION also covers ReLU and the identity */
            kernel = g.channel_sums ? forward_kernel<T, STATISTICS, true>
                                    : forward_kernel<T, ANY_ACTIVATION, true>;
        WICK_CUDA(cudaFuncSetAttribute(kernel, limit, gpu->shared_bytes));
        kernel<<<grid, THREADS, bytes, gpu->queue->stream>>>(
            g, (const uint16_t *)at[WICK_SLOT_FILTER].data,
            conv->epilogue.bias ? (const uint16_t *)at[WICK_SLOT_BIAS].data : NULL,
            (T *)at[WICK_SLOT_Y].data);
        WICK_TRY(launched());
    } else {
        const auto kernel = g.norm_kernel == 3      ? filter_gradient_kernel<T, 1, 3>
                            : g.norm_kernel == 2    ? filter_gradient_kernel<T, 1, 2>
                            : g.norm_kernel == 1    ? filter_gradient_kernel<T, 1, 1>
                            : conv->prologue.unpool ? filter_gradient_kernel<T, 2>
                            : is_ragged(conv)       ? filter_gradient_kernel<T, 1, 0, true>
                                                    : filter_gradient_kernel<T, 1>;
        if (g.norm_kernel)
            g.norm = norm_of(conv, at);
        WICK_CUDA(cudaFuncSetAttribute(kernel, limit, gpu->shared_bytes));
        kernel<<<grid, g.groups * g.splits * WARP, bytes, gpu->queue->stream>>>(
            g, (const uint16_t *)at[g.norm_kernel ? WICK_SLOT_SAVED : WICK_SLOT_Y].data, partials);
        WICK_TRY(launched());
        WICK_TRY(
            sum_partials(gpu, partials, grid.x, conv->epilogue.accumulate, &at[WICK_SLOT_FILTER]));
    }
    return g.channel_sums ? wick_gpu_finish_sums(gpu, conv, operands, g.channel_sums, grid.x)
                          : WICK_OK;
}

wick_status wick_gpu_thin_conv(wick_gpu *gpu, const wick_conv_desc *conv,
                               const wick_conv_buffers *operands, void *scratch)
{
    if (operands->at[WICK_SLOT_X].type == WICK_BFLOAT16)
        return launch<__nv_bfloat16>(gpu, conv, operands, (float *)scratch);
    return launch<__half>(gpu, conv, operands, (float *)scratch);
}
