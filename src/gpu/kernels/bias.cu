/* Bias and ReLU where they stand alone, and the gradients of a bias and of any activation. */
#include "gpu/kernels/activation.cuh"
#include "gpu/kernels/columns.cuh"
#include "gpu/kernels/conv_kernels.h"

template <typename T, int V>
COLUMN_KERNEL epilogue_kernel(matrix size, const void *x, void *y, const void *bias, bool relu)
{
    pack<float, V> shift = {};
    if (bias)
        shift = load<T, V>(bias, my_column(size));
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(size, first, true);
        stored<T, V> ys[DEPTH_OF(T)];
        fetch_rows(x, rows, ys);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            pack<float, V> values = widen(ys[d]);
            UNROLLED
            for (int i = 0; i < V; i++) {
                values.at[i] += shift.at[i];
                values.at[i] = relu ? wick_activate(WICK_RELU, values.at[i]) : values.at[i];
            }
            store<T, V>(y, pack_at(rows, d), values);
        }
    }
}

static wick_status epilogue(wick_device *device, const wick_buffer *x, const wick_buffer *y,
                            const wick_buffer *bias, bool relu)
{
    const column_launch launch = columns_of(device, wick_shape_rows(y->shape), y->shape.c, DEPTH);
    WITH_PACK(y->type, y->shape.c,
              RUN_COLUMNS(launch, epilogue_kernel<T, V>)(launch.size, x->data, y->data,
                                                         bias ? bias->data : NULL, relu));
    return launched();
}

wick_status wick_gpu_epilogue(wick_gpu *gpu, const wick_buffer *y, const wick_buffer *bias,
                              bool relu)
{
    return epilogue(&gpu->device, y, y, bias, relu);
}

static wick_status launch_add_bias(wick_device *device, const wick_call *call)
{
    return epilogue(device, &call->in[0], &call->out[0], &call->in[1], false);
}
WICK_GPU_KERNEL(add_bias, launch_add_bias);

/* With `saved`, dx is dy passed back through f. Each channel of that is summed. */
template <typename T, int V, bool ANY>
COLUMN_KERNEL pass_back_kernel(matrix size, wick_activation_params f, const void *saved,
                               const void *dy, void *dx, void *dbias)
{
    pack<float, V> sums = {};
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(size, first, true);
        stored<T, V> saveds[DEPTH_OF(T)] = {};
        stored<T, V> dys[DEPTH_OF(T)];
        fetch_rows(dy, rows, dys);
        if (saved)
            fetch_rows(saved, rows, saveds);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            const pack<float, V> values = widen(saveds[d]);
            pack<float, V> g = widen(dys[d]);
            if constexpr (ANY)
                g = gradient_from_saved(f, values, g);
            UNROLLED
            for (int i = 0; i < V; i++) {
                g.at[i] = ANY || f.kind != WICK_RELU || values.at[i] > 0 ? g.at[i] : 0;
                sums.at[i] += g.at[i];
            }
            if (saved)
                store<T, V>(dx, pack_at(rows, d), g);
        }
    }
    if (sum_in_grid(&sums, size))
        store<float, V>(dbias, my_column(size), sums);
}

static wick_status pass_back(wick_device *device, wick_activation_params f, const void *saved,
                             const wick_buffer *dy, void *dx, void *dbias)
{
    const column_launch launch = columns_of(device, wick_shape_rows(dy->shape), dy->shape.c, DEPTH);
    WITH_ACTIVATION(f.kind, dy->type, dy->shape.c,
                    RUN_COLUMNS(launch, pass_back_kernel<T, V, ANY>)(launch.size, f, saved,
                                                                     dy->data, dx, dbias));
    return launched();
}

/* With nothing to sum, packs may span pixels. It starts from the end, which the cache still holds.
 */
template <typename T, int V>
static __global__ void flat_pass_back_kernel(wick_activation_params f, const void *saved,
                                             const void *dy, void *dx, int64_t packs)
{
    FOR_EACH_INDEX (turn, packs) {
        const int64_t index = packs - 1 - turn;
        store<T, V>(dx, index,
                    gradient_from_saved(f, load<T, V>(saved, index), load<T, V>(dy, index)));
    }
}

/* ReLU's op has no params. */
static wick_status launch_backward(wick_device *device, const wick_call *call)
{
    const wick_activation_params relu = {WICK_RELU, 0};
    const wick_activation_params f =
        call->params ? *(const wick_activation_params *)call->params : relu;
    const wick_buffer *dy = &call->in[1];
    if (call->out[1].data)
        return pass_back(device, f, call->in[0].data, dy, call->out[0].data, call->out[1].data);
    const int64_t count = wick_shape_count(dy->shape);
    WITH_PACK(dy->type, count,
              flat_pass_back_kernel<T, V><<<blocks_for(count / V), THREADS, 0, stream_of(device)>>>(
                  f, call->in[0].data, dy->data, call->out[0].data, count / V));
    return launched();
}
WICK_GPU_KERNEL(relu_backward, launch_backward);
WICK_GPU_KERNEL(activation_backward, launch_backward);

static wick_status launch_bias_gradient(wick_device *device, const wick_call *call)
{
    return pass_back(device, {}, NULL, &call->in[0], NULL, call->out[0].data);
}
WICK_GPU_KERNEL(bias_gradient, launch_bias_gradient);
