"""Plain `preflight run` inside an allocation of a real Slurm, where SSH is not allowed."""

import json
import os
import re
import shlex
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from support.lab import PREFLIGHT, wait_until
from support.slurm_lab import start_slurm

RUN = [*PREFLIGHT, "run", "--format", "json"]
QUICK = [*RUN, "--backend", "none"]


@pytest.fixture
def slurm(lab):
    lab.cluster(3, sshd="DenyUsers root").start()
    start_slurm(lab)
    return lab


def statuses(report):
    return {node["name"]: node["status"] for node in report["nodes"]}


def names(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield process.name()


def tasks(lab):
    return [name for node in lab.nodes for name in names(lab.processes(node)) if name != "slurmd"]


def test_salloc_sbatch_and_a_step_need_no_ssh(slurm):
    outcome = slurm.run(["salloc", "--nodelist=n2,n3", *RUN, "--backend", "gloo", "--python", sys.executable])
    assert statuses(outcome.report) == {"n2": "pass", "n3": "pass"}
    assert [(c["status"], c["world_size"]) for c in outcome.report["collectives"]][-1] == ("pass", 2)

    everyone = dict.fromkeys(slurm.nodes, "pass")
    rerouted = {"SLURM_LABELIO": "1", "SLURM_STDOUTMODE": "task.out", "SLURM_STDINMODE": "none"}
    outcome = slurm.run(["salloc", "-N3", "--ntasks-per-node=2", "--cpus-per-task=2", *QUICK], env=rerouted)
    assert statuses(outcome.report) == everyone

    # As in `srun --pty bash`, where the shell's own step holds every CPU.
    first_task_only = f'[ "$SLURM_PROCID" != 0 ] || exec {shlex.join(QUICK)}'
    outcome = slurm.run(["srun", "-N3", "--ntasks-per-node=4", "sh", "-c", first_task_only])
    assert statuses(outcome.report) == everyone

    # With "bare", as with --export=NONE, tasks get no PATH.
    for name, flags in {"full": ["--ntasks-per-node=4"], "bare": ["--ntasks=5", "--export=SLURM_CONF"]}.items():
        script = f"{shlex.join(QUICK)} > {name}.tmp; mv {name}.tmp {name}.json"
        assert slurm.run(["sbatch", "-N3", *flags, "--wrap", script]).status == 0
        assert wait_until((slurm.folder / f"{name}.json").exists, 90)
        report = json.loads((slurm.folder / f"{name}.json").read_text())
        assert statuses(report) == everyone, report["findings"]
    assert not any("Connection from" in (slurm.folder / node / "sshd.log").read_text() for node in slurm.nodes)


def test_no_step_outlives_a_signal_and_an_ended_job_is_named(slurm):
    job = slurm.run(["salloc", "-N3", "--no-shell"]).stderr.split("allocation ")[-1].split()[0]
    inside = {"SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": "n[1-3]"}
    recipe = f"srun --jobid={job} --overlap --unbuffered -N1 -n1 -w {{host}}"
    assert statuses(slurm.preflight("--launcher", recipe).report) == dict.fromkeys(slurm.nodes, "pass")
    slurm.firewall("n3", "meta l4proto tcp tcp dport != 6818 drop")  # keeps the mesh waiting
    for number in (signal.SIGKILL, signal.SIGINT):
        process = slurm.popen([*QUICK, "--probe-timeout", "100"], env=inside, start_new_session=True)
        assert wait_until(lambda: all("python" in slurm.sh("ss -Hltnp", node) for node in slurm.nodes), 60)
        os.killpg(process.pid, number)
        slurm.finish(process)
        assert wait_until(lambda: not tasks(slurm), 20), tasks(slurm)
        assert wait_until(lambda: "srun" not in names(slurm.processes()))
    slurm.sh(f"scancel {job}")
    outcome = slurm.run(QUICK, env=inside)
    assert outcome.alarms == [("ssh.unreachable", "n1 n2 n3")]
    assert "srun: error" in outcome.stdout
    assert "ssh n1" not in outcome.report["findings"][0]["fix"]


def test_the_agent_sees_every_gpu_of_the_job_however_they_are_bound_to_tasks(lab):
    lab.cluster(2, sshd="DenyUsers root").start()
    start_slurm(lab, gpus=4)
    for request, expected in [
        (["--ntasks-per-node=4", "--gpus-per-task=1"], "0,1,2,3"),
        (["--ntasks-per-node=4", "--gpus-per-node=4", "--gpu-bind=single:1"], "0,1,2,3"),
        (["--ntasks-per-node=2", "--gpus-per-task=1"], "0,1"),
        (["--ntasks=8", "--gpus-per-task=1"], "0,1,2,3"),
        (["--gpus=8"], "0,1,2,3"),
        (["--gres=gpu:3"], "0,1,2"),
        (["--gpus=8", "--ntasks-per-gpu=1"], "0,1,2,3"),
    ]:
        # The prefix records what Slurm gave each agent, whatever preflight makes of GPUs with no driver.
        prefix = f"echo $CUDA_VISIBLE_DEVICES > {lab.folder}/$SLURMD_NODENAME.gpus &&"
        outcome = lab.run(["salloc", "-N2", *request, *QUICK, "--remote-prefix", prefix])
        assert "ssh.unreachable" not in dict(outcome.alarms), (request, outcome.report["findings"])
        given = [(lab.folder / f"{node}.gpus").read_text().strip() for node in lab.nodes]
        assert given == [expected, expected], request


def _environments(output):
    """Slurm's variables on each node, less those that differ between any two steps."""
    lines = (line.rpartition(": ")[2] for line in output.splitlines())
    found = re.findall(r"^(n\d) (SLURM\w+)=(.*)", "\n".join(lines), re.MULTILINE)
    return {(node, name): value for node, name, value in found if not re.search("PID|PORT|STEP_?ID", name)}


def test_the_job_sees_one_step_and_can_save_when_preflight_is_killed(slurm):
    show = ["sh", "-c", 'env | sed "s/^/$(hostname) /"']
    both = f"srun --ntasks-per-node=1 {shlex.join(show)} > plain; {shlex.join([*QUICK, '--', *show])} 2> ours"
    assert slurm.run(["salloc", "-N3", "sh", "-c", both]).status == 0
    plain, ours = (_environments((slurm.folder / name).read_text()) for name in ("plain", "ours"))
    assert plain["n3", "SLURM_PROCID"] == "2"
    assert {key: ours.get(key) for key in plain} == plain

    job = slurm.run(["salloc", "-N3", "--no-shell"]).stderr.split("allocation ")[-1].split()[0]
    handlers = "trap 'touch warned$SLURM_PROCID' USR1; trap 'sleep 3; echo saving; touch saved$SLURM_PROCID; exit' TERM"
    script = f"{handlers}; touch running$SLURM_PROCID; while :; do sleep 0.1; done"
    process = slurm.popen([*QUICK, "--", "sh", "-c", script], env={"SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": "n[1-3]"})

    def on_all_nodes(name):
        return wait_until(lambda: len(list(slurm.folder.glob(f"{name}[012]"))) == 3, 30)

    assert on_all_nodes("running")
    slurm.sh(f"scancel --signal=USR1 {job}")
    assert on_all_nodes("warned")
    psutil.Process(process.pid).children()[0].kill()
    assert on_all_nodes("saved")
    assert wait_until(lambda: not tasks(slurm), 20), tasks(slurm)


def test_named_nodes_of_the_allocation_are_one_step_without_the_spare(slurm):
    show = ["sh", "-c", 'echo "task $SLURM_PROCID of $SLURM_NTASKS in $SLURM_JOB_NODELIST"']
    outcome = slurm.run(["salloc", "-N3", *QUICK, "--hosts", "n2,n3,n1", "--need", "2", "--", *show])
    assert outcome.status == 0, outcome
    tasks = re.findall(r"^n\d: task .*", outcome.stdout + outcome.stderr, re.MULTILINE)
    assert sorted(tasks) == ["n2: task 0 of 2 in n[2-3]", "n3: task 1 of 2 in n[2-3]"]
