# `make generate` creates values.schema.json and docs/reference/chart.md from this file.
# A comment that starts with "--" describes a value, and one that starts with "@" adds to its schema.

# -- The URL at which clients reach the ingress. The default works with `kubectl port-forward`.
# @ {"pattern": "^https?://[^/?#]+(/[^?#]*)?$"}
publicUrl: http://127.0.0.1:8080
# -- The DNS domain under which each sandbox gets its own host name. Use a domain that serves nothing else, and give it a wildcard DNS record.
# @ {"pattern": "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"}
domain: localhost
# -- The namespaces in which Sandyard runs Sandboxes. The fleet's namespace is added for you. An empty list means all namespaces.
# @ {"items": {"type": "string", "minLength": 1}}
watchNamespaces: []
# -- The log level of Sandyard's components, or a filter such as `info,kube=debug`.
logLevel: info
# -- The kind of cluster. With `openshift`, sandboxes run under the user ID that the cluster assigns. With `auto`, the chart detects OpenShift from the cluster's APIs.
# @ {"enum": ["auto", "kubernetes", "openshift"]}
platform: auto

crds:
  # -- Whether the chart installs the CustomResourceDefinitions. Turn it off if you apply `crds/` yourself. Uninstalling never deletes them.
  install: true

image:
  # -- The registry that holds all of Sandyard's images.
  registry: ""
  # -- The tag of all of Sandyard's images. The default is the chart's version.
  tag: ""
  # -- The image pull policy of Sandyard's components and of sandboxes.
  # @ {"enum": ["Always", "IfNotPresent", "Never"]}
  pullPolicy: IfNotPresent
  # -- The names of image pull Secrets. Each must exist in the release's namespace and in every namespace that runs sandboxes.
  # @ {"items": {"type": "string"}}
  pullSecrets: []
images:
  operator:
    # -- The image that runs the controller, the ingress, the store and the egress gateway.
    repository: sandyard/operator
    # -- The tag of this image, if it differs from `image.tag`.
    tag: ""
  agent:
    # -- The image that holds only the agent, the server that runs in every sandbox. Sandyard uses it to add the agent to other images.
    repository: sandyard/agent
    # -- The tag of this image, if it differs from `image.tag`.
    tag: ""
  sandbox:
    # -- The image of a Sandbox that does not name one.
    repository: sandyard/sandbox
    # -- The tag of this image, if it differs from `image.tag`.
    tag: ""
  e2bBase:
    # -- The image of the E2B template `base`.
    repository: sandyard/e2b-base
    # -- The tag of this image, if it differs from `image.tag`.
    tag: ""
  e2bCodeInterpreter:
    # -- The image of the E2B template `code-interpreter-v1`.
    repository: sandyard/e2b-code-interpreter
    # -- The tag of this image, if it differs from `image.tag`.
    tag: ""
  e2bDesktop:
    # -- The image of the E2B template `desktop`.
    repository: sandyard/e2b-desktop
    # -- The tag of this image, if it differs from `image.tag`.
    tag: ""

secrets:
  rootSecret:
    # -- The name of your own Secret with at least 16 random bytes under the key `root-secret`. API keys are verified with it. If this is empty, the controller generates one.
    existingSecret: ""
  signingKey:
    # -- The name of your own Secret with at least 16 random bytes under the key `signing-key`. The controller signs its messages to pods with it. If this is empty, the controller generates one.
    existingSecret: ""

