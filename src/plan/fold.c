/* Folds batch norm into the convolution before it, as a scale on the filter and a bias.
 *
 * With fixed statistics, any convolution can take it. In training, the statistics of a 1x1
 * convolution's wide result follow from the mean and covariance of its narrow input, so that result
 * need never exist. docs/folding.md has the algebra, and ops/fold.h the kernels.
 *
 * These rules come first, so they see each layer's nodes as its gradient rule made them. */
#include "plan/fold.h"

#include "layers/ops.h"
#include "ops/fold.h"

#define PARAMS .params_size = sizeof(wick_batchnorm_params)
const wick_op wick_op_fold_filter = {
    .name = "fold_filter", .signature = "filter, statistics, scale, shift, [bias] -> filter, bias"};
const wick_op wick_op_centre = {.name = "centre",
                                .signature = "x, [statistics], [scale], [shift] -> centred, means",
                                PARAMS,
                                .fuses_activation = true};
static const wick_op statistics_op = {
    .name = "fold_statistics",
    .signature = "filter, means, gram -> statistics, [mean], [variance], covariance",
    PARAMS};
const wick_op wick_op_fold_gradients = {
    .name = "fold_gradients",
    .signature = "filter, statistics, scale, means, covariance, products, sums -> "
                 "dscale, dshift, [dfilter], [lines]",
    PARAMS};
const wick_op wick_op_fold_mixing = {.name = "fold_mixing",
                                     .signature = "filter, lines -> mixing, bias"};

static const wick_conv_params product = {
    .window = {.kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}}, .groups = 1};

/* A convolution and its batch norm. The nodes of the backward pass may be NULL. */
typedef struct {
    wick_node *conv, *statistics, *norm;
    wick_node *sums, *backward, *filter_gradient, *data_gradient;
    wick_conv_desc desc;
    wick_sequel sequel;
} pair;

/* False unless the convolution's result, and the gradient of that, serve these nodes alone. */
static bool find_pair(wick_node *norm, pair *p)
{
    const wick_tensor *z = norm->inputs[WICK_NORM_X];
    const wick_tensor *statistics = norm->inputs[WICK_NORM_STATISTICS];
    *p = (pair){.conv = wick_made_by(z, &wick_op_conv),
                .statistics = statistics->producer,
                .norm = norm,
                .sums = wick_read_by(statistics, &wick_op_batchnorm_sums, WICK_NORM_STATISTICS),
                .backward =
                    wick_read_by(statistics, &wick_op_batchnorm_backward, WICK_NORM_STATISTICS),
                .sequel = wick_sequel_of(norm->outputs[0])};
    const int readers = 1 + (p->statistics->inputs[0] == z) + !!p->sums + !!p->backward;
    if (!p->conv || !wick_conv_describe(p->conv, &p->desc) || wick_reader_count(z) != readers)
        return false;
    /* A pool that normalises saves more. */
    if (!p->sequel.add && wick_read_by(p->sequel.result, &wick_op_maxpool, 0))
        return false;
    if (!p->backward)
        return true;
    const wick_tensor *dz = p->backward->outputs[0];
    p->filter_gradient = wick_read_by(dz, &wick_op_conv_filter_gradient, 0);
    p->data_gradient = wick_read_by(dz, &wick_op_conv_data_gradient, 0);
    return wick_reader_count(dz) == !!p->filter_gradient + !!p->data_gradient;
}

static wick_tensor *output_like(wick_graph *graph, wick_node *node, int slot,
                                const wick_tensor *model)
{
    return wick_node_output(graph, node, slot, model->buffer.shape, model->buffer.type);
}

