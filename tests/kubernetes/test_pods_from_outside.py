"""`--pods` and `--kube-nodes` on a real cluster."""

import json
import os
import signal

import psutil
import pytest
import yaml

from support import ROOT, kube_lab
from support.kube_jobs import NO_PYTHON, TORCHRUN, TRAIN, alarms, until

PODS = ("--pods", "job-name=train")
SWEEP = ("sweep", "--kube-nodes=all", "--backend=none", "--transfer-seconds=0.3")


def evidence(report):
    return " ".join(line for finding in report["findings"] for line in finding["evidence"])


def as_account(kube, name, *rules):
    """Return the variables with which kubectl acts as a new service account with these rights."""
    kube.kubectl("create", "serviceaccount", name)
    kube.kubectl("create", "clusterrole", name, *rules)
    kube.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount=default:{name}")
    config = yaml.safe_load((kube_lab.ROOT / "kubeconfig").read_text())
    config["users"][0]["user"] = {"token": kube.kubectl("create", "token", name).strip()}
    (path := kube_lab.ROOT / name).write_text(json.dumps(config))
    return {"KUBECONFIG": str(path)}


def test_running_pods_are_checked_and_then_run_a_job(kube):
    names = kube.idle_job()
    report = kube.report("run", *PODS)
    assert [(node["name"], node["machine"]) for node in report["nodes"]] == list(zip(names, kube.nodes, strict=True))
    assert (report["verdict"], report["recommendation"]["verified_by"]) == ("pass", "gloo")
    status, text = kube.preflight("run", *PODS, "--exclude=node2", "--backend=none", "--", *TORCHRUN[:-1], "/train.py")
    assert (status, text.count("the job trained")) == (0, 2)
    assert "node exec host" in text


def test_inspect_finds_the_rank_that_stands_still(kube):
    kube.service()
    job = """
import os, signal, torch.distributed as dist
dist.init_process_group("gloo")
print("joined", flush=True)
if dist.get_rank() == 1:
    os.kill(os.getpid(), signal.SIGSTOP)
dist.barrier()
"""
    env = {"WORLD_SIZE": "3", "MASTER_ADDR": "train-0.train", "MASTER_PORT": "29500", "JOB": job}
    script = 'echo "$JOB" > /tmp/job.py; RANK=$JOB_COMPLETION_INDEX python /tmp/job.py; exit'
    kube.job(["sh", "-c", script], {"env": [{"name": name, "value": value} for name, value in env.items()]})
    until(lambda: kube.logs("-l", "job-name=train", "--ignore-errors").count("joined") == 3)
    assert alarms(kube.report("inspect", *PODS, "--seconds=2")) == [("hang.rank", "node2")]


def test_a_pending_pod_an_ended_pod_and_a_missing_right_are_told_apart(kube):
    names = kube.job(["sh", "-c", "[ $JOB_COMPLETION_INDEX = 0 ] || exit 3; exec sleep inf"], placed=2)
    until(lambda: [pod["status"]["phase"] for pod in kube.pods()] == ["Running", "Failed", "Pending"])
    report = kube.report("run", *PODS, "--backend=none")
    said = {f["nodes"][0]: f["summary"] for f in report["findings"] if f["code"] == "node.missing"}
    assert "ended" in said[names[1]] and "pending" in said[names[2]] and "status 3" in evidence(report)
    assert not any(finding["drain"] for finding in report["findings"])
    reader = as_account(kube, "reader", "--verb=get,list", "--resource=pods,nodes")
    assert "right to create pods/exec" in kube.preflight("run", *PODS, **reader)[1]
    status, text = kube.preflight(*SWEEP, f"--image={TRAIN}", **reader)
    assert status == 2 and "create pods, delete pods, create pods/exec" in text


