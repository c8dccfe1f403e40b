/* The kernels of ops/pointwise.h, on the tensor cores. A block keeps its part of the filter in
 * shared memory. Each warp then walks down the rows by itself, a tile at a time, and every large
 * operand goes straight between memory and registers, in packs of eight.
 *
 * That works because a product does not mind the order of its terms, or of its columns. Both are
 * dealt to the lanes so that what a lane holds of a row is a pack. */
#include "gpu/kernels/activation.cuh"
#include "gpu/kernels/conv_kernels.h"
#include "gpu/kernels/mma.cuh"
#include "gpu/kernels/pointwise.h"
#include "ops/pointwise.h"

enum {
    TILE_ROWS = 16,
    ROWS = TILE_ROWS / 8, /* that a lane has, eight apart */
    PACKS = 2 * ROWS,     /* that a lane has of a tile */
    SUMS = PACKS * WIDE,
    TILE_PACKS = 8,           /* across a tile, in two halves */
    STEP_PACKS = 4,           /* of each row of the input, in one step of the sum */
    STEP_WORDS = 8 * WARP,    /* of 16 bytes: the filter for one step of one tile */
    MOST_TILES_ACROSS = 4,    /* in a block */
    WARPS = 16,               /* in a block: as many as the registers allow */
    FILTER_BYTES = 64 * 1024, /* what a block would rather not exceed, to leave a cache */
};

typedef enum { FORWARD, ACTIVATION_BACKWARD, DATA_GRADIENT } pass;

/* The sum has two parts, each an input with its filter. */
typedef struct {
    const uint4 *input;
    const uint16_t *filter;
    int packs, steps;
} part;

typedef struct {
    part first, second;
    int packs; /* in a row of the result */
    int64_t rows;
    wick_gpu_sums partial;
    wick_activation_params f;
    const void *bias, *bias2, *addend;
    int strided_width;
    void *result;
    uint8_t *mask;
    float *sums;
} problem;

