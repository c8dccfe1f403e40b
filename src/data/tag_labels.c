/* Any number of tags for each image: a 0/1 column each, a row each, or a list in one cell. */
#include "data/labels.h"
#include "io/json.h"

#include <string.h>

#define TAG_SEPARATORS ",;|"
#define BLANKS " \t\r\n"
#define TITLES " tags labels classes tag classname labelname label class category "

/* ---- One row ---- */

static bool has_boolean_columns(const wick_label_table *state)
{
    bool all = state->labels > 1 && state->header->count > 0;
    for (int i = 0; i < state->columns; i++) {
        const char *cell = wick_cell(state->row, i);
        all &= state->roles[i] != WICK_COLUMN_LABEL || !*cell || wick_truth(cell) >= 0 ||
               wick_is_missing(cell) || wick_parse_real(cell, &(double){0});
    }
    return all;
}

static wick_status check_cell(wick_label_table *state, const char *title, const char *cell,
                              wick_row_label *label)
{
    (void)label;
    if (state->is_boolean && *cell && wick_truth(cell) < 0)
        return wick_fail_row(state,
                             "\"%.200s\" in the column \"%.200s\" is neither 0 nor 1; mend it, or "
                             "give --label-column",
                             cell, title);
    if (strstr(cell, "\":") || strstr(cell, "':"))
        return wick_fail_row(state,
                             "the column \"%.200s\" holds keys and values; list only the tags' "
                             "names, or give another --label-column",
                             title);
    return WICK_OK;
}

static wick_status read_row(wick_label_table *state, wick_row_label *label)
{
    if (!state->has_rows)
        state->is_boolean = has_boolean_columns(state);
    return wick_row_cells(state, check_cell, label);
}

/* ---- All rows ---- */

typedef struct {
    bool are_truths;        /* every cell is 0, 1 or empty, so the titles are the tags */
    const char *separators; /* of the tags in a cell */
} tag_form;

static wick_status survey_cell(wick_value_reading *state, const char *title, char *cell)
{
    tag_form *form = state->context;
    /* A sole column that no tag has named lists the tags, even if they are the numbers 0 and 1. */
    const char *row = state->file->label;
    const bool lists = !title || (strchr(row, *WICK_AFTER_CELL) == strrchr(row, *WICK_AFTER_CELL) &&
                                  wick_is_among(title, TITLES "value "));
    form->are_truths &= !lists && (!*cell || wick_truth(cell) >= 0);
    if (title && strpbrk(cell, TAG_SEPARATORS))
        form->separators = TAG_SEPARATORS;
    return WICK_OK;
}

/* The quote that ends a tag, if it starts with one; or NULL. */
static char *closing_quote(char *tag)
{
    if (*tag != '\'' && *tag != '"')
        return NULL;
    char *end = tag + 1;
    while (*end && *end != *tag)
        end += *end == '\\' && end[1] ? 2 : 1;
    return *end && strchr(BLANKS TAG_SEPARATORS, end[1]) ? end : NULL;
}

/* Replaces a quoted tag with what it stands for, which is never longer. */
static wick_status unquote(const wick_value_reading *state, char *tag, char *quote)
{
    const int length = (int)(quote - tag) - 1;
    cJSON *string = NULL;
    if (memchr(tag, '\\', (size_t)length + 1)) {
        *tag = *quote = '"';
        WICK_TRY(wick_json_parse_bytes(tag, (size_t)length + 2, &string));
        if (!string)
            return wick_fail(
                WICK_BAD_INPUT,
                "%s has the tag %.*s, with an escape that is not JSON's; write the list as JSON",
                state->file->path, length + 2, tag);
    }
    *quote = '\0';
    const char *text = string ? string->valuestring : tag + 1;
    memmove(tag, text, strlen(text) + 1);
    cJSON_Delete(string);
    return WICK_OK;
}

/* Takes the next tag off a list. One in quotes may hold separators. */
static wick_status next_tag(const wick_value_reading *state, char **list, char **tag)
{
    *tag = *list += strspn(*list, BLANKS);
    char *quote = closing_quote(*tag);
    if (quote) {
        *list = quote + 1;
        return unquote(state, *tag, quote);
    }
    strsep(list, ((const tag_form *)state->context)->separators);
    for (size_t size = strlen(*tag); size > 0 && strchr(BLANKS, (*tag)[size - 1]); size--)
        (*tag)[size - 1] = '\0';
    return WICK_OK;
}

