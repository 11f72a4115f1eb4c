"""What node 0 can learn from a node, and have it probe, when no token is set."""

import itertools
import json
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from preflight.gate import guard
from preflight.gate import messages as wire
from preflight.gate.client import SocketChannel
from preflight.gate.destinations import Destinations
from preflight.gate.identity import JobIdentity
from preflight.gate.member import GateMember, Setup
from preflight.options import Options

JOB = JobIdentity("ada", 1000, {}, 29500)
TOKEN = "00" * 16


class NodeZero:
    """The far end of a pair of sockets, whose near end a real member takes for a connection to another machine."""

    def __init__(self, pool):
        ours, theirs = socket.socketpair()
        self.channel, self._ids = SocketChannel(ours, 5), itertools.count(1)
        setup = Setup(Options(python=sys.executable), wire.Process(1, 2, "n2", "1", JOB), JOB, "", 0)
        greeting = wire.Greeting("server", "nonce", JOB)
        pool.submit(GateMember(setup, SocketChannel(theirs, 5, "198.51.100.1")).follow, greeting)
        hello = wire.decode(self.channel.read_line(30))
        self.channel.say(wire.Welcome(wire.sign("", wire.Welcome, greeting, hello.nonce)))
        self.channel.say(wire.Members(["127.0.0.1"]))
        self.channel.say(wire.Begin(runs_agent=True, visible_gpus={}))
        assert wire.decode(self.channel.read_line(30)) == wire.AgentStarted()

    def call(self, call, **arguments):
        self.channel.send({"id": next(self._ids), "call": call, "arguments": arguments})
        return next(filter(None, (json.loads(self.channel.read_line(30)) for _ in itertools.count())))

    def probe(self, ip, port):
        return self.call("prober.probe", targets=[[ip, 0, port, 0, 64]], token=TOKEN, timeout=2)


@pytest.fixture
def meet():
    met = []
    with ThreadPoolExecutor(1) as pool:
        yield lambda: met.append(NodeZero(pool)) or met[0]
        met[0].channel.hang_up()


def test_a_node_sends_its_settings_and_none_of_its_secrets(meet, monkeypatch, tmp_path):
    conf = tmp_path / "nccl.conf"
    conf.write_bytes(b"# the switch's login is s3cr3t-one\nNCCL_DEBUG=WARN\r\nNCCL_API_TOKEN=s3cr3t2\n")
    monkeypatch.setenv("NCCL_CONF_FILE", str(conf))
    monkeypatch.setenv("FI_AUTH_TOKEN", "s3cr3t3")
    monkeypatch.setenv("HF_TOKEN", "s3cr3t-four")
    monkeypatch.setenv("NCCL_EXPORTER", "https://ada:s3cr3t-five@example.com/s3cr3t-four")
    monkeypatch.setenv("NCCL_IB_HCA", "=mlx5_0:1")
    facts = meet().call("host.facts", env={})["result"]
    sent_conf = bytes.fromhex(facts["conf_files"]["override"]["hex"])
    assert sent_conf == b"#\nNCCL_DEBUG=WARN\r\nNCCL_API_TOKEN=<hidden>\n"
    assert "s3cr3t" not in json.dumps(facts) and facts["env"]["NCCL_IB_HCA"] == "=mlx5_0:1"


def test_on_loopback_a_node_probes_only_what_its_agent_opened(meet):
    node_zero = meet()
    with socket.create_server(("127.0.0.1", 0)) as service:
        port = service.getsockname()[1]
        held = node_zero.call("ports.hold", requests=[["127.0.0.2", 0, [port], [port, port, False]]])
        assert held["result"] == [[port]]
        for ip in ("127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0", "localhost", "127.1"):
            assert "node 0 may not" in node_zero.probe(ip, port)["error"]
        assert not select.select([service], [], [], 0)[0]
    (own,) = node_zero.call("listener.listen", addresses=[["127.0.0.1", 0]], token=TOKEN, node=0)["result"]
    assert node_zero.probe("127.0.0.1", own)["result"][0]["outcome"] == "ok"


def calls_to(ip, port):
    return {
        "prober.probe": {"targets": [[ip, 0, port, 0, 64]]},
        "ports.scan": {"requests": [[ip, 0, [40000, port], 0]]},
        "ports.keep_connections": {"ip": ip, "port": port},
        "transfer.measure": {"target": [ip, 0, port, 0]},
        "collective.run": {"tasks": [{"count_gpus": True}, {"store": [ip, port]}]},
    }


@pytest.mark.parametrize("call", calls_to("", 0))
def test_every_call_that_connects_is_held_to_the_members(call):
    """Only the guard is asked, so nothing connects to these addresses."""
    destinations = Destinations(["198.51.100.2", "169.254.169.254"], 29500, node_zero_is_here=False)
    guard.check_destinations(call, calls_to("198.51.100.2", 40001)[call], destinations)
    for ip, port in (("198.51.100.3", 40001), ("198.51.100.2", 22), ("169.254.169.254", 8080), ("::1", 40001), (1, [])):
        with pytest.raises(guard.Refused):
            guard.check_destinations(call, calls_to(ip, port)[call], destinations)
