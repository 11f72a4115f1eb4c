"""The RDMA rules that come from sysfs and from NCCL's log. test_machines.py has them on whole machines."""

from dataclasses import replace

import pytest

from preflight.report.outcome import unfixed_failures
from support.hardware import Box
from support.nics import EMPTY_GID, ROCE_GIDS, Card, efa, roce_gids, uncabled
from support.simulation import Port, alarms

RAILS = [f"mlx5_{number}" for number in range(8)]
DGX = Box(cards=[*map(Card, RAILS), Card("mlx5_8"), uncabled("mlx5_9"), uncabled("mlx5_10")])
ROCE = Box(cards=[Card(name, "Ethernet", gids=ROCE_GIDS) for name in RAILS])
EFA = Box(cards=[efa(f"rdmap{number}s0") for number in range(4)], libraries=("libibverbs.so.1", "libnccl-net.so"))


def with_nic(box, nic):
    return replace(box, cards=[nic if own.name == nic.name else own for own in box.cards])


def log_on(cluster, *lines):
    for machine in cluster.machines:
        machine.nccl_log = [f"{machine.name}:7:7 [0] NCCL INFO {line}" for line in lines]
    return cluster


def hanging_with(cluster, node, unless=None):
    """Make every all_reduce between this node and another hang, unless it has these settings."""

    def collective(slots, env):
        nodes = {name for name, _ in slots}
        is_fixed = unless and unless.items() <= env.items()
        return {"status": "timeout"} if node in nodes and len(nodes) > 1 and not is_fixed else None

    cluster.collective = collective
    return cluster


def verbs_log(devices, used):
    listing = " ".join(f"[{at}]{name}:1/IB" for at, name in enumerate(devices))
    channels = [f"Channel 0{at}/0 : 0[0] -> 8[0] [send] via NET/IB/{at}/GDRDMA" for at in range(used)]
    return [
        "Bootstrap : Using eth0:10.0.0.1<0>",
        f"NET/IB : Using {listing} [RO]; OOB eth0:10.0.0.1<0>",
        "Using network IB",
        *channels,
    ]


def test_a_dgx_with_uncabled_ports_and_a_slow_management_port_passes(gpu_cluster):
    cluster = gpu_cluster(DGX, extra=lambda number: [Port("storage0", f"10.5.0.{number}/24", "storage", gbps=200)])
    for machine in cluster.machines:
        machine.ports[0].gbps = 1
    report = log_on(cluster, *verbs_log([*RAILS, "mlx5_8"], used=8)).run(env={"NCCL_SOCKET_IFNAME": "eth"})
    assert alarms(report) == []
    assert report.recommendation.env["NCCL_SOCKET_IFNAME"] == "eth"
    assert {(rank.interface, rank.transport) for rank in report.collectives[0].ranks} == {("eth0", "NET/IB")}


def test_rails_without_routes_between_them_pass(gpu_cluster):
    def rails(number):
        return [Port(f"rail{rail}", f"10.{100 + rail}.{number}.1/31", f"leaf{rail}", gbps=400) for rail in range(8)]

    report = gpu_cluster(ROCE, extra=rails).run(env={"NCCL_IB_GID_INDEX": "3"})
    assert alarms(report) == []
    assert report.recommendation.env["NCCL_SOCKET_IFNAME"] == "eth0"


def test_efa_counts_as_rdma(gpu_cluster):
    cluster = gpu_cluster(EFA, extra=lambda number: [Port("veth1", "169.254.0.1/16", None)])
    report = log_on(cluster, "NET/OFI Selected provider is efa", "Using network Libfabric").run()
    assert alarms(report) == []
    assert report.nodes[0].checks["rdma"].detail == "4 EFA"


@pytest.mark.parametrize(
    ("box", "env", "shown"),
    [
        (replace(EFA, libraries=("libibverbs.so.1",)), {}, "aws-ofi-nccl"),
        (replace(DGX, device_files=False), {}, "/dev/infiniband"),
        (replace(DGX, libraries=()), {}, "libibverbs"),
        (DGX, {"NCCL_IB_DISABLE": "1"}, "NCCL_IB_DISABLE=1 (from --env)"),
        (DGX, {"NCCL_IB_HCA": "mlx4"}, "NCCL_IB_HCA=mlx4"),
        (Box(cards=[Card("mlx5_0", state="2: INIT")]), {}, "subnet manager"),
    ],
)
def test_hardware_that_nccl_will_not_use(gpu_cluster, box, env, shown):
    report = gpu_cluster(box, size=2).run(env=env)
    assert alarms(report) == [("rdma.unused", "n1 n2")]
    assert shown in " ".join(report.findings[0].evidence)


