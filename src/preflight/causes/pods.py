"""Pods that `--pods` or `--kube-nodes` could not get into."""

from preflight.causes.access import AGENT_LOST, NODE_MISSING, SSH_AUTH, SSH_UNREACHABLE
from preflight.causes.cause import Cause, Fix

POD_PENDING = Cause(
    NODE_MISSING,
    "{This pod is|These pods are} still pending, so nothing there was checked.",
    "retry",
    Fix("Remove the reason above, or wait, and run this again. `kubectl describe pod` has the events."),
    job_error="The other ranks wait for this pod until the rendezvous times out",
)
POD_ENDED = Cause(
    NODE_MISSING,
    "{This pod or its container has|These pods or their containers have} ended, so nothing there was checked.",
    "retry",
    Fix("If the job failed, its log says why:\n  kubectl logs {login} | preflight explain -"),
)
POD_NOT_STARTED = Cause(
    NODE_MISSING,
    "preflight's pod could not start on {this node|these nodes}, so nothing there was checked.",
    "configure",
    Fix(
        "Remove the reason above. Correct --image, raise the namespace's quota, or give a --pod-template with the "
        "imagePullSecrets, tolerations or resources that the pod needs. A node whose GPUs are taken can be checked "
        "once its job has ended, since preflight evicts nobody."
    ),
)
MACHINE_NOT_READY = Cause(
    NODE_MISSING,
    "Kubernetes reports {this node|these nodes} as NotReady, so nothing there was checked.",
    "reboot",
    Fix(
        "Check that the machine is up and that its kubelet runs. Its conditions say more:\n"
        "  kubectl describe node {login}"
    ),
    drains=True,
)
POD_GONE = Cause(
    AGENT_LOST,
    "{This pod|These pods} went away while the job ran.",
    "retry",
    Fix(
        "`kubectl get events` shows a pod that was deleted or evicted, and `kubectl get nodes` a machine that is down."
    ),
)
EXEC_REFUSED = Cause(
    SSH_AUTH,
    "Kubernetes does not let you run commands in {this pod|these pods}.",
    "configure",
    Fix(
        "Ask the cluster's admin for the right to create pods/exec in this namespace. Or put `preflight gate` in front "
        "of the job's command, which needs no right."
    ),
)
EXEC_FAILED = Cause(
    SSH_UNREACHABLE,
    "kubectl exec started no shell in {this pod|these pods}.",
    "configure",
    Fix(
        "Correct the error that kubectl printed. The API server must be able to reach the kubelet of the pod's machine."
    ),
)
