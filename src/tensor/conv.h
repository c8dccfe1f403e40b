/* The description of one convolution pass, as devices, the tuner and the workspace pool see it:
 *
 *     forward          x and the filter give y = activation(conv(x, filter) + bias)
 *     data gradient    dy and the filter give dx
 *     filter gradient  dy and x give dfilter
 *
 * A gradient takes the slot of its tensor. The public wick_conv cannot grow, so runtime/conv.c
 * converts it to this description.
 *
 * A pass may take in the work of its neighbours, as a prologue or an epilogue. What each computes
 * is defined by the kernels that runtime/unfused.c runs for it, and the tuner holds every fused
 * algorithm against those. To add one: give it a member here and in the key, a slot for each new
 * operand, a step in unfused.c, a place among the node's operands in layers/conv.c, and a rule. */
#ifndef WICK_TENSOR_CONV_H
#define WICK_TENSOR_CONV_H

#include "tensor/activation.h"
#include "tensor/text.h"

#include <string.h>

/* What happens to an input as it is read. */
typedef struct {
    /* Forward and filter gradient: x stands for activation(batchnorm(x)). Padding stays zero. */
    bool norm;
    wick_activation activation; /* only with `norm` */
    float slope;                /* of a leaky ReLU */
    bool unpool;                /* gradients: dy stands for maxpool_backward(dy, argmax) */
    /* Filter gradient: then for batchnorm_backward of that, with `saved` as its x, no activation,
     * and statistics of `norm_rows` values, or 0 if they are fixed. Never together with `norm`. */
    bool norm_gradient;
    int64_t norm_rows;
} wick_conv_prologue;

/* What happens to a sum before it is stored, in this order. */
typedef struct {
    bool bias, residual; /* forward: add these */
    bool accumulate;     /* gradients: add what the result holds */
    /* The forward pass applies it. The data gradient is multiplied by its derivative, which is
     * found from `saved` as in ops/activation.h or, with `norm_sums`, at batchnorm(saved). */
    wick_activation activation;
    float slope;
    bool mask;         /* with `norm_sums`, instead of an activation: multiply by the mask's bit */
    bool pool, argmax; /* forward: y is max pooled. After a ReLU, argmax marks the zeros. */
    /* Forward: batchnorm_statistics of y, and whether they move the running ones. */
    bool statistics, running;
    float epsilon, momentum;
    bool norm_sums; /* data gradient: batchnorm_sums, with `saved` as x and the result as g */
    /* Each channel's sum, as the shift's gradient: of the data gradient's result, or of the filter
     * gradient's dy. */
    bool bias_gradient;
} wick_conv_epilogue;

typedef struct {
    wick_conv_pass pass;
    int64_t batch, channels, height, width; /* of x */
    int64_t out_channels, groups;
    wick_window window;
    struct {
        wick_type x, filter, y; /* the bias has the filter's */
    } types;
    wick_conv_prologue prologue;
    wick_conv_epilogue epilogue;
    wick_window pool; /* for `pool` and `unpool`: at most 255 cells, and its size rounds down */
} wick_conv_desc;

/* Whether it has more than every algorithm can do: a bias and ReLU forward, or accumulation. */
static inline bool wick_conv_is_fused(const wick_conv_desc *conv)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    const wick_conv_prologue *p = &conv->prologue;
    return p->norm || p->unpool || p->norm_gradient || e->residual || e->statistics || e->pool ||
           e->norm_sums || e->bias_gradient ||
           e->activation > (conv->pass == WICK_FORWARD ? WICK_RELU : WICK_IDENTITY);
}

