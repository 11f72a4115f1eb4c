"""The job's frameworks, software and settings."""

from preflight.causes.job import frameworks, gate, script, settings, software

PARTS = (frameworks, script, software, settings, gate)
