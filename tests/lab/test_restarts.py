"""`run --need` and `--restarts`: the job moves to the nodes that work, and two attempts never run together."""

import json
import re
import shlex
import signal
import sys
from pathlib import Path

from support import resuming_job
from support.lab import wait_until
from support.running import FILES, UNTIL_TOLD, Running, keeper, saved

QUICK = ["--node-timeout", "2", "--stop-timeout", "1"]
SOON_DOWN = ["--connect-timeout", "4"]
PLACE = 'echo "attempt $PREFLIGHT_RESTART_COUNT rank $NODE_RANK of $NNODES"'
# Every process of the first attempt shares the lock, wherever it runs.
ALONE = "if [ $PREFLIGHT_RESTART_COUNT = 1 ]; then [ $NODE_RANK != 0 ] || flock -n lock true; exit; fi"
STUBBORN = "trap '' TERM; exec 9>>lock; flock -s 9; echo running; sleep 999"


def places(job, attempt):
    return sorted(re.findall(rf"^(n\d): attempt {attempt} rank (\d) of", job.output, re.MULTILINE))


def test_ddp_resumes_on_a_spare_after_its_masters_cable_is_pulled(lab):
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nnodes=2", "--master-addr", "n1", resuming_job.__file__]
    job = Running(lab.cluster(3).start(), torchrun, "--restarts", "1", *QUICK, *SOON_DOWN, *FILES)
    job.until("attempt 0 step 3", seconds=150)
    lab.unplug("n1")
    job.until("attempt 1 step", seconds=150)
    (lab.folder / "enough").touch()
    assert job.status() == 0, job.output
    assert int(re.search(r"^n2: attempt 1 step (\d+)", job.output, re.MULTILINE)[1]) > 3
    assert saved(lab)[1:] == (["n2", "n3"], ["n1"])
    assert not lab.leftovers()


def test_nodes_that_are_cut_off_together_have_ended_before_the_restart(lab):
    """The lab's nodes see one another's processes, so these drop the variable by which a neighbour could end them."""
    script = f"{PLACE}; {ALONE}; exec env -u PREFLIGHT_ATTEMPT_ID bash -c {shlex.quote(STUBBORN)}"
    job = Running(lab.cluster(5).start(), script, "--need", "3", "--restarts", "1", *QUICK, *SOON_DOWN)
    job.until(": running", 3)
    rule = "type filter hook input priority 0; ip saddr != { 10.20.0.2, 10.20.0.3 } drop"
    for node in ("n2", "n3"):
        lab.sh(f"nft 'table inet rack {{ chain in {{ {rule}; }}; }}'", node)
    assert job.status() == 0, job.output
    assert places(job, 1) == [("n1", "0"), ("n4", "1"), ("n5", "2")]


def test_orphans_of_a_killed_keeper_are_ended_and_a_broken_link_restarts(lab):
    job = Running(lab.cluster(3).start(), f"{PLACE}; {ALONE}; {STUBBORN}", "--need", "2", "--restarts", "1", *QUICK)
    job.until(": running", 2)
    lab.firewall("n2", "tcp dport != 22 reject with tcp reset")
    lost = keeper(lab, "n2")
    for process in (lost.parent(), lost):
        process.kill()
    assert job.status() == 0, job.output
    assert places(job, 1) == [("n1", "0"), ("n3", "1")] and "Leaving out n2 (link.blocked" in job.output
    assert not lab.leftovers()


def test_no_restart_where_no_node_is_to_blame_and_json_stands_alone(lab):
    (lab.folder / "logs").mkdir()
    (lab.folder / "logs/n1.log").write_text("an earlier job\n")
    flags = ["--need", "2", "--restarts", "3", "--log-dir", "logs"]
    outcome = lab.cluster(3).start().preflight(*flags, "--", "sh", "-c", f"{PLACE}; exit 7")
    assert outcome.status == 7 and "nothing blames a node or a link" in outcome.stderr
    assert json.loads(outcome.stdout)["recommendation"]["spares"] == ["n3"]
    assert "n2: attempt 0 rank 1 of 2\n" in outcome.stderr
    assert {path.name: path.read_text() for path in (lab.folder / "logs").iterdir()} == {
        "n1.log.1": "an earlier job\n",
        "n1.log": "attempt 0 rank 0 of 2\n",
        "n2.log": "attempt 0 rank 1 of 2\n",
    }


def test_the_job_outlives_the_loss_of_all_connections_at_once(lab):
    job = Running(lab.cluster(2).start(), f"{UNTIL_TOLD}; echo finished", "--transport", "openssh").started()
    lab.sh("nft 'table inet gone { chain o { type filter hook output priority 0; tcp flags syn drop; }; }'")
    for child in job.preflight.children():
        if child.name() == "ssh":
            child.send_signal(signal.SIGKILL)
    assert not wait_until(lambda: not lab.processes("n1"), 6)
    lab.sh("nft delete table inet gone")
    (lab.folder / "go").touch()
    assert job.status() == 0 and job.output.count(": finished") == 2, job.output
    assert not lab.leftovers()
