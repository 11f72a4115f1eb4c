"""Choose a way onto each node, and start the agent there."""

from __future__ import annotations

import asyncio
import os
import resource
import shlex
import shutil
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from preflight.causes import access
from preflight.errors import InputError
from preflight.hosts import Host, HostList
from preflight.options import Options
from preflight.transport import bootstrap, openssh
from preflight.transport.askpass import Askpass, serve_askpass
from preflight.transport.failures import LoginFailed, launcher_failure, ssh_failure
from preflight.transport.kube.own_pods import pods_of
from preflight.transport.kube.running import PodPipe, RunningPods
from preflight.transport.openssh import SshSettings
from preflight.transport.pacing import SshServer
from preflight.transport.password import Offer, Password
from preflight.transport.pipe import Connect, NodeLost, Pipe, in_thread
from preflight.transport.process import ProcessPipe
from preflight.transport.reaper import Reaper
from preflight.transport.slurm import Srun

# paramiko takes a fifth of a second to import. srun and launchers never need it, and `ssh -G` can run meanwhile.
if TYPE_CHECKING:
    from preflight.transport.paramiko_login import Logins

_FILES_PER_NODE, _SPARE_FILES = 4, 256
_NOTICING_SECONDS = 15  # for a node to be sure that preflight has gone

P = TypeVar("P", bound=Pipe)


class _Connector:
    def __init__(
        self,
        options: Options,
        srun: Srun | None,
        pods: RunningPods | None,
        askpass: Askpass | None,
        wrapper: list[str],
        for_job: bool,
    ) -> None:
        self._for_job, self._pods = for_job, pods
        self._options, self._srun, self._askpass, self._wrapper = options, srun, askpass, wrapper
        self._logins: Logins | None = None
        self._reaper = Reaper()
        self._fanout = asyncio.Semaphore(options.fanout)
        self._servers: dict[str, SshServer] = {}
        self._password = Password(options.password) if options.password else None

    def close(self) -> None:
        if self._logins:
            self._logins.keyring.close()
        self._reaper.close()

    async def connect(self, host: Host) -> Pipe:
        """Return a pipe to a running agent. Raises NodeLost."""
        if self._pods:
            await self._pods.await_start(host)
        async with self._fanout:
            if self._options.launcher or self._srun or self._pods or _is_local(host, self._options):
                return await self._launch(host)
            try:
                return await self._connect_by_ssh(host)
            except NodeLost as error:
                raise LoginFailed(replace(error.loss, login=openssh.login_arguments(host, self._options))) from None

    async def _launch(self, host: Host) -> Pipe:
        if self._pods:
            words = self._pods.command(host)
        elif self._srun:
            words = self._srun.command(host.target)
        else:
            words = [word.replace("{host}", host.target) for word in shlex.split(self._options.launcher or "")]
        command = [*self._wrapper, *words, bootstrap.LAUNCHED_SHELL]
        try:
            pipe = await self._start(host, ProcessPipe.start(command, launcher_failure, self._reaper), launched=True)
        except NodeLost as error:
            if error.loss.cause.code is not access.SSH_UNREACHABLE:
                raise
            if self._pods:
                raise LoginFailed(await self._pods.explain(host, error.loss.detail)) from None
            raise NodeLost(access.SRUN_FAILED if self._srun else access.LAUNCHER_FAILED, error.loss.detail) from None
        if self._for_job:  # an srun that is ended kills its task at once, before the job has saved
            pipe.outlive_preflight(self._options.stop_timeout + _NOTICING_SECONDS)
        return PodPipe(pipe, self._pods, host) if self._pods else pipe

    async def _connect_by_ssh(self, host: Host) -> Pipe:
        settings = await in_thread(partial(openssh.effective_settings, host, self._options))
        first_server = settings.gateway or f"{settings.one('hostname')}:{settings.one('port')}"
        server = self._servers.setdefault(first_server, SshServer(is_gateway=bool(settings.gateway)))
        return await server.log_in(partial(self._log_in, host, settings))

    async def _log_in(self, host: Host, settings: SshSettings) -> Pipe:
        with self._password.offer() if self._password else nullcontext() as password:
            return await self._start(host, self._open_ssh(host, settings, password))

    async def _open_with_paramiko(self, settings: SshSettings, password: Offer | None, remote: str) -> Pipe | None:
        """Log in, or return None where the system's ssh must do it."""
        from preflight.transport.paramiko_login import Login, Logins, NeedsOpenSsh
        from preflight.transport.paramiko_pipe import ParamikoPipe

        can_hand_over = self._options.transport == "auto"
        self._logins = self._logins or Logins(self._options, can_hand_over)
        try:
            return await ParamikoPipe.start(Login(self._logins, settings, password), remote)
        except NeedsOpenSsh as reason:
            if can_hand_over:
                return None
            raise NodeLost(access.SSH_FAILED, f"only the system's ssh can do this: {reason}") from None

    async def _open_ssh(self, host: Host, settings: SshSettings, password: Offer | None) -> Pipe:
        remote = bootstrap.remote_command(self._options)
        # Only the system's ssh can pass a jump host, so it does that under every --transport.
        needs_system_ssh = self._options.transport == "openssh" or settings.gateway
        if not needs_system_ssh and (pipe := await self._open_with_paramiko(settings, password, remote)):
            return pipe
        command = openssh.command_line(host, self._options, settings, remote, bool(password))
        env = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
        if self._askpass and password:
            env = self._askpass.environment(password)
        return await ProcessPipe.start(command, partial(ssh_failure, settings), self._reaper, env)

    async def _start(self, host: Host, opening: Awaitable[P], launched: bool = False) -> P:
        """Open a pipe and start the agent through it, both within --start-timeout."""
        options = replace(self._options, python=host.python) if host.python else self._options

        async def open_and_start() -> P:
            pipe = await opening
            try:
                await bootstrap.start_agent(pipe, options, launched)
            except BaseException:
                await pipe.close(gently=False)
                raise
            return pipe

        try:
            return await asyncio.wait_for(open_and_start(), self._options.start_timeout)
        except asyncio.TimeoutError:
            detail = f"no agent started within {self._options.start_timeout:g} s (--start-timeout)"
            raise NodeLost(access.LOGIN_HANGS, detail) from None


