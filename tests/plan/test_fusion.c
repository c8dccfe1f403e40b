/* Each fusion rule fires on its pattern, leaves near misses alone, and changes no result. */
#include "plan/rewrite.h"
#include "support/mock_device.h"
#include "support/network.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *rule;
    const char *layers;
    const char *ops;           /* "relu=0 add=1": how many nodes of each there are after fusing */
    const char *kept;          /* a layer whose output is read afterwards */
    const char *kept_gradient; /* one whose output's gradient is */
    const char *frozen;        /* the start of the names of weights that are not learned */
    bool fixed_statistics, inference;
    int least_fused_sum;
    bool late;                                    /* the rule is among those that follow planning */
    enum { UNFOLDED, FOLDED, POINTWISE } folding; /* how far the costs let it go */
} example;

#define STEM "c: conv out=8 kernel=3 pad=1\n"
#define NORM STEM "n: batchnorm\n"
#define POOL "p: maxpool kernel=3 stride=2 pad=1\n"
#define RESIDUAL NORM "s: add in=n,c\n r: relu\n"
#define FORK STEM "a: conv out=8 kernel=1\n b: conv in=c out=8 kernel=3 pad=1\n concat in=a,b\n"
#define UP(out) "maxpool kernel=2\n u: conv_transpose out=" #out " kernel=2 stride=2\n"
#define SKIP(out) NORM "r: relu\n" UP(out) "concat in=u,r"
#define DENSE NORM "relu\n d: conv out=4 kernel=1\n j: concat in=c,d\n"
#define WIDEN "w: conv out=16 kernel=1 bias=false\n n: batchnorm\n"
#define WIDE "c: conv out=16 kernel=1\n conv out=8 kernel=3 pad=1\n" WIDEN
#define BLOCK WIDE "add in=n,c\n r: relu\n"
#define SIDE(stride) "conv in=c out=16 kernel=1 bias=false stride=" #stride "\n m: batchnorm\n"
#define HALF "conv in=c out=8 kernel=3 stride=2 pad=1\n"
#define HALVING(out)                                                                               \
    BLOCK "conv out=8 kernel=1\n a: conv out=" #out " kernel=3 stride=2 pad=1\n"                   \
          "conv in=r out=" #out " kernel=1 stride=2 bias=false\n b: batchnorm\n add in=a,b\n"
#define FOLDS "fold_statistics=1 batchnorm=0 batchnorm_sums=0"

