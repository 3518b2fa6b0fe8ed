{{- if .Values.crds.install }}
{{- /* Templates, so that an upgrade upgrades them. Kept on uninstall, as deleting them would delete every Sandbox. */}}
{{- range list "sandboxes" "sandboxtemplates" "sandboxsnapshots" }}
{{- $definition := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
{{- $_ := set $definition.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
