"""The words of a failed login, the pace of logins through one server, and what a Slurm step asks for."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from preflight.causes import access
from preflight.model.observations import Loss
from preflight.transport.failures import LoginFailed, last_lines, launcher_failure, ssh_failure
from preflight.transport.pacing import SshServer
from preflight.transport.pipe import KEPT_ERROR_BYTES
from preflight.transport.slurm import gpus_by_node


def test_a_long_error_keeps_its_start_and_its_end_in_whole_words():
    chance = random.Random(1)
    for _ in range(100):
        words = [f"w{number}-{'x' * chance.randrange(20)}z" for number in range(chance.randrange(60, 150))]
        shown = launcher_failure(1, " ".join(words).encode()).detail.split(": ")[1].split()
        assert (shown[0], shown[-1]) == (words[0], words[-1])
        assert set(shown) - set(words) == {"[...]"}


def test_a_cut_leaves_no_part_of_a_password():
    output = b"http://ann:hunter2@proxy.test " + b"word " * 1000
    assert "hunter2" not in last_lines(output[8 : 8 + KEPT_ERROR_BYTES])


@pytest.mark.parametrize("max_startups", [1, 2, 3, 10])
def test_every_login_gets_through_a_server_that_drops_the_excess(max_startups):
    under_way = drops = 0

    async def login():
        nonlocal under_way, drops
        if under_way >= max_startups:
            drops += 1
            await asyncio.sleep(0)
            raise LoginFailed(Loss(access.SSHD_DROPS, "closed"))
        under_way += 1
        await asyncio.sleep(0.001)
        under_way -= 1
        return "in"

    async def everyone():
        server = SshServer(is_gateway=True)
        return await asyncio.gather(*(server.log_in(login) for _ in range(100)))

    assert asyncio.run(everyone()) == ["in"] * 100
    assert drops <= 20


def test_the_gpus_of_each_node_are_read_from_the_details_of_a_job():
    details = """
   NumNodes=4 NumCPUs=16
     Nodes=n[1-2],m7 CPU_IDs=0-3 Mem=0 GRES=gpu:a100:3(IDX:0,2-3),nic:1(IDX:0)
     Nodes=n3 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)
     Nodes=n4 CPU_IDs=0 Mem=0 GRES=
"""
    assert gpus_by_node(details) == {"n1": "gpu:a100:3", "n2": "gpu:a100:3", "m7": "gpu:a100:3", "n3": "gpu:1"}


@pytest.mark.parametrize(
    ("message", "drains"),
    [
        ("ssh: connect to host n2 port 22: No route to host", True),
        ("ssh: connect to host n2 port 22: Connection timed out", True),
        ("ssh: Could not resolve hostname n2: Name or service not known", False),
        ("ssh: connect to host n2 port 22: Network is unreachable", False),
        ("Unable to negotiate with 10.0.0.2 port 22: no matching key exchange method found.", False),
        ("kex_exchange_identification: Connection closed by remote host", False),
        ("me@n2: Permission denied (publickey).", False),
        ("Host key verification failed.", False),
    ],
)
def test_only_a_node_that_does_not_answer_is_drained(message, drains):
    assert ssh_failure(SimpleNamespace(gateway=None), 255, message.encode()).cause.drains == drains
