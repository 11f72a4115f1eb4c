"""`explain` on flight recorder dumps."""

import json
import os
import pickle
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.errors import InputError
from preflight.explain.dumps import load
from preflight.explain.dumps.plain_pickle import load_plain
from preflight.report.explanation import explain

GROUPS = {"0": [0, 1, 2, 3], "left": [0, 1], "right": [2, 3], "odd": [1, 3]}


def entry(group, number, name="all_reduce", pending=True, size=8):
    return {
        "process_group": (group, ""),
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": number,
        "input_sizes": [[size]],
        "state": "scheduled",
        "retired": not pending,
        "is_p2p": " " in name,
    }


def dump(entries):
    return {
        "version": "2.10",
        "pg_config": {name: {"ranks": str(own)} for name, own in GROUPS.items()},
        "entries": entries,
    }


def save(folder, *by_rank, encode=lambda value: pickle.dumps(value, 2)):
    for rank, entries in enumerate(by_rank):
        if entries is not None:
            (folder / f"trace_{rank}").write_bytes(encode(dump(entries)))
    return [str(folder)]


def found(sources):
    return [(finding.code, finding.ranks) for finding in explain(sources).findings]


DONE = entry("0", 4, pending=False)
WAITS = [DONE, entry("0", 5)]
CASES = {
    "one never joined": ([WAITS, WAITS, [DONE], WAITS], ("hang.rank", [2])),
    "only what is pending was dumped": ([WAITS[1:], [], WAITS[1:], WAITS[1:]], ("hang.rank", [1])),
    "a chain through two groups": ([[entry("left", 3)], [entry("odd", 7)], [], []], ("hang.rank", [3])),
    "a GPU never finished": ([[entry("0", 5), entry("0", 6)], *[[entry("0", 6)]] * 3], ("hang.rank", [0])),
    "a receive with no send": ([[DONE], [entry("odd", 0, "recv 0<-1")], [DONE], [DONE]], ("hang.rank", [3])),
    "one left no dump": ([WAITS, WAITS, WAITS, None], ("hang.rank", [3])),
    "most were not collected": ([WAITS], ("hang.unexplained", [])),
    "Gloo's timeouts": ([[DONE], *[[DONE, entry("0", 5, pending=False)]] * 3], ("hang.rank", [0])),
    "another collective": ([WAITS, [entry("0", 5, "broadcast")], WAITS, WAITS], ("hang.mismatch", [1])),
    "another size": ([WAITS, WAITS, WAITS, [entry("0", 5, size=9)]], ("hang.mismatch", [3])),
    "another group": ([WAITS, WAITS, WAITS, [DONE, entry("right", 1)]], ("hang.mismatch", [3])),
    "all in one collective": ([WAITS] * 4, ("hang.unexplained", [])),
    "nothing wrong": ([[DONE]] * 4, None),
}


@pytest.mark.parametrize("encode", [pickle.dumps, lambda value: json.dumps(value).encode()], ids=["pickle", "json"])
@pytest.mark.parametrize("name", CASES)
def test_dumps_give_their_finding(tmp_path, name, encode):
    by_rank, expected = CASES[name]
    assert found(save(tmp_path, *by_rank, encode=encode)) == ([expected] if expected else [])


def test_dumps_beside_logs_and_other_files(tmp_path):
    (tmp_path / "model.pt").write_bytes(bytes(range(1, 9)) * 99)
    sources = save(tmp_path, WAITS, WAITS, [DONE], WAITS)
    assert found(sources) == [("hang.rank", [2])]
    (tmp_path / "job.log").write_text(
        "[rank0]:[E101 00:00:00.000 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: "
        "WorkNCCL(SeqNum=5, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600001 milliseconds "
        "before timing out.\n"
    )
    assert found(sources) == [("hang.rank", [2])]


def test_a_dump_that_is_cut_short_blames_nobody(tmp_path):
    sources = save(tmp_path, *[WAITS] * 4)
    (tmp_path / "trace_3").write_bytes((tmp_path / "trace_3").read_bytes()[:-30])
    assert found(sources) == [("hang.unexplained", [])]
    assert "trace_3 cannot be read" in " ".join(explain(sources).notes)


def test_bad_folders_are_refused(tmp_path, monkeypatch):
    sources = save(tmp_path, WAITS)
    monkeypatch.setattr(load, "MOST_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        explain(sources)
    (tmp_path / "older_0").write_bytes((tmp_path / "trace_0").read_bytes())
    with pytest.raises(InputError, match="both dumps of rank 0"):
        explain(sources)
    (tmp_path / "older_0").rename(tmp_path / "trace")
    with pytest.raises(InputError, match="must end in its rank"):
        explain(sources)


def test_a_class_is_never_loaded(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match="more than plain values"):
        explain(save(tmp_path, [MakesAFolder()]))
    assert not (tmp_path / "made").exists()


def test_depth_cycles_and_repetition_are_bounded():
    deep, wide, cycle = [], [0], []
    cycle.append(cycle)
    for _ in range(20):
        deep = [deep]
    for _ in range(5):
        wide = [wide] * 100
    for value, reason in ((deep, "nested"), (cycle, "nested"), (wide, "values")):
        with pytest.raises(ValueError, match=reason):
            load_plain(pickle.dumps(value))


SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.floats(allow_nan=False)
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=4) | st.dictionaries(st.text(max_size=3), v), max_leaves=10
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(VALUES, max_size=3), st.integers(2, 5), st.integers(0), st.integers(0, 255))
def test_plain_values_are_read_as_pickle_does_and_damage_is_a_value_error(value, protocol, at, byte):
    data = bytearray(pickle.dumps(value, protocol))
    assert load_plain(bytes(data)) == value
    data[at % len(data)] = byte
    with suppress(ValueError):
        load_plain(bytes(data))