@pytest.mark.parametrize(
    "lines", [["Using network Socket"], ["NET/OFI Selected provider is tcp", "Using network Libfabric"]]
)
def test_the_log_shows_a_fall_back_that_sysfs_does_not(gpu_cluster, lines):
    assert alarms(log_on(gpu_cluster(EFA, size=2), *lines).run()) == [("rdma.unused", "n1 n2")]


def test_the_log_outranks_a_library_that_the_agent_did_not_find(gpu_cluster):
    cluster = gpu_cluster(replace(DGX, libraries=()), size=2)
    assert alarms(log_on(cluster, *verbs_log(RAILS, used=8)).run()) == []


def test_active_nics_that_the_all_reduce_never_used(gpu_cluster):
    report = log_on(gpu_cluster(DGX, size=2), *verbs_log(RAILS, used=2)).run()
    assert alarms(report) == [("rdma.unused", "n1 n2")]
    assert "never mlx5_2" in report.findings[0].evidence[0]


@pytest.mark.parametrize(
    ("box", "shown"),
    [
        (with_nic(DGX, uncabled("mlx5_3")), "mlx5_3:1 is DOWN"),
        (with_nic(DGX, Card("mlx5_3", rate="100 Gb/sec (1X NDR)")), "100 Gb/s, not 400"),
        (replace(DGX, cards=DGX.cards[1:]), "8 usable ports"),
    ],
)
def test_one_bad_port(gpu_cluster, box, shown):
    report = gpu_cluster(DGX, n2=box).run()
    assert (report.verdict, alarms(report)) == ("warn", [("rdma.port-down", "n2")])
    assert shown in report.findings[0].evidence[0]


def test_a_port_that_is_down_everywhere_matters_only_when_named(gpu_cluster):
    cluster = gpu_cluster(DGX, size=2)
    assert alarms(cluster.run(env={"NCCL_IB_HCA": "mlx5"})) == []
    assert alarms(cluster.run(env={"NCCL_IB_HCA": "mlx5_1"})) == []  # mlx5_10 matches too, by its prefix
    assert alarms(cluster.run(env={"NCCL_IB_HCA": "=mlx5_0,mlx5_9"})) == [("rdma.port-down", "n1 n2")]


def test_a_node_that_has_lost_its_only_port_is_one_finding(gpu_cluster):
    cluster = gpu_cluster(Box(cards=[Card("mlx5_0")]), n4=Box(cards=[uncabled("mlx5_0")]))
    report = hanging_with(cluster, "n4").run()
    assert (report.verdict, alarms(report)) == ("fail", [("rdma.port-down", "n4")])
    assert report.recommendation.exclude == ["n4"]


def test_a_node_on_another_transport_is_left_out_unless_a_setting_fixes_it(gpu_cluster):
    report = hanging_with(gpu_cluster(DGX, n2=replace(DGX, device_files=False)), "n2").run()
    assert (alarms(report), report.recommendation.exclude) == ([("rdma.mismatch", "n2")], ["n2"])
    cluster = gpu_cluster(DGX)
    cluster["n2"].nccl_conf = "NCCL_IB_DISABLE=1\n"
    report = hanging_with(cluster, "n2", unless={"NCCL_IB_DISABLE": "0"}).run()
    assert (alarms(report), report.recommendation.exclude) == ([("rdma.mismatch", "n2")], [])
    assert report.recommendation.env["NCCL_IB_DISABLE"] == "0"


