"""Real Gloo ranks on lab nodes, with faults planted in torch."""

from support.patched_torch import patched


def test_each_collective_has_its_result_checked(lab):
    spoilt = {"n1": "broadcast", "n2": "all_gather", "n3": "reduce_scatter_tensor", "n4": "all_to_all_single"}
    flags = patched(
        lab,
        f"""
        if name := {spoilt}.get(node):
            @wrap(dist, name)
            def spoil(call, output, *_):
                call()
                output[-1] += 1
        """,
    )
    findings = lab.cluster(4).start().preflight(*flags, backend="gloo").report["findings"]
    assert {finding["code"] for finding in findings} == {"collective.wrong-result"}
    evidence = [line for finding in findings for line in finding["all_evidence"] or finding["evidence"]]
    for node, name in {"n1": "broadcast", "n2": "all_gather", "n3": "reduce_scatter", "n4": "all_to_all"}.items():
        assert any(line.startswith(f"{node}: ") and name in line for line in evidence), evidence


def test_a_variable_that_makes_one_node_hang_is_found_while_another_node_is_slow(lab):
    flags = patched(
        lab,
        """
        @wrap(dist, "all_gather")
        def misbehave(call, *_):
            time.sleep(9999 if os.environ.get("NCCL_PROTO") == "Simple" else 2 if node == "n1" else 0)
            call()
        """,
    )
    prefix = ["--remote-prefix", '[ "$(uname -n)" != n2 ] || export NCCL_PROTO=Simple;']
    outcome = lab.cluster(3).start().preflight(*flags, *prefix, "--collective-timeout", "8", backend="gloo")
    assert outcome.alarms == [("settings.suspect", "n2")]
    assert outcome.report["findings"][0]["summary"].startswith("all_gather hangs because of NCCL_PROTO")
    advice = outcome.report["recommendation"]
    assert (advice["unset"], advice["exclude"], advice["verified_by"]) == (["NCCL_PROTO"], [], "gloo")


def test_a_start_that_outlasts_the_short_deadline_is_waited_for(lab):
    flags = patched(
        lab,
        """
        @wrap(dist, "all_reduce")
        def misbehave(call, *_):
            time.sleep({"n1": 0, "n2": 10, "n3": 9999}[node])
            call()
        """,
    )
    outcome = lab.cluster(3).start().preflight(*flags, "--collective-timeout", "14", backend="gloo")
    assert outcome.alarms == [("collective.timeout", "n3")]
    assert outcome.report["recommendation"]["verified_by"] == "gloo"


def test_a_sweep_finds_a_slow_product_a_wrong_product_and_a_sum_that_is_wrong_only_when_large(lab):
    flags = patched(
        lab,
        """
        @wrap(torch, "matmul")
        def miscompute(call, *_):
            time.sleep(0.005 if node == "n1" else 0)
            result = call()
            result[77, 3] += node == "n2"
            return result

        @wrap(dist, "all_reduce")
        def missum(call, tensor):
            tensor[-1] += node == "n3" and len(tensor) > 100_000
            call()
        """,
    )
    good = lab.folder / "good.txt"
    options = ["--transfer-seconds", "0.1", "--good-hosts", good]
    outcome = lab.cluster(5).start().preflight(*flags, *options, verb="sweep", backend="gloo")
    alarms = [alarm for alarm in outcome.alarms if not alarm[0].startswith("link.")]  # brief transfers are noisy
    assert alarms == [("gpu.wrong-result", "n2"), ("collective.wrong-result", "n3"), ("gpu.slow", "n1")]
    assert not {"n2", "n3"} & set(good.read_text().split())
