# shellcheck shell=sh disable=SC3047
# Runs the command in @COMMAND@ between two marks. The agent types one line, which sources this file.
# The shell's own steps send their trace to /dev/null, and the outer braces are read before anything is printed.
{
    {
        # Jobs that ended since the last command are not this command's output.
        jobs >/dev/null
        # SIGURG abandons the command, even if the program in the foreground survives its SIGINT.
        trap 'case $_sandyard_busy in 1) trap - INT; kill -INT $$ ;; esac' URG
        _sandyard_busy=1
        # A shell that a command started has no such function.
        ${_sandyard_first-} || :
        # Under `set -e`, a last line such as `false && x` must not end the shell by failing the dot command.
        # `set -v` would print the trap.
        case ${BASH_VERSION:+bash}$- in
        *v*) ;;
        bash*) trap '{ [[ $- != *e* || ${BASH_SOURCE-} != @RUN@ ]] || { set +e; _sandyard_flags=e; }; } 2>/dev/null' RETURN ;;
        esac
        _sandyard_return() { return "$1"; }
        command printf '@OPEN_ESCAPED@begin;0;%s;@CLOSE_ESCAPED@' $$ >@TERMINAL@
        case ${_sandyard_flags-} in *x*) set -x ;; esac
        _sandyard_flags=
        _sandyard_return "${_sandyard_status-0}" && :
    } 2>/dev/null
    # shellcheck source=/dev/null
    . @COMMAND@
    {
        _sandyard_status=$? _sandyard_busy=0
        case ${BASH_VERSION-} in ?*) trap - RETURN ;; esac
        ${_sandyard_next-} || :
        case ${_sandyard_flags-} in *e*) set -e ;; esac
        case $- in *x*) set +x && _sandyard_flags=x ;; esac
        # shellcheck source=/dev/null
        case ${PS1-} in *@NONCE@*) ;; *) . @PROMPT@ ;; esac
        command printf '@OPEN_ESCAPED@end;%s;%s;%s@CLOSE_ESCAPED@' "$_sandyard_status" $$ "${PWD-}" >@TERMINAL@
    } 2>/dev/null
}
