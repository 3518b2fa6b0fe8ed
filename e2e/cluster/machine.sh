# shellcheck shell=bash
# What every node of the local cluster does inside its namespaces. Sourced after settings.sh.

PKI=$STATE/pki
export PYTHONPATH=$ROOT/e2e

kubernetes_version() { kubeadm version --output short | grep -oE '^v[0-9.]+'; }

prepare_mounts() {
    local setting
    hostname "$NODE_NAME"
    # These are new peer groups: the mounts were private, so nothing propagates to the machine.
    mount --make-rshared /
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir -p "$NODE_STATE"/{lib,log} "$STATE/volumes" /run/{sysctl,components}
    mount --bind "$NODE_STATE/lib" /var/lib
    mount --bind "$NODE_STATE/log" /var/log
    # No pod outlived the last run, so all of its addresses are free.
    rm -rf "$NODE_STATE/lib/cni/networks"

    # The kubelet would set these for the whole machine. It finds files that already hold what it wants.
    for setting in vm/{overcommit_memory=1,panic_on_oom=0} kernel/{panic=10,panic_on_oops=1} \
        kernel/keys/root_max{keys=1000000,bytes=25000000}; do
        [[ -e /proc/sys/${setting%=*} ]] || continue
        echo "${setting#*=}" >"/run/sysctl/${setting##*/}"
        mount --bind "/run/sysctl/${setting##*/}" "/proc/sys/${setting%=*}"
    done
}

prepare_cgroups() {
    local folder controller
    # With cgroup v2, the kubelet expects its cgroup to have been given these.
    if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
        grep -owE 'cpu|cpuset|hugetlb|memory|pids' /sys/fs/cgroup/cgroup.controllers | while read -r controller; do
            echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
        done
    fi
    for folder in $(cgroup_folders); do
        mkdir -p "$folder"
        if [[ -f $folder/cpuset.effective_cpus ]]; then
            cat "$folder/../cpuset.cpus" >"$folder/cpuset.cpus"
            cat "$folder/../cpuset.mems" >"$folder/cpuset.mems"
        fi
        # By default all pods together would weigh as much as one compiler process.
        [[ ! -f $folder/cpu.shares ]] || echo 4096 >"$folder/cpu.shares"
    done
}

prepare_network() {
    ip link set lo up
    ip link add cni0 address 02:00:0a:f4:00:01 type bridge
    ip address add "$NODE_ADDRESS/${POD_NETWORK#*/}" dev cni0
    ip link set cni0 up
    ip route add "$SERVICE_NETWORK" dev cni0
    sysctl --quiet net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
    # This matters only while there is a way out.
    iptables --table nat --append POSTROUTING --source "$POD_NETWORK" --out-interface tap0 --jump MASQUERADE
}

# Copies the configuration files beside this script into the state folder, filling in their variables.
write_configuration() {
    local file name text
    # Pods may use two thirds of the memory, so that they cannot take the machine down.
    # shellcheck disable=SC2034
    local RESERVED_MEMORY=$(($(awk '/^MemTotal/ { print $2 }' /proc/meminfo) / 3))Ki
    mkdir -p "$NODE_STATE/config"
    for file in "$ROOT"/e2e/cluster/config/*; do
        text=$(<"$file")
        for name in CGROUP ROOT STATE NODE_STATE DNS_ADDRESS NODE_ADDRESS POD_NETWORK PAUSE_IMAGE REGISTRY RESERVED_MEMORY; do
            text=${text//"\${$name}"/"${!name}"}
        done
        echo "$text" >"$NODE_STATE/config/${file##*/}"
    done
}

# Runs a component again whenever it ends, unless `e2e/bin/cluster stop NAME` holds it back.
# Usage: supervise NAME COMMAND...
supervise() {
    while true; do
        if [[ ! -e /run/components/$1.stopped ]]; then
            "${@:2}" &>>"$NODE_STATE/log/$1.log" &
            echo $! >"/run/components/$1.pid"
            wait $! || true
            rm "/run/components/$1.pid"
        fi
        sleep 0.5
    done &
}

# Usage: start_kubelet KUBECONFIG [FLAG...]
start_kubelet() {
    supervise kubelet kubelet --config "$NODE_STATE/config/kubelet.yaml" --node-ip "$NODE_ADDRESS" --kubeconfig "$@"
    supervise kube-proxy kube-proxy --kubeconfig "$PKI/super-admin.conf" --proxy-mode iptables --cluster-cidr "$ALL_PODS" \
        --oom-score-adj 0 --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
        --conntrack-tcp-timeout-close-wait 0 --iptables-min-sync-period 0
    supervise policies python -m cluster.policies "$API_URL" "$STATE" "$ALL_PODS"
}
