"""The job's frameworks, software and settings."""

from preflight.causes.job import frameworks, gate, settings, software

PARTS = (frameworks, software, settings, gate)
