{{/* A binding, and the head of its policy. Takes root and name, and perhaps a paramRef and annotations. */}}
{{- define "glovebox.policyHead" -}}
{{ include "glovebox.policyBinding" (merge (dict "policy" .name) .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "glovebox.policyMetadata" . }}
{{- end }}

{{- define "glovebox.policyBinding" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "glovebox.policyMetadata" . }}
spec:
  policyName: {{ .policy }}
  validationActions: [Deny]
  {{- with .paramRef }}
  paramRef: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "glovebox.policyMetadata" -}}
metadata:
  name: {{ .name }}
  labels: {{- include "glovebox.labels" .root | nindent 4 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "glovebox.sandboxNamespaceSelector" -}}
{matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson .Values.sandboxNamespaces.names }}}]}
{{- end }}

{{- define "glovebox.cel.isManager" -}}
authorizer.group('glovebox.dev').resource('sandboxes').namespace(request.namespace).check('manage').allowed()
{{- end }}

{{/* Of those who work with VMs, only virt-controller writes their status; this holds wherever it is installed. */}}
{{- define "glovebox.cel.isKubeVirt" -}}
authorizer.group('kubevirt.io').resource('virtualmachines').subresource('status').check('update').allowed()
{{- end }}

{{/* Whether `name` is what NVIDIA's passthrough plugins call a device, or a slice where the pool serves those. */}}
{{- define "glovebox.cel.isPassthrough" -}}
{{- $named := .Values.policy.extraResources }}
{{- range .Values.pool.spec.devices }}
{{- $named = append $named (.resource | default "") }}
{{- end -}}
(name in {{ toJson $named }} || (name.matches('^nvidia[.]com/((GRID|NVIDIA)_.*|.*-[0-9]+[ABCQ](ME|NOME|MEALL|GFX)?)$') ||
{{- " " }}params.?spec.?vgpu.?profiles.orValue([]).exists(profile, profile.resource == name) ? params.?spec.?vgpu.?enabled.orValue(false) :
{{- " " }}name.matches('^nvidia[.]com/([A-Z0-9_][-A-Z0-9_]*|[0-9a-f]{4}|pgpu|nvswitch)$')))
{{- end }}

{{/*
Defines `mayLand`: whether a pod or a VM could be placed on a node of the pool that is the policy's parameter.
It wants the variables `spec` and `asked`. What it cannot tell counts as yes.
*/}}
{{- define "glovebox.variables.mayLand" -}}
- name: pool
  expression: params.?status.?placement.orValue({})
- name: labels
  expression: variables.pool.?labels.orValue({})
- name: nodes
  expression: params.?status.?nodes.orValue([]).map(node, node.name)
- name: isSelected
  expression: >-
    variables.spec.?nodeSelector.orValue({}).all(key,
    variables.spec.nodeSelector[key] in variables.labels[?key].orValue([]))
- name: terms
  expression: >-
    variables.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
- name: hasAffinity
  expression: >-
    size(variables.terms) == 0 || variables.terms.exists(term,
    term.?matchExpressions.orValue([]).all(rule,
    rule.operator == 'In' ? rule.values.exists(value, value in variables.labels[?rule.key].orValue([])) :
    rule.operator == 'NotIn' && rule.key == 'kubernetes.io/hostname' ?
    variables.labels[?rule.key].orValue(['']).exists(value, !(value in rule.values)) :
    rule.operator != 'Exists' || rule.key in variables.labels) &&
    term.?matchFields.orValue([]).all(rule,
    variables.nodes.exists(node, (node in rule.values) == (rule.operator == 'In'))))
- name: isTolerant
  expression: >-
    variables.pool.?taints.orValue([]).all(key,
    variables.spec.?tolerations.orValue([]).exists(toleration, toleration.?key.orValue('') in ['', string(key)]))
- name: mayLand
  expression: >-
    !params.?status.?placement.hasValue() ||
    size(variables.nodes) > 0 && !variables.asked.exists(name, name in variables.pool.?resourcesElsewhere.orValue([])) &&
    (variables.spec.?nodeName.orValue('') != '' ? variables.spec.nodeName in variables.nodes :
    variables.isSelected && variables.hasAffinity && variables.isTolerant)
{{- end }}
