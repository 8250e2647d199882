# Each outcome here is what the Kyverno 1.19.0 CLI gives. TestRecorded describes the fields.
- rule: {mutate: {foreach: [{list: request.object.spec.containers, patchStrategicMerge: {spec: {containers: [{name: "{{element.name}}", image: z}]}}}]}}
  object: {spec: {containers: [{name: a},{name: b},{name: c}]}}
  becomes: {spec: {containers: [{image: z, name: a}, {image: z, name: b}, {image: z, name: c}]}}
- rule: {mutate: {foreach: [{list: request.object.spec.containers, patchStrategicMerge: {spec: {containers: [{(name): "{{element.name}}", image: z}]}}}]}}
  object: {spec: {containers: [{name: a},{name: b},{name: c}]}}
  becomes: {spec: {containers: [{image: z, name: a}, {image: z, name: b}, {image: z, name: c}]}}
- rule: {validate: {message: "m {{request.object.kind}}", anyPattern: [{spec: {a: 1}},{spec: {(b): 1}},{spec: {^(c): [{a: 1}], d: 1}}]}}
  object: {spec: {}}
  result: fail
  message: "validation error: m Pod. rule r[0] failed at path /spec/a/ rule r[2] failed: resource value '<nil>' does not match '1' at path /spec/d/"
- rule: {validate: {anyPattern: [{spec: {a: 1}},{spec: {}}]}}
  object: {spec: {}}
  result: pass
  message: "validation rule 'r' anyPattern[1] passed."
- rule: {validate: {anyPattern: [{spec: {(a): 1}},{spec: {(b): 1}}]}}
  object: {spec: {}}
  result: skip
- rule: {validate: {deny: {}}}
  object: {spec: {}}
  result: fail
  message: "validation error: rule r failed"
- rule: {validate: {message: m, deny: {conditions: {all: [{key: 1, operator: Equals, value: 1, message: cm}]}}}}
  object: {spec: {}}
  result: fail
  message: "m; cm"
- rule: {validate: {message: m, deny: {conditions: {all: [{key: 1, operator: Equals, value: 2, message: cm}]}}}}
  object: {spec: {}}
  result: pass
  message: "validation rule 'r' passed."
- rule: {preconditions: {all: [{key: 1, operator: Equals, value: 2, message: cm}]}, validate: {message: m, deny: {}}}
  object: {spec: {}}
  result: skip
- rule: {preconditions: {all: [{key: "{{request.object.zz}}", operator: Equals, value: 2}]}, validate: {message: m, deny: {}}}
  object: {spec: {}}
  result: error
- rule: {validate: {message: "m", foreach: [{list: request.object.spec.containers, foreach: [{list: element.name, deny: {}}]}]}}
  object: {spec: {containers: [{name: a}]}}
  result: fail
  message: "validation failure: validation failure: m"
- rule: {validate: {foreach: [{list: request.object.spec.containers, pattern: {name: a}}]}}
  object: {spec: {containers: [{name: a}]}}
  result: pass
  message: "rule passed"
- rule: {validate: {foreach: [{list: "length(request.object.spec.a)", pattern: {name: a}}]}}
  object: {spec: {a: 1}}
  result: error
- rule: {validate: {foreach: [{list: request.object.spec.containers, deny: {conditions: {all: [{key: "{{element.image}}", operator: Equals, value: x}]}}}]}}
  object: {spec: {containers: [{name: a},{name: b, image: z}]}}
  result: error
- rule: {validate: {foreach: [{list: request.object.spec.containers, deny: {conditions: {all: [{key: "{{element.image}}", operator: Equals, value: x}]}}}]}}
  object: {spec: {containers: [{name: b, image: z},{name: a}]}}
  result: error
- rule: {validate: {foreach: [{list: request.object.spec.l, pattern: {spec: {a: 1}}}]}}
  object: {spec: {a: 1, l: [x]}}
  result: pass
  message: "rule passed"
- rule: {validate: {foreach: [{list: request.object.spec.l, elementScope: true, pattern: {spec: {a: 1}}}]}}
  object: {spec: {a: 1, l: [x]}}
  result: error
- rule: {mutate: {foreach: [{list: request.object.spec.zz, patchStrategicMerge: {spec: {a: 1}}}]}}
  object: {spec: {}}
  result: error
- rule: {mutate: {foreach: [{list: request.object.spec.l, patchStrategicMerge: {spec: {a: 1}}}]}}
  object: {spec: {a: 1, l: [x]}}
  result: skip
- rule: {mutate: {patchesJson6902: "- op: add\n  path: /spec/a\n  value: {{request.object.spec.l}}\n- op: add\n  path: /spec/b\n  value: \"{{request.object.spec.m}}\"\n- op: add\n  path: /spec/c\n  value: {{request.object.spec.s}}"}}
  object: {spec: {l: [x], m: 1, s: "12"}}
  becomes: {spec: {a: [x], b: '1', c: 12, l: [x], m: 1, s: '12'}}
- rule: {context: [{name: v, variable: {jmesPath: request.object.zz}}], validate: {message: "m {{v}}", deny: {conditions: {all: [{key: "{{v || 'd'}}", operator: Equals, value: d}]}}}}
  object: {spec: {}}
  result: error
- rule: {context: [{name: v, variable: {jmesPath: "request.object.spec.a"}}], validate: {message: "m {{v}}", deny: {conditions: {all: [{key: "{{v || 'd'}}", operator: Equals, value: d}]}}}}
  object: {spec: {a: null}}
  result: error
- rule: {validate: {podSecurity: {level: baseline, version: latest}}}
  object: {spec: {containers: [{name: a, image: nginx}]}}
  result: pass
  message: "Validation rule 'r' passed."
- rule: {validate: {podSecurity: {level: restricted, version: v1.29}}}
  object: {spec: {containers: [{name: a, image: nginx}]}}
  result: fail
  message: "Validation rule 'r' failed. It violates PodSecurity \"restricted:v1.29\": (Forbidden reason: allowPrivilegeEscalation != false, field error list: [spec.containers[0].securityContext.allowPrivilegeEscalation: Required value])(Forbidden reason: unrestricted capabilities, field error list: [spec.containers[0].securityContext.capabilities.drop: Required value])(Forbidden reason: runAsNonRoot != true, field error list: [spec.containers[0].securityContext.runAsNonRoot: Required value])(Forbidden reason: seccompProfile, field error list: [spec.containers[0].securityContext.seccompProfile.type: Required value])"
- rule: {validate: {podSecurity: {level: baseline, version: latest}}}
  object: {apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {hostIPC: true, containers: [{name: a, image: nginx}]}}}}
  result: fail
  message: "Validation rule 'r' failed. It violates PodSecurity \"baseline:latest\": (Forbidden reason: host namespaces, field error list: [spec.template.spec.hostIPC is forbidden, forbidden values found: true])"
- rule: {mutate: {patchStrategicMerge: {spec: {limits: {+(memory): "{{ request.object.spec.a || `null` }}"}}}}}
  object: {spec: {}}
  becomes: {spec: {limits: {}}}
- rule: {mutate: {patchesJson6902: "- op: add\n  path: /spec/a\n  value: {{request.object.spec.s}}00\n- op: add\n  path: /spec/b\n  value: {{request.object.spec.s}}Gi"}}
  object: {spec: {s: "3"}}
  becomes: {spec: {s: "3", a: 300, b: 3Gi}}
