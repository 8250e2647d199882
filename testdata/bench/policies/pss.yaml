apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: keep-off-the-host}
spec:
  background: false
  validationFailureAction: Enforce
  rules:
  - name: namespaces
    match: {any: [{resources: {kinds: [Pod]}}]}
    validate:
      message: A Pod keeps to its own network and processes.
      pattern: {spec: {=(hostNetwork): false, =(hostPID): false}}
  - name: privilege
    match: {any: [{resources: {kinds: [Pod]}}]}
    validate:
      message: No container is privileged.
      pattern: {spec: {containers: [{=(securityContext): {=(privileged): false}}]}}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: few-capabilities}
spec:
  background: false
  validationFailureAction: Enforce
  rules:
  - name: added
    match: {any: [{resources: {kinds: [Pod]}}]}
    validate:
      message: Only NET_BIND_SERVICE may be added.
      foreach:
      - list: request.object.spec.containers
        deny:
          conditions:
            any:
            - {key: '{{ element.securityContext.capabilities.add || `[]` }}', operator: AnyNotIn, value: [NET_BIND_SERVICE]}
