# A pool of pods whose Python kernel is already running. from-pool.yaml takes one.
apiVersion: sandyard.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: python
spec:
  warm: 2
  prestart: [python]
  resources:
    limits: {cpu: 1, memory: 1Gi}
  ttl: 8h
