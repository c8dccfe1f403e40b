/* Pooling and its gradients, a vector of channels at a time; also fused with batch norm. */
#include "cpu/fast/norm.h"
#include "cpu/plain/plain.h"

typedef enum { MAX, MAX_OF_NORM, AVERAGE } kind;

/* A call, copied to where no store can seem to change it. */
typedef struct {
    wick_window window;
    wick_shape x, y;
    wick_norm norm;
    const float *source; /* x, or dy */
    void *winners;
    wick_type winner_type;
    bool relu;
} pool;

typedef struct {
    wick_floats y, winning_x;
    wick_ints winners;
} pooled;

/* `image` points at the first pixel's channel c. */
WICK_INLINE pooled pool_window(const pool *p, kind how, const float *image, wick_box window,
                               int64_t c, int64_t left)
{
    const wick_box inside = wick_box_clip(window, p->x);
    pooled best = {.y = (wick_floats){0} - (how == AVERAGE ? 0 : INFINITY),
                   .winners =
                       (wick_ints){0} + (int32_t)wick_box_cell(window, inside.top, inside.left)};
    for (int64_t h = inside.top; h < inside.bottom; h++)
        for (int64_t w = inside.left; w < inside.right; w++) {
            const wick_floats x = wick_load_some(image + (h * p->x.w + w) * p->x.c, left);
            if (how == AVERAGE) {
                best.y += x;
                continue;
            }
            const wick_floats y =
                how == MAX
                    ? x
                    : wick_scale_and_shift(&p->norm, wick_normalise(&p->norm, x, c, left), c, left);
            const wick_ints wins = (y > best.y) | wick_is_nan(y);
            best.y = wick_select(wins, y, best.y);
            best.winning_x = wick_select(wins, x, best.winning_x);
            best.winners = (wins & (int32_t)wick_box_cell(window, h, w)) | (~wins & best.winners);
        }
    if (p->relu) {
        best.winners |= best.y <= 0;
        best.y = wick_relu(best.y);
    }
    return best;
}

WICK_INLINE void pool_strip(const wick_call *call, wick_strip strip, kind how)
{
    const pool p = {call->attributes->window, call->in[0].shape,     call->out[0].shape,
                    wick_norm_of(call),       call->in[0].data,      call->out[1].data,
                    call->out[1].type,        call->attributes->relu};
    float *y = call->out[0].data;
    float *winning_x = call->out[2].data;
    for (int64_t line = strip.first_line; line < strip.end_line; line++) {
        const float *image = p.source + line / p.y.h * p.x.h * p.x.w * p.x.c;
        const int64_t h = line % p.y.h;
        for (int64_t w = 0; w < p.y.w; w++) {
            const wick_box window = wick_pool_window(&p.window, h, w);
            WICK_FOR_CHANNELS (strip, p.y, line * p.y.w + w) {
                pooled best = pool_window(&p, how, image + c, window, c, left);
                if (how == AVERAGE)
                    best.y /= wick_pool_divisor(&p.window, p.x, h, w);
                wick_store_some(y + i, best.y, left);
                if (how != AVERAGE && p.winners)
                    wick_store_ints(p.winners, p.winner_type, i, best.winners, left);
                if (how == MAX_OF_NORM && winning_x)
                    wick_store_some(winning_x + i, best.winning_x, left);
            }
        }
    }
}

/* Adds the gradient that one window passes to one of its cells. */
WICK_INLINE wick_floats share(const pool *p, kind how, int64_t index, int64_t cell, float divisor,
                              int64_t left)
{
    const wick_floats dy = wick_load_some(p->source + index, left);
    if (how == AVERAGE)
        return dy / divisor;
    return wick_where(wick_load_ints(p->winners, p->winner_type, index, left) == (int32_t)cell, dy);
}

/* The gradient of x's pixel (h, w), from element `first` of dy's image onwards. */
WICK_INLINE wick_floats unpool(const pool *p, kind how, wick_box readers, int64_t first, int64_t h,
                               int64_t w, int64_t left)
{
    wick_floats sum = {0};
    for (int64_t row = readers.top; row < readers.bottom; row++)
        for (int64_t column = readers.left; column < readers.right; column++)
            sum += share(p, how, first + (row * p->y.w + column) * p->y.c,
                         wick_box_cell(wick_pool_window(&p->window, row, column), h, w),
                         wick_pool_divisor(&p->window, p->x, row, column), left);
    return sum;
}

WICK_INLINE void unpool_strip(const wick_call *call, wick_strip strip, kind how)
{
    const wick_buffer *dy = &call->in[how == MAX_OF_NORM ? WICK_NORM_DY : 0];
    const wick_buffer *winners = &call->in[how == MAX_OF_NORM ? WICK_NORM_GATE : 1];
    const pool p = {call->attributes->window,
                    call->out[0].shape,
                    dy->shape,
                    how == MAX_OF_NORM ? wick_norm_of(call) : (wick_norm){0},
                    dy->data,
                    winners->data,
                    winners->type,
                    false};
    float *dx = call->out[0].data;
    for (int64_t line = strip.first_line; line < strip.end_line; line++) {
        const int64_t first = line / p.x.h * p.y.h * p.y.w * p.y.c;
        const int64_t h = line % p.x.h;
        wick_box readers = wick_pool_readers(&p.window, p.y, h, 0);
        for (int64_t w = 0; w < p.x.w; w++) {
            /* Windows enter and leave one at a time, which spares two divisions. */
            readers.left += wick_pool_window(&p.window, 0, readers.left).right <= w;
            readers.right +=
                readers.right < p.y.w && wick_pool_window(&p.window, 0, readers.right).left <= w;
            WICK_FOR_CHANNELS (strip, p.x, line * p.x.w + w) {
                wick_floats g = unpool(&p, how, readers, first + c, h, w, left);
                if (how == MAX)
                    wick_strip_add(strip, 0, c, g);
                if (how == MAX_OF_NORM) {
                    const wick_floats x = wick_load_some(p.norm.x + i, left);
                    g = wick_norm_dx(&p.norm, wick_normalise(&p.norm, x, c, left), g, c, left);
                }
                wick_store_some(dx + i, g, left);
            }
        }
    }
}

#define POOL_KERNEL(op, walk, how, finish)                                                         \
    static void op##_strip(const wick_call *call, wick_strip strip)                                \
    {                                                                                              \
        walk(call, strip, how);                                                                    \
    }                                                                                              \
    static wick_status op(wick_device *device, const wick_call *call)                              \
    {                                                                                              \
        return wick_sweep(device, call, call->out[0].shape, op##_strip, finish);                   \
    }                                                                                              \
    WICK_FAST_KERNEL(op)

POOL_KERNEL(maxpool, pool_strip, MAX, NULL);
POOL_KERNEL(batchnorm_pool, pool_strip, MAX_OF_NORM, NULL);
POOL_KERNEL(avgpool, pool_strip, AVERAGE, NULL);
POOL_KERNEL(maxpool_backward, unpool_strip, MAX,
            call->out[1].data ? wick_store_bias_gradient : NULL);
POOL_KERNEL(batchnorm_pool_backward, unpool_strip, MAX_OF_NORM, NULL);
POOL_KERNEL(avgpool_backward, unpool_strip, AVERAGE, NULL);
