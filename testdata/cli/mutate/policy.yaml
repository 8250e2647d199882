apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: default-team
spec:
  rules:
    - name: add-label
      match:
        any:
          - resources:
              kinds: [Pod]
      mutate:
        patchStrategicMerge:
          metadata:
            labels:
              +(team): platform
---
# This one is careless on purpose: it adds its prefix each time that it runs.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: use-mirror
spec:
  rules:
    - name: prefix
      match:
        any:
          - resources:
              kinds: [Pod]
      mutate:
        foreach:
          - list: request.object.spec.containers
            patchStrategicMerge:
              spec:
                containers:
                  - name: "{{ element.name }}"
                    image: "mirror.example/{{ element.image }}"
