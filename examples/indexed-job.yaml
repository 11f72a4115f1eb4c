# Three pods check one another, and then start torchrun. The Dockerfile beside this adds preflight to an image.
#   kubectl create secret generic preflight --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f indexed-job.yaml
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None  # headless, so that each pod has a name of its own, such as train-0.train
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: registry.example.com/train:1.0
          # An indexed Job tells a pod its index, and not the number of pods.
          command: [preflight, gate, --nnodes=3, --master-addr=train-0.train, --]
          args: [torchrun, --nproc-per-node=auto, train.py]
          env:
            - name: NODE_NAME  # findings then name the machine and the pod
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: PREFLIGHT_JOB_ID  # keeps out the pods of an earlier Job with this name
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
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
