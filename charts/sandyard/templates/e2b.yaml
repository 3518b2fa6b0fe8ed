{{- /* The SandboxTemplates that E2B's SDKs name by default, as JSON. The controller applies them. */}}
{{- define "sandyard.e2b.templates" -}}
{{- $e2b := .Values.fleet.e2b }}
{{- $wanted := dict "base" (list "e2bBase" $e2b.base) "code-interpreter-v1" (list "e2bCodeInterpreter" $e2b.codeInterpreter) }}
{{- if $e2b.desktop.enabled }}
{{- $_ := set $wanted "desktop" (list "e2bDesktop" $e2b.desktop.template) }}
{{- end }}
{{- $templates := dict }}
{{- range $name, $parts := $wanted }}
{{- /* The limits are spelled out, as the API reports them. */}}
{{- $defaults := dict "image" (include "sandyard.image" (list $ (first $parts))) "resources" (pick $.Values.sandbox.resources "limits") }}
{{- /* Programs expect port 8080 to be free. */}}
{{- $_ := set $defaults "agentPort" 49983 }}
{{- $_ = set $templates $name (merge (deepCopy (last $parts)) (deepCopy $defaults)) }}
{{- end }}
{{- toJson $templates }}
{{- end }}

{{- /* Their images' repositories, as JSON. Each holds the agent. */}}
{{- define "sandyard.e2b.repositories" -}}
{{- $repositories := list }}
{{- range list "e2bBase" "e2bCodeInterpreter" "e2bDesktop" }}
{{- $repositories = append $repositories (include "sandyard.repository" (list $ .)) }}
{{- end }}
{{- toJson $repositories }}
{{- end }}

{{- define "sandyard.rules.controller-e2b" }}
- apiGroups: [sandyard.dev]
  resources: [sandboxtemplates]
  resourceNames: [base, code-interpreter-v1{{ if .Values.fleet.e2b.desktop.enabled }}, desktop{{ end }}]
  verbs: [get, create, patch]
{{- end }}

{{- /* Built templates are ConfigMaps and SandboxSnapshots, and E2B's secrets are Secrets. */}}
{{- define "sandyard.rules.ingress-e2b" }}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [update]}
{{- end }}

{{- if .Values.fleet.enabled }}
{{- range list "controller-e2b" "ingress-e2b" }}
{{- include "sandyard.grant" (dict "root" $ "name" . "namespaces" (list $.Values.fleet.namespace)) }}
{{- end }}
{{- end }}
