apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: mark-stale
spec:
  rules:
    - name: mark
      match:
        any:
          - resources:
              kinds: [Namespace]
      mutate:
        targets:
          - apiVersion: v1
            kind: ConfigMap
            name: cache
            namespace: "{{ request.object.metadata.name }}"
        patchStrategicMerge:
          metadata:
            labels:
              stale: "true"
