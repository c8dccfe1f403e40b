/* Wick's public C API.
 *
 * Open a runtime, describe a step as a graph, compile the graph to a program, and run it as often
 * as you like. Values cross this API as floats in PyTorch's layouts (NCHW, OIHW). Nothing here
 * exits, and only wick_print prints: a call that fails returns a status, and wick_last_error() says
 * why. A runtime and all that is made from it belong to the thread that opened it. */
#ifndef WICK_WICK_H
#define WICK_WICK_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The values are also the exit codes of the wick command. */
typedef enum {
    WICK_OK = 0,
    WICK_FAILED = 1,
    WICK_BAD_INPUT = 2,
    WICK_NO_MEMORY = 3,
    WICK_NOT_FINITE = 4,
    WICK_INTERRUPTED = 130,
} wick_status;

/* The cause of this thread's latest failure, and its remedy. */
const char *wick_last_error(void);
const char *wick_version(void);

/* ---- The runtime: a device, the weights on it, and one arena that its programs share ---- */

typedef struct wick_runtime wick_runtime;

/* The 16-bit precisions keep fp32 master weights and optimiser state. */
typedef enum { WICK_FASTEST, WICK_FP32, WICK_TF32, WICK_BF16, WICK_FP16 } wick_precision;

#define WICK_NO_LIMIT INT64_MAX

/* Start from wick_default_options(), then change what you need. */
typedef struct {
    const char *device; /* "auto", "cpu", "cuda" or "cuda:N" */
    wick_precision precision;
    uint64_t seed;
    int threads;             /* 0: every core that the process may use */
    int64_t memory_limit;    /* bytes on the device; what is free applies too */
    int64_t workspace_limit; /* bytes of scratch for one convolution */
    bool recompute;          /* recompute activations when a step would not fit otherwise */
    bool deterministic;
    void (*notice)(void *context, const char *message); /* hears of fallbacks; may be NULL */
    void *notice_context;
} wick_options;

wick_options wick_default_options(void);
wick_status wick_runtime_open(const wick_options *options, wick_runtime **runtime);
/* Free the runtime's programs and buffers first. */
void wick_runtime_close(wick_runtime *runtime);

/* Weights are named as in PyTorch ("stem.weight"), and exist once a graph that uses them has been
 * compiled or evaluated. `count` must be the weight's number of elements. */
wick_status wick_weight_read(wick_runtime *runtime, const char *name, float *values, int64_t count);
wick_status wick_weight_write(wick_runtime *runtime, const char *name, const float *values,
                              int64_t count);

/* ---- Graphs ----
 * A call that fails returns NULL and marks the graph, and later calls then do nothing. So a network
 * is written without checks, and wick_compile reports the first error. */

typedef struct wick_graph wick_graph;
typedef struct wick_tensor wick_tensor;

/* Inference turns dropout off, and gives batch norm its running statistics. */
typedef enum { WICK_TRAINING, WICK_INFERENCE } wick_mode;

wick_graph *wick_graph_create(const wick_runtime *runtime, wick_mode mode);
/* For a graph that is never compiled. A compiled one goes with its program. */
void wick_graph_free(wick_graph *graph);

wick_tensor *wick_images(wick_graph *graph, int64_t batch, int64_t channels, int64_t height,
                         int64_t width);
wick_tensor *wick_labels(wick_graph *graph, int64_t batch);

/* Adds a layer described as in a model file: "conv out=16 kernel=3 pad=1". Layers with the same
 * name share their weights, in one graph or in several; NULL gives the type and a number. */
wick_tensor *wick_layer(wick_graph *graph, const char *name, const char *description,
                        wick_tensor *input);
/* The same for layers with several inputs: "add" and "concat". */
wick_tensor *wick_join(wick_graph *graph, const char *name, const char *description,
                       wick_tensor *const *inputs, int count);

/* A tensor's values on the host, in PyTorch's layout. Sizes that it lacks are 1. */
typedef struct {
    float *values;
    int64_t batch, channels, height, width;
} wick_array;

/* An op of your own. It runs on the host, whatever the device. The planner may repeat `forward`, so
 * that must give the same result from the same inputs. A callback's failure is the step's. */
typedef struct {
    wick_status (*forward)(void *context, const wick_array *x, const wick_array *y);
    /* Given dy, fills in dx for each x; they start as zeros. NULL lets no gradient through. */
    wick_status (*backward)(void *context, const wick_array *x, const wick_array *y,
                            const wick_array *dy, const wick_array *dx);
    void *context; /* must outlast the program */
    /* Of y. With all three 0 it has the first input's shape, and with only channels it is flat. */
    int64_t channels, height, width;
    bool is_loss;    /* y is one number instead, for wick_backward */
    int64_t weights; /* learned values, called NAME.weight: one more x, after the inputs */
    float initial_weight;
} wick_custom_op;

