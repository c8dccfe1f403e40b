/* wick trace: runs one step on a given batch, and saves its numbers. */
#include "train/trace.h"
#include "cli/cli.h"

static wick_status run(const cli_arguments *arguments)
{
    wick_trace_options options = {
        .weights = cli_value(arguments, "weights"),
        .input = cli_value(arguments, "input"),
        .save = cli_value(arguments, "save"),
        .mode = cli_switch(arguments, "eval") ? WICK_INFERENCE : WICK_TRAINING,
        .activations = cli_switch(arguments, "activations"),
    };
    if (!options.input || !options.save)
        return wick_fail(WICK_BAD_INPUT, "trace needs --%s FILE; see \"wick trace --help\"",
                         options.input ? "save" : "input");
    WICK_TRY(cli_integer(arguments, "steps", 1, INT32_MAX, &options.steps));
    wick_model *model = NULL;
    WICK_TRY(cli_open_model(arguments, &model));
    wick_runtime *runtime = NULL;
    wick_status status = cli_open_runtime(arguments, (uint64_t)model->recipe.seed, &runtime);
    if (status == WICK_OK)
        status = wick_trace(runtime, model, &options);
    wick_runtime_close(runtime);
    wick_model_free(model);
    return status;
}

static const cli_flag flags[] = {
    {"weights", "FILE", "A state_dict as safetensors; by default, the initial weights"},
    {"input", "FILE", "Safetensors with \"input\" (F32, NCHW) and \"labels\" (I64)"},
    {"save", "FILE", "Where the logits, loss, gradients and running statistics go"},
    {"eval", NULL, "Run inference instead of a training step"},
    {"steps", "N", "Take N steps at a constant rate, and save the weights too"},
    {"activations", NULL, "Turn fusion off, and save each layer's output and its gradient"},
    {0},
};

static const cli_command trace_command = {
    .name = "trace",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Run one step on a given batch, and save its numbers",
    .examples = "wick trace resnet18 --weights w.safetensors --input in.safetensors --save out\n"
                "wick trace mine.wick --input in.safetensors --save out --steps 5 --lr 0.1",
    .flags = flags,
    .groups = CLI_RUNTIME_FLAGS | CLI_MODEL_FLAGS | CLI_RECIPE_FLAGS,
    .run = run,
};
CLI_COMMAND(trace_command);
