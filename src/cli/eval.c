/* wick eval: prints a trained model's scores, its figures for each class, and its confusions. */
#include "cli/cli.h"
#include "train/classify.h"
#include "train/fit.h"
#include "train/net.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    bool json;
    wick_net *net;
    wick_test_data data;
    wick_evaluation evaluation;
} job;

/* JSON lists every class, and text only those that it has room for. */
static int64_t listed_count(const job *work)
{
    return work->json ? work->net->info.model->classes : work->evaluation.confusion.shown_count;
}

static int32_t listed_class(const job *work, int32_t i)
{
    return work->json ? i : work->evaluation.confusion.shown[i];
}

static void print_classes(const job *work)
{
    const wick_weights_info *info = &work->net->info;
    if (listed_count(work) < info->model->classes)
        cli_caption("%" PRId64 " of the %" PRId64 " classes, chosen by the commonest confusions; "
                    "--json and --csv give all.",
                    listed_count(work), info->model->classes);
    cli_begin_table("classes");
    for (int32_t i = 0; i < listed_count(work); i++) {
        const int32_t label = listed_class(work, i);
        const wick_class_counts *class = &work->evaluation.confusion.classes[label];
        cli_begin_row();
        cli_put_integer(NULL, "#", label);
        cli_put_text("class", NULL, info->class_names[label]);
        cli_put_integer("count", "images", class->count);
        cli_put_fraction("accuracy", NULL, 1, wick_recall(class)); /* its name in 0.1 */
        cli_put_fraction("recall", "recall", 1, wick_recall(class));
        cli_put_fraction("precision", "precision", 1, wick_precision_of(class));
        cli_put_fraction("f1", "F1", 1, wick_f1(class));
        /* Names come last, since their width on a terminal is unknown. */
        cli_put_text(NULL, "class", info->class_names[label]);
        cli_end();
    }
    cli_end();
}

static void print_matrix(const job *work)
{
    cli_caption("A row is the true class, and a column the prediction:");
    cli_begin_table("confusion");
    for (int32_t row = 0; row < listed_count(work); row++) {
        const int32_t label = listed_class(work, row);
        if (work->json) {
            cli_begin_table(NULL);
        } else {
            cli_begin_row();
            cli_put_integer(NULL, "#", label);
        }
        for (int32_t i = 0; i < listed_count(work); i++) {
            const int32_t predicted = listed_class(work, i);
            cli_put_integer(NULL, work->json ? NULL : wick_text_format("%d", predicted).text,
                            wick_confusion_cell(&work->evaluation.confusion, label, predicted));
        }
        if (!work->json)
            cli_put_text(NULL, "class", work->net->info.class_names[label]);
        cli_end();
    }
    cli_end();
}

static void print_result(const job *work, bool with_matrix)
{
    const wick_score *score = &work->evaluation.score;
    const char *split = wick_split_names[work->data.split];
    const wick_confusion_matrix *matrix = &work->evaluation.confusion;
    cli_caption("%s: %" PRId64 " images  loss %.4f  accuracy %.2f%%  top-5 %.2f%%  "
                "balanced accuracy %.2f%%  macro F1 %.2f%%",
                split, score->count, score->loss, 100 * score->metric, 100 * matrix->top5_accuracy,
                100 * matrix->balanced_accuracy, 100 * matrix->macro_f1);
    cli_begin_record(NULL);
    cli_put_text("weights", "weights", work->net->file.path);
    cli_put_text("split", NULL, split);
    cli_put_integer("count", NULL, score->count);
    cli_put_real("loss", NULL, 0, score->loss);
    cli_put_real("accuracy", NULL, 0, score->metric);
    cli_put_real("top5_accuracy", NULL, 0, matrix->top5_accuracy);
    cli_put_real("balanced_accuracy", NULL, 0, matrix->balanced_accuracy);
    cli_put_real("macro_f1", NULL, 0, matrix->macro_f1);
    print_classes(work);
    if (with_matrix)
        print_matrix(work);
    cli_end();
}

static void print_csv(const wick_weights_info *info, const wick_confusion_matrix *matrix)
{
    fputs("class", stdout);
    for (int32_t predicted = 0; predicted < info->model->classes; predicted++) {
        putchar(',');
        cli_csv_text(info->class_names[predicted]);
    }
    for (int32_t label = 0; label < info->model->classes; label++) {
        putchar('\n');
        cli_csv_text(info->class_names[label]);
        for (int32_t predicted = 0; predicted < info->model->classes; predicted++)
            printf(",%" PRId64, wick_confusion_cell(matrix, label, predicted));
    }
    putchar('\n');
}

static void put_figure(const wick_figure *figure, double value)
{
    if (figure->form == WICK_COUNT)
        cli_put_integer(figure->key, figure->label, (int64_t)value);
    else if (figure->form == WICK_FRACTION)
        cli_put_fraction(figure->key, figure->label, 1, value);
    else
        cli_put_real(figure->key, figure->label, -4, value);
}

