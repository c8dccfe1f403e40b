#include "train/trainer.h"

#include "train/clock.h"
#include "train/fit.h"
#include "train/likeness.h"
#include "train/trace_watch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The host reads the step's state about this often, and otherwise never waits for the device. */
#define POLL_SECONDS 0.1

/* ---- Setting up ---- */

/* Classes beyond the set's get numbers. One allocation holds the list and those texts. */
static wick_status name_classes(const wick_dataset *set, wick_weights_info *info)
{
    enum { LONGEST = 32 };
    const int64_t count = info->model->classes;
    info->class_names = (char **)malloc((size_t)count * (sizeof(char *) + LONGEST));
    if (!info->class_names)
        return wick_fail_allocation();
    memcpy((void *)info->class_names, (void *)set->class_names,
           (size_t)set->classes * sizeof(char *));
    const char *prefix = wick_dataset_is_numbered(set) ? "" : "unused ";
    for (int64_t i = set->classes; i < count; i++) {
        info->class_names[i] = (char *)(info->class_names + count) + i * LONGEST;
        snprintf(info->class_names[i], LONGEST, "%s%" PRId64, prefix, i);
    }
    return WICK_OK;
}

/* Every rank gets the largest share that fits on all. */
static wick_status find_largest_batch(const wick_trainer *trainer, int64_t samples, int64_t unit,
                                      wick_step_spec *spec)
{
    wick_ranks *ranks = trainer->training.ranks;
    const int count = wick_ranks_count(ranks);
    spec->share.whole = ranks ? samples : 0;
    WICK_TRY(wick_settle_batch(trainer->runtime, spec, wick_max(samples / count, 1)));
    WICK_TRY(wick_ranks_least(ranks, &spec->batch));
    spec->batch = wick_min(count * (spec->batch - (ranks ? spec->batch % unit : 0)), samples);
    return WICK_OK;
}

/* Leaves this rank's share in the spec. */
static wick_status plan_batch(const wick_trainer *trainer, int64_t samples, wick_step_spec *spec)
{
    const wick_runtime *runtime = trainer->runtime;
    const int64_t unit = spec->augment.mixup > 0 ? 2 : 1; /* mixup pairs neighbours */
    if (spec->batch > samples) {
        spec->batch = samples;
        wick_runtime_notice(runtime, "the batch is lowered to %" PRId64 ", the whole training set",
                            samples);
    }
    const int64_t asked = spec->optimizer.accumulate;
    if (spec->batch == WICK_BATCH_MAX)
        WICK_TRY(find_largest_batch(trainer, samples, unit, spec));
    spec->optimizer.accumulate = wick_min(asked, wick_divide_up(samples, spec->batch));
    if (spec->optimizer.accumulate < asked)
        wick_runtime_notice(runtime, "accumulate is lowered to %" PRId64 ", a whole epoch",
                            spec->optimizer.accumulate);
    WICK_TRY(wick_ranks_share(trainer->training.ranks, unit, &spec->batch, &spec->share));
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
                             .sync_batchnorm = trainer->training.sync_batchnorm,
                             .source = WICK_STREAMED,
                             .images = split->shape,
                             .standardization = trainer->info.standardization};
    WICK_TRY(plan_batch(trainer, split->shape.n, spec));
    const int64_t passes = wick_feed_passes(spec, split);
    const int64_t accumulate = spec->optimizer.accumulate;
    trainer->steps = recipe->steps ? recipe->steps * accumulate : recipe->epochs * passes;
    trainer->epochs = wick_divide_up(trainer->steps, passes);
    spec->optimizer = wick_recipe_optimizer(recipe, trainer->steps / accumulate);
    spec->optimizer.accumulate = accumulate;
    trainer->optimizer = spec->optimizer;
    return WICK_OK;
}

static int64_t hash_labels(const wick_split *split)
{
    uint64_t hash = 0;
    for (int64_t i = 0; i < split->shape.n; i++)
        hash = wick_random_bits(hash, (uint64_t)split->labels[i] + 1);
    return (int64_t)(hash >> 1);
}

