"""Write a rendered recipe into its destination without losing a hand edit, or check it there.

`updating` decides what becomes of each file. This module carries that out, all or nothing.
"""

import contextlib
import filecmp
import itertools
import logging
import shutil
import stat
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, Location
from gpuwheel.core.files import atomic_write, make_ignored_directory
from gpuwheel.core.findings import Finding, has_errors
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.distros.merge.rules import update_rules
from gpuwheel.distros.merge.state import RecipeBase, base_path, state_directory
from gpuwheel.distros.updates.destination import read_if_present
from gpuwheel.distros.updates.messages import REMEDY, REMEDY_IN_A_CHECK
from gpuwheel.distros.updates.updating import OnConflict, UpdatePlan, plan_update

logger = logging.getLogger(__name__)

# A saved copy must not look like a spec or an ebuild, and dh_clean deletes *~, *.bak and *.orig.
_SAVED_SUFFIX = ".saved"


@dataclass(frozen=True, kw_only=True)
class WrittenRecipe:
    """A recipe as it is in its destination, or for a check as it should be."""

    paths: list[Path]
    files: RecipeFiles
    """The package's files that gpuwheel renders, with the hand edits and by their present names."""
    findings: list[Finding]
    """If one is an error, nothing was written."""


def write_recipe(
    recipe: DistroRecipe,
    files: RecipeFiles,
    *,
    on_conflict: OnConflict = "stop",
    state: Mapping[str, bytes] | None = None,
) -> WrittenRecipe:
    """Merge the rendered `files` into the destination, and put the source archive beside them.

    `state` holds further files for the package's state directory, by name.
    """
    plan = plan_update(recipe, files, on_conflict)
    if has_errors(plan.findings):
        conflicts = [finding for finding in plan.findings if finding.severity == "error"]
        return WrittenRecipe(paths=[], files={}, findings=conflicts)

    destination = recipe.destination
    contents = {destination / name: content for name, content in plan.files.items()}
    contents |= _missing_shared_files(recipe)
    if _is_new(destination):
        # The archive is there for the distro's tools, and does not belong in a commit.
        ignored = b"*.tar.*\n*.zip*\n" if recipe.archive_name.endswith(".zip") else b"*.tar.*\n"
        contents = {destination / ".gitignore": ignored} | contents
    for name, content in (state or {}).items():
        contents[_state_directory(recipe) / name] = content
    base = RecipeBase(files=plan.base, version=recipe.package.version)
    contents[base_path(recipe.distro.name, destination, recipe.package.name)] = base.dump()

    archive = destination / recipe.distro.archive_directory / recipe.archive_name
    findings = [*plan.findings, *_version_findings(recipe, plan)]
    try:
        findings += _save_copies(recipe, plan)
        findings += _replace_files(recipe, plan, contents, archive)
    except OSError as error:
        raise GpuwheelError(
            f"cannot write the recipe: {error.strerror or error}",
            tip="No edit was lost. Remove the cause, and run this again.",
            where=Location(destination),
        ) from None
    paths = [*_paths(recipe, plan), archive]
    return WrittenRecipe(paths=paths, files=plan.files, findings=findings)


def check_recipe(recipe: DistroRecipe, files: RecipeFiles) -> WrittenRecipe:
    """Report each file that `write_recipe` would change or stop at. A hand edit is no fault.

    The source archive and the base are not checked. The smoke runner's files may be absent if the
    recipe's .gitignore names them, so that a repository can leave these copies uncommitted.
    """
    plan = plan_update(recipe, files, "stop")
    destination = recipe.destination
    outdated = [destination / name for name in plan.removed] + list(_missing_shared_files(recipe))
    for name, content in plan.files.items():
        existing = read_if_present(destination / name)
        if existing is None and name in plan.uncommitted:
            logger.debug("%s may be absent, since .gitignore names it", name)
        elif existing != content:
            outdated.append(destination / name)

    findings = []
    for finding in plan.findings:
        if finding.severity == "error":
            message = finding.message.replace(REMEDY, REMEDY_IN_A_CHECK)
            findings.append(replace(finding, code="file-outdated", message=message, waivable=True))
    if not findings:
        for finding in _version_findings(recipe, plan):
            findings.append(replace(finding, severity="error", code="file-outdated"))
    reported = [finding.where.path for finding in findings if finding.where]
    message = f"This file does not match the project. Run `gpuwheel recipe {recipe.distro.name}`."
    for path in outdated:
        if path not in reported:
            findings.append(Finding("error", "file-outdated", message, where=Location(path)))
    return WrittenRecipe(paths=_paths(recipe, plan), files=plan.files, findings=findings)


def files_to_build(recipe: DistroRecipe, written: WrittenRecipe) -> RecipeFiles:
    """Return the recipe as the packager has it: merged, and with the files that they added.

    Other packages' and other versions' recipes are left out. The files that a whole overlay shares
    are gpuwheel's own, since the packager's may name repositories that a build does not have.
    """
    rules = update_rules(recipe)
    added = [name for name in rules.nearby_files() if rules.is_built(name)]
    files = {name: rules.path(name).read_bytes() for name in added}
    return files | recipe.distro.shared_files(recipe) | written.files


