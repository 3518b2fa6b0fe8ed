{{- define "sandyard.ingress.container" }}
{{- $ingress := .Values.ingress }}
args:
  - ingress
  - --namespace={{ .Release.Namespace }}
  - --watch-namespaces={{ include "sandyard.watched" . }}
  - {{ printf "--public-url=%s" .Values.publicUrl | quote }}
  - --domain={{ .Values.domain }}
  - --root-secret={{ include "sandyard.rootSecret" . }}
  - {{ join "," $ingress.trustedProxies | printf "--trusted-proxies=%s" | quote }}
  - --hold-timeout={{ int $ingress.holdTimeoutSeconds }}
  {{- if ne (int $ingress.handoverDelaySeconds) 5 }}
  - --handover-delay={{ int $ingress.handoverDelaySeconds }}
  {{- end }}
  - --drain-timeout={{ int $ingress.drainTimeoutSeconds }}
  - --max-connections={{ int $ingress.maxConnections }}
  - --max-connections-per-sandbox={{ int $ingress.maxConnectionsPerSandbox }}
  - --max-held-requests={{ int $ingress.maxHeldRequests }}
  - --audit-log={{ $ingress.auditLog }}
  {{- if $ingress.tls.secretName }}
  - --tls-dir=/etc/sandyard/tls
  {{- end }}
  {{- if .Values.fleet.enabled }}
  - --fleet-namespace={{ .Values.fleet.namespace }}
  - --fleet-key-secret={{ include "sandyard.fleetKey" . }}
  - --fleet-max-sandboxes={{ int .Values.fleet.maxSandboxes }}
  {{- $settings := pick .Values.fleet "maxCpu" "maxMemory" "maxSnapshots" "teams" "allow" }}
  {{- $_ := set $settings "defaultResources" .Values.sandbox.resources }}
  {{- $_ := set $settings "defaultNetwork" .Values.sandbox.network }}
  {{- $_ := set $settings "privateRanges" .Values.networkPolicy.privateRanges }}
  {{- $_ := set $settings "acceptUnenforced" .Values.networkPolicy.acceptUnenforced }}
  - {{ toJson $settings | printf "--fleet-settings=%s" | quote }}
  - --e2b-allow-public-traffic={{ .Values.fleet.e2b.allowPublicTraffic }}
  {{- end }}
ports:
  - {name: http, containerPort: 8080}
  - {name: metrics, containerPort: 9090}
{{- if $ingress.tls.secretName }}
  - {name: https, containerPort: 8443}
volumeMounts:
  - {name: tls, mountPath: /etc/sandyard/tls, readOnly: true}
{{- end }}
{{- end }}

{{- define "sandyard.ingress.pod" }}
terminationGracePeriodSeconds: {{ add .Values.ingress.handoverDelaySeconds .Values.ingress.drainTimeoutSeconds 10 }}
{{- with .Values.ingress.tls.secretName }}
volumes:
  - name: tls
    secret: {secretName: {{ . | quote }}}
{{- end }}
{{- end }}

{{- $service := .Values.ingress.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-ingress") | nindent 2 }}
    app.kubernetes.io/component: ingress
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "sandyard.selector" "ingress" | nindent 4 }}
  ports:
    - name: http
      port: {{ $service.port }}
      targetPort: http
      {{- if and $service.nodePort (ne $service.type "ClusterIP") }}
      nodePort: {{ $service.nodePort }}
      {{- end }}
    {{- if .Values.ingress.tls.secretName }}
    - name: https
      port: {{ $service.httpsPort }}
      targetPort: https
    {{- end }}
---
{{- $env := dict }}
{{- if .Values.tracing.endpoint }}
{{- $tracing := .Values.tracing }}
{{- $env = dict "OTEL_EXPORTER_OTLP_ENDPOINT" $tracing.endpoint "OTEL_TRACES_SAMPLER" "parentbased_traceidratio" "OTEL_TRACES_SAMPLER_ARG" $tracing.sampleRatio }}
{{- with $tracing.headersSecret }}
{{- $_ := set $env "OTEL_EXPORTER_OTLP_HEADERS" (dict "secretKeyRef" (dict "name" . "key" "headers")) }}
{{- end }}
{{- range $variable, $value := $tracing.env }}
{{- $_ := set $env $variable $value }}
{{- end }}
{{- end }}
{{ include "sandyard.workload" (dict "root" . "component" "ingress" "env" $env) }}
