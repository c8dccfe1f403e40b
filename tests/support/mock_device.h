/* Alters a runtime's device, so that tests decide which convolution algorithms there are, how long
 * each takes, and when the side stream runs. It serves one runtime at a time. */
#ifndef WICK_TESTS_MOCK_DEVICE_H
#define WICK_TESTS_MOCK_DEVICE_H

#include "runtime/runtime.h"

typedef enum {
    SOUND,
    FAILS_TO_PREPARE,
    FAILS_TO_RUN,
    LACKS_MEMORY_TO_RECORD, /* which also spoils the recording, as on a GPU */
    CRASHES,                /* as a GPU does: all later work fails too */
    WRONG,
    WRITES_NOTHING,
    NOT_DETERMINISTIC,
    WRONG_BESIDES, /* in a fused pass's last output, if that is not its result */
} mock_fault;

/* It fills its scratch with NaN, and runs the real device's "direct". So all sound ones give the
 * same bits. */
typedef struct {
    const char *name; /* NULL ends a list */
    float ms;
    int64_t scratch_bytes;
    mock_fault fault;
    wick_breadth breadth; /* the narrowest that lists it */
    bool fuses;           /* it takes every fused pass, and no other */
    float loading_ms;     /* what the host spends on its first launch */
} mock_algorithm;

typedef struct {
    int conv_runs, allocations, deferred, recordings_held;
    const char *last_algorithm;
} mock_counts;

/* Since the latest mock_algorithms. */
extern mock_counts mock_seen;

/* It also clears the device's peak, so that made-up times give no notice of slow passes. */
void mock_algorithms(wick_runtime *runtime, const mock_algorithm *algorithms);

/* After that, lets the device record, and adds `launch_ms` to each unrecorded pass and to a
 * recording's first replay. The host now seems to wait for each pass. All this moves only the
 * clock: the work itself is done at once. */
void mock_recording(wick_runtime *runtime, float launch_ms);

/* After that, gives the CPU a side stream, whose work runs at once or only when it is joined. */
void mock_side_stream(wick_runtime *runtime, bool late);
int mock_unjoined(void);

#endif
