"""Jobs and runs of preflight on the cluster of `kube_lab.py`."""

import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from support import ROOT, ddp_job, kube_lab

BIN = Path(sys.executable).parent
TRAIN, NO_PYTHON = "lab.invalid/train:1", "lab.invalid/no-python:1"
TORCHRUN = ["torchrun", "--nproc-per-node=1", "train.py"]
TRAIN_PY = Path(ddp_job.__file__).read_text().replace("sys.argv[1]", '"gloo"').encode()
TRAIN_PY += b"    import os; os._exit(0)\n"  # Gloo's threads sometimes abort while Python shuts down
SHM = {"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "shm", "mountPath": "/dev/shm"}


def gate(*flags, command=TORCHRUN):
    return [
        "preflight",
        "gate",
        "--nnodes=3",
        "--master-addr=train-0.train",
        "--join-timeout=60",
        *flags,
        "--",
        *command,
    ]


def until(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.5)
    return result


class Pods(kube_lab.Cluster):
    @classmethod
    def on_new_cluster(cls):
        folders = {ROOT, BIN.parent, Path(sys.base_prefix), Path(find_spec("torch").origin).parents[1], kube_lab.TOOLS}
        made = cls(shared=[str(folder) for folder in sorted(folders - {Path("/usr")})])
        made.start()
        made.image(TRAIN, {"train.py": TRAIN_PY}, f"{BIN}:{kube_lab.PATH}")
        made.image(NO_PYTHON, {"tools/sleep": "/usr/bin/sleep"}, "/tools")
        for node in made.nodes:  # as a device plugin would
            offer = {"status": {"capacity": {"nvidia.com/gpu": "8", "rdma/hca": "1"}}}
            made.kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", json.dumps(offer))
        return made

    def build_examples(self):
        """Build both images of examples/Dockerfile, on local stand-ins for the two images that it would pull."""
        work = kube_lab.ROOT / "buildah"
        buildah = f"TMPDIR={kube_lab.ROOT} buildah --root={work}/root --runroot={work}/run --storage-driver=vfs"
        offline = f"[global]\nno-index = true\nfind-links = {(ROOT / '.cache/wheels').resolve()}\n".encode()
        python = f'#!/bin/sh\nexec {sys.executable} "$@"\n'.encode()
        torchrun = f'#!/bin/sh\nexec {sys.executable} -m torch.distributed.run "$@"\n'.encode()
        base = {"etc/pip.conf": offline, "job/python3": python, "job/torchrun": torchrun, "train.py": TRAIN_PY}
        self.image("lab.invalid/base:1", base, f"/job:{kube_lab.PATH}")
        kube_lab.sh(f"{buildah} tag $({buildah} pull -q oci-archive:{kube_lab.ROOT}/image.tar) localhost/base")
        kubectl = f'#!/bin/sh\nexec {kube_lab.TOOLS}/bin/kubectl "$@"\n'.encode()
        self.image("lab.invalid/kubectl:1", {"usr/bin/kubectl": kubectl})
        kube_lab.sh(f"{buildah} tag $({buildah} pull -q oci-archive:{kube_lab.ROOT}/image.tar) localhost/kubectl")
        mounts = " ".join(f"-v {path}:{path}:ro" for path in [*self.shared, (ROOT / ".cache/wheels").resolve()])
        for name, target in (("train", ""), ("sweep", "--target=sweep")):
            reference = f"registry.example.com/{name}:1.0"
            kube_lab.sh(f"""
                {buildah} build --layers --isolation=chroot --pull-never {mounts} {target} -t {reference} \
                    --build-arg=BASE=localhost/base --build-arg=KUBECTL=localhost/kubectl \
                    -f {ROOT}/examples/Dockerfile {ROOT}
                {buildah} push {reference} docker-archive:{work}/{name}.tar:{reference}
            """)
            self.load(work / f"{name}.tar")
        kube_lab.sh(f"rm -r {work}")

    def clear(self):
        self.kubectl("delete", "cronjobs,jobs,networkpolicies,resourcequotas", "--all", "-A", "--cascade=orphan")
        self.kubectl("delete", "pods", "--all", "-A", "--grace-period=1")
        self.kubectl("delete", "service", "train", "--ignore-not-found")
        self.repair()

    def repair(self):
        for node in self.nodes:
            self.sh(node, "nft delete table inet lab 2>/dev/null || true; rm -f /var/lib/net.d/second.conflist")

    def pods(self, selector=""):
        return json.loads(self.kubectl("get", "pods", "-A", "-l", selector, "-o", "json"))["items"]

    def service(self, **spec):
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": "train"}} | spec
        self.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "train"}, "spec": spec})

    def job(self, command, container=(), pod=(), name="train", placed=3):
        """Start an indexed Job, with pod K on node K+1, and return the names of its pods."""
        main = {"name": "main", "image": TRAIN, "command": command, "volumeMounts": [SHM[1]]} | dict(container)
        spec = {"subdomain": "train", "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
        spec |= {"schedulerName": "lab", "volumes": [SHM[0]], "containers": [main], **dict(pod)}
        whole = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "template": {"spec": spec}}
        if spec["restartPolicy"] == "Never":
            whole["backoffLimitPerIndex"] = 0
        self.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": whole})
        until(lambda: len(self.pods(f"job-name={name}")) == 3)
        names = [entry["metadata"]["name"] for entry in self.pods(f"job-name={name}")]
        for pod_name, node in zip(names[:placed], self.nodes, strict=False):
            self.bind(pod_name, node)
        return names

    def bind(self, pod, node):
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": node}}
        self.kubectl("create", "-f", "-", stdin=json.dumps(binding))

    def idle_job(self, **options):
        names = self.job(["sleep", "inf"], **options)
        self.wait("pods", "condition=Ready", "--field-selector=spec.nodeName!=")
        return names

    def ended(self, selector="job-name=train"):
        """Wait for the pods to end, and return their phases."""

        def phases():
            now = [entry["status"]["phase"] for entry in self.pods(selector)]
            return now if {"Pending", "Running"}.isdisjoint(now) else None

        try:
            return until(phases)
        finally:
            print(self.logs("-l", selector, "--prefix", "--ignore-errors"))

    def trains(self, ranks=3):
        ended_well = self.ended() == ["Succeeded"] * 3
        return ended_well and self.logs("-l", "job-name=train").count(ddp_job.TRAINED) == ranks

    def messages(self):
        statuses = (entry["status"]["containerStatuses"][0] for entry in self.pods("job-name=train"))
        return [status["state"]["terminated"].get("message", "") for status in statuses]

    def block_pods_of_node2(self):
        """The master port stays open."""
        rule = "ip saddr 10.244.0.0/16 ip daddr 10.244.2.0/24 tcp dport != 29500 ct state new drop"
        self.sh("node2", f"nft 'table inet lab {{ chain pods {{ type filter hook forward priority -5; {rule}; }}; }}'")

    def start_preflight(self, *words, **env):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [BIN / "preflight", *words], env=kube_lab.ENV | env, text=True, start_new_session=True, **pipes
        )

    def preflight(self, *words, **env):
        """Return the exit status, and all that was printed with its lines joined."""
        process = self.start_preflight(*words, **env)
        text = "".join(process.communicate())
        print(text)
        return process.returncode, " ".join(text.split())

    def report(self, *words, **env):
        path = kube_lab.ROOT / "report.json"
        path.unlink(missing_ok=True)
        self.preflight(*words, f"--output={path}", **env)
        return json.loads(path.read_text())


def alarms(report):
    """Each warning's and failure's code, with its machines."""
    machines = {node["name"]: node["machine"] for node in report["nodes"]}
    return [(f["code"], *map(machines.get, f["nodes"])) for f in report["findings"] if f["severity"] != "info"]
