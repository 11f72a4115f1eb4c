"""The CPUs from which the agent allocates an RDMA port's buffers."""

import pytest

from preflight.agent.rdma_session import cpus_near


@pytest.mark.parametrize(
    ("mask", "near"), [("00000003,00000000", {32, 33}), ("00000000,00000100", {0, 32, 33}), (None, {0, 32, 33})]
)
def test_only_allowed_cpus_are_chosen_and_never_none(tmp_path, mask, near):
    folder = tmp_path / "sys/class/infiniband/mlx5_0/device"
    folder.mkdir(parents=True)
    if mask:
        (folder / "local_cpus").write_text(mask + "\n")
    assert cpus_near("mlx5_0", {0, 32, 33}, str(tmp_path)) == near
