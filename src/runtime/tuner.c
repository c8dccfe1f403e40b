/* Lazy autotuning: keeps the timings of each convolution's algorithms, and times only as many as a
 * choice needs. The likely ones come first, and those with less scratch when memory is short. */
#include "runtime/tuner.h"

#include <stdio.h>
#include <stdlib.h>

/* An algorithm this close to the fastest is good enough not to look for others. */
#define CLOSE_ENOUGH 1.1F

/* One convolution that this runtime has met. */
struct wick_tuner {
    wick_tune_key key;
    wick_conv_desc conv;
    wick_algorithm_list list;
    bool timed; /* in this process */
    struct wick_tuner *next;
};

static wick_tune_key key_of(const wick_runtime *runtime, const wick_conv_desc *conv)
{
    wick_text subject = wick_conv_key(conv);
    if (runtime->options.deterministic)
        wick_text_append(&subject, " deterministic");
    return wick_tune_key_for(runtime->device, subject.text);
}

static struct wick_tuner *find_entry(const wick_runtime *runtime, const wick_tune_key *key)
{
    struct wick_tuner *entry = runtime->tuner;
    while (entry && strcmp(entry->key.text, key->text) != 0)
        entry = entry->next;
    return entry;
}

static wick_status open_entry(wick_runtime *runtime, const wick_conv_desc *conv,
                              struct wick_tuner **entry)
{
    const wick_tune_key key = key_of(runtime, conv);
    *entry = find_entry(runtime, &key);
    if (*entry)
        return WICK_OK;
    *entry = malloc(sizeof **entry);
    if (!*entry)
        return wick_fail_allocation();
    **entry = (struct wick_tuner){.key = key, .conv = *conv, .next = runtime->tuner};
    runtime->tuner = *entry;
    if (wick_tune_cache_load(key.text, &(*entry)->list))
        wick_crash_avoid(runtime->device, conv, &(*entry)->list);
    return WICK_OK;
}

void wick_tuner_free(struct wick_tuner *tuner)
{
    while (tuner) {
        struct wick_tuner *next = tuner->next;
        free(tuner);
        tuner = next;
    }
}

int wick_tuner_timed_count(const wick_runtime *runtime)
{
    int count = 0;
    for (const struct wick_tuner *entry = runtime->tuner; entry; entry = entry->next)
        count += entry->timed;
    return count;
}

const char *wick_algorithm_status_text(const wick_algorithm *algorithm)
{
    static const char *const texts[] = {
        [WICK_ALGORITHM_OK] = "ok",
        [WICK_ALGORITHM_UNTIMED] = "not timed: it does not fit in memory",
        [WICK_ALGORITHM_NOT_DETERMINISTIC] = "not deterministic",
        [WICK_ALGORITHM_DISAGREES] = "its result disagrees with the others'"};
    return algorithm->status == WICK_ALGORITHM_FAILED ? algorithm->reason
                                                      : texts[algorithm->status];
}

void wick_algorithm_fail(wick_algorithm *algorithm)
{
    const char *error = wick_last_error();
    algorithm->status = WICK_ALGORITHM_FAILED;
    snprintf(algorithm->reason, sizeof algorithm->reason, "%.*s", (int)strcspn(error, "\n"), error);
}

const wick_algorithm *wick_algorithm_best(const wick_algorithm_list *list, int64_t scratch_bytes,
                                          bool by_order)
{
    const wick_algorithm *best = NULL;
    for (const wick_algorithm *next = list->algorithms; next < list->algorithms + list->count;
         next++)
        if (wick_algorithm_ok(next) && next->scratch_bytes <= scratch_bytes &&
            (!best || (!by_order && next->ms < best->ms)))
            best = next;
    return best;
}

static const wick_algorithm *best_within(const wick_runtime *runtime,
                                         const wick_algorithm_list *list, int64_t scratch_bytes)
{
    /* Timings are noisy, so a deterministic run goes by the device's own order. */
    return wick_algorithm_best(list, scratch_bytes, runtime->options.deterministic);
}

