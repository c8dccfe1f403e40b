/* Reads a split's samples from memory, files or a packed set. Also gives their digests, their mean
 * and standard deviation, and the order of an epoch. */
#include "data/dataset.h"
#include "data/digest.h"
#include "data/image.h"
#include "data/thread_pool.h"
#include "ops/batch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Image files are measured on an even sample of this size, rather than all decoded once more. */
enum { MEASURED_BYTES = 256 << 20, MEASURED_PARTS = 64 };

static wick_status read_packed(const wick_split *split, int64_t offset, int64_t bytes, uint8_t *to)
{
    if (pread(fileno(split->pack), to, (size_t)bytes, offset) == bytes)
        return WICK_OK;
    return wick_fail(WICK_BAD_INPUT, "the packed data set can no longer be read");
}

wick_status wick_split_read(const wick_split *split, int64_t index, float crop, uint64_t stream,
                            uint8_t *pixels)
{
    const int64_t bytes = wick_split_image_bytes(split);
    const int64_t area = split->shape.h * split->shape.w;
    uint8_t *mask = pixels + area * split->shape.c;
    if (split->images) {
        memcpy(pixels, split->images + index * bytes, (size_t)bytes);
        return WICK_OK;
    }
    if (split->files) {
        WICK_TRY(wick_image_crop(split->files[index], split->shape, &split->image, crop, stream,
                                 pixels));
        return split->masked ? wick_mask_crop(split->masks[index], &split->legend, split->shape,
                                              &split->image, crop, stream, mask)
                             : WICK_OK;
    }
    const int64_t offset = split->offsets[index];
    WICK_TRY(read_packed(split, offset, mask - pixels, pixels));
    return split->masked
               ? read_packed(split, split->masks_at + (offset - split->images_at) / split->shape.c,
                             area, mask)
               : WICK_OK;
}

wick_status wick_split_mask(const wick_split *split, int64_t index, wick_shape shape,
                            uint8_t *classes)
{
    if (split->files)
        return wick_mask_crop(split->masks[index], &split->legend, shape, &split->image, 0, 0,
                              classes);
    const wick_shape from = split->shape;
    uint8_t *sample = malloc((size_t)wick_split_image_bytes(split));
    wick_status status =
        sample ? wick_split_read(split, index, 0, 0, sample) : wick_fail_allocation();
    if (status == WICK_OK)
        status = wick_mask_fit(sample + from.h * from.w * from.c, from, shape, &split->image, 0, 0,
                               classes);
    free(sample);
    return status;
}

wick_status wick_split_image(const wick_split *split, int64_t index, wick_shape shape,
                             uint8_t *pixels)
{
    const wick_shape from = split->shape;
    if (from.h == shape.h && from.w == shape.w && from.c == shape.c && !split->masked)
        return wick_split_read(split, index, 0, 0, pixels);
    if (split->files)
        return wick_image_load(split->files[index], shape, &split->image, pixels);
    uint8_t *image = malloc((size_t)wick_split_image_bytes(split));
    if (!image)
        return wick_fail_allocation();
    const wick_status status = wick_split_read(split, index, 0, 0, image);
    const wick_batch_options sizes = {(int)from.h,  (int)from.w,  (int)from.c,
                                      (int)shape.h, (int)shape.w, .channels = (int)shape.c};
    const wick_box box =
        wick_batch_box((float)from.h, (float)from.w, (float)shape.h, (float)shape.w, 0, 0);
    for (int row = 0; row < shape.h && status == WICK_OK; row++)
        for (int column = 0; column < shape.w; column++)
            for (int c = 0; c < shape.c; c++)
                *pixels++ = wick_byte(
                    wick_batch_resample(&sizes, image, box, (float)row, (float)column, c));
    free(image);
    return status;
}

wick_text wick_split_name(const wick_split *split, int64_t index)
{
    if (!split->files)
        return wick_text_format("#%" PRId64, index);
    const char *path = split->files[index];
    return wick_text_format(
        "%s", path + wick_max((int64_t)(strlen(path) + 1) - (int64_t)sizeof(wick_text), 0));
}

wick_status wick_split_check_channels(const wick_split *split, int64_t channels)
{
    if (wick_batch_converts(split->shape.c, channels))
        return WICK_OK;
    return wick_fail(WICK_BAD_INPUT,
                     "the images have %" PRId64 " channels, and %" PRId64
                     " are wanted; Wick converts only to 1 or 3, and reads at most %d",
                     split->shape.c, channels, WICK_BATCH_CHANNELS);
}

