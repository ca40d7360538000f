"""Ask gpuwheel's object server for an entry of the store, or hand it one."""

from __future__ import annotations

import _socket  # `socket` itself would take a tenth of the time of a compile that is reused.
import sys


class StoreClient:
    """A connection to the object server. If that does not answer, every entry is missing."""

    def __init__(self, socket_path: str) -> None:
        self._socket_path = socket_path

    def load(self, key: str) -> bytes | None:
        return self._ask(b"LOAD", key.encode())

    def save(self, key: str, data: bytes) -> None:
        self._ask(b"SAVE", key.encode(), data)

    def _ask(self, *words: bytes) -> bytes | None:
        """Send one command in Redis's protocol, and return the data of its reply, if it has any."""
        if sys.platform == "win32":
            return None  # It has no Unix sockets.
        try:
            connection = _socket.socket(_socket.AF_UNIX)
            connection.connect(self._socket_path)
            connection.sendall(b"*%d\r\n" % len(words))
            for word in words:
                connection.sendall(b"$%d\r\n%b\r\n" % (len(word), word))
            with open(connection.detach(), "rb") as reply:
                first_line = reply.readline()
                if not first_line.startswith(b"$") or first_line.startswith(b"$-"):
                    return None
                size = int(first_line[1:])
                data = reply.read(size)
                reply.readline()
                return data if len(data) == size else None
        except OSError:
            return None
