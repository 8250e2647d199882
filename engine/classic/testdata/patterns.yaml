# Each outcome here is what the Kyverno 1.19.0 CLI gives. TestRecorded describes the fields.
- pattern: {spec: {(a): 1, (b): 1, c: 1}}
  object: {spec: {a: 1, b: 2, c: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/b/"
- pattern: {spec: {(a): 1, (b): 1, c: 1}}
  object: {spec: {a: 2, b: 1, c: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/"
- pattern: {spec: {(a): 1, =(b): 1, c: 1}}
  object: {spec: {a: 2, c: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/"
- pattern: {spec: {(a): 1, =(b): 1, c: 1}}
  object: {spec: {a: 2, b: 2, c: 1}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/"
- pattern: {spec: {(a): 1, =(b): 1, c: 1}}
  object: {spec: {a: 2, b: 1, c: 1}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/"
- pattern: {spec: {=(a): [{(x): 1, z: 1}], =(b): [{(x): 1, z: 1}], c: 1}}
  object: {spec: {a: [{x: 2}], b: [{x: 1, z: 1}], c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {=(a): [{(x): 1, z: 1}], =(b): [{(x): 1, z: 1}], c: 1}}
  object: {spec: {a: [{x: 2}], c: 1}}
  result: pass
- pattern: {spec: {a: [{(x): 1, z: 1}], b: [{(x): 1, z: 1}], c: 1}}
  object: {spec: {a: [{x: 1, z: 2}], b: [{x: 2}], c: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/b/0/x/"
- pattern: {spec: {a: [{(x): 1, z: 1}], b: [{(x): 1, z: 1}], c: 1}}
  object: {spec: {a: [{x: 1, z: 2}], b: [{x: 1, z: 2}], c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/b/0/z/"
- pattern: {spec: {a: [{(x): 1, z: 1}], c: 1}}
  object: {spec: {a: [], c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {^(a): [{x: 1}], c: 1}}
  object: {spec: {c: 2}}
  result: error
- pattern: {spec: {^(a): [{x: 1}], c: 1}}
  object: {spec: {c: 1}}
  result: pass
- pattern: {spec: {^(a): [{x: 1}]}}
  object: {spec: {a: [{x: 2}]}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {<(a): 1, c: 1}}
  object: {spec: {c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {<(a): 1, =(c): 1}}
  object: {spec: {a: 2, c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {<(a): 1, c: 1}}
  object: {spec: {a: 2, c: 2}}
  result: skip
  message: "global anchor mismatch: resource value '2' does not match '1' at path /spec/a/"
- pattern: {spec: {X(a): "null", c: 1}}
  object: {spec: {c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {X(a): "null"}}
  object: {spec: {a: null}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: "!x"}}
  object: {spec: {}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: "*"}}
  object: {spec: {}}
  result: fail
  message: "validation error: rule r failed at path /spec/"
- pattern: {spec: {a: "?*"}}
  object: {spec: {a: {b: 1}}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {=(a): "*"}}
  object: {spec: {a: {b: 1}}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: ""}}
  object: {spec: {}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: "<5"}}
  object: {spec: {}}
  result: pass
- pattern: {spec: {a: "0"}}
  object: {spec: {}}
  result: pass
- pattern: {spec: {a: "!5"}}
  object: {spec: {}}
  result: pass
- pattern: {spec: {a: "1.*"}}
  object: {spec: {a: 1.5}}
  result: pass
- pattern: {spec: {a: "1*"}}
  object: {spec: {a: 15}}
  result: pass
- pattern: {spec: {a: true}}
  object: {spec: {a: "true"}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: ">1.2.3"}}
  object: {spec: {a: "1.3.0"}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: "1m"}}
  object: {spec: {a: "60s"}}
  result: pass
- pattern: {spec: {a: "<=500m"}}
  object: {spec: {a: 1}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: [a, b]}}
  object: {spec: {a: [b]}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: [{x: 1}, {z: 1}]}}
  object: {spec: {a: [{x: 1}]}}
  result: pass
- pattern: {spec: {a: []}}
  object: {spec: {a: []}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: "?*"}}
  object: {spec: {a: []}}
  result: pass
- pattern: {spec: {a: {=(b): 1}}}
  object: {spec: {}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {=(a): {b: 1}}}
  object: {spec: {a: null}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {a: [{(x): 1, z: 1}]}}
  object: {spec: {a: [{z: 1}]}}
  result: skip
  message: "conditional anchor mismatch: conditional anchor key doesn't exist in the resource"
- pattern: {spec: {a: [{(x): 1, z: 1}]}}
  object: {spec: {a: [{x: 3},{x: 2}]}}
  result: skip
  message: "conditional anchor mismatch: resource value '3' does not match '1' at path /spec/a/0/x/; conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/1/x/"
- pattern: {spec: {a: [{(x): 1, z: 1}], b: 1}}
  object: {spec: {a: [{z: 1},{x: 1,z: 2}]}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/1/z/"
- pattern: {metadata: {labels: {"a*": x}}}
  object: {metadata: {labels: {b: x}}}
  result: fail
  message: "validation error: rule r failed at path /metadata/labels/a*/"
- pattern: {metadata: {labels: {"a*": x}}}
  object: {metadata: {labels: {ab: z}}}
  result: fail
  message: "validation error: rule r failed at path /metadata/labels/ab/"
- pattern: {spec: {=(a): [{(x): 1, z: 1}], c: 1}}
  object: {spec: {a: [{x: 2}], c: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/0/x/"
- pattern: {spec: {=(a): [{(x): 1, z: 1}], =(b): [{(x): 1, z: 1}], c: 1}}
  object: {spec: {a: [{x: 2}], b: [{x: 2}], c: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/0/x/; conditional anchor mismatch: resource value '2' does not match '1' at path /spec/b/0/x/"
- pattern: {spec: {(k): 1, =(a): [{(x): 1, z: 1}], c: 1}}
  object: {spec: {k: 1, a: [{x: 2}], c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {=(a): [{(x): 1, z: 1}], X(b): 1, c: 1}}
  object: {spec: {a: [{x: 2}], c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {=(a): [{<(x): 1, z: 1}], =(b): 1, c: 1}}
  object: {spec: {a: [{x: 2}], c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {a: [{<(x): 1, z: 1}]}}
  object: {spec: {a: [{x: 2},{x: 1, z: 1}]}}
  result: pass
- pattern: {spec: {^(a): [{(x): 1, z: 1}]}}
  object: {spec: {a: [{x: 2}]}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {(a): [{(x): 1}], c: 1}}
  object: {spec: {a: [{x: 2},{x: 1}], c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {(a): {X(x): 1}, c: 1}}
  object: {spec: {a: {x: 2}, c: 2}}
  result: skip
  message: "conditional anchor mismatch: negation anchor matched in resource: /spec/a/x/ is not allowed"
- pattern: {spec: {<(a): 1, b: {=(x): 1}, z: {=(x): 1}}}
  object: {spec: {a: 2, b: {x: 2}, z: {x: 2}}}
  result: fail
  message: "validation error: rule r failed at path /spec/z/x/"
- pattern: {spec: {a: 1, z: {<(x): 1}}}
  object: {spec: {a: 2, z: {x: 2}}}
  result: skip
  message: "global anchor mismatch: resource value '2' does not match '1' at path /spec/z/x/"
- pattern: {spec: {(a): 1, b: {X(x): 1}}}
  object: {spec: {a: 1, b: {x: 2}}}
  result: fail
  message: "validation error: rule r failed at path /spec/b/x/"
- pattern: {spec: {a: [[1],[2]]}}
  object: {spec: {a: [[1],[3]]}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/1/"
- pattern: {spec: {=(a): {(x): 1}, =(b): 1, c: 1}}
  object: {spec: {a: {x: 2}, b: 1, c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {=(a): {<(x): 1}, =(b): 1, c: 1}}
  object: {spec: {a: {x: 2}, b: 1, c: 2}}
  result: skip
  message: "global anchor mismatch: resource value '2' does not match '1' at path /spec/a/x/"
- pattern: {spec: {=(a): {<(x): 1}, =(b): 1, c: 1}}
  object: {spec: {a: {x: 2}, b: 2, c: 2}}
  result: skip
  message: "global anchor mismatch: resource value '2' does not match '1' at path /spec/a/x/"
- pattern: {spec: {=(a): 1, =(b): {<(x): 1}}}
  object: {spec: {b: {x: 2}, a: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/a/"
- pattern: {spec: {=(a): {(x): 1}, =(b): 1}}
  object: {spec: {a: {x: 2}, b: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/b/"
- pattern: {spec: {=(a): [{(x): 1}], =(b): 1}}
  object: {spec: {a: [{x: 2}], b: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/b/"
- pattern: {spec: {=(a): {k: {<(x): 1}}, =(b): 1, c: 1}}
  object: {spec: {a: {k: {x: 2}}, b: 1, c: 2}}
  result: skip
  message: "global anchor mismatch: resource value '2' does not match '1' at path /spec/a/k/x/"
- pattern: {spec: {=(a): {=(k): {<(x): 1}}, =(b): 1, c: 1}}
  object: {spec: {a: {k: {x: 2}}, b: 1, c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {=(a): {k: {(x): 1}}, =(b): 1, c: 1}}
  object: {spec: {a: {k: {x: 2}}, b: 1, c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {=(a): {(x): 1, =(z): 1}, =(b): 1, c: 1}}
  object: {spec: {a: {x: 2}, b: 1, c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {=(a): {(x): 1, (z): 1}, =(b): 1, c: 1}}
  object: {spec: {a: {x: 2, z: 1}, b: 1, c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {(a): 1, (b): 1, =(c): 1}}
  object: {spec: {a: 2, b: 2, c: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/; conditional anchor mismatch: resource value '2' does not match '1' at path /spec/b/"
- pattern: {spec: {(a): 1, (b): 1, =(c): 1}}
  object: {spec: {a: 2, b: 2, c: 1}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/; conditional anchor mismatch: resource value '2' does not match '1' at path /spec/b/"
- pattern: {spec: {(a): 1, X(b): 1}}
  object: {spec: {a: 2, b: 2}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/"
- pattern: {spec: {(a): 1, =(b): {<(x): 1}}}
  object: {spec: {a: 2, b: {x: 2}}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/; global anchor mismatch: resource value '2' does not match '1' at path /spec/b/x/"
- pattern: {spec: {=(a): {(x): 1}, =(b): {<(x): 1}}}
  object: {spec: {a: {x: 2}, b: {x: 2}}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/x/; global anchor mismatch: resource value '2' does not match '1' at path /spec/b/x/"
- pattern: {spec: {=(a): {<(x): 1}, =(b): {(x): 1}}}
  object: {spec: {a: {x: 2}, b: {x: 2}}}
  result: skip
  message: "global anchor mismatch: resource value '2' does not match '1' at path /spec/a/x/; conditional anchor mismatch: resource value '2' does not match '1' at path /spec/b/x/"
- pattern: {spec: {=(a): [{<(x): 1}], =(b): 1, c: 1}}
  object: {spec: {a: [{x: 2}], b: 1, c: 2}}
  result: fail
  message: "validation error: rule r failed at path /spec/c/"
- pattern: {spec: {(a): 1, =(b): [{(x): 1}], =(c): 1}}
  object: {spec: {a: 2, b: [{x: 2}], c: 1}}
  result: skip
  message: "conditional anchor mismatch: resource value '2' does not match '1' at path /spec/a/; conditional anchor mismatch: resource value '2' does not match '1' at path /spec/b/0/x/"