/* The whole description as text. Two passes are the same exactly if their keys are. */
static inline wick_text wick_conv_key(const wick_conv_desc *conv)
{
    const wick_window *w = &conv->window;
    const wick_conv_prologue *p = &conv->prologue;
    const wick_conv_epilogue *e = &conv->epilogue;
    wick_text key = wick_text_format(
        "%s %" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 " out=%" PRId64 " groups=%" PRId64
        " kernel=%dx%d stride=%dx%d pad=%dx%d dilation=%dx%d types=%d,%d,%d epilogue=%d,%d,%d",
        wick_conv_pass_name(conv->pass), conv->batch, conv->channels, conv->height, conv->width,
        conv->out_channels, conv->groups, w->kernel.height, w->kernel.width, w->stride.height,
        w->stride.width, w->pad.height, w->pad.width, w->dilation.height, w->dilation.width,
        (int)conv->types.x, (int)conv->types.filter, (int)conv->types.y, e->bias,
        (int)e->activation, e->accumulate);
    if (!wick_conv_is_fused(conv))
        return key;
    wick_text_append(&key, " in=%d%d,%d,%g then=%d%d%d%d%d%d%d%d,%g,%g,%g", p->norm, p->unpool,
                     (int)p->activation, (double)p->slope, e->residual, e->mask, e->statistics,
                     e->running, e->pool, e->argmax, e->norm_sums, e->bias_gradient,
                     (double)e->slope, (double)e->epsilon, (double)e->momentum);
    if (p->norm_gradient)
        wick_text_append(&key, " norm_gradient=%" PRId64, p->norm_rows);
    w = &conv->pool;
    if (e->pool || p->unpool)
        wick_text_append(&key, " pool=%dx%d,%dx%d,%dx%d", w->kernel.height, w->kernel.width,
                         w->stride.height, w->stride.width, w->pad.height, w->pad.width);
    return key;
}

static inline wick_shape wick_conv_x_shape(const wick_conv_desc *conv)
{
    return wick_shape_images(conv->batch, conv->channels, conv->height, conv->width);
}

static inline wick_shape wick_conv_filter_shape(const wick_conv_desc *conv)
{
    return wick_shape_images(conv->out_channels, conv->channels / conv->groups,
                             conv->window.kernel.height, conv->window.kernel.width);
}

static inline wick_shape wick_conv_y_shape(const wick_conv_desc *conv)
{
    const wick_window *window = &conv->window;
    return wick_shape_images(
        conv->batch, conv->out_channels,
        wick_window_steps(conv->height, window->kernel.height, window->stride.height,
                          window->pad.height, window->dilation.height),
        wick_window_steps(conv->width, window->kernel.width, window->stride.width,
                          window->pad.width, window->dilation.width));
}

/* What y or dy has in memory: that shape, unless the pass pools or unpools. */
static inline wick_shape wick_conv_stored_y_shape(const wick_conv_desc *conv)
{
    const wick_window *pool = &conv->pool;
    wick_shape y = wick_conv_y_shape(conv);
    if (conv->epilogue.pool || conv->prologue.unpool) {
        y.h = wick_window_steps(y.h, pool->kernel.height, pool->stride.height, pool->pad.height, 1);
        y.w = wick_window_steps(y.w, pool->kernel.width, pool->stride.width, pool->pad.width, 1);
    }
    return y;
}

/* True if each pass is one matrix product of the operands as they lie in memory. */
static inline bool wick_conv_is_matmul(const wick_conv_desc *conv)
{
    const wick_window *window = &conv->window;
    return conv->groups == 1 && window->kernel.height == 1 && window->kernel.width == 1 &&
           window->stride.height == 1 && window->stride.width == 1 && window->pad.height == 0 &&
           window->pad.width == 0;
}

/* The same for all three passes. */
static inline double wick_conv_flops(const wick_conv_desc *conv)
{
    return 2.0 * (double)wick_shape_rows(wick_conv_y_shape(conv)) *
           (double)wick_shape_count(wick_conv_filter_shape(conv));
}

/* ---- Operands ---- */

