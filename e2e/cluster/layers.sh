# shellcheck shell=bash
# Hands the sandbox image's large layers from one local cluster to the next, since loading them takes minutes.
# Nothing that a pod wrote, and no image of Sandyard's own programs, is handed on. Sourced by e2e/bin/cluster.

KEPT_LAYERS=$CACHE/layers
LAYER_FOLDERS=(registry lib/containerd/io.containerd.{content.v1.content,metadata.v1.bolt,snapshotter.v1.overlayfs})

node_ctr() { in_node timeout 120 ctr --namespace k8s.io "$@"; }

# Usage: remove_listed COMMAND... <NAMES
remove_listed() {
    local names
    mapfile -t names
    ((${#names[@]} == 0)) || node_ctr "$@" "${names[@]}" || true
}

has_only_layers() { [[ -z $(node_ctr containers list --quiet) && $(node_ctr snapshots list) != *Active* ]]; }

# Empties a running node of all else. It fails if something remains, or if there is nothing to keep.
strip_to_layers() {
    [[ ! -d $KEPT_LAYERS ]] && is_running node && [[ $(node_ctr images list --quiet) == */stage/full:* ]] || return
    hold_back kubelet || return
    node_ctr tasks list --quiet | remove_listed tasks delete --force
    node_ctr containers list --quiet | remove_listed containers delete
    node_ctr images list --quiet | { grep -v /stage/full: || true; } | remove_listed images delete --sync
    has_only_layers
}

move_layers() {
    local folder
    for folder in "${LAYER_FOLDERS[@]}"; do
        mkdir -p "$(dirname "$2/$folder")" && mv --no-target-directory "$1/$folder" "$2/$folder" || return
    done
}

# Both go through a folder in the state, so that one rename decides between clusters that start or end at once.
keep_layers() {
    find "$STATE/registry/docker/registry/v2/repositories" -mindepth 1 -maxdepth 1 ! -name stage -exec rm -rf {} + &&
        docker-registry garbage-collect "$STATE/config/registry.yaml" &&
        move_layers "$STATE" "$STATE/layers" && chmod 700 "$STATE/layers" &&
        mv --no-target-directory "$STATE/layers" "$KEPT_LAYERS"
}

take_kept_layers() {
    [[ ! -d $STATE/lib ]] && mv --no-target-directory "$KEPT_LAYERS" "$STATE/layers" 2>/dev/null || return 0
    move_layers "$STATE/layers" "$STATE"
    rm -rf "$STATE/layers"
}
