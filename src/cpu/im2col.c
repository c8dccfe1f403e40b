/* Convolution as matrix products on OpenBLAS. Each pixel of y gets a row of `patches`: a copy of
 * all that its window covers. Then y = patches filter', dpatches = dy filter, and dfilter =
 * dy' patches. A 1x1 convolution, or a linear layer, has x itself as its patches. */
#include "cpu/conv.h"

#include <cblas.h>
#include <limits.h>
#include <string.h>

/* Patches are made a few MiB at a time, so that they are still in the cache when they are read. */
enum { CHUNK_FLOATS = 1 << 20, LEAST_CHUNK_ROWS = 256, TILE = 128 };

typedef struct {
    float *data;
    int64_t stride;
    bool transposed;
} matrix;

/* c = a b, or c += a b. The tiles are the same for any number of threads, and so are the sums. */
static void multiply(const wick_device *device, int64_t rows, int64_t columns, int64_t depth,
                     matrix a, matrix b, matrix c, bool add)
{
    const int64_t across = wick_divide_up(columns, TILE);
    WICK_PARALLEL_FOR(device, rows * columns * depth / 64)
    for (int64_t tile = 0; tile < wick_divide_up(rows, TILE) * across; tile++) {
        const int64_t row = tile / across * TILE;
        const int64_t column = tile % across * TILE;
        cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                    b.transposed ? CblasTrans : CblasNoTrans, (int)wick_min(TILE, rows - row),
                    (int)wick_min(TILE, columns - column), (int)depth, 1,
                    a.data + row * (a.transposed ? 1 : a.stride), (int)a.stride,
                    b.data + column * (b.transposed ? b.stride : 1), (int)b.stride, add ? 1 : 0,
                    c.data + row * c.stride + column, (int)c.stride);
    }
}

/* Some pixels of y, and one group of channels. */
typedef struct {
    int64_t first, count, group;
} chunk;

static void gather_patches(const wick_conv_job *job, chunk part)
{
    const float *x = job->x + part.group * job->group_in;
    const size_t bytes = (size_t)job->group_in * sizeof(float);
    WICK_PARALLEL_FOR(job->device, part.count * job->cells * job->group_in)
    for (int64_t row = 0; row < part.count; row++)
        for (int64_t cell = 0; cell < job->cells; cell++) {
            const int64_t source = wick_conv_source(job, part.first + row, cell);
            float *patch = job->scratch + (row * job->cells + cell) * job->group_in;
            if (source < 0)
                memset(patch, 0, bytes);
            else
                memcpy(patch, x + source * job->x_shape.c, bytes);
        }
}

/* Windows overlap, so each thread takes whole images. */
static void scatter_patches(const wick_conv_job *job, chunk part)
{
    float *dx = job->x + part.group * job->group_in;
    const int64_t pixels = job->y_shape.h * job->y_shape.w;
    const int64_t end = part.first + part.count;
    WICK_PARALLEL_FOR(job->device, part.count * job->cells * job->group_in)
    for (int64_t n = part.first / pixels; n < wick_divide_up(end, pixels); n++)
        for (int64_t pixel = wick_max(n * pixels, part.first);
             pixel < wick_min((n + 1) * pixels, end); pixel++)
            for (int64_t cell = 0; cell < job->cells; cell++) {
                const int64_t source = wick_conv_source(job, pixel, cell);
                const float *patch =
                    job->scratch + ((pixel - part.first) * job->cells + cell) * job->group_in;
                for (int64_t c = 0; source >= 0 && c < job->group_in; c++)
                    dx[source * job->x_shape.c + c] += patch[c];
            }
}

static void add_bias_and_relu(const wick_conv_job *job, chunk part)
{
    const int64_t first = part.group * job->group_out;
    WICK_PARALLEL_FOR(job->device, part.count * job->group_out)
    for (int64_t pixel = part.first; pixel < part.first + part.count; pixel++)
        for (int64_t c = first; c < first + job->group_out; c++) {
            float *y = &job->y[pixel * job->y_shape.c + c];
            const float sum = *y + (job->bias ? job->bias[c] : 0);
            *y = job->conv->relu && sum < 0 ? 0 : sum;
        }
}

static void run_chunk(const wick_conv_job *job, chunk part)
{
    const wick_conv *conv = job->conv;
    const bool copies = !wick_conv_is_matmul(conv);
    const int64_t length = job->cells * job->group_in;
    const matrix patches = {copies ? job->scratch : job->x + part.first * length, length, false};
    const matrix filter = {job->filter + part.group * job->group_out * length, length,
                           conv->pass == WICK_FORWARD};
    const matrix y = {job->y + part.first * job->y_shape.c + part.group * job->group_out,
                      job->y_shape.c, conv->pass == WICK_FILTER_GRADIENT};
    if (copies && conv->pass != WICK_DATA_GRADIENT)
        gather_patches(job, part);
    if (conv->pass == WICK_FORWARD) {
        multiply(job->device, part.count, job->group_out, length, patches, filter, y, false);
        if (conv->bias || conv->relu)
            add_bias_and_relu(job, part);
    } else if (conv->pass == WICK_DATA_GRADIENT) {
        multiply(job->device, part.count, length, job->group_out, y, filter, patches,
                 !copies && conv->accumulate);
        if (copies)
            scatter_patches(job, part);
    } else {
        multiply(job->device, job->group_out, length, part.count, y, patches, filter,
                 conv->accumulate || part.first > 0);
    }
}

static int64_t chunk_rows(const wick_conv_job *job)
{
    return wick_min(wick_shape_rows(job->y_shape),
                    wick_max(CHUNK_FLOATS / (job->cells * job->group_in), LEAST_CHUNK_ROWS));
}

static void run(const wick_conv_job *job)
{
    const wick_conv *conv = job->conv;
    if (conv->pass == WICK_DATA_GRADIENT && !conv->accumulate && !wick_conv_is_matmul(conv))
        memset(job->x, 0, (size_t)wick_shape_count(job->x_shape) * sizeof(float));
    const int64_t rows = wick_shape_rows(job->y_shape);
    const int64_t step = chunk_rows(job);
    for (int64_t first = 0; first < rows; first += step)
        for (int64_t group = 0; group < conv->groups; group++)
            run_chunk(job, (chunk){first, wick_min(step, rows - first), group});
}

static int64_t scratch(const wick_conv_job *job)
{
    const int64_t length = job->cells * job->group_in;
    if (length > INT_MAX || job->y_shape.c > INT_MAX) /* CBLAS counts in int */
        return WICK_CONV_UNSUITED;
    return wick_conv_is_matmul(job->conv) ? 0 : chunk_rows(job) * length;
}

WICK_CONV_METHOD(im2col, scratch, run, 0);
