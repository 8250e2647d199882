apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: sidecar
policies: [policy.yaml]
resources: [resources.yaml]
results:
  - {policy: ravelin/logs, rule: inject, kind: Pod, resources: [web], patchedResources: injected.yaml, result: pass}
  - {policy: ravelin/logs, rule: inject, kind: Pod, resources: [db], result: skip}
