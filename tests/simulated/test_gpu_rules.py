"""GPUs that a job cannot see, cannot use, or should leave alone."""

import pytest

from preflight.checks.gpus.torch import has_kernels
from preflight.render.terminal import render_text
from support.hardware import Box, uuid
from support.simulation import Port, alarms

NO_DRIVER = 'echo "NVIDIA-SMI has failed because it couldn\'t communicate with the NVIDIA driver."; exit 9'


def finding(report, code):
    return next(found for found in report.findings if found.code == code)


def test_every_gpu_gets_a_rank_and_a_result(gpu_cluster):
    report = gpu_cluster(Box()).run()
    assert (report.verdict, report.recommendation.verified_by) == ("pass", "nccl")
    ranks = report.collectives[-1].ranks
    assert [(rank.node, rank.gpu, rank.status) for rank in ranks] == [
        (f"n{node}", gpu, "pass") for node in range(1, 5) for gpu in range(8)
    ]
    assert "32 GPUs" in render_text(report)


def test_two_desktops_pass_without_a_warning(gpu_cluster):
    desktop = Box(gpus=1, model="NVIDIA GeForce RTX 4090", sm=89, processes=[(0, "/usr/lib/xorg/Xorg")])
    cluster = gpu_cluster(desktop, size=2, extra=lambda number: [Port("docker0", "172.17.0.1/16", None)])
    cluster["n2"].ports[0].name = "enp5s0"
    report = cluster.run()
    assert alarms(report) == []
    assert report.recommendation.env["NCCL_SOCKET_IFNAME"] == "eth0,enp5s0"
    assert report.recommendation.node_env == {"n2": {"GLOO_SOCKET_IFNAME": "enp5s0"}}


@pytest.mark.parametrize(
    ("box", "code", "shown"),
    [
        (Box(gpus=7), "gpu.count", "7 GPUs"),
        (Box(gpus=0), "gpu.count", "0 GPUs"),
        (Box(cuda_status=100), "gpu.count", "none visible"),
        (Box(cuda_status=100, smi=NO_DRIVER), "gpu.driver", "couldn't communicate"),
        (Box(cuda_status=803), "gpu.driver", "kernel module differ"),
        (Box(driver="470.82.01", cuda=11040), "gpu.driver", "needs 525 or later"),
        (Box(cuda_status=34), "gpu.driver", "/lib/libcuda.so.1 is a stub"),
        (Box(broken_libraries=["libcuda.so.1"]), "gpu.driver", "libcuda.so.1"),
        (Box(cuda_status=999, uvm="missing"), "gpu.driver", "/dev/nvidia-uvm is missing"),
        (Box(cuda_status=999, uvm="stale"), "gpu.driver", "/dev/nvidia-uvm is not the driver's device"),
        (Box(cuda_status=999), "gpu.driver", "nvidia-smi works"),
        (Box(visible=1, fields={"mig.mode.current": "Enabled"}), "gpu.count", "1 GPU, MIG mode on 8 GPUs"),
        (Box(cuda_status=802), "gpu.fabric-manager", "802"),
        (Box(free_mib=300), "gpu.memory", "300 MiB"),
    ],
)
def test_one_broken_node_is_named_and_left_out(gpu_cluster, box, code, shown):
    report = gpu_cluster(Box(), n3=box).run()
    assert alarms(report) == [(code, "n3")]
    assert shown in " ".join(finding(report, code).evidence)
    assert (report.recommendation.exclude, report.recommendation.verified_by) == (["n3"], "nccl")
    assert report.collectives[-1].world_size == 24


NO_NVML = Box(
    broken_libraries=["libnvidia-ml.so.1"], smi='echo "NVIDIA-SMI couldn\'t find libnvidia-ml.so library"; exit 12'
)


@pytest.mark.parametrize(
    ("box", "limits", "code", "shown"),
    [
        (Box(sm=120), {}, "gpu.driver", "sm_120"),
        (NO_NVML, {}, "gpu.driver", "libnvidia-ml.so.1"),
        (Box(nvml_status=18), {}, "gpu.driver", "libnvidia-ml.so.1: NVML fails to start with error 18"),
        (Box(), {"address_space": 16 << 30}, "gpu.memory", "ulimit -v is 16.0 GiB"),
        (Box(), {"files": 64}, "limits.files", "ulimit -n is 64"),
    ],
)
def test_a_prediction_stands_unless_an_all_reduce_refutes_it(gpu_cluster, box, limits, code, shown):
    cluster = gpu_cluster(Box(), n3=box)
    cluster["n3"].limits |= limits
    refuted = cluster.run()
    assert (refuted.verdict, alarms(refuted), refuted.recommendation.exclude) == ("warn", [(code, "n3")], [])

    failure = {"status": "error", "error": "NCCL error: unhandled system error"}
    cluster.collective = lambda slots, env: failure if any(node == "n3" for node, _ in slots) else None
    # Only an imported torch tells which kernels it has.
    for backend in ("auto",) if box.sm == 120 else ("auto", "none"):
        report = cluster.run(backend=backend)
        assert (report.verdict, alarms(report), report.recommendation.exclude) == ("fail", [(code, "n3")], ["n3"])
        assert shown in finding(report, code).evidence[0]


