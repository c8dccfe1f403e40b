#include "train/trainer.h"

#include "train/clock.h"
#include "train/fit.h"

#include <inttypes.h>
#include <stdlib.h>

/* The host reads the step's state about this often, and otherwise never waits for the device. */
#define POLL_SECONDS 0.1

/* ---- Setting up ---- */

/* The classes of an IDX set have numbers for names. One allocation holds the list and the texts. */
static wick_status name_classes(wick_weights_info *info)
{
    enum { LONGEST = 24 };
    const int64_t count = info->model->classes;
    info->class_names = (char **)malloc((size_t)count * (sizeof(char *) + LONGEST));
    if (!info->class_names)
        return wick_fail_allocation();
    for (int64_t i = 0; i < count; i++) {
        info->class_names[i] = (char *)(info->class_names + count) + i * LONGEST;
        snprintf(info->class_names[i], LONGEST, "%" PRId64, i);
    }
    return WICK_OK;
}

static wick_status plan_batch(const wick_runtime *runtime, int64_t samples, wick_step_spec *spec)
{
    if (spec->batch > samples) {
        spec->batch = samples;
        wick_runtime_notice(runtime, "the batch is lowered to %" PRId64 ", the whole training set",
                            samples);
    }
    const int64_t asked = spec->optimizer.accumulate;
    if (spec->batch == WICK_BATCH_MAX)
        WICK_TRY(wick_settle_batch(runtime, spec, samples));
    spec->optimizer.accumulate = wick_min(asked, wick_divide_up(samples, spec->batch));
    if (spec->optimizer.accumulate < asked)
        wick_runtime_notice(runtime, "accumulate is lowered to %" PRId64 ", a whole epoch",
                            spec->optimizer.accumulate);
    return wick_settle_batch(runtime, spec, samples);
}

/* Fixes the batch and the length of the run, and gives the step that they make. */
static wick_status plan_run(wick_trainer *trainer, const wick_split *split, wick_step_spec *spec)
{
    const wick_recipe *recipe = &trainer->info.model->recipe;
    *spec = (wick_step_spec){.model = trainer->info.model,
                             .mode = WICK_TRAINING,
                             .batch = recipe->batch,
                             .optimizer = wick_recipe_optimizer(recipe, 1),
                             .label_smoothing = (float)recipe->label_smoothing,
                             .augment = recipe->augment,
                             .source = WICK_STREAMED,
                             .images = split->shape,
                             .standardization = trainer->info.standardization};
    WICK_TRY(plan_batch(trainer->runtime, split->shape.n, spec));
    const int64_t passes = wick_feed_passes(spec, split);
    const int64_t accumulate = spec->optimizer.accumulate;
    trainer->steps = recipe->steps ? recipe->steps * accumulate : recipe->epochs * passes;
    trainer->epochs = wick_divide_up(trainer->steps, passes);
    spec->optimizer = wick_recipe_optimizer(recipe, trainer->steps / accumulate);
    spec->optimizer.accumulate = accumulate;
    trainer->optimizer = spec->optimizer;
    return WICK_OK;
}

/* Tuning takes seconds, so a file that does not match is refused before it. */
static wick_status check_weights(const wick_trainer *trainer, const wick_step_spec *spec)
{
    wick_step step;
    WICK_TRY(wick_step_build(trainer->runtime, spec, &step));
    const wick_status status = wick_weights_check(step.graph, trainer->training.weights);
    wick_step_free(&step);
    return status;
}

wick_status wick_trainer_open(wick_runtime *runtime, const wick_training *training,
                              wick_trainer *trainer)
{
    *trainer = (wick_trainer){.training = *training, .runtime = runtime, .steps_per_poll = 1};
    const wick_dataset *set = training->set;
    trainer->info =
        (wick_weights_info){.model = training->model, .standardization = training->standardization};
    if (training->model->classes < set->classes)
        return wick_fail(WICK_BAD_INPUT,
                         "the data set has %" PRId64 " classes, and the model only %" PRId64,
                         set->classes, training->model->classes);
    WICK_TRY(name_classes(&trainer->info));
    wick_step_spec spec;
    WICK_TRY(plan_run(trainer, &set->splits[WICK_TRAIN], &spec));
    if (training->weights)
        WICK_TRY(check_weights(trainer, &spec));
    WICK_TRY(wick_feed_open(runtime, spec, &set->splits[WICK_TRAIN], &trainer->train));
    if (training->weights)
        WICK_TRY(wick_weights_load(runtime, trainer->train.step.graph, training->weights));
    WICK_TRY(wick_evaluation_open(runtime, &trainer->info, &set->splits[wick_dataset_held_out(set)],
                                  spec.batch, &trainer->val));
    WICK_TRY(wick_runtime_read_state(runtime, &trainer->state));
    return wick_run_folder_create(training->out, training->model->name, set->path,
                                  &trainer->folder);
}

