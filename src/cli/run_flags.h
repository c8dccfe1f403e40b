/* The flags that make a run what it is: kept in its checkpoint, and taken from there to resume. */
#ifndef WICK_CLI_RUN_FLAGS_H
#define WICK_CLI_RUN_FLAGS_H

#include "cli/cli.h"
#include "train/checkpoint.h"

typedef struct {
    wick_note notes[CLI_MAX_FLAGS + 2];
    wick_text keys[CLI_MAX_FLAGS];
    char command[4 * PATH_MAX]; /* that repeats the run, quoted for a shell */
} cli_run_flags;

/* `data` is the set's absolute path, so that the run resumes from any folder. The notes point into
 * the arguments. */
void cli_run_flags_list(const cli_arguments *arguments, const char *data, cli_run_flags *flags);

/* Fills in the model's name and the flags that are not given; they point into the checkpoint's
 * metadata. Refuses a flag that would make it another run. `operand` is room for one. */
wick_status cli_run_flags_inherit(const wick_safetensors *checkpoint, cli_arguments *arguments,
                                  char **operand);

#endif
