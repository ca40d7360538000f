"""Read the install tree of one build, without what gpuwheel, a distro or our recipe has added."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.distros.file_lists.cmake_files import CmakeDeclarations
from gpuwheel.distros.package import Package
from gpuwheel.distros.trees.classifying import classify
from gpuwheel.distros.trees.model import InstallTree
from gpuwheel.distros.trees.unpacking import (
    InstalledFile,
    unpack_archive,
    unpack_packages,
    unpack_wheel,
)
from gpuwheel.matrix.cell import Cell
from gpuwheel.wheelhouse.directories import Artifact

_VENDORS_WHEEL = re.compile(r"nvidia-(?!ml-py).*|cuda-toolkit|rocm(-sdk-.*)?")
_OPENMP_RUNTIMES = ("libomp.so", "libiomp5.so")
# A distro's tools take these from the source tree, whether or not the project installs them.
_USUAL_DOCUMENT = re.compile(
    r"(readme|changelog|changes|news|authors|todo|thanks|bugs|faq|credits|copyright|copying"
    r"|licen[cs]e|notice).*",
    re.IGNORECASE,
)


def tree_of_wheel(wheel: Artifact, cell: Cell, version: str) -> InstallTree:
    """Read a cell's wheel, or what a bundle has of that cell."""
    record = wheel.record
    of_others = set(record.prebuilt)
    for member in record.members.values():
        of_others.update(member.libraries)
    if cell.id in record.members:
        of_others -= set(record.members[cell.id].libraries)
    installed = unpack_wheel(wheel.path, lambda name: name not in of_others)
    tree = classify(installed, version=version, backend=cell.backend)

    # These are for pip's users. The project's own bounds on PyTorch are read from its source.
    added = {canonicalize_name(Requirement(text).name) for text in cell.settings.requires or ()}
    if "torch" in record.toolchain:
        added.add(canonicalize_name("torch"))
    requirements = []
    for text in tree.requirements:
        name = canonicalize_name(Requirement(text).name)
        if name not in added and not _VENDORS_WHEEL.fullmatch(name):
            requirements.append(text)
    return replace(tree, requirements=tuple(requirements))


def tree_of_archive(
    path: Path, cell: Cell, version: str, declared: CmakeDeclarations
) -> InstallTree:
    """Read the archive of a CMake project."""
    installed = unpack_archive(path)
    files = [
        file
        for file in installed.files
        if not _is_bundled(file, installed.files, declared.libraries)
    ]
    if declared.ignores_libdir:
        files = [
            replace(file, place="fixed-lib") if file.place == "lib" else file for file in files
        ]
    return classify(replace(installed, files=files), version=version, backend=cell.backend)


def _is_bundled(
    file: InstalledFile, files: Sequence[InstalledFile], targets: Collection[str]
) -> bool:
    """Recognise a library that `gpuwheel build` has copied from the toolchain.

    It lies under the name by which it is linked, with none of the links that CMake would make.
    """
    stem, is_versioned, _ = file.name.partition(".so.")
    if file.place != "lib" or not file.binary or stem.removeprefix("lib") in targets:
        return False
    if not is_versioned and file.name not in _OPENMP_RUNTIMES:
        return False
    has_links = any(each.is_link and each.name.startswith(f"{stem}.so") for each in files)
    is_linked = any(file.name in each.binary.needed for each in files if each.binary)
    return is_linked and not has_links


def tree_of_packages(paths: Sequence[Path], package: Package, cell: Cell) -> InstallTree:
    """Read the installable packages that a recipe has built."""
    tests = [f"{package.name}-test", f"{package.name}-tests"] if package.tests else []
    wanted = [path for path in paths if not any(_is_package(path, name) for name in tests)]
    installed = unpack_packages(wanted)
    files = [
        file
        for file in installed.files
        if not set(file.name.split("/")) & set(tests) and not _is_added(file, wanted, package)
    ]
    installed = replace(installed, files=files)
    return classify(installed, version=str(package.version), backend=cell.backend)


def _is_package(path: Path, name: str) -> bool:
    """Say whether a file is the package of this name, which may include its version."""
    return bool(re.match(rf"{re.escape(name)}([-_][0-9]|(?<=[0-9])\.[a-z])", path.name))


def _is_added(file: InstalledFile, packages: Sequence[Path], package: Package) -> bool:
    """Say whether a file is a licence or a document that the recipe has put in."""
    match file.name.split("/"):
        case ["doc" | "licenses" as kind, directory, *rest] if file.place == "data":
            if not any(_is_package(path, directory) for path in packages):
                return False
            if kind == "licenses" or not rest:
                return True
            taken = [Path(name).name for name in (*package.license_files, *package.documents)]
            return bool(_USUAL_DOCUMENT.fullmatch(rest[-1])) or rest[-1].startswith(tuple(taken))
        case _:
            return False
