/* Classification: one label for each image, learned by softmax cross-entropy. Targets are (N) class
 * numbers, and outputs are (N, classes) logits. The best epoch has the highest accuracy. */
#include "train/classify.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static wick_tensor *cross_entropy(wick_graph *graph, wick_loss_parts *parts)
{
    return wick_cross_entropy(graph, wick_offset_outputs(graph, parts), parts->targets,
                              parts->smoothing);
}

/* Logit adjustment (Menon et al., 2021). With each class's log frequency added in training, the
 * network learns the logits that it would if all were equally common. Drawing the rare images more
 * often aims at the same, but memorises them. The frequencies are those of the smoothed targets. */
static void log_frequencies(const wick_model *model, const wick_split *split, float smoothing,
                            float *offsets)
{
    const int64_t classes = model->classes;
    memset(offsets, 0, (size_t)classes * sizeof *offsets);
    for (int64_t i = 0; i < split->shape.n; i++)
        offsets[split->labels[i]]++;
    const float even = (float)split->shape.n / (float)classes;
    for (int64_t c = 0; c < classes; c++)
        offsets[c] = offsets[c] > 0 ? logf((1 - smoothing) * offsets[c] / even + smoothing) : 0;
}

/* Softmax's denominator, relative to the largest logit so that it cannot overflow. */
static double sum_exp(const float *logits, int64_t classes, float largest)
{
    double sum = 0;
    for (int64_t c = 0; c < classes; c++)
        sum += expf(logits[c] - largest);
    return sum;
}

static int64_t result_bytes(const wick_model *model)
{
    (void)model;
    return sizeof(wick_class_result);
}

static void compare_with_label(const wick_model *model, const float *logits, const void *target,
                               void *result)
{
    const int64_t classes = model->classes;
    const int32_t label = *(const int32_t *)target;
    const int32_t predicted = wick_argmax(logits, classes);
    const double sum = sum_exp(logits, classes, logits[predicted]);
    int32_t rank = 0;
    for (int32_t c = 0; c < classes; c++)
        rank += logits[c] > logits[label] || (logits[c] == logits[label] && c < label);
    *(wick_class_result *)result =
        (wick_class_result){label, predicted, rank, .confidence = (float)(1 / sum),
                            .loss = (float)log(sum) + (logits[predicted] - logits[label])};
}

int wick_likeliest_first(const void *left, const void *right)
{
    const wick_ranked_class *a = left;
    const wick_ranked_class *b = right;
    return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->label - b->label;
}

static void rank_classes(const wick_model *model, const float *logits, void *answer)
{
    const int64_t classes = model->classes;
    wick_ranked_class *ranked = answer;
    const float largest = logits[wick_argmax(logits, classes)];
    const float confidence = (float)(1 / sum_exp(logits, classes, largest));
    for (int32_t c = 0; c < classes; c++)
        ranked[c] = (wick_ranked_class){c, logits[c], confidence * expf(logits[c] - largest)};
    qsort(ranked, (size_t)classes, sizeof *ranked, wick_likeliest_first);
}

/* Probabilities may round to the same value where the logits still differ, so the ranks decide. */
int32_t wick_list_probabilities(const wick_model *model, const void *answer, float *values)
{
    const wick_ranked_class *ranked = answer;
    for (int64_t i = 0; i < model->classes; i++)
        values[ranked[i].label] = ranked[i].probability;
    return ranked[0].label;
}

const wick_task wick_classify = {
    .outputs_name = "classes",
    .name_outputs = wick_name_outputs,
    .loss_name = "cross-entropy",
    .loss = cross_entropy,
    .fill_constants = log_frequencies,
    .sums = {{"correct", .is_count = true}},
    .metric_is = {"accuracy", .label = "accuracy"},
    .metric = wick_mean_of_first_sum,
    .balanced_is = {"balanced_accuracy", .label = "balanced"},
    .compare = compare_with_label,
    .result_bytes = result_bytes,
    .decode = rank_classes,
    .answer_bytes = sizeof(wick_ranked_class),
    .list_values = wick_list_probabilities,
};

/* ---- The confusion matrix ---- */

static int by_place(const void *left, const void *right)
{
    const wick_confusion *a = left;
    const wick_confusion *b = right;
    return a->label != b->label ? a->label - b->label : a->predicted - b->predicted;
}

static int commonest_first(const void *left, const void *right)
{
    const wick_confusion *a = left;
    const wick_confusion *b = right;
    return a->count != b->count ? (int)(b->count - a->count) : by_place(a, b);
}

/* Keeps the list sorted, and without repeats. */
static void show(wick_confusion_matrix *matrix, int32_t class)
{
    int place = 0;
    while (place < matrix->shown_count && matrix->shown[place] < class)
        place++;
    if (matrix->shown_count == WICK_MOST_SHOWN_CLASSES ||
        (place < matrix->shown_count && matrix->shown[place] == class))
        return;
    for (int i = matrix->shown_count++; i > place; i--)
        matrix->shown[i] = matrix->shown[i - 1];
    matrix->shown[place] = class;
}

static void merge_confusions(wick_confusion_matrix *matrix, int64_t mistakes)
{
    wick_confusion *list = matrix->confusions;
    qsort(list, (size_t)mistakes, sizeof *list, by_place);
    for (int64_t i = 0; i < mistakes; i++) {
        if (i > 0 && by_place(&list[i], &list[matrix->confusion_count - 1]) == 0)
            list[matrix->confusion_count - 1].count++;
        else
            list[matrix->confusion_count++] = list[i];
    }
}

