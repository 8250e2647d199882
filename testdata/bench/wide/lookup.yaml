apiVersion: v1
kind: ConfigMap
metadata: {name: teams, namespace: bench}
data: {known: '["a", "b", "c"]'}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: known-teams}
spec:
  background: false
  rules:
  - name: team
    match: {any: [{resources: {kinds: [Pod]}}]}
    context:
    - {name: teams, configMap: {name: teams, namespace: bench}}
    - {name: here, apiCall: {urlPath: '/api/v1/namespaces/{{ request.namespace }}', jmesPath: status.phase}}
    validate:
      failureAction: Enforce
      message: The team is not known.
      deny:
        conditions:
          any:
          - {key: '{{ here }}', operator: NotEquals, value: Active}
          - {key: '{{ request.object.metadata.labels.team || ''none'' }}', operator: AnyNotIn, value: '{{ teams.data.known }}'}
