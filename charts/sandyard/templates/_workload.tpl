{{/*
Takes a dict of root and component: the component's service account, disruption budget and Deployment. The templates
"sandyard.<component>.container" and "sandyard.<component>.pod" give what differs. The dict may also have the pod's
annotations, labels, env (a dict of plain values or of valueFrom sources) and securityContext, and single, for a pod
that must never run beside another.
*/}}
{{- define "sandyard.workload" -}}
{{- $root := .root }}
{{- $name := printf "sandyard-%s" .component }}
{{- $values := get $root.Values .component }}
{{- $replicas := empty .single | ternary (int $values.replicas) (min 1 $values.replicas) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sandyard.metadata" (list $root $name) | nindent 2 }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- /* A budget for a single pod would block every drain. */}}
{{- if gt (int $replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sandyard.metadata" (list $root $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sandyard.selector" .component | nindent 6 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sandyard.metadata" (list $root $name) | nindent 2 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- if .single }}
    type: Recreate
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
    {{- end }}
  selector:
    matchLabels:
      {{- include "sandyard.selector" .component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels := dict "app.kubernetes.io/component" .component }}
        {{- merge $labels (include "sandyard.labels" $root | fromYaml) $values.podLabels (.labels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090" }}
        {{- merge (.annotations | default dict) $values.podAnnotations $scrape | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- /* The image names its user, and OpenShift assigns another. */}}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- with .securityContext }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $root.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        # Not by zone as well: the scheduler ignores all of these on a node that lacks one of their labels.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          # Otherwise the pods that a rollout is replacing count, and the new ones can end up together.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "sandyard.selector" .component | nindent 14 }}
      containers:
        - name: {{ .component }}
          image: {{ include "sandyard.image" (list $root "operator") | quote }}
          imagePullPolicy: {{ $root.Values.image.pullPolicy }}
          {{- include (printf "sandyard.%s.container" .component) $root | trim | nindent 10 }}
          env:
            - {name: RUST_LOG, value: {{ $root.Values.logLevel | quote }}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range $variable, $value := .env }}
            {{- if kindIs "map" $value }}
            - {name: {{ $variable | quote }}, valueFrom: {{ toJson $value }}}
            {{- else }}
            - {name: {{ $variable | quote }}, value: {{ toString $value | quote }}}
            {{- end }}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- include (printf "sandyard.%s.pod" .component) $root | trim | nindent 6 }}
{{- end }}
