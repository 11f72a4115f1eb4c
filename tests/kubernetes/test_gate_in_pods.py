"""`preflight gate` in the pods of a real cluster."""

import re

import yaml

from support import ROOT
from support.kube_jobs import gate, until

QUICK = "--backend=none"
STARTS = ["echo", "started"]


def pasted(log, key):
    """Return all that the fixes add to the manifest's list with this key."""
    return [item for line in re.findall(rf"^ +{key}: (.*)", log, re.MULTILINE) for item in yaml.safe_load(line)]


def test_the_example_job_trains(kube, example_images):
    kube.kubectl("create", "secret", "generic", "preflight", "--from-literal=token=0123456789abcdef")
    kube.kubectl("apply", "-f", str(ROOT / "examples/indexed-job.yaml"))
    assert kube.ended() == ["Succeeded"] * 3
    assert "the job trained" in kube.logs("-l", "job-name=train")


def test_a_blocked_pod_is_named_with_its_machine_though_no_variable_names_either(kube):
    kube.service()
    kube.block_pods_of_node2()
    names = kube.job(gate(QUICK), {"terminationMessagePath": "/tmp/why"})
    assert kube.ended() == ["Failed"] * 3
    assert all(f"link.blocked on {names[1]} (node2)" in text and names[0] in text for text in kube.messages())
    log = kube.logs(names[0])
    assert not re.search("sudo|sbatch|iptables|same command", log)
    assert "have an admin look at" in " ".join(log.rpartition("FAIL link.blocked")[2].split())
    policy = re.search(r"^ +apiVersion: networking(?s:.*?)- from:.*", log, re.MULTILINE)[0]
    kube.apply(yaml.safe_load(policy.replace("JOB", "train")))
    affinity = yaml.safe_load(re.search(r"^ +affinity:(?s:.*?)values:.*", log, re.MULTILINE)[0])
    kube.kubectl("delete", "job", "train", "--cascade=foreground")
    kube.job(gate(QUICK), pod=affinity | {"schedulerName": "default-scheduler"}, placed=0)
    assert kube.trains()
    assert "node2" not in [pod["spec"]["nodeName"] for pod in kube.pods()]


def test_the_volumes_that_the_fixes_give_let_the_job_train(kube):
    kube.service()
    read_only = {"securityContext": {"readOnlyRootFilesystem": True}}
    names = kube.job(gate(QUICK), read_only | {"volumeMounts": []})
    assert kube.ended() == ["Failed"] * 3
    assert all("storage.unwritable" in text for text in kube.messages())
    log = kube.logs(names[0])
    kube.kubectl("delete", "job", "train", "--cascade=foreground")
    assert "shm.small" in log
    mounts, volumes = pasted(log, "volumeMounts"), pasted(log, "volumes")
    names = kube.job(gate(QUICK), read_only | {"volumeMounts": mounts}, {"volumes": volumes})
    assert kube.trains()
    assert "shm.small" not in kube.logs(names[0])


def test_a_master_without_a_name_gets_one_from_the_fix(kube):
    kube.service(publishNotReadyAddresses=False)
    not_ready = {"readinessProbe": {"exec": {"command": ["false"]}}}
    names = kube.job(gate(QUICK, "--join-timeout=10"), not_ready)
    assert kube.ended() == ["Failed"] * 3
    assert "publishNotReadyAddresses" in kube.messages()[1]
    service = re.search(r"^ +apiVersion: v1(?s:.*?)selector:.*", kube.logs(names[1]), re.MULTILINE)[0]
    kube.kubectl("delete", "job", "train", "--cascade=foreground")
    kube.apply(yaml.safe_load(service.replace("JOB", "train")))
    kube.job(gate(QUICK), not_ready)
    assert kube.trains()


def test_a_container_with_nothing_to_write_to_restarts_with_the_same_settings(kube):
    kube.service()
    script = 'echo "start $MASTER_PORT $GLOO_SOCKET_IFNAME"; [ -e /dev/shm/once ] || { touch /dev/shm/once; exit 7; }'
    container = {"volumeMounts": [], "securityContext": {"readOnlyRootFilesystem": True, "runAsUser": 1000}}
    words = gate(QUICK, "--env=TMPDIR=/dev/shm", command=["sh", "-c", script])
    names = kube.job(words, container, {"restartPolicy": "OnFailure", "volumes": []})
    assert kube.ended() == ["Succeeded"] * 3
    for name in names:
        assert "passed before its container restarted" in kube.logs(name)
        assert "start 29500 eth0" in kube.logs(name)


def test_a_pod_of_another_job_with_the_same_master_is_turned_away(kube):
    kube.service()
    stale = kube.job(gate(QUICK, command=STARTS), name="old", placed=0)
    names = kube.job(gate(QUICK, command=STARTS), placed=1)
    kube.bind(stale[1], "node2")
    until(lambda: "Another job's gate" in kube.logs("-l", "job-name=old", "--ignore-errors"), 60)
    kube.bind(names[1], "node2")
    kube.bind(names[2], "node3")
    assert kube.ended() == ["Succeeded"] * 3
    assert "started" not in kube.logs(stale[1]).splitlines()


def test_pods_on_the_hosts_network_train(kube):
    kube.service()
    names = kube.job(gate(), pod={"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"})
    assert kube.trains()
    assert names[2] in kube.logs(names[0])


def test_pods_train_on_a_second_network(kube):
    kube.second_network()
    kube.service()
    names = kube.job(gate("--env=GLOO_SOCKET_IFNAME=eth1", "--env=NCCL_SOCKET_IFNAME=eth1"))
    assert kube.trains()
    assert "10.1.0.0/16" in kube.logs(names[0])
