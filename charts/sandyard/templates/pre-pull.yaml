{{- /* Not empty if the DaemonSet is installed. By default it must not fill the disks of nodes that serve other work,
nor need the sandboxes' pull Secrets, which the release's namespace may lack. */}}
{{- define "sandyard.prePull.enabled" -}}
{{- $pod := .Values.sandbox.pod -}}
{{- $hasOwnNodes := or $pod.nodeSelector (($pod.affinity).nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution -}}
{{- if eq (toString .Values.prePull.enabled) "auto" | ternary (and $hasOwnNodes (not $pod.imagePullSecrets)) .Values.prePull.enabled }}yes{{ end -}}
{{- end }}

{{- define "sandyard.prePull.container" -}}
imagePullPolicy: {{ .Values.sandbox.pod.imagePullPolicy | default .Values.image.pullPolicy }}
resources: {{ toJson .Values.prePull.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: agent, mountPath: /opt/sandyard}
{{- end }}

{{- if include "sandyard.prePull.enabled" . }}
{{- $pod := .Values.sandbox.pod }}
{{- /* With the name `sandyard`, the metrics Service would select these pods. */}}
{{- $selector := dict "app.kubernetes.io/name" "sandyard-pre-pull" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "sandyard.metadata" (list . "sandyard-pre-pull") | nindent 2 }}
    app.kubernetes.io/component: pre-pull
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  updateStrategy:
    # These pods serve nothing, and after an upgrade every node needs the new image at once.
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {{ merge dict $selector (include "sandyard.labels" . | fromYaml) | toJson }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      nodeSelector: {{ merge dict ($pod.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toJson }}
      {{- with ($pod.affinity).nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      {{- with $pod.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- /* A RuntimeClass can choose nodes and tolerate their taints, and can keep its images in a place of its own. */}}
      {{- with include "sandyard.runtimeClass" . }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      {{- with include "sandyard.sandbox.pullSecrets" . | fromJsonArray }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "sandyard.isOpenShift" .) }}
        runAsUser: 1000
        runAsGroup: 1000
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      # An image may have no program that can idle, so each one runs the agent's.
      initContainers:
        - name: install-agent
          image: {{ include "sandyard.image" (list . "agent") | quote }}
          args: [install, /opt/sandyard]
          {{- include "sandyard.prePull.container" . | nindent 10 }}
      # The kubelet never removes the image of a running container.
      containers:
        {{- $images := list (include "sandyard.image" (list . "sandbox")) .Values.fleet.template.image }}
        {{- range $index, $image := concat $images .Values.prePull.extraImages | compact | uniq }}
        - name: image-{{ $index }}
          image: {{ $image | quote }}
          command: [/opt/sandyard/sandyard-agent, pause]
          workingDir: /
          {{- include "sandyard.prePull.container" $ | nindent 10 }}
        {{- end }}
      volumes:
        - {name: agent, emptyDir: {}}
{{- end }}
