"""`inspect` on real processes and sockets."""

import shutil

import pytest

from support import ROOT, steered_job
from support.lab import PREFLIGHT, wait_until
from support.needs import unavailable
from support.real_nccl import COMMON, NEWEST
from support.slurm_lab import start_slurm

PYTHON = "/usr/bin/python3"
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"
DEAD_MOUNT = """
import ctypes, os, time
options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0".encode()
assert ctypes.CDLL(None).mount(b"filer", b"data", b"fuse", 0, options) == 0
open("mounted", "w")
time.sleep(3600)
"""


def inspect(lab, *arguments, hosts=True):
    listed = ["--hosts", ",".join(lab.nodes) + ","] if hosts else []
    return lab.run([*PREFLIGHT, "inspect", *listed, "--seconds", "0.5", "--format", "json", *arguments])


def ring_command(lab, nodes, port=7000):
    (folder := lab.folder / "ring").mkdir(exist_ok=True)
    folder.chmod(0o777)
    shutil.copy(ROOT / "tests/support/ring_job.py", folder)
    return f"{PYTHON} {folder}/ring_job.py {','.join(nodes)} {port} {folder}"


def await_ring(lab, size, port=7000):
    assert wait_until(lambda: len(list(lab.folder.glob(f"ring/ready.{port}.*"))) == size, 90)


def start_ring(lab, port=7000, prefix=""):
    command, size = ring_command(lab, lab.nodes, port), len(lab.nodes)
    for rank, node in enumerate(lab.nodes):
        env = f"RANK={rank} WORLD_SIZE={size} MASTER_ADDR=n1 MASTER_PORT={port + 100}"
        lab.sh(f"{env} {prefix} {command} >/dev/null 2>&1 &", node)
    await_ring(lab, size, port)


def go_wrong(lab, statement):
    (lab.folder / "ring/next").write_text(statement)
    (lab.folder / "ring/next").replace(lab.folder / "ring/fault")
    assert wait_until((lab.folder / "ring/faulty").exists)


def placed(report):
    return [(rank["rank"], rank["node"]) for rank in report["job_ranks"]]


def test_no_job_several_jobs_and_a_stopped_rank(lab):
    none = inspect(lab.cluster(2).start())
    assert (none.status, none.stderr) == (2, "preflight: no running job of yours was found on n[1-2]\n")
    start_ring(lab)
    start_ring(lab, 8000)
    several = inspect(lab)
    assert several.status == 2 and all(word in several.stderr for word in ("7100", "8100", "--master-port"))
    go_wrong(lab, "os.kill(os.getpid(), signal.SIGSTOP)")
    assert wait_until(lambda: [process.status() for process in lab.processes("n2")] == ["stopped"] * 2)
    outcome = inspect(lab, "--master-port", "8100")
    assert (outcome.status, outcome.alarms, placed(outcome.report)) == (
        1,
        [("hang.rank", "n2")],
        [(0, "n1"), (1, "n2")],
    )
    assert wait_until(lambda: [process.status() for process in lab.processes("n2")] == ["stopped"] * 2)


def test_an_ordinary_user_with_and_without_the_right_to_trace(lab):
    start_ring(lab.cluster(3).start(), prefix=AS_NOBODY)
    go_wrong(lab, "time.sleep(3600)")
    as_user = ["--remote-prefix", AS_NOBODY, "--python", PYTHON]
    traced = inspect(lab, *as_user)
    assert traced.alarms == [("hang.rank", "n2")] and not traced.report["untested"]
    assert "fault.py:1, asleep" in traced.report["findings"][0]["evidence"][0]

    for node in lab.nodes:  # Yama shuts `mem` and leaves the rest, and this kernel may have no Yama
        script = "touch shut; chmod 0 shut; for p in /proc/[0-9]*; do mount --bind shut $p/mem || true; done"
        lab.sh(script, node)
    blind = inspect(lab, *as_user)
    assert blind.alarms == [("hang.rank", "n2")] and blind.report["findings"][0]["ranks"] == [1]
    assert "may not trace" in blind.report["untested"][0] and "ptrace_scope" in " ".join(blind.report["notes"])


def test_a_rank_that_waits_on_a_dead_mount(lab):
    start_ring(lab.cluster(2).start())
    (lab.folder / "mount.py").write_text(DEAD_MOUNT)
    lab.sh(f"mkdir data; {PYTHON} mount.py >/dev/null 2>&1 &", "n2")
    if not wait_until((lab.folder / "mounted").exists):
        unavailable("FUSE cannot be mounted here")
    go_wrong(lab, "open('data/shard')")
    outcome = inspect(lab)
    assert outcome.alarms == [("storage.stalled", "n2")]
    assert f"{lab.folder}/data" in " ".join(outcome.report["findings"][0]["evidence"])


@pytest.mark.parametrize("hook", ["input", "output"])
def test_packets_that_one_node_drops(lab, hook):
    start_ring(lab.cluster(3).start())
    rule = f"type filter hook {hook} priority 0; ip saddr 10.20.0.0/24 ip daddr 10.20.0.0/24 drop"
    lab.sh(f"nft 'table inet cut {{ chain cut {{ {rule}; }}; }}'", "n3")
    outcome = inspect(lab, "--seconds", "2", "--probe-timeout", "1")
    assert (outcome.status, outcome.alarms) == (1, [("link.blocked", "n3")])