def test_a_pinned_gid_index_that_is_empty(gpu_cluster):
    shifted = Box(
        cards=[
            Card(name, "Ethernet", gids=[*ROCE_GIDS[:2], *[(EMPTY_GID, None)] * 2, *ROCE_GIDS[2:]]) for name in RAILS
        ]
    )
    cluster = gpu_cluster(ROCE, n3=shifted)
    report = cluster.run(env={"NCCL_IB_GID_INDEX": "3"}, backend="gloo")
    assert alarms(report) == [("rdma.gid", "n3")]
    assert report.recommendation.unset == ["NCCL_IB_GID_INDEX"]
    assert "NCCL_IB_GID_INDEX" not in report.recommendation.env
    for machine in cluster.machines:
        machine.nccl = 21903  # too old to choose by itself
    advice = cluster.run(env={"NCCL_IB_GID_INDEX": "3"}, backend="gloo").recommendation
    assert (advice.env["NCCL_IB_GID_INDEX"], advice.node_env) == ("3", {"n3": {"NCCL_IB_GID_INDEX": "5"}})


def test_memlock_matters_only_with_rdma(gpu_cluster):
    for box, expected in ((DGX, [("limits.memlock", "n2")]), (Box(), [])):
        cluster = gpu_cluster(box)
        cluster["n2"].limits["memlock"] = 64 << 10
        assert alarms(cluster.run()) == expected


def test_a_library_that_the_agent_missed_on_one_of_two_nodes_never_turns_rdma_off(gpu_cluster):
    cluster = gpu_cluster(DGX, size=2, n2=replace(DGX, libraries=()))
    report = log_on(cluster, *verbs_log(RAILS, used=8)).run()
    assert (report.verdict, alarms(report)) == ("pass", [])
    assert not {"NCCL_IB_DISABLE", "NCCL_NET"} & report.recommendation.env.keys()
    report = log_on(cluster).run()  # a pass with no log leaves the doubt, and is still worth no loss of speed
    assert (report.verdict, alarms(report)) == ("warn", [("rdma.mismatch", "n2")])
    assert not {"NCCL_IB_DISABLE", "NCCL_NET"} & report.recommendation.env.keys()


def test_sockets_for_all_are_chosen_by_name_and_state_their_cost(gpu_cluster):
    report = hanging_with(gpu_cluster(Box(), n3=DGX), "n3", unless={"NCCL_NET": "Socket"}).run()
    assert (report.verdict, alarms(report)) == ("fail", [("rdma.mismatch", "n3")])
    assert report.recommendation.env["NCCL_NET"] == "Socket"
    assert "several times slower" in report.findings[0].fix


def test_the_only_node_whose_rdma_works_is_not_blamed(gpu_cluster):
    report = gpu_cluster(replace(DGX, device_files=False), n1=DGX).run(backend="none")
    assert (alarms(report), report.recommendation.exclude) == ([("rdma.mismatch", "n2 n3 n4")], [])
    assert "/dev/infiniband" in report.findings[0].fix


@pytest.mark.parametrize("without_rdma", [("n1", "n2"), ("n1", "n2", "n3")])
def test_rdma_stays_on_when_the_nodes_that_lack_it_are_left_out(gpu_cluster, without_rdma):
    cluster = gpu_cluster(DGX, size=len(without_rdma) + 2, **dict.fromkeys(without_rdma, Box()))
    cluster.firewall = lambda source, target, port: "dropped" if target in without_rdma else None
    report = cluster.run(backend="none")
    assert report.recommendation.exclude == list(without_rdma)
    assert "NCCL_NET" not in report.recommendation.env
    assert unfixed_failures(report) == []


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", ["IB", "ib", "IBext_v8", "AWS Libfabric", "Sockets", ""])
def test_a_named_network_that_the_nodes_lack(gpu_cluster, name, size):
    report = gpu_cluster(Box(gpus=0), size=size).run(env={"NCCL_NET": name}, backend="none")
    assert (report.verdict, [code for code, _ in alarms(report)]) == ("fail", ["settings.suspect"])
    assert report.recommendation.unset == ["NCCL_NET"]
    assert "TCP sockets" in report.findings[0].fix


@pytest.mark.parametrize(("box", "name"), [(Box(), "socket"), (DGX, "IB"), (EFA, "OFI")])
def test_a_named_network_that_can_exist(gpu_cluster, box, name):
    assert alarms(gpu_cluster(box, size=2).run(env={"NCCL_NET": name}, backend="none")) == []


