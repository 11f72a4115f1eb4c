"""No report holds a secret, from the login node's environment or from a node's."""

SECRET = "s3cr3t-value"  # every secret below starts with it


def test_no_format_shows_a_secret(lab):
    lab.cluster(4)
    lab.nodes["n1"].sshd = f"SetEnv HF_TOKEN={SECRET}-1 NCCL_PLUGIN_TOKEN={SECRET}-2 UNMARKED={SECRET}-3"
    lab.nodes["n3"].sshd = f"ForceCommand set -x; export WANDB_API_KEY={SECRET}-4; exit 1"
    lab.nodes["n4"].sshd = f"ForceCommand echo 'registry refused {SECRET}-5' >&2; exit 1"
    lab.start()
    (lab.folder / "n2/home/.nccl.conf").write_text(f"NCCL_NET_PASSWORD={SECRET}-6\nOTHER={SECRET}-7\n")
    (lab.folder / "torch").mkdir()
    (lab.folder / "torch/__init__.py").write_text("import os\nraise ImportError('denied: ' + os.environ['JOB_TOKEN'])")
    saved = [f"report.{ending}" for ending in ("txt", "html", "prom")]
    outcome = lab.preflight(
        *("--env", f"JOB_TOKEN={SECRET}-8", "--remote-prefix", f"PYTHONPATH={lab.folder}"),
        *(word for name in saved for word in ("--output", name)),
        env={"REGISTRY_PASSWORD": f"{SECRET}-5", "FI_AUTH_KEY": f"{SECRET}-9"},
        backend="gloo",
    )
    shown = outcome.stdout + outcome.stderr + "".join((lab.folder / name).read_text() for name in saved)
    assert SECRET not in shown and SECRET.encode().hex() not in shown
    for place in ("denied: <hidden>", "registry refused <hidden>", "WANDB_API_KEY=<hidden>", "NCCL_PLUGIN_TOKEN"):
        assert place in outcome.stdout


def test_env_prints_no_secret_and_a_password_like_a_host_name_breaks_nothing(lab):
    lab.cluster(2)
    for number, node in enumerate(lab.nodes.values(), 1):
        node.hostname, node.hosts = f"raspberrypi{number}", f"10.20.0.{number} raspberrypi{number}\n"
    outcome = lab.start().preflight(verb="env", env={"DB_PASSWORD": "raspberry", "NCCL_NET_TOKEN": SECRET})
    named = "preflight: The checks also ran with NCCL_NET_TOKEN. Set that yourself, since a secret is never printed.\n"
    assert (outcome.status, outcome.stderr) == (0, named)
    assert "NCCL_SOCKET_IFNAME" in outcome.stdout
    assert SECRET not in outcome.stdout and "<hidden>" not in outcome.stdout


def test_no_password_in_a_url_is_shown_or_recommended(lab):
    lab.cluster(3)
    lab.nodes["n1"].sshd = f"SetEnv NCCL_PLUGIN_URL=redis://:{SECRET}-1@store.test"
    lab.nodes["n3"].sshd = f"ForceCommand set -x; https_proxy=http://ann:{SECRET}-2@proxy.test; exit 1"
    lab.start()
    (lab.folder / "n2/home/.nccl.conf").write_text(f"NCCL_PLUGIN_URL=s3://ann:{SECRET}-3@store.test\n")
    env = {"NCCL_TRACE_URL": f"https://ann:{SECRET}-4@trace.test"}
    outcome = lab.preflight("--output", "report.html", env=env)
    assert SECRET not in outcome.stdout + outcome.stderr + (lab.folder / "report.html").read_text()
    assert "http://ann:<hidden>@proxy.test" in outcome.stdout
    assert "NCCL_TRACE_URL" not in outcome.report["recommendation"]["env"]
