# shellcheck shell=sh disable=SC2194,SC2015
# What a terminal's shell reads first: as bash's rc file, or through ENV.

if [ -n "${BASH_VERSION-}" ]; then
    # shellcheck source=/dev/null
    if @READS_PROFILE@ && [ -r "$HOME/.bashrc" ]; then . "$HOME/.bashrc"; fi
else
    PS1='$ '
fi
unset TMOUT

# Nobody types during a command of the API, so for that time an editor that waits for keys is replaced.
# An editor that a command has chosen since the start is left alone.
_sandyard_waits() {
    case @EDITORS@ in *" ${1##*/} "*) return 0 ;; *) return 1 ;; esac
}
if _sandyard_waits "${EDITOR:-vi}"; then _sandyard_editor=${EDITOR-}; fi
if _sandyard_waits "${VISUAL:-none}"; then _sandyard_visual=$VISUAL; fi
if _sandyard_waits "${GIT_EDITOR:-none}"; then _sandyard_git=$GIT_EDITOR; fi
_sandyard_hide_editors() {
    case =${EDITOR-} in "${_sandyard_editor+=}${_sandyard_editor-}") export EDITOR=@NO_EDITOR@ ;; esac
    case =${VISUAL-} in "${_sandyard_visual+=}${_sandyard_visual-}") VISUAL=@NO_EDITOR@ ;; esac
    case =${GIT_EDITOR-} in "${_sandyard_git+=}${_sandyard_git-}") GIT_EDITOR=@NO_EDITOR@ ;; esac
    _sandyard_next=_sandyard_show_editors
}
_sandyard_show_editors() {
    case ${_sandyard_editor+=}${EDITOR-} in =@NO_EDITOR@) EDITOR=$_sandyard_editor && [ -n "$EDITOR" ] || unset EDITOR ;; esac
    case ${_sandyard_visual+=}${VISUAL-} in =@NO_EDITOR@) VISUAL=$_sandyard_visual ;; esac
    case ${_sandyard_git+=}${GIT_EDITOR-} in =@NO_EDITOR@) GIT_EDITOR=$_sandyard_git ;; esac
    _sandyard_next=
}
_sandyard_first=_sandyard_hide_editors

# shellcheck source=/dev/null
. @PROMPT@
