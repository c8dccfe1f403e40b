/* wick data */
#include "cli/cli.h"
#include "data/image.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    wick_dataset set;
    int64_t (*counts)[WICK_SPLIT_COUNT]; /* for each class */
    int64_t rarest, commonest;           /* classes, by their samples in all splits */
} job;

static int64_t total(const job *work, int64_t label)
{
    const int64_t *counts = work->counts[label];
    return counts[WICK_TRAIN] + counts[WICK_VAL] + counts[WICK_TEST];
}

static wick_status count_classes(job *work)
{
    const wick_dataset *set = &work->set;
    work->counts = calloc((size_t)set->classes, sizeof *work->counts);
    if (!work->counts)
        return wick_fail_allocation();
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++)
        for (int64_t i = 0; i < set->splits[kind].shape.n; i++)
            work->counts[set->splits[kind].labels[i]][kind]++;
    for (int64_t label = 0; label < set->classes; label++) {
        work->rarest = total(work, label) < total(work, work->rarest) ? label : work->rarest;
        work->commonest =
            total(work, label) > total(work, work->commonest) ? label : work->commonest;
    }
    return WICK_OK;
}

static double imbalance(const job *work)
{
    const int64_t fewest = total(work, work->rarest);
    return fewest ? (double)total(work, work->commonest) / (double)fewest : INFINITY;
}

static void print_json_size(const char *key, wick_shape shape)
{
    cli_json_open(key, '{');
    cli_json_integer("height", shape.h);
    cli_json_integer("width", shape.w);
    cli_json_integer("channels", shape.c);
    cli_json_close('}');
}

static void print_json(const job *work)
{
    const wick_dataset *set = &work->set;
    cli_json_open(NULL, '{');
    cli_json_text("kind", set->kind);
    cli_json_open("classes", '[');
    for (int64_t label = 0; label < set->classes; label++)
        cli_json_text(NULL, set->class_names[label]);
    cli_json_close(']');
    cli_json_open("counts", '{');
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++)
        if (set->splits[kind].shape.n > 0)
            cli_json_integer(wick_split_names[kind], set->splits[kind].shape.n);
    cli_json_close('}');
    cli_json_open("class_counts", '{');
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++) {
        if (set->splits[kind].shape.n == 0)
            continue;
        cli_json_open(wick_split_names[kind], '[');
        for (int64_t label = 0; label < set->classes; label++)
            cli_json_integer(NULL, work->counts[label][kind]);
        cli_json_close(']');
    }
    cli_json_close('}');
    cli_json_real("imbalance", imbalance(work));
    print_json_size("smallest", set->smallest);
    print_json_size("largest", set->largest);
    cli_json_open("skipped", '[');
    for (int64_t i = 0; i < set->skipped_count; i++) {
        cli_json_open(NULL, '{');
        cli_json_text("path", set->skipped[i].path);
        cli_json_text("reason", set->skipped[i].reason);
        cli_json_bool("bad", set->skipped[i].bad);
        cli_json_close('}');
    }
    cli_json_close(']');
    cli_json_close('}');
}

static wick_text range(int64_t least, int64_t most)
{
    return least == most ? wick_text_format("%" PRId64, least)
                         : wick_text_format("%" PRId64 " to %" PRId64, least, most);
}

/* The heading is row -1, and the sums are the last. */
static void print_row(const job *work, int64_t row)
{
    const wick_dataset *set = &work->set;
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++) {
        const int64_t all = set->splits[kind].shape.n;
        if (all > 0 && row < 0)
            printf("%9s", wick_split_names[kind]);
        else if (all > 0)
            printf("%9" PRId64, row < set->classes ? work->counts[row][kind] : all);
    }
    fputs("  ", stdout);
    cli_print_name(row < 0 ? "class" : row < set->classes ? set->class_names[row] : "in all");
    putchar('\n');
}

static void print_report(const job *work)
{
    const wick_dataset *set = &work->set;
    for (int64_t row = -1; row <= set->classes; row++)
        print_row(work, row);
    printf("\nkind       %s\nheight     %s\nwidth      %s\nchannels   %s\n", set->kind,
           range(set->smallest.h, set->largest.h).text, range(set->smallest.w, set->largest.w).text,
           range(set->smallest.c, set->largest.c).text);
    printf("classes    %" PRId64 ", of %s images each\n", set->classes,
           range(total(work, work->rarest), total(work, work->commonest)).text);
    if (imbalance(work) > 1) {
        printf("imbalance  %.1f to 1, between ", imbalance(work));
        cli_print_name(set->class_names[work->commonest]);
        fputs(" and ", stdout);
        cli_print_name(set->class_names[work->rarest]);
        putchar('\n');
    }
    const wick_split_kind held = wick_dataset_held_out(set);
    printf("held out   %s\nskipped    %" PRId64 "\n",
           held == WICK_TRAIN ? "a tenth of each class" : wick_split_names[held],
           set->skipped_count);
    for (int64_t i = 0; i < set->skipped_count; i++) {
        fputs("  ", stdout);
        cli_print_name(set->skipped[i].path);
        fputs(": ", stdout);
        cli_print_name(set->skipped[i].reason);
        putchar('\n');
    }
    fflush(stdout);
}

