"""How a process of `gate` finds its place, and what is read from a torchrun command line."""

import json
import shlex
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.errors import InputError
from preflight.gate.launchers import LAUNCHERS
from preflight.gate.messages import Process
from preflight.gate.place import find_place, with_master
from preflight.gate.roster import JoinedNode, absent_names
from preflight.launch.command import Command
from preflight.launch.subset import with_need
from preflight.launch.torchrun import Torchrun, interpreter_of
from preflight.options import Options

STEP = "SLURM_JOB_ID=7 SLURM_STEP_NODELIST=gpu[07-09,12],cpu1 SLURM_STEP_NUM_NODES=5 SLURM_NODEID=1"
SRUN = f"{STEP} SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=40 SLURM_NTASKS=80"
BATCH = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_NTASKS=4 SLURM_JOB_NODELIST=gpu[1-4]"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=16 OMPI_COMM_WORLD_NODE_RANK=1"
TRAINER = "PET_NNODES=4 PET_NODE_RANK=2 PET_MASTER_ADDR=job-node-0-0.job PET_MASTER_PORT=29501"
POOLS = {"workerpool0": ["a:2222"], "workerpool1": ["b:2222", "c:2222"], "workerpool3": ["evaluator:2222"]}
VERTEX = json.dumps({"cluster": POOLS, "task": {"type": "workerpool1", "index": 1}})


def locate(variables, command="", rank=None, count=None, **flags):
    environ = dict(word.split("=", 1) for word in shlex.split(variables))
    hostname, torchrun = environ.pop("HOSTNAME", "pod"), Torchrun.read(shlex.split(command), environ)
    place = find_place(environ, hostname, rank, count, torchrun)
    with_need(Options(), Command.read(shlex.split(command)), torchrun, place.count, place.source)
    options = with_master(torchrun.applied_to(Options(**flags)), environ, hostname, place)
    return place.rank, place.count, options.master_addr, options.port


ROWS = {
    "Open MPI": (f"{OPEN_MPI} MASTER_ADDR=a", (5, 16, "a", 29500)),
    "Open MPI on Azure ML": (f"{OPEN_MPI} AZ_BATCH_MASTER_NODE=10.0.0.4:6000", (5, 16, "10.0.0.4", 29500)),
    "MPICH": ("PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MASTER_ADDR=a", (3, 4, "a", 29500)),
    "srun": (SRUN, (9, 40, "gpu07", 29500)),
    "srun with PMI": (f"{SRUN} PMI_RANK=9 PMI_SIZE=40", (9, 40, "gpu07", 29500)),
    "srun with enroot's hook": (
        f"{SRUN} RANK=9 LOCAL_RANK=1 WORLD_SIZE=40 MASTER_ADDR=gpu07 MASTER_PORT=61007",
        (9, 40, "gpu07", 61007),
    ),
    "Azure ML": ("NODE_RANK=1 RANK=9 LOCAL_RANK=1 WORLD_SIZE=16 MASTER_ADDR=a MASTER_PORT=6105", (9, 16, "a", 6105)),
    "Kubeflow Trainer": (TRAINER, (2, 4, "job-node-0-0.job", 29501)),
    "PyTorchJob": (f"{TRAINER} RANK=2 WORLD_SIZE=32 MASTER_PORT=29501", (2, 4, "job-node-0-0.job", 29501)),
    "elastic PyTorchJob": (
        "HOSTNAME=job-worker-2 PET_NNODES=3:3 PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=job-worker-0:23456",
        (2, 3, "job-worker-0", 23456),
    ),
    "env://": ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1234", (1, 2, "a", 1234)),
    "NODE_RANK": ("NODE_RANK=1 NNODES=2 WORLD_SIZE=16 MASTER_ADDR=a", (1, 2, "a", 29500)),
    "LeaderWorkerSet": (
        "LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=vllm-0.vllm.default",
        (1, 2, "vllm-0.vllm.default", 29500),
    ),
    "Volcano": ("VC_TASK_INDEX=1 VC_NODE_HOSTS=j-node-0.j,j-node-1.j", (1, 2, "j-node-0.j", 29500)),
    "Volcano with two tasks": (
        "HOSTNAME=j-gpu-0 VC_TASK_INDEX=0 VC_GPU_HOSTS=j-gpu-0.j,j-gpu-1.j VC_MASTER_HOSTS=j-master-0.j",
        (1, 3, "j-master-0.j", 29500),
    ),
    "SkyPilot": (
        "SKYPILOT_NODE_RANK=1 SKYPILOT_NUM_NODES=2 SKYPILOT_NODE_IPS='10.0.0.9\n10.0.0.3'",
        (1, 2, "10.0.0.9", 29500),
    ),
    "SageMaker": ("""SM_CURRENT_HOST=algo-2 SM_HOSTS='["algo-1","algo-2"]'""", (1, 2, "algo-1", 7777)),
    "SageMaker's ModelTrainer": (
        "SM_CURRENT_HOST_RANK=2 SM_HOST_COUNT=3 SM_MASTER_ADDR=algo-1 SM_MASTER_PORT=7000",
        (2, 3, "algo-1", 7000),
    ),
    "Vertex AI": (f"CLUSTER_SPEC='{VERTEX}'", (2, 3, "a", 2222)),
    "indexed Job": ("HOSTNAME=job-2 JOB_COMPLETION_INDEX=2 NNODES=4", (2, 4, "job-0.pods.ml.svc", 29500)),
    "JobSet": ("HOSTNAME=set-w-0-1 JOB_COMPLETION_INDEX=1 WORLD_SIZE=2", (1, 2, "set-w-0-0.pods.ml.svc", 29500)),
    "mpirun under srun": (f"{SRUN} {OPEN_MPI} MASTER_ADDR=a", (5, 16, "a", 29500)),
    "mpirun on SageMaker": (f"""{OPEN_MPI} SM_CURRENT_HOST=b SM_HOSTS='["a","b"]'""", (5, 16, "a", 7777)),
    "a spawner under srun": (f"{SRUN} RANK=75 LOCAL_RANK=3 WORLD_SIZE=320", (75, 320, "gpu07", 29500)),
    "srun from a shell with a rank": (f"{SRUN} RANK=0 LOCAL_RANK=0 WORLD_SIZE=1", (9, 40, "gpu07", 29500)),
    "ranks set by a batch script": (f"{BATCH} RANK=2 WORLD_SIZE=3 MASTER_ADDR=a", (2, 3, "a", 29500)),
    "Trainer in a JobSet": (f"{TRAINER} JOB_COMPLETION_INDEX=0", (2, 4, "job-node-0-0.job", 29501)),
}


