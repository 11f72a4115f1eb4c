"""How many nodes a job needs, and what its launcher is told when it runs on fewer than it is given."""

import pytest

from preflight.errors import InputError
from preflight.launch.command import Command
from preflight.launch.log_files import LogFiles
from preflight.launch.subset import renumbered, with_master, with_need, with_node_count, with_node_rank
from preflight.launch.torchrun import Torchrun
from preflight.options import Options


def needed(text, need=None):
    words = text.split()
    options = with_need(Options(need=need), Command.read(words), Torchrun.read(words, {}), 5, "the host list")
    return options.need, options.most_nodes


@pytest.mark.parametrize(
    ("text", "need", "expected"),
    [
        ("torchrun a.py", None, (None, None)),
        ("torchrun --nnodes 3 a.py", None, (3, 3)),
        ("torchrun --nnodes=2:8 a.py", None, (2, 8)),
        ("torchrun --nnodes=2:8 a.py", 4, (4, None)),
        ("accelerate launch --num_machines 2 a.py", None, (2, 2)),
    ],
)
def test_the_launcher_implies_the_need(text, need, expected):
    assert needed(text, need) == expected


@pytest.mark.parametrize(
    ("text", "need", "words"),
    [
        ("python a.py", 6, "--need is 6, but the host list has only 5"),
        ("torchrun --nnodes 6 a.py", None, "is 6, but the host list has 5"),
        ("torchrun --nnodes 4 a.py", 3, "is 4, but --need is 3"),
        ("torchrun --standalone a.py", None, "is 1, but the host list has 5"),
    ],
)
def test_counts_that_cannot_be_met_are_refused(text, need, words):
    with pytest.raises(InputError, match=words):
        needed(text, need)


@pytest.mark.parametrize(("more", "count", "told"), [("", 3, "3"), ("", 4, "2:4"), ("--rdzv-backend c10d", 3, "2:4")])
def test_a_static_rendezvous_is_not_left_waiting_for_the_most_nodes(more, count, told):
    words = f"torchrun --nnodes 2:4 {more} a.py".split()
    assert with_node_count(Command.read(words), Torchrun.read(words, {}), Options(), count).words[2] == told


def test_only_the_launchers_own_options_get_the_new_place():
    command = Command.read(
        ["torchrun", "--node_rank", "3", "--rdzv-endpoint=n1:5", "a.py", "--node_rank", "3", "--master-addr", "n1"]
    )
    moved = with_master(with_node_rank(command, 1), {"MASTER_ADDR": "fd00::2", "MASTER_PORT": "6"})
    assert (
        " ".join(moved.words)
        == "torchrun --node_rank 1 --rdzv-endpoint=[fd00::2]:6 a.py --node_rank 3 --master-addr n1"
    )


def test_only_variables_that_are_set_are_renumbered():
    old = {"RANK": "3", "WORLD_SIZE": "32", "SLURM_NODELIST": "n[1-4]", "SLURM_TASKS_PER_NODE": "1(x4)", "HOME": "/"}
    new = {"RANK": "2", "WORLD_SIZE": "24", "SLURM_NODELIST": "n2,n3,n4", "SLURM_TASKS_PER_NODE": "1(x3)"}
    assert renumbered(old, 4, 2, 3, 2, ["n2", "n3", "n4"]) == new


def test_a_file_is_no_folder_for_logs(tmp_path):
    (tmp_path / "logs").touch()
    with pytest.raises(InputError, match="it is a file"):
        LogFiles(str(tmp_path / "logs"))
