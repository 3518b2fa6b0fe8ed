{{- define "sandyard.rules.store" }}
- {apiGroups: [sandyard.dev], resources: [sandboxes], verbs: [list, watch]}
- {apiGroups: [sandyard.dev], resources: [sandboxsnapshots], verbs: [list]}
{{- end }}

{{- define "sandyard.rules.store-own" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "sandyard.rootSecret" . | quote }}], verbs: [list, watch]}
{{- end }}

{{- define "sandyard.store.usesVolume" }}
{{- if or (not .Values.store.url) (eq .Values.store.moveFrom "volume") }}yes{{ end }}
{{- end }}

{{- define "sandyard.store.container" }}
{{- $store := .Values.store }}
{{- $volume := "file:///var/lib/sandyard" }}
args:
  - store
  - --namespace={{ .Release.Namespace }}
  - --root-secret={{ include "sandyard.rootSecret" . }}
  {{- with include "sandyard.watched" . }}
  - --watch-namespaces={{ . }}
  {{- end }}
  - {{ $store.url | default $volume | printf "--url=%s" | quote }}
  {{- if eq $store.moveFrom "none" }}
  - --ignore-move
  {{- else if $store.moveFrom }}
  - {{ eq $store.moveFrom "volume" | ternary $volume $store.moveFrom | printf "--move-from=%s" | quote }}
  {{- end }}
  {{- if not $store.url }}
  - --capacity={{ $store.volume.size }}
  {{- end }}
  - --max-sandbox-size={{ $store.maxSandboxSize }}
  {{- with $store.maxTeamSize }}
  - --max-team-size={{ . }}
  {{- end }}
  - --keep-deleted={{ int $store.keepDeletedSeconds }}
  - --collect-every={{ int $store.collectEverySeconds }}
  - --drain-timeout={{ int .Values.sandbox.terminationGracePeriodSeconds }}
ports:
  - {name: store, containerPort: 8078}
  - {name: metrics, containerPort: 9090}
{{- with $store.existingSecret }}
envFrom:
  - secretRef: {name: {{ . | quote }}}
{{- end }}
{{- if or (include "sandyard.store.usesVolume" .) $store.caConfigMap }}
volumeMounts:
  {{- if include "sandyard.store.usesVolume" . }}
  - {name: files, mountPath: /var/lib/sandyard}
  {{- end }}
  {{- if $store.caConfigMap }}
  - {name: ca, mountPath: /etc/sandyard/ca, readOnly: true}
  {{- end }}
{{- end }}
{{- end }}

{{- define "sandyard.store.pod" }}
terminationGracePeriodSeconds: {{ add .Values.sandbox.terminationGracePeriodSeconds 5 }}
{{- if or (include "sandyard.store.usesVolume" .) .Values.store.caConfigMap }}
volumes:
  {{- if include "sandyard.store.usesVolume" . }}
  - name: files
    persistentVolumeClaim: {claimName: {{ include "sandyard.store.claim" . | quote }}}
  {{- end }}
  {{- with .Values.store.caConfigMap }}
  - name: ca
    configMap: {name: {{ . | quote }}}
  {{- end }}
{{- end }}
{{- end }}

{{- if include "sandyard.store.kind" . }}
{{- $store := .Values.store }}
{{- $place := $store.url | trimSuffix "/" | default "volume" }}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace "sandyard-store" }}
{{- $earlier := dig "spec" "template" "metadata" "annotations" "sandyard.dev/files-in" $place $installed }}
{{- if and (ne $earlier $place) (not $store.moveFrom) }}
{{- fail (printf "the saved files are in %s: set store.moveFrom to %s to copy them, or to none to leave them behind" $earlier $earlier) }}
{{- end }}
{{- if eq (trimSuffix "/" $store.moveFrom) $place }}
{{- fail "store.moveFrom must name where the saved files were, and not where store.url puts them" }}
{{- end }}
{{- $usesVolume := include "sandyard.store.usesVolume" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-store") | nindent 2 }}
    app.kubernetes.io/component: store
spec:
  selector:
    {{- include "sandyard.selector" "store" | nindent 4 }}
  ports:
    - {name: store, port: 8078, targetPort: store}
{{- if and $usesVolume (not $store.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-store") | nindent 2 }}
  annotations:
    # It holds users' files.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteOnce]
  {{- with $store.volume.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ $store.volume.size }}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-store") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sandyard.selector" "store" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/managed-by: sandyard}
        - podSelector:
            matchLabels:
              {{- include "sandyard.selector" "controller" | nindent 14 }}
      ports:
        - {protocol: TCP, port: 8078}
    # The metrics, and the port on which Istio's ambient mode carries all traffic.
    - ports:
        - {protocol: TCP, port: 9090}
        - {protocol: TCP, port: 15008}
{{- end }}
---
{{- $workload := dict "root" . "component" "store" "annotations" (dict "sandyard.dev/files-in" $place) }}
{{- /* While files are copied, no replica may still save to where they were. */}}
{{- $_ := set $workload "single" (or (not $store.url) (not (has $store.moveFrom (list "" "none")))) }}
{{- $trust := empty $store.caConfigMap | ternary dict (dict "SSL_CERT_DIR" "/etc/ssl/certs:/etc/sandyard/ca") }}
{{- $_ := set $workload "env" (merge (deepCopy $store.env) $trust) }}
{{- $isOpenShift := eq .Values.platform "auto" | ternary (.Capabilities.APIVersions.Has "security.openshift.io/v1") (eq .Values.platform "openshift") }}
{{- if and $usesVolume (not $isOpenShift) }}
{{- $_ := set $workload "securityContext" (dict "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch") }}
{{- end }}
{{ include "sandyard.workload" $workload }}
{{- include "sandyard.grant" (dict "root" . "name" "store" "namespaces" (include "sandyard.watched" . | splitList "," | compact)) }}
{{- include "sandyard.grant" (dict "root" . "name" "store-own" "namespaces" (list .Release.Namespace)) }}
{{- end }}
