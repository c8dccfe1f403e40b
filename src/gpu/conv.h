/* The GPU's convolution algorithms come in families: cuDNN's engines, cuBLASLt's, and our own. */
#ifndef WICK_GPU_CONV_H
#define WICK_GPU_CONV_H

#include "base/text.h"
#include "gpu/gpu.h"

typedef struct wick_gpu_family wick_gpu_family;

/* One algorithm, made ready for one convolution. */
typedef struct wick_gpu_algorithm {
    wick_conv_desc conv;
    wick_text key; /* of `conv` */
    wick_algorithm about;
    const wick_gpu_family *family;
    void *plan; /* the family's */
    struct wick_gpu_algorithm *next;
} wick_gpu_algorithm;

/* The list of candidates, as it grows. */
typedef struct {
    wick_algorithm_list *list;
    bool has_scratch_free; /* whether one of them is deterministic and needs no scratch */
} wick_gpu_offers;

struct wick_gpu_family {
    const char *prefix; /* of its algorithms' names */
    wick_status (*list)(wick_gpu *gpu, const wick_conv_desc *conv, wick_gpu_offers *offers);
    /* Fills in the plan, the scratch, and whether it is deterministic. `variant` follows the
     * prefix. */
    wick_status (*prepare)(wick_gpu *gpu, const char *variant, wick_gpu_algorithm *algorithm);
    wick_status (*run)(wick_gpu *gpu, const wick_gpu_algorithm *algorithm,
                       const wick_conv_buffers *operands, void *scratch);
    void (*free)(void *plan);
    /* Whether it implements all of a fused pass's prologue and epilogue. It sees no other fused
     * pass; with NULL, none. */
    bool (*fuses)(const wick_conv_desc *conv);
};

extern const wick_gpu_family wick_gpu_cudnn, wick_gpu_cublas, wick_gpu_depthwise, wick_gpu_hopper,
    wick_gpu_few;

/* The algorithm of that name, made ready once and then remembered. */
wick_status wick_gpu_algorithm_get(wick_gpu *gpu, const wick_conv_desc *conv, const char *name,
                                   const wick_gpu_algorithm **algorithm);

void wick_gpu_conv_functions(wick_device *device);
void wick_gpu_conv_free(wick_gpu *gpu);

/* Fails if cuDNN has no engines to offer. It loads them late, and is silent if they are missing. */
wick_status wick_cudnn_check_install(wick_gpu *gpu);
void wick_cudnn_free_graphs(wick_gpu *gpu);
wick_status wick_cublas_check(int status, const char *what);

/* Whether even plain loops are quick enough to be worth timing. */
static inline bool wick_gpu_loops_are_quick(const wick_conv_desc *conv)
{
    return wick_conv_flops(conv) < 1e9;
}

#endif
