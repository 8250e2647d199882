apiVersion: v1
kind: ConfigMap
metadata:
  name: ca
  namespace: platform
data:
  issuer: example
