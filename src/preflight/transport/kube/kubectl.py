"""Run the user's kubectl, which brings their context and credentials."""

from __future__ import annotations

import shutil
import subprocess
from typing import TypeVar

import msgspec

from preflight.errors import InputError
from preflight.options import Options
from preflight.transport.failures import last_lines
from preflight.transport.kube.objects import Items

T = TypeVar("T")


class Kubectl:
    def __init__(self, options: Options) -> None:
        if not shutil.which("kubectl"):
            raise InputError("there is no kubectl on the PATH, and --pods and --kube-nodes reach the cluster with it")
        # No --request-timeout: with it, kubectl in a pod no longer finds its service account.
        self.words = ["kubectl", *([f"--namespace={options.namespace}"] if options.namespace else [])]
        self._seconds = options.start_timeout

    def run(
        self, *arguments: str, stdin: bytes = b"", more_seconds: float = 0, pass_fds: tuple[int, ...] = ()
    ) -> subprocess.CompletedProcess[bytes]:
        seconds = self._seconds + more_seconds
        try:
            command = [*self.words, *arguments]
            # In a session of its own it gets no Ctrl-C, which would make it look as if the cluster had refused.
            return subprocess.run(
                command, input=stdin, capture_output=True, timeout=seconds, pass_fds=pass_fds, start_new_session=True
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"kubectl {arguments[0]} gave no answer within {seconds:g} s (--start-timeout)") from None

    def get(self, resource: str, kind: type[T], *arguments: str) -> list[T]:
        """List objects. Raises InputError."""
        done = self.run("get", resource, "--output=json", *arguments)
        if done.returncode:
            fix = f". Ask the cluster's admin for the right to list {resource}" * (b"(Forbidden)" in done.stderr)
            raise InputError(f"kubectl cannot list {resource}: {last_lines(done.stderr, 1).rstrip('.')}{fix}")
        try:
            return msgspec.json.decode(done.stdout, type=Items[kind]).items  # type: ignore[valid-type]
        except msgspec.DecodeError as error:
            raise InputError(f"kubectl printed no list of {resource}: {error}") from None
