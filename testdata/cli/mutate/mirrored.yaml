apiVersion: v1
kind: Pod
metadata:
  name: web
  labels:
    team: platform
spec:
  containers:
    - name: app
      image: mirror.example/nginx:1.27
