"""Tell whether the search for a compile's headers would still find the same files.

That the headers which a compile read are unchanged is not enough. A new header may come earlier in
the search path than one of them, or be the one whose absence `__has_include` saw. So every name
that the compile could have looked for is looked up in every directory where it could have looked.
"""

from __future__ import annotations

import os

PRECOMPILED_SUFFIXES = (".gch", ".pch")


class HeaderSearch:
    """Looks the same names up in any number of directories, listing each directory once."""

    def __init__(self, names: dict[str, list[str]]) -> None:
        """`names` has the files' own names under the part that leads to them, as "sys" or ""."""
        self._names = names
        self._listings: dict[str, tuple[set[str], set[str]]] = {}
        self._found: dict[str, list[str]] = {}

    def found_in(self, directory: str) -> list[str]:
        """Return the names that are files in a directory, or that have a precompiled form there."""
        if directory not in self._found:
            self._found[directory] = sorted(self._search(directory))
        return self._found[directory]

    def _search(self, directory: str) -> list[str]:
        found: list[str] = []
        _, subdirectories = self._listing(directory)
        for parent, names in self._names.items():
            if parent.startswith("/"):
                is_reachable = directory == "/"
            else:
                first = parent.partition("/")[0]
                is_reachable = first in ("", ".", "..") or first in subdirectories
            if not is_reachable:
                continue
            files, _ = self._listing(os.path.join(directory, parent) if parent else directory)
            matches = files.intersection(names)
            for name in files:
                if name.endswith(PRECOMPILED_SUFFIXES) and name[:-4] in names:
                    matches.add(name)
            found += (os.path.join(parent, name) for name in matches)
        return found

    def _listing(self, directory: str) -> tuple[set[str], set[str]]:
        """Return the names of a directory's files and of its subdirectories."""
        if directory not in self._listings:
            files = set()
            subdirectories = set()
            try:
                entries = list(os.scandir(directory))
            except (OSError, ValueError):
                entries = []
            for entry in entries:
                # gcc also takes a directory of precompiled headers in a header's place.
                if entry.is_file() or entry.name.endswith(PRECOMPILED_SUFFIXES):
                    files.add(entry.name)
                elif entry.is_dir():
                    subdirectories.add(entry.name)
            self._listings[directory] = (files, subdirectories)
        return self._listings[directory]


def by_parent(names: set[str]) -> dict[str, list[str]]:
    """Group names such as "sys/types.h" as `HeaderSearch` takes them."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        parent, own_name = os.path.split(name)
        groups.setdefault(parent, []).append(own_name)
    return groups
