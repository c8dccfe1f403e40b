/* cuDNN plans for a described GPU as it does for a real one, so this much is tested without any.
 * In devices/, only the H100's description was read from a card; the rest are edited copies.
 *
 * Planning is slow, so each card is tried in its default precision, and 1x1 convolutions are left
 * to cuBLASLt. `cudnn_plans CARD` tries those too, and every precision, for one card. */
#include "gpu/card.h"
#include "gpu/conv.h"
#include "gpu/cudnn_backend.h"
#include "layers/ops.h"
#include "support/check.h"
#include "train/step.h"

#include <cJSON.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#if CUDNN_VERSION < 90800

int main(void)
{
    puts("skipped: planning without a GPU needs cuDNN 9.8");
    return SKIPPED;
}

#else

static wick_cudnn_scope scope;
static wick_descriptor h100;
static const char *named_card;

typedef struct {
    char text[2048];
} description;

static description read_description(const char *card)
{
    description json = {""};
    FILE *file = fopen(wick_text_format("tests/gpu/devices/%s.json", card).text, "r");
    assert_non_null(file);
    assert_true(fread(json.text, 1, sizeof json.text - 1, file) > 0);
    assert_int_equal(fclose(file), 0);
    return json;
}

static wick_descriptor properties_of(const char *card)
{
    const description json = read_description(card);
    wick_descriptor properties = wick_cudnn_create(&scope, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    wick_cudnn_set(&scope, properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                   (int64_t)strlen(json.text), json.text);
    return wick_cudnn_finalize(&scope, properties);
}

static const wick_conv_desc layer = {.batch = 32,
                                     .channels = 64,
                                     .height = 56,
                                     .width = 56,
                                     .out_channels = 128,
                                     .groups = 1,
                                     .window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}}};

static wick_cudnn_graph graph_on_h100(const wick_conv_desc *conv, wick_precision precision)
{
    const wick_cudnn_target target = {.properties = h100, .precision = precision};
    wick_cudnn_graph graph;
    assert_ok(wick_cudnn_graph_create(&target, conv, &graph));
    return graph;
}

static wick_cudnn_engines suggested(const wick_conv_desc *conv, wick_precision precision, int most)
{
    wick_cudnn_graph graph = graph_on_h100(conv, precision);
    wick_cudnn_engines engines = {.count = 0};
    assert_ok(wick_cudnn_suggest(&graph, CUDNN_HEUR_MODE_A, most, &engines));
    assert_in_range(engines.count, 1, most);
    assert_ok(wick_cudnn_close(&graph.scope));
    return engines;
}

/* On a graph of their own, as in a process that has only read their names. */
static void assert_suggestions_plan(const wick_conv_desc *conv, wick_precision precision, int most)
{
    const wick_cudnn_engines engines = suggested(conv, precision, most);
    wick_cudnn_graph graph = graph_on_h100(conv, precision);
    for (int i = 0; i < engines.count; i++) {
        wick_cudnn_plan plan;
        assert_ok(wick_cudnn_plan_create(&graph, engines.names[i].text, &plan));
        assert_true(plan.scratch_bytes >= 0);
        assert_ok(wick_cudnn_close(&plan.scope));
    }
    assert_ok(wick_cudnn_close(&graph.scope));
}

static void each_name_makes_a_plan(void **state)
{
    wick_conv_desc convs[] = {layer, layer, layer, layer, layer};
    convs[1].epilogue.bias = true;
    convs[1].epilogue.activation = WICK_RELU;
    convs[2].pass = convs[3].pass = WICK_DATA_GRADIENT;
    convs[3].epilogue.accumulate = true;
    convs[4].pass = WICK_FILTER_GRADIENT;
    for (wick_precision precision = WICK_FP32; precision <= WICK_FP16; precision++)
        for (int i = 0; i < WICK_LENGTH(convs); i++) {
            convs[i].types.x = convs[i].types.filter = convs[i].types.y =
                wick_precision_type(precision);
            assert_suggestions_plan(&convs[i], precision, 4);
        }
}

/* The suggestions leave out what compiles at run time, so these must match precompiled engines. */
static void batch_norm_fuses_in_fp16(void **state)
{
    const wick_conv_prologue normalises = {.norm = true, .activation = WICK_RELU};
    wick_conv_desc convs[] = {layer, layer, layer, layer};
    convs[0].epilogue.statistics = true;
    convs[1].prologue = convs[2].prologue = normalises;
    convs[2].pass = WICK_FILTER_GRADIENT;
    convs[3].pass = WICK_DATA_GRADIENT;
    convs[3].epilogue = (wick_conv_epilogue){.activation = WICK_RELU, .norm_sums = true};
    for (int i = 0; i < WICK_LENGTH(convs); i++) {
        convs[i].types.x = convs[i].types.filter = convs[i].types.y = WICK_FLOAT16;
        assert_true(wick_gpu_cudnn.fuses(&convs[i]));
        assert_suggestions_plan(&convs[i], WICK_FP16, 1);
    }
}

