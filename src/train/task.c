/* Finds a model's task, and does what is the same for every task. */
#include "train/task.h"

#include "autograd/backward.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAME_BYTES = 8 << 20 };

const wick_task *wick_task_of(const wick_model *model)
{
    static const wick_task *const tasks[WICK_TASK_COUNT] = {[WICK_CLASSIFY] = &wick_classify,
                                                            [WICK_MULTILABEL] = &wick_multilabel,
                                                            [WICK_REGRESS] = &wick_regress,
                                                            [WICK_SEGMENT] = &wick_segment};
    return tasks[model->recipe.task];
}

wick_shape wick_task_targets(const wick_model *model, wick_shape batch)
{
    const wick_target target = wick_target_of(model);
    if (target.has_masks)
        return wick_shape_images(batch.n, 1, batch.h, batch.w);
    return target.has_values ? wick_shape_matrix(batch.n, model->classes)
                             : wick_shape_vector(batch.n);
}

wick_tensor *wick_task_input(const wick_model *model, wick_graph *graph, const wick_tensor *images)
{
    if (!images)
        return NULL;
    return wick_graph_tensor(graph, WICK_INPUT, "labels",
                             wick_task_targets(model, images->buffer.shape), WICK_INT32);
}

/* Names that would not fit a saved file's header are refused now, not at the first save. */
static wick_status check_classes(const wick_dataset *set, int64_t classes)
{
    if (classes < set->classes)
        return wick_fail(WICK_BAD_INPUT,
                         "the data set has %" PRId64 " classes, and the model only %" PRId64,
                         set->classes, classes);
    size_t bytes = 0;
    for (int64_t i = 0; i < set->classes; i++)
        bytes += strlen(set->class_names[i]);
    if (classes > WICK_MAX_LABEL + 1 || bytes > MOST_NAME_BYTES)
        return wick_fail(WICK_BAD_INPUT,
                         "a run may have at most 2^20 classes, with %s of names in all",
                         wick_text_bytes(MOST_NAME_BYTES).text);
    return WICK_OK;
}

/* Logits beyond the set's classes are named by number. */
wick_status wick_name_outputs(wick_model *model, const wick_dataset *set, char ***names)
{
    enum { LONGEST = 32 };
    const int64_t count = model->classes;
    if (!wick_targets[set->task].is_class && count != set->classes)
        return wick_fail(WICK_BAD_INPUT, "the data set has %" PRId64 " %s; leave out --classes",
                         set->classes, wick_task_of(model)->outputs_name);
    WICK_TRY(check_classes(set, count));
    char **list = *names = (char **)malloc((size_t)count * (sizeof(char *) + LONGEST));
    if (!list)
        return wick_fail_allocation();
    memcpy((void *)list, (void *)set->class_names, (size_t)set->classes * sizeof(char *));
    const char *prefix = wick_classes_are_numbered(set->class_names, set->classes) ? "" : "unused ";
    for (int64_t i = set->classes; i < count; i++) {
        list[i] = (char *)(list + count) + i * LONGEST;
        snprintf(list[i], LONGEST, "%s%" PRId64, prefix, i);
    }
    return WICK_OK;
}

wick_tensor *wick_offset_outputs(wick_graph *graph, wick_loss_parts *parts)
{
    if (!parts->balanced)
        return parts->outputs;
    const wick_buffer like = parts->outputs->buffer;
    parts->constants = wick_graph_tensor(graph, WICK_STATE, "#offsets", like.shape, like.type);
    return WICK_APPLY(graph, &wick_op_add, NULL, parts->outputs, parts->constants);
}

int64_t wick_pair_result_bytes(const wick_model *model)
{
    return model->classes * (int64_t)sizeof(wick_pair_result);
}

void wick_pair_up(const wick_model *model, const float *outputs, const void *target, void *result)
{
    for (int64_t i = 0; i < model->classes; i++)
        ((wick_pair_result *)result)[i] =
            (wick_pair_result){wick_in_own_units(model, outputs, i), ((const float *)target)[i]};
}

/* ---- Scores ---- */

double wick_mean_of_first_sum(const wick_metrics *metrics)
{
    return metrics->sums[0] / (double)wick_max(metrics->count, 1);
}

wick_score wick_task_score(const wick_task *task, const wick_metrics *metrics)
{
    return (wick_score){metrics->count, metrics->loss / (double)wick_max(metrics->count, 1),
                        .metric = task->metric(metrics)};
}

bool wick_judges_by_balanced(const wick_model *model)
{
    return model->recipe.balance || wick_task_of(model)->measure;
}

bool wick_score_beats(const wick_model *model, wick_score score, wick_score best)
{
    const double gain = wick_judges_by_balanced(model) ? score.balanced - best.balanced
                                                       : score.metric - best.metric;
    return gain != 0 ? gain > 0 : score.loss < best.loss;
}

wick_status wick_task_figures(const wick_results *results, wick_figures *rows)
{
    const int64_t outputs = results->model->classes;
    memset(rows, 0, (size_t)outputs * sizeof *rows);
    for (int64_t i = 0; i < outputs; i++)
        WICK_TRY(wick_task_of(results->model)->measure(results, i, rows[i]));
    for (int figure = 0; figure < WICK_FIGURES; figure++) {
        double sum = 0;
        double terms = 0;
        for (int64_t i = 0; i < outputs; i++) {
            sum += isnan(rows[i][figure]) ? 0 : rows[i][figure];
            terms += !isnan(rows[i][figure]);
        }
        rows[outputs][figure] = wick_ratio(sum, terms);
    }
    return WICK_OK;
}

/* Warns of a score that is under a twentieth of the way from the baseline to a perfect 1. */
wick_text wick_figures_warning(const wick_results *results, wick_figures *rows)
{
    const wick_task *task = wick_task_of(results->model);
    const double baseline = task->baseline ? task->baseline(results, rows) : 0;
    if (rows[results->model->classes][0] < baseline + (1 - baseline) / 20)
        return wick_text_format(
            "this is hardly better than the same answer for every image, which scores %s; check "
            "the labels with \"wick data\", or train for longer, with another --lr, with --clip 1, "
            "or from --weights",
            wick_judged_text(task, true, (wick_score){.balanced = baseline}).text);
    return (wick_text){""};
}

wick_text wick_figure_text(const wick_figure *figure, double value)
{
    if (isnan(value))
        return (wick_text){"-"};
    if (figure->form == WICK_FRACTION)
        return wick_text_format("%.2f%%", 100 * value);
    return wick_text_format(figure->form == WICK_COUNT || fabs(value) >= 1000 ? "%.0f" : "%.4g",
                            value);
}

wick_text wick_judged_text(const wick_task *task, bool balanced, wick_score score)
{
    if (!balanced)
        return wick_figure_text(&task->metric_is, score.metric);
    return wick_text_format("%s %s", wick_figure_text(&task->balanced_is, score.balanced).text,
                            task->balanced_is.label);
}

wick_text wick_score_text(const wick_task *task, wick_score score, const double *means,
                          const char *separator)
{
    wick_text text =
        wick_text_format("loss %.4f%s%s %s", score.loss, separator, task->metric_is.label,
                         wick_figure_text(&task->metric_is, score.metric).text);
    for (const wick_figure *figure = task->figures; figure->key; figure++)
        if (figure->mean_key)
            wick_text_append(&text, "%s%s %s", separator, figure->mean_label,
                             wick_figure_text(figure, means[figure - task->figures]).text);
    return text;
}