static void choose_shown(wick_confusion_matrix *matrix, int64_t classes)
{
    wick_confusion *list = matrix->confusions;
    qsort(list, (size_t)matrix->confusion_count, sizeof *list, commonest_first);
    for (int64_t i = 0; i < matrix->confusion_count; i++) {
        show(matrix, list[i].label);
        show(matrix, list[i].predicted);
    }
    qsort(list, (size_t)matrix->confusion_count, sizeof *list, by_place);
    for (int32_t c = 0; c < classes; c++)
        if (classes <= WICK_MOST_SHOWN_CLASSES || matrix->classes[c].count > 0)
            show(matrix, c);
}

double wick_recall(const wick_class_counts *class)
{
    return wick_ratio((double)class->correct, (double)class->count);
}

double wick_precision_of(const wick_class_counts *class)
{
    return wick_ratio((double)class->correct, (double)class->predicted);
}

double wick_f1(const wick_class_counts *class)
{
    return wick_ratio(2 * (double)class->correct, (double)(class->count + class->predicted));
}

static double macro_average(const wick_class_counts *counts, int64_t classes,
                            double (*metric)(const wick_class_counts *))
{
    double sum = 0;
    int64_t terms = 0;
    for (int64_t c = 0; c < classes; c++) {
        const double value = metric(&counts[c]);
        sum += isnan(value) ? 0 : value;
        terms += !isnan(value);
    }
    return sum / (double)wick_max(terms, 1);
}

wick_status wick_confusion_count(const wick_class_result *results, int64_t count, int64_t classes,
                                 wick_confusion_matrix *matrix)
{
    *matrix =
        (wick_confusion_matrix){.classes = calloc((size_t)classes, sizeof *matrix->classes),
                                .confusions = malloc((size_t)count * sizeof *matrix->confusions)};
    if (!matrix->classes || !matrix->confusions)
        return wick_fail_allocation();
    int64_t mistakes = 0;
    int64_t in_top = 0;
    for (int64_t i = 0; i < count; i++) {
        const int32_t label = results[i].label;
        matrix->classes[label].count++;
        matrix->classes[results[i].predicted].predicted++;
        in_top += results[i].rank < WICK_TOP;
        if (results[i].predicted == label)
            matrix->classes[label].correct++;
        else
            matrix->confusions[mistakes++] = (wick_confusion){label, results[i].predicted, 1};
    }
    matrix->top5_accuracy = (double)in_top / (double)count;
    matrix->balanced_accuracy = macro_average(matrix->classes, classes, wick_recall);
    matrix->macro_f1 = macro_average(matrix->classes, classes, wick_f1);
    merge_confusions(matrix, mistakes);
    choose_shown(matrix, classes);
    return WICK_OK;
}

void wick_confusion_free(wick_confusion_matrix *matrix)
{
    free(matrix->classes);
    free(matrix->confusions);
    *matrix = (wick_confusion_matrix){0};
}

int64_t wick_confusion_cell(const wick_confusion_matrix *matrix, int32_t label, int32_t predicted)
{
    if (label == predicted)
        return matrix->classes[label].correct;
    const wick_confusion key = {label, predicted, 0};
    const wick_confusion *found =
        bsearch(&key, matrix->confusions, (size_t)matrix->confusion_count, sizeof key, by_place);
    return found ? found->count : 0;
}

/* A model that gives up some accuracy to find the rare classes is not guessing. So balanced
 * accuracy must be low too: under a quarter of the way from chance to perfection. */
static bool is_like_guessing(const wick_confusion_matrix *matrix, int64_t classes,
                             int32_t *commonest, double *baseline)
{
    wick_class_counts all = {0};
    int64_t present = 0;
    for (int32_t c = 0; c < classes; c++) {
        all.count += matrix->classes[c].count;
        all.correct += matrix->classes[c].correct;
        present += matrix->classes[c].count > 0;
        *commonest = matrix->classes[c].count > matrix->classes[*commonest].count ? c : *commonest;
    }
    *baseline = wick_ratio((double)matrix->classes[*commonest].count, (double)all.count);
    const double standard_error = sqrt(*baseline * (1 - *baseline) / (double)all.count);
    const double chance = wick_ratio(1, (double)present);
    return present > 1 && wick_recall(&all) <= *baseline + standard_error &&
           matrix->balanced_accuracy < chance + (1 - chance) / 4;
}

wick_text wick_confusion_warning(const wick_confusion_matrix *matrix, const wick_weights_info *info,
                                 int32_t rare)
{
    int32_t commonest = 0;
    double baseline = 0;
    wick_text warning = {""};
    const bool misses_rare = rare >= 0 && wick_recall(&matrix->classes[rare]) < 0.5;
    if (is_like_guessing(matrix, info->model->classes, &commonest, &baseline))
        wick_text_append(&warning,
                         "this is no better than always guessing the commonest class, \"%.40s\", "
                         "which scores %.2f%%; %s",
                         info->class_names[commonest], 100 * baseline,
                         misses_rare ? ""
                                     : "check the labels with \"wick data --sheet\", or train for "
                                       "longer, with another --lr, or from --weights");
    if (misses_rare)
        wick_text_append(&warning,
                         "it finds only %" PRId64 " of %" PRId64 " in the rare class \"%.40s\"; "
                         "train with --balance",
                         matrix->classes[rare].correct, matrix->classes[rare].count,
                         info->class_names[rare]);
    return warning;
}
