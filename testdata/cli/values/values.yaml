apiVersion: cli.kyverno.io/v1alpha1
kind: Values
globalValues:
  calendar.data.state: frozen
policies:
  - name: guard
    resources:
      - name: banner
        values:
          calendar.data.state: open
          request.object.metadata.annotations."example.com/sealed": "true"
      - name: notes
        values:
          request.operation: DELETE
namespaceSelector:
  - name: shop
    labels:
      tier: production
subresources:
  - subresource: {name: deployments/scale, kind: Scale, group: autoscaling, version: v1}
    parentResource: {name: deployments, kind: Deployment, group: apps, version: v1}
