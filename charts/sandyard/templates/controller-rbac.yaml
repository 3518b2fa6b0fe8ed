{{- define "sandyard.rules.controller" }}
# It creates the Sandbox and the snapshot of a template's setup, and its patch tells a backup where the files are.
- {apiGroups: [sandyard.dev], resources: [sandboxes, sandboxsnapshots], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [sandyard.dev], resources: [sandboxtemplates], verbs: [list, watch]}
- {apiGroups: [sandyard.dev], resources: [sandboxes/status, sandboxtemplates/status, sandboxsnapshots/status], verbs: [update, patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
# No claim is ever deleted, but some clusters ask for that right of whoever changes an object's owner.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
# The patch gives a key from a backup to its restored Sandbox. No Secret is ever deleted either.
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}

{{- define "sandyard.rules.controller-own" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sandyard-controller], verbs: [get, update]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames:
    - {{ include "sandyard.rootSecret" . | quote }}
    - {{ include "sandyard.signingKey" . | quote }}
    {{- if .Values.fleet.enabled }}
    - {{ include "sandyard.fleetKey" . | quote }}
    {{- end }}
    {{- if .Values.egress.enabled }}
    - sandyard-egress-ca
    {{- end }}
  verbs: [list, watch]
{{- /* A binding carries the addresses of these two, since a sandbox may have no DNS. */}}
{{- $store := include "sandyard.store.kind" . }}
{{- with list (empty $store | ternary "" "sandyard-store") (.Values.egress.enabled | ternary "sandyard-egress" "") | compact }}
- {apiGroups: [""], resources: [services], resourceNames: {{ toJson . }}, verbs: [list, watch]}
{{- end }}
{{- if eq $store "volume" }}
- {apiGroups: [""], resources: [persistentvolumeclaims], resourceNames: [{{ include "sandyard.store.claim" . | quote }}], verbs: [list, watch]}
{{- end }}
{{- with and .Values.egress.enabled .Values.egress.upstream.caConfigMap }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote . }}], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- define "sandyard.rules.controller-nodes" }}
# Nodes say whether they support user namespaces and image volumes.
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}

{{- $watched := include "sandyard.watched" . | splitList "," | compact }}
{{- include "sandyard.grant" (dict "root" . "name" "controller" "namespaces" $watched) }}
{{- include "sandyard.grant" (dict "root" . "name" "controller-own" "namespaces" (list .Release.Namespace)) }}
{{- if or (eq (toString .Values.sandbox.allowRoot) "isolated") .Values.sandbox.agentImageVolume }}
{{- include "sandyard.grant" (dict "root" . "name" "controller-nodes") }}
{{- end }}
