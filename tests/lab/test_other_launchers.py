"""COMMAND's place and script, and the launchers other than torchrun, each against the real program."""

import json
import re
import sys

import pytest

from support import ROOT
from support.gates import Gates
from support.lab import PREFLIGHT, Nic
from support.needs import unavailable
from support.slurm_lab import start_slurm

INSTALLED = ROOT / ".cache/frameworks"
SECRET = "correct-horse-battery"
# It shows that the secret arrived, without showing the secret.
SHOW = ["sh", "-c", 'echo "ran $(hostname) $GLOO_SOCKET_IFNAME ${#MY_TOKEN}"']
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "-H", "n1,n2", "-np", "2"]
MPICH = ["mpiexec.mpich", "-hosts", "n1,n2", "-n", "2"]
# One write, since a launcher merges the ranks' unbuffered output as it comes. Gloo's threads can abort an orderly exit.
FINISH = """
import os
def finish(*words):
    os.write(1, (" ".join(map(str, ["ran", *words])) + "\\n").encode())
    os._exit(0)
"""


def ran(*outcomes):
    return sorted(re.findall(r"ran (\w[^\n]*?)(?=n\d: |\n)", "".join(o.stdout + o.stderr for o in outcomes)))


def launch(lab, *words, env=None, **options):
    return lab.preflight("--format", "text", *words, env={"MY_TOKEN": SECRET} | (env or {}), **options)


def with_two_names(lab):
    lab.switch("lan", login="10.20.255.254/16")
    lab.add("n1", Nic("eth0", "10.20.0.1/16", "lan"))
    lab.add("n2", Nic("ens5", "10.20.0.2/16", "lan"))
    return lab.start()


def test_the_second_run_needs_no_options_and_shows_no_secret(lab):
    lab.cluster(2).start()
    (lab.folder / "nodes.txt").write_text(f"n1 python={sys.executable}\nn2 python=/usr/bin/python3\n")
    (lab.folder / "preflight.toml").write_text(
        'hosts = "nodes.txt"\nbackend = "none"\nenv = ["MY_*"]\noutput = ["run.json", "run.html"]\n'
    )
    script = 'echo "ran $1 $2 $NODE_RANK $NNODES $(command -v python3) ${#MY_LOGIN}"'
    done = lab.run([*PREFLIGHT, "run", "--", "sh", "-c", script, "-", "{host}", "a={rank}"], env={"MY_LOGIN": SECRET})
    own = sys.executable.rpartition("/")[0]
    assert ran(done) == [f"n1 a=0 0 2 {own}/python3 21", "n2 a=1 1 2 /usr/bin/python3 21"], done.stderr
    assert "WARN torch.missing n2" in done.stdout
    saved = "".join((lab.folder / name).read_text() for name in ("run.json", "run.html"))
    assert SECRET not in done.stdout + done.stderr + saved

    (lab.folder / "train.py").write_text("import torch\n")
    done = lab.run([*PREFLIGHT, "run", "--", "python3", "train.py"])
    assert done.status == 1 and "FAIL torch.missing n2" in done.stdout


def test_a_script_that_is_missing_or_differs_stops_the_job_under_run_and_gate(lab):
    lab.cluster(4).start()
    for node, text in {"n1": "echo ran 1", "n2": "echo ran 2", "n3": "echo ran 1"}.items():
        (lab.folder / node / "home/job").write_text(text)
    command, expected = ["--", "sh", lab.home / "job"], {("job.differs", "n2"), ("job.missing", "n4")}
    done = lab.preflight(*command)
    assert (done.status, set(done.alarms), ran(done)) == (1, expected, [])
    gates = Gates(lab, *command).start_all()
    assert ({outcome.status for outcome in gates.finish().values()}, set(gates.alarms)) == ({1}, expected)
    (lab.folder / "wrapper.sh").write_text('sh "$1"')
    for node in ("n1", "n2", "n3"):
        (lab.folder / node / "home/job").rename(lab.folder / node / "home/job.sh")
    done = lab.preflight("--", "sh", "wrapper.sh", lab.home / "job.sh")
    assert (done.status, done.alarms, ran(done)) == (1, [("job.differs", "n2")], [])


