"""Port ranges, fixes, late interfaces and failing readers, with simulated agents."""

import random

import pytest

from preflight.checks.network.firewall import address_blocks
from preflight.model.network import Endpoint
from preflight.plan.mesh import pairs
from support.simulation import Machine, Port, Simulation, alarms, machines
from support.simulation.collective import CollectiveAnswers
from support.simulation.host import HostAnswers
from support.simulation.network import NetworkAnswers
from support.torch_jobs import commands_of


def commands(finding):
    return commands_of({"fix": finding.fix})


@pytest.mark.parametrize("seed", range(24))
def test_a_closed_slice_is_named_exactly_and_its_node_is_left_out(seed):
    rng = random.Random(seed)
    cluster = Simulation(machines(rng.randint(3, 12)))
    node, side = rng.choice(cluster.machines).name, rng.choice(["inbound", "outbound"])
    width = rng.choice([200, 3000, 25000])
    low = rng.choice([rng.randint(32768, 61000 - width), min(39900, 61000 - width)])  # the mesh listens near 40000
    closed, outcome = range(low, low + width), rng.choice(["dropped", "refused"])

    def port_filter(source, target, interface, number):
        return outcome if node == (target if side == "inbound" else source) and number in closed else None

    cluster.port_filter = port_filter
    report = cluster.run(backend="none")
    assert (alarms(report), report.recommendation.exclude) == ([("link.blocked", node)], [node])
    assert side in report.findings[0].summary
    assert f"ports {closed[0]}-{closed[-1]} of 32768-60999 are {outcome}" in report.findings[0].evidence[0]


def test_a_narrow_rule_that_all_nodes_share_is_found_on_all_of_them():
    cluster = Simulation(machines(70))
    cluster.port_filter = lambda source, target, interface, number: "refused" if 51000 <= number < 51050 else None
    report = cluster.run(backend="none")
    assert alarms(report) == [("link.blocked", " ".join(machine.name for machine in cluster.machines))]


def test_a_port_that_fails_once_is_not_closed():
    cluster, failed = Simulation(machines(3)), set()

    def port_filter(source, target, interface, number):
        if number > 50000 and (target, number) not in failed:
            failed.add((target, number))
            return "dropped"
        return None

    cluster.port_filter = port_filter
    assert alarms(cluster.run(backend="none")) == []
    assert failed


def test_a_large_scan_is_coarse_and_meets_only_ports_that_an_agent_holds():
    cluster, tried = Simulation(machines(100, taken_ports=(32768, 60999))), []
    cluster.port_filter = lambda source, target, interface, number: tried.append(number)
    assert alarms(cluster.run(backend="none")) == []
    assert 100 * 99 * 5 <= len(tried) - 100 * 99 <= 100 * 99 * 5 + 100 * 5
    assert not {32768, 60999} & set(tried)


def test_a_passing_all_reduce_does_not_excuse_closed_ports():
    cluster = Simulation(machines(3, lambda n: [Port("ib0", f"10.1.0.{n}/24", "fabric")]))
    cluster.port_filter = lambda s, t, port, number: (
        "refused" if (t, port.name) == ("n2", "ib0") and number > 60000 else None
    )
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("fail", [("link.blocked", "n2")])
    assert (report.recommendation.env["NCCL_SOCKET_IFNAME"], report.recommendation.exclude) == ("eth0", [])


def test_with_two_networks_blocked_the_fix_opens_both_and_only_to_the_nodes():
    def ports(n):
        return [Port("eth0", f"51.15.0.{10 * n}/24", "public"), Port("ib0", f"10.1.0.{n}/24", "fabric")]

    cluster = Simulation([Machine(f"n{n}", ports(n)) for n in (1, 2)], firewall=lambda *_: "dropped")
    given = commands(cluster.run(backend="none").findings[0])
    assert given.keys() == {"n1", "n2"}
    lines = [line.split() for line in given["n1"].replace("\\\n", "").splitlines()[:-1]]
    assert {tuple(words[:5]) for words in lines} == {("sudo", "ufw", "prepend", "allow", "from")}
    assert {words[5] for words in lines} == {"10.1.0.0/24", "51.15.0.10/32", "51.15.0.20/32"}


def test_the_master_port_is_opened_on_the_master_to_the_subnet_only():
    cluster = Simulation(machines(3))
    cluster.port_filter = lambda source, target, interface, number: "dropped" if number == 29400 else None
    report = cluster.run(backend="none", rendezvous="c10d")
    rule = "  sudo ufw prepend allow from 10.0.0.0/16 to any port 29400 proto tcp\n  # ufw keeps this after a reboot.\n"
    assert commands(report.findings[0]) == {"n1": rule}


@pytest.mark.parametrize(
    ("addresses", "blocks"),
    [
        ([f"10.128.0.{3 * n}/32" for n in range(1, 20)], ["10.128.0.0/26"]),
        ([f"51.15.{n}.7/24" for n in range(40)], ["PEER_ADDRESS"]),
        (["10.0.0.1/24", "10.0.1.1/24", "fd00::1/64"], ["10.0.0.0/23", "fd00::/64"]),
    ],
)
def test_address_blocks_are_few_and_never_hold_a_public_stranger(addresses, blocks):
    parts = (address.split("/") for address in addresses)
    assert address_blocks(Endpoint("n1", "eth0", ip, int(prefix), 0) for ip, prefix in parts) == blocks


