"""Find a compile's result without running the preprocessor, as ccache's direct mode does.

A manifest is kept for each command. It lists the last few states of the files that the command
read, each with the key of its result. The include directories are no part of the manifest's key:
one counts only if it holds a header that the compile could have looked for. So a file that does not
include Python.h is found again under another Python.
"""

from __future__ import annotations

import hashlib
import json
import os

from gpuwheel.build.compile_cache.inside.client import StoreClient
from gpuwheel.build.compile_cache.inside.header_search import HeaderSearch
from gpuwheel.build.compile_cache.inside.invocation import Invocation, digest_of_file

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any

_MOST_STATES = 8


class Manifest:
    """The known states of one command's inputs, newest first. Each is a JSON object:

    result        the key of the result
    files         the digest of each file that was read
    dependencies  those of the files that belong in a list of dependencies for make
    names         every name that may have been looked for, as `HeaderSearch` takes them
    found         for each directory that may have been searched, a digest of what it held of them
    useful        those of the command's include flags whose directories held any
    directory     the working directory, if it shows in the result
    id            a digest of all the above
    """

    def __init__(self, store: StoreClient, invocation: Invocation) -> None:
        self._store = store
        self._invocation = invocation
        self._key = invocation.key(
            "manifest",
            invocation.identity(),
            invocation.other_flags,
            invocation.macro_flags,
            [(name, digest_of_file(name)) for name in invocation.named_files()],
        )
        self._digests: dict[str, str] = {}
        self._states: list[dict[str, Any]] = json.loads(store.load(self._key) or b"[]")

    def current_state(self) -> dict[str, Any] | None:
        """Return the state that the files are in now, if it is a known one."""
        for state in self._states:
            if state["directory"] not in (None, self._invocation.directory):
                continue
            # Most headers are the toolchain's, which need be compared with a state only once.
            note_key = self._key_of_comparison(state)
            was_compared = note_key is not None and self._store.load(note_key) is not None
            if self._holds(state, trusts_toolchain=was_compared):
                if note_key and not was_compared:
                    self._store.save(note_key, b"same")
                return state
        return None

    def add(self, state: dict[str, Any]) -> None:
        """Put a state first. It must be that of the files as they are now."""
        state = {**state, "id": self._invocation.key(state)}
        states = [state, *(other for other in self._states if other["id"] != state["id"])]
        self._store.save(self._key, json.dumps(states[:_MOST_STATES]).encode())
        note_key = self._key_of_comparison(state)
        if note_key:
            self._store.save(note_key, b"same")

    def _key_of_comparison(self, state: dict[str, Any]) -> str | None:
        """Name the entry that says that this toolchain's files are as a state has them."""
        toolchain = self._invocation.settings.get("unchanging_toolchain")
        return self._invocation.key("compared", toolchain, state["id"]) if toolchain else None

    def _holds(self, state: dict[str, Any], *, trusts_toolchain: bool) -> bool:
        toolchain = self._invocation.settings["toolchain"] + "/"

        def is_trusted(path: str) -> bool:
            return trusts_toolchain and os.path.normpath(path).startswith(toolchain)

        for path, recorded in state["files"].items():
            if not is_trusted(path) and self._digest_of(path) != recorded:
                return False

        search = HeaderSearch(state["names"])
        found = {}
        for directory, recorded in state["found"].items():
            is_known = is_trusted(directory)
            found[directory] = recorded if is_known else digest_of_found(search, directory)
        if found != state["found"]:
            return False
        return bool(useful_directories(self._invocation, search, found) == state["useful"])

    def _digest_of(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = digest_of_file(path)
        return self._digests[path]


def digest_of_found(search: HeaderSearch, directory: str) -> str:
    """Digest the names that a search finds in a directory. If it finds none, that is ""."""
    names = search.found_in(directory)
    return hashlib.sha256(json.dumps(names).encode()).hexdigest() if names else ""


def useful_directories(
    invocation: Invocation, search: HeaderSearch, found: dict[str, str]
) -> list[list[str]]:
    """Return the command's include flags in order, without those whose directory holds nothing."""
    useful = []
    for flag, directory in invocation.include_directories:
        name = invocation.portable(directory)
        digest = found[name] if name in found else digest_of_found(search, directory)
        if digest:
            useful.append([flag, name, digest])
    return useful
