{{/* Ending a lease, which the controller and the reaper both do. `manage` is what the admission policies ask for. */}}
{{- define "glovebox.rules.endLeases.cluster" }}
- {apiGroups: [glovebox.dev], resources: [sandboxes], verbs: [get, list, patch, manage]}
- {apiGroups: [glovebox.dev], resources: [sandboxes/status], verbs: [update]}
- {apiGroups: [glovebox.dev], resources: [sandboxpools], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}

{{- define "glovebox.rules.endLeases.namespace" }}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [delete]}
- {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, delete]}
- {apiGroups: [""], resources: [pods/log, configmaps], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, create, delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [get, create, delete]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}

{{/* Getting into any guest. The controller holds these only because nobody may grant what they do not hold. */}}
{{- define "glovebox.rules.enter" }}
- apiGroups: [subresources.kubevirt.io]
  resources: [virtualmachineinstances/console, virtualmachineinstances/portforward]
  verbs: [get]
- apiGroups: [subresources.kubevirt.io]
  resources: [virtualmachines/start, virtualmachines/restart, virtualmachineinstances/reset, virtualmachineinstances/softreboot]
  verbs: [update]
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get]}
- {apiGroups: [""], resources: [pods/log, secrets], verbs: [get]}
{{- end }}

{{- define "glovebox.rules.controller.cluster" }}
{{- include "glovebox.rules.endLeases.cluster" . }}
- {apiGroups: [glovebox.dev], resources: [sandboxes], verbs: [watch, delete]}
- {apiGroups: [glovebox.dev], resources: [sandboxpools], verbs: [watch]}
- {apiGroups: [glovebox.dev], resources: [sandboxpools/status], verbs: [update]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [watch]}
- {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
- {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
{{- end }}

{{- define "glovebox.rules.controller.namespace" }}
{{- include "glovebox.rules.endLeases.namespace" . }}
{{- include "glovebox.rules.enter" . }}
- {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [create, patch]}
- {apiGroups: [""], resources: [secrets], verbs: [update]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [update]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, update]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, update]}
{{- end }}

{{- define "glovebox.rules.leaderLock" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [glovebox-controller], verbs: [get, update]}
{{- end }}

{{- define "glovebox.rules.crds" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [sandboxes.glovebox.dev, sandboxpools.glovebox.dev]
  verbs: [create, patch]
{{- end }}

{{- define "glovebox.rules.engineer.cluster" }}
- {apiGroups: [glovebox.dev], resources: [sandboxpools], verbs: [get, list, watch]}
{{- end }}

{{/* The admission policy narrows the writes to one's own. */}}
{{- define "glovebox.rules.engineer.namespace" }}
- {apiGroups: [glovebox.dev], resources: [sandboxes], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
{{- end }}

{{- define "glovebox.rules.administrator.cluster" }}
- {apiGroups: [glovebox.dev], resources: [sandboxes, sandboxpools], verbs: ["*"]}
{{- end }}

{{- define "glovebox.rules.administrator.namespace" }}
{{- include "glovebox.rules.enter" . }}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
{{- end }}
