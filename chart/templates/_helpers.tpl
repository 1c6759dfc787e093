{{/* Objects have fixed names, since a cluster has one glovebox: two controllers would book the same GPUs. */}}
{{- define "glovebox.labels" -}}
app.kubernetes.io/name: glovebox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "glovebox.selector" -}}
app.kubernetes.io/name: glovebox
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "glovebox.image" -}}
{{ required "set image.repository to where you pushed the image of `make image`" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "glovebox.hasKata" -}}
{{ if or .Values.kata.enabled (eq (.Values.pool.spec.runtime | default "") "Kata") }}true{{ end }}
{{- end }}

{{/* Whether the controller fills root disks itself, in pods of our image, for want of CDI. */}}
{{- define "glovebox.hasImporter" -}}
{{- $spec := .Values.pool.spec }}
{{- $isWanted := or (not .Values.pool.create) (and (dig "storage" "persistentRoot" true $spec) (ne ($spec.runtime | default "") "Kata")) -}}
{{ if and $isWanted (not (.Capabilities.APIVersions.Has "cdi.kubevirt.io/v1beta1")) }}true{{ end }}
{{- end }}

{{- define "glovebox.proxySecret" -}}
{{ .Values.proxy.existingSecret | default (ternary "glovebox-proxy" "" (ne .Values.proxy.url "")) }}
{{- end }}

{{- define "glovebox.caConfigMap" -}}
{{ if or .Values.proxy.caBundle .Values.proxy.injectCABundle }}glovebox-ca{{ end }}
{{- end }}

{{/* A pod's spec, up to the end of its one container's common fields. Takes root, component, resources, perhaps a placement of its own, and staysInside if it needs no proxy. */}}
{{- define "glovebox.pod" -}}
{{- $values := .root.Values }}
{{- $placement := .placement | default $values }}
{{- $ca := and (not .staysInside) (include "glovebox.caConfigMap" .root) }}
{{- $proxy := and (not .staysInside) (include "glovebox.proxySecret" .root) -}}
serviceAccountName: glovebox-{{ .component }}
# The image names a numeric user. Naming none here lets OpenShift assign its own.
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- with $values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with $placement.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $placement.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- if $ca }}
volumes:
  - name: ca
    configMap: {name: {{ $ca }}}
{{- end }}
containers:
  - name: glovebox
    image: {{ include "glovebox.image" .root | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    resources: {{ toJson .resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    env:
      - name: NODE_NAME
        valueFrom:
          fieldRef: {fieldPath: spec.nodeName}
      {{- if and (eq .component "controller") (include "glovebox.hasImporter" .root) }}
      - {name: GLOVEBOX_IMPORTER_IMAGE, value: {{ include "glovebox.image" .root | quote }}}
      {{- end }}
      {{- if $proxy }}
      {{- range list "HTTP_PROXY" "HTTPS_PROXY" }}
      - name: {{ . }}
        valueFrom:
          secretKeyRef: {name: {{ $proxy | quote }}, key: url}
      {{- end }}
      - name: NO_PROXY
        value: {{ append $values.proxy.noProxy "$(KUBERNETES_SERVICE_HOST)" | join "," | quote }}
      {{- end }}
      {{- if $ca }}
      - {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/etc/glovebox/ca"}
      {{- end }}
    {{- if $ca }}
    volumeMounts:
      - {name: ca, mountPath: /etc/glovebox/ca, readOnly: true}
    {{- end }}
{{- end }}

{{/* A role and its binding. Takes root, name, subject and rules; with a namespace it is not cluster-wide. */}}
{{- define "glovebox.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "glovebox.labels" $.root | nindent 4 }}
  {{- with $.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects: {{ ternary (list $.subject) list (ne $.subject.name "") | toJson }}
{{- else }}
rules:
{{- $.rules | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
