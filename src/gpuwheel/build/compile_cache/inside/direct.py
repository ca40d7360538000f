"""Find a compile's result without running the preprocessor, as ccache's direct mode does.

A manifest is kept for each command. It lists the last few states of the files that the command
read, each with the key of its result. The include directories are no part of the manifest's key:
one counts only if it holds a header that the compile could have looked for. So a file that does not
include Python.h is found again under another Python.
"""

from __future__ import annotations

import json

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
    directories   where they may have been looked for
    search        a digest of what those directories, and the command's own, held of them
    directory     the working directory, if it shows in the result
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
        self._states: list[dict[str, Any]] = json.loads(store.load(self._key) or b"[]")

    def current_state(self) -> dict[str, Any] | None:
        """Return the state that the files are in now, if it is a known one."""
        digests: dict[str, str] = {}

        def is_unchanged(path: str, recorded: str) -> bool:
            if path not in digests:
                digests[path] = digest_of_file(path)
            return digests[path] == recorded

        for state in self._states:
            if state["directory"] not in (None, self._invocation.directory):
                continue
            if not all(is_unchanged(path, digest) for path, digest in state["files"].items()):
                continue
            search = HeaderSearch(state["names"])
            if search_digest(self._invocation, search, state["directories"]) == state["search"]:
                return state
        return None

    def add(self, state: dict[str, Any]) -> None:
        states = [state, *(other for other in self._states if other != state)]
        self._store.save(self._key, json.dumps(states[:_MOST_STATES]).encode())


def search_digest(invocation: Invocation, search: HeaderSearch, directories: list[str]) -> str:
    """Digest what a search finds, leaving out the directories in which it finds nothing."""
    places = [*invocation.include_directories, *(("", directory) for directory in directories)]
    found = [(flag, directory, search.found_in(directory)) for flag, directory in places]
    return invocation.key([place for place in found if place[2]])