sandbox:
  # -- The default for each resource request and limit that a Sandbox leaves out.
  # @ {"like": "Sandbox.resources"}
  resources:
    requests: {cpu: 50m, memory: 128Mi, ephemeral-storage: 64Mi}
    limits: {cpu: 2, memory: 4Gi, ephemeral-storage: 10Gi}
  # -- The size of `/dev/shm`. Files there count against the memory limit, so the size is capped at half of that limit.
  shmSize: 1Gi
  # -- The default size of a workspace, which is a persistent volume for a sandbox's home folder.
  workspaceSize: 5Gi
  # -- The network rules of a Sandbox that does not set `network`.
  # @ {"like": "Sandbox.network"}
  network:
    egress: Internet
  # -- The RuntimeClass of a Sandbox that does not name one.
  runtimeClassName: ""
  # -- Whether a Sandbox that names another RuntimeClass than `sandbox.runtimeClassName` is refused.
  requireRuntimeClass: false
  # -- Whether every sandbox must run under gVisor. A Sandbox that names another RuntimeClass is then refused. The class is `sandbox.runtimeClassName`, or `gvisor` if that is empty.
  gvisor: false
  # -- Pod settings, such as a node selector and tolerations, that are merged into every Sandbox's `pod`. The labels, annotations and node selector here override the Sandbox's own.
  # @ {"like": "Sandbox.pod", "without": "serviceAccountName"}
  pod: {}
  # -- Whether a Sandbox may set `allowRoot`. With `isolated`, it may do so only where its pod gets a user namespace or an isolating RuntimeClass. The other choices are `true` and `false`. Root needs a namespace that admits the `baseline` Pod Security Standard.
  # @ {"type": ["boolean", "string"], "enum": [true, false, "isolated"]}
  allowRoot: isolated
  # -- The RuntimeClasses that `allowRoot: isolated` trusts to isolate a sandbox's root user from the node. With `sandbox.gvisor`, that class is added for you.
  # @ {"items": {"type": "string"}}
  isolatingRuntimeClasses: [gvisor, kata, kata-clh, kata-fc, kata-qemu, kata-vm-isolation]
  # -- How long a paused sandbox keeps its frozen pod. After that, resuming it restores its files but not its processes.
  keepPausedSeconds: 600
  # -- The names of the service accounts that a Sandbox may use in its own namespace.
  # @ {"items": {"type": "string"}}
  allowedServiceAccounts: []
  # -- The repositories of your own images that are built on a Sandyard image. They already contain the agent, so they start without init containers.
  # @ {"items": {"type": "string"}}
  imagesWithAgent: []
  # -- Whether other images get the agent from an image volume, which starts about a second sooner than copying it. This needs containerd 2.1 or later on every node that could run the pod, and no RuntimeClass. `auto` also needs Kubernetes 1.35. Set `true` if you turned on the `ImageVolume` feature gate in an earlier version. If the volume fails, the controller goes back to copying.
  # @ {"type": ["boolean", "string"], "enum": [true, false, "auto"]}
  agentImageVolume: auto
  # -- How long a stopping sandbox has to finish its commands and run its shutdown hooks. Keep it below `ingress.holdTimeoutSeconds`.
  terminationGracePeriodSeconds: 30

prePull:
  # -- Whether a DaemonSet pulls the sandbox image to each node before a sandbox needs it, and keeps it there. The DaemonSet uses the node selector, node affinity, tolerations and RuntimeClass that the chart sets for sandboxes. The image takes several gigabytes of disk, so `auto` turns this on only when `sandbox.pod` has a node selector or a required node affinity, and no pull Secrets of its own. `helm --wait` waits for the pulls.
  # @ {"type": ["boolean", "string"], "enum": [true, false, "auto"]}
  enabled: auto
  # -- More images to pull, in addition to the default sandbox image and the image of the fleet's template. They need no shell.
  # @ {"items": {"type": "string", "minLength": 1}}
  extraImages: []
  # -- The resource requests and limits of each of the DaemonSet's containers. It has one idle container for each image.
  resources:
    requests: {cpu: 1m, memory: 8Mi}
    limits: {memory: 128Mi}

networkPolicy:
  # -- Whether each sandbox gets a NetworkPolicy. Without one, a Sandbox's `network` rules have no effect.
  enabled: true
  # -- Whether a sandbox may have `egress: None`, `allow` or `deny` rules on a cluster that does not enforce NetworkPolicy. Such a sandbox can reach everything.
  acceptUnenforced: false
  # -- The address ranges that stay blocked for a sandbox with `egress: Internet`. Add your pod, Service and node ranges if these do not cover them. Their NAT64 forms under `64:ff9b::/96` are blocked too.
  # @ {"items": {"type": "string", "pattern": "^[0-9a-fA-F:.]+/[0-9]+$"}}
  privateRanges:
    - 10.0.0.0/8
    - 100.64.0.0/10
    - 168.63.129.16/32
    - 169.254.0.0/16
    - 172.16.0.0/12
    - 192.168.0.0/16
    - 198.18.0.0/15
    - fc00::/7
    - fe80::/10
  # -- The NetworkPolicy peers that sandboxes may reach for DNS. The name servers in the controller's own `/etc/resolv.conf` are added for you.
  dns:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}

admissionPolicy:
  # -- Whether to install the ValidatingAdmissionPolicies. They let a user refer to a Secret or ConfigMap only if the user may `get` it, and to a PersistentVolumeClaim only if the user may `update` it. They also refuse to delete a Sandbox until its workspace's `retain` setting has taken effect.
  enabled: true
rbac:
  # -- Whether Sandyard's resources are added to the standard `view`, `edit` and `admin` roles.
  aggregate: true

