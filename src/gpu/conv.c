/* The GPU's side of the convolution interface: lists every family's candidates, keeps those made
 * ready, and cuts a batch into slices when it is too large for 32-bit indices. */
#include "gpu/conv.h"

#include "gpu/kernels/conv_kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void wick_gpu_offer(wick_gpu_offers *offers, const char *name)
{
    wick_conv_algorithm candidate = {.ms = 0};
    for (int i = 0; i < offers->count; i++)
        if (strcmp(offers->candidates[i].name, name) == 0)
            return;
    if (offers->count < WICK_MAX_ALGORITHMS && strlen(name) < sizeof candidate.name) {
        memcpy(candidate.name, name, strlen(name));
        offers->candidates[offers->count++] = candidate;
    }
}

static wick_status list_thin(wick_gpu *gpu, const wick_conv *conv, wick_gpu_offers *offers)
{
    if (wick_gpu_thin_scratch(gpu, conv) >= 0 && conv->height * conv->width > 1)
        wick_gpu_offer(offers, "thin");
    return WICK_OK;
}

static wick_status prepare_thin(wick_gpu *gpu, const char *variant, wick_gpu_algorithm *algorithm)
{
    algorithm->about.scratch_bytes = wick_gpu_thin_scratch(gpu, &algorithm->conv);
    if (*variant || algorithm->about.scratch_bytes < 0)
        return wick_fail(WICK_BAD_INPUT, "thin%s does not take this convolution", variant);
    return WICK_OK;
}

static wick_status run_thin(wick_gpu *gpu, const wick_gpu_algorithm *algorithm,
                            const wick_conv_operands *operands, void *scratch)
{
    return wick_gpu_thin_conv(gpu, &algorithm->conv, operands, scratch);
}

/* It is slow even to time on a large convolution, so there it is only the last resort. */
static wick_status list_direct(wick_gpu *gpu, const wick_conv *conv, wick_gpu_offers *offers)
{
    (void)gpu;
    const bool small = offers->breadth != WICK_LIST_LIKELY && wick_conv_flops(conv) < 1e9;
    const bool last_resort = offers->breadth == WICK_LIST_ALL && !offers->has_scratch_free;
    if (small || last_resort)
        wick_gpu_offer(offers, "direct");
    return WICK_OK;
}

static wick_status prepare_direct(wick_gpu *gpu, const char *variant, wick_gpu_algorithm *algorithm)
{
    (void)gpu;
    (void)algorithm;
    return *variant ? wick_fail(WICK_BAD_INPUT, "there is no algorithm direct%s", variant)
                    : WICK_OK;
}

static wick_status run_direct(wick_gpu *gpu, const wick_gpu_algorithm *algorithm,
                              const wick_conv_operands *operands, void *scratch)
{
    (void)scratch;
    return wick_gpu_direct_conv(gpu, &algorithm->conv, operands);
}

static const wick_gpu_family thin = {"thin", list_thin, prepare_thin, run_thin, free};
static const wick_gpu_family direct = {"direct", list_direct, prepare_direct, run_direct, free};
static const wick_gpu_family *const families[] = {&thin, &wick_gpu_cublas, &wick_gpu_cudnn,
                                                  &direct};

static bool same_conv(const wick_conv *a, const wick_conv *b)
{
    return a->pass == b->pass && a->batch == b->batch && a->channels == b->channels &&
           a->height == b->height && a->width == b->width && a->out_channels == b->out_channels &&
           a->groups == b->groups && memcmp(&a->window, &b->window, sizeof a->window) == 0 &&
           a->bias == b->bias && a->relu == b->relu && a->accumulate == b->accumulate;
}

wick_status wick_gpu_algorithm_get(wick_gpu *gpu, const wick_conv *conv, const char *name,
                                   const wick_gpu_algorithm **algorithm)
{
    for (*algorithm = gpu->algorithms; *algorithm; *algorithm = (*algorithm)->next)
        if (same_conv(&(*algorithm)->conv, conv) && strcmp((*algorithm)->about.name, name) == 0)
            return WICK_OK;
    wick_gpu_algorithm made = {.conv = *conv, .about.deterministic = true, .next = gpu->algorithms};
    snprintf(made.about.name, sizeof made.about.name, "%s", name);
    for (int i = 0; i < WICK_LENGTH(families); i++)
        if (strncmp(name, families[i]->prefix, strlen(families[i]->prefix)) == 0)
            made.family = families[i];
    if (!made.family)
        return wick_fail(WICK_BAD_INPUT, "%s has no algorithm \"%s\"", gpu->device.name, name);
    WICK_TRY(made.family->prepare(gpu, name + strlen(made.family->prefix), &made));
    wick_gpu_algorithm *kept = malloc(sizeof *kept);
    if (!kept) {
        made.family->free(made.plan);
        return wick_fail_allocation();
    }
    *kept = made;
    *algorithm = gpu->algorithms = kept;
    return WICK_OK;
}