/* Starts at the beginning, or where the checkpoint is. */
static wick_status find_position(wick_trainer *trainer, wick_step_spec *spec)
{
    const wick_training *training = &trainer->training;
    const wick_split *split = &training->set->splits[WICK_TRAIN];
    wick_position *at = &trainer->at;
    const int64_t data = at->data = hash_labels(split);
    if (training->resume) {
        WICK_TRY(wick_checkpoint_position(training->weights, at));
        if (at->data != data)
            return wick_fail(WICK_BAD_INPUT,
                             "the training set is not the one that this run began with; give that "
                             "as --data, or start a new run with --weights %s",
                             training->out);
        training->model->recipe.batch = at->batch;
        training->model->recipe.accumulate = at->accumulate;
    } else {
        WICK_TRY(wick_runtime_read_state(trainer->runtime, &at->state));
    }
    WICK_TRY(plan_run(trainer, split, spec));
    at->batch = wick_share_whole(spec->share, spec->batch);
    at->accumulate = spec->optimizer.accumulate;
    const int64_t step = trainer->first_step = at->state.batches;
    const bool stops = training->stop_after && training->stop_after <= step;
    if (stops || trainer->steps < step)
        return wick_fail(WICK_BAD_INPUT, "the run is at step %" PRId64 " already; %s", step,
                         stops ? "--stop-after must be later" : "it cannot be made shorter");
    return WICK_OK;
}

/* Tuning takes seconds, so a file that does not match is refused before it. */
static wick_status check_weights(const wick_trainer *trainer, const wick_step_spec *spec)
{
    wick_step step;
    WICK_TRY(wick_step_build(trainer->runtime, spec, &step));
    wick_text notice;
    const wick_status status =
        wick_weights_adopt(NULL, step.graph, trainer->training.weights, &notice);
    wick_step_free(&step);
    return status;
}

static wick_status load_weights(wick_trainer *trainer)
{
    const wick_safetensors *file = trainer->training.weights;
    const wick_graph *graph = trainer->train.step.graph;
    WICK_TRY(wick_weights_counted(graph, file, &trainer->counted));
    if (trainer->training.resume) {
        WICK_TRY(wick_weights_load(trainer->runtime, graph, file));
        return wick_checkpoint_restore(trainer->runtime, graph, file, &trainer->at);
    }
    wick_text notice;
    WICK_TRY(wick_weights_adopt(trainer->runtime, graph, file, &notice));
    if (*notice.text)
        wick_runtime_notice(trainer->runtime, "%s", notice.text);
    return WICK_OK;
}

static wick_status open_folder(wick_trainer *trainer)
{
    const wick_training *training = &trainer->training;
    if (!wick_ranks_lead(training->ranks))
        return WICK_OK;
    /* The CPU has no idle core to write with, and its memory is the plan's. */
    trainer->saver.in_background = !wick_runs_on_cpu(trainer->runtime);
    WICK_TRY(wick_run_folder_create(training->out, training->model->name, training->set->path,
                                    &trainer->folder));
    if (!training->resume)
        return wick_run_folder_check(trainer->folder.path.text, training->overwrite);
    /* An epoch that --steps cut short is scored again once the run is longer. */
    const int64_t scored = trainer->at.scored;
    return wick_run_folder_resume(&trainer->folder, scored == trainer->steps
                                                        ? trainer->epochs
                                                        : scored / trainer->train.passes);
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
    WICK_TRY(name_classes(set, &trainer->info));
    WICK_TRY(wick_check_ranks_alike(runtime, training));
    WICK_TRY(wick_ranks_connect(training->ranks, runtime));
    wick_step_spec spec;
    WICK_TRY(find_position(trainer, &spec));
    if (training->weights)
        WICK_TRY(check_weights(trainer, &spec));
    WICK_TRY(wick_feed_open(runtime, spec, &set->splits[WICK_TRAIN], &trainer->train));
    if (training->weights)
        WICK_TRY(load_weights(trainer));
    WICK_TRY(wick_evaluation_share(runtime, training->ranks, &trainer->info,
                                   &set->splits[wick_dataset_held_out(set)], trainer->at.batch,
                                   &trainer->val));
    trainer->verdicts = calloc((size_t)trainer->val.split->shape.n, sizeof *trainer->verdicts);
    return trainer->verdicts ? open_folder(trainer) : wick_fail_allocation();
}