fleet:
  # -- Whether to run the fleet, which lets callers create sandboxes with an API key and no Kubernetes access. The ingress then serves `/mcp`, `/api/sandboxes` and the fleet page, and gets the RBAC permissions that they need.
  enabled: true
  # -- The namespace of the fleet's sandboxes. It must differ from the release's namespace.
  namespace: sandyard-fleet
  # -- Whether the chart creates the fleet's namespace. Uninstalling does not delete it.
  createNamespace: true
  # -- The name of your own Secret, in which each entry holds one team's API key. If this is empty, the controller generates the Secret `sandyard-fleet-key`.
  existingSecret: ""
  # -- The maximum number of sandboxes for each team, including sleeping and suspended ones.
  maxSandboxes: 100
  # -- The maximum sum of the CPU limits of a team's sandboxes, such as `64`. An empty value means no limit.
  # @ {"type": ["string", "number"]}
  maxCpu: ""
  # -- The maximum sum of the memory limits of a team's sandboxes, such as `256Gi`. An empty value means no limit.
  # @ {"type": ["string", "number"]}
  maxMemory: ""
  # -- The maximum number of snapshots for each team.
  maxSnapshots: 1000
  # -- Different limits for individual teams, such as `{research: {maxSandboxes: 500, maxMemory: 1Ti}}`.
  # @ {"additionalProperties": {"type": "object", "additionalProperties": false, "properties": {"maxSandboxes": {"type": "integer", "minimum": 0}, "maxCpu": {"type": ["string", "number"]}, "maxMemory": {"type": ["string", "number"]}, "maxSnapshots": {"type": "integer", "minimum": 0}}}}
  teams: {}
  allow:
    # -- The images that a caller may ask for, such as `registry.example.com/tasks/*`. A `*` matches any text.
    # @ {"items": {"type": "string", "pattern": "^[-A-Za-z0-9._:/@*]+$"}}
    images: []
    # -- The most CPU that a caller may ask for in one sandbox. A caller can always have as much as the template gives.
    # @ {"type": ["string", "number"]}
    cpu: ""
    # -- The most memory that a caller may ask for in one sandbox. A caller can always have as much as the template gives.
    # @ {"type": ["string", "number"]}
    memory: ""
    # -- Whether a caller may give a sandbox access to public addresses and hosts that its template blocks.
    internet: false
    # -- The hosts, such as `*.example.com`, that a caller may allow even though the template blocks them.
    # @ {"items": {"type": "string", "pattern": "^(\\*\\.)?[-a-z0-9_]+(\\.[-a-z0-9_]+)*$"}}
    hosts: []
    # -- The address ranges, including private ones, that a caller may allow or let a host name resolve to.
    # @ {"items": {"type": "string", "pattern": "^[0-9a-fA-F:.]+/[0-9]+$"}}
    cidrs: []
  # -- The spec of the SandboxTemplate `fleet`, from which the fleet's sandboxes start by default. If their files cannot be saved, these sandboxes never sleep.
  # @ {"like": "SandboxTemplate"}
  template:
    warm: 2
    maxWarm: 10
    preferRoot: true
    idleTimeout: 15m
    deleteAfterIdle: 7d
  e2b:
    # -- Whether a caller of the E2B-compatible API may set `allowPublicTraffic`, which opens a sandbox's ports to anyone without a key.
    allowPublicTraffic: false
    # -- The spec of the SandboxTemplate `base`, which is the default of E2B's SDK. `Template.build` also starts from it.
    # @ {"like": "SandboxTemplate"}
    base:
      warm: 1
      preferRoot: true
    # -- The spec of the SandboxTemplate `code-interpreter-v1`, which E2B's code interpreter SDK uses.
    # @ {"like": "SandboxTemplate"}
    codeInterpreter:
      warm: 0
      preferRoot: true
      prestart: [python]
    desktop:
      # -- Whether to create the SandboxTemplate `desktop`, which E2B's desktop SDK uses. Its image is built separately.
      enabled: false
      # -- The spec of the SandboxTemplate `desktop`.
      # @ {"like": "SandboxTemplate"}
      template:
        warm: 0
        preferRoot: true

controller:
  # -- The number of controller pods. One is the leader, and the others stand by.
  replicas: 2
  # -- The resource requests and limits of each controller pod.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # -- The node selector of the controller pods.
  nodeSelector: {}
  # -- The tolerations of the controller pods.
  tolerations: []
  # -- The affinity rules of the controller pods.
  affinity: {}
  # -- The PriorityClass of the controller pods.
  priorityClassName: ""
  # -- More labels for the controller pods.
  podLabels: {}
  # -- More annotations for the controller pods.
  podAnnotations: {}