def test_each_node_gets_an_mtu_command_with_its_own_interface():
    cluster = Simulation(machines(5))
    for node, name in {"n2": "eno1", "n4": "ens5"}.items():
        cluster[node].ports[0].name, cluster[node].ports[0].mtu = name, 9000
    (finding,) = cluster.run(backend="none").findings
    assert commands(finding) == {"n2": "  sudo ip link set eno1 mtu 1500\n", "n4": "  sudo ip link set ens5 mtu 1500\n"}


def test_a_cloud_node_behind_nat_gets_no_advice_about_docker(monkeypatch):
    probe = NetworkAnswers.probe

    def translated(agent, ip, number, node):
        found = probe(agent, ip, number, node)
        return found | {"seen": "51.15.0.9"} if agent.machine.name == "n3" and found["seen"] else found

    monkeypatch.setattr(NetworkAnswers, "probe", translated)
    report = Simulation(machines(3), lambda s, t, port: "dropped" if t == "n3" else None).run(backend="none")
    assert alarms(report) == [("link.nat", "n3")]
    assert "VPC" in report.findings[0].fix and "docker" not in report.findings[0].fix


@pytest.mark.parametrize(
    "call", ["names.resolve", "ports.hold", "ports.scan", "ports.keep_connections", "listener.hold_master"]
)
@pytest.mark.parametrize("options", [{}, {"rendezvous": "c10d", "master_addr": "n1"}], ids=["static", "c10d"])
def test_a_reader_that_raises_costs_only_its_own_check(call, options):
    node = "n2" if call == "ports.keep_connections" else "n1"
    cluster = Simulation(machines(3))
    cluster[node].raises_at = call
    report = cluster.run(**options)
    assert (alarms(report), report.recommendation.exclude) == ([("check.incomplete", node)], [])


@pytest.mark.parametrize("call", ["initfile.inspect", "initfile.plant", "initfile.look", "storage.release"])
def test_an_init_file_reader_that_raises_blames_no_file_system(call):
    cluster = Simulation(machines(3, raises_at=call))
    report = cluster.run(init_file="/shared/init")
    assert ([code for code, _ in alarms(report)], report.recommendation.exclude) == (["check.incomplete"], [])


def test_torchruns_own_options_settle_the_c10d_names():
    cluster = Simulation(machines(2, own_name_is="127.0.1.1"))
    job = {"backend": "none", "rendezvous": "c10d", "master_addr": "10.0.0.1", "env": {"GLOO_SOCKET_IFNAME": "eth0"}}
    assert alarms(cluster.run(**job)) == [("rendezvous.hostname", "n1")]
    assert alarms(cluster.run(**job, is_host={"n1": True, "n2": False})) == []
    misled = cluster.run(**job, is_host={"n1": True}, local_addr={"n2": "127.0.0.1"})
    assert alarms(misled) == [("rendezvous.hostname", "n2")]


@pytest.mark.parametrize(("release", "expected"), [((2, 27, 5), [("ifname.unreachable", "n2")]), ((2, 28, 3), [])])
def test_an_interface_that_only_an_older_static_nccl_takes_is_probed(monkeypatch, release, expected):
    """Only importing torch shows the release, and before 2.28.3 NCCL takes a bridge that has no carrier."""
    facts, software, runtime = (
        HostAnswers.host_facts,
        HostAnswers.software_describe,
        CollectiveAnswers.collective_load_torch,
    )

    def without_carrier(*given, **named):
        found = facts(*given, **named)
        return found | {"addresses": [a | {"running": a["interface"] != "br-7c21"} for a in found["addresses"]]}

    monkeypatch.setattr(HostAnswers, "host_facts", without_carrier)
    monkeypatch.setattr(HostAnswers, "software_describe", lambda a, **k: software(a, **k) | {"nccl": None})
    monkeypatch.setattr(
        CollectiveAnswers, "collective_load_torch", lambda a, **k: runtime(a, **k) | {"nccl_version": release}
    )
    cluster = Simulation(machines(3))
    cluster["n2"].ports.append(Port("br-7c21", "172.19.0.1/16", None))
    report = cluster.run()
    assert (alarms(report), report.verdict) == (expected, "fail" if expected else "pass")
    probed = {member.interface for network in report.networks for member in network.members.values()}
    assert ("br-7c21" in probed) == bool(expected)


@pytest.mark.parametrize("size", [600, 5000])
def test_a_sample_gives_each_node_few_peers_both_near_and_far(size):
    peers = {target for source, target in pairs(list(range(size)), sampled=True) if source == 0 != target}
    assert len(peers) <= 16
    assert {1, 2} <= peers and any(size / 4 <= peer <= size / 2 for peer in peers)
