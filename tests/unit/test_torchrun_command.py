"""Which commands are torchrun, and what follows from its options."""

import shlex

import pytest

from preflight.launch.slurm_step import step_variables
from preflight.launch.torchrun import Torchrun
from preflight.model.launch import Readiness
from preflight.options import Options


def read(command):
    return Torchrun.read(shlex.split(command), {})


@pytest.mark.parametrize(
    "start",
    ["", "env A=1", "uv run --frozen", "conda run -n env --no-capture-output", "./in_env.sh", "python3 -u", "nice --"],
)
def test_torchrun_is_found_behind_a_wrapper(start):
    torchrun = read(f"{start} torchrun --nproc_per_node=4 train.py")
    assert torchrun.in_command and torchrun.applied_to(Options()).nproc_per_node == 4 and not torchrun.notes


@pytest.mark.parametrize("start", ["python train.py --launcher", "python -m train", "./train.sh --launcher", "./t.py"])
def test_the_arguments_of_another_program_are_not_torchruns(start):
    assert read(f"{start} torchrun --nnodes 8") == Torchrun()


def test_a_torchrun_in_shell_text_gets_a_note():
    assert "not read" in read("bash -c 'cd src && torchrun --master-addr bad train.py'").notes[0]


@pytest.mark.parametrize(
    ("nodes", "spelt"), [("n1 n2 n3", "n[1-3]"), ("n3 n1 n2", "n3,n[1-2]"), ("n2 n3 n1", "n2,n3,n1")]
)
def test_slurms_node_list_is_in_the_order_of_the_ranks(nodes, spelt):
    variables = step_variables([Readiness(True, True, "", str(step), node) for step, node in enumerate(nodes.split())])
    assert {(own["SLURM_STEP_NODELIST"], own["SLURM_STEP_ID"]) for own in variables} == {(spelt, "0")}
