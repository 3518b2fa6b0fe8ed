# shellcheck shell=sh disable=SC2016,SC2154
# Puts a mark in the prompt. It tells the agent of the end of a command that was typed or interrupted.
# Showing it also disarms a SIGURG that is still pending, which would abandon the next command.

case ${PS1-} in
*@NONCE@*) ;;
*)
    # Line editors must be told that the mark takes no room. dash has none, and would print the brackets.
    case ${BASH_VERSION-}${BB_ASH_VERSION-} in
    '') PS1='@OPEN@prompt;$(($?+(_sandyard_busy=0)));$$;$PWD@CLOSE@'${PS1-} ;;
    *) PS1='\[@OPEN@prompt;$(($?+(_sandyard_busy=0)));$$;$PWD@CLOSE@\]'${PS1-} ;;
    esac
    # The line that the agent types starts with a space.
    case ${HISTCONTROL-} in *ignorespace* | *ignoreboth*) ;; *) HISTCONTROL=ignorespace:${HISTCONTROL-} ;; esac
    ;;
esac

# Exported, so that a bash started from this one marks its prompt too, and takes the next command.
case ${BASH_VERSION:+bash:}${PROMPT_COMMAND-} in
'' | *@NONCE@*) ;;
bash:*)
    # The prompt goes to stderr. If that has left the terminal, the mark is printed here, and `$?` is passed on.
    export PROMPT_COMMAND='{ _sandyard_last=$?; _sandyard_prompt() {
[[ -t 9 || ! -t 0 ]] || command printf "@OPEN_ESCAPED@prompt;%s;%s;%s@CLOSE_ESCAPED@" "$(($1+(_sandyard_busy=0)))" $$ "${PWD-}" >@TERMINAL@
return "$1"; }; _sandyard_prompt "$_sandyard_last" && :; } 9>&2 2>/dev/null
'"${PROMPT_COMMAND-}"'
{ ${_sandyard_next-} || :; [[ ${PS1-} == *@NONCE@* ]] || . @PROMPT@ || :; } 2>/dev/null'
    ;;
esac