/* Adds that op as a layer, which reads from 1 to 8 inputs. `op` is copied. */
wick_tensor *wick_custom(wick_graph *graph, const char *name, const wick_custom_op *op,
                         wick_tensor *const *inputs, int count);

/* Softmax cross-entropy, summed and divided by the batch size. A label of -1 adds nothing. */
wick_tensor *wick_cross_entropy(wick_graph *graph, wick_tensor *logits, wick_tensor *labels,
                                float label_smoothing);

/* Appends the ops that compute the gradients of a scalar loss. Those that nothing reads cost
 * nothing. */
void wick_backward(wick_graph *graph, wick_tensor *loss);
/* After wick_backward: the gradient of the named weight, kept for wick_read. */
wick_tensor *wick_gradient(wick_graph *graph, const char *weight_name);
/* The same for any tensor that the loss depends on, inputs included. It has that tensor's shape. */
wick_tensor *wick_gradient_of(wick_tensor *tensor);

/* Muon updates convolutions' filters, and leaves all other weights to SGD. */
typedef enum { WICK_SGD, WICK_ADAMW, WICK_MUON } wick_update_rule;
/* After the warm-up: stay level; fall to zero as a cosine; fall tenfold after each third; or fall
 * to zero in a straight line. */
typedef enum { WICK_CONSTANT, WICK_COSINE, WICK_STEP, WICK_LINEAR } wick_schedule;

/* The maths is PyTorch's. Zero turns a feature off. */
typedef struct {
    wick_update_rule rule;
    float learning_rate;
    float momentum; /* SGD and Muon; AdamW has betas 0.9 and 0.999 */
    bool nesterov;
    float weight_decay;
    float clip; /* the largest norm of all gradients together */
    wick_schedule schedule;
    int64_t warmup_steps, total_steps; /* counted in updates */
    int64_t accumulate;                /* average this many batches for each update */
} wick_optimizer;

/* After wick_backward: appends the update of every weight that has a gradient. */
void wick_optimize(wick_graph *graph, const wick_optimizer *optimizer);

/* Makes a tensor readable after a run, and returns it. Losses are kept already. */
wick_tensor *wick_keep(wick_tensor *tensor);
int64_t wick_tensor_count(const wick_tensor *tensor);

/* ---- Expressions ----
 * Shapes and broadcasting are PyTorch's, with up to four dimensions. Each call adds to the graph of
 * its operands, and mixes freely with layers. The arithmetic is fp32, whatever the precision. */

/* A shape. The last dimension varies fastest, as in a C array. */
typedef struct {
    int rank;
    int64_t size[4];
} wick_sizes;

