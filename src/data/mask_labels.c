/* A mask for each image. Works out how a set's masks show their classes, from a census of every
 * mask's colours. A class that is known by its colour has that at the end of its name, so a trained
 * model reads another set as it did its own. */
#include "data/labels.h"
#include "data/thread_pool.h"

#include <stdlib.h>
#include <string.h>

#define BLACK 0U
#define GREY 0x010101U /* the index 1 */
#define WHITE 0xffffffU

enum { MANY_COLOURS = 40, MOST_COLOURS = 256, PALETTES_COMPARED = 32 };

typedef struct {
    uint32_t colour;
    int64_t pixels, masks;
    const char *example; /* a mask that has it */
    int64_t first;       /* the first pixel of that mask that has it */
} tally;

typedef struct {
    tally *colours;
    int count;
    wick_raw_image mask; /* if it is one mask's; without the pixels, once they are counted */
    /* For an image with an EXIF orientation, and a mask with none: what their sizes show. */
    enum { NOT_TURNED, DRAWN_UPRIGHT, DRAWN_AS_STORED, EITHER } drawn;
} census;

/* ---- The census ---- */

static tally *find_colour(const census *in, uint32_t colour)
{
    for (int i = 0; i < in->count; i++)
        if (in->colours[i].colour == colour)
            return &in->colours[i];
    return NULL;
}

static wick_status add_to_census(census *to, tally more)
{
    tally *own = find_colour(to, more.colour);
    if (!own && to->count == MOST_COLOURS)
        return wick_fail(WICK_BAD_INPUT,
                         "with %s, the masks have over %d colours, as if they were smoothed or "
                         "saved as JPEG; save them as PNG, and resize them by the nearest pixel",
                         more.example, MOST_COLOURS);
    if (!own) {
        WICK_TRY(WICK_GROW(to->colours, to->count));
        own = &to->colours[to->count++];
        *own = (tally){more.colour, .example = more.example, .first = more.first};
    }
    own->pixels += more.pixels;
    own->masks++;
    return WICK_OK;
}

static wick_status count_colours(const char *path, const uint8_t *pixels, wick_shape shape,
                                 census *to)
{
    for (int64_t first = 0, end = 0; first < shape.h * shape.w; first = end) {
        const uint32_t colour = wick_colour_of(pixels + first * shape.c, shape.c);
        while (end < shape.h * shape.w && wick_colour_of(pixels + end * shape.c, shape.c) == colour)
            end++;
        WICK_TRY(add_to_census(to, (tally){colour, end - first, .example = path, .first = first}));
    }
    return WICK_OK;
}

static wick_status check_size(const wick_image_facts *image, census *own)
{
    const wick_shape mask = own->mask.shape;
    const bool fits = mask.h == image->height && mask.w == image->width;
    const bool fits_turned =
        image->orientation < 5 ? fits : mask.w == image->height && mask.h == image->width;
    if (image->orientation > 1 && !own->mask.has_orientation)
        own->drawn = !fits ? DRAWN_AS_STORED : fits_turned ? EITHER : DRAWN_UPRIGHT;
    if (fits || (fits_turned && !own->mask.has_orientation))
        return WICK_OK;
    return wick_fail(WICK_BAD_INPUT, "it is %d x %d, and the image %d x %d", (int)mask.w,
                     (int)mask.h, image->width, image->height);
}

typedef struct {
    wick_listing *listing;
    census *masks; /* one for each of its files */
    census all;
    bool is_grey, is_binary; /* the classes are indices; or black and white */
    wick_class_list list;
} survey;