def test_one_of_several_containers_must_be_named_and_must_have_python(kube):
    images = {"sidecar": NO_PYTHON, "main": TRAIN}
    kube.idle_job(pod={"containers": [{"name": n, "image": i, "command": ["sleep", "inf"]} for n, i in images.items()]})
    status, text = kube.preflight("run", *PODS)
    assert status == 2 and "--container with one of: sidecar, main" in text
    assert alarms(kube.report("run", *PODS, "--container=sidecar")) == [("agent.no-python", *kube.nodes)]
    assert kube.preflight("run", *PODS, "--container=main", "--backend=none")[0] == 0


def test_a_sweep_names_the_machine_to_cordon_and_then_confirms_its_repair(kube):
    kube.block_pods_of_node2()
    drain = kube_lab.ROOT / "drain.txt"
    status, text = kube.preflight(*SWEEP, f"--image={TRAIN}", f"--bad-hosts={drain}")
    assert status == 1 and "kubectl cordon node2" in text and "sudo" not in text and "scontrol" not in text
    assert drain.read_text().split()[:3] == ["node2", "#", "link.blocked:"]
    assert kube.pods() == []
    kube.kubectl("cordon", "node2")
    kube.repair()
    status, text = kube.preflight(*SWEEP, f"--image={TRAIN}", f"--only={drain}", "--use-busy-gpus")
    kube.kubectl("uncordon", "node2")
    assert status == 0 and "kubectl uncordon node2" in text and "scontrol" not in text
    assert kube.pods() == []


def test_a_pod_that_is_deleted_during_a_sweep_drains_nobody(kube):
    path = kube_lab.ROOT / "deleted.json"
    flags = "--use-busy-gpus", "--transfer-seconds=3", f"--output={path}"
    process = kube.start_preflight(*SWEEP, f"--image={TRAIN}", *flags)
    pod = until(lambda: [pod for pod in kube.pods() if pod["spec"]["nodeName"] == "node2"])[0]["metadata"]["name"]
    kube.wait(f"pod/{pod}", "condition=Ready")
    # An agent that listens has begun its checks.
    until(lambda: kube.kubectl("exec", pod, "--", "ss", "--no-header", "--listening", "--tcp"))
    kube.kubectl("delete", "pod", pod)
    print(*process.communicate())
    report = json.loads(path.read_text())
    failures = [(f["code"], f["nodes"]) for f in report["findings"] if f["severity"] == "fail"]
    assert failures == [("agent.lost", ["node2"])] and "the pod was deleted" in evidence(report)
    assert not any(finding["drain"] for finding in report["findings"])


