{{- /* An upgrade with --reuse-values may bring no `web` at all. */}}
{{- $web := .Values.web | default dict }}
{{- if $web.enabled }}
# It has no role, and its pods get no token: they act with each visitor's own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: glovebox-web
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: glovebox-web
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  replicas: {{ dig "replicas" 1 $web }}
  selector:
    matchLabels: {{- include "glovebox.selector" "web" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "glovebox.selector" "web" | nindent 8 }}
      annotations:
        glovebox.dev/issuer: {{ required "set web.issuer to the issuer of your login proxy's tokens" $web.issuer | quote }}
    spec:
      volumes:
        - name: cluster
          projected:
            sources:
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
      {{- include "glovebox.pod" (dict "root" . "component" "web" "staysInside" true "resources" ($web.resources | default dict)) | nindent 6 }}
          args:
            - web
            - --log-format=json
            - "--listen=[::]:8080"
            - {{ print "--shared=" (required "set web.url to the address at which browsers reach your login proxy" $web.url) | quote }}
          volumeMounts:
            - {name: cluster, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: glovebox-web
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  selector: {{- include "glovebox.selector" "web" | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- end }}
