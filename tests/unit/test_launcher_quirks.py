"""Where Slurm, torchrun and DeepSpeed do not do what their variables and options suggest."""

import os

import pytest

from preflight.agent import host
from preflight.deepspeed import read_env_file
from preflight.errors import InputError
from preflight.gate.place import find_place
from preflight.launch.torchrun import Torchrun
from preflight.options import Options

TASK = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_JOB_NODELIST": "gpu[1-4]"}


def torchrun(options, **environ):
    return Torchrun.read(["torchrun", *options.split(), "train.py"], environ)


@pytest.mark.parametrize("counts", ["0", "3:2", "0:4"])
def test_a_number_of_nodes_that_torchrun_refuses_is_refused(counts):
    with pytest.raises(InputError, match="neither a number above 0"):
        Torchrun.read(["torchrun", "--nnodes", counts, "a.py"], {})


def test_a_static_endpoint_without_a_port_is_refused():
    with pytest.raises(InputError, match="write a:29500"):
        torchrun("--rdzv-endpoint a", PET_RDZV_ENDPOINT="a:1").applied_to(Options())
    assert torchrun("--rdzv-endpoint a --rdzv-backend c10d").applied_to(Options()).port == 29400
    assert torchrun("", PET_RDZV_ENDPOINT="a").applied_to(Options()).port == 29500  # the job is given a whole one


@pytest.mark.parametrize(("backend", "rank"), [("c10d", 2), ("static", 0)])
def test_torchruns_node_rank_counts_only_with_the_static_backend(backend, rank):
    environ = TASK | {"SLURM_STEP_ID": "0", "SLURM_PROCID": "2"}
    assert find_place(environ, "gpu3", None, None, torchrun(f"--node_rank 0 --rdzv-backend {backend}")).rank == rank


@pytest.mark.parametrize(
    "shell", [{"SLURM_STEPMGR": "gpu1"}, {"SLURM_STEP_ID": "4294967290", "SLURM_STEP_NUM_TASKS": "1"}]
)
def test_the_shells_of_sbatch_and_salloc_are_no_tasks(shell):
    with pytest.raises(InputError, match="srun --ntasks-per-node=1 preflight gate"):
        find_place(TASK | shell, "gpu1", None, None, torchrun(""))


def test_deepspeeds_file_keeps_single_quotes_and_is_expanded_on_the_node(tmp_path, monkeypatch):
    (tmp_path / "env").write_text("A='eth0'\nB=\"eth0\"\nNCCL_X=/opt/x:$OWN:${UNSET}\n")
    file = read_env_file({"DS_ENV_FILE": str(tmp_path / "env")})
    assert file.variables == {"A": "'eth0'", "B": "eth0"}
    monkeypatch.setattr(os, "environ", {"OWN": "/lib"})
    assert host.facts({}, templates=list(file.templates.items()))["env"] == {"NCCL_X": "/opt/x:/lib:"}
