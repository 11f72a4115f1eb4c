"""The logs of real DDP jobs on an H100, each with one planted fault, and the messages of public bug reports."""

import pytest

from preflight.report.explanation import explain
from support import DATA
from support.job_logs import report_on, told

TRIALS = DATA / "explain" / "h100"
ALL_THREE = ["n1", "n2", "n3"]
# For each trial: the code, the nodes, and words that the finding must hold.
FAILED = {
    "all_algo_nvls": ("settings.suspect", ALL_THREE, "NCCL_ALGO"),
    "all_algo_tree": ("settings.suspect", ALL_THREE, "NCCL_ALGO"),
    "all_net_ib": ("settings.suspect", ALL_THREE, "NCCL_NET"),
    "cause_link_local_veth": ("ifname.unreachable", [*ALL_THREE, "n4"], "veth11aa"),
    "cause_switch_port_drops_jumbo_frames": ("link.mtu", ["n3"], "full-size packets"),
    "core_docker0_admitted": ("ifname.unreachable", [*ALL_THREE, "n4"], "docker0"),
    "core_ifname_missing_on_workers": ("ifname.no-match", ["n2", "n3", "n4"], "NCCL_SOCKET_IFNAME"),
    "core_one_node_rejects_inbound": ("link.blocked", ALL_THREE, "10.0.0.4"),
    "core_only_the_master_port_is_open": ("log.inconclusive", [], "only the master port"),
    "gpu_named_twice": ("gpu.duplicate", ["n2"], "names one GPU twice"),
    "gpu_no_libcuda": ("gpu.driver", ["n2"], "no NVIDIA driver"),
    "gpu_no_nvml": ("gpu.driver", ["n2"], "NVIDIA_DRIVER_CAPABILITIES"),
    "gpu_no_uvm_device": ("gpu.driver", ["n2"], "/dev/nvidia-uvm"),
    "gpu_none_visible": ("gpu.count", ["n2"], "CUDA_VISIBLE_DEVICES"),
    "gpu_one_host_id": ("settings.suspect", ALL_THREE, "Remove NCCL_HOSTID"),
    "host_files_64": ("limits.files", ["n2"], "ulimit -n"),
    "host_shm_full": ("shm.small", ["n2"], "/dev/shm"),
    "odd_buffsize": ("settings.suspect", ["n2"], "NCCL_BUFFSIZE differs"),
    "odd_channels": ("settings.suspect", ["n2"], "NCCL_MAX_NCHANNELS differs"),
    "odd_proto": ("settings.suspect", ["n2"], "NCCL_PROTO differs"),
    "odd_runtime_connect": ("settings.suspect", ["n2"], "NCCL_RUNTIME_CONNECT differs"),
    "program_cpu_tensor": ("job.error", ["n1"], "program's own"),
    "program_killed": ("host.memory", ["n2"], "was killed"),
    "program_other_collective": ("collective.timeout", ["n2"], "The calls of rank 1 do not match"),
    "program_other_model": ("collective.failed", ALL_THREE, "different models"),
    "program_out_of_memory": ("gpu.memory", ["n2"], "smaller batch"),
    "program_raises": ("job.error", ["n2"], "program's own"),
    "program_returns": ("collective.timeout", [], "Rank 1 left the program"),
    "program_skips": ("collective.timeout", [], "Rank 1 never called collective 5"),
    "program_too_many_ranks": ("gpu.count", ["n1", "n2"], "no more ranks"),
}
# Whether the log shows progress. A quiet job's own words are not enough for that.
TRAINED = {"all_family_ipv6": True, "healthy_2": True, "healthy_4": True, "odd_cumem": True, "healthy_quiet_log": False}
REPORTS = [report.split("\n", 1) for report in (DATA / "explain" / "reports.txt").read_text().split("\n== ")[1:]]


@pytest.mark.parametrize("trial", FAILED)
def test_a_failed_job_gets_its_cause(trial):
    code, nodes, words = FAILED[trial]
    [finding] = explain([str(TRIALS / trial)]).findings
    assert (finding.severity, finding.code, finding.nodes) == ("fail", code, nodes)
    assert words in told(finding)


@pytest.mark.parametrize("trial", TRAINED)
def test_a_job_that_trained_has_no_finding(trial):
    report = explain([str(TRIALS / trial)])
    assert (report.findings, report.progress) == ([], TRAINED[trial])


def test_a_hang_that_left_one_warning_does_not_pass():
    assert explain([str(TRIALS / "cause_partition")]).verdict == "fail"


def test_every_trial_is_tested():
    assert {trial.name for trial in TRIALS.iterdir()} == {*FAILED, *TRAINED, "cause_partition"}


@pytest.mark.parametrize(("heading", "log"), REPORTS, ids=[heading.split(" | ")[0] for heading, _ in REPORTS])
def test_a_public_report(heading, log, tmp_path):
    _, codes, *severity = heading.split(" | ")
    first = report_on(tmp_path, [log]).findings[0]
    assert first.code in codes.split()
    assert [first.severity] == (severity or ["fail"])
