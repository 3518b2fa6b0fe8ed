# Generated from the types in crds/src by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxtemplates.sandyard.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: sandyard.dev
  names:
    categories:
    - sandyard
    kind: SandboxTemplate
    plural: sandboxtemplates
    shortNames:
    - sbt
    singular: sandboxtemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.warm
      name: Warm
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.image
      name: Image
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Shared settings for Sandboxes, with an optional pool of pods that are started
          in advance.
        properties:
          spec:
            description: >-
              The defaults for Sandboxes that name this template, and the size of its warm
              pool.
            properties:
              agentPort:
                description: "The port on which the agent listens inside the pod: 8080, or 49983 to leave 8080 free for your own servers. The default is 8080, but 49983 if the sandbox has root and its image is not built on Sandyard's."
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: must be 8080 or 49983
                  rule: self in [8080, 49983]
              allowRoot:
                description: >-
                  Runs the image as Docker would, with its own user, home and working directory,
                  and lets API calls run as root. The chart value `sandbox.allowRoot` must permit
                  it.
                type: boolean
              deleteAfterIdle:
                description: >-
                  The sandbox is deleted after this long with no activity, whether it is awake or
                  asleep.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 1h30m or 7d, or the word never
                  rule: >-
                    self == 'never' || (self.matches('^([0-9]{1,10}[dhms])+$') &&
                    self.matches('[1-9]'))
              env:
                description: >-
                  Environment variables for every sandbox of this template. Anyone who can use
                  the template can read them.
                items:
                  description: An environment variable for the processes in the sandbox.
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 253
                      minLength: 1
                      pattern: ^[ -<>-~]+$
                      type: string
                    value:
                      description: The variable's value. References such as `$(NAME)` are not expanded.
                      type: string
                    valueFrom:
                      description: >-
                        Reads the value from a Secret or a ConfigMap. A change there applies to new
                        processes at once.
                      properties:
                        configMapKeyRef:
                          description: A key of a ConfigMap in the same namespace.
                          properties:
                            key:
                              description: The key that holds the value.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: The name of the Secret or ConfigMap.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: >-
                                If true, a missing object or key is not an error, and the variable or header is
                                left out.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        secretKeyRef:
                          description: A key of a Secret in the same namespace.
                          properties:
                            key:
                              description: The key that holds the value.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: The name of the Secret or ConfigMap.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            optional:
                              description: >-
                                If true, a missing object or key is not an error, and the variable or header is
                                left out.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of secretKeyRef and configMapKeyRef
                        rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set value or valueFrom, not both
                    rule: "!(has(self.value) && has(self.valueFrom))"
                maxItems: 256
                type: array
              idleTimeout:
                description: >-
                  The sandbox sleeps after this long with no activity, and the next request wakes
                  it. Write a duration of at least `5s`, such as `90s`, `1h30m` or `7d`. Set it to
                  `never` to turn off a timeout that the template sets.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 1h30m or 7d, or the word never
                  rule: >-
                    self == 'never' || (self.matches('^([0-9]{1,10}[dhms])+$') &&
                    self.matches('[1-9]'))
              image:
                description: >-
                  The container image. Any Linux image works, because Sandyard adds its agent at
                  start if the image lacks it. The default is the chart's sandbox image.
                maxLength: 512
                pattern: ^\S+$
                type: string
              keepFiles:
                description: >-
                  Whether Sandyard saves the sandbox's whole file system and restores it in each
                  new pod. The default is true.
                type: boolean
              maxWarm:
                description: >-
                  Lets the pool grow with demand, up to this many pods. It shrinks back to `warm`
                  a minute after demand falls.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              network:
                description: "The destinations that the sandbox may connect to. A change applies at once. With `egress: None` or `allow`, the sandbox starts only if the cluster enforces NetworkPolicy."
                properties:
                  allow:
                    description: Destinations to allow in addition to `egress`.
                    items:
                      properties:
                        cidr:
                          description: >-
                            A range such as `10.0.5.0/24`, or one address. Some network plugins cannot
                            match pods by address, so use `namespace` or `podLabels` for those. Together with
                            `host`, it does not open the range, but says which addresses that name may resolve
                            to.
                          maxLength: 43
                          type: string
                          x-kubernetes-validations:
                          - message: must be a range such as 10.0.5.0/24, or an address
                            rule: isCIDR(self) || isIP(self)
                        headers:
                          description: >-
                            Headers that the egress gateway adds to each HTTP request to `host`. They are
                            sent only over verified TLS, or also over plain HTTP if `cidr` is set.
                          items:
                            description: >-
                              An HTTP header that the egress gateway adds after a request has left the
                              sandbox.
                            properties:
                              name:
                                description: >-
                                  The header's name, such as `Authorization`. It replaces any header of that name
                                  that the sandbox sent.
                                maxLength: 64
                                minLength: 1
                                pattern: ^[-!#$%&'*+.^_`|~0-9A-Za-z]+$
                                type: string
                                x-kubernetes-validations:
                                - message: is set by HTTP itself, and cannot be added
                                  rule: "!(self.lowerAscii() in ['host', 'connection', 'content-length', 'transfer-encoding', 'te', 'trailer', 'upgrade', 'keep-alive', 'proxy-connection'])"
                              prefix:
                                description: Text to put before the value, such as `"Bearer "`.
                                maxLength: 256
                                pattern: ^[ -~]*$
                                type: string
                              username:
                                description: >-
                                  Sends the value as this user's password in HTTP Basic authentication, as git
                                  needs.
                                maxLength: 256
                                pattern: ^[ -9;-~]*$
                                type: string
                              value:
                                description: A literal value. Use `valueFrom` for anything secret.
                                maxLength: 4096
                                pattern: ^[ -~]*$
                                type: string
                              valueFrom:
                                description: >-
                                  Reads the value from a Secret. The value never enters the sandbox, and a change
                                  to the Secret applies at once.
                                properties:
                                  secretKeyRef:
                                    description: A key of a Secret in the same namespace.
                                    properties:
                                      key:
                                        description: The key that holds the value.
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      name:
                                        description: The name of the Secret or ConfigMap.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                        type: string
                                      optional:
                                        description: >-
                                          If true, a missing object or key is not an error, and the variable or header is
                                          left out.
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            required:
                            - name
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value and valueFrom
                              rule: has(self.value) != has(self.valueFrom)
                            - message: set prefix or username, not both
                              rule: "!(has(self.prefix) && has(self.username))"
                          maxItems: 16
                          type: array
                        host:
                          description: >-
                            A host name such as `api.example.com`, or `*.example.com` for all of its
                            subdomains.
                          maxLength: 256
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be a name such as api.example.com, with no scheme or path; put a range in
                              cidr
                            rule: "!self.contains('/')"
                          - message: "must be a name such as api.example.com; for an address, write {cidr: 203.0.113.7}"
                            rule: "!self.matches(r'^([^/]*\\.)?([0-9]+|0[xX][0-9a-fA-F]*)\\.?$|^[^/]*:[^/]*:[^/]*$')"
                          - message: "must have no port; write {host: api.example.com, ports: [8443]}"
                            rule: self.contains('/') || !self.matches('^[^:]*:[0-9]*$')
                          - message: "must be a name such as api.example.com or *.example.com; for all hosts, set egress: Internet"
                            rule: >-
                              self.matches(r'^(\*\.)?([-\w[:^ascii:]]{1,63}\.)*[-\w[:^ascii:]]{1,63}\.?$') ||
                              self.matches('/|^[^:]*:[0-9]*$')
                        namespace:
                          description: >-
                            Allows the pods in this namespace. If only `podLabels` is set, it defaults to
                            the sandbox's namespace.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        podLabels:
                          additionalProperties:
                            type: string
                          description: Allows only the pods that have all of these labels.
                          maxProperties: 32
                          minProperties: 1
                          type: object
                        ports:
                          description: >-
                            The TCP and UDP ports to allow; all by default. For a Service, give the ports
                            of its pods. With `host`, only TCP is allowed, and the default is 80 and 443.
                          items:
                            format: int32
                            maximum: 65535
                            minimum: 1
                            type: integer
                          maxItems: 128
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: needs either cidr, or namespace or podLabels; or host, with or without cidr
                        rule: >-
                          (has(self.host) || has(self.cidr)) != (has(self.__namespace__) ||
                          has(self.podLabels))
                      - message: headers need a host
                        rule: has(self.host) || !has(self.headers)
                    maxItems: 128
                    type: array
                  deny:
                    description: >-
                      Public ranges or addresses to block when `egress` is `Internet`. A rule in
                      `allow` takes precedence.
                    items:
                      maxLength: 43
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-validations:
                    - message: each must be a range such as 203.0.113.0/24, or an address
                      rule: self.all(range, isCIDR(range) || isIP(range))
                  egress:
                    description: >-
                      What is open besides `allow`. `Internet`, the default, allows DNS and public
                      addresses, and blocks private and link-local ranges. `None` blocks everything.
                    enum:
                    - Internet
                    - None
                    type: string
                type: object
              pod:
                description: Scheduling, labels, annotations and extra volumes for the pod.
                properties:
                  affinity:
                    description: The pod's scheduling constraints.
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and
                              subtracting "weight" from the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the pod. None may start with `sandyard.dev/`.
                    type: object
                  chownVolumes:
                    description: >-
                      Lets the kubelet make every file on your own PersistentVolumeClaims writable by
                      the sandbox's group, which a new, empty claim needs. By default the files keep
                      their owners and modes.
                    type: boolean
                  imagePullPolicy:
                    description: When to pull the image.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  imagePullSecrets:
                    description: Secrets with which to pull the image.
                    items:
                      description: >-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 32
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the pod. None may start with `sandyard.dev/`.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the pod's node must have.
                    type: object
                  priorityClassName:
                    description: The pod's PriorityClass. Names that start with `system-` are not allowed.
                    type: string
                  serviceAccountName:
                    description: >-
                      A ServiceAccount whose token is mounted in the sandbox. The chart value
                      `sandbox.allowedServiceAccounts` must list it. By default no token is mounted.
                    type: string
                  tolerations:
                    description: Node taints that the pod tolerates.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                  volumeMounts:
                    description: Where to mount the extra volumes.
                    items:
                      description: VolumeMount describes a mounting of a Volume within a container.
                      properties:
                        mountPath:
                          description: >-
                            Path within the container at which the volume should be mounted. Must not
                            contain ':'.
                          type: string
                        mountPropagation:
                          description: >-
                            mountPropagation determines how mounts are propagated from the host to
                            container and the other way around. When not set, MountPropagationNone is used. This
                            field is beta in 1.10. When RecursiveReadOnly is set to IfPossible or to Enabled,
                            MountPropagation must be None or unspecified (which defaults to None).
                          type: string
                        name:
                          description: This must match the Name of a Volume.
                          type: string
                        readOnly:
                          description: >-
                            Mounted read-only if true, read-write otherwise (false or unspecified).
                            Defaults to false.
                          type: boolean
                        recursiveReadOnly:
                          description: >-
                            RecursiveReadOnly specifies whether read-only mounts should be handled
                            recursively. If ReadOnly is false, this field has no meaning and must be unspecified. If
                            ReadOnly is true, and this field is set to Disabled, the mount is not made
                            recursively read-only. If this field is set to IfPossible, the mount is made
                            recursively read-only, if it is supported by the container runtime. If this field is set to
                            Enabled, the mount is made recursively read-only if it is supported by the
                            container runtime, otherwise the pod will not be started and an error will be
                            generated to indicate the reason. If this field is set to IfPossible or Enabled,
                            MountPropagation must be set to None (or be unspecified, which defaults to None). If this
                            field is not specified, it is treated as an equivalent of Disabled.
                          type: string
                        subPath:
                          description: >-
                            Path within the volume from which the container's volume should be mounted.
                            Defaults to "" (volume's root).
                          type: string
                        subPathExpr:
                          description: >-
                            Expanded path within the volume from which the container's volume should be
                            mounted. Behaves similarly to SubPath but environment variable references
                            $(VAR_NAME) are expanded using the container's environment. Defaults to "" (volume's root).
                            SubPathExpr and SubPath are mutually exclusive.
                          type: string
                      required:
                      - mountPath
                      - name
                      type: object
                    maxItems: 64
                    type: array
                  volumes:
                    description: Extra volumes. Names that start with `sandyard-` are reserved.
                    items:
                      description: A volume. Only the types that give no access to the node are supported.
                      properties:
                        configMap:
                          description: Mounts the keys of a ConfigMap as files.
                          properties:
                            defaultMode:
                              description: "defaultMode is optional: mode bits used to set permissions on created files by default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. Defaults to 0644. Directories within the path are not affected by this setting. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                              format: int32
                              type: integer
                            items:
                              description: >-
                                items if unspecified, each key-value pair in the Data field of the referenced
                                ConfigMap will be projected into the volume as a file whose name is the key and
                                content is the value. If specified, the listed keys will be projected into the
                                specified paths, and unlisted keys will not be present. If a key is specified which
                                is not present in the ConfigMap, the volume setup will error unless it is marked
                                optional. Paths must be relative and may not contain the '..' path or start with
                                '..'.
                              items:
                                description: Maps a string key to a path within a volume.
                                properties:
                                  key:
                                    description: key is the key to project.
                                    type: string
                                  mode:
                                    description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                    format: int32
                                    type: integer
                                  path:
                                    description: >-
                                      path is the relative path of the file to map the key to. May not be an absolute
                                      path. May not contain the path element '..'. May not start with the string '..'.
                                    type: string
                                required:
                                - key
                                - path
                                type: object
                              type: array
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: optional specify whether the ConfigMap or its keys must be defined
                              type: boolean
                          required:
                          - name
                          type: object
                        emptyDir:
                          description: Scratch space that is deleted with the pod.
                          properties:
                            medium:
                              description: "`Memory` for a tmpfs. The default is the node's disk."
                              type: string
                            sizeLimit:
                              description: The most that the volume may hold.
                              maxItems: 0
                              maxLength: 24
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              minimum: 0
                              not:
                                enum:
                                - true
                                - false
                              pattern: ^[0-9]*\.?[0-9]+([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        image:
                          description: Mounts the files of an image read-only, if the cluster supports image volumes.
                          properties:
                            pullPolicy:
                              description: "Policy for pulling OCI objects. Possible values are: Always: the kubelet always attempts to pull the reference. Container creation will fail If the pull fails. Never: the kubelet never pulls the reference and only uses a local image or artifact. Container creation will fail if the reference isn't present. IfNotPresent: the kubelet pulls if the reference isn't already present on disk. Container creation will fail if the reference isn't present and the pull fails. Defaults to Always if :latest tag is specified, or IfNotPresent otherwise."
                              type: string
                            reference:
                              description: "Required: Image or artifact reference to be used. Behaves in the same way as pod.spec.containers[*].image. Pull secrets will be assembled in the same way as for the container image by looking up node credentials, SA image pull secrets, and pod spec image pull secrets. More info: https://kubernetes.io/docs/concepts/containers/images This field is optional to allow higher level config management to default or override container images in workload controllers like Deployments and StatefulSets."
                              type: string
                          type: object
                        name:
                          description: The name that `volumeMounts` uses.
                          type: string
                        persistentVolumeClaim:
                          description: A PersistentVolumeClaim in the same namespace.
                          properties:
                            claimName:
                              description: "claimName is the name of a PersistentVolumeClaim in the same namespace as the pod using this volume. More info: https://kubernetes.io/docs/concepts/storage/persistent-volumes#persistentvolumeclaims"
                              type: string
                            readOnly:
                              description: readOnly Will force the ReadOnly setting in VolumeMounts. Default false.
                              type: boolean
                          required:
                          - claimName
                          type: object
                        secret:
                          description: Mounts the keys of a Secret as files.
                          properties:
                            defaultMode:
                              description: "defaultMode is Optional: mode bits used to set permissions on created files by default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. Defaults to 0644. Directories within the path are not affected by this setting. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                              format: int32
                              type: integer
                            items:
                              description: >-
                                items If unspecified, each key-value pair in the Data field of the referenced
                                Secret will be projected into the volume as a file whose name is the key and
                                content is the value. If specified, the listed keys will be projected into the
                                specified paths, and unlisted keys will not be present. If a key is specified which is
                                not present in the Secret, the volume setup will error unless it is marked
                                optional. Paths must be relative and may not contain the '..' path or start with '..'.
                              items:
                                description: Maps a string key to a path within a volume.
                                properties:
                                  key:
                                    description: key is the key to project.
                                    type: string
                                  mode:
                                    description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                    format: int32
                                    type: integer
                                  path:
                                    description: >-
                                      path is the relative path of the file to map the key to. May not be an absolute
                                      path. May not contain the path element '..'. May not start with the string '..'.
                                    type: string
                                required:
                                - key
                                - path
                                type: object
                              type: array
                            optional:
                              description: optional field specify whether the Secret or its keys must be defined
                              type: boolean
                            secretName:
                              description: "secretName is the name of the secret in the pod's namespace to use. More info: https://kubernetes.io/docs/concepts/storage/volumes#secret"
                              type: string
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          needs exactly one of configMap, secret, emptyDir, persistentVolumeClaim and
                          image; hostPath and other kinds are not allowed
                        rule: "[has(self.configMap), has(self.secret), has(self.emptyDir), has(self.persistentVolumeClaim), has(self.image)].exists_one(set, set)"
                    maxItems: 32
                    type: array
                type: object
              preferRoot:
                description: >-
                  Turns `allowRoot` on if the cluster can provide root when the sandbox first
                  starts, and otherwise starts without root. It has no effect if `allowRoot` is set.
                type: boolean
              prestart:
                description: >-
                  The built-in programs to start together with the pod, such as `browser` or
                  `python`. The others start on first use.
                items:
                  enum:
                  - python
                  - desktop
                  - browser
                  - vscode
                  - jupyter
                  type: string
                maxItems: 16
                type: array
              resources:
                description: >-
                  Requests and limits for CPU, memory and other resources, as in a Pod. Amounts
                  that you leave out come from the chart. A change to CPU or memory needs no restart
                  if the cluster can resize pods in place.
                properties:
                  limits:
                    additionalProperties:
                      maxItems: 0
                      maxLength: 24
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      minimum: 0
                      not:
                        enum:
                        - true
                        - false
                      pattern: ^[0-9]*\.?[0-9]+([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: "The most that the sandbox may use, such as `cpu: 0.5` and `memory: 2Gi`."
                    type: object
                  requests:
                    additionalProperties:
                      maxItems: 0
                      maxLength: 24
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      minimum: 0
                      not:
                        enum:
                        - true
                        - false
                      pattern: ^[0-9]*\.?[0-9]+([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: The amounts that the scheduler reserves for the sandbox.
                    type: object
                type: object
              runtimeClassName:
                description: The RuntimeClass of the pod, such as one for gVisor or Kata.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              setup:
                description: >-
                  Shell commands that run once, in order, to prepare the template. Sandboxes and
                  warm pods start with the resulting files.
                items:
                  maxLength: 16384
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
              snapshot:
                description: >-
                  The name of a SandboxSnapshot in the same namespace. The sandbox starts with
                  that snapshot's files and image. Changing this on a Sandbox that has started
                  replaces all of its files.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              startCommand:
                description: >-
                  A shell command that runs in the background after every start and wake. It
                  replaces the image's entry point. If it fails, the `Started` condition says why.
                maxLength: 100000
                minLength: 1
                type: string
              ttl:
                description: >-
                  The sandbox is deleted this long after its creation. Increase it to extend the
                  sandbox's life.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 1h30m or 7d, or the word never
                  rule: >-
                    self == 'never' || (self.matches('^([0-9]{1,10}[dhms])+$') &&
                    self.matches('[1-9]'))
              warm:
                default: 0
                description: How many pods to keep running in advance, so that new sandboxes start at once.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              workspace:
                description: >-
                  Puts the home directory on a PersistentVolume, so that even its newest files
                  survive the loss of a node.
                properties:
                  existingClaim:
                    description: >-
                      The name of your own PersistentVolumeClaim, to use as the workspace. Sandyard
                      keeps the owners and modes of its files, and never deletes it. A template cannot
                      set this.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  retain:
                    description: >-
                      Keeps the volume when the Sandbox is deleted. To use it again, give the name in
                      `status.workspaceClaim` as another Sandbox's `existingClaim`.
                    type: boolean
                  size:
                    description: >-
                      The size of the volume. The default comes from the chart. You can increase it
                      later, but not reduce it.
                    maxLength: 24
                    minimum: 1
                    pattern: ^[0-9]*\.?[0-9]+([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: a workspace cannot shrink
                      rule: "!isQuantity(string(self)) || !quantity(string(self)).isLessThan(quantity(string(oldSelf)))"
                  storageClassName:
                    description: The StorageClass of a new volume. The default is the cluster's.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set existingClaim, or size and storageClassName, not both
                  rule: "!has(self.existingClaim) || !(has(self.size) || has(self.storageClassName))"
            type: object
            default: {}
            x-kubernetes-validations:
            - rule: "!(has(self.idleTimeout) && self.idleTimeout != 'never' && has(self.keepFiles) && !self.keepFiles && !has(self.workspace))"
              message: >-
                needs a workspace when keepFiles is false, or sleeping would lose the sandbox's
                files
              fieldPath: .idleTimeout
            - rule: "!has(self.workspace) || !has(self.workspace.existingClaim)"
              message: is not for templates, since each sandbox needs a volume of its own
              fieldPath: .workspace.existingClaim
            - rule: "!has(self.idleTimeout) || !self.idleTimeout.matches('^(0+[dhm])*0*[1-4]s$')"
              message: must be at least 5s
              fieldPath: .idleTimeout
          status:
            description: The state of the warm pool.
            properties:
              conditions:
                description: "`Ready` is true when at least `spec.warm` pods are ready and `setup` has succeeded. Otherwise its reason says why not. `FilesKept` and `Isolated` mean the same as in a Sandbox's status."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              ready:
                default: 0
                description: The number of warm pods that a Sandbox can use now.
                format: int32
                type: integer
              replicas:
                default: 0
                description: The number of pods in the warm pool.
                format: int32
                type: integer
              selector:
                description: The label selector of the pool's pods, for autoscalers.
                type: string
              setupFailure:
                description: The latest run of `setup`, if it failed.
                properties:
                  message:
                    description: The step that failed, and the end of its output.
                    type: string
                  retryAt:
                    description: When the commands will run again, unless the template is edited first.
                    format: date-time
                    type: string
                  sandbox:
                    description: The Sandbox that ran the commands. Its name changes when the commands do.
                    type: string
                required:
                - message
                - retryAt
                - sandbox
                type: object
              snapshot:
                description: The SandboxSnapshot that holds the result of the latest successful `setup`.
                type: string
              warmPods:
                description: Some of the ready pods, which the fleet can reserve as it creates a Sandbox.
                items:
                  properties:
                    agentPort:
                      description: The agent's port at that address, unless it is 8080.
                      format: int32
                      type: integer
                    name:
                      description: The pod's name.
                      type: string
                    podIP:
                      description: The pod's address.
                      type: string
                  required:
                  - name
                  - podIP
                  type: object
                type: array
            type: object
        title: SandboxTemplate
        type: object
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
          message: "metadata.name must be a DNS label: at most 63 lower-case letters, digits and hyphens"
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.warm
        statusReplicasPath: .status.replicas
      status: {}
