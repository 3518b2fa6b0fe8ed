{{- /*
These policies hold the ingress to what the fleet's callers may choose, so that taking it over gives no more than a
fleet key does. They repeat the rules of operator/ingress/src/fleet/allow.
*/}}

{{- define "sandyard.fleet.policy" }}
{{- $root := .root }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels:
    {{- include "sandyard.labels" $root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: ingress
      expression: request.userInfo.username == 'system:serviceaccount:{{ $root.Release.Namespace }}:sandyard-ingress'
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $root.Values.fleet.namespace | quote }}}
{{- end }}

{{- /* Compares `variables.spec` with `variables.template`, in each field that `variables.changed` names. */}}
{{- define "sandyard.fleet.withinTemplate" }}
{{- $allow := .Values.fleet.allow }}
{{- $amounts := dict "defaults" dict "allowed" dict }}
{{- range $name := list "cpu" "memory" }}
{{- with dig "limits" $name "" $.Values.sandbox.resources }}{{ $_ := set $amounts.defaults $name (toJson . | trimAll "\"") }}{{ end }}
{{- with get $allow $name }}{{ $_ := set $amounts.allowed $name (toJson . | trimAll "\"") }}{{ end }}
{{- end }}
    - {name: limits, expression: "dyn(variables.spec.?resources.?limits.orValue({}))"}
    - {name: requests, expression: "dyn(variables.spec.?resources.?requests.orValue({}))"}
    - {name: givenLimits, expression: "dyn(variables.template.?resources.?limits.orValue({}))"}
    - {name: givenRequests, expression: "dyn(variables.template.?resources.?requests.orValue({}))"}
    - {name: defaultLimits, expression: {{ toJson $amounts.defaults | printf "dyn(%s)" | quote }}}
    - {name: allowedLimits, expression: {{ toJson $amounts.allowed | printf "dyn(%s)" | quote }}}
    - name: given
      expression: {{ include "sandyard.fleet.cel" .Values.sandbox.network | printf "dyn(variables.template.?network.orValue(%s))" | quote }}
    - {name: givenRules, expression: "dyn(variables.given.?allow.orValue([]))"}
    - {name: hasInternet, expression: "variables.given.?egress.orValue('Internet') == 'Internet'"}
    - name: isOpen
      expression: {{ printf "%t || (variables.hasInternet && size(variables.given.?deny.orValue([])) == 0)" $allow.internet | quote }}
  validations:
    - expression: >-
        !('resources' in variables.changed) || (
        variables.givenLimits.all(name, name in variables.limits)
        && variables.limits.all(name, [quantity(string(variables.limits[name]))].all(limit,
          (name in variables.givenLimits && limit == quantity(string(variables.givenLimits[name])))
          || (name in ['cpu', 'memory'] && limit.isGreaterThan(quantity('0')) && (
            [name in variables.givenLimits ? variables.givenLimits : variables.defaultLimits].all(most,
              !(name in most) || !limit.isGreaterThan(quantity(string(most[name]))))
            || (name in variables.allowedLimits && !limit.isGreaterThan(quantity(string(variables.allowedLimits[name]))))))))
        && variables.requests.all(name, name in variables.givenRequests
          && !quantity(string(variables.requests[name])).isGreaterThan(quantity(string(variables.givenRequests[name])))))
      message: the ingress may set resources only within the template's and fleet.allow
      reason: Forbidden
    - expression: >-
        !('network' in variables.changed) || {{ $allow.internet }}
        || variables.spec.network.?egress.orValue('Internet') == 'None'
        || (variables.hasInternet
          && variables.given.?deny.orValue([]).all(range, range in variables.spec.network.?deny.orValue([])))
      message: the ingress may not open the Internet where the template closes it
      reason: Forbidden
    - expression: >-
        !('network' in variables.changed) || variables.spec.network.?allow.orValue([]).all(rule,
        ((has(rule.host) || has(rule.cidr))
          && (!has(rule.host) || variables.isOpen || dyn({{ toJson $allow.hosts }}).exists(host,
            rule.host == host || (string(host).startsWith('*.') && string(rule.host).endsWith(string(host).substring(1)))))
          && (!has(rule.cidr)
            || dyn({{ toJson $allow.cidrs }}).exists(range, cidr(string(range)).containsCIDR(string(rule.cidr)))
            || (variables.isOpen && !has(rule.host) && !dyn({{ toJson .Values.networkPolicy.privateRanges }}).exists(range,
              cidr(string(range)).containsCIDR(string(rule.cidr)) || cidr(string(rule.cidr)).containsCIDR(string(range))))))
        || variables.givenRules.exists(outer,
          has(outer.host) == has(rule.host) && has(outer.cidr) == has(rule.cidr)
          && (!has(rule.host) || rule.host == outer.host || (string(outer.host).startsWith('*.')
            && [string(rule.host), string(rule.host) + '.'].exists(host, host.endsWith(string(outer.host).lowerAscii().substring(1)))))
          && (!has(rule.cidr) || rule.cidr == outer.cidr || (isCIDR(string(outer.cidr))
            ? cidr(string(outer.cidr)).containsCIDR(string(rule.cidr))
            : string(rule.cidr).startsWith(string(outer.cidr) + '/') && cidr(string(rule.cidr)).prefixLength() == (string(outer.cidr).contains(':') ? 128 : 32)))
          && ('namespace' in outer ? outer['namespace'] : '') == ('namespace' in rule ? rule['namespace'] : '')
          && (!has(outer.podLabels) || (has(rule.podLabels)
            && outer.podLabels.all(name, name in rule.podLabels && rule.podLabels[name] == outer.podLabels[name])))
          && [[outer, rule].map(it, size(it.?ports.orValue([])) > 0 ? it.ports : dyn(has(it.host) ? [80, 443] : [0]))].all(ports,
            ports[0] == [0] || ports[1].all(port, port in ports[0]))))
      message: the ingress may set network rules only within the template's and fleet.allow
      reason: Forbidden
{{- end }}