static const example examples[] = {
    {"folded batchnorm", STEM WIDEN "silu", FOLDS, .folding = FOLDED},
    {"folded batchnorm", STEM SIDE(2), FOLDS " avgpool=1", .folding = FOLDED},
    {"folded batchnorm", WIDEN, FOLDS " fold_mixing=0", .folding = FOLDED},
    {"folded batchnorm", STEM WIDEN, FOLDS, .frozen = "w.", .folding = FOLDED},
    {"folded batchnorm", STEM WIDEN, FOLDS, .frozen = "n.", .folding = FOLDED},
    {"folded batchnorm", STEM WIDEN, FOLDS, .kept_gradient = "n", .folding = FOLDED},
    {"folded batchnorm", STEM "flatten\n linear out=8\n linear out=16 bias=false\n batchnorm eps=1",
     FOLDS, .folding = FOLDED},
    {"folded batchnorm", STEM WIDEN, "fold_filter=0", .kept = "w", .folding = FOLDED},
    {"folded batchnorm", STEM WIDEN, "fold_filter=0", .kept_gradient = "w", .folding = FOLDED},
    {"folded batchnorm", STEM WIDEN "add in=n,w", "fold_filter=0", .folding = FOLDED},
    {"folded batchnorm", STEM WIDEN POOL, "fold_filter=0", .folding = FOLDED},
    {"folded batchnorm", "conv out=16 kernel=1\n batchnorm", "fold_filter=0", .folding = FOLDED},
    {"folded batchnorm", "conv out=16 kernel=1 pad=1 bias=false\n batchnorm", "fold_filter=0",
     .folding = FOLDED},
    {"folded batchnorm", "conv out=12 kernel=1 bias=false\n batchnorm", "fold_filter=0",
     .folding = FOLDED},

    {"folded batchnorm, fixed", NORM "relu", "batchnorm=0 relu=0", .inference = true,
     .folding = FOLDED},
    {"folded batchnorm, fixed",
     "tanh\n" STEM "f.c: conv out=8 kernel=3 pad=1\n f.n: batchnorm\n relu",
     "batchnorm=0 batchnorm_sums=0", .frozen = "f.", .fixed_statistics = true, .folding = FOLDED},
    {"folded batchnorm, fixed", NORM, "fold_filter=0", .frozen = "c.", .fixed_statistics = true,
     .folding = FOLDED},
    {"folded batchnorm, fixed", NORM, "fold_filter=0", .frozen = "n.", .fixed_statistics = true,
     .folding = FOLDED},
    {"folded batchnorm, fixed", STEM HALF WIDEN SIDE(2) "add in=n,m\n relu",
     "batchnorm=0 add=0 relu=0", .inference = true, .folding = FOLDED},
    {"folded batchnorm, fixed", STEM SIDE(2) HALF WIDEN "add in=m,n", "batchnorm=0 add=0",
     .inference = true, .folding = FOLDED},
    {"folded batchnorm, fixed",
     STEM HALF "conv out=16 kernel=3 pad=1\n n: batchnorm\n" SIDE(2) "add in=n,m\n relu",
     "batchnorm=1 fold_filter=1 add=0", .inference = true, .folding = FOLDED},
    {"folded batchnorm, fixed", NORM "add in=n,n", "batchnorm=0 add=1", .inference = true,
     .folding = FOLDED},
    {"folded batchnorm, fixed", NORM "silu", "fold_filter=0", .inference = true, .folding = FOLDED},

    {"folded conv + add + activation", BLOCK, "add=0 relu=0 pointwise=0", .folding = FOLDED},
    {"folded conv + add + activation", BLOCK, "add=0 relu=0", .inference = true, .folding = FOLDED},
    {"folded conv + add + activation", BLOCK, "pointwise=1 relu=0", .folding = POINTWISE},
    {"folded conv + add + activation", WIDE "add in=c,n\n silu", "pointwise=1 activation=1",
     .folding = POINTWISE},
    {"folded conv + add + activation", WIDE "add in=c,n\n tanh", "pointwise=1 activation=0",
     .folding = POINTWISE},
    {"folded conv + add + activation", WIDE "add in=n,n", "pointwise=0", .folding = POINTWISE},
    {"folded conv + add + activation", WIDE "hardswish",
     "activation=0 pointwise_activation_backward=1", .folding = POINTWISE},
    {"folded conv + add + activation", WIDE "sigmoid\n silu",
     "activation=1 pointwise_activation_backward=0", .folding = POINTWISE},
    {"folded conv + add + activation", WIDE "relu6", "pointwise=0", .kept = "n",
     .folding = POINTWISE},

    {"folded conv + add + activation", WIDE "relu6", "activation=0 activation_backward=1",
     .folding = POINTWISE},
    {"folded conv + add + activation", "conv out=8 kernel=3 groups=8\n batchnorm\n hardswish",
     "batchnorm=0 activation=0", .inference = true, .folding = FOLDED},

    {"two folded branches", STEM WIDEN SIDE(1) "add in=n,m\n relu", "pointwise=1 conv=2",
     .folding = POINTWISE},
    {"two folded branches", STEM WIDEN SIDE(1) "add in=m,n\n relu", "pointwise=1 conv=3",
     .kept = "m", .folding = POINTWISE},

    {"folded data gradient", STEM WIDEN "p: conv out=8 kernel=1\n add in=p,c",
     "pointwise_data_gradient=1 add=1", .folding = POINTWISE},

    {"folded branches share sums", STEM WIDEN SIDE(1) "add in=n,m\n relu",
     "fold_gradients=2 bias_gradient=2", .folding = FOLDED},

    {"data gradient + relu of a folded conv", BLOCK "p: conv out=16 kernel=1\n add in=p,r",
     "pointwise_data_gradient=2 relu_backward=0", .folding = POINTWISE},
    {"data gradient + relu of a folded conv", BLOCK "conv out=8 kernel=3", "relu_backward=1",
     .folding = POINTWISE},
    {"data gradient + relu of a folded conv", BLOCK "conv out=8 kernel=1", "relu_backward=1",
     .kept_gradient = "r", .folding = POINTWISE},

    {"strided shortcut, backward", HALVING(24), "avgpool=1 avgpool_backward=0",
     .folding = POINTWISE},
    {"strided shortcut, backward", HALVING(16), "conv_data_gradient=4", .folding = POINTWISE},
    {"strided shortcut, backward", HALVING(24), "avgpool=1 avgpool_backward=1",
     .kept_gradient = "r", .folding = POINTWISE},

    {"batchnorm + centre", STEM "batchnorm\n relu\n" WIDEN, "batchnorm=0", .folding = FOLDED},
    {"batchnorm + centre", STEM "batchnorm\n relu6\n" WIDEN, "batchnorm=1", .folding = FOLDED},
    {"batchnorm + centre", STEM "b: batchnorm\n" WIDEN, "batchnorm=1", .kept = "b",
     .folding = FOLDED},

    {"batchnorm + add", NORM "add in=c,n", "add=0", .inference = true},
    {"batchnorm + add", NORM "add in=n,c", "add=1", .inference = true, .kept = "n"},
    {"batchnorm + add", NORM "add in=n,n", "add=1", .inference = true},
    {"batchnorm + add", NORM "m: batchnorm in=c\n add in=n,m,c", "add=1", .inference = true},
    {"batchnorm + add", NORM "r: relu\n add in=r,c", "add=1 relu=0", .inference = true},

    {"conv or batchnorm + relu", STEM "relu", "relu=0 relu_backward=1"},
    {"conv or batchnorm + relu", STEM "relu", "relu=1", .kept = "c"},
    {"conv or batchnorm + relu", STEM "r: relu\n concat in=r,c", "relu=1"},
    {"conv or batchnorm + relu", STEM "relu\n relu", "relu=1"},

    {"relu + maxpool, backward", STEM "r: relu\n" POOL, "relu=0 relu_backward=0"},
    {"relu + maxpool, backward", STEM "r: relu\n" POOL, "relu_backward=0", .kept = "r"},
    {"relu + maxpool, backward", STEM "r: relu\n" POOL, "relu_backward=1", .kept_gradient = "r"},
    {"relu + maxpool, backward", STEM "r: relu\n" POOL "q: avgpool in=r kernel=2\n add in=p,q",
     "relu_backward=1"},
    {"relu + maxpool, backward", STEM "r: relu\n t: tanh in=c\n add in=r,t\n" POOL,
     "relu_backward=1"},

    {"relu + maxpool", STEM "tanh\n r: relu\n" POOL, "relu=0 relu_backward=0"},
    {"relu + maxpool", STEM "tanh\n r: relu\n" POOL, "relu=1", .kept = "r"},

    {"unread argmax", STEM POOL, "argmax=0", .inference = true},
    {"unread argmax", STEM POOL, "argmax=0 maxpool_backward=0", .frozen = "c."},
    {"unread argmax", STEM POOL, "argmax=1"},

    {"batchnorm + maxpool", NORM "relu\n" POOL, "batchnorm_pool=1 batchnorm=0", .inference = true},
    {"batchnorm + maxpool", NORM POOL, "batchnorm_pool=0", .kept = "n"},
    {"batchnorm + maxpool", RESIDUAL POOL, "batchnorm_pool=0 relu_backward=0"},

    {"batchnorm + maxpool, backward", NORM POOL, "batchnorm_pool_backward=1 maxpool_backward=0"},
    {"batchnorm + maxpool, backward", NORM "relu\n" POOL,
     "batchnorm_pool_backward=1 relu_backward=0"},
    {"batchnorm + maxpool, backward", NORM "relu\n" POOL, "batchnorm_pool_backward=1",
     .fixed_statistics = true},
    {"batchnorm + maxpool, backward", NORM "relu\n" POOL,
     "batchnorm_pool_backward=0 maxpool_backward=0", .frozen = "c."},
    {"batchnorm + maxpool, backward", NORM "relu\n" POOL, "batchnorm_pool_backward=1",
     .frozen = "n."},
    {"batchnorm + maxpool, backward", NORM "relu\n" POOL, "batchnorm_pool=1 maxpool_backward=1",
     .kept_gradient = "n"},

    {"batchnorm + relu, backward", NORM "relu", "relu_backward=0 gates=0"},
    {"batchnorm + relu, backward", NORM "relu", "relu_backward=0", .fixed_statistics = true},
    {"batchnorm + relu, backward", NORM "relu", "relu_backward=0 batchnorm_backward=0",
     .frozen = "c."},
    {"batchnorm + relu, backward", NORM "relu", "relu_backward=0", .frozen = "n."},
    {"batchnorm + relu, backward", NORM "relu", "relu_backward=1", .kept = "n"},
    {"batchnorm + relu, backward", NORM "relu", "gates=1", .kept_gradient = "n"},
    {"batchnorm + relu, backward", NORM "r: relu\n concat in=r,n", "relu_backward=1"},

    {"batchnorm + add + relu, backward", RESIDUAL, "relu_backward=0 gates=1"},
    {"batchnorm + add + relu, backward", RESIDUAL, "gates=1", .fixed_statistics = true},
    {"batchnorm + add + relu, backward", RESIDUAL, "gates=1", .frozen = "c."},
    {"batchnorm + add + relu, backward", NORM "m: batchnorm in=c\n add in=n,m\n relu", "gates=1"},
    {"batchnorm + add + relu, backward", RESIDUAL, "relu_backward=1 gates=0", .kept = "s"},
    {"batchnorm + add + relu, backward",
     "c: conv out=6 kernel=1\n n: batchnorm\n add in=n,c\n relu", "relu_backward=1 gates=0"},
    {"batchnorm + add + relu, backward",
     "n: batchnorm\n" STEM "m: batchnorm in=n\n add in=m,c\n relu", "gates=1", .frozen = "m."},

    {"batchnorm + activation, backward", NORM "hardswish", "activation=0 activation_backward=0"},
    {"batchnorm + activation, backward", NORM "tanh", "activation=0 activation_backward=0"},
    {"batchnorm + activation, backward", NORM "leaky_relu slope=0.3", "activation_backward=0",
     .fixed_statistics = true},
    {"batchnorm + activation, backward", NORM "silu", "activation_backward=0", .frozen = "c."},
    {"batchnorm + activation, backward", NORM "a: gelu\n concat in=a,n", "activation_backward=1"},
    {"batchnorm + activation, backward", NORM "relu\n silu", "activation_backward=1"},
    {"batchnorm + activation, backward", NORM "silu\n tanh", "activation_backward=1"},

    {"batchnorm + add + activation, backward", NORM "add in=n,c\n silu",
     "activation=0 activation_backward=0"},
    {"batchnorm + add + activation, backward", NORM "add in=n,c\n sigmoid",
     "activation=0 activation_backward=0"},
    {"batchnorm + add + activation, backward", NORM "relu6", "activation_backward=0",
     .kept_gradient = "n"},

    {"batchnorm + activation", NORM "relu6", "activation=0", .inference = true},
    {"batchnorm + activation", NORM "relu6", "activation=1", .kept = "n"},
    {"batchnorm + activation", NORM "hardswish\n" POOL, "activation=0 batchnorm_pool=0"},

    /* The classifier always has one. */
    {"bias gradient", STEM "relu", "bias_gradient=1"},
    {"bias gradient", STEM POOL, "bias_gradient=1"},
    {"bias gradient", STEM "tanh", "bias_gradient=1"},
    {"bias gradient", STEM "relu", "bias_gradient=2", .least_fused_sum = 1 << 20},
    {"bias gradient", STEM "relu", "bias_gradient=1", .least_fused_sum = 100},
    {"bias gradient", STEM "tanh", "bias_gradient=2", .least_fused_sum = 1 << 20},
    {"bias gradient", STEM POOL, "bias_gradient=1", .least_fused_sum = 1 << 20},
    {"bias gradient", FORK, "bias_gradient=2"},
    {"bias gradient", STEM "dropout", "bias_gradient=2"},
    {"bias gradient", STEM "d: conv in=input out=8 kernel=1\n add in=c,d\n relu",
     "bias_gradient=2"},

    {"data gradient + add",
     STEM
     "a: conv out=8 kernel=3 stride=2 pad=1\n b: conv in=c out=8 kernel=1 stride=2\n add in=a,b",
     "add=1"},
    {"data gradient + add", FORK, "add=0"},
    {"data gradient + add", STEM "a: conv out=8 kernel=1\n add in=a,c", "add=1"},
    {"data gradient + add", STEM "a: tanh\n b: gelu in=c\n concat in=a,b", "add=1"},

    {"batchnorm's gradient + add", RESIDUAL, "add=0"},
    {"batchnorm's gradient + add", NORM "s: silu\n add in=s,c", "add=2"},

    {"maxpool's gradient + add", STEM "p: maxpool kernel=3 stride=1 pad=1\n mul in=p,c",
     "maxpool_backward_add=1 maxpool_backward=0 add=0"},
    {"maxpool's gradient + add", STEM "p: maxpool kernel=3 stride=1 pad=1\n add in=p,c",
     "maxpool_backward_add=1"},

    {"batchnorm or bias + concat", NORM "r: relu\n batchnorm in=c\n s: relu\n concat in=r,s",
     "affine_concat=1 concat=0 batchnorm=0"},
    {"batchnorm or bias + concat", NORM "r: relu\n m: batchnorm in=c\n concat in=r,m",
     "concat=0 batchnorm=1"},
    {"batchnorm or bias + concat", NORM "m: batchnorm in=c\n concat in=n,m", "batchnorm=1",
     .kept = "m"},
    {"batchnorm or bias + concat", NORM "concat in=n,n", "concat=0 batchnorm=0"},
    {"batchnorm or bias + concat", NORM "t: tanh\n m: batchnorm\n concat in=m,n,t",
     "concat=0 batchnorm=1"},
    {"batchnorm or bias + concat", STEM UP(3) "concat in=u,c", "add_bias=0 concat=0"},
    {"batchnorm or bias + concat", STEM UP(8) "concat in=u,c", "add_bias=1 concat=1", .kept = "u"},

    {"batchnorm + concat and maxpool", SKIP(8), "batchnorm=0 batchnorm_pool=1 add_bias=0"},
    {"batchnorm + concat and maxpool", SKIP(8), "batchnorm=0 maxpool=0", .inference = true},
    {"batchnorm + concat and maxpool", SKIP(8), "batchnorm=1", .kept = "r"},
    {"batchnorm + concat and maxpool", SKIP(8), "batchnorm=1", .kept_gradient = "r"},
    {"batchnorm + concat and maxpool", NORM "r: relu\n" POOL, "batchnorm=1", .kept_gradient = "r"},

    {"concat + statistics", DENSE "batchnorm", "batchnorm_join_channels=1", .late = true},
    {"concat + statistics", DENSE "batchnorm eps=0.1", "batchnorm_join_channels=0", .late = true},
    {"concat + statistics", FORK "batchnorm", "batchnorm_join_channels=0", .late = true},

    {"concat + batchnorm", DENSE "batchnorm\n relu", "concat_batchnorm=1 concat=0", .late = true},
    {"concat + batchnorm", DENSE "batchnorm", "concat=0", .fixed_statistics = true, .late = true},
    {"concat + batchnorm", DENSE "batchnorm", "concat=0", .kept = "j", .late = true},
    {"concat + batchnorm", DENSE "t: tanh\n m: batchnorm in=j\n mul in=m,t", "concat=1",
     .late = true},
    {"concat + batchnorm", FORK "batchnorm", "concat=1", .late = true},

    {"slice + maxpool's gradient", SKIP(8), "slice=1 add=0 bias_gradient=2", .late = true},
    {"slice + maxpool's gradient", SKIP(4), "slice=2 add=0", .late = true},

    {"slice + batchnorm's gradient", NORM "concat in=c,n", "slice=1"},
    {"slice + batchnorm's gradient", NORM "relu\n d: conv out=16 kernel=1\n concat in=d,c",
     "slice=1 add=0"},
    {"slice + batchnorm's gradient", NORM "t: tanh in=c\n concat in=t,n", "slice=2",
     .kept_gradient = "n"},
    {"slice + batchnorm's gradient", NORM "d: conv in=c out=4 kernel=1\n concat in=d,n", "slice=2"},

    {"mul + add", STEM "s: scale\n add in=s,c", "add=0"},
    {"mul + add", STEM "s: scale\n add in=s,c", "add=1", .kept = "s"},
    {"mul + add", STEM "global_avgpool\n g: sigmoid\n mul in=c,g", "add=0 avgpool_backward=0"},
    {"mul + add", STEM "g: avgpool kernel=6x1\n mul in=c,g", "add=0 avgpool_backward=1"},

    {"loss + its gradient", STEM, "cross_entropy_backward=0 loss_scale=0"},
};

