"""Recognise what gpuwheel's own commands have left in a project's directory.

A staged release, an index, a report, a kit or a kit's results appear after the build. They are no
change to the source, so provenance leaves them out. They are told by their content.
"""

import contextlib
import json
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from gpuwheel.core.errors import InputError
from gpuwheel.project.pyproject import read_pyproject
from gpuwheel.project.repository import git_fields, repository_root
from gpuwheel.project.snapshot import Snapshot

_FIRST_BYTES = 512
_KIT_RESULTS = re.compile(rb'\{\s*("schema": \d+,\s*)?"results": \[\s*\{.*"cell"', re.DOTALL)
_DISTRO_SUFFIXES = (".rpm", ".deb", ".zip")
_TELLING_SUFFIXES = (".json", ".whl", ".pyz", ".html")


def find_outputs(snapshot: Snapshot, names: Collection[str], wheelhouse: Path) -> set[str]:
    """Return the files and directories among a snapshot's files that gpuwheel has written."""
    outputs: set[PurePosixPath] = set()
    packages = [PurePosixPath(name) for name in names if name.endswith(_DISTRO_SUFFIXES)]
    if packages:
        built = {path.name for path in wheelhouse.glob("*/*/*")}
        outputs.update(path for path in packages if path.suffix and path.name in built)

    folder = snapshot.current_folder
    for name in names:
        if name.endswith(_TELLING_SUFFIXES) and snapshot.file_behind(name):
            # The folder may be the project itself, in which a file can go at any moment.
            with contextlib.suppress(FileNotFoundError):
                outputs.update(_outputs_shown_by(PurePosixPath(name), folder))
    return {str(path) for path in outputs if path.name}


def admitted_copies(project: Path, names: Collection[str], wheelhouse: Path) -> set[str]:
    """Return those of a project's files that are called like a wheel of the wheelhouse.

    A wheel that was built elsewhere has no stamp to tell it by, whether it lies where it was found
    or has been staged. One that git tracks stays source, as it is where there is no wheelhouse.
    """
    wheels = {name for name in names if name.endswith(".whl")}
    if not wheels:
        return set()
    admitted = {path.name for path in wheelhouse.glob("*/*.whl")}
    copies = {name for name in wheels if PurePosixPath(name).name in admitted}
    if copies and repository_root(project):
        copies -= set(git_fields(project, "ls-files", "-z", "--recurse-submodules"))
    return copies | {f"{name}.metadata" for name in copies}


def _outputs_shown_by(path: PurePosixPath, folder: Path) -> Iterator[PurePosixPath]:
    """Yield the outputs that one file belongs to, if it is of gpuwheel's making."""
    file = folder / path
    if path.name == "build.json":
        if _has_keys(file, "gpuwheel", "cell", "sha256"):
            is_set_aside = path.parent.name in ("rejected", "superseded")
            cell_directory = path.parent.parent if is_set_aside else path.parent
            yield cell_directory
            yield cell_directory.parent / "sdist"
    elif path.name == "index.json":
        if _has_keys(file, "schema", "files") and b'"metadata_sha256"' in _head(file):
            yield path.parent
    elif path.name == "report.html":
        if b": release report</title>" in _head(file):
            yield path
            yield path.with_suffix(".md")
    elif path.name == "gpuwheel-findings.json":
        # The GitLab pipeline's report is an empty list if all is well, so only its name tells.
        yield path
    elif path.suffix == ".json":
        if _KIT_RESULTS.match(_head(file)) and b'"sha256"' in _head(file):
            yield path
    elif path.suffix == ".pyz":
        if any(member.startswith("gpuwheel_smoke") for member in _members(file)):
            yield path
    elif path.suffix == ".whl" and _is_own_wheel(file, folder):
        name, version = path.name.split("-")[:2]
        yield path
        yield path.with_name(f"{path.name}.metadata")
        yield path.with_name(f"{name}-{version.partition('+')[0]}.tar.gz")
        yield path.with_name(f"{name}-{version}.tar.gz")


def _is_own_wheel(wheel: Path, project: Path) -> bool:
    """Say whether gpuwheel built a wheel, unless it is known to be another project's."""
    is_stamped = any(member.endswith(".dist-info/gpuwheel.json") for member in _members(wheel))
    if not is_stamped or "-" not in wheel.name:
        return False
    with contextlib.suppress(InputError):
        own_name = read_pyproject(project).table("project").get("name")
        if isinstance(own_name, str):
            return canonicalize_name(own_name) == canonicalize_name(wheel.name.split("-")[0])
    return True


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(_FIRST_BYTES)


def _has_keys(file: Path, *keys: str) -> bool:
    try:
        document = json.loads(file.read_bytes())
    except ValueError:
        return False
    return isinstance(document, dict) and all(key in document for key in keys)


def _members(file: Path) -> list[str]:
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []
