"""Who is named for a folder, a limit, a clock or a proxy."""

import random

import pytest

from preflight.agent.host import tightest_pids_limit
from preflight.errors import InputError
from preflight.options import Options
from support.simulation import Simulation, machines
from support.simulation.world import alarms


def cluster_with(count=4, **of_n2):
    cluster = Simulation(machines(count))
    vars(cluster["n2"]).update(of_n2)
    return cluster


@pytest.mark.parametrize("seed", range(8))
def test_any_minority_on_disks_of_their_own_is_named(seed):
    rng = random.Random(seed)
    cluster = Simulation(machines(rng.choice([3, 5, 17, 33])))
    odd = sorted(rng.sample(range(len(cluster.machines)), rng.randint(1, len(cluster.machines) // 3)))
    for at in odd:
        cluster.machines[at].volume = rng.choice(["other", f"own {at}"])
    report = cluster.run(backend="none", checkpoint_dir=["/data"])
    assert alarms(report) == [("storage.unshared", " ".join(f"n{at + 1}" for at in odd))]
    assert report.recommendation.exclude == [f"n{at + 1}" for at in odd]


def test_without_a_majority_all_are_named_and_none_is_left_out():
    report = cluster_with(2, volume="own").run(checkpoint_dir=["/data"])
    assert (alarms(report), report.recommendation.exclude) == ([("storage.unshared", "n1 n2")], [])


def test_one_of_two_halves_will_do_for_a_job_that_needs_no_more():
    cluster = cluster_with(volume="other")
    cluster["n4"].volume = "other"
    report = cluster.run(checkpoint_dir=["/data"], need=2)
    assert (alarms(report), report.recommendation.exclude) == ([("storage.unshared", "n2 n4")], ["n2", "n4"])
    assert "shared only among n[2,4]" in report.findings[0].evidence[0]


def test_the_report_says_that_a_quota_was_not_compared():
    for kind, is_said in (("lustre", True), ("xfs", False)):
        report = Simulation(machines(2, folder={"kind": kind})).run(checkpoint_dir=["/data"], checkpoint_size="1GB")
        assert any("quota" in note for note in report.notes) == is_said


@pytest.mark.parametrize(
    ("folder", "code", "shown"),
    [
        ({"error": "ESTALE"}, "storage.stalled", "stale file handle"),
        ({"error": "ENOTCONN"}, "storage.stalled", "I/O errors"),
        ({"error": "EACCES"}, "storage.unwritable", "may not write"),
        ({"error": "EACCES", "tried_in": "/"}, "storage.unshared", "is missing"),
        ({"error": "ENOSPC", "kind": "lustre"}, "storage.full", "Lustre has no room"),
        ({"free": 10**9 - 1}, "storage.full", "too little room"),
        ({"free": None}, "check.incomplete", "was not checked"),
    ],
)
def test_what_a_write_shows(folder, code, shown):
    report = cluster_with(folder=folder).run(checkpoint_dir=["/data"], checkpoint_size="1GB")
    assert alarms(report) == [(code, "n2")] and shown in report.findings[0].summary


def temporary(path, error=""):
    return {"use": "temporary", "path": path, "error": error}


@pytest.mark.parametrize(
    ("paths", "verdict"),
    [
        ([temporary("/tmp", "EROFS"), temporary(".", "EACCES")], "fail"),
        ([temporary("/tmp", "no answer")], "fail"),
        ([temporary("/tmp", "EROFS"), temporary("/var/tmp")], "warn"),
        ([temporary("/login/only", "ENOENT"), temporary("/tmp")], "pass"),
        ([temporary("/" + "x" * 75)], "warn"),
        ([temporary("/" + "x" * 74)], "pass"),
        ([{"use": "cache", "path": "/home/a/.triton", "kind": "nfs4"}], "pass"),
        ([{"use": "chosen cache", "path": "/home/a/cache", "kind": "nfs4"}], "warn"),
        ([{"use": "chosen cache", "path": "/scratch/cache", "kind": "xfs"}], "pass"),
        ([{"use": "working", "path": "/data", "error": "no answer"}], "warn"),
        ([{"use": "working", "path": "/data", "error": "ENOENT"}], "pass"),
    ],
)
def test_the_paths_of_every_run(paths, verdict):
    assert cluster_with(paths=paths).run().verdict == verdict


@pytest.mark.parametrize(("length", "verdict"), [(39, "pass"), (40, "warn"), (44, "fail")])
def test_ray_s_sockets(length, verdict):
    cluster = Simulation(machines(2, env={"TMPDIR": "/" + "x" * (length - 1)}))
    assert cluster.run(framework=["ray"]).verdict == verdict


@pytest.mark.parametrize(
    ("no_proxy", "framework", "warns"),
    [
        ("localhost", "vllm", True),
        ("n1,n2", "ray", True),
        ("10.0.0.1", "sglang", True),
        ("10.0.0.1, 10.0.0.2", "vllm", False),
        ("a/b,10.0.0.0/16", "vllm", False),
        ("*", "vllm", False),
        ("", "deepspeed", False),
    ],
)
def test_a_proxy(no_proxy, framework, warns):
    cluster = cluster_with(2, env={"http_proxy": "http://proxy:3128", "no_proxy": no_proxy})
    assert alarms(cluster.run(framework=[framework])) == [("framework.address", "n2")] * warns


@pytest.mark.parametrize(
    ("ahead", "named"), [([0, 0, 600], "n3"), ([-90, 0], "n1"), ([3600, 3600, 3600, 3600], ""), ([0, 4, -4], "")]
)
def test_clocks_are_held_to_each_other(ahead, named):
    cluster = Simulation(machines(len(ahead)))
    for machine, seconds in zip(cluster.machines, ahead, strict=True):
        machine.clock_ahead = seconds
    assert alarms(cluster.run()) == [("host.clock", named)] * bool(named)


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ({"processes": 4096, "pids": {"most": 1024, "used": 9}}, "pass"),
        ({"processes": 100}, "warn"),
        ({"pids": {"most": 4096, "used": 4000}}, "warn"),
        ({"pids": {"most": 20, "used": 9}}, "fail"),
    ],
)
def test_the_limit_on_processes(limits, verdict):
    cluster = cluster_with()
    cluster["n2"].limits |= limits
    assert cluster.run(backend="none").verdict == verdict


@pytest.mark.parametrize(("line", "folder"), [("0::/a/b", ""), ("8:pids:/a/b", "pids")])
def test_a_cgroup_above_can_be_the_tightest(tmp_path, line, folder):
    files = {"a/pids.max": "500", "a/pids.current": "480", "a/b/pids.max": "100", "pids.max": "max"}
    files = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()} | {"proc/self/cgroup": line}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert tightest_pids_limit(str(tmp_path)) == {"most": 500, "used": 480}


def test_sizes():
    def read(size):
        return Options(checkpoint_dir=["/data"], checkpoint_size=size).checkpoint_bytes

    assert [*map(read, ("40GB", "40 gb", "1.5TiB", "2G", "2Gi", "7B"))] == [4e10, 4e10, 1.5 * 2**40, 2**31, 2**31, 7]
    for size in ("40", "GB", "-1GB", "1,5GB", "1e9B"):
        with pytest.raises(InputError, match="a size with its unit"):
            read(size)
    with pytest.raises(InputError, match="needs --checkpoint-dir"):
        Options(checkpoint_size="1GB")


@pytest.mark.parametrize(
    ("lacking", "torch", "severity"),
    [(3, None, "info"), (3, {"version": "2.6.0"}, "fail"), (1, None, "fail")],
)
def test_no_temporary_folder_fails_unless_all_nodes_are_built_so_and_nothing_needs_one(lacking, torch, severity):
    cluster = Simulation(machines(3, torch=torch))
    for machine in cluster.machines[:lacking]:
        machine.paths = [{"path": "/tmp", "use": "temporary", "error": "EROFS"}]
    findings = cluster.run(backend="none").findings
    assert [(finding.code, finding.severity) for finding in findings] == [("storage.unwritable", severity)]
