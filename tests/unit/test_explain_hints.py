"""Lines that are no error, and that explain a failure which names no cause."""

from support.job_logs import CHATTER, SYSTEM_ERROR, causes, only, uses, warn

SMALL_DEV_SHM = "WARNING: The object store is using /tmp because /dev/shm has only 67108864 bytes available."
NO_COMMAND = "job.sh: line 7: module: command not found"
SLURM_NOTICE = "srun: error: gpu1: task 0: Exited with exit code 1"


def test_a_small_dev_shm_explains_only_a_system_error():
    assert only(SMALL_DEV_SHM, SYSTEM_ERROR).code == "shm.small"
    assert only(SMALL_DEV_SHM, "RuntimeError: NCCL error: unhandled cuda error").code == "log.inconclusive"
    assert only(SMALL_DEV_SHM.replace("67108864", "8000000000"), SYSTEM_ERROR).code == "log.inconclusive"


def test_a_missing_command_explains_only_a_job_that_ends_there():
    assert only(NO_COMMAND, SLURM_NOTICE).code == "job.missing"
    assert only(NO_COMMAND, *CHATTER, SLURM_NOTICE).code == "log.inconclusive"
    assert only(NO_COMMAND, SYSTEM_ERROR).code == "log.inconclusive"


def test_dockers_bridge_explains_only_a_job_on_several_nodes():
    in_docker = uses("gpu1", "eth0:172.17.0.2")
    assert causes(*in_docker, *uses("gpu2", "eno1:10.2.0.2"), SYSTEM_ERROR) == [("link.nat", ["gpu1"])]
    assert only(*in_docker, SYSTEM_ERROR).code == "log.inconclusive"


def test_a_missing_efa_is_no_cause_where_nccl_took_another_network():
    no_nic = warn("gpu1", "NET/OFI OFI fi_getinfo() call failed: No data available")
    assert only(no_nic, SYSTEM_ERROR).code == "rdma.unused"
    assert only(no_nic, *uses("gpu1", "eno1:10.2.0.1"), SYSTEM_ERROR).code == "log.inconclusive"
