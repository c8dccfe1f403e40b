/* Writes the page, with a classifier's sections: curves as inline SVG, and pictures as base64 PNG.
 */
#include "report/page.h"

#include "data/file_names.h"
#include "report/svg.h"
#include "train/segment.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* These bound the page's size, and the time that each epoch spends on it. */
enum { MOST_MISTAKES = 16, MOST_FILTERS = 64 };

static const char style[] =
    "body{font:15px/1.45 sans-serif;color:#222;background:#fff;max-width:1100px;margin:2em auto;"
    "padding:0 1em;overflow-wrap:anywhere}h2{margin-top:1.6em}svg{max-width:100%;height:auto}"
    ".charts{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(460px,100%),1fr))}"
    "pre{background:#f4f4f4;padding:.8em;white-space:pre-wrap}summary{cursor:pointer;margin:1em 0}"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;font-size:13px}"
    "td,th{padding:4px 7px;text-align:right;white-space:nowrap;font-weight:normal}"
    "td{border:1px solid #e4e4e4;min-width:2em}.predictions th{vertical-align:bottom}"
    "th bdi{display:inline-block;max-inline-size:14em;overflow:hidden;text-overflow:ellipsis;"
    "vertical-align:bottom}.predictions bdi{writing-mode:vertical-rl;rotate:180deg;text-align:left}"
    ".pictures{display:flex;flex-wrap:wrap;gap:10px}img{image-rendering:pixelated}"
    "figure{margin:0;width:128px;font-size:12px}figure img{width:128px}.file{color:#666}"
    "figcaption div{overflow:hidden;text-overflow:ellipsis;white-space:nowrap}"
    ".filters img{width:56px}.masks figure,.masks img{width:350px;max-width:100%}";

/* Isolated, so that a name in a right-to-left script leaves its neighbours in their order. */
void wick_page_name(FILE *to, const char *before, const char *name, const char *after)
{
    fprintf(to, "%s<bdi title='", before);
    wick_xml_write_text(to, name);
    fputs("'>", to);
    wick_xml_write_text(to, name);
    fprintf(to, "</bdi>%s", after);
}

wick_status wick_page_picture(FILE *to, const uint8_t *pixels, wick_shape shape)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint8_t *png = NULL;
    size_t size = 0;
    WICK_TRY(wick_png_encode(pixels, shape, &png, &size));
    fputs("<img alt='' src='data:image/png;base64,", to);
    for (size_t i = 0; i < size; i += 3) {
        uint32_t bits = 0;
        for (size_t k = i; k < i + 3; k++)
            bits = bits << 8 | (k < size ? png[k] : 0);
        for (size_t k = 0; k < 4; k++)
            putc_unlocked(i + k <= size ? digits[bits >> (18 - 6 * k) & 63] : '=', to);
    }
    fputs("'>", to);
    free(png);
    return WICK_OK;
}

static void write_heading(FILE *to, const wick_run_report *report, const char *scores)
{
    const wick_task *task = report->val->task;
    const wick_epoch *last = &report->history[report->history_count - 1];
    fputs("<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>"
          "<meta name='viewport' content='width=device-width'>\n<title>",
          to);
    wick_xml_write_text(to, report->info->model->name);
    fprintf(to, "</title>\n<style>%s</style>\n", style);
    wick_page_name(to, "<h1>", report->info->model->name, "</h1>\n");
    fprintf(to,
            "<p>After epoch %" PRId64 " of %" PRId64 ", on %" PRId64 " held-out images: "
            "%s.</p>\n",
            last->epoch, report->epochs, report->val->loader.split->shape.n, scores);
    fputs("<p>This page describes the latest weights. Once saved, they are "
          "<code>weights.safetensors</code>, which <code>eval</code>, <code>predict</code> and "
          "<code>export</code> take from this folder.",
          to);
    if (report->best->epoch)
        fprintf(to, " The best epoch was %" PRId64 ", at %s, and is <code>best.safetensors</code>.",
                report->best->epoch, wick_judged_text(task, task->measure, report->best->val).text);
    fputs("</p>\n<p>To repeat the run:</p><pre>", to);
    wick_xml_write_text(to, report->command);
    fputs("</pre>\n", to);
}

