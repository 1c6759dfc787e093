apiVersion: apps/v1
kind: Deployment
metadata:
  name: glovebox-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "glovebox.selector" "controller" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "glovebox.selector" "controller" | nindent 8 }}
      annotations:
        # A new proxy reaches the pods only through a restart.
        glovebox.dev/proxy-settings: {{ toJson .Values.proxy | sha256sum | trunc 8 | quote }}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "glovebox.selector" "controller" | nindent 14 }}
      {{- include "glovebox.pod" (dict "root" . "component" "controller" "resources" .Values.controller.resources) | nindent 6 }}
          args: [controller, --log-format=json, "--listen=[::]:8080", {{ print "--probe-image=" (include "glovebox.image" .) | quote }}]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
