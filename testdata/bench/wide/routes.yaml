apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: bounded-routes}
spec:
  background: false
  rules:
  - name: timeout
    match: {any: [{resources: {kinds: [RouteTable]}}]}
    validate:
      failureAction: Enforce
      message: Each route needs a timeout of a minute at most, and weighted backends.
      pattern: {spec: {routes: [{timeout: <=60s, backends: [{weight: 1-100}]}]}}
