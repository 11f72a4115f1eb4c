"""Options from PREFLIGHT_ variables and preflight.toml, and variables that --env takes from the shell."""

import os
from pathlib import Path

import pytest

from preflight import cli
from preflight.cli import checks


class Read(BaseException):
    """Ends a command once it has read its input, before it connects to anything."""


@pytest.fixture
def main(tmp_path, monkeypatch, capfd):
    """Gives the command's inputs, or the line with which it refuses them."""
    monkeypatch.chdir(tmp_path)

    def stop(inputs, present):
        raise Read(inputs)

    monkeypatch.setattr(checks._Inputs, "check", stop)

    def run(line, toml=None, **env):
        if toml is not None:
            Path("preflight.toml").write_bytes(toml.encode())
        monkeypatch.setattr("os.environ", {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), **env})
        monkeypatch.setattr("sys.argv", ["preflight", *line.split()])
        try:
            status = cli.main()
        except Read as read:
            return read.args[0]
        stderr = capfd.readouterr().err
        assert status == 2
        return stderr

    return run


def names(inputs):
    return [host.name for host in inputs.hosts.hosts]


def test_what_is_typed_outranks_a_variable_which_outranks_the_file(main):
    toml = '\ufeffhosts = ["n1", "n2"]\r\nmaster_port = 1\r\ngpus = 1\r\nfanout = 1\r\nstreams = 2\r\n'
    inputs = main("run --fanout 3", toml, PREFLIGHT_GPUS="2", PREFLIGHT_FANOUT="2", PREFLIGHT_RESTART_COUNT="4")
    options = inputs.options
    assert (names(inputs), options.master_port, options.gpus, options.fanout) == (["n1", "n2"], 1, 2, 3)
    assert options.restarts == 0
    assert inputs.hosts.notes == [
        "Set by preflight.toml: --hosts, --master-port.",
        "Set by PREFLIGHT_ variables: --gpus.",
    ]
    assert main("sweep").options.streams == 2


@pytest.mark.parametrize(
    ("text", "is_on"), [("false", False), ("0", False), ("No", False), ("true", True), ("1", True)]
)
def test_only_a_true_value_turns_a_switch_on(main, text, is_on):
    assert main("run --hosts n1", PREFLIGHT_ACCEPT_NEW_HOST_KEYS=text).options.accept_new_host_keys is is_on
    assert main("run --hosts n1", f'use-busy-gpus = "{text}"').options.use_busy_gpus is is_on


def test_variables_and_exclusions_add_up(main):
    toml = 'hosts = "n[1-4]"\nexclude = "n1"\nframework = "ray"\n[env]\nA = 1\nB = "x y"\n'
    inputs = main("run --exclude n2 --env A=2 --framework vllm", toml, PREFLIGHT_EXCLUDE="n3", PREFLIGHT_ENV="C=3 D=4")
    assert (names(inputs), list(inputs.options.framework)) == (["n4"], ["vllm"])
    assert inputs.options.env == {"A": "2", "B": "x y", "C": "3", "D": "4"}


def test_the_file_can_pick_a_group(main):
    Path("inventory.ini").write_text("[a]\nn1\n[b]\nn2\n")
    assert names(main("run", 'hosts = "inventory.ini"\ngroup = "b"')) == ["n2"]
    assert names(main("run --group a")) == ["n1"]


def test_a_format_or_a_group_that_is_meant_for_another_run_is_passed_over(main):
    assert names(main("env --hosts n1", 'format = "json"\ngroup = "gpu"\nhosts = "inventory.ini"')) == ["n1"]


@pytest.mark.parametrize(
    ("toml", "env", "cause"),
    [
        ("host = 'n1'", {}, "preflight.toml: no option is called 'host'; did you mean hosts?"),
        ("[run]\ngpus = 1", {}, "no option is called 'run'"),
        ("hosts = n1", {}, "not valid TOML"),
        ("gpus = true", {}, "preflight.toml: gpus takes"),
        ("gpus = 1.5", {}, "preflight.toml: gpus: '1.5'"),
        ("strict = 'maybe'", {}, "preflight.toml: strict"),
        ("", {"PREFLIGHT_NEED": "many"}, "PREFLIGHT_NEED: 'many'"),
        ("", {"PREFLIGHT_FORMAT": "yaml"}, "PREFLIGHT_FORMAT"),
        ("need = 2", {}, "has only 1 (--need is set by preflight.toml)"),
        ("", {"PREFLIGHT_IGNORE": "nope"}, "(--ignore is set by PREFLIGHT_ variables)"),
        ("good-hosts = 'preflight.toml'", {}, "it is an input"),
        ("env = ['*']", {}, "not of the form"),
        ("env = ['WANDB_MODE']", {}, "WANDB_MODE is not set"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(main, toml, env, cause):
    stderr = main("run --hosts n1", toml, **env)
    assert cause in stderr and stderr.count("\n") == 1
    assert Path("preflight.toml").read_text() == toml


def test_a_file_that_others_control_is_not_read(main, monkeypatch, capfd):
    assert main("run --hosts n1", "gpus = 2").options.gpus == 2
    Path("preflight.toml").chmod(0o666)
    assert main("run --hosts n1").options.gpus is None and "any user can write" in capfd.readouterr().err
    Path("preflight.toml").chmod(0o644)
    monkeypatch.setattr("os.geteuid", lambda: os.stat("preflight.toml").st_uid + 1)
    assert main("run --hosts n1").options.gpus is None and "another user" in capfd.readouterr().err


def test_env_takes_variables_of_the_shell_by_name_or_prefix(main):
    shell = {"HF_HOME": "/hf", "HF_TOKEN": "a=b", "HFX": "no", "EMPTY": ""}
    found = main("run --hosts n1 --env HF_* --env EMPTY --env NONE_* --env HF_HOME=/other", **shell).options.env
    assert found == {"HF_HOME": "/other", "HF_TOKEN": "a=b", "EMPTY": ""}
