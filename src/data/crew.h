/* Threads that work through jobs in the order posted. A job is many items that do not depend on
 * each other, so its result does not depend on the threads. */
#ifndef WICK_DATA_CREW_H
#define WICK_DATA_CREW_H

#include "tensor/error.h"

typedef wick_status wick_item_work(void *context, int64_t item);

typedef struct wick_job {
    wick_item_work *work;
    void *context;
    int64_t count;

    /* The crew's; these start as zeros. */
    int64_t taken, busy;
    struct wick_job *next;
    wick_status status;
    int64_t failed_item;
    char error[2048];
} wick_job;

typedef struct wick_crew wick_crew;

/* That many, or one for each core if it is 0. */
int wick_crew_size(int threads);

/* With no threads, each job is done by whoever finishes it. */
wick_status wick_crew_open(int threads, wick_crew **crew);
/* Cancels first. Accepts NULL. */
void wick_crew_close(wick_crew *crew);

/* The job must stay where it is until it is finished or cancelled. */
void wick_crew_post(wick_crew *crew, wick_job *job);
/* Helps with the oldest job until it is done. A failure is that of its first item to fail. */
wick_status wick_crew_finish(wick_crew *crew);
/* Drops all jobs, once the items that are under way have ended. */
void wick_crew_cancel(wick_crew *crew);

/* One job, on wick_crew_size(threads) threads. */
wick_status wick_in_parallel(int threads, int64_t count, wick_item_work *work, void *context);

#endif
