/* wick max-batch: prints the batch-size search, and saves its sweep. */
#include "base/clock.h"
#include "cli/cli.h"
#include "report/sweep.h"

#include <inttypes.h>
#include <string.h>

static void put_measurement(const wick_measurement *measured, const char *batch_key,
                            const char *label)
{
    cli_put_integer(batch_key, label, measured->batch);
    cli_put_real("step_ms", "ms a step", 3, measured->batch ? measured->step_ms : (double)NAN);
    cli_put_real("images_per_s", "images/s", 1,
                 measured->batch ? measured->images_per_s : (double)NAN);
    cli_put_bytes("planned_bytes", "memory", measured->planned_bytes);
    cli_put_fraction("recomputed_share", "recomputed", 0, measured->recomputed_fraction);
}

static void put_search(const wick_runtime *runtime, const wick_batch_search *search)
{
    static const char *const bounds[] = {[WICK_BOUND_BY_MEMORY] = "memory",
                                         [WICK_BOUND_BY_SCRATCH] = "scratch",
                                         [WICK_BOUND_BY_BATCH_LIMIT] = "batch_limit"};
    cli_put_text("device", NULL, runtime->device->name);
    cli_put_text("precision", NULL, wick_precision_name(runtime->device->precision));
    put_measurement(&search->largest, "max_batch", "largest batch");
    cli_put_bytes("limit_bytes", "memory allowed", runtime->options.memory_limit);
    cli_put_text("bound_by", "bound by", bounds[search->bound]);
    cli_put_integer("max_fast_batch", "largest fast batch", search->largest_fast.batch);
    cli_put_integer("recommended_batch", "recommended batch", search->recommended.batch);
    cli_put_real("best_images_per_s", "best images/s", 1, search->best.images_per_s);
    cli_caption("Memory at the largest batch; the driver's is outside the limit:");
    cli_begin_record("bytes");
    for (int use = 0; use < WICK_USE_COUNT; use++)
        cli_put_bytes(wick_use_names[use], wick_use_names[use], search->largest.bytes[use]);
    cli_end();
    cli_begin_table("timed");
    for (int i = 0; i < search->timed_count; i++) {
        cli_begin_row();
        put_measurement(&search->timed[i], "batch", "batch");
        cli_put_fraction(NULL, "of best speed", 0,
                         search->timed[i].images_per_s / search->best.images_per_s);
        cli_end();
    }
    cli_end();
}

static void put_policies(const wick_measurement *largest)
{
    cli_begin_table("policies");
    for (int i = 0; i < WICK_POLICY_COUNT; i++) {
        cli_begin_row();
        cli_put_text("policy", NULL, wick_policies[i].name);
        cli_put_text(NULL, "policy", wick_policies[i].description);
        put_measurement(&largest[i], "max_batch", "batch");
        const double before = i ? (double)largest[i - 1].batch : 0;
        cli_put_fraction(NULL, "gain", 1, (double)largest[i].batch / before - 1);
        cli_end();
    }
    cli_end();
}

/* `train` follows the recipe, whose optimiser may keep more state than the one that was sized. */
static wick_status mention_recipe(const wick_runtime *runtime, const wick_step_spec *spec,
                                  int64_t largest)
{
    const wick_recipe *recipe = &spec->model->recipe;
    int64_t batch = 0;
    WICK_TRY(wick_largest_recipe_batch(runtime, *spec, largest, &batch));
    if (batch < largest)
        cli_notice("the recipe's optimiser (%s%s%s) needs more memory: with it, the largest batch "
                   "is %" PRId64,
                   wick_update_rule_names[recipe->rule], recipe->clip > 0 ? ", clipping" : "",
                   recipe->accumulate > 1 ? ", accumulating" : "", batch);
    return WICK_OK;
}

/* `kind` is both the flag that names the file, and the extension of its default name. */
static wick_status name_file(const cli_arguments *arguments, const wick_model *model,
                             const char *kind, wick_path *path)
{
    const wick_text usual = wick_text_format("%s-sweep.%s", model->name, kind);
    const char *name = cli_value(arguments, kind) ? cli_value(arguments, kind) : usual.text;
    snprintf(path->text, sizeof path->text, "%s", name);
    return wick_file_check_writable(name);
}

