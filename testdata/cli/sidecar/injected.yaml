apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: app
      image: nginx:1.27
    - name: logs
      image: fluent-bit:3.2
      args: [--tag=web]
