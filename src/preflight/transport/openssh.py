"""The system's ssh: its effective settings and its command line."""

from __future__ import annotations

import math
import os
import re
import shlex
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from preflight.causes import access
from preflight.hosts import Host
from preflight.options import Options
from preflight.transport.pipe import NodeLost

# A probe needs none of these, and each could leave something behind or corrupt the stream.
_NO_EXTRAS = (
    "ClearAllForwardings=yes",
    "ControlMaster=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
)
_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>[^%]+)@)?\[?(?P<name>(?<=\[)[^]%]+|[^]:%[]+)\]?(?::(?P<port>\d+))?")
_MAX_HOPS = 8


@dataclass(frozen=True, slots=True)
class SshSettings:
    """The output of `ssh -G`: every value of each keyword."""

    values: dict[str, list[str]]
    hop: tuple[Host, SshSettings] | None = None  # the last jump host

    def all(self, keyword: str) -> list[str]:
        return [value for value in self.values.get(keyword, []) if value != "none"]

    def one(self, keyword: str, default: str = "") -> str:
        return next(iter(self.all(keyword)), default)

    def enabled(self, keyword: str, default: bool = False) -> bool:
        return self.one(keyword, "yes" if default else "no") not in ("no", "false")

    @property
    def gateway(self) -> str:
        """The first jump host or the ProxyCommand, and empty for a direct connection."""
        return self.one("proxyjump").partition(",")[0] or self.one("proxycommand")


