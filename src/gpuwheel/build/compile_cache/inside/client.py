"""Ask gpuwheel's object server for an entry of the store, or hand it one."""

from __future__ import annotations

import socket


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
        try:
            # The family is looked up by name because Windows, which is type-checked too, lacks it.
            with socket.socket(socket.AddressFamily["AF_UNIX"]) as connection:
                connection.connect(self._socket_path)
                connection.sendall(b"*%d\r\n" % len(words))
                for word in words:
                    connection.sendall(b"$%d\r\n%b\r\n" % (len(word), word))
                with connection.makefile("rb") as reply:
                    first_line = reply.readline()
                    if not first_line.startswith(b"$") or first_line.startswith(b"$-"):
                        return None
                    size = int(first_line[1:])
                    data = reply.read(size)
                    reply.readline()
                    return data if len(data) == size else None
        except OSError:
            return None
