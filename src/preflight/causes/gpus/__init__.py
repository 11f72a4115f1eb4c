"""GPUs and their driver."""

from preflight.causes.gpus import codes, driver, health, peers, use

PARTS = (codes, driver, health, peers, use)
