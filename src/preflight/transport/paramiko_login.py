"""Log in with paramiko, under the settings that the user's ssh would use. All of this blocks."""

from __future__ import annotations

import getpass
import logging
import socket
import threading
from contextlib import suppress
from pathlib import Path

import paramiko

from preflight.causes import access
from preflight.model.observations import KnownHost, Loss
from preflight.options import Options
from preflight.text import count
from preflight.transport.failures import LoginFailed, connection_problem
from preflight.transport.keyring import Keyring
from preflight.transport.known_hosts import KnownHosts, KnownKey
from preflight.transport.openssh import SshSettings, accepts_new_host_keys, connect_seconds
from preflight.transport.password import Offer
from preflight.transport.pipe import NodeLost

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints a traceback for each bad node

_ONLY_OPENSSH = (
    *("proxyjump", "proxycommand", "controlpath", "certificatefile", "identityagent", "pkcs11provider"),
    *("knownhostscommand", "revokedhostkeys", "bindaddress", "bindinterface", "setenv"),
)
_ONLY_OPENSSH_WHEN_ON = ("hostbasedauthentication", "gssapikeyexchange", "verifyhostkeydns")
# For a job's output. paramiko's cost is for each packet, and OpenSSH's own limit is 256 KiB.
_WINDOW_BYTES, _PACKET_BYTES = 8 << 20, 240 << 10
_ALGORITHMS = {
    "ciphers": "ciphers",
    "macs": "macs",
    "kex": "kexalgorithms",
    "keys": "hostkeyalgorithms",
    "pubkeys": "pubkeyacceptedalgorithms",
}
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


class NeedsOpenSsh(Exception):
    """The user's ssh can do something here that paramiko cannot. The message says what."""


class Logins:
    """What all logins of a run share."""

    def __init__(self, options: Options, can_hand_over: bool) -> None:
        self.options, self.can_hand_over = options, can_hand_over
        self.keyring = Keyring(options.password)
        self._known: dict[tuple[str, ...], KnownHosts] = {}
        self._lock = threading.Lock()

    def known_hosts(self, settings: SshSettings) -> KnownHosts:
        paths = (*settings.one("userknownhostsfile").split(), *settings.one("globalknownhostsfile").split())
        with self._lock:
            if paths not in self._known:
                self._known[paths] = KnownHosts(paths)
            return self._known[paths]

    def remember(self, settings: SshSettings, name: str, key: paramiko.PKey) -> None:
        """Add a new host key to the user's known_hosts."""
        for text in settings.one("userknownhostsfile").split()[:1]:
            path = Path(text).expanduser()
            with self._lock, suppress(OSError):
                path.parent.mkdir(mode=0o700, exist_ok=True)
                with path.open("a") as file:
                    shown = paramiko.HostKeys.hash_host(name) if settings.enabled("hashknownhosts") else name
                    file.write(f"\n{shown} {key.get_name()} {key.get_base64()}\n")