/* ---- Identifying and selecting samples ---- */

static wick_status identify_sample(void *context, int64_t index)
{
    const wick_split *split = context;
    const int64_t bytes = wick_split_image_bytes(split);
    if (split->files || split->images) {
        split->ids[index] = split->files
                                ? split->facts[index].digest
                                : wick_digest(split->images + index * bytes, (size_t)bytes);
        return WICK_OK;
    }
    uint8_t *pixels = malloc((size_t)bytes);
    const wick_status status =
        pixels ? wick_split_read(split, index, 0, 0, pixels) : wick_fail_allocation();
    split->ids[index] = status == WICK_OK ? wick_digest(pixels, (size_t)bytes) : 0;
    free(pixels);
    return status;
}

wick_status wick_split_identify(wick_split *split, int threads)
{
    if (split->ids || split->shape.n == 0)
        return WICK_OK;
    split->ids = malloc((size_t)split->shape.n * sizeof *split->ids);
    return split->ids ? wick_in_parallel(threads, split->shape.n, identify_sample, split)
                      : wick_fail_allocation();
}

int64_t wick_split_hash_targets(const wick_split *split)
{
    const int32_t *words = wick_split_target(split, 0);
    uint64_t hash = 0;
    for (int64_t i = 0; i < split->shape.n * wick_split_target_bytes(split) / 4; i++)
        hash = wick_random_bits(hash, (uint64_t)words[i] + 1);
    return (int64_t)(hash >> 1);
}

void wick_split_free(wick_split *split)
{
    for (int64_t i = 0; split->files && i < split->shape.n; i++)
        free(split->files[i]);
    for (int64_t i = 0; split->masks && i < split->shape.n; i++)
        free(split->masks[i].path);
    free((void *)split->files);
    free(split->masks);
    free(split->values);
    free(split->images);
    free(split->labels);
    free(split->ids);
    free(split->offsets);
    free(split->facts);
}

static void copy_items(void *to, const void *from, size_t size, const int64_t *indexes,
                       int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        memmove((char *)to + (size_t)i * size, (const char *)from + (size_t)indexes[i] * size,
                size);
}

/* NULL if `list` is, or if memory runs out, which clears `whole`. */
static void *gathered(const void *list, size_t size, const int64_t *indexes, int64_t count,
                      bool *whole)
{
    void *items = list ? malloc((size_t)count * size + 1) : NULL;
    if (items)
        copy_items(items, list, size, indexes, count);
    *whole &= items || !list;
    return items;
}

wick_status wick_split_gather(wick_split *from, const int64_t *indexes, int64_t count,
                              wick_split *to)
{
    /* The images may be most of the host's memory, so they move in place if none moves later. */
    bool in_place = from == to && from->images;
    for (int64_t i = 0; i < count; i++)
        in_place &= indexes[i] >= i;
    const size_t bytes = (size_t)wick_split_image_bytes(from);
    bool whole = true;
    wick_split result = *from;
    result.shape.n = count;
    result.labels = gathered(from->labels, sizeof *from->labels, indexes, count, &whole);
    result.ids = gathered(from->ids, sizeof *from->ids, indexes, count, &whole);
    result.offsets = gathered(from->offsets, sizeof *from->offsets, indexes, count, &whole);
    result.images = gathered(in_place ? NULL : from->images, bytes, indexes, count, &whole);
    result.files =
        (char **)gathered((void *)from->files, sizeof *from->files, indexes, count, &whole);
    for (int64_t i = 0; result.files && i < count; i++)
        whole &= (result.files[i] = strdup(result.files[i])) != NULL;
    result.values =
        gathered(from->values, (size_t)from->columns * sizeof(float), indexes, count, &whole);
    result.masks = gathered(from->masks, sizeof *from->masks, indexes, count, &whole);
    for (int64_t i = 0; result.masks && i < count; i++)
        whole &= (result.masks[i].path = strdup(result.masks[i].path)) != NULL;
    if (!whole) {
        wick_split_free(&result);
        return wick_fail_allocation();
    }
    if (in_place) {
        copy_items(from->images, from->images, bytes, indexes, count);
        result.images = from->images;
        from->images = NULL;
    }
    wick_split_free(to);
    *to = result;
    return WICK_OK;
}

