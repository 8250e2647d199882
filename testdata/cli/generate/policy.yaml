apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: furnish
spec:
  rules:
    - name: quota
      match:
        any:
          - resources:
              kinds: [Namespace]
      generate:
        apiVersion: v1
        kind: ResourceQuota
        name: pods
        namespace: "{{ request.object.metadata.name }}"
        data:
          spec:
            hard:
              pods: "20"
    - name: bundle
      match:
        any:
          - resources:
              kinds: [Namespace]
      generate:
        apiVersion: v1
        kind: ConfigMap
        name: ca
        namespace: "{{ request.object.metadata.name }}"
        clone:
          namespace: platform
          name: ca
