apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: ask
spec:
  validationFailureAction: Enforce
  rules:
    - name: service
      match:
        any:
          - resources:
              kinds: [Pod]
      context:
        - name: approved
          apiCall:
            service:
              url: https://approvals.invalid/{{ request.object.metadata.name }}
            jmesPath: approved
      validate:
        deny:
          conditions:
            all:
              - {key: "{{ approved }}", operator: Equals, value: false}
    - name: entry
      match:
        any:
          - resources:
              kinds: [Pod]
      context:
        - name: names
          globalReference: {name: inventory.names}
      validate:
        deny:
          conditions:
            all:
              - {key: "{{ request.object.metadata.name }}", operator: AnyNotIn, value: "{{ names }}"}
    - name: unanswered
      match:
        any:
          - resources:
              kinds: [Pod]
      context:
        - name: switches
          configMap: {namespace: platform, name: switches}
      validate:
        deny:
          conditions:
            all:
              - {key: "{{ switches.data.lockdown || 'off' }}", operator: Equals, value: "on"}
