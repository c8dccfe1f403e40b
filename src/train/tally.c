/* The matrix is kept sparse, since all but a few of its cells are zero when classes are many. */
#include "train/tally.h"

#include <stdlib.h>

static int by_place(const void *left, const void *right)
{
    const wick_confusion *a = left;
    const wick_confusion *b = right;
    return a->label != b->label ? a->label - b->label : a->guess - b->guess;
}

static int commonest_first(const void *left, const void *right)
{
    const wick_confusion *a = left;
    const wick_confusion *b = right;
    return a->count != b->count ? (int)(b->count - a->count) : by_place(a, b);
}

/* Keeps the list sorted, and without repeats. */
static void show(wick_tally *tally, int32_t class)
{
    int place = 0;
    while (place < tally->shown_count && tally->shown[place] < class)
        place++;
    if (tally->shown_count == WICK_MOST_SHOWN_CLASSES ||
        (place < tally->shown_count && tally->shown[place] == class))
        return;
    for (int i = tally->shown_count++; i > place; i--)
        tally->shown[i] = tally->shown[i - 1];
    tally->shown[place] = class;
}

static void merge_confusions(wick_tally *tally, int64_t mistakes)
{
    wick_confusion *list = tally->confusions;
    qsort(list, (size_t)mistakes, sizeof *list, by_place);
    for (int64_t i = 0; i < mistakes; i++) {
        if (i > 0 && by_place(&list[i], &list[tally->confusion_count - 1]) == 0)
            list[tally->confusion_count - 1].count++;
        else
            list[tally->confusion_count++] = list[i];
    }
}

static void choose_shown(wick_tally *tally, int64_t classes)
{
    wick_confusion *list = tally->confusions;
    qsort(list, (size_t)tally->confusion_count, sizeof *list, commonest_first);
    for (int64_t i = 0; i < tally->confusion_count; i++) {
        show(tally, list[i].label);
        show(tally, list[i].guess);
    }
    qsort(list, (size_t)tally->confusion_count, sizeof *list, by_place);
    for (int32_t c = 0; c < classes; c++)
        if (classes <= WICK_MOST_SHOWN_CLASSES || tally->classes[c].count > 0)
            show(tally, c);
}

wick_status wick_tally_count(const wick_split *split, const wick_verdict *verdicts, int64_t classes,
                             wick_tally *tally)
{
    *tally = (wick_tally){.classes = calloc((size_t)classes, sizeof *tally->classes),
                          .confusions = malloc((size_t)split->shape.n * sizeof *tally->confusions)};
    if (!tally->classes || !tally->confusions)
        return wick_fail_allocation();
    int64_t mistakes = 0;
    int64_t near = 0;
    for (int64_t i = 0; i < split->shape.n; i++) {
        const int32_t label = split->labels[i];
        tally->classes[label].count++;
        tally->classes[verdicts[i].guess].guessed++;
        near += verdicts[i].rank < WICK_TOP;
        if (verdicts[i].guess == label)
            tally->classes[label].correct++;
        else
            tally->confusions[mistakes++] = (wick_confusion){label, verdicts[i].guess, 1};
    }
    tally->top5_accuracy = (double)near / (double)split->shape.n;
    merge_confusions(tally, mistakes);
    choose_shown(tally, classes);
    return WICK_OK;
}

void wick_tally_free(wick_tally *tally)
{
    free(tally->classes);
    free(tally->confusions);
    *tally = (wick_tally){0};
}

int64_t wick_tally_cell(const wick_tally *tally, int32_t label, int32_t guess)
{
    if (label == guess)
        return tally->classes[label].correct;
    const wick_confusion key = {label, guess, 0};
    const wick_confusion *found =
        bsearch(&key, tally->confusions, (size_t)tally->confusion_count, sizeof key, by_place);
    return found ? found->count : 0;
}