@pytest.mark.parametrize("name", ROWS)
def test_each_launcher_gives_the_place(name, monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda: "pod.pods.ml.svc")
    variables, expected = ROWS[name]
    assert locate(variables) == expected


def test_each_row_of_the_table_is_needed_by_a_case(monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda: "pod.pods.ml.svc")

    def outcomes():
        for variables, _ in ROWS.values():
            try:
                yield locate(variables)
            except InputError:
                yield None

    whole = list(outcomes())
    for launcher in LAUNCHERS:
        with monkeypatch.context() as patch:
            patch.setitem(LAUNCHERS, launcher, lambda environ, hostname: None)
            assert list(outcomes()) != whole, launcher


def test_flags_and_then_torchrun_outrank_the_launcher():
    assert locate(TRAINER, rank=0, count=2, master_addr="b", master_port=9) == (0, 2, "b", 9)
    assert locate(TRAINER, "torchrun --node_rank 3 --master-addr=c train.py --master-port 1") == (3, 4, "c", 29501)
    assert locate("", "torchrun --nnodes 2 --node-rank 1 --rdzv-backend c10d --rdzv-endpoint d x") == (1, 2, "d", 29400)
    assert locate(OPEN_MPI, count=2, master_addr="a") == (5, 16, "a", 29500)  # two nodes, with eight processes each
    assert locate("", "torchrun --standalone train.py") == (0, 1, None, 29500)


@pytest.mark.parametrize(
    ("variables", "command", "cause"),
    [
        ("", "", "no launcher's variables"),
        (BATCH, "", "srun --ntasks-per-node=1 preflight gate"),
        (OPEN_MPI, "", "give --master-addr"),
        (f"{SRUN} {OPEN_MPI}", "", "give --master-addr"),
        ("JOB_COMPLETION_INDEX=1", "", "give --nnodes"),
        ("PET_NODE_RANK=1 PET_NNODES=2:4", "", "give --nnodes"),
        ("RANK=4 WORLD_SIZE=4", "", "rank 4 is out of range"),
        ("RANK=-1 WORLD_SIZE=4", "", "rank -1 is out of range"),
        ("RANK=one WORLD_SIZE=4", "", "RANK: 'one' is not a whole number"),
        ("RANK=0 WORLD_SIZE=0", "", "a size of 0"),
        ("RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none", "", "put gate in front"),
        (f"{TRAINER} RANK=1", "", "PET_NODE_RANK is 2, but RANK is 1"),
        (f"{TRAINER} WORLD_SIZE=6", "", "PET_NNODES is 4, but WORLD_SIZE is 6"),
        (f"{TRAINER} MASTER_ADDR=other", "", "MASTER_ADDR is other, but PET_MASTER_ADDR"),
        (SRUN, "torchrun --nnodes=5 train.py", "number of nodes is 5, but srun has 40"),
        (TRAINER, "torchrun --standalone train.py", "number of nodes is 1, but Kubeflow has 4"),
        ("SM_CURRENT_HOST=a SM_HOSTS=a,b", "", "SM_HOSTS"),
        ("CLUSTER_SPEC=[]", "", "CLUSTER_SPEC"),
    ],
)
def test_bad_input_names_its_cause(variables, command, cause):
    with pytest.raises(InputError, match=cause):
        locate(variables, command)


