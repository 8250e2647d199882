apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: values
policies: [policy.yaml]
resources: [resources.yaml]
variables: values.yaml
userinfo: user.yaml
results:
  - {policy: guard, rule: frozen, kind: ConfigMap, resources: [prices], result: fail}
  - {policy: guard, rule: frozen, kind: ConfigMap, resources: [banner], result: pass}
  - {policy: guard, rule: frozen, kind: ConfigMap, resources: [notes], result: skip}
  - {policy: guard, rule: deletes, kind: ConfigMap, resources: [notes], result: pass}
  - {policy: guard, rule: deletes, kind: ConfigMap, resources: [prices], result: skip}
  - {policy: guard, rule: deletes, kind: ConfigMap, resources: [prices], operation: DELETE, result: pass}
  - {policy: guard, rule: scale, kind: Scale, resources: [api], result: fail}
  - {policy: guard, rule: sealed, kind: ConfigMap, resources: [banner], result: fail}