{{- /* A value as a CEL literal. The items of a literal must have one type, so each is made `dyn`. */}}
{{- define "sandyard.fleet.cel" }}
{{- $items := list }}
{{- if kindIs "map" . }}
{{- range $name, $value := . }}{{ $items = append $items (printf "%s: %s" (toJson $name) (include "sandyard.fleet.cel" $value)) }}{{ end }}
{{- printf "dyn({%s})" (join ", " $items) }}
{{- else if kindIs "slice" . }}
{{- range . }}{{ $items = append $items (include "sandyard.fleet.cel" .) }}{{ end }}
{{- printf "dyn([%s])" (join ", " $items) }}
{{- else }}
{{- printf "dyn(%s)" (toJson .) }}
{{- end }}
{{- end }}

{{- if and .Values.fleet.enabled .Values.admissionPolicy.enabled }}
{{- $fields := list "image" "resources" "network" "snapshot" "restoreCount" "env" "startCommand" "keepFiles" "pause" "suspended" "ttl" "idleTimeout" "deleteAfterIdle" }}
{{- $patterns := list }}
{{- range .Values.fleet.allow.images }}
{{- $parts := replace "." "[.]" . | splitList "/" }}
{{- $first := first $parts | replace "*" (eq . "*" | ternary ".*" "[^/]*") }}
{{- $rest := rest $parts | join "/" | replace "*" ".*" }}
{{- $patterns = append $patterns (list $first $rest | compact | join "/") }}
{{- end }}
{{- $name := printf "fleet-sandboxes.%s.sandyard.dev" .Release.Namespace }}
{{- include "sandyard.fleet.policy" (dict "root" . "name" $name) }}
    resourceRules:
      - {apiGroups: [sandyard.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sandboxes]}
  variables:
    - {name: spec, expression: "dyn(object).spec"}
    - {name: old, expression: "oldObject == null ? dyn({}) : dyn(oldObject).spec"}
    - name: written
      expression: variables.spec.filter(field, !(field in variables.old) || variables.old[field] != variables.spec[field])
    # A new Sandbox has no status yet, so the next policy compares it with its template.
    - {name: changed, expression: "oldObject == null ? dyn([]) : dyn(variables.written)"}
    - name: template
      expression: "dyn(oldObject).?status.?template.orValue(dyn({'network': {'egress': 'None'}}))"
    {{- include "sandyard.fleet.withinTemplate" . }}
    - expression: >-
        has(variables.spec.template)
        && variables.written.all(field, field in {{ toJson $fields }} || (field == 'template' && oldObject == null))
        && variables.old.all(field, field in variables.spec || field in {{ toJson $fields }})
      message: the ingress may set only the fields that the fleet's callers can choose
      reason: Forbidden
    - expression: >-
        !('image' in variables.written)
        {{- with $patterns }} || string(variables.spec.image).matches('^({{ join "|" . }})$'){{ end }}
      message: the ingress may name only the images in fleet.allow.images
      reason: Forbidden
    - expression: >-
        oldObject != null || !(has(variables.spec.resources) || has(variables.spec.network))
        || 'sandyard.dev/customized' in object.metadata.?labels.orValue({})
      message: the ingress must label a Sandbox that it creates with resources or network
      reason: Forbidden
{{- include "sandyard.admission.binding" (list . $name) }}

{{- $name = printf "fleet-templates.%s.sandyard.dev" .Release.Namespace }}
{{- include "sandyard.fleet.policy" (dict "root" . "name" $name) }}
    # For a moment after a first install the API server cannot read templates. The label spares other Sandboxes that.
    objectSelector:
      matchExpressions: [{key: sandyard.dev/customized, operator: Exists}]
    resourceRules:
      - {apiGroups: [sandyard.dev], apiVersions: ["*"], operations: [CREATE], resources: [sandboxes]}
  paramKind: {apiVersion: sandyard.dev/v1alpha1, kind: SandboxTemplate}
  variables:
    - {name: spec, expression: "dyn(object).spec"}
    - {name: template, expression: "dyn(params).spec"}
    # The policy runs once for each template in the namespace.
    - name: changed
      expression: "variables.spec.filter(field, params.metadata.name == variables.spec.?template.orValue(''))"
    {{- include "sandyard.fleet.withinTemplate" . }}
{{- include "sandyard.admission.binding" (list . $name) }}
  paramRef: {selector: {}, parameterNotFoundAction: Deny}

{{- $name = printf "fleet-objects.%s.sandyard.dev" .Release.Namespace }}
{{- include "sandyard.fleet.policy" (dict "root" . "name" $name) }}
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [secrets, configmaps]}
      - {apiGroups: [sandyard.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sandboxes, sandboxsnapshots]}
  validations:
    # Kubernetes fills a Secret of another type with a service account's token.
    - expression: >-
        request.resource.group != '' || [object == null ? dyn(oldObject) : dyn(object)].all(it,
        string(it.metadata.name).startsWith('sandyard-fleet.') && it.?type.orValue('Opaque') == 'Opaque')
      message: the ingress may write only plain Secrets and ConfigMaps whose names start with "sandyard-fleet."
      reason: Forbidden
    - expression: >-
        request.resource.group == '' || dyn(object).metadata.?annotations[?'sandyard.dev/files'].orValue('')
        == (oldObject == null ? '' : dyn(oldObject).metadata.?annotations[?'sandyard.dev/files'].orValue(''))
      message: the ingress may not say which saved files a resource has
      reason: Forbidden
{{- include "sandyard.admission.binding" (list . $name) }}
{{- end }}
