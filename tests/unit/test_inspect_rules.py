"""Finding a running job among processes, and judging it."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from preflight.advice.inspection import assess_job
from preflight.agent import watch
from preflight.causes import access
from preflight.errors import InputError
from preflight.model.facts import Facts, Limits, SharedMemory
from preflight.model.live import ras
from preflight.model.live.choice import choose_job
from preflight.model.live.jobs import find_jobs
from preflight.model.live.observations import JobObservations
from preflight.model.live.readings import Flow, Frame, ProcessList, ProcessReading, Sample, Usage
from preflight.model.network import Address
from preflight.model.observations import Loss, Observations
from preflight.options import Options
from preflight.render.terminal import render_text
from preflight.report.inspection import inspection_report
from support import ROOT

TORCH = "/venv/lib/python3.11/site-packages/torch"
GLOO = {"threads": ["pt_gloo_runloop"], "libraries": [f"{TORCH}/lib/libtorch.so"]}
WAITS, ASLEEP = {"waits_in": "__futex_wait"}, {"waits_in": "hrtimer_nanosleep"}
SPINS = {"state": "R", "cpu_seconds": 5.0}
BACKWARD = {"backward_cpu_seconds": 2.0}


def facts_of(count):
    def one(number):
        address = Address("eth0", f"10.0.0.{number}", 24, 0)
        limits, shm = Limits(None, None, (1, 2)), SharedMemory(None, None, True)
        return Facts(f"n{number}", "", "", "", False, "", "", [address], [], {}, {}, limits, shm)

    return {f"n{number}": one(number) for number in range(1, count + 1)}


def jobs_of(*by_node):
    facts = facts_of(len(by_node))
    return find_jobs({node: ProcessList(own) for node, own in zip(facts, by_node, strict=True)}, facts)


def process(pid, *ancestors, env=None, **more):
    return ProcessReading(
        pid, ancestors=[*ancestors, 1], started=pid, env={k: str(v) for k, v in (env or {}).items()}, **more
    )


def ranks_of(job):
    return [(member.rank, member.node, member.process.pid) for member in job.ranks]


def in_call(name, line=9):
    return [Frame(name, f"{TORCH}/distributed/distributed_c10d.py", 1), *at(line)]


def at(line):
    return [Frame("main", "/home/a/train.py", line)]


def observe(usual=WAITS, odd=None, stack=None, odd_stack=None, nodes=2, each=2, gpus=False, absent=(), **more):
    """A job of torchrun's, in which rank 2 is the odd one. Rank N has the process id N + 6."""
    facts, by_node = facts_of(nodes), []
    for first in range(0, nodes * each, each):
        common = {"WORLD_SIZE": nodes * each, "LOCAL_WORLD_SIZE": each, "MASTER_ADDR": "n1", "MASTER_PORT": 29500}
        by_node.append(
            [
                process(rank + 6, env={**common, "RANK": rank, "LOCAL_RANK": rank - first}, uses_gpu=gpus, **GLOO)
                for rank in range(first, first + each)
                if rank not in absent
            ]
        )
    (job,) = jobs_of(*by_node)
    usages, stacks = {node: [] for node in job.nodes}, {}
    for member in job.ranks:
        is_odd = member.rank == 2
        usages[member.node].append(Usage(member.process.pid, **(odd if is_odd and odd else usual)))
        if own := (odd_stack if is_odd and odd_stack else stack):
            stacks[member.key] = [own, own]
    samples = {node: [Sample(own, 0), Sample(own, 5)] for node, own in usages.items()}
    return JobObservations(Observations(Options(), list(facts)), facts, job, samples, stacks, **more)


def found(seen):
    assessment = assess_job(seen)
    assert bool(assessment.progress) != bool(assessment.faults)
    return [(f.code.name, f.severity, " ".join(f.nodes), list(f.ranks)) for f in assessment.faults]


def flow(peer_port=40000, **more):
    return {"flows": [Flow("10.0.0.2", 41000, "10.0.0.1", peer_port, **more)]}


