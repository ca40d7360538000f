"""Stand-ins for actions/cache/restore and actions/cache/save.

An entry cannot be changed once it is saved. A run reads those of its own ref, then those of the
branch that its pull request is for, and then those of the default branch.
"""

import hashlib
import os
import tarfile
from pathlib import Path
from urllib.parse import quote, unquote

from pipelines.actions.toolkit import (
    ActionFailed,
    boolean,
    lines,
    set_output,
    storage,
    warn,
)

_DEFAULT_BRANCH = "main"


def restore(inputs):
    keys = [inputs["key"], *lines(inputs["restore-keys"])]
    if len(keys) > 10:
        raise ActionFailed("there may be at most 10 keys")
    for key in keys:
        if not _is_valid(key):
            raise ActionFailed(f"the key {key!r} is not valid")

    entry = _find_entry(keys, inputs["path"])
    if not entry:
        if boolean(inputs, "fail-on-cache-miss"):
            raise ActionFailed(f"there is no cache for {inputs['key']}")
        print(f"Cache not found for input keys: {', '.join(keys)}")
        return
    with tarfile.open(entry) as archive:
        archive.extractall(os.environ["GITHUB_WORKSPACE"], filter="fully_trusted")
    found_key = unquote(entry.name)
    print(f"Cache restored from key: {found_key}")
    set_output("cache-matched-key", found_key)
    set_output("cache-hit", str(found_key == inputs["key"]).lower())


def save(inputs):
    """Save an entry. Whatever goes wrong is only a warning."""
    key = inputs["key"]
    paths = [path for path in _relative_paths(inputs["path"]) if Path(path).exists()]
    entry = _entries(os.environ["GITHUB_REF"], inputs["path"]) / quote(key, safe="")
    if not _is_valid(key) or not paths or entry.exists():
        warn(f"Cache save failed: {key}")
        return
    with tarfile.open(entry, "w") as archive:
        for path in paths:
            archive.add(path)
    print(f"Cache saved with key: {key}")


def _is_valid(key):
    return 0 < len(key) <= 512 and "," not in key


def _find_entry(keys, paths):
    branches = [os.environ.get("GITHUB_BASE_REF"), _DEFAULT_BRANCH]
    refs = [os.environ["GITHUB_REF"], *(f"refs/heads/{name}" for name in branches if name)]
    for ref in refs:
        entries = list(_entries(ref, paths).iterdir())
        for key in keys:
            matches = [entry for entry in entries if unquote(entry.name).startswith(key)]
            if matches:
                return max(matches, key=lambda e: (unquote(e.name) == key, e.stat().st_mtime))
    return None


def _entries(ref, paths):
    """Return the directory of a ref's entries. One is found only by the paths it was saved with."""
    version = hashlib.sha256(repr(_relative_paths(paths)).encode()).hexdigest()
    return storage("caches", quote(ref, safe=""), version)


def _relative_paths(text):
    """Spell paths from the workspace, which is at one place in every hosted job but not in act."""
    workspace = os.environ["GITHUB_WORKSPACE"]
    return [os.path.relpath(Path(line).expanduser(), workspace) for line in lines(text)]
