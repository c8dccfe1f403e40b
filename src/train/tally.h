/* An evaluation's verdicts, counted up: by class, and by pair of true and guessed class. */
#ifndef WICK_TRAIN_TALLY_H
#define WICK_TRAIN_TALLY_H

#include "train/evaluate.h"

enum { WICK_TOP = 5, WICK_MOST_SHOWN_CLASSES = 20 };

typedef struct {
    int64_t count, correct; /* of the samples that belong to the class */
    int64_t guessed;        /* samples that were taken for it, rightly or not */
} wick_class_tally;

typedef struct {
    int32_t label, guess;
    int64_t count;
} wick_confusion;

typedef struct {
    double top5_accuracy;
    wick_class_tally *classes;
    /* The matrix's cells off its diagonal that are not zero, in its order, row by row. */
    wick_confusion *confusions;
    int64_t confusion_count;
    /* What a page has room for: all classes, or else those of the commonest confusions. */
    int32_t shown[WICK_MOST_SHOWN_CLASSES];
    int shown_count;
} wick_tally;

/* Free the tally even after a failure. */
wick_status wick_tally_count(const wick_split *split, const wick_verdict *verdicts, int64_t classes,
                             wick_tally *tally);
void wick_tally_free(wick_tally *tally);
/* A cell of the confusion matrix. */
int64_t wick_tally_cell(const wick_tally *tally, int32_t label, int32_t guess);

#endif