def _make_room_for_files(nodes: int) -> list[str]:
    """Raise the limit on open files, and return the words that run a launcher under the old limit.

    srun passes its own limit on to the node, where the agent must see the one that the job would get.
    """
    needed = nodes * _FILES_PER_NODE + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise InputError(
            f"{nodes:,} hosts need about {needed:,} open files and the hard limit here is {hard:,}: "
            "raise nofile in /etc/security/limits.conf, or check fewer hosts at a time"
        )
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return []
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    return ["/bin/sh", "-c", f'ulimit -Sn {soft} && exec "$@"', "sh"]


def _is_local(host: Host, options: Options) -> bool:
    needs_ssh = host.port or host.user or options.ssh_port or options.jump
    return host.target in ("localhost", "127.0.0.1", "::1") and not needs_ssh


def _require_programs(hosts: HostList, options: Options) -> None:
    if options.launcher:
        program = shlex.split(options.launcher)[0]
        if "{host}" not in program and not shutil.which(program):
            raise InputError(f"--launcher: no such command: {program}")
    elif not (shutil.which("ssh") or _uses_srun(hosts, options) or all(_is_local(h, options) for h in hosts.hosts)):
        raise InputError("there is no ssh on the PATH; install the OpenSSH client, or give --launcher")


def _uses_srun(hosts: HostList, options: Options) -> bool:
    is_default = options.transport == "auto" and not options.launcher
    return hosts.scheduler == "slurm" and is_default and bool(shutil.which("srun"))


@asynccontextmanager
async def connector(hosts: HostList, options: Options, for_job: bool = False) -> AsyncIterator[Connect]:
    """Give the function that connects to a node. Its pipes must be closed before the block ends."""
    if not options.uses_kubectl:
        _require_programs(hosts, options)
    srun = await in_thread(partial(Srun, options.start_timeout)) if _uses_srun(hosts, options) else None
    wrapper = _make_room_for_files(len(hosts.hosts))
    async with AsyncExitStack() as stack:
        askpass = await stack.enter_async_context(serve_askpass(options.password)) if options.password else None
        pods = await stack.enter_async_context(pods_of(hosts, options, for_job)) if options.uses_kubectl else None
        chosen = _Connector(options, srun, pods, askpass, wrapper, for_job)
        stack.callback(chosen.close)
        yield chosen.connect
