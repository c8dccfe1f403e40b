/* Regression: numbers for each image, learned by squared error. The network gives them standardised
 * by the training split's mean and deviation, and all that is reported is in their own units. An
 * answer is a float for each. The best epoch has the highest R^2, which no column's unit sways. */
#include "layers/losses.h"
#include "train/task.h"

#include <string.h>

/* A resumed run has its scales already. A column that never varies is left unscaled. */
static wick_status name_and_measure(wick_model *model, const wick_dataset *set, char ***names)
{
    WICK_TRY(wick_name_outputs(model, set, names));
    if (model->scales)
        return WICK_OK;
    WICK_TRY(wick_model_add_scales(model));
    for (int64_t c = 0; c < model->classes; c++) {
        const wick_column_summary column = wick_split_column(&set->splits[WICK_TRAIN], c);
        model->scales[c] = (float)column.mean;
        model->scales[model->classes + c] =
            (float)column.deviation > 0 ? (float)column.deviation : 1;
    }
    return WICK_OK;
}

static wick_tensor *squared_error(wick_graph *graph, wick_loss_parts *parts)
{
    if (parts->model->scales)
        parts->constants =
            wick_graph_tensor(graph, WICK_STATE, "#scales",
                              wick_shape_vector(2 * parts->model->classes), WICK_FLOAT32);
    return wick_pointwise_loss(graph, WICK_SQUARED_ERROR, parts->outputs, parts->targets,
                               parts->constants, 0);
}

static void copy_scales(const wick_model *model, const wick_split *split, float smoothing,
                        float *scales)
{
    (void)split;
    (void)smoothing;
    memcpy(scales, model->scales, 2 * (size_t)model->classes * sizeof *scales);
}

static void give_values(const wick_model *model, const float *outputs, void *answer)
{
    for (int64_t c = 0; c < model->classes; c++)
        ((float *)answer)[c] = wick_in_own_units(model, outputs, c);
}

static int32_t copy_values(const wick_model *model, const void *answer, float *values)
{
    memcpy(values, answer, (size_t)model->classes * sizeof *values);
    return wick_argmax(values, model->classes);
}

enum { R2, MAE, RMSE };

static wick_status measure_column(const wick_results *results, int64_t column, double *figures)
{
    const double count = (double)results->count;
    double sum = 0;
    for (int64_t i = 0; i < results->count; i++)
        sum += wick_pair_at(results, i, column).target;
    double squared_errors = 0;
    double squared_deviations = 0;
    for (int64_t i = 0; i < results->count; i++) {
        const wick_pair_result pair = wick_pair_at(results, i, column);
        const double error = (double)pair.output - pair.target;
        figures[MAE] += fabs(error) / count;
        squared_errors += error * error;
        squared_deviations += pow(pair.target - sum / count, 2);
    }
    figures[RMSE] = sqrt(squared_errors / count);
    figures[R2] = 1 - wick_ratio(squared_errors, squared_deviations);
    return WICK_OK;
}

const wick_task wick_regress = {
    .outputs_name = "columns",
    .name_outputs = name_and_measure,
    /* A flip or a crop may change the very number that is asked for. Squared error's gradient has
     * no bound, so a rate that suits cross-entropy needs clipping. */
    .settings = {{"augment", "none"}, {"label-smoothing", "0"}, {"clip", "1"}},
    .loss_name = "squared error, standardised",
    .loss = squared_error,
    .fill_constants = copy_scales,
    .sums = {{.name = "absolute_error"}},
    .metric_is = {"mae", "MAE", .form = WICK_AMOUNT},
    .metric = wick_mean_of_first_sum,
    .balanced_is = {"r2", "R2", .form = WICK_AMOUNT},
    .figures = {[R2] = {"r2", "R2", "r2", "R2", WICK_AMOUNT},
                [MAE] = {"mae", "MAE", .form = WICK_AMOUNT},
                [RMSE] = {"rmse", "RMSE", "rmse", "RMSE", WICK_AMOUNT}},
    .measure = measure_column,
    .compare = wick_pair_up,
    .result_bytes = wick_pair_result_bytes,
    .decode = give_values,
    .answer_bytes = sizeof(float),
    .list_values = copy_values,
};