ingress:
  # -- The number of ingress pods. All of them serve requests.
  replicas: 2
  # -- The resource requests and limits of each ingress pod.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  # -- The node selector of the ingress pods.
  nodeSelector: {}
  # -- The tolerations of the ingress pods.
  tolerations: []
  # -- The affinity rules of the ingress pods.
  affinity: {}
  # -- The PriorityClass of the ingress pods.
  priorityClassName: ""
  # -- More labels for the ingress pods.
  podLabels: {}
  # -- More annotations for the ingress pods.
  podAnnotations: {}
  # -- The addresses or ranges of the proxies whose `X-Forwarded-*` headers the ingress trusts.
  # @ {"items": {"type": "string"}}
  trustedProxies: []
  # -- How long the ingress holds a request while its sandbox starts or wakes.
  holdTimeoutSeconds: 50
  # -- How long a stopping ingress pod still accepts new connections. An AWS load balancer with IP targets needs about 30 seconds.
  handoverDelaySeconds: 5
  # -- How long a stopping ingress pod waits for requests in progress to finish.
  drainTimeoutSeconds: 600
  # -- The maximum number of client connections for each replica.
  maxConnections: 8192
  # -- The maximum number of requests and WebSockets that each replica has open to one sandbox.
  maxConnectionsPerSandbox: 256
  # -- The maximum number of requests that each replica holds while their sandboxes start or wake.
  maxHeldRequests: 1024
  # -- Whether the ingress logs one line for each request.
  auditLog: true
  tls:
    # -- The name of a TLS Secret with which the ingress also serves HTTPS. The ingress reloads the certificate when it changes.
    secretName: ""
  service:
    # -- The type of the Service `sandyard-ingress`.
    # @ {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}
    type: ClusterIP
    # -- The Service's HTTP port.
    port: 80
    # -- The Service's HTTPS port, which exists when `ingress.tls.secretName` is set.
    httpsPort: 443
    # -- The node port for HTTP. With 0, Kubernetes chooses one.
    nodePort: 0
    # -- The Service's annotations.
    annotations: {}

store:
  # -- Whether to run the store, which saves sandboxes' files. Without it there are no snapshots, and only the files in a workspace outlast a pod.
  enabled: true
  # -- A bucket to use instead of a volume: `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or `az://CONTAINER/PREFIX`.
  # @ {"pattern": "^((s3|gs|az)://[^/?#@]+(/[^?#]*)?)?$"}
  url: ""
  # -- Environment variables with the bucket's settings, such as `AWS_REGION` and `AWS_ENDPOINT`.
  # @ {"additionalProperties": {"type": ["string", "boolean", "integer"]}}
  env: {}
  # -- The name of your own Secret with the bucket's credentials. Each entry, such as `AWS_SECRET_ACCESS_KEY`, becomes an environment variable.
  existingSecret: ""
  # -- The name of your own ConfigMap with more CA certificates in PEM format, for a bucket whose certificate comes from a private CA.
  caConfigMap: ""
  # -- Annotations for the store's service account, such as those of your cloud's workload identity.
  serviceAccountAnnotations: {}
  # -- Where the saved files were before you changed `store.url`: either `volume` or the earlier URL. The store copies them once. Set `none` to change the URL and leave the files behind.
  # @ {"pattern": "^(volume|none|(s3|gs|az)://[^/?#@]+(/[^?#]*)?)?$"}
  moveFrom: ""
  volume:
    # -- The size of the store's volume. You can raise it later if the StorageClass allows expansion.
    # @ {"pattern": "^[1-9][0-9]*(k|[MGTP]|[KMGTP]i)$"}
    size: 50Gi
    # -- The volume's StorageClass. If this is empty, the cluster's default class is used. If the cluster has no default, the chart leaves the store out.
    storageClassName: ""
    # -- The name of your own PersistentVolumeClaim, to use instead of one that the chart creates. Set `store.volume.size` to its size.
    existingClaim: ""
  # -- The maximum size of one sandbox's saved files, after compression.
  # @ {"pattern": "^[1-9][0-9]*(k|[MGTP]|[KMGTP]i)$"}
  maxSandboxSize: 20Gi
  # -- The maximum size of all saved files and snapshots of one fleet team, or of one namespace outside the fleet. The default is 80% of the volume, or 1Ti in a bucket.
  # @ {"pattern": "^([1-9][0-9]*(k|[MGTP]|[KMGTP]i))?$"}
  maxTeamSize: ""
  # -- How long the store keeps the files of a deleted Sandbox or snapshot. Restoring the resource from a backup within this time brings its files back.
  # @ {"minimum": 5}
  keepDeletedSeconds: 600
  # -- How often the store looks for files that nothing refers to, in order to delete them.
  # @ {"minimum": 1}
  collectEverySeconds: 300
  # -- The number of store pods with a bucket. With a volume there is always one.
  replicas: 2
  # -- The resource requests and limits of each store pod.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  # -- The node selector of the store pods.
  nodeSelector: {}
  # -- The tolerations of the store pods.
  tolerations: []
  # -- The affinity rules of the store pods.
  affinity: {}
  # -- The PriorityClass of the store pods.
  priorityClassName: ""
  # -- More labels for the store pods.
  podLabels: {}
  # -- More annotations for the store pods.
  podAnnotations: {}

