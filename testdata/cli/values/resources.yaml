apiVersion: v1
kind: ConfigMap
metadata:
  name: prices
  namespace: shop
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: banner
  namespace: shop
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: notes
  namespace: attic
---
apiVersion: autoscaling/v1
kind: Scale
metadata:
  name: api
  namespace: shop
spec:
  replicas: 50
