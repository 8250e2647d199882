# Each outcome here is what the Kyverno 1.19.0 CLI gives. TestRecorded describes the fields.
- merge: {spec: {containers: [{name: b, image: z}]}}
  object: {spec: {containers: [{name: a},{name: b},{name: c}]}}
  becomes: {spec: {containers: [{image: z, name: b}, {name: a}, {name: c}]}}
- merge: {spec: {containers: [{name: d, image: z},{name: b, image: z}]}}
  object: {spec: {containers: [{name: a},{name: b},{name: c}]}}
  becomes: {spec: {containers: [{image: z, name: d}, {image: z, name: b}, {name: a}, {name: c}]}}
- merge: {spec: {containers: [{(name): b, image: z}]}}
  object: {spec: {containers: [{name: a},{name: b},{name: c}]}}
  becomes: {spec: {containers: [{image: z, name: b}, {name: a}, {name: c}]}}
- merge: {spec: {containers: [{name: b}]}}
  object: {spec: {containers: [{name: a},{name: b},{name: c}]}}
  becomes: {spec: {containers: [{name: b}, {name: a}, {name: c}]}}
- merge: {spec: {volumes: [{name: x, +(image): z}]}}
  object: {spec: {}}
  result: skip
- merge: {spec: {containers: [{(name): "*", env: [{name: z, value: "1"},{name: b, value: "1"}]}]}}
  object: {spec: {containers: [{name: a, env: [{name: a, value: x},{name: b, valueFrom: {a: 1}}]}]}}
  becomes: {spec: {containers: [{env: [{name: z, value: '1'}, {name: b, value: '1', valueFrom: {a: 1}}, {name: a, value: x}], name: a}]}}
- merge: {spec: {volumes: [{name: x, emptyDir: {}}], securityContext: {}, l: []}}
  object: {spec: {}}
  becomes: {spec: {l: [], volumes: [{name: x}]}}
- merge: {spec: {a: null, b: {c: null}, d: {e: null, f: 1}}}
  object: {spec: {a: 1, z: null, q: {r: null}, containers: [{name: a, x: null}], tolerations: [{a: null}]}}
  becomes: {spec: {b: {}, containers: [{name: a, x: null}], d: {f: 1}, q: {r: null}, tolerations: [{a: null}], z: null}}
- merge: {spec: {tolerations: [{key: a}]}}
  object: {spec: {tolerations: [{key: b}]}}
  becomes: {spec: {tolerations: [{key: a}]}}
- merge: {spec: {containers: [{name: b}]}}
  object: {apiVersion: x.io/v1, kind: Foo, spec: {containers: [{name: a}]}}
  becomes: {spec: {containers: [{name: b}]}}
- merge: {metadata: {finalizers: [b, c]}}
  object: {metadata: {finalizers: [a, c]}}
  becomes: {metadata: {finalizers: [b, c, a]}}
- merge: {metadata: {finalizers: [b, c]}}
  object: {apiVersion: x.io/v1, kind: Foo, metadata: {finalizers: [a, c]}}
  becomes: {metadata: {finalizers: [b, c]}}
- merge: {spec: {tolerations: [{(key): b, value: z}]}}
  object: {spec: {tolerations: [{key: b},{key: c}]}}
  result: skip
- merge: {spec: {containers: [{name: a, $patch: delete}]}}
  object: {spec: {containers: [{name: a},{name: b}]}}
  becomes: {spec: {containers: [{name: b}]}}
- merge: {spec: {containers: [{name: c}, {$patch: replace}]}}
  object: {spec: {containers: [{name: a},{name: b}]}}
  becomes: {spec: {containers: [{name: c}]}}
- merge: {spec: {a: {$patch: replace, x: 1}, b: {$patch: delete}}}
  object: {spec: {a: {z: 1}, b: {z: 1}}}
  becomes: {spec: {a: {x: 1}}}
- merge: {spec: {containers: [{name: a, ports: [{containerPort: 80, protocol: UDP}]}]}}
  object: {spec: {containers: [{name: a, ports: [{containerPort: 81, protocol: TCP},{containerPort: 80, protocol: TCP}]}]}}
  becomes: {spec: {containers: [{name: a, ports: [{containerPort: 80, protocol: UDP}, {containerPort: 81, protocol: TCP}, {containerPort: 80, protocol: TCP}]}]}}
- merge: {spec: {ports: [{port: 80, protocol: TCP, name: x}]}}
  object: {kind: Service, spec: {ports: [{port: 81, protocol: TCP},{port: 80, protocol: TCP}]}}
  becomes: {spec: {ports: [{port: 81, protocol: TCP}, {name: x, port: 80, protocol: TCP}]}}
- merge: {spec: {containers: [{<(image): x, k: 1}], a: 1}}
  object: {spec: {containers: [{name: a, image: x},{name: b, image: z}]}}
  becomes: {spec: {a: 1, containers: [{image: x, name: a}, {image: z, name: b}]}}
- merge: {spec: {volumes: [{<(emptyDir): {}}], a: 1}}
  object: {spec: {volumes: []}}
  becomes: {spec: {a: 1, volumes: []}}