def test_a_slurm_job_by_its_id(lab):
    start_slurm(lab.cluster(3, sshd="DenyUsers root").start())
    job = lab.run(["sbatch", "--parsable", "-w", "n2,n3", "--wrap", f"srun {ring_command(lab, ['n2', 'n3'])}"])
    await_ring(lab, 2)
    report = inspect(lab, "--job", job.stdout.strip(), hosts=False).report
    assert (report["verdict"], report["progress"], placed(report)) == ("pass", True, [(0, "n2"), (1, "n3")])
    assert "no running job 99" in inspect(lab, "--job", "99", hosts=False).stderr


def test_the_ranks_of_mpirun(lab):
    lab.cluster(1).start()
    lab.sh(f"mpirun --allow-run-as-root --oversubscribe -n 2 {ring_command(lab, ['n1', 'n1'])} >/dev/null 2>&1 &", "n1")
    await_ring(lab, 2)
    report = inspect(lab).report
    assert (report["progress"], placed(report), report["notes"][1:]) == (True, [(0, "n1"), (1, "n1")], [])


def test_real_torch_with_a_checkpoint_a_sleeping_rank_and_dumps(lab):
    folder = steered_job.start(lab.cluster(3).start())
    steered_job.steer(folder, "checkpoint")
    saving = inspect(lab)
    assert (saving.alarms, saving.report["progress"]) == ([], True)
    steered_job.steer(folder, "asleep")
    (finding,) = inspect(lab).report["findings"]
    assert (finding["code"], finding["ranks"]) == ("hang.rank", [1]) and "in _hold" in finding["evidence"][0]
    steered_job.steer(folder, "mismatch")
    assert wait_until(lambda: sum(path.stat().st_size > 0 for path in folder.glob("dump_*")) == 3)
    (finding,) = lab.run([*PREFLIGHT, "explain", *folder.glob("dump_*"), "--format", "json"]).report["findings"]
    assert (finding["code"], finding["ranks"]) == ("hang.mismatch", [1])


NCCL_RANK = """
import ctypes, os, pathlib, time
class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]
rank, nccl, gpu = int(os.environ["RANK"]), ctypes.CDLL("libnccl.so.2"), ctypes.CDLL("libcuda.so.1")
gpu.cuInit(0), gpu.cudaSetDevice(0)
comm, data, unique, path = ctypes.c_void_p(), ctypes.c_void_p(), UniqueId(), pathlib.Path("id")
gpu.cudaMalloc(ctypes.byref(data), ctypes.c_size_t(1 << 20))
if rank == 0:
    nccl.ncclGetUniqueId(ctypes.byref(unique))
    path.write_bytes(unique)
while not path.exists() or path.stat().st_size < 128:
    time.sleep(0.05)
assert nccl.ncclCommInitRank(ctypes.byref(comm), 2, UniqueId.from_buffer_copy(path.read_bytes()), rank) == 0
for _ in range(3 - rank):
    assert nccl.ncclAllReduce(data, data, ctypes.c_size_t(64), 7, 0, comm, None) == 0
open(f"launched.{rank}", "w")
time.sleep(3600)
"""


@pytest.mark.parametrize("release", [COMMON, NEWEST])
def test_ras_names_the_rank_that_is_behind_unless_a_query_can_crash_it(lab, nccl, release):
    lab.cluster(2).start()
    (lab.folder / "rank.py").write_text(NCCL_RANK)
    for rank, node in enumerate(lab.nodes):
        env = f"RANK={rank} WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=29500"
        lab.sh(f"{nccl(release).shell()} {env} {PYTHON} rank.py >{node}.log 2>&1 &", node)
    assert wait_until(lambda: len(list(lab.folder.glob("launched.*"))) == 2, 120), (lab.folder / "n1.log").read_text()
    report = inspect(lab, "--ras").report
    (finding,) = report["findings"]
    if release == COMMON:
        assert finding["code"] == "hang.unexplained"
        assert report["untested"] == [f"RAS was not used, since a query can crash NCCL {COMMON}"]
    else:
        assert (finding["code"], finding["ranks"]) == ("hang.rank", [1])
        assert "RAS: rank 1 launched 2 AllReduce, and others 3 AllReduce" in finding["evidence"]
    assert all(wait_until(lambda node=node: len(lab.processes(node)) == 1) for node in lab.nodes)


def test_run_inspects_a_silent_job_once_and_leaves_it_running(lab):
    lab.cluster(2).start()
    command = f"RANK=$NODE_RANK WORLD_SIZE=2 exec {ring_command(lab, lab.nodes)}"
    with open(lab.folder / "output", "w") as output:
        words = lab.command("--format", "text", "--inspect-after", "1", "--", "sh", "-c", command)
        run = lab.popen(words, stdout=output, stderr=output)
    await_ring(lab, 2)
    go_wrong(lab, "time.sleep(3600)")
    printed = (lab.folder / "output").read_text
    assert wait_until(lambda: "Fix: Look at what holds up rank 1" in printed(), 120), printed()
    assert printed().count("WARN hang.rank n2") == 1 and "It is left running." in printed()
    assert run.poll() is None and any("ring_job.py" in str(process.cmdline()) for process in lab.processes("n2"))
