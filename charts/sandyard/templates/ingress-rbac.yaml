{{- define "sandyard.rules.ingress" }}
- {apiGroups: [sandyard.dev], resources: [sandboxes], verbs: [list, watch]}
- {apiGroups: [sandyard.dev], resources: [sandboxes/status], verbs: [patch]}
{{- end }}

{{- define "sandyard.rules.ingress-own" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames:
    - {{ include "sandyard.rootSecret" . | quote }}
    {{- if .Values.fleet.enabled }}
    - {{ include "sandyard.fleetKey" . | quote }}
    {{- end }}
  verbs: [list, watch]
{{- end }}

{{- $watched := include "sandyard.watched" . | splitList "," | compact }}
{{- include "sandyard.grant" (dict "root" . "name" "ingress" "namespaces" $watched) }}
{{- include "sandyard.grant" (dict "root" . "name" "ingress-own" "namespaces" (list .Release.Namespace)) }}
