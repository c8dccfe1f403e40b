/* A task is what a model learns: its targets, its loss, how it is scored, and how its outputs are
 * read. The loop, checkpoints, evaluation and prediction know a task only through this record. */
#ifndef WICK_TRAIN_TASK_H
#define WICK_TRAIN_TASK_H

#include "data/dataset.h"
#include "io/weights.h"
#include "ops/step.h"

typedef struct {
    int64_t count;
    double loss;     /* the mean over the samples */
    double metric;   /* the one that the task names */
    double balanced; /* one that gives every output the same weight; from evaluation only */
} wick_score;

/* What a task's loss is made from. */
typedef struct {
    const wick_model *model;
    wick_tensor *outputs, *targets;
    float smoothing, dice;
    bool balanced;
    /* The loss may set these. */
    wick_tensor *constants; /* a state, in which every row is to be filled by `fill_constants` */
    wick_tensor *compared;  /* what `compare` reads in place of the outputs */
} wick_loss_parts;

/* Evaluation's results, one for each sample. */
typedef struct {
    const wick_model *model;
    void *items;
    int64_t count;
} wick_results;

/* A figure that each output has. It is NaN where it is not defined. */
typedef struct {
    const char *key, *label;           /* in JSON and in text; NULL past the last */
    const char *mean_key, *mean_label; /* of its mean over the outputs, if that is reported */
    enum { WICK_FRACTION, WICK_AMOUNT, WICK_COUNT } form;
} wick_figure;

enum { WICK_FIGURES = 6 };
typedef double wick_figures[WICK_FIGURES];

typedef struct {
    /* ---- The outputs, whose form is a wick_target ---- */
    const char *outputs_name; /* "classes" */
    /* Checks that the model can learn the set, and names its outputs, in one allocation. */
    wick_status (*name_outputs)(wick_model *model, const wick_dataset *set, char ***names);
    /* Keys and values that replace those of a recipe made for classification. */
    const char *settings[4][2];

    /* ---- The loss and the metrics ---- */
    const char *loss_name;
    wick_tensor *(*loss)(wick_graph *graph, wick_loss_parts *parts);
    void (*fill_constants)(const wick_model *model, const wick_split *split, float smoothing,
                           float *row);
    /* What the loss op adds up in wick_metrics.sums. Checkpoints keep each under its name. */
    struct {
        const char *name; /* NULL past the last */
        bool is_count;
    } sums[WICK_METRIC_SUMS];
    wick_figure metric_is; /* its key is used in metrics.csv, checkpoints and JSON */
    double (*metric)(const wick_metrics *metrics);
    wick_figure balanced_is;
    /* Classification has none, but a confusion matrix. The mean of the first is the balanced
     * metric. */
    wick_figure figures[WICK_FIGURES];
    wick_status (*measure)(const wick_results *results, int64_t output, double *figures);
    /* The balanced metric of a model that gives the same answer for every image; NULL for 0. */
    double (*baseline)(const wick_results *results, wick_figures *rows);

    /* ---- Reading one sample's outputs, on the host, with their channels first ---- */
    /* Evaluation: compares them with the target. A result is a whole number of 32-bit words. */
    void (*compare)(const wick_model *model, const float *outputs, const void *target,
                    void *result);
    int64_t (*result_bytes)(const wick_model *model);
    /* Prediction: turns outputs that are finite into the answer. */
    void (*decode)(const wick_model *model, const float *outputs, void *answer);
    int64_t answer_bytes; /* for each output */
    /* Gives a number for each output from the answer, and returns the best. NULL for a mask. */
    int32_t (*list_values)(const wick_model *model, const void *answer, float *values);
    /* Writes the answer for that image, if it is a file. May be NULL. */
    wick_status (*save)(const wick_weights_info *info, const void *answer, const char *image,
                        const char *path);
} wick_task;

extern const wick_task wick_classify, wick_multilabel, wick_regress, wick_segment;

const wick_task *wick_task_of(const wick_model *model);
/* The shape of what the loss reads for a batch of that shape. The elements are 32-bit words. */
wick_shape wick_task_targets(const wick_model *model, wick_shape batch);
/* An input of that shape. */
wick_tensor *wick_task_input(const wick_model *model, wick_graph *graph, const wick_tensor *images);

wick_score wick_task_score(const wick_task *task, const wick_metrics *metrics);
/* Whether the balanced metric picks the best epoch, rather than the task's own. */
bool wick_judges_by_balanced(const wick_model *model);
/* Whether a held-out score beats the best so far, in a run by that recipe. */
bool wick_score_beats(const wick_model *model, wick_score score, wick_score best);

/* Fills a row of figures for each output, and a last one with their means. */
wick_status wick_task_figures(const wick_results *results, wick_figures *rows);
/* Empty, unless those rows show a model that has learned next to nothing. */
wick_text wick_figures_warning(const wick_results *results, wick_figures *rows);
/* "97.50%", "3.142" or "120"; "-" for NaN. */
wick_text wick_figure_text(const wick_figure *figure, double value);
/* "97.50%" or, if `balanced`, "80.12% mean IoU". */
wick_text wick_judged_text(const wick_task *task, bool balanced, wick_score score);
/* "loss 0.1234, pixel accuracy 97.50%, mean IoU 80.12%" */
wick_text wick_score_text(const wick_task *task, wick_score score, const double *means,
                          const char *separator);

/* ---- What several tasks share ---- */

wick_status wick_name_outputs(wick_model *model, const wick_dataset *set, char ***names);
/* In a balanced step, adds the constants to each sample's outputs. */
wick_tensor *wick_offset_outputs(wick_graph *graph, wick_loss_parts *parts);
/* sums[0] over the count. */
double wick_mean_of_first_sum(const wick_metrics *metrics);

/* For a task that has values, a sample's result is one of these for each output. */
typedef struct {
    float output, target;
} wick_pair_result;

int64_t wick_pair_result_bytes(const wick_model *model);
void wick_pair_up(const wick_model *model, const float *outputs, const void *target, void *result);

/* An output, in its own units if it has any. */
static inline float wick_in_own_units(const wick_model *model, const float *outputs, int64_t i)
{
    return model->scales ? outputs[i] * model->scales[model->classes + i] + model->scales[i]
                         : outputs[i];
}

static inline wick_pair_result wick_pair_at(const wick_results *results, int64_t sample,
                                            int64_t output)
{
    return ((const wick_pair_result *)results->items)[sample * results->model->classes + output];
}

/* NaN if `whole` is not above 0. */
static inline double wick_ratio(double part, double whole)
{
    return whole > 0 ? part / whole : NAN;
}

/* Ties go to the first. */
static inline int32_t wick_argmax(const float *values, int64_t count)
{
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

#endif
