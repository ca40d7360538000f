"""Turn what an engine has built into what is released, ready to be stored in the cache."""

import gzip
import re
import tarfile
from pathlib import Path

from gpuwheel.backends import pytorch
from gpuwheel.build.requirements import needs_of
from gpuwheel.build.rpaths import find_linked_binaries, set_rpaths
from gpuwheel.build.shim.leftovers import refuse_placeholders
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.reproducible import normalize_tar_entry, source_date_epoch
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.cell import Cell
from gpuwheel.wheelhouse import packing

_PYTHON_EXTENSION = re.compile(r"\.(cpython-[^.]+|abi3)\.so$|\.pyd$")


def finish_wheel(workspace: Workspace, cell: Cell) -> Path:
    """Give the repaired wheel its RPATHs, tags, name, label and requirements, and pack it.

    This returns the wheel's body, which lacks only the stamp, in a directory of its own.
    """
    toolchain = workspace.toolchain
    (repaired,) = workspace.output.glob("*.whl")
    tree = workspace.directory / "tree"
    packing.unpack(repaired, tree)
    refuse_placeholders(tree)

    torch = workspace.toolchain_facts.get("torch")
    needs = needs_of(tree, cell, torch)

    library_directories = list(needs.library_directories)
    if toolchain.request.has_torch:
        library_directories.append(pytorch.LIBRARY_DIRECTORY)
    patchelf = toolchain.on_disk(toolchain.prefix / "bin/patchelf")
    set_rpaths(tree, find_linked_binaries(tree), library_directories, patchelf)

    file_name = _retag(tree, repaired.name, cell, is_windows_cross=toolchain.request.windows_cross)
    if cell.settings.name:
        file_name = packing.rename(tree, file_name, cell.settings.name)
    file_name = packing.relabel(
        tree, file_name, cell.wheel_label(torch), needs.requirements, needs.floors
    )

    body = _make_staging_directory(workspace) / file_name
    packing.pack_body(tree, body)
    return body


def finish_sdist(workspace: Workspace) -> Path:
    """Pack the sdist again, in a directory of its own, without a trace of when or by whom."""
    (archive,) = workspace.output.glob("*.tar.gz")
    finished = _make_staging_directory(workspace) / archive.name
    with (
        tarfile.open(archive) as old_tar,
        finished.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as new_tar,
    ):
        for entry in old_tar:
            normalize_tar_entry(entry, source_date_epoch())
            new_tar.addfile(entry, old_tar.extractfile(entry) if entry.isfile() else None)
    return finished


def _make_staging_directory(workspace: Workspace) -> Path:
    """Create the directory that will become the cache entry."""
    directory = workspace.directory / "finished"
    directory.mkdir()
    return directory


def _retag(tree: Path, file_name: str, cell: Cell, *, is_windows_cross: bool) -> str:
    """Apply the matrix's `tag` and `platform` to an unpacked wheel, and return its new name."""
    tag = cell.settings.tag
    if tag:
        extensions = [path for path in tree.rglob("*") if _PYTHON_EXTENSION.search(path.name)]
        if extensions:
            message = f"{extensions[0].name} is a Python extension, so the wheel is not {tag}"
            raise GpuwheelError(message, tip="Remove `tag` under [wheel].")
        file_name = packing.retag(tree, file_name, python=tag)

    if is_windows_cross:
        abi = WheelName.parse(file_name).abi
        if abi != "none":
            tip = "Only a py3-none wheel, which loads its library by itself, can be cross-built."
            raise GpuwheelError(f"the cross build made a Python extension ({abi})", tip=tip)
        # The project's build back end has tagged the wheel for the Linux host that built it.
        return packing.retag(tree, file_name, platform="win_amd64")
    if cell.os == "linux" and cell.settings.platform == "linux":
        return packing.retag(tree, file_name, platform=f"linux_{cell.arch}")
    return file_name
