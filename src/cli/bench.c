/* wick bench: prints a step's time and, with --profile, each op's place under the roofline. */
#include "tools/bench.h"
#include "base/clock.h"
#include "cli/cli.h"

static void put_rates(const wick_profile *profile, const wick_profile_row *row)
{
    const double per_second = row->ms > 0 ? 1e3 / row->ms : 0;
    cli_put_real("ms", "ms", 4, row->ms);
    cli_put_fraction(NULL, "time", 1, row->ms / profile->total_ms);
    cli_put_real("flops_per_s", "FLOP/s", -3, row->flops * per_second);
    cli_put_real("bytes_per_s", "bytes/s", -3, row->bytes * per_second);
    cli_put_fraction("ceiling_share", "of ceiling", 0, wick_roofline_fraction(profile, row));
}

static void put_profile(const wick_profile *profile)
{
    cli_begin_record("profile");
    cli_begin_table("tasks");
    for (int i = 0; i < profile->instruction_count; i++) {
        const wick_profile_row *row = &profile->instructions[i];
        cli_begin_row();
        cli_put_text("phase", "phase", wick_phase_names[row->phase]);
        cli_put_text("layer", "layer", row->layer.text);
        cli_put_text("op", "op", row->op);
        put_rates(profile, row);
        cli_put_bool("recomputed", "recomputed", row->recomputed);
        cli_put_text("algorithm", "algorithm", *row->algorithm ? row->algorithm : NULL);
        cli_end();
    }
    cli_end();
    cli_begin_table("ops");
    for (int i = 0; i < profile->op_count; i++) {
        cli_begin_row();
        cli_put_text("op", "op", profile->ops[i].op);
        cli_put_integer("runs", "runs", profile->ops[i].instructions);
        put_rates(profile, &profile->ops[i]);
        cli_end();
    }
    cli_end();
    cli_put_real("ceiling_flops_per_s", "ceiling, FLOP/s", -3, profile->flops_per_s);
    cli_put_real("ceiling_bytes_per_s", "ceiling, bytes/s", -3, profile->bytes_per_s);
    for (int phase = 0; phase < WICK_PHASE_COUNT; phase++)
        cli_put_real(wick_text_format("%s_ms", wick_phase_names[phase]).text,
                     wick_text_format("%s ms", wick_phase_names[phase]).text, 3,
                     profile->phase_ms[phase]);
    cli_end();
}

/* `profile` may be NULL. */
static void print_result(const wick_device *device, const wick_step_spec *spec, double began,
                         const wick_benchmark *result, const wick_profile *profile)
{
    cli_begin_record(NULL);
    if (profile)
        put_profile(profile);
    cli_put_text("model", "model", spec->model->name);
    cli_put_text("mode", "mode", spec->mode == WICK_TRAINING ? "training" : "inference");
    cli_put_text("device", NULL, device->name);
    cli_put_text("precision", NULL, wick_precision_name(device->precision));
    cli_put_integer("batch", "batch", spec->batch);
    cli_put_integer("steps", "steps timed", result->steps);
    cli_put_real("step_ms", "ms a step", 3, result->step_ms);
    cli_put_fraction("spread", "range of times", 1, result->relative_range);
    cli_put_real("images_per_s", "images/s", 1, 1e3 * (double)spec->batch / result->step_ms);
    cli_put_real("setup_s", "set-up, s", 2, result->ready_at - began);
    cli_put_real("loss", NULL, 4, result->loss);
    cli_put_bytes("allocated_bytes", "memory", result->allocated_bytes);
    cli_put_integer("recomputed_ops", "ops recomputed", result->recomputed_ops);
    cli_end();
}

static wick_status run(const cli_arguments *arguments, const wick_model *model,
                       wick_runtime **runtime)
{
    const double began = wick_seconds();
    const bool profiled = cli_switch(arguments, "profile");
    const char *timeline = cli_value(arguments, "timeline");
    int64_t steps = 0;
    WICK_TRY(cli_integer(arguments, "steps", 1, INT32_MAX, &steps));
    if (timeline)
        WICK_TRY(wick_file_check_writable(timeline));
    wick_step_spec spec = wick_step_standard(model, cli_mode(arguments), model->recipe.batch);
    if (cli_value(arguments, "optimizer"))
        spec.optimizer.rule = model->recipe.rule;
    if (cli_value(arguments, "accumulate") && spec.mode == WICK_TRAINING)
        spec.optimizer.accumulate = model->recipe.accumulate;
    if (spec.optimizer.accumulate > 1 && (profiled || timeline))
        return wick_fail(WICK_BAD_INPUT, "--profile and --timeline show one step, and with "
                                         "--accumulate the steps differ; leave it out");
    WICK_TRY(cli_open_runtime(arguments, (uint64_t)model->recipe.seed, runtime));

    wick_benchmark result;
    wick_profile profile = {0};
    wick_status status =
        wick_bench(*runtime, &spec, steps, &result, profiled || timeline ? &profile : NULL);
    if (status == WICK_OK && profiled)
        status = wick_profile_ceilings(*runtime, &profile);
    if (status == WICK_OK)
        print_result((*runtime)->device, &spec, began, &result, profiled ? &profile : NULL);
    if (status == WICK_OK && timeline)
        status = wick_profile_write_timeline(&profile, timeline);
    wick_profile_free(&profile);
    return status;
}

static const cli_flag flags[] = {
    CLI_TASK_FLAG,
    {"batch", "N|max", "Images in a step; by default the recipe's"},
    {"steps", "N", "Steps to time; by default a second's worth, and at least 7"},
    {"eval", NULL, "Time inference instead of training"},
    {"optimizer", "sgd|adamw|muon", "By default SGD with momentum, whatever the recipe says"},
    {"accumulate", "N", "Update the weights once in N steps"},
    {"seed", "N", "Seeds the weights and the input"},
    {"profile", NULL, "Also time each op, against the device's measured ceilings"},
    {"timeline", "FILE", "Write the ops' times, one after another, as a trace for Perfetto"},
    {0},
};

static const cli_command bench_command = {
    .name = "bench",
    .operands = "MODEL",
    .summary = "Time a model's whole training step, or its inference",
    .examples = "wick bench small-cnn\n"
                "wick bench vgg16 --batch 128 --precision bf16 --json\n"
                "wick bench resnet18 --profile --timeline step.json\n"
                "wick bench resnet18 --without fuse,replay",
    .flags = flags,
    .groups = CLI_JSON_FLAG | CLI_RUNTIME_FLAGS | CLI_MODEL_FLAGS,
    .run_on_model = run};
CLI_COMMAND(bench_command);
