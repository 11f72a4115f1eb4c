"""Which processes belong to one job."""

import pytest

from preflight.gate.identity import JobIdentity, identity_of
from preflight.gate.launchers import job_ids

STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "4"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4", "PMIX_NAMESPACE": "prterun-n1-5@1"}
ONE_TASK = STEP | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}


def job(environ, given_id=None, port=29500):
    return identity_of(job_ids(environ, "n1", 4), given_id, port)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {}),
        (STEP, STEP | {"SLURM_PROCID": "2"}),
        (ONE_TASK, ONE_TASK | {"SLURM_STEP_ID": "1"}),  # a loop with an srun for each node
        (MPIRUN | {"SLURM_JOB_ID": "7"}, MPIRUN),  # mpirun reached the other node over SSH
        ({"JOB_ID": "1"}, {"JOB_ID": "2"}),
    ],
)
def test_the_processes_of_one_job_join_and_agree_on_the_spare_ports(one, other):
    assert job(one).matches(job(other)) and job(other).matches(job(one))
    assert job(one).spare_ports == job(other).spare_ports


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (STEP, STEP | {"SLURM_JOB_ID": "8"}),
        (STEP, STEP | {"SLURM_STEP_ID": "1"}),
        (STEP, {}),
        (STEP, {"PBS_JOBID": "7"}),
        (MPIRUN, MPIRUN | {"PMIX_NAMESPACE": "prterun-n1-6@1"}),
        ({"SGE_ROOT": "/sge", "JOB_ID": "1"}, {"SGE_ROOT": "/sge", "JOB_ID": "2"}),
        ({"TRAINING_JOB_NAME": "a"}, {"TRAINING_JOB_NAME": "b"}),
    ],
)
def test_other_jobs_do_not_join_unless_they_are_given_one_id(one, other):
    assert not job(one).matches(job(other)) and not job(other).matches(job(one))
    assert job(one, "both").matches(job(other, "both"))


def test_two_jobs_get_different_spare_ports():
    assert set(job(STEP).spare_ports).isdisjoint(job(STEP | {"SLURM_JOB_ID": "8"}).spare_ports)


def test_jobs_with_other_master_ports_do_not_meet_on_a_spare_port():
    assert not job({}).matches(job({}, port=29501))


@pytest.mark.parametrize(
    ("user", "uid", "joins"), [("ada", 1001, True), ("bob", 1000, False), ("", 1000, True), ("", 1001, False)]
)
def test_users_are_compared_by_name_and_without_one_by_uid(user, uid, joins):
    assert JobIdentity("ada", 1000, {}, 29500).matches(JobIdentity(user, uid, {}, 29500)) == joins
