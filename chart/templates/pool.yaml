{{- if has .Release.Namespace .Values.sandboxNamespaces.names }}
{{- fail "install the chart in a namespace of its own: guests must not share one with the controller" }}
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
    # What KubeVirt's launcher pods meet.
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
{{- if .Values.pool.create }}
{{- $proxy := dict "noProxy" .Values.proxy.noProxy "secretRef" (dict "name" (include "glovebox.proxySecret" .)) "caBundle" (dict "configMap" (include "glovebox.caConfigMap" .)) }}
{{- $spec := merge (deepCopy .Values.pool.spec) (dict "namespaces" .Values.sandboxNamespaces.names "proxy" $proxy) }}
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
