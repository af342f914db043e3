# All that tunelock needs in one namespace: kubectl apply -n NAMESPACE -f infra/kubernetes.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tunelock
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  # A Job owns its Secret and its Service, so Kubernetes deletes them with it.
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [create]
  # Only these say why a Job waits, and how it has ended.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  # A Role grants this for its own namespace alone, whose id tells one cluster from another.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get]
---
# For a tunelock that runs in a pod. Bind your own user or group to the Role in the same way.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tunelock
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tunelock
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tunelock}
subjects:
  - {kind: ServiceAccount, name: tunelock}
