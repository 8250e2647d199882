apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: mutate
policies: [policy.yaml]
resources: [resources.yaml]
results:
  - {policy: default-team, rule: add-label, kind: Pod, resources: [web], patchedResources: labelled.yaml, result: pass}
  - {policy: default-team, rule: add-label, kind: Pod, resources: [db], patchedResources: labelled.yaml, result: skip}
  - {policy: use-mirror, rule: prefix, kind: Pod, resources: [web], patchedResources: mirrored.yaml, result: pass}
