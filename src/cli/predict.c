/* wick predict */
#include "train/predict.h"
#include "cli/cli.h"
#include "train/fit.h"
#include "train/run_folder.h"

typedef struct {
    bool json, csv;
    int unread;
    wick_safetensors weights;
    wick_weights_info info;
    wick_runtime *runtime;
} job;

static void print_json(const wick_prediction *prediction, char *const *names)
{
    cli_json_open(NULL, '{');
    cli_json_text("path", prediction->path);
    cli_json_open("top", '[');
    for (int i = 0; i < prediction->count; i++) {
        cli_json_open(NULL, '{');
        cli_json_text("class", names[prediction->classes[i]]);
        cli_json_real("probability", prediction->probabilities[i]);
        cli_json_close('}');
    }
    cli_json_close(']');
    cli_json_close('}');
}

static void print_prediction(void *context, const wick_prediction *prediction)
{
    job *work = context;
    char *const *names = work->info.class_names;
    if (prediction->error) {
        work->unread++;
        cli_notice("%s", prediction->error);
    } else if (work->json) {
        print_json(prediction, names);
    } else if (work->csv) {
        cli_csv_text(prediction->path);
        putchar(',');
        cli_csv_text(names[prediction->classes[0]]);
        printf(",%.9g\n", prediction->probabilities[0]);
    } else {
        cli_print_name(prediction->path);
        for (int i = 0; i < prediction->count; i++) {
            printf("\n  %6.2f%%  ", 100 * prediction->probabilities[i]);
            cli_print_name(names[prediction->classes[i]]);
        }
        putchar('\n');
    }
}

static wick_status predict(const cli_arguments *arguments, job *work)
{
    wick_predicting predicting = {.info = &work->info,
                                  .weights = &work->weights,
                                  .paths = arguments->operands + 1,
                                  .count = arguments->operand_count - 1,
                                  .batch = 32,
                                  .on_prediction = print_prediction,
                                  .context = work};
    if (work->json && work->csv)
        return wick_fail(WICK_BAD_INPUT, "--json and --csv both set the format; give one");
    WICK_TRY(cli_integer(arguments, "batch", 1, WICK_LARGEST_BATCH, &predicting.batch));
    WICK_TRY(wick_safetensors_open(wick_run_weights(arguments->operands[0]).text, &work->weights));
    WICK_TRY(wick_weights_info_read(&work->weights, &work->info));
    WICK_TRY(cli_open_runtime(arguments, 0, &work->runtime));
    if (work->csv)
        puts("path,class,probability");
    WICK_TRY(wick_predict(work->runtime, &predicting));
    if (work->unread > 0)
        return wick_fail(WICK_BAD_INPUT, "%d of %d files could not be read", work->unread,
                         arguments->operand_count - 1);
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments)
{
    job work = {.json = cli_switch(arguments, "json"), .csv = cli_switch(arguments, "csv")};
    const wick_status status = predict(arguments, &work);
    wick_runtime_close(work.runtime);
    wick_weights_info_free(&work.info);
    wick_safetensors_close(&work.weights);
    return status;
}

static const cli_flag flags[] = {
    {"batch", "N", "Images at a time, lowered if they do not fit; by default 32"},
    {"csv", NULL, "Print CSV, with each file's best class"},
    {0},
};

static const cli_command predict_command = {
    .name = "predict",
    .operands = "RUN FILE...",
    .least_operands = 2,
    .most_operands = INT_MAX,
    .summary = "Classify images with a run's folder, or a weights file",
    .examples = "wick predict runs/resnet18-1 cat.jpg\n"
                "wick predict runs/resnet18-1/best.safetensors photos/*.jpg --csv",
    .flags = flags,
    .groups = CLI_JSON_FLAG | CLI_RUNTIME_FLAGS,
    .run = run};
CLI_COMMAND(predict_command);
