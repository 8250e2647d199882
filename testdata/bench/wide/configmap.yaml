apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: tidy-configmaps}
spec:
  background: false
  rules:
  - name: label
    match: {any: [{resources: {kinds: [ConfigMap], namespaces: [bench]}}]}
    mutate:
      patchStrategicMerge: {metadata: {labels: {+(owner): platform}}}
  - name: no-keys
    match: {any: [{resources: {kinds: [ConfigMap], namespaces: [bench]}}]}
    validate:
      failureAction: Enforce
      message: Private keys belong in Secrets.
      deny:
        conditions:
          any:
          - {key: '{{ request.object.data.* | [?contains(@, ''PRIVATE KEY'')] | length(@) }}', operator: GreaterThan, value: 0}
