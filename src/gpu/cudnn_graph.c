/* cuDNN's descriptors, each owned by a scope, and the operation graph of a pass. */
#include "gpu/cudnn_backend.h"

#include <stdlib.h>
#include <string.h>

wick_status wick_cudnn_check(cudnnStatus_t status, const char *what)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return WICK_OK;
    char details[512] = "";
    cudnnGetLastErrorString(details, sizeof details);
    details[strcspn(details, "\n")] = '\0';
    return wick_fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? WICK_NO_MEMORY
                                                                                    : WICK_FAILED,
                     "%s while %s%s%s", cudnnGetErrorString(status), what, *details ? ": " : "",
                     details);
}

wick_descriptor wick_cudnn_create(wick_cudnn_scope *scope, cudnnBackendDescriptorType_t kind)
{
    if (scope->status != WICK_OK)
        return NULL;
    wick_descriptor *owned = realloc(scope->owned, ((size_t)scope->count + 1) * sizeof *owned);
    if (!owned) {
        scope->status = wick_fail_allocation();
        return NULL;
    }
    scope->owned = owned;
    scope->status = wick_cudnn_check(cudnnBackendCreateDescriptor(kind, &owned[scope->count]),
                                     "creating a descriptor");
    return scope->status == WICK_OK ? owned[scope->count++] : NULL;
}

void wick_cudnn_set(wick_cudnn_scope *scope, wick_descriptor descriptor,
                    cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                    int64_t count, const void *values)
{
    if (scope->status == WICK_OK)
        scope->status =
            wick_cudnn_check(cudnnBackendSetAttribute(descriptor, name, type, count, values),
                             "setting an attribute");
}

void wick_cudnn_set_integer(wick_cudnn_scope *scope, wick_descriptor descriptor,
                            cudnnBackendAttributeName_t name, int64_t value)
{
    wick_cudnn_set(scope, descriptor, name, CUDNN_TYPE_INT64, 1, &value);
}

