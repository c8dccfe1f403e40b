/* A trial: runs a convolution's candidates on random operands in the arena, and times them with the
 * device's clock. Each output is reduced to a fingerprint of signed sums, and a candidate whose
 * fingerprints disagree with the majority's is rejected. A fused pass must agree with its unfused
 * sequence instead. */
#include "ops/move.h"
#include "runtime/tuner.h"

#include <stdlib.h>

/* On the CPU, a candidate this slow is timed only once, unless it is a contender. */
#define LONG_MS 150.0F
/* One this slow is timed at most twice; once, if that is within AS_EXPECTED of the warm start's
 * time. */
#define STEADY_MS 5.0F
#define AS_EXPECTED 1.2F
/* A run this short is mostly launch cost, unless several are recorded and replayed as one. */
#define SHORT_MS 0.15F
/* A recording has enough runs to last this long at the device's peak, but from two to six. */
#define RECORDING_MS 0.05
enum { FEWEST_RECORDED = 2, MOST_RECORDED = 6 };

typedef float fingerprints[WICK_CONV_SLOTS][WICK_FINGERPRINT_LENGTH];

typedef struct {
    wick_runtime *runtime;
    const wick_conv_desc *conv;
    wick_warm_start start;
    wick_conv_buffers operands;
    wick_buffer scratch;
    float best_ms;
    bool ran[WICK_MAX_ALGORITHMS];
    fingerprints *outputs; /* of each candidate that ran */
} trial;

/* Small enough that a filter gradient over a large batch stays within fp16's range. */
#define SMALL 0.5F

static wick_status fill(const trial *t, const wick_buffer *buffer, float scale, uint64_t purpose)
{
    return wick_device_fill(t->runtime->device, buffer,
                            (wick_fill){.scale = scale, .uniform = true},
                            wick_random_stream(0, purpose));
}

/* A mask's bits, or argmax indices and the mark of no gradient: a random pattern, repeated. */
static wick_status fill_bytes(const trial *t, int slot)
{
    enum { PATTERN = 4099 }; /* a prime, so that no two rows are alike */
    wick_device *device = t->runtime->device;
    const int cells = t->conv->pool.kernel.height * t->conv->pool.kernel.width;
    uint8_t pattern[PATTERN];
    for (int i = 0; i < PATTERN; i++) {
        const int bits = (int)(wick_random_bits(0, (uint64_t)i) >> 40);
        pattern[i] = (uint8_t)(slot == WICK_SLOT_MASK ? bits : bits % (cells + 1) - 1);
    }
    char *data = t->operands.at[slot].data;
    const int64_t bytes = wick_buffer_bytes(&t->operands.at[slot]);
    WICK_TRY(device->upload(device, data, pattern, wick_min(PATTERN, bytes)));
    for (int64_t done = PATTERN; done < bytes; done *= 2)
        WICK_TRY(device->copy(device, data + done, data, wick_min(done, bytes - done)));
    return WICK_OK;
}

static wick_status fill_input(const trial *t, int slot)
{
    const wick_buffer *input = &t->operands.at[slot];
    if (input->type == WICK_UINT8)
        return fill_bytes(t, slot);
    /* A large scale spreads the normalised values over all of an activation's pieces. */
    return fill(t, input, slot == WICK_SLOT_SCALE ? 16 : SMALL, (uint64_t)slot + 1);
}

static wick_status run(const trial *t, const wick_algorithm *algorithm, float *ms)
{
    return wick_conv_launch(t->runtime, t->conv, &t->operands, algorithm->name, &t->scratch, NULL,
                            ms);
}

static wick_status take_fingerprint(const trial *t, const wick_buffer *result, float *fingerprint)
{
    wick_device *device = t->runtime->device;
    const wick_buffer sums = {wick_shape_vector(WICK_FINGERPRINT_LENGTH), WICK_FLOAT32,
                              t->runtime->fingerprint};
    const wick_call call = {.in = result, .out = &sums, .in_count = 1, .out_count = 1};
    WICK_TRY(wick_device_call(device, "fingerprint", &call));
    return device->download(device, fingerprint, sums.data, wick_buffer_bytes(&sums));
}