static wick_runtime *runtime;

static int count_second_outputs(const wick_graph *graph, const char *op)
{
    int count = 0;
    for (int i = 0; i < graph->node_count; i++)
        count += strcmp(graph->nodes[i]->op->name, op) == 0 && graph->nodes[i]->outputs[1];
    return count;
}

static void check_ops(const example *e, const wick_graph *graph)
{
    wick_text ops = wick_text_format("%s", e->ops);
    for (char *rest = ops.text; rest;) {
        const char *op = strsep(&rest, "=");
        const int count = strcmp(op, "argmax") == 0  ? count_second_outputs(graph, "maxpool")
                          : strcmp(op, "gates") == 0 ? count_second_outputs(graph, "batchnorm")
                                                     : count_nodes(graph, op);
        if (count != strtol(strsep(&rest, " "), NULL, 10))
            fail_msg("example %d (%s): %s=%d", (int)(e - examples), e->rule, op, count);
    }
}

static network build(const example *e)
{
    const wick_mode mode = e->inference || e->fixed_statistics ? WICK_INFERENCE : WICK_TRAINING;
    const network net = network_from_text(wick_graph_create(runtime, mode), e->layers,
                                          wick_shape_images(3, 8, 6, 6));
    wick_graph *graph = net.graph;
    graph->costs = e->folding == UNFOLDED ? (wick_costs){0} : always_pays(runtime->device);
    graph->costs.least_fused_sum = e->least_fused_sum;
    if (e->folding == FOLDED)
        graph->costs.pointwise_depth = 0;
    for (int i = 0; e->frozen && i < graph->tensor_count; i++)
        if (strncmp(graph->tensors[i]->name, e->frozen, strlen(e->frozen)) == 0)
            graph->tensors[i]->needs_gradient = false;
    if (!e->inference)
        wick_backward(graph, net.loss);
    wick_keep(net.logits);
    if (e->kept)
        wick_keep(layer_output(graph, e->kept));
    if (e->kept_gradient)
        wick_keep(layer_output(graph, e->kept_gradient)->gradient);
    for (int i = 0; i < graph->tensor_count; i++)
        if (graph->tensors[i]->role == WICK_WEIGHT)
            wick_keep(graph->tensors[i]->gradient);
    return net;
}