NAMES = sorted({word.partition("=")[0] for variables, _ in ROWS.values() for word in shlex.split(variables)})
VALUES = st.sampled_from(["", "0", "1", "2", "-1", "1:2", ":", "[", "{}", "[1]", "null", "a:b", "\u00b2", VERTEX])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=12))
def test_any_variables_give_a_place_or_one_line(environ):
    environ.pop("HOSTNAME", None)
    try:
        rank, count, _, _ = locate(shlex.join(f"{name}={value}" for name, value in environ.items()))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 0 <= rank < count


@pytest.mark.parametrize(
    "arguments",
    [
        "--nnodes 2 --node_rank=1 --master_addr a --master-port 5 train.py --nnodes 9",
        "--nproc_per_node 8 -r 3 --no-python --nnode=2:4 --rdzv-endpoint a:1 --local_addr 10.0.0.2 job -t",
        "-m --rdzv-backend=c10d --rdzv_endpoint [fd00::1]:7 --rdzv-conf timeout=5,is_host=True pkg.train",
        "--tee 3 --rdzv-backend c10d --master-addr ignored --rdzv-endpoint a --rdzv-conf is_host=0 train.py",
    ],
)
def test_torchrun_is_read_as_torchrun_reads_it(arguments):
    from torch.distributed.elastic.rendezvous import RendezvousParameters, utils
    from torch.distributed.run import get_rdzv_endpoint, parse_args, parse_min_max_nnodes

    theirs, ours = parse_args(arguments.split()), Torchrun.read(["/venv/bin/torchrun", *arguments.split()], {})
    conf = RendezvousParameters("c10d", "", "", 1, 1, **utils._parse_rendezvous_config(theirs.rdzv_conf))
    assert (ours.master_addr, ours.master_port) == utils.parse_rendezvous_endpoint(get_rdzv_endpoint(theirs), 29400)
    assert (ours.backend or "static", ours.node_rank or 0) == (theirs.rdzv_backend, theirs.node_rank)
    assert (ours.local_addr, ours.is_host) == (theirs.local_addr, conf.get_as_bool("is_host"))
    counts = ours.nnodes or range(1, 2)
    assert (counts[0], counts[-1]) == parse_min_max_nnodes(theirs.nnodes)


def test_only_torchrun_is_read():
    assert Torchrun.read(["python", "-u", "-m", "torch.distributed.run", "--master-port=5", "x"], {}).master_port == 5
    assert Torchrun.read(["python", "train.py", "--master-port=5"], {}) == Torchrun()


def test_a_flag_may_not_contradict_torchrun():
    with pytest.raises(InputError, match="--master-port is 6, but torchrun is given 5"):
        locate(TRAINER, "torchrun --master-port=5 train.py", master_port=6)


def test_the_interpreter_follows_from_the_program(tmp_path):
    (tmp_path / "python").touch()
    assert interpreter_of(f"{tmp_path}/torchrun") == f"{tmp_path}/python"
    assert interpreter_of("/opt/bin/python3.11") == "/opt/bin/python3.11"
    assert interpreter_of(f"{tmp_path}/train.sh") is interpreter_of("torchrun") is None


@pytest.mark.parametrize(
    ("present", "count", "names"),
    [
        ([[0], [2]], 4, ["node-rank-1", "node-rank-3"]),
        ([[0, 1], [4, 5]], 6, ["node-rank-1"]),
        ([[0, 1], [3]], 6, ["rank-2", "node-rank-2"]),
        ([[0, 3], [1, 4]], 6, ["rank-2", "rank-5"]),
    ],
)
def test_what_did_not_join_is_named_by_index(present, count, names):
    assert list(absent_names(present, count).values()) == names


@pytest.mark.parametrize(("devices", "repeats"), [(["0,1"], False), (["0,1", "0,1"], True), (["0", "1"], False)])
def test_torchruns_may_share_a_node_only_with_gpus_of_their_own(devices, repeats):
    seen = [{"CUDA_VISIBLE_DEVICES": own} for own in devices]
    links = [SimpleNamespace(process=Process(0, 2, "n1", "1", runs_torchrun=True, visible_gpus=own)) for own in seen]
    assert JoinedNode("n1", links).repeats_torchrun is repeats