static wick_status put_tags(wick_value_reading *state, char *list)
{
    for (char *space; (space = strstr(list, "\xc2\xa0")); *space = ' ') /* no-break */
        memmove(space, space + 1, strlen(space));
    char *last = list + strlen(list) - (*list != '\0');
    if (wick_is_among((char[]){*list, *last, '\0'}, " [] {} () ")) {
        *last = '\0';
        list++;
    }
    for (int seen[2] = {0}; list;) {
        char *tag = NULL;
        double number = 0;
        WICK_TRY(next_tag(state, &list, &tag));
        if (wick_parse_real(tag, &number) && number < 1 && number != 0)
            return wick_fail(WICK_BAD_INPUT,
                             "%s has \"%.200s\" where a tag's name should be; in a column for one "
                             "tag, write 0 for no and 1 for yes",
                             state->file->path, tag);
        if (wick_truth(tag) >= 0 && seen[wick_truth(tag)]++)
            return wick_fail(WICK_BAD_INPUT,
                             "%s has the tag \"%.200s\" twice, as in a list of a 0 or 1 for each "
                             "tag; give each tag a column of its own, or list their names",
                             state->file->path, tag);
        if (*tag)
            WICK_TRY(wick_put_value(state, tag, 1));
    }
    return WICK_OK;
}

static wick_status put_cell(wick_value_reading *state, const char *title, char *cell)
{
    const tag_form *form = state->context;
    /* A model's tag may have a space, though this file has no other separator. */
    if (!title || (!form->are_truths && wick_names_find(&state->places, cell) >= 0))
        return wick_put_value(state, cell, 1);
    return form->are_truths ? wick_put_value(state, title, wick_truth(cell) > 0)
                            : put_tags(state, cell);
}

static wick_status refuse_tag(wick_value_reading *state, const char *name, double value)
{
    const wick_dataset *set = state->set;
    if (value == 0)
        return WICK_OK;
    return wick_fail(
        WICK_BAD_INPUT, "%s has the tag \"%.200s\", which is not among the model's%s",
        state->file->path, name,
        wick_text_suggest(name, (const char *const *)set->class_names, (int)set->classes).text);
}

/* An image may have a row for each of its tags. Its first row then gets them all. */
static wick_status merge_rows(wick_listing *listing, int64_t *merged)
{
    wick_names first_rows[WICK_SPLIT_COUNT] = {0};
    bool has_room = true;
    for (int row = 0; row < listing->count && has_room; row++) {
        wick_listed *file = &listing->files[row];
        const int first = wick_names_find(&first_rows[file->split], file->path);
        if (first >= 0) {
            file->merged = &listing->files[first];
            ++*merged;
        } else if (!file->fault) {
            has_room = wick_names_set(&first_rows[file->split], file->path, row);
        }
    }
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++)
        wick_names_free(&first_rows[kind]);
    return has_room ? WICK_OK : wick_fail_allocation();
}

static wick_status read_listing(wick_listing *listing, const wick_data_options *options,
                                wick_dataset *set)
{
    int64_t merged = 0;
    WICK_TRY(merge_rows(listing, &merged));
    /* Spaces separate tags only if nothing else does. If a tenth of the rows repeat an image, the
     * file has a row for each tag. survey_cell looks for the other separators. */
    tag_form form = {true, 10 * merged >= listing->count ? TAG_SEPARATORS : BLANKS};
    wick_value_reading state = {listing, options, set, put_cell, refuse_tag, &form, .sorted = true};
    WICK_TRY(wick_visit_rows(&state, survey_cell));
    WICK_TRY(wick_read_values(&state));
    if (set->classes == 0 && !listing->files->fault)
        return wick_fail(WICK_BAD_INPUT, "no image has a tag; give another --label-column");
    return WICK_OK;
}

const wick_label_kind wick_tag_labels = {
    .source = "a label file",
    .read_folder = wick_folders_read,
    .titles = TITLES,
    .read_row = read_row,
    .read_listing = read_listing,
};
