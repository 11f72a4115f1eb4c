"""The job's frameworks, software and settings."""

from preflight.causes.job import frameworks, settings, software

PARTS = (frameworks, software, settings)
