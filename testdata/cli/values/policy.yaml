apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: guard
spec:
  background: false
  validationFailureAction: Enforce
  rules:
    - name: frozen
      match:
        any:
          - resources:
              kinds: [ConfigMap]
              namespaceSelector:
                matchLabels:
                  tier: production
      context:
        - name: calendar
          configMap: {namespace: platform, name: calendar}
      validate:
        deny:
          conditions:
            all:
              - {key: "{{ calendar.data.state }}", operator: Equals, value: frozen}
    - name: deletes
      match:
        any:
          - resources:
              kinds: [ConfigMap]
              operations: [DELETE]
      validate:
        deny:
          conditions:
            all:
              - {key: janitor, operator: AnyNotIn, value: "{{ request.clusterRoles }}"}
    - name: scale
      match:
        any:
          - resources:
              kinds: [Deployment/scale]
      validate:
        pattern:
          spec:
            replicas: "<10"
    - name: sealed
      match:
        any:
          - resources:
              kinds: [ConfigMap]
              annotations:
                example.com/sealed: "true"
      validate:
        deny: {}
