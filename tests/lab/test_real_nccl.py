"""preflight, its simulator and `explain`, held to real NCCL on stand-in GPUs."""

import pytest

from preflight.report.explanation import explain
from support.lab import Nic
from support.real_nccl import COMMON, NEWEST, OLD, clusters
from support.simulation import Port, Simulation, machines
from support.simulation.collective import Rank, failed_bootstrap

IFNAME = "NCCL_SOCKET_IFNAME"


@pytest.mark.parametrize("seed", [0, 13, 59])
@pytest.mark.usefixtures("nccl")
def test_preflight_fails_where_nccl_does_and_its_advice_works(lab, seed):
    """A sample of the clusters of the `agreement` benchmark, with one for each release."""
    result = clusters.compare(lab, seed)
    assert (result["judgement"], result["with_advice"] or "starts") == ("agrees", "starts"), result


def test_the_simulators_nccl_starts_where_the_real_one_does(lab, nccl):
    """The simulator judges only each rank's first interface. A dead one further down the list can hang real NCCL."""

    def others(kind, number):
        apart = kind("eth2", f"10.40.0.{number}/24", f"apart{number}")
        return [kind("docker0", "172.17.0.1/16", None), kind("eth1", f"10.30.0.{number}/24", "second"), apart]

    lab.cluster(2, after=lambda number: others(Nic, number)).start()
    simulated = Simulation(machines(2, lambda number: others(Port, number), nccl=22809)).machines
    seen = []
    for filters in (
        ["^lo,docker,eth2"] * 2,
        ["eth1,eth0"] * 2,
        ["eth0", "ib"],
        ["docker0"] * 2,
        ["eth2"] * 2,
        ["eth0", "eth1"],
    ):
        env = {machine.name: {IFNAME: own} for machine, own in zip(simulated, filters, strict=True)}
        starts = not failed_bootstrap([Rank(m, 0, env[m.name], {"backend": "nccl"}) for m in simulated])
        assert (nccl(COMMON).starts(lab, env, seconds=60 if starts else 1).result == "starts") == starts, filters
        seen.append(starts)
    assert seen == [True, True, False, False, False, True]


@pytest.mark.parametrize("version", [OLD, NEWEST])
def test_explain_reads_what_nccl_really_logs(lab, nccl, version, tmp_path):
    lab.cluster(2).start()

    def codes(name, env, setup=""):
        lab.sh(setup or "true", "n2")
        outcome = nccl(version).starts(lab, {"n1": {}, "n2": env}, seconds=60)
        (tmp_path / name).mkdir()
        for rank in outcome.ranks:
            (tmp_path / name / f"{rank.node}.log").write_text(rank.log)
        findings = explain([str(tmp_path / name)]).findings
        return outcome.result, [(finding.code, finding.nodes) for finding in findings if finding.severity == "fail"]

    assert codes("healthy", {}) == ("starts", [])
    assert codes("filter", {IFNAME: "absent"}) == ("fails", [("ifname.no-match", ["n2"])])
    assert codes("shm", {}, "mount -o remount,size=1m /dev/shm") == ("fails", [("shm.small", ["n2"])])