RANK_2 = [("hang.rank", "warn", "n2", [2])]
UNEXPLAINED = [("hang.unexplained", "warn", "", [])]
ALL_REDUCE = in_call("all_reduce")
CASES = {
    "data moves": ({"usual": WAITS | flow(received=100)}, []),
    "only the store is polled": ({"usual": WAITS | flow(29500, received=20_000)}, UNEXPLAINED),
    "only RAS keeps alive": ({"usual": SPINS | flow(received=300), "gpus": True}, UNEXPLAINED),
    "steps within one node": ({"usual": SPINS | BACKWARD, "gpus": True, "nodes": 1}, []),
    "all spin in the backward pass": ({"usual": WAITS | BACKWARD, "gpus": True, "nodes": 1}, UNEXPLAINED),
    "one takes no steps": ({"usual": SPINS | BACKWARD, "odd": SPINS, "gpus": True}, UNEXPLAINED),
    "RDMA moves": ({"usual": SPINS | {"link_bytes": 10**9}, "gpus": True}, []),
    "RDMA moves on one node": ({"usual": SPINS, "odd": SPINS | {"link_bytes": 10**9}, "gpus": True}, UNEXPLAINED),
    "others' RDMA beside a stuck rank": (
        {
            "usual": SPINS | {"link_bytes": 10**9},
            "odd": ASLEEP | {"link_bytes": 10**9},
            "stack": at(5),
            "odd_stack": at(7),
            "gpus": True,
        },
        RANK_2,
    ),
    "a checkpoint": ({"odd": {"file_bytes": 10**8}, "stack": in_call("barrier"), "odd_stack": at(3)}, []),
    "a download by a child": ({"odd": ASLEEP | {"children": [Usage(99, **flow(443, received=10**7))]}}, []),
    "a monitor's upload": ({"odd": ASLEEP | {"children": [Usage(99, "wandb-core", file_bytes=10**7)]}}, RANK_2),
    "a waiting rank's writes": (
        {"usual": WAITS | {"file_bytes": 10**8}, "odd": ASLEEP, "stack": ALL_REDUCE, "odd_stack": at(3)},
        RANK_2,
    ),
    "all compute": ({"usual": SPINS}, []),
    "one spins": ({"odd": SPINS}, RANK_2),
    "one sleeps among GPUs": ({"usual": SPINS, "odd": ASLEEP, "gpus": True}, RANK_2),
    "one waits for a lock": ({"stack": ALL_REDUCE, "odd_stack": at(3)}, RANK_2),
    "the rest call work.wait()": ({"odd": ASLEEP, "stack": at(5), "odd_stack": at(3)}, RANK_2),
    "all sleep": ({"usual": ASLEEP, "stack": at(5)}, UNEXPLAINED),
    "all in one collective": ({"stack": ALL_REDUCE}, UNEXPLAINED),
    "another collective": (
        {"stack": ALL_REDUCE, "odd_stack": in_call("barrier")},
        [("hang.mismatch", "warn", "n2", [2])],
    ),
    "stopped": ({"odd": {"state": "T"}}, [("hang.rank", "fail", "n2", [2])]),
    "gone": ({"absent": [2]}, [("hang.rank", "fail", "n2", [2])]),
    "finished while the last one saves": ({"absent": [3], "odd": {"file_bytes": 10**8}}, []),
    "a node never joined": ({"absent": [2, 3]}, [("node.missing", "warn", "n2", [2, 3])]),
    "a node's ranks ended": (
        {"absent": [2, 3], "usual": WAITS | {"quiet_seconds": 60}},
        [("hang.rank", "fail", "n2", [2, 3])],
    ),
    "a mount": ({"odd": {"state": "D", "waits_in": "rpc_wait_bit_killable"}}, [("storage.stalled", "warn", "n2", [2])]),
    "lost packets": ({"odd": WAITS | flow(unanswered=5)}, [("link.blocked", "fail", "n1 n2", [])]),
    "congestion": ({"odd": WAITS | flow(unanswered=3, sent=9000, received=9000)}, []),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_seen_gives_its_finding(name):
    scene, expected = CASES[name]
    assert found(observe(**scene)) == expected


def test_ranks_on_a_node_that_cannot_be_reached_are_not_called_gone():
    seen = observe(absent=[2, 3])
    cluster = replace(seen.cluster, lost={"n2": Loss(access.NODE_DOWN, "timed out")})
    assert found(replace(seen, cluster=cluster, facts=facts_of(1))) == [("ssh.unreachable", "fail", "n2", [])]


def test_a_thousand_ranks_fit_one_screen():
    seen = observe(odd=ASLEEP, stack=ALL_REDUCE, odd_stack=at(42), nodes=125, each=8)
    text = render_text(inspection_report(assess_job(seen), "2026-01-01T00:00:00+00:00", 1))
    assert "rank 2 on n1 (pid 8): train.py:42" in text and "ranks 0-1,3-999 on n[1-125]: train.py:9" in text
    assert len(text.splitlines()) < 24 and max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("name", "expected"),
    [("2.29.7-behind", [2]), ("2.32.7-behind", [2]), ("2.29.7-absent-later", []), ("2.32.7-stopped", [])],
)
def test_recorded_ras_reports_blame_only_a_rank_that_is_behind(name, expected):
    report = ras.parse_report((ROOT / f"tests/data/ras/{name}.txt").read_text())
    assert report.communicators
    assert found(observe(SPINS, nodes=1, each=4, gpus=True, ras=[report, report]))[0][3] == expected


