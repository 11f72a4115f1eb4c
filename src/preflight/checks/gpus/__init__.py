"""Faults of the GPUs, their driver and the build of torch."""