static wick_status run_and_fingerprint(trial *t, const wick_algorithm_list *list, int i, float *ms)
{
    wick_device *device = t->runtime->device;
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++) {
        const wick_buffer *output = &t->operands.at[slot];
        const int use = wick_conv_use(t->conv, slot);
        /* All bits set is NaN, which shows up any element that the candidate does not write. */
        if (use == WICK_CONV_WRITES)
            WICK_TRY(device->set(device, output->data, 0xff, wick_buffer_bytes(output)));
        else if (slot == wick_conv_result_slot(t->conv))
            WICK_TRY(fill(t, output, SMALL, 0));
        else if (use & WICK_CONV_WRITES) /* running statistics, which would drown the batch's */
            WICK_TRY(device->set(device, output->data, 0, wick_buffer_bytes(output)));
    }
    WICK_TRY(run(t, &list->algorithms[i], ms));
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++)
        if (wick_conv_use(t->conv, slot) & WICK_CONV_WRITES)
            WICK_TRY(take_fingerprint(t, &t->operands.at[slot], t->outputs[i][slot]));
    return WICK_OK;
}

/* The same for all of a pass's candidates, so that launching the recording costs each the same. */
static int recorded_runs(const trial *t)
{
    const double ms = wick_roofline_ms(t->runtime->device->peak, t->conv);
    return ms > 0 ? (int)fmax(FEWEST_RECORDED, fmin(ceil(RECORDING_MS / ms), MOST_RECORDED))
                  : MOST_RECORDED;
}

static wick_status queue_runs(const trial *t, const wick_algorithm *algorithm, int runs)
{
    for (int i = 0; i < runs; i++)
        WICK_TRY(run(t, algorithm, NULL));
    return WICK_OK;
}

/* A first replay is too noisy to rank passes of a few microseconds. */
static wick_status time_replay(wick_device *device, void *recording, float *ms)
{
    WICK_TRY(device->replay(device, recording));
    WICK_TRY(device->stamp(device, 0));
    WICK_TRY(device->replay(device, recording));
    WICK_TRY(device->stamp(device, 1));
    return device->elapsed(device, 0, 1, ms);
}

static wick_status time_recorded(const trial *t, wick_algorithm *algorithm)
{
    wick_device *device = t->runtime->device;
    const int runs = recorded_runs(t);
    WICK_TRY(device->record(device));
    void *recording = NULL;
    WICK_TRY(wick_device_finish(device, queue_runs(t, algorithm, runs), &recording));
    const wick_status status = time_replay(device, recording, &algorithm->ms);
    device->discard(device, recording);
    algorithm->ms /= (float)runs;
    return status;
}

static bool needs_recording(const trial *t, const wick_algorithm *algorithm)
{
    return algorithm->ms < SHORT_MS && t->runtime->device->record;
}

/* Whether a loser's first time can stand. On a GPU it may include loading code, however long it is,
 * so it stands only if the host spent nearly all of it waiting. A CPU never reports a wait. */
static bool first_run_suffices(const trial *t, float ms)
{
    const float nearly_all = 0.9F;
    const float waited_ms = t->runtime->device->waited_ms;
    return waited_ms > 0 ? ms > STEADY_MS && waited_ms > nearly_all * ms : ms > LONG_MS;
}

/* Only contenders get a third run. A very quick algorithm is timed in a recording instead. */
static wick_status refine_time(trial *t, wick_algorithm *algorithm)
{
    const float expected_ms =
        wick_warm_start_expected_ms(t->start, algorithm->name, t->conv->batch);
    if (algorithm->ms > STEADY_MS && algorithm->ms <= AS_EXPECTED * expected_ms)
        return WICK_OK;
    for (int runs = 1; runs < 3 && !needs_recording(t, algorithm); runs++) {
        const bool contends = algorithm->ms < 1.25F * t->best_ms;
        if (runs == 1 ? first_run_suffices(t, algorithm->ms) && !contends
                      : algorithm->ms > STEADY_MS || !contends)
            break;
        float ms = 0;
        WICK_TRY(run(t, algorithm, &ms));
        algorithm->ms = fminf(algorithm->ms, ms);
    }
    return needs_recording(t, algorithm) ? time_recorded(t, algorithm) : WICK_OK;
}

