/* wick train: passes the flags to train/setup.h, and prints the run's progress and result. */

#include "cli/ranks.h"

#include "base/clock.h"
#include "report/run.h"
#include "train/classify.h"
#include "train/setup.h"

#include <inttypes.h>

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static volatile sig_atomic_t interrupted;

typedef struct {
    wick_setup setup;
    wick_runtime *runtime;
    wick_trainer trainer;
    char command[4 * PATH_MAX]; /* that repeats the run, quoted for a shell */
    double last_line;           /* when progress was last printed */
} job;

_Static_assert(CLI_MAX_FLAGS + 2 <= WICK_MAX_SETTINGS, "every flag can be saved");

/* The first signal ends the run in good order, and a later Ctrl-C ends the process. Launchers such
 * as timeout send one signal twice, to the process and to its group, which must not count. */
static void note_interruption(int number)
{
    static _Atomic double first;
    if (!interrupted)
        first = wick_seconds();
    interrupted = 1;
    if (number == SIGINT && wick_seconds() - first > 0.5) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
}

static void catch_interruptions(void)
{
    /* A closed terminal or pipe, and the warnings of schedulers and of resource limits. */
    static const int endings[] = {SIGHUP, SIGPIPE, SIGXCPU, SIGALRM, SIGUSR1, SIGUSR2};
    const struct sigaction action = {.sa_handler = note_interruption, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* One that is ignored, as nohup arranges, would not have ended the run. */
    for (int i = 0; i < WICK_LENGTH(endings); i++) {
        struct sigaction old;
        if (sigaction(endings[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, with a message */
}

enum { SECONDS_BETWEEN_LINES = 10, SHORTEST_BAR = 5, LONGEST_BAR = 30 };

/* 0 if there is no terminal that can redraw a line. */
static int terminal_columns(void)
{
    const char *kind = getenv("TERM");
    struct winsize size = {0};
    if (!isatty(STDERR_FILENO) || (kind && strcmp(kind, "dumb") == 0))
        return 0;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static wick_text duration(double seconds)
{
    const int64_t whole = (int64_t)ceil(fmin(seconds, 1e9));
    if (whole < 3600)
        return wick_text_format("%" PRId64 ":%02" PRId64, whole / 60, whole % 60);
    return wick_text_format("%" PRId64 ":%02" PRId64 ":%02" PRId64, whole / 3600, whole / 60 % 60,
                            whole % 60);
}

/* A progress bar, or a plain line now and then if standard error is not a terminal. */
static void show_progress(void *context, const wick_progress *progress)
{
    job *work = context;
    if (!wick_ranks_lead(cli_ranks()))
        return;
    wick_text line =
        wick_text_format("epoch %" PRId64 "/%" PRId64 " ", progress->epoch, progress->epochs);
    const wick_text figures = wick_text_format(
        "%3" PRId64 "%%  loss %.4f  %.*f images/s  %s left", 100 * progress->step / progress->steps,
        progress->loss, progress->images_per_s < 10, progress->images_per_s,
        duration(progress->seconds_left).text);
    const int columns = terminal_columns();
    if (columns == 0) {
        if (wick_seconds() - work->last_line >= SECONDS_BETWEEN_LINES) {
            cli_notice("%s%s", line.text, figures.text);
            work->last_line = wick_seconds();
        }
        return;
    }
    /* The bar's length depends only on the terminal, so it does not jump as the figures change. */
    const int64_t length = wick_min(columns - 64, LONGEST_BAR);
    if (length >= SHORTEST_BAR) {
        wick_text_append(&line, "[");
        for (int64_t i = 0; i < length; i++)
            wick_text_append(&line, i < length * progress->step / progress->steps ? "#" : "-");
        wick_text_append(&line, "] ");
    }
    /* A line that wraps cannot be redrawn. */
    wick_text_append(&line, "%s", figures.text);
    cli_status_line(wick_text_format("%.*s", columns - 1, line.text).text);
}

static void print_epoch(void *context, const wick_epoch *epoch)
{
    job *work = context;
    cli_status_line("");
    work->last_line = wick_seconds();
    const wick_task *task = work->trainer.task;
    const char *metric = task->metric_is.key;
    const bool balanced = wick_judges_by_balanced(work->trainer.info.model);
    wick_text scores = wick_text_format("%s %s", task->metric_is.label,
                                        wick_figure_text(&task->metric_is, epoch->val.metric).text);
    if (balanced)
        wick_text_append(&scores, "  %s %s", task->balanced_is.label,
                         wick_figure_text(&task->balanced_is, epoch->val.balanced).text);
    if (epoch->tta.count)
        wick_text_append(&scores, "  with TTA %s",
                         wick_judged_text(task, task->measure, epoch->tta).text);
    /* As text, an epoch is a line that stands alone in a log, and not a table's row. */
    cli_caption("epoch %" PRId64 "/%" PRId64 "  train loss %.4f  val loss %.4f  val %s  %.1f s",
                epoch->epoch, work->trainer.epochs, epoch->train.loss, epoch->val.loss, scores.text,
                epoch->seconds);
    cli_begin_record(NULL);
    cli_put_integer("epoch", NULL, epoch->epoch);
    cli_put_integer("steps", NULL, epoch->steps);
    cli_put_real("train_loss", NULL, 0, epoch->train.loss);
    cli_put_real(wick_text_format("train_%s", metric).text, NULL, 0, epoch->train.metric);
    cli_put_real("val_loss", NULL, 0, epoch->val.loss);
    cli_put_real(wick_text_format("val_%s", metric).text, NULL, 0, epoch->val.metric);
    if (balanced)
        cli_put_real(wick_text_format("val_%s", task->balanced_is.key).text, NULL, 0,
                     epoch->val.balanced);
    if (epoch->tta.count)
        cli_put_real(wick_text_format("tta_%s", metric).text, NULL, 0, epoch->tta.metric);
    if (epoch->tta.count && task->measure)
        cli_put_real(wick_text_format("tta_%s", task->balanced_is.key).text, NULL, 0,
                     epoch->tta.balanced);
    cli_put_real("lr", NULL, 0, epoch->learning_rate);
    cli_put_real("images_per_s", NULL, 0, epoch->images_per_s);
    cli_put_real("seconds", NULL, 0, epoch->seconds);
    if (epoch->run_seconds > 0)
        cli_put_real("run_seconds", NULL, 0, epoch->run_seconds);
    cli_end();
}

/* A run is worth more than its report, so a failure here does not end it. */
static void refresh_report(void *context)
{
    const job *work = context;
    const wick_trainer *trainer = &work->trainer;
    const wick_run_report report = {.info = &trainer->info,
                                    .command = work->command,
                                    .history = trainer->folder.history.epochs,
                                    .history_count = trainer->folder.history.count,
                                    .epochs = trainer->epochs,
                                    .val = &trainer->val,
                                    .best = &trainer->at.best};
    const wick_path path = wick_path_join(trainer->folder.path.text, "report.html");
    if (wick_run_report_save(&report, path.text) != WICK_OK)
        cli_notice("the report is out of date: %s", wick_last_error());
}

/* Each class with its number of training images, or each column with its range. */
static void describe_outputs(const wick_task *task, const wick_dataset *set)
{
    const wick_split *train = &set->splits[WICK_TRAIN];
    char line[CLI_MAX_LISTED * 100] = "";
    for (int c = 0; c < wick_min(set->classes, CLI_MAX_LISTED); c++) {
        int64_t count = 0;
        for (int64_t i = 0; i < train->shape.n; i++)
            count += wick_split_has(train, i, c);
        wick_text detail = wick_text_format("%" PRId64, count);
        if (wick_targets[set->task].has_units) {
            const wick_column_summary column = wick_split_column(train, c);
            detail = wick_text_format("%g to %g", column.least, column.most);
        }
        snprintf(line + strlen(line), sizeof line - strlen(line), "%s%.64s (%.30s)", c ? ", " : "",
                 set->class_names[c], detail.text);
    }
    cli_notice("%s: %s%s", task->outputs_name, line,
               set->classes > CLI_MAX_LISTED ? ", ...; \"wick data\" lists all" : "");
}

static void describe(const wick_trainer *trainer)
{
    const wick_model *model = trainer->info.model;
    const wick_dataset *set = trainer->training.set;
    const wick_shape images = trainer->train.split->shape;
    cli_notice("%s: %" PRId64 " training and %" PRId64 " %s images, %" PRId64 " %s",
               *set->path ? set->path : "embedded Fashion-MNIST", images.n,
               trainer->val.loader.split->shape.n, wick_split_names[wick_dataset_held_out(set)],
               set->classes, trainer->task->outputs_name);
    describe_outputs(trainer->task, set);
    if (images.h != model->height || images.w != model->width || images.c != model->channels)
        cli_notice("converting the images from %" PRId64 "x%" PRId64 "x%" PRId64 " to %" PRId64
                   "x%" PRId64 "x%" PRId64,
                   images.h, images.w, images.c, model->height, model->width, model->channels);
    cli_notice("training %s for %" PRId64 " step%s at batch %" PRId64
               ", in %s, with the images %s; saving to %s",
               model->name, trainer->steps, trainer->steps == 1 ? "" : "s", trainer->at.batch,
               wick_text_bytes(trainer->runtime->allocated_bytes).text,
               trainer->train.step.order ? "resident" : "streamed", trainer->folder.path.text);
    if (cli_ranks())
        cli_notice("%d ranks take up to %" PRId64 " of each batch, and %s",
                   wick_ranks_count(cli_ranks()), trainer->train.batch,
                   trainer->training.sync_batchnorm ? "share batch-norm statistics"
                                                    : "keep their own batch-norm statistics");
    if (trainer->at.scored == trainer->steps)
        cli_notice("the run is complete; more --epochs would extend it");
    else if (trainer->training.resume)
        cli_notice("resuming after step %" PRId64, trainer->first_step);
}

static wick_status conclude(const wick_trainer *trainer)
{
    const wick_position *at = &trainer->at;
    const char *folder = trainer->folder.path.text;
    if (!wick_trainer_is_done(trainer)) {
        cli_notice("stopped after step %" PRId64 "; continue with: wick train --resume %s",
                   at->state.batches, folder);
        return WICK_OK;
    }
    const wick_recipe *recipe = &trainer->info.model->recipe;
    if (at->scored < trainer->steps)
        cli_notice("stopped early: %" PRId64 " epoch%s brought no better score; resume with a "
                   "larger --patience to go on",
                   recipe->patience, recipe->patience == 1 ? "" : "s");
    const bool was_scored = trainer->val.score.count > 0; /* by this process */
    const wick_task *task = trainer->task;
    const bool balanced = wick_judges_by_balanced(trainer->info.model);
    if (was_scored)
        cli_warn(wick_evaluation_warning(&trainer->val, &trainer->info,
                                         trainer->training.set->rare_class)
                     .text);
    if (at->best.steps == at->scored)
        cli_notice("the best epoch was %" PRId64 ", at %s; the weights are in %s", at->best.epoch,
                   wick_judged_text(task, balanced, at->best.val).text, folder);
    else if (at->best.epoch)
        cli_notice("the best epoch was %" PRId64 ", at %s, in %s/best.safetensors; the folder "
                   "alone stands for the last epoch%s",
                   at->best.epoch, wick_judged_text(task, balanced, at->best.val).text, folder,
                   was_scored
                       ? wick_text_format(", at %s",
                                          wick_judged_text(task, balanced, trainer->val.score).text)
                             .text
                       : "");
    return WICK_OK;
}

static void append(job *work, const char *text)
{
    const size_t used = strlen(work->command);
    snprintf(work->command + used, sizeof work->command - used, "%s", text);
}

static void append_word(job *work, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/";
    const bool quoted = word[strspn(word, plain)] != '\0';
    append(work, quoted ? " '" : " ");
    for (; *word; word++)
        append(work, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    append(work, quoted ? "'" : "");
}

static bool is_switch(const cli_arguments *arguments, const char *key)
{
    for (int i = 0; i < arguments->flag_count; i++)
        if (strcmp(arguments->flags[i].name, key + strlen("--")) == 0)
            return !arguments->flags[i].value;
    return false;
}

static void write_command(const cli_arguments *arguments, job *work)
{
    append(work, "wick train");
    append_word(work, work->setup.saved.list[0].value);
    for (const wick_setting *setting = work->setup.saved.list + 1; setting->key; setting++) {
        append_word(work, setting->key);
        if (!is_switch(arguments, setting->key))
            append_word(work, setting->value);
        else if (strcmp(setting->value, "false") == 0)
            append(work, "=false");
    }
}

static wick_status train(cli_arguments *arguments, job *work)
{
    wick_setup *setup = &work->setup;
    cli_settings(arguments, &setup->settings);
    setup->training = (wick_training){.ranks = cli_ranks(),
                                      .on_progress = show_progress,
                                      .on_epoch = print_epoch,
                                      .on_report = refresh_report,
                                      .context = work,
                                      .stop = &interrupted};
    WICK_TRY(cli_watch_ranks(arguments));
    WICK_TRY(wick_setup_begin(setup));
    /* A resumed run brings its own device and limits. */
    for (int i = 0; i < arguments->flag_count; i++)
        arguments->values[i] = wick_settings_value(&setup->settings, arguments->flags[i].name);
    const wick_status opened =
        cli_open_runtime(arguments, (uint64_t)setup->training.model->recipe.seed, &work->runtime);
    WICK_TRY(cli_report_set(&setup->data.set, wick_loading_finish(&setup->data)));
    WICK_TRY(opened);
    WICK_TRY(wick_setup_open_trainer(setup, work->runtime, &work->trainer));
    write_command(arguments, work);
    catch_interruptions();
    describe(&work->trainer);
    work->last_line = wick_seconds();
    WICK_TRY(wick_trainer_run(&work->trainer));
    return conclude(&work->trainer);
}

/* The arguments that resume a run in that folder. Its checkpoint has the other flags. */
static void ask_to_resume(cli_arguments *arguments, const char *folder)
{
    arguments->operand_count = 0;
    for (int i = 0; i < arguments->flag_count; i++) {
        const char *name = arguments->flags[i].name;
        if (strcmp(name, "json") != 0 && strcmp(name, "stop-after") != 0)
            arguments->values[i] = strcmp(name, "resume") == 0 ? folder : NULL;
    }
}

/* With --skip-bad, a file that goes bad during the run is left out by resuming, whose rules keep
 * the scores comparable, and refuse a set of which most is gone. */
static wick_status run(const cli_arguments *arguments)
{
    cli_arguments completed = *arguments;
    wick_path folder;
    for (;;) {
        job work = {0};
        const wick_status status = cli_settle_ranks(train(&completed, &work));
        const bool goes_on = status == WICK_BAD_INPUT && work.setup.data.options.skip_bad &&
                             !cli_ranks() && wick_trainer_lost_a_sample(&work.trainer);
        if (goes_on)
            cli_notice("%s\nDoing so now, because of --skip-bad", wick_last_error());
        folder = work.trainer.folder.path;
        wick_trainer_close(&work.trainer);
        wick_runtime_close(work.runtime);
        wick_setup_close(&work.setup);
        if (!goes_on)
            return status;
        ask_to_resume(&completed, folder.text);
    }
}

static const cli_flag flags[] = {
    {"data", "PATH", "Image folders, a label file, arrays or a pack; by default the embedded set"},
    {"val", "PATH", "A held-out set of its own"},
    {"val-fraction", "F", "The part of each class to hold out; by default 0.1 if no split is"},
    {"out", "DIR", "The run's folder; by default a new one under runs/"},
    {"overwrite", NULL, "Replace the run that --out holds"},
    {"weights", "PATH", "Start from a safetensors file, a downloaded folder or a run's"},
    {"mean", "M,...", "What to subtract from each channel; by default the weights' or the set's"},
    {"std", "S,...", "What to divide each channel by; likewise"},
    {"resume", "RUN", "Continue a run, or a copy of its checkpoint, with its own flags"},
    {"stop-after", "STEPS", "Save and stop at that step, leaving the schedule as it is"},
    {"save-every", "N", "Save every N epochs, and at the end; by default 1"},
    {"sync-batchnorm", NULL, "With several ranks, take batch norm's statistics over all of them"},
    {"rank-timeout", "SECONDS", "Give up on a rank after waiting this long; by default 300"},
    {0},
};

static const cli_command train_command = {
    .name = "train",
    .operands = "[MODEL]",
    .summary = "Train a model, by its recipe unless flags say otherwise",
    .examples = "wick train small-cnn\n"
                "wick train small-cnn --data /usr/share/datasets/fashion-mnist --out runs/full\n"
                "wick train mine.wick --epochs 20 --lr 0.01 --augment flip,shift=2\n"
                "wick train resnet18 --data photos --weights model.safetensors --freeze conv1,bn1\n"
                "wick train --resume runs/resnet18-1 --epochs 50\n"
                "mpirun -n 8 --bind-to none wick train resnet50 --data photos --batch 1024\n"
                "wick train vgg16 --memory-limit 12GiB --batch 256 --accumulate 2",
    .flags = flags,
    .joins_ranks = true,
    .groups = CLI_JSON_FLAG | CLI_RUNTIME_FLAGS | CLI_MODEL_FLAGS | CLI_RECIPE_FLAGS |
              CLI_DATA_FLAGS | CLI_LABEL_FLAGS | CLI_IMAGE_FLAGS,
    .run = run};
CLI_COMMAND(train_command);
