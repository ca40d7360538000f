"""Run noted compiles for real, side by side, and so put their objects into the compile cache."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gpuwheel.build.compilers.inside.starting import python_command
from gpuwheel.build.shim.inside.shards.notes import Note, Notebook, present_digest


class FinishedCall(NamedTuple):
    """How a noted call has ended."""

    status: int
    printed: str
    seconds: float


OnFinished = Callable[[Note, FinishedCall], bool]
"""Is told of each compile that ends, and returns whether to go on."""


def replay(notebook: Notebook, compiles: Sequence[Note], on_finished: OnFinished) -> None:
    """Run the compiles in their order, each with its files as the build had them at its time."""
    for files, notes in in_rounds(compiles):
        # Files change only here, while no compiler runs. Otherwise an object could be stored
        # under the key of other bytes than it was compiled from.
        for path, digest in files.items():
            if present_digest(path) != digest:
                notebook.restore(path, digest)
        if not run_side_by_side(notebook, notes, on_finished):
            return


def run_side_by_side(notebook: Notebook, compiles: Sequence[Note], on_finished: OnFinished) -> bool:
    """Run the compiles on all the shard's cores, and return False if `on_finished` stopped that."""
    stop = threading.Event()
    one_at_a_time = threading.Lock()

    def run_in_turn(notes: list[Note]) -> None:
        for note in notes:
            if stop.is_set():
                return
            command = python_command(__name__, notebook.directory, note.id)
            finished = run_as_noted(note, command)
            with one_at_a_time:
                if not on_finished(note, finished):
                    stop.set()

    # Two compiles that write the same file must not overlap, or one could store the other's object.
    by_output: dict[str, list[Note]] = {}
    for note in compiles:
        by_output.setdefault(os.path.realpath(note.output), []).append(note)
    with ThreadPoolExecutor(notebook.jobs) as pool:
        list(pool.map(run_in_turn, by_output.values()))
    return not stop.is_set()


def in_rounds(compiles: Sequence[Note]) -> list[tuple[dict[str, str], list[Note]]]:
    """Group the compiles that agree on the content of every file, each group with those files.

    There is only one group, unless the build has rewritten a file between two compiles.
    """
    rounds: list[tuple[dict[str, str], list[Note]]] = []
    for note in compiles:
        for files, notes in rounds:
            if all(files.get(path, digest) == digest for path, digest in note.files.items()):
                files.update(note.files)
                notes.append(note)
                break
        else:
            rounds.append((dict(note.files), [note]))
    return rounds


def run_as_noted(note: Note, command: list[str]) -> FinishedCall:
    """Run a command in the directory and the environment of a note, to make the note's output."""
    for directory in (note.directory, os.path.dirname(note.output)):
        os.makedirs(directory, exist_ok=True)
    # If the compiler wrote nothing, its placeholder would be taken for its work.
    with contextlib.suppress(FileNotFoundError):
        os.remove(note.output)
    start = time.monotonic()
    finished = subprocess.run(  # noqa: TID251
        command,
        cwd=note.directory,
        env=note.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    printed = finished.stdout.decode(errors="replace")
    return FinishedCall(finished.returncode, printed, time.monotonic() - start)


def main(directory: str, note_id: str) -> int:
    """Make a noted compile, in the process that `run_side_by_side` has started for it."""
    from gpuwheel.build.shim.inside.compiling import compile_one  # The driver has no use for it.

    note = Notebook(directory).get(note_id)
    return compile_one(note.settings, note.compiler, note.arguments)
