/* Our own family of one algorithm, "few": 1x1 convolutions with up to four outputs, as at the end
 * of a segmentation network. They have too little arithmetic for the tensor cores, so each pass is
 * a walk down the columns of x, with a thread's part of the filter in its registers. */
#include "gpu/kernels/batchnorm.cuh"
#include "gpu/kernels/conv_kernels.h"

extern "C" {
#include "gpu/conv.h"
}

#define NAME "few"
enum { OUTS = 4, FILTER_SUMS = OUTS * WIDE };

/* A pointer is NULL if the pass has no use for it. */
template <typename T>
struct few_pass {
    matrix size;
    int outs;
    T *x, *y, *filter;
    const T *bias;
    norm_operands norm; /* the prologue's, or what the data gradient goes back through */
    bool relu, accumulate;
    void *scale_gradient, *shift_gradient;
};

template <typename T>
DEVICE_FUNCTION line<WIDE> line_of(const few_pass<T> *p)
{
    if (p->norm.mean)
        return forward_line<WIDE>(&p->norm, my_column(p->size));
    line<WIDE> identity = {};
    UNROLLED
    for (int i = 0; i < WIDE; i++)
        identity.slope.at[i] = 1;
    return identity;
}

template <typename T>
DEVICE_FUNCTION pack<float, WIDE> after_prologue(const few_pass<T> *p, const line<WIDE> *f,
                                                 stored<T, WIDE> stored_x)
{
    pack<float, WIDE> x = widen(stored_x);
    UNROLLED
    for (int i = 0; i < WIDE; i++) {
        x.at[i] = line_at(f, i, x.at[i]);
        x.at[i] = p->norm.relu ? apply_relu(x.at[i]) : x.at[i];
    }
    return x;
}

template <typename T>
DEVICE_FUNCTION void load_filter(const few_pass<T> *p, pack<float, WIDE> (&filter)[OUTS])
{
    UNROLLED
    for (int k = 0; k < OUTS; k++)
        filter[k] = k < p->outs ? load<T, WIDE>(p->filter, k * p->size.packs + my_column(p->size))
                                : pack<float, WIDE>{};
}

/* The row of a pack. There are a power of two in each. */
DEVICE_FUNCTION int64_t row_at(stretch rows, int d)
{
    return pack_at(rows, d) >> (__ffs(blockDim.x) - 1);
}

template <typename T, int N>
DEVICE_FUNCTION void fetch_dy(const few_pass<T> *p, stretch rows, T (&dy)[N][OUTS])
{
    UNROLLED
    for (int d = 0; d < N; d++) {
        UNROLLED
        for (int k = 0; k < OUTS; k++)
            dy[d][k] = k < p->outs ? p->y[row_at(rows, d) * p->outs + k] : (T)0.0F;
    }
}

/* A warp's threads must all take part in its sums, so those past the last row repeat that one. */
template <typename T>
COLUMN_KERNEL forward_kernel(few_pass<T> p)
{
    const line<WIDE> f = line_of(&p);
    pack<float, WIDE> filter[OUTS];
    load_filter(&p, filter);
    float bias[OUTS];
    UNROLLED
    for (int k = 0; k < OUTS; k++)
        bias[k] = p.bias && k < p.outs && threadIdx.x == 0 ? (float)p.bias[k] : 0;
    const int64_t step = (int64_t)blockDim.y * DEPTH_OF(T);
    for (int64_t top = blockIdx.y * step; top < p.size.rows; top += gridDim.y * step) {
        const bool mine = top + threadIdx.y < p.size.rows;
        const stretch rows = stretch_at(p.size, mine ? top + threadIdx.y : p.size.rows - 1, true);
        stored<T, WIDE> xs[DEPTH_OF(T)];
        fetch_rows(p.x, rows, xs);
        UNROLLED
        for (int d = 0; d < DEPTH_OF(T); d++) {
            const pack<float, WIDE> x = after_prologue(&p, &f, xs[d]);
            UNROLLED
            for (int k = 0; k < OUTS && k < p.outs; k++) {
                float sum = bias[k];
                UNROLLED
                for (int i = 0; i < WIDE; i++)
                    sum += x.at[i] * filter[k].at[i];
                UNROLLED
                for (int lanes = 1; lanes < WIDEST_BLOCK; lanes *= 2)
                    if (lanes < blockDim.x)
                        sum += __shfl_xor_sync(~0U, sum, lanes);
                if (mine && reaches(rows, d) && threadIdx.x == 0)
                    p.y[row_at(rows, d) * p.outs + k] = (T)(p.relu ? apply_relu(sum) : sum);
            }
        }
    }
}

template <typename T>
COLUMN_KERNEL data_gradient_kernel(few_pass<T> p)
{
    const line<WIDE> f = line_of(&p);
    pack<float, WIDE> filter[OUTS];
    load_filter(&p, filter);
    pack<float, WIDE> mean = {};
    if (p.norm.mean)
        mean = load<float, WIDE>(p.norm.mean, my_column(p.size));
    pack<float, 2 *WIDE> sums = {};
    FOR_EACH_ROW (first, p.size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(p.size, first, true);
        stored<T, WIDE> saveds[DEPTH_OF(T)] = {};
        T dy[DEPTH_OF(T)][OUTS];
        if (p.norm.x)
            fetch_rows(p.norm.x, rows, saveds);
        fetch_dy(&p, rows, dy);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            const pack<float, WIDE> saved = widen(saveds[d]);
            pack<float, WIDE> g = {};
            if (p.accumulate)
                g = load<T, WIDE>(p.x, pack_at(rows, d));
            UNROLLED
            for (int i = 0; i < WIDE; i++) {
                UNROLLED
                for (int k = 0; k < OUTS; k++)
                    g.at[i] += (float)dy[d][k] * filter[k].at[i];
                g.at[i] = !p.relu || line_at(&f, i, saved.at[i]) > 0 ? g.at[i] : 0;
                sums.at[i] += g.at[i] * (saved.at[i] - mean.at[i]);
                sums.at[WIDE + i] += g.at[i];
            }
            store<T, WIDE>(p.x, pack_at(rows, d), g);
        }
    }
    if (!p.shift_gradient || !sum_in_grid(&sums, p.size))
        return;
    UNROLLED
    for (int i = 0; i < WIDE; i++) {
        const int64_t c = my_column(p.size) * WIDE + i;
        ((float *)p.shift_gradient)[c] = sums.at[WIDE + i];
        if (p.scale_gradient)
            ((float *)p.scale_gradient)[c] = sums.at[i] * ((const float *)p.norm.rstd)[c];
    }
}

