"""Faults planted with real routes, bridges and nftables. Each is one finding, on the node that must change."""

import sys

import pytest

from support.lab import Nic, wait_until
from support.torch_jobs import paste_fix

DROP, REFUSE = "meta l4proto tcp drop", "meta l4proto tcp reject with tcp reset"


def finding(outcome):
    first = outcome.report["findings"][0]
    return " ".join([first["summary"], *first["evidence"], first["fix"]])


def advice(outcome):
    return outcome.report["recommendation"]


@pytest.mark.parametrize(
    ("rule", "hook", "words"),
    [
        (DROP, "input", ["Connections to this node are blocked", "dropped"]),
        (REFUSE, "input", ["Connections to this node are blocked", "refused"]),
        (REFUSE, "output", ["Connections from this node are blocked", "refused"]),
    ],
)
def test_a_blocked_master_is_named_with_the_ports_to_open_and_replaced(lab, rule, hook, words):
    lab.cluster(4, boot="sysctl -qw net.ipv4.ip_local_port_range='40000 50000'").start()
    lab.firewall("n1", rule, hook)
    outcome = lab.preflight()
    assert outcome.alarms == [("link.blocked", "n1")]
    assert [word for word in [*words, "40000-50000"] if word not in finding(outcome)] == []
    assert (advice(outcome)["exclude"], advice(outcome)["env"]["MASTER_ADDR"]) == (["n1"], "10.20.0.2")


@pytest.mark.parametrize(
    ("open_port", "named"), [(29500, "32768-60999"), (22, "32768-60999,29500")], ids=["master open", "master shut"]
)
def test_opening_the_named_ports_fixes_a_cluster_that_drops_everything(lab, open_port, named):
    lab.cluster(4).start()
    for node in lab.nodes:
        lab.firewall(node, f"tcp dport {open_port} accept; {DROP}")
    outcome = lab.preflight()
    assert (outcome.alarms, advice(outcome)) == ([("link.blocked", "n1 n2 n3 n4")], None)
    ports = finding(outcome).partition("needs TCP ")[2].split()[0]
    assert ports == named
    paste_fix(lab, outcome.report["findings"][0])
    assert lab.preflight().alarms == []


def test_one_pair_a_discarding_route_and_a_dead_node_are_three_findings(lab):
    lab.cluster(7).start()
    lab.firewall("n2", f"ip saddr 10.20.0.3 {REFUSE}")
    lab.sh("ip route add unreachable 10.20.0.0/24", "n5")
    lab.unplug("n7")
    outcome = lab.preflight()
    assert sorted(outcome.alarms) == [("link.blocked", "n2 n3"), ("link.route", "n5"), ("ssh.unreachable", "n7")]
    (unrouted,) = (f for f in outcome.report["findings"] if f["nodes"] == ["n5"])
    assert "sudo ip route del unreachable 10.20.0.0/24" in unrouted["fix"]
    assert advice(outcome)["exclude"] == ["n3", "n5", "n7"]


@pytest.mark.parametrize("mesh", ["full", "sampled"])
def test_a_partition_names_the_smaller_side(lab, mesh):
    lab.cluster(8).start()
    for number in range(1, 9):
        others = "10.20.0.6-10.20.0.8" if number <= 5 else "10.20.0.1-10.20.0.5"
        lab.firewall(f"n{number}", f"ip saddr {others} {REFUSE}")
    outcome = lab.preflight("--mesh", mesh)
    assert outcome.alarms == [("link.partition", "n6 n7 n8")]
    assert advice(outcome)["exclude"] == ["n6", "n7", "n8"]


def test_a_bridged_container_is_behind_nat(lab):
    lab.cluster(2)
    lab.add("host", Nic("eth0", "10.20.0.3/16", "lan"), Nic("inner", "172.17.0.1/16", "inside"), sshd="Port 2222")
    lab.add("box", Nic("eth0", "172.17.0.2/16", "inside"), reached_at="10.20.0.3", hosts="172.17.0.2 box\n")
    lab.start()
    lab.sh("ip route add default via 172.17.0.1", "box")
    rules = """table ip nat {
        chain inward { type nat hook prerouting priority -100; iif eth0 tcp dport 22 dnat to 172.17.0.2; }
        chain outward { type nat hook postrouting priority 100; oif eth0 masquerade; }
    }"""
    lab.sh(f"sysctl -qw net.ipv4.ip_forward=1; nft '{rules}'", "host")
    outcome = lab.preflight(hosts="n1,n2,box")
    assert outcome.alarms == [("link.nat", "box")]
    assert "see it as 10.20.0.3" in finding(outcome)


