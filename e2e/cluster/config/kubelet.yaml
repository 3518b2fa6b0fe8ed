apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: "${STATE}/pki/ca.crt"}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: "${CGROUP}"
failSwapOn: false
featureGates: {ImageVolume: true, KubeletInUserNamespace: true}
volumePluginDir: /run/volume-plugins
clusterDNS: ["${DNS_ADDRESS}"]
clusterDomain: cluster.local
resolvConf: ""
maxPods: 250
podPidsLimit: 2048
systemReserved: {memory: "${RESERVED_MEMORY}"}
serializeImagePulls: false
# The disk is the user's, and may be nearly full of other things.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
