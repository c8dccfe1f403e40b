/* Help, bad usage, and the commands that measure. */
#include "cli/command.h"

static void help_has_examples_for_every_command(void **state)
{
    (void)state;
    expect("--version", 0, "wick " WICK_VERSION "\n");
    expect("", 2, "Usage: wick COMMAND");
    const char *commands[] = {"train", "eval", "bench", "tune", "devices"};
    for (int i = 0; i < WICK_LENGTH(commands); i++) {
        expect("--help", 0, commands[i]);
        expect(wick_text_format("%s --help", commands[i]).text, 0,
               wick_text_format("Examples:\n  wick %s", commands[i]).text);
    }
    expect("help train", 0, "--memory-limit SIZE");
}

static void bad_usage_exits_2_before_training(void **state)
{
    (void)state;
    write_text("typo.wick", "input channels=1 height=8 width=8 classes=4\nconv out=4 kernal=3\n");
    write_text("wide.wick",
               "input channels=17 height=2 width=2 classes=2\nflatten\nlinear out=2\n");
    write_text("short.safetensors", "short");
    const char *cases[][2] = {
        {"trian", "did you mean \"train\"?"},
        {"train", "train needs MODEL"},
        {"bench", "bench needs MODEL"},
        {"predict run", "predict needs RUN FILE..."},
        {"devices cpu", "\"cpu\" is one word too many"},
        {"models lenet vgg16", "\"vgg16\" is one word too many"},
        {"train smal-cnn", "did you mean \"small-cnn\"?"},
        {"train typo.wick", "typo.wick:2: conv has no option \"kernal\""},
        {TRAIN " more", "\"more\" is one word too many"},
        {TRAIN " --epocs 3", "no flag --epocs; did you mean \"--epochs\"?"},
        {TRAIN " --lr", "--lr needs a value"},
        {TRAIN " --lr --json", "--lr needs a value"},
        {TRAIN " --lr=-1", "\"-1\""},
        {TRAIN " --batch 0", "--batch"},
        {TRAIN " --epochs 2 --steps 3", "give one"},
        {TRAIN " --precision pf32", "did you mean \"fp32\"?"},
        {TRAIN " --device cdua", "did you mean \"cuda\"?"},
        {TRAIN " --device gpu", "a GPU is \"cuda\""},
        {TRAIN " --without fuse,tnue", "did you mean \"tune\"?"},
        {TRAIN " --memory-limit lots", "such as 512MiB"},
        {TRAIN " --memory-limit 0", "--memory-limit"},
        {TRAIN " --size 2", "tiny.wick:2:"},
        {TRAIN " --classes 3", "has 4 classes"},
        {TRAIN " --augment cutout=8", "smaller than the 8x8 images"},
        {TRAIN " --freeze d", "no layer \"d\" to freeze"},
        {TRAIN " --std 0", "--std takes"},
        {TRAIN " --mean 0.1,0.2", "each of the 1 channels"},
        {TRAIN " --data nowhere", "nowhere"},
        {TRAIN " --weights short.safetensors", "short.safetensors"},
        {TRAIN " --out tiny.wick/run", "cannot write to tiny.wick/run"},
        {"eval set", "set/weights.safetensors"},
        {"max-batch wide.wick" ON_CPU, "takes 17 channels, and images have at most 16"},
        {"bench tiny.wick --profile --accumulate 2", "the steps differ"},
        {"bench tiny.wick --steps 0", "--steps"},
        {"bench tiny.wick --timeline nowhere/step.json", "nowhere/step.json"},
    };
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        expect(cases[i][0], 2, cases[i][1]);
        assert_string_equal(output, "");
    }
    assert_int_not_equal(access("runs", F_OK), 0);
    expect("train typo.wick", 2, "");
    assert_memory_equal(errors, "typo.wick:2:", 12);
}

static void other_failures_have_their_own_codes(void **state)
{
    (void)state;
    expect("bench tiny.wick --device cuda:999", 1, "wick: ");
    expect(TRAIN " --memory-limit 32KiB --batch 128", 3, "32.00 KiB is allowed. Batch ");
    expect("bench vgg16 --batch 1024 --memory-limit=3GiB" ON_CPU, 3, "vgg16 at batch 1024 needs");
    expect("bench vgg16 --memory-limit 1MB" ON_CPU, 3, "976.6 KiB is allowed. No batch fits");
    expect(TRAIN " --lr 1e30", 4, "at step 2");
}

