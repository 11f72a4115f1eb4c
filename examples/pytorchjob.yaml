# A PyTorchJob of Kubeflow's training operator, whose variables tell gate and torchrun the ranks and the master.
# gate stands in the main container: an init container gets none of these variables, and no name in DNS.
#   kubectl create secret generic preflight --from-literal=token="$(openssl rand -hex 16)"
#   kubectl create -f pytorchjob.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  generateName: train-  # a new name each time, so that no pod of an earlier job can join
spec:
  nprocPerNode: "8"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/train:1.0  # see the Dockerfile
              command: [preflight, gate, --]
              args: [torchrun, train.py]
              env:
                - name: NODE_NAME  # findings then name the machine and the pod
                  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
                - name: POD_NAME
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
                - name: PREFLIGHT_TOKEN
                  valueFrom:
                    secretKeyRef:
                      name: preflight
                      key: token
              resources:
                limits:
                  nvidia.com/gpu: 8
              volumeMounts:
                - name: shm
                  mountPath: /dev/shm
          volumes:
            - name: shm  # a container's own 64 MiB are too few for NCCL
              emptyDir:
                medium: Memory
    Worker:
      replicas: 3
      restartPolicy: Never
      template: *pod