def test_a_spare_takes_the_place_of_a_node_that_lacks_the_program(lab):
    lab.cluster(3).start()
    for node in ("n2", "n3"):
        (lab.folder / node / "home/tool").symlink_to("/bin/echo")
    done = lab.preflight("--need", "2", "--", lab.home / "tool", "ran", "{rank}", "{host}")
    assert (done.status, done.alarms, ran(done)) == (0, [("job.missing", "n1")], ["0 n2", "1 n3"])


@pytest.mark.parametrize(
    "launcher",
    [
        OPEN_MPI,
        [*MPICH, "-genvnone"],
        *(
            pytest.param(words, marks=pytest.mark.frameworks)
            for words in ([*OPEN_MPI, "-x", "A=1"], [*OPEN_MPI, "--mca", "mca_base_env_list", "A=1"], MPICH)
        ),
    ],
    ids=lambda words: " ".join([words[0], *words[5:]]),
)
def test_mpirun_starts_once_and_each_rank_gets_the_settings_of_its_node(lab, launcher):
    done = launch(with_two_names(lab), "--env", "MY_TOKEN", "--", *launcher, *SHOW)
    assert (done.status, ran(done)) == (0, ["n1 eth0 21", "n2 ens5 21"]), done.stderr


def test_under_gate_a_node_has_one_rank_and_only_node_zero_starts_mpirun(lab):
    lab.cluster(2).start()
    gates = Gates(lab, "--", "sh", "-c", 'echo "ran $1 $NODE_RANK $NNODES"', "-", "{host}", count=3)
    gates.start("n1").start("n1", name="n1 again", RANK=1).start("n2", RANK=2)
    assert ran(*gates.finish().values()) == ["n1 0 2", "n1 0 2", "n2 1 2"]
    outcomes = Gates(lab, "--env", "MY_TOKEN", "--", *OPEN_MPI, *SHOW).start_all(MY_TOKEN=SECRET).finish()
    assert (ran(outcomes["n1"]), ran(outcomes["n2"])) == (["n1 eth0 21", "n2 eth0 21"], [])
    assert {outcome.status for outcome in outcomes.values()} == {0}


@pytest.mark.frameworks
@pytest.mark.parametrize("export", [[], ["--export=NONE"]])
def test_srun_starts_once_and_has_the_whole_allocation(lab, export):
    start_slurm(with_two_names(lab))
    run = [*PREFLIGHT, "run", "--backend", "none", "--env", "MY_TOKEN", "--", "srun", *export]
    done = lab.run(["salloc", "-N2", "--ntasks-per-node=2", *run, "/bin/sh", *SHOW[1:]], env={"MY_TOKEN": SECRET})
    assert (done.status, ran(done)) == (0, ["n1 eth0 21"] * 2 + ["n2 ens5 21"] * 2), done.stderr


GLOO_JOB = """
import torch.distributed as d
d.init_process_group("gloo")
d.barrier()
finish(d.get_rank(), d.get_world_size())
"""


@pytest.mark.frameworks
def test_a_static_torchrun_starts_on_fewer_nodes_than_its_most(lab):
    (lab.cluster(2).start().folder / "job.py").write_text(FINISH + GLOO_JOB)
    command = ["--", sys.executable, "-m", "torch.distributed.run", "--nnodes=1:3", "job.py"]
    assert ran(launch(lab, *command)) == ran(*Gates(lab, *command).start_all().finish().values()) == ["0 2", "1 2"]


@pytest.mark.frameworks
def test_a_torchrun_behind_mpirun_gets_the_rank_of_its_node(lab):
    (lab.cluster(2).start().folder / "job.py").write_text(FINISH + GLOO_JOB)
    done = launch(lab, "--python", sys.executable, "--", *OPEN_MPI, "torchrun", "job.py")
    assert (done.status, ran(done)) == (0, ["0 2", "1 2"]), done.stderr


