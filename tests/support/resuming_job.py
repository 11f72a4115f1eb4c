"""A real DDP job for torchrun that resumes from its checkpoint. It trains until a file named `enough` exists."""

import os
import time


def main():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer, step = torch.optim.SGD(model.parameters(), lr=0.01), 0
    if os.path.exists("checkpoint.pt"):
        step, weights = torch.load("checkpoint.pt")
        model.load_state_dict(weights)
    is_enough = torch.zeros(1)
    while not is_enough.item():
        step += 1
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        if dist.get_rank() == 0:
            torch.save((step, model.state_dict()), "checkpoint.tmp")
            os.replace("checkpoint.tmp", "checkpoint.pt")
            print(f"attempt {os.environ['PREFLIGHT_RESTART_COUNT']} step {step}")
        time.sleep(0.2)
        dist.all_reduce(is_enough.fill_(os.path.exists("enough")))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
