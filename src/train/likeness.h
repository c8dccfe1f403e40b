/* Refuses ranks that would not train the same thing. */
#ifndef WICK_TRAIN_LIKENESS_H
#define WICK_TRAIN_LIKENESS_H

#include "train/trainer.h"

wick_status wick_check_ranks_alike(const wick_runtime *runtime, const wick_training *training);

#endif