/* Batch norm's node becomes the convolution of x, with the folded filter, which is returned. */
static wick_tensor *fold_forward(wick_graph *graph, const pair *p, const wick_conv_params *params,
                                 wick_tensor *x, wick_tensor *statistics)
{
    wick_node *norm = p->norm;
    wick_tensor *filter = p->conv->inputs[1];
    wick_node *fold =
        wick_insert(graph, norm, &wick_op_fold_filter, NULL,
                    WICK_TENSORS(filter, statistics, norm->inputs[WICK_NORM_SCALE],
                                 norm->inputs[WICK_NORM_SHIFT], p->conv->inputs[WICK_CONV_BIAS]));
    wick_tensor *folded = output_like(graph, fold, 0, filter);
    wick_tensor *bias = wick_node_output(graph, fold, 1, wick_shape_vector(p->desc.out_channels),
                                         filter->buffer.type);
    wick_replace(graph, norm, &wick_op_conv, params, WICK_TENSORS(x, folded, bias));
    norm->layer = p->conv->layer;
    wick_remove(p->conv);
    return folded;
}

/* Batch norm adds a residual and applies any activation for free. Folded, that may take a pass. */
static bool finishes_for_free(const wick_graph *graph, const pair *p, bool is_product)
{
    return ((is_product || !p->sequel.add) && p->sequel.f.kind <= WICK_RELU) ||
           (is_product && wick_pointwise_suits(graph, p->conv->inputs[1], p->sequel.f.kind));
}

/* ---- Fixed statistics ---- */

/* Whether the other branch of a residual block can add this one on its way out. */
static bool other_branch_adds(const pair *p)
{
    const wick_tensor *other = p->sequel.addend;
    if (!other || !wick_only_for(other, p->sequel.add, NULL))
        return false;
    const wick_node *conv = wick_made_by(other, &wick_op_conv);
    return conv ? wick_made_by(conv->inputs[1], &wick_op_fold_filter) && wick_is_matmul(conv)
                : wick_made_by(other, &wick_op_batchnorm) != NULL;
}

/* Only where neither layer learns. It trades a pass over the result for one over the filter. */
void wick_fold_fixed_statistics(wick_graph *graph, wick_node *norm)
{
    pair p;
    if (!((const wick_batchnorm_params *)norm->params)->fixed_statistics || !find_pair(norm, &p) ||
        p.filter_gradient)
        return;
    /* In inference, the depthwise kernels apply any activation. */
    const bool activates = p.desc.groups == p.desc.channels && !p.sums && !p.sequel.add;
    if (!activates && !other_branch_adds(&p) &&
        !finishes_for_free(graph, &p, wick_conv_is_matmul(&p.desc)))
        return;
    if (p.sums && !(wick_only_for(p.sums->outputs[0], p.backward, NULL) &&
                    wick_only_for(p.sums->outputs[1], p.backward, NULL)))
        return;
    if (graph->costs.flops_per_byte <= 0 ||
        wick_tensor_count(norm->outputs[0]) < wick_tensor_count(p.conv->inputs[1]))
        return;
    wick_tensor *folded = fold_forward(graph, &p, p.conv->params, p.conv->inputs[0],
                                       norm->inputs[WICK_NORM_STATISTICS]);
    if (!p.sums || !p.data_gradient)
        return;
    wick_set_input(graph, p.data_gradient, 0, p.sums->inputs[WICK_NORM_DY]);
    wick_set_input(graph, p.data_gradient, 1, folded);
    wick_remove(p.sums);
    wick_remove(p.backward);
}

/* ---- The batch's own statistics ---- */

static bool is_strided(const pair *p)
{
    return p->desc.window.stride.height > 1 || p->desc.window.stride.width > 1;
}

static bool can_fold(const pair *p)
{
    const wick_batchnorm_params *params = p->norm->params;
    wick_conv_desc unstrided = p->desc;
    unstrided.window.stride = product.window.stride;
    return !params->fixed_statistics && !params->joint_statistics &&
           wick_conv_is_matmul(&unstrided) && !p->desc.epilogue.bias && p->desc.channels % 8 == 0 &&
           p->desc.out_channels % 8 == 0 && p->desc.out_channels > p->desc.channels;
}

/* Fewer passes over the wide result, against more over the narrow input, two more products of that
 * with a square matrix, the work on the small matrices, and more launches. All count as bytes. */
