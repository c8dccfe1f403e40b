#include "train/likeness.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* Of images that stream from their files, this many stand for all. */
enum { COMPARED_FILES = 64 };

static uint64_t with_bytes(uint64_t hash, const void *data, int64_t bytes)
{
    return wick_random_bits(hash, crc32_z(0, data, (size_t)bytes));
}

#define WITH_VALUE(hash, value) with_bytes(hash, &(value), sizeof(value))

static uint64_t hash_model(const wick_model *model)
{
    const int64_t sizes[] = {model->channels, model->height, model->width, model->classes};
    return WITH_VALUE(wick_hash(model->text), sizes);
}

static uint64_t hash_flags(const wick_training *training)
{
    const wick_recipe *recipe = &training->model->recipe;
    const wick_augment *augment = &recipe->augment;
    const int64_t integers[] = {recipe->epochs,     recipe->steps,        recipe->batch,
                                recipe->accumulate, recipe->seed,         recipe->rule,
                                recipe->schedule,   recipe->init,         recipe->nesterov,
                                augment->flip,      augment->shift,       augment->cutout,
                                training->resume,   training->stop_after, training->sync_batchnorm};
    const double reals[] = {recipe->learning_rate, recipe->momentum,        recipe->weight_decay,
                            recipe->clip,          recipe->label_smoothing, recipe->warmup,
                            augment->crop,         augment->jitter,         augment->mixup};
    return WITH_VALUE(WITH_VALUE(wick_hash(recipe->freeze), integers), reals);
}

static uint64_t hash_weights(const wick_safetensors *file)
{
    uint64_t hash = 0;
    for (int i = 0; file && i < file->count; i++)
        hash = with_bytes(hash, file->tensors[i].data, wick_stored_bytes(&file->tensors[i]));
    return hash;
}

static wick_status hash_split(const wick_split *split, uint64_t *hash)
{
    const int64_t count = split->shape.n;
    const int64_t bytes = wick_split_image_bytes(split);
    *hash = with_bytes(*hash, split->labels, count * (int64_t)sizeof *split->labels);
    if (split->images) {
        *hash = with_bytes(*hash, split->images, count * bytes);
        return WICK_OK;
    }
    uint8_t *pixels = malloc((size_t)bytes);
    wick_status status = pixels ? WICK_OK : wick_fail_allocation();
    for (int64_t i = 0; i < count && status == WICK_OK; i += 1 + count / COMPARED_FILES) {
        status = wick_split_read(split, i, 0, 0, pixels);
        *hash = status == WICK_OK ? with_bytes(*hash, pixels, bytes) : 0;
    }
    free(pixels);
    return status;
}

wick_status wick_check_ranks_alike(const wick_runtime *runtime, const wick_training *training)
{
    wick_ranks *ranks = training->ranks;
    if (!ranks)
        return WICK_OK;
    /* The stages decide the order of the sums, which must be the same everywhere. */
    const int64_t device[] = {wick_runs_on_cpu(runtime), runtime->options.precision,
                              runtime->stages & (WICK_STAGE_FUSE | WICK_STAGE_REUSE)};
    uint64_t data = 0;
    WICK_TRY(wick_ranks_compare(ranks, "version of Wick", wick_hash(wick_version())));
    WICK_TRY(wick_ranks_compare(ranks, "device, precision or stages", WITH_VALUE(0, device)));
    WICK_TRY(hash_split(&training->set->splits[WICK_TRAIN], &data));
    WICK_TRY(hash_split(&training->set->splits[wick_dataset_held_out(training->set)], &data));
    WICK_TRY(wick_ranks_compare(ranks, "data", data));
    WICK_TRY(wick_ranks_compare(ranks, "model", hash_model(training->model)));
    WICK_TRY(wick_ranks_compare(ranks, "recipe or flags", hash_flags(training)));
    WICK_TRY(wick_ranks_compare(ranks, "weights", hash_weights(training->weights)));
    return wick_ranks_compare(ranks, "standardisation", WITH_VALUE(0, training->standardization));
}
