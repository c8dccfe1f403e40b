/* Runs the built command, and checks its exit codes, messages and JSON. */
#include "data/fixture.h"
#include "io/file.h"

#include <cJSON.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define ON_CPU " --device cpu --threads 1"
#define TRAIN "train tiny.wick --data set" ON_CPU

static char program[PATH_MAX + 16];
static char *output, *errors; /* of the latest command */
static cJSON *json;           /* the latest that was parsed */

static void read_into(char **text, const char *path)
{
    size_t size = 0;
    free(*text);
    *text = NULL;
    assert_ok(wick_file_read(path, 1 << 24, text, &size));
}

/* The line is split at its spaces. */
static pid_t start(const char *line)
{
    fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return child;
    char *words[64] = {program, strtok(strdup(line), " ")};
    for (int i = 1; words[i]; i++)
        words[i + 1] = strtok(NULL, " ");
    if (freopen("output", "w", stdout) && freopen("errors", "w", stderr))
        execv(program, words);
    _exit(127);
}

static void expect_end(pid_t child, const char *line, int code, const char *words)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    read_into(&output, "output");
    read_into(&errors, "errors");
    if (!WIFEXITED(status) || WEXITSTATUS(status) != code)
        fail_msg("\"%s\" ended with status 0x%x instead of exit %d: %s", line, status, code,
                 errors);
    assert_contains(code == 0 ? output : errors, words);
}

/* The words must be in the output of a success, or in the errors of a failure. */
static void expect(const char *line, int code, const char *words)
{
    expect_end(start(line), line, code, words);
}

static void assert_keys(const cJSON *object, const char *keys)
{
    wick_text list = wick_text_format("%s", keys);
    for (char *key = strtok(list.text, " "); key; key = strtok(NULL, " "))
        if (!cJSON_HasObjectItem(object, key))
            fail_msg("%s lacks the key %s", output, key);
}

/* Every line of the output must be an object with these keys. Keeps the last, and counts them. */
static int parse_lines(const char *keys)
{
    int count = 0;
    for (const char *line = output; *line; line++, count++) {
        cJSON_Delete(json);
        json = cJSON_ParseWithOpts(line, &line, false);
        assert_true(json && *line == '\n');
        assert_keys(json, keys);
    }
    return count;
}

static double number(const cJSON *object, const char *key)
{
    const cJSON *item = cJSON_GetObjectItem(object, key);
    assert_true(cJSON_IsNumber(item));
    return item->valuedouble;
}

static void write_text(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text), false);
}

