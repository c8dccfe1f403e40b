/* Each parser, as a function of untrusted bytes. They write their files in the working folder. */
#ifndef WICK_TESTS_FUZZ_TARGETS_H
#define WICK_TESTS_FUZZ_TARGETS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *name; /* also that of its folder in corpus/ */
    bool (*accepts)(const uint8_t *bytes, size_t size);
} fuzz_target;

/* Ends with {0}. */
extern const fuzz_target fuzz_targets[];

#endif
