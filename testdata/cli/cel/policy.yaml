apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: known-app
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: object.metadata.name in resource.Get("v1", "configmaps", "platform", "apps").data
      message: The app is not registered.
---
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: default-team
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - {name: unlabelled, expression: "!has(object.metadata.labels)"}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: 'Object{metadata: Object.metadata{labels: {"team": "platform"}}}'
---
apiVersion: policies.kyverno.io/v1
kind: DeletingPolicy
metadata:
  name: drop-databases
spec:
  schedule: "0 * * * *"
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods]}
  conditions:
    - {name: database, expression: "object.metadata.name == 'db'"}