def test_a_missing_libcuda_is_found_with_no_all_reduce(gpu_cluster):
    report = gpu_cluster(Box(), n3=Box(broken_libraries=["libcuda.so.1"])).run(backend="none")
    assert (alarms(report), report.recommendation.exclude) == ([("gpu.driver", "n3")], ["n3"])
    assert "libcuda.so.1" in report.findings[0].summary


def test_a_limit_on_address_space_that_stops_cuda_itself(gpu_cluster):
    cluster = gpu_cluster(Box(), n3=Box(cuda_status=2))
    cluster["n3"].limits["address_space"] = 4 << 30
    report = cluster.run()
    assert alarms(report) == [("gpu.memory", "n3")]
    assert "ulimit -v unlimited" in report.findings[0].fix


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("NVIDIA H200", "--now nvidia-fabricmanager"),
        ("NVIDIA B200", "modprobe ib_umad"),
        ("NVIDIA GB200", "switch trays"),
    ],
)
def test_the_fabric_manager_advice_fits_the_board(gpu_cluster, model, advice):
    report = gpu_cluster(Box(gpus=1, model=model, cuda_status=802), size=1).run()
    assert advice in finding(report, "gpu.fabric-manager").fix


@pytest.mark.parametrize("box", [Box(free_mib=81079 - 621), Box(free_mib=81000, fields={"utilization.gpu": 97})])
def test_a_sweep_leaves_alone_a_gpu_that_another_container_uses(gpu_cluster, box):
    report = gpu_cluster(Box(), n2=box).run(sweep=True)
    assert (report.verdict, finding(report, "gpu.busy").nodes) == ("pass", ["n2"])
    assert all("n2" not in attempt.nodes for attempt in report.collectives)


def test_a_run_warns_of_an_unseen_process_only_when_it_is_large(gpu_cluster):
    assert alarms(gpu_cluster(Box(), n2=Box(free_mib=81079 - 621)).run()) == []
    assert alarms(gpu_cluster(Box(), n2=Box(gpu_fields={0: {"memory.used": 40000}})).run()) == [("gpu.busy", "n2")]


@pytest.mark.parametrize(
    ("env", "gpus"),
    [
        ({}, 8),
        ({"HIP_VISIBLE_DEVICES": "0,1", "CUDA_VISIBLE_DEVICES": "3"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "3"}, 1),
        ({"ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "1,2,3"}, 2),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000006cdb0003"}, 1),
    ],
)
def test_the_visibility_variables_of_amd(gpu_cluster, env, gpus):
    cluster = gpu_cluster(Box(vendor="AMD"), size=1)
    cluster["n1"].torch, cluster["n1"].env = {"version": "2.6.0", "hip": "6.2"}, env
    assert cluster.run(backend="none").nodes[0].checks["gpu"].detail.split()[0] == str(gpus)


def test_graphics_inside_an_amd_cpu_are_no_gpu_to_a_cpu_job(gpu_cluster):
    cluster = gpu_cluster(Box(vendor="AMD", gpus=1, gfx=100306, pci_device="0x164e", total_mib=512), size=2)
    for machine in cluster.machines:
        machine.torch, machine.hardware = {"version": "2.6.0+cpu"}, machine.hardware | {"torch_gpus": 0}
    report = cluster.run()
    assert (alarms(report), report.recommendation.verified_by) == ([], "gloo")


@pytest.mark.parametrize(
    "box",
    [
        Box(driver="525.60.13", cuda=12000),  # a newer minor toolkit runs on the major release's floor
        Box(driver="470.82.01", cuda=12040),  # lifted by a compatibility package
        Box(free_mib="[N/A]"),
        Box(model="NVIDIA GH200 480GB", free_mib=60000, fields={"c2c.mode": "Enabled"}),  # the file cache
        Box(processes=[(0, "nvidia-cuda-mps-server"), (1, "/usr/bin/nv-hostengine")]),
    ],
)
def test_oddities_that_are_no_faults(gpu_cluster, box):
    assert alarms(gpu_cluster(box, size=2).run()) == []


