/* Finds the largest batch that fits by doubling and then bisection, and words the refusal of one
 * that does not. */
#include "train/fit.h"

#include <inttypes.h>
#include <string.h>

wick_status wick_step_fit(const wick_runtime *runtime, const wick_step_spec *spec, wick_fit *fit)
{
    wick_step step;
    WICK_TRY(wick_step_build(runtime, spec, &step));
    const wick_status status = wick_graph_fit(runtime, step.graph, fit);
    wick_step_free(&step);
    return status;
}

wick_status wick_step_best_fit(const wick_runtime *runtime, const wick_step_spec *spec,
                               wick_fit *fit)
{
    wick_step step;
    wick_plan plan = {0};
    WICK_TRY(wick_step_build(runtime, spec, &step));
    const wick_status status = wick_graph_plan(runtime, step.graph, &plan, fit);
    wick_plan_free(&plan);
    wick_step_free(&step);
    return status;
}

static wick_status batch_fits(const wick_runtime *runtime, wick_step_spec spec, int64_t batch,
                              bool *fits)
{
    wick_fit fit = {0};
    spec.batch = batch;
    const wick_status status = wick_step_fit(runtime, &spec, &fit);
    *fits = status == WICK_OK && fit.fits;
    /* Batch norm may refuse a single sample, which says nothing against the model. */
    return status == WICK_BAD_INPUT && batch == 1 ? WICK_OK : status;
}

wick_status wick_largest_batch(const wick_runtime *runtime, const wick_step_spec *spec,
                               int64_t most, int64_t *batch)
{
    /* Doubles until a batch fails, then halves the gap. */
    *batch = 0;
    for (int64_t failed = most + 1; failed - *batch > 1;) {
        const int64_t next =
            failed > most ? wick_min(wick_max(2 * *batch, 2), most) : (*batch + failed) / 2;
        bool fits = false;
        WICK_TRY(batch_fits(runtime, *spec, next, &fits));
        if (fits)
            *batch = next;
        else
            failed = next;
    }
    return WICK_OK;
}

/* Accumulating keeps a sum for each weight, so it has a largest batch of its own. Leaves `advice`
 * as it is if there is none. */
static wick_status advise_accumulating(const wick_runtime *runtime, wick_step_spec spec,
                                       int64_t most, wick_text *advice)
{
    const int64_t effective = spec.batch * wick_max(spec.optimizer.accumulate, 1);
    int64_t largest = 0;
    spec.optimizer.accumulate = 2;
    WICK_TRY(wick_largest_batch(runtime, &spec, most, &largest));
    if (largest == 0)
        return WICK_OK;
    /* An even split is worth up to twice the passes. */
    const int64_t fewest = wick_divide_up(effective, largest);
    int64_t passes = fewest;
    while (effective % passes && passes <= 2 * fewest)
        passes++;
    passes = effective % passes ? fewest : passes;
    const int64_t batch = wick_divide_up(effective, passes);
    bool fits = false;
    WICK_TRY(batch_fits(runtime, spec, batch, &fits));
    if (fits)
        *advice = wick_text_format(
            "Batch %" PRId64 " fits; add --accumulate %" PRId64
            " to keep %s same effective batch. Without accumulating, up to %" PRId64 " fits.",
            batch, passes, effective % passes ? "about the" : "the", most);
    return WICK_OK;
}

static wick_status refuse(const wick_runtime *runtime, const wick_step_spec *spec)
{
    wick_fit fit;
    WICK_TRY(wick_step_best_fit(runtime, spec, &fit));
    const int64_t needed = fit.needed_bytes;
    wick_step_spec plain = *spec;
    plain.optimizer.accumulate = 1;
    int64_t largest = 0;
    WICK_TRY(wick_largest_batch(runtime, &plain, spec->batch, &largest));
    wick_text advice =
        wick_text_format("No batch fits; allow more memory, or use a smaller model.");
    if (largest > 0)
        advice = wick_text_format("Batch %" PRId64 " fits%s.", largest,
                                  spec->optimizer.accumulate > 1 ? " without --accumulate" : "");
    if (largest > 0 && spec->mode == WICK_TRAINING)
        WICK_TRY(advise_accumulating(runtime, *spec, largest, &advice));
    const int64_t allowed = runtime->options.memory_limit;
    wick_text needs = wick_text_enough_bytes(needed);
    if (needed - allowed < allowed / 100)
        wick_text_append(&needs, " (%s too much)", wick_text_bytes(needed - allowed).text);
    return wick_fail(WICK_NO_MEMORY, "%s%s at batch %" PRId64 " needs %s, and %s is allowed. %s",
                     spec->shard.whole ? "counting for one rank, " : "", spec->model->name,
                     spec->batch, needs.text, wick_text_bytes(allowed).text, advice.text);
}

wick_status wick_settle_batch(const wick_runtime *runtime, wick_step_spec *spec, int64_t most)
{
    if (spec->batch == WICK_BATCH_MAX) {
        WICK_TRY(wick_largest_batch(runtime, spec, most, &spec->batch));
        if (spec->batch > 0) {
            wick_runtime_notice(runtime, "%s is %" PRId64 ": %s",
                                spec->shard.whole ? "this rank's shard" : "the batch", spec->batch,
                                spec->batch < most ? "the largest that fits" : "there is no more");
            return WICK_OK;
        }
        spec->batch = wick_min(2, most);
    }
    wick_fit fit;
    WICK_TRY(wick_step_fit(runtime, spec, &fit));
    return fit.fits ? WICK_OK : refuse(runtime, spec);
}

wick_status wick_inference_fit(const wick_runtime *runtime, wick_step_spec *spec)
{
    wick_fit fit;
    WICK_TRY(wick_step_fit(runtime, spec, &fit));
    if (fit.fits)
        return WICK_OK;
    WICK_TRY(wick_largest_batch(runtime, spec, spec->batch, &spec->batch));
    spec->batch = wick_max(spec->batch, 1);
    return wick_settle_batch(runtime, spec, spec->batch);
}

wick_status wick_runtime_open_to_plan(const wick_options *wanted, int64_t batch,
                                      wick_runtime **runtime)
{
    wick_options options = *wanted;
    if (strcmp(options.device, "auto") == 0 || strcmp(options.device, "cpu") == 0) {
        options.device = "cpu";
        options.precision = WICK_FP32;
    }
    WICK_TRY(wick_runtime_open(&options, runtime));
    if (wanted->precision != WICK_FASTEST)
        (*runtime)->options.precision = wanted->precision;
    if (wanted->memory_limit != WICK_NO_LIMIT || batch != WICK_BATCH_MAX)
        (*runtime)->options.memory_limit = wanted->memory_limit;
    return WICK_OK;
}
