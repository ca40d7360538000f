"""Merge the wheels of several cells into the one wheel that is their bundle."""

import re
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.binaries.artifact import STAMP_NAME
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import sha256_of
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.wheelhouse import packing

_LIBRARY_SUFFIX = re.compile(r"\.(so[.0-9]*|dll|pyd)$")


class BundleConflictError(GpuwheelError):
    """The files that should go into a bundle do not fit together."""


def is_library(name: str) -> bool:
    """Tell whether a file in a wheel is named like a shared library or a Python extension."""
    return bool(_LIBRARY_SUFFIX.search(name))


class WheelMerger:
    """Collects a bundle's files in a scratch directory, and packs them.

    The first wheel gives the Python code and the metadata. Every wheel gives the files that match
    the `collect` patterns, which are its own libraries.
    """

    def __init__(self, scratch: Path, collect: Sequence[str]) -> None:
        self._scratch = scratch
        self._tree = scratch / "tree"
        self._collect = collect
        self._wheel_names: list[WheelName] = []
        self._origin_of_file: dict[str, str] = {}

    def add_wheel(self, cell_id: str, wheel: Path) -> list[str]:
        """Add a cell's wheel, and return the names of its files that `collect` matches."""
        wheel_name = WheelName.parse(wheel.name)
        if self._wheel_names:
            _check_compatible(cell_id, wheel_name, self._wheel_names[0])
        else:
            packing.unpack(wheel, self._tree)
            # The bundle gets a stamp of its own.
            next(self._tree.glob(f"*.dist-info/{STAMP_NAME}")).unlink()
        self._wheel_names.append(wheel_name)

        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            collected = [name for name in names if self._is_collected(name)]
            if not collected:
                raise BundleConflictError(f"`collect` matches no file in the wheel of {cell_id}")
            # auditwheel and delvewheel put what the libraries need into <package>.libs.
            dependencies = [name for name in names if name.partition("/")[0].endswith(".libs")]
            for name in [*collected, *dependencies]:
                extracted = Path(archive.extract(name, self._scratch / "member"))
                self.add_file(cell_id, extracted, name)

        left_out = [name for name in names if is_library(name) and not (self._tree / name).exists()]
        if left_out:
            raise BundleConflictError(f"{cell_id} has {left_out[0]}, which `collect` leaves out")
        return collected

    def add_file(self, origin: str, source: Path, name: str) -> None:
        """Add one file under a name. `origin` says where it comes from, for error messages."""
        target = self._tree / name
        if target.exists() and sha256_of(target) != sha256_of(source):
            earlier_origin = self._origin_of_file.get(name, "the first wheel")
            raise BundleConflictError(
                f"{earlier_origin} and {origin} each have their own {name}",
                tip="Have the project name each library after its cell.",
            )
        self._origin_of_file.setdefault(name, origin)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        target.chmod(0o755)

    def pack(self, stamp: str) -> Path:
        """Write the bundle, with the platform tag of the wheel that needs the newest glibc."""
        strictest = max(self._wheel_names, key=_minimum_glibc_minor)
        first_name = str(self._wheel_names[0])
        file_name = packing.retag(self._tree, first_name, platform=strictest.platform)
        body = self._scratch / "body" / file_name
        body.parent.mkdir()
        packing.pack_body(self._tree, body)
        bundle = self._scratch / file_name
        packing.seal(body, stamp, bundle)
        return bundle

    def _is_collected(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._collect)


def _check_compatible(cell_id: str, name: WheelName, first: WheelName) -> None:
    """Refuse a wheel whose name differs from the first one's in more than its platform."""
    if replace(name, platform=first.platform) != first:
        raise BundleConflictError(
            f"{cell_id} gave {name}, which does not go with {first}",
            tip="Every cell needs the same name, version, label and Python.",
        )


def _minimum_glibc_minor(name: WheelName) -> int:
    """Return the N of the oldest glibc 2.N that a wheel's tags admit, or 0 if they name none."""
    manylinux_tags = [tag for tag in name.platforms if tag.startswith("manylinux_2_")]
    return min((int(tag.split("_")[2]) for tag in manylinux_tags), default=0)
