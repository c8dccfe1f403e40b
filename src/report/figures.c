/* The report's sections for tags, numbers and masks: a table of each output's figures, and then
 * precision against recall, predicted against true, or masks laid over their images. */
#include "data/file_names.h"
#include "report/page.h"
#include "report/svg.h"
#include "train/multilabel.h"
#include "train/segment.h"

#include <stdlib.h>
#include <string.h>

/* These bound the page's size. */
enum { MOST_CHARTS = 6, TAGS_IN_CHART = 4, MOST_POINTS = 500, SHOWN_MASKS = 6 };

/* A long curve keeps points at even steps, and its last. */
static int thin_out(wick_precision_recall curve)
{
    for (int64_t i = 0; curve.count > MOST_POINTS && i < MOST_POINTS; i++) {
        const int64_t from = i * (curve.count - 1) / (MOST_POINTS - 1);
        curve.recall[i] = curve.recall[from];
        curve.precision[i] = curve.precision[from];
    }
    return (int)wick_min(curve.count, MOST_POINTS);
}

static wick_status chart_tags(FILE *to, const wick_run_report *report, int64_t first)
{
    const wick_results results = report->val->results;
    const int count = (int)wick_min(results.model->classes - first, TAGS_IN_CHART);
    wick_precision_recall curves[TAGS_IN_CHART] = {0};
    wick_series series[TAGS_IN_CHART] = {0};
    wick_status status = WICK_OK;
    for (int i = 0; i < count && status == WICK_OK; i++) {
        status = wick_tag_curve(&results, first + i, &curves[i]);
        series[i] = (wick_series){report->info->class_names[first + i], curves[i].recall,
                                  curves[i].precision, .count = thin_out(curves[i])};
    }
    const wick_chart chart = {NULL, "recall", "precision", false, true, series, count};
    wick_svg_write_charts(to, &chart, 1);
    for (int i = 0; i < count; i++)
        free(curves[i].recall);
    return status;
}

static wick_status write_tags(FILE *to, const wick_run_report *report)
{
    fputs("<h2>Precision against recall</h2>\n<div class='charts'>\n", to);
    for (int64_t i = 0; i < MOST_CHARTS && i * TAGS_IN_CHART < report->info->model->classes; i++)
        WICK_TRY(chart_tags(to, report, i * TAGS_IN_CHART));
    fputs("</div>\n", to);
    return WICK_OK;
}

static wick_status write_numbers(FILE *to, const wick_run_report *report)
{
    const wick_results results = report->val->results;
    const int count = (int)wick_min(results.count, MOST_POINTS);
    fputs("<h2>Predicted against true</h2>\n<div class='charts'>\n", to);
    for (int64_t c = 0; c < wick_min(results.model->classes, MOST_CHARTS); c++) {
        double truths[MOST_POINTS];
        double predictions[MOST_POINTS];
        double ends[] = {INFINITY, -INFINITY};
        for (int i = 0; i < count; i++) {
            const wick_pair_result pair = wick_pair_at(&results, i * results.count / count, c);
            truths[i] = pair.target;
            predictions[i] = pair.output;
            ends[0] = fmin(ends[0], pair.target);
            ends[1] = fmax(ends[1], pair.target);
        }
        const wick_series series[] = {
            {"held-out images", truths, predictions, count, .scattered = true},
            {"no error", ends, ends, 2, .dashed = true}};
        const wick_chart chart = {
            report->info->class_names[c], "true", "predicted", false, false, series,
            WICK_LENGTH(series)};
        wick_svg_write_charts(to, &chart, 1);
    }
    fputs("</div>\n", to);
    return WICK_OK;
}

/* Side by side: the image, its mask over it, and the prediction over it. */
static wick_status write_overlays(FILE *to, const wick_run_report *report, int64_t sample)
{
    enum { AREA = WICK_THUMBNAIL_SIDE * WICK_THUMBNAIL_SIDE, PANELS = 3 };
    const wick_results results = report->val->results;
    const wick_split *split = report->val->loader.split;
    const wick_shape shape = wick_thumbnail(results.model);
    uint8_t image[AREA * 3];
    uint8_t mask[AREA];
    uint8_t picture[PANELS * AREA * 3];
    if (split->shape.c > 4 || wick_split_image(split, sample, shape, image) != WICK_OK ||
        wick_split_mask(split, sample, shape, mask) != WICK_OK) {
        fputs("No picture", to);
        return WICK_OK;
    }
    for (int64_t i = 0; i < shape.h * shape.w; i++) {
        const int classes[PANELS] = {0, mask[i],
                                     wick_mask_result_at(&results, sample)->predicted[i]};
        for (int panel = 0; panel < PANELS; panel++) {
            uint8_t *pixel = picture + 3 * ((i / shape.w * PANELS + panel) * shape.w + i % shape.w);
            memcpy(pixel, image + 3 * i, 3);
            wick_mask_tint(classes[panel], pixel);
        }
    }
    return wick_page_picture(to, picture, wick_shape_images(1, 3, shape.h, PANELS * shape.w));
}

