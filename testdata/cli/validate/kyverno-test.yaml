apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: validate
policies: [policy.yaml]
resources: [resources.yaml]
exceptions: [exception.yaml]
results:
  - {policy: require-team, rule: team-label, kind: Pod, resources: [web], result: pass}
  - {policy: require-team, rule: team-label, kind: Pod, resources: [attic/legacy], result: skip}
  - {policy: require-team, rule: team-label, kind: Deployment, resources: [api], result: fail}
  - {policy: require-team, rule: team-label, kind: ConfigMap, resources: [settings], result: skip}
  - {policy: pin-images, rule: no-latest, kind: Pod, resources: [default/web], result: fail}
  - {policy: pin-images, rule: autogen-no-latest, kind: Deployment, resources: [api], result: pass}