static void bench_times_and_profiles(void **state)
{
    (void)state;
    expect("bench tiny.wick --steps 9 --batch 8 --eval --without fuse,replay --json" ON_CPU, 0, "");
    assert_int_equal(parse_lines("device precision batch step_ms spread images_per_s setup_s"), 1);
    assert_true(number(json, "steps") == 9);
    assert_float_equal(number(json, "step_ms") * number(json, "images_per_s"), 8000, 0.01);
    assert_contains(output, "\"mode\": \"inference\"");
    expect("bench tiny.wick --steps 9 --accumulate 4 --json" ON_CPU, 0, "\"steps\": 12,");

    expect("bench tiny.wick --steps 2 --profile --timeline step.json --memory-limit 8MiB "
           "--json" ON_CPU,
           0, "");
    parse_lines("profile");
    const cJSON *profile = cJSON_GetObjectItem(json, "profile");
    const cJSON *tasks = cJSON_GetObjectItem(profile, "tasks");
    assert_true(number(profile, "ceiling_flops_per_s") > 0);
    assert_true(number(profile, "ceiling_bytes_per_s") > 0);
    double ms = 0;
    for (const cJSON *task = tasks->child; task; task = task->next) {
        assert_keys(task, "op layer phase algorithm flops_per_s bytes_per_s ceiling_share");
        ms += number(task, "ms");
    }
    assert_true(number(profile, "backward_ms") > 0);
    assert_float_equal(ms,
                       number(profile, "forward_ms") + number(profile, "backward_ms") +
                           number(profile, "update_ms"),
                       1e-4);
    read_into(&output, "step.json");
    cJSON *trace = cJSON_Parse(output);
    const cJSON *events = cJSON_GetObjectItem(trace, "traceEvents");
    assert_int_equal(cJSON_GetArraySize(events), cJSON_GetArraySize(tasks));
    assert_keys(events->child, "name ph ts dur pid tid");
    cJSON_Delete(trace);
}

static void a_profile_counts_only_the_pixels_that_a_stride_meets(void **state)
{
    (void)state;
    write_text("strided.wick", "input channels=4 height=16 width=16 classes=2\n"
                               "skips: conv out=2 kernel=1 stride=2 bias=false\n"
                               "thins: avgpool kernel=1x2 stride=2\nflatten\nlinear out=classes\n");
    expect("bench strided.wick --batch 1 --steps 1 --timeline step.json" ON_CPU, 0,
           "steps timed     1\n");
    read_into(&output, "step.json");
    cJSON *trace = cJSON_Parse(output);
    wick_text floats = {""};
    for (const cJSON *event = trace->child->child; event; event = event->next) {
        const cJSON *details = cJSON_GetObjectItem(event, "args");
        wick_text_append(&floats, "%s=%g ", cJSON_GetObjectItem(event, "name")->valuestring,
                         number(details, "bytes") / sizeof(float));
    }
    cJSON_Delete(trace);
    /* 4x8x8 of x, 2x4 of the filter and 2x8x8 of y; then 2x4x8 of that and 2x4x4. */
    assert_contains(floats.text, "conv=392 avgpool=96 ");
    assert_contains(floats.text, "avgpool_backward=160 conv_filter_gradient=392 ");
}

static void tune_lists_each_pass_fastest_first(void **state)
{
    (void)state;
    const char *keys = "layer pass candidates chosen fallback";
    expect("tune tiny.wick --linear --json" ON_CPU, 0, "\"layer\": \"c\"");
    assert_int_equal(parse_lines(keys), 8);
    /* The first layer has no data gradient. */
    expect("tune tiny.wick --workspace-limit 0 --json" ON_CPU, 0, "\"pass\": \"data_gradient\"");
    assert_int_equal(parse_lines(keys), 5);
    assert_string_equal(cJSON_GetObjectItem(json, "chosen")->valuestring,
                        cJSON_GetObjectItem(json, "fallback")->valuestring);
    expect("tune tiny.wick --json" ON_CPU, 0, "");
    parse_lines(keys);
    const cJSON *first = cJSON_GetObjectItem(json, "candidates")->child;
    assert_keys(first, "algorithm status ms workspace_bytes");
    assert_true(number(first, "ms") <= number(first->next, "ms"));
    assert_string_equal(cJSON_GetObjectItem(json, "chosen")->valuestring,
                        cJSON_GetObjectItem(first, "algorithm")->valuestring);

    write_text("flat.wick", "input channels=1 height=8 width=8 classes=4\nflatten\nlinear out=4\n");
    expect("tune flat.wick" ON_CPU, 0, "");
    assert_contains(errors, "no convolution; --linear");
}

static void devices_lists_a_gpu_or_the_reason_for_none(void **state)
{
    (void)state;
    expect("devices --json", 0, "\"device\": \"cpu\"");
    assert_true(parse_lines("device available") >= 2);
    const bool found = cJSON_IsTrue(cJSON_GetObjectItem(json, "available"));
    assert_keys(json, found ? "description libraries total_bytes" : "reason");
}

