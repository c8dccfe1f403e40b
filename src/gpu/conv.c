/* The GPU's side of the convolution interface: lists every family's candidates, keeps those made
 * ready, and cuts a batch into slices when it is too large for 32-bit indices. */
#include "gpu/conv.h"

#include "gpu/kernels/conv_kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static wick_status list_thin(wick_gpu *gpu, const wick_conv_desc *conv, wick_gpu_offers *offers)
{
    if (wick_gpu_thin_scratch(gpu, conv) >= 0 && conv->height * conv->width > 1)
        wick_algorithm_add(offers->list, "thin");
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
                            const wick_conv_buffers *operands, void *scratch)
{
    return wick_gpu_thin_conv(gpu, &algorithm->conv, operands, scratch);
}

/* It is slow even to time on a large convolution, so there it is only the last resort. */
static wick_status list_direct(wick_gpu *gpu, const wick_conv_desc *conv, wick_gpu_offers *offers)
{
    (void)gpu;
    const bool small = offers->list->breadth != WICK_LIST_LIKELY && wick_gpu_loops_are_quick(conv);
    const bool last_resort = offers->list->breadth == WICK_LIST_ALL && !offers->has_scratch_free;
    if (small || last_resort)
        wick_algorithm_add(offers->list, "direct");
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
                              const wick_conv_buffers *operands, void *scratch)
{
    (void)scratch;
    return wick_gpu_direct_conv(gpu, &algorithm->conv, operands);
}

static const wick_gpu_family thin = {"thin",   list_thin, prepare_thin,
                                     run_thin, free,      wick_gpu_thin_fuses};
static const wick_gpu_family direct = {"direct",   list_direct, prepare_direct,
                                       run_direct, free,        NULL};
static const wick_gpu_family *const families[] = {
    &thin,  &wick_gpu_few, &wick_gpu_depthwise, &wick_gpu_cublas, &wick_gpu_cudnn, &wick_gpu_hopper,
    &direct};

/* The folded batch norm needs some filter gradients in fp32, whatever the precision. */
static bool widens(const wick_conv_desc *conv)
{
    return conv->pass == WICK_FILTER_GRADIENT && conv->types.filter == WICK_FLOAT32 &&
           conv->types.x != WICK_FLOAT32;
}

static bool takes(const wick_gpu_family *family, const wick_conv_desc *conv)
{
    if (widens(conv) && family != &wick_gpu_cublas)
        return false;
    if (conv->prologue.norm_gradient && family != &thin)
        return false;
    return !wick_conv_is_fused(conv) || (family->fuses && family->fuses(conv));
}

/* NULL if it is not ready yet. */
static const wick_gpu_algorithm *find(const wick_gpu_algorithm *chain, const wick_text *key,
                                      const char *name)
{
    while (chain &&
           (strcmp(chain->about.name, name) != 0 || strcmp(chain->key.text, key->text) != 0))
        chain = chain->next;
    return chain;
}

wick_status wick_gpu_algorithm_get(wick_gpu *gpu, const wick_conv_desc *conv, const char *name,
                                   const wick_gpu_algorithm **algorithm)
{
    const wick_text key = wick_conv_key(conv);
    wick_gpu_algorithm **chain =
        &gpu->algorithms[(wick_hash(key.text) ^ wick_hash(name)) % WICK_GPU_CHAINS];
    *algorithm = find(*chain, &key, name);
    if (*algorithm)
        return WICK_OK;
    wick_conv_desc narrowed = *conv;
    narrowed.types.filter = widens(conv) ? conv->types.x : conv->types.filter;
    WICK_TRY(wick_conv_require_type(&narrowed, wick_precision_type(gpu->device.precision)));
    wick_gpu_algorithm made = {
        .conv = *conv, .key = key, .about.deterministic = true, .next = *chain};
    snprintf(made.about.name, sizeof made.about.name, "%s", name);
    for (int i = 0; i < WICK_LENGTH(families); i++)
        if (strncmp(name, families[i]->prefix, strlen(families[i]->prefix)) == 0)
            made.family = families[i];
    if (!made.family)
        return wick_fail(WICK_BAD_INPUT, "%s has no algorithm \"%s\"", gpu->device.name, name);
    if (!takes(made.family, conv))
        return wick_fail(WICK_BAD_INPUT, "%s cannot fuse all of this pass", name);
    WICK_TRY(made.family->prepare(gpu, name + strlen(made.family->prefix), &made));
    wick_gpu_algorithm *kept = malloc(sizeof *kept);
    if (!kept) {
        made.family->free(made.plan);
        return wick_fail_allocation();
    }
    *kept = made;
    *algorithm = *chain = kept;
    return WICK_OK;
}

void wick_gpu_conv_free(wick_gpu *gpu)
{
    for (int i = 0; i < WICK_GPU_CHAINS; i++)
        while (gpu->algorithms[i]) {
            wick_gpu_algorithm *first = gpu->algorithms[i];
            gpu->algorithms[i] = first->next;
            first->family->free(first->plan);
            free(first);
        }
    wick_cudnn_free_graphs(gpu);
}

/* The slice of the batch from image `first` on. Slices are as few and as even as can be, and a
 * multiple of 8 images where possible, which keeps their addresses aligned. */
