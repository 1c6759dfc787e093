{{- /*
Without the chart nothing ends a lease. So Helm creates this ConfigMap before it removes anything, and a policy refuses
that while there is one. A Job could fail too, but Helm would not print why.
*/}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: glovebox-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "glovebox.labels" . | nindent 4 }}
    app.kubernetes.io/component: uninstall
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}
{{- range .Values.sandboxNamespaces.names }}
{{- $eachSandbox := dict "namespace" . "selector" dict "parameterNotFoundAction" "Allow" }}
{{ include "glovebox.policyBinding" (dict "root" $ "name" (print "glovebox-uninstall-" .) "policy" "glovebox-uninstall" "paramRef" $eachSandbox) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "glovebox.policyMetadata" (dict "root" . "name" "glovebox-uninstall") }}
spec:
  # Where the CRDs have gone, so have the leases.
  failurePolicy: Ignore
  paramKind: {apiVersion: glovebox.dev/v1alpha1, kind: Sandbox}
  matchConstraints:
    objectSelector:
      matchLabels: {{- include "glovebox.selector" "uninstall" | nindent 8 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}
  validations:
    - expression: params.?status.?phase.orValue('') == 'Ended'
      messageExpression: >-
        'nothing is removed, since nothing would then end the lease ' + params.metadata.name + ' of ' + params.spec.owner +
        '. Wait for the leases, or end them with `kubectl delete sandboxes --all -n ' + params.metadata.namespace +
        '`, and uninstall again. To keep glovebox instead, run `helm rollback {{ .Release.Name }} {{ .Release.Revision }} -n {{ .Release.Namespace }}`'
      reason: Forbidden
