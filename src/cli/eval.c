/* wick eval */
#include "cli/cli.h"
#include "train/fit.h"
#include "train/run_folder.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    wick_safetensors weights;
    wick_weights_info info;
    wick_dataset set;
    wick_runtime *runtime;
    wick_feed feed;
} job;

static wick_status open_split(const cli_arguments *arguments, job *work, int *kind)
{
    *kind = -1;
    WICK_TRY(cli_choice(arguments, "split", wick_split_names, WICK_SPLIT_COUNT, kind));
    const char *path = cli_value(arguments, "data");
    wick_path trained_on = {""};
    const bool known = wick_run_data(work->weights.path, &trained_on);
    if (!path && !known)
        cli_notice("%s is not in its run's folder, so its data set is unknown; scoring the "
                   "embedded set, for want of --data",
                   work->weights.path);
    wick_data_options options;
    WICK_TRY(cli_data_options(arguments, work->info.model, &options));
    WICK_TRY(wick_dataset_load(path ? path : trained_on.text, &options, &work->set));
    /* Of the set that the run trained on, only what it held out is a fair test. */
    if (strcmp(work->set.path, trained_on.text) == 0)
        WICK_TRY(wick_dataset_hold_out(&work->set));
    if (*kind < 0)
        *kind = (int)wick_dataset_held_out(&work->set);
    if (work->set.splits[*kind].shape.n == 0)
        return wick_fail(WICK_BAD_INPUT, "the data set has no %s split; try --split %s",
                         wick_split_names[*kind],
                         wick_split_names[wick_dataset_held_out(&work->set)]);
    if (work->set.classes > work->info.model->classes)
        return wick_fail(WICK_BAD_INPUT,
                         "the data set has %" PRId64 " classes, and the model only %" PRId64,
                         work->set.classes, work->info.model->classes);
    return WICK_OK;
}

static void print_score(const char *split, const wick_score *score, bool json)
{
    if (!json) {
        printf("%s: %" PRId64 " images  loss %.4f  accuracy %.2f%%\n", split, score->count,
               score->loss, 100 * score->accuracy);
        return;
    }
    cli_json_open(NULL, '{');
    cli_json_text("split", split);
    cli_json_integer("count", score->count);
    cli_json_real("loss", score->loss);
    cli_json_real("accuracy", score->accuracy);
    cli_json_close('}');
}

static wick_status evaluate(const cli_arguments *arguments, job *work)
{
    WICK_TRY(wick_safetensors_open(wick_run_weights(arguments->operands[0]).text, &work->weights));
    WICK_TRY(wick_weights_info_read(&work->weights, &work->info));
    int64_t batch = work->info.model->recipe.batch;
    batch = batch == WICK_BATCH_MAX ? wick_recipe_default().batch : batch;
    WICK_TRY(cli_integer(arguments, "batch", 1, WICK_LARGEST_BATCH, &batch));
    int kind = 0;
    WICK_TRY(open_split(arguments, work, &kind));
    WICK_TRY(cli_open_runtime(arguments, 0, &work->runtime));
    WICK_TRY(wick_evaluation_open(work->runtime, &work->info, &work->set.splits[kind], batch,
                                  &work->feed));
    WICK_TRY(wick_weights_load(work->runtime, work->feed.step.graph, &work->weights));
    wick_score score;
    WICK_TRY(wick_evaluate(&work->feed, NULL, &score));
    print_score(wick_split_names[kind], &score, cli_switch(arguments, "json"));
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments)
{
    job work = {0};
    const wick_status status = evaluate(arguments, &work);
    wick_feed_close(&work.feed);
    wick_runtime_close(work.runtime);
    wick_dataset_free(&work.set);
    wick_weights_info_free(&work.info);
    wick_safetensors_close(&work.weights);
    return status;
}

static const cli_flag flags[] = {
    {"data", "PATH", "The data set; by default the one that the run trained on"},
    {"split", "train|val|test", "The part to score; by default the held-out one"},
    {"batch", "N", "Images at a time, lowered if they do not fit; by default the recipe's"},
    {0},
};

static const cli_command eval_command = {
    .name = "eval",
    .operands = "RUN",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Score a run's folder, or a weights file, on held-out images",
    .examples = "wick eval runs/small-cnn-1\n"
                "wick eval runs/small-cnn-1/best.safetensors --split train --json\n"
                "wick eval runs/small-cnn-1 --data /usr/share/datasets/fashion-mnist",
    .flags = flags,
    .groups = CLI_JSON_FLAG | CLI_RUNTIME_FLAGS | CLI_DATA_FLAGS,
    .run = run};
CLI_COMMAND(eval_command);