/* Scales of both signs, and shifts that are not zero: the usual 1 and 0 would hide mistakes. */
static void randomise_norms(const wick_graph *graph)
{
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *tensor = graph->tensors[i];
        if (tensor->role == WICK_WEIGHT && tensor->buffer.shape.rank == 1)
            assert_ok(wick_device_fill(runtime->device, &tensor->buffer, (wick_fill){.scale = 1},
                                       wick_hash(tensor->name)));
    }
}

/* Gives each kept tensor's values, and returns their number. */
static int run(const example *e, unsigned stages, outcome *results)
{
    wick_variables_free(runtime);
    runtime->stages = stages;
    network net = build(e);
    network_compile(runtime, &net);
    if (stages)
        check_ops(e, net.graph);
    randomise_norms(net.graph);
    network_feed(&net, 1);
    assert_ok(wick_run(net.program));
    int count = 0;
    for (int i = 0; i < net.graph->tensor_count; i++) {
        if (net.graph->tensors[i]->kept) {
            results[count] = (outcome){0};
            outcome_add_tensor(&results[count++], &net, net.graph->tensors[i]);
        }
    }
    wick_program_free(net.program);
    return count;
}

/* Value by value, with room for a bias before batch norm, whose gradient is only rounding. */
static void check_close(const example *e, outcome actual, outcome expected)
{
    assert_int_equal(actual.count, expected.count);
    for (int64_t i = 0; i < actual.count; i++)
        if (!(fabsf(actual.values[i] - expected.values[i]) <=
              2e-5F * (1 + fabsf(expected.values[i]))))
            fail_msg("example %d (%s): %g, not %g", (int)(e - examples), e->rule, actual.values[i],
                     expected.values[i]);
    free(actual.values);
    free(expected.values);
}

