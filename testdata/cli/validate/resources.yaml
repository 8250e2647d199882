apiVersion: v1
kind: Pod
metadata:
  name: web
  labels:
    team: shop
spec:
  containers:
    - name: web
      image: nginx:latest
---
apiVersion: v1
kind: Pod
metadata:
  name: legacy
  namespace: attic
spec:
  containers:
    - name: app
      image: httpd:2.4
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  template:
    spec:
      containers:
        - name: api
          image: api:1.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
