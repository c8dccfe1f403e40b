/* Queues steps in stretches of about POLL_SECONDS, so that the host seldom waits for the device. */
#include "train/trainer.h"

#include "base/clock.h"
#include "ops/update.h"
#include "train/tensor_stats.h"

#include <inttypes.h>

#define POLL_SECONDS 0.1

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
    WICK_TRY(wick_run_folder_finish_save(&trainer->folder));
    if (trainer->unannounced.epoch && trainer->training.on_epoch)
        trainer->training.on_epoch(trainer->training.context, &trainer->unannounced);
    trainer->unannounced.epoch = 0;
    return WICK_OK;
}

wick_checkpoint wick_trainer_checkpoint(const wick_trainer *trainer)
{
    const wick_manifest *manifest = &trainer->manifest;
    return (wick_checkpoint){.weights = {.runtime = trainer->runtime,
                                         .graph = trainer->train.step.graph,
                                         .info = &trainer->info,
                                         .batches = trainer->at.state.batches - trainer->first_step,
                                         .counted = trainer->counted,
                                         .manifest = manifest->train.count ? manifest : NULL},
                             .position = trainer->at,
                             .settings = trainer->training.settings};
}

static wick_status begin_saving(wick_trainer *trainer)
{
    trainer->unsaved = false;
    if (!wick_ranks_lead(trainer->training.ranks))
        return WICK_OK;
    const wick_checkpoint checkpoint = wick_trainer_checkpoint(trainer);
    WICK_TRY(finish_saving(trainer));
    return wick_run_folder_begin_save(&trainer->folder, &checkpoint);
}

static void report(wick_trainer *trainer)
{
    if (!trainer->unreported || trainer->folder.holds_older_run || !trainer->training.on_report)
        return;
    trainer->training.on_report(trainer->training.context);
    trainer->unreported = false;
    trainer->reported = trainer->at.scored;
}

/* A sample that cannot be read does the weights no harm, so that failure is kept apart, in
 * `reading`. One process stops before that step. A rank must take as many steps as the others. */
static wick_status queue_steps(wick_trainer *trainer, int64_t count, int64_t *pass,
                               wick_status *reading)
{
    for (int64_t i = 0; i < count; i++) {
        const wick_status status = wick_data_loader_run(&trainer->train, (*pass)++);
        if (!trainer->train.read_failed) {
            WICK_TRY(status);
            continue;
        }
        *reading = status;
        if (!trainer->training.ranks)
            break;
        WICK_TRY(wick_data_loader_skip(&trainer->train));
    }
    return WICK_OK;
}

/* Queues the next few steps, waits for them, and reports on them. */
static wick_status run_stretch(wick_trainer *trainer, wick_progress *progress)
{
    int64_t allowed = 0;
    WICK_TRY(agree_on_stretch(trainer, &allowed));
    const double began = wick_seconds();
    const wick_metrics before = trainer->at.state.metrics;
    const int64_t most = wick_min(allowed, progress->steps - progress->step);
    wick_status reading = WICK_OK;
    trainer->unsaved = false; /* until the steps are known to have gone well */
    WICK_TRY(queue_steps(trainer, most, &progress->step, &reading));
    WICK_TRY(wick_runtime_read_state(trainer->runtime, &trainer->at.state));
    WICK_TRY(wick_ranks_end_steps(trainer->training.ranks, &trainer->at.state));
    const wick_status status = wick_step_state_check(&trainer->at.state);
    /* Finding the op means taking the step again, which one rank cannot do alone. */
    if (status != WICK_OK)
        return trainer->training.ranks
                   ? status
                   : wick_explain_divergence(&trainer->train, trainer->at.state);
    trainer->unsaved = true;
    WICK_TRY(reading);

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
    WICK_TRY(wick_data_loader_shuffle(&trainer->train, epoch->epoch));
    while (progress.step < progress.steps) {
        if (!trainer->folder.saver.busy || trainer->training.awaits_saves)
            WICK_TRY(finish_saving(trainer));
        WICK_TRY(run_stretch(trainer, &progress));
    }
    epoch->steps = state->batches;
    epoch->train = wick_task_score(trainer->task, &state->metrics);
    epoch->learning_rate = wick_learning_rate(&trainer->optimizer,
                                              (state->batches - 1) / trainer->optimizer.accumulate);
    return WICK_OK;
}

static bool is_saved(const wick_trainer *trainer, int64_t epoch)
{
    return epoch % wick_max(trainer->training.save_every, 1) == 0 || epoch == trainer->epochs;
}

/* Only a saved epoch can be the best, so only such an epoch can exhaust the patience. */
bool wick_trainer_is_done(const wick_trainer *trainer)
{
    const wick_position *at = &trainer->at;
    const int64_t patience = trainer->info.model->recipe.patience;
    const int64_t epoch = at->scored / trainer->train.passes;
    return at->scored >= trainer->steps ||
           (patience && at->best.epoch && at->state.batches == at->scored &&
            is_saved(trainer, epoch) && epoch - at->best.epoch >= patience);
}

