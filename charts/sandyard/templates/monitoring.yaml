{{- define "sandyard.monitoring.metadata" -}}
{{ include "sandyard.metadata" (list . "sandyard") }}
{{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-metrics") | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: sandyard
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sandyard.monitoring.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sandyard.selector" "metrics" | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sandyard.monitoring.metadata" . | nindent 2 }}
spec:
  {{- /* A part that is not installed would be reported as down. */}}
  {{- $absent := dict "sandyard-store" (empty (include "sandyard.store.kind" .)) "sandyard-egress" (not .Values.egress.enabled) }}
  groups:
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if not (get $absent .name) }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandyard.monitoring.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  sandyard.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