static wick_status write_curves(FILE *to, const wick_run_report *report)
{
    enum { EPOCH, TRAIN_LOSS, VAL_LOSS, TRAIN_METRIC, VAL_METRIC, RATE, BALANCED, COLUMNS };
    const wick_task *task = report->val->task;
    const bool in_percent = task->metric_is.form == WICK_FRACTION;
    const double unit = in_percent ? 100 : 1;
    const int count = (int)report->history_count;
    double *values = malloc((size_t)count * COLUMNS * sizeof *values);
    if (!values)
        return wick_fail_allocation();
    wick_series series[COLUMNS];
    for (int c = 0; c < COLUMNS; c++) {
        double *column = values + (ptrdiff_t)c * count;
        series[c] = (wick_series){c % 2 ? "training" : "held out", values, column, .count = count};
        for (int i = 0; i < count; i++) {
            const wick_epoch *at = &report->history[i];
            column[i] =
                (double[]){(double)at->epoch,       at->train.loss,        at->val.loss,
                           unit * at->train.metric, unit * at->val.metric, at->learning_rate,
                           unit * at->val.balanced}[c];
        }
    }
    series[RATE].name = series[BALANCED].name = NULL;
    wick_text title = wick_text_format("%s", task->metric_is.label);
    *title.text = (char)toupper(*title.text);
    const wick_text held_out = wick_text_format("Held-out %s", task->balanced_is.label);
    const wick_chart charts[] = {
        {"Loss", "epoch", task->loss_name, false, true, &series[TRAIN_LOSS], 2},
        {title.text, "epoch", in_percent ? "%" : "", false, false, &series[TRAIN_METRIC], 2},
        {"Learning rate", "epoch", "", false, true, &series[RATE], 1},
        {held_out.text, "epoch", in_percent ? "%" : "", false, false, &series[BALANCED], 1}};
    fputs("<div class='charts'>\n", to);
    for (int i = 0; i < WICK_LENGTH(charts) - !task->measure; i++)
        wick_svg_write_charts(to, &charts[i], 1);
    fputs("</div>\n", to);
    free(values);
    return WICK_OK;
}

wick_status wick_page_begin(FILE *to, const wick_run_report *report, const char *scores)
{
    write_heading(to, report, scores);
    return write_curves(to, report);
}

static void write_matrix(FILE *to, const wick_weights_info *info,
                         const wick_confusion_matrix *confusion)
{
    fputs("<h2>Confusion matrix</h2>\n<p>A row is the true class, and a column the prediction.",
          to);
    if (confusion->shown_count < info->model->classes)
        fprintf(to,
                " These are %d of the %" PRId64 " classes, chosen by the commonest confusions; "
                "<code>wick eval --csv</code> gives all.",
                confusion->shown_count, info->model->classes);
    fputs("</p>\n<div class='scroll'><table><tr class='predictions'><th>", to);
    for (int i = 0; i < confusion->shown_count; i++)
        wick_page_name(to, "<th>", info->class_names[confusion->shown[i]], "");
    for (int row = 0; row < confusion->shown_count; row++) {
        const int32_t label = confusion->shown[row];
        wick_page_name(to, "\n<tr><th>", info->class_names[label], "");
        for (int i = 0; i < confusion->shown_count; i++) {
            const int64_t count = wick_confusion_cell(confusion, label, confusion->shown[i]);
            /* The root keeps a rare confusion visible beside the diagonal. */
            if (count > 0)
                fprintf(to, "<td style='background:rgba(%s,%.2f)'>%" PRId64,
                        i == row ? "0,114,178" : "213,94,0",
                        0.6 * sqrt((double)count / (double)confusion->classes[label].count), count);
            else
                fputs("<td>", to);
        }
    }
    fputs("</table></div>\n", to);
}

static void write_percent(FILE *to, double fraction)
{
    fputs("<td>", to);
    if (!isnan(fraction))
        fprintf(to, "%.1f%%", 100 * fraction);
}

static void write_classes(FILE *to, const wick_weights_info *info,
                          const wick_confusion_matrix *confusion)
{
    const int64_t rows = wick_min(info->model->classes, WICK_MOST_CLASS_ROWS);
    fprintf(to,
            "<details%s><summary>By class (%" PRId64 " of %" PRId64 ")</summary>"
            "<table><tr><th><th>images<th>recall<th>precision<th>F1",
            rows <= WICK_MOST_SHOWN_CLASSES ? " open" : "", rows, info->model->classes);
    for (int64_t c = 0; c < rows; c++) {
        const wick_class_counts *class = &confusion->classes[c];
        wick_page_name(to, "\n<tr><th>", info->class_names[c], "");
        fprintf(to, "<td>%" PRId64, class->count);
        write_percent(to, wick_recall(class));
        write_percent(to, wick_precision_of(class));
        write_percent(to, wick_f1(class));
    }
    fputs("</table></details>\n", to);
}

/* The mistakes with the highest loss, worst first. `worst` has a spare place at its end. */
static int find_worst(const wick_class_result *results, int64_t samples, int64_t *worst)
{
    int count = 0;
    for (int64_t i = 0; i < samples; i++) {
        if (results[i].rank == 0)
            continue;
        int place = count;
        for (; place > 0 && results[worst[place - 1]].loss < results[i].loss; place--)
            worst[place] = worst[place - 1];
        worst[place] = i;
        count += count < MOST_MISTAKES;
    }
    return count;
}