void wick_trainer_close(wick_trainer *trainer)
{
    wick_feed_close(&trainer->val);
    wick_feed_close(&trainer->train);
    free((void *)trainer->info.class_names);
    *trainer = (wick_trainer){0};
}

/* ---- Running ---- */

static bool must_stop(const wick_trainer *trainer)
{
    return trainer->training.stop && *trainer->training.stop;
}

/* Queues the next few steps, waits for them, and reports on them. */
static wick_status run_stretch(wick_trainer *trainer, wick_progress *progress)
{
    const double began = wick_seconds();
    const wick_metrics before = trainer->state.metrics;
    const int64_t most = wick_min(trainer->steps_per_poll, progress->steps - progress->step);
    for (int64_t i = 0; i < most; i++)
        WICK_TRY(wick_feed_run(&trainer->train, progress->step++));
    WICK_TRY(wick_runtime_read_state(trainer->runtime, &trainer->state));
    WICK_TRY(wick_step_state_check(&trainer->state));

    const double now = wick_seconds();
    const double steps_per_s = (double)most / fmax(now - began, 1e-9);
    trainer->steps_per_poll = 1 + (int64_t)fmin(steps_per_s * POLL_SECONDS, 1e4);
    const int64_t samples = trainer->state.metrics.count - before.count;
    if (samples > 0)
        progress->loss = (trainer->state.metrics.loss - before.loss) / (double)samples;
    progress->images_per_s = steps_per_s * (double)trainer->train.batch;
    const int64_t done = trainer->state.batches;
    progress->seconds_left =
        (now - trainer->began) * (double)(trainer->steps - done) / (double)done;
    if (trainer->training.on_progress)
        trainer->training.on_progress(trainer->training.context, progress);
    return WICK_OK;
}

static wick_status train_epoch(wick_trainer *trainer, wick_epoch *epoch)
{
    wick_step_state *state = &trainer->state;
    wick_progress progress = {.epoch = epoch->epoch,
                              .epochs = trainer->epochs,
                              .steps =
                                  wick_min(trainer->train.passes, trainer->steps - state->batches)};
    state->metrics = (wick_metrics){0};
    WICK_TRY(wick_runtime_write_state(trainer->runtime, state));
    WICK_TRY(wick_feed_shuffle(&trainer->train, epoch->epoch));
    while (progress.step < progress.steps) {
        if (must_stop(trainer))
            return WICK_INTERRUPTED;
        WICK_TRY(run_stretch(trainer, &progress));
    }
    epoch->steps = state->batches;
    epoch->train = wick_metrics_score(state->metrics);
    epoch->learning_rate = wick_learning_rate(&trainer->optimizer,
                                              (state->batches - 1) / trainer->optimizer.accumulate);
    return WICK_OK;
}

static wick_status save(wick_trainer *trainer, bool best)
{
    return wick_run_folder_save(&trainer->folder, trainer->train.step.program, &trainer->info,
                                trainer->state.batches, best);
}

static wick_status keep_epoch(wick_trainer *trainer, const wick_epoch *epoch)
{
    const wick_score *record = &trainer->best.val;
    if (epoch->epoch % wick_max(trainer->training.save_every, 1) == 0 ||
        epoch->epoch == trainer->epochs) {
        const bool best =
            !trainer->best.epoch || epoch->val.accuracy > record->accuracy ||
            (epoch->val.accuracy == record->accuracy && epoch->val.loss < record->loss);
        WICK_TRY(save(trainer, best));
        if (best)
            trainer->best = *epoch;
    }
    return wick_run_folder_record(&trainer->folder, epoch);
}

static wick_status run_epoch(wick_trainer *trainer, int64_t number)
{
    const double began = wick_seconds();
    wick_epoch epoch = {.epoch = number};
    WICK_TRY(train_epoch(trainer, &epoch));
    wick_status status = wick_evaluate(&trainer->val, trainer->training.stop, &epoch.val);
    epoch.seconds = wick_seconds() - began;
    if (status == WICK_OK)
        status = keep_epoch(trainer, &epoch);
    if (status == WICK_NOT_FINITE)
        return wick_fail(status, "after step %" PRId64 ", %s; try a lower --lr", epoch.steps,
                         wick_last_error());
    if (status == WICK_OK && trainer->training.on_epoch)
        trainer->training.on_epoch(trainer->training.context, &epoch);
    return status;
}

wick_status wick_trainer_run(wick_trainer *trainer)
{
    trainer->began = wick_seconds();
    wick_status status = WICK_OK;
    for (int64_t number = 1; number <= trainer->epochs && status == WICK_OK; number++)
        status = run_epoch(trainer, number);
    if (status != WICK_INTERRUPTED)
        return status;
    if (trainer->state.batches == 0)
        return wick_fail(status, "interrupted before the first step");
    WICK_TRY(save(trainer, false));
    return wick_fail(status, "interrupted after step %" PRId64 "; the weights are saved in %s",
                     trainer->state.batches, trainer->folder.path.text);
}
