"""What keeps NCCL from starting fails with no collective, and its harmless neighbours do not."""

import errno

import pytest

from preflight.agent.topology_file import parse_error
from preflight.explain.pipeline import causes_in
from support.hardware import Box
from support.simulation import Port, alarms
from support.simulation.fabrics import cluster, ports_of
from support.simulation.host import HostAnswers

OLD, COMMON, NEWEST = 22105, 22809, 23207


@pytest.fixture
def made(gpu_cluster):
    def make(nccl=COMMON, gpus=1, size=3, **rest):
        simulation = gpu_cluster(Box(gpus=gpus), size, **rest)
        for machine in simulation.machines:
            machine.nccl = nccl
        return simulation

    return make


def check(simulation, **env):
    return simulation.run(backend="none", env=env)


@pytest.mark.parametrize(
    ("nccl", "gpus", "mib", "verdict"),
    [(NEWEST, 1, 64, "fail"), (COMMON, 1, 64, "warn"), (COMMON, 2, 64, "fail"), (COMMON, 8, 70, "warn"),
     (OLD, 2, 64, "warn"), (OLD, 1, 4, "fail")],
)  # fmt: skip
def test_shared_memory_is_held_against_the_release_and_the_gpus(made, nccl, gpus, mib, verdict):
    simulation = made(nccl, gpus)
    simulation["n2"].shm_free = mib << 20
    report = check(simulation)
    assert (report.verdict, alarms(report)) == (verdict, [("shm.small", "n2")])


@pytest.mark.parametrize(
    ("setting", "verdict"),
    [
        *((setting, "fail") for setting in ("PROTO=Simple", "BUFFSIZE=1048576", "RUNTIME_CONNECT=0")),
        *((setting, "fail") for setting in ("OOB_NET_ENABLE=1", "MIN_NCHANNELS=4", "MAX_CTAS=1")),
        *((setting, "warn") for setting in ("PROTO=^LL128", "BUFFSIZE=0x400000", "RUNTIME_CONNECT=1", "ALGO=Ring")),
        *((setting, "warn") for setting in ("MAX_NCHANNELS=32", "MIN_NCHANNELS=1", "CUMEM_ENABLE=0")),
    ],
)
def test_a_difference_fails_only_where_it_changes_what_ranks_do(made, setting, verdict):
    simulation, (name, value) = made(), f"NCCL_{setting}".split("=")
    simulation["n2"].env = {name: value}
    report = check(simulation)
    assert (report.verdict, alarms(report)) == (verdict, [("settings.suspect", "n2")])
    assert report.recommendation.unset == [name] * (verdict == "fail")


def test_the_settings_give_every_node_the_value_of_most_and_override_a_file(made):
    simulation = made()
    simulation["n1"].env = simulation["n3"].env = {"NCCL_PROTO": "Simple"}
    simulation["n2"].nccl_conf = "NCCL_BUFFSIZE=1048576\n"
    env = check(simulation).recommendation.env
    assert (env["NCCL_PROTO"], env["NCCL_BUFFSIZE"]) == ("Simple", "")


@pytest.mark.parametrize(
    "setting",
    ["ALGO=Tree", "ALGO=CollnetDirect", "ALGO=Ring,Tre", "ALGO=^Ring", "ALGO=ring;tree", "ALGO=allreduse:tree",
     "PROTO=Simpel", "PROTO=^LL,LL128,Simple", "OOB_NET_IFNAME=mlx5_0"],
)  # fmt: skip
def test_a_fatal_value_fails_where_the_release_refuses_it_and_is_not_recommended(made, setting):
    name, value = f"NCCL_{setting}".split("=")
    env = {name: value, "NCCL_OOB_NET_ENABLE": "1"}
    report = check(made(), **env)
    assert (report.verdict, alarms(report)) == ("fail", [("settings.suspect", "n1 n2 n3")])
    assert (name in report.recommendation.env, report.recommendation.unset) == (False, [name])
    assert check(made(OLD), **env).verdict == "pass"


