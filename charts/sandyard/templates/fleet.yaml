{{- define "sandyard.rules.ingress-fleet" }}
- {apiGroups: [sandyard.dev], resources: [sandboxes], verbs: [get, create, patch, delete]}
- {apiGroups: [sandyard.dev], resources: [sandboxtemplates], verbs: [get, list, watch]}
- {apiGroups: [sandyard.dev], resources: [sandboxsnapshots], verbs: [list, watch, create, delete]}
{{- /* For callers' header values. With `get`, `list` or `patch` it could read the Secrets of templates. */}}
- {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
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
    pod-security.kubernetes.io/enforce: {{ empty .Values.sandbox.allowRoot | ternary "restricted" "baseline" }}
  annotations:
    # It holds users' sandboxes and workspaces.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
{{- include "sandyard.grant" (dict "root" . "name" "ingress-fleet" "namespaces" (list $fleet)) }}
{{- include "sandyard.grant" (dict "root" . "name" "controller-fleet" "namespaces" (list $fleet)) }}
{{- /* A template whose workspace names no class is applied without it where there is no default class. */}}
{{- $needsClass := false }}
{{- range include "sandyard.e2b.templates" . | fromJson | values | concat (list .Values.fleet.template) }}
{{- $needsClass = or $needsClass (and (kindIs "map" .workspace) (not .workspace.storageClassName)) }}
{{- end }}
{{- if $needsClass }}
{{- include "sandyard.grant" (dict "root" . "name" "controller-storage") }}
{{- end }}
{{- end }}