/* ---- Statistics ---- */

/* The sum of one channel's values over a run of pixels, and of their squares. */
static void add_moments(const uint8_t *pixels, int64_t count, int from_channels, int channels,
                        int c, double *moments)
{
    if (from_channels == channels || from_channels == 1) {
        /* Whole numbers are exact, and several times quicker. */
        const uint8_t *values = pixels + (from_channels == 1 ? 0 : c);
        uint64_t sum = 0;
        uint64_t squares = 0;
        for (int64_t i = 0; i < count; i++) {
            const uint64_t value = values[i * from_channels];
            sum += value;
            squares += value * value;
        }
        moments[0] += (double)sum;
        moments[1] += (double)squares;
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const double value =
            wick_batch_channel(pixels + i * from_channels, from_channels, channels, c);
        moments[0] += value;
        moments[1] += value * value;
    }
}

typedef struct {
    const wick_split *split;
    int channels;
    int64_t count; /* of the samples that are measured */
    double moments[MEASURED_PARTS][WICK_MAX_IMAGE_CHANNELS][2];
} measuring;

static wick_status measure_part(void *context, int64_t part)
{
    measuring *job = context;
    const wick_shape shape = job->split->shape;
    uint8_t *image = malloc((size_t)wick_split_image_bytes(job->split));
    wick_status status = image ? WICK_OK : wick_fail_allocation();
    for (int64_t i = part; i < job->count && status == WICK_OK; i += MEASURED_PARTS) {
        status = wick_split_read(job->split, i * shape.n / job->count, 0, 0, image);
        for (int c = 0; c < job->channels && status == WICK_OK; c++)
            add_moments(image, shape.h * shape.w, (int)shape.c, job->channels, c,
                        job->moments[part][c]);
    }
    free(image);
    return status;
}

wick_status wick_split_statistics(const wick_split *split, int64_t channels, int threads,
                                  wick_standardization *standardization)
{
    WICK_TRY(wick_split_check_channels(split, channels));
    measuring job = {.split = split, .channels = (int)channels, .count = split->shape.n};
    if (split->files)
        job.count = wick_min(job.count, 1 + MEASURED_BYTES / wick_split_image_bytes(split));
    WICK_TRY(wick_in_parallel(threads, MEASURED_PARTS, measure_part, &job));
    const double pixels = (double)(job.count * split->shape.h * split->shape.w);
    *standardization = (wick_standardization){0};
    for (int c = 0; c < channels; c++) {
        double sum = 0;
        double squares = 0;
        for (int part = 0; part < MEASURED_PARTS; part++) {
            sum += job.moments[part][c][0];
            squares += job.moments[part][c][1];
        }
        const double mean = sum / pixels;
        const double variance = squares / pixels - mean * mean;
        standardization->mean[c] = (float)(mean / 255);
        /* A channel that never varies is left unscaled. */
        standardization->std[c] = variance > 1e-4 ? (float)(sqrt(variance) / 255) : 1;
    }
    return WICK_OK;
}

wick_column_summary wick_split_column(const wick_split *split, int64_t column)
{
    /* Welford's method, which keeps its digits when the mean is far from zero. */
    wick_column_summary sum = {.least = INFINITY, .most = -INFINITY};
    double squares = 0;
    for (int64_t i = 0; i < split->shape.n; i++) {
        const double value = split->values[i * split->columns + column];
        const double distance = value - sum.mean;
        sum.mean += distance / (double)(i + 1);
        squares += distance * (value - sum.mean);
        sum.least = fmin(sum.least, value);
        sum.most = fmax(sum.most, value);
    }
    sum.deviation = sqrt(squares / (double)split->shape.n);
    return sum;
}

/* ---- Orders ---- */

/* Padding repeats the epoch's first samples, so that batch norm still sees real images. */
static void pad_order(int32_t *order, int64_t count, int64_t length)
{
    for (int64_t i = count; i < length; i++)
        order[i] = ~order[i % count];
}

void wick_order_plain(int32_t *order, int64_t count, int64_t length)
{
    for (int32_t i = 0; i < count; i++)
        order[i] = i;
    pad_order(order, count, length);
}

void wick_order_shuffled(int32_t *order, int64_t count, int64_t length, uint64_t stream)
{
    for (int32_t i = 0; i < count; i++) {
        const int other = wick_batch_draw(stream, (uint64_t)i, i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    pad_order(order, count, length);
}
