"""What `gate` learns in a pod, and what it leaves there."""

import base64
import json
from dataclasses import replace

import pytest

from preflight.gate import messages as wire
from preflight.gate import restart
from preflight.gate.identity import identity_of
from preflight.gate.member import Outcome, Setup
from preflight.gate.pod import OwnPod, job_names, own_pod
from preflight.gate.process import failure_message
from preflight.options import Options

IN_POD = {"KUBERNETES_SERVICE_HOST": "10.96.0.1"}
UID = "0b0f5a52-6c2e-4a53-9d0e-3f0c6f0f7a11"
POD = OwnPod("train-1-x7k2p", "node2", "research", f"{UID}/containers/main", "5d41402a", "/dev/termination-log")


def files(root, token):
    mount = f"91 80 0:52 /kubelet/pods/{UID}/containers/main/5d41402a /dev/termination-log rw - tmpfs lib rw\n"
    for name, text in {
        "proc/self/mountinfo": mount,
        "var/run/secrets/kubernetes.io/serviceaccount/token": token,
    }.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
    return root


def test_the_names_come_from_the_variables_or_else_from_the_token(tmp_path):
    claims = {"kubernetes.io": {"namespace": "research", "pod": {"name": POD.name}, "node": {"name": "node2"}}}
    root = files(tmp_path, f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x")
    assert own_pod(IN_POD, root) == POD
    assert own_pod(IN_POD | {"POD_NAME": "a", "NODE_NAME": "b"}, root) == replace(POD, name="a", machine="b")
    assert own_pod({"NODE_NAME": "b"}, root) is None


@pytest.mark.parametrize("token", ["", "a.!.c", "a.W10.c", "a.e30.c"])
def test_a_token_without_names_leaves_them_unknown(tmp_path, token):
    assert own_pod(IN_POD, files(tmp_path, token)) == replace(POD, name="", machine="", namespace="")


def job(name, rank, namespace="research", **environ):
    names = job_names(replace(POD, name=name, namespace=namespace), environ, "some-host", rank)
    return identity_of({}, None, 29500, names)


def test_pods_of_other_jobs_and_namespaces_do_not_join():
    first = job("train-0-aaaaa", 0, JOB_COMPLETION_INDEX="0")
    assert first.matches(job("train-1-bbbbb", 1, JOB_COMPLETION_INDEX="1"))
    assert not first.matches(job("old-1-bbbbb", 1, JOB_COMPLETION_INDEX="1"))
    assert not first.matches(job("train-1-bbbbb", 1, "other", JOB_COMPLETION_INDEX="1"))
    master = job("bert-master-0", 0, PET_NNODES="2")
    assert master.matches(job("bert-worker-0", 1, PET_NNODES="2"))
    assert not master.matches(job("gpt-worker-0", 1, PET_NNODES="2"))


def test_pods_of_one_job_join_though_they_see_different_names():
    leader = job("set-leader-0-0-aaaaa", 0, JOB_COMPLETION_INDEX="0")
    assert leader.matches(job("set-workers-0-0-bbbbb", 1, JOB_COMPLETION_INDEX="0"))
    assert leader.matches(job("", 1, ""))
    cut = [job(f"{'n' * (56 - len(str(i)))}-{i}-aaaaa", i, JOB_COMPLETION_INDEX=str(i)) for i in (0, 1000)]
    assert cut[0].matches(cut[1])


def test_only_a_restart_of_the_same_container_skips_the_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(restart, "_FOLDER", tmp_path)

    def setup(**changes):
        identity = identity_of({}, None, 29500)
        return Setup(Options(), wire.Process(1, 3, "train-1", "1"), identity, "", 0, replace(POD, **changes))

    passed = Outcome(wire.Verdict(0, [], []), settings=wire.Prepare({"NCCL_SOCKET_IFNAME": "eth1"}, ["NCCL_ALGO"]))
    restart.remember(setup(), passed, None)
    assert restart.earlier_outcome(setup(container="another pod's", instance="next")) is None
    assert restart.earlier_outcome(setup(instance="next")) == (passed, None)
    assert restart.earlier_outcome(setup()) is None  # the same container runs gate a second time
    assert restart.earlier_outcome(setup(instance="next")) is None


def test_a_long_termination_message_starts_with_every_cause():
    causes = [f"code.number-{n} on node{n}" for n in range(30)]
    message = failure_message("é" * 5000, causes)
    assert len(message) <= 4096 and message.decode()
    assert all(cause.encode() in message[:1024] for cause in causes)
    assert failure_message("short", causes) == b"short"