- merge: {spec: {volumes: [{<(emptyDir): {}}], a: 1}}
  object: {spec: {}}
  result: skip
- merge: {spec: {volumes: [{(name): x, k: 1}], a: 1}}
  object: {spec: {}}
  becomes: {spec: {a: 1}}
- merge: {spec: {(a): {+(b): 1}, c: 1}}
  object: {spec: {a: {z: 1}}}
  becomes: {spec: {a: {b: 1, z: 1}, c: 1}}
- merge: {spec: {a: {b: 1}}}
  object: {spec: {a: x}}
  result: error
- merge: {spec: {a: x}}
  object: {spec: {a: {b: 1}}}
  result: error
- merge: {spec: {a: 1, b: "2", c: true}}
  object: {spec: {a: x, b: 1, c: "false"}}
  becomes: {spec: {a: '1', b: '2', c: 'true'}}
- merge: {spec: {containers: [], tolerations: []}}
  object: {spec: {containers: [{name: a}], tolerations: [{key: a}]}}
  becomes: {spec: {containers: [{name: a}], tolerations: []}}
- merge: {spec: {+(tolerations): [{key: a}], +(x): {+(b): 1}, =(q): 1}}
  object: {spec: {}}
  becomes: {spec: {=(q): 1, tolerations: [{key: a}], x: {b: 1}}}
- merge: {imagePullSecrets: [{name: a}], secrets: [{name: a}]}
  object: {kind: ServiceAccount, imagePullSecrets: [{name: b}], secrets: [{name: b}]}
  becomes: {imagePullSecrets: [{name: a}], secrets: [{name: a}, {name: b}]}
- patch: [{op: replace, path: /spec/a, value: 1}]
  object: {spec: {}}
  result: error
- patch: [{op: remove, path: /spec/a/b}]
  object: {spec: {}}
  result: skip
- patch: [{op: remove, path: /spec/a/5}]
  object: {spec: {a: [1]}}
  result: skip
- patch: [{op: add, path: /spec/a/0/b, value: 1}]
  object: {spec: {}}
  becomes: {spec: {a: [{b: 1}]}}
- patch: [{op: add, path: /spec/a/-/b, value: 1}]
  object: {spec: {a: [1]}}
  result: error
- patch: [{op: add, path: /spec/a/-1, value: 2}]
  object: {spec: {a: [1]}}
  becomes: {spec: {a: [1, 2]}}
- patch: [{op: add, path: /spec/a/3, value: 2}]
  object: {spec: {a: [1]}}
  result: error
- patch: [{op: test, path: /spec/a, value: 2},{op: add, path: /spec/b, value: 2}]
  object: {spec: {a: 1}}
  result: error
- patch: [{op: add, path: /spec/a/b, value: 2}]
  object: {spec: {a: null}}
  becomes: {spec: {a: {b: 2}}}
- merge: {spec: {a: 1, b: "2", c: true, d: "true"}}
  object: {spec: {a: x, b: 1, c: "false", d: false}}
  becomes: {spec: {a: '1', b: '2', c: 'true', d: 'true'}}
- merge: {spec: {+(a): 1, +(b): {}, c: [{}]}}
  object: {spec: {a: null}}
  result: skip
- merge: {spec: {containers: [{name: a, ports: [{containerPort: 82, protocol: TCP},{containerPort: 80, protocol: TCP, name: x}]}]}}
  object: {spec: {containers: [{name: a, ports: [{containerPort: 81, protocol: TCP},{containerPort: 80, protocol: TCP}]}]}}
  becomes: {spec: {containers: [{name: a, ports: [{containerPort: 82, protocol: TCP}, {containerPort: 81, protocol: TCP}, {containerPort: 80, name: x, protocol: TCP}]}]}}
- merge: {spec: {containers: [{name: a, ports: [{containerPort: 82},{containerPort: 80, name: x}]}]}}
  object: {spec: {containers: [{name: a, ports: [{containerPort: 81},{containerPort: 80}]}]}}
  becomes: {spec: {containers: [{name: a, ports: [{containerPort: 82}, {containerPort: 80, name: x}, {containerPort: 81}]}]}}
- merge: {spec: {containers: [{(name): b, image: q}]}}
  object: {spec: {containers: [{name: a},{name: b, image: q}]}}
  becomes: {spec: {containers: [{image: q, name: b}, {name: a}]}}
- merge: {spec: {containers: [{(name): b, $patch: delete}]}}
  object: {spec: {containers: [{name: a},{name: b, image: q}]}}
  becomes: {spec: {containers: [{name: a}]}}
- merge: {spec: {containers: [{(image): q, name: z, k: 1}]}}
  object: {spec: {containers: [{name: a},{name: b, image: q}]}}
  becomes: {spec: {containers: [{image: q, k: 1, name: b}, {name: a}]}}
- patch: [{op: add, path: /spec/a/-1/b/-1, value: 1}]
  object: {spec: {}}
  becomes: {spec: {a: [{b: [1]}]}}