static void print_figures(const job *work)
{
    const wick_weights_info *info = &work->net->info;
    const wick_task *task = work->evaluation.task;
    const wick_score score = work->evaluation.score;
    const double *means = work->evaluation.figures[info->model->classes];
    const char *split = wick_split_names[work->data.split];
    cli_caption("%s: %" PRId64 " images  %s", split, score.count,
                wick_score_text(task, score, means, "  ").text);
    cli_begin_record(NULL);
    cli_put_text("weights", "weights", work->net->file.path);
    cli_put_text("task", NULL, wick_task_names[info->model->recipe.task]);
    cli_put_text("split", NULL, split);
    cli_put_integer("count", NULL, score.count);
    cli_put_real("loss", NULL, 0, score.loss);
    cli_put_real(task->metric_is.key, NULL, 0, score.metric);
    for (int i = 0; task->figures[i].key; i++)
        cli_put_real(task->figures[i].mean_key, NULL, 0, means[i]);
    cli_begin_table("classes");
    for (int64_t c = 0; c < info->model->classes; c++) {
        cli_begin_row();
        cli_put_text("class", NULL, info->class_names[c]);
        for (int i = 0; task->figures[i].key; i++)
            put_figure(&task->figures[i], work->evaluation.figures[c][i]);
        cli_put_text(NULL, task->outputs_name, info->class_names[c]);
        cli_end();
    }
    cli_end();
    cli_end();
}

static void print_figures_as_csv(const job *work)
{
    const wick_figure *figures = work->evaluation.task->figures;
    fputs("class", stdout);
    for (int i = 0; figures[i].key; i++)
        printf(",%s", figures[i].key);
    for (int64_t c = 0; c < work->net->info.model->classes; c++) {
        putchar('\n');
        cli_csv_text(work->net->info.class_names[c]);
        for (int i = 0; figures[i].key; i++)
            printf(isnan(work->evaluation.figures[c][i]) ? "," : ",%.12g",
                   work->evaluation.figures[c][i]);
    }
    putchar('\n');
}

static wick_status load_data(const cli_arguments *arguments, job *work)
{
    wick_test_data *data = &work->data;
    *data = (wick_test_data){.path = cli_value(arguments, "data"), .split = -1};
    WICK_TRY(cli_choice(arguments, "split", wick_split_names, WICK_SPLIT_COUNT, &data->split));
    WICK_TRY(wick_settings_to_data(cli_settings(arguments, &(wick_settings){0}), &data->options));
    const wick_status status = wick_net_load_data(work->net, data);
    if (data->assumed)
        cli_notice("%s is not in its run's folder, so its data set is unknown; scoring the "
                   "embedded set, for want of --data",
                   work->net->file.path);
    return cli_report_set(&data->set, status);
}

static wick_status evaluate(const cli_arguments *arguments, job *work)
{
    int64_t batch = 0;
    if (work->json && cli_switch(arguments, "csv"))
        return wick_fail(WICK_BAD_INPUT, "--json and --csv both set the format; give one");
    const bool with_matrix = !cli_switch(arguments, "no-confusion");
    if (!with_matrix && cli_switch(arguments, "csv"))
        return wick_fail(WICK_BAD_INPUT, "--csv prints the matrix that --no-confusion leaves out");
    wick_options options;
    unsigned stages = 0;
    WICK_TRY(cli_runtime_options(arguments, 0, &options, &stages));
    WICK_TRY(wick_net_open(arguments->operands[0], &work->net));
    const wick_weights_info *info = &work->net->info;
    WICK_TRY(cli_integer(arguments, "batch", 1, WICK_LARGEST_BATCH, &batch));
    WICK_TRY(load_data(arguments, work));
    WICK_TRY(wick_net_start(work->net, &options));
    cli_start_runtime(work->net->runtime, stages);
    const wick_split *split = &work->data.set.splits[work->data.split];
    WICK_TRY(wick_net_evaluate(work->net, split, batch, cli_switch(arguments, "tta"),
                               &work->evaluation));
    if (work->evaluation.figures)
        (cli_switch(arguments, "csv") ? print_figures_as_csv : print_figures)(work);
    else if (cli_switch(arguments, "csv"))
        print_csv(info, &work->evaluation.confusion);
    else
        print_result(work, with_matrix);
    cli_warn(wick_evaluation_warning(&work->evaluation, info, -1).text);
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments)
{
    job work = {.json = cli_switch(arguments, "json")};
    const wick_status status = evaluate(arguments, &work);
    wick_evaluation_close(&work.evaluation);
    wick_dataset_free(&work.data.set);
    wick_net_free(work.net);
    return status;
}

static const cli_flag flags[] = {
    {"data", "PATH", "The data set; by default the one that the run trained on"},
    {"split", "train|val|test", "The part to score; by default the held-out one"},
    {"tta", NULL, "Average mirrored and shifted views of each image, at six times the cost"},
    {"batch", "N", "Images at a time, lowered if they do not fit; by default the recipe's"},
    {"skip-bad", NULL, "Leave out files that cannot be decoded, rather than stop"},
    {"no-confusion", NULL, "Leave out the confusion matrix, which is large with many classes"},
    {"csv", NULL, "Print the confusion matrix, or another task's figures, as CSV"},
    {0},
};

static const cli_command eval_command = {
    .name = "eval",
    .operands = "RUN",
    .summary = "Score a run's folder, or a weights file, on held-out images",
    .examples = "wick eval runs/small-cnn-1\n"
                "wick eval runs/small-cnn-1/best.safetensors --split train --json\n"
                "wick eval runs/small-cnn-1 --data /usr/share/datasets/fashion-mnist",
    .flags = flags,
    .groups = CLI_JSON_FLAG | CLI_RUNTIME_FLAGS | CLI_LABEL_FLAGS,
    .run = run};
CLI_COMMAND(eval_command);
