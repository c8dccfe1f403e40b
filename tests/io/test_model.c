/* Model files: what they mean, what they forgive, and what they say when they are wrong. */
#include "support/check.h"

#include "io/model.h"
#include "tensor/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INPUT "input channels=3 height=8 width=8 classes=5\n"
#define HEAD "flatten\nlinear out=classes\n"

static wick_model *parse(const char *text)
{
    wick_model *model = NULL;
    assert_ok(wick_model_parse("m.wick", text, &model));
    assert_ok(wick_model_check(model, NULL));
    return model;
}

static wick_status check(const char *text)
{
    wick_model *model = NULL;
    wick_status status = wick_model_parse("m.wick", text, &model);
    if (status == WICK_OK)
        status = wick_model_check(model, NULL);
    wick_model_free(model);
    return status;
}

/* Compares with "name<input,input name<input ...". */
static void assert_wiring(const char *text, const char *expected)
{
    wick_model *model = parse(text);
    wick_text wiring = {""};
    for (int i = 1; i < model->layer_count; i++) {
        const wick_model_layer *layer = &model->layers[i];
        wick_text_append(&wiring, "%s%s", i > 1 ? " " : "", layer->name);
        for (int k = 0; k < layer->input_count; k++)
            wick_text_append(&wiring, "%c%s", k ? ',' : '<', model->layers[layer->inputs[k]].name);
    }
    assert_string_equal(wiring.text, expected);
    wick_model_free(model);
}

static void layers_read_the_line_above_unless_told(void **state)
{
    assert_wiring(INPUT "a: relu\ntanh\nadd in=a,tanh1,input\n" HEAD,
                  "a<input tanh1<a add1<a,tanh1,input flatten1<add1 linear1<flatten1");
}

static void default_names_avoid_given_ones(void **state)
{
    assert_wiring(INPUT "relu\nrelu1: relu\nrelu\n" HEAD,
                  "relu2<input relu1<relu2 relu4<relu1 flatten1<relu4 linear1<flatten1");
}

static void blocks_nest_and_skip_lines(void **state)
{
    assert_wiring(INPUT "block unit out on=true\n c: conv out=$out kernel=1\n relu if=$on\nend\n"
                        "block pair n\n 0: unit out=$n*2 on=false\n 1: unit in=input out=$n\n"
                        " concat in=0,1\nend\n"
                        "p: pair n=2\nconcat in=p,p.1.c\n" HEAD,
                  "p.0.c<input p.1.c<input p.1.relu1<p.1.c p.concat1<p.0.c,p.1.relu1 "
                  "concat1<p.concat1,p.1.c flatten1<concat1 linear1<flatten1");
}

static void overrides_reach_the_layers(void **state)
{
    wick_model *model = parse(INPUT "block wide n\nlinear out=$n*2\nend\n"
                                    "flatten\nwide n=classes\nlinear out=classes bias=false\n");
    model->height = 2;
    model->classes = 7;
    int64_t parameters = 0;
    assert_ok(wick_model_check(model, &parameters));
    assert_int_equal(parameters, (3 * 2 * 8 + 1) * 14 + 14 * 7);
    wick_model_free(model);
}

static void a_range_repeats_a_line(void **state)
{
    assert_wiring(INPUT "block stage count act\n u.{1..$count-1}: $act\n tanh\nend\n"
                        "s{1..2}: stage count=2*$i-1 act=gelu\n" HEAD,
                  "s1.tanh1<input s2.u.1<s1.tanh1 s2.u.2<s2.u.1 s2.tanh1<s2.u.2 "
                  "flatten1<s2.tanh1 linear1<flatten1");
}