/* WICK_SHAPE(2, 3) has 2 rows and 3 columns. In C++, write wick_sizes{2, {2, 3}}. */
#define WICK_SHAPE(...)                                                                            \
    ((wick_sizes){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define WICK_SCALAR ((wick_sizes){0, {0}})

wick_sizes wick_tensor_sizes(const wick_tensor *tensor);

/* Data. `values` are copied, and serve until others are written; NULL leaves them for later. */
wick_tensor *wick_input(wick_graph *graph, const char *name, wick_sizes shape, const float *values);
/* A weight. The runtime holds it by name, so `values` are only what it starts from, the first time.
 * With NULL, a matrix starts as noise of variance 1 / rows, and a vector or a scalar as zeros. */
wick_tensor *wick_parameter(wick_graph *graph, const char *name, wick_sizes shape,
                            const float *values);
wick_tensor *wick_constant(wick_graph *graph, float value);

wick_tensor *wick_add(wick_tensor *a, wick_tensor *b);
wick_tensor *wick_subtract(wick_tensor *a, wick_tensor *b);
wick_tensor *wick_multiply(wick_tensor *a, wick_tensor *b);
/* Rounded once, as a / b is in C. */
wick_tensor *wick_divide(wick_tensor *a, wick_tensor *b);
/* As torch.matmul: over the last two dimensions, with any others broadcast. */
wick_tensor *wick_matmul(wick_tensor *a, wick_tensor *b);

wick_tensor *wick_exp(wick_tensor *x);
wick_tensor *wick_log(wick_tensor *x);
wick_tensor *wick_pow(wick_tensor *x, float exponent);
wick_tensor *wick_abs(wick_tensor *x);
wick_tensor *wick_relu(wick_tensor *x);
wick_tensor *wick_tanh(wick_tensor *x);
wick_tensor *wick_sigmoid(wick_tensor *x);

/* One size may be -1, for whatever is left. */
wick_tensor *wick_reshape(wick_tensor *x, wick_sizes shape);
/* Swaps two axes. Axes count from 0, or back from -1 for the last. */
wick_tensor *wick_transpose(wick_tensor *x, int axis, int other_axis);

/* The result lacks that axis. With WICK_ALL it is a scalar. */
#define WICK_ALL INT32_MAX
wick_tensor *wick_sum(wick_tensor *x, int axis);
wick_tensor *wick_mean(wick_tensor *x, int axis);
/* The mean squared error between two tensors of one shape. */
wick_tensor *wick_mse(wick_tensor *prediction, wick_tensor *target);

/* These three work on any tensor, while its graph is being built. Once that is compiled, they
 * stand for wick_write and wick_read, so a result is that of the latest wick_run. */

/* Gives new values to an input, to labels or to a weight. */
wick_status wick_set(wick_tensor *tensor, const float *values);
/* Computes the tensor now, in a small program of its own, and changes no weight or statistic. */
wick_status wick_get(const wick_tensor *tensor, float *values);
/* wick_get, printed on stdout after the label. A failure is printed on stderr. */
wick_status wick_print(const char *label, const wick_tensor *tensor);

/* ---- Programs ----
 * The programs of a runtime take turns in its arena: write a program's inputs and read its results
 * before you compile, write to or run another. */

typedef struct wick_program wick_program;

/* Fuses, tunes and lays out the graph. Takes it over, whether it succeeds or not: its tensors last
 * as long as the program. */
wick_status wick_compile(wick_runtime *runtime, wick_graph *graph, wick_program **program);
void wick_program_free(wick_program *program);

wick_status wick_write(wick_program *program, const wick_tensor *input, const float *values);
wick_status wick_write_labels(wick_program *program, const wick_tensor *labels,
                              const int32_t *values);
/* Queues one step. It may still be running when the call returns; wick_read waits for it. */
wick_status wick_run(wick_program *program);
wick_status wick_read(wick_program *program, const wick_tensor *tensor, float *values);

/* ---- Convolution on its own ---- */

/* Values on the device, in the runtime's precision. */
typedef struct wick_buffer wick_buffer;

/* It starts as zeros. A filter is (out, in / groups, height, width), and a bias (1, out, 1, 1). */
wick_status wick_buffer_create(wick_runtime *runtime, int64_t batch, int64_t channels,
                               int64_t height, int64_t width, wick_buffer **buffer);
void wick_buffer_free(wick_runtime *runtime, wick_buffer *buffer);
wick_status wick_buffer_write(wick_runtime *runtime, const wick_buffer *buffer,
                              const float *values);
wick_status wick_buffer_read(wick_runtime *runtime, const wick_buffer *buffer, float *values);

typedef struct {
    int height, width;
} wick_pair;

typedef struct {
    wick_pair kernel, stride, pad, dilation;
} wick_window;

typedef enum { WICK_FORWARD, WICK_DATA_GRADIENT, WICK_FILTER_GRADIENT } wick_conv_pass;

/* One pass of y = conv(x, filter). All of it is part of the tuning cache's key. */
typedef struct {
    wick_conv_pass pass;
    int64_t batch, channels, height, width; /* of x */
    int64_t out_channels, groups;
    wick_window window;
    bool bias, relu; /* forward only: y = max(conv + bias, 0) */
    bool accumulate; /* gradients only: add to what the result holds */
} wick_conv;

/* The forward pass writes y. The others read y's gradient from `y`, and write x's into `x` or the
 * filter's into `filter`. */
typedef struct {
    const wick_buffer *x, *filter, *y, *bias;
} wick_conv_operands;

typedef struct {
    char name[96];
    char status[96]; /* "ok", or why it cannot be chosen */
    float ms;
    int64_t scratch_bytes;
    bool deterministic;
} wick_conv_algorithm;

#define WICK_MAX_ALGORITHMS 48

/* Times the candidates, and lists them fastest first, then those that failed. It is an error if all
 * fail. `found` holds WICK_MAX_ALGORITHMS. Results are cached, on disk too. */
wick_status wick_conv_find(wick_runtime *runtime, const wick_conv *conv, wick_conv_algorithm *found,
                           int *count);

/* Runs one pass. With no `algorithm` name, the fastest that fits runs. With no `scratch`, the
 * workspace pool lends it. `used`, if given, receives the algorithm that ran and the scratch it
 * took; `ms`, if given, makes the call wait and receives the time. */
wick_status wick_conv_run(wick_runtime *runtime, const wick_conv *conv,
                          const wick_conv_operands *operands, const char *algorithm,
                          const wick_buffer *scratch, wick_conv_algorithm *used, float *ms);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
