apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: cel
policies: [policy.yaml]
resources: [resources.yaml]
context: context.yaml
results:
  - {isValidatingPolicy: true, policy: known-app, kind: Pod, resources: [web], result: pass}
  - {isValidatingPolicy: true, policy: known-app, kind: Pod, resources: [db], result: fail}
  - {isMutatingPolicy: true, policy: default-team, kind: Pod, resources: [web], patchedResources: labelled.yaml, result: pass}
  - {isDeletingPolicy: true, policy: drop-databases, kind: Pod, resources: [db], result: pass}
  - {isDeletingPolicy: true, policy: drop-databases, kind: Pod, resources: [web], result: fail}
