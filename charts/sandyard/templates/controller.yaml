{{- define "sandyard.controller.config" }}
{{- $sandbox := .Values.sandbox }}
{{- $pod := deepCopy $sandbox.pod }}
{{- $_ := set $pod "imagePullPolicy" ($pod.imagePullPolicy | default .Values.image.pullPolicy) }}
{{- with include "sandyard.sandbox.pullSecrets" . | fromJsonArray }}
{{- $_ := set $pod "imagePullSecrets" . }}
{{- end }}
{{- /* Our sandbox images lie beside the agent's. The default image may be the user's own, and lack the agent. */}}
{{- $ours := include "sandyard.repository" (list . "agent") | trimSuffix "agent" | printf "%ssandbox" }}
namespace: {{ .Release.Namespace | quote }}
watchNamespaces: {{ include "sandyard.watched" . | splitList "," | compact | toJson }}
publicUrl: {{ .Values.publicUrl | quote }}
domain: {{ .Values.domain | quote }}
lease: sandyard-controller
rootSecret:
  name: {{ include "sandyard.rootSecret" . | quote }}
  generate: {{ empty .Values.secrets.rootSecret.existingSecret }}
signingKey:
  name: {{ include "sandyard.signingKey" . | quote }}
  generate: {{ empty .Values.secrets.signingKey.existingSecret }}
sandbox:
  image: {{ include "sandyard.image" (list . "sandbox") | quote }}
  agentImage: {{ include "sandyard.image" (list . "agent") | quote }}
  imagesWithAgent: {{ concat (list $ours (printf "%s-slim" $ours)) (include "sandyard.e2b.repositories" . | fromJsonArray) $sandbox.imagesWithAgent | toJson }}
  pod: {{ toJson $pod }}
  {{- $class := include "sandyard.runtimeClass" . }}
  isolatingRuntimeClasses: {{ empty $sandbox.gvisor | ternary list (list $class) | concat $sandbox.isolatingRuntimeClasses | uniq | toJson }}
  {{- with $class }}
  runtimeClassName: {{ . | quote }}
  {{- end }}
  {{- if or $sandbox.gvisor $sandbox.requireRuntimeClass }}
  {{- $_ := required "sandbox.requireRuntimeClass needs sandbox.runtimeClassName" $class }}
  requireRuntimeClass: true
  {{- end }}
  {{- omit $sandbox "imagesWithAgent" "pod" "runtimeClassName" "requireRuntimeClass" "gvisor" "isolatingRuntimeClasses" | toYaml | nindent 2 }}
{{- if .Values.networkPolicy.enabled }}
networkPolicy: {{ omit .Values.networkPolicy "enabled" "acceptUnenforced" | toJson }}
{{- end }}
{{- if .Values.networkPolicy.acceptUnenforced }}
acceptUnenforced: true
{{- end }}
{{- if include "sandyard.isOpenShift" . }}
openShift: true
{{- end }}
{{- with include "sandyard.store.kind" . }}
store:
  service: sandyard-store
  {{- if eq . "volume" }}
  claim: {{ include "sandyard.store.claim" $ | quote }}
  {{- end }}
{{- end }}
{{- if .Values.egress.enabled }}
gateway:
  caConfigMap: {{ .Values.egress.upstream.caConfigMap | default nil | toJson }}
{{- end }}
{{- if .Values.fleet.enabled }}
fleet:
  namespace: {{ .Values.fleet.namespace | quote }}
  keySecret:
    name: {{ include "sandyard.fleetKey" . | quote }}
    generate: {{ empty .Values.fleet.existingSecret }}
  templateName: fleet
  {{- /* The defaults are spelled out, so that the fleet page can show them. */}}
  {{- $template := merge (deepCopy .Values.fleet.template) (dict "image" (include "sandyard.image" (list . "sandbox"))) }}
  {{- $_ := set $template "resources" ($template.resources | default (pick $sandbox.resources "limits")) }}
  template: {{ toJson $template }}
  templates: {{ include "sandyard.e2b.templates" . }}
{{- end }}
{{- end }}

{{- define "sandyard.controller.container" }}
args: [controller, --config=/etc/sandyard/config.json]
ports:
  - {name: metrics, containerPort: 9090}
volumeMounts:
  - {name: config, mountPath: /etc/sandyard, readOnly: true}
{{- end }}

{{- define "sandyard.controller.pod" }}
volumes:
  - name: config
    configMap: {name: sandyard-controller}
{{- end }}

{{- $config := include "sandyard.controller.config" . | fromYaml | toPrettyJson }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-controller") | nindent 2 }}
data:
  config.json: |
    {{- $config | nindent 4 }}
---
{{- $annotations := dict "sandyard.dev/config-checksum" (sha256sum $config) }}
{{- /* In Istio's ambient mesh all ports share one tunnel, so the controller could not see a policy close one of them. */}}
{{- $labels := .Values.networkPolicy.enabled | ternary (dict "istio.io/dataplane-mode" "none") dict }}
{{ include "sandyard.workload" (dict "root" . "component" "controller" "annotations" $annotations "labels" $labels) }}
