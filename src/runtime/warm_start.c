/* Warm-started tuning. Timing takes longer as the batch grows, and a search tries several batches.
 * The ranking changes little between them, so only the best at one batch run at the next. */
#include "runtime/tuner.h"

/* Two always run again, so that each checks the other's result; two more, if they came close and
 * their order may not hold. */
enum { FEWEST_FINALISTS = 2, MOST_FINALISTS = 4 };
#define CLOSE 1.1F

/* Work that keeps every processor busy: so many images or pixels, for so long. More only repeats
 * it.
 */
enum { BUSY_BATCH = 64, BUSY_PIXELS = 1 << 16 };
#define BUSY_MS 0.03F

/* A rehearsal has this many images or more, and work for this long at the device's peak. */
enum { REHEARSAL_BATCH = 128, LEAST_SHRINKING = 4 };
#define REHEARSAL_MS 0.1

static bool both_are_busy(wick_warm_start start, const wick_conv_desc *conv)
{
    const wick_shape y = wick_conv_y_shape(conv);
    const int64_t smaller = wick_min(start.batch, conv->batch);
    const float ms = wick_algorithm_best(start.known, INT64_MAX, false)->ms;
    return (smaller >= BUSY_BATCH || smaller * y.h * y.w >= BUSY_PIXELS) &&
           ms * (float)smaller / (float)start.batch >= BUSY_MS;
}

bool wick_warm_start_suits(wick_warm_start start, const wick_conv_desc *conv)
{
    if (!wick_algorithm_best(start.known, INT64_MAX, false) || start.batch == conv->batch)
        return false;
    return (start.batch <= 2 * conv->batch && conv->batch <= 2 * start.batch) ||
           both_are_busy(start, conv);
}

int64_t wick_warm_start_rehearsal(wick_peak peak, const wick_conv_desc *conv)
{
    const double ms = wick_roofline_ms(peak, conv);
    /* A power of two, so that all large batches share it. */
    for (int64_t batch = REHEARSAL_BATCH; batch * LEAST_SHRINKING <= conv->batch; batch *= 2)
        if (ms * (double)batch / (double)conv->batch >= REHEARSAL_MS)
            return batch;
    return 0;
}

float wick_warm_start_expected_ms(wick_warm_start start, const char *name, int64_t batch)
{
    const wick_algorithm *timed = start.known ? wick_algorithm_find(start.known, name) : NULL;
    return timed && wick_algorithm_ok(timed) ? timed->ms * (float)batch / (float)start.batch : 0;
}

static int count_with(const wick_algorithm_list *list, wick_algorithm_status status)
{
    int count = 0;
    for (int i = 0; i < list->count; i++)
        count += list->algorithms[i].status == status;
    return count;
}

/* Adds the fastest at the other batch that a trial has room for, and then the fastest that needs no
 * more than `scratch_bytes`. Counts the new ones. A contender that lacks room, at either batch, is
 * listed too, or the cache would hide it from a run with more memory. */
static wick_status add_finalists(wick_runtime *runtime, const wick_conv_desc *conv,
                                 wick_warm_start start, int64_t scratch_bytes,
                                 wick_algorithm_list *list, int *added)
{
    wick_algorithm_list ranked = *start.known;
    wick_algorithm_sort(&ranked);
    const int most = both_are_busy(start, conv) ? FEWEST_FINALISTS : MOST_FINALISTS;
    const int64_t room = wick_trial_room(runtime, conv);
    int finalists = 0;
    bool one_fits = false;
    for (int i = 0; i < ranked.count; i++) {
        wick_algorithm next = ranked.algorithms[i];
        const bool unranked = next.status == WICK_ALGORITHM_UNTIMED;
        const bool leads =
            finalists < (next.ms <= CLOSE * ranked.algorithms[0].ms ? most : FEWEST_FINALISTS);
        if (!unranked && (!wick_algorithm_ok(&next) || (!leads && one_fits)))
            continue;
        const wick_status prepared = runtime->device->conv_prepare(runtime->device, conv, &next);
        if (prepared == WICK_NO_MEMORY)
            return prepared;
        const bool fits = next.scratch_bytes <= scratch_bytes;
        if (prepared != WICK_OK || (!unranked && !leads && !fits))
            continue;
        const bool runs = next.scratch_bytes <= room;
        finalists += runs;
        one_fits |= runs && fits;
        wick_algorithm *entered = wick_algorithm_add(list, next.name);
        if (!entered)
            continue;
        entered->scratch_bytes = next.scratch_bytes;
        entered->deterministic = next.deterministic;
        entered->status = WICK_ALGORITHM_UNTIMED;
        *added += runs;
    }
    return WICK_OK;
}

wick_status wick_warm_start_try_finalists(wick_runtime *runtime, const wick_conv_desc *conv,
                                          const wick_conv_buffers *weights, wick_warm_start start,
                                          int64_t scratch_bytes, wick_algorithm_list *list,
                                          bool *passed)
{
    *passed = false;
    wick_algorithm_list finalists = *list;
    int added = 0;
    WICK_TRY(add_finalists(runtime, conv, start, scratch_bytes, &finalists, &added));
    const int expected = count_with(list, WICK_ALGORITHM_OK) + added;
    if (expected < FEWEST_FINALISTS)
        return WICK_OK;
    bool tried = false;
    WICK_TRY(wick_trial_run(runtime, conv, weights, start, &finalists, &tried));
    /* So few cannot outvote one that is wrong. */
    *passed = count_with(&finalists, WICK_ALGORITHM_OK) == expected;
    if (*passed)
        *list = finalists;
    return WICK_OK;
}
