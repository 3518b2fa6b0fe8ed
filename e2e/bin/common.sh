# shellcheck shell=bash disable=SC2034
# What every script here shares: where things are, and how to report.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/sandyard
CLUSTER=${CLUSTER:-local}
CLUSTER_NUMBER=${CLUSTER_NUMBER:-0}
PROFILE=${PROFILE:-dev}
SLIM_IMAGES=(operator agent sandbox-slim)
IMAGES=("${SLIM_IMAGES[@]}" sandbox e2b-base e2b-code-interpreter)
# This one takes minutes to build, and few need it.
[[ ${E2B_DESKTOP:-0} == 0 ]] || IMAGES+=(e2b-desktop)

say() { printf '==> %s\n' "$*" >&2; }
die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

[[ $CLUSTER == @(local|external) ]] || die "CLUSTER is '$CLUSTER'; use 'local' or 'external'"
[[ $CLUSTER_NUMBER == [0-9] ]] || die "CLUSTER_NUMBER is '$CLUSTER_NUMBER'; use one digit"
[[ $PROFILE == @(dev|release) ]] || die "PROFILE is '$PROFILE'; use 'dev' or 'release'"

# Several local clusters can run side by side, each with its own folders, cgroup and ports.
SUFFIX=-$CLUSTER_NUMBER
SUFFIX=${SUFFIX%-0}
STATE=$CACHE/cluster$SUFFIX
DAEMONS=$CACHE/daemons$SUFFIX
DEPLOYED=$CACHE/deployed/$CLUSTER$SUFFIX

# Loopback ports, the same on this machine and inside the local cluster.
API_PORT=$((16443 + CLUSTER_NUMBER))
REGISTRY_PORT=$((15000 + CLUSTER_NUMBER))
[[ $CLUSTER == external || ! -r $STATE/ingress-port ]] || : "${INGRESS_PORT:=$(<"$STATE/ingress-port")}"
INGRESS_PORT=${INGRESS_PORT:-$((8080 + CLUSTER_NUMBER))}
if [[ ! $INGRESS_PORT =~ ^[1-9][0-9]{3,4}$ ]] || ((INGRESS_PORT < 1024 || INGRESS_PORT > 65535)); then
    die "INGRESS_PORT is '$INGRESS_PORT'; use a number from 1024 to 65535"
fi

if [[ $CLUSTER == local ]]; then
    export KUBECONFIG=$STATE/kubeconfig
    REGISTRY=127.0.0.1:$REGISTRY_PORT SANDYARD_URL=''
else
    REGISTRY=${REGISTRY:-}
fi

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
BINARIES=${BINARIES:-$CACHE/bin}
export SANDYARD_URL=${SANDYARD_URL:-http://127.0.0.1:$INGRESS_PORT}
export PATH=$CACHE/bin:$CACHE/tools/bin:$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin
export BINARIES CLUSTER CLUSTER_NUMBER PROFILE REGISTRY
# Python then looks for bytecode only there. If it could write none, each start would compile even the standard library.
export PYTHONPYCACHEPREFIX=$CACHE/pycache
unset PYTHONDONTWRITEBYTECODE
export UV_CACHE_DIR=$CACHE/uv UV_PYTHON_DOWNLOADS=never UV_SYSTEM_CERTS=1
mkdir -p "$CACHE"/{bin,locks,logs}

need_root() {
    ((EUID == 0)) || die "$1 needs root: run the command again after 'sudo -E env \"PATH=\$PATH\"'"
}

# Holds the named lock on descriptor 9 until this shell ends.
lock() {
    exec 9>"$CACHE/locks/$1"
    flock --nonblock 9 || { say "Waiting for another run that holds the $1 lock" && flock 9; }
}

# Prints the entries of a list file, without comments.
entries() { sed -E 's/[[:space:]]*#.*//; /^$/d' "$1"; }

digest() { sha256sum | cut -c1-12; }

# Usage: wait_until SECONDS COMMAND...
wait_until() {
    local deadline=$((SECONDS + $1))
    until "${@:2}" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 0.3
    done
}

# `unshare "${NEW_NAMESPACES[@]}" COMMAND` runs a command apart from this machine. All that it starts ends with it.
NEW_NAMESPACES=(--mount --pid --net --uts --ipc --fork --kill-child --mount-proc --propagation private)

namespaces() { readlink /proc/self/ns/{mnt,pid,net,uts,ipc}; }

# Stops a script that is about to mount things or change the network, unless none of that can reach the machine.
# Its argument is what `namespaces` printed outside.
need_own_namespaces() {
    (($$ == 1)) || die "refusing to go on: this is not the first process of a PID namespace"
    (($(grep -c ':\[' <<<"$1") == 5)) || die "refusing to go on: the caller's namespaces are unknown"
    ! namespaces | grep -xF "$1" >/dev/null || die "refusing to go on: a namespace is shared with the caller"
    [[ /proc/1/ns/mnt -ef /proc/self/ns/mnt && /proc/1/ns/pid -ef /proc/self/ns/pid ]] ||
        die "refusing to go on: /proc is that of another namespace"
    ! grep -qE ' (shared|master):' /proc/self/mountinfo || die "refusing to go on: mounts here are not private"
}

# Images are kept apart from the user's own, and need no container engine.
buildah() {
    BUILDAH_ISOLATION=chroot command buildah --root "$CACHE/images" --runroot /run/sandyard-images \
        --storage-driver overlay --storage-opt overlay.skip_mount_home=true "$@"
}

# Cargo compares times, not contents, so what another checkout built in the shared folder can look fresh, or stale.
# Files that are the same in that checkout take its times, unless they make the compiler embed the checkout's path.
claim_target_folder() {
    local marker=$CARGO_TARGET_DIR/checkout previous=/nonexistent file
    [[ ! -f $marker ]] || previous=$(<"$marker")
    [[ $previous != "$ROOT" ]] || return 0
    while read -r file; do
        if cmp --silent "$ROOT/$file" "$previous/$file" && ! grep -qE 'CARGO_MANIFEST_DIR|insta::' "$ROOT/$file"; then
            touch --reference "$previous/$file" "$ROOT/$file"
        else
            touch "$ROOT/$file"
        fi
    done < <(cd "$ROOT" && find agent crds operator snapshot telemetry -type f)
    mkdir -p "$CARGO_TARGET_DIR"
    echo "$ROOT" >"$marker"
}
