"""The addresses and ports of vLLM, SGLang, Ray and accelerate, on simulated nodes."""

import pytest

from preflight.launch.command import Command
from support.hardware import Box
from support.simulation import Port, Simulation, alarms, machines

ALL = "n1 n2 n3"
PINNED = {"NCCL_SOCKET_IFNAME": "eth0"}


def with_side_network(switch):
    """The default route leaves by wan0, which leads nowhere unless it has a switch."""
    cluster = Simulation(machines(3, lambda number: [Port("wan0", f"192.168.0.{number}/24", switch)], env=PINNED))
    for machine in cluster.machines:
        machine.default_source = machine.ports[1].ip
    return cluster


def given(report, name):
    advice = report.recommendation
    return [(advice.env | advice.node_env.get(node, {})).get(name) for node in ALL.split()]


@pytest.mark.parametrize(
    ("framework", "variable", "culprits"),
    [("vllm", "VLLM_HOST_IP", ALL), ("sglang", "SGLANG_HOST_IP", ALL), ("ray", "RAY_NODE_IP", "n1")],
)
def test_a_default_route_that_leads_nowhere_is_fixed_by_each_node_s_own_value(framework, variable, culprits):
    cluster = with_side_network(None)
    assert cluster.run().verdict == "pass"
    report = cluster.run(framework=[framework])
    assert (alarms(report), report.findings[0].mended) == ([("framework.address", culprits)], True)
    assert report.recommendation.verified_by == "gloo"
    for machine, address in zip(cluster.machines, given(report, variable), strict=True):
        machine.env = PINNED | {variable: address}
    assert cluster.run(framework=[framework]).verdict == "pass"


@pytest.mark.parametrize(("switch", "notes"), [(None, [("info", ["n1"])]), ("wan", [])])
def test_an_address_that_ray_does_not_read_is_noted_where_its_own_choice_would_fail(switch, notes):
    cluster = with_side_network(switch)
    for machine in cluster.machines:
        machine.env = PINNED | {"RAY_NODE_IP": machine.ports[0].ip}
    findings = [finding for finding in cluster.run(framework=["ray"]).findings if finding.code == "framework.address"]
    assert [(finding.severity, finding.nodes) for finding in findings] == notes
    assert all("--node-ip-address" in finding.fix for finding in findings)


def test_one_address_for_all_nodes_fails_on_the_others():
    report = Simulation(machines(3)).run(framework=["vllm"], env={"VLLM_HOST_IP": "10.0.0.1"})
    assert alarms(report) == [("framework.address", "n2 n3")]


def test_with_no_default_route_only_vllm_has_no_address():
    cluster = Simulation(machines(3, default_source=""))
    assert alarms(cluster.run(framework=["vllm"])) == [("framework.address", ALL)]
    assert alarms(cluster.run(framework=["sglang", "ray"])) == []


def test_vllm_and_ray_on_different_addresses_that_both_work_is_a_warning():
    report = with_side_network("wan").run(framework=["vllm", "ray"])
    assert report.verdict == "warn"
    assert [code for code, _ in alarms(report)] == ["framework.address"]
    assert given(report, "VLLM_HOST_IP") == given(report, "RAY_NODE_IP")


@pytest.mark.parametrize(("framework", "port", "verdict"), [("ray", 6379, "fail"), ("vllm", 8000, "warn")])
def test_a_taken_port(framework, port, verdict):
    report = Simulation(machines(3, taken_ports=(port,))).run(framework=[framework])
    assert (report.verdict, alarms(report)) == (verdict, [("framework.port", "n1")])


def test_a_gloo_fault_is_a_failure_under_a_framework():
    cluster = Simulation(machines(3, own_name_is="127.0.1.1"))
    assert cluster.run(backend="none").verdict == "warn"
    assert cluster.run(backend="none", framework=["vllm"]).verdict == "fail"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("num_machines: 3\nmachine_rank: {}\nmain_process_ip: 10.0.0.1", []),
        ("num_machines: '3'\nmachine_rank: {}\nmain_process_ip: n1", []),
        ("num_machines: 3\nmachine_rank: {}\nmain_process_ip: 10.0.0.2", [("framework.address", ALL)]),
        ("num_machines: 3\nmachine_rank: {}\nmain_process_ip: 127.0.0.1", [("framework.address", "n2 n3")]),
        ("num_machines: 3\nmachine_rank: {}\nmain_process_port: 1234", [("framework.port", "n1")]),
        ("num_machines: 2\nmachine_rank: {}", [("settings.suspect", ALL)]),
        ("num_machines: 3\nmachine_rank: 0", [("settings.suspect", ALL)]),
        ("num_machines: 3\nmachine_rank: 0\nmain_process_ip: 10.0.0.2", [("settings.suspect", ALL)]),
        ("num_machines: 3\nmachine_rank: 1{}", [("settings.suspect", ALL)]),
        ("num_machines: [", [("settings.suspect", ALL)]),
    ],
)
def test_accelerate_s_file(text, expected):
    cluster = Simulation(machines(3, taken_ports=(1234,)))
    for rank, machine in enumerate(cluster.machines):
        machine.accelerate = text.format(rank)
    assert alarms(cluster.run(framework=["accelerate"])) == expected


def launched(cluster, line, config, **options):
    for machine in cluster.machines:
        machine.accelerate = config
    return cluster.run(accelerate=Command.read(f"{line} train.py".split()).accelerate, **options)


@pytest.mark.parametrize(
    ("line", "config", "code"),
    [
        ("accelerate launch", "", None),
        ("accelerate launch", "distributed_type: MULTI_GPU", "settings.suspect"),
        ("accelerate launch --use_fsdp", "", "settings.suspect"),
        ("accelerate launch", "distributed_type: NO", "settings.suspect"),
        ("accelerate launch", "distributed_type: MULTI_CPU", "settings.suspect"),
        ("accelerate launch", "distributed_type: MULTI_CPU\nuse_cpu: true", None),
        ("accelerate launch", "distributed_type: XLA", None),
        ("accelerate launch --cpu", "distributed_type: MULTI_GPU", None),
        ("env ACCELERATE_USE_CPU=true accelerate launch --multi_gpu", "", None),
        ("accelerate launch --config_file a.yaml", "", "job.missing"),
        ("apptainer exec a.sif accelerate launch --config_file /a.yaml", "", None),
    ],
)
def test_accelerate_on_nodes_without_gpus_is_one_job_or_none(line, config, code):
    report = launched(Simulation(machines(3)), line, config, backend="gloo")
    assert (report.verdict, alarms(report)) == (("fail", [(code, ALL)]) if code else ("pass", []))


@pytest.mark.parametrize(("processes", "options", "fails"), [(8, {}, False), (9, {}, True), (9, {"gpus": 8}, False)])
def test_accelerate_starts_no_more_processes_than_a_node_has_gpus(gpu_cluster, processes, options, fails):
    config = f"distributed_type: MULTI_GPU\nnum_processes: {processes}"
    cluster = gpu_cluster(Box(gpus=8), size=3)
    report = launched(cluster, "accelerate launch", config, framework=["accelerate"], **options)
    assert alarms(report) == [("gpu.count", ALL)] * fails