typedef struct {
    double iou;
    int64_t sample;
} scored_mask;

static int worst_first(const void *left, const void *right)
{
    const scored_mask *a = left;
    const scored_mask *b = right;
    return a->iou != b->iou ? (a->iou < b->iou ? -1 : 1) : (int)(a->sample - b->sample);
}

static wick_status write_some_masks(FILE *to, const wick_run_report *report,
                                    const scored_mask *ranked, int64_t count, bool best)
{
    fprintf(to,
            "<h2>%s images</h2>\n<p>Each alone, under its mask, and under the prediction. The "
            "first class is clear, and what is ignored is white.</p><div class='pictures masks'>\n",
            best ? "Best" : "Worst");
    for (int64_t i = 0; i < wick_min(count, SHOWN_MASKS); i++) {
        const scored_mask *shown = &ranked[best ? count - 1 - i : i];
        const wick_text file = wick_split_name(report->val->loader.split, shown->sample);
        fputs("<figure>", to);
        WICK_TRY(write_overlays(to, report, shown->sample));
        fprintf(to, "<figcaption>mean IoU %.1f%%", 100 * shown->iou);
        wick_page_name(to, "<div class='file'>", wick_file_name(file.text),
                       "</div></figcaption></figure>\n");
    }
    fputs("</div>\n", to);
    return WICK_OK;
}

static wick_status write_masks(FILE *to, const wick_run_report *report)
{
    const wick_results results = report->val->results;
    scored_mask *ranked = malloc((size_t)results.count * sizeof *ranked);
    if (!ranked)
        return wick_fail_allocation();
    int64_t count = 0;
    for (int64_t i = 0; i < results.count; i++) {
        ranked[count] = (scored_mask){wick_sample_iou(&results, i), i};
        count += !isnan(ranked[count].iou);
    }
    qsort(ranked, (size_t)count, sizeof *ranked, worst_first);
    wick_status status = write_some_masks(to, report, ranked, count, false);
    if (status == WICK_OK)
        status = write_some_masks(to, report, ranked, count, true);
    free(ranked);
    return status;
}

static void write_table(FILE *to, const wick_run_report *report)
{
    const wick_task *task = report->val->task;
    fprintf(to, "<h2>The %s</h2>\n<div class='scroll'><table><tr><th>", task->outputs_name);
    for (const wick_figure *figure = task->figures; figure->key; figure++)
        fprintf(to, "<th>%s", figure->label);
    for (int c = 0; c < wick_min(report->info->model->classes, WICK_MOST_CLASS_ROWS); c++) {
        wick_page_name(to, "\n<tr><th>", report->info->class_names[c], "");
        uint8_t key[] = {200, 200, 200};
        wick_mask_tint(c, key);
        if (wick_target_of(report->info->model).has_masks)
            fprintf(to, " <span style='color:#%06x'>&#9632;</span>", wick_colour_of(key, 3));
        for (int i = 0; task->figures[i].key; i++)
            fprintf(to, "<td>%s",
                    wick_figure_text(&task->figures[i], report->val->figures[c][i]).text);
    }
    fputs("</table></div>\n", to);
}

wick_status wick_page_of_figures(FILE *to, const wick_run_report *report)
{
    static wick_status (*const sections[WICK_TASK_COUNT])(FILE *, const wick_run_report *) = {
        [WICK_MULTILABEL] = write_tags,
        [WICK_REGRESS] = write_numbers,
        [WICK_SEGMENT] = write_masks};
    const wick_evaluation *val = report->val;
    const double *means = val->figures[val->results.model->classes];
    WICK_TRY(wick_page_begin(to, report, wick_score_text(val->task, val->score, means, ", ").text));
    write_table(to, report);
    return sections[val->results.model->recipe.task](to, report);
}
