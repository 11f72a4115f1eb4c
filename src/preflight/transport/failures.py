"""Turn what ssh, a launcher or a login printed into the reason why a node has no agent.

This is the only place that reads their words. Everything after it goes by the cause of the `Loss`.
"""

from __future__ import annotations

import re
import textwrap

from preflight.causes import Cause, access
from preflight.model.observations import KnownHost, Loss
from preflight.redaction import hide_secrets_in
from preflight.transport.openssh import SshSettings
from preflight.transport.pipe import KEPT_ERROR_BYTES, NodeLost

_LONGEST_QUOTE = 440

_UNKNOWN_KEY = re.compile(r"No \S+ host key is known for \S+")
_CHANGED_KEY = re.compile(r"Host key for (\S+) has changed")
_OFFENDING_FILE = re.compile(r"Offending \S+ key in (.+):\d+")
_REVOKED_KEY = re.compile(r"host key .* revoked|REVOKED HOST KEY")
_BAD_KEY = re.compile(r"REMOTE HOST IDENTIFICATION HAS CHANGED|Host key verification failed")
_REFUSED = re.compile(r"Permission denied \(|Too many authentication failures|Access denied|Authentication failed")
_REFUSED_BY = re.compile(r"@(\S+): Permission denied")
# Behind a jump host only the first hop's ssh opens a socket. The others call their peer UNKNOWN.
_FIRST_HOP_REFUSED = re.compile(r"disconnect from (?!UNKNOWN).*Too many authentication failures")
_FIRST_HOP_DOWN = re.compile(r"ssh: connect to host|ssh: Could not resolve|Connection to (?!UNKNOWN)\S+ port \d+ timed")
_NOT_FORWARDED = re.compile(r"stdio forwarding failed|channel \d+: open failed")
_UNKNOWN_NAME = re.compile(r"Could not resolve hostname|Name or service not known|failure in name resolution")
_NO_ANSWER = re.compile(r"timed out|No route to host|Host is down|Connection refused")
_DROPPED = re.compile(r"(?:kex|ssh)_exchange_identification|banner exchange: .*(?:Broken pipe|reset by peer)")
_CONSEQUENCE = re.compile(rb"^(Connection closed by UNKNOWN port 65535|stdio forwarding failed)\r?$", re.MULTILINE)

_ACCOUNT_PROBLEMS: dict[Cause, re.Pattern[str]] = {
    access.PASSWORD_EXPIRED: re.compile(
        r"password has expired|Password change required|required to change your password"
    ),
    access.NO_SHELL: re.compile(r"account is currently not available|allows sftp connections only|account has expired"),
}


class LoginFailed(NodeLost):
    """No agent started on a node, for a reason that is known."""

    def __init__(self, loss: Loss) -> None:
        super().__init__(loss.cause, loss.detail)
        self.loss = loss


def last_lines(output: bytes, count: int = 3) -> str:
    """Return the end of a program's output as one line. A long one loses whole words from its middle."""
    text = hide_secrets_in(output.decode(errors="replace"))  # before a cut can part a secret from its name
    if len(output) >= KEPT_ERROR_BYTES:
        text = "[...] " + "".join(text.split(maxsplit=1)[1:])  # the start was dropped, perhaps inside a word
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    quote = " | ".join(lines[-count:])
    if len(quote) <= _LONGEST_QUOTE:
        return quote
    start = textwrap.shorten(quote, _LONGEST_QUOTE // 2, placeholder="", break_long_words=False, break_on_hyphens=False)
    end = quote[-_LONGEST_QUOTE // 2 :].partition(" ")[2]
    return f"{start} [...] {end}".strip()


def launcher_failure(status: int | None, errors: bytes) -> Loss:
    """Explain why a launcher ended."""
    silence = "no message" if status else "it must pass its input on, as docker exec does with -i"
    detail = f"the launcher exited with status {status}: {last_lines(errors) or silence}"
    return Loss(access.LAUNCHER_FAILED, detail)


def shell_failure(status: int, errors: bytes) -> Loss:
    """Explain why a login ended after the server had accepted it."""
    detail = ": ".join(filter(None, [f"the login shell exited with status {status}", last_lines(errors)]))
    return Loss(account_problem(errors) or access.SHELL_EXITED, detail)


def account_problem(output: bytes) -> Cause | None:
    """Return what a login's output says is wrong with the account, if anything."""
    text = output.decode(errors="replace")
    return next((cause for cause, pattern in _ACCOUNT_PROBLEMS.items() if pattern.search(text)), None)


def ssh_failure(settings: SshSettings, status: int | None, errors: bytes) -> Loss:
    """Explain why the system's ssh ended."""
    if status is not None and 0 <= status < 255:  # ssh logged in, and this is the remote command's status
        return shell_failure(status, errors)
    text = errors.decode(errors="replace")
    if loss := _host_key_failure(text):
        return loss
    if refused := _REFUSED.search(text):
        by_gateway = settings.gateway and _refused_by_gateway(text, settings)
        return Loss(access.JUMP_HOST_REFUSED if by_gateway else access.LOGIN_REFUSED, _line_of(refused))
    detail = last_lines(_CONSEQUENCE.sub(b"", errors), 2) or f"ssh exited with status {status}"
    if settings.gateway and (down := _FIRST_HOP_DOWN.search(text)):
        return Loss(access.JUMP_HOST_DOWN, _line_of(down))
    if _NOT_FORWARDED.search(text):
        return Loss(connection_problem(text), "the jump host could not connect to the node's SSH port")
    return Loss(access.SSHD_DROPS if _DROPPED.search(text) else connection_problem(text), detail)


def connection_problem(message: str) -> Cause:
    """Tell a node that is down from a failure that may lie on this side, which is no reason to drain the node."""
    if _UNKNOWN_NAME.search(message):
        return access.UNKNOWN_NAME
    return access.NODE_DOWN if _NO_ANSWER.search(message) else access.SSH_FAILED


def _host_key_failure(text: str) -> Loss | None:
    if found := _REVOKED_KEY.search(text):
        return Loss(access.BAD_KEY, _line_of(found))
    if found := _CHANGED_KEY.search(text):
        file = _OFFENDING_FILE.search(text)
        stale = KnownHost(name=found[1], file=file[1] if file else None)
        return Loss(access.CHANGED_KEY, _line_of(found), stale_key=stale)
    if found := _UNKNOWN_KEY.search(text):
        return Loss(access.UNKNOWN_KEY, _line_of(found))
    if found := _BAD_KEY.search(text):
        return Loss(access.BAD_KEY, _line_of(found))
    return None


def _refused_by_gateway(text: str, settings: SshSettings) -> bool:
    if server := _REFUSED_BY.search(text):
        return server[1] not in (settings.one("hostname"), settings.one("hostkeyalias"))
    return bool(_FIRST_HOP_REFUSED.search(text))


def _line_of(found: re.Match[str]) -> str:
    """Return the whole line that holds a match, without the frame of ssh's warnings."""
    start = found.string.rfind("\n", 0, found.start()) + 1
    return found.string[start:].partition("\n")[0].strip("@ \r")
