apiVersion: kubelatte.io/v1alpha1
kind: Template
metadata:
  name: logs
  namespace: ravelin
spec:
  data: |
    spec:
      containers:
        - name: logs
          image: fluent-bit:3.2
          args: ["--tag={{% .metadata.name %}}"]
---
apiVersion: kubelatte.io/v1alpha1
kind: Trigger
metadata:
  name: logs
  namespace: ravelin
spec:
  mutationConfigs:
    - name: inject
      objectSelector: {kind: Pod, name: ^web$}
      containers: [ravelin/logs/logs]
