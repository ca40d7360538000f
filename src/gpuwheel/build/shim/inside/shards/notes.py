"""Keep what the first pass learns of each compiler call, so that the call can be made later."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable

from gpuwheel.build.shim.inside.shards.placeholders import replace_file

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any

NINJA_VARIABLE = "GPUWHEEL_SHARD_NINJA"
"""It is set for whatever Ninja runs during the first pass."""

# A larger file is a precompiled header or the like, which no build rewrites between compiles.
_LARGEST_KEPT_BYTES = 2**22


class Note:
    """One call of a compiler, with all that is needed to make it again."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.settings: dict[str, Any] = fields["settings"]
        self.compiler: str = fields["compiler"]
        self.arguments: list[str] = fields["arguments"]
        self.directory: str = fields["directory"]
        self.environment: dict[str, str] = fields["environment"]
        self.output: str = fields["output"]
        self.files: dict[str, str] = fields["files"]
        """The digest of each input of which the notebook has a copy, by its path."""
        self.inputs: list[str] = fields["inputs"]
        """The source of a compile, or the objects and libraries of a link."""
        self.name: str = fields.get("name", "")
        """What identifies a compile across builds. A link has none."""
        self.include_directories: list[str] = fields.get("include_directories", [])
        self.guessed_seconds: float = fields.get("guessed_seconds", 0.0)

    @property
    def is_compile(self) -> bool:
        return bool(self.name)

    @property
    def id(self) -> str:
        """What identifies the call, even if the build makes it twice."""
        return _digest(
            json.dumps(
                [self.directory, self.compiler, self.arguments, self.files], sort_keys=True
            ).encode()
        )


class Notebook:
    """A private directory with the notes of one first pass. It holds the build's secrets."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        with open(self.path("pass.json"), "rb") as file:
            facts = json.load(file)
            self._started_ns = os.fstat(file.fileno()).st_ctime_ns
        self.arch: str = facts["arch"]
        self.jobs: int = facts["jobs"]
        self._is_in_container: bool = facts["in_container"]
        self._trees = tuple(f"{tree}/" for tree in facts["trees"])

    @classmethod
    def create(
        cls, directory: str, *, arch: str, jobs: int, trees: list[str], in_container: bool
    ) -> Notebook:
        """Start a notebook in an empty directory. `trees` are the build's own directories."""
        for name in ("notes", "files", "real", "scratch"):
            os.mkdir(os.path.join(directory, name))
        facts = {"arch": arch, "jobs": jobs, "trees": trees, "in_container": in_container}
        replace_file(os.path.join(directory, "pass.json"), json.dumps(facts).encode())
        return cls(directory)

    def path(self, *names: str) -> str:
        return os.path.join(self.directory, *names)

    def add(self, note: Note) -> None:
        path = self.path("notes", note.id)
        if not os.path.exists(path):
            replace_file(path, json.dumps(note.fields).encode())

    def get(self, note_id: str) -> Note:
        with open(self.path("notes", note_id), "rb") as file:
            return Note(json.load(file))

    def all_notes(self) -> list[Note]:
        names = os.listdir(self.path("notes"))
        return [self.get(name) for name in names if not name.endswith(".partial")]

    def noted_ns(self, note: Note) -> int:
        """Return when the build first made a call, by the clock that dates files."""
        return os.stat(self.path("notes", note.id)).st_ctime_ns

    def now_ns(self) -> int:
        """Return the time by the clock that dates files, which lags behind the system's."""
        replace_file(self.path("now"), b"")
        return os.stat(self.path("now")).st_ctime_ns

    def is_in_trees(self, path: str) -> bool:
        """Tell whether a path belongs to the project or its build, and not to the toolchain."""
        return f"{path}/".startswith(self._trees)

    def ends_with_shard(self, path: str) -> bool:
        """Tell whether a file will be gone when the shard ends, and so may be a placeholder."""
        return self._is_in_container or self.is_in_trees(os.path.realpath(path))

    def was_written_by_build(self, path: str) -> bool:
        return os.stat(path).st_ctime_ns > self._started_ns

    def keep(self, paths: Iterable[str]) -> dict[str, str]:
        """Copy files that the build may yet change or remove, and return their digests."""
        digests = {}
        for path in paths:
            content = _read_if_small(path) if self.is_in_trees(path) else None
            if content is not None:
                digests[path] = _digest(content)
                copy = self.path("files", digests[path])
                if not os.path.exists(copy):
                    replace_file(copy, content)
        return digests

    def restore(self, path: str, digest: str) -> None:
        """Give a file the content that `keep` has found in it."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(self.path("files", digest), "rb") as file:
            replace_file(path, file.read())


def present_digest(path: str) -> str | None:
    """Return the digest that `Notebook.keep` would now give a file."""
    content = _read_if_small(path)
    return None if content is None else _digest(content)


def _read_if_small(path: str) -> bytes | None:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_KEPT_BYTES:
            return None
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
