# shellcheck shell=sh
# What the steps of Template.build do to files and accounts. It runs in any image that has a POSIX shell.

# Prints the third field of NAME's line in a file of accounts or groups. Usage: id_in FILE NAME
id_in() {
    while IFS=: read -r entry _ number _; do
        if [ "$entry" = "$2" ]; then echo "$number" && return; fi
    done <"$1"
    return 1
}

# Makes an account with a home, unless it exists or is a number. Usage: add_user NAME[:GROUP]
add_user() {
    name=${1%%:*}
    case $name in
    '' | *[!A-Za-z0-9_.-]*) echo "$1 is not the name of a user" >&2 && return 1 ;;
    *[!0-9]*) ;;
    *) return ;;
    esac
    touch /etc/passwd /etc/group
    if id_in /etc/passwd "$name" >/dev/null; then return; fi
    uid=1000
    while grep -q "^[^:]*:[^:]*:$uid:" /etc/passwd /etc/group; do uid=$((uid + 1)); done
    gid=$(id_in /etc/group "$name") || { gid=$uid && echo "$name:x:$gid:" >>/etc/group; }
    shell=/bin/bash
    [ -x $shell ] || shell=/bin/sh
    echo "$name:x:$uid:$gid::/home/$name:$shell" >>/etc/passwd
    [ ! -f /etc/shadow ] || echo "$name:*:19000:0:99999:7:::" >>/etc/shadow
    mkdir -p "/home/$name"
    [ ! -d /etc/skel ] || cp -R /etc/skel/. "/home/$name"
    chown -R "$uid:$gid" "/home/$name"
}

# Gives an image what E2B's templates have. The rule for sudo holds once a step installs it. Usage: prepare_image USER
prepare_image() {
    if id_in /etc/passwd "$1" >/dev/null 2>&1 && [ -f "/etc/sudoers.d/$1" ]; then return; fi
    add_user "$1"
    mkdir -p /etc/sudoers.d /code /tmp /usr/local/bin
    echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"
    chmod 440 "/etc/sudoers.d/$1"
    chmod 777 /code /usr/local /usr/local/bin
}

# Prints USER:GROUP for chown. Usage: with_group USER[:GROUP]
with_group() {
    case $1 in
    *:*) echo "$1" ;;
    *) echo "$1:$(id -g "$1" 2>/dev/null || echo "$1")" ;;
    esac
}

# Only the folders that it makes get the owner. Usage: make_folder PATH [OWNER]
make_folder() {
    if [ -d "$1" ]; then return; fi
    make_folder "$(dirname "$1")" "$2"
    [ -d "$1" ] || mkdir "$1"
    [ -z "$2" ] || chown "$(with_group "$2")" "$1"
}

# A folder that is there already keeps its owner, its mode and its other entries. Usage: move SOURCE TARGET
move() {
    if [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$2" ]; then
        for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
            if [ -e "$entry" ] || [ -L "$entry" ]; then move "$entry" "${2%/}/${entry##*/}"; fi
        done
    else
        rm -f "$2"
        mv "$1" "$2"
    fi
}

# The archive holds what SOURCE matched, by paths from the build's context.
# Usage: copy ARCHIVE SOURCE DESTINATION [OWNER] [MODE]
copy() {
    archive=$1 pattern=$2 target=$3 owner=$4 mode=$5
    trap 'rm -rf "$archive" "$archive.d"' EXIT
    mkdir -m 755 "$archive.d"
    tar -xpf "$archive" -C "$archive.d"
    source=$archive.d/${pattern%/}
    if [ ! -e "$source" ] && [ ! -L "$source" ]; then
        # A pattern stands for all that lies below its last plain folder, or for the one file that it matched.
        source=$archive.d/${pattern%%[*?[]*}
        source=${source%/*}
        matches=$(find "$source" ! -type d)
        if [ -f "$matches" ] && [ "${matches%/*}" = "$source" ]; then source=$matches; fi
    fi
    [ -z "$owner" ] || chown -hR "$(with_group "$owner")" "$source"
    [ -z "$mode" ] || [ -L "$source" ] || chmod -R "$mode" "$source"
    if [ -d "$source" ] && [ ! -L "$source" ]; then
        make_folder "$target" "$owner"
    elif [ -d "$target" ] || [ "${target%/}" != "$target" ]; then
        make_folder "$target" "$owner"
        target=${target%/}/${source##*/}
    else
        make_folder "$(dirname "$target")" "$owner"
    fi
    move "$source" "$target"
}