static wick_status write_mistakes(FILE *to, const wick_run_report *report)
{
    const wick_model *model = report->info->model;
    const wick_split *split = report->val->loader.split;
    wick_shape shape = wick_thumbnail(model);
    shape.c = model->channels == 3 ? 3 : 1;
    const wick_class_result *results = report->val->results.items;
    char *const *names = report->info->class_names;
    int64_t worst[MOST_MISTAKES + 1];
    const int count = find_worst(results, split->shape.n, worst);
    fprintf(to, "<h2>Worst mistakes</h2>\n<p>%s</p><div class='pictures'>\n",
            count ? "The highest loss first. Point at a picture for its path."
                  : "None: every held-out image is classified rightly.");
    for (int i = 0; i < count; i++) {
        const wick_class_result *result = &results[worst[i]];
        const wick_text file = wick_split_name(split, worst[i]);
        uint8_t pixels[WICK_THUMBNAIL_SIDE * WICK_THUMBNAIL_SIDE * 3];
        fputs("<figure title='", to);
        wick_xml_write_text(to, file.text);
        fputs("'>", to);
        if (wick_split_image(split, worst[i], shape, pixels) == WICK_OK)
            WICK_TRY(wick_page_picture(to, pixels, shape));
        else
            fputs("No picture", to);
        wick_page_name(to, "<figcaption><div>is ", names[result->label], "</div>");
        wick_page_name(to, "<div>predicted ", names[result->predicted], "</div>");
        fprintf(to, "at %.1f%%", 100 * result->confidence);
        wick_page_name(to, "<div class='file'>", wick_file_name(file.text), "</div>");
        fputs("</figcaption></figure>\n", to);
    }
    fputs("</div>\n", to);
    return WICK_OK;
}

/* Zero is mid-grey. `values` has its channels first, and `pixels` gets them last. */
static void draw_filter(const float *values, wick_shape shape, uint8_t *pixels)
{
    const int64_t area = shape.h * shape.w;
    float largest = 1e-30F;
    for (int64_t i = 0; i < area * shape.c; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    for (int64_t i = 0; i < area * shape.c; i++)
        pixels[i % area * shape.c + i / area] = (uint8_t)lroundf(128 + values[i] / largest * 127);
}

static wick_status write_filters(FILE *to, const wick_step *step)
{
    const wick_tensor *filters = NULL;
    for (int i = step->graph->tensor_count - 1; i >= 0; i--) {
        const wick_tensor *tensor = step->graph->tensors[i];
        filters = tensor->role == WICK_WEIGHT && tensor->buffer.shape.rank == 4 ? tensor : filters;
    }
    if (!filters)
        return WICK_OK;
    const wick_shape all = filters->buffer.shape;
    const wick_shape one = wick_shape_images(1, all.c == 3 ? 3 : 1, all.h, all.w);
    const int64_t shown = wick_min(all.n, MOST_FILTERS);
    wick_page_name(to, "<h2>First-layer filters</h2>\n<p>", filters->name, "");
    fprintf(to,
            ": %" PRId64 " of %" PRId64 "%s. Grey is zero, and each has its own scale.</p>"
            "<div class='pictures filters'>\n",
            shown, all.n, one.c == all.c ? "" : ", first channel only");
    float *values = malloc((size_t)wick_shape_count(all) * sizeof *values);
    uint8_t *pixels = malloc((size_t)wick_shape_count(one));
    wick_status status = values && pixels ? wick_weight_read(step->program->runtime, filters->name,
                                                             values, wick_shape_count(all))
                                          : wick_fail_allocation();
    for (int64_t i = 0; i < shown && status == WICK_OK; i++) {
        draw_filter(values + i * all.c * all.h * all.w, one, pixels);
        status = wick_page_picture(to, pixels, one);
    }
    fputs("</div>\n", to);
    free(values);
    free(pixels);
    return status;
}

static wick_status write_classifier(FILE *to, const wick_run_report *report)
{
    const wick_confusion_matrix *confusion = &report->val->confusion;
    const wick_score score = report->history[report->history_count - 1].val;
    const wick_text scores = wick_text_format(
        "<b>top-1 %.2f%%</b>, top-5 %.2f%%, balanced accuracy %.2f%%, macro F1 %.2f%%, loss %.4f",
        100 * score.metric, 100 * confusion->top5_accuracy, 100 * confusion->balanced_accuracy,
        100 * confusion->macro_f1, score.loss);
    WICK_TRY(wick_page_begin(to, report, scores.text));
    write_matrix(to, report->info, confusion);
    write_classes(to, report->info, confusion);
    return write_mistakes(to, report);
}

wick_status wick_run_report_save(const wick_run_report *report, const char *path)
{
    wick_file file;
    WICK_TRY(wick_file_begin(path, &file));
    wick_status status = report->val->figures ? wick_page_of_figures(file.stream, report)
                                              : write_classifier(file.stream, report);
    if (status == WICK_OK)
        status = write_filters(file.stream, &report->val->loader.step);
    fputs("</html>\n", file.stream);
    return wick_file_finish(&file, status);
}
