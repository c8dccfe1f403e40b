/* An inspection as text: a listing of formulas, a Graphviz graph, or an HTML page. */
#include "layers/ops.h"
#include "ops/pointwise.h"
#include "report/inspect.h"
#include "report/svg.h"
#include "tensor/text.h"

#include <inttypes.h>
#include <string.h>

const char *const wick_category_names[WICK_CATEGORY_COUNT] = {"forward", "recomputed", "backward",
                                                              "update", "scratch"};
/* Distinct under the common forms of colour blindness, and light enough to write on. */
const char *const wick_category_colors[WICK_CATEGORY_COUNT] = {"#8ecbf0", "#f0e442", "#f2a273",
                                                               "#7fcfb5", "#aaaaaa"};

wick_category wick_instruction_category(const wick_instruction *instruction)
{
    static const wick_category categories[] = {WICK_CATEGORY_FORWARD, WICK_CATEGORY_BACKWARD,
                                               WICK_CATEGORY_UPDATE};
    return instruction->recomputed ? WICK_CATEGORY_RECOMPUTED
                                   : categories[instruction->node->phase];
}

/* The pass, between its prologue and its epilogue. */
static wick_text pass_label(const wick_node *node, const wick_conv_desc *conv)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    const char *const parts[] = {conv->prologue.unpool ? "unpool" : "",
                                 conv->prologue.norm_gradient ? "batchnorm_backward" : "",
                                 conv->prologue.norm ? "batchnorm" : "",
                                 wick_activation_name(conv->prologue.activation),
                                 node->op->name,
                                 e->residual || e->accumulate ? "add" : "",
                                 e->mask ? "mask" : wick_activation_name(e->activation),
                                 e->pool ? "maxpool" : "",
                                 e->statistics ? "statistics" : "",
                                 e->norm_sums ? "batchnorm_sums" : "",
                                 e->bias_gradient ? "bias_gradient" : ""};
    wick_text label = {""};
    for (int i = 0; i < WICK_LENGTH(parts); i++)
        if (*parts[i])
            wick_text_append(&label, "%s%s", *label.text ? "+" : "", parts[i]);
    return label;
}

wick_text wick_node_label(const wick_node *node)
{
    wick_conv_desc conv;
    if (wick_conv_describe(node, &conv))
        return pass_label(node, &conv);
    const bool adds =
        (node->op == &wick_op_batchnorm && node->inputs[WICK_NORM_RESIDUAL]) ||
        (strcmp(node->op->name, "pointwise") == 0 && node->inputs[WICK_POINTWISE_ADDEND]) ||
        (node->op == &wick_op_batchnorm_backward && node->inputs[WICK_NORM_ADDEND]) ||
        (node->op == &wick_op_mul && node->inputs[WICK_MUL_ADDEND]);
    const char *activation = wick_activation_name(wick_node_activation(node));
    if (node->op == &wick_op_activation || node->op == &wick_op_activation_backward)
        return wick_text_format("%s", wick_node_name(node));
    return wick_text_format("%s%s%s%s", node->op->name, adds ? "+add" : "", *activation ? "+" : "",
                            activation);
}

/* An update may have hundreds of operands, so a long list is cut short. */
static wick_text list_operands(wick_tensor **slots, int count)
{
    enum { LONG_LIST = 64 };
    wick_text list = {""};
    int left_out = 0;
    WICK_FOR_SLOTS(tensor, slots, count)
    {
        const char *comma = *list.text ? ", " : "";
        if (strlen(list.text) > LONG_LIST)
            left_out++;
        else if (tensor->role == WICK_COMPUTED)
            wick_text_append(&list, "%st%d", comma, tensor->id);
        else
            wick_text_append(&list, "%s%s", comma, tensor->name);
    }
    if (left_out)
        wick_text_append(&list, " and %d more", left_out);
    return list;
}

wick_text wick_instruction_formula(const wick_instruction *instruction)
{
    const wick_node *node = instruction->node;
    wick_text formula = list_operands(node->outputs, node->output_slots);
    wick_text_append(&formula, "%s%s(%s)", *formula.text ? " = " : "", wick_node_label(node).text,
                     list_operands(node->inputs, node->input_slots).text);
    if (node->outputs[0] && node->phase != WICK_PHASE_UPDATE)
        wick_text_append(&formula, "  %s", wick_text_shape(node->outputs[0]->buffer.shape).text);
    const wick_slice slice = instruction->slice;
    if (slice.batch)
        wick_text_append(&formula, "  samples %" PRId64 " to %" PRId64, slice.first,
                         slice.first + slice.samples - 1);
    if (*instruction->algorithm.name)
        wick_text_append(&formula, "  by %s", instruction->algorithm.name);
    if (instruction->algorithm.scratch_bytes)
        wick_text_append(&formula, " with %s",
                         wick_text_bytes(instruction->algorithm.scratch_bytes).text);
    return formula;
}

