"""Files, pipes, allocations and exclusions, and the message for each kind of bad input."""

import io
import os
import sys

import pytest

from preflight.errors import InputError
from preflight.hosts import load_hosts
from preflight.hosts.ranges import HostPattern


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names(*arguments, **options):
    return [host.name for host in load_hosts(*arguments, **options).hosts]


def refusal(*arguments, **options):
    with pytest.raises(InputError) as caught:
        load_hosts(*arguments, **options)
    assert str(caught.value).isprintable()
    return str(caught.value)


def test_a_sequence_holds_entries_and_never_file_names(tmp_path):
    (tmp_path / "n1").write_text("other")
    assert names(["n1", "ann@n[2-3] slots=8"]) == ["n1", "n2", "n3"]
    assert names("n1") == ["other"]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("n1\r\nn2\r\n".encode("utf-16"))))
    assert names("-") == ["n1", "n2"]
    assert "only once" in refusal("-", ["-"])


def test_process_substitution():
    reader, writer = os.pipe()
    os.write(writer, b"n[1-2]\n")
    os.close(writer)
    try:
        assert names(f"/dev/fd/{reader}") == ["n1", "n2"]
    finally:
        os.close(reader)


@pytest.mark.parametrize("path", ["nodes.txt", "prod.INI", "a.hosts", "conf/nodes", "hostfile", "~/no-nodes-here"])
def test_a_missing_file_is_never_a_host_name(path):
    assert refusal(path) == refusal("n1", [path]) == f"{path}: no such file"


def test_a_directory(tmp_path):
    (tmp_path / "gpu1").mkdir()
    assert refusal("gpu1") == "gpu1: is a directory, not a host file; for a host of that name, write 'gpu1,'"
    assert names("gpu1,") == ["gpu1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"# none yet\n", "names no hosts"),
        (b"[gpu]\n", "names no hosts"),
        (b"\x7fELF\x02\x01\x01\0\0\0\0\0", "is a binary file, not a list of hosts"),
        (b"PK\x03\x04\x14\0", "is a workbook or an archive; export the sheet as CSV"),
    ],
)
def test_a_file_with_no_hosts(tmp_path, content, cause):
    (tmp_path / "f.txt").write_bytes(content)
    assert refusal("f.txt") == f"f.txt: {cause}"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("n1:22", "write 'n1 port=22' for an SSH port, or 'n1 slots=22' for a slot count"),
        ("n1 2222", "write 'n1 port=2222' for an SSH port, or 'n1 slots=2222' for a slot count"),
        ("n1 192.0.2.1", "write '192.0.2.1 n1' for one host, or 'n1,192.0.2.1' for two"),
        ("n1 slots=8 spare", "write ', spare' for another host, or '# spare' for a comment"),
        ("n1,n2 port=9", "write 'n1 port=9, n2 port=9' for each, or 'n2 port=9' on a line of its own"),
        ("n01,02", "write 'n02' for another host, or 'n01 slots=02' for a slot count"),
        ("n1 port=0", "port '0' is not a number from 1 to 65535"),
        ("n1 port=65536", "port '65536'"),
        ("[n1]:ssh", "port 'ssh'"),
        ("n1:x", "needs a number of slots"),
        ("n1 slots=-1", "slot count '-1'"),
        ("n1:8 slots=4", "both slots=8 and slots=4"),
        ("n1 slot=8", "unknown setting 'slot'"),
        ("slots=8", "has no host before it"),
        ("-oBatchMode=no", "starts with '-'"),
        ("-l@n1", "user '-l' starts with '-'"),
        ("n1 user=a$b", "user 'a$b' cannot hold '$'"),
        ("n1;true", "cannot hold ';'"),
        ("n[1-2]`true`", "cannot hold '`'"),
        ("n1\x1b", r"cannot hold '\x1b'"),
        ("fe80::1%$x", "not an IPv6 address"),
        ("gpu\u20131", "U+2013, not ASCII"),
        ("ann:secret@n1", "a password does not belong"),
        ("ann@", "a host name is empty"),
        ("192.0.2.010", "not an IP address"),
        ("192.0.2.[255-256]", "'192.0.2.256' is not an IP address"),
        ("[1-2]", "is a number"),
        ("n" * 254, "longer than 253"),
        ("n[3-1]", "runs backwards"),
        ("n[1-3/0]", "step of 0"),
        ("n[]", "is not a range"),
        ("n[1-3", "do not pair up"),
        ("@compute", "nodeset -e"),
        ("+n2", "Open MPI allocation"),
        ("/* n1", "never closed"),
        ("host,user,port", "heading of a table"),
        ("n1 ansible_host=-x", "starts with '-'"),
        ("n1 ansible_user='a b'", "cannot hold ' '"),
        ("n1 ansible_port=x", "port 'x'"),
        ("n1 ansible_host='{{ ip }}'", "is a template"),
        ("n1 ansible_user='ann", "quote is not closed"),
        ("n1 n2 ansible_user=ann", "word 2 is not key=value"),
        pytest.param(f"n1 ansible_user='{'a' * 70_000}'", "longer than 65,536", id="long-quote"),
        ("[gpu:var]", "unknown section type"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, cause):
    (tmp_path / "f.txt").write_text(f"# nodes\n\n{line}\n", encoding="utf-8")
    message = refusal("f.txt")
    assert message.startswith("f.txt, line 3: ")
    assert cause in message


