"""The hooks of PEP 517, which an installer calls.

There is none for the metadata alone. It depends on the wheel, so installers take it from that.
"""

from __future__ import annotations

import sys
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import installer
from .choice import SelectionError
from .download import download
from .picking import Pick, pick
from .release import SelectorRelease, UserChoices
from .repack import file_stem, repack

_PLATFORM_OF_NO_MACHINE = "picked_for_one_install"


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Put the wheel for this machine into a directory, and return its name."""
    release = SelectorRelease.read()
    try:
        forced = UserChoices.read(config_settings)
        picked = pick(release, forced)
        sys.stderr.write(f"Picked {picked.option.file}\n")
        target = Path(wheel_directory, _name_of_build(release, picked))
        with tempfile.TemporaryDirectory() as scratch:
            wheel = download(picked.option, forced.index or release.index_url, Path(scratch))
            repack(wheel, target, release.name, release.version, picked.torch_requirement)
    except SelectionError as error:
        # The installer shows this as it is, where an exception would bury it under a traceback.
        raise SystemExit(
            f"\n{release.name} {release.version} cannot be installed. {error}\n\n"
            f"{release.index_url}/ has the command for each machine.\n"
        ) from None
    return target.name


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    """Pack this sdist again, as every back end must be able to."""
    release = SelectorRelease.read()
    stem = file_stem(release.name, release.version)
    package = Path(__file__).parent
    files = [
        package.with_name("PKG-INFO"),
        package.with_name("pyproject.toml"),
        *package.glob("*.*"),
    ]
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for path in sorted(files):
            archive.add(path, f"{stem}/{path.relative_to(package.parent).as_posix()}")
    return f"{stem}.tar.gz"


def _name_of_build(release: SelectorRelease, picked: Pick) -> str:
    """Name the wheel that the installer gets.

    pip caches it, and would use it again for another GPU or PyTorch without asking the selector.
    But it passes over a cached file that is named for another platform, and does not look at the
    name of one that it has just built. The tags inside the wheel stay as they are.
    """
    python, abi, platform = picked.option.file[: -len(".whl")].split("-")[-3:]
    if installer.is_known_pip_installing():
        platform = _PLATFORM_OF_NO_MACHINE
    return f"{file_stem(release.name, release.version)}-{python}-{abi}-{platform}.whl"
