/* JPEG through libjpeg-turbo. It decodes only the rows and columns that the crop needs, and
 * shrinks by up to 8 in the inverse DCT. */
#include "data/decoder.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>
/* Second, since its codes are numbered by the version that the first defines. */
#include <jerror.h>

/* The decoder's own shrinking barely filters, so it leaves at least this factor to wick_resize. */
enum { MIN_RESIZE = 2 };
/* A scan of a few bytes can cost a pass over the whole image. Encoders write about ten. */
enum { MAX_SCANS = 500 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool ran_out; /* the file ended before its end marker */
} decoder;

static void escape(j_common_ptr common)
{
    longjmp(((decoder *)common)->escape, 1);
}

/* After any other warning libjpeg would go on with grey or made-up pixels. Where the file ends, it
 * supplies the end marker, and warns again if a scan then lacks bits. */
static void on_warning(j_common_ptr common, int level)
{
    const int code = common->err->msg_code;
    ((decoder *)common)->ran_out |= code == JWRN_JPEG_EOF;
    if (level < 0 && code != JWRN_JPEG_EOF && code != JWRN_EXTRANEOUS_DATA &&
        code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL)
        escape(common);
}

static void on_progress(j_common_ptr common)
{
    if (((decoder *)common)->jpeg.input_scan_number > MAX_SCANS)
        escape(common);
}

static wick_status explain(decoder *from)
{
    const int code = from->errors.msg_code;
    const int detail = from->errors.msg_parm.i[0];
    const char *kind = NULL;
    if (from->jpeg.input_scan_number > MAX_SCANS)
        return wick_fail(WICK_BAD_INPUT, "JPEG with more than %d scans, which is the limit",
                         MAX_SCANS);
    if (code == JERR_OUT_OF_MEMORY)
        return wick_fail_allocation();
    if (from->ran_out)
        return wick_fail_cut_short();
    if (code == JERR_BAD_PRECISION)
        return wick_fail(WICK_BAD_INPUT, "%d-bit JPEG, which Wick does not read", detail);
    if (code == JERR_SOF_UNSUPPORTED)
        kind = detail == 0xc3 || detail == 0xcb ? "lossless JPEG" : "hierarchical JPEG";
    else if (code == JERR_EMPTY_IMAGE && from->jpeg.image_width > 0)
        kind = "JPEG with its height in a DNL marker";
    else if (code == JERR_FRACT_SAMPLE_NOTIMPL)
        kind = "JPEG with fractional sampling";
    else if (code == JERR_UNKNOWN_MARKER && detail == 0xf7)
        kind = "JPEG-LS";
    if (kind)
        return wick_fail(WICK_BAD_INPUT, "%s, which Wick does not read", kind);
    char message[JMSG_LENGTH_MAX];
    from->errors.format_message((j_common_ptr)&from->jpeg, message);
    return wick_fail(WICK_BAD_INPUT, "%s JPEG: %s",
                     code == JERR_IMAGE_TOO_BIG ? "over the limit of" : "damaged", message);
}

static wick_status read_header(struct jpeg_decompress_struct *jpeg, wick_decoding *job)
{
    jpeg_mem_src(jpeg, job->bytes, job->size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    /* These get this far in libjpeg-turbo 3, which can neither cut nor shrink a lossless image.
     * Such a scan names a predictor where others name their first coefficient. */
    if (!jpeg->progressive_mode && jpeg->Ss > 0 && jpeg->Se == 0)
        ERREXIT1(jpeg, JERR_SOF_UNSUPPORTED, 0xc3);
    if (jpeg->data_precision != 8)
        ERREXIT1(jpeg, JERR_BAD_PRECISION, jpeg->data_precision);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0 && !job->orientation)
            wick_decoding_orient(job, marker->data, marker->data_length);
    WICK_TRY(
        wick_decoding_plan(job, jpeg->image_height, jpeg->image_width, jpeg->num_components == 1));
    /* A check decodes all channels and all coefficients, and as few pixels as can be. */
    const int64_t channels = job->wanted.c ? job->wanted.c : job->own.c;
    if (jpeg->num_components != 4)
        jpeg->out_color_space = channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
    const float shrinks = job->wanted.c ? fminf(job->box.height / (float)job->stored.h,
                                                job->box.width / (float)job->stored.w)
                                        : INFINITY;
    jpeg->scale_num = jpeg->scale_denom = 1;
    while (!job->raw && jpeg->scale_denom < 8 &&
           shrinks >= (float)(2 * jpeg->scale_denom * MIN_RESIZE))
        jpeg->scale_denom *= 2;
    return WICK_OK;
}

