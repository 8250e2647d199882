apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: house-defaults}
spec:
  background: false
  rules:
  - name: owner
    match: {any: [{resources: {kinds: [Pod]}}]}
    mutate:
      patchStrategicMerge: {metadata: {labels: {+(owner): '{{ request.namespace }}'}}}
  - name: time-zone
    match: {any: [{resources: {kinds: [Pod]}}]}
    mutate:
      patchStrategicMerge: {spec: {containers: [{(name): '*', env: [{name: TZ, value: UTC}]}]}}
  - name: mirror
    match: {any: [{resources: {kinds: [Pod]}}]}
    mutate:
      foreach:
      - list: request.object.spec.containers
        patchStrategicMerge:
          spec:
            containers:
            - name: '{{ element.name }}'
              image: '{{ replace_all(element.image, ''registry.example/'', ''mirror.example/'') }}'
