/* Formats into fixed buffers, parses numbers, and suggests a word by edit distance. */
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

/* Numbers are read and written with a decimal point, whatever locale the program has set. */
static locale_t enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous)
{
    locale_t c_locale = uselocale(previous);
    if (c_locale != previous)
        freelocale(c_locale);
}

static void format_into(char *text, size_t size, const char *format, va_list arguments)
{
    locale_t previous = enter_c_locale();
    vsnprintf(text, size, format, arguments);
    leave_c_locale(previous);
}

wick_text wick_text_format(const char *format, ...)
{
    wick_text result;
    va_list arguments;
    va_start(arguments, format);
    format_into(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

void wick_text_append(wick_text *text, const char *format, ...)
{
    const size_t length = strlen(text->text);
    va_list arguments;
    va_start(arguments, format);
    format_into(text->text + length, sizeof text->text - length, format, arguments);
    va_end(arguments);
}

static wick_text bytes_text(int64_t bytes, bool rounds_up)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    if (bytes < 1024)
        return wick_text_format("%" PRId64 " B", bytes);
    double size = (double)bytes / 1024;
    int unit = 0;
    for (; size >= 1024 && unit + 1 < WICK_LENGTH(units); unit++)
        size /= 1024;
    const int decimals = size < 100 ? 2 : 1;
    if (rounds_up)
        size = ceil(size * pow(10, decimals)) / pow(10, decimals);
    return wick_text_format("%.*f %s", decimals, size, units[unit]);
}

wick_text wick_text_bytes(int64_t bytes)
{
    return bytes_text(bytes, false);
}

wick_text wick_text_enough_bytes(int64_t bytes)
{
    return bytes_text(bytes, true);
}

enum { LONGEST_WORD = 96 };

/* Edits from one word to the other, ignoring case. Swapping two neighbours counts as one. */
static int64_t edit_distance(const char *a, const char *b)
{
    const int a_length = (int)strnlen(a, LONGEST_WORD);
    const int b_length = (int)strnlen(b, LONGEST_WORD);
    uint8_t edits[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int64_t best = i + j;
            if (i > 0 && j > 0) {
                const bool differ =
                    tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
                best = wick_min(wick_min(edits[i - 1][j], edits[i][j - 1]) + 1,
                                edits[i - 1][j - 1] + differ);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = wick_min(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = (uint8_t)best;
        }
    }
    return edits[a_length][b_length];
}

/* "pad" for "padding" and "conv" for "conv2d": far in edits, yet plainly what was meant. */
static bool one_starts_the_other(const char *a, const char *b)
{
    const size_t shorter = (size_t)wick_min((int64_t)strlen(a), (int64_t)strlen(b));
    return shorter >= 3 && strncasecmp(a, b, shorter) == 0;
}

wick_text wick_text_suggest(const char *word, const char *const *valid, int count)
{
    const int64_t near = wick_max(1, ((int64_t)strlen(word) + 1) / 3);
    const char *nearest = NULL;
    int64_t least = INT64_MAX;
    for (int i = 0; i < count; i++) {
        const int64_t distance = edit_distance(word, valid[i]);
        if (distance < least && (distance <= near || one_starts_the_other(word, valid[i]))) {
            least = distance;
            nearest = valid[i];
        }
    }
    if (nearest)
        return wick_text_format("; did you mean \"%s\"?", nearest);
    wick_text list = {""};
    for (int i = 0; i < count && count <= 20; i++) {
        const char *joint = i + 1 < count ? ", " : " or ";
        wick_text_append(&list, "%s%s", i == 0 ? "; expected " : joint, valid[i]);
    }
    return list;
}

/* Returns where the number ends, or NULL if there is none. */
static const char *read_integer(const char *text, int64_t *value)
{
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end == text || errno ? NULL : end;
}

bool wick_parse_integer(const char *text, int64_t *value)
{
    const char *end = read_integer(text, value);
    return end && !*end;
}

bool wick_parse_real(const char *text, double *value)
{
    char *end = NULL;
    locale_t previous = enter_c_locale();
    *value = strtod(text, &end);
    leave_c_locale(previous);
    return end != text && !*end && isfinite(*value);
}

bool wick_parse_bool(const char *text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (int i = 0; i < WICK_LENGTH(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2 == 1;
            return true;
        }
    }
    return false;
}

bool wick_parse_pair(const char *text, int64_t *height, int64_t *width)
{
    const char *end = read_integer(text, height);
    *width = *height;
    if (end && (*end == 'x' || *end == 'X'))
        return wick_parse_integer(end + 1, width);
    return end && !*end;
}

int wick_utf8_length(const char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    if (*at < 0x80)
        return 1;
    const int length = 1 + (*at >= 0xc0) + (*at >= 0xe0) + (*at >= 0xf0);
    uint32_t code = *at & (0xffU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code < 0xe000;
    return length > 1 && code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}
