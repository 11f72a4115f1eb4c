"""A real Slurm inside a lab: munged and slurmctld on the login node, and a slurmd on each node."""

import shutil

from support.lab import SYSTEM_PATH, wait_until
from support.needs import unavailable

_PROGRAMS = ("munged", "slurmctld", "slurmd", "srun", "salloc", "sbatch", "sinfo", "squeue")
_CPUS = 4


def start_slurm(lab, gpus=0, more=""):
    """Start Slurm on a started `lab.cluster`. Each node gets `gpus` GPUs, which are device files and nothing more."""
    for program in _PROGRAMS:
        if not shutil.which(program, path=SYSTEM_PATH):
            unavailable(f"the Slurm tests need {program} (Debian: slurmctld slurmd slurm-client munge)")
    folder = lab.folder / "slurm"
    folder.mkdir()
    resources = f"CPUs={_CPUS}"
    if gpus:
        resources += f" Gres=gpu:{gpus}"
        lab.sh("\n".join(f"mknod {folder}/gpu{number} c 1 3" for number in range(gpus)))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{gpus - 1}]\n")
    nodes = "\n".join(f"NodeName={name} NodeAddr={address} {resources}" for name, address in lab.addresses.items())
    settings = f"""
        ClusterName=lab
        SlurmctldHost=login(10.20.255.254)
        SlurmUser=root
        AuthInfo=socket={folder}/munge.socket
        StateSaveLocation={folder}/state
        SlurmctldPidFile={folder}/controller.pid
        SlurmctldLogFile={folder}/controller.log
        SlurmdSpoolDir={folder}/spool-%n
        SlurmdPidFile={folder}/%n.pid
        SlurmdLogFile={folder}/%n.log
        SlurmdParameters=config_overrides
        SchedulerParameters=batch_sched_delay=0
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        GresTypes=gpu
        MailProg=/bin/true
        MessageTimeout=30
        ReturnToService=2
        {more}
        {nodes}
        PartitionName=all Nodes=ALL Default=YES
    """
    (folder / "slurm.conf").write_text("".join(line.strip() + "\n" for line in settings.splitlines()))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    lab.env["SLURM_CONF"] = str(folder / "slurm.conf")
    lab.sh(f"""
        cd {folder}
        head -c 128 /dev/urandom > munge.key && chmod 600 munge.key
        munged --force --key-file $PWD/munge.key --socket $PWD/munge.socket --pid-file $PWD/munge.pid \\
            --log-file $PWD/munge.log --seed-file $PWD/munge.seed >/dev/null 2>&1
        slurmctld >/dev/null 2>&1
    """)
    for node in lab.nodes:
        lab.sh(f"slurmd -N {node} >/dev/null 2>&1", node)

    def idle():
        return lab.run(["sinfo", "--noheader", "--Node", "--format=%T"]).stdout.split() == ["idle"] * len(lab.nodes)

    assert wait_until(idle, 60), "\n".join(log.read_text() for log in folder.glob("*.log"))
