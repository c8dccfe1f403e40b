/* cuDNN's family of algorithms. "cudnn:ENGINE" does the whole convolution in one engine, bias and
 * ReLU included; "cudnn:ENGINE+epilogue" is the unfused sequence, which leaves those two to a
 * kernel of ours. The tuner races them. In fp16, some engines also take in batch norm. */
#include "gpu/conv.h"
#include "gpu/cudnn_backend.h"
#include "gpu/kernels/conv_kernels.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define UNFUSED "+epilogue"

/* cuDNN's plain loops. Its filter gradient cannot split its sum, so just timing it takes seconds on
 * a large layer, and our direct kernel stands in for it. */
#define LOOPS_ENGINE 0
/* This one is off in the third digit on a 5x5 filter, and carries no note that says so. */
#define INEXACT_ENGINE 17

enum { BESIDE_CUBLAS = 6, LIKELY = 8, MOST_LIKELY = 12, LONG_SHOTS = 2, FALLBACKS = 8, FUSED = 3 };

/* The heuristic's first eight come within a few percent of an exhaustive search. Four more are
 * timed where that is quick, unless the convolution is too small for the choice to matter. A matrix
 * product needs fewer, since cuBLASLt has candidates for it too. */
static int likely_count(const wick_conv_desc *conv)
{
    if (wick_conv_is_matmul(conv))
        return BESIDE_CUBLAS;
    const double values = (double)(wick_shape_count(wick_conv_x_shape(conv)) +
                                   wick_shape_count(wick_conv_y_shape(conv)));
    const double rough_ms = fmax(wick_conv_flops(conv) / 6e11, values / 1.5e9);
    return rough_ms < 1e-3 ? LIKELY : (int)fmax(LIKELY, fmin(12 / rough_ms, MOST_LIKELY));
}

/* A graph is slow to build, so a pass's heuristics and plans all share one. */
typedef struct wick_cudnn_kept_graph {
    wick_text key;
    wick_cudnn_graph graph;
    struct wick_cudnn_kept_graph *next;
} kept_graph;

static wick_status graph_of(wick_gpu *gpu, const wick_conv_desc *conv,
                            const wick_cudnn_graph **graph)
{
    const wick_text key = wick_conv_key(conv);
    kept_graph *kept = gpu->cudnn_graphs;
    while (kept && strcmp(kept->key.text, key.text) != 0)
        kept = kept->next;
    if (!kept) {
        const wick_cudnn_target target = {gpu->cudnn, gpu->cudnn_properties, gpu->device.precision};
        kept_graph made = {.key = key, .next = gpu->cudnn_graphs};
        WICK_TRY(wick_cudnn_graph_create(&target, conv, &made.graph));
        kept = malloc(sizeof *kept);
        if (!kept) {
            wick_cudnn_close(&made.graph.scope);
            return wick_fail_allocation();
        }
        *kept = made;
        gpu->cudnn_graphs = kept;
    }
    *graph = &kept->graph;
    return WICK_OK;
}

void wick_cudnn_free_graphs(wick_gpu *gpu)
{
    while (gpu->cudnn_graphs) {
        kept_graph *first = gpu->cudnn_graphs;
        gpu->cudnn_graphs = first->next;
        wick_cudnn_close(&first->graph.scope);
        free(first);
    }
}

static long engine_number(const wick_text *name)
{
    return strtol(name->text + 1, NULL, 10);
}

/* On a large, wide convolution, the plain loops take longer than all their rivals together. */
static bool could_win(const wick_conv_desc *conv, const wick_text *engine)
{
    const bool narrow = wick_min(conv->channels, conv->out_channels) < 16 || conv->groups > 1;
    return engine_number(engine) != LOOPS_ENGINE || narrow || wick_gpu_loops_are_quick(conv);
}

static wick_conv_desc without_epilogue(wick_conv_desc conv)
{
    conv.epilogue.bias = false;
    conv.epilogue.activation = WICK_IDENTITY;
    return conv;
}

/* Sizes of scratch that differ enough to be worth a fallback each: 0, then each factor of 16. */
enum { SIZE_CLASSES = 17 };

static int size_class(int64_t bytes)
{
    int digits = 0;
    for (; bytes > 0; bytes /= 16)
        digits++;
    return digits;
}

