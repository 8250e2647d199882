apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: app
      image: nginx:1.27
---
apiVersion: v1
kind: Pod
metadata:
  name: db
  labels:
    team: data
spec:
  containers:
    - name: app
      image: postgres:17