def test_ras_counts_that_grow_or_that_cross():
    def report(*counts):
        ranks = [ras.RasRank("127.0.0.1", 6 + n, {"AllReduce": a, "Broadcast": b}) for n, (a, b) in enumerate(counts)]
        return ras.RasReport([ras.RasCommunicator("", ranks)])

    crossed, later = report((6, 0), (6, 0), (5, 1)), report((9, 0), (8, 0), (9, 0))
    scene = {"usual": SPINS, "nodes": 1, "each": 3, "gpus": True}
    assert found(observe(**scene, ras=[crossed, crossed])) == [("hang.mismatch", "fail", "n1", [2])]
    assert found(observe(**scene, ras=[report((6, 0), (6, 0), (6, 0)), later])) == []


def test_releases_that_a_query_can_crash_are_refused():
    assert all(map(ras.refusal, ([], [2, 21, 5], [2, 26, 2], [2, 27, 3], [2, 28, 9], [2, 29, 7])))
    assert not ras.refusal([2, 32, 7])
    for name in ("2.26.2-behind", "2.28.9-killed"):  # no JSON, and JSON that lacks a comma
        assert ras.parse_report((ROOT / f"tests/data/ras/{name}.txt").read_text()) is None


def test_rdma_counters_are_those_of_the_cards_that_are_open(tmp_path):
    for number, counter in enumerate(["counters/port_rcv_data", "hw_counters/rx_bytes", "counters/port_rcv_data"]):
        files = {
            f"infiniband_verbs/uverbs{number}/ibdev": f"card{number}",
            f"infiniband/card{number}/ports/1/{counter}": "100",
        }
        for path, text in files.items():
            (tmp_path / "sys/class" / path).parent.mkdir(parents=True)
            (tmp_path / "sys/class" / path).write_text(text)
    assert watch._rdma_bytes(["/dev/infiniband/uverbs0", "/dev/infiniband/uverbs1", "/dev/null"], str(tmp_path)) == 500


def test_only_autograds_threads_count_as_the_backward_pass():
    readings = []

    def spin():
        for name in ("pt_nccl_watchdg", "pt_autograd_3"):
            Path("/proc/thread-self/comm").write_text(name)
            while time.thread_time() < 0.05:
                pass
            readings.append(watch._backward_ticks(os.getpid()))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(spin).result()
    assert readings[0] == 0 < readings[1]


def test_torchrun_under_srun_with_wrappers_and_helpers():
    step = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
    own = [{**step, "RANK": rank, "WORLD_SIZE": 2, "MASTER_PORT": 1234} for rank in (0, 1)]
    (job,) = jobs_of(
        [
            process(5, env=step),
            process(10, 5, env=step, is_torchrun=True, options={"rdzv_endpoint": "n1:29400"}),
            process(11, 10, 5, env=own[0], **GLOO),
            process(12, 10, 5, env=own[1]),
            process(13, 11, 10, 5, env=own[0], libraries=GLOO["libraries"]),
        ]
    )
    assert (ranks_of(job), job.ports) == ([(0, "n1", 11), (1, "n1", 12)], [1234, 29400])


def test_spawned_ranks_are_counted_from_the_node_with_the_store():
    spawned = {"is_spawned": True, "peers": [("10.0.0.2", 12355)], **GLOO}
    store = spawned | {"threads": ["pt_gloo_runloop", "pt_tcpstore_uv"], "listens": [12355]}
    (job,) = jobs_of(
        [process(10), process(11, 10), process(12, 10, **spawned), process(13, 10, is_spawned=True)],
        [process(20), process(22, 20, **store), process(23, 20, **spawned)],
    )
    assert ranks_of(job) == [(0, "n2", 22), (1, "n2", 23), (2, "n1", 12), (3, "n1", 13)]
    assert (job.ports, job.is_numbered) == ([12355], False)


def test_jobs_are_told_apart_by_their_master_and_their_user():
    def rank(pid, master, user):
        return process(pid, env={"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": master, "MASTER_PORT": 29500}, user=user)

    assert not jobs_of([process(9, env={"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1})])
    jobs = jobs_of([rank(10, "localhost", 7), rank(11, "localhost", 0)], [rank(10, "localhost", 7)])
    assert len(jobs) == 3 and ranks_of(choose_job(jobs, 0, port=None, slurm_id=None)) == [(0, "n1", 11)]
    with pytest.raises(InputError, match=r"2 jobs are running.*only its hosts"):
        choose_job(jobs, 7, port=29500, slurm_id=None)
    with pytest.raises(InputError, match="no running job has master port 1"):
        choose_job(jobs, 7, port=1, slurm_id=None)


def test_two_standalone_torchruns_on_one_node_are_two_jobs():
    processes = []
    for pid in (10, 20):
        env = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "n1", "MASTER_PORT": 40000 + pid}
        processes += [process(pid, is_torchrun=True), process(pid + 1, pid, env=env)]
    assert [job.ports for job in jobs_of(processes)] == [[40010], [40020]]
