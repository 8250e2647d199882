apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: routetables.bench.example}
spec:
  group: bench.example
  names: {kind: RouteTable, plural: routetables}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
