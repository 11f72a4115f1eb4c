"""The agent's use of libibverbs: its layouts against the real header, and its calls against a stand-in library."""

import ctypes
import errno
import json
import subprocess

import pytest

from preflight.agent import rdma_probe, verbs
from support.verbs import build_standin, compile_c

ROUTE = {"relaxed_ordering": 2, "service_level": 5, "traffic_class": 106}
MASKS = {
    "INIT_MASK": "STATE PKEY_INDEX PORT ACCESS_FLAGS",
    "RTR_MASK": "STATE AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER",
    "RTS_MASK": "STATE TIMEOUT RETRY_CNT RNR_RETRY SQ_PSN MAX_QP_RD_ATOMIC",
}
NESTED = {
    "ibv_context": {"poll_cq": "ops.poll_cq", "post_send": "ops.post_send"},
    "ibv_send_wr": {"remote_addr": "wr.rdma.remote_addr", "rkey": "wr.rdma.rkey"},
}
SIZE_RULES = {"ibv_context": ">=", "ibv_qp": ">=", "ibv_port_attr": "<="}  # two are only read, and one may grow


def claims():
    """Yield what the agent assumes of the header, as C expressions."""
    for name, value in vars(verbs).items():
        if name.startswith("IBV_"):
            yield f"{name} == {value}"
        elif name.endswith("_MASK"):
            yield f"({' | '.join('IBV_QP_' + part for part in MASKS[name].split())}) == {value}"
        elif name.startswith("ibv_"):
            yield f"sizeof(struct {name}) {SIZE_RULES.get(name, '==')} {ctypes.sizeof(value)}"
            for field in (field for field, _ in value._fields_ if not field.startswith("_")):
                member, layout = NESTED.get(name, {}).get(field, field), getattr(value, field)
                yield f"offsetof(struct {name}, {member}) == {layout.offset}"
                yield f"sizeof(((struct {name} *)0)->{member}) == {layout.size}"


def test_every_size_offset_and_constant_is_that_of_the_header(tmp_path):
    expressions = list(claims())
    lines = "".join(f'puts(({claim}) ? "ok" : "{claim}");\n' for claim in expressions)
    (tmp_path / "layout.c").write_text(f"#include <stdio.h>\n#include <infiniband/verbs.h>\nint main() {{ {lines} }}")
    answers = subprocess.check_output([compile_c(tmp_path / "layout.c", tmp_path / "layout")], text=True).splitlines()
    assert len(answers) == len(expressions) > 150
    assert set(answers) == {"ok"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_standin(tmp_path_factory.mktemp("verbs"))


@pytest.fixture(autouse=True)
def standin(library, monkeypatch, tmp_path):
    monkeypatch.setenv("NCCL_IBVERBS_LIB", str(library))
    monkeypatch.setenv("STANDIN_LID", "20")
    monkeypatch.setenv("STANDIN_LOG", str(tmp_path / "log"))
    yield
    rdma_probe.close()


def step(name, deadline=60, **arguments):
    return rdma_probe.step(name, deadline, arguments)


def open_ports(gid_index=0, bulk=False, deadline=60):
    ports = [("mlx5_0", 1, gid_index, 2, 1), ("mlx5_1", 1, gid_index, 2, 1)]
    return step("open", deadline, ports=ports, route=ROUTE, bulk=bulk)


def connect(**options):
    """Connect the stand-in's two devices to each other."""
    ports = reversed(open_ports(**options)["ports"])
    peers = [(p["lid"], p["gid"], p["mtu"], p["key"], *p["addresses"], *p["queues"]) for p in ports]
    return step("connect", connections=[0, 1], peers=peers, psn=9, timeout=1.0)


@pytest.mark.parametrize(
    ("fault", "gid_index", "address"),
    [
        ("", 0, {"dlid": 21, "global": 0}),
        ("grh", 0, {"dlid": 21, "global": 1, "dgid": 21, "sgid_index": 0, "hop_limit": 255}),
        ("", 1, {"dlid": 0x4000 + 21, "global": 1, "dgid": 21, "sgid_index": 1, "hop_limit": 255}),
    ],
    ids=["one subnet", "a port that needs a global header", "two subnets"],
)
def test_infiniband_is_addressed_as_nccl_does(monkeypatch, tmp_path, fault, gid_index, address):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    assert connect(gid_index=gid_index) == {"errors": [0, 0]}
    assert step("write", connections=[0, 1], timeout=1.0) == {"small": [0, 0], "full": [0, 0]}
    assert step("compare", connections=[0, 1]) == {"intact": [True, True]}
    (logged,) = (line for line in map(json.loads, (tmp_path / "log").read_text().splitlines()) if line["lid"] == 20)
    assert logged.items() >= {**address, "sl": 5, "pkey_index": 2, "mtu": 2048, "peer": 102}.items()
    assert 1.0 <= logged["seconds"] < 2.0


@pytest.mark.parametrize(
    ("fault", "small", "full"),
    [("status 12", 12, -1), ("status 10", 10, -1), ("silent", -1, -1), ("mtu", 0, 12), ("corrupt", 0, 0)],
)
def test_writes_that_fail(monkeypatch, fault, small, full):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    connect()
    assert step("write", connections=[1], timeout=0.05) == {"small": [small], "full": [full]}
    assert step("compare", connections=[0]) == {"intact": [False]}


def test_a_port_that_cannot_be_opened_costs_only_itself():
    ports = [("rxe0", 1, 0, 0, 2), ("mlx5_0", 2, 0, 0, 1), ("mlx5_1", 1, 0, 0, 3)]
    absent, unknown, good = step("open", ports=ports, route=ROUTE, bulk=False)["ports"]
    assert (absent["failed_call"], unknown["failed_call"]) == ("ibv_get_device_list", "ibv_query_port")
    assert len(set(good["addresses"])) == len(set(good["queues"])) == 3


def test_registration_that_fails_gives_its_errno(monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "register")
    assert open_ports()["ports"][0] == {"failed_call": "ibv_reg_mr", "errno": errno.ENOMEM}


def test_a_measurement_asks_for_relaxed_ordering_as_nccl_does(monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "relaxed")
    assert open_ports(bulk=True)["ports"][0]["failed_call"] == "ibv_reg_mr_iova2"
    rdma_probe.close()
    assert "failed_call" not in open_ports()["ports"][0]


def test_a_library_that_hangs(monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "hang")
    assert "did not answer within 0.5 s" in open_ports(deadline=0.5)["error"]


def test_a_library_that_crashes(monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "crash")
    assert "-11" in connect()["error"]


@pytest.mark.parametrize(("fault", "works"), [("", True), ("silent", False), ("status 12", False)])
def test_a_measurement_ends_at_its_budget_or_its_first_failure(monkeypatch, fault, works):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    connect(bulk=True)
    figures = step("measure", connections=[0, 1], seconds=600, budget=20_000_000, timeout=0.05)["gbps"]
    assert [gbps > 0 for gbps in figures] == [works, works]