/* Moves one side of the box into the scaled image, and gives the pixels that its filter reads. The
 * margin covers the colours that a cut leaves unsmoothed. */
static void span(float *start, float *length, unsigned scale, int64_t wanted, JDIMENSION size,
                 JDIMENSION *first, JDIMENSION *count)
{
    *start /= (float)scale;
    *length /= (float)scale;
    const float margin = *length / (float)wanted + 4;
    *first = (JDIMENSION)fmaxf(*start - margin, 0);
    *count = (JDIMENSION)fminf(ceilf(*start + *length + margin), (float)size) - *first;
}

/* As Adobe's programs store it, where 255 is no ink. */
static void cmyk_to_rgb(wick_decoding *job)
{
    for (int64_t i = 0; i < wick_shape_rows(job->shape); i++) {
        const int key = job->pixels[4 * i + 3];
        for (int c = 0; c < 3; c++)
            job->pixels[3 * i + c] = (uint8_t)((job->pixels[4 * i + c] * key + 127) / 255);
    }
    job->shape.c = 3;
}

static wick_status read_pixels(struct jpeg_decompress_struct *jpeg, wick_decoding *job)
{
    WICK_TRY(read_header(jpeg, job));
    jpeg_start_decompress(jpeg);
    JDIMENSION top = 0;
    JDIMENSION left = 0;
    JDIMENSION rows = jpeg->output_height;
    JDIMENSION columns = jpeg->output_width;
    wick_box *box = &job->box;
    if (job->wanted.c) {
        span(&box->top, &box->height, jpeg->scale_denom, job->stored.h, rows, &top, &rows);
        span(&box->left, &box->width, jpeg->scale_denom, job->stored.w, columns, &left, &columns);
        /* libjpeg-turbo 2 leaves colours unset when it cuts and shrinks 4x2 or 2x4 sampling. */
        if (jpeg->max_h_samp_factor * jpeg->max_v_samp_factor == 8) {
            left = 0;
            columns = jpeg->output_width;
        }
        jpeg_crop_scanline(jpeg, &left, &columns);
        if (top > 0)
            jpeg_skip_scanlines(jpeg, top);
        box->top -= (float)top;
        box->left -= (float)left;
    }
    job->shape = wick_shape_images(1, jpeg->output_components, rows, columns);
    job->pixels = malloc((size_t)wick_shape_count(job->shape));
    if (!job->pixels)
        return wick_fail_allocation();
    for (JDIMENSION row = 0; row < rows; row++) {
        JSAMPROW line = job->pixels + row * job->shape.w * job->shape.c;
        jpeg_read_scanlines(jpeg, &line, 1);
    }
    if (job->shape.c == 4)
        cmyk_to_rgb(job);
    return WICK_OK;
}

/* A file that is cut between two scans gives no warning, nor does an arithmetic-coded one. */
static bool has_all_scans(const struct jpeg_decompress_struct *jpeg)
{
    bool whole = !jpeg->arith_code;
    for (int c = 0; c < jpeg->num_components; c++) {
        whole &= jpeg->comp_info[c].quant_table != NULL; /* set by the component's first scan */
        for (int i = 0; jpeg->progressive_mode && i < DCTSIZE2; i++)
            whole &= jpeg->coef_bits[c][i] == 0; /* the bits still to come */
    }
    return whole;
}

/* A function of its own, so that no variable is changed between setjmp and longjmp. */
static wick_status try_decoding(decoder *from, wick_decoding *job)
{
    if (setjmp(from->escape))
        return explain(from);
    jpeg_create_decompress(&from->jpeg);
    from->jpeg.progress = &from->progress;
    WICK_TRY(read_pixels(&from->jpeg, job));
    return from->ran_out && !has_all_scans(&from->jpeg) ? wick_fail_cut_short() : WICK_OK;
}

wick_status wick_jpeg_decode(wick_decoding *job)
{
    decoder from = {.progress.progress_monitor = on_progress};
    from.jpeg.err = jpeg_std_error(&from.errors);
    from.errors.error_exit = escape;
    from.errors.emit_message = on_warning;
    job->is_lossy = true;
    const wick_status status = try_decoding(&from, job);
    jpeg_destroy_decompress(&from.jpeg);
    return status;
}
