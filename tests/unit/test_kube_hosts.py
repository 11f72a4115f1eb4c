"""`--pods` and `--kube-nodes` with no cluster. A script that prints a given list stands in for kubectl."""

import json
import re
import subprocess

import msgspec
import pytest

from preflight.causes import pods as causes
from preflight.errors import InputError
from preflight.hosts import fold
from preflight.options import Options
from preflight.transport.kube import find_hosts
from preflight.transport.kube.manifest import pod_manifest, read_template
from preflight.transport.kube.objects import Pod
from preflight.transport.kube.running import why_not_running
from support import ROOT

INDEX = "batch.kubernetes.io/job-completion-index"


def pod(name, labels=(), containers=("main",), **status):
    spec = {"nodeName": f"on-{name}", "containers": [{"name": container} for container in containers]}
    return {"metadata": {"name": name, "labels": dict(labels)}, "spec": spec, "status": status}


@pytest.fixture
def hosts_of(tmp_path, monkeypatch):
    (tmp_path / "kubectl").write_text(f"#!/bin/sh\n/bin/cat {tmp_path}/list\n")
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def find(*items, exclude=(), **options):
        (tmp_path / "list").write_text(json.dumps({"items": items}))
        return [host.name for host in find_hosts(None, exclude, Options(**(options or {"pods": "a=b"}))).hosts]

    return find


def test_pods_come_in_the_order_of_their_index(hosts_of):
    assert hosts_of(pod("a", {INDEX: "10"}), pod("b", {INDEX: "2"}), pod("c", {INDEX: "0"})) == ["c", "b", "a"]
    assert hosts_of(*map(pod, ["j-worker-10", "j-worker-9", "j-master-0"])) == [
        "j-master-0",
        "j-worker-9",
        "j-worker-10",
    ]


def test_pods_are_named_in_the_order_of_their_index():
    assert fold(["j-10-aaaaa", "j-2-b7k2p", "j-0-zzzzz"]) == "j-0-zzzzz,j-2-b7k2p,j-10-aaaaa"


def test_an_ended_pod_is_left_out_only_if_another_has_its_place(hosts_of):
    ended = [pod(f"old{index}", {INDEX: index}, phase="Failed") for index in "01"]
    assert hosts_of(*ended, pod("new", {INDEX: "0"})) == ["new", "old1"]


def test_a_pod_is_excluded_by_its_name_or_its_machines(hosts_of):
    assert hosts_of(*map(pod, "abc"), exclude=["a,", "on-c,"]) == ["b"]


def test_mistakes_are_named(hosts_of):
    with pytest.raises(InputError, match=r"no pod in .* has the labels a=b"):
        hosts_of()
    with pytest.raises(InputError, match="no node has the labels gpu"):
        hosts_of(kube_nodes="gpu")
    with pytest.raises(InputError, match="several containers; give --container with one of: proxy, main"):
        hosts_of(pod("a", containers=["proxy", "main"]))
    with pytest.raises(InputError, match="no container named mian"):
        hosts_of(pod("a"), pods="a=b", container="mian")
    with pytest.raises(InputError, match="--image needs --kube-nodes"):
        hosts_of(pods="a=b", image="x")


def waiting(reason):
    return {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}}]}


@pytest.mark.parametrize(
    ("status", "cause", "words"),
    [
        (
            {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no GPU"}]},
            causes.POD_PENDING,
            "no GPU",
        ),
        (waiting("ImagePullBackOff"), causes.POD_PENDING, "ImagePullBackOff"),
        (waiting("CrashLoopBackOff"), causes.POD_ENDED, "CrashLoopBackOff"),
        ({"phase": "Failed", "reason": "Evicted"}, causes.POD_ENDED, "Evicted"),
    ],
)
def test_a_pod_that_does_not_run_has_its_reason_and_drains_nobody(status, cause, words):
    loss = why_not_running(msgspec.convert(pod("a", **status), Pod), "main")
    assert (loss.cause, loss.detail, cause.drains) == (cause, words, False)


def manifest(path=None, first_wait=60, for_job=False):
    return pod_manifest(read_template(path), Options(kube_nodes="all", image="x"), "id", first_wait, for_job)


def test_a_template_adds_devices_and_cannot_make_the_pod_evict_or_stay(tmp_path):
    text = (ROOT / "examples/gpu-pod.yaml").read_text() + "  priorityClassName: critical\n  restartPolicy: Always\n"
    (path := tmp_path / "pod.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    spec = manifest(str(path))["spec"]
    assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 8
    assert ("priorityClassName" in spec, spec["restartPolicy"], spec["activeDeadlineSeconds"]) == (False, "Never", 3600)
    assert "activeDeadlineSeconds" not in manifest(for_job=True)["spec"]


def test_the_kubelet_leaves_the_pods_command_as_it_is():
    assert not re.search(r"\$\$|\$\(\w+\)", manifest()["spec"]["containers"][0]["command"][-1])


def test_the_pods_command_ends_when_nobody_comes():
    assert subprocess.run(manifest(first_wait=0)["spec"]["containers"][0]["command"], timeout=20).returncode == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "0 manifests"),
        ("kind: Job", "holds a Job"),
        ("containers: []", "under `spec`"),
        ("spec: {containers: [{}, {}]}", "several containers"),
        ("spec: {containers: 3}", "Expected `array`"),
        ("- a", "Expected `object`"),
        ("a: [", "line 1"),
    ],
)
def test_a_bad_template_is_refused_with_the_reason(tmp_path, text, words):
    (tmp_path / "pod.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        read_template(str(tmp_path / "pod.yaml"))
