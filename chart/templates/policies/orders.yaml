{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-orders") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [glovebox.dev], apiVersions: ["*"], resources: [sandboxes], operations: [CREATE, UPDATE]}
  variables:
    - name: manager
      expression: {{ include "glovebox.cel.isManager" . | quote }}
    - name: before
      expression: "request.operation == 'CREATE' ? dyn({}) : dyn(oldObject.spec)"
    - name: changed
      expression: "['promoted', 'endRequest'].filter(field, dyn(object.spec)[?field] != variables.before[?field])"
  validations:
    - expression: "!('promoted' in variables.changed) || variables.manager"
      message: only an administrator may put a request first
      reason: Forbidden
    - expression: >-
        !('endRequest' in variables.changed) || !has(variables.before.endRequest) ||
        variables.before.endRequest.?by.orValue('') == request.userInfo.username || variables.manager
      message: only an administrator may change an end that does not name you as the one who asked for it
      reason: Forbidden
    # Whoever removes it may change the sandbox's size in the same write.
    - expression: "!has(variables.before.change) || dyn(object.spec).?change == variables.before.?change || variables.manager"
      message: an earlier change is still waiting for the controller's answer
      reason: Forbidden
    # The audit line believes these names. A restore brings back those of others.
    - expression: >-
        variables.changed.all(field, dyn(object.spec)[?field].?by.orValue('') in ['', request.userInfo.username]) ||
        request.operation == 'CREATE' && variables.manager
      message: by can name only yourself
      reason: Forbidden

{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-maintenance") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [glovebox.dev], apiVersions: ["*"], resources: [gpunodes], operations: [UPDATE]}
  validations:
    # Not by comparing whole entries, since a client may spell a time another way.
    - expression: >-
        object.spec.?maintenance.orValue([]).all(entry, entry.?by.orValue('') in ['', request.userInfo.username] ||
        oldObject.spec.?maintenance.orValue([]).exists(old, old.?by == entry.?by &&
        timestamp(old.from) == timestamp(entry.from) && timestamp(old.until) == timestamp(entry.until)))
      message: by can name only yourself
      reason: Forbidden