static int set_up(void **state)
{
    if (enter_folder(state) || mkdir("set", 0700))
        return -1;
    write_split("set/train", 200);
    write_text("tiny.wick", "input channels=1 height=8 width=8 classes=99\n"
                            "a: conv out=4 kernel=3\nrelu\nb: conv out=4 kernel=3\nrelu\nflatten\n"
                            "c: linear out=classes\nrecipe epochs=2 batch=32 lr=0.05\n");
    return 0;
}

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
    write_text("short.safetensors", "short");
    const char *cases[][2] = {
        {"trian", "did you mean \"train\"?"},
        {"train", "train needs MODEL"},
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

static void eval_repeats_the_last_epochs_score(void **state)
{
    (void)state;
    expect(TRAIN " --out deep/run --json", 0, "");
    assert_int_equal(parse_lines("epoch train_loss val_loss val_accuracy seconds"), 2);
    assert_true(number(json, "epoch") == 2);
    const double loss = number(json, "val_loss");
    read_into(&output, "deep/run/metrics.csv");
    assert_contains(output, "val_loss,val_accuracy,lr,seconds\n1,6,");
    assert_contains(output, "\n2,12,");

    expect("eval deep/run --json --batch 7" ON_CPU, 0, "");
    assert_int_equal(parse_lines("count loss accuracy"), 1);
    assert_true(number(json, "count") == 20);
    assert_float_equal(number(json, "loss"), loss, 1e-5);
    expect("eval deep/run/best.safetensors --split train" ON_CPU, 0, "180 images");
    expect("eval deep/run --data ./set/" ON_CPU, 0, "20 images");
    expect("eval deep/run --split test" ON_CPU, 2, "no test split");
    write_split("other", 50);
    expect("eval deep/run --data ." ON_CPU, 0, "50 images");

    expect(TRAIN " --weights deep/run --lr 0 --epochs 1 --json", 0, "");
    parse_lines("");
    assert_float_equal(number(json, "val_loss"), loss, 1e-5);
    expect(TRAIN " --weights deep/run --size 9", 2, "c.weight");
}

static void a_run_is_never_replaced_unasked(void **state)
{
    (void)state;
    expect(TRAIN, 0, "epoch 2/2");
    expect(TRAIN " --epochs 1", 0, "epoch 1/1");
    assert_contains(errors, "runs/tiny-2");
    expect(TRAIN " --out runs/tiny-1", 2, "--overwrite");
    expect(TRAIN " --out runs/tiny-1 --overwrite --lr 1e30", 4, "");
    expect("eval runs/tiny-1/best.safetensors" ON_CPU, 0, "accuracy");
    expect(TRAIN " --out runs/tiny-1 --overwrite --epochs 1", 0, "");
    read_into(&output, "runs/tiny-1/metrics.csv");
    assert_null(strstr(output, "\n2,"));
}

static void a_signal_saves_and_exits_130(void **state)
{
    (void)state;
    const char *line = TRAIN " --epochs 100000 --save-every 100000 --out run --overwrite";
    const int signals[] = {SIGINT, SIGTERM};
    for (int k = 0; k < WICK_LENGTH(signals); k++) {
        const pid_t child = start(line);
        for (int i = 0; i < 3000 && access("run/metrics.csv", F_OK) != 0; i++)
            usleep(10000);
        for (int i = 0; i < 3; i++, usleep(200)) /* launchers repeat a signal */
            kill(child, signals[k]);
        expect_end(child, line, 130, "wick train --resume run");
        expect("eval run/checkpoint.safetensors" ON_CPU, 0, "20 images");
        assert_int_equal(unlink("run/metrics.csv"), 0);
    }
}

static void a_resumed_run_takes_its_own_flags(void **state)
{
    (void)state;
#define FLAGS " --deterministic --batch 20 --lr 0.1 --seed 5 --nesterov --mean 0.3 --size 9"
    expect(TRAIN FLAGS " --out whole", 0, "epoch 2/2");
    expect(TRAIN FLAGS " --out run --stop-after 12", 0, "epoch 1/2");
    assert_contains(errors, "stopped after step 12; continue with: wick train --resume run");
    assert_int_equal(unlink("tiny.wick"), 0);
    expect("train --resume run --batch 8", 2, "keeps its --batch");
    expect("train --resume run --out other", 2, "keeps its --out");
    expect("train --resume run --stop-after 12", 2, "at step 12 already");
    expect("train --resume run --epochs 1", 2, "at step 12 already");
    expect("train small-cnn --resume run", 2, "keeps its model");
    expect("train --resume set", 2, "set/checkpoint.safetensors");
    expect("train --resume run/weights.safetensors --batch 20 --json", 0, "");
    assert_int_equal(parse_lines("epoch"), 1);
    char *whole = NULL;
    size_t size = 0;
    assert_ok(wick_file_read("whole/checkpoint.safetensors", 1 << 20, &whole, &size));
    read_into(&output, "run/checkpoint.safetensors");
    assert_memory_equal(output, whole, size);
    free(whole);

    expect("train --resume run", 0, "");
    assert_contains(errors, "the run is complete");
    expect("train --resume run --steps 30 --stop-after 20", 0, "");
    expect("train --resume run", 0, "epoch 4/4");
    expect("train --resume run --epochs 5", 0, "epoch 5/5");
    expect("eval run/checkpoint.safetensors" ON_CPU, 0, "20 images");
}

static void bench_times_and_profiles(void **state)
{
    (void)state;
    expect("bench tiny.wick --steps 9 --batch 8 --eval --without fuse,replay --json" ON_CPU, 0, "");
    assert_int_equal(parse_lines("device precision batch step_ms spread images_per_s setup_s"), 1);
    assert_true(number(json, "steps") == 9);
    assert_float_equal(number(json, "step_ms") * number(json, "images_per_s"), 8000, 0.01);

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
    expect(SEARCH " --svg nowhere/plot.svg", 2, "cannot write nowhere/plot.svg");
    assert_null(strstr(errors, "running batch"));
    expect("max-batch tiny.wick --memory-limit 8KiB" ON_CPU, 3, "No batch fits");
    expect("max-batch lenet --memory-limit 2MiB --json" ON_CPU, 0, "max_batch");
    assert_contains(errors, "the recipe's optimiser (adamw) needs more memory");
}

#define WITH_FILES(test) cmocka_unit_test_setup_teardown(test, set_up, remove_folder)

int main(void)
{
    /* The command is built in the folder above this program's. */
    if (!realpath("/proc/self/exe", program))
        return 1;
    snprintf(strrchr(program, '/'), 16, "/../wick");
    const struct CMUnitTest tests[] = {
        WITH_FILES(help_has_examples_for_every_command),
        WITH_FILES(bad_usage_exits_2_before_training),
        WITH_FILES(other_failures_have_their_own_codes),
        WITH_FILES(eval_repeats_the_last_epochs_score),
        WITH_FILES(a_run_is_never_replaced_unasked),
        WITH_FILES(a_signal_saves_and_exits_130),
        WITH_FILES(a_resumed_run_takes_its_own_flags),
        WITH_FILES(bench_times_and_profiles),
        WITH_FILES(tune_lists_each_pass_fastest_first),
        WITH_FILES(the_largest_batch_trains_and_one_more_does_not),
        WITH_FILES(max_batch_compares_sweeps_and_refuses),
        WITH_FILES(devices_lists_a_gpu_or_the_reason_for_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