/* With n=1+2 and wide-n=8. */
static void options_take_arithmetic(void **state)
{
    static const struct {
        const char *expression;
        int64_t value;
    } cases[] = {
        {"$n*4", 12},          {"( 9 - $n ) // 2 + 4", 7}, {"10-$n", 7},  {"$wide-n-$n", 5},
        {"$wide-n//$n", 2},    {"(7-$n)/2*3", 6},          {"0.1*30", 3}, {"-7//2+9", 5},
        {"classes*$n+1e1", 25}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        wick_model *model =
            parse(wick_text_format(INPUT "block b n wide-n=8\nconv out=%s kernel=8 bias=false\n"
                                         "end\nb n=1+2\nflatten\nlinear out=classes bias=false\n",
                                   cases[i].expression)
                      .text);
        int64_t parameters = 0;
        assert_ok(wick_model_check(model, &parameters));
        assert_int_equal(parameters, cases[i].value * (3 * 8 * 8 + 5));
        wick_model_free(model);
    }
}

static void untidy_text_means_the_same(void **state)
{
    wick_model *clean =
        parse(INPUT "a: conv out=3 kernel=3x1 pad=1x0\nadd in=a,input\n" HEAD "recipe lr=0.5");
    wick_model *untidy = parse("\xef\xbb\xbfINPUT\tChannels = 3 height= 8 width =8 classes=5\r\n"
                               "  a :CONV OUT = 3\xc2\xa0kernel=3X1 pad=1x0 # x: y=z\r\n\r\n"
                               "Add IN = A , Input\rFlatten\nlinear out=CLASSES \nRecipe LR = 0.5");
    assert_int_equal(untidy->layer_count, clean->layer_count);
    for (int i = 1; i < clean->layer_count; i++) {
        assert_string_equal(untidy->layers[i].name, clean->layers[i].name);
        assert_int_equal(strcasecmp(untidy->layers[i].description, clean->layers[i].description),
                         0);
        assert_int_equal(untidy->layers[i].inputs[0], clean->layers[i].inputs[0]);
    }
    assert_int_equal(untidy->layers[3].line, 5);
    assert_true(untidy->recipe.learning_rate == 0.5);
    wick_model_free(clean);
    wick_model_free(untidy);
}

static void errors_name_the_line_and_the_word(void **state)
{
    static const char *const cases[][2] = {
        {"", "1: the model has no input line"},
        {INPUT, "1: the model has no layers"},
        {"\nrelu\n", "2: a model begins like"},
        {INPUT INPUT, "2: a model has only one input"},
        {"input chanels=3", "1: input has no option \"chanels\"; did you mean \"channels\"?"},
        {"input channels=3 height=0", "1: height=0: expected a whole number"},
        {"input channels=3 height=8 width=8", "1: input needs the option \"classes\""},
        {INPUT "cnov out=3\n", "2: there is no layer \"cnov\"; did you mean \"conv\"?"},
        {INPUT "conv out=3 kernal=3\n",
         "2: conv has no option \"kernal\"; did you mean \"kernel\"?"},
        {INPUT "conv out=3 kernel\n", "2: \"kernel\" needs a value"},
        {INPUT "conv out=3 out=4\n", "2: \"out\" is given twice"},
        {INPUT "conv out=3 kernel=9\n" HEAD, "2: conv's kernel=9x9 does not fit"},
        {INPUT "conv out=99999999999*99999999999 kernel=1\n", "2: out=99999999999*99999999999"},
        {INPUT "conv out=7/2 kernel=1\n", "2: out=3.5: expected a whole number"},
        {INPUT "conv out=7//0 kernel=1\n", "2: out=7//0"},
        {INPUT "conv out=(7 kernel=1\n", "2: out=(7"},
        {INPUT "a{3..1}: relu\n", "2: a range counts up"},
        {INPUT "a{1..x}: relu\n", "2: a range runs between whole numbers"},
        {INPUT "a{1..2}b: relu\n", "2: \"a{1..2}b\" must end in a range"},
        {INPUT "a{0..2000000000}: relu\n", "2: a model has at most 10000 layers"},
        {INPUT "stem: relu\nadd in=stme,input\n", "3: no layer is named \"stme\"; did you mean"},
        {INPUT "add in=b,input\nb: relu\n", "2: \"b\" is on line 3"},
        {INPUT "a: relu\nA: relu\n", "3: \"A\" is already the name of line 2"},
        {INPUT "input: relu\n", "2: \"input\" is already the name of the input"},
        {INPUT "a b: relu\n", "2: \"a b\" cannot be a name"},
        {INPUT "a:\n", "2: \"a:\" needs a layer"},
        {INPUT "lost: relu\nrelu in=input\n" HEAD, "2: nothing reads \"lost\""},
        {INPUT "relu\n", "2: the last layer must give the logits, but relu1 gives 3x8x8"},
        {INPUT "flatten\nlinear out=4\n",
         "3: the last layer must give one logit for each of the 5"},
        {INPUT HEAD "recipe epoch=3\n", "4: recipe has no option \"epoch\"; did you mean"},
        {INPUT "relu\1\n", "2: a model file is text"},
        {INPUT "block b\nrelu\n", "2: block b has no \"end\""},
        {INPUT "end\n", "2: this end closes no block"},
        {INPUT "block conv\n", "2: \"conv\" is taken"},
        {INPUT "block b\nblock c\n", "3: block cannot be inside block b"},
        {INPUT "block b\nb\nend\nb\n", "3: blocks nest at most 16 deep"},
        {INPUT "block b out\nrelu\nend\nb\n", "5: b needs the option \"out\""},
        {INPUT "block b out\nrelu\nend\nb otu=1\n", "5: b has no option \"otu\"; did you mean"},
        {INPUT "block b\nrelu if=maybe\nend\nb\n", "3: if=maybe: expected true or false"},
        {INPUT "block b out\nlinear out=$uot\nend\nb out=1\n",
         "3: there is no parameter \"uot\"; did you mean \"out\"? (in the block used on line 5)"},
    };
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        const wick_text expected = wick_text_format("m.wick:%s", cases[i][1]);
        assert_fails(check(cases[i][0]), WICK_BAD_INPUT, expected.text);
        assert_memory_equal(wick_last_error(), "m.wick:", 7);
    }
}

