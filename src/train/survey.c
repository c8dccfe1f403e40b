#include "train/survey.h"

#include "layers/ops.h"
#include "plan/tuner.h"

static wick_status rank_algorithms(wick_runtime *runtime, wick_conv_survey *survey)
{
    WICK_TRY(wick_conv_find(runtime, &survey->conv, survey->algorithms, &survey->count));
    int64_t least = INT64_MAX;
    for (int i = 0; i < survey->count; i++)
        if (wick_algorithm_ok(&survey->algorithms[i]))
            least = wick_min(least, survey->algorithms[i].scratch_bytes);
    survey->fallback = wick_ladder_rung(survey->algorithms, survey->count, least, false);
    survey->chosen = wick_ladder_rung(survey->algorithms, survey->count,
                                      runtime->options.workspace_limit, false);
    if (!survey->chosen)
        return wick_fail(WICK_NO_MEMORY, "it needs %s of scratch, over the workspace limit",
                         wick_text_bytes(least).text);
    return WICK_OK;
}

static wick_status survey_pass(wick_runtime *runtime, const wick_graph *graph, const char *layer,
                               wick_conv_pass pass, wick_survey_visitor *visit, void *context)
{
    wick_conv_survey survey = {.layer = layer};
    for (int i = 0; i < graph->node_count; i++) {
        const wick_node *node = graph->nodes[i];
        if (strcmp(node->layer, layer) != 0 || !wick_conv_describe(node, &survey.conv) ||
            survey.conv.pass != pass)
            continue;
        const wick_status status = rank_algorithms(runtime, &survey);
        if (status != WICK_OK)
            return wick_fail(status, "%s, %s: %s", layer, wick_conv_pass_name(pass),
                             wick_last_error());
        visit(context, &survey);
    }
    return WICK_OK;
}

wick_status wick_survey(wick_runtime *runtime, const wick_step_spec *spec, bool linear_layers,
                        wick_survey_visitor *visit, void *context)
{
    wick_step step;
    WICK_TRY(wick_step_build(runtime, spec, &step));
    wick_status status = wick_graph_rewrite(step.graph, runtime->stages);
    for (int i = 0; i < step.graph->layer_count; i++) {
        const wick_layer_record *layer = step.graph->layers[i];
        if (!linear_layers && strcmp(layer->type, "linear") == 0)
            continue;
        for (wick_conv_pass pass = 0; pass <= WICK_FILTER_GRADIENT && status == WICK_OK; pass++)
            status = survey_pass(runtime, step.graph, layer->name, pass, visit, context);
    }
    wick_step_free(&step);
    return status;
}
