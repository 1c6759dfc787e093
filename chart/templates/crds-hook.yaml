{{- /* Helm installs crds/ once and never updates it, so the new version's binary applies its own. */}}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: glovebox-crds
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
{{- $subject := dict "kind" "ServiceAccount" "namespace" .Release.Namespace "name" "glovebox-crds" }}
{{- include "glovebox.grant" (dict "root" . "name" "glovebox-crds" "subject" $subject "annotations" $hook "rules" (include "glovebox.rules.crds" .)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: glovebox-crds
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "glovebox.selector" "crds" | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "glovebox.pod" (dict "root" . "component" "crds" "staysInside" true "resources" .Values.reaper.resources) | nindent 6 }}
          args: [crds, --apply]