static float timed_ms(const wick_runtime *runtime, const wick_conv_desc *conv)
{
    const wick_tune_key key = key_of(runtime, conv);
    const struct wick_tuner *entry = find_entry(runtime, &key);
    const wick_algorithm *best = entry ? best_within(runtime, &entry->list, INT64_MAX) : NULL;
    return best ? best->ms : 0;
}

int64_t wick_operand_bytes(const wick_conv_desc *conv)
{
    const wick_conv_buffers layout = wick_conv_layout(conv);
    int64_t bytes = 0;
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++)
        bytes += wick_conv_use(conv, slot) ? wick_buffer_footprint(&layout.at[slot]) : 0;
    return bytes;
}

double wick_roofline_ms(wick_peak peak, const wick_conv_desc *conv)
{
    if (peak.flops_per_s <= 0 || peak.bytes_per_s <= 0)
        return 0;
    return 1e3 * fmax(wick_conv_flops(conv) / peak.flops_per_s,
                      (double)wick_operand_bytes(conv) / peak.bytes_per_s);
}

/* A fused pass is raced against its unfused sequence, which may hold a whole tensor more. If there
 * is no room for that and a little scratch, the race is run on half the batch, or half of that. */
static wick_conv_desc raced_part(const wick_runtime *runtime, wick_conv_desc conv)
{
    while (conv.batch > 1 && wick_unfused_bytes(&conv) > 0 &&
           wick_unfused_bytes(&conv) / 8 * 9 > wick_trial_room(runtime, &conv))
        conv.batch = wick_divide_up(conv.batch, 2);
    return conv;
}

float wick_tuner_best_ms(const wick_runtime *runtime, const wick_conv_desc *conv)
{
    const wick_conv_desc part = raced_part(runtime, *conv);
    const float ms = timed_ms(runtime, &part);
    /* With no rival, the unfused sequence goes by the time of its plain pass. */
    const wick_conv_desc plain = wick_unfused_pass(&part);
    return (ms > 0 ? ms : timed_ms(runtime, &plain)) *
           (float)((double)conv->batch / (double)part.batch);
}

static wick_warm_start start_from(const struct wick_tuner *guide)
{
    return guide ? (wick_warm_start){&guide->list, guide->conv.batch} : (wick_warm_start){NULL, 0};
}

/* Of the other batches that this runtime has met, the one that ranks most algorithms for `conv`. */
static struct wick_tuner *find_guide(const wick_runtime *runtime, const wick_conv_desc *conv)
{
    struct wick_tuner *guide = NULL;
    for (struct wick_tuner *entry = runtime->tuner; entry; entry = entry->next) {
        wick_conv_desc other = *conv;
        other.batch = entry->conv.batch;
        if (entry->conv.channels == conv->channels && entry->conv.height == conv->height &&
            (!guide || entry->list.count >= guide->list.count) &&
            wick_warm_start_suits(start_from(entry), conv) &&
            strcmp(key_of(runtime, &other).text, entry->key.text) == 0)
            guide = entry;
    }
    return guide;
}

/* Appends the device's candidates that are new, each with `status` unless it cannot be used. */
static wick_status add_candidates(wick_runtime *runtime, const wick_conv_desc *conv,
                                  wick_breadth breadth, wick_algorithm_status status,
                                  wick_algorithm_list *list)
{
    wick_device *device = runtime->device;
    wick_algorithm_list offered = {.breadth = breadth};
    WICK_TRY(device->conv_list(device, conv, &offered));
    for (int i = 0; i < offered.count; i++) {
        wick_algorithm *added = wick_algorithm_add(list, offered.algorithms[i].name);
        if (!added)
            continue;
        added->status = status;
        const wick_status prepared = device->conv_prepare(device, conv, added);
        if (prepared == WICK_NO_MEMORY) /* no fault of the algorithm's, so not to be cached */
            return prepared;
        if (prepared != WICK_OK)
            wick_algorithm_fail(added);
        else if (runtime->options.deterministic && !added->deterministic)
            added->status = WICK_ALGORITHM_NOT_DETERMINISTIC;
    }
    list->breadth = breadth;
    wick_crash_avoid(device, conv, list);
    return WICK_OK;
}

