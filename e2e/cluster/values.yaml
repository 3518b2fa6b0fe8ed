# The chart's values for `make up` and the tests. Images and addresses are added by e2e/bin/up.
sandbox:
  resources:
    # One small machine has to hold many sandboxes.
    requests: {cpu: 10m, memory: 32Mi}
  allowRoot: true
  # The feature gate is on, and the second node stands in for containerd 2.1.
  agentImageVolume: true
  allowedServiceAccounts: [sandbox-reader]
fleet:
  # A pool that grew with each test's burst would take the small machine from the other tests.
  template: {maxWarm: 2}
  allow: {images: ["*"], cpu: "4", memory: 8Gi, cidrs: [10.0.0.0/8]}
  e2b: {allowPublicTraffic: true}
store: {keepDeletedSeconds: 60, collectEverySeconds: 20}
egress: {upstream: {caConfigMap: test-authorities}}
