/* Which of a label file's columns hold the labels and the splits. --label-column decides, or else
 * the header's titles, or else the values in the first row. */
#include "data/labels.h"

#include <string.h>

static bool is_number(const char *text)
{
    return wick_parse_real(text, &(double){0});
}

int wick_truth(const char *text)
{
    bool value = false;
    double number = 0;
    if (wick_parse_bool(text, &value))
        return value;
    return wick_parse_real(text, &number) && (number == 0 || number == 1) ? (int)number : -1;
}

/* The column with the earliest of the titles, whatever its spaces and underscores; or -1. */
static int find_title(const wick_label_table *state, const char *titles)
{
    int column = -1;
    const char *earliest = titles + strlen(titles);
    for (int i = 0; i < state->header->count; i++) {
        wick_text title = {" "};
        for (const char *at = wick_cell(state->header, i); *at; at++)
            wick_text_append(&title, "%.*s", !strchr(" _-", *at), at);
        wick_text_append(&title, " ");
        const char *found = strcasestr(titles, title.text);
        if (found && found < earliest && state->roles[i] == WICK_COLUMN_UNUSED) {
            earliest = found;
            column = i;
        }
    }
    return column;
}

wick_text wick_list_titles(const wick_label_table *state)
{
    wick_text list = {""};
    for (int i = 0; i < state->columns; i++) {
        const wick_text number = wick_text_format("%d", i + 1);
        const char *title = state->header->count ? wick_cell(state->header, i) : number.text;
        if (state->roles[i] != WICK_COLUMN_IMAGE && state->roles[i] != WICK_COLUMN_SPLIT && *title)
            wick_text_append(&list, "%s%s", *list.text ? ", " : "", title);
    }
    return list;
}

static wick_status fail_to_find(const wick_label_table *state, const char *name)
{
    if (state->file->options->label_column)
        return wick_fail(WICK_BAD_INPUT, "%s has no column \"%s\" for --label-column; it has %s",
                         state->table.path, name, wick_list_titles(state).text);
    return wick_fail(
        WICK_BAD_INPUT,
        "%s lacks the column \"%s\", which the run learned; give --label-column one of %s",
        state->table.path, name, wick_list_titles(state).text);
}

/* --label-column gives titles, or numbers from 1, with commas between. */
static wick_status take_named_labels(wick_label_table *state, const char *names)
{
    for (int length = 0; *names; names += length + (names[length] == ',')) {
        names += strspn(names, " ");
        length = (int)strcspn(names, ",");
        const wick_text name = wick_text_format("%.*s", length, names);
        int64_t column = 0;
        while (column < state->columns &&
               strcasecmp(name.text, wick_cell(state->header, (int)column)) != 0)
            column++;
        if (column == state->columns && wick_parse_integer(name.text, &column))
            column = column > 0 ? column - 1 : state->columns;
        if (column < 0 || column >= state->columns || state->roles[column] != WICK_COLUMN_UNUSED)
            return fail_to_find(state, name.text);
        state->roles[column] = WICK_COLUMN_LABEL;
        state->labels++;
    }
    return WICK_OK;
}

/* A column that names the splits, or a boolean one such as is_valid. */
static void find_split(wick_label_table *state)
{
    static const char *const booleans[] = {" istrain istraining ",
                                           " isvalid isval isvalidation validation ", " istest "};
    const wick_row *row = state->row;
    state->if_true = -1;
    state->split = find_title(state, " split set subset dataset partition usage ");
    if (wick_split_in(wick_cell(row, state->split), NULL) < 0 &&
        strcasecmp(wick_cell(state->header, state->split), "split") != 0)
        state->split = -1;
    for (int kind = 0; kind < WICK_SPLIT_COUNT && state->split < 0 && state->columns > 2; kind++) {
        const int column = find_title(state, booleans[kind]);
        if (wick_truth(wick_cell(row, column)) >= 0) {
            state->split = column;
            state->if_true = kind;
        }
    }
    for (int i = 0; i < row->count && state->split < 0 && state->columns > 2; i++)
        if (!state->header->count && state->roles[i] == WICK_COLUMN_UNUSED &&
            wick_split_named(wick_cell(row, i)) >= 0)
            state->split = i;
    if (state->split >= 0)
        state->roles[state->split] = WICK_COLUMN_SPLIT;
}

/* Pixels in many columns have a digit in their titles. With no header, the label comes first,
 * unless --label-column says otherwise. */
static void mark_pixel_columns(wick_label_table *state)
{
    for (int i = 0; i < state->columns; i++) {
        const char *title = wick_cell(state->header, i);
        const bool titled_as_pixel = strpbrk(title, "0123456789") && !strstr(title, "Unnamed: ");
        const bool placed_as_pixel = i > 0 || state->labels > 0 || wick_square_of(state->columns).c;
        if (state->roles[i] == WICK_COLUMN_UNUSED &&
            (state->header->count ? titled_as_pixel : placed_as_pixel))
            state->roles[i] = WICK_COLUMN_IMAGE;
    }
}

