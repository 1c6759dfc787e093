{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-ownership") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [glovebox.dev], apiVersions: ["*"], resources: [sandboxes, workspaces], operations: [CREATE, UPDATE, DELETE]}
  variables:
    - name: owner
      expression: "request.operation == 'CREATE' ? object.spec.owner : oldObject.spec.owner"
    - name: manager
      expression: {{ include "glovebox.cel.isManager" . | quote }}
    # Without these, foreground deletion and the deletion of a namespace hang.
    - name: janitor
      expression: >-
        request.operation != 'CREATE' && request.userInfo.username in ['system:kube-controller-manager',
        'system:serviceaccount:kube-system:generic-garbage-collector', 'system:serviceaccount:kube-system:namespace-controller']
    - name: deletedBy
      expression: "request.operation == 'DELETE' ? '' : object.metadata.?annotations[?'glovebox.dev/deleted-by'].orValue('')"
  validations:
    - expression: variables.owner == request.userInfo.username || variables.janitor || variables.manager
      messageExpression: "'this ' + (request.resource.resource == 'workspaces' ? 'workspace' : 'sandbox') + ' belongs to ' + variables.owner + ', and you are ' + request.userInfo.username"
      reason: Forbidden
    - expression: request.operation != 'UPDATE' || object.spec.owner == variables.owner || variables.manager
      message: only an administrator may hand a workspace to another owner
      reason: Forbidden
    - expression: >-
        request.operation != 'UPDATE' || !('glovebox.dev/cleanup' in oldObject.metadata.?finalizers.orValue([])) ||
        'glovebox.dev/cleanup' in object.metadata.?finalizers.orValue([]) || variables.manager
      message: only glovebox removes its finalizer, once the guest or the volume is gone
      reason: Forbidden
    # The audit line believes this annotation.
    - expression: >-
        variables.deletedBy in ['', request.userInfo.username] || (request.operation == 'CREATE' ? variables.manager :
        variables.deletedBy == oldObject.metadata.?annotations[?'glovebox.dev/deleted-by'].orValue(''))
      message: glovebox.dev/deleted-by can name only yourself
      reason: Forbidden

{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-user-data") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ include "glovebox.sandboxNamespaceSelector" . }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
  matchConditions:
    # Such as the pool's webhook. Another type could be a service account's token.
    - name: is-not-an-administrators-plain-secret
      expression: >-
        !(object.?type.orValue('Opaque') == 'Opaque' && {{ include "glovebox.cel.isManager" . }})
    - name: has-the-right-from-this-chart
      expression: >-
        authorizer.group('glovebox.dev').resource('sandboxes').namespace(request.namespace).check('create').allowed() &&
        !authorizer.group('').resource('secrets').namespace(request.namespace).check('update').allowed()
  validations:
    # The name keeps it from taking the place of a seed, or of a Secret that a pool names.
    - expression: >-
        object.?type.orValue('') == 'glovebox.dev/user-data' && object.metadata.name.matches('[.]user-data-[a-z0-9-]+$')
      message: you may create only Secrets of the type glovebox.dev/user-data here, with a name such as SANDBOX.user-data-1
      reason: Forbidden
    - expression: >-
        object.metadata.?annotations[?'glovebox.dev/owner'].orValue('') == request.userInfo.username ||
        {{ include "glovebox.cel.isManager" . }}
      messageExpression: "'its annotation glovebox.dev/owner must be ' + request.userInfo.username"
      reason: Forbidden
