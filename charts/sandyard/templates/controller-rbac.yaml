{{- define "sandyard.rules.controller" }}
- {apiGroups: [sandyard.dev], resources: [sandboxes], verbs: [get, list, watch, delete]}
- {apiGroups: [sandyard.dev], resources: [sandboxtemplates], verbs: [list, watch]}
- {apiGroups: [sandyard.dev], resources: [sandboxes/status, sandboxtemplates/status], verbs: [update, patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
# No claim is ever deleted, but some clusters ask for that right of whoever changes an object's owner.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create]}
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
  verbs: [list, watch]
{{- end }}

{{- $watched := include "sandyard.watched" . | splitList "," | compact }}
{{- include "sandyard.grant" (dict "root" . "name" "controller" "namespaces" $watched) }}
{{- include "sandyard.grant" (dict "root" . "name" "controller-own" "namespaces" (list .Release.Namespace)) }}
