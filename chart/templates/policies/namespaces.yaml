{{- /* What may run in a sandbox namespace. */}}
{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-sandbox-vms") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ include "glovebox.sandboxNamespaceSelector" . }}
    resourceRules:
      - {apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachines, virtualmachineinstances], operations: [CREATE]}
  validations:
    - expression: >-
        request.resource.resource == 'virtualmachineinstances' && {{ include "glovebox.cel.isKubeVirt" . }} ||
        {{ include "glovebox.cel.isManager" . }}
      message: VMs in a sandbox namespace are leased with `glovebox create`
      reason: Forbidden

{{- if include "glovebox.hasKata" . }}
{{- /* An uninstall keeps the namespaces and their label, and so it keeps this. Without that label it does nothing. */}}
{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-sandbox-pods" "annotations" (dict "helm.sh/resource-policy" "keep")) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ include "glovebox.sandboxNamespaceSelector" . }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/ephemeralcontainers], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: runs-something-new
      expression: >-
        request.operation == 'CREATE' || request.?subResource.orValue('') != '' ||
        (object.spec.containers + object.spec.?initContainers.orValue([])).map(container, container.image) !=
        (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(container, container.image)
  validations:
    - expression: >-
        namespaceObject.metadata.?labels[?'pod-security.kubernetes.io/enforce'].orValue('privileged') != 'privileged' ||
        request.userInfo.username == {{ printf "system:serviceaccount:%s:glovebox-controller" .Release.Namespace | squote }} ||
        request.userInfo.username.startsWith('system:serviceaccount:') && ({{ include "glovebox.cel.isKubeVirt" . }} ||
        authorizer.group('cdi.kubevirt.io').resource('datavolumes').subresource('status').check('update').allowed())
      message: this namespace admits privileged pods, so only glovebox runs pods here; use another namespace
      reason: Forbidden
{{- end }}
