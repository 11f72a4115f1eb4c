"""One rank of a job's first step, on a node of the lab. It shares no code with the agent, whose verdicts it judges.

It reads the unique id from its input, says which step it begins, and leaves when its input ends.
"""

import ctypes
import os
import queue
import sys
import threading
import time

MARK = "rank.py:"
FLOAT32, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def say(text):
    os.write(1, f"{MARK} {text}\n".encode())


def main(rank, world, device, every_pair):
    lines = queue.Queue()

    def listen():
        for line in sys.stdin:
            lines.put(line)
        os._exit(0)

    def call(function, *arguments):
        if status := getattr(nccl, function)(*arguments):
            say(f"{function} returned {status}")
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    nccl, gpu, libc = ctypes.CDLL("libnccl.so.2"), ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
    libc.setlinebuf(ctypes.c_void_p.in_dll(libc, "stdout"))  # NCCL logs there
    gpu.cuInit(0)
    gpu.cudaSetDevice(device)
    comm, data, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t
    gpu.cudaMalloc(ctypes.byref(data), size(64 << 20))
    say("step id")
    if rank == 0:
        call("ncclGetUniqueId", ctypes.byref(made := UniqueId()))
        say(f"unique {bytes(made).hex()}")
    unique_id = UniqueId.from_buffer_copy(bytes.fromhex(lines.get()))
    say("step init")
    call("ncclCommInitRank", ctypes.byref(comm), world, unique_id, rank)
    say("step all_gather")
    call("ncclAllGather", data, data, size(2), FLOAT32, comm, None)
    say("step broadcast")
    call("ncclBroadcast", data, data, size(8 << 10), FLOAT32, 0, comm, None)
    say("step all_reduce")
    for count in (8 << 10, 16 << 20):
        call("ncclAllReduce", data, data, size(count), FLOAT32, SUM, comm, None)
    if every_pair:
        say("step send_recv")
        call("ncclGroupStart")
        for peer in range(world):
            call("ncclSend", data, size(1 << 18), FLOAT32, peer, comm, None)
            call("ncclRecv", data, size(1 << 18), FLOAT32, peer, comm, None)
        call("ncclGroupEnd")
    say("step transfer")
    while gpu.cuStreamQuery(None):
        time.sleep(0.005)
    call("ncclCommGetAsyncError", comm, ctypes.byref(error := ctypes.c_int()))
    if error:
        say(f"the proxy failed with {error.value}")
        os._exit(1)
    say("step done")
    threading.Event().wait()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