/* The two precisions describe the same graph to cuDNN, whose favourite uses the tensor cores. */
static void fp32_never_means_tf32(void **state)
{
    const wick_cudnn_engines fast = suggested(&layer, WICK_TF32, 1);
    const wick_cudnn_engines strict = suggested(&layer, WICK_FP32, WICK_CUDNN_MOST_ENGINES);
    for (int i = 0; i < strict.count; i++)
        assert_string_not_equal(strict.names[i].text, fast.names[0].text);
}

/* Where too many of the heuristic's first results are refused, it must be asked for more. */
static void a_few_suggestions_are_the_first_of_many(void **state)
{
    wick_conv_desc conv = layer;
    for (wick_precision precision = WICK_FP32; precision <= WICK_FP16; precision++)
        for (conv.pass = WICK_FORWARD; conv.pass <= WICK_FILTER_GRADIENT; conv.pass++) {
            conv.types.x = conv.types.filter = conv.types.y = wick_precision_type(precision);
            const wick_cudnn_engines many = suggested(&conv, precision, WICK_CUDNN_MOST_ENGINES);
            for (int most = 1; most <= 27; most *= 3) {
                const wick_cudnn_engines few = suggested(&conv, precision, most);
                assert_int_equal(few.count, wick_min(most, many.count));
                for (int i = 0; i < few.count; i++)
                    assert_string_equal(few.names[i].text, many.names[i].text);
            }
        }
}

static void a_bad_name_is_an_error(void **state)
{
    wick_cudnn_graph graph = graph_on_h100(&layer, WICK_FP32);
    const char *const names[] = {"", "x1", "e", "e1-", "e1-2", "e1-2=", "e1,2=3", "e99999"};
    for (int i = 0; i < WICK_LENGTH(names); i++) {
        wick_cudnn_plan plan;
        assert_int_not_equal(wick_cudnn_plan_create(&graph, names[i], &plan), WICK_OK);
        assert_int_equal(plan.scope.count, 0);
    }
    assert_ok(wick_cudnn_close(&graph.scope));
}

/* ---- Every shipped model, on every card ---- */

static int number_in(const cJSON *json, const char *key)
{
    return (int)cJSON_GetNumberValue(cJSON_GetObjectItem(json, key));
}

/* False if the card lacks the precision. With no GPU, cuBLASLt offers nothing. */
static bool describe_gpu(const char *name, wick_precision precision, wick_gpu *gpu)
{
    cJSON *json = cJSON_Parse(read_description(name).text);
    *gpu = (wick_gpu){.capability = number_in(json, "deviceVer") / 10,
                      .processors = number_in(json, "multiProcessorCount"),
                      .shared_bytes = number_in(json, "maxSharedMemoryPerBlockOptin"),
                      .cudnn_properties = properties_of(name),
                      .device.precision = precision};
    wick_device *device = &gpu->device;
    (void)snprintf(device->description, sizeof device->description, "%s",
                   cJSON_GetStringValue(cJSON_GetObjectItem(json, "deviceName")));
    cJSON_Delete(json);
    assert_int_equal(scope.status, WICK_OK);
    wick_gpu_conv_functions(device);
    const wick_card card = {device->description, gpu->capability};
    return wick_card_settle_precision(&card, &device->precision) == WICK_OK;
}

static bool has_a_fast_algorithm(wick_device *device, const wick_conv_desc *conv)
{
    wick_algorithm_list list = {.breadth = WICK_LIST_LIKELY};
    assert_ok(device->conv_list(device, conv, &list));
    for (int i = 0; i < list.count; i++)
        if (strcmp(list.algorithms[i].name, "direct") != 0 &&
            device->conv_prepare(device, conv, &list.algorithms[i]) == WICK_OK)
            return true;
    return false;
}

/* The passes planned so far. Models have many in common. */
typedef struct {
    uint64_t hashes[4096];
    int count;
} pass_set;

static bool add_new(pass_set *set, const wick_conv_desc *conv)
{
    const uint64_t hash = wick_hash(wick_conv_key(conv).text);
    for (int i = 0; i < set->count; i++)
        if (set->hashes[i] == hash)
            return false;
    assert_true(set->count < WICK_LENGTH(set->hashes));
    set->hashes[set->count++] = hash;
    return true;
}

