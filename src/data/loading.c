#include "data/loading.h"

static wick_status prepare(wick_loading *loading)
{
    WICK_TRY(wick_dataset_load(loading->path, &loading->options, &loading->set));
    const wick_split *train = &loading->set.splits[WICK_TRAIN];
    if (train->shape.n == 0)
        return wick_fail(WICK_BAD_INPUT, "%s has no training split", loading->path);
    if (loading->set.classes < 2)
        return wick_fail(WICK_BAD_INPUT,
                         "%s has only the class \"%s\"; name the folder that has a folder for "
                         "each class, or a CSV file of paths and labels",
                         loading->path, loading->set.class_names[0]);
    WICK_TRY(wick_dataset_hold_out(&loading->set));
    return wick_split_statistics(train, loading->options.shape.c, loading->options.threads,
                                 &loading->standardization);
}

static void *work(void *context)
{
    wick_loading *loading = context;
    loading->status = prepare(loading);
    /* The last error belongs to this thread. */
    snprintf(loading->error, sizeof loading->error, "%s", wick_last_error());
    return NULL;
}

void wick_loading_begin(wick_loading *loading, const char *path, wick_data_options options)
{
    *loading = (wick_loading){.path = path, .options = options};
    loading->threaded = pthread_create(&loading->thread, NULL, work, loading) == 0;
}

wick_status wick_loading_finish(wick_loading *loading)
{
    if (loading->threaded)
        pthread_join(loading->thread, NULL);
    else
        work(loading);
    return loading->status == WICK_OK ? WICK_OK : wick_fail(loading->status, "%s", loading->error);
}
