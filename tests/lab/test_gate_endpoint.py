"""`preflight gate` where torchrun's c10d endpoint is not on the node of rank 0."""

from support.gates import Gates


def test_the_nodes_meet_at_rank_0_and_the_job_keeps_its_endpoint(lab):
    lab.cluster(3).start()
    gates = Gates(lab, "--", "sh", "-c", "echo $PET_RDZV_ENDPOINT")
    outcomes = gates.start_all(PET_RDZV_BACKEND="c10d", PET_RDZV_ENDPOINT="n2:23456").finish()
    assert {(outcome.status, outcome.stdout.splitlines()[-1]) for outcome in outcomes.values()} == {(0, "n2:23456")}
    assert gates.alarms == []
