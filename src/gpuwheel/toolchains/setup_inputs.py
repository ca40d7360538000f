"""Find what the project's `setup` commands depend on, so that they run again when it changes."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.matrix.schema import Settings
from gpuwheel.project.contents import plan_copy
from gpuwheel.project.listing import list_file_statuses

_PATH_LIKE_WORD = re.compile(r"[\w.+/-]*\w[\w.+/-]*")
# A larger file is data rather than a script, and names nothing.
_LARGEST_SCRIPT_BYTES = 2**20


def setup_inputs_digest(settings: Settings, project: Path, leave_out: Collection[Path]) -> str:
    """Return a digest of the files and passed variables that `setup` names, or "" if none.

    A script that the commands name may name more, and so on. The whole project would be too much,
    since a change means that the toolchain is installed again.
    """
    files = _project_files(project, leave_out)
    inputs: dict[str, str] = {}
    scripts = [" ".join(settings.setup)]
    already_read = set()
    while scripts:
        words = set(_PATH_LIKE_WORD.findall(scripts.pop()))
        for variable in words.intersection(settings.pass_env, os.environ):
            inputs[f"${variable}"] = os.environ[variable]

        paths = {Path(word) for word in words}
        # A path may start with a variable, as in "$HERE/version.txt", so its last part is enough.
        file_names = {path.name for path in paths}
        for name, source in files.items():
            is_named = name.name in file_names
            in_named_directory = not paths.isdisjoint(name.parents)
            if settings.source_root:
                # The commands run below the root, so their paths start elsewhere.
                in_named_directory = not file_names.isdisjoint(name.parts)
            if name in already_read or not (is_named or in_named_directory):
                continue
            inputs[name.as_posix()] = sha256_of(source)
            if is_named and source.stat().st_size < _LARGEST_SCRIPT_BYTES:
                already_read.add(name)
                scripts.append(source.read_text("utf-8", errors="replace"))
    return digest_of(dict(sorted(inputs.items()))) if inputs else ""


def _project_files(project: Path, leave_out: Collection[Path]) -> dict[Path, Path]:
    """Return the real file behind each name in the project's copy, following its links."""
    plan = plan_copy(project, list_file_statuses(project, leave_out), leave_out)
    files = {Path(name): Path(each[0]) for name, each in plan.items() if isinstance(each, tuple)}
    for name, origin in plan.items():
        if not isinstance(origin, str):
            continue
        target = Path(os.path.normpath(Path(name).parent / origin))
        for file, source in list(files.items()):
            if file.is_relative_to(target):
                files[name / file.relative_to(target)] = source
    return files
