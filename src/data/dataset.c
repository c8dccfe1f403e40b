#include "data/dataset.h"

#include "data/idx.h"
#include "data/image.h"
#include "tensor/batch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *const wick_split_names[WICK_SPLIT_COUNT] = {"train", "val", "test"};

static wick_status read_splits(const char *path, wick_dataset *set)
{
    const bool embedded = !path || !*path;
    set->path = embedded ? strdup("") : realpath(path, NULL);
    if (!set->path && (embedded || errno == ENOMEM))
        return wick_fail_allocation();
    if (!set->path)
        return wick_fail(WICK_BAD_INPUT, "cannot read the data set %s: %s", path, strerror(errno));
    WICK_TRY(embedded ? wick_idx_load_embedded(set->splits) : wick_idx_load(path, set->splits));

    wick_split *splits = set->splits;
    if (!splits[WICK_TRAIN].shape.n && !(splits[WICK_VAL].shape.n && splits[WICK_TEST].shape.n)) {
        wick_split *only = &splits[wick_dataset_held_out(set)];
        splits[WICK_TRAIN] = *only;
        *only = (wick_split){0};
    }
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++)
        for (int64_t i = 0; i < splits[kind].shape.n; i++)
            set->classes = wick_max(set->classes, splits[kind].labels[i] + 1);
    set->class_names = (char **)calloc((size_t)set->classes, sizeof(char *));
    for (int64_t i = 0; i < set->classes; i++)
        if (!set->class_names ||
            !(set->class_names[i] = strdup(wick_text_format("%" PRId64, i).text)))
            return wick_fail_allocation();
    return WICK_OK;
}

wick_data_options wick_data_options_for(const wick_model *model)
{
    return (wick_data_options){
        .shape = wick_shape_images(1, model->channels, model->height, model->width),
        .cache_bytes = (int64_t)2 << 30};
}

wick_status wick_dataset_match_classes(wick_dataset *set, char *const *names, int64_t count)
{
    (void)names;
    if (set->classes > count)
        return wick_fail(WICK_BAD_INPUT,
                         "the data set has %" PRId64 " classes, and the model only %" PRId64,
                         set->classes, count);
    return WICK_OK;
}

wick_status wick_split_image(const wick_split *split, int64_t index, wick_shape shape,
                             uint8_t *pixels)
{
    const wick_shape from = split->shape;
    const wick_batch_options sizes = {(int)from.h,  (int)from.w,  (int)from.c,
                                      (int)shape.h, (int)shape.w, .channels = (int)shape.c};
    const uint8_t *image = split->images + index * wick_split_image_bytes(split);
    for (int i = 0; i < shape.h * shape.w * shape.c; i++)
        pixels[i] = (uint8_t)lrintf(wick_batch_resample(
            &sizes, image,
            wick_batch_box((float)from.h, (float)from.w, (float)shape.h, (float)shape.w, 0, 0),
            i / sizes.channels / sizes.width, i / sizes.channels % sizes.width,
            i % sizes.channels));
    return WICK_OK;
}

wick_text wick_split_name(const wick_split *split, int64_t index)
{
    (void)split;
    return wick_text_format("#%" PRId64, index);
}

wick_status wick_dataset_load(const char *path, const wick_data_options *options, wick_dataset *set)
{
    (void)options;
    *set = (wick_dataset){0};
    const wick_status status = read_splits(path, set);
    if (status != WICK_OK)
        wick_dataset_free(set);
    return status;
}

void wick_dataset_free(wick_dataset *set)
{
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++) {
        free(set->splits[kind].images);
        free(set->splits[kind].labels);
    }
    for (int64_t i = 0; set->class_names && i < set->classes; i++)
        free(set->class_names[i]);
    free((void *)set->class_names);
    free(set->path);
    *set = (wick_dataset){0};
}

wick_split_kind wick_dataset_held_out(const wick_dataset *set)
{
    if (set->splits[WICK_VAL].shape.n)
        return WICK_VAL;
    return set->splits[WICK_TEST].shape.n ? WICK_TEST : WICK_TRAIN;
}