static void a_size_that_fails_gets_the_nearest_that_work(void **state)
{
    static const struct {
        const char *name;
        int height, width;
        const char *remedy;
    } cases[] = {{"unet", 40, 40, "; give --size 32 or 48"},
                 {"unet", 40, 64, "; give --size 32x64 or 48x64"},
                 {"alexnet", 32, 32, "; give --size 63"}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        wick_model *model = NULL;
        assert_ok(wick_model_load(cases[i].name, &model));
        model->height = cases[i].height;
        model->width = cases[i].width;
        assert_fails(wick_model_check(model, NULL), WICK_BAD_INPUT, cases[i].remedy);
        wick_model_free(model);
    }
    assert_fails(check(INPUT "relux\n" HEAD), WICK_BAD_INPUT, "m.wick:2:");
    assert_null(strstr(wick_last_error(), "--size"));
    assert_fails(check(INPUT "a: relu\nb: maxpool kernel=2 ceil=true\nconcat in=a,b\n" HEAD),
                 WICK_BAD_INPUT, "concat needs inputs of one height and width");
    assert_null(strstr(wick_last_error(), "--size"));
}

static void limits_are_stated_and_reachable(void **state)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    fputs(INPUT HEAD, stream);
    for (int i = 2; i < WICK_MAX_LAYERS; i++)
        fputs("relu\n", stream);
    fflush(stream);
    assert_ok(check(text));
    fputs("relu\n", stream);
    fclose(stream);
    assert_fails(check(text), WICK_BAD_INPUT, "m.wick:10002: a model has at most 10000 layers");
    free(text);

    /* Eight to the fifteenth layers, if nothing stopped it. */
    stream = open_memstream(&text, &size);
    fputs(INPUT "b15\nblock b0\nrelu if=false\nend\n", stream);
    for (int level = 1; level <= 15; level++) {
        fprintf(stream, "block b%d\n", level);
        for (int i = 0; i < 8; i++)
            fprintf(stream, "b%d\n", level - 1);
        fputs("end\n", stream);
    }
    fclose(stream);
    assert_fails(check(text), WICK_BAD_INPUT, "at most 10000 layers");
    free(text);
}

