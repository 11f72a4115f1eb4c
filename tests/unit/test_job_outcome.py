"""What a job's exit status shows where its output shows nothing."""

import pytest

from preflight.checks.job.outcome import outcome_faults
from preflight.model.launch import JobOutcome, NodeFailure


@pytest.mark.parametrize(("status", "code"), [(3, "job.error"), (137, "host.memory"), (143, "job.stopped")])
def test_a_silent_end_by_a_signal_is_not_the_programs_own_error(status, code):
    (fault,) = outcome_faults(JobOutcome([NodeFailure("n2", "exited", status)], "n2: step 1\n"), {})
    assert (fault.code.name, list(fault.nodes), fault.excludes) == (code, ["n2"], False)
