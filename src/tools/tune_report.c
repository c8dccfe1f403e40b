/* The tune report: builds the step, and has the tuner rank the algorithms of each pass in it. */
#include "tools/tune_report.h"

#include "layers/ops.h"
#include "runtime/tuner.h"
#include "tensor/text.h"

#include <stdlib.h>

/* The choices come from the tuner, since a deterministic step does not go by the timings. */
static wick_status rank_algorithms(wick_runtime *runtime, wick_tuned_pass *tuned)
{
    const int64_t limit = runtime->options.workspace_limit;
    WICK_TRY(wick_tuner_rank_all(runtime, &tuned->conv, &tuned->ranked));
    int64_t least = INT64_MAX;
    for (int i = 0; i < tuned->ranked.count; i++)
        if (wick_algorithm_ok(&tuned->ranked.algorithms[i]))
            least = wick_min(least, tuned->ranked.algorithms[i].scratch_bytes);
    if (least > limit)
        return wick_fail(WICK_NO_MEMORY, "it needs %s of scratch, over the workspace limit",
                         wick_text_bytes(least).text);
    WICK_TRY(wick_tuner_choose(runtime, &tuned->conv, NULL, least, &tuned->fallback));
    return wick_tuner_choose(runtime, &tuned->conv, NULL, limit, &tuned->chosen);
}

static wick_status report_node(wick_runtime *runtime, const wick_node *node,
                               wick_tune_report_visitor *visit, void *context)
{
    wick_tuned_pass tuned = {.node = node};
    wick_conv_describe(node, &tuned.conv);
    const wick_status status = rank_algorithms(runtime, &tuned);
    if (status != WICK_OK)
        return wick_fail(status, "%s, %s: %s", node->layer, wick_conv_pass_name(tuned.conv.pass),
                         wick_last_error());
    visit(context, &tuned);
    return WICK_OK;
}

typedef struct {
    int layer, pass, node;
} entry;

static int by_layer_and_pass(const void *a, const void *b)
{
    const entry *first = a;
    const entry *second = b;
    if (first->layer != second->layer)
        return first->layer - second->layer;
    return first->pass != second->pass ? first->pass - second->pass : first->node - second->node;
}

static wick_status report_graph(wick_runtime *runtime, wick_graph *graph, bool linear_layers,
                                wick_tune_report_visitor *visit, void *context)
{
    wick_node_list unfused;
    WICK_TRY(wick_graph_rewrite(graph, runtime->stages));
    WICK_TRY(wick_tuner_fuse_passes(runtime, graph, NULL, &unfused));
    entry *entries = wick_graph_allocate(graph, NULL, (size_t)graph->node_count * sizeof *entries);
    if (!entries)
        return wick_graph_status(graph);
    int count = 0;
    for (int i = 0; i < graph->node_count; i++) {
        wick_conv_desc conv;
        if (!wick_conv_describe(graph->nodes[i], &conv))
            continue;
        const int layer = wick_names_find(&graph->layer_names, graph->nodes[i]->layer);
        if (linear_layers || strcmp(graph->layers[layer]->type, "linear") != 0)
            entries[count++] = (entry){layer, (int)conv.pass, i};
    }
    /* The graph has the gradients last, and in reverse. */
    qsort(entries, (size_t)count, sizeof *entries, by_layer_and_pass);
    for (int i = 0; i < count; i++)
        WICK_TRY(report_node(runtime, graph->nodes[entries[i].node], visit, context));
    if (count == 0)
        wick_runtime_notice(runtime, "the model has no convolution%s",
                            linear_layers ? "" : "; --linear lists the linear layers");
    return WICK_OK;
}

wick_status wick_tune_report(wick_runtime *runtime, const wick_step_spec *spec, bool linear_layers,
                             wick_tune_report_visitor *visit, void *context)
{
    wick_step step;
    WICK_TRY(wick_step_build(runtime, spec, &step));
    const wick_status status = report_graph(runtime, step.graph, linear_layers, visit, context);
    wick_step_free(&step);
    return status;
}
