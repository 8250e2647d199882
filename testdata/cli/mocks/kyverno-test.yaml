apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: mocks
policies: [policy.yaml]
resources: [resources.yaml]
apiCallResponses:
  - url: https://approvals.invalid/web
    method: GET
    response: {statusCode: 200, body: {approved: true}}
  - url: https://approvals.invalid/db
    response: {statusCode: 503, body: {}}
globalContextEntries:
  - name: inventory
    data: {site: {apps: [{name: web}]}}
    fieldPath: site
    projections:
      - {name: names, path: "apps[].name"}
results:
  - {policy: ask, rule: service, kind: Pod, resources: [web], result: pass}
  - {policy: ask, rule: service, kind: Pod, resources: [db], result: error}
  - {policy: ask, rule: entry, kind: Pod, resources: [web], result: pass}
  - {policy: ask, rule: entry, kind: Pod, resources: [db], result: fail}
  - {policy: ask, rule: unanswered, kind: Pod, resources: [web], result: pass}
