apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: keep-off-the-host}
spec:
  validationActions: [Deny]
  evaluation: {background: {enabled: false}}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]
  validations:
  - expression: '!object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)'
    message: A Pod keeps to its own network and processes.
  - expression: object.spec.containers.all(c, !c.?securityContext.?privileged.orValue(false))
    message: No container is privileged.
