{{- range list .Release.Namespace (first (.Values.pool.spec.namespaces | default .Values.sandboxNamespaces.names)) }}
{{- if and $.Values.proxy.url (not $.Values.proxy.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: glovebox-proxy
  namespace: {{ . | quote }}
  labels: {{- include "glovebox.labels" $ | nindent 4 }}
data:
  url: {{ b64enc $.Values.proxy.url }}
{{- end }}
{{- if include "glovebox.caConfigMap" $ }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: glovebox-ca
  namespace: {{ . | quote }}
  labels:
    {{- include "glovebox.labels" $ | nindent 4 }}
{{- if $.Values.proxy.injectCABundle }}
    config.openshift.io/inject-trusted-cabundle: "true"
{{- else }}
data:
  ca-bundle.crt: {{ toJson $.Values.proxy.caBundle }}
{{- end }}
{{- end }}
{{- end }}