/* Widens the list to that breadth, times what is untimed, and saves the results. */
static wick_status tune(wick_runtime *runtime, struct wick_tuner *entry,
                        const wick_conv_buffers *weights, wick_breadth breadth)
{
    const wick_conv_desc *conv = &entry->conv;
    wick_algorithm_list widened = entry->list; /* kept only if all goes well */
    wick_algorithm_list *list = &widened;
    const bool widens = list->breadth < breadth;
    /* One breadth at a time, so that the list's order never depends on what was asked before. */
    if (list->count == 0)
        WICK_TRY(add_candidates(runtime, conv, WICK_LIST_LIKELY, WICK_ALGORITHM_UNTIMED, list));
    while (list->breadth < breadth)
        WICK_TRY(add_candidates(runtime, conv, list->breadth + 1, WICK_ALGORITHM_UNTIMED, list));
    bool tried = false;
    WICK_TRY(wick_trial_run(runtime, conv, weights, start_from(find_guide(runtime, conv)), list,
                            &tried));
    if (widens) /* a device that has crashed fails to prepare sound algorithms */
        WICK_TRY(runtime->device->wait(runtime->device));
    entry->list = widened;
    entry->timed |= tried;
    if ((tried || widens) && best_within(runtime, list, INT64_MAX))
        wick_tune_cache_save(entry->key.text, list);
    return WICK_OK;
}

/* The same if another batch can do the ranking, so that only its finalists need run at this one. */
static wick_status tune_guided(wick_runtime *runtime, struct wick_tuner *entry,
                               const wick_conv_buffers *weights, wick_breadth breadth,
                               int64_t scratch_bytes)
{
    const int known = entry->list.count;
    if (runtime->options.deterministic || (known > 0 && entry->list.breadth >= breadth))
        return tune(runtime, entry, weights, breadth);
    struct wick_tuner *guide = find_guide(runtime, &entry->conv);
    wick_conv_desc rehearsal = entry->conv;
    rehearsal.batch = wick_warm_start_rehearsal(runtime->device->peak, &entry->conv);
    if (!guide && rehearsal.batch)
        WICK_TRY(open_entry(runtime, &rehearsal, &guide));
    if (guide && (guide->list.count == 0 || guide->list.breadth < breadth))
        WICK_TRY(tune(runtime, guide, weights, breadth));
    bool passed = false;
    if (guide && wick_warm_start_suits(start_from(guide), &entry->conv))
        WICK_TRY(wick_warm_start_try_finalists(runtime, &entry->conv, weights, start_from(guide),
                                               scratch_bytes, &entry->list, &passed));
    if (!passed)
        return tune(runtime, entry, weights, breadth);
    if (entry->list.count > known) {
        entry->timed = true;
        wick_tune_cache_save(entry->key.text, &entry->list);
    }
    return WICK_OK;
}

/* The usable algorithm with the least scratch, or an error that says why there is none. */
static wick_status leanest(const wick_conv_desc *conv, const wick_algorithm_list *list,
                           wick_algorithm *chosen)
{
    const wick_algorithm *best = NULL;
    bool short_of_memory = false;
    for (int i = 0; i < list->count; i++) {
        const wick_algorithm *next = &list->algorithms[i];
        if (wick_algorithm_ok(next) && (!best || next->scratch_bytes < best->scratch_bytes))
            best = next;
        short_of_memory |= next->status == WICK_ALGORITHM_UNTIMED;
    }
    if (best) {
        *chosen = *best;
        return WICK_OK;
    }
    const char *pass = wick_conv_pass_name(conv->pass);
    if (short_of_memory)
        return wick_fail(WICK_NO_MEMORY, "no algorithm for the %s pass fits in memory", pass);
    if (list->count == 0)
        return wick_fail(WICK_FAILED, "the device has no algorithm for this %s pass", pass);
    return wick_fail(WICK_FAILED, "all %d algorithms for the %s pass failed; %s: %s", list->count,
                     pass, list->algorithms[0].name,
                     wick_algorithm_status_text(&list->algorithms[0]));
}

