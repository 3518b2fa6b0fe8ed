# shellcheck shell=bash
# Adds a second node to the local cluster, joined to the first by one link. Sourced by e2e/bin/cluster.

LINK=nodes0
FIRST_END=10.243.0.1
SECOND_END=10.243.0.2

in_second_network() { nsenter --target "$(pid_of second-node)" --net "$@"; }
find_second_node() { remember second-node "$(pgrep --parent "$(pid_of second-namespaces)")"; }
has_second_node_started() { [[ -e /proc/$(pid_of second-node)/root/run/started ]]; }

connect_nodes() {
    in_network ip link add "$LINK" type veth peer name "$LINK" netns "$(pid_of second-node)"
    in_network ip address add "$FIRST_END/30" dev "$LINK"
    in_network ip link set "$LINK" up
    in_network ip route add "$SECOND_POD_NETWORK" via "$SECOND_END"
    in_second_network ip address add "$SECOND_END/30" dev "$LINK"
    in_second_network ip link set "$LINK" up
    in_second_network ip route add "$POD_NETWORK" via "$FIRST_END"
}

link_user_namespace_tools() {
    local tools=$STATE/second/user-namespaces containerd venv
    containerd=$("$ROOT/e2e/bin/unpack" trixie containerd)
    venv=$("$ROOT/e2e/bin/venv" main)
    # Debian's runc cannot make ID-mapped mounts.
    [[ -x $CACHE/runc/bin/runc ]] ||
        micromamba create --yes --quiet --prefix "$CACHE/runc" --override-channels --channel conda-forge runc=1.4
    mkdir -p "$tools"
    ln -sfn "$containerd" "$tools/containerd"
    ln -sfn "$venv" "$tools/venv"
    ln -sfn "$CACHE/runc" "$tools/runc"
}

# The kubelet spends seconds on each cgroup of a container that is gone, and gives up before it has registered its node.
remove_second_cgroups() {
    local folder
    for folder in $(cgroup_folders); do
        [[ ! -d $folder/second ]] || find "$folder/second" -depth -type d -exec rmdir {} + || return
    done
}

join() {
    lock "cluster$SUFFIX"
    if has_ended second-node; then
        power_off_second_node
        wait_until 30 remove_second_cgroups || die "processes of an earlier second node remain"
        link_user_namespace_tools
        say "Starting a second node (logs: $STATE/second/log)"
        start_namespaces second-namespaces second-node
        wait_until 10 find_second_node || die "the second node did not start: $(tail "$DAEMONS/second-namespaces.log")"
        wait_until 60 has_second_node_started || die "the second node failed: $(tail "$DAEMONS/second-namespaces.log")"
        connect_nodes
        start_daemon second-forwarder nsenter --target "$(pid_of second-node)" --net \
            python "$ROOT/e2e/harness/forward.py" "/proc/$(pid_of node)/ns/net" "$REGISTRY_PORT"
    fi
    wait_until 180 kubectl wait --for=condition=Ready "node/$SECOND_NODE_NAME" --timeout=0 ||
        die "the second node is not Ready: $(tail -n 20 "$STATE/second/log/kubelet.log")"
}

power_off_second_node() {
    local name
    for name in second-node second-namespaces second-forwarder; do stop_daemon "$name"; done
    has_ended node || in_network ip link delete "$LINK" 2>/dev/null || true
}

# With no warning to its pods, as when a cloud takes a machine away.
leave() {
    power_off_second_node
    kubectl delete node "$SECOND_NODE_NAME" --ignore-not-found >/dev/null
}

# Its pods keep running, and nothing of the cluster reaches them.
partition() { in_network ip link set "$LINK" down; }
