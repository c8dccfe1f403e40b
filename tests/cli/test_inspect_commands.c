/* The commands that look inside a model. */
#include "cli/command.h"

static const cJSON *layer(int index)
{
    return cJSON_GetArrayItem(cJSON_GetObjectItem(json, "layers"), index);
}

static void inspect_counts_each_layer(void **state)
{
    expect("inspect tiny.wick --json", 0, "\"shape\": [32, 4, 6, 6]");
    assert_int_equal(parse_lines("parameters planned_bytes layers"), 1);
    assert_int_equal(number(json, "parameters"), 40 + 148 + 65 * 99);
    assert_int_equal(number(layer(1), "parameters"), 40);
    assert_int_equal(number(layer(1), "flops"), 2 * 9 * 32 * 4 * 6 * 6);
    /* ReLU is fused into the first convolution, so only the ReLU's result is kept. */
    assert_int_equal(number(layer(1), "kept_bytes"), 0);
    assert_int_equal(number(layer(2), "kept_bytes"), 4 * 32 * 4 * 6 * 6);
    expect("inspect tiny.wick --json --eval", 0, "");
    parse_lines("");
    assert_int_equal(number(json, "kept_bytes"), 0);
    expect("inspect vgg16 --batch 65536 --precision bf16", 0, "\nparameters  138357544\n");
    /* A precision that the CPU lacks is planned as a GPU would run it. */
    expect("inspect resnet50 --batch 256 --precision bf16 --graph fused", 0,
           "= pointwise+add+relu(");
}

static void what_inspect_plans_is_what_train_needs(void **state)
{
    expect("inspect tiny.wick --classes 4 --json --recompute off", 0, "");
    parse_lines("");
    const long needed = (long)number(json, "needed_bytes");
    const char *commands[] = {"inspect tiny.wick --classes 4", TRAIN " --steps 1"};
    for (int i = 0; i < 4; i++)
        expect(wick_text_format("%s --recompute off --memory-limit %ld", commands[i / 2],
                                needed - i % 2)
                   .text,
               i % 2 ? 3 : 0, i % 2 ? "fits" : "");
}

static void a_refusal_names_a_limit_that_works(void **state)
{
    for (int batch = 700; batch < 708; batch++) {
        const wick_text inspect =
            wick_text_format("inspect resnet9 --batch %d --memory-limit", batch);
        expect(wick_text_format("%s 1MiB", inspect.text).text, 3, " needs ");
        char size[16];
        char unit[4];
        assert_int_equal(sscanf(strstr(errors, " needs "), " needs %15s %3s", size, unit), 2);
        expect(wick_text_format("%s %s%s", inspect.text, size, unit).text, 0, "");
    }
}

static void inspect_lists_each_stage(void **state)
{
    expect("inspect tiny.wick --graph forward", 0, "t6 = conv(t2, a.weight, a.bias)  32x4x6x6");
    assert_null(strstr(output, "gradient"));
    expect("inspect tiny.wick --graph backward", 0, "conv_data_gradient");
    assert_null(strstr(output, "+relu"));
    expect("inspect tiny.wick --graph fused", 0, "conv+relu");
    expect("inspect tiny.wick --graph fused --without fuse", 0, " = relu(");
    expect("inspect tiny.wick --graph final --workspace-limit 0", 0, " by ");
    assert_null(strstr(output, " with "));
    expect("inspect tiny.wick --graph forward --dot", 0, "op1 -> op2 [label=\" 32x4x6x6\"];");
    expect("inspect tiny.wick --graph backward --svg step.svg", 0, "");
    read_into(&output, "step.svg");
    assert_contains(output, ">6 weights<");
    expect("inspect tiny.wick --graph fussed", 2, "did you mean \"fused\"?");
    expect("inspect tiny.wick --graph fused --json", 2, "--graph has no JSON form");
    expect("inspect tiny.wick --dot", 2, "--dot needs --graph");
    expect("inspect tiny.wick --html nowhere/page.html", 2, "nowhere/page.html");
}