static wick_status pick(const wick_runtime *runtime, const wick_conv_desc *conv,
                        const wick_algorithm_list *list, int64_t scratch_bytes,
                        wick_algorithm *chosen)
{
    const wick_algorithm *best = best_within(runtime, list, scratch_bytes);
    if (!best)
        return leanest(conv, list, chosen);
    *chosen = *best;
    return WICK_OK;
}

static wick_status choose_untimed(wick_runtime *runtime, const wick_conv_desc *conv,
                                  int64_t scratch_bytes, wick_algorithm *chosen)
{
    wick_algorithm_list list = {.count = 0};
    for (wick_breadth breadth = WICK_LIST_LIKELY;
         breadth <= WICK_LIST_ALL && !best_within(runtime, &list, scratch_bytes); breadth++)
        WICK_TRY(add_candidates(runtime, conv, breadth, WICK_ALGORITHM_OK, &list));
    return pick(runtime, conv, &list, scratch_bytes, chosen);
}

static wick_status choose_timed(wick_runtime *runtime, struct wick_tuner *entry,
                                const wick_conv_desc *conv, const wick_conv_buffers *weights,
                                int64_t scratch_bytes, wick_algorithm *chosen)
{
    const wick_algorithm_list *list = &entry->list;
    WICK_TRY(tune_guided(runtime, entry, weights, WICK_LIST_LIKELY, scratch_bytes));
    const wick_algorithm *best = best_within(runtime, list, scratch_bytes);
    const bool settled =
        best && (runtime->options.deterministic ||
                 best->ms <= CLOSE_ENOUGH * best_within(runtime, list, INT64_MAX)->ms);
    if (!settled)
        WICK_TRY(tune_guided(runtime, entry, weights, WICK_LIST_LEAN, scratch_bytes));
    /* Just timing a last resort can take a minute, so that waits until nothing else fits. */
    if (!best_within(runtime, list, scratch_bytes))
        WICK_TRY(tune(runtime, entry, weights, WICK_LIST_ALL));
    return pick(runtime, conv, list, scratch_bytes, chosen);
}

/* A cached algorithm is trusted only if the device can still prepare it, with the same scratch. */
static bool still_holds(wick_device *device, const wick_conv_desc *conv,
                        const wick_algorithm *algorithm)
{
    wick_algorithm now = *algorithm;
    return wick_algorithm_prepare(device, conv, &now) == WICK_OK &&
           now.scratch_bytes == algorithm->scratch_bytes;
}

static wick_status choose_plain(wick_runtime *runtime, const wick_conv_desc *conv,
                                const wick_conv_buffers *weights, int64_t scratch_bytes,
                                wick_algorithm *chosen)
{
    if (!(runtime->stages & WICK_STAGE_TUNE))
        return choose_untimed(runtime, conv, scratch_bytes, chosen);
    struct wick_tuner *entry = NULL;
    WICK_TRY(open_entry(runtime, conv, &entry));
    WICK_TRY(choose_timed(runtime, entry, conv, weights, scratch_bytes, chosen));
    if (still_holds(runtime->device, conv, chosen))
        return WICK_OK;
    entry->list = (wick_algorithm_list){.count = 0};
    return choose_timed(runtime, entry, conv, weights, scratch_bytes, chosen);
}

/* ---- Fused passes ---- */

