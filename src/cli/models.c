/* wick models: lists the shipped models, or prints one. */
#include "cli/cli.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_json(const wick_model *model, int64_t parameters, bool with_text)
{
    cli_json_open(NULL, '{');
    cli_json_text("name", model->name);
    cli_json_integer("channels", model->channels);
    cli_json_integer("height", model->height);
    cli_json_integer("width", model->width);
    cli_json_integer("classes", model->classes);
    cli_json_integer("parameters", parameters);
    if (with_text)
        cli_json_text("text", model->text);
    cli_json_close('}');
}

/* A shipped model's first line is a comment that says what it is. */
static void print_row(const wick_model *model, int64_t parameters)
{
    const wick_text input = wick_text_format("%" PRId64 "x%" PRId64 "x%" PRId64, model->channels,
                                             model->height, model->width);
    const char *about = model->text + strspn(model->text, "# ");
    printf("%-10s %-10s %7" PRId64 " %11" PRId64 "  %.*s\n", model->name, input.text,
           model->classes, parameters, (int)strcspn(about, "\n"), about);
}

static wick_status show(const char *name, bool json, bool with_text)
{
    wick_model *model = NULL;
    WICK_TRY(wick_model_shipped(name, &model));
    int64_t parameters = 0;
    const wick_status status = wick_model_check(model, &parameters);
    if (json)
        print_json(model, parameters, with_text);
    else if (with_text)
        fputs(model->text, stdout);
    else
        print_row(model, parameters);
    wick_model_free(model);
    return status;
}

static wick_status run(const cli_arguments *arguments)
{
    const bool json = cli_switch(arguments, "json");
    if (arguments->operand_count == 1)
        return show(arguments->operands[0], json, true);
    if (!json)
        printf("%-10s %-10s %7s %11s\n", "name", "input", "classes", "parameters");
    for (int i = 0; *wick_shipped_model(i).text; i++)
        WICK_TRY(show(wick_shipped_model(i).text, json, false));
    return WICK_OK;
}

static const cli_command models_command = {
    .name = "models",
    .operands = "[NAME]",
    .most_operands = 1,
    .summary = "List the shipped models, or print one to copy and edit",
    .examples = "wick models\nwick models resnet18 > mine.wick",
    .groups = CLI_JSON_FLAG,
    .run = run,
};
CLI_COMMAND(models_command);
