/* A cmocka group's set-up and tear-down, which run its tests inside a new, empty folder. */
#ifndef WICK_TESTS_WORKDIR_H
#define WICK_TESTS_WORKDIR_H

int enter_workdir(void **state);
int leave_workdir(void **state);

#endif
