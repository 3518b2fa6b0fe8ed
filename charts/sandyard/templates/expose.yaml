{{- /* For ingress-nginx, and for F5's NGINX controller. Uploads are large, and commands stream or stay silent. */}}
{{- define "sandyard.nginx" }}
nginx.ingress.kubernetes.io/proxy-body-size: "0"
nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"
nginx.ingress.kubernetes.io/proxy-buffering: "off"
nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
nginx.org/client-max-body-size: "0"
nginx.org/proxy-read-timeout: 86400s
nginx.org/proxy-send-timeout: 86400s
nginx.org/proxy-buffering: "False"
nginx.org/websocket-services: sandyard-ingress
{{- end }}

{{- $hosts := list (include "sandyard.publicHost" .) (printf "*.%s" .Values.domain) }}
{{- with .Values.expose }}
{{- if and (or .ingress.enabled .httpRoute.enabled) (or (eq $.Values.domain "localhost") (regexMatch "^[0-9.]+$|:" (first $hosts))) }}
{{- fail "expose needs publicUrl and domain to be host names of your own" }}
{{- end }}
{{- if .ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "sandyard.metadata" (list $ "sandyard") | nindent 2 }}
  annotations:
    {{- merge (deepCopy .ingress.annotations) (include "sandyard.nginx" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- with .ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .ingress.tlsSecretName }}
  tls:
    - {secretName: {{ . | quote }}, hosts: {{ toJson $hosts }}}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: sandyard-ingress, port: {name: http}}
    {{- end }}
{{- end }}
{{- if .httpRoute.enabled }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "sandyard.metadata" (list $ "sandyard") | nindent 2 }}
spec:
  parentRefs: {{ .httpRoute.parentRefs | default nil | required "expose.httpRoute.parentRefs must name a Gateway" | toJson }}
  hostnames: {{ toJson $hosts }}
  rules:
    - backendRefs:
        - {name: sandyard-ingress, port: {{ $.Values.ingress.service.port }}}
      {{- if .httpRoute.disableTimeout }}
      # A command may be silent for as long as it likes.
      timeouts: {request: 0s}
      {{- end }}
{{- end }}
{{- end }}
