"""No load goes through a node that is in use, or whose use cannot be told."""

import pytest

from preflight.report.outcome import nodes_to_drain
from support.hardware import Box
from support.nics import Card
from support.simulation import Port, alarms

PYTHON = "/usr/bin/python3"
NO_DEVICES = 'echo "No devices were found"; exit 6'
UNREADABLE = {"memory.used": "[Insufficient Permissions]", "utilization.gpu": "[N/A]"}
IN_USE = {
    "a busy GPU that the job does not see": Box(visible=7, processes=[(7, PYTHON)]),
    "another container on such a GPU": Box(visible=7, gpu_fields={7: {"memory.used": 30000}}),
    "some GPUs withheld": Box(gpus=4, withheld=4),
    "all GPUs withheld": Box(cuda_status=100, smi=NO_DEVICES),
    "nvidia-smi fails": Box(smi="echo 'Failed to initialize NVML: Unknown Error'; exit 255"),
    "no figures": Box(free_mib="[Insufficient Permissions]", fields=UNREADABLE),
    "only free memory shows it": Box(free_mib=40000, fields=UNREADABLE),
    "a MIG instance of someone else": Box(free_mib=40000, fields={"mig.mode.current": "Enabled"}),
}


def loaded(observations):
    """Return the nodes that took part in a transfer, a sample or a collective."""
    transfers = [*observations.transfers, *observations.samples, *observations.moving_samples]
    return {
        *(node for transfer in transfers for node in (transfer.source, transfer.target.node)),
        *(end.node for measured in observations.rdma.bandwidths for end in measured[:2]),
        *(node for attempt in observations.attempts if observations.options.sweep for node in attempt.group.nodes),
    }


@pytest.mark.parametrize("box", IN_USE.values(), ids=IN_USE)
def test_a_sweep_neither_loads_nor_drains_such_a_node(gpu_cluster, box):
    cluster = gpu_cluster(Box(), n2=box)
    assert loaded(cluster.assess(sweep=True, gpus=1).view.observations) == {"n1", "n3", "n4"}
    report = cluster.run(sweep=True)
    assert nodes_to_drain(report) == {}
    assert any(finding.nodes == ["n2"] for finding in report.findings)


def test_a_sweep_does_not_load_a_node_whose_gpu_reader_raised(gpu_cluster):
    cluster = gpu_cluster(Box())
    cluster["n2"].hardware = {"unread": {"cards": "OSError: no sysfs"}}
    assert loaded(cluster.assess(sweep=True).view.observations) == {"n1", "n3", "n4"}


def test_a_run_takes_no_sample_there(gpu_cluster):
    def cluster(box):
        return gpu_cluster(Box(), n1=box, extra=lambda number: [Port("eth1", f"10.9.0.{number}/24", "second")])

    assert "n1" in loaded(cluster(Box()).assess(backend="none").view.observations)
    assert "n1" not in loaded(cluster(Box(gpus=4, withheld=4)).assess(backend="none", gpus=4).view.observations)


@pytest.mark.parametrize(
    ("activity", "shown"),
    [
        ({"cores": 64, "busy_cores": 31.6}, "32 of 64 cores are busy"),
        ({"gbps": {"eth0": 2.0}}, "eth0 carries 2"),
        ({"gbps": {"mlx5_0:1": 180.0}}, "mlx5_0:1 carries 180"),
    ],
)
def test_a_job_without_gpus_is_left_alone_too(gpu_cluster, activity, shown):
    cluster = gpu_cluster(Box(cards=[Card("mlx5_0")]))
    daemons = {"cores": 64, "busy_cores": 3, "gbps": {"eth0": 0.01}}
    for machine in cluster.machines:
        machine.hardware = machine.hardware | {"activity": activity if machine.name == "n2" else daemons}
    assert loaded(cluster.assess(sweep=True).view.observations) == {"n1", "n3", "n4"}
    report = cluster.run(sweep=True)
    assert alarms(report) == []
    assert shown in next(finding for finding in report.findings if finding.nodes == ["n2"]).evidence[0]
    assert "n2" in loaded(cluster.assess(sweep=True, use_busy_gpus=True).view.observations)


@pytest.mark.parametrize(
    ("box", "drained"),
    [(Box(gpus=7), ["n2"]), (Box(gpus=7, failed=1), ["n2"]), (Box(gpus=7, withheld=1), []), (Box(gpus=4), [])],
    ids=["off the bus", "did not start", "withheld", "a smaller machine"],
)
def test_only_a_gpu_that_is_really_gone_drains_its_node(gpu_cluster, box, drained):
    report = gpu_cluster(Box(), n2=box).run(sweep=True)
    assert ("gpu.count", "n2") in alarms(report)
    assert list(nodes_to_drain(report)) == drained
