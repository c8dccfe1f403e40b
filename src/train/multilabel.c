/* Multi-label classification: any number of tags for each image, learned by binary cross-entropy.
 * Targets are (N, tags) zeros and ones, and outputs are logits. A tag is predicted if its logit is
 * above 0. The best epoch has the highest mean average precision. */
#include "train/multilabel.h"

#include "layers/losses.h"
#include "train/classify.h"

#include <stdlib.h>

static wick_tensor *binary_cross_entropy(wick_graph *graph, wick_loss_parts *parts)
{
    return wick_pointwise_loss(graph, WICK_BINARY_CROSS_ENTROPY, wick_offset_outputs(graph, parts),
                               parts->targets, NULL, parts->smoothing);
}

/* Logit adjustment, as in classify.c: the network learns each tag as if half of the images had it.
 */
static void log_odds(const wick_model *model, const wick_split *split, float smoothing,
                     float *offsets)
{
    for (int64_t tag = 0; tag < model->classes; tag++) {
        const double share = wick_split_column(split, tag).mean;
        const double smoothed = share + smoothing * (0.5 - share);
        offsets[tag] = share > 0 && share < 1 ? (float)log(smoothed / (1 - smoothed)) : 0;
    }
}

static double micro_f1(const wick_metrics *metrics)
{
    return 2 * metrics->sums[0] / fmax(metrics->sums[1], 1);
}

wick_status wick_tag_curve(const wick_results *results, int64_t tag, wick_precision_recall *curve)
{
    const int64_t count = results->count;
    *curve = (wick_precision_recall){.recall = malloc(2 * (size_t)count * sizeof(double))};
    wick_ranked_class *ranked = curve->recall ? malloc((size_t)count * sizeof *ranked) : NULL;
    if (!ranked)
        return wick_fail_allocation();
    curve->precision = curve->recall + count;
    double positives = 0;
    for (int64_t i = 0; i < count; i++) {
        const wick_pair_result pair = wick_pair_at(results, i, tag);
        ranked[i] = (wick_ranked_class){.label = pair.target > 0, .logit = pair.output};
        positives += ranked[i].label;
    }
    qsort(ranked, (size_t)count, sizeof *ranked, wick_likeliest_first);
    double found = 0;
    for (int64_t i = 0; i < count; i++) {
        found += ranked[i].label;
        if (i + 1 < count && ranked[i + 1].logit == ranked[i].logit)
            continue;
        curve->recall[curve->count] = wick_ratio(found, positives);
        curve->precision[curve->count++] = found / (double)(i + 1);
    }
    free(ranked);
    return WICK_OK;
}

enum { AVERAGE_PRECISION, F1, RECALL, PRECISION, IMAGES };

/* Average precision is scikit-learn's: each threshold's precision, times the recall that it adds.
 */
static wick_status measure_tag(const wick_results *results, int64_t tag, double *figures)
{
    wick_class_counts counts = {0};
    for (int64_t i = 0; i < results->count; i++) {
        const wick_pair_result pair = wick_pair_at(results, i, tag);
        counts.count += pair.target > 0;
        counts.predicted += pair.output > 0;
        counts.correct += pair.target > 0 && pair.output > 0;
    }
    figures[F1] = wick_f1(&counts);
    figures[RECALL] = wick_recall(&counts);
    figures[PRECISION] = wick_precision_of(&counts);
    figures[IMAGES] = (double)counts.count;
    wick_precision_recall curve;
    const wick_status status = wick_tag_curve(results, tag, &curve);
    for (int64_t i = 0; i < curve.count; i++)
        figures[AVERAGE_PRECISION] +=
            curve.precision[i] * (curve.recall[i] - (i ? curve.recall[i - 1] : 0));
    free(curve.recall);
    return status;
}

/* With all images tied, a tag's average precision is the fraction that have it. */
static double mean_prevalence(const wick_results *results, wick_figures *rows)
{
    double images = 0;
    double tags = 0;
    for (int64_t tag = 0; tag < results->model->classes; tag++) {
        images += rows[tag][IMAGES];
        tags += rows[tag][IMAGES] > 0;
    }
    return wick_ratio(images, tags * (double)results->count);
}

static void rank_tags(const wick_model *model, const float *logits, void *answer)
{
    wick_ranked_class *ranked = answer;
    for (int32_t tag = 0; tag < model->classes; tag++)
        ranked[tag] = (wick_ranked_class){tag, logits[tag], 1 / (1 + expf(-logits[tag]))};
    qsort(ranked, (size_t)model->classes, sizeof *ranked, wick_likeliest_first);
}

const wick_task wick_multilabel = {
    .outputs_name = "tags",
    .name_outputs = wick_name_outputs,
    .settings = {{"label-smoothing", "0"}},
    .loss_name = "binary cross-entropy",
    .loss = binary_cross_entropy,
    .fill_constants = log_odds,
    .sums = {{"true_positives", .is_count = true}, {"positives", .is_count = true}},
    .metric_is = {"micro_f1", .label = "micro F1"},
    .metric = micro_f1,
    .balanced_is = {"mean_average_precision", .label = "mAP"},
    .figures = {[AVERAGE_PRECISION] = {"average_precision", "AP", "mean_average_precision",
                                       .mean_label = "mAP"},
                [F1] = {"f1", "F1", "macro_f1", .mean_label = "macro F1"},
                [RECALL] = {"recall", .label = "recall"},
                [PRECISION] = {"precision", .label = "precision"},
                [IMAGES] = {"count", "images", .form = WICK_COUNT}},
    .measure = measure_tag,
    .baseline = mean_prevalence,
    .compare = wick_pair_up,
    .result_bytes = wick_pair_result_bytes,
    .decode = rank_tags,
    .answer_bytes = sizeof(wick_ranked_class),
    .list_values = wick_list_probabilities,
};