static wick_step_spec spec_of(const cli_arguments *arguments, const wick_model *model)
{
    wick_step_spec spec = wick_step_standard(model, cli_mode(arguments), model->recipe.batch);
    spec.source = WICK_STREAMED;
    if (cli_value(arguments, "optimizer"))
        spec.optimizer.rule = model->recipe.rule;
    if (cli_value(arguments, "clip"))
        spec.optimizer.clip = (float)model->recipe.clip;
    return spec;
}

static wick_status open_runtime(const cli_arguments *arguments, const wick_model *model,
                                wick_runtime **runtime)
{
    WICK_TRY(cli_open_runtime(arguments, (uint64_t)model->recipe.seed, runtime));
    if (wick_runs_on_cpu(*runtime) && !cli_value(arguments, "memory-limit"))
        cli_notice("this fills the %s that is free, and a step may take minutes; --memory-limit "
                   "makes it quicker",
                   wick_text_bytes((*runtime)->options.memory_limit).text);
    return WICK_OK;
}

static void put_largest(const wick_runtime *runtime, const wick_model *model, bool by_size,
                        const wick_largest_step *largest)
{
    const bool proved = largest->step_ms > 0;
    cli_begin_record(NULL);
    cli_put_text("model", "model", model->name);
    cli_put_text("device", "device", runtime->options.device);
    cli_put_text("precision", "precision", wick_precision_name(runtime->options.precision));
    cli_put_integer(by_size ? "batch" : "max_batch", by_size ? "batch" : "largest batch",
                    largest->batch);
    if (by_size) {
        cli_put_integer("max_size", NULL, wick_max(largest->height, largest->width));
        cli_put_integer("max_height", "largest height", largest->height);
        cli_put_integer("max_width", "largest width", largest->width);
    }
    if (proved)
        cli_put_real("step_ms", "ms a step", 3, largest->step_ms);
    cli_put_bytes("needed_bytes", "memory", largest->fit.needed_bytes);
    cli_put_bytes("limit_bytes", "memory allowed", runtime->options.memory_limit);
    if (strcmp(runtime->options.device, "cpu") != 0)
        cli_put_bytes("driver_allowance_bytes", "allow for the driver", WICK_DRIVER_ALLOWANCE);
    cli_put_fraction("recomputed_share", "recomputed", 0, largest->fit.recomputed_fraction);
    cli_put_bool("sliced", "sliced", largest->fit.sliced);
    cli_put_bool("proved", "proved by running", proved);
    cli_end();
}

static wick_status plan_only(const cli_arguments *arguments, const wick_step_spec *spec,
                             bool by_size)
{
    if (!cli_value(arguments, "memory-limit"))
        return wick_fail(
            WICK_BAD_INPUT,
            "--plan-only needs --memory-limit: the card's memory, less %s for the driver",
            wick_text_bytes(WICK_DRIVER_ALLOWANCE).text);
    wick_options options;
    unsigned stages = 0;
    wick_runtime runtime;
    WICK_TRY(cli_runtime_options(arguments, 0, &options, &stages));
    WICK_TRY(wick_runtime_on_paper(&options, &runtime));
    runtime.stages &= stages;
    wick_largest_step largest;
    WICK_TRY(by_size ? wick_search_sizes(&runtime, *spec, false, &largest)
                     : wick_plan_largest_batch(&runtime, *spec, &largest));
    if (spec->mode == WICK_TRAINING && !by_size)
        WICK_TRY(mention_recipe(&runtime, spec, largest.batch));
    put_largest(&runtime, spec->model, by_size, &largest);
    cli_notice(
        "this is planned from sizes, and not proved: a convolution may need scratch as well");
    if (strcmp(runtime.options.device, "cpu") != 0)
        cli_notice("the driver's memory is outside the limit, so the card needs %s free",
                   wick_text_bytes(largest.fit.needed_bytes + WICK_DRIVER_ALLOWANCE).text);
    return WICK_OK;
}

static wick_status search_sizes(const cli_arguments *arguments, const wick_step_spec *spec,
                                wick_runtime **runtime)
{
    wick_largest_step largest;
    WICK_TRY(open_runtime(arguments, spec->model, runtime));
    WICK_TRY(wick_search_sizes(*runtime, *spec, true, &largest));
    put_largest(*runtime, spec->model, true, &largest);
    return WICK_OK;
}