static wick_status survey_mask(void *context, int64_t index)
{
    const survey *job = context;
    wick_listed *file = &job->listing->files[index];
    if (file->fault)
        return WICK_OK;
    census *own = &job->masks[index];
    wick_status status = wick_image_read_raw(file->label, 0, &own->mask);
    if (status == WICK_OK)
        status = check_size(&file->facts, own);
    if (status == WICK_BAD_INPUT) {
        char fault[PATH_MAX + 256];
        snprintf(fault, sizeof fault, "its mask %s: %s", file->label, wick_last_error());
        status = (file->fault = strdup(fault)) ? WICK_OK : wick_fail_allocation();
    } else if (status == WICK_OK) {
        status = count_colours(file->label, own->mask.pixels, own->mask.shape, own);
    }
    free(own->mask.pixels);
    own->mask.pixels = NULL;
    return status;
}

/* Some tools draw a mask on the upright image, and others on its pixels as they are stored. Where
 * the sizes cannot tell which, the set's other masks do; or else the mask turns with its image. */
static wick_status orient_masks(const survey *job, wick_dataset *set)
{
    int64_t votes[EITHER + 1] = {0};
    for (int64_t i = 0; i < job->listing->count; i++)
        votes[job->masks[i].drawn] += !job->listing->files[i].fault;
    for (int64_t i = 0; i < job->listing->count; i++) {
        wick_listed *file = &job->listing->files[i];
        const bool follows = job->masks[i].drawn == EITHER
                                 ? votes[DRAWN_AS_STORED] >= votes[DRAWN_UPRIGHT]
                                 : job->masks[i].drawn == DRAWN_AS_STORED;
        file->mask_orientation = follows ? file->facts.orientation : 0;
    }
    if (!votes[EITHER] || votes[DRAWN_AS_STORED] || votes[DRAWN_UPRIGHT])
        return WICK_OK;
    return wick_dataset_warn(
        set,
        "%d images have an EXIF rotation, and their masks are turned with them; check that with "
        "\"wick data --sheet\", and if they were drawn upright, save the images upright",
        (int)votes[EITHER]);
}

/* ---- Masks that saving has spoiled ---- */

/* Finds an index that this mask shows in another colour than an earlier one did. */
static wick_status compare_palette(const census *own, tally shown[MOST_COLOURS], wick_dataset *set)
{
    const wick_shape shape = wick_shape_images(1, 3, own->mask.shape.h, own->mask.shape.w);
    const wick_image_options opaque = {.alpha = WICK_ALPHA_IGNORE};
    const char *path = own->colours->example;
    uint8_t *pixels = malloc((size_t)wick_shape_count(shape));
    wick_status status =
        pixels ? wick_image_load(path, shape, &opaque, pixels) : wick_fail_allocation();
    for (int i = 0; i < own->count && status == WICK_OK; i++) {
        const uint32_t index = own->colours[i].colour & 255;
        const uint32_t colour = wick_colour_of(pixels + 3 * own->colours[i].first, 3);
        if (!shown[index].example)
            shown[index] = (tally){colour, .example = path};
        if (shown[index].colour == colour)
            continue;
        status =
            wick_dataset_warn(set,
                              "the index %d is #%06x in %s and #%06x in %s; the indices are "
                              "the classes, so if the colours are meant, save the masks as RGB",
                              (int)index, shown[index].colour, shown[index].example, colour, path);
        break;
    }
    free(pixels);
    return status;
}

/* A tool that compresses images gives each its own palette, and so its own indices. */
static wick_status compare_palettes(const survey *job, wick_dataset *set)
{
    tally shown[MOST_COLOURS] = {0};
    const int64_t count = job->listing->count;
    const int64_t warnings = set->warnings.count;
    for (int64_t i = 0; i < count && set->warnings.count == warnings;
         i += wick_divide_up(count, PALETTES_COMPARED))
        if (job->masks[i].count > 0)
            WICK_TRY(compare_palette(&job->masks[i], shown, set));
    return WICK_OK;
}

