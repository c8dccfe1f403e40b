/* Words and numbers for people: in messages, and read from what they typed. */
#ifndef WICK_BASE_TEXT_H
#define WICK_BASE_TEXT_H

#include "base/common.h"
#include "base/error.h"

/* A short string returned by value: printf("%s", wick_text_bytes(size).text). */
typedef struct {
    char text[256];
} wick_text;

wick_text wick_text_format(const char *format, ...) WICK_PRINTF(1);
/* Adds to the text, as far as there is room. */
void wick_text_append(wick_text *text, const char *format, ...) WICK_PRINTF(2);
/* "1.50 GiB" */
wick_text wick_text_bytes(int64_t bytes);
/* Rounded up, for a size that the user may give back as a limit. */
wick_text wick_text_enough_bytes(int64_t bytes);

/* The end of a message about an unknown word: `; did you mean "kernel"?` if one of the valid words
 * is near, otherwise `; expected a, b or c` if they are few, otherwise nothing. */
wick_text wick_text_suggest(const char *word, const char *const *valid, int count);

/* These accept only the whole text, and only finite numbers. */
bool wick_parse_integer(const char *text, int64_t *value);
bool wick_parse_real(const char *text, double *value);
/* true/false, yes/no, on/off or 1/0, in any case. */
bool wick_parse_bool(const char *text, bool *value);
/* "3", or "3x5" with the height first. */
bool wick_parse_pair(const char *text, int64_t *height, int64_t *width);

/* The length of the UTF-8 character that starts here, or 0 if none does. */
int wick_utf8_length(const char *text);

#endif
