"""The agent's reading of what a node's CPUs and links are doing."""

import pytest

from preflight.agent import counters


def lay(root, worked, idle, sent):
    port = root / "sys/class/infiniband/mlx5_0/ports/1/counters"
    for folder in (port, root / "proc/net"):
        folder.mkdir(parents=True, exist_ok=True)
    (root / "proc/stat").write_text(f"cpu  {worked} 0 0 {idle} 0 0 0 0 0 0\n" + "cpu0 0\n" * 8 + "intr 1\n")
    rows = [f"{name:>6}:{sent} 0 0 0 0 0 0 0 {sent} 0 0 0 0 0 0 0" for name in ("lo", "eth0")]
    (root / "proc/net/dev").write_text("\n".join(["Inter-|", " face |", *rows]))
    (port / "port_xmit_data").write_text(str(sent))


def test_rates_follow_from_two_readings(tmp_path, monkeypatch):
    lay(tmp_path, 1000, 1000, 0)
    monkeypatch.setattr(counters.time, "sleep", lambda _: lay(tmp_path, 1060, 1020, 10**9))
    found = counters.activity(["eth0"], ["mlx5_0:1"], str(tmp_path))
    assert (found["cores"], found["busy_cores"], list(found["gbps"])) == (8, 6, ["eth0", "mlx5_0:1"])
    assert found["gbps"]["mlx5_0:1"] == pytest.approx(2 * found["gbps"]["eth0"])


def test_the_real_kernel_answers():
    assert list(counters.activity(["lo"], [])["gbps"]) == ["lo"]