/* Masks from two tools: some show a class as 1, and all others as white or as a colour. */
static wick_status check_one_style(const survey *job, wick_dataset *set)
{
    const tally *one = find_colour(&job->all, GREY);
    const tally *other = &job->all.colours[job->all.count - 1];
    bool apart = one && (other->colour == WHITE ? set->classes == 2 : !wick_is_grey(other->colour));
    for (int64_t i = 0; apart && i < job->listing->count; i++)
        apart = !find_colour(&job->masks[i], GREY) || !find_colour(&job->masks[i], other->colour);
    if (!apart)
        return WICK_OK;
    return wick_dataset_warn(set,
                             "%s has the index 1 and %s the colour #%06x, which is %s, but no mask "
                             "has both; if they mean the same, save all masks in one way",
                             one->example, other->example, other->colour,
                             job->is_grey ? "ignored" : "another class");
}

/* ---- The classes' names ---- */

static bool lie_far_apart(int highest, int count)
{
    return highest >= 32 && highest >= 8 * count;
}

/* A list's indices that lie far apart are greys. */
static void find_greys(wick_class_list *list)
{
    int64_t highest = 0;
    for (int i = 0; i < list->count; i++)
        highest = wick_max(highest, list->classes[i].index % WICK_IGNORED);
    for (int i = 0; i < list->count && lie_far_apart((int)highest, list->count); i++)
        if (list->classes[i].colour < 0)
            list->classes[i].colour = list->classes[i].index * (int32_t)GREY;
}

static bool lists_every_colour(const wick_class_list *list, const census *all)
{
    for (const tally *own = all->colours; own < all->colours + all->count; own++) {
        int i = 0;
        while (i < list->count && (uint32_t)list->classes[i].colour != own->colour)
            i++;
        if (i == list->count)
            return false;
    }
    return true;
}

static wick_status name_by_list(survey *job, wick_dataset *set)
{
    wick_listed_class *classes = job->list.classes;
    find_greys(&job->list);
    if (job->is_binary && job->list.count == 2) {
        const bool by_colour = classes[0].colour == WHITE || classes[1].colour == WHITE;
        const bool white_first =
            by_colour ? classes[0].colour == WHITE : classes[0].index > classes[1].index;
        classes[0].index = white_first;
        classes[1].index = !white_first;
    } else if (lists_every_colour(&job->list, &job->all)) {
        job->is_grey = false;
    }
    for (const wick_listed_class *class = classes; class < classes + job->list.count; class ++) {
        if (!job->is_grey && class->colour >= 0)
            WICK_TRY(wick_dataset_add_class(
                set, wick_text_format("%s #%06x", class->name.text, (unsigned)class->colour).text));
        if (!job->is_grey || class->index == WICK_IGNORED)
            continue;
        WICK_TRY(wick_dataset_number_classes(set, class->index + 1));
        free(set->class_names[class->index]);
        if (!(set->class_names[class->index] = strdup(class->name.text)))
            return wick_fail_allocation();
    }
    if (set->classes == 1 && !job->is_binary)
        return wick_fail(WICK_BAD_INPUT, "%s names only \"%s\"; give each class a line of its own",
                         job->list.path, set->class_names[0]);
    if (set->classes == 0 && job->list.path)
        return wick_dataset_warn(set, "%s is not used; give each class a line such as %s",
                                 job->list.path, job->is_grey ? "1,road" : "road,128,64,128");
    return WICK_OK;
}

/* ---- The legend ---- */

static int darkest_first(const void *a, const void *b)
{
    return (int)((const tally *)a)->colour - (int)((const tally *)b)->colour;
}

/* Smoothing and JPEG leave many greys, but only at the edges or close to black and white. */
static bool is_black_and_white(const census *all)
{
    int64_t pixels = 0;
    int64_t extreme = 0;
    int light = 0;
    for (const tally *grey = all->colours; grey < all->colours + all->count; grey++) {
        pixels += grey->pixels;
        extreme += (grey->colour + 16) % 256 < 32 ? grey->pixels : 0;
        light += grey->colour % 256 >= 240;
    }
    const bool spans =
        all->colours[0].colour == BLACK && all->colours[all->count - 1].colour == WHITE;
    return spans && (all->count == 2 || (light > 2 && 4 * extreme > 3 * pixels));
}

