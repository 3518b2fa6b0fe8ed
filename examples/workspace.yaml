# A sandbox that sleeps when unused, with its home directory on a volume. The next request wakes it.
apiVersion: sandyard.dev/v1alpha1
kind: Sandbox
metadata:
  name: notebook
spec:
  workspace: {size: 5Gi}
  idleTimeout: 15m
  deleteAfterIdle: 7d
