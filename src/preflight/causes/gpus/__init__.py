"""GPUs and their driver."""

from preflight.causes.gpus import codes, driver, health, peers, unchecked, use

PARTS = (codes, driver, health, peers, use, unchecked)
