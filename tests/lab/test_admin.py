"""An admin's loop on a real Slurm: a node checks itself, is drained, and comes back."""

import sys
from pathlib import Path

from support import ROOT, hardware
from support.lab import PREFLIGHT, Nic, wait_until
from support.slurm_lab import start_slurm


def test_a_port_that_never_had_a_cable_is_no_fault_and_one_that_lost_it_is(lab):
    lab.cluster(1, after=lambda _: [Nic("eth1", "10.30.0.1/16", "fast")]).start()
    lab.sh("ip link add spare type veth peer far; ip address add 10.40.0.1/16 dev spare; ip link set spare up", "n1")
    driver = hardware.lay(hardware.Box(gpus=2), lab.folder / "box", hardware.build_library(lab.folder))
    in_prolog = driver | {"CUDA_VISIBLE_DEVICES": "1", "SLURM_SCRIPT_CONTEXT": "prolog_slurmd"}
    in_prolog["PATH"] += f":{lab.env['PATH']}"
    outcome = lab.run([*PREFLIGHT, "node", "--gpus", "2", "--gpu-timeout", "30"], "n1", in_prolog)
    assert outcome.status == 0 and outcome.stdout.startswith("WARN: spare is down"), outcome
    lab.unplug("n1", "eth1")
    assert wait_until(lambda: "state UP" not in lab.sh("ip link show eth1", "n1"))
    outcome = lab.run([*PREFLIGHT, "run"], "n1", in_prolog)
    assert outcome.status == 1 and outcome.stdout.startswith("FAIL: eth1 is down"), outcome


def test_slurm_drains_a_faulty_node_and_the_printed_line_resumes_it(lab):
    lab.cluster(3).start()
    example = (ROOT / "examples/slurm_node_check.sh").read_text()
    paths = f"export SLURM_CONF={lab.folder}/slurm/slurm.conf PATH={Path(sys.executable).parent}"
    (script := lab.folder / "check.sh").write_text(example.replace("export PATH=/opt/preflight/bin", paths))
    script.chmod(0o755)
    # Slurm also runs the health check when slurmd starts.
    start_slurm(lab, more=f"Prolog={script}\nHealthCheckProgram={script}\nHealthCheckInterval=3600")

    def drained():
        return lab.sh("sinfo --noheader --Node --states=drain --format='%N %E'").strip()

    assert lab.sh("srun --nodes=3 echo ran").split() == ["ran"] * 3 and drained() == ""
    lab.sh("mount -o remount,ro /dev/shm", "n2")
    lab.sh("sbatch --nodelist=n2 --wrap true")
    assert wait_until(drained, 60).startswith("n2 preflight: /dev/shm is missing or not writable")
    lab.sh("scancel --user=root; mount -o remount,rw /dev/shm", "n2")

    lab.sh("mount -o remount,ro /dev/shm; kill $(cat slurm/n3.pid)", "n3")
    assert wait_until(lambda: ":6818" not in lab.sh("ss -Hltn", "n3"))
    lab.sh("slurmd -N n3 >/dev/null 2>&1", "n3")
    assert wait_until(lambda: "n3 preflight: /dev/shm" in drained(), 60)

    for node in lab.nodes:
        lab.shape(node, "eth0", "40mbit")
    only = ("--only", "n[2]", "--transfer-seconds", "0.3", "--format", "text")
    outcome = lab.preflight(*only, verb="sweep", hosts=",".join(lab.addresses.values()))
    lines = [line for line in outcome.stdout.splitlines() if "state=resume" in line]
    assert lines == ["  scontrol update nodename=n2 state=resume"], outcome
    lab.sh(lines[0])
    assert "n2" not in drained().split()
