"""A bug in one of preflight's own readers stops no job."""

import pytest

from support.gates import Gates, endings
from support.lab import PREFLIGHT
from support.tripwire import Tripwire

# Only the agent runs with -c. It reads the node's addresses through ctypes.
BREAK_THE_AGENT = """
import ctypes, sys
if "-c" in sys.orig_argv and "preflight-agent-ready" in sys.orig_argv[-1]:
    ctypes.CDLL = None
"""


@pytest.mark.parametrize("buggy", ["n1", "n2"])
def test_gate_starts_the_job_with_its_own_master(lab, buggy):
    lab.cluster(2).start()
    (lab.folder / "sitecustomize.py").write_text(BREAK_THE_AGENT)
    gates = Gates(lab, "--", "sh", "-c", "echo started; echo $MASTER_ADDR:$NCCL_SOCKET_IFNAME")
    for node in lab.nodes:
        gates.start(node, **({"PYTHONPATH": lab.folder} if node == buggy else {}))
    outcomes = gates.finish()
    assert endings(outcomes) == {(0, True)} and gates.alarms == [("check.incomplete", buggy)]
    assert {outcome.stdout.split()[-1] for outcome in outcomes.values()} == {"n1:"}


def test_run_starts_the_job_on_every_node(lab):
    Tripwire(lab.cluster(3), "n2", "listener.listen").release(b'{"id":ID,"error":"ValueError: planted"}\n')
    command = [*PREFLIGHT, "run", "--hosts", "n[1-3]", "--backend", "none"]
    outcome = lab.start().run([*command, "--", "sh", "-c", "echo rank $PET_NODE_RANK of $PET_NNODES"])
    assert outcome.status == 0 and "n2: rank 1 of 3" in outcome.stdout and "verified by" not in outcome.stdout, outcome
