"""Small jobs of Trainer, Lightning and JAX. The arguments name the framework and what goes wrong."""

import os
import sys

framework, fault = sys.argv[1:]


def trainer():
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=20000)
    rows = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 32
    options = {"use_cpu": True, "logging_steps": 2, "save_steps": 4, "ddp_backend": "gloo", "report_to": []}
    arguments = transformers.TrainingArguments("/mnt/run", **options)
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=rows).train()


def lightning():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    run = lightning.Trainer(strategy="ddp", devices=1, num_nodes=2, max_epochs=2, default_root_dir="/mnt")
    run.fit(Model(), torch.utils.data.DataLoader(torch.ones(16, 4)))


def jax():
    import jax
    from jax.experimental import multihost_utils

    rank = int(os.environ["SLURM_PROCID"])
    port = 7001 if fault == "port" and rank else 7000
    jax.distributed.initialize(f"n1:{port}", 2, 0 if fault == "rank" else rank, initialization_timeout=20)
    for step in range(6):
        if step == 3 and rank and fault == "shapes":
            jax.numpy.ones(3) @ jax.numpy.ones(4)
        print(f"[{step + 1}/6] mean {multihost_utils.process_allgather(jax.numpy.ones(1)).mean()}", flush=True)


globals()[framework]()
