#include "train/feed.h"

#include "train/fit.h"

#include <stdlib.h>

/* A resident split must leave this for scratch, and a quarter of the arena more. */
#define SPARE_BYTES ((int64_t)256 << 20)

int64_t wick_feed_passes(const wick_step_spec *spec, const wick_split *split)
{
    const int64_t passes = wick_divide_up(split->shape.n, spec->batch);
    return spec->mode == WICK_TRAINING ? wick_round_up(passes, spec->optimizer.accumulate) : passes;
}

static wick_status choose_source(const wick_runtime *runtime, wick_step_spec *spec)
{
    wick_fit streamed;
    wick_fit resident;
    WICK_TRY(wick_step_fit(runtime, spec, &streamed));
    spec->source = WICK_RESIDENT;
    WICK_TRY(wick_step_fit(runtime, spec, &resident));
    const int64_t spare = runtime->options.memory_limit - resident.needed_bytes;
    if (!resident.fits || resident.recomputed_share > streamed.recomputed_share ||
        spare < SPARE_BYTES + resident.arena_bytes / 4)
        spec->source = WICK_STREAMED;
    return WICK_OK;
}

static wick_status upload(const wick_feed *feed, const wick_tensor *tensor, const void *values)
{
    wick_runtime *runtime = feed->step.program->runtime;
    wick_buffer buffer;
    if (tensor->role == WICK_INPUT)
        WICK_TRY(wick_program_input(feed->step.program, tensor, &buffer));
    else
        buffer = wick_variable_find(runtime, tensor->name)->values;
    /* Streamed images may not fill their tensor. */
    const int64_t bytes = values == feed->images ? feed->batch * wick_split_image_bytes(feed->split)
                                                 : wick_buffer_bytes(&buffer);
    return runtime->device->upload(runtime->device, buffer.data, values, bytes);
}

wick_status wick_feed_open(wick_runtime *runtime, wick_step_spec spec, const wick_split *split,
                           wick_feed *feed)
{
    *feed =
        (wick_feed){.split = split, .batch = spec.batch, .passes = wick_feed_passes(&spec, split)};
    spec.order_length = feed->passes * feed->batch;
    if (spec.mode == WICK_TRAINING)
        WICK_TRY(choose_source(runtime, &spec));
    feed->order = malloc((size_t)spec.order_length * sizeof *feed->order);
    if (!feed->order)
        return wick_fail_allocation();
    wick_order_plain(feed->order, split->shape.n, spec.order_length);
    WICK_TRY(wick_step_compile(runtime, &spec, &feed->step));
    if (spec.source == WICK_RESIDENT) {
        WICK_TRY(upload(feed, feed->step.images, split->images));
        WICK_TRY(upload(feed, feed->step.labels, split->labels));
        return upload(feed, feed->step.order, feed->order);
    }
    feed->images = malloc((size_t)(feed->batch * wick_split_image_bytes(split)));
    feed->labels = malloc((size_t)feed->batch * sizeof *feed->labels);
    if (!feed->images || !feed->labels)
        return wick_fail_allocation();
    return WICK_OK;
}

void wick_feed_close(wick_feed *feed)
{
    wick_step_free(&feed->step);
    free(feed->order);
    free(feed->images);
    free(feed->labels);
    *feed = (wick_feed){0};
}

wick_status wick_feed_shuffle(wick_feed *feed, int64_t epoch)
{
    const uint64_t seed = feed->step.program->runtime->options.seed;
    const uint64_t stream = wick_random_stream(seed, wick_hash("order"));
    wick_order_shuffled(feed->order, feed->split->shape.n, feed->passes * feed->batch,
                        wick_random_bits(stream, (uint64_t)epoch));
    return feed->step.order ? upload(feed, feed->step.order, feed->order) : WICK_OK;
}

wick_status wick_feed_run(wick_feed *feed, int64_t pass)
{
    if (feed->images) {
        wick_split_gather(feed->split, feed->order + pass * feed->batch, feed->batch, feed->images,
                          feed->labels);
        WICK_TRY(upload(feed, feed->step.images, feed->images));
        WICK_TRY(upload(feed, feed->step.labels, feed->labels));
    }
    return wick_run(feed->step.program);
}
