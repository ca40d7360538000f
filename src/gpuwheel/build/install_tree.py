"""Build a CMake project that has no Python, and make its install tree work wherever it lies."""

import logging
import os
import posixpath
import re
import shlex
import shutil
from pathlib import Path

from gpuwheel.binaries import vendors
from gpuwheel.binaries.elf_dynamic import DynamicLinks
from gpuwheel.binaries.facts import Library
from gpuwheel.build.rpaths import find_linked_binaries, relative_entries, write_rpath
from gpuwheel.build.shim.leftovers import refuse_placeholders
from gpuwheel.build.workspace import Workspace
from gpuwheel.checks.loading import platforms
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.library_names import exclusion_patterns
from gpuwheel.core.process import Command
from gpuwheel.matrix.cell import Cell
from gpuwheel.wheelhouse import archives

logger = logging.getLogger(__name__)

_PREFIX = "prefix"
_CACHE_COPY = "CMakeCache.txt"
_NOT_FOR_A_FILE_NAME = re.compile(r"[^\w.+-]+", re.ASCII)


def cmake_commands(workspace: Workspace) -> list[Command]:
    """Return the commands that configure, build and install the project into `output`."""
    toolchain = workspace.toolchain
    cmake = toolchain.program("cmake") if toolchain.request.on_windows_host else "cmake"
    tree = workspace.container_path(workspace.build_tree)
    output = workspace.container_path(workspace.output)
    defaults = [
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DCMAKE_INSTALL_PREFIX={output.as_posix()}/{_PREFIX}",
        "-DCMAKE_INSTALL_LIBDIR=lib",
    ]
    # The matrix's definitions come later, and so win.
    definitions = shlex.split(workspace.variables.get("CMAKE_ARGS", ""))
    return [
        [cmake, "-S", ".", "-B", tree, "-G", "Ninja", *defaults, *definitions],
        [cmake, "--build", tree],
        [cmake, "--install", tree, "--strip", "--prefix", output / _PREFIX],
        [cmake, "-E", "copy", tree / _CACHE_COPY, output / _CACHE_COPY],
    ]


def finish_archive(workspace: Workspace, cell: Cell) -> Path:
    """Bundle what the binaries need, set their RPATHs, and pack the tree.

    This returns the archive's body, which lacks only the stamp, in a directory of its own.
    """
    tree = workspace.output / _PREFIX
    if not any(path.is_file() for path in tree.rglob("*")):
        raise GpuwheelError(
            "the project installs no file",
            tip="Give it install() rules, or turn on its option for them under [project.cmake].",
        )
    refuse_placeholders(tree)
    _make_links_relative(tree, workspace.container_path(tree))
    _relocate_pkg_config(tree, workspace.container_path(tree))
    if cell.os == "linux":
        _link_within_tree(tree, workspace, cell)

    settings = (workspace.output / _CACHE_COPY).read_text("utf-8", errors="replace")
    name = cell.settings.name or _cache_value(settings, "CMAKE_PROJECT_NAME")
    version = _cache_value(settings, "CMAKE_PROJECT_VERSION") or "0"
    top_directory = _NOT_FOR_A_FILE_NAME.sub("_", f"{name}-{version}").lstrip(".+-")
    local_version = cell.wheel_label(workspace.toolchain_facts.get("torch"))
    label = f"+{local_version}" if local_version else ""
    staging = workspace.directory / "finished"
    staging.mkdir()
    body = staging / f"{top_directory}{label}-{cell.os}_{cell.arch}.tar"
    archives.pack_body(tree, top_directory, body)
    return body


def _cache_value(cache: str, name: str) -> str:
    match = re.search(rf"^{name}:\w+=(.*)$", cache, re.MULTILINE)
    return match[1].strip() if match else ""


def _make_links_relative(tree: Path, prefix: Path) -> None:
    """Make each symbolic link work wherever the tree is. `prefix` is the tree as CMake saw it."""
    for link in [path for path in tree.rglob("*") if path.is_symlink()]:
        place = prefix / link.parent.relative_to(tree)
        target = Path(os.path.normpath(place / link.readlink()))
        if not target.is_relative_to(prefix):
            message = (
                f"the installed link {link.relative_to(tree)} leads out of the tree, to {target}"
            )
            raise GpuwheelError(message, tip="Install the file itself.")
        link.unlink()
        link.symlink_to(os.path.relpath(target, place))


def _relocate_pkg_config(tree: Path, prefix: Path) -> None:
    """Have pkg-config files name the prefix from their own place. CMake's own files already do."""
    for path in tree.glob("*/pkgconfig/*.pc"):
        content = path.read_bytes()
        path.write_bytes(content.replace(prefix.as_posix().encode(), b"${pcfiledir}/../.."))


def _link_within_tree(tree: Path, workspace: Workspace, cell: Cell) -> None:
    """Do for the tree what auditwheel does for a wheel."""
    toolchain = workspace.toolchain
    tools = toolchain.on_disk(toolchain.prefix)
    libraries = toolchain.on_disk(toolchain.target_prefix / "lib")
    binaries = _real_binaries(tree)
    pending = list(binaries)
    while pending:
        binary = pending.pop()
        for name in binaries[binary].needed:
            if _directory_with(name, tree) or not _must_be_bundled(name, cell):
                continue
            if not (libraries / name).exists():
                raise GpuwheelError(
                    f"{binary.relative_to(tree)} needs {name}, which the project does not install",
                    tip="Install it too, or leave it to users by `exclude` under [wheel].",
                )
            logger.debug("bundling %s, which %s needs", name, binary.name)
            (tree / "lib").mkdir(exist_ok=True)
            pending.append(Path(shutil.copyfile(libraries / name, tree / "lib" / name)))
            binaries = _real_binaries(tree)

    for path, links in binaries.items():
        entries = relative_entries([*links.rpath, *links.runpath])
        for name in links.needed:
            if directory := _directory_with(name, tree, beside=path):
                relative = posixpath.relpath(directory, path.parent)
                entries.append("$ORIGIN" if relative == "." else f"$ORIGIN/{relative}")
        write_rpath(path, links, list(dict.fromkeys(entries)), tools / "bin/patchelf")


def _real_binaries(tree: Path) -> dict[Path, DynamicLinks]:
    binaries = find_linked_binaries(tree)
    return {path: links for path, links in binaries.items() if not path.is_symlink()}


def _directory_with(name: str, tree: Path, beside: Path | None = None) -> Path | None:
    """Find the directory of the tree that has a library, trying a binary's own first."""
    if beside and beside.with_name(name).exists():
        return beside.parent
    return min((path.parent for path in tree.rglob(name)), default=None)


def _must_be_bundled(name: str, cell: Cell) -> bool:
    """Say whether a library comes neither with the system, nor the driver, nor the toolkit."""
    user = Library(format="elf")
    return not (
        platforms.is_platform_library(name, user, glibc_minor=None, musl=False)
        or platforms.comes_with_any_driver(name, user)
        or vendors.is_vendor_library(name)
        or platforms.matches_any(name, exclusion_patterns(cell.settings.exclude))
    )
