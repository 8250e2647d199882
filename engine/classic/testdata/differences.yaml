# Cases in which Ravelin departs from Kyverno 1.19.0 on purpose; docs/compatibility.md lists them.

# An add anchor is judged for each item. Kyverno lets the first item decide for all.
- merge: {spec: {containers: [{(name): "*", +(image): z}]}}
  object: {spec: {containers: [{name: a}, {name: b, image: q}, {name: c}]}}
  becomes: {spec: {containers: [{name: a, image: z}, {name: b, image: q}, {name: c, image: z}]}}
- merge: {spec: {containers: [{(name): "*", r: {+(image): z}}]}}
  object: {spec: {containers: [{name: a, r: {image: q}}, {name: b}]}}
  becomes: {spec: {containers: [{name: a, r: {image: q}}, {name: b, r: {image: z}}]}}
- merge: {spec: {containers: [{(name): b, +(image): z}]}}
  object: {spec: {containers: [{name: a}, {name: b, image: q}]}}
  result: skip
# So is a condition on an inner list.
- merge: {spec: {containers: [{(name): "*", env: [{(name): v, value: z}]}]}}
  object: {spec: {containers: [{name: a, env: [{name: u}, {name: v}]}, {name: b, env: [{name: w}]}]}}
  becomes: {spec: {containers: [{name: a, env: [{name: v, value: z}, {name: u}]}, {name: b, env: [{name: w}]}]}}
# A plain name beside an add anchor selects that item. Kyverno ignores it and changes all.
- merge: {spec: {containers: [{name: b, +(image): z}]}}
  object: {spec: {containers: [{name: a}, {name: b}]}}
  becomes: {spec: {containers: [{name: b, image: z}, {name: a}]}}
- merge: {spec: {containers: [{name: x, +(image): z}]}}
  object: {spec: {containers: [{name: a}]}}
  result: skip

# Anchors edit the items that they select. Kyverno drops the others, or all, from a list not merged by name.
- merge: {spec: {containers: [{(name): b, image: z}]}}
  object: {apiVersion: x.io/v1, kind: Foo, spec: {containers: [{name: a}, {name: b, k: 1}]}}
  becomes: {spec: {containers: [{name: a}, {name: b, k: 1, image: z}]}}
- merge: {spec: {containers: [{(name): "*", volumeMounts: [{(mountPath): /a, readOnly: true}]}]}}
  object: {spec: {containers: [{name: a, volumeMounts: [{name: v, mountPath: /a}, {name: w, mountPath: /b}]}]}}
  becomes: {spec: {containers: [{name: a, volumeMounts: [{name: v, mountPath: /a, readOnly: true}, {name: w, mountPath: /b}]}]}}
# Several anchored items all apply.
- merge: {spec: {containers: [{(name): b, image: z}, {name: d}, {(name): a, image: z}]}}
  object: {spec: {containers: [{name: a}, {name: b}, {name: c}]}}
  becomes: {spec: {containers: [{name: d}, {name: b, image: z}, {name: a, image: z}, {name: c}]}}
- merge: {spec: {containers: [{(name): "*", image: z}, {(name): a, k: z}]}}
  object: {spec: {containers: [{name: a}, {name: b}]}}
  becomes: {spec: {containers: [{name: a, image: z, k: z}, {name: b, image: z}]}}
# An item without its key is an error. Kyverno empties the list.
- merge: {spec: {containers: [{image: z}]}}
  object: {spec: {containers: [{name: a}]}}
  result: error
# What is under a conditional anchor is never written.
- merge: {spec: {(a): {b: "*"}, c: 1}}
  object: {spec: {a: {b: 1}}}
  becomes: {spec: {a: {b: 1}, c: 1}}
- merge: {spec: {(containers): [{image: "x*"}], c: 1}}
  object: {spec: {containers: [{name: a, image: xx}]}}
  becomes: {spec: {containers: [{name: a, image: xx}], c: 1}}

# A port without a protocol finds its port. Kyverno changes nothing.
- merge: {spec: {containers: [{name: a, ports: [{containerPort: 80, name: x}]}]}}
  object: {spec: {containers: [{name: a, ports: [{containerPort: 81, protocol: TCP}, {containerPort: 80, protocol: TCP}]}]}}
  becomes: {spec: {containers: [{name: a, ports: [{containerPort: 81, protocol: TCP}, {containerPort: 80, protocol: TCP, name: x}]}]}}
# Newer lists of a Pod merge as Kubernetes says. Kyverno replaces them.
- merge: {spec: {schedulingGates: [{name: a}]}}
  object: {spec: {schedulingGates: [{name: b}]}}
  becomes: {spec: {schedulingGates: [{name: a}, {name: b}]}}
# A repeated variable is left alone unless the patch names it. Kyverno drops repeats everywhere.
- merge: {spec: {containers: [{name: a, env: [{name: e, value: "3"}]}]}}
  object: {spec: {containers: [{name: a, env: [{name: d, value: "1"}, {name: e}, {name: d, value: "2"}, {name: e}]}]}}
  becomes: {spec: {containers: [{name: a, env: [{name: e, value: "3"}, {name: d, value: "1"}, {name: d, value: "2"}]}]}}

# A missing list is not padded with nulls.
- patch: [{op: add, path: /spec/a/2, value: 1}]
  object: {spec: {}}
  result: error
# A value cannot rewrite the patch around it.
- rule: {mutate: {patchesJson6902: "- op: add\n  path: /spec/a\n  value: \"{{request.object.spec.s}}\""}}
  object: {spec: {s: "x\"\n- op: add\n  path: /spec/hostPID\n  value: \"true"}}
  becomes: {spec: {s: "x\"\n- op: add\n  path: /spec/hostPID\n  value: \"true", a: "x\"\n- op: add\n  path: /spec/hostPID\n  value: \"true"}}

# A wildcard key checks every key that it fits. Kyverno checks one at random.
- pattern: {metadata: {labels: {"a*": x}}}
  object: {metadata: {labels: {a1: x, a2: z, a3: x}}}
  result: fail
  message: "validation error: rule r failed at path /metadata/labels/a2/"
# A message whose variable is missing is shown as written.
- rule: {validate: {message: "m {{request.object.zz}}", deny: {}}}
  object: {spec: {}}
  result: fail
  message: "m {{request.object.zz}}"