/* Offers the first two engines in each class of scratch. Variants of one engine behave alike, so
 * the second must be another engine. */
static void offer_lean(wick_gpu *gpu, const wick_conv_desc *conv, const wick_cudnn_engines *engines,
                       const char *suffix, wick_gpu_offers *offers)
{
    int offered[SIZE_CLASSES] = {0};
    long first_engine[SIZE_CLASSES] = {0};
    int largest = SIZE_CLASSES;
    for (int i = 0; i < engines->count && offers->list->count < WICK_MAX_ALGORITHMS - 1; i++) {
        const wick_text name = wick_text_format("cudnn:%s%s", engines->names[i].text, suffix);
        const wick_gpu_algorithm *algorithm = NULL;
        if (wick_gpu_algorithm_get(gpu, conv, name.text, &algorithm) != WICK_OK)
            continue;
        const int size = size_class(algorithm->about.scratch_bytes);
        const long engine = engine_number(&engines->names[i]);
        if (i < LIKELY)
            largest = largest == SIZE_CLASSES ? size : (int)wick_max(largest, size);
        const bool needed =
            size == 0 && algorithm->about.deterministic && !offers->has_scratch_free;
        const bool enough = offered[size] >= 2 || (offered[size] && engine == first_engine[size]);
        if (!needed && (size > largest || enough))
            continue;
        first_engine[size] = engine;
        offered[size]++;
        offers->has_scratch_free |= needed;
        wick_algorithm_add(offers->list, name.text);
    }
}

static void drop_engine(wick_cudnn_engines *engines, long number)
{
    int kept = 0;
    for (int i = 0; i < engines->count; i++)
        if (engine_number(&engines->names[i]) != number)
            engines->names[kept++] = engines->names[i];
    engines->count = kept;
}

/* cuDNN reports a graph that it cannot run as an error; other families may still run it. */
static wick_status suggest(wick_gpu *gpu, const wick_conv_desc *conv, cudnnBackendHeurMode_t mode,
                           int most, wick_cudnn_engines *engines)
{
    const wick_cudnn_graph *graph = NULL;
    wick_status status = graph_of(gpu, conv, &graph);
    if (status == WICK_OK)
        status = wick_cudnn_suggest(graph, mode, most, engines);
    return status == WICK_NO_MEMORY ? status : WICK_OK;
}

static wick_status suggest_plain(wick_gpu *gpu, const wick_conv_desc *conv,
                                 cudnnBackendHeurMode_t mode, int most, wick_cudnn_engines *engines)
{
    WICK_TRY(suggest(gpu, conv, mode, most, engines));
    if (conv->pass == WICK_FILTER_GRADIENT)
        drop_engine(engines, LOOPS_ENGINE);
    if (conv->pass == WICK_FILTER_GRADIENT && conv->window.kernel.height > 3)
        drop_engine(engines, INEXACT_ENGINE);
    return WICK_OK;
}

/* `described` is what cuDNN is to do: the convolution, or all of it but the epilogue. */
static wick_status list_engines(wick_gpu *gpu, const wick_conv_desc *conv,
                                const wick_conv_desc *described, int likely,
                                wick_gpu_offers *offers)
{
    const char *suffix = described == conv ? "" : UNFUSED;
    const bool lean = offers->list->breadth != WICK_LIST_LIKELY;
    wick_cudnn_engines engines = {.count = 0};
    const int most = lean ? WICK_CUDNN_MOST_ENGINES - FALLBACKS : likely;
    WICK_TRY(suggest_plain(gpu, described, CUDNN_HEUR_MODE_A, most, &engines));
    /* Without tensor cores that heuristic often names few engines, and leaves out good ones. */
    if (engines.count == 0 || (engines.count < wick_min(LIKELY, most) && likely > LONG_SHOTS))
        WICK_TRY(suggest_plain(gpu, described, CUDNN_HEUR_MODE_FALLBACK, FALLBACKS, &engines));
    for (int i = 0; i < wick_min(engines.count, likely); i++)
        if (could_win(conv, &engines.names[i]))
            wick_algorithm_add(offers->list,
                               wick_text_format("cudnn:%s%s", engines.names[i].text, suffix).text);
    if (!lean || (*suffix && offers->has_scratch_free))
        return WICK_OK;
    offer_lean(gpu, conv, &engines, suffix, offers);
    if (offers->list->breadth != WICK_LIST_ALL || offers->has_scratch_free)
        return WICK_OK;
    engines.count = 0;
    WICK_TRY(suggest_plain(gpu, described, CUDNN_HEUR_MODE_FALLBACK, FALLBACKS, &engines));
    offer_lean(gpu, conv, &engines, suffix, offers);
    return WICK_OK;
}

