"""Run a shard's first pass and then its share, in one container or sandbox.

Usage: main(JOB), where JOB is a JSON file that `gpuwheel.build.shards.job` has written.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile

from gpuwheel.build.shim.inside.shard_variable import NOTES_VARIABLE
from gpuwheel.build.shim.inside.shards import includes, partition, placeholders, replaying
from gpuwheel.build.shim.inside.shards.notes import NINJA_VARIABLE, Note, Notebook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

END_OF_FIRST_PASS = "gpuwheel: the first pass has ended"
"""How the line of the log starts that parts the first pass from the real compiles."""

_NEVER_REUSED = "gpuwheel: this object is never reused"
# No variable makes these two do what `_first_pass_environment` wants of them.
_WRAPPERS = {
    "ninja": f'{NINJA_VARIABLE}=1 exec "$program" -k 0 "$@"',
    "sccache": 'case $1 in -*) exec "$program" "$@" ;; *) exec "$@" ;; esac',
}


def main(job_path: str) -> int:
    """Write the job's report. The status is 0 unless the build failed before its first compile."""
    with open(job_path, "rb") as file:
        job = json.load(file)
    with tempfile.TemporaryDirectory(prefix="shard-") as directory:
        trees = [os.path.realpath(tree) for tree in (*job["trees"], tempfile.gettempdir())]
        notebook = Notebook.create(
            directory,
            arch=job["arch"],
            jobs=job["jobs"],
            trees=[*job["trees"], *trees],
            in_container=job["in_container"],
        )
        failed_ns = _run_first_pass(notebook, job["commands"])
        compiles = sorted((note for note in notebook.all_notes() if note.is_compile), key=_order)
        if failed_ns and not compiles:
            return 1

        recorded = [job["recorded_seconds"].get(note.name) for note in compiles]
        seconds = partition.expected_seconds(recorded, [note.guessed_seconds for note in compiles])
        indexes = partition.divide(seconds, job["count"])[job["number"] - 1]
        _say(f"{END_OF_FIRST_PASS}. This shard has {len(indexes)} of its {len(compiles)} compiles")
        for index in indexes:
            _say(f"  {compiles[index].name}")
        share = _Share(notebook, compiles, failed_ns, len(indexes))
        replaying.replay(notebook, [compiles[index] for index in indexes], share.on_finished)

    report: dict[str, Any] = {
        "names": [note.name for note in compiles],
        "share": [compiles[index].name for index in indexes],
        "expected_seconds": sum(seconds[index] for index in indexes),
        "first_pass_failed": bool(failed_ns),
        "left_out": share.left_out,
        "never_reused": share.never_reused,
        "failure": share.failure,
    }
    os.makedirs(os.path.dirname(job["report"]), exist_ok=True)
    placeholders.replace_file(job["report"], json.dumps(report).encode())
    return 0


def _order(note: Note) -> tuple[str, list[str], list[str]]:
    """Order compiles alike in every shard. An output's name may be random, and so plays no part."""
    arguments = [argument for argument in note.arguments if argument != note.output]
    return note.name, arguments, sorted(note.files.values())


def _run_first_pass(notebook: Notebook, commands: list[list[str]]) -> int | None:
    """Run the build's commands with placeholders. Return when the first of them failed, if any did.

    Once there are placeholders, a failure is most likely theirs, so the pass goes on if it can.
    """
    environment = _first_pass_environment(notebook)
    failed_ns = None
    for command in commands:
        _say(f"+ {shlex.join(command)}")
        if subprocess.call(command, env=environment):  # noqa: TID251
            failed_ns = failed_ns or notebook.now_ns()
            if not notebook.all_notes():
                break
    return failed_ns


def _first_pass_environment(notebook: Notebook) -> dict[str, str]:
    """Return the build's environment, with its tools adapted to placeholders.

    make and Ninja go on after a failure, so that all shards reach the same compiles. A compile
    cache of the project's own is bypassed, since it would keep placeholders for a later build.
    """
    os.mkdir(notebook.path("bin"))
    for name, script in _WRAPPERS.items():
        program = shutil.which(name)
        if program:
            text = f"#!/bin/sh\nprogram={shlex.quote(program)}\n{script}\n"
            placeholders.replace_file(notebook.path("bin", name), os.fsencode(text), mode=0o755)
    return {
        **os.environ,
        NOTES_VARIABLE: notebook.directory,
        "PATH": f"{notebook.path('bin')}:{os.environ['PATH']}",
        "GNUMAKEFLAGS": f"{os.environ.get('GNUMAKEFLAGS', '')} -k".strip(),
        "CCACHE_DISABLE": "1",
        "BUILDCACHE_DISABLE": "1",
    }


class _Share:
    """Follows the real compiles, and tells the project's errors from those of the first pass."""

    def __init__(
        self, notebook: Notebook, compiles: list[Note], failed_ns: int | None, size: int
    ) -> None:
        self._notebook = notebook
        self._failed_ns = failed_ns
        self._first_placeholder_ns = min(map(notebook.noted_ns, compiles), default=0)
        self._size = size
        self._finished = 0
        self.left_out: list[str] = []
        """The sources that failed, perhaps only because of a placeholder."""
        self.never_reused: list[str] = []
        """The sources whose objects the compile cache does not keep."""
        self.failure: str | None = None
        """What the first compile printed that would fail in a whole build too."""

    def on_finished(self, note: Note, finished: replaying.FinishedCall) -> bool:
        status, printed, seconds = finished
        (source,) = note.inputs
        self._finished += 1
        _say(f"[{self._finished}/{self._size}] {source} ({seconds:.1f} s)\n{printed}".rstrip())
        if status == 0 and _NEVER_REUSED in printed:
            self.never_reused.append(source)
        elif status and self._may_be_spoilt(note):
            _say(f"gpuwheel: {source} is left to the final build, which has its real inputs")
            self.left_out.append(source)
        elif status and self.failure is None:
            self.failure = printed or f"error: {source}: the compiler ended with status {status}"
        return self.failure is None

    def _may_be_spoilt(self, note: Note) -> bool:
        """Tell whether a compile may have had other inputs than it has in a whole build."""
        if self._failed_ns and self._notebook.noted_ns(note) >= self._failed_ns:
            return True
        # The C++ modules that it imports are other compiles' work.
        if any(argument.startswith("-fmodule") for argument in note.arguments):
            return True
        if not all(map(os.path.isdir, note.include_directories)):
            return True
        for path in includes.files_read(note.inputs[0], note.include_directories):
            if not os.path.exists(path) or os.stat(path).st_ctime_ns > self._first_placeholder_ns:
                return True
        return False


def _say(text: str) -> None:
    sys.stdout.write(f"{text}\n")
    sys.stdout.flush()
