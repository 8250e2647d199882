apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: attic
  namespace: attic
spec:
  exceptions:
    - policyName: require-team
      ruleNames: [team-label]
  match:
    any:
      - resources:
          namespaces: [attic]
          kinds: [Pod]