static void the_page_marks_scratch_and_recomputation(void **state)
{
    expect("inspect resnet50 --batch 64 --memory-limit 2500MiB --html page.html", 0, "");
    read_into(&output, "page.html");
    const char *parts[] = {"<title>scratch: conv of ",
                           "<title>recomputed: t",
                           "<b>forward</b>",
                           "<b>backward</b>",
                           "<b>fused</b>",
                           "<b>final</b>",
                           "<td>25557032"};
    for (int i = 0; i < WICK_LENGTH(parts); i++)
        assert_contains(output, parts[i]);
    assert_true(!strstr(output, "<script") && !strstr(output, "src=") && !strstr(output, "href="));
}

static void names_stay_text(void **state)
{
    write_text("<i>.wick",
               "input channels=1 height=1 width=1 classes=2\nflatten\n\x9b: linear out=2");
    expect("inspect <i>.wick --html page.html", 0, "\n\\x9b ");
    read_into(&output, "page.html");
    assert_true(!strstr(output, "<i>") && !strchr(output, '\x9b'));
    expect("inspect <i>.wick --graph final", 0, "\\x9b.weight");
}

static void columns_line_up_under_escaped_names(void **state)
{
    write_text("odd.wick", "input channels=1 height=1 width=1 classes=2\n"
                           "caf\xc3\xa9: flatten\nab\x9b: linear out=2");
    expect("inspect odd.wick --batch 1", 0, "\nlayer   type       shape  parameters");
    assert_contains(output, "\ncaf\xc3\xa9    flatten      1x1           0");
    assert_contains(output, "\nab\\x9b  linear       1x2           4");
    assert_contains(output, "\nTensors hold at most");
}

static void trace_needs_no_files(void **state)
{
    expect("trace tiny.wick" ON_CPU, 0, "a.weight\n");
    expect("trace tiny.wick --json --batch 3" ON_CPU, 0, "\"shape\": [3, 4, 6, 6]");
    assert_int_equal(parse_lines("name op shape values gradient"), 13);
    expect("trace tiny.wick --steps 3 --lr 1e30" ON_CPU, 4, "NaN or infinity is conv of b");
    expect("trace tiny.wick --batch 0", 2, "from 1 to 16777216");
    expect("trace tiny.wick --batch 16777216 --memory-limit 1GiB" ON_CPU, 3, "use a smaller batch");
    expect("trace tiny.wick --steps 1 --save w" ON_CPU, 0, "");
    expect("trace tiny.wick --weights w --save ./w" ON_CPU, 2, "would replace ./w");
    expect("trace tiny.wick --input w --save w" ON_CPU, 2, "would replace w");
}

static void gradcheck_reports_each_weight(void **state)
{
    expect("gradcheck tiny.wick" ON_CPU, 0, "6 ok, 0 flat, 0 unsure, 0 wrong");
    expect("gradcheck tiny.wick --json" ON_CPU, 0, "\"verdict\": \"ok\"");
    assert_int_equal(parse_lines("name shape gradient_norm error verdict"), 6);
    assert_true(number(json, "error") < 1e-3);
    expect("gradcheck tiny.wick --tolerance 1e-12" ON_CPU, 1, "no gradient could be confirmed");
    expect("gradcheck tiny.wick --precision bf16", 2, "need fp32");
    expect("gradcheck tiny.wick --batch 0", 2, "from 1 to 16777216");
    expect("gradcheck tiny.wick --tolerance 0", 2, "between 0 and 1");
    expect("gradcheck tiny.wick --weights tiny.wick" ON_CPU, 2, "tiny.wick");
    expect("trace tiny.wick --steps 1 --save w" ON_CPU, 0, "");
    assert_contains(errors, "wrote w");
    expect("gradcheck small-cnn --weights w" ON_CPU, 2, "conv1.weight");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FILES(inspect_counts_each_layer),
        WITH_FILES(what_inspect_plans_is_what_train_needs),
        WITH_FILES(a_refusal_names_a_limit_that_works),
        WITH_FILES(inspect_lists_each_stage),
        WITH_FILES(the_page_marks_scratch_and_recomputation),
        WITH_FILES(names_stay_text),
        WITH_FILES(columns_line_up_under_escaped_names),
        WITH_FILES(trace_needs_no_files),
        WITH_FILES(gradcheck_reports_each_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