/* The unfused sequence around the best plain algorithm for that much scratch. */
static wick_status choose_unfused(wick_runtime *runtime, const wick_conv_desc *conv,
                                  const wick_conv_buffers *weights, int64_t scratch_bytes,
                                  wick_algorithm *unfused)
{
    const wick_conv_desc plain = wick_unfused_pass(conv);
    WICK_TRY(choose_plain(runtime, &plain, weights, scratch_bytes, unfused));
    *unfused = wick_unfused_around(conv, *unfused);
    return WICK_OK;
}

static void enter_unfused(wick_algorithm_list *list, const wick_algorithm *unfused)
{
    wick_algorithm *added = wick_algorithm_add(list, unfused->name);
    if (!added)
        return;
    added->scratch_bytes = unfused->scratch_bytes;
    added->deterministic = unfused->deterministic;
    added->status = WICK_ALGORITHM_UNTIMED;
}

/* Races the device's fused algorithms against the fastest `sequence` that there is room for. If it
 * has none, nothing is timed, and the sequence has no name. */
static wick_status race(wick_runtime *runtime, struct wick_tuner *entry,
                        const wick_conv_buffers *weights, wick_algorithm *sequence)
{
    const wick_conv_desc *conv = &entry->conv;
    wick_algorithm_list *list = &entry->list;
    *sequence = (wick_algorithm){.ms = 0};
    const wick_algorithm *cached = best_within(runtime, list, INT64_MAX);
    if (cached && !still_holds(runtime->device, conv, cached))
        *list = (wick_algorithm_list){.count = 0};
    if (list->count == 0)
        WICK_TRY(add_candidates(runtime, conv, WICK_LIST_LIKELY, WICK_ALGORITHM_UNTIMED, list));
    if (list->count == 0)
        return WICK_OK;
    const int64_t room = wick_max(wick_trial_room(runtime, conv) - wick_unfused_bytes(conv), 0);
    WICK_TRY(choose_unfused(runtime, conv, weights,
                            wick_min(room, runtime->options.workspace_limit), sequence));
    enter_unfused(list, sequence);
    return tune(runtime, entry, weights, WICK_LIST_LIKELY);
}

/* Lists a fused pass's algorithms, with the scratch and the time that each has at its batch. */
static wick_status list_fused(wick_runtime *runtime, const wick_conv_desc *conv,
                              const wick_conv_buffers *weights, wick_algorithm_list *list)
{
    if (!(runtime->stages & WICK_STAGE_TUNE))
        return add_candidates(runtime, conv, WICK_LIST_LIKELY, WICK_ALGORITHM_OK, list);
    const wick_conv_desc part = raced_part(runtime, *conv);
    struct wick_tuner *entry = NULL;
    wick_algorithm sequence;
    WICK_TRY(open_entry(runtime, &part, &entry));
    WICK_TRY(race(runtime, entry, weights, &sequence));
    *list = entry->list;
    for (int i = 0; i < list->count && part.batch < conv->batch; i++) {
        wick_algorithm *next = &list->algorithms[i];
        next->ms *= (float)((double)conv->batch / (double)part.batch);
        if (wick_algorithm_is_unfused(next->name)) /* its plain pass can be tuned at this batch */
            next->status = WICK_ALGORITHM_UNTIMED;
        else if (wick_algorithm_ok(next) &&
                 wick_algorithm_prepare(runtime->device, conv, next) != WICK_OK)
            wick_algorithm_fail(next);
    }
    return WICK_OK;
}

