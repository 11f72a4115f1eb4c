"""The process that holds torch must leave CUDA usable in the ranks that it forks."""

import subprocess
import sys

from preflight.agent import collective

# A CPU build cannot show this. CUDA builds from 1.13 to 2.14 behave so, even with no GPU.
CUDA_BUILD = """
import os, sys, types

forked_too_late = []

def bar_later_forks(answer):
    def call():
        assert not forked_too_late, "Cannot re-initialize CUDA in forked subprocess"
        os.register_at_fork(after_in_child=lambda: forked_too_late.append(True))
        return answer
    return call

part = types.SimpleNamespace
_C = part(_cuda_getArchFlags=bar_later_forks("sm_80 sm_90"))
cuda = part(is_available=bar_later_forks(True), device_count=bar_later_forks(8), nccl=part(version=lambda: (2, 21, 5)))
distributed = part(is_available=lambda: True, is_gloo_available=lambda: True, is_nccl_available=lambda: True)
sys.modules["torch.distributed"] = distributed
"""


def test_describing_torch_leaves_cuda_usable_in_every_fork(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(CUDA_BUILD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    described = collective.load_torch(60)
    try:
        counts = [collective.run([{"count_gpus": True}], 60, related=False)[0] for _ in range(2)]
    finally:
        collective._spawner.end()
    assert described == {"backends": ["gloo", "nccl"], "architectures": ["sm_80", "sm_90"], "nccl_version": [2, 21, 5]}
    assert [(count["error"], count.get("gpus")) for count in counts] == [("", 8)] * 2


# NCCL prints these only under the subsystem DIAG, and much else after them.
TALKATIVE_RANK = """
import os
from preflight.agent import ranks, spawner

def perform(task, tell):
    ranks.take_on_environment(task)
    if "DIAG" in os.environ["NCCL_DEBUG_SUBSYS"].split(","):
        print("n2:7:7 [0] NCCL INFO P2P read mismatch srcRank=0 dstRank=1 expected=0x01 got=0x00")
    print("n2:7 NCCL DIAG [INFO] p2p: only 1/2 GPU-to-GPU peer accesses passed verification")
    print("n2:7:7 [0] NCCL INFO P2P Chunksize set to 131072\\n" * 200)
    return {"status": "ok"}

spawner._worker = __import__("__main__")
child = spawner._Child({"unset": [], "env": {}, "rank": 0, "world_size": 1, "store": ["n1", 1]}, [])
(result,) = spawner._watch([child], spawner.Channel(*os.pipe()), 60, related=False)
child.end()
print(*result["log"], sep="\\n")
"""


def test_a_rank_that_passes_keeps_the_lines_that_show_corrupt_peer_data():
    kept = subprocess.check_output([sys.executable, "-c", TALKATIVE_RANK], text=True).splitlines()
    assert len(kept) == 2 and "P2P read mismatch" in kept[0] and "NCCL DIAG" in kept[1]