static bool pays(const wick_graph *graph, const pair *p)
{
    if (graph->costs.flops_per_byte <= 0)
        return false;
    const bool is_free = finishes_for_free(graph, p, true);
    const bool masks = wick_pointwise_suits(graph, p->conv->inputs[1], p->sequel.f.kind) &&
                       p->sequel.add && p->sequel.f.kind == WICK_RELU;
    const int saved_forward = is_free ? 3 : 1;
    const int saved_backward = masks ? 6 : !p->sequel.activation ? 4 : p->sequel.add ? 3 : 1;
    const double ways = p->sums ? 2 : 1;
    const double rows = (double)wick_shape_rows(p->norm->outputs[0]->buffer.shape);
    const double column_bytes = rows * (double)wick_type_bytes(p->desc.types.x);
    const double in = (double)p->desc.channels;
    const double out = (double)p->desc.out_channels;
    const double saved = column_bytes * out * (saved_forward + (p->sums ? saved_backward : 0));
    const double added = column_bytes * in * (is_strided(p) ? 5 : 3) +
                         2 * rows * in * in / graph->costs.flops_per_byte +
                         2 * out * in * in / graph->costs.small_flops_per_byte +
                         6 * graph->costs.launch_bytes;
    return saved > ways * added;
}

/* What the backward pass needs of the forward one. */
typedef struct {
    wick_tensor *filter, *scale, *centred, *means, *statistics, *covariance, *folded;
} fold;

/* a^T b, summed in fp32. Reports count it among the convolution's passes. */
static wick_tensor *insert_products(wick_graph *graph, const pair *p, const wick_node *next,
                                    wick_tensor *a, wick_tensor *b)
{
    wick_node *node =
        wick_insert(graph, next, &wick_op_conv_filter_gradient, &product, WICK_TENSORS(a, b));
    if (!node)
        return NULL;
    node->layer = p->conv->layer;
    return wick_node_output(graph, node, 0,
                            wick_shape_images(a->buffer.shape.c, b->buffer.shape.c, 1, 1),
                            WICK_FLOAT32);
}

/* A stride only picks pixels, as does an average over windows of one cell. */
static wick_pool_params picking(const pair *p)
{
    return (wick_pool_params){.window = {{1, 1}, p->desc.window.stride, {0, 0}, {1, 1}}};
}

static fold fold_with_statistics(wick_graph *graph, const pair *p)
{
    fold f = {.filter = p->conv->inputs[1],
              .scale = p->norm->inputs[WICK_NORM_SCALE],
              .statistics = p->statistics->outputs[0]};
    const void *params = p->norm->params;
    wick_tensor *x = p->conv->inputs[0];
    wick_shape shape = p->norm->outputs[0]->buffer.shape;
    shape.c = p->desc.channels;
    if (is_strided(p)) {
        const wick_pool_params pool = picking(p);
        x = wick_node_output(graph, wick_insert(graph, p->conv, &wick_op_avgpool, &pool, &x, 1), 0,
                             shape, p->desc.types.x);
    }
    wick_node *centre = wick_insert(graph, p->conv, &wick_op_centre, params, &x, 1);
    f.centred = wick_node_output(graph, centre, 0, shape, p->desc.types.x);
    f.means = wick_node_output(graph, centre, 1, wick_shape_matrix(2, shape.c), WICK_FLOAT32);
    wick_tensor *gram = insert_products(graph, p, p->conv, f.centred, f.centred);
    wick_node *statistics =
        wick_insert(graph, p->norm, &statistics_op, params, WICK_TENSORS(f.filter, f.means, gram));
    f.covariance = wick_node_output(graph, statistics, 3, f.filter->buffer.shape, WICK_FLOAT32);
    if (!f.covariance)
        return f;
    wick_set_output(graph, statistics, 0, f.statistics);
    statistics->outputs[1] = p->statistics->outputs[1];
    statistics->outputs[2] = p->statistics->outputs[2];
    wick_remove(p->statistics);
    f.folded = fold_forward(graph, p, &product, f.centred, f.statistics);
    return f;
}

/* The small term, which comes through the statistics, is made first and the large one is added to
 * it. In the other order, rounding to 16 bits would lose the small one. */