wick_text wick_memory_summary(const wick_inspection *inspection)
{
    const wick_plan *plan = &inspection->views[WICK_VIEW_FINAL].plan;
    int recomputed = 0;
    int sliced = 0;
    for (int t = 0; t < plan->instruction_count; t++) {
        recomputed += plan->instructions[t].recomputed;
        sliced += plan->instructions[t].slice.batch > 0;
    }
    wick_text summary = wick_text_format(
        "%s is planned: %s of variables and an arena of %s.\n"
        "Tensors hold at most %s at once. The step has %d ops, and %d of them recompute.",
        wick_text_bytes(inspection->planned_bytes).text,
        wick_text_bytes(inspection->state_bytes).text, wick_text_bytes(plan->arena_bytes).text,
        wick_text_bytes(plan->peak_bytes).text, plan->instruction_count, recomputed);
    if (sliced)
        wick_text_append(&summary, "\n%d of the ops run on a slice of the batch.", sliced);
    return summary;
}

void wick_view_write_dot(FILE *to, const wick_view *view)
{
    fputs("digraph step {\n  node [shape=box, style=filled];\n", to);
    for (int t = 0; t < view->plan.instruction_count; t++) {
        const wick_instruction *instruction = &view->plan.instructions[t];
        fprintf(to, "  op%d [label=\"%s\\n", t, wick_node_label(instruction->node).text);
        wick_xml_write_text(to, instruction->node->layer); /* Graphviz reads its entities too */
        fprintf(to, "\", fillcolor=\"%s\"];\n",
                wick_category_colors[wick_instruction_category(instruction)]);
    }
    for (const wick_edge *edge = view->edges; edge < view->edges + view->edge_count; edge++)
        fprintf(to, "  op%d -> op%d [label=\" %s\"];\n", edge->from, edge->to,
                wick_text_shape(edge->tensor->buffer.shape).text);
    fputs("}\n", to);
}

/* ---- One HTML page, which needs no other file and no script ---- */

static const char style[] =
    "body{font:15px/1.45 sans-serif;color:#222;background:#fff;max-width:1200px;margin:2em auto;"
    "padding:0 1em}h1{overflow-wrap:anywhere}details{overflow-x:auto}"
    "summary{cursor:pointer;margin:.8em 0}.map svg{width:100%;height:auto}"
    ".blocks rect:hover,g:hover>title+rect{stroke:#000;stroke-width:2}"
    "table{border-collapse:collapse;font-size:13px}tr:last-child{font-weight:bold}"
    "td,th{padding:3px 9px;border-bottom:1px solid #e4e4e4;text-align:left;white-space:nowrap}"
    "tr>:nth-child(n+4){text-align:right}";

static const char *const captions[WICK_VIEW_COUNT] = {
    "the layers as ops", "with the gradients and the update appended", "after the rewrite rules",
    "as it runs, with early updates, algorithms and any recomputation"};

static void write_row(FILE *to, const wick_layer_cost *row)
{
    fputs("<tr><td>", to);
    wick_xml_write_text(to, row->name);
    fprintf(to, "<td>%s<td>%s<td>%" PRId64 "<td>%.3f<td>%s\n", row->type,
            row->shape.rank ? wick_text_shape(row->shape).text : "", row->parameters,
            row->flops / 1e6, wick_text_bytes(row->kept_bytes).text);
}

wick_status wick_inspection_write_html(FILE *to, const wick_inspection *inspection)
{
    fputs("<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>"
          "<meta name='viewport' content='width=device-width'>\n<title>",
          to);
    wick_xml_write_text(to, inspection->title.text);
    fprintf(to, "</title>\n<style>%s</style>\n<h1>", style);
    wick_xml_write_text(to, inspection->title.text);
    fprintf(to, "</h1>\n<p>%s%s Hover over a block or an op for its name.</p>\n<div class='map'>",
            wick_memory_summary(inspection).text,
            inspection->fit.fits ? "" : " <b>It does not fit in the limit.</b>");
    wick_memory_map_write_svg(to, inspection);
    fprintf(to,
            "</div>\n<details><summary><b>layers</b>, %d in all</summary><table>\n"
            "<tr><th>layer<th>type<th>shape<th>parameters<th>MFLOP<th>kept for backward\n",
            inspection->layer_count - 1);
    for (int i = 0; i < inspection->layer_count; i++)
        write_row(to, &inspection->layers[i]);
    write_row(to, &inspection->total);
    fputs("</table></details>\n", to);
    for (int i = 0; i < WICK_VIEW_COUNT; i++) {
        fprintf(to, "<details%s><summary><b>%s</b>: %d ops, %s</summary>\n",
                i == WICK_VIEW_FINAL ? " open" : "", wick_view_names[i],
                inspection->views[i].plan.instruction_count, captions[i]);
        WICK_TRY(wick_view_write_svg(to, &inspection->views[i]));
        fputs("</details>\n", to);
    }
    fputs("</html>\n", to);
    return WICK_OK;
}
