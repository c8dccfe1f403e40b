/* The device interface: a table of functions that the CPU and CUDA each fill in, so that the rest
 * of Wick is written once. A change to it raises the number in WICK_PLUGIN_VERSION. */
#ifndef WICK_TENSOR_DEVICE_H
#define WICK_TENSOR_DEVICE_H

#include "tensor/conv.h"
#include "tensor/kernel.h"
#include "tensor/network.h"
#include "tensor/random.h"

/* What the devices of a job's ranks need to find each other. */
typedef struct {
    char bytes[128];
} wick_communicator_id;

/* A device's nominal limits, for telling a slow pass from a large one. A rate is 0 if unknown. */
typedef struct {
    double flops_per_s, bytes_per_s;
    double latency_ms; /* what even the smallest pass may take */
} wick_peak;

/* Work is queued in order, and may finish after the call that queued it. `download`, `wait` and
 * `elapsed` wait for it. Once work has crashed the device, `wait` always fails. */
struct wick_device {
    char name[16];         /* "cpu", "cuda:0" */
    char description[128]; /* the processor */
    char libraries[128]; /* with their versions; part of the tuning cache's key, as is the above */
    wick_precision precision;
    wick_peak peak;        /* in that precision */
    int64_t own_bytes;     /* what the device allocated for its kernels' use */
    int64_t library_bytes; /* what to leave free for the driver and libraries to take later */
    bool fuses_passes;     /* it has algorithms that plan/pass_fusion.c may find faster */
    bool tiles_pointwise;  /* it has the kernel that wick_costs's tiled_depth is for */

    void (*close)(wick_device *device);

    /* `available` is what can still be allocated, out of `total`. */
    wick_status (*memory)(wick_device *device, int64_t *available, int64_t *total);
    wick_status (*allocate)(wick_device *device, int64_t bytes, void **data);
    void (*release)(wick_device *device, void *data);
    /* The host's bytes may be reused as soon as `upload` returns. */
    wick_status (*upload)(wick_device *device, void *to, const void *from, int64_t bytes);
    wick_status (*download)(wick_device *device, void *to, const void *from, int64_t bytes);
    /* Within the device, between ranges that do not overlap. */
    wick_status (*copy)(wick_device *device, void *to, const void *from, int64_t bytes);
    wick_status (*set)(wick_device *device, void *to, int byte, int64_t bytes);
    wick_status (*wait)(wick_device *device);

    /* NULL if the device has no kernel of that name. */
    wick_kernel *(*kernel)(wick_device *device, const char *name);

    /* Queues a reading of the device's clock into a slot, numbered from 0. */
    wick_status (*stamp)(wick_device *device, int slot);
    wick_status (*elapsed)(wick_device *device, int from_slot, int to_slot, float *ms);
    /* How long the latest `elapsed` waited for queued work, or 0 if the device has no queue. The
     * rest of the interval that it measured was the host's. */
    float waited_ms;

    /* Adds to `list` the names of the candidates for its breadth, best guess first. */
    wick_status (*conv_list)(wick_device *device, const wick_conv_desc *conv,
                             wick_algorithm_list *list);
    /* Makes the named algorithm ready to run, and fills in `scratch_bytes` and `deterministic`. It
     * fails for a description that the algorithm does not implement in full. */
    wick_status (*conv_prepare)(wick_device *device, const wick_conv_desc *conv,
                                wick_algorithm *algorithm);
    wick_status (*conv_run)(wick_device *device, const wick_conv_desc *conv, const char *algorithm,
                            const wick_conv_buffers *operands, void *scratch);

    /* Optional. Work queued between `record` and `finish` is not run, but kept for `replay`. A
     * `stamp` among it reads the clock at each replay. */
    wick_status (*record)(wick_device *device);
    wick_status (*finish)(wick_device *device, void **recording);
    wick_status (*replay)(wick_device *device, void *recording);
    void (*discard)(wick_device *device, void *recording);

    /* Optional: pinned host memory. An upload from it returns at once and reads it later. To learn
     * when its bytes may change, queue a `fence`, numbered from 0, and `await` it. */
    wick_status (*pin)(wick_device *device, int64_t bytes, void **data);
    void (*unpin)(wick_device *device, void *data);
    wick_status (*fence)(wick_device *device, int slot);
    wick_status (*await)(wick_device *device, int slot);

    /* Optional: a side stream. Work queued between `branch` and `leave` runs there, after all that
     * was queued before. The main stream does not wait for it until `join` is given that ticket. */
    wick_status (*branch)(wick_device *device);
    wick_status (*leave)(wick_device *device, int ticket);
    wick_status (*join)(wick_device *device, int ticket);

    /* Readies the ops of ops/shard.h. Every rank calls `communicator_id`, if the device has it,
     * with NULL on all but rank 0. Then all call `connect`, with the id that rank 0 got. */
    wick_status (*communicator_id)(wick_device *device, wick_communicator_id *id);
    wick_status (*connect)(wick_device *device, const wick_network *network,
                           const wick_communicator_id *id);
};

/* A kernel under its op's name, as devices register them. */
typedef struct {
    const char *name;
    wick_kernel *run;
} wick_named_kernel;

/* Runs one kernel outside any program. */
wick_status wick_device_call(wick_device *device, const char *name, const wick_call *call);
wick_status wick_device_fill(wick_device *device, const wick_buffer *buffer, wick_fill fill,
                             uint64_t stream);
/* Ends a recording whose work was queued with that status. A failure there is the one returned. */
wick_status wick_device_finish(wick_device *device, wick_status queued, void **recording);

/* Copy between a buffer and floats on the host, converting both the type and the layout. */
wick_status wick_device_write(wick_device *device, const wick_buffer *buffer, const float *values);
wick_status wick_device_read(wick_device *device, const wick_buffer *buffer, float *values);
/* The same conversion, for a buffer whose data is on the host. */
void wick_buffer_floats(const wick_buffer *host, float *values);

/* ---- Opening one. Each picks a precision for WICK_FASTEST, and refuses one that it lacks. ---- */

/* The cores that this process may use. */
int wick_cpu_cores(void);
/* `threads` is 0 for all cores. */
wick_status wick_cpu_open(wick_precision precision, int threads, wick_device **device);
/* The same device with only its plain kernels, which tests hold all others against. */
wick_status wick_cpu_open_reference(wick_device **device);
/* Loads the CUDA device's library. The error says which of library, driver or GPU is missing. */
wick_status wick_cuda_open(int index, wick_precision precision, wick_device **device);
/* 0 if any of those is missing. */
int wick_cuda_count(void);

/* What the CUDA device's library exports, under the name "wick_plugin". */
typedef struct {
    const char *version;
    int (*count)(void);
    wick_status (*open)(int index, wick_precision precision, void (*set_error)(const char *message),
                        wick_device **device);
} wick_device_plugin;

#endif
