"""Stand-ins for actions/upload-artifact and actions/download-artifact.

An artifact is a zip file of contents alone. So permission bits and empty directories are lost, and
a symbolic link becomes a copy of what it points to.
"""

import os
import re
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path

import bracex
from pipelines.actions.toolkit import (
    ActionFailed,
    boolean,
    lines,
    set_output,
    storage,
    warn,
)

_BAD_IN_A_PATH = set('":<>|*?\r\n')
_BAD_IN_A_NAME = _BAD_IN_A_PATH | set("\\/")
_WILDCARD = re.compile(r"[*?[]")


def artifacts_of_this_run():
    return storage("artifacts", os.environ["GITHUB_RUN_ID"])


def upload(inputs):
    name = inputs["name"]
    if not inputs["path"]:
        raise ActionFailed("the input path is required")
    if inputs["if-no-files-found"] not in ("warn", "error", "ignore"):
        raise ActionFailed("if-no-files-found must be warn, error or ignore")
    if not 0 <= int(inputs["compression-level"]) <= 9:
        raise ActionFailed("compression-level must be from 0 to 9")

    root, files = find_files(inputs["path"], hidden=boolean(inputs, "include-hidden-files"))
    if not files:
        message = f"No files were found with the provided path: {inputs['path']!r}"
        if inputs["if-no-files-found"] == "error":
            raise ActionFailed(message)
        if inputs["if-no-files-found"] == "warn":
            warn(message)
        return
    store_artifact(name, root, files, overwrite=boolean(inputs, "overwrite"))


def store_artifact(name, root, files, *, overwrite):
    if not name or _BAD_IN_A_NAME & set(name):
        raise ActionFailed(f"the artifact name {name!r} is not valid")
    for file in files:
        if _BAD_IN_A_PATH & set(str(file.relative_to(root))):
            raise ActionFailed(f"the path {file} is not valid in an artifact")

    stored = artifacts_of_this_run() / f"{name}.zip"
    if stored.exists() and not overwrite:
        raise ActionFailed(f"(409) Conflict: this run already has an artifact called {name}")
    # No other job may see half an artifact.
    partial = stored.with_suffix(".partial")
    with zipfile.ZipFile(partial, "w") as archive:
        for file in files:
            archive.writestr(str(file.relative_to(root)), file.read_bytes())
    partial.rename(stored)
    print(f"Uploaded {len(files)} files as {name}")


def find_files(text, *, hidden):
    """Return the root of the artifact and its files, by the rules of @actions/glob.

    A pattern that matches a directory takes all that is below it, and a later line overrides an
    earlier one. The root is the least common ancestor of the patterns' parts before any wildcard,
    whether or not a pattern matches anything.
    """
    patterns = []
    for line in lines(text):
        if not line.startswith("#"):
            path = Path(line.lstrip("!").strip()).expanduser().absolute()
            # With a slash at its end, a pattern matches only directories.
            below = ["*"] if line.endswith("/") else []
            patterns.append((not line.startswith("!"), (*path.parts, *below)))

    starts = {_before_wildcards(parts) for includes, parts in patterns if includes}
    starts = {start for start in starts if not starts & set(start.parents)}
    files = []
    for start in sorted(starts):
        for file in _walk(start, hidden):
            verdicts = [includes for includes, parts in patterns if _covers(parts, file.parts)]
            if verdicts and verdicts[-1]:
                files.append(file)
    if not files:
        return None, []
    root = Path(os.path.commonpath(starts))
    return (root.parent if files == [root] else root), files


def _before_wildcards(parts):
    literal = []
    for part in parts:
        if _WILDCARD.search(part):
            break
        literal.append(part)
    return Path(*literal)


def _walk(path, hidden):
    if path.name.startswith(".") and not hidden:
        return
    if path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _walk(child, hidden)
    elif path.exists():
        yield path


def _covers(pattern, parts):
    """Say whether a pattern matches this path, or a directory above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_covers(pattern[1:], parts[skipped:]) for skipped in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _covers(pattern[1:], parts[1:])


def download(inputs):
    target = Path(inputs["path"] or os.environ["GITHUB_WORKSPACE"]).expanduser().absolute()
    merge = boolean(inputs, "merge-multiple")
    found = sorted(artifacts_of_this_run().glob("*.zip"))
    if inputs["name"]:
        found = [artifact for artifact in found if artifact.stem == inputs["name"]]
        if not found:
            raise ActionFailed(f"Artifact not found for name: {inputs['name']}")
    elif inputs["pattern"]:
        # A pattern that matches nothing is no error, and makes no directory.
        patterns = bracex.expand(inputs["pattern"])
        found = [each for each in found if any(fnmatchcase(each.stem, p) for p in patterns)]

    written = {}
    for artifact in found:
        # One artifact alone gets no directory of its own, even where a pattern chose it.
        directory = target if merge or len(found) == 1 else target / artifact.stem
        with zipfile.ZipFile(artifact) as archive:
            for member in archive.infolist():
                # The real action unpacks several at once, so which of the two wins is left to luck.
                path = directory / member.filename
                if written.setdefault(path, member.CRC) != member.CRC:
                    raise ActionFailed(f"two artifacts differ in {path}, and either could win")
            archive.extractall(directory)
    print(f"Total of {len(found)} artifact(s) downloaded")
    set_output("download-path", target)
