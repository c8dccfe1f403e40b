#include "cli/progress.h"

#include "cli/cli.h"
#include "train/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { SECONDS_BETWEEN_LINES = 10, SHORTEST_BAR = 5, LONGEST_BAR = 30 };

/* 0 if there is no terminal that can redraw a line. */
static int terminal_columns(void)
{
    const char *kind = getenv("TERM");
    struct winsize size = {0};
    if (!isatty(STDERR_FILENO) || (kind && strcmp(kind, "dumb") == 0))
        return 0;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static wick_text duration(double seconds)
{
    const int64_t whole = (int64_t)ceil(fmin(seconds, 1e9));
    if (whole < 3600)
        return wick_text_format("%" PRId64 ":%02" PRId64, whole / 60, whole % 60);
    return wick_text_format("%" PRId64 ":%02" PRId64 ":%02" PRId64, whole / 3600, whole / 60 % 60,
                            whole % 60);
}

void cli_show_progress(const wick_progress *progress, double *last_line)
{
    wick_text line =
        wick_text_format("epoch %" PRId64 "/%" PRId64 " ", progress->epoch, progress->epochs);
    const wick_text figures = wick_text_format(
        "%3" PRId64 "%%  loss %.4f  %.*f images/s  %s left", 100 * progress->step / progress->steps,
        progress->loss, progress->images_per_s < 10, progress->images_per_s,
        duration(progress->seconds_left).text);
    const int columns = terminal_columns();
    if (columns == 0) {
        if (wick_seconds() - *last_line >= SECONDS_BETWEEN_LINES) {
            cli_notice("%s%s", line.text, figures.text);
            *last_line = wick_seconds();
        }
        return;
    }
    /* The bar's length depends only on the terminal, so it does not jump as the figures change. */
    const int64_t length = wick_min(columns - 64, LONGEST_BAR);
    if (length >= SHORTEST_BAR) {
        wick_text_append(&line, "[");
        for (int64_t i = 0; i < length; i++)
            wick_text_append(&line, i < length * progress->step / progress->steps ? "#" : "-");
        wick_text_append(&line, "] ");
    }
    /* A line that wraps cannot be redrawn. */
    wick_text_append(&line, "%s", figures.text);
    cli_status_line(wick_text_format("%.*s", columns - 1, line.text).text);
}