static wick_conv_desc slice_at(const wick_conv_desc *conv, int64_t first)
{
    const wick_shape y = wick_conv_y_shape(conv);
    const int64_t image = wick_max(conv->channels * conv->height * conv->width, y.c * y.h * y.w);
    const int64_t most = wick_max(INT32_MAX / wick_max(image, 1), 1);
    const int64_t multiple = most >= 8 ? 8 : 1;
    const int64_t count =
        conv->batch <= most ? 1 : wick_divide_up(conv->batch, most - most % multiple);
    wick_conv_desc slice = *conv;
    slice.batch =
        wick_min(wick_round_up(wick_divide_up(conv->batch, count), multiple), conv->batch - first);
    slice.epilogue.accumulate |= conv->pass == WICK_FILTER_GRADIENT && first > 0;
    return slice;
}

static bool is_sliced(const wick_conv_desc *conv)
{
    return slice_at(conv, 0).batch < conv->batch;
}

/* Gradients add up over slices, but statistics do not. */
static bool is_too_large(const wick_conv_desc *conv)
{
    return conv->epilogue.statistics && is_sliced(conv);
}

/* A later slice writes these to the start of the scratch, and they are then added to the first's.
 */
static const int sums[] = {WICK_SLOT_SCALE_GRADIENT, WICK_SLOT_SHIFT_GRADIENT};

static bool writes(const wick_conv_desc *conv, int slot)
{
    return wick_conv_use(conv, slot) & WICK_CONV_WRITES;
}

static int64_t sum_bytes(const wick_conv_desc *conv)
{
    const wick_buffer sum = wick_conv_layout(conv).at[WICK_SLOT_SHIFT_GRADIENT];
    return writes(conv, WICK_SLOT_SHIFT_GRADIENT) && is_sliced(conv) ? wick_buffer_footprint(&sum)
                                                                     : 0;
}

static wick_status list(wick_device *device, const wick_conv_desc *conv,
                        wick_algorithm_list *candidates)
{
    const wick_conv_desc slice = slice_at(conv, 0);
    wick_gpu_offers offers = {.list = candidates};
    for (int i = 0; i < WICK_LENGTH(families) && !is_too_large(conv); i++)
        if (takes(families[i], &slice))
            WICK_TRY(families[i]->list(wick_gpu_of(device), &slice, &offers));
    return WICK_OK;
}

static wick_status prepare(wick_device *device, const wick_conv_desc *conv, wick_algorithm *about)
{
    if (is_too_large(conv))
        return wick_fail(WICK_BAD_INPUT, "the batch is too large for %s to sum", about->name);
    about->scratch_bytes = 0;
    about->deterministic = true;
    for (int64_t first = 0; first < conv->batch;) {
        const wick_conv_desc slice = slice_at(conv, first);
        const wick_gpu_algorithm *algorithm = NULL;
        WICK_TRY(wick_gpu_algorithm_get(wick_gpu_of(device), &slice, about->name, &algorithm));
        about->scratch_bytes = wick_max(about->scratch_bytes, algorithm->about.scratch_bytes);
        about->deterministic &= algorithm->about.deterministic;
        first += slice.batch;
    }
    about->scratch_bytes += WICK_LENGTH(sums) * sum_bytes(conv);
    return WICK_OK;
}

static void keep_images(wick_buffer *buffer, int64_t first, int64_t count)
{
    buffer->data = (char *)buffer->data + wick_buffer_bytes(buffer) / buffer->shape.n * first;
    buffer->shape.n = count;
}

static wick_status add_to(wick_device *device, const wick_buffer *total, const wick_buffer *part)
{
    const wick_buffer terms[] = {*total, *part};
    const wick_call call = {.op = "add", .in = terms, .out = total, .in_count = 2, .out_count = 1};
    return device->kernel(device, call.op)(device, &call);
}

static wick_status run(wick_device *device, const wick_conv_desc *conv, const char *name,
                       const wick_conv_buffers *operands, void *scratch)
{
    static const int by_sample[] = {WICK_SLOT_X,      WICK_SLOT_Y,     WICK_SLOT_RESIDUAL,
                                    WICK_SLOT_ARGMAX, WICK_SLOT_SAVED, WICK_SLOT_MASK};
    wick_gpu *gpu = wick_gpu_of(device);
    const int64_t each = sum_bytes(conv);
    void *own_scratch = each ? (char *)scratch + WICK_LENGTH(sums) * each : scratch;
    for (int64_t first = 0; first < conv->batch;) {
        const wick_conv_desc slice = slice_at(conv, first);
        wick_conv_buffers part = *operands;
        for (int i = 0; i < WICK_LENGTH(by_sample); i++)
            if (wick_conv_use(conv, by_sample[i]))
                keep_images(&part.at[by_sample[i]], first, slice.batch);
        for (int i = 0; i < WICK_LENGTH(sums) && first > 0; i++)
            if (writes(conv, sums[i]))
                part.at[sums[i]].data = (char *)scratch + i * each;
        const wick_gpu_algorithm *algorithm = NULL;
        WICK_TRY(wick_gpu_algorithm_get(gpu, &slice, name, &algorithm));
        WICK_TRY(algorithm->family->run(gpu, algorithm, &part, own_scratch));
        for (int i = 0; i < WICK_LENGTH(sums) && first > 0; i++)
            if (writes(conv, sums[i]))
                WICK_TRY(add_to(device, &operands->at[sums[i]], &part.at[sums[i]]));
        first += slice.batch;
    }
    return WICK_OK;
}

void wick_gpu_conv_functions(wick_device *device)
{
    device->fuses_passes = true;
    device->conv_list = list;
    device->conv_prepare = prepare;
    device->conv_run = run;
}