void wick_gpu_conv_free(wick_gpu *gpu)
{
    while (gpu->algorithms) {
        wick_gpu_algorithm *first = gpu->algorithms;
        gpu->algorithms = first->next;
        first->family->free(first->plan);
        free(first);
    }
}

/* The slice of the batch from image `first` on. Slices are as few and as even as can be, and a
 * multiple of 8 images where possible, which keeps their addresses aligned. */
static wick_conv slice_at(const wick_conv *conv, int64_t first)
{
    const wick_shape y = wick_conv_y_shape(conv);
    const int64_t image = wick_max(conv->channels * conv->height * conv->width, y.c * y.h * y.w);
    const int64_t most = wick_max(INT32_MAX / wick_max(image, 1), 1);
    const int64_t multiple = most >= 8 ? 8 : 1;
    const int64_t count =
        conv->batch <= most ? 1 : wick_divide_up(conv->batch, most - most % multiple);
    wick_conv slice = *conv;
    slice.batch =
        wick_min(wick_round_up(wick_divide_up(conv->batch, count), multiple), conv->batch - first);
    slice.accumulate |= conv->pass == WICK_FILTER_GRADIENT && first > 0;
    return slice;
}

static wick_status list(wick_device *device, const wick_conv *conv, wick_breadth breadth,
                        wick_conv_algorithm *candidates, int *count)
{
    const wick_conv slice = slice_at(conv, 0);
    wick_gpu_offers offers = {.candidates = candidates, .breadth = breadth};
    for (int i = 0; i < WICK_LENGTH(families); i++)
        WICK_TRY(families[i]->list(wick_gpu_of(device), &slice, &offers));
    *count = offers.count;
    return WICK_OK;
}

static wick_status prepare(wick_device *device, const wick_conv *conv, wick_conv_algorithm *about)
{
    about->scratch_bytes = 0;
    about->deterministic = true;
    for (int64_t first = 0; first < conv->batch;) {
        const wick_conv slice = slice_at(conv, first);
        const wick_gpu_algorithm *algorithm = NULL;
        WICK_TRY(wick_gpu_algorithm_get(wick_gpu_of(device), &slice, about->name, &algorithm));
        about->scratch_bytes = wick_max(about->scratch_bytes, algorithm->about.scratch_bytes);
        about->deterministic &= algorithm->about.deterministic;
        first += slice.batch;
    }
    return WICK_OK;
}

static wick_buffer images_of(const wick_buffer *whole, int64_t first, int64_t count)
{
    wick_buffer part = *whole;
    part.data = (char *)whole->data + wick_buffer_bytes(whole) / whole->shape.n * first;
    part.shape.n = count;
    return part;
}

static wick_status run(wick_device *device, const wick_conv *conv, const char *name,
                       const wick_conv_operands *operands, void *scratch)
{
    wick_gpu *gpu = wick_gpu_of(device);
    for (int64_t first = 0; first < conv->batch;) {
        const wick_conv slice = slice_at(conv, first);
        const wick_buffer x = images_of(operands->x, first, slice.batch);
        const wick_buffer y = images_of(operands->y, first, slice.batch);
        const wick_conv_operands part = {&x, operands->filter, &y,
                                         conv->bias ? operands->bias : NULL};
        const wick_gpu_algorithm *algorithm = NULL;
        WICK_TRY(wick_gpu_algorithm_get(gpu, &slice, name, &algorithm));
        WICK_TRY(algorithm->family->run(gpu, algorithm, &part, scratch));
        first += slice.batch;
    }
    return WICK_OK;
}

void wick_gpu_conv_functions(wick_device *device)
{
    device->conv_list = list;
    device->conv_prepare = prepare;
    device->conv_run = run;
}