enum { BATCH = 32 };
#define LARGE_FLOPS 1e8

static void plan_model(wick_device *device, const char *name, pass_set *planned)
{
    const wick_runtime sizing = {.options.precision = device->precision};
    wick_model *model = NULL;
    assert_ok(wick_model_shipped(name, &model));
    const wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, BATCH);
    wick_step step;
    assert_ok(wick_step_build(&sizing, &spec, &step));
    assert_ok(wick_graph_rewrite(step.graph, WICK_ALL_STAGES));
    for (int i = 0; i < step.graph->node_count; i++) {
        wick_conv_desc conv;
        if (!wick_conv_describe(step.graph->nodes[i], &conv))
            continue;
        const bool for_cublas =
            wick_conv_is_matmul(&conv) && (!named_card || conv.height * conv.width == 1);
        if (!for_cublas && wick_conv_flops(&conv) >= LARGE_FLOPS && add_new(planned, &conv) &&
            !has_a_fast_algorithm(device, &conv))
            fail_msg("%s on %s in %s: only direct takes %s", name, device->description,
                     wick_precision_name(device->precision), wick_conv_key(&conv).text);
    }
    wick_step_free(&step);
    wick_model_free(model);
}

static void plan_shipped_models(const char *card, wick_precision precision)
{
    wick_gpu gpu;
    if (!describe_gpu(card, precision, &gpu))
        return;
    assert_ok(wick_cudnn_check_install(&gpu));
    pass_set planned = {.count = 0};
    for (int i = 0; wick_shipped_model(i).text[0]; i++)
        plan_model(&gpu.device, wick_shipped_model(i).text, &planned);
    assert_true(planned.count > 100);
    print_message("%s in %s: %d passes\n", card, wick_precision_name(gpu.device.precision),
                  planned.count);
    wick_gpu_conv_free(&gpu);
}

static void no_large_pass_is_left_with_direct(void **state)
{
    static const char *const cards[] = {"1650", "t4",   "a100", "3060",
                                        "4090", "h100", "b200", "5090"};
    for (int i = 0; !named_card && i < WICK_LENGTH(cards); i++)
        plan_shipped_models(cards[i], WICK_FASTEST);
    for (wick_precision precision = WICK_FP32; named_card && precision <= WICK_FP16; precision++)
        plan_shipped_models(named_card, precision);
}

/* For this shortcut of ResNet-50's, the usual heuristic names one engine at most. */
static void the_fallback_heuristic_adds_filter_gradients(void **state)
{
    const wick_conv_desc shortcut = {.pass = WICK_FILTER_GRADIENT,
                                     .batch = BATCH,
                                     .channels = 256,
                                     .height = 56,
                                     .width = 56,
                                     .out_channels = 512,
                                     .groups = 1,
                                     .window = {{1, 1}, {2, 2}, {0, 0}, {1, 1}}};
    wick_gpu gpu;
    assert_true(describe_gpu("h100", WICK_FP32, &gpu));
    wick_algorithm_list list = {.breadth = WICK_LIST_LIKELY};
    assert_ok(gpu.device.conv_list(&gpu.device, &shortcut, &list));
    assert_true(list.count >= 3);
    wick_gpu_conv_free(&gpu);
}

static void a_matrix_product_gets_six_engines(void **state)
{
    wick_conv_desc product = layer;
    product.window = (wick_window){{1, 1}, {1, 1}, {0, 0}, {1, 1}};
    product.types.x = product.types.filter = product.types.y = WICK_BFLOAT16;
    wick_gpu gpu;
    assert_true(describe_gpu("h100", WICK_BF16, &gpu));
    wick_algorithm_list list = {.breadth = WICK_LIST_LIKELY};
    wick_gpu_offers offers = {.list = &list};
    assert_ok(wick_gpu_cudnn.list(&gpu, &product, &offers));
    assert_int_equal(list.count, 6);
    wick_gpu_conv_free(&gpu);
}

/* Here the usual heuristic names enough likely engines, but each needs a gigabyte of scratch. */
static void a_matrix_product_gets_fallbacks_when_memory_is_short(void **state)
{
    wick_conv_desc product = layer;
    product.pass = WICK_DATA_GRADIENT;
    product.batch = product.out_channels = 256;
    product.window = (wick_window){{1, 1}, {1, 1}, {0, 0}, {1, 1}};
    wick_gpu gpu;
    assert_true(describe_gpu("4090", WICK_FP32, &gpu));
    wick_algorithm_list list = {.breadth = WICK_LIST_LEAN};
    wick_gpu_offers offers = {.list = &list};
    assert_ok(wick_gpu_cudnn.list(&gpu, &product, &offers));
    assert_true(offers.has_scratch_free);
    wick_gpu_conv_free(&gpu);
}