static wick_status search_batches(const cli_arguments *arguments, wick_step_spec spec, bool sweeps,
                                  wick_runtime **runtime)
{
    const double began = wick_seconds();
    const wick_model *model = spec.model;
    const bool compares = cli_switch(arguments, "compare");
    wick_path csv;
    wick_path svg;
    if (sweeps) {
        WICK_TRY(name_file(arguments, model, "csv", &csv));
        WICK_TRY(name_file(arguments, model, "svg", &svg));
        if (strcmp(csv.text, svg.text) == 0)
            return wick_fail(WICK_BAD_INPUT, "the table and the plot cannot both go to %s",
                             csv.text);
    }
    WICK_TRY(open_runtime(arguments, model, runtime));

    wick_batch_search search;
    wick_measurement policies[WICK_POLICY_COUNT];
    WICK_TRY(wick_search_batches(*runtime, &spec, sweeps, &search));
    if (compares)
        WICK_TRY(wick_compare_policies(*runtime, &spec, &search, policies));
    if (spec.mode == WICK_TRAINING)
        WICK_TRY(mention_recipe(*runtime, &spec, search.largest.batch));
    cli_begin_record(NULL);
    cli_put_text("model", "model", model->name);
    cli_put_real("seconds", NULL, 1, wick_seconds() - began);
    put_search(*runtime, &search);
    if (compares)
        put_policies(policies);
    cli_end();
    if (sweeps) {
        WICK_TRY(wick_sweep_save(*runtime, &spec, &search, csv.text, svg.text));
        cli_notice("wrote %s and %s", csv.text, svg.text);
    }
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments, const wick_model *model,
                       wick_runtime **runtime)
{
    static const char *const varied[] = {"batch", "size"};
    int by_size = 0;
    WICK_TRY(cli_choice(arguments, "vary", varied, WICK_LENGTH(varied), &by_size));
    const bool plans = cli_switch(arguments, "plan-only");
    const bool sweeps = cli_switch(arguments, "sweep") || cli_value(arguments, "csv") ||
                        cli_value(arguments, "svg");
    if ((plans || by_size) && (sweeps || cli_switch(arguments, "compare")))
        return wick_fail(WICK_BAD_INPUT,
                         "--compare and --sweep time batches, so they cannot go with %s",
                         plans ? "--plan-only" : "--vary size");
    if (by_size ? model->recipe.batch == WICK_BATCH_MAX : cli_value(arguments, "batch") != NULL)
        return wick_fail(
            WICK_BAD_INPUT,
            "--batch N and --vary size go together, to find the largest input at that batch");
    const wick_step_spec spec = spec_of(arguments, model);
    if (plans)
        return plan_only(arguments, &spec, by_size);
    return by_size ? search_sizes(arguments, &spec, runtime)
                   : search_batches(arguments, spec, sweeps, runtime);
}

static const cli_flag flags[] = {
    CLI_TASK_FLAG,
    {"eval", NULL, "Size inference instead of training"},
    {"optimizer", "sgd|adamw|muon", "By default SGD with momentum, whatever the recipe says"},
    {"clip", "NORM", "Clip the gradients, which keeps them all until the update"},
    {"plan-only", NULL, "Answer from sizes alone, for a GPU that need not be here"},
    {"vary", "batch|size", "With size, find the largest input instead"},
    {"batch", "N", "The batch for --vary size; by default the recipe's"},
    {"compare", NULL, "Also find the largest batch under each memory policy"},
    {"sweep", NULL, "Time a range of batches, and write them as CSV and as a plot"},
    {"csv", "FILE", "Sweep, and write the table here instead of MODEL-sweep.csv"},
    {"svg", "FILE", "Sweep, and write the plot here instead of MODEL-sweep.svg"},
    {"seed", "N", "Seeds the weights"},
    {0},
};

static const cli_command max_batch_command = {
    .name = "max-batch",
    .operands = "MODEL",
    .summary = "Find the largest batch that fits, and prove it by running it",
    .examples = "wick max-batch vgg16 --memory-limit 12GiB\n"
                "wick max-batch vgg11 --precision tf32 --memory-limit 12GiB --compare\n"
                "wick max-batch small-cnn --device cpu --memory-limit 64MiB --sweep\n"
                "wick max-batch resnet50 --plan-only --memory-limit 7GiB\n"
                "wick max-batch resnet50 --vary size --batch 8\n"
                "wick max-batch resnet50 --eval --json",
    .flags = flags,
    .groups = CLI_JSON_FLAG | CLI_RUNTIME_FLAGS | CLI_MODEL_FLAGS,
    .run_on_model = run};
CLI_COMMAND(max_batch_command);