def without_pci_paths(gpu_cluster, nccl):
    cluster = gpu_cluster(Box(), n3=Box(pci_paths=False))
    for machine in cluster.machines:
        machine.nccl = nccl
    return cluster


def test_a_missing_pci_path_is_information(gpu_cluster):
    report = without_pci_paths(gpu_cluster, 21403).run(backend="none")
    found = finding(report, "gpu.pci-path")
    assert (found.severity, found.nodes, report.recommendation.exclude) == ("info", ["n3"], [])
    assert "/sys/class/pci_bus/0000:1a/../../0000:1a:00.0" in found.evidence[0]


@pytest.mark.parametrize("nccl", [2708, 22705])
def test_a_passed_all_reduce_clears_a_missing_pci_path(gpu_cluster, nccl):
    report = without_pci_paths(gpu_cluster, nccl).run()
    assert (report.findings, report.collectives[-1].world_size) == ([], 32)


def test_an_all_reduce_that_fails_for_a_missing_pci_path(gpu_cluster):
    warning = "n3:7:9 [0] graph/xml.cc:332 NCCL WARN Could not find real path of /sys/class/pci_bus/0000:1a"
    failure = {"status": "error", "error": "NCCL error: unhandled system error", "log": [warning]}
    cluster = without_pci_paths(gpu_cluster, 2708)
    cluster.collective = lambda slots, env: failure if any(node == "n3" for node, _ in slots) else None
    report = cluster.run()
    assert (alarms(report), report.recommendation.exclude) == ([("gpu.pci-path", "n3")], ["n3"])


def test_a_hung_nvidia_smi_is_a_finding(gpu_cluster, read_box):
    cluster = gpu_cluster(Box())
    cluster["n2"].hardware = read_box(Box(smi="sleep 600"), timeout=2)
    report = cluster.run()
    assert alarms(report) == [("gpu.driver", "n2")]
    assert "nvidia-smi" in report.findings[0].evidence[0]


@pytest.mark.parametrize("value", ["0,1,1", f"0,{uuid(0)}"])
def test_one_device_named_twice(gpu_cluster, value):
    cluster = gpu_cluster(Box(), n2=Box(cuda_status=101))
    cluster["n2"].env = {"CUDA_VISIBLE_DEVICES": value}
    assert alarms(cluster.run()) == [("gpu.duplicate", "n2")]


def test_the_gpus_option_outranks_the_majority(gpu_cluster):
    assert alarms(gpu_cluster(Box(gpus=7), n1=Box()).run(gpus=8)) == [("gpu.count", "n2 n3 n4")]


def test_without_a_majority_a_difference_names_both_sides(gpu_cluster):
    report = gpu_cluster(Box(gpus=1), size=2, n2=Box(gpus=2, driver="560.35.03")).run()
    assert alarms(report) == [("versions.mismatch", "n1 n2"), ("gpu.count", "n1 n2")]
    assert report.verdict == "warn"


def test_a_busy_gpu_is_left_alone_unless_asked(gpu_cluster):
    cluster = gpu_cluster(Box(), n2=Box(processes=[(3, "/opt/venv/bin/python")]))
    report = cluster.run()
    assert alarms(report) == [("gpu.busy", "n2")]
    assert all((rank.node, rank.gpu) != ("n2", 3) for attempt in report.collectives for rank in attempt.ranks)
    assert cluster.run(use_busy_gpus=True).collectives[-1].world_size == 32


def test_gpus_that_nccl_did_not_run_on_are_never_a_plain_pass(gpu_cluster):
    cluster = gpu_cluster(Box(), size=2)
    for machine in cluster.machines:
        machine.torch = None
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("warn", [("collective.skipped", "n1 n2")])
    assert report.recommendation.verified_by == "sockets"
    for machine in cluster.machines:
        machine.torch = {"version": "2.6.0+cpu", "cuda": ""}
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("fail", [("gpu.driver", "n1 n2")])
    assert cluster.run(backend="gloo").verdict == "warn"


def test_nccl_asked_for_by_name_fails_without_gpus(gpu_cluster):
    report = gpu_cluster(Box(gpus=0), size=2).run(backend="nccl")
    assert (report.verdict, alarms(report)) == ("fail", [("gpu.count", "n1 n2")])
    assert "--backend gloo" in report.findings[0].fix


@pytest.mark.parametrize(
    ("built", "capability", "runs"),
    [
        ("sm_80 sm_86", (8, 9), True),
        ("sm_86", (8, 0), False),
        ("sm_90", (10, 0), False),
        ("sm_100", (10, 3), True),
        ("sm_100a", (10, 3), False),
        ("sm_86 compute_86", (9, 0), True),
    ],
)
def test_kernels_for_a_gpu(built, capability, runs):
    assert has_kernels(built.split(), capability) is runs
