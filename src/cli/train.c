/* wick train */
#include "cli/cli.h"
#include "cli/progress.h"
#include "data/loading.h"
#include "train/clock.h"

#include <inttypes.h>

static volatile sig_atomic_t interrupted;

typedef struct {
    bool json;
    double last_line;
    wick_model *model;
    wick_safetensors weights;
    wick_loading data;
    wick_runtime *runtime;
    wick_trainer trainer;
} job;

static void note_interruption(int number)
{
    (void)number;
    interrupted = 1;
}

/* The first signal ends the run in good order; a second ends the process. */
static void catch_interruptions(void)
{
    struct sigaction action = {.sa_handler = note_interruption,
                               .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void show_progress(void *context, const wick_progress *progress)
{
    cli_show_progress(progress, &((job *)context)->last_line);
}

static void print_epoch(void *context, const wick_epoch *epoch)
{
    job *work = context;
    cli_status_line("");
    work->last_line = wick_seconds();
    if (!work->json) {
        printf("epoch %" PRId64 "/%" PRId64
               "  train loss %.4f  val loss %.4f  val accuracy %.2f%%  %.1f s\n",
               epoch->epoch, work->trainer.epochs, epoch->train.loss, epoch->val.loss,
               100 * epoch->val.accuracy, epoch->seconds);
        fflush(stdout);
        return;
    }
    cli_json_open(NULL, '{');
    cli_json_integer("epoch", epoch->epoch);
    cli_json_integer("steps", epoch->steps);
    cli_json_real("train_loss", epoch->train.loss);
    cli_json_real("train_accuracy", epoch->train.accuracy);
    cli_json_real("val_loss", epoch->val.loss);
    cli_json_real("val_accuracy", epoch->val.accuracy);
    cli_json_real("lr", epoch->learning_rate);
    cli_json_real("seconds", epoch->seconds);
    cli_json_close('}');
}

static void describe(const wick_trainer *trainer)
{
    const wick_model *model = trainer->info.model;
    const wick_dataset *set = trainer->training.set;
    const wick_shape images = trainer->train.split->shape;
    cli_notice("%s: %" PRId64 " training and %" PRId64 " %s images, %" PRId64 " classes",
               *set->path ? set->path : "embedded Fashion-MNIST", images.n,
               trainer->val.split->shape.n, wick_split_names[wick_dataset_held_out(set)],
               set->classes);
    if (images.h != model->height || images.w != model->width || images.c != model->channels)
        cli_notice("converting the images from %" PRId64 "x%" PRId64 "x%" PRId64 " to %" PRId64
                   "x%" PRId64 "x%" PRId64,
                   images.h, images.w, images.c, model->height, model->width, model->channels);
    cli_notice("training %s for %" PRId64 " steps at batch %" PRId64
               ", in %s, with the images %s; saving to %s",
               model->name, trainer->steps, trainer->train.batch,
               wick_text_bytes(trainer->runtime->allocated_bytes).text,
               trainer->train.step.order ? "resident" : "streamed", trainer->folder.path.text);
}

/* Weights go on with the standardisation that they were trained with, if their file gives it. */
static wick_standardization standardization_for(const job *work)
{
    wick_standardization result = work->data.standardization;
    wick_weights_info info = {0};
    if (work->weights.path && wick_weights_info_read(&work->weights, &info) == WICK_OK)
        result = info.standardization;
    else if (work->weights.path)
        cli_notice("%s gives no standardisation, so the training set's applies",
                   work->weights.path);
    wick_weights_info_free(&info);
    return result;
}

static wick_status open_data_and_device(const cli_arguments *arguments, job *work)
{
    wick_data_options options;
    WICK_TRY(cli_data_options(arguments, work->model, &options));
    wick_loading_begin(&work->data, cli_value(arguments, "data"), options);
    const wick_status opened =
        cli_open_runtime(arguments, (uint64_t)work->model->recipe.seed, &work->runtime);
    WICK_TRY(wick_loading_finish(&work->data));
    if (!cli_value(arguments, "classes"))
        work->model->classes = work->data.set.classes;
    return opened;
}

static wick_status train(const cli_arguments *arguments, job *work)
{
    wick_training training = {.set = &work->data.set,
                              .out = cli_value(arguments, "out"),
                              .save_every = 1,
                              .on_progress = show_progress,
                              .on_epoch = print_epoch,
                              .context = work,
                              .stop = &interrupted};
    WICK_TRY(cli_integer(arguments, "save-every", 1, INT32_MAX, &training.save_every));
    WICK_TRY(cli_open_model(arguments, &work->model));
    WICK_TRY(wick_run_folder_check(training.out, cli_switch(arguments, "overwrite")));
    if (cli_value(arguments, "weights")) {
        training.weights = &work->weights;
        WICK_TRY(wick_safetensors_open(wick_run_weights(cli_value(arguments, "weights")).text,
                                       &work->weights));
    }
    WICK_TRY(open_data_and_device(arguments, work));
    training.model = work->model;
    training.standardization = standardization_for(work);
    WICK_TRY(wick_trainer_open(work->runtime, &training, &work->trainer));
    catch_interruptions();
    describe(&work->trainer);
    work->last_line = wick_seconds();
    WICK_TRY(wick_trainer_run(&work->trainer));
    cli_notice("the best epoch was %" PRId64 ", at %.2f%%; the weights are in %s",
               work->trainer.best.epoch, 100 * work->trainer.best.val.accuracy,
               work->trainer.folder.path.text);
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments)
{
    job work = {.json = cli_switch(arguments, "json")};
    const wick_status status = train(arguments, &work);
    wick_trainer_close(&work.trainer);
    wick_runtime_close(work.runtime);
    wick_dataset_free(&work.data.set);
    wick_safetensors_close(&work.weights);
    wick_model_free(work.model);
    return status;
}

static const cli_flag flags[] = {
    {"data", "PATH", "A folder of IDX files, or one of them; by default the embedded set"},
    {"out", "DIR", "The run's folder; by default a new one under runs/"},
    {"overwrite", NULL, "Replace the run that --out holds"},
    {"weights", "FILE", "Start from these weights: a safetensors file, or a run's folder"},
    {"save-every", "N", "Save the weights every N epochs, and at the end; by default 1"},
    {0},
};

static const cli_command train_command = {
    .name = "train",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Train a model, by its recipe unless flags say otherwise",
    .examples = "wick train small-cnn\n"
                "wick train small-cnn --data /usr/share/datasets/fashion-mnist --out runs/full\n"
                "wick train mine.wick --epochs 20 --lr 0.01 --augment flip,shift=2\n"
                "wick train vgg16 --memory-limit 12GiB --batch 256 --accumulate 2",
    .flags = flags,
    .groups =
        CLI_JSON_FLAG | CLI_RUNTIME_FLAGS | CLI_MODEL_FLAGS | CLI_RECIPE_FLAGS | CLI_DATA_FLAGS,
    .run = run};
CLI_COMMAND(train_command);