void wick_trainer_close(wick_trainer *trainer)
{
    wick_saver_close(&trainer->saver);
    wick_run_folder_close(&trainer->folder);
    free(trainer->counted);
    free(trainer->verdicts);
    wick_feed_close(&trainer->val);
    wick_feed_close(&trainer->train);
    free((void *)trainer->info.class_names);
    *trainer = (wick_trainer){0};
}

/* ---- Running ---- */

/* The steps to take before the host looks again; none if the run is to stop. */
static wick_status agree_on_stretch(wick_trainer *trainer, int64_t *steps)
{
    const wick_training *training = &trainer->training;
    *steps = trainer->steps_per_poll;
    if (training->stop_after)
        *steps = wick_min(*steps, training->stop_after - trainer->at.state.batches);
    if (training->stop && *training->stop)
        *steps = -1;
    WICK_TRY(wick_ranks_begin_steps(training->ranks, steps));
    trainer->signalled = *steps < 0;
    return *steps > 0 ? WICK_OK : WICK_INTERRUPTED;
}

static wick_status finish_saving(wick_trainer *trainer)
{
    WICK_TRY(wick_saver_finish(&trainer->saver));
    if (trainer->unannounced.epoch && trainer->training.on_epoch)
        trainer->training.on_epoch(trainer->training.context, &trainer->unannounced);
    trainer->unannounced.epoch = 0;
    return WICK_OK;
}

static wick_status begin_saving(wick_trainer *trainer)
{
    if (!wick_ranks_lead(trainer->training.ranks))
        return WICK_OK;
    const wick_checkpoint checkpoint = {
        {trainer->runtime, trainer->train.step.graph, &trainer->info,
         trainer->at.state.batches - trainer->first_step, trainer->counted},
        trainer->at,
        trainer->training.notes};
    WICK_TRY(finish_saving(trainer));
    WICK_TRY(wick_run_folder_claim(&trainer->folder, true));
    return wick_saver_begin(&trainer->saver, &trainer->folder, &checkpoint);
}

/* Queues the next few steps, waits for them, and reports on them. */
static wick_status run_stretch(wick_trainer *trainer, wick_progress *progress)
{
    int64_t allowed = 0;
    WICK_TRY(agree_on_stretch(trainer, &allowed));
    const double began = wick_seconds();
    const wick_metrics before = trainer->at.state.metrics;
    const int64_t most = wick_min(allowed, progress->steps - progress->step);
    for (int64_t i = 0; i < most; i++)
        WICK_TRY(wick_feed_run(&trainer->train, progress->step++));
    WICK_TRY(wick_runtime_read_state(trainer->runtime, &trainer->at.state));
    WICK_TRY(wick_ranks_end_steps(trainer->training.ranks, &trainer->at.state));
    const wick_status status = wick_step_state_check(&trainer->at.state);
    /* Finding the op means taking the step again, which one rank cannot do alone. */
    if (status != WICK_OK)
        return trainer->training.ranks ? status
                                       : wick_name_culprit(&trainer->train, trainer->at.state);

    const double now = wick_seconds();
    const double steps_per_s = (double)most / fmax(now - began, 1e-9);
    trainer->steps_per_poll = 1 + (int64_t)fmin(steps_per_s * POLL_SECONDS, 1e4);
    const int64_t samples = trainer->at.state.metrics.count - before.count;
    if (samples > 0)
        progress->loss = (trainer->at.state.metrics.loss - before.loss) / (double)samples;
    progress->images_per_s = steps_per_s * (double)trainer->at.batch;
    const int64_t done = trainer->at.state.batches;
    progress->seconds_left = (now - trainer->began) * (double)(trainer->steps - done) /
                             (double)(done - trainer->first_step);
    if (trainer->training.on_progress)
        trainer->training.on_progress(trainer->training.context, progress);
    return WICK_OK;
}

