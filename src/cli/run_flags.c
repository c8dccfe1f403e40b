#include "cli/run_flags.h"

#include <string.h>

#define OPERAND "MODEL"
#define PLAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/"

/* These concern one sitting, and not the run. */
#define PASSING " resume out overwrite stop-after rank-timeout json help "
/* The saved state has its meaning only under these. */
#define FIXED                                                                                      \
    " out overwrite weights freeze mean std size classes batch accumulate optimizer momentum "     \
    "seed init "

static bool is_among(const char *flag, const char *list)
{
    return strstr(list, wick_text_format(" %s ", flag).text) != NULL;
}

static void append(cli_run_flags *flags, const char *text)
{
    const size_t used = strlen(flags->command);
    snprintf(flags->command + used, sizeof flags->command - used, "%s", text);
}

static void append_word(cli_run_flags *flags, const char *word)
{
    const bool quoted = word[strspn(word, PLAIN_LETTERS)] != '\0';
    append(flags, quoted ? " '" : " ");
    for (; *word; word++)
        append(flags, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    append(flags, quoted ? "'" : "");
}

void cli_run_flags_list(const cli_arguments *arguments, const char *data, cli_run_flags *flags)
{
    *flags = (cli_run_flags){.notes = {{OPERAND, arguments->operands[0]}}, .command = "wick train"};
    append_word(flags, arguments->operands[0]);
    wick_note *next = flags->notes + 1;
    for (int i = 0; i < arguments->flag_count; i++) {
        const cli_flag *flag = &arguments->flags[i];
        const char *value = strcmp(flag->name, "data") == 0 ? data : arguments->values[i];
        if (!value || !*value || is_among(flag->name, PASSING))
            continue;
        flags->keys[i] = wick_text_format("--%s", flag->name);
        *next++ = (wick_note){flags->keys[i].text, value};
        append_word(flags, flags->keys[i].text);
        if (flag->value)
            append_word(flags, value);
        else if (strcmp(value, "false") == 0)
            append(flags, "=false");
    }
}

wick_status cli_run_flags_inherit(const wick_safetensors *checkpoint, cli_arguments *arguments,
                                  char **operand)
{
    if (arguments->operand_count > 0)
        return wick_fail(WICK_BAD_INPUT, "a resumed run keeps its model; leave out \"%s\"",
                         arguments->operands[0]);
    const char *model = wick_safetensors_metadata(checkpoint, OPERAND);
    *operand = (char *)(model ? model : OPERAND);
    arguments->operands = operand;
    const bool new_length = cli_value(arguments, "epochs") || cli_value(arguments, "steps");
    for (int i = 0; i < arguments->flag_count; i++) {
        const char *name = arguments->flags[i].name;
        const char *given = arguments->values[i];
        const char *own =
            wick_safetensors_metadata(checkpoint, wick_text_format("--%s", name).text);
        if (given && is_among(name, FIXED) && !(own && strcmp(own, given) == 0))
            return wick_fail(WICK_BAD_INPUT,
                             "a resumed run keeps its --%s; to change that, start a new run with "
                             "--weights %s",
                             name, checkpoint->path);
        if (!given && !(new_length && is_among(name, " epochs steps ")))
            arguments->values[i] = own;
    }
    return WICK_OK;
}
