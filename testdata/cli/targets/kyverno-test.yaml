apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: targets
policies: [policy.yaml]
resources: [resources.yaml]
targetResources: [targets.yaml]
results:
  - {policy: mark-stale, rule: mark, kind: ConfigMap, resources: [shop/cache], patchedResources: marked.yaml, result: pass}