enum {
    WICK_SLOT_X,
    WICK_SLOT_Y,
    WICK_SLOT_FILTER,
    WICK_SLOT_BIAS,
    WICK_SLOT_RESIDUAL, /* like y */
    WICK_SLOT_ARGMAX,   /* a byte for each value of the pooled y */
    WICK_SLOT_SAVED,    /* like x or, for `norm_gradient`, like y before any pooling */
    WICK_SLOT_MASK,     /* a bit for each value of x */
    /* The rest are fp32, as in ops/batchnorm.h. These belong to the batch norm before the pass
     * or, for `norm_gradient`, to the one after it: */
    WICK_SLOT_X_STATISTICS,
    WICK_SLOT_SCALE,
    WICK_SLOT_SHIFT,
    WICK_SLOT_SCALE_GRADIENT,
    WICK_SLOT_SHIFT_GRADIENT,
    /* The forward pass writes these for the one after it: */
    WICK_SLOT_Y_STATISTICS,
    WICK_SLOT_RUNNING_MEAN,
    WICK_SLOT_RUNNING_VARIANCE,
    WICK_CONV_SLOTS
};

typedef struct {
    wick_buffer at[WICK_CONV_SLOTS];
} wick_conv_buffers;

/* The shape and type that each slot must have. */
static inline wick_conv_buffers wick_conv_layout(const wick_conv_desc *conv)
{
    const wick_shape x = wick_conv_x_shape(conv);
    const wick_shape y = wick_conv_stored_y_shape(conv);
    const wick_shape normalised = conv->prologue.norm_gradient ? wick_conv_y_shape(conv) : x;
    const int64_t summed = conv->pass == WICK_FILTER_GRADIENT ? y.c : x.c;
    const wick_conv_buffers layout = {{
        {x, conv->types.x, NULL},
        {y, conv->types.y, NULL},
        {wick_conv_filter_shape(conv), conv->types.filter, NULL},
        {wick_shape_images(1, y.c, 1, 1), conv->types.filter, NULL},
        {wick_conv_y_shape(conv), conv->types.y, NULL},
        {y, WICK_UINT8, NULL},
        {normalised, conv->types.x, NULL},
        {wick_shape_images(x.n, x.c / 8, x.h, x.w), WICK_UINT8, NULL},
        {wick_shape_matrix(2, normalised.c), WICK_FLOAT32, NULL},
        {wick_shape_vector(normalised.c), WICK_FLOAT32, NULL},
        {wick_shape_vector(normalised.c), WICK_FLOAT32, NULL},
        {wick_shape_vector(normalised.c), WICK_FLOAT32, NULL},
        {wick_shape_vector(summed), WICK_FLOAT32, NULL},
        {wick_shape_matrix(2, y.c), WICK_FLOAT32, NULL},
        {wick_shape_vector(y.c), WICK_FLOAT32, NULL},
        {wick_shape_vector(y.c), WICK_FLOAT32, NULL},
    }};
    return layout;
}

/* The slot that the pass's own sums go to. */
static inline int wick_conv_result_slot(const wick_conv_desc *conv)
{
    if (conv->pass == WICK_FORWARD)
        return WICK_SLOT_Y;
    return conv->pass == WICK_DATA_GRADIENT ? WICK_SLOT_X : WICK_SLOT_FILTER;
}

/* How the pass uses a slot: either of these, both, or 0 for not at all. */
enum { WICK_CONV_READS = 1, WICK_CONV_WRITES = 2 };

