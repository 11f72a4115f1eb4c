"""Turn the logs of a job into candidate causes. docs/explain.md describes the steps."""

from preflight.explain.candidate import Candidate, LogReading
from preflight.explain.pipeline import causes_in, read_logs, read_text

__all__ = ["Candidate", "LogReading", "causes_in", "read_logs", "read_text"]
