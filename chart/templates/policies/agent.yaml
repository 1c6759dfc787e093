{{ include "glovebox.policyHead" (dict "root" . "name" "glovebox-agent") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [glovebox.dev], apiVersions: ["*"], resources: [gpunodes/status], operations: [UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == {{ printf "system:serviceaccount:%s:glovebox-agent" .Release.Namespace | squote }}
  validations:
    - expression: "object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])"
      message: an agent may report only its own node
      reason: Forbidden
