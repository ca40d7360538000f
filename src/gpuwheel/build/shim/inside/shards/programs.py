"""Make a program real at the moment when the build runs it, as it does a generator of sources.

A program's placeholder is a script that calls `main`. So a shard compiles only those programs that
the build has a use for, and of the libraries only those that such a program links.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from gpuwheel.build.shim.inside.shards import placeholders, replaying
from gpuwheel.build.shim.inside.shards.notes import Note, Notebook

_ARCHIVE_HEADER_BYTES = 60


def main(directory: str, program: str) -> int:
    """Replace a program's placeholder by the program, and return an exit status."""
    notebook = Notebook(directory)
    with _taking_turns(notebook):
        # Another run of the same program may have come first.
        is_real = not placeholders.is_program(program) or _make_all_real(notebook, [program])
    return 0 if is_real else 1


def make_files_real(notebook: Notebook, paths: list[str]) -> bool:
    """Replace the placeholders among these files, and return whether that has succeeded."""
    with _taking_turns(notebook):
        return _make_all_real(notebook, paths)


@contextlib.contextmanager
def _taking_turns(notebook: Notebook) -> Iterator[None]:
    """Keep other processes of the build out, since their programs may need the same objects."""
    if sys.platform == "win32":
        raise NotImplementedError("no shard runs on a Windows host")
    import fcntl

    with open(notebook.path("programs.lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _make_all_real(notebook: Notebook, paths: list[str]) -> bool:
    needed = {note.id: note for path in paths for note in _notes_behind(notebook, path)}
    unmade = [note for note in needed.values() if not os.path.exists(_copy_of(notebook, note))]
    if not _make(notebook, unmade):
        return False
    for path in paths:
        _make_real(notebook, path)
    return True


def _notes_behind(notebook: Notebook, path: str) -> Iterator[Note]:
    """Yield the calls that a file comes from, each link after all that goes into it."""
    contents = _archive_members(path)
    if contents is None:
        ids = [placeholders.placeholder_id(path)]
    else:
        ids = [placeholders.id_in(content) for content in contents]
    for note_id in filter(None, ids):
        note = notebook.get(note_id)
        for kept, digest in note.files.items():
            if not os.path.exists(kept):
                notebook.restore(kept, digest)
        if not note.is_compile:
            for linked in note.inputs:
                if linked != note.output:
                    yield from _notes_behind(notebook, linked)
        yield note


def _make(notebook: Notebook, notes: list[Note]) -> bool:
    """Run the compiles side by side and then the links in turn. Return whether all succeeded."""

    def keep_output(note: Note, finished: replaying.FinishedCall) -> bool:
        sys.stderr.write(finished.printed)
        if finished.status == 0:
            shutil.copyfile(note.output, _copy_of(notebook, note))
        return finished.status == 0

    if not replaying.run_side_by_side(notebook, [n for n in notes if n.is_compile], keep_output):
        return False
    for link in notes:
        if not link.is_compile:
            for linked in link.inputs:
                _make_real(notebook, linked)
            command = [link.compiler, *link.arguments]
            if not keep_output(link, replaying.run_as_noted(link, command)):
                return False
    return True


def _make_real(notebook: Notebook, path: str) -> None:
    """Give a placeholder, or each one in a static library, its real content."""
    if not placeholders.holds_placeholder(path):
        return
    path = os.path.realpath(path)
    before = os.stat(path)
    contents = _archive_members(path)
    if contents is None:
        content = _real_content(notebook, _read(path))
    else:
        content = _pack(notebook, [_real_content(notebook, member) for member in contents])
    placeholders.replace_file(path, content, mode=before.st_mode)
    # The build system must not take the file for newer than what it has made from it.
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def _real_content(notebook: Notebook, content: bytes) -> bytes:
    note_id = placeholders.id_in(content)
    return _read(notebook.path("real", note_id)) if note_id else content


def _copy_of(notebook: Notebook, note: Note) -> str:
    """Return where a call's real output is kept, since the build may have moved its placeholder."""
    return notebook.path("real", note.id)


def _archive_members(path: str) -> list[bytes] | None:
    """Return the objects in a static library that holds placeholders, or None for another file."""
    if not placeholders.holds_placeholder(path):
        return None
    data = _read(path)
    if data.startswith(placeholders.THIN_ARCHIVE):
        return [_read(name) for name in _ar("t", path).splitlines()]
    if not data.startswith(placeholders.ARCHIVE):
        return None

    # `ar x` would lose all but one of the members that share a name, as CMake's often do.
    members = []
    position = len(placeholders.ARCHIVE)
    while position < len(data):
        header = data[position : position + _ARCHIVE_HEADER_BYTES]
        position += _ARCHIVE_HEADER_BYTES
        size = int(header[48:58])
        is_table = header[:16].strip() in (b"/", b"//", b"/SYM64/")
        if not is_table:
            members.append(data[position : position + size])
        position += size + size % 2
    return members


def _pack(notebook: Notebook, members: list[bytes]) -> bytes:
    """Return a static library of these objects, with the index that a linker needs."""
    with tempfile.TemporaryDirectory(dir=notebook.path("scratch")) as directory:
        paths = [f"{directory}/{number}.o" for number in range(len(members))]
        for path, content in zip(paths, members):
            placeholders.replace_file(path, content)
        _ar("qcs", f"{directory}/library.a", *paths)
        return _read(f"{directory}/library.a")


def _ar(*arguments: str) -> str:
    command = [os.environ.get("AR", "ar"), *arguments]
    return os.fsdecode(subprocess.check_output(command))  # noqa: TID251


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
