"""Run real jobs in the lab, and save their whole logs in data/explain/lab, each named for its right code.

    python tests/record_job_logs.py [NAME...]

It needs root, Slurm and the frameworks in .cache/frameworks.
"""

import shutil
import sys
from pathlib import Path

from support import DATA, ROOT
from support.lab import Lab
from support.slurm_lab import start_slurm

LOGS = DATA / "explain" / "lab"
FRAMEWORKS = ROOT / ".cache" / "frameworks"
TORCHRUN = "python -m torch.distributed.run --nnodes 2 --node-rank $SLURM_PROCID --master-addr n1"
DDP, OTHER = f"{TORCHRUN} ddp.py", "python frameworks.py"
FULL, READ_ONLY = "mount -o remount,size=64k /mnt;", "mount -o remount,ro /mnt;"
AT_STEP_3 = "until grep -q 'update 3' job.log; do sleep 1; done;"
ALONE = "python -m torch.distributed.run --standalone --nproc-per-node 2"

# For each log: srun's options, the command of each node, and what the batch script does meanwhile.
JOBS = {
    "torchrun_shapes.job.error": ("-l", f"{DDP} shapes"),
    "torchrun_noisy.none": ("", f"{DDP} noisy"),
    "torchrun_killed.host.memory": ("", f"{DDP} kill"),
    "torchrun_restarted.none": ("-N1 -n1", f"{ALONE} --max-restarts 3 ddp.py once"),
    "torchrun_slow_rank.collective.timeout": ("-l", f"{DDP} slow"),
    "torchrun_cancelled.job.stopped": ("-l", f"{DDP} long", f"{AT_STEP_3} scancel $SLURM_JOB_ID"),
    "trainer_finishes.none": ("", f"{TORCHRUN} frameworks.py trainer none"),
    "trainer_disk_full.storage.full": ("", f"{FULL} {TORCHRUN} frameworks.py trainer none"),
    "lightning_ntasks.job.ranks": ("", f"unset SLURM_NTASKS_PER_NODE; {OTHER} lightning none"),
    "lightning_finishes.none": ("", f"{OTHER} lightning none"),
    "lightning_read_only.storage.unwritable": ("-K", f"{READ_ONLY} {OTHER} lightning none"),
    "jax_finishes.none": ("-l", f"{OTHER} jax none"),
    "jax_wrong_port.master.unreachable": ("-l", f"{OTHER} jax port"),
    "jax_rank_twice.job.ranks": ("", f"{OTHER} jax rank"),
    "jax_shapes.job.error": ("-K", f"{OTHER} jax shapes"),
    "torchrun_loader.job.error": ("-K", f"{DDP} loader"),
    "torchrun_loader_killed.host.memory": ("", f"{DDP} loader_killed"),
}


def record(name, options, command, meanwhile=""):
    with Lab() as lab:
        lab.cluster(2).start()
        start_slurm(lab)
        shutil.copytree(LOGS / "jobs", lab.folder, dirs_exist_ok=True)
        for node in lab.nodes:
            lab.sh("mount -t tmpfs scratch /mnt", node)
        script = f"#!/bin/bash\n({meanwhile or ':'}) &\nsrun {options} bash -c '{command}'\n"
        (lab.folder / "job.sh").write_text(script)
        path = f"{Path(sys.executable).parent}:{lab.env['PATH']}"
        env = {"PATH": path, "PYTHONPATH": str(FRAMEWORKS), "GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
        lab.run(
            ["sbatch", "--wait", "--no-requeue", "-N2", "--ntasks-per-node=1", "-t6", "-o", "job.log", "job.sh"],
            env=env,
        )
        lab.sh("for _ in $(seq 40); do squeue -h | grep -q . || break; sleep 1; done")
        text = (lab.folder / "job.log").read_bytes().decode(errors="surrogateescape")  # srun tears characters
    packages = "/opt/venv/lib/python3/site-packages"
    places = {FRAMEWORKS: packages, FRAMEWORKS.resolve(): packages, lab.folder: "/srv/job", sys.prefix: "/opt/venv"}
    places |= {Path(sys.modules["torch"].__file__).parents[1]: packages, sys.base_prefix + "/lib": "/usr/lib"}
    for real, shown in places.items():
        text = text.replace(str(real), shown)
    (LOGS / f"{name}.log").write_bytes(text.encode(errors="surrogateescape"))


if __name__ == "__main__":
    import torch  # noqa: F401 (for its path)

    for name, job in JOBS.items():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            record(name, *job)
            print(name, flush=True)
