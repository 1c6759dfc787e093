apiVersion: batch/v1
kind: CronJob
metadata:
  name: glovebox-reaper
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.reaper.schedule | quote }}
  # A run can be waiting for one guest's shutdown, and the next lease must not wait for that.
  concurrencyPolicy: Allow
  startingDeadlineSeconds: 120
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels: {{- include "glovebox.selector" "reaper" | nindent 12 }}
        spec:
          restartPolicy: Never
          {{- include "glovebox.pod" (dict "root" . "component" "reaper" "resources" .Values.reaper.resources) | nindent 10 }}
              args: [reap, --log-format=json]
