"""A throwaway Kubernetes cluster on one Linux machine: a real containerd, kubelet and kube-proxy per node.

The calling process plays the control plane and the admin's workstation. It first moves into fresh network,
mount and PID namespaces, so the lab has no route to the outside and nothing of it survives the process.
`python kube_lab.py COMMAND` runs COMMAND in those namespaces, where it can start a `Cluster`. With no COMMAND, it
only says whether the machine can run the lab.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TOOLS = (Path(__file__).parents[2] / ".cache/kubernetes").resolve()
ROOT, CGROUPS = Path("/run/kube"), Path("/sys/fs/cgroup")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ENV = {"PATH": f"{TOOLS}/bin:{PATH}", "HOME": str(ROOT), "KUBECONFIG": f"{ROOT}/kubeconfig", "LANG": "C.UTF-8"}
ISOLATED = "IN_KUBERNETES_LAB"  # set for the command that runs in the lab's namespaces
CONTROL = "10.0.0.254"  # the API server and the cluster's DNS
# The kubelet wants these values for the whole kernel, so each node sees files of its own in their place.
SYSCTLS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1,
           "kernel/keys/root_maxkeys": 1000000, "kernel/keys/root_maxbytes": 25000000}  # fmt: skip
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"}, "clusterDNS": [CONTROL], "clusterDomain": "cluster.local",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock", "volumePluginDir": "/var/lib/volumes",
    "protectKernelDefaults": True,  # fail on a sysctl that has no stand-in, and never write it
    "oomScoreAdj": 0, "maxOpenFiles": 4096,  # ask for nothing that needs CAP_SYS_RESOURCE
    "failSwapOn": False, "localStorageCapacityIsolation": False, "evictionHard": {"memory.available": "1Mi"},
    "nodeLeaseDurationSeconds": 12,  # renewed every 3 s, so that a silent node can be called NotReady sooner
    "imageGCHighThresholdPercent": 100,  # a collected image could not be pulled again
}  # fmt: skip
CONTAINERD = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # it would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.invalid/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/var/lib/net.d", max_conf_num = 2 }}
containerd.runtimes.runc = {{ runtime_type = "io.containerd.runc.v2", base_runtime_spec = "{ROOT}/spec.json" }}
"""
# No cache, which would remember for 30 s that a new pod has no name. Names outside the cluster do not exist.
COREFILE = (f"cluster.local in-addr.arpa ip6.arpa {{\nkubernetes {{\nkubeconfig {ROOT}/kubeconfig lab\n}}\n}}\n"
            ". {\ntemplate ANY ANY {\nrcode NXDOMAIN\n}\n}\n")  # fmt: skip


def obstacle() -> str:
    """Return why this machine cannot run the lab, or nothing."""
    if os.geteuid() or not shutil.which("unshare"):
        return "it needs root on Linux"
    if (CGROUPS / "cgroup.controllers").exists():
        return "it needs cgroup v1, and this machine has v2; boot with systemd.unified_cgroup_hierarchy=0"
    if not os.access(CGROUPS / "cpu", os.W_OK):
        return f"it must create cgroups, and {CGROUPS} is read-only; in a container, use --privileged"
    if subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode:
        return "it must create namespaces, which is refused here; in a container, use --privileged"
    if not (TOOLS.exists() or shutil.which("micromamba")):
        return "it installs Kubernetes from conda-forge with micromamba, which is not on the PATH"
    return ""


def isolate() -> None:
    """Run this program again inside namespaces and cgroups of its own; returns only in there."""
    if os.getpid() == 1:
        if child := os.fork():  # PID 1 only reaps orphans, so that they do not pile up as zombies
            while (ended := os.wait())[0] != child:
                pass
            os._exit(os.waitstatus_to_exitcode(ended[1]))
        return
    groups = [own / f"kube-lab-{os.getpid()}" for own in _own_cgroups().values()]
    flags = ["--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--mount-proc", "--kill-child"]
    command = shlex.join(["setpriv", "--pdeathsig=KILL", "unshare", *flags, sys.executable, *sys.argv])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        sys.exit(subprocess.call(["sh", "-ec", f"{_join(groups)}\nexec {command}"]))
    finally:  # cgroups outlive their processes, and can be removed only once the last one has gone
        for group in groups:
            _until(f"test ! -e {group} || find {group} -depth -type d -delete")


def _own_cgroups() -> dict[str, Path]:
    """The folder of this process's cgroup in each v1 hierarchy, by mount option."""
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return {kind: CGROUPS / kind.removeprefix("name=") / path[1:] for _, kind, path in rows if kind}


