{{- /* Neither role can write status, which the controller and the ingress trust. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "get, list, watch, create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandyard:{{ $.Release.Namespace }}:{{ $role }}
  labels:
    {{- include "sandyard.labels" $ | nindent 4 }}
    {{- if $.Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules:
  - apiGroups: [sandyard.dev]
    resources: [sandboxes, sandboxtemplates, sandboxtemplates/scale, sandboxsnapshots]
    verbs: [{{ $verbs }}]
{{- end }}