static wick_status keep_epoch(wick_trainer *trainer, const wick_epoch *epoch)
{
    const bool leads = wick_ranks_lead(trainer->training.ranks);
    const bool saves = is_saved(trainer, epoch->epoch);
    wick_epoch *best = &trainer->at.best;
    if (leads) {
        WICK_TRY(finish_saving(trainer));
        WICK_TRY(wick_run_folder_record(&trainer->folder, trainer->task, epoch));
    }
    trainer->at.scored = epoch->steps;
    if (saves && (!best->epoch || wick_score_beats(trainer->info.model, epoch->val, best->val)))
        *best = *epoch;
    if (!leads)
        return WICK_OK;
    if (saves)
        WICK_TRY(begin_saving(trainer));
    trainer->unannounced = *epoch;
    /* A report draws every epoch, so it waits until as many samples have been trained. */
    trainer->unreported = true;
    if ((epoch->steps - trainer->reported) * trainer->at.batch >= trainer->folder.history.count)
        report(trainer);
    return WICK_OK;
}

/* `seconds` are those of its plain evaluation. A resumed run has not been timed whole. */
static wick_status score_last_epoch(wick_trainer *trainer, const volatile sig_atomic_t *stop,
                                    double seconds)
{
    if (trainer->tta.task) {
        const double began = wick_seconds();
        WICK_TRY(wick_evaluate(&trainer->tta, stop));
        trainer->unannounced.tta = trainer->tta.score;
        seconds = wick_seconds() - began;
    }
    if (!trainer->training.resume)
        trainer->unannounced.run_seconds = trainer->run_seconds + seconds;
    return WICK_OK;
}

static wick_status run_epoch(wick_trainer *trainer, int64_t number)
{
    const double began = wick_seconds();
    wick_epoch epoch = {.epoch = number};
    const int64_t first_step = trainer->at.state.batches;
    WICK_TRY(train_epoch(trainer, &epoch));
    const double trained = wick_seconds();
    trainer->run_seconds += trained - began;
    epoch.images_per_s =
        (double)((epoch.steps - first_step) * trainer->at.batch) / (trained - began);
    wick_ranks *ranks = trainer->training.ranks;
    WICK_TRY(wick_ranks_copy_buffers(ranks, trainer->runtime));
    trainer->unreported = false;
    const volatile sig_atomic_t *stop = ranks ? NULL : trainer->training.stop;
    wick_status status = wick_evaluate(&trainer->val, stop);
    epoch.val = trainer->val.score;
    epoch.seconds = wick_seconds() - began;
    if (status == WICK_OK)
        status = keep_epoch(trainer, &epoch);
    if (status == WICK_OK && wick_trainer_is_done(trainer))
        status = score_last_epoch(trainer, stop, began + epoch.seconds - trained);
    trainer->signalled = status == WICK_INTERRUPTED;
    if (status == WICK_NOT_FINITE)
        return wick_fail(status, "after step %" PRId64 ", %s; try a lower --lr", epoch.steps,
                         wick_last_error());
    return status;
}

/* Saves what is unsaved, and adds to a failure's message what became of the run. */
static wick_status end_run(wick_trainer *trainer, wick_status status)
{
    char cause[2048];
    snprintf(cause, sizeof cause, "%s", wick_last_error());
    const int64_t step = trainer->at.state.batches;
    if (status == WICK_INTERRUPTED && step == 0)
        return wick_fail(status, "interrupted before the first step");
    if (trainer->unsaved && step > 0 && status != WICK_NOT_FINITE)
        WICK_TRY(begin_saving(trainer));
    WICK_TRY(finish_saving(trainer));
    if (status == WICK_OK || status == WICK_INTERRUPTED)
        report(trainer);
    const char *folder = trainer->folder.path.text;
    const int64_t saved = trainer->folder.saved_step;
    if (status == WICK_OK || (status == WICK_INTERRUPTED && !trainer->signalled))
        return WICK_OK;
    if (status == WICK_INTERRUPTED)
        return wick_fail(
            status, "interrupted after step %" PRId64 "; continue with: wick train --resume %s",
            step, folder);
    if (!saved)
        return wick_fail(status, "%s", cause);
    return wick_fail(status, "%s. %s keeps its checkpoint of step %" PRId64 "%s%s", cause, folder,
                     saved,
                     status == WICK_NOT_FINITE ? "" : "; continue with: wick train --resume ",
                     status == WICK_NOT_FINITE ? "" : folder);
}

wick_status wick_trainer_run(wick_trainer *trainer)
{
    const wick_position *at = &trainer->at;
    trainer->began = wick_seconds();
    /* A resumed run may have new flags. They are saved with its next step, or when it ends well. */
    trainer->unsaved = trainer->training.resume;
    wick_status status = WICK_OK;
    while (status == WICK_OK && !wick_trainer_is_done(trainer)) {
        /* The last step's epoch, unless that has been scored. */
        const int64_t step = at->state.batches - (at->state.batches > at->scored ? 1 : 0);
        status = run_epoch(trainer, 1 + step / trainer->train.passes);
    }
    return end_run(trainer, status);
}

bool wick_trainer_lost_a_sample(const wick_trainer *trainer)
{
    const int64_t step = trainer->at.state.batches;
    return (trainer->train.read_failed || trainer->val.loader.read_failed) &&
           step > trainer->first_step && step == trainer->folder.saved_step;
}
