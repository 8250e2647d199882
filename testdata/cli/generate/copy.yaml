apiVersion: v1
kind: ConfigMap
metadata:
  name: ca
  namespace: shop
data:
  issuer: example
