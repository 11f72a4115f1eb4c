"""Folded names, and properties that hold for any input."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.errors import InputError
from preflight.hosts import brief, fold, load_hosts

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)

numbers = st.builds(str.zfill, st.integers(0, 12).map(str) | st.integers(97, 102).map(str), st.integers(1, 3))
host_names = st.one_of(
    st.builds(str.format, st.sampled_from(["n{}", "r{}n{}", "gpu{}-ib{}.example", "{}a", "head"]), numbers, numbers),
    st.builds("10.0.{}.{}".format, st.integers(0, 2), st.integers(0, 12)),
    st.builds("fd00::{}".format, st.integers(1, 9)),
)
name_sets = st.sets(host_names, min_size=1, max_size=40)
FRAGMENTS = [
    *"n1 0a,:@[]-=#^/*\n;$'\"%.\\\x1b\xe9",
    "slots=",
    "port=",
    "::",
    "ssh://",
    " ansible_host=",
    "[g]\n",
    "[1-3]",
]


def expand(text):
    return {host.name for host in load_hosts([text]).hosts}


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ("", ""),
        ("n1 n1", "n1"),
        ("head gpu07 gpu02 gpu01 gpu03 gpu04", "gpu[01-04,07],head"),
        ("n9 n10 n11", "n[9-11]"),
        ("n099 n100", "n[099-100]"),
        ("n1 n02", "n[1,02]"),
        ("a100-1-ib0 a100-2-ib0", "a100-[1-2]-ib0"),
        ("r1n1 r1n2 r2n1 r2n2", "r[1-2]n[1-2]"),
        ("10.0.0.1 10.0.0.2 10.0.1.1 10.0.1.2", "10.0.0.[1-2],10.0.1.[1-2]"),
        ("10.0.1.5 10.0.2.5", "10.0.1.5,10.0.2.5"),
        ("fd00::1 fd00::2 box:2201 box:2202", "box:2201,box:2202,fd00::1,fd00::2"),
    ],
)
def test_fold(names, folded):
    assert fold(names.split()) == folded


def test_a_large_cluster_folds_to_one_range():
    assert fold(f"r{rack:02}n{node}" for rack in range(64) for node in range(64)) == "r[00-63]n[0-63]"


def test_brief_cuts_inside_a_bracket():
    assert brief((f"n{number}" for number in range(1, 200, 2)), 24) == "n[1,3,5,7] and 96 more"


def test_brief_keeps_one_name_however_small_the_limit():
    assert brief(["alpha", "beta"], 1) == "alpha and 1 more"


@seeded
@given(name_sets)
def test_folded_names_expand_to_the_same_set(names):
    assert expand(fold(names)) == names


@seeded
@given(name_sets, st.integers(45, 90))
def test_brief_fits_and_accounts_for_every_name(names, limit):
    text = brief(names, limit)
    shown, _, rest = text.partition(" and ")
    assert len(text) <= limit
    assert expand(shown) <= names
    assert len(expand(shown)) + int(rest.removesuffix(" more") or 0) == len(names)


@seeded
@given(name_sets, name_sets)
def test_exclusion_is_set_difference(names, unwanted):
    left = load_hosts(["keeper", *sorted(names | unwanted)], [fold(unwanted) + ","]).hosts
    assert [host.name for host in left] == ["keeper", *sorted(names - unwanted)]


@settings(seeded, max_examples=1000)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join))
def test_any_text_gives_harmless_hosts_or_one_line(text):
    try:
        hosts = load_hosts([text]).hosts
    except InputError as error:
        assert str(error).isprintable()
        return
    assert len({host.name for host in hosts}) == len(hosts)
    for host in hosts:
        assert re.fullmatch(r"[\w:][\w.:%+-]*", host.target, re.ASCII)
        assert re.fullmatch(r"\w[\w.@+-]*", host.user or "none", re.ASCII)
