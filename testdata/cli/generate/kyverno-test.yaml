apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: generate
policies: [policy.yaml]
resources: [resources.yaml]
results:
  - {policy: furnish, rule: quota, kind: Namespace, resources: [shop], generatedResource: quota.yaml, result: pass}
  - {policy: furnish, rule: bundle, kind: Namespace, resources: [shop], cloneSourceResource: source.yaml, generatedResource: copy.yaml, result: pass}
