/* The rules of fold.c and pointwise.c, for the table in fusion.c, and what the two files share. */
#ifndef WICK_PLAN_FOLD_H
#define WICK_PLAN_FOLD_H

#include "ops/activation.h"
#include "plan/rewrite.h"

void wick_fold_batch_statistics(wick_graph *graph, wick_node *norm);
void wick_fold_fixed_statistics(wick_graph *graph, wick_node *norm);
void wick_fold_shares_sums(wick_graph *graph, wick_node *gradients);
void wick_centre_normalises(wick_graph *graph, wick_node *centre);

void wick_folded_conv_finishes(wick_graph *graph, wick_node *conv);
void wick_pointwise_adds_branch(wick_graph *graph, wick_node *forward);
void wick_pointwise_strides(wick_graph *graph, wick_node *data_gradient);
void wick_pointwise_mixes(wick_graph *graph, wick_node *data_gradient);
void wick_pointwise_masks(wick_graph *graph, wick_node *relu_backward);

extern const wick_op wick_op_centre, wick_op_fold_filter, wick_op_fold_gradients,
    wick_op_fold_mixing, wick_op_pointwise, wick_op_pointwise_data_gradient;

/* What happens next to a tensor, and to nothing else: a sum, then an activation. Any may be NULL.
 */
typedef struct {
    wick_node *add, *activation;
    wick_node *backward; /* the activation's gradient */
    wick_activation_params f;
    wick_tensor *addend; /* the sum's other operand */
    wick_tensor *result;
} wick_sequel;

wick_sequel wick_sequel_of(wick_tensor *tensor);

/* Whether that convolution is a plain matrix product: 1x1, with no stride, padding or groups. */
bool wick_is_matmul(const wick_node *node);

/* Whether the device's pointwise kernels are fast for that filter and activation, going forward. */
bool wick_pointwise_suits(const wick_graph *graph, const wick_tensor *filter, wick_activation f);

#endif