/* How many of each class are still to be seen, and how many of those are to be held out. */
typedef struct {
    int64_t left, wanted;
} quota;

/* Takes each sample with the chance wanted / left, which meets every quota exactly. */
static void move_quotas(wick_split *train, wick_split *val, quota *quotas)
{
    const uint64_t stream = wick_random_stream(0, wick_hash("held out"));
    const int64_t count = train->shape.n;
    const int64_t bytes = wick_split_image_bytes(train);
    train->shape.n = 0;
    val->shape = train->shape;
    for (int64_t i = 0; i < count; i++) {
        quota *share = &quotas[train->labels[i]];
        const bool held = wick_batch_draw(stream, (uint64_t)i, (int)share->left--) < share->wanted;
        share->wanted -= held;
        wick_split *to = held ? val : train;
        memmove(to->images + to->shape.n * bytes, train->images + i * bytes, (size_t)bytes);
        to->labels[to->shape.n++] = train->labels[i];
    }
}

wick_status wick_dataset_hold_out(wick_dataset *set)
{
    if (wick_dataset_held_out(set) != WICK_TRAIN)
        return WICK_OK;
    wick_split *train = &set->splits[WICK_TRAIN];
    wick_split *val = &set->splits[WICK_VAL];
    quota *quotas = calloc((size_t)set->classes, sizeof *quotas);
    if (!quotas)
        return wick_fail_allocation();
    for (int64_t i = 0; i < train->shape.n; i++)
        quotas[train->labels[i]].left++;
    int64_t held = 0;
    for (quota *share = quotas; share < quotas + set->classes; share++) {
        share->wanted = share->left < 2 ? 0 : wick_max((share->left + 5) / 10, 1);
        held += share->wanted;
    }
    if (held > 0) {
        val->images = malloc((size_t)(held * wick_split_image_bytes(train)));
        val->labels = malloc((size_t)held * sizeof *val->labels);
    }
    if (val->images && val->labels)
        move_quotas(train, val, quotas);
    free(quotas);
    if (held == 0)
        return wick_fail(WICK_BAD_INPUT,
                         "%s has no class with two samples, so none can be held out", set->path);
    return val->shape.n ? WICK_OK : wick_fail_allocation();
}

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
        moments[0] = (double)sum;
        moments[1] = (double)squares;
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const double value =
            wick_batch_channel(pixels + i * from_channels, from_channels, channels, c);
        moments[0] += value;
        moments[1] += value * value;
    }
}

wick_status wick_split_statistics(const wick_split *split, int64_t channels,
                                  wick_standardization *standardization)
{
    if (!wick_batch_converts(split->shape.c, channels))
        return wick_fail(WICK_BAD_INPUT,
                         "the images have %" PRId64 " channels and the model takes %" PRId64
                         "; Wick converts only to 1 or 3, and reads at most %d",
                         split->shape.c, channels, WICK_BATCH_CHANNELS);
    const int64_t pixels = wick_shape_rows(split->shape);
    *standardization = (wick_standardization){0};
    for (int c = 0; c < channels; c++) {
        double moments[2] = {0, 0};
        add_moments(split->images, pixels, (int)split->shape.c, (int)channels, c, moments);
        const double mean = moments[0] / (double)pixels;
        const double variance = moments[1] / (double)pixels - mean * mean;
        standardization->mean[c] = (float)(mean / 255);
        /* A channel that never varies is left unscaled. */
        standardization->deviation[c] = variance > 1e-4 ? (float)(sqrt(variance) / 255) : 1;
    }
    return WICK_OK;
}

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

wick_status wick_split_read(const wick_split *split, int64_t index, float crop, uint64_t stream,
                            uint8_t *pixels)
{
    if (!split->images)
        return wick_image_crop(split->files[index], split->shape, crop, stream, pixels);
    const int64_t bytes = wick_split_image_bytes(split);
    memcpy(pixels, split->images + index * bytes, (size_t)bytes);
    return WICK_OK;
}