/* Eight terms for one column. A data gradient's filter has a row for each term. */
DEVICE_FUNCTION uint4 filter_pack(pass filter_pass, part from, int pack, int column, int columns)
{
    if (pack >= from.packs || column >= columns)
        return {};
    if (filter_pass != DATA_GRADIENT)
        return ((const uint4 *)from.filter)[column * from.packs + pack];
    unsigned words[4];
    UNROLLED
    for (int i = 0; i < 4; i++) {
        const uint16_t *pair = from.filter + (pack * WIDE + 2 * i) * columns + column;
        words[i] = pair[0] | (unsigned)pair[columns] << 16;
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
}

/* Shared memory holds [tile across][step][product][lane]. Products 0 to 3 give each lane its pack
 * in the tile's left half, two columns each, and 4 to 7 its pack in the right half. */
template <pass PASS>
DEVICE_FUNCTION void load_filter(const problem *p)
{
    const int steps = p->first.steps + p->second.steps;
    const int column = (blockIdx.x * blockDim.x + threadIdx.x / WARP * WARP) * 2;
    uint4 *to = shared_memory + threadIdx.x / WARP * steps * STEP_WORDS;
#pragma unroll 4
    for (int i = threadIdx.y * WARP + threadIdx.x % WARP; i < steps * STEP_WORDS;
         i += blockDim.y * WARP) {
        /* Neighbouring lanes read neighbouring addresses. */
        const int step = i / STEP_WORDS;
        const int c = PASS == DATA_GRADIENT ? i % 64 : i / 4 % 64;
        const int spot = PASS == DATA_GRADIENT ? i / 64 % 4 : i % 4;
        const int product = c / 32 * 4 + c % 8 / 2;
        const int quad = c % 32 / 8 * 2 + c % 2;
        const bool second = step >= p->first.steps;
        to[step * STEP_WORDS + product * WARP + quad * 4 + spot] =
            filter_pack(PASS, second ? p->second : p->first,
                        (step - (second ? p->first.steps : 0)) * STEP_PACKS + spot, column + c,
                        p->packs * WIDE);
    }
    __syncthreads();
}

/* What does not exist is zeros. `left` counts the rows from `row` on. */
template <pass PASS>
DEVICE_FUNCTION void load_step(const problem *p, int64_t row, int left, int step, uint4 (&a)[ROWS])
{
    const bool second = PASS != ACTIVATION_BACKWARD && step >= p->first.steps;
    const int packs = second ? p->second.packs : p->first.packs;
    const int pack = (step - (second ? p->first.steps : 0)) * STEP_PACKS + threadIdx.x % 4;
    [[maybe_unused]] const uint4 *at =
        (second ? p->second.input : p->first.input) + row * packs + pack;
    UNROLLED
    for (int r = 0; r < ROWS; r++) {
        a[r] = make_uint4(0, 0, 0, 0);
        if (pack < packs && 8 * r < left)
            SINCE_AMPERE("ld.global.nc.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(a[r].x), "=r"(a[r].y), "=r"(a[r].z), "=r"(a[r].w)
                         : "l"(at + 8 * r * packs));
    }
}

/* A lane's sums lie as mma has them: [two rows][half][product][row][two columns]. Its packs are
 * numbered [row][half]. This is the place of element k of a pack. */
DEVICE_FUNCTION constexpr int place_of(int pack, int k)
{
    return pack / 4 * 32 + pack % 2 * 16 + k / 2 * 4 + pack / 2 % 2 * 2 + k % 2;
}

/* The other way: of these packs, the element that belongs at that place. */
template <typename T>
DEVICE_FUNCTION float element_for(const stored<T, WIDE> (&packs)[PACKS], int place)
{
    return widen(packs[place / 32 * 4 + place / 2 % 2 * 2 + place / 16 % 2])
        .at[place / 4 % 4 * 2 + place % 2];
}

template <typename T>
DEVICE_FUNCTION void multiply_half(const uint4 (&a)[ROWS], const uint4 *filter, int half, float *c)
{
    UNROLLED
    for (int product = 4 * half; product < 4 * half + 4; product++) {
        const uint4 b = filter[product * WARP];
        UNROLLED
        for (int r = 0; r < ROWS; r += 2) {
            float *sums = c + r * 16 + product * 4;
            multiply_add<T>(sums, make_uint4(a[r].x, a[r + 1].x, a[r].y, a[r + 1].y), b.x, b.y);
            multiply_add<T>(sums, make_uint4(a[r].z, a[r + 1].z, a[r].w, a[r + 1].w), b.z, b.w);
        }
    }
}

/* Sums over the block's y, into the threads with y = 0. */
DEVICE_FUNCTION void sum_down_block(pack<float, 2> *sums)
{
    __shared__ pack<float, 2> shared[WARPS * WARP];
    shared[threadIdx.y * blockDim.x + threadIdx.x] = *sums;
    __syncthreads();
    for (unsigned y = 1; threadIdx.y == 0 && y < blockDim.y; y++) {
        sums->at[0] += shared[y * blockDim.x + threadIdx.x].at[0];
        sums->at[1] += shared[y * blockDim.x + threadIdx.x].at[1];
    }
}

/* And over the grid's, as sum_in_grid does for smaller blocks. True for those with the totals. */
DEVICE_FUNCTION bool sum_down(const problem *p, pack<float, 2> *sums)
{
    pack<float, 2> *partials =
        (pack<float, 2> *)p->partial.partials + blockIdx.x * gridDim.y * blockDim.x + threadIdx.x;
    sum_down_block(sums);
    if (threadIdx.y == 0)
        partials[blockIdx.y * blockDim.x] = *sums;
    __threadfence();
    __syncthreads();
    const bool first = threadIdx.x == 0 && threadIdx.y == 0;
    if (!__syncthreads_or(first && atomicInc(&p->partial.counters[blockIdx.x], gridDim.y - 1) ==
                                       gridDim.y - 1))
        return false;
    __threadfence();
    *sums = {};
#pragma unroll 8
    for (unsigned block = threadIdx.y; block < gridDim.y; block += blockDim.y) {
        const pack<float, 2> partial = partials[block * blockDim.x];
        sums->at[0] += partial.at[0];
        sums->at[1] += partial.at[1];
    }
    sum_down_block(sums);
    return threadIdx.y == 0;
}

/* The eight lanes that share a pack add theirs up, and each takes one column of both halves. */
DEVICE_FUNCTION void store_sums(const problem *p, pack<float, WIDE> (&sums)[2], int first_pack)
{
    const int quad = threadIdx.x % WARP / 4;
    pack<float, 2> mine = {};
    UNROLLED
    for (int i = 0; i < 2 * WIDE; i++) {
        float sum = sums[i / WIDE].at[i % WIDE];
        UNROLLED
        for (int distance = 4; distance < WARP; distance *= 2)
            sum += __shfl_xor_sync(~0U, sum, distance);
        mine.at[i / WIDE] = i % WIDE == quad ? sum : mine.at[i / WIDE];
    }
    if (!sum_down(p, &mine))
        return;
    UNROLLED
    for (int half = 0; half < 2; half++)
        if (first_pack + 4 * half < p->packs)
            p->sums[(first_pack + 4 * half) * WIDE + quad] = mine.at[half];
}

/* A block's x goes across the tiles, a warp for each, and its y goes down them. */
template <typename T, pass PASS>
static __global__ __launch_bounds__(WARPS *WARP, 1) void pointwise_kernel(const problem p)
{
    const int steps = p.first.steps + p.second.steps;
    const int across = threadIdx.x / WARP;
    const int lane = threadIdx.x % WARP;
    const int tile_pack = (blockIdx.x * blockDim.x / WARP + across) * TILE_PACKS;
    const int first_pack = tile_pack + lane % 4;
    const uint4 *filter = shared_memory + across * steps * STEP_WORDS + lane;
    const int stride = gridDim.y * blockDim.y * TILE_ROWS;
    int64_t top = (blockIdx.y * blockDim.y + threadIdx.y) * TILE_ROWS;
    const auto rows_from = [&](int64_t row) { return (int)wick_min(p.rows - row, TILE_ROWS); };

    uint4 next[ROWS];
    load_step<PASS>(&p, top + lane / 4, rows_from(top + lane / 4), 0, next);
    /* The sums start as the bias, which is laid out to be read straight into them. */
    __shared__ float4 biases[MOST_TILES_ACROSS][8][4];
    if (threadIdx.y == 0) {
        const int product = lane / 4;
        const int pack = first_pack + product / 4 * 4;
        ::pack<float, 2> pair = {{0, 0}};
        if (p.bias && pack < p.packs)
            pair = load<T, 2>(p.bias, pack * 4 + product % 4);
        for (int k = 0; k < 2 && p.bias2 && pack < p.packs; k++)
            pair.at[k] += load<T, 2>(p.bias2, pack * 4 + product % 4).at[k];
        biases[across][product][lane % 4] =
            make_float4(pair.at[0], pair.at[1], pair.at[0], pair.at[1]);
    }
    load_filter<PASS>(&p);

    pack<float, WIDE> totals[2] = {};
    for (; top < p.rows; top += stride) {
        const int64_t row = top + lane / 4;
        const int left = rows_from(row);
        const int64_t start = row * p.packs + first_pack;
        const auto exists = [&](int i) {
            return first_pack + i % 2 * 4 < p.packs && i / 2 * 8 < left;
        };
        const auto offset = [&](int i) { return i / 2 * 8 * p.packs + i % 2 * 4; };

        stored<T, WIDE> others[PACKS] = {}; /* the addend, or dy */
        uint8_t bits[PACKS] = {};
        if (PASS == DATA_GRADIENT && p.strided_width) {
            UNROLLED
            for (int i = 0; i < PACKS; i++) {
                const int64_t pixel =
                    wick_pointwise_strided_pixel(row + i / 2 * 8, p.strided_width);
                if (exists(i) && pixel >= 0)
                    others[i] = fetch<T, WIDE>(p.addend, pixel * p.packs + first_pack + i % 2 * 4);
            }
        } else if (p.addend) {
            UNROLLED
            for (int i = 0; i < PACKS; i++)
                if (exists(i))
                    others[i] = fetch<T, WIDE>((const uint4 *)p.addend + start, offset(i));
        }
        if (PASS == DATA_GRADIENT && p.mask) {
            UNROLLED
            for (int i = 0; i < PACKS; i++)
                if (exists(i))
                    bits[i] = (p.mask + start)[offset(i)];
        }
        const int64_t later = top + stride + lane;
        if (p.addend && !p.strided_width && lane < TILE_ROWS && later < p.rows)
            prefetch((const uint4 *)p.addend + later * p.packs + tile_pack);

        pack<float, SUMS> c;
        UNROLLED
        for (int i = 0; i < SUMS / 4; i++)
            ((float4 *)c.at)[i] = biases[across][i % 8][lane % 4];
        for (int step = 0; step < steps; step++) {
            uint4 a[ROWS];
            UNROLLED
            for (int r = 0; r < ROWS; r++)
                a[r] = next[r];
            const bool last = step == steps - 1;
            load_step<PASS>(&p, last ? row + stride : row, last ? rows_from(row + stride) : left,
                            last ? 0 : step + 1, next);
            multiply_half<T>(a, filter + step * STEP_WORDS, 0, c.at);
            if (tile_pack + 4 < p.packs)
                multiply_half<T>(a, filter + step * STEP_WORDS, 1, c.at);
        }

        /* Each stage takes the whole tile, so that its branch is paid for once. */
        if (PASS != ACTIVATION_BACKWARD && p.addend) {
            UNROLLED
            for (int i = 0; i < SUMS; i++)
                c.at[i] += element_for(others, i);
        }
        if (PASS != ACTIVATION_BACKWARD && p.mask) {
            UNROLLED
            for (int i = 0; i < PACKS; i++) {
                unsigned positive = 0;
                UNROLLED
                for (int k = 0; k < WIDE; k++) {
                    float *sum = &c.at[place_of(i, k)];
                    positive |= *sum > 0 ? 1U << k : 0;
                    *sum = PASS == FORWARD || bits[i] >> k & 1 ? *sum : 0;
                }
                if (PASS == FORWARD && exists(i))
                    (p.mask + start)[offset(i)] = (uint8_t)positive;
            }
        }
        if (PASS == FORWARD)
            c = activate(p.f, c);
        if (PASS == ACTIVATION_BACKWARD) {
            FOR_ACTIVATION(p.f, SUMS,
                           c.at[i] =
                               wick_activation_gradient_at(known, c.at[i], element_for(others, i)))
        }
        /* What does not exist is zero by now, in the passes that sum. */
        UNROLLED
        for (int i = 0; i < PACKS; i++) {
            pack<float, WIDE> values;
            UNROLLED
            for (int k = 0; k < WIDE; k++) {
                values.at[k] = c.at[place_of(i, k)];
                totals[i % 2].at[k] += values.at[k];
            }
            const stored<T, WIDE> result = narrow<T>(values);
            if (exists(i))
                ((stored<T, WIDE> *)p.result + start)[offset(i)] = result;
        }
    }
    if (PASS != FORWARD && p.sums)
        store_sums(&p, totals, first_pack);
}

bool wick_gpu_has_pointwise(const wick_gpu *gpu)
{
    cudaFuncAttributes kernel = {};
    return wick_precision_type(gpu->device.precision) != WICK_FLOAT32 &&
           cudaFuncGetAttributes(&kernel, pointwise_kernel<__half, FORWARD>) == cudaSuccess &&
           kernel.ptxVersion >= 80;
}

static part part_of(const wick_buffer *input, const wick_buffer *filter)
{
    const int packs = input->data ? (int)(input->shape.c / WIDE) : 0;
    return {(const uint4 *)input->data, (const uint16_t *)filter->data, packs,
            (int)wick_divide_up(packs, STEP_PACKS)};
}

template <pass PASS>
static wick_status launch(wick_device *device, const wick_call *call)
{
    wick_gpu *gpu = wick_gpu_of(device);
    const wick_buffer *result = &call->out[0];
    if (result->type != WICK_BFLOAT16 && result->type != WICK_FLOAT16)
        return wick_fail_type(result->type);
    const wick_conv_pass as = PASS == FORWARD ? WICK_FORWARD : WICK_DATA_GRADIENT;
    if (PASS != ACTIVATION_BACKWARD && wick_gpu_hopper_takes_pointwise(gpu, as, call))
        return wick_gpu_hopper_pointwise(gpu, as, call);
    problem p = {};
    p.first = part_of(&call->in[0], &call->in[WICK_POINTWISE_FILTER]);
    p.second = part_of(&call->in[WICK_POINTWISE_X2], &call->in[WICK_POINTWISE_FILTER2]);
    p.packs = (int)(result->shape.c / WIDE);
    p.f = *(const wick_activation_params *)call->params;
    p.bias = call->in[WICK_POINTWISE_BIAS].data;
    p.bias2 = call->in[WICK_POINTWISE_BIAS2].data;
    p.strided_width = wick_pointwise_strided_width(call);
    p.addend = call->in[WICK_POINTWISE_ADDEND].data;
    p.result = result->data;
    p.mask = (uint8_t *)(PASS == FORWARD ? call->out[1].data : call->in[WICK_POINTWISE_MASK].data);
    p.sums = (float *)call->out[1].data;

    const int64_t tile_bytes = (p.first.steps + p.second.steps) * STEP_WORDS * sizeof(uint4);
    const int64_t most = wick_max(wick_min(FILTER_BYTES / tile_bytes, MOST_TILES_ACROSS), 1);
    const int64_t across = wick_divide_up(p.packs, TILE_PACKS);
    int64_t width = most;
    while (across % width)
        width--;
    const dim3 block((unsigned)(width * WARP), (unsigned)(WARPS / width));
    const int64_t rows = wick_shape_rows(result->shape);
    const int64_t down =
        wick_min(gpu->processors / (across / width), wick_divide_up(rows, TILE_ROWS * block.y));
    const dim3 grid((unsigned)(across / width), (unsigned)wick_max(down, 1));
    p.rows = rows;
    p.partial = gpu->queue->sums;

    const auto kernel = result->type == WICK_BFLOAT16 ? pointwise_kernel<__nv_bfloat16, PASS>
                                                      : pointwise_kernel<__half, PASS>;
    const int bytes = (int)(width * tile_bytes);
    WICK_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    kernel<<<grid, block, bytes, stream_of(device)>>>(p);
    return launched();
}
WICK_GPU_KERNEL(pointwise, launch<FORWARD>);
WICK_GPU_KERNEL(pointwise_activation_backward, launch<ACTIVATION_BACKWARD>);
WICK_GPU_KERNEL(pointwise_data_gradient, launch<DATA_GRADIENT>);