def write_files(directory: Path, files: RecipeFiles) -> None:
    """Write a recipe's files, making those that start with #! executable."""
    for name, content in files.items():
        with atomic_write(directory / name) as scratch:
            scratch.write_bytes(content)
            scratch.chmod(_default_mode(content))


def _replace_files(
    recipe: DistroRecipe, plan: UpdatePlan, contents: Mapping[Path, bytes], archive: Path
) -> list[Finding]:
    """Write every file under a temporary name, and only then move them into place.

    So a full disk changes nothing. The base is the last of `contents`, and moves last: until then,
    a run that follows an interrupted one finds the same changes to make, and some already made.
    """
    *files, base = contents
    findings = []
    with contextlib.ExitStack() as base_move:
        _stage(base_move, base, contents[base])
        with contextlib.ExitStack() as moves:
            # The stack moves them in the reverse order.
            for path in reversed(files):
                _stage(moves, path, contents[path])
            if not (archive.exists() and filecmp.cmp(archive, recipe.archive.path, shallow=False)):
                findings += _save_archive(recipe, plan, archive)
                shutil.copyfile(recipe.archive.path, moves.enter_context(atomic_write(archive)))
        for name in plan.removed:
            logger.debug("removing %s, which the recipe no longer has", name)
            (recipe.destination / name).unlink()
            with contextlib.suppress(OSError):
                (recipe.destination / name).parent.rmdir()  # Only if that was its last file.
    return findings


def _stage(moves: contextlib.ExitStack, path: Path, content: bytes) -> None:
    """Prepare a file's new content. An existing file keeps its mode, and a link its target."""
    mode = _default_mode(content)
    if path.exists():
        if path.read_bytes() == content:
            return
        mode = stat.S_IMODE(path.stat().st_mode)
    scratch = moves.enter_context(atomic_write(path.resolve()))
    scratch.write_bytes(content)
    scratch.chmod(mode)


def _save_copies(recipe: DistroRecipe, plan: UpdatePlan) -> list[Finding]:
    """Copy the files that are about to lose something into a directory that is new."""
    if not plan.saved:
        return []
    parent = _state_directory(recipe) / "replaced"
    make_ignored_directory(parent)
    numbered = (parent / str(number) for number in itertools.count(1))
    directory = next(path for path in numbered if not path.exists())
    findings = []
    for name, content in plan.saved.items():
        write_files(directory, {name + _SAVED_SUFFIX: content})
        if name not in plan.uncommitted:
            findings.append(
                _saved_at(recipe.destination / name, directory / (name + _SAVED_SUFFIX))
            )
    return findings


def _save_archive(recipe: DistroRecipe, plan: UpdatePlan, archive: Path) -> list[Finding]:
    """Keep another archive of the same name, unless it is our own packing of earlier files."""
    is_packed = recipe.archive.files is not None
    is_ours = is_packed and plan.previous.version == recipe.package.version
    if is_ours or not archive.exists():
        return []
    names = (f"{archive.name}.{number}{_SAVED_SUFFIX}" for number in itertools.count(1))
    copy = next(path for path in map(archive.with_name, names) if not path.exists())
    with atomic_write(copy) as scratch:
        shutil.copyfile(archive, scratch)
    return [_saved_at(archive, copy)]


def _saved_at(path: Path, copy: Path) -> Finding:
    message = f"A copy of this file as it was is in {copy}."
    return Finding("note", "recipe-replaced", message, where=Location(path))


def _version_findings(recipe: DistroRecipe, plan: UpdatePlan) -> list[Finding]:
    message = f"This file states another version than the project's. Change it to {recipe.version}."
    return [
        Finding("warning", "recipe-kept", message, where=Location(recipe.destination / name))
        for name in plan.misversioned
    ]


def _missing_shared_files(recipe: DistroRecipe) -> dict[Path, bytes]:
    """Return the files that an overlay still needs. One that another has set up gets none.

    Even a file that such an overlay lacks would change how all its packages are read.
    """
    missing = {}
    for name, content in recipe.distro.shared_files(recipe).items():
        existing = read_if_present(recipe.destination / name)
        if existing is None:
            missing[recipe.destination / name] = content
        elif existing != content:
            return {}
    return missing


def _paths(recipe: DistroRecipe, plan: UpdatePlan) -> list[Path]:
    """List the package's files, and those shared ones that gpuwheel set up."""
    paths = [recipe.destination / name for name in plan.files]
    missing = _missing_shared_files(recipe)
    for name, content in recipe.distro.shared_files(recipe).items():
        path = recipe.destination / name
        if path in missing or read_if_present(path) == content:
            paths.append(path)
    return paths


def _is_new(destination: Path) -> bool:
    """Say whether a destination holds no file yet, apart from git's own."""
    for path in destination.glob("*"):
        if path.name != ".git" and (not path.is_dir() or any(map(Path.is_file, path.rglob("*")))):
            return False
    return True


def _state_directory(recipe: DistroRecipe) -> Path:
    return state_directory(recipe.distro.name, recipe.destination, recipe.package.name)


def _default_mode(content: bytes) -> int:
    return 0o755 if content.startswith(b"#!") else 0o644
