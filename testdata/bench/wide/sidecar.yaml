apiVersion: kubelatte.io/v1alpha1
kind: Template
metadata: {name: logs, namespace: ravelin}
spec:
  data: |
    spec:
      containers:
      - name: logs
        image: registry.example/logs:3
        args: [{{% .metadata.namespace | quote %}}]
---
apiVersion: kubelatte.io/v1alpha1
kind: Trigger
metadata: {name: logs, namespace: ravelin}
spec:
  mutationConfigs:
  - name: logs
    match: {kinds: [{apiGroups: [""], kinds: [Pod]}]}
    containers: [ravelin/logs/logs]
