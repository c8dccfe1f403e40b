#include "support/mock_device.h"

#include "runtime/unfused.h"
#include "support/check.h"
#include "tensor/conv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A kernel's call, or else a convolution's. */
typedef struct {
    wick_kernel *kernel;
    const wick_call *call;
    const mock_algorithm *algorithm;
    wick_conv_desc conv;
    wick_conv_buffers operands;
    void *scratch;
    int ticket;
} job;

static struct {
    wick_device real;
    const mock_algorithm *algorithms;
    double now, stamps[2], launch_ms, recorded_ms, queued_ms;
    bool loaded[WICK_MAX_ALGORITHMS];
    bool late, side_stream, crashed, recording, spoilt, replayed;
    job waiting[256];
    int waiting_count;
} mock;

mock_counts mock_seen;

static const mock_algorithm *find(const char *name)
{
    const mock_algorithm *algorithm = mock.algorithms;
    while (algorithm->name && strcmp(algorithm->name, name) != 0)
        algorithm++;
    return algorithm;
}

static wick_status list(wick_device *device, const wick_conv_desc *conv,
                        wick_algorithm_list *candidates)
{
    for (const mock_algorithm *next = mock.algorithms; next->name; next++)
        if (next->breadth <= candidates->breadth && next->fuses == wick_conv_is_fused(conv))
            wick_algorithm_add(candidates, next->name);
    return WICK_OK;
}

static wick_status prepare(wick_device *device, const wick_conv_desc *conv, wick_algorithm *about)
{
    const mock_algorithm *algorithm = find(about->name);
    if (!algorithm->name || algorithm->fault == FAILS_TO_PREPARE)
        return wick_fail(WICK_BAD_INPUT, "%s is not supported", about->name);
    about->scratch_bytes = algorithm->scratch_bytes;
    about->deterministic = algorithm->fault != NOT_DETERMINISTIC;
    return WICK_OK;
}

static wick_status wait_for_work(wick_device *device)
{
    return mock.crashed ? wick_fail(WICK_FAILED, "an illegal address") : mock.real.wait(device);
}

static wick_status convolve(wick_device *device, const job *work)
{
    const wick_conv_desc *conv = &work->conv;
    if (!work->algorithm->fuses)
        return mock.real.conv_run(device, conv, "direct", &work->operands, NULL);
    const wick_device mocked = *device;
    void *scratch = NULL;
    *device = mock.real;
    assert_ok(device->allocate(device, wick_unfused_bytes(conv) + 1, &scratch));
    assert_ok(wick_algorithm_run(device, conv, "unfused:direct", &work->operands, scratch));
    assert_ok(device->wait(device));
    device->release(device, scratch);
    *device = mocked;
    int last = WICK_CONV_SLOTS - 1;
    while (!(wick_conv_use(conv, last) & WICK_CONV_WRITES))
        last--;
    const wick_buffer *output = &work->operands.at[last];
    if (work->algorithm->fault == WRONG_BESIDES && last > WICK_SLOT_FILTER)
        return device->set(device, output->data, 0, wick_buffer_bytes(output));
    return WICK_OK;
}

static wick_status perform(wick_device *device, const job *work)
{
    if (!work->algorithm)
        return work->kernel(device, work->call);
    const mock_fault fault = work->algorithm->fault;
    mock.crashed |= fault == CRASHES;
    if (fault == FAILS_TO_RUN)
        return wick_fail(WICK_FAILED, "the launch failed");
    if (work->algorithm->scratch_bytes)
        WICK_TRY(device->set(device, work->scratch, 0xff, work->algorithm->scratch_bytes));
    if (fault != WRITES_NOTHING)
        WICK_TRY(convolve(device, work));
    const wick_buffer *result = &work->operands.at[wick_conv_result_slot(&work->conv)];
    if (fault == WRONG)
        return device->set(device, result->data, 0, wick_buffer_bytes(result) / 64 * 4);
    return WICK_OK;
}

static wick_status submit(wick_device *device, job work)
{
    if (!mock.side_stream || !mock.late)
        return perform(device, &work);
    assert_true(mock.waiting_count < WICK_LENGTH(mock.waiting));
    work.ticket = -1;
    mock.waiting[mock.waiting_count++] = work;
    mock_seen.deferred++;
    return WICK_OK;
}

