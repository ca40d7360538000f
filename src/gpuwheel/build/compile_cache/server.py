"""Serve an object store to one build, over a Unix socket that speaks Redis's protocol.

sccache's own disk cache allows one server at a time, and its remote stores need the network and
their credentials where the compilers run. Through this socket a build needs neither, any number of
builds share one store, and what root compiles in a container ends up as the user's own file.
"""

import contextlib
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from gpuwheel.build.compile_cache.stores import OBJECT_KEY, ObjectStore

_OK_REPLY = b"+OK\r\n"
_MISS_REPLY = b"$-1\r\n"
_PONG_REPLY = b"+PONG\r\n"
_MOST_WORDS = 16
_LARGEST_OBJECT_BYTES = 2**32


@dataclass
class ObjectServer:
    """Answers one build's requests for objects, and counts them."""

    store: ObjectStore | None
    """Without a store, every object is a miss and none is kept."""
    allow_hits: bool
    """If this is false, everything is compiled again, and stored anew."""
    cache_hits: int = 0
    compiled: int = 0

    def answer(self, request: list[bytes]) -> bytes:
        """Return the reply to one command. Commands that don't matter here just succeed.

        sccache sends Redis's GET and SET. The shim sends LOAD and SAVE, with plain data.
        """
        match [request[0].upper(), *request[1:]]:
            case [b"GET", name, *_]:
                return self._get(name)
            case [b"SET", name, data, *_]:
                self._set(name, data)
                return _OK_REPLY
            case [b"LOAD", name]:
                return self._load(name)
            case [b"SAVE", name, data]:
                self._save(name, data)
                return _OK_REPLY
            case [b"PING", message, *_] if message:
                return _bulk_reply(message)
            case [b"PING", *_]:
                return _PONG_REPLY
            case _:
                return _OK_REPLY

    def _load(self, name: bytes) -> bytes:
        key = _object_key(name)
        data = self.store.load(key) if key and self.store and self.allow_hits else None
        return _MISS_REPLY if data is None else _bulk_reply(data)

    def _save(self, name: bytes, data: bytes) -> None:
        key = _object_key(name)
        if key and self.store:
            self.store.save(key, data)

    def _get(self, name: bytes) -> bytes:
        key = _object_key(name)
        if not key or not self.store or not self.allow_hits:
            return _MISS_REPLY
        data = self.store.get(key)
        if not data:
            return _MISS_REPLY
        self.cache_hits += 1
        return _bulk_reply(data)

    def _set(self, name: bytes, data: bytes) -> None:
        key = _object_key(name)
        if not key:
            return
        self.compiled += 1
        if self.store:
            self.store.put(key, data)

    @contextlib.contextmanager
    def listening(self, socket_path: str) -> Iterator[None]:
        """Answer requests on a Unix socket, in background threads, until the block ends."""
        # The family is looked up by name because Windows, which is type-checked too, lacks it.
        with socket.socket(socket.AddressFamily["AF_UNIX"]) as listener:
            listener.bind(socket_path)
            listener.listen()
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
            try:
                yield
            finally:
                listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        """Give each connection a thread, until the listener is shut down."""
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        """Answer requests until the client leaves or sends something that is not a request."""
        with (
            contextlib.suppress(OSError, ValueError),
            connection,
            connection.makefile("rb") as stream,
        ):
            while True:
                connection.sendall(self.answer(read_request(stream)))


def _object_key(name: bytes) -> str | None:
    """Return the key that ends an object's name.

    Any other name gives None. sccache uses such names only to test whether the store works.
    """
    key = name.rpartition(b"/")[2].decode("latin-1")
    return key if OBJECT_KEY.fullmatch(key) else None


def _bulk_reply(data: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(data), data)


def read_request(stream: IO[bytes]) -> list[bytes]:
    """Read the words of one Redis command.

    A request that is malformed or cut short raises ValueError, so half an object is never stored.
    """
    words = []
    word_count = _read_number(stream, b"*", 1, _MOST_WORDS)
    for _ in range(word_count):
        size = _read_number(stream, b"$", 0, _LARGEST_OBJECT_BYTES)
        word = stream.read(size)
        if len(word) != size or stream.read(2) != b"\r\n":
            raise ValueError("cut short")
        words.append(word)
    return words


def _read_number(stream: IO[bytes], prefix: bytes, minimum: int, maximum: int) -> int:
    """Read a line such as "*3" or "$120", which gives the size of what follows."""
    line = stream.readline(32)
    if not line.startswith(prefix):
        raise ValueError("not a request")
    number = int(line[1:])
    if not minimum <= number <= maximum:
        raise ValueError("not a request")
    return number