egress:
  # -- Whether to run the egress gateway, which network rules with a `host` need. The gateway can read Secrets in the watched namespaces.
  enabled: true
  # -- The number of gateway pods. All of them serve connections.
  replicas: 2
  # -- The resource requests and limits of each gateway pod.
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 1Gi}
  # -- The node selector of the gateway pods.
  nodeSelector: {}
  # -- The tolerations of the gateway pods.
  tolerations: []
  # -- The affinity rules of the gateway pods.
  affinity: {}
  # -- The PriorityClass of the gateway pods.
  priorityClassName: ""
  # -- More labels for the gateway pods.
  podLabels: {}
  # -- More annotations for the gateway pods.
  podAnnotations: {}
  # -- How long a stopping gateway pod waits for open connections to close.
  drainTimeoutSeconds: 600
  # -- The maximum number of connections from all sandboxes for each replica.
  maxConnections: 8192
  # -- The maximum number of connections from one sandbox for each replica.
  maxConnectionsPerSandbox: 256
  upstream:
    # -- An HTTP proxy, such as `http://proxy.corp.example:3128`. The gateway uses it for every host whose rule has no `cidr`.
    # @ {"pattern": "^(http://[^/?#@]+/?)?$"}
    proxy: ""
    # -- The name of a Secret that holds the proxy's `username` and `password`.
    proxySecret: ""
    # -- The domains that the gateway reaches without the proxy. Each entry includes its subdomains.
    # @ {"items": {"type": "string"}}
    noProxy: []
    # -- The name of a ConfigMap in the release's namespace with CA certificates in PEM format. The gateway trusts them, and so do sandboxes that have host rules.
    caConfigMap: ""

expose:
  ingress:
    # -- Whether to create a Kubernetes Ingress for the host of `publicUrl` and for `*.<domain>`.
    enabled: false
    # -- The Ingress's class.
    className: ""
    # -- Annotations for the Ingress. They are added to the chart's own, which lift ingress-nginx's limits on body size and response time.
    annotations: {}
    # -- The name of a TLS Secret whose certificate covers both hosts.
    tlsSecretName: ""
  httpRoute:
    # -- Whether to create a Gateway API HTTPRoute for the host of `publicUrl` and for `*.<domain>`.
    enabled: false
    # -- The Gateways that the HTTPRoute attaches to.
    parentRefs: []
    # -- Whether the HTTPRoute turns off the Gateway's request timeout. Set it to `false` on GKE, whose Gateway rejects that field.
    disableTimeout: true

monitoring:
  # -- Whether to create a ServiceMonitor for the Prometheus Operator.
  serviceMonitor: false
  # -- Whether to create a PrometheusRule with the alerts in the chart's `files/alerts.yaml`.
  alerts: false
  # -- Whether to create a ConfigMap with the Grafana dashboard in the chart's `files/dashboard.json`. It has the label that Grafana's sidecar looks for.
  dashboard: false
  # -- Labels for the ServiceMonitor, the PrometheusRule and the dashboard's ConfigMap.
  labels: {}

tracing:
  # -- The base URL of an OpenTelemetry collector that accepts OTLP over HTTP, such as `http://jaeger.observability:4318`. The ingress sends traces there. If this is empty, tracing is off.
  # @ {"pattern": "^(https?://.+)?$"}
  endpoint: ""
  # -- The share of requests to trace, from 0 to 1. A request that is already part of a trace follows its caller's decision.
  # @ {"type": "number", "maximum": 1}
  sampleRatio: 1
  # -- The name of a Secret with HTTP headers for the collector. Its key `headers` holds `name=value` pairs, separated by commas.
  headersSecret: ""
  # -- Other standard `OTEL_*` environment variables for the ingress, such as `OTEL_RESOURCE_ATTRIBUTES`.
  # @ {"propertyNames": {"pattern": "^OTEL_"}, "additionalProperties": {"type": ["string", "boolean", "number"]}}
  env: {}