/* A slip of the hand must not cost a data set or a run: only a file of the same kind is replaced.
 */
static wick_status check_outputs(const char *pack, const char *sheet)
{
    wick_safetensors old = {0};
    const bool is_pack = pack && wick_safetensors_open(pack, &old) == WICK_OK &&
                         wick_safetensors_metadata(&old, "wick_data_version");
    wick_safetensors_close(&old);
    if (pack && !is_pack && access(pack, F_OK) == 0)
        return wick_fail(WICK_BAD_INPUT, "--save would replace %s, which is not a packed set",
                         pack);
    if (sheet && access(sheet, F_OK) == 0 && !wick_image_recognised(sheet))
        return wick_fail(WICK_BAD_INPUT, "--sheet would replace %s, which is not an image", sheet);
    return WICK_OK;
}

static wick_status examine(const cli_arguments *arguments, job *work)
{
    const char *pack = cli_value(arguments, "save");
    const char *sheet = cli_value(arguments, "sheet");
    wick_data_options options = {.skip_bad = true};
    wick_shape *shape = &options.shape;
    wick_recipe recipe = wick_recipe_default();
    int64_t threads = 0;
    WICK_TRY(cli_size(arguments, &shape->h, &shape->w));
    WICK_TRY(cli_integer(arguments, "channels", 1, WICK_MAX_IMAGE_CHANNELS, &shape->c));
    WICK_TRY(cli_integer(arguments, "threads", 0, 1024, &threads));
    if (cli_value(arguments, "augment"))
        WICK_TRY(wick_recipe_set(&recipe, "augment", cli_value(arguments, "augment")));
    WICK_TRY(check_outputs(pack, sheet));
    options.threads = (int)threads;
    wick_dataset *set = &work->set;
    const wick_status status = wick_dataset_load(arguments->operands[0], &options, set);
    if (status != WICK_OK)
        return cli_report_set(set, status);
    WICK_TRY(count_classes(work));
    (cli_switch(arguments, "json") ? print_json : print_report)(work);
    if (!cli_switch(arguments, "skip-bad") && wick_dataset_check_skipped(set) != WICK_OK)
        return cli_switch(arguments, "json") ? cli_report_set(set, WICK_BAD_INPUT) : WICK_BAD_INPUT;

    if (pack && !shape->h &&
        (set->smallest.h != set->largest.h || set->smallest.w != set->largest.w))
        return wick_fail(WICK_BAD_INPUT, "the images differ in size, so --save needs --size");
    const wick_shape own = set->splits[wick_dataset_held_out(set)].shape;
    *shape = wick_shape_images(1, shape->c ? shape->c : set->largest.c, shape->h ? shape->h : own.h,
                               shape->w ? shape->w : own.w);
    if (sheet) {
        WICK_TRY(wick_dataset_draw(set, *shape, recipe.augment, sheet));
        cli_notice("drew %s", sheet);
    }
    if (pack) {
        WICK_TRY(wick_dataset_save(set, *shape, options.threads, pack));
        cli_notice("packed images of %dx%dx%d into %s", (int)shape->h, (int)shape->w, (int)shape->c,
                   pack);
    }
    return WICK_OK;
}

static wick_status run(const cli_arguments *arguments)
{
    job work = {0};
    const wick_status status = examine(arguments, &work);
    free(work.counts);
    wick_dataset_free(&work.set);
    return status;
}

static const cli_flag flags[] = {
    {"size", "HxW", "The size to pack and draw at; by default the images' own"},
    {"channels", "N", "Convert to 1 or 3; by default the most that an image has"},
    {"save", "OUT", "Pack the set into one safetensors file, which --data takes"},
    {"sheet", "PNG", "Draw a contact sheet of training samples"},
    {"augment", "LIST", "How to vary those, as for train"},
    {"skip-bad", NULL, "Leave out files that cannot be decoded, rather than exit 2"},
    {"threads", "N", "CPU threads; by default one for each core"},
    {0},
};

static const cli_command data_command = {
    .name = "data",
    .operands = "PATH",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Check a data set and count its classes; draw it, or pack it",
    .examples = "wick data photos\n"
                "wick data photos --sheet sheet.png --augment crop,flip,jitter\n"
                "wick data labels.csv --size 64 --save photos.safetensors",
    .flags = flags,
    .groups = CLI_JSON_FLAG,
    .run = run};
CLI_COMMAND(data_command);
