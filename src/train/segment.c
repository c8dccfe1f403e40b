/* Semantic segmentation: a class for each pixel, learned by softmax cross-entropy and an optional
 * Dice loss. Outputs are (N, classes, H, W) logits. Scores count the pixels of the model's input,
 * and the best epoch has the highest mean intersection over union (IoU). */
#include "train/segment.h"

#include "layers/losses.h"
#include "train/classify.h"

#include <stdlib.h>
#include <string.h>

static wick_tensor *pixel_loss(wick_graph *graph, wick_loss_parts *parts)
{
    if (parts->balanced)
        parts->constants = wick_graph_tensor(
            graph, WICK_STATE, "#offsets", wick_shape_vector(parts->model->classes), WICK_FLOAT32);
    return wick_pixel_loss(graph, parts->outputs, parts->targets, parts->constants,
                           parts->smoothing, parts->dice, &parts->compared);
}

/* Logit adjustment, as in classify.c, by each class's share of the pixels. */
static void log_shares(const wick_model *model, const wick_split *split, float smoothing,
                       float *offsets)
{
    for (int64_t c = 0; c < model->classes; c++) {
        const float share = (float)(wick_split_column(split, c).mean * (double)model->classes);
        offsets[c] = share > 0 ? logf((1 - smoothing) * share + smoothing) : 0;
    }
}

/* ---- Evaluation ---- */

wick_shape wick_thumbnail(const wick_model *model)
{
    const int64_t side = wick_max(wick_max(model->height, model->width), WICK_THUMBNAIL_SIDE);
    return wick_shape_images(1, 3, wick_divide_up(model->height * WICK_THUMBNAIL_SIDE, side),
                             wick_divide_up(model->width * WICK_THUMBNAIL_SIDE, side));
}

static int64_t result_bytes(const wick_model *model)
{
    const wick_mask_result *result = NULL;
    return (int64_t)(sizeof *result + (size_t)model->classes * sizeof *result->classes);
}

const wick_mask_result *wick_mask_result_at(const wick_results *results, int64_t sample)
{
    return (const void *)((const char *)results->items + sample * result_bytes(results->model));
}

/* The device has found each pixel's class and prediction, so its logits need not travel. */
static void count_pixels(const wick_model *model, const float *verdicts, const void *target,
                         void *result)
{
    (void)target;
    wick_mask_result *own = result;
    for (int64_t i = 0; i < model->height * model->width; i++) {
        const int label = (int)verdicts[i] / 256;
        const int predicted = (int)verdicts[i] % 256;
        if (label >= model->classes)
            continue;
        own->classes[label].count++;
        own->classes[label].correct += predicted == label;
        own->classes[predicted].predicted++;
    }
    const wick_shape small = wick_thumbnail(model);
    for (int64_t i = 0; i < small.h * small.w; i++) {
        const int64_t row = (2 * (i / small.w) + 1) * model->height / (2 * small.h);
        const int64_t column = (2 * (i % small.w) + 1) * model->width / (2 * small.w);
        own->predicted[i] = (uint8_t)((int)verdicts[row * model->width + column] % 256);
    }
}

static wick_class_counts count_class(const wick_results *results, int64_t first, int64_t end,
                                     int64_t c)
{
    wick_class_counts sum = {0};
    for (int64_t i = first; i < end; i++) {
        const wick_mask_result *own = wick_mask_result_at(results, i);
        sum.count += own->classes[c].count;
        sum.correct += own->classes[c].correct;
        sum.predicted += own->classes[c].predicted;
    }
    return sum;
}

static double iou_of(wick_class_counts counts)
{
    return wick_ratio((double)counts.correct,
                      (double)(counts.count + counts.predicted - counts.correct));
}

double wick_sample_iou(const wick_results *results, int64_t sample)
{
    double sum = 0;
    double terms = 0;
    for (int64_t c = 0; c < results->model->classes; c++) {
        const double iou = iou_of(count_class(results, sample, sample + 1, c));
        sum += isnan(iou) ? 0 : iou;
        terms += !isnan(iou);
    }
    return wick_ratio(sum, terms);
}

enum { IOU, DICE, RECALL, PRECISION, PIXELS };

static wick_status measure_class(const wick_results *results, int64_t c, double *figures)
{
    const wick_class_counts counts = count_class(results, 0, results->count, c);
    figures[IOU] = iou_of(counts);
    figures[DICE] = wick_f1(&counts);
    figures[RECALL] = wick_recall(&counts);
    figures[PRECISION] = wick_precision_of(&counts);
    figures[PIXELS] = (double)counts.count;
    return WICK_OK;
}