def _flags(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-o", setting)]


def _identity_flags(paths: Sequence[str]) -> list[str]:
    flags = []
    for path in map(os.path.expanduser, paths):
        # -i looks for the file before it expands % tokens, so it can take no spelling of a real percent sign.
        escaped = re.sub(r'["\\]', r"\\\g<0>", path).replace("%", "%%")
        flags += _flags(f'IdentityFile="{escaped}"') if "%" in path else ["-i", path]
    return flags


def _account_flags(user: str | None, port: int | None) -> list[str]:
    return [*(["-l", user] if user else []), *(["-p", str(port)] if port else [])]


def _host_flags(host: Host, options: Options) -> list[str]:
    return _identity_flags(options.identity) + _account_flags(host.user or options.user, host.port or options.ssh_port)


def _jump_flags(host: Host, options: Options) -> list[str]:
    """Return -J, unless the node is the jump host itself, which ssh would refuse."""
    hop = _HOP.fullmatch(options.jump or "")
    is_jump_host = (
        hop and hop["name"] == host.target and int(hop["port"] or 22) == (host.port or options.ssh_port or 22)
    )
    return ["-J", options.jump] if options.jump and not is_jump_host else []


def _ask_ssh(target: str, flags: list[str], seconds: float, hops_left: int = _MAX_HOPS) -> SshSettings:
    command = ["ssh", "-G", "-T", *flags, "--", target]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NodeLost(access.SSH_FAILED, f"ssh -G failed: {error}") from None
    if done.returncode:
        complaint = " | ".join(done.stderr.decode(errors="replace").splitlines()[-3:])
        raise NodeLost(access.SSH_FAILED, f"ssh cannot read its settings: {complaint}")
    values = defaultdict(list)
    for line in os.fsdecode(done.stdout).splitlines():
        keyword, _, value = line.partition(" ")
        values[keyword].append(value)
    settings = SshSettings(dict(values))
    earlier, _, last = settings.one("proxyjump").rpartition(",")
    # The name of an open master connection can depend on ProxyJump, which must then stay as it is.
    if not (found := _HOP.fullmatch(last)) or "%" in earlier or os.path.exists(settings.one("controlpath")):
        return settings
    if not hops_left:
        raise NodeLost(access.SSH_FAILED, f"ProxyJump leads in a circle through {last}")
    hop = Host(found["name"], user=found["user"], port=int(found["port"]) if found["port"] else None)
    hop_flags = _account_flags(hop.user, hop.port) + (["-J", earlier] if earlier else [])
    return SshSettings(settings.values, (hop, _ask_ssh(hop.name, hop_flags, seconds, hops_left - 1)))


def effective_settings(host: Host, options: Options) -> SshSettings:
    """Ask ssh for its settings, since only it reads Include and Match as the user expects. This blocks."""
    return _ask_ssh(host.target, _host_flags(host, options) + _jump_flags(host, options), options.start_timeout)


def connect_seconds(settings: SshSettings, options: Options) -> float:
    """Return the timeout for connecting, which includes the login on a jump host. A longer ConnectTimeout wins."""
    configured = settings.one("connecttimeout", "0")
    before = connect_seconds(settings.hop[1], options) if settings.hop else options.connect_timeout
    seconds = options.connect_timeout + (before if settings.gateway else 0)
    return max(seconds, int(configured) if configured.isdigit() else 0)


def accepts_new_host_keys(settings: SshSettings, options: Options) -> bool:
    return options.accept_new_host_keys or settings.one("stricthostkeychecking") in ("accept-new", "false", "no")


def _policy_flags(settings: SshSettings, options: Options, with_password: bool) -> list[str]:
    # "no" would let a changed key through, and "ask" would not say whose key is unknown.
    lenient = accepts_new_host_keys(settings, options)
    interval = math.ceil(max(options.agent_timeout, options.start_timeout / 3))
    flags = _flags(
        *_NO_EXTRAS,
        *(("BatchMode=no", "NumberOfPasswordPrompts=1") if with_password else ("BatchMode=yes",)),
        f"ConnectTimeout={math.ceil(connect_seconds(settings, options))}",
        f"StrictHostKeyChecking={'accept-new' if lenient else 'yes'}",
        # preflight decides when a node is lost. ssh must not give up before that, whatever its configuration says.
        f"ServerAliveInterval={interval}",
        f"ServerAliveCountMax={3 + math.ceil(options.disconnect_timeout / interval)}",
        "LogLevel=ERROR",
    )
    if settings.one("remotecommand"):
        flags += _flags("RemoteCommand=none")
    if settings.hop:
        flags += _flags("ProxyCommand=" + _hop_command(*settings.hop, options, with_password))
    return flags


def _hop_command(hop: Host, settings: SshSettings, options: Options, with_password: bool) -> str:
    """Return a ProxyCommand that does the work of ProxyJump.

    ProxyJump passes none of our flags on, so a jump host that refused the key would get three empty passwords.
    """
    words = ["ssh", *_policy_flags(settings, options, with_password), *_account_flags(hop.user, hop.port)]
    if options.jump and options.identity:  # any -i would hide the default keys, which the jump host may need
        own = [path for path in settings.all("identityfile") if os.path.exists(os.path.expanduser(path))]
        words += _identity_flags([*options.identity, *own])
    if not settings.hop and settings.one("proxyjump"):
        words += ["-J", settings.one("proxyjump")]
    return f"{shlex.join(words).replace('%', '%%')} -W '[%h]:%p' -- {shlex.quote(hop.name)}"


def command_line(host: Host, options: Options, settings: SshSettings, remote: str, with_password: bool) -> list[str]:
    flags = _policy_flags(settings, options, with_password) + _host_flags(host, options)
    return ["ssh", "-T", *flags, *([] if settings.hop else _jump_flags(host, options)), "--", host.target, remote]


def login_arguments(host: Host, options: Options) -> str:
    """Return the arguments with which a user's own ssh or ssh-copy-id reaches a node."""
    user, port = host.user or options.user, host.port or options.ssh_port
    words = _account_flags(None, port)
    if _jump_flags(host, options):
        words += _flags(f"ProxyJump={options.jump}")  # ssh-copy-id has no -J
    for path in options.identity:
        words += ["-i", os.path.expanduser(path)]
    return shlex.join([*words, f"{user}@{host.target}" if user else host.target])