def test_a_bare_number_in_a_list_is_ambiguous():
    assert refusal("n1,2").startswith("--hosts: 'n1,2' is ambiguous: write 'n2' for another host")


@pytest.mark.parametrize(
    "text", ["n[0-65536]", "a[1-40000],b[1-40000]", "r[1-999]n[1-999]", "n[1-999999999999999999]", "[a]\nn[0:65536]"]
)
def test_too_many_hosts_are_refused_before_any_expansion(text, monkeypatch):
    monkeypatch.setattr(HostPattern, "expand", lambda self: pytest.fail("expanded"))
    assert "more than 65,536 hosts" in refusal(text)


def test_the_largest_list_loads_and_repeats_do_not_count():
    assert len(names("n[1-65536],n[1-65536]")) == 65_536


def test_a_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "f.txt").open("wb") as file:
        file.truncate(16 * 2**20 + 1)
    assert "larger than 16 MiB" in refusal("f.txt")


@pytest.mark.parametrize(
    ("environ", "scheduler"),
    [
        ({"SLURM_JOB_NODELIST": "n[2,1]", "PBS_NODEFILE": "missing"}, "slurm"),
        ({"SLURM_NODELIST": "n2,n1"}, "slurm"),
        ({"SLURM_JOB_NODELIST": "", "PBS_NODEFILE": "per-slot"}, "pbs"),
        ({"LSB_MCPU_HOSTS": "n2 22 n1 22 "}, "lsf"),
        ({"LSB_HOSTS": "n2 n2 n1 n1"}, "lsf"),
        ({"LSB_DJOB_HOSTFILE": "per-slot"}, "lsf"),
    ],
)
def test_the_allocation_is_the_default(tmp_path, environ, scheduler):
    (tmp_path / "per-slot").write_text("n2\nn2\nn1\nn1\n")
    listed = load_hosts(None, environ=environ)
    assert [(host.name, host.slots) for host in listed.hosts] == [("n2", None), ("n1", None)]
    assert (listed.scheduler, listed.notes) == (scheduler, [])
    assert load_hosts("n9", environ=environ).scheduler is None


def test_a_likely_launch_node_gets_a_note():
    (note,) = load_hosts(None, environ={"LSB_MCPU_HOSTS": "batch1 1 n1 8 n2 8"}).notes
    assert note.endswith("--exclude batch1")


@pytest.mark.parametrize(
    ("environ", "start"),
    [
        ({}, "no hosts: give --hosts"),
        ({"PBS_NODEFILE": "gone"}, "PBS_NODEFILE: gone: no such file"),
        ({"SLURM_JOB_NODELIST": "n[1"}, "SLURM_JOB_NODELIST: the brackets"),
        ({"LSB_MCPU_HOSTS": "n1 8 n2"}, "LSB_MCPU_HOSTS: names and slot counts"),
    ],
)
def test_a_missing_or_broken_allocation(environ, start):
    assert refusal(None, environ=environ).startswith(start)


def test_exclusions_are_lists_or_files(tmp_path):
    (tmp_path / "bad.txt").write_text("# drained\nann@n5:8\nm[1-3]\n")
    listed = load_hosts("n[1-6]", ["n[1-2]", "bad.txt", "n2"])
    assert [host.name for host in listed.hosts] == ["n3", "n4", "n6"]
    assert listed.notes == ["bad.txt: no host matches m[1-3]"]


@pytest.mark.parametrize("excluded", ["gpu9", "gpu01,gpu9", "drained"])
def test_a_mistyped_exclusion_is_refused(excluded):
    assert refusal("gpu[01-04]", [excluded]).startswith("--exclude: no host matches")


@pytest.mark.parametrize("name", ["gpu3", "GPU03", "gpu-03", "gpu03.example.test"])
def test_another_spelling_of_a_host_is_refused_in_a_file_too(tmp_path, name):
    (tmp_path / "bad.txt").write_text(f"{name}\n")
    assert "the host list has gpu03" in refusal("gpu[01-04]", ["bad.txt"])


def test_an_empty_exclusion_excludes_nothing(tmp_path):
    (tmp_path / "bad.txt").touch()
    listed = load_hosts("n1", ["", "bad.txt"])
    assert len(listed.hosts) == 1
    assert listed.notes == ["bad.txt: names no hosts, so it excludes none"]


@pytest.mark.parametrize(
    ("excluded", "left"),
    [
        ("box:2201", "box:2202 n1"),
        ("box", "n1"),
        ("192.0.2.1", "box:2201 box:2202"),
    ],
)
def test_exclusion_by_port_or_address(excluded, left):
    assert names(["[box]:2201", "[box]:2202", "192.0.2.1 n1"], [excluded]) == left.split()


def test_excluding_everything():
    assert refusal("n[1-2]", ["n1", "n2"]) == "every host is excluded: n[1-2]"
