{{- $isManager := include "glovebox.cel.isManager" . }}
{{- $isKubeVirt := include "glovebox.cel.isKubeVirt" . }}
{{- $isPassthrough := include "glovebox.cel.isPassthrough" . }}
{{- $inSandboxNamespace := printf "request.namespace in %s" (toJson .Values.sandboxNamespaces.names) }}
{{- $isExempt := printf "request.namespace in %s" (toJson .Values.policy.exemptNamespaces) }}
{{- $eachPool := dict "selector" dict "parameterNotFoundAction" "Allow" }}
{{- $refusal := "'it could take passthrough GPUs of the pool ' + params.metadata.name + ', which are leased with `glovebox create`; to use others, give it a nodeSelector that names a node outside the pool'" }}

{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-gpu-pods" "paramRef" $eachPool) }}
spec:
  # With Fail, every pod of the cluster would be refused whenever the API server does not know the pools' CRD.
  failurePolicy: Ignore
  paramKind: {apiVersion: glovebox.dev/v1alpha1, kind: SandboxPool}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-new-or-gains-a-toleration
      expression: >-
        request.operation == 'CREATE' || !has(oldObject.spec.nodeName) &&
        size(object.spec.?tolerations.orValue([])) > size(oldObject.spec.?tolerations.orValue([]))
    # A device is always among the limits.
    - name: asks-for-a-passthrough-gpu
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
        container.?resources.?limits.orValue({}).exists(name, {{ $isPassthrough }}))
  variables:
    - name: spec
      expression: object.spec
    - name: asked
      expression: >-
        object.spec.containers[0].?resources.?limits.orValue({}).filter(name, {{ $isPassthrough }})
    {{- include "glovebox.variables.mayLand" . | nindent 4 }}
  validations:
    - expression: >-
        {{ $isExempt }} || !variables.mayLand ||
        {{ $inSandboxNamespace }} && 'glovebox.dev/lease' in object.metadata.?labels.orValue({}) && {{ $isKubeVirt }} ||
        {{ $isManager }}
      messageExpression: {{ quote $refusal }}
      reason: Forbidden

{{- /* This only refuses early: it is the policy on pods that nothing gets around. */}}
{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-gpu-vms" "paramRef" $eachPool) }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: glovebox.dev/v1alpha1, kind: SandboxPool}
  matchConstraints:
    resourceRules:
      - {apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachines, virtualmachineinstances], operations: [CREATE]}
  variables:
    # Not left optional: a field of an optional variable always reads as absent.
    - name: spec
      expression: "request.resource.resource == 'virtualmachineinstances' ? object.spec : object.spec.?template.?spec.orValue({})"
    - name: asked
      expression: >-
        (variables.spec.?domain.?devices.?gpus.orValue([]) + variables.spec.?domain.?devices.?hostDevices.orValue([]))
        .map(device, device.?deviceName.orValue('')).filter(name, name != '' && {{ $isPassthrough }})
    {{- include "glovebox.variables.mayLand" . | nindent 4 }}
  validations:
    - expression: >-
        size(variables.asked) == 0 || {{ $inSandboxNamespace }} || {{ $isExempt }} || !variables.mayLand || {{ $isManager }}
      messageExpression: {{ quote $refusal }}
      reason: Forbidden

{{- /* A claim names no node, so this holds for the whole cluster once one pool has DRA. */}}
{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-gpu-claims" "paramRef" $eachPool) }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: glovebox.dev/v1alpha1, kind: SandboxPool}
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE]}
  matchConditions:
    - name: the-pool-has-dra
      expression: params.?spec.?allocation.orValue('') == 'DRA'
  variables:
    - name: requests
      expression: "(request.resource.resource == 'resourceclaims' ? object.spec : object.spec.spec).?devices.?requests.orValue([])"
    - name: isForPassthrough
      expression: >-
        variables.requests.exists(asked, (asked.?firstAvailable.orValue([]) + [asked.?exactly.orValue({})])
        .exists(choice, choice.?deviceClassName.orValue('') == 'vfio.gpu.nvidia.com'))
  validations:
    - expression: >-
        !variables.isForPassthrough || {{ $isExempt }} || {{ $isManager }}
      messageExpression: "'it could take passthrough GPUs of the pool ' + params.metadata.name + ', which are leased with `glovebox create`'"
      reason: Forbidden