def _join(groups: Sequence[Path]) -> str:
    """Shell that creates cgroups and moves itself into them. A new cpuset has no CPUs until it is given some."""
    return f"""for g in {shlex.join(map(str, groups))}; do mkdir $g
        for f in cpuset.cpus cpuset.mems; do test ! -e $g/$f || cat $g/../$f > $g/$f; done
        echo $$ > $g/cgroup.procs; done"""


def _mount_cgroups() -> str:
    """Shell that shows the current cgroup namespace, and nothing above it, under /sys/fs/cgroup."""
    folders = {kind: CGROUPS / kind.removeprefix("name=") for kind in _own_cgroups()}
    mounts = [f"mkdir {folder}; mount -t cgroup -o {kind} cgroup {folder}" for kind, folder in folders.items()]
    return "\n".join([f"mount -t tmpfs cgroups {CGROUPS}", *mounts])


def sh(script: str, stdin: str = "") -> str:
    done = subprocess.run(["sh", "-ec", script], env=ENV, text=True, input=stdin, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"lab command failed: {script}\n{done.stdout}{done.stderr}")
    return done.stdout


def _until(script: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while subprocess.run(["sh", "-ec", script], env=ENV, capture_output=True).returncode:
        if time.monotonic() > deadline:
            raise RuntimeError(f"timed out on: {script}\n{sh(f'tail -n 5 {ROOT}/*.log || true')}")
        time.sleep(0.3)


def _tar(files: Mapping[str, bytes | str | None]) -> bytes:
    """An archive in which bytes are a file, a string is a symbolic link, and None is a folder like /tmp."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name.lstrip("/"))
            if isinstance(content, bytes):
                info.mode, info.size = 0o755, len(content)
            elif content:
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.type, info.mode = tarfile.DIRTYPE, 0o1777
            archive.addfile(info, io.BytesIO(content) if isinstance(content, bytes) else None)
    return buffer.getvalue()


class Cluster:
    """Node i is `node{i}`, with 10.0.0.i on eth0, 10.1.0.i on eth1, and its pods in 10.244.i.0/24.

    Every container sees this machine's /usr and the `shared` folders, read-only, so images stay tiny.
    """

    def __init__(self, count: int = 3, shared: Sequence[str] = ()) -> None:
        self.nodes = [f"node{i}" for i in range(1, count + 1)]
        self.shared = ["/usr", "/etc/alternatives", *shared]
        self._pids: dict[str, int] = {}

    def start(self) -> None:
        """Return once every node is Ready. Each daemon logs to a file in ROOT."""
        sh(f"""
            mount -t tmpfs lab /run; mkdir {ROOT}; mount -t sysfs lab /sys; {_mount_cgroups()}
            echo 4096 > {CGROUPS}/cpu/cpu.shares  # or, on a busy machine, the whole lab weighs as one process
            hostname control; ip link set lo up
            : > {ROOT}/resolv.conf; mount --bind {ROOT}/resolv.conf /etc/resolv.conf
            for i in 0 1; do ip link add sw$i mtu 9000 type bridge; ip link set sw$i up; done
            ip addr add {CONTROL}/24 dev sw0
        """)
        self._control_plane()
        spec = json.loads(sh("ctr oci spec"))
        del spec["process"]["rlimits"]
        spec["mounts"] += [{"destination": p, "source": p, "options": ["rbind", "ro"]} for p in self.shared]
        (ROOT / "spec.json").write_text(json.dumps(spec))
        (ROOT / "containerd.toml").write_text(CONTAINERD)
        (ROOT / "kubelet.json").write_text(json.dumps(KUBELET))
        for index, node in enumerate(self.nodes, 1):
            self._boot(node, index)
        self.image(
            "lab.invalid/pause:1", {"/busybox": Path("/bin/busybox").read_bytes()}, command=["/busybox", "sleep", "inf"]
        )
        _until("kubectl get --raw /readyz")
        config = f"--kubeconfig={ROOT}/kubeconfig"
        alone = f"{config} --leader-elect=false --secure-port=0"
        self._spawn("scheduler", f"exec kube-scheduler {alone}")
        self._spawn("controllers", f"""cd {ROOT}; exec kube-controller-manager {alone} --root-ca-file=cert \
            --node-monitor-grace-period=20s --node-monitor-period=2s \
            --service-account-private-key-file=key --flex-volume-plugin-dir=flex  # or it creates one in /usr
        """)  # fmt: skip
        self._spawn("coredns", f"exec coredns -conf {ROOT}/Corefile")
        for i, node in enumerate(self.nodes, 1):
            self._spawn(f"kubelet{i}", f"exec kubelet {config} --config={ROOT}/kubelet.json --node-ip=10.0.0.{i}", node)
            # With a limit of 0, kube-proxy leaves the size of the kernel's conntrack table alone.
            self._spawn(f"proxy{i}", f"exec kube-proxy {config} --conntrack-max-per-core=0 --oom-score-adj=0", node)
        _until(f"kubectl get serviceaccount/default configmap/kube-root-ca.crt node/{' node/'.join(self.nodes)}")
        self.wait("nodes", "condition=Ready", "--all")

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return sh(shlex.join(["kubectl", *arguments]), stdin)

    def apply(self, manifest: str | Mapping[str, Any]) -> None:
        self.kubectl("apply", "-f", "-", stdin=manifest if isinstance(manifest, str) else json.dumps(manifest))

    def wait(self, resource: str, condition: str, *arguments: str, seconds: int = 120) -> None:
        """For example, wait("job/train", "condition=Complete")."""
        self.kubectl("wait", resource, f"--for={condition}", f"--timeout={seconds}s", *arguments)

    def logs(self, *arguments: str) -> str:
        """The whole log of a pod, or of those that a selector such as "-l", "job-name=train" matches."""
        return self.kubectl("logs", "--tail=-1", *arguments)

    def sh(self, node: str, script: str) -> str:
        """Run shell on a node, for example to break its network."""
        return sh(shlex.join([*self._enter(node), "sh", "-ec", script]))

    def image(
        self, reference: str, files: Mapping[str, bytes | str], path: str = PATH, command: Sequence[str] = ("sh",)
    ) -> None:
        """Build an OCI image and load it on every node. `path` is its PATH. The tag "latest" would be pulled."""
        blobs: dict[str, bytes] = {}

        def blob(kind: str, data: bytes | dict[str, Any]) -> dict[str, Any]:
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            blobs[f"blobs/sha256/{(digest := hashlib.sha256(data).hexdigest())}"] = data
            return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

        links = {folder: f"usr/{folder}" for folder in ("bin", "sbin", "lib", "lib64")}
        users = {"etc/passwd": b"root:x:0:0::/root:/bin/sh\n", "etc/group": b"root:x:0:\n"}
        layer = blob("layer.v1.tar", _tar({**links, **users, "tmp": None, **files}))
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        run, rootfs = {"Env": [f"PATH={path}"], "Cmd": command}, {"type": "layers", "diff_ids": [layer["digest"]]}
        about = {"os": "linux", "architecture": architecture, "history": [{"created_by": "the lab"}]}
        config = blob("config.v1+json", {**about, "config": run, "rootfs": rootfs})
        manifest = blob("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": [layer]})
        manifest["annotations"] = {"io.containerd.image.name": reference}
        index = {"schemaVersion": 2, "manifests": [manifest]}
        layout = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": json.dumps(index).encode()}
        (ROOT / "image.tar").write_bytes(_tar(layout | blobs))
        self.load(ROOT / "image.tar")

    def load(self, archive: Path) -> None:
        for node in self.nodes:
            self.sh(node, f"ctr -n k8s.io images import {archive}")

    @contextmanager
    def frozen_kubelet(self, node: str) -> Iterator[None]:
        """To the control plane, the node is then as good as dead."""
        os.kill(pid := self._pids[f"kubelet{self.nodes.index(node) + 1}"], signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)
            _until(f"test -z \"$(kubectl get node {node} -o 'jsonpath={{.spec.taints}}')\"")

    def second_network(self) -> None:
        """Give each pod that starts from now on an eth1 in 10.1.0.0/16, on a macvlan, as Multus would."""
        for i, node in enumerate(self.nodes, 1):
            addresses = {"subnet": "10.1.0.0/16", "rangeStart": f"10.1.{i}.1", "rangeEnd": f"10.1.{i}.254"}
            self._cni(node, "second", {"type": "macvlan", "master": "eth1"}, addresses)

    def _enter(self, node: str) -> list[str]:
        return ["nsenter", "-t", str(self._pids[node]), "--net", "--mount", "--uts", "--ipc", "--cgroup"]

    def _spawn(self, name: str, script: str, node: str | None = None) -> None:
        if node:  # a daemon belongs in its node's cgroups too
            script = f"for g in {CGROUPS}/*; do echo $$ > $g/cgroup.procs; done; {script}"
        command = [*(self._enter(node) if node else []), "sh", "-ec", script]
        with open(ROOT / f"{name}.log", "wb") as log:
            self._pids[name] = subprocess.Popen(command, env=ENV, stdin=subprocess.DEVNULL, stdout=log, stderr=log).pid

    def _cni(self, node: str, name: str, plugin: dict[str, Any], addresses: dict[str, str]) -> None:
        plugins = [{**plugin, "ipam": {"type": "host-local", "ranges": [[addresses]]}}]
        text = json.dumps({"cniVersion": "1.0.0", "name": name, "plugins": plugins})
        self.sh(node, f"echo {shlex.quote(text)} > /var/lib/net.d/{name}.conflist")  # containerd misses a rename

    def _control_plane(self) -> None:
        """One key and one administrator's token serve every component; service accounts are subject to RBAC."""
        sh(f"""
            cd {ROOT}; token=$(openssl rand -hex 16); echo $token,admin,admin,system:masters > tokens
            openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=lab \
                -addext subjectAltName=IP:{CONTROL},IP:10.96.0.1,DNS:kubernetes.default.svc
            kubectl config set-cluster lab --server=https://{CONTROL}:6443 --certificate-authority=cert --embed-certs
            kubectl config set-credentials admin --token=$token
            kubectl config set-context lab --cluster=lab --user=admin; kubectl config use-context lab
        """)
        (ROOT / "Corefile").write_text(COREFILE)
        self._spawn("etcd", f"exec etcd --data-dir {ROOT}/etcd")
        self._spawn("kube-apiserver", f"""cd {ROOT}; exec kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
            --advertise-address={CONTROL} --service-cluster-ip-range=10.96.0.0/16 --allow-privileged \
            --tls-cert-file=cert --tls-private-key-file=key --token-auth-file=tokens --authorization-mode=RBAC \
            --service-account-key-file=cert --service-account-signing-key-file=key \
            --service-account-issuer=https://kubernetes.default.svc --kubelet-preferred-address-types=InternalIP
        """)  # fmt: skip

    def _boot(self, node: str, i: int) -> None:
        """Wire a node, and start its containerd, which holds the node's namespaces."""
        lines = [f"ip netns add {node}; ip -n {node} link set lo up"]
        for n in (0, 1):
            lines.append(f"ip link add {node}-{n} mtu 9000 master sw{n} up type veth peer name eth{n} netns {node}")
            lines.append(f"ip -n {node} addr add 10.{n}.0.{i}/24 dev eth{n}; ip -n {node} link set eth{n} mtu 1500 up")
        lines.append(f"ip route add 10.244.{i}.0/24 via 10.0.0.{i}; ip -n {node} route add default via {CONTROL}")
        peers = [peer for peer in range(1, len(self.nodes) + 1) if peer != i]
        sh("\n".join(lines + [f"ip -n {node} route add 10.244.{peer}.0/24 via 10.0.0.{peer}" for peer in peers]))
        stand_ins = [f"f=$(mktemp -p /run); echo {v} > $f; mount --bind $f /proc/sys/{k}" for k, v in SYSCTLS.items()]
        script = f"""
            hostname {node}; {_mount_cgroups()}
            mount -t tmpfs lib /var/lib; mount -t tmpfs log /var/log; mkdir /var/lib/net.d /var/lib/lab
            mount --bind {ROOT} /var/lib/lab; mount -t tmpfs run /run; mkdir {ROOT}; mount --move /var/lib/lab {ROOT}
            {"; ".join(stand_ins)}
            mount --make-rshared /; sysctl -qw net.ipv4.ip_forward=1
            exec containerd --config {ROOT}/containerd.toml
        """
        enter = ["ip", "netns", "exec", node, "unshare", "--mount", "--uts", "--ipc", "--cgroup", "sh", "-ec", script]
        self._spawn(node, f"{_join([own / node for own in _own_cgroups().values()])}\nexec {shlex.join(enter)}")
        _until(f"grep -q 'successfully booted' {ROOT}/{node}.log")
        self._cni(node, "pods", {"type": "bridge", "isDefaultGateway": True}, {"subnet": f"10.244.{i}.0/24"})


if __name__ == "__main__":
    if os.getpid() != 1 and (reason := obstacle()):
        sys.exit(f"This machine cannot run the Kubernetes lab: {reason}.")
    if sys.argv[1:]:
        isolate()
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, ISOLATED: "1"}))
