/* The autotuner: times a convolution's algorithms, checks their outputs against each other, and
 * chooses the fastest whose scratch fits. */
#ifndef WICK_RUNTIME_TUNER_H
#define WICK_RUNTIME_TUNER_H

#include "runtime/runtime.h"
#include "runtime/unfused.h"

/* Every pass runs through here. It is wick_conv_run, for the library's own types. */
wick_status wick_conv_launch(wick_runtime *runtime, const wick_conv_desc *conv,
                             const wick_conv_buffers *operands, const char *algorithm,
                             const wick_buffer *scratch, wick_algorithm *used, float *ms);

/* The best algorithm for that much scratch or, if none fits, the one that needs least. It tunes
 * first if need be, which overwrites the arena. If memory is short, tuning reads the filter and the
 * bias in `weights`, if given, instead of making its own. */
wick_status wick_tuner_choose(wick_runtime *runtime, const wick_conv_desc *conv,
                              const wick_conv_buffers *weights, int64_t scratch_bytes,
                              wick_algorithm *chosen);

/* How much faster than the unfused sequence the pass's best fused algorithm is: 0 for a plain pass,
 * and minus infinity if there is no such algorithm. It tunes first if need be. */
wick_status wick_tuner_fusion_saving(wick_runtime *runtime, const wick_conv_desc *conv, float *ms);

/* A batch at which a fused pass is quick to judge, and there is memory for that. */
int64_t wick_tuner_quick_batch(const wick_runtime *runtime, const wick_conv_desc *conv);

/* Fuses the passes of a rewritten graph where that pays. `squeezed` is its plan if that is short of
 * memory, or NULL. The `earlier` nodes are for wick_graph_restore; they are NULL if nothing was
 * fused.
 */
wick_status wick_tuner_fuse_passes(wick_runtime *runtime, wick_graph *graph,
                                   const wick_plan *squeezed, wick_node_list *earlier);

/* Times every algorithm that the device has. Lists them fastest first, then the unusable ones. */
wick_status wick_tuner_rank_all(wick_runtime *runtime, const wick_conv_desc *conv,
                                wick_algorithm_list *ranked);

/* The time of the fastest algorithm timed so far, whatever its scratch; 0 if none was. */
float wick_tuner_best_ms(const wick_runtime *runtime, const wick_conv_desc *conv);

/* How many convolutions this runtime has timed, rather than read from the cache. */
int wick_tuner_timed_count(const wick_runtime *runtime);
void wick_tuner_free(struct wick_tuner *tuner);

static inline bool wick_algorithm_ok(const wick_algorithm *algorithm)
{
    return algorithm->status == WICK_ALGORITHM_OK;
}

/* "ok", or why it cannot be chosen. For people and for the public API; never compare it. */
const char *wick_algorithm_status_text(const wick_algorithm *algorithm);
/* Marks it as failed, with the latest error as the reason. */
void wick_algorithm_fail(wick_algorithm *algorithm);

/* The fastest usable algorithm within that much scratch or, if `by_order`, the first. NULL if none
 * fits. */
const wick_algorithm *wick_algorithm_best(const wick_algorithm_list *list, int64_t scratch_bytes,
                                          bool by_order);

/* Fastest first, then the unusable ones. */
void wick_algorithm_sort(wick_algorithm_list *list);

/* ---- The tuner's parts ---- */

/* The timings of the same convolution at another batch. */
typedef struct {
    const wick_algorithm_list *known; /* NULL if there are none */
    int64_t batch;
} wick_warm_start;

/* Whether its ranking should hold at that pass's batch too. */
bool wick_warm_start_suits(wick_warm_start start, const wick_conv_desc *conv);
/* A much smaller batch that should rank the algorithms of a long pass alike; 0 if there is none. */
int64_t wick_warm_start_rehearsal(wick_peak peak, const wick_conv_desc *conv);
/* The time to expect of an algorithm at that batch, or 0 if it was not timed. */
float wick_warm_start_expected_ms(wick_warm_start start, const char *name, int64_t batch);
/* A trial of the few that were fastest at the other batch, and of the fastest within that much
 * scratch. If all run and agree, they join the list and `passed` is set; the rest wait until the
 * list is widened. Otherwise the list is as it was. */
wick_status wick_warm_start_try_finalists(wick_runtime *runtime, const wick_conv_desc *conv,
                                          const wick_conv_buffers *weights, wick_warm_start start,
                                          int64_t scratch_bytes, wick_algorithm_list *list,
                                          bool *passed);

int64_t wick_operand_bytes(const wick_conv_desc *conv);
/* The pass's time at the device's peak; 0 if that is unknown. */
double wick_roofline_ms(wick_peak peak, const wick_conv_desc *conv);
/* The scratch that a trial can offer beside its operands. */
static inline int64_t wick_trial_room(const wick_runtime *runtime, const wick_conv_desc *conv)
{
    return wick_runtime_arena_room(runtime) - wick_operand_bytes(conv);
}

/* Runs, checks and times the untimed algorithms that fit in memory. `tried` says whether there were
 * any. It fails if one crashes the device, and the list is then not to be kept. */
wick_status wick_trial_run(wick_runtime *runtime, const wick_conv_desc *conv,
                           const wick_conv_buffers *weights, wick_warm_start start,
                           wick_algorithm_list *list, bool *tried);

/* Notes that the algorithm crashed the device, and returns the error that says so. */
wick_status wick_crash_note(const wick_device *device, const wick_conv_desc *conv,
                            const wick_algorithm *culprit);
/* Marks as failed the algorithms whose engines have crashed the device, in any earlier run. */
void wick_crash_avoid(const wick_device *device, const wick_conv_desc *conv,
                      wick_algorithm_list *list);

typedef struct {
    char text[640];
} wick_tune_key;

/* The subject, with all else that timings depend on: versions, the device and its precision. */
wick_tune_key wick_tune_key_for(const wick_device *device, const char *subject);

/* The cache on disk. It only saves time, so a file that cannot be read, trusted or written is
 * ignored. */
bool wick_tune_cache_load(const char *key, wick_algorithm_list *list);
bool wick_tune_cache_save(const char *key, const wick_algorithm_list *list);

#endif
