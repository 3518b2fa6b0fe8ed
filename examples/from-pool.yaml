# A sandbox that takes a pod of pool.yaml. If none is ready yet, it starts cold.
apiVersion: sandyard.dev/v1alpha1
kind: Sandbox
metadata:
  name: analyst
spec:
  template: python
  env:
    - name: TASK
      value: quarterly-report
