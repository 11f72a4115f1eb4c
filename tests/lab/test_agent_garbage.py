"""What a sick agent sends fails that node only, and reaches no screen raw."""

import re

import pytest

from support.tripwire import Tripwire

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b1m\u202e"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def reply(result):
    return b'{"id":ID,"result":%s}\n' % result


# The request that gets the answer, the answer, and what the report says of it.
GARBAGE = [
    ("host.facts", f"\xff{ESCAPES}\n".encode(), "no message"),
    ("host.facts", b"x" * (9 << 20), "over 8 MiB"),
    ("software.describe", b"{}\n" * 1_000_000, "flood"),
    ("software.describe", rb'{"id":ID,"error":"\u001b[2J\ud800"}' + b"\n", ""),
    ("names.resolve", reply(b"[" * 100_000 + b"]" * 100_000), ""),
    ("gpus.describe", reply(b'{"cards":7}'), "makes no sense"),
    ("listener.listen", reply(b"[70000]"), "makes no sense"),
    ("prober.probe", reply(b"[]"), "0 answers"),
]


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_garbage_fails_only_its_node(lab, transport):
    lab.cluster(len(GARBAGE) + 2)
    sick = dict(zip(list(lab.nodes)[2:], GARBAGE, strict=True))
    for node, (call, answer, _) in sick.items():
        Tripwire(lab, node, call).release(answer)
    outcome = lab.start().preflight("--transport", transport, "--output", "report.txt")
    assert (outcome.alarms, outcome.status) == ([("agent.lost", " ".join(sick))], 1), outcome.report["findings"]
    assert outcome.report["recommendation"]["exclude"] == list(sick)
    for line in outcome.report["findings"][0]["evidence"][:-1]:
        assert sick[line.partition(":")[0]][2] in line
    assert not RAW.search((lab.folder / "report.txt").read_text() + outcome.stderr)
    assert lab.leftovers() == {}


def test_a_master_that_names_an_impossible_port_fails_alone(lab):
    Tripwire(lab.cluster(3), "n1", "listener.hold_master").release(reply(b'{"port":70000}'))
    assert lab.start().preflight().alarms == [("agent.lost", "n1")]


def test_escape_codes_are_spelt_out_in_every_format(lab):
    lab.cluster(4)
    (lab.folder / "escapes").write_text(ESCAPES)
    lab.nodes["n2"].sshd = f'ForceCommand NCCL_ALGO="$(cat {lab.folder}/escapes)" sh'
    lab.nodes["n3"].sshd = f"ForceCommand cat {lab.folder}/escapes >&2; exit 1"
    lab.nodes["n4"].sshd = "ForceCommand yes"
    lab.start()
    (lab.folder / "n1/home/.nccl.conf").write_text(f"NCCL_PROTO={ESCAPES}\n")
    saved = [f"report.{ending}" for ending in ("txt", "html", "prom")]
    outcome = lab.preflight(*(word for name in saved for word in ("--output", name)))
    codes = {(node, code) for code, nodes in outcome.alarms for node in nodes.split()}
    assert codes == {("n1", "settings.suspect"), ("n2", "settings.suspect"), ("n3", "ssh.auth"), ("n4", "agent.lost")}
    shown = [(lab.folder / name).read_text() for name in saved]
    assert all(rf"{start}\x1b]0;title" in shown[0] for start in ("NCCL_PROTO=", "NCCL_ALGO=", "status 1:\n    "))
    assert not RAW.search("".join(shown) + outcome.stdout + outcome.stderr)
    assert "\\u001b" not in outcome.stdout  # jq -r would print it raw