/* What the precompiled engines can do. For anything else, cuDNN would compile a kernel. */
static bool fuses(const wick_conv_desc *conv)
{
    const wick_conv_prologue *in = &conv->prologue;
    const wick_conv_epilogue *out = &conv->epilogue;
    if (conv->types.x != WICK_FLOAT16 || conv->groups != 1 || conv->channels % 8 ||
        conv->out_channels % 8)
        return false;
    if (in->unpool || (in->norm && in->activation != WICK_RELU) || out->bias || out->residual ||
        out->accumulate || out->mask || out->pool || out->bias_gradient)
        return false;
    if (conv->pass == WICK_DATA_GRADIENT)
        return out->norm_sums && out->activation == WICK_RELU;
    return out->activation == WICK_IDENTITY;
}

/* The prologue works on a value each time a window reads it, and at nine times it no longer pays.
 * With little memory the unfused sequence stands in, so no lean engines are needed. */
static wick_status list_fused(wick_gpu *gpu, const wick_conv_desc *conv, wick_gpu_offers *offers)
{
    const wick_window *window = &conv->window;
    const int64_t cells = (int64_t)window->kernel.height * window->kernel.width;
    if (conv->prologue.norm && cells / window->stride.height / window->stride.width >= 9)
        return WICK_OK;
    wick_cudnn_engines engines = {.count = 0};
    WICK_TRY(suggest(gpu, conv, CUDNN_HEUR_MODE_A, FUSED, &engines));
    for (int i = 0; i < engines.count; i++)
        wick_algorithm_add(offers->list, wick_text_format("cudnn:%s", engines.names[i].text).text);
    return WICK_OK;
}

/* cuDNN's heuristic loads NVRTC to look at engines that compile, and unloads it again, which takes
 * milliseconds each time. If it is not on our library path, tuning is only slower. */
static void keep_nvrtc_loaded(void)
{
    dlopen(wick_text_format("libnvrtc.so.%zu", cudnnGetCudartVersion() / 1000).text, RTLD_LAZY);
}

static wick_status list(wick_gpu *gpu, const wick_conv_desc *conv, wick_gpu_offers *offers)
{
    const bool is_linear_layer = wick_conv_is_matmul(conv) && conv->height * conv->width == 1;
    if (is_linear_layer)
        return WICK_OK;
    keep_nvrtc_loaded();
    if (wick_conv_is_fused(conv))
        return list_fused(gpu, conv, offers);
    const bool relu = conv->epilogue.activation == WICK_RELU;
    const int before = offers->list->count;
    /* Where our depthwise kernels apply, cuDNN's seldom win, and some take long to time. */
    const bool outclassed = conv->groups > 1 && before > 0;
    const int fewest = outclassed ? LONG_SHOTS : LIKELY;
    /* A ReLU with no bias has only engines that compile at run time. */
    if (conv->epilogue.bias || !relu)
        WICK_TRY(list_engines(gpu, conv, conv, outclassed ? fewest : likely_count(conv), offers));
    if (!conv->epilogue.bias && !relu)
        return WICK_OK;
    const wick_conv_desc plain = without_epilogue(*conv);
    return list_engines(gpu, conv, &plain, offers->list->count > before ? LONG_SHOTS : fewest,
                        offers);
}

/* Where one of batch norm's vectors lies in the scratch. The engine's own part follows them. */
static int64_t vector_offset(const wick_conv_desc *conv, int id)
{
    const int64_t of_y = wick_min(id, WICK_CUDNN_FACTOR) - WICK_CUDNN_Y_SUMS;
    const int64_t of_x = wick_max(id - WICK_CUDNN_FACTOR, 0);
    return (of_y * conv->out_channels + of_x * conv->channels) * (int64_t)sizeof(float);
}

