/* wick inspect: shows a model's layers, graph and memory, without running it. */
#include "report/inspect.h"
#include "cli/cli.h"
#include "io/file.h"
#include "train/fit.h"

#include <string.h>

static void print_instructions(const wick_plan *plan)
{
    int width = 0;
    for (int t = 0; t < plan->instruction_count; t++)
        width = (int)wick_max(width, (int64_t)strlen(plan->instructions[t].node->layer));
    for (int t = 0; t < plan->instruction_count; t++) {
        const wick_instruction *instruction = &plan->instructions[t];
        printf("%4d %-10s ", t, wick_category_names[wick_instruction_category(instruction)]);
        cli_print_name(wick_text_format("%-*s  ", width, instruction->node->layer).text);
        cli_print_name(wick_instruction_formula(instruction).text);
        putchar('\n');
    }
}

static void put_costs(const wick_layer_cost *cost)
{
    cli_put_integer("parameters", "parameters", cost->parameters);
    cli_put_real("flops", NULL, 0, cost->flops);
    cli_put_real(NULL, "MFLOP", 3, cost->flops / 1e6);
    cli_put_bytes("kept_bytes", "kept", cost->kept_bytes);
}

static void print_layers(const wick_model *model, wick_precision precision,
                         const wick_inspection *inspection)
{
    const wick_plan *plan = &inspection->views[WICK_VIEW_FINAL].plan;
    cli_caption("%s", inspection->title.text);
    cli_begin_record(NULL);
    cli_put_text("model", NULL, model->name);
    cli_put_text("precision", NULL, wick_precision_name(precision));
    cli_put_integer("batch", NULL, inspection->layers[0].shape.n);
    cli_begin_table("layers");
    for (int i = 0; i < inspection->layer_count; i++) {
        cli_begin_row();
        cli_put_text("name", "layer", inspection->layers[i].name);
        cli_put_text("type", "type", inspection->layers[i].type);
        cli_put_shape("shape", "shape", inspection->layers[i].shape);
        put_costs(&inspection->layers[i]);
        cli_end();
    }
    cli_end();
    put_costs(&inspection->total);
    cli_put_bytes("planned_bytes", NULL, inspection->planned_bytes);
    cli_put_bytes("needed_bytes", NULL, inspection->fit.needed_bytes);
    cli_put_bytes("variable_bytes", NULL, inspection->state_bytes);
    cli_put_bytes("arena_bytes", NULL, plan->arena_bytes);
    cli_put_bytes("peak_bytes", NULL, plan->peak_bytes);
    cli_put_fraction("recomputed_share", NULL, 0, inspection->fit.recomputed_fraction);
    cli_put_bool("sliced", NULL, inspection->fit.sliced);
    cli_put_bool("fits", NULL, inspection->fit.fits);
    cli_end();
    wick_text summary = wick_memory_summary(inspection);
    for (char *rest = summary.text; rest;)
        cli_caption("%s", strsep(&rest, "\n"));
}

static wick_status save(const wick_inspection *inspection, int stage, const char *path,
                        bool as_page)
{
    if (!path)
        return WICK_OK;
    wick_file file;
    WICK_TRY(wick_file_begin(path, &file));
    wick_status status = WICK_OK;
    if (as_page)
        status = wick_inspection_write_html(file.stream, inspection);
    else if (stage >= 0)
        status = wick_view_write_svg(file.stream, &inspection->views[stage]);
    else
        wick_memory_map_write_svg(file.stream, inspection);
    WICK_TRY(wick_file_finish(&file, status));
    cli_notice("wrote %s", path);
    return WICK_OK;
}

static wick_status show_graph(const cli_arguments *arguments, const wick_inspection *inspection,
                              int stage)
{
    WICK_TRY(save(inspection, stage, cli_value(arguments, "html"), true));
    WICK_TRY(save(inspection, stage, cli_value(arguments, "svg"), false));
    if (cli_switch(arguments, "dot"))
        wick_view_write_dot(stdout, &inspection->views[stage]);
    else if (stage >= 0)
        print_instructions(&inspection->views[stage].plan);
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments, const wick_model *model,
                       wick_runtime **runtime)
{
    int stage = -1;
    WICK_TRY(cli_choice(arguments, "graph", wick_view_names, WICK_VIEW_COUNT, &stage));
    if (stage >= 0 && cli_switch(arguments, "json"))
        return wick_fail(WICK_BAD_INPUT, "--graph has no JSON form: leave out --json");
    if (stage < 0 && cli_switch(arguments, "dot"))
        return wick_fail(WICK_BAD_INPUT, "--dot needs --graph STAGE");
    wick_options options;
    unsigned stages = 0;
    WICK_TRY(cli_runtime_options(arguments, 0, &options, &stages));
    WICK_TRY(wick_runtime_open_to_plan(&options, model->recipe.batch, runtime));
    (*runtime)->stages &= stages;
    wick_step_spec spec = wick_step_standard(model, cli_mode(arguments), model->recipe.batch);
    spec.optimizer = wick_recipe_optimizer(&model->recipe, 1);
    spec.follows_recipe = true;
    spec.source = WICK_STREAMED;
    spec.augment = model->recipe.augment;
    if (spec.batch == WICK_BATCH_MAX)
        WICK_TRY(wick_settle_batch(*runtime, &spec, WICK_LARGEST_BATCH));

    wick_inspection inspection = {0};
    wick_status status = wick_inspect(*runtime, &spec, &inspection);
    if (status == WICK_OK)
        status = show_graph(arguments, &inspection, stage);
    if (status == WICK_OK && stage < 0)
        print_layers(model, (*runtime)->options.precision, &inspection);
    fflush(stdout);
    /* A step that does not fit is shown first, and then refused as `train` would refuse it. */
    if (status == WICK_OK && !inspection.fit.fits)
        status = wick_settle_batch(*runtime, &spec, spec.batch);
    wick_inspection_free(&inspection);
    return status;
}

static const cli_flag flags[] = {
    {"graph", "forward|backward|fused|final", "List the ops of that stage"},
    {"dot", NULL, "Print that graph for Graphviz"},
    {"svg", "FILE", "Draw that graph or, without --graph, the memory map"},
    {"html", "FILE", "Write a page with the layers, every stage and the memory map"},
    {"eval", NULL, "Show inference instead of a training step"},
    {"device", "cpu|cuda[:N]", "Whose convolution algorithms to show; by default the CPU's"},
    {"precision", "fp32|tf32|bf16|fp16", "To plan in; none needs a GPU"},
    {"memory-limit", "SIZE", "Plan for this much memory, whatever this machine has"},
    {0},
};

static const cli_command inspect_command = {
    .name = "inspect",
    .operands = "MODEL",
    .summary = "Show a model's layers, graph and memory, without running it",
    .examples = "wick inspect small-cnn\n"
                "wick inspect small-cnn --graph fused\n"
                "wick inspect resnet50 --precision bf16 --memory-limit 4GiB --html plan.html",
    .flags = flags,
    .groups = CLI_JSON_FLAG | CLI_RUNTIME_FLAGS | CLI_MODEL_FLAGS | CLI_RECIPE_FLAGS,
    .run_on_model = run,
};
CLI_COMMAND(inspect_command);