/* With nothing to say how many classes there are, they run to the highest index. Greys that lie far
 * apart are colours instead, unless the highest is a stray. */
static wick_status name_by_census(const census *all, bool is_grey, wick_dataset *set)
{
    const tally *highest = &all->colours[all->count - 1];
    highest -= all->count > 1 && highest->colour == WHITE;
    const int classes = (int)(highest->colour & 255) + 1;
    const bool is_sparse = lie_far_apart(classes - 1, all->count);
    if (is_grey && !is_sparse)
        return wick_dataset_number_classes(set, classes);
    if (is_grey && highest > all->colours && highest->masks == 1 && all->colours->masks > 2)
        return wick_fail(WICK_BAD_INPUT,
                         "%s has the index %d, far beyond those of all other masks; mend it, or "
                         "give --classes %d",
                         highest->example, classes - 1, classes);
    for (int i = 0; i < all->count; i++)
        WICK_TRY(
            wick_dataset_add_class(set, wick_text_format("#%06x", all->colours[i].colour).text));
    if (all->count > MANY_COLOURS)
        return wick_dataset_warn(set,
                                 "each of the masks' %d colours is taken for a class; if their "
                                 "edges were smoothed, save them again without that",
                                 all->count);
    return is_grey ? wick_dataset_warn(set,
                                       "the masks' %d greys lie far apart, so each is taken for a "
                                       "class; if they are indices, give --classes",
                                       all->count)
                   : WICK_OK;
}

/* A model's classes come first, then a list of them beside the masks, then --classes. */
static wick_status name_classes(survey *job, const wick_data_options *options, wick_dataset *set)
{
    WICK_TRY(wick_class_list_read(&job->listing->tables, &job->list));
    WICK_TRY(name_by_list(job, set));
    const bool is_grey = job->is_grey;
    const bool named = !wick_classes_are_numbered(options->known_classes, options->known_count);
    for (int64_t i = 0; is_grey && named && i < wick_min(set->classes, options->known_count); i++)
        if (strcmp(set->class_names[i], options->known_classes[i]) != 0)
            return wick_fail(
                WICK_BAD_INPUT,
                "the index %d is \"%s\" in the masks' list of classes, and \"%s\" in the model",
                (int)i, set->class_names[i], options->known_classes[i]);
    while (options->known_count > 0 && set->classes > 0)
        free(set->class_names[--set->classes]);
    for (int64_t i = 0; i < options->known_count; i++)
        WICK_TRY(wick_dataset_add_class(set, options->known_classes[i]));
    if (is_grey)
        WICK_TRY(
            wick_dataset_number_classes(set, wick_max(options->classes, job->is_binary ? 2 : 0)));
    return set->classes > 0 ? WICK_OK : name_by_census(&job->all, is_grey, set);
}

