/* Streams a split through the model. The loss op sums the score on the device, and the task
 * compares each sample's outputs with its target on the host. */
#include "train/evaluate.h"

#include "train/fit.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_WAITING_OUTPUTS = 1 << 22 };

wick_status wick_evaluation_open(wick_runtime *runtime, wick_ranks *ranks,
                                 const wick_weights_info *info, const wick_split *split,
                                 int64_t batch, bool tta, wick_evaluation *evaluation)
{
    const int count = wick_ranks_count(ranks);
    *evaluation = (wick_evaluation){wick_task_of(info->model), ranks,
                                    .results = {info->model, .count = split->shape.n}};
    wick_step_spec spec = {.model = info->model,
                           .task = evaluation->task,
                           .mode = WICK_INFERENCE,
                           .batch = wick_divide_up(wick_min(batch, split->shape.n), count),
                           .tta = tta,
                           .averaged = true,
                           .source = WICK_STREAMED,
                           .images = split->shape,
                           .standardization = info->standardization};
    WICK_TRY(wick_inference_fit(runtime, &spec));
    WICK_TRY(wick_ranks_least(ranks, &spec.batch));
    spec.batch *= count;
    WICK_TRY(wick_ranks_shard(ranks, 1, &spec.batch, &spec.shard));
    WICK_TRY(wick_data_loader_open(runtime, spec, split, &evaluation->loader));
    if (spec.task->measure &&
        !(evaluation->figures = calloc((size_t)info->model->classes + 1, sizeof(wick_figures))))
        return wick_fail_allocation();
    evaluation->results.items =
        malloc((size_t)(split->shape.n * spec.task->result_bytes(info->model)));
    return evaluation->results.items ? WICK_OK : wick_fail_allocation();
}

void wick_evaluation_close(wick_evaluation *evaluation)
{
    wick_data_loader_close(&evaluation->loader);
    free(evaluation->results.items);
    free(evaluation->figures);
    wick_confusion_free(&evaluation->confusion);
    *evaluation = (wick_evaluation){0};
}

/* Reading each batch's outputs would make the host wait for each. So they collect on the device, in
 * `waiting`, and are read many batches at a time. Where memory is too tight, there is none. */
typedef struct {
    wick_buffer waiting;
    int64_t passes; /* whose outputs are read together */
    float *outputs; /* on the host */
} collector;

static wick_status collector_open(const wick_data_loader *loader, collector *to)
{
    wick_runtime *runtime = loader->step.program->runtime;
    const int64_t count = wick_tensor_count(loader->step.compared);
    to->passes = wick_min(loader->passes, MOST_WAITING_OUTPUTS / count);
    to->waiting = loader->step.compared->buffer;
    to->waiting.shape.n *= to->passes;
    const int64_t bytes = wick_buffer_footprint(&to->waiting);
    if (to->passes < 2 || bytes > runtime->options.memory_limit - runtime->allocated_bytes ||
        wick_runtime_allocate(runtime, bytes, &to->waiting.data) != WICK_OK) {
        to->waiting.data = NULL;
        to->passes = 1;
    }
    to->outputs = malloc((size_t)(to->passes * count) * sizeof *to->outputs);
    return to->outputs ? WICK_OK : wick_fail_allocation();
}

static wick_status collect(const wick_evaluation *evaluation, int64_t pass, const collector *to)
{
    const wick_task *task = evaluation->task;
    const wick_results *results = &evaluation->results;
    const wick_data_loader *loader = &evaluation->loader;
    wick_device *device = loader->step.program->runtime->device;
    wick_buffer from = loader->step.compared->buffer;
    const int64_t place = pass % to->passes;
    if (to->waiting.data) {
        const int64_t bytes = wick_buffer_bytes(&from);
        WICK_TRY(device->copy(device, (char *)to->waiting.data + place * bytes, from.data, bytes));
        from.data = to->waiting.data;
    }
    if (place + 1 < to->passes && pass + 1 < loader->passes)
        return WICK_OK;
    from.shape.n = (place + 1) * loader->batch;
    WICK_TRY(wick_device_read(device, &from, to->outputs));
    const int64_t count = wick_shape_count(from.shape) / from.shape.n;
    for (int64_t i = 0; i < from.shape.n; i++) {
        const int64_t sample = wick_shard_place(loader->step.graph->share, loader->batch,
                                                pass - place + i / loader->batch) +
                               i % loader->batch;
        if (sample < loader->split->shape.n)
            task->compare(results->model, to->outputs + i * count,
                          wick_split_target(loader->split, sample),
                          (char *)results->items + sample * task->result_bytes(results->model));
    }
    return WICK_OK;
}

static wick_status run_passes(wick_evaluation *evaluation, const volatile sig_atomic_t *stop,
                              collector *to, wick_step_state *state)
{
    wick_data_loader *loader = &evaluation->loader;
    wick_runtime *runtime = loader->step.program->runtime;
    WICK_TRY(collector_open(loader, to));
    state->metrics = (wick_metrics){0};
    WICK_TRY(wick_runtime_write_state(runtime, state));
    for (int64_t pass = 0; pass < loader->passes; pass++) {
        if (stop && *stop)
            return wick_fail(WICK_INTERRUPTED, "interrupted");
        WICK_TRY(wick_data_loader_run(loader, pass));
        WICK_TRY(collect(evaluation, pass, to));
    }
    return wick_runtime_read_state(runtime, state);
}

static wick_status measure(wick_evaluation *evaluation)
{
    const wick_results *results = &evaluation->results;
    const int64_t classes = results->model->classes;
    if (evaluation->figures) {
        WICK_TRY(wick_task_figures(results, evaluation->figures));
        const double mean = evaluation->figures[classes][0];
        evaluation->score.balanced = isnan(mean) ? 0 : mean;
        return WICK_OK;
    }
    wick_confusion_free(&evaluation->confusion);
    WICK_TRY(wick_confusion_count(results->items, results->count, classes, &evaluation->confusion));
    evaluation->score.balanced = evaluation->confusion.balanced_accuracy;
    return WICK_OK;
}

wick_status wick_evaluate(wick_evaluation *evaluation, const volatile sig_atomic_t *stop)
{
    wick_runtime *runtime = evaluation->loader.step.program->runtime;
    wick_step_state before;
    WICK_TRY(wick_runtime_read_state(runtime, &before));
    wick_step_state after = before;
    collector to = {0};
    const wick_results *results = &evaluation->results;
    const int64_t bytes = results->count * evaluation->task->result_bytes(results->model);
    memset(results->items, 0, (size_t)bytes);
    const wick_status status = run_passes(evaluation, stop, &to, &after);
    wick_runtime_release(runtime, to.waiting.data, wick_buffer_footprint(&to.waiting));
    free(to.outputs);
    WICK_TRY(wick_runtime_write_state(runtime, &before));
    WICK_TRY(status);
    WICK_TRY(wick_ranks_end_steps(evaluation->ranks, &after));
    WICK_TRY(wick_ranks_assemble(evaluation->ranks, results->items, bytes));
    evaluation->score = wick_task_score(evaluation->task, &after.metrics);
    if (!isfinite(evaluation->score.loss))
        return wick_fail(WICK_NOT_FINITE, "the loss in evaluation is not finite");
    evaluation->score.count = results->count; /* the loss may have counted pixels */
    return measure(evaluation);
}

wick_text wick_evaluation_warning(const wick_evaluation *evaluation, const wick_weights_info *info,
                                  int32_t rare)
{
    return evaluation->figures ? wick_figures_warning(&evaluation->results, evaluation->figures)
                               : wick_confusion_warning(&evaluation->confusion, info, rare);
}
