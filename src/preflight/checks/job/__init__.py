"""Faults of the job's software, settings and frameworks."""
