/* The largest input that fits at a given batch: found by bisection on planned sizes, then proved by
 * running it. */
#include "tools/max_batch.h"
#include "train/fit.h"

#include <inttypes.h>
#include <math.h>

/* The spec's step on a copy of its model, whose longer side is `side`. */
static wick_step_spec resized(wick_step_spec spec, int64_t side, wick_model *copy)
{
    const int64_t longer = wick_max(spec.model->height, spec.model->width);
    *copy = *spec.model;
    spec.images.h = copy->height = wick_max((copy->height * side + longer / 2) / longer, 1);
    spec.images.w = copy->width = wick_max((copy->width * side + longer / 2) / longer, 1);
    spec.model = copy;
    return spec;
}

/* Sizes the step at that side or, as a model may refuse most, at the next below that it takes. The
 * side ends as `passed` if the model takes none above that. */
static wick_status fit_near(const wick_runtime *runtime, const wick_step_spec *spec, int64_t passed,
                            int64_t *side, wick_largest_step *step)
{
    for (; *side > passed; --*side) {
        wick_model model;
        const wick_step_spec sized = resized(*spec, *side, &model);
        *step =
            (wick_largest_step){.batch = spec->batch, .height = model.height, .width = model.width};
        const wick_status status = wick_step_fit(runtime, &sized, &step->fit);
        if (status != WICK_BAD_INPUT)
            return status;
    }
    return WICK_OK;
}

/* Bisection can stop short, since an odd size may have no batch slices, and then fails where larger
 * ones fit. So this tries each size down from the one whose area would fill the memory. */
static wick_status fill_spare_memory(const wick_runtime *runtime, const wick_step_spec *spec,
                                     int64_t most, wick_largest_step *largest)
{
    const int64_t passed = wick_max(largest->height, largest->width);
    const double room = (double)runtime->options.memory_limit / (double)largest->fit.needed_bytes;
    wick_largest_step step = {.batch = 0};
    for (int64_t side = wick_min((int64_t)((double)passed * sqrt(room)), most);
         side > passed && !step.fit.fits; side--)
        WICK_TRY(fit_near(runtime, spec, passed, &side, &step));
    if (step.fit.fits)
        *largest = step;
    return WICK_OK;
}

/* Doubles the model's own size until it fails, then halves the gap. */
static wick_status largest_size(const wick_runtime *runtime, const wick_step_spec *spec,
                                int64_t most, wick_largest_step *largest)
{
    const int64_t own = wick_max(spec->model->height, spec->model->width);
    *largest = (wick_largest_step){.batch = 0};
    for (int64_t passed = 0, failed = most + 1; failed - passed > 1;) {
        const int64_t next =
            failed > most ? wick_min(wick_max(2 * passed, own), most) : (passed + failed) / 2;
        int64_t side = next;
        wick_largest_step step = {.batch = 0};
        WICK_TRY(fit_near(runtime, spec, passed, &side, &step));
        if (side > passed && step.fit.fits)
            *largest = step;
        if (side > passed && !step.fit.fits)
            failed = side;
        else
            passed = next;
    }
    if (largest->batch == 0)
        return wick_fail(WICK_NO_MEMORY,
                         "%s fits in %s at no size with batch %" PRId64
                         "; allow more memory, or use a smaller batch",
                         spec->model->name, wick_text_bytes(runtime->options.memory_limit).text,
                         spec->batch);
    return fill_spare_memory(runtime, spec, most, largest);
}

wick_status wick_search_sizes(wick_runtime *runtime, wick_step_spec spec, bool proves,
                              wick_largest_step *largest)
{
    WICK_TRY(wick_step_fit(runtime, &spec, &largest->fit)); /* its own size must be valid */
    for (int64_t most = WICK_MAX_SIDE;;) {
        WICK_TRY(largest_size(runtime, &spec, most, largest));
        const int64_t side = wick_max(largest->height, largest->width);
        wick_model model;
        const wick_step_spec sized = resized(spec, side, &model);
        WICK_TRY(wick_step_best_fit(runtime, &sized, &largest->fit));
        if (!proves)
            return WICK_OK;
        wick_runtime_notice(runtime, "trying %" PRId64 "x%" PRId64, model.height, model.width);
        wick_measurement measured = {.batch = 0};
        const wick_status status = wick_measure_step(runtime, &sized, true, &measured);
        largest->step_ms = measured.step_ms;
        if (status != WICK_NO_MEMORY)
            return status;
        most = side - 1 - side / 64; /* it lacks scratch */
    }
}
