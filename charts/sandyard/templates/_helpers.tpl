{{- define "sandyard.labels" -}}
app.kubernetes.io/name: sandyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes a component. */}}
{{- define "sandyard.selector" -}}
app.kubernetes.io/name: sandyard
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list $ name): the metadata of an object in the release's namespace. */}}
{{- define "sandyard.metadata" -}}
{{- $root := first . -}}
name: {{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "sandyard.labels" $root | nindent 2 }}
{{- end }}

{{/* Takes (list $ image). */}}
{{- define "sandyard.repository" -}}
{{- $values := (first .).Values -}}
{{- list (trimSuffix "/" $values.image.registry) (get $values.images (last .)).repository | compact | join "/" -}}
{{- end }}

{{- define "sandyard.image" -}}
{{- $root := first . -}}
{{- $tag := coalesce (get $root.Values.images (last .)).tag $root.Values.image.tag $root.Chart.AppVersion -}}
{{- printf "%s:%s" (include "sandyard.repository" .) $tag -}}
{{- end }}

{{- define "sandyard.rootSecret" -}}
{{- .Values.secrets.rootSecret.existingSecret | default "sandyard-root-secret" -}}
{{- end }}

{{- define "sandyard.signingKey" -}}
{{- .Values.secrets.signingKey.existingSecret | default "sandyard-signing-key" -}}
{{- end }}

{{- define "sandyard.fleetKey" -}}
{{- .Values.fleet.existingSecret | default "sandyard-fleet-key" -}}
{{- end }}

{{/* The watched namespaces, separated by commas. Empty means all. */}}
{{- define "sandyard.watched" -}}
{{- $namespaces := .Values.watchNamespaces -}}
{{- if and $namespaces .Values.fleet.enabled -}}
{{- $namespaces = append $namespaces .Values.fleet.namespace -}}
{{- end -}}
{{- $namespaces | uniq | join "," -}}
{{- end }}

{{- define "sandyard.publicHost" -}}
{{- (urlParse .Values.publicUrl).hostname -}}
{{- end }}

{{/*
Takes a dict of root, name and namespaces. It grants the template "sandyard.rules.<name>" to the component that the
name starts with, in each of those namespaces, or in the whole cluster if there are none.
*/}}
{{- define "sandyard.grant" -}}
{{- range $namespace := .namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := printf "sandyard:%s:%s" $.root.Release.Namespace $.name }}
{{- range $object := list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "sandyard.labels" $.root | nindent 4 }}
{{- if eq $object $kind }}
rules:
  {{- include (printf "sandyard.rules.%s" $.name) $.root | trim | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: sandyard-{{ splitList "-" $.name | first }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sandyard.store.claim" -}}
{{- .Values.store.volume.existingClaim | default "sandyard-store" -}}
{{- end }}

{{/*
Where the store keeps files: "bucket", "volume", or nothing when there is no store. A claim that can never be bound
would keep `helm install --wait` waiting, so it is left out. Without a cluster to ask, a StorageClass is assumed.
*/}}
{{- define "sandyard.store.kind" -}}
{{- $store := .Values.store -}}
{{- if not $store.enabled -}}
{{- else if $store.url -}}
bucket
{{- else if or $store.volume.storageClassName $store.volume.existingClaim (include "sandyard.hasDefaultStorageClass" .) -}}
volume
{{- else if lookup "v1" "PersistentVolumeClaim" .Release.Namespace "sandyard-store" -}}
volume
{{- end -}}
{{- end }}

{{/* Not empty if there is a default StorageClass, or no cluster to ask. */}}
{{- define "sandyard.hasDefaultStorageClass" -}}
{{- $classes := lookup "storage.k8s.io/v1" "StorageClass" "" "" -}}
{{- if not $classes }}unknown{{ end -}}
{{- range $classes.items -}}
{{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" }}yes{{ end -}}
{{- end -}}
{{- end }}

{{/* Not empty on OpenShift. */}}
{{- define "sandyard.isOpenShift" -}}
{{- if eq .Values.platform "auto" | ternary (.Capabilities.APIVersions.Has "security.openshift.io/v1") (eq .Values.platform "openshift") }}yes{{ end -}}
{{- end }}

{{/* The RuntimeClass of a Sandbox that names none. */}}
{{- define "sandyard.runtimeClass" -}}
{{- .Values.sandbox.runtimeClassName | default (empty .Values.sandbox.gvisor | ternary "" "gvisor") -}}
{{- end }}

{{/* The `imagePullSecrets` of every sandbox's pod, as JSON. */}}
{{- define "sandyard.sandbox.pullSecrets" -}}
{{- $secrets := .Values.sandbox.pod.imagePullSecrets | default list -}}
{{- range .Values.image.pullSecrets -}}
{{- $secrets = append $secrets (dict "name" .) -}}
{{- end -}}
{{- toJson $secrets -}}
{{- end }}
