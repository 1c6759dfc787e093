{{- define "glovebox.policyHead" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "glovebox.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels: {{- include "glovebox.labels" .root | nindent 4 }}
{{- end }}

{{- $isManager := "authorizer.group('glovebox.dev').resource('sandboxes').namespace(request.namespace).check('manage').allowed()" }}
{{- /* Of those who work with VMs, only virt-controller writes their status; this holds wherever it is installed. */}}
{{- $isKubeVirt := "authorizer.group('kubevirt.io').resource('virtualmachines').subresource('status').check('update').allowed()" }}
{{- $inSandboxNamespace := printf "request.namespace in %s" (toJson .Values.sandboxNamespaces.names) }}
{{- $isExempt := printf "request.namespace in %s" (toJson .Values.policy.exemptNamespaces) }}
{{- $named := .Values.policy.extraResources }}
{{- range .Values.pool.spec.devices }}
{{- $named = append $named (.resource | default "") }}
{{- end }}
{{- /* What NVIDIA's passthrough plugins call a device, less vGPU types; `name` is the resource's. */}}
{{- $isPassthrough := printf "(name in %s || name.matches('^nvidia[.]com/([A-Z0-9_][-A-Z0-9_]*|[0-9a-f]{4}|pgpu|nvswitch)$') && !name.matches('/(GRID|NVIDIA)_'))" (toJson $named) }}

{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-ownership") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [glovebox.dev], apiVersions: ["*"], resources: [sandboxes, workspaces], operations: [CREATE, UPDATE, DELETE]}
  variables:
    - name: owner
      expression: "request.operation == 'CREATE' ? object.spec.owner : oldObject.spec.owner"
    - name: manager
      expression: {{ quote $isManager }}
    # Without these, foreground deletion and the deletion of a namespace hang.
    - name: janitor
      expression: >-
        request.operation != 'CREATE' && request.userInfo.username in ['system:kube-controller-manager',
        'system:serviceaccount:kube-system:generic-garbage-collector', 'system:serviceaccount:kube-system:namespace-controller']
  validations:
    - expression: variables.owner == request.userInfo.username || variables.janitor || variables.manager
      messageExpression: "'this ' + (request.resource.resource == 'workspaces' ? 'workspace' : 'sandbox') + ' belongs to ' + variables.owner + ', and you are ' + request.userInfo.username"
      reason: Forbidden
    - expression: >-
        request.operation != 'UPDATE' || !('glovebox.dev/cleanup' in oldObject.metadata.?finalizers.orValue([])) ||
        'glovebox.dev/cleanup' in object.metadata.?finalizers.orValue([]) || variables.manager
      message: only glovebox removes its finalizer, once the guest or the volume is gone
      reason: Forbidden

{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-gpu-pods") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    # A device is always among the limits.
    - name: asks-for-a-passthrough-gpu
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
        container.?resources.?limits.orValue({}).exists(name, {{ $isPassthrough }}))
  validations:
    - expression: >-
        {{ $isExempt }} ||
        {{ $inSandboxNamespace }} && 'glovebox.dev/lease' in object.metadata.?labels.orValue({}) && {{ $isKubeVirt }} ||
        {{ $isManager }}
      message: passthrough GPUs are leased with `glovebox create`; an administrator can exempt a namespace
      reason: Forbidden

{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-gpu-vms") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachines, virtualmachineinstances], operations: [CREATE]}
  variables:
    - name: isInstance
      expression: request.resource.resource == 'virtualmachineinstances'
    # Not left optional: a field of an optional variable always reads as absent.
    - name: devices
      expression: "(variables.isInstance ? object.spec.?domain.?devices : object.spec.?template.?spec.?domain.?devices).orValue({})"
    - name: hasGPU
      expression: >-
        (variables.devices.?gpus.orValue([]) + variables.devices.?hostDevices.orValue([]))
        .map(device, device.?deviceName.orValue('')).exists(name, name != '' && {{ $isPassthrough }})
  validations:
    # Elsewhere this only refuses early: it is the policy on pods that nothing gets around.
    - expression: >-
        ({{ $inSandboxNamespace }} ? variables.isInstance && {{ $isKubeVirt }} : !variables.hasGPU || {{ $isExempt }}) ||
        {{ $isManager }}
      message: VMs in a sandbox namespace or with passthrough GPUs are leased with `glovebox create`; an administrator can exempt a namespace
      reason: Forbidden

{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-agent") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [glovebox.dev], apiVersions: ["*"], resources: [gpunodes/status], operations: [UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == {{ printf "system:serviceaccount:%s:glovebox-agent" .Release.Namespace | squote }}
  validations:
    - expression: "object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])"
      message: an agent may report only its own node
      reason: Forbidden