static wick_status train_epoch(wick_trainer *trainer, wick_epoch *epoch)
{
    wick_step_state *state = &trainer->at.state;
    const int64_t first = (epoch->epoch - 1) * trainer->train.passes;
    wick_progress progress = {.epoch = epoch->epoch,
                              .epochs = trainer->epochs,
                              .step = state->batches - first,
                              .steps = wick_min(trainer->train.passes, trainer->steps - first)};
    /* The metrics are summed over the ranks, so only one may take up those of a checkpoint. */
    if (progress.step == 0 || !wick_ranks_lead(trainer->training.ranks))
        state->metrics = (wick_metrics){0};
    state->halts = true;
    WICK_TRY(wick_runtime_write_state(trainer->runtime, state));
    WICK_TRY(wick_feed_shuffle(&trainer->train, epoch->epoch));
    while (progress.step < progress.steps) {
        if (!trainer->saver.busy)
            WICK_TRY(finish_saving(trainer));
        WICK_TRY(run_stretch(trainer, &progress));
    }
    epoch->steps = state->batches;
    epoch->train = wick_metrics_score(state->metrics);
    epoch->learning_rate = wick_learning_rate(&trainer->optimizer,
                                              (state->batches - 1) / trainer->optimizer.accumulate);
    return WICK_OK;
}

static wick_status keep_epoch(wick_trainer *trainer, const wick_epoch *epoch)
{
    trainer->at.scored = epoch->steps;
    if (!wick_ranks_lead(trainer->training.ranks))
        return WICK_OK;
    const wick_score *record = &trainer->at.best.val;
    const bool saves = epoch->epoch % wick_max(trainer->training.save_every, 1) == 0 ||
                       epoch->epoch == trainer->epochs;
    WICK_TRY(finish_saving(trainer));
    WICK_TRY(wick_run_folder_claim(&trainer->folder, saves));
    WICK_TRY(wick_run_folder_record(&trainer->folder, epoch));
    if (trainer->training.on_scored)
        trainer->training.on_scored(trainer->training.context);
    if (saves && (!trainer->at.best.epoch || epoch->val.accuracy > record->accuracy ||
                  (epoch->val.accuracy == record->accuracy && epoch->val.loss < record->loss)))
        trainer->at.best = *epoch;
    if (saves)
        WICK_TRY(begin_saving(trainer));
    trainer->unannounced = *epoch;
    return WICK_OK;
}

static wick_status run_epoch(wick_trainer *trainer, int64_t number)
{
    const double began = wick_seconds();
    wick_epoch epoch = {.epoch = number};
    WICK_TRY(train_epoch(trainer, &epoch));
    wick_ranks *ranks = trainer->training.ranks;
    WICK_TRY(wick_ranks_copy_buffers(ranks, trainer->runtime));
    wick_status status = wick_evaluate_each(
        &trainer->val, ranks, ranks ? NULL : trainer->training.stop, &epoch.val, trainer->verdicts);
    trainer->signalled = status == WICK_INTERRUPTED;
    epoch.seconds = wick_seconds() - began;
    if (status == WICK_OK)
        status = keep_epoch(trainer, &epoch);
    if (status == WICK_NOT_FINITE)
        return wick_fail(status, "after step %" PRId64 ", %s; try a lower --lr", epoch.steps,
                         wick_last_error());
    return status;
}

wick_status wick_trainer_run(wick_trainer *trainer)
{
    const wick_position *at = &trainer->at;
    trainer->began = wick_seconds();
    wick_status status = trainer->training.resume ? begin_saving(trainer) : WICK_OK;
    while (status == WICK_OK && at->scored < trainer->steps) {
        /* The last step's epoch, unless that has been scored. */
        const int64_t step = at->state.batches - (at->state.batches > at->scored ? 1 : 0);
        status = run_epoch(trainer, 1 + step / trainer->train.passes);
    }
    const int64_t step = at->state.batches;
    if (status == WICK_INTERRUPTED && step == 0)
        return wick_fail(status, "interrupted before the first step");
    if (status == WICK_INTERRUPTED)
        WICK_TRY(begin_saving(trainer));
    WICK_TRY(finish_saving(trainer));
    if (status == WICK_NOT_FINITE && trainer->saver.saved_step)
        return wick_fail(status, "%s. %s keeps its checkpoint of step %" PRId64, wick_last_error(),
                         trainer->folder.path.text, trainer->saver.saved_step);
    if (status != WICK_INTERRUPTED)
        return status;
    if (!trainer->signalled)
        return WICK_OK;
    return wick_fail(status,
                     "interrupted after step %" PRId64 "; continue with: wick train --resume %s",
                     step, trainer->folder.path.text);
}
