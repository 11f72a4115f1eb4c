"""What ssh, pdsh and mpirun print when they cannot reach a node."""

from preflight.causes import access
from preflight.explain.signatures.signature import error, fatal, likely, possible

SIGNATURES = (
    error(
        "no ssh connection",
        r"ssh: connect to host ",
        r"ssh: Could not resolve hostname ",
        r"_exchange_identification: ",
        means=likely(access.JOB_SSH_FAILED),
    ),
    error(
        "ssh login refused",
        r"Permission denied \((?:publickey|password|gssapi|keyboard)",
        r"Permission denied, please try again",
        r"Bad owner or permissions on ",
        r"Too many authentication failures",
        means=likely(access.JOB_LOGIN_REFUSED),
    ),
    error("ssh host key", r"Host key verification failed", means=likely(access.JOB_HOST_KEY)),
    fatal(
        "ssh failed without a reason",
        r"was not reachable via ssh",
        r"ssh exited with exit code 255",
        r"Command '[^\n]{0,4}ssh[^\n]{1,300} returned non-zero exit status 255",
        r"was unable to reliably start one or more daemons",
        r"SSH was unable to connect to hosts",
        r"SSH was not successful for host",
        means=possible(access.JOB_SSH_FAILED, secondary=True),
    ),
)