static int64_t vector_bytes(const wick_conv_desc *conv)
{
    return wick_conv_is_fused(conv)
               ? wick_round_up(vector_offset(conv, WICK_CUDNN_IDS), WICK_ALIGNMENT)
               : 0;
}

static wick_status prepare(wick_gpu *gpu, const char *variant, wick_gpu_algorithm *algorithm)
{
    wick_text engine = wick_text_format("%s", variant);
    char *unfused = strstr(engine.text, UNFUSED);
    if (unfused)
        *unfused = '\0';
    const wick_conv_desc described = unfused ? without_epilogue(algorithm->conv) : algorithm->conv;
    const wick_cudnn_graph *graph = NULL;
    WICK_TRY(graph_of(gpu, &described, &graph));
    wick_cudnn_plan *plan = malloc(sizeof *plan);
    const wick_status status =
        plan ? wick_cudnn_plan_create(graph, engine.text, plan) : wick_fail_allocation();
    if (status != WICK_OK) {
        free(plan);
        return status;
    }
    algorithm->plan = plan;
    algorithm->about.scratch_bytes = vector_bytes(&described) + plan->scratch_bytes;
    /* cuDNN notes nothing about the engines with batch norm, yet runs with them do not repeat. */
    algorithm->about.deterministic = plan->deterministic && !wick_conv_is_fused(&described);
    return WICK_OK;
}

static wick_status run(wick_gpu *gpu, const wick_gpu_algorithm *algorithm,
                       const wick_conv_buffers *operands, void *scratch)
{
    const bool unfused = strstr(algorithm->about.name, UNFUSED) != NULL;
    const wick_conv_desc *conv = &algorithm->conv;
    const wick_buffer *bias = conv->epilogue.bias ? &operands->at[WICK_SLOT_BIAS] : NULL;
    void *at[WICK_CUDNN_IDS] = {NULL};
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++)
        at[slot] = operands->at[slot].data;
    if (wick_conv_is_fused(conv)) {
        for (int id = WICK_CUDNN_Y_SUMS; id < WICK_CUDNN_IDS; id++)
            at[id] = (char *)scratch + vector_offset(conv, id);
        scratch = (char *)scratch + vector_bytes(conv);
    }
    if (conv->epilogue.norm_sums)
        at[WICK_CUDNN_RSTD] = (float *)at[WICK_SLOT_X_STATISTICS] + conv->channels;
    if (conv->prologue.norm)
        WICK_TRY(
            wick_gpu_norm_as_line(gpu, operands, at[WICK_CUDNN_FACTOR], at[WICK_CUDNN_OFFSET]));
    WICK_TRY(wick_cudnn_check(cudnnSetStream(gpu->cudnn, gpu->queue->stream), "choosing a stream"));
    WICK_TRY(wick_cudnn_plan_run(gpu->cudnn, algorithm->plan, at, scratch));
    if (conv->epilogue.statistics)
        return wick_gpu_finish_sums(gpu, conv, operands, at[WICK_CUDNN_Y_SUMS], 1);
    if (!unfused)
        return WICK_OK;
    return wick_gpu_epilogue(gpu, &operands->at[WICK_SLOT_Y], bias,
                             conv->epilogue.activation == WICK_RELU);
}

static void free_plan(void *plan)
{
    wick_cudnn_close(&((wick_cudnn_plan *)plan)->scope);
    free(plan);
}

const wick_gpu_family wick_gpu_cudnn = {"cudnn:", list, prepare, run, free_plan, fuses};

wick_status wick_cudnn_check_install(wick_gpu *gpu)
{
    const wick_type type = wick_precision_type(gpu->device.precision);
    const wick_conv_desc ordinary = {.batch = 8,
                                     .channels = 64,
                                     .height = 16,
                                     .width = 16,
                                     .out_channels = 64,
                                     .groups = 1,
                                     .window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}},
                                     .types = {type, type, type}};
    wick_cudnn_engines engines = {.count = 0};
    WICK_TRY(suggest(gpu, &ordinary, CUDNN_HEUR_MODE_FALLBACK, 1, &engines));
    if (engines.count > 0)
        return WICK_OK;
    return wick_fail(WICK_FAILED,
                     "cuDNN is incomplete, or too old for %s; install all of a recent one, with "
                     "its libcudnn_engines_* and libcudnn_heuristic",
                     gpu->device.description);
}
