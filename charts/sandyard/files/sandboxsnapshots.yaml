# Generated from the types in crds/src by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxsnapshots.sandyard.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: sandyard.dev
  names:
    categories:
    - sandyard
    kind: SandboxSnapshot
    plural: sandboxsnapshots
    shortNames:
    - sbs
    singular: sandboxsnapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.sandbox
      name: Sandbox
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.image
      name: Image
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A sandbox's files at one moment. It never changes, and outlives the sandbox.
        properties:
          spec:
            description: Which sandbox to take a snapshot of, and how long to keep it.
            properties:
              sandbox:
                description: >-
                  The name of the Sandbox to take a snapshot of, in the same namespace. It may be
                  running, asleep, suspended or paused.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed; create another snapshot
                  rule: self == oldSelf
              ttl:
                description: >-
                  The snapshot is deleted this long after its creation, such as `7d`. By default
                  it is kept.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 1h30m or 7d, or the word never
                  rule: >-
                    self == 'never' || (self.matches('^([0-9]{1,10}[dhms])+$') &&
                    self.matches('[1-9]'))
            required:
            - sandbox
            type: object
          status:
            description: The observed state of the snapshot.
            properties:
              base:
                description: >-
                  The id of the template's snapshot that these files derive from. A warm pod that
                  has restored that snapshot can be used for them.
                type: string
              conditions:
                description: "`Ready` is true once a sandbox can start from the snapshot. Otherwise its reason says why not."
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
              expiresAt:
                description: When the snapshot will be deleted, if it has a `ttl`.
                format: date-time
                type: string
              id:
                description: The id of the snapshot's files in the store.
                type: string
              image:
                description: >-
                  The image on top of which the files were saved. It includes the digest if the
                  image can be pulled by digest.
                type: string
              imageId:
                description: That image's digest.
                type: string
              root:
                description: Whether the files were saved by a sandbox that had root.
                type: boolean
              sandboxUid:
                description: The UID of the Sandbox that the snapshot was taken from.
                type: string
              size:
                description: >-
                  The snapshot's size in the store, rounded up, such as `12Mi`. Snapshots share
                  unchanged data, so together they may use less.
                type: string
              sizeBytes:
                description: The snapshot's size in bytes.
                format: int64
                type: integer
              takenAt:
                description: When the snapshot was taken.
                format: date-time
                type: string
              team:
                description: >-
                  The fleet team of that Sandbox. Only this team's sandboxes can start from the
                  snapshot.
                type: string
            type: object
        required:
        - spec
        title: SandboxSnapshot
        type: object
    selectableFields:
    - jsonPath: .spec.sandbox
    served: true
    storage: true
    subresources:
      status: {}