def test_a_pod_that_cannot_start_drains_nobody_and_evicts_nobody(kube):
    report = kube.report(*SWEEP, "--image=lab.invalid/absent:1")
    assert alarms(report) == [("node.missing", *kube.nodes)] and "ImagePull" in evidence(report)
    kube.job(["sleep", "inf"], {"resources": {"limits": {"nvidia.com/gpu": 8}}}, placed=1)
    kube.kubectl("create", "quota", "few", "--hard=count/pods=5")  # `pods` would not count one that the kubelet refuses
    until(lambda: '"count/pods":"3"' in kube.kubectl("get", "quota", "few", "-o", "jsonpath={.status.used}"))
    report = kube.report(*SWEEP, f"--image={TRAIN}", f"--pod-template={ROOT / 'examples/gpu-pod.yaml'}")
    assert ("node.missing", "node1", "node3") in alarms(report)
    assert "OutOfnvidia.com/gpu" in evidence(report) and "exceeded quota" in evidence(report)
    assert not any(finding["drain"] for finding in report["findings"])
    assert report["nodes"][1]["facts"]["limits"]["ipc_lock"]
    assert [pod["status"]["phase"] for pod in kube.pods()] == ["Running", "Pending", "Pending"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_a_sweep_that_is_stopped_leaves_nothing(kube, ending):
    process = kube.start_preflight(*SWEEP, f"--image={TRAIN}")
    until(kube.pods)
    os.killpg(process.pid, ending)
    print(process.communicate())
    assert until(lambda: not kube.pods(), 0 if ending == signal.SIGINT else 30)


def test_a_job_in_preflights_own_pods_has_time_to_save_when_preflight_is_killed(kube):
    (folder := kube_lab.ROOT / "saved").mkdir()
    folder.chmod(0o777)
    container = {"volumeMounts": [{"name": "saved", "mountPath": "/saved"}]}
    spec = {"containers": [container], "volumes": [{"name": "saved", "hostPath": {"path": str(folder)}}]}
    (template := kube_lab.ROOT / "template.json").write_text(json.dumps({"spec": spec}))
    job = """
import os, pathlib, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
(state := pathlib.Path("/saved", os.environ["NODE_NAME"])).write_text("started")
signal.sigwait([signal.SIGTERM])
time.sleep(4)
state.write_text("saved")
"""
    flags = f"--image={TRAIN}", f"--pod-template={template}", "--backend=none", "--stop-timeout=10"
    process = kube.start_preflight("run", "--kube-nodes=all", *flags, "--", "python", "-c", job)
    until(lambda: len(list(folder.iterdir())) == 3)
    names = {pod["metadata"]["name"] for pod in kube.pods()}
    process.kill()
    print(*process.communicate())
    until(lambda: not kube.pods(), 60)
    assert [path.read_text() for path in folder.iterdir()] == ["saved"] * 3
    started = kube.kubectl("get", "events", "--sort-by=.metadata.creationTimestamp", "-o", "name").split()[-1]
    assert started.removeprefix("event/").partition(".")[0] in names  # and no pod came after them


def test_the_pods_of_a_sweep_that_lost_its_machine_end_and_the_next_sweep_removes_them(kube):
    process = kube.start_preflight(*SWEEP, f"--image={TRAIN}", "--transfer-seconds=5")
    until(lambda: [pod["status"]["phase"] for pod in kube.pods()] == ["Running"] * 3)
    process.send_signal(signal.SIGSTOP)
    for member in [*psutil.Process(process.pid).children(recursive=True), process]:
        member.kill()
    process.communicate()
    assert kube.ended("app.kubernetes.io/managed-by=preflight") == ["Succeeded"] * 3
    kube.preflight("run", "--kube-nodes=kubernetes.io/hostname=node1", f"--image={TRAIN}", "--backend=none")
    assert kube.pods() == []


def test_the_nightly_cronjob_sweeps_with_the_shipped_rights(kube, example_images):
    (folder := kube_lab.ROOT / "reports").mkdir()
    folder.chmod(0o777)
    volume = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
    kube.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "reports"}, "spec": volume})
    kube.kubectl("apply", "-f", str(ROOT / "examples/sweep-rbac.yaml"), "-f", str(ROOT / "examples/sweep-cronjob.yaml"))
    kube.kubectl("-n", "preflight", "create", "job", "now", "--from=cronjob/sweep")
    until(lambda: {"Succeeded", "Failed"} & {pod["status"]["phase"] for pod in kube.pods("job-name=now")})
    print(log := kube.logs("-n", "preflight", "job/now"))
    report = json.loads(next(folder.glob("*.json")).read_text())
    assert [node["machine"] for node in report["nodes"]] == kube.nodes
    # The all_reduce runs only if this machine's CPUs happen to be idle.
    assert [node["checks"]["in"]["status"] for node in report["nodes"]] == ["pass"] * 3
    assert report["verdict"] != "fail" and "may be left" not in log
    assert len(kube.pods()) == 1


def test_a_node_that_is_not_ready_is_drained_though_it_died_only_just_before(kube):
    with kube.frozen_kubelet("node3"):
        for _ in ("it still counts as Ready", "it no longer does"):
            report = kube.report(*SWEEP, f"--image={TRAIN}", "--start-timeout=30")
            (finding,) = (finding for finding in report["findings"] if finding["severity"] == "fail")
            assert (finding["code"], finding["drain"]) == ("node.missing", ["node3"])
            assert "NotReady" in finding["summary"] and "Kubelet stopped posting" in evidence(report)
        assert len(kube.pods()) == 1  # of the first sweep: only its kubelet can confirm that it has gone
    until(lambda: not kube.pods())