static bool could_be_label(const wick_label_table *state, int column)
{
    const char *title = wick_cell(state->header, column);
    /* The first row may have no tags, or lack a number. */
    const bool has_values = !state->target.is_class && *title;
    const char *last_word = strrchr(title, '_') ? strrchr(title, '_') + 1 : title;
    /* A tag may be a "class_id", but no measurement is an id. */
    if (has_values && (wick_is_among(title, " id index ") ||
                       (state->target.has_units && strcasecmp(last_word, "id") == 0)))
        return false;
    return state->roles[column] == WICK_COLUMN_UNUSED &&
           (has_values || *wick_cell(state->row, column)) && !strstr(title, "Unnamed: ") &&
           (*title || column > 0 || state->header->count < 3);
}

/* The labels are the one column that is left; or the one of words, if there is no header; or all
 * that are left, if they are one-hot, or numbers to regress. */
static wick_status guess_labels(wick_label_table *state)
{
    int left = 0;
    int words = 0;
    int booleans = 0;
    int numbers = 0;
    const bool regresses = state->target.has_units;
    for (int i = 0; i < state->columns; i++) {
        const bool could = could_be_label(state, i);
        left += could;
        const char *cell = wick_cell(state->row, i);
        const bool is_unknown = !*cell || wick_is_missing(cell);
        words += could && *cell && !is_number(cell);
        booleans += could && (is_unknown || wick_truth(cell) >= 0);
        numbers += could && (is_unknown || !cell[strspn(cell, "0123456789+-.,eE")]);
    }
    const bool all =
        left == 1 || (state->header->count && booleans == left) || (regresses && numbers == left);
    for (int i = 0; i < state->columns; i++) {
        const bool sole_word = !state->header->count && !regresses && words == 1 &&
                               !is_number(wick_cell(state->row, i));
        /* In a table of two columns, the first row's label may be missing. */
        if (could_be_label(state, i)
                ? all || sole_word
                : state->columns == 2 && state->roles[i] == WICK_COLUMN_UNUSED) {
            state->roles[i] = WICK_COLUMN_LABEL;
            state->labels++;
        }
    }
    if (state->labels > 0)
        return WICK_OK;
    if (left == 0)
        return wick_fail_row(state, "%s", "no column holds labels");
    const bool suggests_regress = numbers == left && state->target.is_class;
    return wick_fail_row(
        state, "cannot tell which column holds the labels; give --label-column one of %s%s",
        wick_list_titles(state).text,
        suggests_regress ? ", or --task regress to predict them all" : "");
}

/* The columns that are titled as a trained model's outputs. */
static void take_known_labels(wick_label_table *state)
{
    const wick_data_options *options = state->file->options;
    for (int i = 0; i < state->header->count; i++) {
        for (int64_t k = 0; k < options->known_count; k++) {
            if (state->roles[i] == WICK_COLUMN_UNUSED &&
                !strcmp(wick_cell(state->header, i), options->known_classes[k])) {
                state->roles[i] = WICK_COLUMN_LABEL;
                state->labels++;
            }
        }
    }
}

/* Among columns of 0 and 1, a title such as "class" may be one more tag's name. */
static bool is_one_tag_of_several(const wick_label_table *state, int column)
{
    int count = 0;
    for (int i = 0; i < state->columns; i++) {
        const char *cell = wick_cell(state->row, i);
        const bool is_boolean = could_be_label(state, i) && (!*cell || wick_truth(cell) >= 0);
        if (i == column && !is_boolean)
            return false;
        count += is_boolean;
    }
    return count > 1 && state->target.has_values && !state->target.has_units &&
           wick_is_among(wick_cell(state->header, column), " tag label class category ");
}

wick_status wick_choose_columns(wick_label_table *state)
{
    state->columns = (int)wick_max(wick_max(state->header->count, state->row->count), 2);
    const bool wide =
        state->form == WICK_BY_PIXELS && is_number(wick_cell(state->row, state->image));
    if (!wide)
        state->roles[state->image] = WICK_COLUMN_IMAGE;
    const wick_data_options *options = state->file->options;
    const char *named = options->label_column ? options->label_column : options->known_column;
    if (named)
        WICK_TRY(take_named_labels(state, named));
    else if (!state->target.is_class)
        take_known_labels(state);
    if (wide)
        mark_pixel_columns(state);
    find_split(state);
    if (state->labels > 0)
        return WICK_OK;
    const int titled = find_title(state, wick_labels_of(options->task)->titles);
    if (titled < 0 || is_one_tag_of_several(state, titled))
        return guess_labels(state);
    state->roles[titled] = WICK_COLUMN_LABEL;
    state->labels = 1;
    return WICK_OK;
}
