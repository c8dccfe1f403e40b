/* Image loading: recognises the format by its magic number, decodes, resizes, and applies the EXIF
 * orientation. */
#include "data/decoder.h"
#include "data/digest.h"

#include "io/file.h"
#include "tensor/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Orientation: from 5 on, rows are stored as columns ---- */

static bool reverses_rows(int orientation)
{
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

static bool reverses_columns(int orientation)
{
    return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}

void wick_decoding_orient(wick_decoding *job, const uint8_t *tiff, size_t size)
{
    enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12 };
    for (; size >= 6 && memcmp(tiff, "Exif\0", 5) == 0; size -= 6)
        tiff += 6;
    if (size < 8)
        return;
    const bool big = tiff[0] == 'M';
    uint64_t at = wick_read_number(tiff + 4, 4, big) + 2;
    uint64_t entries = at <= size ? wick_read_number(tiff + at - 2, 2, big) : 0;
    for (; entries > 0 && at + ENTRY_BYTES <= size; entries--, at += ENTRY_BYTES) {
        const bool is_long = wick_read_number(tiff + at + 2, 2, big) == 4;
        const uint64_t value = wick_read_number(tiff + at + 8, is_long ? 4 : 2, big);
        if (wick_read_number(tiff + at, 2, big) == ORIENTATION_TAG && value >= 1 && value <= 8)
            job->orientation = (int)value;
    }
}

/* The largest shape inside `frame` that has the image's aspect ratio. */
static wick_shape letterbox(wick_shape image, wick_shape frame)
{
    const int64_t height = (frame.w * image.h + image.w / 2) / image.w;
    const int64_t width = (frame.h * image.w + image.h / 2) / image.h;
    return wick_shape_images(1, frame.c, wick_min(wick_max(height, 1), frame.h),
                             wick_min(wick_max(width, 1), frame.w));
}

/* timm resizes the whole image until the input is `crop_fraction` of it, and crops the middle. Its
 * rounding is kept, since half a pixel's shift changes a network's probabilities. */
static wick_box closer_crop(wick_shape image, wick_shape input, const wick_image_options *options)
{
    const double rows = (double)image.h;
    const double columns = (double)image.w;
    double height = floor((double)input.h / options->crop_fraction);
    double width = floor((double)input.w / options->crop_fraction);
    if (options->fit == WICK_FIT_CROP && rows * width > columns * height)
        height = floor(width * rows / columns);
    else if (options->fit == WICK_FIT_CROP)
        width = floor(height * columns / rows);
    return (wick_box){.top = (float)(rint((height - (double)input.h) / 2) * rows / height),
                      .left = (float)(rint((width - (double)input.w) / 2) * columns / width),
                      .height = (float)((double)input.h * rows / height),
                      .width = (float)((double)input.w * columns / width)};
}

wick_status wick_decoding_plan(wick_decoding *job, int64_t height, int64_t width, bool grey)
{
    if (height < 1 || width < 1 || height > WICK_MAX_IMAGE_PIXELS / width)
        return wick_fail(WICK_BAD_INPUT,
                         "the header claims %" PRId64 " x %" PRId64
                         " pixels; the limit is from 1 to %" PRId64 " in all",
                         width, height, WICK_MAX_IMAGE_PIXELS);
    const bool turned = job->orientation >= 5;
    const wick_shape wanted = job->wanted;
    job->own = wick_shape_images(1, grey ? 1 : 3, turned ? width : height, turned ? height : width);
    if (!wanted.c)
        return WICK_OK;
    const wick_shape inner =
        job->options.fit == WICK_FIT_PAD ? letterbox(job->own, wanted) : wanted;
    job->stored = turned ? wick_shape_images(1, inner.c, inner.w, inner.h) : inner;
    /* Unless it is cropped to the input's aspect ratio, the box has the image's own. */
    const wick_shape aspect = job->options.fit == WICK_FIT_CROP ? wanted : job->own;
    const wick_box box = job->options.crop_fraction > 0
                             ? closer_crop(job->own, inner, &job->options)
                             : wick_batch_box((float)job->own.h, (float)job->own.w, (float)aspect.h,
                                              (float)aspect.w, job->min_area, job->stream);
    job->box = turned ? (wick_box){box.left, box.top, box.width, box.height} : box;
    if (reverses_rows(job->orientation))
        job->box.top = (float)height - job->box.top - job->box.height;
    if (reverses_columns(job->orientation))
        job->box.left = (float)width - job->box.left - job->box.width;
    return WICK_OK;
}

