{{- define "sandyard.rules.egress" }}
- {apiGroups: [sandyard.dev], resources: [sandboxes], verbs: [list, watch]}
# It asks for each Secret by its name, and only for those that a header refers to.
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
{{- end }}

{{- define "sandyard.rules.egress-own" }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "sandyard.rootSecret" . | quote }}, sandyard-egress-ca]
  verbs: [list, watch]
{{- with .Values.egress.upstream.caConfigMap }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ . | quote }}], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- define "sandyard.egress.container" }}
{{- $egress := .Values.egress }}
{{- $hasCredentials := and $egress.upstream.proxy $egress.upstream.proxySecret }}
args:
  - egress
  - --namespace={{ .Release.Namespace }}
  - --watch-namespaces={{ include "sandyard.watched" . }}
  - --root-secret={{ include "sandyard.rootSecret" . }}
  - {{ toJson .Values.sandbox.network | printf "--default-network=%s" | quote }}
  {{- with .Values.networkPolicy.privateRanges }}
  - {{ join "," . | printf "--private-ranges=%s" | quote }}
  {{- end }}
  - --drain-timeout={{ int $egress.drainTimeoutSeconds }}
  - --max-connections={{ int $egress.maxConnections }}
  - --max-connections-per-sandbox={{ int $egress.maxConnectionsPerSandbox }}
  {{- with $egress.upstream.proxy }}
  - {{ printf "--proxy=%s" . | quote }}
  {{- end }}
  {{- if $hasCredentials }}
  - --proxy-credentials=/etc/sandyard/proxy
  {{- end }}
  {{- with $egress.upstream.noProxy }}
  - {{ join "," . | printf "--no-proxy=%s" | quote }}
  {{- end }}
  {{- with $egress.upstream.caConfigMap }}
  - {{ printf "--ca-config-map=%s" . | quote }}
  {{- end }}
ports:
  - {name: tunnel, containerPort: 8077}
  - {name: metrics, containerPort: 9090}
{{- if $hasCredentials }}
volumeMounts:
  - {name: proxy, mountPath: /etc/sandyard/proxy, readOnly: true}
{{- end }}
{{- end }}

{{- define "sandyard.egress.pod" }}
terminationGracePeriodSeconds: {{ add .Values.egress.drainTimeoutSeconds 15 }}
{{- if and .Values.egress.upstream.proxy .Values.egress.upstream.proxySecret }}
volumes:
  - name: proxy
    secret: {secretName: {{ .Values.egress.upstream.proxySecret | quote }}}
{{- end }}
{{- end }}

{{- if .Values.egress.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-egress") | nindent 2 }}
    app.kubernetes.io/component: egress
spec:
  selector:
    {{- include "sandyard.selector" "egress" | nindent 4 }}
  ports:
    - {name: tunnel, port: 8077, targetPort: tunnel, appProtocol: tcp}
---
{{ include "sandyard.workload" (dict "root" . "component" "egress") }}
{{- $watched := include "sandyard.watched" . | splitList "," | compact }}
{{- include "sandyard.grant" (dict "root" . "name" "egress" "namespaces" $watched) }}
{{- include "sandyard.grant" (dict "root" . "name" "egress-own" "namespaces" (list .Release.Namespace)) }}
{{- end }}
