"""Firewalls that close some ports or limit connections, planted with real nftables."""

import re

import pytest

from support.lab import Nic
from support.torch_jobs import paste_fix

REFUSE = "reject with tcp reset"


def evidence(outcome):
    return " ".join(outcome.report["findings"][0]["evidence"])


@pytest.mark.parametrize(("ports", "verdict"), [("56000-60999", REFUSE), ("41000-41699", "drop")])
def test_the_closed_part_is_named_and_the_pasted_fix_opens_it(lab, ports, verdict):
    lab.cluster(2).start().firewall("n2", f"tcp dport {ports} {verdict}")
    outcome = lab.preflight("--probe-timeout", "1")
    assert (outcome.alarms, outcome.report["recommendation"]) == ([("link.blocked", "n2")], None)
    assert f"ports {ports} of 32768-60999" in evidence(outcome)
    paste_fix(lab, outcome.report["findings"][0])
    assert lab.preflight().alarms == []


def test_an_outbound_rule_is_laid_on_the_node_that_has_it(lab):
    lab.cluster(4).start().firewall("n3", f"tcp dport 35000-58000 {REFUSE}", "output")
    outcome = lab.preflight()
    assert (outcome.alarms, outcome.report["recommendation"]["exclude"]) == ([("link.blocked", "n3")], ["n3"])
    assert "ports 35000-58000 of" in evidence(outcome)
    paste_fix(lab, outcome.report["findings"][0])
    assert lab.preflight().alarms == []


def test_only_the_ports_that_the_kernel_can_pick_count(lab):
    settings = "sysctl -qw net.ipv4.ip_local_port_range='20000 24000' net.ipv4.ip_local_reserved_ports=21000-21999"
    lab.cluster(3, boot=settings).start()
    lab.firewall("n2", f"tcp dport {{ 21000-21999, 32768-60999 }} {REFUSE}")
    assert lab.preflight().alarms == []
    lab.sh("sysctl -qw net.ipv4.ip_local_reserved_ports=21000-21499", "n2")
    outcome = lab.preflight()
    assert outcome.alarms == [("link.blocked", "n2")]
    assert "21999 of 20000-24000" in evidence(outcome)


def test_a_network_with_closed_ports_is_avoided(lab):
    lab.cluster(3, after=lambda number: [Nic("ib0", f"fd00:9::{number}/64", "fabric")]).start()
    lab.firewall("n2", f"iif ib0 tcp dport 50000-52000 {REFUSE}")
    outcome = lab.preflight()
    advice = outcome.report["recommendation"]
    assert (outcome.alarms, outcome.status) == ([("link.blocked", "n2")], 1)
    assert (advice["env"]["NCCL_SOCKET_IFNAME"], advice["exclude"]) == ("eth0", [])
    assert lab.preflight("--env", "NCCL_SOCKET_IFNAME=eth0").alarms == []


@pytest.mark.parametrize(("verdict", "hook"), [(REFUSE, "input"), ("drop", "input"), (REFUSE, "output")])
def test_a_connection_limit(lab, verdict, hook):
    lab.cluster(3).start().firewall("n2", f"meta l4proto tcp ct count over 20 {verdict}", hook)
    outcome = lab.preflight("--probe-timeout", "0.5")
    assert (outcome.alarms, outcome.report["recommendation"]["exclude"]) == ([("link.blocked", "n2")], ["n2"])
    assert "of 32 connections opened" in evidence(outcome)


def test_a_generous_limit_fails_only_a_job_with_more_ranks(lab):
    lab.cluster(2).start().firewall("n2", f"meta l4proto tcp ct count over 50 {REFUSE}")
    assert lab.preflight().alarms == []
    assert ("link.blocked", "n2") in lab.preflight("--gpus", "8").alarms


def test_a_limit_on_the_master_port_alone(lab):
    lab.cluster(3).start().firewall("n1", f"tcp dport 29500 ct count over 10 {REFUSE}")
    outcome = lab.preflight()
    assert outcome.alarms == [("master.unreachable", "n1")]
    assert outcome.report["recommendation"]["env"]["MASTER_PORT"] == "29501"


@pytest.mark.parametrize("hook", ["input", "output"])
def test_closed_source_ports(lab, hook):
    lab.cluster(3).start().firewall("n2", f"tcp sport 50000-56000 {REFUSE}", hook)
    outcome = lab.preflight()
    assert (outcome.alarms, outcome.report["recommendation"]["exclude"]) == ([("link.blocked", "n2")], ["n2"])
    low, high = map(int, re.search(r"connections from ports (\d+)-(\d+) fail", evidence(outcome)).groups())
    assert 50000 <= low < high <= 56000  # the kernel picks the source ports, so only those that it picked show
    paste_fix(lab, outcome.report["findings"][0])
    assert lab.preflight().alarms == []


def test_a_rule_without_state_is_one_finding(lab):
    chain = "type filter hook input priority 0; iif lo accept; tcp dport 55000-60999 drop"
    lab.cluster(2).start().sh(f"nft 'table inet acl {{ chain input {{ {chain}; }}; }}'", "n2")
    outcome = lab.preflight("--probe-timeout", "0.5")
    assert outcome.alarms == [("link.blocked", "n2")]
    assert "ports 55000-60999 of" in evidence(outcome)


def test_a_rule_between_one_pair_names_both_ends_and_drains_neither(lab):
    lab.cluster(4).start().firewall("n3", f"ip saddr 10.20.0.1 tcp dport 40000-42000 {REFUSE}")
    outcome = lab.preflight()
    assert (outcome.alarms, outcome.report["recommendation"]["exclude"]) == ([("link.blocked", "n1 n3")], ["n3"])
    assert outcome.report["findings"][0]["drain"] == []


@pytest.mark.parametrize("rule", ["tcp dport 40000-45000", "tcp sport 40000-50000", "meta l4proto tcp ct count over 9"])
def test_looking_into_a_fault_on_two_networks_stays_within_128_connections(lab, rule):
    lab.cluster(2, after=lambda number: [Nic("ib0", f"10.1.0.{number}/24", "fabric")]).start()
    lab.firewall("n2", f"{rule} {REFUSE}")
    count = "type filter hook prerouting priority -300; iif != lo tcp flags == syn tcp dport 32768-60999 counter"
    lab.sh(f"nft 'table inet guard {{ chain count {{ {count}; }}; }}'", "n2")
    assert lab.preflight().status == 1
    assert 64 < int(re.search(r"packets (\d+)", lab.sh("nft list table inet guard", "n2"))[1]) <= 128
