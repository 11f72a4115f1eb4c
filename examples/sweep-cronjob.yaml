# Sweeps every node each night, and keeps the reports in a volume. The Job fails for as long as a node does.
# The image is the Dockerfile's `sweep` target.
#   kubectl apply -f sweep-rbac.yaml -f sweep-cronjob.yaml
#   kubectl -n preflight create job now --from=cronjob/sweep    # to try it at once
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: reports
  namespace: preflight
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sweep
  namespace: preflight
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 3600
      template:
        spec:
          serviceAccountName: preflight
          restartPolicy: Never
          terminationGracePeriodSeconds: 60  # to remove its pods
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            fsGroup: 65534
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: sweep
              image: registry.example.com/sweep:1.0
              command: [sh, -c]
              args:
                - >-
                  exec preflight sweep --kube-nodes all --image registry.example.com/sweep:1.0
                  --output "/reports/$(date -u +%Y-%m-%dT%H%M%S).json" --output /reports/latest.html
                  --bad-hosts /reports/cordon.txt
              env:
                - {name: HOME, value: /tmp}  # for kubectl's cache
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: reports, mountPath: /reports}
          volumes:
            - name: reports
              persistentVolumeClaim: {claimName: reports}
