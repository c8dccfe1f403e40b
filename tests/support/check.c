#include "support/check.h"

#include "tensor/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void assert_contains(const char *text, const char *words)
{
    if (!strstr(text, words))
        fail_msg("\"%s\" lacks \"%s\"", text, words);
}

double relative_error(const float *actual, const float *expected, int64_t count)
{
    double difference = 0;
    double size = 0;
    for (int64_t i = 0; i < count; i++) {
        const double gap = (double)actual[i] - expected[i];
        difference += gap * gap;
        size += (double)expected[i] * expected[i];
    }
    if (isnan(difference))
        return INFINITY;
    return difference == 0 ? 0 : sqrt(difference / size);
}

float *random_floats(int64_t count, uint64_t seed)
{
    float *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = wick_random_normal(wick_random_stream(seed, 0), (uint64_t)i);
    return values;
}

bool have_gpu(void)
{
    wick_device *device = NULL;
    if (wick_cuda_open(0, WICK_FP32, &device) != WICK_OK) {
        printf("skipped, for want of a GPU: %s\n", wick_last_error());
        return false;
    }
    device->close(device);
    return true;
}
