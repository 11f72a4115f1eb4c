"""What a node accepts from node 0."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from preflight.checks.collective import switches as switches
from preflight.gate import guard
from preflight.gate import messages as wire
from preflight.gate.client import CannotJoin, SocketChannel
from preflight.gate.identity import JobIdentity
from preflight.gate.member import GateMember, NodeZeroLost, Setup
from preflight.model.frameworks import FRAMEWORKS
from preflight.options import Options

OPTIONS = Options(init_file="/shared/init", require_import=["numpy"], checkpoint_dir=["/shared"])
JOB = JobIdentity("ada", 1000, {}, 29500)


def test_a_node_accepts_the_variable_of_every_framework_and_every_transport_switch():
    settings = dict(switch for switch in vars(switches).values() if isinstance(switch, switches.TransportSwitch))
    settings |= {framework.variable: "10.0.0.1" for framework in FRAMEWORKS.values() if framework.variable}
    guard.check_settings(settings, settings, {})


@pytest.mark.parametrize(
    "setting",
    [
        "NCCL_OF_A_LATER_RELEASE=1",
        "NCCL_IB_HCA=^=mlx5_0:1,mlx5_1",
        "NCCL_IB_ADDR_RANGE=10.0.0.0/8",
        "NCCL_IB_DATA_DIRECT=0",
        "NCCL_NET=AWS Libfabric",
        "NCCL_NET_PLUGIN=none",
        "NCCL_TOPO_FILE=",
        "CUDA_VISIBLE_DEVICES=0,1",
    ],
)
def test_a_node_accepts_numbers_and_words_for_the_libraries(setting):
    guard.check_settings(dict([setting.split("=", 1)]), [], {})


@pytest.mark.parametrize(
    "setting",
    [
        "NCCL_DEBUG_FILE=train.py",
        "NCCL_DEBUG_FILE=none",
        "NCCL_PROFILER_PLUGIN=other",
        "FI_PROVIDER_PATH=lib",
        "NCCL_OF_A_LATER_RELEASE=/1",
        "NCCL_OF_A_LATER_RELEASE=data/a.so",
        "NCCL_DEBUG=$(id)",
        "PYTHONSTARTUP=1",
    ],
)
def test_a_node_refuses_what_could_name_a_file_or_a_command(setting):
    with pytest.raises(guard.Refused):
        guard.check_settings(dict([setting.split("=", 1)]), [], {})


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("job.start", {"command": ["true"], "env": {}, "unset": []}),
        ("host.read", {"path": "/etc/hostname"}),
        ("host.facts", {"env": {"LD_PRELOAD": "/tmp/a.so"}}),
        ("host.facts", {"env": [["LD_PRELOAD", "/tmp/a.so"]]}),
        ("collective.run", {"tasks": [{"env": {"NCCL_NET_PLUGIN": "/tmp/a.so"}}]}),
        ("collective.run", {"tasks": [{"unset": ["PATH"]}]}),
        ("needs.missing", {"modules": ["antigravity"]}),
        ("host.facts", {"env": {}, "templates": [["NCCL_X", "$HOME"]]}),
        ("host.facts", {"env": {}, "required": ["/root"]}),
        ("storage.plant", {"folders": ["/root"], "name": ".preflight-1"}),
        ("storage.plant", {"folders": ["/shared"], "name": "../.preflight-1"}),
        ("storage.look", {"folder": "/root", "names": []}),
        ("storage.look", {"folder": "/shared", "names": ["model.pt"]}),
        ("needs.describe", {"variables": ["PREFLIGHT_TOKEN"]}),
        ("counters.snapshot", {"interfaces": ["../../../root"], "ports": []}),
        ("rdma.describe", {"timeout": 1, "root": "/root"}),
        ("collective.run", {"tasks": [{"env": {"NCCL_COMM_ID": "127.0.0.1:6379"}}]}),
        ("initfile.plant", {"path": "/shared/init"}),
        ("initfile.plant", {"path": "/shared/init.preflight-1/../other"}),
    ],
)
def test_other_calls_and_settings_are_refused(call, arguments):
    with pytest.raises(guard.Refused):
        guard.checked_arguments(call, arguments, OPTIONS, {})


def test_a_value_that_the_node_has_already_is_no_change():
    task = {"env": {"NCCL_IB_DISABLE": "1", "NCCL_TOPO_FILE": "/etc/topo.xml"}, "unset": ["NCCL_COMM_ID"]}
    guard.checked_arguments("collective.run", {"tasks": [task]}, OPTIONS, {"NCCL_TOPO_FILE": "/etc/topo.xml"})
    with pytest.raises(guard.Refused, match="NCCL_TOPO_FILE"):
        guard.checked_arguments("collective.run", {"tasks": [task]}, OPTIONS, {})


def test_a_right_guess_at_a_secret_is_refused_like_a_wrong_one():
    with pytest.raises(guard.Refused):
        guard.check_settings({"DB_PASSWORD": "hunter22"}, [], {"DB_PASSWORD": "hunter22"})


def test_a_required_module_is_imported_in_the_nodes_own_folder():
    asked = {"modules": ["numpy"], "folder": "/tmp"}
    assert guard.checked_arguments("needs.missing", asked, OPTIONS, {}) == asked | {"folder": "."}


def test_a_signature_holds_for_one_token_one_side_and_one_connection():
    greeting = wire.Greeting("server", "first")
    welcome = wire.Welcome(wire.sign("token", wire.Welcome, greeting, "mine"))
    assert wire.is_signed("token", welcome, greeting, "mine")
    assert not wire.is_signed("other", welcome, greeting, "mine")
    assert not wire.is_signed("token", welcome, greeting, "later")
    assert not wire.is_signed("token", wire.Welcome(wire.sign("token", wire.Hello, greeting, "mine")), greeting, "mine")


@pytest.fixture
def meet():
    """Play node 0 with a given token, over a pair of sockets. Gives its channel, and the future of the other side."""
    greeting, setup = (
        wire.Greeting("server", "nonce", JOB),
        Setup(OPTIONS, wire.Process(1, 2, "n2", "1", JOB), JOB, "token", 0),
    )
    ours, theirs = (SocketChannel(end, 5) for end in socket.socketpair())

    def welcome(token):
        outcome = pool.submit(GateMember(setup, theirs).follow, greeting)
        hello = wire.decode(ours.read_line(30))
        ours.say(wire.Welcome(wire.sign(token, wire.Welcome, greeting, hello.nonce)))
        return ours, outcome

    with ThreadPoolExecutor(1) as pool:
        yield welcome
        ours.hang_up()


def test_a_node_does_not_follow_a_node_zero_without_the_token(meet):
    _, outcome = meet("guess")
    with pytest.raises(CannotJoin, match="PREFLIGHT_TOKEN"):
        outcome.result()


def test_refused_calls_and_settings_never_take_effect(meet, tmp_path):
    node_zero, outcome = meet("token")
    node_zero.say(wire.Begin(runs_agent=True, visible_gpus={}))
    assert wire.decode(node_zero.read_line(30)) == wire.AgentStarted()
    node_zero.send({"id": 1, "call": "job.start", "arguments": {"command": ["touch", f"{tmp_path}/started"]}})
    node_zero.send({"id": 2, "call": "main.ping", "arguments": {}})
    first, second = (json.loads(node_zero.read_line(30)) for _ in range(2))
    assert first == {"id": 1, "error": "node 0 may not call job.start"} and "result" in second
    node_zero.say(wire.Prepare({"PYTHONPATH": "/tmp"}, []))
    answers = (wire.decode(line) for line in iter(lambda: node_zero.read_line(30), None) if line.startswith(wire.MARK))
    assert wire.Present("node 0 may not set PYTHONPATH") in answers
    node_zero.say(wire.Verdict(0, [], []))
    with pytest.raises(NodeZeroLost, match="out of turn"):
        outcome.result()
    assert not (tmp_path / "started").exists()
