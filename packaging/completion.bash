# shellcheck shell=bash
# Completion for bash, and for zsh after bashcompinit. The words come from wick's own help.
_wick() {
    local word=${COMP_WORDS[COMP_CWORD]} last=${COMP_WORDS[COMP_CWORD - 1]}
    local wick=${COMP_WORDS[0]/#\~\//$HOME/} help words=
    if ((COMP_CWORD == 1)); then
        words="$("$wick" --help | awk '/^  [a-z]/ { print $1 }') --help --version"
    else
        help=$("$wick" "${COMP_WORDS[1]}" --help 2>/dev/null)
        if [[ $word == -* ]]; then
            words=$(awk '/^  --/ { print $1 }' <<<"$help")
        elif [[ $last == --* ]]; then
            words=$(awk -v flag="$last" '$1 == flag && $2 ~ /\|/ { print $2 }' <<<"$help" |
                sed -E 's/\[[^]]*\]//g' | tr '|' '\n' | grep '^[a-z]')
        elif ((COMP_CWORD == 2)) && [[ $help =~ Usage:\ wick\ [a-z-]+\ \[?(MODEL|NAME) ]]; then
            words="$("$wick" models --json | sed -E 's/.*"name": ?"([^"]*)".*/\1/')"
        fi
    fi
    # With no match, the shell offers files.
    # shellcheck disable=SC2207 # zsh has no mapfile, and these words have no spaces
    COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _wick wick