def real(lab, source):
    """Write job.py, and return the options with which the nodes find the real frameworks."""
    if not (INSTALLED / "jax").exists():
        unavailable("the frameworks are not in .cache (make test-frameworks fetches them)")
    (lab.folder / "job.py").write_text(FINISH + source)
    return ["--python", sys.executable, "--env", f"PYTHONPATH={INSTALLED}", "--env", "DS_ACCELERATOR=cpu"]


ACCELERATE = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch"]
AS_IF_ON_GPUS = ["--env", "ACCELERATE_USE_CPU=true"]  # the launcher takes its way for GPUs, and the ranks use Gloo
ACCELERATE_JOB = """
import accelerate, torch
own = accelerate.Accelerator()
finish(own.process_index, own.num_processes, int(own.reduce(torch.ones(1))))
"""


@pytest.mark.frameworks
@pytest.mark.parametrize(("options", "size"), [([], 2), (["--multi_gpu", "--num_processes", "4"], 4)])
def test_accelerate_trains_once_on_all_nodes(lab, options, size):
    flags = real(lab.cluster(2).start(), ACCELERATE_JOB)
    done = launch(lab, *flags, *(AS_IF_ON_GPUS if options else ()), "--", *ACCELERATE, *options, "job.py")
    assert (done.status, ran(done)) == (0, [f"{rank} {size} {size}" for rank in range(size)]), done.stderr


@pytest.mark.frameworks
def test_accelerate_trains_once_under_gate_despite_a_file_for_one_machine(lab):
    flags = real(lab.cluster(2).start(), ACCELERATE_JOB)
    config = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU", "num_processes": 2}
    (lab.folder / "one.yaml").write_text(json.dumps(config | {"num_machines": 1, "machine_rank": 0}))
    command = [*ACCELERATE, "--config_file", "one.yaml", "job.py"]
    outcomes = Gates(lab, *flags, *AS_IF_ON_GPUS, "--", *command).start_all().finish()
    assert ran(*outcomes.values()) == [f"{rank} 4 4" for rank in range(4)], outcomes


@pytest.mark.frameworks
def test_accelerate_with_a_file_for_gpus_trains_apart_without_them_and_is_not_started(lab):
    flags = real(lab.cluster(2).start(), ACCELERATE_JOB)
    for node in lab.nodes:  # the login node has no such file
        (folder := lab.folder / node / "home/.cache/huggingface/accelerate").mkdir(parents=True)
        (folder / "default_config.yaml").write_text("distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 2\n")
    command, expected = ["--", *ACCELERATE, "job.py"], [("settings.suspect", "n1 n2")]
    done = lab.preflight(*flags, *command)
    assert (done.status, done.alarms, ran(done)) == (1, expected, [])
    gates = Gates(lab, *flags, *command).start_all()
    assert ({outcome.status for outcome in gates.finish().values()}, gates.alarms) == ({1}, expected)
    assert ran(launch(lab, *flags, "--ignore", "settings.suspect", *command)) == ["0 1 1"] * 2
    assert ran(launch(lab, *flags, "--", *ACCELERATE, "--cpu", "job.py")) == ["0 2 2", "1 2 2"]


@pytest.mark.frameworks
def test_lightning_finds_its_node_rank(lab):
    source = """
import os, lightning, torch
fabric = lightning.Fabric(accelerator="cpu", devices=1, num_nodes=int(os.environ["NNODES"]), strategy="ddp")
fabric.launch()
finish(fabric.global_rank, int(fabric.all_reduce(torch.ones(1), reduce_op="sum")))
"""
    done = launch(lab, *real(lab.cluster(2).start(), source), "--", "python", "job.py")
    assert (done.status, ran(done)) == (0, ["0 2", "1 2"]), done.stderr