void wick_cudnn_attach(wick_cudnn_scope *scope, wick_descriptor descriptor,
                       cudnnBackendAttributeName_t name, wick_descriptor part)
{
    wick_cudnn_set(scope, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
}

int wick_cudnn_get(wick_cudnn_scope *scope, wick_descriptor descriptor,
                   cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int capacity,
                   void *values)
{
    int64_t count = 0;
    if (scope->status == WICK_OK)
        scope->status = wick_cudnn_check(
            cudnnBackendGetAttribute(descriptor, name, type, capacity, &count, values),
            "reading an attribute");
    return scope->status == WICK_OK ? (int)(values ? wick_min(count, capacity) : count) : 0;
}

wick_descriptor wick_cudnn_finalize(wick_cudnn_scope *scope, wick_descriptor descriptor)
{
    if (scope->status == WICK_OK)
        scope->status = wick_cudnn_check(cudnnBackendFinalize(descriptor), "planning");
    return descriptor;
}

wick_status wick_cudnn_close(wick_cudnn_scope *scope)
{
    while (scope->count > 0) {
        const cudnnStatus_t status = cudnnBackendDestroyDescriptor(scope->owned[--scope->count]);
        if (scope->status == WICK_OK)
            scope->status = wick_cudnn_check(status, "destroying a descriptor");
    }
    free(scope->owned);
    scope->owned = NULL;
    return scope->status;
}

static const cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT;

static cudnnDataType_t data_type(wick_type type)
{
    if (type == WICK_BFLOAT16)
        return CUDNN_DATA_BFLOAT16;
    return type == WICK_FLOAT16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

/* An operation graph, as it grows. */
typedef struct {
    wick_cudnn_scope *scope;
    const wick_conv_desc *conv;
    wick_descriptor operations[8];
    int count, virtual_count;
    uint64_t ids;
} builder;

/* For a tensor that exists only between two fused operations. */
enum { VIRTUAL = -1 };

/* Dimensions are always listed as N, C, H, W; the strides make it channels-last. */
static wick_descriptor tensor(builder *graph, wick_shape shape, wick_type element, int id)
{
    wick_cudnn_scope *scope = graph->scope;
    const cudnnDataType_t type = data_type(element);
    const int64_t dimensions[] = {shape.n, shape.c, shape.h, shape.w};
    const int64_t strides[] = {shape.h * shape.w * shape.c, 1, shape.w * shape.c, shape.c};
    const bool is_virtual = id == VIRTUAL;
    if (is_virtual)
        id = WICK_CUDNN_IDS + graph->virtual_count++;
    else
        graph->ids |= 1ULL << id;
    wick_descriptor result = wick_cudnn_create(scope, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    wick_cudnn_set(scope, result, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    wick_cudnn_set(scope, result, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, dimensions);
    wick_cudnn_set(scope, result, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides);
    wick_cudnn_set(scope, result, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    wick_cudnn_set_integer(scope, result, CUDNN_ATTR_TENSOR_UNIQUE_ID, id + 1);
    wick_cudnn_set_integer(scope, result, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16);
    return wick_cudnn_finalize(scope, result);
}

static wick_descriptor floats(builder *graph, int64_t channels, int id)
{
    return tensor(graph, wick_shape_vector(channels), WICK_FLOAT32, id);
}

static wick_descriptor like_x(builder *graph, wick_type type, int id)
{
    return tensor(graph, wick_conv_x_shape(graph->conv), type, id);
}

static void append(builder *graph, wick_descriptor operation)
{
    graph->operations[graph->count++] = wick_cudnn_finalize(graph->scope, operation);
}

static void set_pair(wick_cudnn_scope *scope, wick_descriptor descriptor,
                     cudnnBackendAttributeName_t name, wick_pair pair)
{
    const int64_t values[] = {pair.height, pair.width};
    wick_cudnn_set(scope, descriptor, name, CUDNN_TYPE_INT64, 2, values);
}

/* cuDNN infers the groups from the filter's shape. */
static wick_descriptor convolution(wick_cudnn_scope *scope, const wick_window *window)
{
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    wick_descriptor result = wick_cudnn_create(scope, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    wick_cudnn_set(scope, result, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                   &arithmetic);
    wick_cudnn_set(scope, result, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
                   &mode);
    wick_cudnn_set_integer(scope, result, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2);
    set_pair(scope, result, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window->pad);
    set_pair(scope, result, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window->pad);
    set_pair(scope, result, CUDNN_ATTR_CONVOLUTION_DILATIONS, window->dilation);
    set_pair(scope, result, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window->stride);
    return wick_cudnn_finalize(scope, result);
}

/* The three passes take the same operands, under different names. */
static const struct {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t x, filter, y, convolution, alpha, beta;
} passes[] = {
    [WICK_FORWARD] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    [WICK_DATA_GRADIENT] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    [WICK_FILTER_GRADIENT] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

/* result = alpha * pass + beta * result */
static void add_pass(builder *graph, wick_descriptor x, wick_descriptor y)
{
    wick_cudnn_scope *scope = graph->scope;
    const wick_conv_desc *conv = graph->conv;
    const float alpha = 1;
    const float beta = conv->epilogue.accumulate ? 1 : 0;
    wick_descriptor pass = wick_cudnn_create(scope, passes[conv->pass].kind);
    wick_cudnn_attach(scope, pass, passes[conv->pass].x, x);
    wick_cudnn_attach(
        scope, pass, passes[conv->pass].filter,
        tensor(graph, wick_conv_filter_shape(conv), conv->types.filter, WICK_SLOT_FILTER));
    wick_cudnn_attach(scope, pass, passes[conv->pass].y, y);
    wick_cudnn_attach(scope, pass, passes[conv->pass].convolution,
                      convolution(scope, &conv->window));
    wick_cudnn_set(scope, pass, passes[conv->pass].alpha, CUDNN_TYPE_FLOAT, 1, &alpha);
    wick_cudnn_set(scope, pass, passes[conv->pass].beta, CUDNN_TYPE_FLOAT, 1, &beta);
    append(graph, pass);
}

/* Returns the output. For ReLU's gradient, `other` is dy. */
static wick_descriptor pointwise(builder *graph, cudnnPointwiseMode_t mode, wick_descriptor input,
                                 wick_descriptor other, wick_descriptor output)
{
    wick_cudnn_scope *scope = graph->scope;
    const bool backward = mode == CUDNN_POINTWISE_RELU_BWD;
    wick_descriptor function = wick_cudnn_create(scope, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    wick_cudnn_set(scope, function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    wick_cudnn_set(scope, function, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
                   &arithmetic);
    wick_descriptor step = wick_cudnn_create(scope, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    wick_cudnn_attach(scope, step, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                      wick_cudnn_finalize(scope, function));
    wick_cudnn_attach(scope, step, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, input);
    if (other)
        wick_cudnn_attach(scope, step,
                          backward ? CUDNN_ATTR_OPERATION_POINTWISE_DYDESC
                                   : CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                          other);
    wick_cudnn_attach(scope, step,
                      backward ? CUDNN_ATTR_OPERATION_POINTWISE_DXDESC
                               : CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
                      output);
    append(graph, step);
    return output;
}

/* x, or relu(x * factor + offset). The engines match only these types between the steps. */
static wick_descriptor read_x(builder *graph)
{
    const wick_conv_desc *conv = graph->conv;
    const wick_type type = conv->types.x;
    wick_descriptor x = like_x(graph, type, WICK_SLOT_X);
    if (!conv->prologue.norm)
        return x;
    const wick_shape vector = wick_shape_vector(conv->channels);
    const wick_type between = conv->pass == WICK_FORWARD ? WICK_FLOAT32 : type;
    x = pointwise(graph, CUDNN_POINTWISE_MUL, x, tensor(graph, vector, type, WICK_CUDNN_FACTOR),
                  like_x(graph, between, VIRTUAL));
    x = pointwise(graph, CUDNN_POINTWISE_ADD, x, tensor(graph, vector, type, WICK_CUDNN_OFFSET),
                  like_x(graph, between, VIRTUAL));
    return pointwise(graph, CUDNN_POINTWISE_RELU_FWD, x, NULL, like_x(graph, between, VIRTUAL));
}

static wick_descriptor like_y(builder *graph, bool in_memory)
{
    return tensor(graph, wick_conv_y_shape(graph->conv),
                  in_memory ? graph->conv->types.y : WICK_FLOAT32,
                  in_memory ? WICK_SLOT_Y : VIRTUAL);
}

static void add_statistics(builder *graph, wick_descriptor y)
{
    wick_cudnn_scope *scope = graph->scope;
    const int64_t channels = graph->conv->out_channels;
    const cudnnGenStatsMode_t mode = CUDNN_GENSTATS_SUM_SQSUM;
    wick_descriptor step = wick_cudnn_create(scope, CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR);
    wick_cudnn_set(scope, step, CUDNN_ATTR_OPERATION_GENSTATS_MODE, CUDNN_TYPE_GENSTATS_MODE, 1,
                   &mode);
    wick_cudnn_set(scope, step, CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
                   &arithmetic);
    wick_cudnn_attach(scope, step, CUDNN_ATTR_OPERATION_GENSTATS_XDESC, y);
    wick_cudnn_attach(scope, step, CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC,
                      floats(graph, channels, WICK_CUDNN_Y_SUMS));
    wick_cudnn_attach(scope, step, CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC,
                      floats(graph, channels, WICK_CUDNN_Y_SQUARES));
    append(graph, step);
}

/* [batch norm and ReLU] -> pass -> [+ bias] -> [ReLU] -> [statistics] */
static void add_ordinary_pass(builder *graph)
{
    const wick_conv_desc *conv = graph->conv;
    const bool relu = conv->epilogue.activation == WICK_RELU;
    wick_descriptor y = like_y(graph, !conv->epilogue.bias && !relu);
    add_pass(graph, read_x(graph), y);
    if (conv->epilogue.bias)
        y = pointwise(graph, CUDNN_POINTWISE_ADD, y,
                      tensor(graph, wick_shape_vector(conv->out_channels), conv->types.filter,
                             WICK_SLOT_BIAS),
                      like_y(graph, !relu));
    if (relu)
        y = pointwise(graph, CUDNN_POINTWISE_RELU_FWD, y, NULL, like_y(graph, true));
    /* Hopper's forward engine for that prologue cannot leave the statistics out. */
    if (conv->pass == WICK_FORWARD && (conv->epilogue.statistics || conv->prologue.norm))
        add_statistics(graph, y);
}

/* data gradient -> ReLU's gradient at batchnorm(saved) -> batch norm's sums */
static void add_pass_with_norm_sums(builder *graph)
{
    wick_cudnn_scope *scope = graph->scope;
    const int64_t channels = graph->conv->channels;
    const wick_type type = graph->conv->types.x;
    wick_descriptor dx = like_x(graph, WICK_FLOAT32, VIRTUAL);
    add_pass(graph, dx, like_y(graph, true));

    wick_descriptor saved = like_x(graph, type, WICK_SLOT_SAVED);
    wick_descriptor mean = floats(graph, channels, WICK_SLOT_X_STATISTICS);
    wick_descriptor rstd = floats(graph, channels, WICK_CUDNN_RSTD);
    wick_descriptor scale = floats(graph, channels, WICK_SLOT_SCALE);
    wick_descriptor shift = floats(graph, channels, WICK_SLOT_SHIFT);
    wick_descriptor z = saved;
    z = pointwise(graph, CUDNN_POINTWISE_SUB, z, mean, like_x(graph, WICK_FLOAT32, VIRTUAL));
    z = pointwise(graph, CUDNN_POINTWISE_MUL, z, rstd, like_x(graph, WICK_FLOAT32, VIRTUAL));
    z = pointwise(graph, CUDNN_POINTWISE_MUL, z, scale, like_x(graph, WICK_FLOAT32, VIRTUAL));
    z = pointwise(graph, CUDNN_POINTWISE_ADD, z, shift, like_x(graph, WICK_FLOAT32, VIRTUAL));
    wick_descriptor g =
        pointwise(graph, CUDNN_POINTWISE_RELU_BWD, z, dx, like_x(graph, type, WICK_SLOT_X));

    const struct {
        cudnnBackendAttributeName_t name;
        wick_descriptor tensor;
    } operands[] = {
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_X_DESC, saved},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DY_DESC, g},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MEAN_DESC, mean},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC, rstd},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC, scale},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC,
         floats(graph, channels, WICK_SLOT_SCALE_GRADIENT)},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC,
         floats(graph, channels, WICK_SLOT_SHIFT_GRADIENT)},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC,
         floats(graph, channels, WICK_CUDNN_UNWANTED)},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC,
         floats(graph, channels, WICK_CUDNN_UNWANTED + 1)},
        {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_BIAS,
         floats(graph, channels, WICK_CUDNN_UNWANTED + 2)},
    };
    wick_descriptor sums =
        wick_cudnn_create(scope, CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR);
    wick_cudnn_set(scope, sums, CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
                   1, &arithmetic);
    for (int i = 0; i < WICK_LENGTH(operands); i++)
        wick_cudnn_attach(scope, sums, operands[i].name, operands[i].tensor);
    append(graph, sums);
}

wick_status wick_cudnn_graph_create(const wick_cudnn_target *target, const wick_conv_desc *conv,
                                    wick_cudnn_graph *graph)
{
    *graph = (wick_cudnn_graph){.target = *target, .conv = *conv};
    wick_cudnn_scope *scope = &graph->scope;
    builder built = {.scope = scope, .conv = conv};
    if (conv->epilogue.norm_sums)
        add_pass_with_norm_sums(&built);
    else
        add_ordinary_pass(&built);
    wick_descriptor result = wick_cudnn_create(scope, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    if (target->handle)
        wick_cudnn_set(scope, result, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
                       &target->handle);
    wick_cudnn_set(scope, result, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   built.count, built.operations);
    graph->descriptor = wick_cudnn_finalize(scope, result);
    graph->ids = built.ids;
    return scope->status == WICK_OK ? WICK_OK : wick_cudnn_close(scope);
}