def test_a_proxy_that_accepts_for_the_peer_is_no_pass(lab):
    lab.cluster(3).start()
    echo = """if True:
        import socketserver
        class Echo(socketserver.BaseRequestHandler):
            def handle(self):
                self.request.sendall(self.request.recv(99) * 9)
        socketserver.ThreadingTCPServer(("", 15001), Echo).serve_forever()
    """
    lab.popen([sys.executable, "-c", echo], "n3", stdout=None, stderr=None)
    assert wait_until(lambda: "15001" in lab.sh("ss -Hltn", "n3"))
    chain = "type nat hook prerouting priority -100; tcp dport != 22 redirect to 15001"
    lab.sh(f"nft 'table ip mesh {{ chain sidecar {{ {chain}; }}; }}'", "n3")
    outcome = lab.preflight()
    assert outcome.alarms == [("link.blocked", "n3")]
    assert "proxy" in finding(outcome)


def test_a_switch_port_that_swallows_jumbo_frames(lab):
    lab.switch("admin", login="10.1.0.254/24")
    for number in range(1, 5):
        lab.add(f"n{number}", Nic("docker9", f"10.1.0.{number}/24", "admin"), Nic("eth0", f"10.2.0.{number}/24", "lan"))
        lab.nodes[f"n{number}"].nics[1].mtu = 9000
    lab.start()
    lab.sh(f"ip link set {lab.port('n3', 'eth0')} mtu 1500")
    lab.send_single_packets("eth0")
    outcome = lab.preflight()
    assert outcome.alarms == [("link.mtu", "n3")]
    assert "full-size packets vanish" in finding(outcome)
    lab.sh("ip link set eth0 mtu 1500", "n3")
    mismatch = lab.preflight("--env", "NCCL_SOCKET_IFNAME=eth0")
    assert (mismatch.alarms[0], mismatch.status) == (("link.mtu", "n3"), 0)


def test_two_nodes_with_one_address(lab):
    lab.cluster(4, before=lambda number: [Nic("data0", f"10.2.0.{min(number, 3)}/24", "fabric")]).start()
    outcome = lab.preflight("--env", "NCCL_SOCKET_IFNAME=data0")
    assert outcome.alarms == [("address.duplicate", "n3 n4")]
    assert advice(outcome)["env"]["NCCL_SOCKET_IFNAME"] == "eth0"


def test_a_docker_subnet_that_overlaps_the_lan_steals_its_traffic(lab):
    lab.cluster(3, after=lambda number: [Nic("docker0", "10.20.0.200/24")] * (number == 3)).start()
    outcome = lab.preflight()
    assert outcome.alarms == [("link.route", "n3")]
    assert "leave by docker0" in finding(outcome)


def test_a_bridge_can_be_the_real_lan_under_a_name_of_its_own(lab):
    lab.switch("lan", login="10.20.0.254/24")
    lab.add("n1", Nic("enp1s0", "10.20.0.1/24", "lan"))
    enslave = "ip link set eth0 master br0; sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1"
    lab.add("n2", Nic("eth0", None, "lan"), Nic("br0", "10.20.0.2/24"), boot=enslave, reached_at="10.20.0.2")
    lab.start()
    assert wait_until(lambda: "state UP" in lab.sh("ip link show br0", "n2"))
    outcome = lab.preflight()
    assert outcome.alarms == []
    assert advice(outcome)["env"]["NCCL_SOCKET_IFNAME"] == "enp1s0,br0"


def test_a_value_that_matches_nothing_and_a_prefix_that_matches_too_much(lab):
    lab.cluster(2, after=lambda number: [Nic("eth01", f"192.168.{number}.1/24")]).start()
    for value, code in {"ib0": "ifname.no-match", "eth0": "ifname.unreachable"}.items():
        outcome = lab.preflight(env={"NCCL_SOCKET_IFNAME": value})
        assert outcome.alarms == [(code, "n1 n2")]
        assert advice(outcome)["env"]["NCCL_SOCKET_IFNAME"] == "=eth0"
    assert lab.preflight(env={"NCCL_SOCKET_IFNAME": "=eth0"}).alarms == []


def test_an_ipv6_only_cluster_runs_its_collective(lab):
    for number in range(1, 4):
        lab.add(f"n{number}", Nic("eth0", f"fd00:20::{number}/64", "lan"))
    lab.switch("lan", login="fd00:20::fe/64 nodad")
    lab.start()
    outcome = lab.preflight(backend="gloo")
    assert (outcome.alarms, advice(outcome)["verified_by"]) == ([], "gloo")
    lab.firewall("n2", REFUSE)
    assert lab.preflight().alarms == [("link.blocked", "n2")]


def test_on_dual_stack_only_the_family_in_use_can_fail(lab):
    lab.cluster(3)
    for number, node in enumerate(lab.nodes.values(), 1):
        node.boot = f"ip address add fd00:20::{number}/64 dev eth0 nodad"
    lab.start()
    lab.firewall("n3", f"meta nfproto ipv6 {REFUSE}")
    assert lab.preflight().alarms == []
    outcome = lab.preflight("--env", "NCCL_SOCKET_FAMILY=AF_INET6")
    assert (outcome.alarms, advice(outcome)["unset"]) == ([("link.blocked", "n3")], ["NCCL_SOCKET_FAMILY"])
