"""Build a project's source archive, with the toolchain and the engine of one of its cells."""

import contextlib
import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

from gpuwheel.build import steps
from gpuwheel.build.cache_entries import CachedFile, CacheEntry
from gpuwheel.build.context import CellBuild
from gpuwheel.build.inputs import sdist_inputs
from gpuwheel.build.workspace import Workspace
from gpuwheel.core import memo
from gpuwheel.core.cache import mark_used
from gpuwheel.core.files import sha256_of
from gpuwheel.core.process import capture
from gpuwheel.core.reproducible import source_date_epoch
from gpuwheel.project.pyproject import read_pyproject
from gpuwheel.wheelhouse.admission import Candidate, admit, sdist_record_path
from gpuwheel.wheelhouse.directories import CellDirectory
from gpuwheel.wheelhouse.provenance import sdist_provenance
from gpuwheel.wheelhouse.records import ArtifactKind

logger = logging.getLogger(__name__)


def build_sdist(cell_build: CellBuild, directory: CellDirectory) -> Path:
    """Bring the sdist of a cell's project into the wheelhouse, and return its path there."""
    build = _as_sdist_build(cell_build, directory)
    entry = _cache_entry(build)

    with directory.lock(build.report_step), entry.lock(build.report_step):
        if path := _find_in_wheelhouse(build, entry):
            build.progress.done(build.name, "cached")
            return path

        archive = entry.get() if build.may_reuse else None
        status = "cached" if archive else "built"
        if archive:
            logger.debug("the cache has the sdist, in %s", entry.directory)
            with contextlib.suppress(OSError):
                shutil.copyfile(archive.log, directory.log)
        else:
            logger.debug("building the sdist with the toolchain of %s", build.cell.id)
            archive = _build_into_cache(build, entry)
        candidate = Candidate(
            kind=ArtifactKind.SDIST,
            path=archive.path,
            cell=build.cell,
            stamp=steps.make_stamp(build, archive, sdist_provenance),
            source_files=steps.source_files(build).files,
            engine=build.engine.name,
        )
        admission = admit(candidate, build.matrix, directory)
        memo.put(_memo_key(build, entry), [admission.path.name, _state_of(admission.path)])
    build.progress.done(build.name, status)
    return admission.path


def needs_building(cell_build: CellBuild, directory: CellDirectory) -> bool:
    """Say whether neither the wheelhouse nor the cache seems to have the sdist of a cell."""
    build = _as_sdist_build(cell_build, directory)
    entry = _cache_entry(build)
    if build.may_reuse and entry.directory.exists():
        return False
    return not _find_in_wheelhouse(build, entry)


def _as_sdist_build(cell_build: CellBuild, directory: CellDirectory) -> CellBuild:
    # Unlike a wheel's build, an sdist's sees every file of the project, including the matrix.
    source = cell_build.source.hiding()
    return replace(cell_build, name="sdist", directory=directory, source=source)


def _cache_entry(build: CellBuild) -> CacheEntry:
    inputs = sdist_inputs(build.cell, build.toolchain, build.source, build.engine.name)
    return CacheEntry(inputs.key)


def _find_in_wheelhouse(build: CellBuild, entry: CacheEntry) -> Path | None:
    """Return the sdist in the wheelhouse if all is as this build would leave it."""
    remembered = memo.get(_memo_key(build, entry)) if build.may_reuse else None
    if not isinstance(remembered, list) or len(remembered) != 2:
        return None
    name, state = remembered
    path = build.directory.path / str(name)
    with contextlib.suppress(OSError):
        if _state_of(path) == state:
            logger.debug("the wheelhouse's sdist is up to date")
            mark_used(entry.directory)
            return path
    return None


def _memo_key(build: CellBuild, entry: CacheEntry) -> object:
    """Name the memo of an admitted sdist, by all that its record depends on."""
    source = build.source
    origin = [source.commit, source.dirty, source.digest]
    return ["sdist record", entry.key, origin, build.matrix.digest, build.toolchain.locked.digest]


def _state_of(sdist: Path) -> object:
    """Describe an sdist and its record by their hashes, and whatever lies beside them by name."""
    names = sorted(path.name for path in sdist.parent.glob("[!.]*"))
    return [sha256_of(sdist), sha256_of(sdist_record_path(sdist)), names]


def _build_into_cache(build: CellBuild, entry: CacheEntry) -> CachedFile:
    """Build the sdist and store it. The caller must hold the entry's lock."""
    # A run that has nothing to build need not import the readers and writers of binaries.
    from gpuwheel.build.finishing import finish_sdist

    with steps.open_log(build) as log:
        steps.install_toolchain(build, log)
        with steps.open_workspace(build, 1, log) as workspace:
            build.source.copy_to(workspace.project)
            toolchain_facts = steps.probe_toolchain(build, workspace)
            if read_pyproject(workspace.working_directory).build_backend == "mesonpy":
                _commit_everything(workspace)
            with steps.saving_logs(build, workspace), steps.equipped(build, workspace) as ready:
                build.engine.build_sdist(ready)
            return entry.put(finish_sdist(workspace), toolchain_facts, build.directory.log)


def _commit_everything(workspace: Workspace) -> None:
    """Make the copy a repository with all its files, since Meson packs only what git has.

    A copy that has the project's own history is left as it is, because a further commit would
    change the version.
    """
    if (workspace.project / ".git").exists():
        return
    toolchain = workspace.toolchain
    git = (
        "git"
        if toolchain.request.on_windows_host
        else toolchain.on_disk(toolchain.prefix / "bin/git")
    )
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    for role in ("AUTHOR", "COMMITTER"):
        env[f"GIT_{role}_NAME"] = "gpuwheel"
        env[f"GIT_{role}_EMAIL"] = ""
        env[f"GIT_{role}_DATE"] = f"@{source_date_epoch()} +0000"
    commands = (
        ["init", "--quiet", "--template="],
        ["add", "--all", "--force"],
        ["-c", "maintenance.auto=false", "commit", "--quiet", "--message=The project's files"],
    )
    for arguments in commands:
        capture([git, *arguments], cwd=workspace.project, env=env)
