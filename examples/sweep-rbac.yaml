# The least that `preflight sweep --kube-nodes` needs: to list the nodes, and to run pods in one namespace of its own.
#   kubectl apply -f sweep-rbac.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: preflight
  labels:
    # Whoever may create pods could otherwise create privileged ones. IPC_LOCK or hostNetwork in a --pod-template
    # needs `privileged` here.
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: preflight
  namespace: preflight
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: preflight
  namespace: preflight
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete, watch]  # kubectl exec gets the pod, and kubectl delete watches it go
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]  # only they show that an image is still being pulled, or why a volume is not mounted
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preflight
  namespace: preflight
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: preflight}
subjects:
  - {kind: ServiceAccount, name: preflight, namespace: preflight}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: preflight
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preflight}
subjects:
  - {kind: ServiceAccount, name: preflight, namespace: preflight}