/* Turns the resized image upright, in the middle of any padding. */
static void place(const wick_decoding *job, const uint8_t *from, uint8_t *to)
{
    const wick_shape shape = job->stored;
    const wick_shape frame = job->wanted;
    const bool turned = job->orientation >= 5;
    const int64_t top = (frame.h - (turned ? shape.w : shape.h)) / 2;
    const int64_t left = (frame.w - (turned ? shape.h : shape.w)) / 2;
    memset(to, 0, (size_t)wick_shape_count(frame));
    for (int64_t i = 0; i < shape.h; i++) {
        for (int64_t j = 0; j < shape.w; j++, from += shape.c) {
            const int64_t row = reverses_rows(job->orientation) ? shape.h - 1 - i : i;
            const int64_t column = reverses_columns(job->orientation) ? shape.w - 1 - j : j;
            const int64_t at =
                (top + (turned ? column : row)) * frame.w + left + (turned ? row : column);
            memcpy(to + at * shape.c, from, (size_t)shape.c);
        }
    }
}

/* ---- Formats ---- */

typedef struct {
    const char *name;
    const char *magic; /* ? is any byte, and ~ is a zero */
    wick_status (*decode)(wick_decoding *job);
} format;

static const format formats[] = {
    {"JPEG", "\xff\xd8\xff", wick_jpeg_decode},
    {"PNG", "\x89PNG\r\n\x1a\n", wick_png_decode},
    {"GIF", "GIF8?a", wick_gif_decode},
    {"BMP", "BM?????????????~~~", wick_bmp_decode},
    {"WebP", "RIFF????WEBP", wick_webp_decode},
    {"TIFF", "II*~", wick_tiff_decode},
    {"TIFF", "MM~*", wick_tiff_decode},
    {"BigTIFF", "II+~", wick_tiff_decode},
    {"BigTIFF", "MM~+", wick_tiff_decode},
    {"AVIF", "????ftypavi", NULL},
    {"HEIC", "????ftyphei", NULL},
    {"HEIC", "????ftypmif1", NULL},
    {"JPEG 2000", "~~~\x0cjP  ", NULL},
    {"JPEG XL", "~~~\x0cJXL ", NULL},
    {"JPEG XL", "\xff\x0a", NULL},
};

