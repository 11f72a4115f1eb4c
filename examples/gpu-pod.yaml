# A --pod-template that gives the pods of a sweep what a training pod has. preflight adds the command and /dev/shm.
#   preflight sweep --kube-nodes nvidia.com/gpu.present=true --image IMAGE --pod-template gpu-pod.yaml
apiVersion: v1
kind: Pod
metadata:
  annotations:
    k8s.v1.cni.cncf.io/networks: rdma-net  # a second network, by the name of its NetworkAttachmentDefinition
spec:
  containers:
    - name: check
      resources:
        limits:
          nvidia.com/gpu: 8
          rdma/hca: 1  # `kubectl describe node` gives the name in your cluster
      securityContext:
        capabilities:
          add: [IPC_LOCK]  # RDMA pins memory