JAX_JOB = """
import jax, os, sys
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(1))  # JAX would wait minutes for its peers
from jax.experimental.multihost_utils import process_allgather
jax.distributed.initialize()
print(f"ran {jax.process_index()} {process_allgather(jax.numpy.ones(1)).sum():g}")
"""


@pytest.mark.frameworks
def test_jax_runs_with_no_arguments_and_fails_where_that_is_predicted(lab):
    flags = [*real(lab.cluster(2).start(), JAX_JOB), "--framework", "jax"]
    done = launch(lab, *flags, "--", "python", "job.py")
    assert (done.status, ran(done)) == (0, ["0 2", "1 2"]), done.stderr
    assert ran(*Gates(lab, *flags, "--", sys.executable, "job.py").start_all().finish().values()) == ["0 2", "1 2"]
    for node in lab.nodes:
        lab.sh(f"echo 127.0.1.1 {node} >/dev/shm/hosts; grep -v {node} /etc/hosts >>/dev/shm/hosts", node)
        lab.sh("cat /dev/shm/hosts >/etc/hosts", node)
    done = lab.preflight(*flags, "--", "python", "job.py")
    assert done.status == 1 and ("framework.address", "n1 n2") in done.alarms
    done = launch(lab, *flags, "--ignore", "framework.address", "--stop-timeout", "1", "--", "python", "job.py")
    assert done.status and "Gloo" in done.stderr and not ran(done)


@pytest.mark.frameworks
def test_jax_does_not_reach_its_coordinator_where_a_proxy_is_reported(lab):
    source = JAX_JOB.replace("initialize()", "initialize(initialization_timeout=int(sys.argv[1]))")
    flags = [*real(lab.cluster(2).start(), source), "--framework", "jax", "--env", "https_proxy=http://127.0.0.1:3128"]
    done = lab.preflight(*flags, "--stop-timeout", "1", "--", "python", "job.py", "8")
    assert (done.alarms, ran(done)) == ([("framework.address", "n1 n2")], []) and "DEADLINE_EXCEEDED" in done.stderr
    done = lab.preflight(*flags, "--env", "no_proxy=10.20.0.1", "--", "python", "job.py", "120")
    assert (done.alarms, ran(done)) == ([], ["0 2", "1 2"]), done.stderr


@pytest.mark.frameworks
def test_deepspeed_starts_once_with_the_settings_and_its_own_file(lab):
    names = "RANK", "MASTER_ADDR", "GLOO_SOCKET_IFNAME", "OWN", "ODD"
    source = f"finish(*map(os.getenv, {names}), len(os.environ['MY_TOKEN']))\n"
    flags = [*real(lab.cluster(2).start(), source), "--env", "MY_TOKEN", "--env", 'ODD=a "$(b)"']
    lab.sh("printf 'n1 slots=1\\nn2 slots=1\\n' >hostfile; printf OWN=kept >.deepspeed_env")
    command = ["python", "-m", "deepspeed.launcher.runner", "--hostfile=hostfile", "job.py"]
    done = launch(lab, *flags, "--", *command)
    assert (done.status, ran(done)) == (0, [f'{rank} 10.20.0.1 eth0 kept a "$(b)" 21' for rank in (0, 1)]), done.stderr
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.frameworks
def test_deepspeed_needs_build_tools_and_equal_settings(lab):
    with_two_names(lab).sh("mkdir bin; printf '#!/bin/sh\\necho ran it' | tee bin/deepspeed >bin/ninja; chmod +x bin/*")
    path = f"PATH={lab.folder}/bin:{lab.env['PATH']}"
    flags = ["--framework", "deepspeed", "--env", path, "--env", "CXX=g++-99"]
    done = lab.preflight(*flags, "--", "deepspeed", "--module", "job")
    evidence = [line for f in done.report["findings"] if f["code"] == "job.missing" for line in f["evidence"]]
    assert evidence == ["n[1-2]: g++-99 is not on the PATH"]
    assert (done.status, ran(done)) == (1, []) and "different values of GLOO_SOCKET_IFNAME" in done.stderr
