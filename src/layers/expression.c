/* Where expressions start: inputs, parameters and constants, and the checks on every call. */
#include "layers/expression.h"

#include "layers/ops.h"
#include "tensor/text.h"

#include <string.h>

/* Whether the public call wick_NAME may add to the graph. */
static bool is_open(wick_graph *graph, const char *name)
{
    if (wick_graph_status(graph) != WICK_OK)
        return false;
    if (graph->program || graph->phase == WICK_PHASE_UPDATE)
        wick_graph_fail(graph, "wick_%s must come before %s", name,
                        graph->program ? "wick_compile" : "wick_optimize");
    graph->layer = name;
    return wick_graph_ok(graph);
}

static wick_tensor *true_value(wick_graph *graph, wick_tensor *x)
{
    if (x->buffer.type == WICK_INT32)
        return wick_graph_fail(graph,
                               "wick_%s cannot take labels, which are for wick_cross_entropy; give "
                               "numbers with wick_input",
                               graph->layer);
    wick_tensor *value = wick_as_type(graph, x, WICK_FLOAT32);
    return x->loss_scale ? wick_div(graph, value, x->loss_scale) : value;
}

wick_graph *wick_expression_begin(const char *name, wick_tensor **a, wick_tensor **b)
{
    const wick_tensor *first = *a;
    const wick_tensor *second = b ? *b : first;
    if (!first && !second)
        return NULL;
    wick_graph *graph = (first ? first : second)->graph;
    if (!is_open(graph, name))
        return NULL;
    if (!first || !second || second->graph != graph) {
        wick_graph_fail(graph, "wick_%s needs two tensors from one graph", name);
        return NULL;
    }
    *a = true_value(graph, *a);
    if (b)
        *b = true_value(graph, *b);
    return wick_graph_ok(graph) ? graph : NULL;
}

bool wick_rank_valid(wick_graph *graph, const char *name, wick_sizes sizes)
{
    if (sizes.rank < 0 || sizes.rank > WICK_LENGTH(sizes.size))
        wick_graph_fail(graph, "%s would have %d dimensions; a tensor has from 0 to 4", name,
                        sizes.rank);
    return wick_graph_ok(graph);
}

bool wick_axis_valid(wick_graph *graph, const wick_tensor *x, int *axis)
{
    const wick_shape shape = x->buffer.shape;
    if (*axis < -shape.rank || *axis >= shape.rank)
        wick_graph_fail(graph, "wick_%s was given axis %d, but %s (%s) has %d, counted from 0",
                        graph->layer, *axis, x->name, wick_text_shape(shape).text, shape.rank);
    else if (*axis < 0)
        *axis += shape.rank;
    return wick_graph_ok(graph);
}

static bool leaf_valid(wick_graph *graph, const char *call, const char *name, wick_sizes shape)
{
    enum { LONGEST_NAME = 200 };
    if (!is_open(graph, call))
        return false;
    /* The optimiser's state is called NAME#something. */
    if (!name || !*name || strlen(name) > LONGEST_NAME || strchr(name, '#'))
        wick_graph_fail(graph, "wick_%s needs a name of 1 to %d bytes, without a #", call,
                        LONGEST_NAME);
    return wick_graph_ok(graph) && wick_rank_valid(graph, name, shape);
}

static wick_tensor *add_leaf(wick_graph *graph, wick_role role, const char *name, wick_sizes shape,
                             const float *values)
{
    wick_tensor *leaf = wick_graph_tensor(graph, role, name, wick_shape_of(shape), WICK_FLOAT32);
    if (!leaf)
        return NULL;
    leaf->needs_gradient = true;
    if (values)
        leaf->given = wick_graph_allocate(graph, values, (size_t)wick_buffer_bytes(&leaf->buffer));
    return leaf;
}

wick_tensor *wick_input(wick_graph *graph, const char *name, wick_sizes shape, const float *values)
{
    if (!leaf_valid(graph, "input", name, shape))
        return NULL;
    return wick_keep(add_leaf(graph, WICK_INPUT, name, shape, values));
}

wick_tensor *wick_parameter(wick_graph *graph, const char *name, wick_sizes shape,
                            const float *values)
{
    if (!leaf_valid(graph, "parameter", name, shape))
        return NULL;
    wick_tensor *existing = wick_graph_find(graph, name);
    if (existing && values)
        return wick_graph_fail(graph,
                               "the graph already has a weight named \"%s\"; choose another name, "
                               "or share that one by passing NULL for its values",
                               name);
    if (existing) /* this checks its shape */
        return wick_graph_tensor(graph, WICK_WEIGHT, name, wick_shape_of(shape),
                                 existing->buffer.type);
    wick_tensor *weight = add_leaf(graph, WICK_WEIGHT, name, shape, values);
    /* Each value of x w is a sum over w's rows, so it then has the variance of x. */
    if (weight && shape.rank >= 2)
        weight->initial.scale = 1 / sqrtf((float)shape.size[shape.rank - 2]);
    return weight;
}

wick_tensor *wick_number(wick_graph *graph, float value)
{
    static const wick_op fill_op = {
        .name = "fill", .signature = "-> y", .params_size = sizeof(wick_fill_params)};
    const wick_fill_params params = {.fill = {.mean = value}};
    return wick_graph_apply(graph, &fill_op, &params, NULL, 0);
}

wick_tensor *wick_constant(wick_graph *graph, float value)
{
    wick_tensor *constant = is_open(graph, "constant") ? wick_number(graph, value) : NULL;
    if (constant)
        constant->needs_gradient = true;
    return constant;
}
