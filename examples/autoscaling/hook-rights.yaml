# What hook.yaml and pre-stop.yaml need. Install it before the first hook runs.
# They delete nothing: the operator does, after each request's ttl.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: evenkeel-hook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: evenkeel-hook
rules:
  - apiGroups: [evenkeel.dev]
    resources: [brokermaintenances]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: evenkeel-hook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: evenkeel-hook}
subjects:
  - {kind: ServiceAccount, name: evenkeel-hook}