@pytest.mark.parametrize(
    "setting", ["ALGO=ring,TREE", "ALGO=allreduce:tree", "ALGO=^NVLS", "ALGO=", "PROTO=LL128", "OOB_NET_IFNAME=eth"]
)
def test_a_value_that_works_is_kept(made, setting):
    name, value = f"NCCL_{setting}".split("=")
    report = check(made(), **{name: value, "NCCL_OOB_NET_ENABLE": "1"})
    assert (report.verdict, report.recommendation.env[name]) == ("pass", value)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('<!-- a > b -->\r\n<system version="1">\n  <cpu name="a>b"><pci busid="0"/></cpu>\n</system>\n', ""),
        ("", ""),
        ("secret\n", "line 1 has something other than a tag"),
        ('<?xml version="1.0"?>\n<system version="1"/>', "line 1 has an <?xml declaration"),
        ('<system version="1">\n\t<cpu/></system>', "line 2 has a tab"),
        ('<system version="1"><cpu></system>', "line 1 has a closing tag that does not match"),
        ('<system version="1">', "it ends before its tags are closed"),
    ],
)
def test_a_topology_file_is_read_as_nccl_reads_it(tmp_path, text, error):
    (tmp_path / "topo.xml").write_text(text)
    assert (parse_error(str(tmp_path / "topo.xml")), parse_error(str(tmp_path / "none"))) == (error, "")


def test_a_topology_file_that_nccl_cannot_parse_is_taken_away(made):
    simulation = made()
    simulation["n2"].hardware = simulation["n2"].hardware | {
        "rdma": {"topology_errors": {"/t.xml": "line 2 has a tab"}}
    }
    report = check(simulation, NCCL_TOPO_FILE="/t.xml")
    assert (alarms(report), report.recommendation.unset) == ([("settings.suspect", "n2")], ["NCCL_TOPO_FILE"])


@pytest.mark.parametrize(("host", "verdict"), [("10.0.0.1", "warn"), ("10.0.0.2", "fail")])
def test_the_comm_id_must_be_an_address_of_rank_0(made, host, verdict):
    report = check(made(), NCCL_COMM_ID=f"{host}:23456")
    assert (report.verdict, report.recommendation.unset) == (verdict, ["NCCL_COMM_ID"])


@pytest.mark.parametrize(
    ("name", "value", "written"),
    [
        ("NCCL_SOCKET_IFNAME", "eth1, eth0", "eth1"),
        ("NCCL_SOCKET_IFNAME", "=eth1,=eth0", "eth1"),
        ("NCCL_IB_HCA", "=mlx5_0, mlx5_1", "=mlx5_0"),
        ("NCCL_P2P_DISABLE", "true", "0"),
    ],
)
def test_a_misread_value_is_written_as_nccl_reads_it(made, name, value, written):
    report = check(made(extra=lambda number: [Port("eth1", f"10.1.0.{number}/24", "second")]), **{name: value})
    assert (report.verdict, report.recommendation.env[name], report.recommendation.unset) == ("warn", written, [])


@pytest.mark.parametrize("env", [{}, {"NCCL_SOCKET_IFNAME": "eth"}])
@pytest.mark.parametrize(("nccl", "gpus", "fails"), [(COMMON, 4, True), (COMMON, 2, False), (NEWEST, 4, False)])
def test_uneven_numbers_of_interfaces(made, env, nccl, gpus, fails):
    simulation = made(nccl, gpus, 2, extra=lambda number: [Port("eth1", "10.0.0.101/16", "lan")] * (number == 1))
    report = check(simulation, **env)
    assert [finding.nodes for finding in report.findings if finding.severity == "fail"] == [["n1"]] * fails
    assert not fails or report.recommendation.env["NCCL_SOCKET_IFNAME"] == "eth0"


def test_nodes_that_nccl_takes_for_one_host_get_ids_of_their_own(made, monkeypatch):
    own = HostAnswers.host_facts
    monkeypatch.setattr(HostAnswers, "host_facts", lambda *given, **named: own(*given, **named) | ONE_HOST)
    report = check(made(size=2))
    assert ("gpu.duplicate", "n1 n2") in alarms(report)
    advice = report.recommendation
    assert (advice.env["NCCL_HOSTID"], advice.node_env["n2"]["NCCL_HOSTID"]) == ("n1", "n2")