static bool near(const float *first, const float *second, double tolerance)
{
    double distance = 0;
    double size = 0;
    for (int i = 0; i < WICK_FINGERPRINT_LENGTH; i++) {
        const double a = first[i];
        const double b = second[i];
        distance += (a - b) * (a - b);
        size += (a * a + b * b) / 2;
    }
    return sqrt(distance) <= tolerance * sqrt(size);
}

/* Each output is compared on its own, or a large one would hide an error in a small one. */
static bool agree(const trial *t, int a, int b)
{
    /* Far above rounding, which grows with the length of a sum, and far below any real mistake. */
    static const double tolerances[] = {
        [WICK_FP32] = 2e-3, [WICK_TF32] = 1e-2, [WICK_BF16] = 4e-2, [WICK_FP16] = 1e-2};
    /* Rounding can break a tie between two maxima either way. */
    const double for_argmax = 0.2;
    if (!t->ran[a] || !t->ran[b])
        return false;
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++)
        if (wick_conv_use(t->conv, slot) & WICK_CONV_WRITES &&
            !near(t->outputs[a][slot], t->outputs[b][slot],
                  slot == WICK_SLOT_ARGMAX ? for_argmax
                                           : tolerances[t->runtime->device->precision]))
            return false;
    return true;
}

/* The one that most others agree with. On a tie, the later: devices list their plainest last. */
static int majority(const trial *t, int count)
{
    int winner = 0;
    int most = 0;
    for (int a = 0; a < count; a++) {
        int votes = 0;
        for (int b = 0; b < count; b++)
            votes += agree(t, a, b);
        if (votes >= most) {
            most = votes;
            winner = a;
        }
    }
    return winner;
}

/* The first of those that is an unfused sequence, or -1. */
static int unfused_among(const wick_algorithm_list *list, const bool *those)
{
    for (int i = 0; i < list->count; i++)
        if (those[i] && wick_algorithm_is_unfused(list->algorithms[i].name))
            return i;
    return -1;
}

/* Runs and times one candidate. Its failure is the trial's only if it crashes the device. */
static wick_status enter(trial *t, wick_algorithm_list *list, int i, bool timed)
{
    wick_device *device = t->runtime->device;
    wick_algorithm result = list->algorithms[i];
    wick_status status = run_and_fingerprint(t, list, i, &result.ms);
    if (status == WICK_OK && timed)
        status = refine_time(t, &result);
    t->ran[i] = status == WICK_OK;
    /* The driver may lack memory to load its code now, and yet have it another time. */
    if (!t->ran[i] && status != WICK_NO_MEMORY)
        wick_algorithm_fail(&result);
    if (!t->ran[i] && device->wait(device) != WICK_OK) {
        wick_algorithm_fail(&result);
        return wick_crash_note(device, t->conv, &result);
    }
    if (timed)
        list->algorithms[i] = result;
    if (timed && agree(t, i, i)) /* so its outputs are finite */
        t->best_ms = fminf(t->best_ms, result.ms);
    return WICK_OK;
}

/* `reference` passed an earlier trial, and runs again for the others to match; or it is -1. */
static wick_status compete(trial *t, wick_algorithm_list *list, const bool *entered, int reference)
{
    /* So that no candidate is blamed for a crash in earlier work. */
    WICK_TRY(t->runtime->device->wait(t->runtime->device));
    for (int i = 0; i < list->count; i++)
        if (entered[i] || i == reference)
            WICK_TRY(enter(t, list, i, entered[i]));
    if (reference < 0 || !t->ran[reference])
        reference =
            wick_conv_is_fused(t->conv) ? unfused_among(list, t->ran) : majority(t, list->count);
    for (int i = 0; i < list->count; i++) {
        wick_algorithm *algorithm = &list->algorithms[i];
        if (entered[i] && t->ran[i] && reference >= 0)
            algorithm->status =
                agree(t, i, reference) ? WICK_ALGORITHM_OK : WICK_ALGORITHM_DISAGREES;
        if (!wick_algorithm_ok(algorithm))
            algorithm->ms = 0;
    }
    return WICK_OK;
}

