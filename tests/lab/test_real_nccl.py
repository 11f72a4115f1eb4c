"""preflight against real NCCL on stand-in GPUs."""


def test_the_lab_tells_a_cluster_that_starts_from_one_that_does_not(lab, nccl):
    lab.cluster(2).start()
    assert nccl().starts(lab).result == "starts"
    outcome = nccl().starts(lab, {"n1": {}, "n2": {"NCCL_SOCKET_IFNAME": "absent"}})
    assert (outcome.result, outcome.warnings()) == ("fails", ["n2: Bootstrap : no socket interface found"])
