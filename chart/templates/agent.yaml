{{- if .Values.agent.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: glovebox-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "glovebox.selector" "agent" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "glovebox.selector" "agent" | nindent 8 }}
    # It needs no privilege and no host path: every container sees the node's PCI devices in its read-only /sys.
    spec:
      {{- include "glovebox.pod" (dict "root" . "component" "agent" "resources" .Values.agent.resources "placement" .Values.agent) | nindent 6 }}
          args: [agent, --log-format=json, "--node=$(NODE_NAME)"]
{{- end }}
