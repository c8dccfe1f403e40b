/* The progress bar, or plain lines where standard error is not a terminal. */
#ifndef WICK_CLI_PROGRESS_H
#define WICK_CLI_PROGRESS_H

#include "train/trainer.h"

/* `last_line` is when the last plain line was printed, or the run began. */
void cli_show_progress(const wick_progress *progress, double *last_line);

#endif
