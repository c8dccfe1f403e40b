/* All that comes before a run's first step: its batch and length, its place, and its folder. */
#include "train/fit.h"

#include "base/clock.h"
#include "train/trainer.h"
#include "train/whitening.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FEWEST_UPDATES = 100, BRISK_BATCH = 32 };
/* Muon's own filters are nearer than this to their norm. */
#define HARMFUL_RESCALING 1.25

/* Every rank gets the largest shard that fits on all. */
static wick_status find_largest_batch(const wick_trainer *trainer, int64_t samples, int64_t unit,
                                      wick_step_spec *spec)
{
    wick_ranks *ranks = trainer->training.ranks;
    const int count = wick_ranks_count(ranks);
    spec->shard.whole = ranks ? samples : 0;
    const int64_t most = ranks ? wick_round_up(wick_divide_up(samples, count), unit) : samples;
    WICK_TRY(wick_settle_batch(trainer->runtime, spec, most));
    WICK_TRY(wick_ranks_least(ranks, &spec->batch));
    /* If not even one unit fits, settling the shard says so. */
    if (ranks)
        spec->batch = wick_min(count * unit * wick_max(spec->batch / unit, 1), samples);
    return WICK_OK;
}

/* Leaves this rank's shard in the spec. */
static wick_status plan_batch(const wick_trainer *trainer, int64_t samples, wick_step_spec *spec)
{
    const wick_runtime *runtime = trainer->runtime;
    const int64_t unit = wick_augment_mixes(&spec->augment) ? 2 : 1; /* mixing pairs neighbours */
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
    WICK_TRY(wick_ranks_shard(trainer->training.ranks, unit, &spec->batch, &spec->shard));
    return wick_settle_batch(runtime, spec, samples);
}

/* Fixes the batch and the length of the run, and gives the step that they make. */
static wick_status plan_run(wick_trainer *trainer, const wick_split *split, wick_step_spec *spec)
{
    const wick_recipe *recipe = &trainer->info.model->recipe;
    *spec = (wick_step_spec){.model = trainer->info.model,
                             .task = trainer->task,
                             .mode = WICK_TRAINING,
                             .batch = recipe->batch,
                             .optimizer = wick_recipe_optimizer(recipe, 1),
                             .label_smoothing = (float)recipe->label_smoothing,
                             .augment = recipe->augment,
                             .follows_recipe = true,
                             .sync_batchnorm = trainer->training.sync_batchnorm,
                             .source = WICK_STREAMED,
                             .images = split->shape,
                             .standardization = trainer->info.standardization};
    WICK_TRY(plan_batch(trainer, split->shape.n, spec));
    const int64_t passes = wick_data_loader_passes(spec, split);
    const int64_t accumulate = spec->optimizer.accumulate;
    trainer->steps = recipe->steps ? recipe->steps * accumulate : recipe->epochs * passes;
    trainer->epochs = wick_divide_up(trainer->steps, passes);
    spec->optimizer = wick_recipe_optimizer(recipe, trainer->steps / accumulate);
    spec->optimizer.accumulate = accumulate;
    trainer->optimizer = spec->optimizer;
    if (!trainer->training.resume && spec->optimizer.total_steps < FEWEST_UPDATES)
        wick_runtime_notice(trainer->runtime,
                            "this run updates the weights only %" PRId64 " time%s, too few to "
                            "learn much; use a smaller --batch or more --epochs",
                            spec->optimizer.total_steps,
                            spec->optimizer.total_steps == 1 ? "" : "s");
    return WICK_OK;
}

/* The set has been split to suit the checkpoint, so this is a last check. */
static wick_status take_up_position(wick_trainer *trainer)
{
    const wick_training *training = &trainer->training;
    const wick_split *split = &training->set->splits[WICK_TRAIN];
    wick_position *at = &trainer->at;
    WICK_TRY(wick_checkpoint_position(training->weights, trainer->task, at));
    WICK_TRY(wick_checkpoint_manifest(training->weights, &trainer->manifest));
    if (training->branches)
        at->best = (wick_epoch){0};
    const int64_t listed = trainer->manifest.train.count;
    if (listed ? listed == split->shape.n : at->data == wick_split_hash_targets(split))
        return WICK_OK;
    return wick_fail(WICK_BAD_INPUT, "the training set is not the one that this run began with");
}

/* Starts at the beginning, or where the checkpoint is. */
static wick_status find_position(wick_trainer *trainer, wick_step_spec *spec)
{
    const wick_training *training = &trainer->training;
    const wick_split *split = &training->set->splits[WICK_TRAIN];
    wick_position *at = &trainer->at;
    if (training->resume) {
        WICK_TRY(take_up_position(trainer));
        training->model->recipe.batch = at->batch;
        training->model->recipe.accumulate = at->accumulate;
    } else {
        WICK_TRY(wick_manifest_make(training->set, &trainer->manifest));
        WICK_TRY(wick_runtime_read_state(trainer->runtime, &at->state));
    }
    WICK_TRY(plan_run(trainer, split, spec));
    at->batch = wick_shard_whole(spec->shard, spec->batch);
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
    const wick_status status =
        wick_weights_adopt(NULL, spec->model, step.graph, trainer->training.weights);
    wick_step_free(&step);
    return status;
}

