# shellcheck shell=bash disable=SC2034
# What the local cluster's inside (e2e/cluster/node) and its outside (e2e/bin/cluster) agree on.

NODE_NAME=sandyard
NODE_ADDRESS=10.244.0.1
NODE_STATE=$STATE
POD_NETWORK=10.244.0.0/16
SECOND_NODE_NAME=sandyard-2
SECOND_NODE_ADDRESS=10.245.0.1
SECOND_POD_NETWORK=10.245.0.0/16
ALL_PODS=10.244.0.0/15
API_URL=https://$NODE_ADDRESS:$API_PORT
DNS_ADDRESS=$NODE_ADDRESS
SERVICE_NETWORK=10.96.0.0/16
CGROUP=/sandyard$SUFFIX
PAUSE_IMAGE=$REGISTRY/test/busybox:pause

# Prints the one cgroup that holds every pod, once for each hierarchy. Nothing outside these is ever touched.
cgroup_folders() {
    findmnt --types cgroup,cgroup2 --list --noheadings --output TARGET | grep '^/sys/fs/cgroup' | sed "s|\$|$CGROUP|"
}

# Usage: write_corefile PLUGIN, which answers for the names outside the cluster.
write_corefile() {
    local number
    cat >"$STATE/Corefile" <<END
cluster.local {
    bind $NODE_ADDRESS
    kubernetes {
        kubeconfig $KUBECONFIG sandyard
        pods insecure
    }
}
. {
    bind $NODE_ADDRESS
    $1
}
END
    # A test can answer for one of these zones, from a host that it attaches to the node.
    for number in 1 2 3 4; do
        cat >>"$STATE/Corefile" <<END
n$number.test {
    bind $NODE_ADDRESS
    forward . 203.0.113.10$number {
        max_fails 0
    }
}
END
    done
}
