"""Each host's own interpreter, and the groups of an inventory."""

import pytest

from preflight import InputError
from preflight.hosts import load_hosts
from preflight.render.hostfile import render_good_hosts
from support.sample_reports import healthy

INVENTORY = """
[login_nodes]
door1
[slurm-master]
ctl1
gpu1
[rack1]
gpu[1:2]
[rack2]
gpu3
[slurm-node:children]
rack1
[nfs-clients]
gpu3
[gpu_cluster:children]
login_nodes
slurm-node
"""


@pytest.fixture
def load(tmp_path):
    def read(text, **options):
        (tmp_path / "hosts").write_text(text)
        return load_hosts(tmp_path / "hosts", **options)

    return read


def names(listed):
    return " ".join(host.name for host in listed.hosts)


@pytest.mark.parametrize(
    "text",
    [
        "n1 slots=8 python=/opt/a/bin/python\nn2 python = ~/b/bin/python3.11 # old\nn3\n",
        'n1 python="/opt/a/bin/python"\r\nn2 Python=~/b/bin/python3.11\r\nn3\r\n',
        "n1 python=/opt/a/bin/python\nn2 python=~/b/bin/python3.11\nn3\nn1\n",
        "host,python\nn1,/opt/a/bin/python\nn2,~/b/bin/python3.11\nn3,3.11\n",
        "- {host: n1, python: /opt/a/bin/python}\n- {host: n2, python: ~/b/bin/python3.11}\n- n3\n",
        "[a]\nn1\nn2 ansible_python_interpreter=~/b/bin/python3.11\nn3 ansible_python_interpreter=auto_silent\n"
        "[all:vars]\nansible_python_interpreter=/opt/a/bin/python\n",
        "all:\n  vars: {ansible_python_interpreter: '{{ ansible_playbook_python }}'}\n  hosts:\n"
        "    n1: {ansible_python_interpreter: /opt/a/bin/python}\n"
        "    n2: {ansible_python_interpreter: ~/b/bin/python3.11}\n    n3:\n",
    ],
)
def test_every_format_gives_a_host_its_python(load, text):
    assert [host.python for host in load(text).hosts] == ["/opt/a/bin/python", "~/b/bin/python3.11", None]


def test_a_typed_list_with_a_python_is_not_taken_for_a_path():
    assert [host.python for host in load_hosts("n1 python=/a/python, n2").hosts] == ["/a/python", None]


def test_the_option_outranks_an_inventory_s_python_but_not_a_host_file_s(load):
    assert load("n1 ansible_python_interpreter=/usr/bin/python3", has_python=True).hosts[0].python is None
    assert load("n1 python=/a/python", has_python=True).hosts[0].python == "/a/python"


@pytest.mark.parametrize("value", ["", "-x", "/a/$(id)", "/a;b", "/opt/env/"])
def test_a_python_that_is_no_path_is_refused(load, value):
    with pytest.raises(InputError, match="not the path of an interpreter"):
        load(f"n0\nn1 python={value}\n")


def test_good_hosts_keep_their_python(load):
    report = healthy()
    hosts = load("".join(f"{node.name} python=/{node.name}/python\n" for node in report.nodes)).hosts
    assert load(render_good_hosts(report, hosts)).hosts == hosts


def test_login_and_management_hosts_are_left_out_unless_they_compute(load):
    listed = load(INVENTORY)
    assert names(listed) == "gpu1 gpu2 gpu3"
    assert "ctl1" in listed.notes[0] and "door1" in listed.notes[0] and "--group all" in listed.notes[0]
    assert names(load(INVENTORY, exclude=["door1"])) == "gpu1 gpu2 gpu3"
    assert names(load("[login]\ndoor[1:2]\n")) == "door1 door2"


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["slurm-node"], "gpu1 gpu2"),
        (["rack2", "login_nodes"], "door1 gpu3"),
        (["rack2,rack1"], "gpu1 gpu2 gpu3"),
        (["all"], "door1 ctl1 gpu1 gpu2 gpu3"),
    ],
)
def test_groups_are_picked_with_their_children(load, groups, expected):
    assert names(load(INVENTORY, groups=groups)) == expected


def test_an_inventory_that_excludes_names_all_its_hosts(load, tmp_path):
    load(INVENTORY)
    assert names(load_hosts("door1,gpu1,n9", [str(tmp_path / "hosts")])) == "n9"


@pytest.mark.parametrize(("text", "cause"), [(INVENTORY, "no hosts in 'gpus'.*rack"), ("n1\n", "not an Ansible")])
def test_a_group_that_is_not_there_is_refused(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text, groups=["gpus"])