template <typename T>
COLUMN_KERNEL filter_gradient_kernel(few_pass<T> p)
{
    const line<WIDE> f = line_of(&p);
    pack<float, FILTER_SUMS> sums = {};
    FOR_EACH_ROW (first, p.size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(p.size, first, false);
        stored<T, WIDE> xs[DEPTH_OF(T)];
        T dy[DEPTH_OF(T)][OUTS];
        fetch_rows(p.x, rows, xs);
        fetch_dy(&p, rows, dy);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            const pack<float, WIDE> x = after_prologue(&p, &f, xs[d]);
            UNROLLED
            for (int i = 0; i < FILTER_SUMS; i++)
                sums.at[i] += (float)dy[d][i / WIDE] * x.at[i % WIDE];
        }
    }
    if (!sum_in_grid(&sums, p.size))
        return;
    UNROLLED
    for (int i = 0; i < FILTER_SUMS; i++) {
        T *result = p.filter + (i / WIDE * p.size.packs + my_column(p.size)) * WIDE + i % WIDE;
        if (i / WIDE < p.outs)
            *result = (T)(sums.at[i] + (p.accumulate ? (float)*result : 0));
    }
}

template <typename T>
static void launch(wick_gpu *gpu, const wick_conv_desc *conv, const wick_conv_buffers *operands)
{
    const auto data = [&](int slot) { return wick_used_data(conv, operands, slot); };
    const column_launch columns =
        columns_of(&gpu->device, wick_shape_rows(wick_conv_x_shape(conv)), conv->channels, DEPTH);
    const float *mean = (const float *)data(WICK_SLOT_X_STATISTICS);
    few_pass<T> p = {columns.size,
                     (int)conv->out_channels,
                     (T *)data(WICK_SLOT_X),
                     (T *)data(WICK_SLOT_Y),
                     (T *)data(WICK_SLOT_FILTER),
                     (const T *)data(WICK_SLOT_BIAS),
                     {data(WICK_SLOT_SAVED), mean, mean ? mean + conv->channels : NULL,
                      data(WICK_SLOT_SCALE), data(WICK_SLOT_SHIFT)},
                     conv->epilogue.activation == WICK_RELU,
                     conv->epilogue.accumulate,
                     data(WICK_SLOT_SCALE_GRADIENT),
                     data(WICK_SLOT_SHIFT_GRADIENT)};
    p.norm.relu = conv->prologue.activation == WICK_RELU;
    const auto kernel = conv->pass == WICK_FORWARD         ? forward_kernel<T>
                        : conv->pass == WICK_DATA_GRADIENT ? data_gradient_kernel<T>
                                                           : filter_gradient_kernel<T>;
    dim3 grid = grid_for(&columns, (const void *)kernel);
    grid.y = (unsigned)wick_min(grid.y, WICK_GPU_PARTIALS / (columns.size.packs * FILTER_SUMS));
    kernel<<<grid, columns.block, 0, gpu->queue->stream>>>(p);
}

/* A row of x must lie within one block and one warp. */
static bool suits(const wick_conv_desc *conv)
{
    return wick_conv_is_matmul(conv) && conv->out_channels <= OUTS && conv->channels >= WIDE &&
           WIDEST_BLOCK * WIDE % conv->channels == 0 && conv->height * conv->width > 1;
}

static wick_status list(wick_gpu *, const wick_conv_desc *conv, wick_gpu_offers *offers)
{
    if (suits(conv)) {
        wick_algorithm_add(offers->list, NAME);
        offers->has_scratch_free = true;
    }
    return WICK_OK;
}

static wick_status prepare(wick_gpu *, const char *variant, wick_gpu_algorithm *algorithm)
{
    if (*variant || !suits(&algorithm->conv))
        return wick_fail(WICK_BAD_INPUT, NAME "%s does not take this convolution", variant);
    return WICK_OK;
}

static wick_status run(wick_gpu *gpu, const wick_gpu_algorithm *algorithm,
                       const wick_conv_buffers *operands, void *)
{
    WITH_TYPE(algorithm->conv.types.x, launch<T>(gpu, &algorithm->conv, operands));
    return launched();
}

static bool fuses(const wick_conv_desc *conv)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    wick_conv_desc rest = *conv;
    rest.prologue.norm = false;
    if (conv->pass == WICK_DATA_GRADIENT) {
        rest.epilogue.norm_sums = rest.epilogue.bias_gradient = false;
        rest.epilogue.activation = WICK_IDENTITY;
    }
    return conv->prologue.activation <= WICK_RELU && e->activation <= WICK_RELU && !e->mask &&
           !wick_conv_is_fused(&rest);
}

const wick_gpu_family wick_gpu_few = {NAME, list, prepare, run, free, fuses};