static void fused_graphs_have_the_expected_ops_and_results(void **state)
{
    runtime = open_runtime(test_options(), 0);
    mock_algorithms(runtime, (const mock_algorithm[]){{"only", 1, 0}, {NULL}});
    for (const example *e = examples; e < examples + WICK_LENGTH(examples); e++) {
        if (e->folding == POINTWISE && !always_pays(runtime->device).pointwise_depth)
            continue; /* a GPU has those kernels only in 16 bits, where test_fold.c runs them */
        outcome expected[32];
        outcome actual[32];
        const int count = run(e, 0, expected);
        const unsigned late = e->late ? WICK_STAGE_FUSE_ALWAYS : 0;
        assert_int_equal(run(e, WICK_STAGE_FUSE | WICK_STAGE_REUSE | late, actual), count);
        for (int i = 0; i < count; i++)
            check_close(e, actual[i], expected[i]);
    }
    wick_runtime_close(runtime);
}

static void every_rule_has_an_example(void **state)
{
    for (int r = 0; r < wick_fusion_rule_count; r++) {
        int count = 0;
        for (int i = 0; i < WICK_LENGTH(examples); i++)
            count += strcmp(examples[i].rule, wick_fusion_rules[r].name) == 0;
        if (count == 0)
            fail_msg("\"%s\" has no example", wick_fusion_rules[r].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fused_graphs_have_the_expected_ops_and_results),
        cmocka_unit_test(every_rule_has_an_example),
    };
    return RUN_ON_EACH_DEVICE(tests);
}