def test_a_named_network_that_one_node_lacks_stays_for_the_others(gpu_cluster):
    report = gpu_cluster(DGX, n2=replace(DGX, libraries=())).run(env={"NCCL_NET": "IB"}, backend="none")
    assert (alarms(report), report.recommendation.exclude) == ([("settings.suspect", "n2")], ["n2"])
    assert report.recommendation.env["NCCL_NET"] == "IB"


def test_a_plugin_ignores_nccl_ib_disable(gpu_cluster):
    box = replace(DGX, libraries=("libibverbs.so.1", "libnccl-net.so"))
    for env, name in (
        ({"NCCL_IB_DISABLE": "1"}, "InfiniBand"),
        ({"NCCL_IB_DISABLE": "1", "NCCL_IBEXT_DISABLE": "1"}, "sockets"),
        ({"NCCL_IB_DISABLE": "1", "NCCL_NET_PLUGIN": "none"}, "sockets"),
        ({"NCCL_NET": "Socket"}, "sockets"),
    ):
        assert gpu_cluster(box, size=2).assess(env=env, backend="none").view.jobs["n1"].transport.name == name


MANAGEMENT = {"link_layer": "Ethernet", "rate": "25 Gb/sec (1X EDR)", "model": "0x1015"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([Card("mlx5_0"), uncabled("mlx5_1")], [uncabled("mlx5_0"), Card("mlx5_1")]),
        ([Card("mlx5_0"), Card("mlx5_1", **MANAGEMENT)], [Card("mlx5_0", **MANAGEMENT), Card("mlx5_1")]),
        ([Card("mlx5_0"), Card("mlx5_1", **MANAGEMENT)], [Card("mlx5_0"), uncabled("mlx5_1", link_layer="Ethernet")]),
        ([Card("mlx5_0")], [Card("ibp26s0", rate="200 Gb/sec (4X HDR)", model="0x101b")]),
        ([Card("mlx5_0")], [Card("mlx5_0", rate="")]),
    ],
    ids=["other socket", "swapped numbers", "management port down", "older model", "unknown rate"],
)
def test_ports_that_differ_and_do_no_harm(gpu_cluster, one, other):
    assert alarms(gpu_cluster(Box(cards=one), size=2, n2=Box(cards=other)).run(backend="none")) == []


@pytest.mark.parametrize(
    ("nics", "codes"),
    [
        ([uncabled("mlx5_0"), Card("mlx5_1", **MANAGEMENT)], ["rdma.port-down"]),
        (list(map(uncabled, RAILS)), ["rdma.unused"]),
        ([uncabled("mlx5_0"), Card("mlx5_1", "Ethernet", gids=ROCE_GIDS)], []),
        ([*ROCE.cards, uncabled("mlx5_8", model="0x101b")], []),
        ([uncabled("mlx5_0"), uncabled("mlx5_1")], ["rdma.unused"]),
        ([uncabled("mlx5_0")], ["rdma.unused"]),
        ([uncabled("mlx5_0"), Card("mlx5_1", **MANAGEMENT), Card("mlx5_2", **MANAGEMENT)], ["rdma.port-down"]),
        ([*map(uncabled, RAILS[:4]), Card("mlx5_4", model="0x101b")], ["rdma.port-down"]),
        ([uncabled("mlx5_0", link_layer="Ethernet")], []),
        ([*map(Card, RAILS[:5]), uncabled("mlx5_5")], []),
    ],
    ids=[
        "management left",
        "eight rails",
        "spare socket",
        "spare NIC",
        "two cards",
        "one card",
        "two for management",
        "storage left",
        "uncabled Ethernet",
        "four rails and storage",
    ],
)
def test_infiniband_that_has_no_link_on_any_node(gpu_cluster, nics, codes):
    assert [code for code, _ in alarms(gpu_cluster(Box(cards=nics), size=2).run(backend="none"))] == codes