/* If every pixel is given the commonest class, its IoU is its share, and the others' are 0. */
static double mean_iou_of_commonest(const wick_results *results, wick_figures *rows)
{
    double pixels = 0;
    double most = 0;
    double classes = 0;
    for (int64_t c = 0; c < results->model->classes; c++) {
        pixels += rows[c][PIXELS];
        most = fmax(most, rows[c][PIXELS]);
        classes += rows[c][PIXELS] > 0;
    }
    return wick_ratio(most, pixels * classes);
}

/* ---- Prediction: the answer is the logits, which are scaled to the image before a class is chosen
 * ---- */

static void keep_logits(const wick_model *model, const float *logits, void *answer)
{
    memcpy(answer, logits,
           (size_t)(model->classes * model->height * model->width) * sizeof *logits);
}

/* Along one side, the two pixels of the input that an image's pixel lies between. */
typedef struct {
    int64_t low, high;
    float weight; /* of `high` */
    bool seen;    /* no crop has cut it off */
} neighbours;

static neighbours neighbours_of(int64_t pixel, float start, float length, int64_t first,
                                int64_t count)
{
    const float at = ((float)pixel + 0.5F - start) * (float)count / length;
    const float centre = fminf(fmaxf(at - 0.5F, 0), (float)(count - 1));
    const int64_t low = (int64_t)centre;
    return (neighbours){first + low, first + wick_min(low + 1, count - 1), centre - (float)low,
                        at >= 0 && at <= (float)count};
}

static uint8_t class_between(const wick_model *model, const float *logits, neighbours rows,
                             neighbours columns)
{
    float blended[WICK_IGNORED] = {0};
    for (int64_t c = 0; c < model->classes; c++) {
        const float *upper = logits + (c * model->height + rows.low) * model->width;
        const float *lower = logits + (c * model->height + rows.high) * model->width;
        const float left =
            upper[columns.low] + rows.weight * (lower[columns.low] - upper[columns.low]);
        const float right =
            upper[columns.high] + rows.weight * (lower[columns.high] - upper[columns.high]);
        blended[c] = left + columns.weight * (right - left);
    }
    return rows.seen && columns.seen ? (uint8_t)wick_argmax(blended, model->classes) : WICK_IGNORED;
}

wick_status wick_mask_draw(const wick_weights_info *info, const void *answer, int64_t height,
                           int64_t width, uint8_t **mask)
{
    const wick_shape own = wick_shape_images(1, 1, height, width);
    wick_placement place;
    WICK_TRY(wick_image_place(own, wick_model_input(info->model), &info->image, 0, 0, &place));
    *mask = malloc((size_t)wick_shape_count(own));
    if (!*mask)
        return wick_fail_allocation();
    const wick_box box = place.box;
    for (int64_t i = 0; i < own.h; i++) {
        const neighbours rows = neighbours_of(i, box.top, box.height, place.top, place.height);
        for (int64_t j = 0; j < own.w; j++)
            (*mask)[i * own.w + j] =
                class_between(info->model, answer, rows,
                              neighbours_of(j, box.left, box.width, place.left, place.width));
    }
    return WICK_OK;
}

static wick_status save_mask(const wick_weights_info *info, const void *answer, const char *image,
                             const char *path)
{
    wick_image_facts facts;
    WICK_TRY(wick_image_check(image, &info->image, &facts));
    uint8_t *mask = NULL;
    WICK_TRY(wick_mask_draw(info, answer, facts.height, facts.width, &mask));
    const wick_status status =
        wick_png_save(mask, wick_shape_images(1, 1, facts.height, facts.width), path);
    free(mask);
    return status;
}

const wick_task wick_segment = {
    .outputs_name = "classes",
    .name_outputs = wick_name_outputs,
    .loss_name = "cross-entropy, and any Dice loss in training",
    .loss = pixel_loss,
    .fill_constants = log_shares,
    .sums = {{"correct", .is_count = true}},
    .metric_is = {"pixel_accuracy", .label = "pixel accuracy"},
    .metric = wick_mean_of_first_sum,
    .balanced_is = {"mean_iou", .label = "mean IoU"},
    .figures = {[IOU] = {"iou", "IoU", "mean_iou", .mean_label = "mean IoU"},
                [DICE] = {"dice", "Dice", "mean_dice", .mean_label = "mean Dice"},
                [RECALL] = {"recall", .label = "recall"},
                [PRECISION] = {"precision", .label = "precision"},
                [PIXELS] = {"pixels", "pixels", .form = WICK_COUNT}},
    .measure = measure_class,
    .baseline = mean_iou_of_commonest,
    .compare = count_pixels,
    .result_bytes = result_bytes,
    .decode = keep_logits,
    .answer_bytes = sizeof(float),
    .save = save_mask,
};