static void damaged_text_is_accepted_or_located(void **state)
{
    static const char bytes[] = "=,:*$# \n0x9aZ.-+/({}\xc2\xa0";
    wick_model *model = NULL;
    assert_ok(wick_model_load("convnext-tiny", &model));
    for (uint64_t seed = 0; seed < 1000; seed++) {
        char *text = strdup(model->text);
        for (uint64_t i = 0; i <= seed % 3; i++)
            text[wick_random_bits(seed, 2 * i) % strlen(text)] =
                bytes[wick_random_bits(seed, 2 * i + 1) % (sizeof bytes - 1)];
        const wick_status status = check(text);
        if (status != WICK_OK)
            assert_fails(status, WICK_BAD_INPUT, "m.wick:");
        free(text);
    }
    wick_model_free(model);
}

/* The counts are those of the same networks in PyTorch. */
static void shipped_models_have_their_known_sizes(void **state)
{
    static const struct {
        const char *name;
        int64_t parameters;
    } known[] = {{"lenet", 61706},
                 {"small-cnn", 421642},
                 {"resnet9", 6573130},
                 {"alexnet", 61100840},
                 {"overfeat", 145920872},
                 {"vgg11", 132863336},
                 {"vgg16", 138357544},
                 {"VGG16_bn", 138365992},
                 {"googlenet", 6624904},
                 {"resnet18", 11689512},
                 {"resnet50", 25557032},
                 {"resnet34", 21797672},
                 {"resnext50", 25028904},
                 {"densenet121", 7978856},
                 {"squeezenet", 1235496},
                 {"speedrun", 1973024},
                 {"unet", 7763074},
                 {"mobilenet-v2", 3504872},
                 {"mobilenet-v3-small", 2542856},
                 {"mobilenet-v3-large", 5483032},
                 {"efficientnet-b0", 5288548},
                 {"convnext-tiny", 28589128}};
    for (int i = 0; i < WICK_LENGTH(known); i++) {
        wick_model *model = NULL;
        int64_t parameters = 0;
        assert_ok(wick_model_load(known[i].name, &model));
        assert_ok(wick_model_check(model, &parameters));
        assert_int_equal(parameters, known[i].parameters);
        wick_model_free(model);
    }
    assert_string_equal(wick_shipped_model(WICK_LENGTH(known)).text, "");
}

static void a_model_is_a_path_or_a_name(void **state)
{
    wick_model *model = NULL;
    assert_fails(wick_model_load("resnet81", &model), WICK_BAD_INPUT, "did you mean \"resnet18\"?");
    assert_fails(wick_model_load("none.wick", &model), WICK_BAD_INPUT, "cannot read none.wick");
    assert_fails(wick_model_load("/dev/zero", &model), WICK_BAD_INPUT, "larger than the limit");
    assert_ok(wick_model_load("models/lenet.wick", &model));
    assert_string_equal(model->name, "lenet");
    wick_model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_read_the_line_above_unless_told),
        cmocka_unit_test(default_names_avoid_given_ones),
        cmocka_unit_test(blocks_nest_and_skip_lines),
        cmocka_unit_test(overrides_reach_the_layers),
        cmocka_unit_test(a_range_repeats_a_line),
        cmocka_unit_test(options_take_arithmetic),
        cmocka_unit_test(untidy_text_means_the_same),
        cmocka_unit_test(errors_name_the_line_and_the_word),
        cmocka_unit_test(a_size_that_fails_gets_the_nearest_that_work),
        cmocka_unit_test(limits_are_stated_and_reachable),
        cmocka_unit_test(damaged_text_is_accepted_or_located),
        cmocka_unit_test(shipped_models_have_their_known_sizes),
        cmocka_unit_test(a_model_is_a_path_or_a_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
