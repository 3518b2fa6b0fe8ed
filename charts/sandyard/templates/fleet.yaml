{{- define "sandyard.rules.ingress-fleet" }}
- {apiGroups: [sandyard.dev], resources: [sandboxes], verbs: [get, create, patch, delete]}
- {apiGroups: [sandyard.dev], resources: [sandboxtemplates], verbs: [get]}
{{- end }}

{{- define "sandyard.rules.controller-fleet" }}
- {apiGroups: [sandyard.dev], resources: [sandboxtemplates], resourceNames: [fleet], verbs: [get, create, patch]}
{{- end }}

{{- define "sandyard.rules.controller-storage" }}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
{{- end }}

{{- if .Values.fleet.enabled }}
{{- $fleet := .Values.fleet.namespace }}
{{- if eq $fleet .Release.Namespace }}
{{- fail "fleet.namespace must differ from the release's namespace, which holds the install's secrets" }}
{{- end }}
{{- if .Values.fleet.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $fleet | quote }}
  labels:
    {{- include "sandyard.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ .Values.sandbox.allowRoot | ternary "baseline" "restricted" }}
  annotations:
    # It holds users' sandboxes and workspaces.
    helm.sh/resource-policy: keep
{{- end }}
{{- include "sandyard.grant" (dict "root" . "name" "ingress-fleet" "namespaces" (list $fleet)) }}
{{- include "sandyard.grant" (dict "root" . "name" "controller-fleet" "namespaces" (list $fleet)) }}
{{- include "sandyard.grant" (dict "root" . "name" "controller-storage") }}
{{- end }}
