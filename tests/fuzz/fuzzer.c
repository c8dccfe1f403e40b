/* libFuzzer's way in. WICK_FUZZ_TARGET names the parser; tests/fuzz/run sets it all up. */
#include "fuzz/targets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int fuzz_one(const uint8_t *bytes, size_t size) __asm__("LLVMFuzzerTestOneInput");

int fuzz_one(const uint8_t *bytes, size_t size)
{
    const char *name = getenv("WICK_FUZZ_TARGET");
    const fuzz_target *target = fuzz_targets;
    while (target->name && (!name || strcmp(target->name, name) != 0))
        target++;
    if (!target->name) {
        fputs("WICK_FUZZ_TARGET must name a folder of tests/fuzz/corpus\n", stderr);
        exit(2);
    }
    target->accepts(bytes, size);
    return 0;
}
