"""The command line where nothing connects to a node: bad input, help, the version and shell completion."""

import subprocess
import sys
from pathlib import Path

import pytest

import preflight
from preflight import cli
from support.lab import PREFLIGHT

# Should a guard let its input through, this fails at once and connects to nothing.
NOWHERE = ["--launcher", "false {host}"]


def call(*arguments, cwd=None, **env):
    command = [*PREFLIGHT, *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=cwd, env=env)


@pytest.fixture
def main(tmp_path, monkeypatch, capfd):
    """Runs a command in this process, in a folder with a few host files."""
    for name, text in {"nodes.txt": "n1\nn2\n", "empty.txt": "# none\n", "dash.txt": "-oProxyCommand=x\n"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {"PATH": "/usr/bin:/bin"})

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["preflight", *arguments])
        return cli.main(), *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--hosts"),
        ("nodes.txt", "after --hosts"),
        ("--hosts missing.txt", "missing.txt"),
        ("--hosts empty.txt", "empty.txt"),
        ("--hosts dash.txt", "dash.txt"),
        ("--hosts n[1-99999]", "65,536"),
        ("--hosts nodes.txt --exclude n[1-2]", "every host is excluded"),
        ("--hosts nodes.txt --master-port 70000", "70000"),
        ("--hosts nodes.txt --master-port http", "http"),
        ("--hosts nodes.txt --master-addr n1:29500", "--master-port"),
        ("--hosts nodes.txt --env NCCL_DEBUG", "NAME=VALUE"),
        ("--hosts nodes.txt --env a;b=1", "a;b"),
        ("--hosts nodes.txt --backend mpi", "mpi"),
        ("--hosts nodes.txt --collective-timeout nan", "--collective-timeout"),
        ("--hosts nodes.txt --fanout 0", "--fanout"),
        ("--hosts nodes.txt --identity nokey", "nokey"),
        ("--hosts nodes.txt --launcher true", "{host}"),
        ("--hosts nodes.txt --init-file /x --rendezvous c10d", "two ways"),
        ("--hosts nodes.txt --output report.pdf", "report.pdf"),
        ("--hosts nodes.txt --output nodes.txt", "nodes.txt"),
        ("--hosts nodes.txt --colour", "--colour"),
    ],
)
@pytest.mark.parametrize("verb", ["run", "sweep", "env"])
def test_bad_input_gets_one_line_that_names_the_cause(main, verb, flags, cause):
    status, stdout, stderr = main(verb, *NOWHERE, *flags.split())
    assert (status, stdout) == (2, "false\n" if verb == "env" else "")
    assert stderr.count("\n") == 1
    assert cause in stderr
    assert Path("nodes.txt").read_text() == "n1\nn2\n"


@pytest.mark.parametrize(("typed", "printed"), [([], ""), (["--format=shell"], "false\n")])
def test_false_stays_out_of_a_dotenv_file_whose_format_was_not_typed(main, typed, printed):
    Path("preflight.toml").write_text('format = "dotenv"')
    assert main("env", *NOWHERE, "--hosts", "empty.txt", *typed)[:2] == (2, printed)


def test_a_bug_gives_status_3_and_no_traceback(main, monkeypatch):
    monkeypatch.setattr("preflight.survey.session.build_report", lambda *_: 1 / 0)
    status, stdout, stderr = main("run", "--hosts", "nodes.txt", *NOWHERE)
    assert (status, stdout, stderr.count("\n")) == (3, "", 1)
    assert "ZeroDivisionError" in stderr


@pytest.mark.parametrize(
    "options",
    [{"master_port": "x"}, {"colour": True}, {"forwarded": {}}, {"env": {"A": 1}}, {"env": ["A=1"]}, {"fanout": 1.5}],
)
def test_the_api_raises_input_error(options):
    with pytest.raises(preflight.InputError):
        preflight.run(["n1"], launcher=NOWHERE[1], **options)


def test_version():
    done = call("--version")
    assert (done.returncode, done.stdout.split()[-1]) == (0, preflight.__version__)


def test_help_loads_none_of_the_slow_libraries():
    program = "import sys; from preflight.cli import main; sys.argv[1:] = ['run', '-h']; main(); print(*sys.modules)"
    *shown, loaded = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert any("--hosts" in line for line in shown)
    assert {"paramiko", "rich", "jinja2", "asyncio", "torch"}.isdisjoint(loaded.split())


def test_bash_completes_commands_flags_and_choices():
    script = """
        eval "$(_PREFLIGHT_COMPLETE=bash_source preflight)"
        try() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
            _preflight_completion preflight
            echo $COMPREPLY
        }
        try preflight sw; try preflight run --master-p; try preflight run --backend g
    """
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    words = subprocess.check_output(["bash", "-c", script], text=True, env={"PATH": path}).split()
    assert words == ["sweep", "--master-port", "gloo"]


@pytest.mark.parametrize("verb", ["run", "sweep", "env"])
def test_help_has_headings_and_starts_with_the_few_options_that_most_people_need(main, verb):
    status, stdout, _ = main(verb, "--help")
    first = stdout.partition("\nOptions:\n")[2].partition("\n\n")[0]
    assert status == 0
    assert "--hosts" in first
    assert first.count("\n  --") < 9
    assert "--probe-timeout" in stdout.partition("\nTimeouts:\n")[2]
    assert max(map(len, stdout.splitlines())) <= 80
