{{- define "sandyard.admission.binding" }}
{{- $root := first . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ last . }}
  labels:
    {{- include "sandyard.labels" $root | nindent 4 }}
spec:
  policyName: {{ last . }}
  validationActions: [Deny]
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- /*
For each resource, the references in the spec `s`, as [name, field, all that the field says]. Using a name in another
way is a new reference. It applies in unwatched namespaces too, since those may be watched later.
*/}}
{{- $each := "%s.orValue([]).filter(x, x.?%s.hasValue()).map(x, [dyn(x.%[2]s.?%[3]s.orValue('')), dyn('%[2]s'), dyn(x.%[2]s)])" }}
{{- $env := "optional.of(s.?env.orValue([]).filter(e, has(e.valueFrom)).map(e, e.valueFrom))" }}
{{- $volumes := "s.?pod.?volumes" }}
{{- /* CEL cannot flatten a list of lists, so a rule's first 16 headers, which are all that it may have, are taken in turn. */}}
{{- $headers := list }}
{{- range until 16 }}
{{- $headers = append $headers (printf "s.?network.?allow.orValue([]).filter(r, r.?headers[?%d].?valueFrom.hasValue()).map(r, [dyn(r.headers[%[1]d].valueFrom.secretKeyRef.name), dyn('header'), dyn(r)])" .) }}
{{- end }}
{{- $headers = join " + " $headers }}
{{- $references := dict
  "secrets" (list
    (printf $each $env "secretKeyRef" "name")
    (printf $each $volumes "secret" "secretName")
    $headers
    (printf $each "optional.of([s])" "apiKeySecretRef" "name")
    "s.?pod.?imagePullSecrets.orValue([]).map(x, [dyn(x.?name.orValue('')), dyn('imagePullSecrets')])")
  "configmaps" (list (printf $each $env "configMapKeyRef" "name") (printf $each $volumes "configMap" "name"))
  "persistentvolumeclaims" (list
    (printf $each $volumes "persistentVolumeClaim" "claimName")
    "[[dyn(s.?workspace.?existingClaim.orValue('')), dyn('existingClaim')]]")
  "sandboxsnapshots" (list "[[dyn(s.?snapshot.orValue('')), dyn('snapshot')]]")
}}
{{- $name := printf "references.%s.sandyard.dev" .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sandyard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [sandyard.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [sandboxes, sandboxtemplates]
  matchConditions:
    # It copies a template's references, which were checked, into the Sandbox that runs the template's setup.
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:sandyard-controller'
    # Looking for references slows every start, and these fields hold none.
    - name: may-have-references
      expression: dyn(object).spec.exists(field, !(field in ['template', 'ttl', 'idleTimeout', 'deleteAfterIdle']))
  variables:
    {{- range $resource, $parts := $references }}
    - name: {{ $resource }}Named
      expression: >-
        [dyn(object).spec, oldObject == null ? dyn({}) : dyn(oldObject).spec].map(s, {{ join " + " $parts }})
    - name: {{ $resource }}Added
      expression: variables.{{ $resource }}Named[0].filter(r, r[0] != '' && !(r in variables.{{ $resource }}Named[1])).map(r, string(r[0]))
    {{- end }}
  validations:
    {{- range $resource, $_ := $references }}
    {{- $added := printf "variables.%sAdded" $resource }}
    {{- /* Anyone who may view a namespace may get its claims and snapshots, which says nothing of the files in them. */}}
    {{- $verb := get (dict "persistentvolumeclaims" "update" "sandboxsnapshots" "delete") $resource | default "get" }}
    {{- $group := eq $resource "sandboxsnapshots" | ternary "sandyard.dev" "" }}
    {{- $may := printf "authorizer.group('%s').resource('%s').namespace(request.namespace)" $group $resource }}
    {{- /* The cost limit allows two questions, so a right to named objects serves for one new name in each edit. */}}
    - expression: >-
        size({{ $added }}) == 0
        {{- if eq $resource "secrets" }}
        {{- /* The fleet keeps its callers' header values in Secrets of its own, which it cannot read. */}}
        || (request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:sandyard-ingress' && {{ $added }}.all(name, name.startsWith('sandyard-fleet.')))
        {{- end }}
        || {{ $may }}.check('{{ $verb }}').allowed()
        || ({{ $added }}.all(name, name == {{ $added }}[0]) && {{ $may }}.name({{ $added }}[0]).check('{{ $verb }}').allowed())
      message: a sandbox can read what it refers to, so adding this reference needs the right to {{ $verb }} {{ $resource }}
      reason: Forbidden
    {{- end }}
{{- include "sandyard.admission.binding" (list . $name) }}
---
{{- $name = printf "snapshots.%s.sandyard.dev" .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sandyard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [sandyard.dev]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [sandboxsnapshots]
  validations:
    # Whoever may change a Sandbox can give it a key of their own, and so can already read its files.
    - expression: >-
        authorizer.group('sandyard.dev').resource('sandboxes').namespace(request.namespace)
        .name(dyn(object).spec.sandbox).check('patch').allowed()
      message: a snapshot holds all of a sandbox's files, so taking one needs the right to patch that Sandbox
      reason: Forbidden
{{- include "sandyard.admission.binding" (list . $name) }}
---
{{- $name = printf "wake-only.%s.sandyard.dev" .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sandyard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [sandyard.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [sandboxes/status]
  matchConditions:
    - name: ingress
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:sandyard-ingress'
  variables:
    - {name: new, expression: "dyn(object).?status.orValue({})"}
    - {name: old, expression: "dyn(oldObject).?status.orValue({})"}
  validations:
    # Status holds the template, so writing it would be a way to any Secret.
    - expression: >-
        variables.new.all(field, field == 'wakeRequestedAt' || (field in variables.old && variables.old[field] == variables.new[field]))
        && variables.old.all(field, field in variables.new)
      message: the ingress may only ask for a wake
      reason: Forbidden
{{- include "sandyard.admission.binding" (list . $name) }}
---
{{- $name = printf "retain.%s.sandyard.dev" .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sandyard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [sandyard.dev]
        apiVersions: ["*"]
        operations: [DELETE]
        resources: [sandboxes]
  matchConditions:
    # The controller lets go of the claim before it deletes an expired Sandbox.
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:sandyard-controller'
  validations:
    # Until the controller has seen `retain`, the Sandbox owns the claim, and the garbage collector would delete it.
    - expression: >-
        !dyn(oldObject).spec.?workspace.?retain.orValue(false)
        || dyn(oldObject).spec.?workspace.?existingClaim.hasValue()
        || !dyn(oldObject).?status.?workspaceClaim.hasValue()
        || dyn(oldObject).?status.?workspaceRetained.orValue(false)
        || dyn(namespaceObject).?status.?phase.orValue('') == 'Terminating'
      message: workspace.retain is not in force yet, so this would delete the workspace; try again in a moment
      reason: Forbidden
{{- include "sandyard.admission.binding" (list . $name) }}
{{- end }}
