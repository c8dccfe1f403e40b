/* Notices, the status line, and JSON. main checks once, at the end, that all output was written. */
#include "cli/cli.h"

#include <inttypes.h>
#include <stdarg.h>

static bool status_line_shown;
static int json_depth;
static bool json_needs_comma;

void cli_status_line(const char *line)
{
    if (status_line_shown || *line)
        fprintf(stderr, "\r%s\033[K", line);
    status_line_shown = *line;
}

void cli_notice(const char *format, ...)
{
    cli_status_line("");
    va_list arguments;
    va_start(arguments, format);
    fputs("wick: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

static void print_string(const char *text)
{
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '"' || *at == '\\')
            printf("\\%c", *at);
        else if (*at < ' ')
            printf("\\u%04x", *at);
        else
            putchar(*at);
    }
    putchar('"');
}

static void begin_value(const char *key)
{
    if (json_needs_comma)
        fputs(", ", stdout);
    json_needs_comma = true;
    if (key) {
        print_string(key);
        fputs(": ", stdout);
    }
}

void cli_json_open(const char *key, char bracket)
{
    begin_value(key);
    putchar(bracket);
    json_depth++;
    json_needs_comma = false;
}

void cli_json_close(char bracket)
{
    putchar(bracket);
    json_needs_comma = --json_depth > 0;
    if (json_depth == 0) {
        putchar('\n');
        fflush(stdout);
    }
}

void cli_json_text(const char *key, const char *value)
{
    begin_value(key);
    if (value)
        print_string(value);
    else
        fputs("null", stdout);
}

void cli_json_integer(const char *key, int64_t value)
{
    begin_value(key);
    printf("%" PRId64, value);
}

void cli_json_real(const char *key, double value)
{
    begin_value(key);
    if (isfinite(value))
        printf("%.9g", value);
    else
        fputs("null", stdout);
}

void cli_json_bool(const char *key, bool value)
{
    begin_value(key);
    fputs(value ? "true" : "false", stdout);
}
