"""Find what the project's `setup` commands depend on, so that they run again when it changes."""

import functools
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.matrix.schema import Settings
from gpuwheel.project.contents import PathContent, PathOrigin, plan_copy
from gpuwheel.project.listing import list_file_statuses
from gpuwheel.project.snapshot import Snapshot

_PATH_LIKE_WORD = re.compile(r"[\w.+/-]*\w[\w.+/-]*")
# A larger file is data rather than a script, and names nothing.
_LARGEST_SCRIPT_BYTES = 2**20


@dataclass(frozen=True)
class _ProjectReader:
    """The files of a project's copy, which need not have been made."""

    files: Mapping[str, str]
    """The path of the real file behind each path, following the links."""
    sha256: Callable[[str], str]
    script: Callable[[str], bytes]
    """It gives nothing for a file that is too large to be a script."""


@dataclass(frozen=True)
class _NamedBySetup:
    """What the `setup` commands name, directly or through the scripts that they name."""

    hashes: dict[str, str]
    """The SHA-256 of each such file, by its path."""
    words: set[str]


def setup_inputs_digest(settings: Settings, project: Path, leave_out: Collection[Path]) -> str:
    """Return a digest of the files and passed variables that `setup` names, or "" if none.

    A script that the commands name may name more, and so on. The whole project would be too much,
    since a change means that the toolchain is installed again.
    """
    plan = plan_copy(project, list_file_statuses(project, leave_out), leave_out)
    reader = _ProjectReader(
        files=_files_behind(plan),
        sha256=lambda name: sha256_of(project / name),
        script=lambda name: (project / name).read_bytes() if _is_small(project / name) else b"",
    )
    return _digest(settings, _find_named(settings.setup, bool(settings.source_root), reader))


class SnapshotSetupInputs:
    """Gives what `setup_inputs_digest` does, from the hashes that a snapshot already has."""

    def __init__(self, snapshot: Snapshot, matrix: Path) -> None:
        self._snapshot = snapshot
        self._matrix = matrix.resolve()
        self._named_files = functools.cache(self._find_named_files)

    def digest(self, settings: Settings) -> str:
        named = self._named_files(tuple(settings.setup), bool(settings.source_root))
        return _digest(settings, named)

    def _find_named_files(self, setup: tuple[str, ...], has_source_root: bool) -> _NamedBySetup:
        contents = dict(self._snapshot.contents)
        project = self._snapshot.copy.project
        if self._matrix.is_relative_to(project):
            contents.pop(self._matrix.relative_to(project).as_posix(), None)
        hashes = {name: each[0] for name, each in contents.items() if isinstance(each, tuple)}
        reader = _ProjectReader(_files_behind(contents), hashes.__getitem__, self._script)
        return _find_named(setup, has_source_root, reader)

    def _script(self, name: str) -> bytes:
        is_small = _is_small(self._snapshot.current_folder / name)
        return self._snapshot.read(name) if is_small else b""


def _digest(settings: Settings, named: _NamedBySetup) -> str:
    inputs = dict(named.hashes)
    for variable in named.words.intersection(settings.pass_env, os.environ):
        inputs[f"${variable}"] = os.environ[variable]
    return digest_of(inputs) if inputs else ""


def _find_named(
    setup: Sequence[str], has_source_root: bool, reader: _ProjectReader
) -> _NamedBySetup:
    by_directory: dict[str, dict[str, str]] = defaultdict(dict)
    for name in reader.files:
        directory, _, file_name = name.rpartition("/")
        by_directory[directory][file_name] = name

    named = _NamedBySetup(hashes={}, words=set())
    scripts = [" ".join(setup)]
    already_read = set()
    while scripts:
        words = set(_PATH_LIKE_WORD.findall(scripts.pop()))
        named.words.update(words)
        paths = {PurePosixPath(word) for word in words}
        # A path may start with a variable, as in "$HERE/version.txt", so its last part is enough.
        file_names = {path.name for path in paths}
        prefixes = tuple(f"{path}/" for path in paths)
        for directory, names in by_directory.items():
            is_named_directory = f"{directory}/".startswith(prefixes)
            if has_source_root:
                # The commands run below the root, so their paths start elsewhere.
                is_named_directory = not file_names.isdisjoint(directory.split("/"))
            for file_name in names.keys() if is_named_directory else names.keys() & file_names:
                name = names[file_name]
                if name not in named.hashes:
                    named.hashes[name] = reader.sha256(reader.files[name])
                if file_name in file_names and name not in already_read:
                    already_read.add(name)
                    scripts.append(reader.script(reader.files[name]).decode(errors="replace"))
    return named


def _is_small(path: Path) -> bool:
    return path.stat().st_size < _LARGEST_SCRIPT_BYTES


def _files_behind(paths: Mapping[str, PathOrigin | PathContent]) -> dict[str, str]:
    """Return the path of the real file behind each path of a copy, following its links."""
    files = {name: name for name, each in paths.items() if isinstance(each, tuple)}
    for name, link in paths.items():
        if not isinstance(link, str):
            continue
        target = posixpath.normpath(posixpath.join(name, "..", link.replace(os.sep, "/")))
        if target in files:
            files[name] = files[target]
            continue
        prefix = "" if target == "." else f"{target}/"
        for file in [each for each in files if each.startswith(prefix)]:
            files[f"{name}/{file.removeprefix(prefix)}"] = files[file]
    return files