@pytest.mark.parametrize(
    "nics",
    [
        [*map(Card, RAILS[:6]), *map(uncabled, RAILS[6:])],
        [*map(Card, RAILS[:7]), Card("mlx5_7", rate="100 Gb/sec (1X NDR)")],
    ],
    ids=["two rails are down", "one rail is slow"],
)
def test_a_fault_that_every_node_shares_shows_in_its_own_layout(gpu_cluster, nics):
    report = gpu_cluster(Box(cards=nics), size=2).run(backend="none")
    assert alarms(report) == [("rdma.port-down", "n1 n2")]
    assert "mlx5_7:1" in report.findings[0].evidence[0]


def test_one_node_shows_that_the_ports_of_the_others_should_be_up(gpu_cluster):
    half = Box(cards=[*map(Card, RAILS[:4]), *map(uncabled, RAILS[4:])])
    assert alarms(gpu_cluster(half).run(backend="none")) == []
    report = gpu_cluster(half, n1=Box(cards=list(map(Card, RAILS)))).run(backend="none")
    assert alarms(report) == [("rdma.port-down", "n2 n3 n4")]


def test_a_list_of_nics_that_leaves_only_the_management_port(gpu_cluster):
    cluster = gpu_cluster(Box(cards=[Card("mlx5_0"), Card("mlx5_1", **MANAGEMENT)]), size=2)
    assert alarms(cluster.run(env={"NCCL_IB_HCA": "mlx5_0"}, backend="none")) == []
    assert alarms(cluster.run(env={"NCCL_IB_HCA": "mlx5_1"}, backend="none")) == [("rdma.unused", "n1 n2")]


def test_a_port_that_cannot_be_read_is_unknown_and_not_bad(gpu_cluster):
    report = gpu_cluster(Box(cards=[Card("mlx5_0")]), n2=Box(cards=[Card("mlx5_0", state="")])).run(backend="none")
    assert (alarms(report), report.recommendation.exclude) == ([("check.incomplete", "n2")], [])


def test_an_idle_management_nic_is_no_waste(gpu_cluster):
    cluster = gpu_cluster(Box(gpus=4, cards=[Card("mlx5_0"), Card("mlx5_1", **MANAGEMENT)]), size=2)
    assert log_on(cluster, *verbs_log(["mlx5_0", "mlx5_1"], used=1)).run().findings == []


def test_an_all_reduce_within_one_nvlink_domain_says_that_it_did_not_test_rdma(gpu_cluster):
    lines = [*verbs_log(RAILS, used=0), "Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL"]
    report = log_on(gpu_cluster(DGX, size=2), *lines).run()
    assert alarms(report) == []
    assert any(f.code == "rdma.unused" and "did not test RDMA" in f.summary for f in report.findings)


def roce_box(*tables):
    return Box(cards=[Card(f"mlx5_{at}", "Ethernet", gids=table) for at, table in enumerate(tables)])


def test_a_pinned_index_that_is_of_another_roce_version_on_one_node(gpu_cluster):
    swapped = [*ROCE_GIDS[:2], ROCE_GIDS[3], ROCE_GIDS[2]]
    report = gpu_cluster(roce_box(ROCE_GIDS), n2=roce_box(swapped)).run(env={"NCCL_IB_GID_INDEX": "3"}, backend="gloo")
    assert alarms(report) == [("rdma.gid", "n2")]
    assert "IPv4 RoCE v1, not IPv4 RoCE v2" in report.findings[0].evidence[0]
    assert report.recommendation.unset == ["NCCL_IB_GID_INDEX"]


def test_a_rail_that_has_no_address_on_any_node(gpu_cluster):
    report = gpu_cluster(roce_box(ROCE_GIDS, roce_gids()), size=2).run(backend="gloo")
    assert alarms(report) == [("rdma.gid", "n1 n2")]
    assert "mlx5_1:1 is link-local" in report.findings[0].evidence[0]


def test_one_switched_network_needs_no_addresses(gpu_cluster):
    assert alarms(gpu_cluster(roce_box(roce_gids(), roce_gids()), size=2).run(backend="gloo")) == []


@pytest.mark.parametrize("env", [{"NCCL_IB_DISABLE": "1"}, {"NCCL_NET": "Socket"}])
def test_uncabled_infiniband_is_no_fault_of_a_job_that_does_without_it(gpu_cluster, env):
    assert alarms(gpu_cluster(Box(cards=[uncabled("mlx5_0")]), size=2).run(backend="none", env=env)) == []