static wick_status load_weights(wick_trainer *trainer)
{
    const wick_safetensors *file = trainer->training.weights;
    const wick_graph *graph = trainer->train.step.graph;
    WICK_TRY(wick_weights_counted(graph, file, &trainer->counted));
    if (trainer->training.resume)
        return wick_checkpoint_restore(trainer->runtime, graph, file, &trainer->at);
    return wick_weights_adopt(trainer->runtime, trainer->info.model, graph, file);
}

static wick_status whiten(wick_trainer *trainer)
{
    const double began = wick_seconds();
    WICK_TRY(wick_whiten(&trainer->train, &trainer->info));
    trainer->run_seconds = wick_seconds() - began;
    return WICK_OK;
}

/* The factor by which Muon's first step will scale that filter. */
static wick_status muon_rescaling(wick_runtime *runtime, const wick_tensor *filter, double *factor)
{
    const int64_t count = wick_tensor_count(filter);
    float *values = malloc((size_t)count * sizeof *values);
    if (!values)
        return wick_fail_allocation();
    const wick_status status = wick_weight_read(runtime, filter->name, values, count);
    double squares = 0;
    for (int64_t i = 0; status == WICK_OK && i < count; i++)
        squares += (double)values[i] * values[i];
    free(values);
    *factor = squares > 0 ? sqrt((double)filter->buffer.shape.n / squares) : 1;
    return status;
}

/* It may have nothing to update, or be about to spoil the weights that the run was given. */
static wick_status warn_of_muon(const wick_trainer *trainer)
{
    const wick_graph *graph = trainer->train.step.graph;
    const wick_recipe *recipe = &trainer->info.model->recipe;
    bool unused = recipe->rule == WICK_MUON || strcasestr(recipe->groups, "optimizer=muon");
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *filter = graph->tensors[i];
        if (filter->role != WICK_WEIGHT ||
            !wick_graph_find(graph, wick_text_format("%s#muon", filter->name).text))
            continue;
        unused = false;
        double factor = 1;
        if (trainer->training.weights && !trainer->training.resume)
            WICK_TRY(muon_rescaling(trainer->runtime, filter, &factor));
        if (fmax(factor, 1 / factor) > HARMFUL_RESCALING) {
            wick_runtime_notice(
                trainer->runtime,
                "warning: Muon fixes each filter's norm, so it will multiply %s by "
                "%.2g, however low the rate; fine-tune these weights with sgd or adamw",
                filter->name, factor);
            break;
        }
    }
    if (unused)
        wick_runtime_notice(trainer->runtime,
                            "warning: Muon is not used: it updates only convolutions' filters, and "
                            "leaves linear layers and all other weights to SGD");
    return WICK_OK;
}

/* A small batch is slow, and inference needs far less memory than training. A run of 0.1, which has
 * no manifest, keeps its batch and so the rounding of its scores. */
static wick_status open_evaluation(wick_trainer *trainer, bool tta, wick_evaluation *evaluation)
{
    const wick_dataset *set = trainer->training.set;
    int64_t batch = trainer->at.batch;
    if (trainer->manifest.train.count && batch < BRISK_BATCH)
        batch = wick_min(4 * batch, BRISK_BATCH);
    return wick_evaluation_open(trainer->runtime, trainer->training.ranks, &trainer->info,
                                &set->splits[wick_dataset_held_out(set)], batch, tta, evaluation);
}

static wick_status open_folder(wick_trainer *trainer)
{
    const wick_training *training = &trainer->training;
    if (!wick_ranks_lead(training->ranks))
        return WICK_OK;
    WICK_TRY(wick_run_folder_create(training->out, training->model->name, training->set->path,
                                    &trainer->folder));
    /* The CPU has no idle core to write with, and its memory is the plan's. */
    trainer->folder.saver.in_background = !wick_runs_on_cpu(trainer->runtime);
    if (!training->resume || training->branches)
        return wick_run_folder_check(trainer->folder.path.text, training->overwrite);
    /* An epoch that --steps cut short is scored again once the run is longer. */
    const int64_t scored = trainer->at.scored;
    const wick_checkpoint checkpoint = wick_trainer_checkpoint(trainer);
    return wick_run_folder_resume(&trainer->folder, &checkpoint,
                                  scored == trainer->steps ? trainer->epochs
                                                           : scored / trainer->train.passes);
}