ONE_HOST = {"hostname": "n1", "boot_id": "one"}


@pytest.mark.parametrize(("gpus", "ports", "verdict"), [(4, 41, "fail"), (1, 41, "warn"), (8, 100, "warn")])
def test_each_rank_needs_some_ephemeral_ports(made, gpus, ports, verdict):
    simulation = made(gpus=gpus)
    simulation["n2"].limits["ports"] = [40000, 40000 + ports - 1]
    report = check(simulation)
    assert (report.verdict, alarms(report)) == (verdict, [("limits.ports", "n2")])


@pytest.mark.parametrize(
    ("nccl", "driver", "env", "fails"),
    [(COMMON, "bnxt_en", {}, True), (22807, "", {}, True), (COMMON, "mlx5_core", {}, False), (22902, "ice", {}, False),
     (COMMON, "ice", {"NCCL_GIN_TYPE": "0"}, False), (COMMON, "ice", {"NCCL_NET": "Socket"}, False)],
)  # fmt: skip
def test_two_releases_crash_on_cards_that_are_not_mlx5(nccl, driver, env, fails):
    simulation = cluster(2, nccl=nccl)
    for node in ("n1", "n2"):
        for at, port in enumerate(ports_of(simulation, node)):
            port.update(driver=driver, device=f"rocep{at}")
    report = check(simulation, **env)
    assert (("versions.known-bug", "n1 n2") in alarms(report), report.verdict == "fail") == (fails, fails)
    assert not fails or report.recommendation.env["NCCL_GIN_TYPE"] == "0"


@pytest.mark.parametrize(("opens", "code"), [(True, "versions.known-bug"), (False, "rdma.unused")])
def test_they_crash_on_mlx5_cards_that_open_without_libmlx5(opens, code):
    simulation = cluster(2, rails=1, nccl=COMMON)
    for machine in simulation.machines:
        machine.hardware["rdma"]["has_libmlx5"] = False
        if not opens:
            simulation.fabric.setup_errors[machine.name, "mlx5_0"] = "ibv_get_device_list", errno.ENODEV
    assert alarms(check(simulation)) == [(code, "n1 n2")]


@pytest.mark.parametrize(
    ("release", "later", "is_known"),
    [("2.28.9", "", True), ("2.29.2", "", False), ("2.28.9", "gpu1:8:8 [0] NCCL INFO Using network IB\n", False)],
)
def test_explain_knows_that_crash(release, later, is_known):
    log = (
        f"gpu1:8:8 [0] NCCL INFO NCCL version {release}+cuda13.0\n"
        f"gpu1:8:8 [0] NCCL INFO Initialized NET plugin IB\n{later}"
        "E0101 api.py:882] failed (exitcode: -11) local_rank: 0 (pid: 8) of binary: python\n"
    )
    assert (causes_in(log)[0].cause.code.name == "versions.known-bug") == is_known


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("env", [{}, {"NCCL_CROSS_NIC": "0"}])
def test_a_lost_card_fails_only_where_the_rails_do_not_reach_each_other(size, env):
    simulation = cluster(size)
    del ports_of(simulation, "n2")[0]
    assert check(simulation, **env).verdict != "fail"
    simulation.fabric.path = lambda one, other: "dropped" if one.device != other.device else None
    report = check(simulation, **env)
    assert [(found.code, found.nodes) for found in report.findings if found.severity == "fail"] == [
        ("rdma.path", ["n2"])
    ]
    assert (report.recommendation.env["NCCL_IB_HCA"], report.recommendation.node_env) == ("=mlx5_1", {})


def test_the_index_of_a_partition_may_differ(made):
    simulation = made()
    simulation["n2"].env = {"NCCL_IB_PKEY": "2"}
    assert check(simulation).findings == []
