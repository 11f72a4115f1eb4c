"""Made-up reports for the tests of everything that reads a report."""

from dataclasses import replace

from preflight.model.report import (
    CHECKS,
    SCHEMA,
    Check,
    Collective,
    Finding,
    Member,
    Network,
    Node,
    Pair,
    Rank,
    Recommendation,
    Report,
    Setting,
    Transfer,
    verdict_of,
)
from preflight.saved import json_pieces

MARKUP = '</pre></title><img src=x onerror="document.title=1">\'\\{{7*7}}'


def node(name):
    details = {"gpu": "2", "nccl uses": "eth0"}
    return Node(
        name,
        "pass",
        checks={column: Check("pass", details.get(column, "")) for column in CHECKS},
        hostname=name,
        counters={"eth0": {"carrier_changes": 2}},
        versions={"python": "3.11.7", "torch": "2.5.1", "nccl": "2.21.5"},
        settings=[Setting("NCCL_DEBUG", "WARN", "/etc/nccl.conf")],
        facts={"limits": {"files": 1024, "memlock": None}, "interfaces": [{"name": "eth0", "ipv4": ["10.0.0.1"]}]},
    )


def healthy(size=4, partners=3):
    """A passing sweep of gpu1 and up, in which each node probes the `partners` nodes after it."""
    names = [f"gpu{number}" for number in range(1, size + 1)]
    links = [(names[i], names[(i + step) % size]) for i in range(size) for step in range(1, partners + 1)]
    network = Network(
        "10.0.0.0/16",
        {name: Member("eth0", f"10.0.{i // 250}.{i % 250 + 1}") for i, name in enumerate(names)},
        used=True,
        recommended=True,
        pairs=[Pair(source, target, "ok", rtt_ms=0.2) for source, target in links],
        transfers=[Transfer(source, target, 24.0, 0.5) for source, target in links],
    )
    ranks = [Rank(names[rank // 2], rank, rank % 2, "pass", "", "eth0", "Socket") for rank in range(2 * size)]
    env = {"NCCL_SOCKET_IFNAME": "=eth0", "GLOO_SOCKET_IFNAME": "eth0", "MASTER_ADDR": "10.0.0.1"}
    return Report(
        SCHEMA,
        "pass",
        [node(name) for name in names],
        [],
        Recommendation(env, {}, [], [], "nccl"),
        [Collective("nccl", "pass", 2 * size, "as the job would", "", names, 1.5, 2.75, ranks)],
        command="sweep",
        version="0.1.0",
        started="2025-03-01T02:00:00Z",
        timings={"connect": 0.5, "total": 12.5},
        networks=[network],
        notes=["RDMA traffic was not measured."],
    )


def with_finding(report, code, severity, *nodes):
    evidence = [f"what shows {code}"]
    finding = Finding(code, severity, list(nodes), f"summary of {code}", evidence, "Run this:\n  ip link show")
    findings = [*report.findings, finding]
    for name in nodes if severity != "info" else ():
        report = with_node(report, name, status=severity)
    return replace(report, findings=findings, verdict=verdict_of(findings))


def with_node(report, name, **changes):
    return replace(report, nodes=[replace(n, **changes) if n.name == name else n for n in report.nodes])


def with_checks(report, name, status, *columns, detail=""):
    checks = next(n.checks for n in report.nodes if n.name == name)
    return with_node(report, name, checks=checks | dict.fromkeys(columns, Check(status, detail)))


def with_network(report, **changes):
    return replace(report, networks=[replace(report.networks[0], **changes)])


def with_transfers_from(report, name, **changes):
    transfers = [replace(t, **changes) if t.source == name else t for t in report.networks[0].transfers]
    return with_network(report, transfers=transfers)


def with_blocked_node(report, name):
    pairs = [Pair(p.source, name, "dropped", 110) if p.target == name else p for p in report.networks[0].pairs]
    transfers = [t for t in report.networks[0].transfers if name not in (t.source, t.target)]
    report = with_checks(with_network(report, pairs=pairs, transfers=transfers), name, "fail", "in", detail="0/3")
    report = replace(report, recommendation=replace(report.recommendation, exclude=[name]))
    return with_finding(report, "link.blocked", "fail", name)


def saying(text):
    """A report with `text` in every free-form string."""
    other = text + "2"
    nodes = [
        Node(name, "fail", {"ssh": Check("fail", text), text: Check("warn", text)}, text, text, {text: text})
        for name in (text, other)
    ]
    nodes[0] = replace(nodes[0], settings=[Setting(text, text, text)], facts={text: [text, {text: text}]})
    network = Network(
        text,
        {text: Member(text, text), other: Member(text, text)},
        used=True,
        pairs=[Pair(text, other, text), Pair(other, text, "ok", rtt_ms=1.0)],
        transfers=[Transfer(other, text, 1.0)],
    )
    return Report(
        SCHEMA,
        "fail",
        nodes,
        [Finding(text, "fail", [text], text, [text], f"{text}\n  {text}", text, confirm=text)],
        Recommendation({text: text}, {other: {text: other}}, [text], [text], "sockets"),
        [Collective("gloo", "fail", 2, text, text, [text], ranks=[Rank(text, 0, None, "fail", text, text, text)])],
        command=text,
        version=text,
        started=text,
        timings={text: 1.0},
        networks=[network],
        notes=[text],
    )


def bare():
    """The least that the schema allows."""
    return Report(SCHEMA, "pass", [], [], None, [])


def to_json(report):
    return "".join(json_pieces(report))
