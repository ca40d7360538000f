"""Read the shim's record of compiler calls, while it grows and afterwards."""

import contextlib
import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class CompilerCall:
    """One line of the record. Its paths are those that the build saw."""

    directory: str
    arguments: list[str]
    """The compiler and its arguments, as they were really run."""
    expanded: list[str] = field(default_factory=list)
    """The project's own arguments with its response files written out, if it named any."""
    sources: list[str]
    probe: bool
    """Whether the build was only trying the compiler out."""
    action: Literal["kept", "supplied", "replaced", "differ"] | None = None
    """What the shim did about its targets. It is None unless the call builds device code."""
    named: list[str] = field(default_factory=list)
    """The targets that the project named."""
    targets: list[str] = field(default_factory=list)
    """The targets that the compiler got."""


def read_calls(path: Path) -> list[CompilerCall]:
    """Return the calls in a record. There are none if the file does not exist."""
    if not path.exists():
        return []
    with path.open("rb") as file:
        return list(_parse(file))


@contextlib.contextmanager
def watching(path: Path, on_call: Callable[[CompilerCall], None]) -> Iterator[None]:
    """Pass on each call that is recorded during the block, at once and from another thread."""
    has_ended = threading.Event()

    def follow() -> None:
        unfinished = b""
        with path.open("rb") as file:
            is_last_look = False
            while not is_last_look:
                is_last_look = has_ended.wait(_POLL_SECONDS)
                *lines, unfinished = (unfinished + file.read()).split(b"\n")
                for call in _parse(lines):
                    on_call(call)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def _parse(lines: Iterable[bytes]) -> Iterator[CompilerCall]:
    for line in lines:
        try:
            yield CompilerCall(**json.loads(line))
        except (ValueError, TypeError):
            # A full disk or a killed build can cut a line short.
            logger.debug("skipping a damaged line in the record of compiler calls")