static const format *format_of(const uint8_t *bytes, size_t size)
{
    static const format pnm = {"PNM", "", wick_pnm_decode};
    if (size >= 3 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6' && bytes[2] <= ' ')
        return &pnm;
    for (const format *kind = formats; kind < formats + WICK_LENGTH(formats); kind++) {
        const uint8_t *magic = (const uint8_t *)kind->magic;
        size_t i = 0;
        while (magic[i] && i < size &&
               (magic[i] == '?' || bytes[i] == (magic[i] == '~' ? 0 : magic[i])))
            i++;
        if (!magic[i])
            return kind;
    }
    return NULL;
}

bool wick_image_recognised(const char *path)
{
    uint8_t bytes[32];
    FILE *file = fopen(path, "rbe");
    const size_t size = file ? fread(bytes, 1, sizeof bytes, file) : 0;
    if (file)
        fclose(file);
    return format_of(bytes, size) != NULL;
}

const char *wick_failed_download(const char *bytes, size_t size)
{
    const wick_text start = wick_text_format("%.*s", (int)wick_min((int64_t)size, 255), bytes);
    if (strcasestr(start.text, "<html") || strcasestr(start.text, "<!doctype html"))
        return "an HTML page, as a failed download leaves";
    if (strncmp(start.text, "version https://git-lfs", 23) == 0)
        return "a Git LFS pointer; \"git lfs pull\" fetches the file";
    return NULL;
}

static wick_status decode_bytes(wick_decoding *job)
{
    const format *kind = format_of(job->bytes, job->size);
    if (kind && kind->decode)
        return kind->decode(job);
    if (kind)
        return wick_fail(WICK_BAD_INPUT, "%s, which Wick does not read; convert it to JPEG or PNG",
                         kind->name);
    if (job->size == 0)
        return wick_fail(WICK_BAD_INPUT, "the file is empty");
    const char *instead = wick_failed_download((const char *)job->bytes, job->size);
    if (instead)
        return wick_fail(WICK_BAD_INPUT, "%s", instead);
    return wick_fail(WICK_BAD_INPUT,
                     "not an image: Wick reads JPEG, PNG, WebP, TIFF, BMP, GIF and PNM");
}

/* The caller frees the job's bytes and pixels, even after a failure. */
static wick_status decode(const char *path, const wick_image_options *options, wick_decoding *job)
{
    job->path = path;
    job->options = options ? *options : job->options;
    char *bytes = NULL;
    const wick_status status = wick_file_read(path, WICK_MAX_IMAGE_BYTES, &bytes, &job->size);
    job->bytes = (uint8_t *)bytes;
    if (status == WICK_BAD_INPUT && access(path, R_OK) != 0)
        return wick_fail(status, "%s", strerror(errno));
    return status == WICK_OK ? decode_bytes(job) : status;
}

/* ---- Transparency, and images that come out blank ---- */

/* Channel c of a pixel that has alpha last, over the background. */
static uint8_t composite(const uint8_t *pixel, int64_t channels, int64_t c, wick_alpha background)
{
    const int alpha = background == WICK_ALPHA_IGNORE ? 255 : pixel[channels - 1];
    const int behind = background == WICK_ALPHA_WHITE ? 255 : 0;
    return (uint8_t)((pixel[c] * alpha + behind * (255 - alpha) + 127) / 255);
}

static bool is_blank(const wick_decoding *job, wick_alpha background)
{
    enum { NOISE = 8 };
    const int64_t channels = job->shape.c;
    for (int64_t i = 1; i < wick_shape_rows(job->shape); i++)
        for (int64_t c = 0; c < channels - 1; c++)
            if (abs(composite(job->pixels + i * channels, channels, c, background) -
                    composite(job->pixels, channels, c, background)) > NOISE)
                return false;
    return true;
}

static wick_image_facts describe(const wick_decoding *job)
{
    wick_image_facts facts = {.digest = wick_digest(job->bytes, job->size),
                              .height = (int32_t)job->own.h,
                              .width = (int32_t)job->own.w,
                              .orientation = (uint8_t)job->orientation,
                              .channels = (uint8_t)job->own.c,
                              .low = (float)job->low,
                              .high = (float)job->high};
    /* Under an eighth of the full range is fewer than 32 levels. */
    facts.loses_depth = job->full > 0 && !wick_has_range(&job->options) &&
                        (job->high - job->low < job->full / 8 || job->low < -job->full / 8 ||
                         job->high > job->full * 9 / 8);
    if (job->shape.c % 2 == 0 && is_blank(job, job->options.alpha))
        for (int other = WICK_ALPHA_WHITE; other <= WICK_ALPHA_IGNORE && !facts.loses_alpha;
             other++) {
            facts.loses_alpha = !is_blank(job, (wick_alpha)other);
            facts.better_alpha = (uint8_t)other;
        }
    return facts;
}

wick_status wick_image_check(const char *path, const wick_image_options *options,
                             wick_image_facts *facts)
{
    wick_decoding job = {0};
    const wick_status status = decode(path, options, &job);
    *facts = status == WICK_OK ? describe(&job) : (wick_image_facts){0};
    free(job.bytes);
    free(job.pixels);
    return status;
}

/* ---- Resizing ---- */

/* wick_batch_channel lays alpha over white. For any other choice, this makes the pixels opaque. */
static void remove_alpha(wick_decoding *job)
{
    const int64_t channels = job->shape.c;
    for (int64_t i = 0; i < wick_shape_rows(job->shape); i++) {
        uint8_t *pixel = job->pixels + i * channels;
        for (int64_t c = 0; c < channels - 1; c++)
            pixel[c] = composite(pixel, channels, c, job->options.alpha);
        pixel[channels - 1] = UINT8_MAX;
    }
}

static wick_status convert_channels(wick_decoding *job)
{
    const int from = (int)job->shape.c;
    const int to = (int)job->wanted.c;
    const int64_t count = wick_shape_rows(job->shape);
    uint8_t *converted = malloc((size_t)(count * to));
    if (!converted)
        return wick_fail_allocation();
    for (int64_t i = 0; i < count; i++)
        for (int c = 0; c < to; c++)
            converted[i * to + c] =
                wick_byte(wick_batch_channel(job->pixels + i * from, from, to, c));
    free(job->pixels);
    job->pixels = converted;
    job->shape.c = to;
    return WICK_OK;
}

static wick_status fit(wick_decoding *job, uint8_t *pixels)
{
    if (job->shape.c % 2 == 0 && job->options.alpha != WICK_ALPHA_WHITE)
        remove_alpha(job);
    if (job->shape.c != job->wanted.c)
        WICK_TRY(convert_channels(job));
    if (job->orientation <= 1 && job->options.fit != WICK_FIT_PAD)
        return wick_resize(job->pixels, job->shape, job->box, job->stored, job->options.bicubic,
                           pixels);
    uint8_t *stored = malloc((size_t)wick_shape_count(job->stored));
    if (!stored)
        return wick_fail_allocation();
    const wick_status status =
        wick_resize(job->pixels, job->shape, job->box, job->stored, job->options.bicubic, stored);
    if (status == WICK_OK)
        place(job, stored, pixels);
    free(stored);
    return status;
}

wick_status wick_image_crop(const char *path, wick_shape shape, const wick_image_options *options,
                            float min_area, uint64_t stream, uint8_t *pixels)
{
    if (shape.c != 1 && shape.c != 3)
        return wick_fail(WICK_BAD_INPUT, "%s: an image file gives 1 or 3 channels, not %" PRId64,
                         path, shape.c);
    wick_decoding job = {.wanted = wick_shape_images(1, shape.c, shape.h, shape.w),
                         .min_area = min_area,
                         .stream = stream};
    wick_status status = decode(path, options, &job);
    free(job.bytes);
    if (status == WICK_OK)
        status = fit(&job, pixels);
    free(job.pixels);
    return status == WICK_OK ? WICK_OK : wick_fail(status, "%s: %s", path, wick_last_error());
}

wick_status wick_image_load(const char *path, wick_shape shape, const wick_image_options *options,
                            uint8_t *pixels)
{
    return wick_image_crop(path, shape, options, 0, 0, pixels);
}

wick_status wick_image_fit(const uint8_t *image, wick_shape from, wick_shape shape,
                           const wick_image_options *options, uint8_t *pixels)
{
    wick_decoding job = {.options = *options,
                         .wanted = wick_shape_images(1, shape.c, shape.h, shape.w),
                         .shape = wick_shape_images(1, from.c, from.h, from.w)};
    WICK_TRY(wick_decoding_plan(&job, from.h, from.w, from.c < 3));
    job.pixels = malloc((size_t)wick_shape_count(job.shape));
    if (!job.pixels)
        return wick_fail_allocation();
    memcpy(job.pixels, image, (size_t)wick_shape_count(job.shape));
    const wick_status status = fit(&job, pixels);
    free(job.pixels);
    return status;
}

wick_status wick_image_place(wick_shape own, wick_shape shape, const wick_image_options *options,
                             float min_area, uint64_t stream, wick_placement *placement)
{
    wick_decoding job = {.options = *options,
                         .wanted = wick_shape_images(1, 1, shape.h, shape.w),
                         .min_area = min_area,
                         .stream = stream};
    WICK_TRY(wick_decoding_plan(&job, own.h, own.w, true));
    *placement = (wick_placement){job.box, (shape.h - job.stored.h) / 2,
                                  (shape.w - job.stored.w) / 2, job.stored.h, job.stored.w};
    return WICK_OK;
}

wick_status wick_image_read_raw(const char *path, int orientation, wick_raw_image *image)
{
    wick_decoding job = {.raw = true};
    const wick_status status = decode(path, &(wick_image_options){.high = UINT8_MAX}, &job);
    free(job.bytes);
    *image = (wick_raw_image){job.pixels, job.shape, job.orientation > 1, job.is_lossy};
    WICK_TRY(status);
    if (job.low < 0 || (job.high > UINT8_MAX && job.high != job.full))
        return wick_fail(WICK_BAD_INPUT,
                         "it has values from %g to %g, and a mask's run from 0 to 255", job.low,
                         job.high);
    job.orientation = image->has_orientation ? job.orientation : orientation;
    if (job.orientation <= 1)
        return WICK_OK;
    if (job.orientation >= 5)
        image->shape = wick_shape_images(1, job.shape.c, job.shape.w, job.shape.h);
    job.stored = job.shape;
    job.wanted = image->shape;
    if ((image->pixels = malloc((size_t)wick_shape_count(job.shape))))
        place(&job, job.pixels, image->pixels);
    free(job.pixels);
    return image->pixels ? WICK_OK : wick_fail_allocation();
}
