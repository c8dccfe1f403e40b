/* Reads the list of classes that comes with a set of masks. A line has a name, and perhaps an
 * index, a colour, or both. */
#include "data/labels.h"

#include <stdlib.h>
#include <string.h>

#define FILE_NAMES                                                                                 \
    " _classes.csv classes.csv classes.txt class_names.txt class_dict.csv labelmap.txt "
#define HEADER_WORDS " name names class classes label labels classname class_name __ignore__ "
#define SEPARATORS ",;:=|\t"

/* A cell in quotes may hold separators. A space ends a number that starts a cell. */
static wick_text next_cell(const char **line)
{
    const char *start = *line + strspn(*line, " ");
    const char *quote = *start == '"' ? strchr(start + 1, '"') : NULL;
    const char *end = start + strspn(start, "0123456789");
    if (quote || end == start || *end != ' ')
        end = (quote ? quote : start) + strcspn(quote ? quote : start, SEPARATORS);
    *line = end + (*end != '\0');
    start += strspn(start, " \"");
    while (end > start && strchr(" \"", end[-1]))
        end--;
    return wick_text_format("%.*s", (int)wick_min(wick_max(end - start, 0), 200), start);
}

static bool is_hex_colour(const char *cell)
{
    return *cell == '#' && strlen(cell) == 7 && strspn(cell + 1, "0123456789abcdefABCDEF") == 6;
}

/* Three numbers are a colour, and one more before them is the index. A comment has no name. */
static wick_listed_class read_line(const char *line, bool blue_first)
{
    wick_listed_class class = {.index = -1, .colour = -1};
    int numbers[4] = {0};
    int count = 0;
    while (*line) {
        const wick_text cell = next_cell(&line);
        double number = 0;
        if (is_hex_colour(cell.text))
            class.colour = (int32_t)strtol(cell.text + 1, NULL, 16);
        else if (*cell.text == '#')
            break;
        else if (count < 4 && wick_parse_real(cell.text, &number))
            numbers[count++] = number >= 0 && number < WICK_IGNORED ? (int)number : WICK_IGNORED;
        else if (!*class.name.text)
            class.name = cell;
    }
    if (count >= 3 && class.colour < 0)
        class.colour = numbers[count - 3] << (blue_first ? 0 : 16) | numbers[count - 2] << 8 |
                       numbers[count - 1] << (blue_first ? 16 : 0);
    if (count != 0 && count != 3)
        class.index = numbers[0];
    return class;
}

/* Whether a header has its colours in OpenCV's order. */
static bool has_blue_first(const char *line)
{
    for (bool past_blue = false; *line;) {
        const wick_text cell = next_cell(&line);
        if (wick_is_among(cell.text, " r red "))
            return past_blue;
        past_blue |= wick_is_among(cell.text, " b blue ");
    }
    return false;
}

static wick_status add_class(wick_class_list *list, wick_listed_class class)
{
    class.index = class.index < 0 ? list->count : class.index;
    for (const wick_listed_class *other = list->classes; other < list->classes + list->count;
         other++)
        if (other->index == class.index && class.index != WICK_IGNORED)
            return wick_fail(WICK_BAD_INPUT,
                             "%s gives the index %d to both \"%s\" and \"%s\"; give each class "
                             "one line, such as 1,road",
                             list->path, class.index, other->name.text, class.name.text);
    if (list->count == WICK_LENGTH(list->classes))
        return wick_fail(WICK_BAD_INPUT, "%s lists over %d classes, which no mask can hold",
                         list->path, WICK_IGNORED);
    list->classes[list->count++] = class;
    return WICK_OK;
}

static bool ends_in_number(const char *name, int64_t *number)
{
    const char *space = strrchr(name, ' ');
    return space && wick_parse_integer(space + 1, number);
}

/* In a list of names alone, "car 2" may be a name, or a name and its index. It is a name if another
 * line has no number, but for the first, which may be a title. */
static wick_status check_last_words(const wick_class_list *list)
{
    int64_t number = 0;
    for (int i = 1; i < list->count; i++)
        if (!ends_in_number(list->classes[i].name.text, &number))
            return WICK_OK;
    for (int i = 0; i < list->count; i++) {
        const char *name = list->classes[i].name.text;
        if (ends_in_number(name, &number) && number != i)
            return wick_fail(WICK_BAD_INPUT,
                             "%s: the number in \"%s\" may be an index, or part of the name; start "
                             "each line with its index, as in 1,road",
                             list->path, name);
    }
    return WICK_OK;
}

/* The lines above the first that has an index or a colour are titles. */
static wick_status read_lines(char *text, wick_class_list *list)
{
    bool has_numbers = false;
    bool blue_first = false;
    for (char *line; (line = strsep(&text, "\r\n"));) {
        blue_first |= has_blue_first(line);
        const wick_listed_class class = read_line(line, blue_first);
        const bool is_bare = class.index < 0 && class.colour < 0;
        if (!*class.name.text ||
            (is_bare && !list->count && wick_is_among(class.name.text, HEADER_WORDS)))
            continue;
        if (is_bare && has_numbers)
            return wick_fail(WICK_BAD_INPUT,
                             "%s: \"%s\" has no index or colour, and a line above has; give each "
                             "line one, as in 1,road",
                             list->path, class.name.text);
        list->count = is_bare || has_numbers ? list->count : 0;
        has_numbers |= !is_bare;
        WICK_TRY(add_class(list, class));
    }
    return has_numbers ? WICK_OK : check_last_words(list);
}

wick_status wick_class_list_read(const wick_strings *tables, wick_class_list *list)
{
    wick_status status = WICK_OK;
    for (int64_t i = 0; i < tables->count && list->count == 0 && status == WICK_OK; i++) {
        if (!wick_is_among(wick_file_name(tables->items[i]), FILE_NAMES))
            continue;
        list->path = tables->items[i];
        wick_table table;
        status = wick_table_open(list->path, &table);
        if (status == WICK_OK && table.has_zero_byte)
            status =
                wick_fail(WICK_BAD_INPUT, "%s has a zero byte; save it as UTF-8 text", list->path);
        if (status == WICK_OK)
            status = read_lines(table.text + (table.at - table.text), list);
        wick_table_close(&table);
    }
    return status;
}
