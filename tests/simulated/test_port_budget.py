"""The scan of the port range stays within its connections, and still covers every pair."""

import random
from collections import Counter

import pytest

from preflight.plan.ports import MOST_TO_ONE_PEER, RETRIES
from support.simulation import Port, Simulation, alarms, machines
from support.simulation.network import NetworkAnswers


@pytest.fixture
def connections(monkeypatch):
    """Counts what each node asks its agent to open to each other one."""
    counts, scan = Counter(), NetworkAnswers.scan

    def counting(agent, ip, numbers, at_once):
        counts[agent.machine.name, ip.rpartition(".")[2]] += len(numbers) + (at_once and at_once + RETRIES)
        return scan(agent, ip, numbers, at_once)

    monkeypatch.setattr(NetworkAnswers, "scan", counting)
    return counts


@pytest.mark.parametrize("seed", range(12))
def test_no_pair_exceeds_the_limit_whatever_is_closed(connections, seed):
    dice = random.Random(seed)
    rails, stripe = dice.choice([0, 1, 8]), dice.choice([7, 900, 9000])
    nodes = machines(
        dice.randint(2, 5), lambda n: [Port(f"ib{r}", f"10.{r + 1}.0.{n}/24", f"r{r}") for r in range(rails)]
    )
    cluster = Simulation(nodes)
    cluster.port_filter = lambda source, target, port, at: "refused" if target == "n2" and at // stripe % 2 else None
    report = cluster.run(sweep=dice.random() < 0.5, framework=dice.choice([[], ["ray"]]), gpus=dice.choice([None, 8]))
    assert ("link.blocked", "n2") in alarms(report)
    assert max(connections.values()) <= MOST_TO_ONE_PEER


@pytest.mark.parametrize("size", [3, 9, 70])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_band_between_any_one_pair_fails(size, seed):
    dice, cluster = random.Random(seed), Simulation(machines(size))
    pair, low = tuple(dice.sample([machine.name for machine in cluster.machines], 2)), dice.randint(32768, 55000)
    cluster.port_filter = lambda *at: "dropped" if at[:2] == pair and low <= at[3] < low + 5700 else None
    ((code, nodes),) = alarms(cluster.run(backend="none"))
    assert (code, set(nodes.split())) == ("link.blocked", set(pair))


@pytest.mark.parametrize("size", [3, 20])
@pytest.mark.parametrize("end", [0, 1])
def test_a_band_on_one_node_blames_no_peer(size, end):
    cluster = Simulation(machines(size))
    cluster.port_filter = lambda *at: "refused" if at[end] == "n2" and 50000 <= at[3] <= 52000 else None
    report = cluster.run(backend="none")
    assert alarms(report) == [("link.blocked", "n2")]
    assert "ports 50000-52000 of" in " ".join(report.findings[0].evidence)