static void fold_data_gradient(wick_graph *graph, const pair *p, const fold *f, wick_tensor *g,
                               wick_tensor *lines)
{
    wick_node *next = p->data_gradient;
    const int64_t channels = p->desc.channels;
    const wick_type type = p->desc.types.x;
    wick_node *node =
        wick_insert(graph, next, &wick_op_fold_mixing, NULL, WICK_TENSORS(f->filter, lines));
    wick_tensor *mixing =
        wick_node_output(graph, node, 0, wick_shape_images(channels, channels, 1, 1), type);
    wick_tensor *bias = wick_node_output(graph, node, 1, wick_shape_vector(channels), type);
    node =
        wick_insert(graph, next, &wick_op_conv, &product, WICK_TENSORS(f->centred, mixing, bias));
    wick_tensor *small = output_like(graph, node, 0, f->centred);
    if (!is_strided(p)) {
        wick_replace(graph, next, next->op, &product, WICK_TENSORS(g, f->folded, small));
        return;
    }
    node = wick_insert(graph, next, next->op, &product, WICK_TENSORS(g, f->folded, small));
    wick_tensor *picked = output_like(graph, node, 0, f->centred);
    const wick_pool_params pool = picking(p);
    wick_replace(graph, next, &wick_op_avgpool_backward, &pool, &picked, 1);
}

static void fold_backward(wick_graph *graph, const pair *p, const fold *f)
{
    wick_tensor *g = p->sums->inputs[WICK_NORM_DY];
    wick_tensor *sums =
        wick_node_output(graph, wick_insert(graph, p->sums, &wick_op_bias_gradient, NULL, &g, 1), 0,
                         f->scale->buffer.shape, WICK_FLOAT32);
    wick_tensor *products = insert_products(graph, p, p->sums, g, f->centred);
    wick_node *node = wick_insert(
        graph, p->sums, &wick_op_fold_gradients, p->sums->params,
        WICK_TENSORS(f->filter, f->statistics, f->scale, f->means, f->covariance, products, sums));
    if (!node)
        return;
    wick_set_output(graph, node, 0, p->sums->outputs[0]);
    wick_set_output(graph, node, 1, p->sums->outputs[1]);
    wick_remove(p->sums);
    if (p->backward)
        wick_remove(p->backward);
    if (p->filter_gradient) {
        wick_set_output(graph, node, 2, p->filter_gradient->outputs[0]);
        wick_remove(p->filter_gradient);
    }
    if (p->data_gradient)
        fold_data_gradient(
            graph, p, f, g,
            wick_node_output(graph, node, 3, f->statistics->buffer.shape, WICK_FLOAT32));
}

void wick_fold_batch_statistics(wick_graph *graph, wick_node *norm)
{
    pair p;
    if (!find_pair(norm, &p) || !can_fold(&p) || !pays(graph, &p))
        return;
    const fold f = fold_with_statistics(graph, &p);
    if (p.sums && wick_graph_ok(graph))
        fold_backward(graph, &p, &f);
}

/* Two folded branches that are added have the same g, so the later one takes the other's sums. */
void wick_fold_shares_sums(wick_graph *graph, wick_node *gradients)
{
    const wick_node *own = wick_made_by(gradients->inputs[WICK_FOLD_SUMS], &wick_op_bias_gradient);
    const wick_node *source = own ? own->inputs[0]->producer : NULL;
    if (source &&
        (source->op == &wick_op_relu_backward || source->op == &wick_op_activation_backward) &&
        source->outputs[1])
        wick_set_input(graph, gradients, WICK_FOLD_SUMS, source->outputs[1]);
}

/* centre(batchnorm(x)), as in a bottleneck: centring then takes no pass of its own. */
void wick_centre_normalises(wick_graph *graph, wick_node *centre)
{
    wick_node *norm = wick_made_by(centre->inputs[0], &wick_op_batchnorm);
    if (!norm || wick_only_reader(centre->inputs[0]) != centre ||
        norm->inputs[WICK_NORM_RESIDUAL] || norm->outputs[1] ||
        wick_node_activation(norm) > WICK_RELU)
        return;
    wick_take_over(graph, centre, norm);
    centre->op = &wick_op_centre;
}