static wick_status make_legend(survey *job, const wick_data_options *options, wick_dataset *set)
{
    census *all = &job->all;
    qsort(all->colours, (size_t)all->count, sizeof *all->colours, darkest_first);
    job->is_grey = true;
    for (int i = 0; i < all->count; i++)
        job->is_grey &= wick_is_grey(all->colours[i].colour);
    const bool is_binary = job->is_binary = job->is_grey && is_black_and_white(all);
    /* Lossy compression's noise turns one index into its neighbours. */
    for (const census *own = job->masks; own < job->masks + job->listing->count; own++)
        if (!is_binary && own->mask.is_lossy && own->count > 1)
            return wick_fail(WICK_BAD_INPUT,
                             "%s: JPEG blurs a mask's classes, as lossy WebP does, unless it is "
                             "only black and white; save the masks from their source as PNG",
                             own->colours->example);
    WICK_TRY(name_classes(job, options, set));
    WICK_TRY(check_one_style(job, set));
    if (set->classes < 2 || set->classes > WICK_IGNORED)
        return wick_fail(WICK_BAD_INPUT,
                         "the masks, such as %s, have %d class%s; Wick needs from 2 to %d, as "
                         "indices or colours, and does not read their alpha",
                         all->colours->example, (int)set->classes, set->classes == 1 ? "" : "es",
                         WICK_IGNORED);
    wick_legend *legend = &job->listing->legend;
    *legend = (wick_legend){WICK_BY_COLOUR, .classes = (int)set->classes};
    for (int i = 0; i < legend->classes; i++) {
        const char *mark = strrchr(set->class_names[i], '#');
        if (mark && strlen(mark) == strlen("#rrggbb"))
            legend->colours[i] = (uint32_t)strtoul(mark + 1, NULL, 16);
        else
            legend->kind = is_binary && set->classes == 2 ? WICK_BLACK_AND_WHITE : WICK_BY_INDEX;
    }
    if (legend->kind != WICK_BY_INDEX)
        return WICK_OK;
    if (is_binary)
        return wick_dataset_warn(
            set,
            "the masks are black and white, but there are %d classes, so white "
            "is 255 and is ignored; to keep it, save it as its class's index",
            legend->classes);
    return job->is_grey ? compare_palettes(job, set) : WICK_OK;
}

static wick_status measure_shares(const survey *job, wick_listed *file, const census *own)
{
    const wick_legend *legend = &job->listing->legend;
    if (!(file->values = calloc((size_t)legend->classes, sizeof *file->values)))
        return wick_fail_allocation();
    for (const tally *part = own->colours; part < own->colours + own->count; part++) {
        uint8_t class = 0;
        if (wick_legend_class(legend, part->colour, file->label, &class) != WICK_OK)
            return wick_fail(WICK_BAD_INPUT, "%s; mend it%s%s", wick_last_error(),
                             job->list.path ? ", or " : "", job->list.path ? job->list.path : "");
        if (class != WICK_IGNORED)
            file->values[class] +=
                (float)part->pixels / ((float)file->facts.height * (float)file->facts.width);
    }
    return WICK_OK;
}

static wick_status read_masks(survey *job, const wick_data_options *options, wick_dataset *set)
{
    wick_listing *listing = job->listing;
    WICK_TRY(wick_in_parallel(options->threads, listing->count, survey_mask, job));
    for (int64_t i = 0; i < listing->count; i++)
        for (int k = 0; k < job->masks[i].count; k++)
            WICK_TRY(add_to_census(&job->all, job->masks[i].colours[k]));
    if (job->all.count == 0)
        return WICK_OK;
    WICK_TRY(make_legend(job, options, set));
    for (int64_t i = 0; i < listing->count; i++)
        if (!listing->files[i].fault)
            WICK_TRY(measure_shares(job, &listing->files[i], &job->masks[i]));
    return orient_masks(job, set);
}

static wick_status read_listing(wick_listing *listing, const wick_data_options *options,
                                wick_dataset *set)
{
    survey job = {listing, .masks = calloc((size_t)listing->count, sizeof *job.masks)};
    const wick_status status = job.masks ? read_masks(&job, options, set) : wick_fail_allocation();
    for (int64_t i = 0; job.masks && i < listing->count; i++)
        free(job.masks[i].colours);
    free(job.masks);
    free(job.all.colours);
    return status;
}

const wick_label_kind wick_mask_labels = {
    /* A crop would leave the edges of a predicted mask unknown. */
    .fit = WICK_FIT_STRETCH,
    .source = "images and masks",
    .read_folder = wick_mask_folders_read,
    .titles = " mask maskpath label annotation ",
    .read_row = wick_row_one_label,
    .read_listing = read_listing,
};
