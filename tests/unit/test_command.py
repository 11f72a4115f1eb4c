"""What preflight reads in COMMAND, and what it adds for each launcher."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight import InputError
from preflight.launch.command import Command
from preflight.launch.launchers import NodePlace, variables_on, words_on
from preflight.launch.spread import refuse_misfits
from preflight.launch.torchrun import Torchrun
from preflight.model.accelerate import AccelerateFile
from preflight.options import Options

WORDS = shlex.split("python -m -c -- sh mpirun --mca -x : accelerate launch a.py {rank} docker ''")
MASTER = {"MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29501"}


def read(line):
    return Command.read(shlex.split(line))


def on_second_node(line, gpus=8, config=None):
    place = NodePlace(1, 2, "n2", gpus, accelerate=AccelerateFile(text=config))
    return shlex.join(words_on(read(line), place, MASTER, Options()))


@pytest.mark.parametrize(
    ("line", "script", "spreader"),
    [
        ("python -u -X dev train.py --init other.py", "train.py", None),
        ("python train.py --launcher mpirun", "train.py", None),
        ("python -m pkg.train conf.py", None, None),
        ("python -c pass train.py", None, None),
        ("bash -eo pipefail job", "job", None),
        ("bash -lc 'mpirun x' train.py", None, None),
        ("./train.sh a.py", "./train.sh", None),
        ("on_the_path.sh", None, None),
        ("cp a.py b.py", None, None),
        ("torchrun --nproc-per-node 8 --standalone train.py", "train.py", None),
        ("torchrun -m pkg.train conf.py", None, None),
        ("python -m torch.distributed.run --nnodes=2 train.py", "train.py", None),
        ("accelerate launch --config_file a.yaml --multi_gpu train.py", "train.py", None),
        ("accelerate env", None, None),
        ("torchrun --nproc-per-node 8 01_train.py conf.py", "01_train.py", None),
        ("taskset 0xff timeout 1.5h torchrun train", "train", None),
        ("torchrun --no-python hostname", None, None),
        ("torchrun --no-python ./job", "./job", None),
        ("./job", "./job", None),
        (".venv/bin/vllm serve", None, None),
        ("env A=1 timeout 1h uv run --python python3.11 train.py", "train.py", None),
        ("uv run --no-sync train.py", "train.py", None),
        ("env -C /src python train.py", None, None),
        ("docker run --rm image python /app/train.py", None, None),
        ("python part{rank}.py", "part{rank}.py", None),
        ("conda run -n deepspeed python train.py", "train.py", None),
        ("pip install deepspeed", None, None),
        ("uv pip install deepspeed", None, None),
        ("which mpirun", None, None),
        ("./mpirun_job.sh", "./mpirun_job.sh", None),
        ("/opt/bin/mpiexec.hydra -genv A b -n 2 python train.py", "train.py", "mpirun"),
        ("env A=1 mpirun --mca btl tcp --oversubscribe -np 2 ./a.out in.py", "./a.out", "mpirun"),
        ("apptainer exec --nv a.sif mpirun -np 2 python train.py", None, "mpirun"),
        ("srun -N2 --task-prolog a.sh -l torchrun train.py", "train.py", "srun"),
        ("srun --container-image=a python /app/train.py", None, "srun"),
        ("deepspeed -H hostfile train.py --deepspeed a.json", "train.py", "deepspeed"),
        ("python -m deepspeed.launcher.runner train.py", "train.py", "deepspeed"),
        ("deepspeed --no_ssh -H hostfile train.py", "train.py", None),
    ],
)
def test_the_script_and_a_launcher_that_starts_once_are_found(line, script, spreader):
    command = read(line)
    assert (command.script, command.spreader and command.spreader.kind) == (script, spreader)


@pytest.mark.parametrize(
    ("line", "others"),
    [
        ("bash run.sh configs/a.py 8 --out b.py --in=c.py", ["configs/a.py"]),
        ("./wrap.sh torchrun train.py", ["train.py"]),
        ("python -m cProfile train.py", ["train.py"]),
        ("cp a.py b.py", []),
        ("docker run image bash run.sh a.py", []),
    ],
)
def test_the_scripts_that_a_script_is_given_are_found(line, others):
    assert read(line).other_scripts == others


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(WORDS)))
def test_any_command_is_read_and_keeps_its_words_in_order(words):
    command = Command.read(words)
    command.applied_to(Options())
    result = iter(words_on(command, NodePlace(1, 2, "n2", 0), MASTER, Options()))
    assert all(word.replace("{rank}", "1") in result for word in words)


def test_only_whole_placeholders_are_filled_in():
    kept = """'{"a": 1}' '${rank}' 'x{rank}' '{rank}x' '{other}'"""
    assert on_second_node(f"x {{rank}} --n={{nnodes}} a=b={{master_addr}} {{master_port}} {{host}} {kept}") == (
        f"x 1 --n=2 a=b=10.0.0.1 29501 n2 {kept}"
    )
    torchrun = Torchrun.read(shlex.split("torchrun --node-rank {rank} --master-port={master_port} a.py"), {})
    assert (torchrun.node_rank, torchrun.fixed_port) == (None, False)


def test_accelerate_gets_what_it_lacks_and_keeps_what_it_has():
    assert on_second_node("accelerate launch --main-process-port=5 a.py --num_machines 7") == (
        "accelerate launch --num_machines 2 --machine_rank 1 --main_process_ip 10.0.0.1 --num_processes 16 "
        "--deepspeed_multinode_launcher standard --main-process-port=5 a.py --num_machines 7"
    )
    config = "num_machines: 1\nnum_processes: 4\nrdzv_backend: c10d"
    for options, total in (("", 8), ("--gpu_ids 0,1,2", 6), ("--cpu", 2)):
        assert f"--num_processes {total} " in on_second_node(f"accelerate launch {options} a.py", config=config)
    assert "--rdzv_backend static " in on_second_node("accelerate launch a.py", config=config)


def test_accelerate_is_told_to_use_the_cpu_only_where_nothing_else_is_there_or_chosen():
    assert "--cpu" in on_second_node("accelerate launch a.py", gpus=0)
    assert "--cpu" not in on_second_node("accelerate launch --multi_gpu a.py", gpus=0)


def test_the_master_that_accelerate_names_is_the_one_to_check():
    found = Torchrun.read(shlex.split("accelerate launch --main_process_ip n2 --machine_rank 0 a.py"), {})
    assert (found.applied_to(Options()).master_addr, found.fixed_addr) == ("n2", True)
    with pytest.raises(InputError, match="accelerate's --machine_rank would be the same"):
        found.refuse_one_rank()


def test_jax_gets_all_the_gpus_of_its_node_and_no_rank_beside_a_launcher_s():
    options, place = Options(framework=["jax"]), NodePlace(1, 2, "n2", 4)
    found = variables_on(read("python a.py"), place, MASTER, options, {})
    assert (found["JAX_COORDINATOR_ADDRESS"], found["JAX_LOCAL_DEVICE_IDS"]) == ("10.0.0.1:29501", "0,1,2,3")
    assert "OMPI_COMM_WORLD_RANK" not in variables_on(read("mpirun python a.py"), place, MASTER, options, {})


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("mpirun a {rank}", {}, "same on all"),
        ("srun accelerate launch a.py", {}, "leave out srun"),
        ("srun a", {"need": 2}, "--need"),
        ("srun a", {"restarts": 1}, "--restarts"),
    ],
)
def test_what_cannot_start_once_is_refused(line, options, cause):
    with pytest.raises(InputError, match=cause):
        refuse_misfits(read(line), Options(**options))


def test_settings_in_the_command_are_checked_and_replaced_by_the_verified_ones():
    command = read("env NCCL_DEBUG=INFO mpirun -x NCCL_ALGO=bad -genv GLOO_SOCKET_IFNAME ib9 a.py NCCL_X=1")
    given = {"NCCL_DEBUG": "INFO", "NCCL_ALGO": "bad", "GLOO_SOCKET_IFNAME": "ib9"}
    assert command.applied_to(Options()).env == given
    words = words_on(command, NodePlace(0, 2, "n1", 0), {"NCCL_DEBUG": "INFO", "GLOO_SOCKET_IFNAME": "eth0"}, Options())
    assert " ".join(words) == "env NCCL_DEBUG=INFO mpirun -x NCCL_ALGO= -genv GLOO_SOCKET_IFNAME eth0 a.py NCCL_X=1"


def test_a_launcher_in_shell_text_gets_a_note():
    assert "mpirun is inside shell text" in read("bash -c 'cd a && A=1 mpirun -np 2 a'").notes[0]
    assert not read("bash -c 'pip install deepspeed && python a.py'").notes


def test_a_launcher_that_is_given_no_hosts_gets_a_note():
    assert "first node alone" in read("deepspeed a.py --hostfile h").hosts_notes(has_scheduler=True)[0]
    assert read("mpirun -np 2 a").hosts_notes(has_scheduler=False)
    for line, has_scheduler in (("mpirun -np 2 a", True), ("mpiexec -f h a", False), ("deepspeed -H h a.py", False)):
        assert not read(line).hosts_notes(has_scheduler)