/* Whether the trial must find room for that operand itself. */
static bool lacks(const trial *t, int slot)
{
    return wick_conv_use(t->conv, slot) && !t->operands.at[slot].data;
}

static int64_t lacking_bytes(const trial *t)
{
    int64_t bytes = 0;
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++)
        bytes += lacks(t, slot) ? wick_buffer_footprint(&t->operands.at[slot]) : 0;
    return bytes;
}

static int64_t most_scratch(const wick_algorithm_list *list)
{
    int64_t bytes = 0;
    for (int i = 0; i < list->count; i++)
        if (list->algorithms[i].status == WICK_ALGORITHM_UNTIMED)
            bytes = wick_max(bytes, list->algorithms[i].scratch_bytes);
    return bytes;
}

static wick_status run_trial(trial *t, const wick_conv_buffers *weights, wick_algorithm_list *list,
                             bool *tried)
{
    t->operands = wick_conv_layout(t->conv);
    /* Real weights may be zero or NaN, which tells nothing, so they serve only to save room. */
    if (weights && t->conv->pass != WICK_FILTER_GRADIENT &&
        lacking_bytes(t) + most_scratch(list) > wick_runtime_arena_room(t->runtime)) {
        t->operands.at[WICK_SLOT_FILTER] = weights->at[WICK_SLOT_FILTER];
        t->operands.at[WICK_SLOT_BIAS] = weights->at[WICK_SLOT_BIAS];
    }
    const int64_t operand_bytes = lacking_bytes(t);
    const int64_t room = wick_runtime_arena_room(t->runtime) - operand_bytes;

    const wick_algorithm *reference = wick_algorithm_best(list, room, false);
    int64_t scratch_bytes = reference ? reference->scratch_bytes : 0;
    t->best_ms = reference ? reference->ms : INFINITY;
    bool entered[WICK_MAX_ALGORITHMS] = {false};
    for (int i = 0; i < list->count; i++) {
        const wick_algorithm *algorithm = &list->algorithms[i];
        entered[i] =
            algorithm->status == WICK_ALGORITHM_UNTIMED && algorithm->scratch_bytes <= room;
        scratch_bytes = wick_max(scratch_bytes, entered[i] ? algorithm->scratch_bytes : 0);
        *tried |= entered[i];
    }
    if (wick_conv_is_fused(t->conv) && !reference && unfused_among(list, entered) < 0)
        *tried = false; /* nothing could check them */
    if (!*tried)
        return WICK_OK;

    WICK_TRY(wick_runtime_borrow_arena(t->runtime, operand_bytes + scratch_bytes));
    char *memory = t->runtime->arena;
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++) {
        if (!lacks(t, slot))
            continue;
        wick_buffer *operand = &t->operands.at[slot];
        operand->data = memory;
        memory += wick_buffer_footprint(operand);
        if (wick_conv_use(t->conv, slot) == WICK_CONV_READS)
            WICK_TRY(fill_input(t, slot));
    }
    t->scratch = (wick_buffer){wick_shape_vector(scratch_bytes), WICK_UINT8, memory};
    t->outputs = malloc((size_t)list->count * sizeof *t->outputs);
    if (!t->outputs)
        return wick_fail_allocation();
    return compete(t, list, entered, reference ? (int)(reference - list->algorithms) : -1);
}

wick_status wick_trial_run(wick_runtime *runtime, const wick_conv_desc *conv,
                           const wick_conv_buffers *weights, wick_warm_start start,
                           wick_algorithm_list *list, bool *tried)
{
    *tried = false;
    trial t = {.runtime = runtime, .conv = conv, .start = start};
    const wick_status status = run_trial(&t, weights, list, tried);
    free(t.outputs);
    return status;
}
