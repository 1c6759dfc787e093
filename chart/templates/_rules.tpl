{{/* Ending a lease, which the controller and the reaper both do. `manage` is what the admission policies ask for. */}}
{{- define "glovebox.rules.endLeases.cluster" }}
- {apiGroups: [glovebox.dev], resources: [sandboxes], verbs: [get, list, patch, manage]}
- {apiGroups: [glovebox.dev], resources: [sandboxes/status], verbs: [patch]}
- {apiGroups: [glovebox.dev], resources: [sandboxpools], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list]}
- {apiGroups: [""], resources: [nodes, namespaces], verbs: [get]}
- {apiGroups: [glovebox.dev], resources: [gpunodes], verbs: [get]}
- {apiGroups: [glovebox.dev], resources: [usagerecords], verbs: [get, create, update]}
{{- end }}

{{- define "glovebox.rules.endLeases.namespace" }}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [delete]}
- {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
- {apiGroups: [""], resources: [pods/log, configmaps], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [get, create, update, delete]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}

{{/* Getting into any guest. The controller holds these because nobody may grant what they do not hold. It uses only the way to a guest's endpoint. */}}
{{- define "glovebox.rules.enter" }}
- apiGroups: [subresources.kubevirt.io]
  resources: [virtualmachineinstances/console, virtualmachineinstances/portforward]
  verbs: [get]
- apiGroups: [subresources.kubevirt.io]
  resources: [virtualmachines/start, virtualmachines/restart, virtualmachineinstances/reset, virtualmachineinstances/softreboot]
  verbs: [update]
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get]}
- {apiGroups: [""], resources: [pods/log, secrets], verbs: [get]}
{{- if include "glovebox.hasKata" . }}
- {apiGroups: [""], resources: [pods], verbs: [get, delete]}
- {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
{{- end }}
{{- end }}

{{- define "glovebox.rules.controller.cluster" }}
{{- include "glovebox.rules.endLeases.cluster" . }}
- {apiGroups: [glovebox.dev], resources: [sandboxes], verbs: [watch, delete]}
- {apiGroups: [glovebox.dev], resources: [sandboxpools], verbs: [watch]}
- {apiGroups: [glovebox.dev], resources: [usagerecords], verbs: [list, delete]}
- {apiGroups: [glovebox.dev], resources: [sandboxpools/status], verbs: [update]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [watch]}
- {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
- {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
# A finalizer must come off even in a namespace that is being deleted, where our Role has gone.
- {apiGroups: [glovebox.dev], resources: [workspaces], verbs: [list, watch, patch]}
- {apiGroups: [glovebox.dev], resources: [gpunodes], verbs: [list, watch, create, update, delete]}
- {apiGroups: [glovebox.dev], resources: [gpunodes/status], verbs: [update]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [get, list, watch]}
{{- if .Values.nodes.conversion }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}

{{/* Kubernetes keeps the Events of an object with no namespace in `default`. */}}
{{- define "glovebox.rules.nodeEvents" }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}

{{- define "glovebox.rules.recycle" }}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
{{- end }}

{{/* The admission policy narrows the write to its own node's report. */}}
{{- define "glovebox.rules.agent.cluster" }}
- {apiGroups: [glovebox.dev], resources: [gpunodes, sandboxpools], verbs: [list, watch]}
- {apiGroups: [glovebox.dev], resources: [gpunodes/status], verbs: [update]}
{{- end }}

{{- define "glovebox.rules.controller.namespace" }}
{{- include "glovebox.rules.endLeases.namespace" . }}
{{- include "glovebox.rules.enter" . }}
- {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [create, patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, update]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, create, patch]}
- {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [list, create, patch]}
- {apiGroups: [glovebox.dev], resources: [workspaces], verbs: [get, create, update, delete]}
- {apiGroups: [glovebox.dev], resources: [workspaces/status], verbs: [update]}
# The network probe's, the importer's, Kata's, and those that pull images ahead.
- {apiGroups: [""], resources: [pods], verbs: [create]}
{{- if include "glovebox.hasKata" . }}
- {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- end }}
- {apiGroups: [""], resources: [events, limitranges, resourcequotas], verbs: [list]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, create, update]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, create, update]}
{{- end }}

{{- define "glovebox.rules.leaderLock" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [glovebox-controller], verbs: [get, update]}
{{- end }}

{{/* So that the web page can say when the controller is down. */}}
{{- define "glovebox.rules.heartbeat" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [glovebox-controller], verbs: [get, list, watch]}
{{- end }}

{{- define "glovebox.rules.crds" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [sandboxes.glovebox.dev, sandboxpools.glovebox.dev, workspaces.glovebox.dev, gpunodes.glovebox.dev, usagerecords.glovebox.dev]
  verbs: [create, patch]
# It removes a default that an earlier release stored.
- {apiGroups: [glovebox.dev], resources: [sandboxpools], verbs: [list, patch]}
{{- end }}

{{- define "glovebox.rules.engineer.cluster" }}
- {apiGroups: [glovebox.dev], resources: [sandboxpools], verbs: [get, list, watch]}
- {apiGroups: [glovebox.dev], resources: [usagerecords], verbs: [get, list]}
{{- end }}

{{/* The admission policies narrow the writes to one's own, and the Secrets to user data. */}}
{{- define "glovebox.rules.engineer.namespace" }}
- {apiGroups: [glovebox.dev], resources: [sandboxes, workspaces], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
{{- end }}

{{- define "glovebox.rules.administrator.cluster" }}
- {apiGroups: [glovebox.dev], resources: [sandboxes, sandboxpools, workspaces, gpunodes, usagerecords], verbs: ["*"]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
# What `glovebox node add` and `remove` look at before they ask for anything.
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
- {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list]}
# What `glovebox doctor` looks at besides.
- {apiGroups: [""], resources: [namespaces, limitranges, resourcequotas], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gpu-operator-trusted-ca], verbs: [list]}
- {apiGroups: [batch], resources: [cronjobs], resourceNames: [glovebox-reaper], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [glovebox-controller], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicybindings], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
- {apiGroups: [nvidia.com], resources: [gpuclusters], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list]}
- {apiGroups: [cdi.kubevirt.io], resources: [cdis], verbs: [list]}
- {apiGroups: [config.openshift.io], resources: [proxies], verbs: [list]}
{{- end }}

{{/* In the release's namespace, where the controller's and the reaper's logs have the audit lines. */}}
{{- define "glovebox.rules.auditLog" }}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}

{{- define "glovebox.rules.administrator.namespace" }}
{{- include "glovebox.rules.enter" . }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
# What `glovebox verify` looks through for leftovers.
- {apiGroups: [""], resources: [secrets, persistentvolumeclaims], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [list]}
- {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [list]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
{{- end }}
