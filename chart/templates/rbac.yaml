{{- $holders := list
  (dict "name" "controller" "rules" "controller" "kind" "ServiceAccount")
  (dict "name" "reaper" "rules" "endLeases" "kind" "ServiceAccount")
  (dict "name" "agent" "rules" "agent" "kind" "ServiceAccount")
  (dict "name" "engineer" "rules" "engineer" "kind" "Group" "group" .Values.engineersGroup)
  (dict "name" "administrator" "rules" "administrator" "kind" "Group" "group" .Values.administratorsGroup)
}}
{{- range $holder := $holders }}
{{- $name := print "glovebox-" $holder.name }}
{{- $subject := dict "kind" "Group" "apiGroup" "rbac.authorization.k8s.io" "name" $holder.group }}
{{- if eq $holder.kind "ServiceAccount" }}
{{- $subject = dict "kind" "ServiceAccount" "namespace" $.Release.Namespace "name" $name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "glovebox.labels" $ | nindent 4 }}
{{- end }}
{{- $grant := dict "root" $ "name" $name "subject" $subject }}
{{- include "glovebox.grant" (merge (dict "rules" (include (print "glovebox.rules." $holder.rules ".cluster") $)) $grant) }}
{{- range ternary list $.Values.sandboxNamespaces.names (eq $holder.name "agent") }}
{{- include "glovebox.grant" (merge (dict "namespace" . "rules" (include (print "glovebox.rules." $holder.rules ".namespace") $)) $grant) }}
{{- end }}
{{- if eq $holder.kind "Group" }}
{{- include "glovebox.grant" (merge (dict "name" (print $name "-heartbeat") "namespace" $.Release.Namespace "rules" (include "glovebox.rules.heartbeat" $)) $grant) }}
{{- end }}
{{- if eq $holder.name "administrator" }}
{{- include "glovebox.grant" (merge (dict "name" "glovebox-audit-log" "namespace" $.Release.Namespace "rules" (include "glovebox.rules.auditLog" $)) $grant) }}
{{- end }}
{{- if eq $holder.name "controller" }}
{{- include "glovebox.grant" (merge (dict "name" "glovebox-leader-lock" "namespace" $.Release.Namespace "rules" (include "glovebox.rules.leaderLock" $)) $grant) }}
{{- include "glovebox.grant" (merge (dict "name" "glovebox-node-events" "namespace" "default" "rules" (include "glovebox.rules.nodeEvents" $)) $grant) }}
{{- with dig "recycle" "namespace" "" $.Values.pool.spec }}
{{- include "glovebox.grant" (merge (dict "name" "glovebox-recycle" "namespace" . "rules" (include "glovebox.rules.recycle" $)) $grant) }}
{{- end }}
{{- end }}
{{- end }}
