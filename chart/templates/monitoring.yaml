{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: glovebox-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "glovebox.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  glovebox.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- if .Values.monitoring.prometheusOperator }}
{{- $labels := merge (include "glovebox.labels" . | fromYaml) .Values.monitoring.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: glovebox
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "glovebox.selector" "controller" | nindent 6 }}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: glovebox
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
