/* What the CPU's kernels share. Every op has a plain kernel, written to be read; some also have a
 * fast one, in fast/. Values are always fp32. */
#ifndef WICK_CPU_CPU_H
#define WICK_CPU_CPU_H

#include "tensor/device.h"

typedef struct {
    wick_device device;
    int threads;
    bool plain_only; /* the reference device */
    double *stamps;  /* in ms */
    int stamp_count;
} wick_cpu;

static inline int wick_cpu_threads(const wick_device *device)
{
    return ((const wick_cpu *)device)->threads;
}

#define WICK_CPU_REGISTER(list, op, function)                                                      \
    static const wick_named_kernel op##_kernel = {#op, function};                                  \
    WICK_REGISTER(list, wick_named_kernel, op##_kernel)

/* WICK_CPU_KERNEL(relu); makes the function `relu` the plain kernel of the op with that name. */
#define WICK_CPU_KERNEL(op) WICK_CPU_REGISTER(wick_cpu_plain_kernels, op, op)

#define WICK_PRAGMA(text) _Pragma(#text)
/* Shares the next loop among the threads, unless `work`, in elements, is too little to wake them
 * for. Its turns must be independent, so that no result depends on the number of threads. */
#define WICK_PARALLEL_FOR(device, work)                                                            \
    WICK_PRAGMA(omp parallel for schedule(static) num_threads(wick_cpu_threads(device))            \
                if ((work) >= 16384))

#endif