/* Scores another file's weights, and then puts the checkpoint's back. */
static wick_status score_file(wick_trainer *trainer, const char *path)
{
    wick_safetensors file;
    WICK_TRY(wick_safetensors_open(path, &file));
    const wick_status status =
        wick_weights_load(trainer->runtime, trainer->train.step.graph, &file);
    wick_safetensors_close(&file);
    WICK_TRY(status);
    WICK_TRY(wick_evaluate(&trainer->val, NULL));
    return wick_checkpoint_restore(trainer->runtime, trainer->train.step.graph,
                                   trainer->training.weights, &trainer->at);
}

/* Scores on different images cannot be compared, so if the held-out split has changed, the best
 * weights are scored again. A run with no manifest can tell of a change only by doing so. */
static wick_status rescore_best(wick_trainer *trainer)
{
    const wick_training *training = &trainer->training;
    wick_position *at = &trainer->at;
    const bool listed = trainer->manifest.train.count > 0;
    const int64_t before = at->data;
    if (listed)
        at->data = (int64_t)wick_split_digest(training->set, wick_dataset_held_out(training->set));
    if (!at->best.epoch)
        return WICK_OK;
    const wick_path path = wick_run_best(training->out);
    /* With a manifest, rank 0's folder decides. If the file is gone, a later epoch is the best. */
    int64_t exists = access(path.text, F_OK) == 0 || (listed && !wick_ranks_lead(training->ranks));
    WICK_TRY(wick_ranks_least(training->ranks, &exists));
    if (!exists && listed)
        at->best = (wick_epoch){0};
    if (!exists || (listed && at->data == before))
        return WICK_OK;
    WICK_TRY(score_file(trainer, path.text));
    const wick_score old = at->best.val;
    const wick_score now = trainer->val.score;
    trainer->val.score = (wick_score){0}; /* it is not the last epoch's */
    /* Another device or precision moves the loss a little. */
    if (!listed && fabs(now.loss - old.loss) < 0.01 * old.loss + 1e-4)
        return WICK_OK;
    at->best.val = now;
    wick_runtime_notice(trainer->runtime,
                        "the held-out images have changed, so the best epoch, %" PRId64
                        ", is scored again: its %s is %.4g, and was %.4g",
                        at->best.epoch, trainer->task->metric_is.key, now.metric, old.metric);
    return WICK_OK;
}

/* A GPU loads its code in a program's first run, and records the second. That is compiling, so it
 * is done before a new run's clock starts. Only runs from memory are short enough for it to show.
 */
static wick_status warm_up(wick_trainer *trainer)
{
    if (!trainer->runtime->device->record || trainer->training.resume || trainer->train.pool)
        return WICK_OK;
    WICK_TRY(wick_data_loader_rehearse(&trainer->train));
    const bool views_in_memory = trainer->tta.task && trainer->tta.loader.split->images;
    return views_in_memory ? wick_data_loader_rehearse(&trainer->tta.loader) : WICK_OK;
}

wick_status wick_trainer_open(wick_runtime *runtime, const wick_training *training,
                              wick_trainer *trainer)
{
    *trainer = (wick_trainer){.training = *training, .runtime = runtime, .steps_per_poll = 1};
    const wick_dataset *set = training->set;
    trainer->info = (wick_weights_info){.model = training->model,
                                        .image = set->image,
                                        .standardization = training->standardization};
    trainer->task = wick_task_of(training->model);
    WICK_TRY(trainer->task->name_outputs(training->model, set, &trainer->info.class_names));
    WICK_TRY(wick_ranks_check_alike(runtime, training));
    WICK_TRY(wick_ranks_connect(training->ranks, runtime));
    wick_step_spec spec;
    WICK_TRY(find_position(trainer, &spec));
    if (training->weights)
        WICK_TRY(check_weights(trainer, &spec));
    WICK_TRY(wick_data_loader_open(runtime, spec, &set->splits[WICK_TRAIN], &trainer->train));
    if (training->weights)
        WICK_TRY(load_weights(trainer));
    else
        WICK_TRY(whiten(trainer));
    WICK_TRY(warn_of_muon(trainer));
    WICK_TRY(open_evaluation(trainer, false, &trainer->val));
    if (training->model->recipe.tta)
        WICK_TRY(open_evaluation(trainer, true, &trainer->tta));
    WICK_TRY(open_folder(trainer));
    WICK_TRY(warm_up(trainer));
    return rescore_best(trainer);
}

void wick_trainer_close(wick_trainer *trainer)
{
    wick_run_folder_close(&trainer->folder);
    wick_manifest_free(&trainer->manifest);
    free(trainer->counted);
    wick_evaluation_close(&trainer->tta);
    wick_evaluation_close(&trainer->val);
    wick_data_loader_close(&trainer->train);
    free((void *)trainer->info.class_names);
    *trainer = (wick_trainer){0};
}
