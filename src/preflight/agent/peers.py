"""How the keepers of a job ask after one another. They do so only while the login node is out of touch with one."""

from __future__ import annotations

import socket
import threading
import time
from contextlib import suppress

from .listener import bind_like_tcpstore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# What a keeper says of itself.
ATTENDED, UNATTENDED, ENDING = "attended", "unattended", "ending"
# What the asking side finds otherwise.
REFUSED, SILENT = "refused", "silent"
_ANSWERS = (ATTENDED, UNATTENDED, ENDING)
_PATIENCE_SECONDS = 2.0  # outlasts one lost SYN
_MOST_CALLERS = 64


def _question(token: str, node: int) -> bytes:
    return f"{token} {node}\n".encode()


def serve(token: str, node: int, answer: Callable[[], str]) -> int:
    """Give `answer()` to whoever has the token and means this node. Return the port."""
    server, question, room = bind_like_tcpstore(0), _question(token, node), threading.Semaphore(_MOST_CALLERS)
    server.listen(1024)

    def reply(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.settimeout(_PATIENCE_SECONDS)
            if connection.recv(len(question)) == question:
                connection.sendall(answer().encode())
        room.release()

    def accept() -> None:
        while True:
            try:
                connection, _ = server.accept()
            except OSError:
                time.sleep(0.1)
            else:
                room.acquire()
                threading.Thread(target=reply, args=(connection,), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(server.getsockname()[1])


def _ask_at(address: str, port: int, question: bytes, found: list[str]) -> None:
    try:
        with socket.create_connection((address, port), _PATIENCE_SECONDS) as connection:
            connection.sendall(question)
            found.append(connection.recv(16).decode(errors="replace"))
    except ConnectionRefusedError:
        found.append(REFUSED)
    except OSError:
        pass


def ask(peers: list[dict[str, Any]], token: str) -> list[str]:
    """Ask each peer at all of its addresses, and return the best answer of each."""
    found: list[list[str]] = [[] for _ in peers]
    threads = [
        threading.Thread(target=_ask_at, args=(address, peer["port"], _question(token, peer["node"]), own), daemon=True)
        for peer, own in zip(peers, found)
        for address in peer["addresses"]
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [next((answer for answer in (*_ANSWERS, REFUSED) if answer in own), SILENT) for own in found]
