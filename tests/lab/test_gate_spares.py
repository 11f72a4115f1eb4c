"""`gate --need`: the nodes that work are renumbered, and the others start nothing and exit with 0."""

import json

from support.gates import Gates

SHOW = 'echo "started $* as $RANK of $WORLD_SIZE"'


def started(outcomes):
    assert {outcome.status for outcome in outcomes.values()} == {0}, outcomes
    lines = {name: (outcome.stdout + outcome.stderr).splitlines() for name, outcome in outcomes.items()}
    return {name: line for name, own in lines.items() for line in own if line.startswith("started")}


def test_a_bad_first_node_hands_over_the_master_also_in_torchruns_options(lab):
    lab.cluster(4).start().firewall("n1", "tcp dport != 29500 tcp flags syn reject")
    (torchrun := lab.folder / "torchrun").write_text(f"#!/bin/sh\n{SHOW}\n")
    torchrun.chmod(0o755)
    gates = Gates(lab)
    for rank, node in enumerate(lab.nodes):
        command = ["./torchrun", "--nnodes=2", "--node_rank", str(rank), "--master-addr=n1", "-m", "train"]
        gates.start(node, "--format", "json", "--ignore", "torch.missing", arguments=["--", *command])
    outcomes = gates.finish()
    assert started(outcomes) == {
        node: f"started --nnodes=2 --node_rank {rank} --master-addr=10.20.0.2 -m train as {rank} of 2"
        for rank, node in enumerate(["n2", "n3"])
    }
    assert json.loads(outcomes["n1"].stdout)["recommendation"]["spares"] == ["n4"]
    assert outcomes["n2"].stdout == "" and "Leaving out n1 (link.blocked" in outcomes["n2"].stderr


def test_a_spare_that_never_arrives_stops_nothing(lab):
    """Each node has two processes, as under srun --ntasks-per-node 2."""
    gates = Gates(lab.cluster(3).start(), "--need", "2", "--join-timeout", "8", "--", "sh", "-c", SHOW, count=6)
    for node, rank in (("n1", 0), ("n1", 1), ("n3", 4), ("n3", 5)):
        gates.start(node, name=f"{node} {rank}", RANK=rank)
    assert list(started(gates.finish()).values()) == [f"started  as {rank} of 4" for rank in range(4)]
    assert gates.alarms == [("node.missing", "node-rank-1")]
