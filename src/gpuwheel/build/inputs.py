"""The cache key of a wheel or an sdist: all that can change its bytes, and which of it changed."""

import functools
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata

from gpuwheel.build.host_inputs import host_inputs
from gpuwheel.build.variables import cell_variables
from gpuwheel.core import memo
from gpuwheel.core.files import digest_of
from gpuwheel.core.own_files import own_files_digest
from gpuwheel.core.reproducible import source_date_epoch
from gpuwheel.core.text import first_few
from gpuwheel.matrix.cell import Cell
from gpuwheel.project.settings import build_settings
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.runners.engines import ENGINE_NAMES
from gpuwheel.toolchains.toolchain import Toolchain, passed_variables


@dataclass(frozen=True)
class BuildInputs:
    """Everything that one wheel or sdist is made from."""

    parts: Mapping[str, object]
    """Each input but the source, as a JSON value, under the name that a user sees if it changes."""
    source: Snapshot

    @functools.cached_property
    def key(self) -> str:
        """The cache key, which changes whenever any input does."""
        return digest_of([self._digests, self.source.content])

    @functools.cached_property
    def _digests(self) -> dict[str, str]:
        # Only digests are ever written to disk, since a passed variable may be a secret.
        return {name: digest_of(value) for name, value in self.parts.items()}

    def remember(self, memo_key: object) -> None:
        """Record these as the last inputs under a key, for a later `describe_changes`."""
        # The list of files may be long, so all cells with the same source share one copy of it.
        files_key = ["files", self.source.content]
        if memo.get(files_key) is None:
            memo.put(files_key, _comparable_files(self.source))
        memo.put(["inputs", memo_key], [self._digests, self.source.content])

    def describe_changes(self, memo_key: object) -> str:
        """Say how these inputs differ from the remembered ones, as in "`env`, main.c changed"."""
        remembered = memo.get(["inputs", memo_key])
        if not remembered:
            return "first build"
        old_digests, old_content = remembered
        changed = [name for name, new in self._digests.items() if old_digests.get(name) != new]
        if old_content != self.source.content:
            changed += self._changed_files(old_content) or ["the source"]
        if not changed:
            return "its wheel is gone from the cache"
        return f"{first_few(changed)} changed"

    def _changed_files(self, old_content: str) -> list[str]:
        """List the files that differ from an earlier source, if its list is still in the cache."""
        old_files = memo.get(["files", old_content])
        if not old_files:
            return []
        new_files = _comparable_files(self.source)
        names = old_files.keys() | new_files.keys()
        return sorted(name for name in names if old_files.get(name) != new_files.get(name))


def _comparable_files(source: Snapshot) -> dict[str, str]:
    """Describe each file, link and empty directory that a build sees, in a form that JSON keeps."""
    parents = {name.rpartition("/")[0] for name in source.files}
    return {name: repr(content) for name, content in source.files.items() if name not in parents}


@functools.cache
def gpuwheel_digest() -> str:
    """Return a digest of gpuwheel's own files, and of the versions of the tools that it runs."""
    tools = [metadata.version("cibuildwheel"), metadata.version("sccache")]
    return digest_of([own_files_digest(), tools, zlib.ZLIB_RUNTIME_VERSION])


def sdist_inputs(cell: Cell, toolchain: Toolchain, source: Snapshot, engine: str) -> BuildInputs:
    """Collect the inputs of an sdist that is built in a cell's environment."""
    request = toolchain.request
    parts = {
        "gpuwheel": gpuwheel_digest(),
        "the engine": engine,
        "the toolchain": [
            toolchain.key,
            str(toolchain.home),
            toolchain.host_facts(),
            request.terms(),
            request.backend,
            request.windows_cross,
        ],
        "the git history": [source.history, source.git_state],
        "the targets": [str(target) for target in cell.targets],
        "SOURCE_DATE_EPOCH": source_date_epoch(),
        "a passed variable": passed_variables(cell.settings.pass_env),
        "`env`": cell.settings.env,
        # As a list, because the order of the definitions is the order of CMake's arguments.
        "`cmake`": list(cell.settings.cmake.items()),
        # Only the variables' names. Their values come from other inputs, which a user knows better.
        "the cell": [cell.id, str(cell.toolkit), cell.lt, sorted(cell_variables(cell))],
    }
    # A container sees none of the host's files.
    parts["a file of the host"] = {} if engine in ENGINE_NAMES else host_inputs(cell.settings)
    return BuildInputs(parts, source)


def wheel_inputs(
    cell: Cell, toolchain: Toolchain, source: Snapshot, engine: str, *, sccache: bool
) -> BuildInputs:
    """Collect the inputs of a cell's wheel: its settings, and all the inputs of an sdist."""
    parts = {f"`{key}`": value for key, value in build_settings(cell).items()}
    parts.update(sdist_inputs(cell, toolchain, source, engine).parts)
    # Listing the default is not the same as leaving it out: the wheel requires what is listed.
    parts["`libraries`"] = [cell.settings.libraries, cell.listed_libraries]
    if cell.test_torch:
        parts["`test-torch`"] = cell.torch_setting  # It decides what the wheel requires.
    if cell.nightly:
        parts["the nightly of PyTorch"] = toolchain.locked.torch_version
    parts["the compile cache"] = sccache
    return BuildInputs(parts, source)
