/* The batch op, which turns a data set's bytes into a network's input. Both devices build these
 * formulas.
 *
 * batch(images, labels, [order]) -> x, batch_labels. `details` is a wick_batch_options.
 *     images: UINT8 (count, h, w, c). labels: INT32 (count). order: INT32 (length).
 *     x: the device's type, (batch, H, W, C). batch_labels: INT32 (batch).
 * For each n, with sample = wick_batch_pick(..., n):
 *     batch_labels[n] = sample.label, and x[n, row, column, c] = wick_batch_value(...).
 * It reads the step's state but never changes it, so it may run twice in a step. */
#ifndef WICK_TENSOR_BATCH_H
#define WICK_TENSOR_BATCH_H

#include "tensor/augment.h"
#include "tensor/buffer.h"
#include "tensor/step.h"

enum { WICK_BATCH_IMAGES, WICK_BATCH_LABELS, WICK_BATCH_ORDER };
enum { WICK_BATCH_CHANNELS = 16 };

/* Plain values, so a kernel can take it as an argument. */
typedef struct {
    int from_height, from_width, from_channels; /* of the images */
    int height, width, channels;                /* of x */
    int64_t batch, order_length;
    wick_augment augment;                                        /* in pixels of x */
    float scale[WICK_BATCH_CHANNELS], bias[WICK_BATCH_CHANNELS]; /* x = byte * scale + bias */
} wick_batch_options;

/* All that is the same for the pixels of one sample. */
typedef struct {
    const uint8_t *image;
    int32_t label;
    bool flip;
    int down, right;         /* the shift */
    int hole_top, hole_left; /* the cutout's corner */
} wick_batch_sample;

/* From 0 to count - 1. */
WICK_FORMULA int wick_batch_draw(uint64_t stream, uint64_t index, int count)
{
    return (int)((wick_random_bits(stream, index) >> 32) * (uint64_t)count >> 32);
}

/* Sample n is order[(batches * batch + n) % length], or image n if `order` is NULL. An entry ~i,
 * which is negative, pads a short batch with image i and the label -1. Augmentation depends only on
 * the seed and the sample's position in the run, so two batches of 32 equal one of 64. */
WICK_FORMULA wick_batch_sample wick_batch_pick(const wick_batch_options *options,
                                               const wick_step_state *state, const uint8_t *images,
                                               const int32_t *labels, const int32_t *order,
                                               int64_t n)
{
    const int64_t position = state->batches * options->batch + n;
    const int64_t entry = order ? order[position % options->order_length] : n;
    const int64_t index = entry < 0 ? ~entry : entry;
    const uint64_t purpose = 0x6175676d656e74U; /* "augment" */
    const uint64_t stream =
        wick_random_bits(wick_random_stream(state->seed, purpose), (uint64_t)position);
    const wick_augment augment = options->augment;
    wick_batch_sample sample;
    sample.image =
        images + index * options->from_height * options->from_width * options->from_channels;
    sample.label = entry < 0 ? -1 : labels[index];
    sample.flip = augment.flip && wick_batch_draw(stream, 0, 2);
    sample.down = wick_batch_draw(stream, 1, 2 * augment.shift + 1) - augment.shift;
    sample.right = wick_batch_draw(stream, 2, 2 * augment.shift + 1) - augment.shift;
    sample.hole_top =
        wick_batch_draw(stream, 3, (int)wick_max(options->height - augment.cutout + 1, 1));
    sample.hole_left =
        wick_batch_draw(stream, 4, (int)wick_max(options->width - augment.cutout + 1, 1));
    return sample;
}

/* Whether wick_batch_channel knows the conversion. */
WICK_FORMULA bool wick_batch_converts(int64_t from_channels, int64_t channels)
{
    return channels <= WICK_BATCH_CHANNELS &&
           (from_channels == channels || (from_channels <= 4 && (channels == 1 || channels == 3)));
}

/* Channel c of a pixel, from 0 to 255. Grey is BT.601, and alpha is laid over white. */
WICK_FORMULA float wick_batch_channel(const uint8_t *pixel, int from_channels, int channels, int c)
{
    if (from_channels == channels)
        return pixel[c];
    float value = pixel[from_channels >= 3 ? c : 0];
    if (from_channels >= 3 && channels == 1)
        value = 0.299F * value + 0.587F * (float)pixel[1] + 0.114F * (float)pixel[2];
    if (from_channels % 2 == 0)
        value = 255 + (value - 255) * (float)pixel[from_channels - 1] / 255;
    return value;
}

/* The image scaled until it just covers x, with the centres together. The filter is a triangle:
 * bilinear when enlarging, and as wide as a new pixel when shrinking, which antialiases. */
WICK_FORMULA float wick_batch_resample(const wick_batch_options *options, const uint8_t *image,
                                       int row, int column, int c)
{
    const float rows = (float)options->from_height;
    const float columns = (float)options->from_width;
    const float step = fminf(rows / (float)options->height, columns / (float)options->width);
    const float reach = fmaxf(step, 1);
    const float y = ((float)(2 * row + 1 - options->height) * step + rows - 1) / 2;
    const float x = ((float)(2 * column + 1 - options->width) * step + columns - 1) / 2;
    const int top = (int)fmaxf(floorf(y - reach) + 1, 0);
    const int left = (int)fmaxf(floorf(x - reach) + 1, 0);
    const int bottom = (int)fminf(ceilf(y + reach), rows);
    const int right = (int)fminf(ceilf(x + reach), columns);
    float sum = 0;
    float total = 0;
    for (int i = top; i < bottom; i++) {
        for (int j = left; j < right; j++) {
            const float weight = (reach - fabsf((float)i - y)) * (reach - fabsf((float)j - x));
            const uint8_t *pixel =
                image + ((int64_t)i * options->from_width + j) * options->from_channels;
            sum += weight * wick_batch_channel(pixel, options->from_channels, options->channels, c);
            total += weight;
        }
    }
    return sum / total;
}

/* The cutout, and what a shift uncovers, are 0: the mean colour. */
WICK_FORMULA float wick_batch_value(const wick_batch_options *options,
                                    const wick_batch_sample *sample, int row, int column, int c)
{
    const unsigned hole = (unsigned)options->augment.cutout;
    if ((unsigned)(row - sample->hole_top) < hole && (unsigned)(column - sample->hole_left) < hole)
        return 0;
    row -= sample->down;
    column = (sample->flip ? options->width - 1 - column : column) - sample->right;
    if (row < 0 || row >= options->height || column < 0 || column >= options->width)
        return 0;
    float value;
    if (options->from_height == options->height && options->from_width == options->width) {
        const int64_t pixel = (int64_t)row * options->width + column;
        value = wick_batch_channel(sample->image + pixel * options->from_channels,
                                   options->from_channels, options->channels, c);
    } else {
        value = wick_batch_resample(options, sample->image, row, column, c);
    }
    return value * options->scale[c] + options->bias[c];
}

#endif