static wick_status run(wick_device *device, const wick_conv_desc *conv, const char *name,
                       const wick_conv_buffers *operands, void *scratch)
{
    const mock_algorithm *algorithm = find(name);
    assert_non_null(algorithm->name);
    if (mock.recording && algorithm->fault == LACKS_MEMORY_TO_RECORD) {
        mock.spoilt = true;
        return wick_fail(WICK_NO_MEMORY, "no memory to record");
    }
    bool *loaded = &mock.loaded[algorithm - mock.algorithms];
    if (mock.recording)
        mock.recorded_ms += algorithm->ms;
    else
        mock.now += mock.launch_ms + algorithm->ms + (*loaded ? 0 : algorithm->loading_ms);
    *loaded = true;
    mock.queued_ms = algorithm->ms;
    mock_seen.conv_runs++;
    mock_seen.last_algorithm = algorithm->name;
    return submit(
        device,
        (job){.algorithm = algorithm, .conv = *conv, .operands = *operands, .scratch = scratch});
}

static wick_status stamp(wick_device *device, int slot)
{
    assert_true(slot < WICK_LENGTH(mock.stamps));
    mock.stamps[slot] = mock.now;
    return WICK_OK;
}

static wick_status elapsed(wick_device *device, int from_slot, int to_slot, float *ms)
{
    *ms = (float)(mock.stamps[to_slot] - mock.stamps[from_slot]);
    device->waited_ms = mock.launch_ms > 0 ? (float)mock.queued_ms : 0;
    return wait_for_work(device);
}

static wick_status allocate(wick_device *device, int64_t bytes, void **data)
{
    mock_seen.allocations++;
    return mock.real.allocate(device, bytes, data);
}

void mock_algorithms(wick_runtime *runtime, const mock_algorithm *algorithms)
{
    wick_device *device = runtime->device;
    memset(&mock, 0, sizeof mock);
    mock_seen = (mock_counts){0};
    mock.real = *device;
    mock.algorithms = algorithms;
    /* Keeps made-up times out of the real device's cache entries. */
    (void)snprintf(device->libraries, sizeof device->libraries, "mock");
    device->peak = (wick_peak){0};
    device->fuses_passes = false;
    for (const mock_algorithm *next = algorithms; next->name; next++)
        device->fuses_passes |= next->fuses;
    device->wait = wait_for_work;
    device->conv_list = list;
    device->conv_prepare = prepare;
    device->conv_run = run;
    device->stamp = stamp;
    device->elapsed = elapsed;
    device->allocate = allocate;
}

static wick_status record(wick_device *device)
{
    mock.recorded_ms = 0;
    mock.recording = true;
    mock.spoilt = false;
    return WICK_OK;
}

static wick_status finish(wick_device *device, void **recording)
{
    mock.recording = false;
    if (mock.spoilt)
        return wick_fail(WICK_FAILED, "the recording was spoilt");
    *recording = &mock.recorded_ms;
    mock.replayed = false;
    mock_seen.recordings_held++;
    return WICK_OK;
}

static wick_status replay(wick_device *device, void *recording)
{
    mock.now += *(const double *)recording + (mock.replayed ? 0 : mock.launch_ms);
    mock.replayed = true;
    return WICK_OK;
}

static void discard(wick_device *device, void *recording)
{
    mock_seen.recordings_held--;
}

void mock_recording(wick_runtime *runtime, float launch_ms)
{
    wick_device *device = runtime->device;
    mock.launch_ms = launch_ms;
    device->record = record;
    device->finish = finish;
    device->replay = replay;
    device->discard = discard;
}

static wick_status submit_op(wick_device *device, const wick_call *call)
{
    return submit(device, (job){.kernel = mock.real.kernel(device, call->op), .call = call});
}

static wick_kernel *find_kernel(wick_device *device, const char *name)
{
    const bool is_op = strcmp(name, "fill") != 0 && strcmp(name, "fingerprint") != 0;
    return is_op ? submit_op : mock.real.kernel(device, name);
}

static wick_status branch(wick_device *device)
{
    assert_false(mock.side_stream);
    mock.side_stream = true;
    return WICK_OK;
}

static wick_status leave(wick_device *device, int ticket)
{
    assert_true(mock.side_stream);
    mock.side_stream = false;
    for (int i = 0; i < mock.waiting_count; i++)
        if (mock.waiting[i].ticket < 0)
            mock.waiting[i].ticket = ticket;
    return WICK_OK;
}

static wick_status join(wick_device *device, int ticket)
{
    assert_false(mock.side_stream);
    int done = 0;
    for (; done < mock.waiting_count && mock.waiting[done].ticket <= ticket; done++)
        WICK_TRY(perform(device, &mock.waiting[done]));
    mock.waiting_count -= done;
    memmove(mock.waiting, mock.waiting + done, (size_t)mock.waiting_count * sizeof(job));
    return WICK_OK;
}

void mock_side_stream(wick_runtime *runtime, bool late)
{
    mock.late = late;
    runtime->device->kernel = find_kernel;
    runtime->device->branch = branch;
    runtime->device->leave = leave;
    runtime->device->join = join;
}

int mock_unjoined(void)
{
    return mock.waiting_count;
}
