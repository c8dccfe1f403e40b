/* Makes one allocation, or one write, fail. The linker sends Wick's calls here: see CMakeLists.txt.
 * What zlib, libjpeg and stb allocate inside their own libraries is out of reach. */
#ifndef WICK_TESTS_FAULTS_H
#define WICK_TESTS_FAULTS_H

#include <stdbool.h>

typedef enum { FAULT_NONE, FAULT_ALLOCATION, FAULT_WRITE } fault_kind;

/* The call of that kind with that number, from 0, will fail. */
void fault_arm(fault_kind kind, long number);
/* Gives whether it did. */
bool fault_disarm(void);

#endif
