"""A real DDP job on Gloo that does what the file `mode` in its folder says. Rank 1 is the one that goes wrong."""

import os
import sys
import time
from pathlib import Path

HEALTHY = ("steps", "slow steps", "tiny collectives", "checkpoint", "loading", "computing")


def start(lab, python=sys.executable):
    """Start one rank on each node of a lab, and return the job's folder."""
    (folder := lab.folder / "job").mkdir()
    (folder / "mode").write_text("steps")
    for rank, node in enumerate(lab.nodes):
        env = {"RANK": rank, "WORLD_SIZE": len(lab.nodes), "MASTER_ADDR": "n1", "MASTER_PORT": 29500}
        words = " ".join(f"{name}={value}" for name, value in env.items())
        lab.sh(
            f"{words} GLOO_SOCKET_IFNAME=eth0 OMP_NUM_THREADS=1 {python} {__file__} {folder} >{node}.log 2>&1 &", node
        )
    return folder


def steer(folder, mode):
    """Return once the job is in this mode."""
    from support.lab import wait_until

    (folder / "next").write_text(mode)
    (folder / "next").replace(folder / "mode")
    now = folder / "now"
    assert wait_until(lambda: now.exists() and now.read_text() == mode, 220), (folder.parent / "n1.log").read_text()


def _hold(mode, rank, folder):
    """Keep the ranks off the network for as long as the mode lasts."""
    with open(folder / f"data.{rank}", "w+b", buffering=0) as file:
        file.write(bytes(1 << 20))
        while (folder / "mode").read_text() == mode:
            if mode == "computing":
                sum(range(3_000_000))
                continue
            if mode == "checkpoint":
                os.pwrite(file.fileno(), bytes(1 << 20), 0)
            elif mode == "loading":
                os.pread(file.fileno(), 1 << 20, 0)
            time.sleep(0.1)  # where it sleeps


def main(folder):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, model = dist.get_rank(), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    while True:
        modes = [(folder / "mode").read_text()]
        dist.broadcast_object_list(modes)
        mode = modes[0]
        if rank == 0:
            (folder / "now").write_text(mode)
            with open(folder / "steps", "a") as steps:
                print(time.time(), file=steps)
        if mode in ("loading", "computing") or (mode, rank) in (("checkpoint", 0), ("asleep", 1)):
            _hold(mode, rank, folder)
        if mode == "mismatch":
            work = dist.barrier(async_op=True) if rank == 1 else dist.all_reduce(torch.ones(4), async_op=True)
            (folder / f"dump_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
            work.wait()
        if mode != "tiny collectives":
            model(torch.ones(8, 64)).sum().backward()
        time.sleep({"slow steps": 12, "tiny collectives": 1}.get(mode, 0.1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
