/* The layers that join branches: add, mul and concat. */
#include "layers/layer.h"
#include "layers/ops.h"
#include "ops/move.h"
#include "tensor/text.h"

#include <string.h>

/* "a is 16x8x8 and b is 16x4x4", without the batch. */
static wick_tensor *mismatch(const wick_layer_call *layer, const wick_tensor *other,
                             const char *rule)
{
    const wick_tensor *first = layer->inputs[0];
    const wick_text first_shape = wick_text_shape(first->buffer.shape);
    const wick_text other_shape = wick_text_shape(other->buffer.shape);
    const bool same_batch = first->buffer.shape.n == other->buffer.shape.n;
    const size_t batch = same_batch ? strcspn(first_shape.text, "x") + 1 : 0;
    return wick_graph_fail(layer->graph, "%s needs inputs of %s, but %s is %s and %s is %s",
                           layer->type->name, rule, first->name, first_shape.text + batch,
                           other->name, other_shape.text + batch);
}

static wick_tensor *build_add(wick_graph *graph, const wick_layer_call *layer)
{
    wick_tensor *sum = layer->inputs[0];
    for (int i = 1; i < layer->input_count; i++) {
        if (!wick_shape_equal(layer->inputs[i]->buffer.shape, layer->inputs[0]->buffer.shape))
            return mismatch(layer, layer->inputs[i], "one shape");
        sum = WICK_APPLY(graph, &wick_op_add, NULL, sum, layer->inputs[i]);
    }
    return sum;
}

/* The largest input comes first, and the others are broadcast to its shape. */
static wick_tensor *build_mul(wick_graph *graph, const wick_layer_call *layer)
{
    int largest = 0;
    for (int i = 1; i < layer->input_count; i++)
        if (wick_tensor_count(layer->inputs[i]) > wick_tensor_count(layer->inputs[largest]))
            largest = i;
    wick_tensor *product = layer->inputs[largest];
    const wick_shape full = product->buffer.shape;
    for (int i = 0; i < layer->input_count; i++) {
        const wick_shape shape = layer->inputs[i]->buffer.shape;
        if (shape.rank != full.rank || !wick_broadcasts_to(shape, full))
            return mismatch(layer, layer->inputs[i ? i : largest],
                            "one shape, or with sizes of 1 in one of them");
        if (i != largest)
            product = wick_mul(graph, product, layer->inputs[i]);
    }
    return product;
}

static void concat_shape(const wick_node *concat, wick_buffer *y)
{
    y->shape.c = 0;
    WICK_FOR_INPUTS (input, concat)
        y->shape.c += input->buffer.shape.c;
}

const wick_op wick_op_slice = {.name = "slice",
                               .signature = "x -> y, [dbias]",
                               .params_size = sizeof(wick_slice_params),
                               .by_sample = WICK_EVERY_SLOT};

/* Each input gets back its own channels of dy. */
static void concat_gradient(wick_graph *graph, const wick_node *concat, wick_tensor *dy)
{
    wick_slice_params slice = {0};
    WICK_FOR_INPUTS (input, concat) {
        if (input->needs_gradient)
            wick_accumulate_gradient(
                graph, input,
                WICK_APPLY_AS(graph, &wick_op_slice, &slice, input->buffer.shape, dy));
        slice.first_channel += input->buffer.shape.c;
    }
}

const wick_op wick_op_concat = {.name = "concat",
                                .signature = "a, b, ... -> y",
                                .shape = concat_shape,
                                .gradient = concat_gradient,
                                .by_sample = WICK_EVERY_SLOT};

static wick_tensor *build_concat(wick_graph *graph, const wick_layer_call *layer)
{
    for (int i = 1; i < layer->input_count; i++) {
        wick_shape shape = layer->inputs[i]->buffer.shape;
        shape.c = layer->inputs[0]->buffer.shape.c;
        if (!wick_shape_equal(shape, layer->inputs[0]->buffer.shape))
            return mismatch(layer, layer->inputs[i], "one height and width");
    }
    return wick_graph_apply(graph, &wick_op_concat, NULL, layer->inputs, layer->input_count);
}

static const wick_layer_type add_layer = {.name = "add", .joins = true, .build = build_add};
static const wick_layer_type mul_layer = {.name = "mul", .joins = true, .build = build_mul};
static const wick_layer_type concat_layer = {
    .name = "concat", .joins = true, .build = build_concat};
WICK_LAYER(add_layer);
WICK_LAYER(mul_layer);
WICK_LAYER(concat_layer);