wick_status wick_tuner_choose(wick_runtime *runtime, const wick_conv_desc *conv,
                              const wick_conv_buffers *weights, int64_t scratch_bytes,
                              wick_algorithm *chosen)
{
    if (!wick_conv_is_fused(conv))
        return choose_plain(runtime, conv, weights, scratch_bytes, chosen);
    wick_algorithm_list list = {.count = 0};
    WICK_TRY(list_fused(runtime, conv, weights, &list));
    const wick_algorithm *best = best_within(runtime, &list, scratch_bytes);
    /* A deterministic step must not take a sequence that some earlier run has listed. */
    if (best && !(runtime->options.deterministic && wick_algorithm_is_unfused(best->name))) {
        *chosen = *best;
        return WICK_OK;
    }
    /* If the sequence cannot fit at all, it is no use seeking a lean algorithm for it. */
    const int64_t left = scratch_bytes - wick_unfused_bytes(conv);
    return choose_unfused(runtime, conv, weights, left < 0 ? INT64_MAX : left, chosen);
}

int64_t wick_tuner_quick_batch(const wick_runtime *runtime, const wick_conv_desc *conv)
{
    enum { QUICK_BATCH = 256 };
    wick_conv_desc quick = *conv;
    /* Timings choose a guide, and the batch may decide whether there is a fused algorithm. */
    const struct wick_tuner *guide =
        runtime->options.deterministic ? NULL : find_guide(runtime, conv);
    quick.batch = guide ? guide->conv.batch : wick_min(conv->batch, QUICK_BATCH);
    return raced_part(runtime, quick).batch;
}

wick_status wick_tuner_fusion_saving(wick_runtime *runtime, const wick_conv_desc *conv, float *ms)
{
    *ms = 0;
    if (!wick_conv_is_fused(conv))
        return WICK_OK;
    wick_algorithm unfused;
    struct wick_tuner *entry = NULL;
    WICK_TRY(open_entry(runtime, conv, &entry));
    WICK_TRY(race(runtime, entry, NULL, &unfused));
    const wick_algorithm *sequence = wick_algorithm_find(&entry->list, unfused.name);
    *ms = -INFINITY;
    for (int i = 0; sequence && wick_algorithm_ok(sequence) && i < entry->list.count; i++) {
        const wick_algorithm *next = &entry->list.algorithms[i];
        if (wick_algorithm_ok(next) && next->scratch_bytes <= runtime->options.workspace_limit &&
            !wick_algorithm_is_unfused(next->name))
            *ms = fmaxf(*ms, sequence->ms - next->ms);
    }
    return WICK_OK;
}

/* ---- Ranking ---- */

static int fastest_first(const void *a, const void *b)
{
    const wick_algorithm *first = a;
    const wick_algorithm *second = b;
    if (wick_algorithm_ok(first) != wick_algorithm_ok(second))
        return wick_algorithm_ok(first) ? -1 : 1;
    if (first->ms != second->ms)
        return first->ms < second->ms ? -1 : 1;
    return strcmp(first->name, second->name);
}

void wick_algorithm_sort(wick_algorithm_list *list)
{
    qsort(list->algorithms, (size_t)list->count, sizeof *list->algorithms, fastest_first);
}

wick_status wick_tuner_rank_all(wick_runtime *runtime, const wick_conv_desc *conv,
                                wick_algorithm_list *ranked)
{
    struct wick_tuner *entry = NULL;
    WICK_TRY(open_entry(runtime, conv, &entry));
    for (int i = 0; i < entry->list.count; i++) {
        const wick_algorithm *cached = &entry->list.algorithms[i];
        if (wick_algorithm_ok(cached) && !still_holds(runtime->device, conv, cached))
            entry->list = (wick_algorithm_list){.count = 0};
    }
    if (wick_conv_is_fused(conv)) {
        wick_algorithm unfused;
        WICK_TRY(race(runtime, entry, NULL, &unfused));
        WICK_TRY(choose_unfused(runtime, conv, NULL, INT64_MAX, &unfused));
        enter_unfused(&entry->list, &unfused);
    }
    WICK_TRY(tune(runtime, entry, NULL, WICK_LIST_ALL));
    *ranked = entry->list;
    wick_algorithm_sort(ranked);
    wick_algorithm any;
    return leanest(conv, &entry->list, &any);
}