static void the_largest_batch_trains_and_one_more_does_not(void **state)
{
    (void)state;
    /* The set's images are 8x8. */
    const char *cases[] = {"--memory-limit 128KiB", "--memory-limit 128KiB --recompute off",
                           "--memory-limit 1MiB --size 24", "--memory-limit 1MiB --size 20x31",
                           "--memory-limit 128KiB --optimizer adamw --clip 1"};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        expect(wick_text_format("max-batch tiny.wick --classes 4 --json %s" ON_CPU, cases[i]).text,
               0, "\"bound_by\": \"memory\"");
        assert_int_equal(
            parse_lines("max_batch max_fast_batch limit_bytes planned_bytes bytes step_ms"), 1);
        assert_keys(cJSON_GetObjectItem(json, "bytes"), "weights activations driver");
        const int batch = (int)number(json, "max_batch");
        assert_in_range(batch, 2, 170);
        const wick_text train =
            wick_text_format(TRAIN " --momentum 0.9 --lr 0.001 --epochs 1 %s --batch", cases[i]);
        expect(wick_text_format("%s %d", train.text, batch).text, 0, "epoch 1/1");
        expect(wick_text_format("%s %d", train.text, batch + 1).text, 3, "is allowed");
    }
}

static void max_batch_compares_sweeps_and_refuses(void **state)
{
    (void)state;
#define SEARCH "max-batch tiny.wick --memory-limit 256KiB" ON_CPU
    expect(SEARCH " --compare --sweep", 0, "+ planned layout");
    read_into(&output, "tiny-sweep.csv");
    assert_contains(output, "batch,step_ms,images_per_s,planned_bytes,recomputed_share\n1,");
    read_into(&output, "tiny-sweep.svg");
    assert_contains(output, "<polyline");
    expect(SEARCH " --eval --json", 0, "\"optimizer\": 0,");
    expect(SEARCH " --svg both --csv both", 2, "cannot both go to both");
    expect(SEARCH " --svg nowhere/plot.svg", 2, "cannot write nowhere/plot.svg");
    assert_null(strstr(errors, "running batch"));
    expect("max-batch tiny.wick --memory-limit 8KiB" ON_CPU, 3, "No batch fits");
    expect("max-batch lenet --memory-limit 2MiB --json" ON_CPU, 0, "max_batch");
    assert_contains(errors, "the recipe's optimiser (adamw) needs more memory");
}

static void max_batch_plans_for_an_absent_gpu_and_varies_the_size(void **state)
{
    (void)state;
#define PLAN "max-batch vgg11 --precision tf32 --plan-only --memory-limit 12GiB"
    expect(PLAN " --without slice --json", 0, "\"max_batch\": 676,"); /* as on an H200 */
    assert_contains(output, "\"proved\": false");
    assert_contains(errors, "not proved");
    expect(PLAN " --json", 0, "\"sliced\": true");
    expect(PLAN " --vary size --batch 676 --without slice --json", 0, "\"max_height\": 224,");
    expect(SEARCH " --vary size --batch 4 --json", 0, "\"proved\": true");
    /* At 16:9, only every 256th width gives two sides that unet takes. */
    expect("max-batch unet --size 720x1280 --batch 8 --vary size --plan-only --memory-limit 1GiB "
           "--json",
           0, "\"max_size\": 768, \"max_height\": 432, \"max_width\": 768,");
    /* With seven channels, 3205 has no batch slices. It does not fit, but larger sizes do. */
    write_text("odd.wick", "input channels=1 height=99 width=99 classes=10\n"
                           "conv out=7 kernel=5 pad=2\nrelu\nconv out=7 kernel=3 pad=1\nrelu\n"
                           "avgpool kernel=3\nconv out=6 kernel=3\nrelu\navgpool kernel=2\n"
                           "flatten\nlinear out=classes\n");
#define ODD " odd.wick --batch 8 --precision bf16 --memory-limit 1GiB"
    expect("inspect" ODD " --size 3205", 3, "needs");
    expect("max-batch" ODD " --plan-only --vary size --json", 0, "\"max_size\": 3504,");
    expect(PLAN " --compare", 2, "cannot go with --plan-only");
    expect(PLAN " --batch 4", 2, "go together");
    expect(PLAN " --device cuda0", 2, "no device");
    expect(PLAN " --device cpu", 2, "only fp32");
    expect("max-batch vgg11 --plan-only", 2, "needs --memory-limit");
    expect("max-batch vgg11 --plan-only --memory-limit 1MiB --vary size", 3, "at no size");
    expect("inspect vgg11 --batch 880 --memory-limit 12GiB --graph final", 0, "samples 55 to 109");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FILES(help_has_examples_for_every_command),
        WITH_FILES(bad_usage_exits_2_before_training),
        WITH_FILES(other_failures_have_their_own_codes),
        WITH_FILES(bench_times_and_profiles),
        WITH_FILES(a_profile_counts_only_the_pixels_that_a_stride_meets),
        WITH_FILES(tune_lists_each_pass_fastest_first),
        WITH_FILES(the_largest_batch_trains_and_one_more_does_not),
        WITH_FILES(max_batch_compares_sweeps_and_refuses),
        WITH_FILES(max_batch_plans_for_an_absent_gpu_and_varies_the_size),
        WITH_FILES(devices_lists_a_gpu_or_the_reason_for_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
