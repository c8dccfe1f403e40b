/* wick devices */
#include "cli/cli.h"

enum { MOST_GPUS = 64 };

/* Closes the device. */
static wick_status print_device(wick_device *device, bool json)
{
    int64_t available = 0;
    int64_t total = 0;
    const wick_status status = device->memory(device, &available, &total);
    if (status == WICK_OK && json) {
        cli_json_open(NULL, '{');
        cli_json_text("device", device->name);
        cli_json_bool("available", true);
        cli_json_text("description", device->description);
        cli_json_text("libraries", device->libraries);
        cli_json_text("precision", wick_precision_name(device->precision));
        cli_json_integer("free_bytes", available);
        cli_json_integer("total_bytes", total);
        cli_json_close('}');
    } else if (status == WICK_OK) {
        printf("%-7s %s\n        %s free of %s; %s by default\n        %s\n", device->name,
               device->description, wick_text_bytes(available).text, wick_text_bytes(total).text,
               wick_precision_name(device->precision), device->libraries);
    }
    device->close(device);
    return status;
}

static void print_no_gpu(bool json)
{
    if (!json) {
        printf("%-7s not available: %s\n", "cuda", wick_last_error());
        return;
    }
    cli_json_open(NULL, '{');
    cli_json_text("device", "cuda");
    cli_json_bool("available", false);
    cli_json_text("reason", wick_last_error());
    cli_json_close('}');
}

static wick_status run(const cli_arguments *arguments)
{
    const bool json = cli_switch(arguments, "json");
    wick_device *device = NULL;
    WICK_TRY(wick_cpu_open(WICK_FASTEST, 0, &device));
    WICK_TRY(print_device(device, json));
    int count = 0;
    for (; count < MOST_GPUS && wick_cuda_open(count, WICK_FASTEST, &device) == WICK_OK; count++)
        WICK_TRY(print_device(device, json));
    if (count == 0)
        print_no_gpu(json);
    return WICK_OK;
}

static const cli_command devices_command = {
    .name = "devices",
    .operands = "",
    .summary = "List the devices and their libraries, or say why there is no GPU",
    .examples = "wick devices\nwick devices --json",
    .groups = CLI_JSON_FLAG,
    .run = run};
CLI_COMMAND(devices_command);
