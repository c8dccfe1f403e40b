/* wick export */
#include "cli/cli.h"
#include "io/onnx.h"
#include "train/run_folder.h"

static wick_status export(const cli_arguments *arguments, wick_safetensors *weights,
                          wick_weights_info *info)
{
    const char *path = cli_value(arguments, "onnx");
    if (!path)
        return wick_fail(WICK_BAD_INPUT, "export needs the file to write: --onnx model.onnx");
    /* A slip of the hand must not cost a run its weights. */
    const bool holds_weights = wick_safetensors_open(path, weights) == WICK_OK;
    wick_safetensors_close(weights);
    if (holds_weights)
        return wick_fail(WICK_BAD_INPUT, "%s is a safetensors file; --onnx names the file to write",
                         path);
    WICK_TRY(wick_safetensors_open(wick_run_weights(arguments->operands[0]).text, weights));
    WICK_TRY(wick_weights_info_read(weights, info));
    WICK_TRY(wick_onnx_save(info, weights, path));
    const wick_model *model = info->model;
    cli_notice("wrote %s: \"input\" is Nx%dx%dx%d from 0 to 1, and \"logits\" is Nx%d", path,
               (int)model->channels, (int)model->height, (int)model->width, (int)model->classes);
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments)
{
    wick_safetensors weights = {0};
    wick_weights_info info = {0};
    const wick_status status = export(arguments, &weights, &info);
    wick_weights_info_free(&info);
    wick_safetensors_close(&weights);
    return status;
}

static const cli_flag flags[] = {{"onnx", "FILE", "The ONNX model to write"}, {0}};

static const cli_command export_command = {
    .name = "export",
    .operands = "RUN",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Write a run's folder, or a weights file, as a model for other runtimes",
    .examples = "wick export runs/small-cnn-1 --onnx small-cnn.onnx\n"
                "wick export runs/resnet18-1/best.safetensors --onnx best.onnx",
    .flags = flags,
    .run = run};
CLI_COMMAND(export_command);
