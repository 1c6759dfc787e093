{{- if has .Release.Namespace .Values.sandboxNamespaces.names }}
{{- fail "install the chart in a namespace of its own: guests must not share one with the controller" }}
{{- end }}
{{- if .Release.IsUpgrade }}
{{- range (lookup "glovebox.dev/v1alpha1" "Sandbox" "" "").items }}
{{- if and (dig "status" "leaseId" "" .) (ne .status.phase "Ended") (not (has .metadata.namespace $.Values.sandboxNamespaces.names)) }}
{{- fail (printf "nothing would end the lease %s in the namespace %s; keep that in sandboxNamespaces.names until its leases have ended" .metadata.name .metadata.namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.sandboxNamespaces.create }}
{{- range .Values.sandboxNamespaces.names }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ . | quote }}
  labels:
    {{- include "glovebox.labels" $ | nindent 4 }}
    # KubeVirt's launcher pods meet `baseline`. Kata's have capabilities beyond it, in their own kernel.
    pod-security.kubernetes.io/enforce: {{ if include "glovebox.hasKata" $ }}privileged{{ else }}baseline{{ end }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
{{- if .Values.pool.create }}
{{- $proxy := dict "noProxy" .Values.proxy.noProxy "secretRef" (dict "name" (include "glovebox.proxySecret" .)) "caBundle" (dict "configMap" (include "glovebox.caConfigMap" .)) }}
{{- $spec := merge (deepCopy .Values.pool.spec) (dict "namespaces" .Values.sandboxNamespaces.names "proxy" $proxy "kata" (dict "gateImage" (include "glovebox.image" .))) }}
{{- range $spec.namespaces }}
{{- if not (has . $.Values.sandboxNamespaces.names) }}
{{- fail (printf "the pool serves the namespace %s; add it to sandboxNamespaces.names" .) }}
{{- end }}
{{- end }}
---
apiVersion: glovebox.dev/v1alpha1
kind: SandboxPool
metadata:
  name: {{ .Values.pool.name | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
