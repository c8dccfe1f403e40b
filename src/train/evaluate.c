#include "train/evaluate.h"

#include "train/fit.h"

wick_score wick_metrics_score(wick_metrics metrics)
{
    const double count = (double)wick_max(metrics.count, 1);
    return (wick_score){metrics.count, metrics.loss / count, (double)metrics.correct / count};
}

wick_status wick_evaluation_open(wick_runtime *runtime, const wick_weights_info *info,
                                 const wick_split *split, int64_t batch, wick_feed *feed)
{
    *feed = (wick_feed){0};
    wick_step_spec spec = {.model = info->model,
                           .mode = WICK_INFERENCE,
                           .batch = wick_min(batch, split->shape.n),
                           .source = WICK_STREAMED,
                           .images = split->shape,
                           .standardization = info->standardization};
    wick_fit fit;
    WICK_TRY(wick_step_fit(runtime, &spec, &fit));
    if (!fit.fits) {
        WICK_TRY(wick_largest_batch(runtime, &spec, spec.batch, &spec.batch));
        spec.batch = wick_max(spec.batch, 1);
        WICK_TRY(wick_settle_batch(runtime, &spec, spec.batch));
    }
    return wick_feed_open(runtime, spec, split, feed);
}

static wick_status run_passes(wick_feed *feed, const volatile sig_atomic_t *stop,
                              wick_step_state *state)
{
    wick_runtime *runtime = feed->step.program->runtime;
    state->metrics = (wick_metrics){0};
    WICK_TRY(wick_runtime_write_state(runtime, state));
    for (int64_t pass = 0; pass < feed->passes; pass++) {
        if (stop && *stop)
            return wick_fail(WICK_INTERRUPTED, "interrupted");
        WICK_TRY(wick_feed_run(feed, pass));
    }
    return wick_runtime_read_state(runtime, state);
}

wick_status wick_evaluate(wick_feed *feed, const volatile sig_atomic_t *stop, wick_score *score)
{
    wick_runtime *runtime = feed->step.program->runtime;
    wick_step_state before;
    WICK_TRY(wick_runtime_read_state(runtime, &before));
    wick_step_state after = before;
    const wick_status status = run_passes(feed, stop, &after);
    WICK_TRY(wick_runtime_write_state(runtime, &before));
    WICK_TRY(status);
    *score = wick_metrics_score(after.metrics);
    if (!isfinite(score->loss))
        return wick_fail(WICK_NOT_FINITE, "the loss in evaluation is not finite");
    return WICK_OK;
}