/* Timing cuDNN's plain loops would double the time that VGG takes to start in fp32. */
static void plain_loops_wait_until_memory_is_short(void **state)
{
    wick_conv_desc large = layer;
    large.pass = WICK_DATA_GRADIENT;
    large.batch = 64;
    large.height = large.width = 112;
    wick_gpu gpu;
    assert_true(describe_gpu("h100", WICK_FP32, &gpu));
    wick_algorithm_list likely = {.breadth = WICK_LIST_LIKELY};
    wick_algorithm_list all = {.breadth = WICK_LIST_ALL};
    assert_ok(gpu.device.conv_list(&gpu.device, &large, &likely));
    assert_ok(gpu.device.conv_list(&gpu.device, &large, &all));
    assert_null(wick_algorithm_find(&likely, "cudnn:e0"));
    assert_non_null(wick_algorithm_find(&all, "cudnn:e0"));
    wick_gpu_conv_free(&gpu);
}

/* The algorithms outnumber the hash table's chains, so some must collide. */
static void each_algorithm_is_prepared_once_and_found_again(void **state)
{
    wick_gpu gpu;
    assert_true(describe_gpu("h100", WICK_FP32, &gpu));
    static const wick_gpu_algorithm *prepared[2 * WICK_GPU_CHAINS];
    for (int round = 0; round < 2; round++)
        for (int i = 0; i < WICK_LENGTH(prepared); i++) {
            wick_conv_desc conv = layer;
            conv.batch = i + 1;
            const wick_gpu_algorithm *found = NULL;
            assert_ok(wick_gpu_algorithm_get(&gpu, &conv, "direct", &found));
            assert_int_equal(found->conv.batch, conv.batch);
            assert_true(round == 0 || found == prepared[i]);
            prepared[i] = found;
        }
    /* So many names that some fall in the chain of the one that is ready. */
    const wick_gpu_algorithm *found = NULL;
    for (int i = 0; i < 8 * WICK_GPU_CHAINS; i++)
        assert_fails(wick_gpu_algorithm_get(&gpu, &layer, wick_text_format("x%d", i).text, &found),
                     WICK_BAD_INPUT, "has no algorithm");
    wick_gpu_conv_free(&gpu);
}

static void nvrtc_stays_loaded_between_queries(void **state)
{
    wick_gpu gpu;
    assert_true(describe_gpu("h100", WICK_FP32, &gpu));
    assert_true(has_a_fast_algorithm(&gpu.device, &layer));
    wick_gpu_conv_free(&gpu);
    const wick_text name = wick_text_format("libnvrtc.so.%d", CUDART_VERSION / 1000);
    const bool loaded = dlopen(name.text, RTLD_LAZY | RTLD_NOLOAD);
    const bool installed = dlopen(name.text, RTLD_LAZY);
    assert_int_equal(loaded, installed);
}

int main(int count, char **arguments)
{
    /* With a real Hopper card in sight, cuDNN 9.14 crashes as it plans for a described B200. */
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    named_card = count > 1 ? arguments[1] : NULL;
    h100 = properties_of("h100");
    if (scope.status != WICK_OK) {
        printf("skipped: this cuDNN cannot read the GPU's description: %s\n", wick_last_error());
        return SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_name_makes_a_plan),
        cmocka_unit_test(batch_norm_fuses_in_fp16),
        cmocka_unit_test(fp32_never_means_tf32),
        cmocka_unit_test(a_few_suggestions_are_the_first_of_many),
        cmocka_unit_test(a_bad_name_is_an_error),
        cmocka_unit_test(each_algorithm_is_prepared_once_and_found_again),
        cmocka_unit_test(nvrtc_stays_loaded_between_queries),
        cmocka_unit_test(the_fallback_heuristic_adds_filter_gradients),
        cmocka_unit_test(a_matrix_product_gets_six_engines),
        cmocka_unit_test(a_matrix_product_gets_fallbacks_when_memory_is_short),
        cmocka_unit_test(plain_loops_wait_until_memory_is_short),
        cmocka_unit_test(no_large_pass_is_left_with_direct)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return wick_cudnn_close(&scope) == WICK_OK ? failed : 1;
}

#endif