class Login:
    """One node's connection, from the socket to a running command."""

    def __init__(self, shared: Logins, settings: SshSettings, password: Offer | None) -> None:
        self._shared, self._settings, self._password = shared, settings, password
        self._hostname, self._port = settings.one("hostname"), int(settings.one("port", "22"))
        self._user = settings.one("user") or getpass.getuser()
        plain = self._hostname if self._port == 22 else f"[{self._hostname}]:{self._port}"
        self._key_name = settings.one("hostkeyalias", plain)
        self._socket: socket.socket | None = None
        self._transport: paramiko.Transport | None = None
        self._aborted = False
        self.peer_address = ""

    def _hand_over(self, reason: str) -> None:
        """Leave the login to the system's ssh if that is allowed. Otherwise paramiko goes on as well as it can."""
        if self._shared.can_hand_over:
            raise NeedsOpenSsh(reason)

    def open(self, command: str) -> paramiko.Channel:
        """Log in and start a command. Raises NodeLost or NeedsOpenSsh."""
        settings = self._settings
        if any(map(settings.one, _ONLY_OPENSSH)) or any(map(settings.enabled, _ONLY_OPENSSH_WHEN_ON)):
            self._hand_over("a setting that paramiko lacks")
        if any(not name.startswith(("LANG", "LC_", "COLORTERM", "NO_COLOR")) for name in settings.all("sendenv")):
            self._hand_over("SendEnv")
        known = self._shared.known_hosts(settings).entries(self._key_name)
        if not known or any(entry.marker for entry in known):
            self._hand_over("a host key that is not plainly listed")
        identities = self._shared.keyring.identities(settings)
        if identities.beyond_paramiko or not (identities.keys or self._password):
            self._hand_over("a key that paramiko cannot use")
        try:
            transport = self._handshake(known)
            self._check_host_key(transport.get_remote_server_key(), known)
            self._authenticate(transport, identities.keys)
            channel = transport.open_session(_WINDOW_BYTES, _PACKET_BYTES, timeout=self._shared.options.start_timeout)
            channel.exec_command(command)
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise LoginFailed(self._loss(error)) from None
        assert self._socket
        self._socket.settimeout(30)  # paramiko would wake ten times a second for each node; abort() wakes it
        return channel

    def _loss(self, error: Exception) -> Loss:
        """Explain an error of the socket or of paramiko."""
        if self._transport and not self._transport.remote_version:
            if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
                return Loss(access.NODE_DOWN, f"port {self._port}: no SSH banner in time")
            return Loss(access.SSHD_DROPS, f"port {self._port}: Connection closed before the SSH banner")
        message = getattr(error, "strerror", None) or str(error) or "Connection closed by the server"
        if self._transport:
            cause = access.SSH_FAILED
        elif isinstance(error, socket.gaierror):
            cause = access.UNKNOWN_NAME
        elif isinstance(error, ConnectionResetError):
            cause = access.SSHD_DROPS
        else:
            cause = access.NODE_DOWN if isinstance(error, TimeoutError) else connection_problem(message)
        return Loss(cause, f"port {self._port}: {message}")

    def _connect(self, seconds: float) -> socket.socket:
        family = _FAMILIES.get(self._settings.one("addressfamily"), socket.AF_UNSPEC)
        failure: OSError = ConnectionAbortedError()
        for entry in socket.getaddrinfo(self._hostname, self._port, family, socket.SOCK_STREAM):
            if self._aborted:
                break
            try:
                self._socket = connection = socket.socket(entry[0])
                connection.settimeout(seconds)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.connect(entry[4])
            except OSError as error:
                failure = TimeoutError(f"no answer in {seconds:g} s") if isinstance(error, TimeoutError) else error
            else:
                self.peer_address = str(entry[4][0])
                return connection
        raise failure

    def _handshake(self, known: list[KnownKey]) -> paramiko.Transport:
        seconds, patience = connect_seconds(self._settings, self._shared.options), self._shared.options.start_timeout
        forbidden = {
            kind: [name for name in getattr(paramiko.Transport, f"_preferred_{kind}") if name not in allowed.split(",")]
            for kind, keyword in _ALGORITHMS.items()
            if (allowed := self._settings.one(keyword))
        }
        self._transport = transport = paramiko.Transport(self._connect(seconds), disabled_algorithms=forbidden)
        transport.banner_timeout, transport.handshake_timeout, transport.auth_timeout = seconds, patience, patience
        listed, security = {entry.key_type for entry in known}, transport.get_security_options()
        security.key_types = sorted(
            security.key_types, key=lambda name: ("ssh-rsa" if "rsa" in name else name) not in listed
        )
        # GCM needs no separate MAC, which would cost more than the cipher does when a job prints much.
        security.ciphers = sorted(security.ciphers, key=lambda name: "gcm" not in name)
        try:
            transport.start_client(timeout=patience)
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise NeedsOpenSsh(str(error)) from None
        return transport

    def _check_host_key(self, key: paramiko.PKey, known: list[KnownKey]) -> None:
        markers = {entry.marker for entry in known if entry.key == key.get_base64()}
        plain = [entry for entry in known if not entry.marker]
        if "@revoked" in markers:
            raise NodeLost(access.BAD_KEY, "the host key is revoked")
        if "" in markers:
            return
        if plain:
            if all(entry.key_type != key.get_name() for entry in plain):
                self._hand_over("a kind of host key that paramiko lacks")
            stale = KnownHost(self._key_name, plain[0].file)
            detail = f"the host key has changed: it is now {key.fingerprint}"
            raise LoginFailed(Loss(access.CHANGED_KEY, detail, stale_key=stale))
        if not accepts_new_host_keys(self._settings, self._shared.options):
            detail = f"the host key is not in known_hosts: {key.fingerprint}"
            raise LoginFailed(Loss(access.UNKNOWN_KEY, detail))
        self._shared.remember(self._settings, self._key_name, key)

    def _authenticate(self, transport: paramiko.Transport, keys: list[paramiko.PKey]) -> None:
        try:
            transport.auth_none(self._user)  # lists the methods, and servers count it as no failure
            return
        except paramiko.BadAuthenticationType as error:
            methods = list(error.allowed_types)
        preferred = self._settings.one("preferredauthentications").split(",")
        methods = [method for method in methods if preferred == [""] or method in preferred]
        if "gssapi-with-mic" in methods and self._settings.enabled("gssapiauthentication"):
            self._hand_over("Kerberos")
        for key in keys if "publickey" in methods and self._settings.enabled("pubkeyauthentication", True) else []:
            with suppress(paramiko.SSHException, EOFError):  # the server hangs up after MaxAuthTries
                more = transport.auth_publickey(self._user, key)
                if transport.is_authenticated():
                    self._shared.keyring.last_accepted = key
                    return
                methods = more  # the server wants a second factor
                break
        self._try_password(transport, methods)
        if not transport.is_authenticated():
            offered = count(len(keys), "key")
            if self._password and self._password.used:
                offered += " and the password"
            raise NodeLost(
                access.LOGIN_REFUSED, f"{self._user} was refused with {offered}; the server takes {', '.join(methods)}"
            )

    def _try_password(self, transport: paramiko.Transport, methods: list[str]) -> None:
        if not self._password or not transport.is_active():
            return
        with suppress(paramiko.SSHException, EOFError):
            if "password" in methods and self._settings.enabled("passwordauthentication", True):
                transport.auth_password(self._user, self._password.ask_from_thread(), fallback=False)
            elif "keyboard-interactive" in methods and self._settings.enabled("kbdinteractiveauthentication", True):
                password = self._password.ask_from_thread()
                transport.auth_interactive(self._user, lambda _title, _text, prompts: [password] * len(prompts))

    def abort(self) -> None:
        """Cut the connection, from any thread. paramiko's own thread then closes everything."""
        self._aborted = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