static inline int wick_conv_use(const wick_conv_desc *conv, int slot)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    if (slot == wick_conv_result_slot(conv))
        return WICK_CONV_WRITES | WICK_CONV_READS * e->accumulate;
    if (conv->prologue.norm_gradient && slot >= WICK_SLOT_SAVED && slot <= WICK_SLOT_SHIFT_GRADIENT)
        return WICK_CONV_READS * (slot != WICK_SLOT_MASK);
    switch (slot) {
    case WICK_SLOT_BIAS:
        return WICK_CONV_READS * e->bias;
    case WICK_SLOT_RESIDUAL:
        return WICK_CONV_READS * e->residual;
    case WICK_SLOT_ARGMAX:
        return WICK_CONV_READS * conv->prologue.unpool | WICK_CONV_WRITES * e->argmax;
    case WICK_SLOT_SAVED:
        return WICK_CONV_READS *
               (conv->pass == WICK_DATA_GRADIENT && (e->norm_sums || e->activation));
    case WICK_SLOT_MASK:
        return WICK_CONV_READS * e->mask;
    case WICK_SLOT_X_STATISTICS:
    case WICK_SLOT_SCALE:
    case WICK_SLOT_SHIFT:
        return WICK_CONV_READS * (conv->prologue.norm || e->norm_sums);
    case WICK_SLOT_SCALE_GRADIENT:
        return WICK_CONV_WRITES * e->norm_sums;
    case WICK_SLOT_SHIFT_GRADIENT:
        return WICK_CONV_WRITES * (e->norm_sums || e->bias_gradient);
    case WICK_SLOT_Y_STATISTICS:
        return WICK_CONV_WRITES * e->statistics;
    case WICK_SLOT_RUNNING_MEAN:
    case WICK_SLOT_RUNNING_VARIANCE:
        return (WICK_CONV_READS | WICK_CONV_WRITES) * e->running;
    default:
        return WICK_CONV_READS;
    }
}

/* For a device whose algorithms take only that type. */
static inline wick_status wick_conv_require_type(const wick_conv_desc *conv, wick_type type)
{
    if (conv->types.x == type && conv->types.filter == type && conv->types.y == type)
        return WICK_OK;
    return wick_fail(WICK_BAD_INPUT, "the operands must all be in the device's precision");
}

/* ---- Algorithms ---- */

/* The tuning cache stores these numbers. */
typedef enum {
    WICK_ALGORITHM_OK,
    WICK_ALGORITHM_UNTIMED, /* not yet, or its scratch did not fit; it is timed when it does */
    WICK_ALGORITHM_NOT_DETERMINISTIC, /* in a run that must be */
    WICK_ALGORITHM_DISAGREES,         /* with the other algorithms' outputs */
    WICK_ALGORITHM_FAILED,            /* to prepare or to run */
} wick_algorithm_status;

typedef struct {
    char name[96]; /* valid from process to process */
    int64_t scratch_bytes;
    bool deterministic;
    /* The tuner fills in the rest. */
    wick_algorithm_status status;
    char reason[96]; /* the device's error message, if it failed */
    float ms;
} wick_algorithm;

/* How many of a pass's algorithms to list. Each breadth adds to the one before. */
typedef enum {
    WICK_LIST_LIKELY,
    WICK_LIST_LEAN, /* slower, with less scratch */
    WICK_LIST_ALL,  /* down to the least scratch there is, which may be a thousand times slower */
} wick_breadth;

typedef struct {
    wick_algorithm algorithms[WICK_MAX_ALGORITHMS]; /* in the device's order, best guess first */
    int count;
    wick_breadth breadth;
} wick_algorithm_list;

/* NULL if the list has none of that name. */
static inline const wick_algorithm *wick_algorithm_find(const wick_algorithm_list *list,
                                                        const char *name)
{
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->algorithms[i].name, name) == 0)
            return &list->algorithms[i];
    return NULL;
}

/* Appends an algorithm of that name and returns it; or NULL, if it is listed or has no room. */
static inline wick_algorithm *wick_algorithm_add(wick_algorithm_list *list, const char *name)
{
    if (list->count == WICK_MAX_ALGORITHMS || strlen(name) >= sizeof list->algorithms->name ||
        wick_algorithm_find(list, name))
        return NULL;
    wick_algorithm *added = &list->algorithms[list->count++];
    memset(added, 0, sizeof *added);
    memcpy(added->name, name, strlen(name) + 1);
    return added;
}

#endif
