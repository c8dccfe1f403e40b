/* The ops that code outside their own file must recognise, such as the fusion rules. Their operands
 * are described in ops/. */
#ifndef WICK_LAYERS_OPS_H
#define WICK_LAYERS_OPS_H

#include "autograd/backward.h"
#include "ops/batchnorm.h"
#include "ops/broadcast.h"
#include "ops/update.h"
#include "tensor/conv.h"

/* These three have no kernel of their own: they go through wick_conv_launch.
 * conv(x, filter, [bias]) -> y, then the activation.
 * conv_data_gradient(dy, filter, [addend*]) -> dx, plus the addend.
 * conv_filter_gradient(dy, x) -> dfilter.
 * Each further operand that is present brings its prologue or epilogue from tensor/conv.h. */
extern const wick_op wick_op_conv, wick_op_conv_data_gradient, wick_op_conv_filter_gradient;
enum {
    WICK_CONV_BIAS = 2,
    WICK_CONV_ADDEND = WICK_CONV_BIAS,
    WICK_CONV_RESIDUAL,
    WICK_CONV_SAVED = WICK_CONV_RESIDUAL,
    WICK_CONV_STATISTICS,
    WICK_CONV_SCALE,
    WICK_CONV_SHIFT,
    WICK_CONV_MASK,
    WICK_CONV_SHIFT_GRADIENT = WICK_CONV_MASK,
    WICK_CONV_ARGMAX,
    WICK_CONV_SCALE_GRADIENT,
};
enum {
    WICK_CONV_OUT_ARGMAX = 1,
    WICK_CONV_OUT_SHIFT_GRADIENT = WICK_CONV_OUT_ARGMAX,
    WICK_CONV_OUT_STATISTICS,
    WICK_CONV_OUT_SCALE_GRADIENT = WICK_CONV_OUT_STATISTICS,
    WICK_CONV_OUT_RUNNING_MEAN,
    WICK_CONV_OUT_RUNNING_VARIANCE,
};

typedef struct {
    wick_activation activation; /* the epilogue's, as is the slope */
    float slope;
    wick_window window;
    int64_t groups;
    wick_activation norm_activation; /* the prologue's */
    float norm_slope;
    int64_t norm_rows;
    float epsilon, momentum;
    wick_window pool; /* all zeros for none */
} wick_conv_params;

/* If the node is one of them, describes it and returns true. */
bool wick_conv_describe(const wick_node *node, wick_conv_desc *conv);
/* Picks the convolution's operands from such a node's inputs and outputs. */
wick_conv_buffers wick_conv_pick_operands(const wick_conv_desc *conv, const wick_buffer *inputs,
                                          const wick_buffer *outputs);

/* Replaces each of up to WICK_UPDATE_GROUP tensors with its fp32 sum over all ranks. */
void wick_all_reduce(wick_graph *graph, wick_tensor **tensors, int count);

/* What reports call a node: its op's name, or that of the activation which the op stands for. */
const char *wick_node_name(const wick_node *node);

/* x times a factor that broadcasts to its shape. */
wick_tensor *wick_mul(wick_graph *graph, wick_tensor *x, wick_tensor *factor);
enum { WICK_MUL_ADDEND = 2 };

/* Batch norm's statistics are those of the whole batch, even in a slice. */
#define WICK_NORM_BY_SAMPLE (~WICK_SLOT(WICK_NORM_STATISTICS))

extern const wick_op wick_op_activation, wick_op_activation_backward, wick_op_mul, wick_op_avgpool,
    wick_op_avgpool_backward;
extern const wick_op wick_op_concat, wick_op_slice, wick_op_add_bias;
extern const wick_op wick_op_bias_gradient, wick_op_relu, wick_op_relu_backward, wick_op_maxpool,
    wick_op_maxpool_backward, wick_op_batchnorm, wick_op_batchnorm_statistics,
    wick_op_batchnorm_sums, wick_op_batchnorm_backward, wick_op_batchnorm_pool,
    wick_op_batchnorm_pool_backward, wick_op_cross_entropy, wick_op_cross_entropy_backward,
    wick_op_update, wick_op_advance;

#endif
