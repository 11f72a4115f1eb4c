"""Ranks without torch, which start at once: they pass bytes round a ring, and wait on a lock as Gloo's callers do.

Arguments: the nodes of the ranks, the first port, and a folder. Once the folder holds a file `fault`, rank 1 runs the
Python statement in it.
"""

import os
import queue
import signal  # noqa: F401 (for the faults)
import socket
import sys
import threading
import time
from pathlib import Path

nodes, port, folder = sys.argv[1].split(","), int(sys.argv[2]), Path(sys.argv[3])
rank = int(next(filter(None, map(os.environ.get, ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")))))
server, following = socket.create_server(("", port + rank)), (rank + 1) % len(nodes)
while (onward := socket.socket()).connect_ex((nodes[following], port + following)):
    time.sleep(0.05)
incoming, arrived = server.accept()[0], queue.Queue()


def receive():
    Path(f"/proc/self/task/{threading.get_native_id()}/comm").write_text("gloo_tcp_loop")
    while True:
        arrived.put(incoming.recv(1) or time.sleep(3600))


threading.Thread(target=receive, daemon=True).start()
(folder / f"ready.{port}.{rank}").touch()
while True:
    if rank == 1 and (folder / "fault").exists():
        (folder / "faulty").touch()
        exec(compile((folder / "fault").read_text(), "fault.py", "exec"))
    onward.send(b"x")
    arrived.get()
    time.sleep(0.02)
