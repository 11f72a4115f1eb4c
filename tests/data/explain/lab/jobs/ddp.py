"""A small DDP job. Its argument names what goes wrong, on the last rank unless the fault says otherwise."""

import datetime
import logging
import os
import signal
import sys
import threading
import time
import traceback

import torch
import torch.distributed as dist
from tqdm import tqdm


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return {}["labels"]


def upload():
    raise ConnectionResetError(104, "Connection reset by peer")


def go_wrong():
    if fault == "shapes" or (fault == "once" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"):
        model(torch.ones(2, 3))
    elif fault == "loader":
        list(torch.utils.data.DataLoader(Shards(), num_workers=1, timeout=20))
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "slow":
        for _ in tqdm(range(80), desc="Tokenizing"):
            time.sleep(0.3)
    elif fault == "noisy":
        thread = threading.Thread(target=upload)
        thread.start()
        thread.join()
        try:
            os.stat("/mnt/shard_17.tar")
        except OSError:
            traceback.print_exc()
            logging.error("Failed to read a shard, going on without it")


fault = sys.argv[1]
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
is_last = dist.get_rank() == dist.get_world_size() - 1
group = dist.new_group(timeout=datetime.timedelta(seconds=12)) if fault == "slow" else None
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4), process_group=group)
for step in range(1000 if fault == "long" else 12):
    if step == 4 and is_last:
        go_wrong()
    model(torch.ones(2, 4)).sum().backward()
    time.sleep(1 if fault == "long" else 0.2)
    if dist.get_rank() == 0:
        print(f"update {step} | ppl {90 / (step + 1):.2f}", flush=True)
dist.destroy_process_group()
